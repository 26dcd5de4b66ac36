"""Telling the user what came of each file."""

import sys
from collections.abc import Sequence

from tqdm import tqdm

from leafcube.readers.hive.area import format_bounds
from leafcube.readers.points.area import joined_bounds
from leafcube.readers.points.source import PointSource

_MOST_NAMED = 3


def _refuse_if_all_miss(sources: Sequence[PointSource]) -> None:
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


class Notes:
    """A line for each of ``sources``. After the last, it refuses if they all miss the area."""

    def __init__(self, sources: Sequence[PointSource], *, shown: bool) -> None:
        self._sources, self._is_shown = sources, shown
        self.lines: list[str] = []

    def add(self, source: PointSource) -> None:
        source.tally.warn_of_filters(source.file.name)
        self.lines.append(line := f"{source.file.name}: {source.tally}")
        if self._is_shown:
            # In a log, tqdm would draw a bar that is meant to stay hidden.
            (tqdm.write if sys.stderr.isatty() else print)(line, file=sys.stderr)
        if len(self.lines) == len(self._sources):
            _refuse_if_all_miss(self._sources)
