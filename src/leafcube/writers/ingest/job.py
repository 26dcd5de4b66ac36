"""What one ingest writes: a field, and for GEDI L2A a second one with its ground."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from leafcube.formats.hive.meaning import Meaning
from leafcube.readers.points.gedi import GediL2a
from leafcube.readers.points.options import UsageError
from leafcube.readers.points.source import PointSource
from leafcube.store import Store
from leafcube.writers.hive import HiveWritten, Source, WriteOptions, write_sources
from leafcube.writers.ingest.reading import Surface, hive_sources


def _surfaces(
    sources: Sequence[PointSource], reference: Any, options: WriteOptions
) -> tuple[dict[str | None, Surface], str | None]:
    """Return the reference above each datum that the sources have, and its name."""
    if reference is None:
        return {}, None
    from leafcube.geo.surface import heights_of  # which needs xarray

    if (values := sources[0].values) is not None and sources[0].datum is None:
        raise UsageError(f"reference= is taken off heights, and {values.name} holds other values")
    grid = options.grid.cell, options.convention
    found = {d: heights_of(reference, d, "reference", *grid) for d in {s.datum for s in sources}}
    return dict(found), next(iter(found.values())).description


def _noting(streams: Iterator[Source], described: list[Source]) -> Iterator[Source]:
    for stream in streams:
        described.append(replace(stream, batches=()))
        yield stream


@dataclass(frozen=True, slots=True)
class Job:
    """It pickles, and then does its part on a cluster's worker."""

    store: Store
    options: WriteOptions
    surfaces: dict[str | None, Surface]
    threads: int | None

    @classmethod
    def of(
        cls,
        sources: Sequence[PointSource],
        store: Store,
        options: WriteOptions,
        reference: Any,
        *,
        is_named: bool,
        threads: int | None,
    ) -> Self:
        """Fill in what the caller's ``options`` leave to the product."""
        first, values = sources[0], sources[0].values
        field = options.field if is_named else values.field if values else first.field
        surfaces, subtracted = _surfaces(sources, reference, options)
        meaning = Meaning(
            units="m" if values is None else values.units or "",
            is_height=values is None,
            is_shot=all(source.is_shot for source in sources),
            ground=f"{field}_ground" if isinstance(first, GediL2a) and first.is_waveform else None,
            reference=subtracted,
        )
        dataset = first.dataset if len({source.dataset for source in sources}) == 1 else None
        options = replace(options, field=field, dataset=dataset, meaning=meaning)
        if first.is_waveform:
            options = replace(options, weight_kind=options.weight_kind or "flux", precise=True)
        return cls(store, options, surfaces, threads)

    @property
    def fields(self) -> list[WriteOptions]:
        """The options of each field, with the main one first."""
        main, meaning = self.options, self.options.meaning
        if meaning is None or meaning.ground is None:
            return [main]
        own = replace(meaning, ground=None)
        return [
            main,
            replace(main, field=meaning.ground, meaning=own, weight_kind=None, precise=False),
        ]

    def write(
        self,
        sources: Sequence[PointSource],
        finished: Callable[[PointSource], object],
        *,
        shards: Collection[int] | None = None,
        progress: bool = False,
    ) -> Iterator[tuple[HiveWritten, list[Source]]]:
        """Write each field. Yield what it got, and its sources without their points."""
        for options in self.fields:
            if options is not self.options:
                sources = [s.lowest_modes() for s in sources if isinstance(s, GediL2a)]
                finished = lambda _: None  # noqa: E731
            described: list[Source] = []
            with contextlib.closing(hive_sources(sources, self.surfaces, finished)) as streams:
                written = write_sources(
                    self.store,
                    _noting(streams, described),
                    options,
                    shards=shards,
                    progress=progress,
                    threads=self.threads,
                )
            yield written, described
