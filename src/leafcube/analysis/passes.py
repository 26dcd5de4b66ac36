"""Overflights and periods, told from the centroids' times.

A *pass* is a run of times with no gap of ten minutes. Times are compared in *minutes*: the top bits
of a time word, which count 69 seconds each. A merged centroid counts at the start of its range.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.cells import Indices
from leafcube.formats.hive import time_words
from leafcube.formats.hive.time_words import Internal, Words
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import BadDigestError, Digests

PERIODS = ("pass", "month", "year")
MINUTE_BITS = 28
"""An index shifted by this leaves room for a minute, and for a gap before the next index."""
_SHIFT, _MINUTE = np.uint64(37), np.uint64(2**36)
"""The bits of a time word below its minute, and the nanoseconds in a minute."""
_GAP = 9
"""The gap that ends a pass, in those minutes of 69 seconds."""
_MOST_MERGED = 0.05
"""The share of a cell's weight that may lie in centroids merged across passes or periods."""


def minutes_of(words: Words) -> Indices:
    return (words >> _SHIFT).view(np.int64)


def pass_starts(minutes: Indices) -> NDArray[np.bool_]:
    """Tell which of some ascending minutes begin a pass."""
    return np.diff(minutes, prepend=-_GAP) >= _GAP


def _words(digests: Digests) -> Words:
    words = digests.centroid_times
    return np.zeros(digests.centroids[0].size, np.uint64) if words is None else words


def _refuse_merged(digests: Digests, is_merged: NDArray[np.bool_], what: str) -> None:
    if is_merged.any():
        starts = digests.offsets[:-1] - digests.offsets[0]
        merged = np.add.reduceat(digests.centroids[1] * is_merged, starts) / digests.totals
        if merged.max() > _MOST_MERGED:
            raise BadDigestError(
                int(digests.cells[merged.argmax()]),
                f"{merged.max():.0%} of its weight is in centroids that were merged across {what}, "
                "which can no longer be told apart. Write the hive with a larger delta=, or in "
                "windows with schedule=",
            )


def checked_minutes(digests: Digests) -> Indices:
    """Return the minute of each centroid. Those without a time count as one pass."""
    words = _words(digests)
    if (words & np.uint64(2**31) == 0).any():  # some are ranges
        start, end = time_words.bounds(words)
        _refuse_merged(digests, end - start > np.uint64(_GAP) * _MINUTE, "passes")
    return minutes_of(words)


def instants_in(digests: Digests) -> Internal:
    """Return the first and the last time in each minute, which is all that a `TimeAxis` needs."""
    words = _words(digests)
    times = np.sort(time_words.bounds(words[words != 0])[0])
    changes = np.diff(times // _MINUTE) != 0
    return times[np.append(True, changes) | np.append(changes, True)] if times.size else times


@dataclass(frozen=True, slots=True)
class TimeAxis:
    """The passes, months or years that have data, ascending."""

    by: str
    starts: Internal
    stops: Internal
    labels: NDArray[np.datetime64]
    """A pass's first time, or the start of a month or a year."""

    @classmethod
    def of(cls, by: str, instants: Iterable[Internal]) -> Self:
        times = np.unique(np.concatenate([np.empty(0, np.uint64), *instants]))
        if by == "pass":
            begins = pass_starts((times // _MINUTE).view(np.int64))
            first, last = times[begins], times[np.roll(begins, -1)]
            # The margin takes in the same pass's photons around the area.
            labels = time_words.from_internal(first).astype("M8[s]").astype("M8[ns]")
            return cls(by, first - _MINUTE, last + _MINUTE, labels)
        unit: Any = by[0].upper()
        periods = np.unique(time_words.from_internal(times).astype(f"M8[{unit}]"))
        starts, stops = (time_words.to_internal(periods + np.timedelta64(n, unit)) for n in (0, 1))
        return cls(by, starts, stops, periods.astype("M8[ns]"))

    def __len__(self) -> int:
        return self.labels.size

    def coordinate(self) -> tuple[Any, ...]:
        return (
            "time",
            self.labels,
            {"long_name": f"start of the {self.by}", "standard_name": "time"},
        )

    def periods_of(self, digests: Digests, *, checked: bool = False) -> Indices:
        """Return the period of each centroid, or -1 if it is in none or has no time."""
        start, end = time_words.bounds(_words(digests))
        periods = self.periods_at(start)
        if checked and len(self):
            is_merged = (periods >= 0) & (end > self.stops[periods])
            _refuse_merged(digests, is_merged, f"one {self.by} and the next")
        return periods

    def periods_at(self, times: Internal) -> Indices:
        periods = self.starts.searchsorted(times, "right") - 1
        return np.where(times < np.append(self.stops, np.uint64(0))[periods], periods, -1)

    def split(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """Yield the batch as each of its periods saw it, with its surroundings of that time."""
        own = self.periods_of(batch.digests, checked=True)
        around = own if batch.around is batch.digests else self.periods_of(batch.around)
        # A ground that was surveyed at no stated time holds at all times.
        timed = {name: self.periods_of(d) for name, d in batch.fields.items() if _words(d).any()}
        for period in np.unique(own[own >= 0]).tolist():
            digests = batch.digests.select_rows(own == period)
            fields = {name: batch.fields[name].select_rows(timed[name] == period) for name in timed}
            kept = batch.cells.searchsorted(digests.cells)
            part = replace(
                batch,
                cells=digests.cells,
                digests=digests,
                around=digests if around is own else batch.around.select_rows(around == period),
                fields=batch.fields | fields,
                dense={name: values[kept] for name, values in batch.dense.items()},
                doubt=None,
            )
            yield period, part
