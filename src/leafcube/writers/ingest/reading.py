"""Files of points as the hive writer's sources."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from leafcube import pool
from leafcube.formats.hive.datum import GROUND
from leafcube.readers.points import Points
from leafcube.readers.points.source import Input, PointSource, Stream
from leafcube.writers.hive import Source

S = TypeVar("S", bound=PointSource)
R = TypeVar("R")
Surface = Callable[[NDArray[Any], NDArray[Any]], NDArray[np.float64]]

_FILES_AHEAD = 6
_SAMPLES, _SAMPLE_BYTES = 16, 2**12
_NOT_FILTERS = ("area", "beam", "is_fill", "threads", "times")


def ahead(work: Callable[[S], R], sources: Sequence[S]) -> Generator[R, None, None]:
    """Yield the result for each source, while the next few remote ones are worked on."""
    waits = any(source.file.stored.waits for source in sources)
    try:
        yield from pool.ordered(work, sources, threads=1, waits=waits, ahead=_FILES_AHEAD)
    finally:
        for source in sources:
            source.close()


def _hash_of(file: Input) -> str:
    """Hash a file's bytes: a local table's all, and otherwise samples from end to end."""
    size, digest = file.size, xxhash.xxh3_128()
    if size <= _SAMPLES * _SAMPLE_BYTES or (file.kind == "CSV" and not file.stored.waits):
        with file.open() as stream:
            while part := stream.read(2**22):
                digest.update(part)
    else:
        starts = np.linspace(0, size - _SAMPLE_BYTES, _SAMPLES).astype(np.int64).tolist()
        for sample in file.stored.read_ranges([(at, _SAMPLE_BYTES) for at in starts], gap=0):
            digest.update(sample)
    return f"{size} {digest.hexdigest()}"


def _filters(source: PointSource) -> str:
    """Spell out the options that decide which of a file's points are taken."""
    options = source.options
    names = [name for name in options.given() if name in source.takes and name not in _NOT_FILTERS]
    spelled = [f"{name}={getattr(options, name)!s}" for name in names]
    return " ".join([*spelled, *["with a companion"] * source.has_companion])


def _above(surface: Surface, source: PointSource, batches: Iterable[Points]) -> Iterator[Points]:
    """Subtract a surface, and leave out the points where it has no data."""
    for points in batches:
        # All samples of a shot share its position.
        starts = slice(None) if points.counts is None else np.flatnonzero(points.counts)
        under = np.asarray(
            surface(*np.array([points.lon[starts], points.lat[starts]], float)), float
        )
        fault = "without a height of the reference"
        source.tally.apply(np.ones(under.size, bool), np.isfinite(under), fault, "reference=")
        if not isinstance(starts, slice):
            under = np.repeat(under, np.diff(starts, append=points.z.size))
        z = np.asarray(points.z, float)
        z = np.where(source.options.is_fill(z), z, z - under)
        yield dataclasses.replace(points, z=z).at(np.isfinite(under))


def hive_source(source: PointSource, stream: Stream, surface: Surface | None = None) -> Source:
    """Describe one of a file's streams, so that a hive knows it again."""
    file, batches, content = source.file, stream.batches, None
    if stream.beam is None:
        # A file that its header shows to miss the area is not read for its hash either.
        first = list(itertools.islice(batches, 1))
        batches = itertools.chain(first, batches)
        content = _hash_of(file) if first else None
    area = source.area if source.area and source.area.outline else None
    return Source(
        re.split(r"[/\\]", file.name)[-1],
        batches if surface is None else _above(surface, source, batches),
        source.datum if surface is None else GROUND,
        product=source.dataset,
        version=file.version,
        beam=stream.beam,
        spans=stream.spans,
        location=file.stored.name,
        content=content,
        filters=_filters(source),
        area=None if area is None else dataclasses.replace(area, tile=None).holds,
    )


def hive_sources(
    sources: Sequence[PointSource],
    surfaces: dict[str | None, Surface],
    finished: Callable[[PointSource], object],
) -> Generator[Source, None, None]:
    """Yield each stream, which must be read before the next. ``surfaces`` go by datum."""
    with contextlib.closing(ahead(lambda source: source.prepare(), sources)) as prepared:
        for source in prepared:
            for stream in source.streams():
                yield hive_source(source, stream, surfaces.get(source.datum))
            finished(source)
