"""Holding the samples of zones until all their cells have come, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis import passes
from leafcube.analysis.measures.pooled import HEIGHTS, PROFILE
from leafcube.analysis.measures.sample import Sample, Spots, Sums
from leafcube.cells import Indices
from leafcube.tdigest.batch import Digests, Reals, offsets_of

_ROWS_AT_ONCE, _MOST_SPOTS = 2**19, 2**15


def _to_17_bits(heights: Reals) -> Reals:
    mantissas, exponents = np.frexp(heights)
    return np.asarray(np.ldexp(np.rint(mantissas * 2**17) / 2**17, exponents))


_ROUNDING: dict[str, tuple[int, Callable[[Reals], Reals]]] = {
    PROFILE: (2**13, lambda heights: np.rint(heights * 64) / 64),
    HEIGHTS: (2**16, _to_17_bits),
}
"""A zone with more centroids than this has them rounded, so that equal ones can be merged.

Rounding twice changes nothing, so the outcome does not depend on when it is done.
"""


def _merged(digests: Digests, rounded: Reals) -> Digests:
    """Return the digests at new heights, with one centroid for each height and minute."""
    owners, words = np.arange(len(digests)).repeat(digests.sizes), digests.centroid_times
    is_new = (np.diff(rounded, prepend=np.nan) != 0) | (np.diff(owners, prepend=-1) != 0)
    minutes = 0 if words is None else passes.minutes_of(words)
    keys = is_new.cumsum() << passes.MINUTE_BITS | minutes
    keys, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
    pairs = np.stack([rounded[firsts], np.bincount(rows, digests.centroids[1])], 1, dtype="f4")
    merged = Digests.from_runs(pairs, offsets_of(np.bincount(owners[firsts])))
    return replace(merged, cells=digests.cells, times=None if words is None else words[firsts])


def _thinned(spots: Spots) -> Spots:
    """Keep the spots of a fixed, scattered choice of cells, as many as a zone's fit can use."""
    draws = spots.cells.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    spots = spots.take(np.lexsort((spots.minutes, draws, spots.owners)))
    return spots.take(np.arange(draws.size) - spots.owners.searchsorted(spots.owners) < _MOST_SPOTS)


class PendingSamples:
    """Takes the shared samples of ``count`` zones, in the order of their cells."""

    def __init__(self, count: int) -> None:
        self._tallies: dict[str, list[Sums]] = defaultdict(list)
        self._digests: dict[str, list[Digests]] = defaultdict(list)
        self._spots: list[Spots] = []
        self._is_rounded = {name: np.zeros(count, bool) for name in _ROUNDING}
        self._new_rows = self._kept_rows = 0

    def add(self, sample: Sample) -> None:
        for name, tally in sample.tallies.items():
            self._tallies[name].append(tally)
            self._new_rows += tally.owners.size
        for name, digests in sample.digests.items():
            self._digests[name].append(digests)
            self._new_rows += digests.centroids[0].size
        if sample.spots is not None:
            self._spots.append(sample.spots)
            self._new_rows += 4 * sample.spots.owners.size

    @property
    def is_full(self) -> bool:
        return self._new_rows > max(_ROWS_AT_ONCE, self._kept_rows)

    def _pooled(self, name: str) -> Digests:
        digests = Digests.pooled(self._digests[name], sort_ties=False)
        (most, rounding), is_rounded = _ROUNDING[name], self._is_rounded[name]
        is_rounded[digests.cells[digests.sizes > most]] = True
        if not (chosen := is_rounded[digests.cells]).any():
            return digests
        large = digests.picked(chosen)
        parts = _merged(large, rounding(large.centroids[0])), digests.picked(~chosen)
        return Digests.pooled(parts, sort_ties=False)

    def take(self, is_complete: Callable[[Indices], NDArray[np.bool_]]) -> Sample:
        """Remove the zones that are complete, and return their samples, pooled and ascending."""
        done, self._new_rows, self._kept_rows = Sample(), 0, 0
        for name, tallies in self._tallies.items():
            chosen = is_complete((tally := Sums.summed(tallies)).owners)
            done.tallies[name], tallies[:] = tally.take(chosen), [tally.take(~chosen)]
            self._kept_rows += tallies[0].owners.size
        for name, parts in self._digests.items():
            chosen = is_complete((digests := self._pooled(name)).cells)
            done.digests[name], parts[:] = digests.picked(chosen), [digests.take(~chosen)]
            self._kept_rows += parts[0].centroids[0].size
        if self._spots:
            chosen = is_complete((spots := _thinned(Spots.joined(self._spots))).owners)
            done.spots, self._spots = spots.take(chosen), [spots.take(~chosen)]
            self._kept_rows += 4 * self._spots[0].owners.size
        return done
