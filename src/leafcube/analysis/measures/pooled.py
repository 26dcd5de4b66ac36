"""Zones whose cells have been pooled, whole or with one pass left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from leafcube.analysis import passes
from leafcube.analysis.ground.photons import signal_digests
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures.sample import SQUARES, WEIGHT, Sample
from leafcube.analysis.measures.signal import SIGNAL, surroundings, without_noise
from leafcube.analysis.measures.stand import Fractions, Stand
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import zones as kernels
from leafcube.tdigest.batch import Digests, Floats

HEIGHTS, PROFILE = "heights", "profile"
"""A sample's digests: the heights as they are, and those of the signal's range above the ground."""
BASE, NOISE, MEAN = "ground under the profile", "noise in the profile", "mean of the heights"
CEILING, SURROUNDINGS = "ceiling of the signal", "profile of the surroundings"
_ROWS_AT_ONCE, _LEAST_ROWS = 2**19, 64


@dataclass(frozen=True)
class PoolingConstants:
    """The tuned constants of an interval. docs/metrics.md describes the method."""

    ground_band: float = 1.5  # metres around the ground in which a pass's photons show its offset
    smoothing: float = 2.0  # standard errors of a rank, over which a percentile's is averaged
    widening: float = 1.15  # of that average's error, since it varies less than the percentile


POOLING: Final = PoolingConstants()


class Zones:
    """The zones of a sample, and a *case* for each: all its passes, or all but one.

    The first cases are the whole zones, ascending. Then come their passes, if they have several.
    """

    def __init__(self, sample: Sample, *, by_pass: bool) -> None:
        self.sample, tally = sample, sample.tallies[WEIGHT]
        self._keys = tally.owners << passes.MINUTE_BITS | tally.minutes
        self._begins = begins = passes.pass_starts(self._keys)
        self.ids, zones, counts = np.unique(tally.owners[begins], False, True, True)
        self.of_pass = zones
        is_behind = np.bincount(begins.cumsum() - 1, tally.amounts[1], zones.size) > 0
        self.n_passes = np.bincount(zones[is_behind], minlength=self.ids.size)
        self.left_out = np.flatnonzero((counts[zones] > 1) & by_pass)
        self.owners = np.append(np.arange(self.ids.size), zones[self.left_out])
        """The zone of each case."""
        spans = np.stack([tally.minutes[begins], tally.minutes[np.roll(begins, -1)]], axis=1)
        self.spans = np.concatenate([np.full((self.ids.size, 2), -1), spans[self.left_out]])
        """The first and last minute that each case leaves out."""
        self._sums: dict[str, Floats] = {}
        self._minutes: dict[str, Indices] = {}

    def passes_of(self, owners: Indices, minutes: Indices) -> Indices:
        """Return the number of each pass, counting through all the zones."""
        keys = owners << passes.MINUTE_BITS | minutes
        return np.asarray(self._keys[self._begins].searchsorted(keys, "right") - 1)

    def sums(self, name: str) -> Floats:
        """Return (quantities, cases): the sums of one of the sample's tallies."""
        if name not in self._sums:
            owners, minutes, amounts = self.sample.tallies[name]
            numbers = self.passes_of(owners, minutes)
            each = np.stack([np.bincount(numbers, own, self.of_pass.size) for own in amounts])
            totals = np.stack([np.bincount(self.of_pass, own, self.ids.size) for own in each])
            whole = totals[:, self.owners[self.ids.size :]]
            rest = whole - each[:, self.left_out]
            rest[np.abs(rest) <= 1e-12 * np.abs(whole)] = 0  # only rounding is left
            self._sums[name] = np.concatenate([totals, rest], axis=1)
        return self._sums[name]

    def minutes(self, name: str) -> Indices:
        if name not in self._minutes:
            words = self.sample.digests[name].times
            self._minutes[name] = self.ids[:0] if words is None else passes.minutes_of(words)
        return self._minutes[name]

    def bounds(self, name: str) -> Indices:
        """Return (cases, 2): where each one's centroids lie among those of the sample."""
        digests = self.sample.digests[name]
        ends = digests.cells.searchsorted(np.stack([self.ids, self.ids + 1], axis=1))
        return np.asarray(digests.offsets[ends][self.owners])

    def stands(self, ground: Ground, *, profiled: bool) -> Iterator["PooledStand"]:
        """Yield all the cases, a bounded number at a time."""
        bounds = {name: self.bounds(name) for name in self.sample.digests}
        rows = sum((np.diff(own).ravel() for own in bounds.values()), np.zeros_like(self.owners))
        cuts = np.flatnonzero(np.diff(np.cumsum(rows + _LEAST_ROWS) // _ROWS_AT_ONCE)) + 1
        for start, stop in zip([0, *cuts], [*cuts, self.owners.size], strict=True):
            yield PooledStand(self, slice(start, stop), bounds, ground, profiled=profiled)


class PooledStand(Stand):
    """Some cases of some zones."""

    signal_rule = "hazen"  # the default reads a high percentile lower, the fewer the photons are

    def __init__(
        self,
        zones: Zones,
        cases: slice,
        bounds: dict[str, Indices],
        ground: Ground,
        *,
        profiled: bool,
    ) -> None:
        super().__init__(cases.stop - cases.start, ground.weights, ground, profiled=profiled)
        self._zones, self._cases, self._bounds = zones, cases, bounds
        # Kish's effective weight of one photon: a share of a cell has all of its photons' variety.
        self._units = _ratio(self.sums(SQUARES)[0], self.sums(WEIGHT)[0])

    def sums(self, name: str) -> Floats:
        return self._zones.sums(name)[:, self._cases]

    def mean_of(self, name: str) -> Floats:
        """Return (quantities - 1, size) of a tally whose last quantity weighs the others."""
        sums = self.sums(name)
        return _ratio(sums[:-1], sums[-1])

    def _selected(self, name: str) -> tuple[Indices, Floats]:
        digests, bounds = self._zones.sample.digests[name], self._bounds[name][self._cases]
        offsets, rows = np.empty(self.size + 1, np.int64), np.empty((3, np.diff(bounds).sum()))
        left_out = self._zones.minutes(name), self._zones.spans[self._cases]
        kernels.select(
            bounds, digests.means, digests.weights, *left_out, self._units, offsets, rows
        )
        return offsets, rows

    @property
    def ground(self) -> Floats:
        return self.mean_of(BASE).ravel()

    def base(self) -> tuple[Floats, Floats]:
        return np.zeros(self.size), np.zeros(self.size)

    def _find_signal(self) -> tuple[Indices, Digests]:
        offsets, rows = self._selected(PROFILE)
        if NOISE in self._zones.sample.tallies:
            rates, floors = self.sums(NOISE)
            noise = rates / self._units, np.nan_to_num(_ratio(floors, rates)), self.mean_of(CEILING)
            around = np.full(self.size, np.nan)
            if SURROUNDINGS in self._zones.sample.tallies:
                around = surroundings(self.sums(SURROUNDINGS))
                # They hold every pass, so they would hide how much the one left out matters.
                around[:, max(self._zones.ids.size - self._cases.start, 0) :] = np.nan
            signal = without_noise(offsets, rows, np.vstack([*noise, around]), SIGNAL)
        else:
            signal = signal_digests(np.arange(self.size), offsets, rows)
        return signal.cells, signal

    def percentiles(self, fractions: Fractions) -> Floats:
        return self._quantiles(self._heights.cells, self._heights, fractions)

    @once
    def _heights(self) -> Digests:
        return signal_digests(np.arange(self.size), *self._selected(HEIGHTS))

    def mean(self) -> Floats:
        return self.mean_of(MEAN)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan))
