"""Files of points as the hive writer's sources, with a note on each."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from leafcube import pool
from leafcube.readers.hive.area import format_bounds
from leafcube.readers.points import Points
from leafcube.readers.points.area import joined_bounds
from leafcube.readers.points.source import PointSource
from leafcube.writers.hive import Source

_FILES_AHEAD = 6
_MOST_NAMED = 3


@dataclass(slots=True)
class Notes:
    """Collects the account of each file once it has been read."""

    is_shown: bool
    lines: list[str] = field(default_factory=list)

    def add(self, source: PointSource) -> None:
        source.tally.warn_of_filters(source.file.name)
        self.lines.append(line := f"{source.file.name}: {source.tally}")
        if self.is_shown:
            # In a log, tqdm would draw a bar that is meant to stay hidden.
            (tqdm.write if sys.stderr.isatty() else print)(line, file=sys.stderr)


def refuse_if_all_miss(sources: Sequence[PointSource]) -> None:
    """Say where the inputs lie, if none of them meets the area."""
    missing = [source for source in sources if source.tally.total]
    if not missing or not all(source.tally.misses for source in missing):
        return
    places = [
        f"{source.file.name} lies within {format_bounds(bounds)}"
        for source in missing[:_MOST_NAMED]
        if (bounds := joined_bounds(source.tally.boxes))
    ]
    if rest := joined_bounds([b for source in missing[_MOST_NAMED:] for b in source.tally.boxes]):
        places.append(f"the other {len(missing) - _MOST_NAMED:,} within {format_bounds(rest)}")
    raise ValueError(
        f"no input has points in the area: {'; '.join(places) or 'none has a position'}. "
        "Boxes are (west, south, east, north), and an area holds the cells whose centres lie in it"
    )


def prepared(sources: Sequence[PointSource]) -> Iterator[PointSource]:
    """Yield each source, while the next few remote ones read their indexes."""
    waits = any(source.file.stored.waits for source in sources)
    ahead = pool.ordered(
        lambda source: source.prepare(), sources, threads=1, waits=waits, ahead=_FILES_AHEAD
    )
    try:
        with contextlib.closing(ahead):
            yield from ahead
    finally:
        for source in sources:
            source.close()


def _points(source: PointSource) -> Iterator[Points]:
    for stream in source.streams():
        yield from stream.batches


def hive_sources(
    sources: Sequence[PointSource], datum: str | None, notes: Notes
) -> Iterator[Source]:
    """Yield what the writer takes. Each must be read before the next is asked for."""
    for source in prepared(sources):
        yield Source(source.file.name, _points(source), datum)
        notes.add(source)
    refuse_if_all_miss(sources)
