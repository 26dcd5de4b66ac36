"""A cube's height axis: fixed by the caller, or derived so that strays do not stretch it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube.cells import Indices
from leafcube.tdigest import rules
from leafcube.tdigest.batch import MAX_BINS, Digests, Floats

_TAIL = 0.01
_WELL_FILLED = 5
"""A cell with this many photons, or this many centroids, is terrain and no stray."""
_MARGIN = 100.0
_FAR = 2.0**52
_FOLD = 256


def _tallied(bins: Indices, weights: Any) -> tuple[Indices, Floats]:
    low = bins.min()
    if bins.max() - low < 2**16:
        sums = np.bincount(bins - low, weights)
        return np.flatnonzero(sums) + low, sums[sums > 0].astype(np.float64)
    found, owners = np.unique(bins, return_inverse=True)
    return found, np.bincount(owners, weights).astype(np.float64)


def _bins_of(heights: Any, step: float) -> Indices:
    steps = np.divide(heights, step, dtype=np.float64)
    return np.asarray(np.floor(steps.clip(-_FAR, _FAR, out=steps), out=steps), np.int64)


@dataclass(frozen=True, slots=True)
class Spread:
    """The weight in each occupied bin, where bin 0 starts at height 0."""

    bins: Indices
    weights: Floats
    terrain: Indices
    """The bins of the lowest and highest median among well-filled cells, if there are any."""
    photon: float
    """The weight of one stray: 1 for counts, and 0 for flux, which has no unit."""

    @classmethod
    def of(cls, digests: Digests, step: float, weights: str) -> Self:
        photon = float(weights != "flux")
        used = slice(digests.offsets[0], digests.offsets[-1])
        well_filled = np.maximum(photon * digests.totals, digests.sizes) >= _WELL_FILLED
        medians = _bins_of(rules.quantiles(digests, 0.5, weights)[0, well_filled], step)
        tally = _tallied(_bins_of(digests.means[used], step), digests.weights[used])
        return cls(*tally, _ends(medians), photon)

    @classmethod
    def summed(cls, spreads: Iterable["Spread"]) -> "Spread | None":
        def fold(some: list[Spread]) -> Spread:
            bins, weights, terrain = (
                np.concatenate([getattr(one, name) for one in some])
                for name in ("bins", "weights", "terrain")
            )
            return cls(*_tallied(bins, weights), _ends(terrain), some[0].photon)

        held: list[Spread] = []
        for spread in spreads:
            held = [*held, spread] if len(held) < _FOLD else [fold(held), spread]
        return fold(held) if held else None

    def without_strays(self, step: float) -> tuple[int, int]:
        """Return the first and last occupied bin that lie near the bulk of the weight."""
        running = np.cumsum(self.weights)
        total = running[-1]
        tail = max(_TAIL * total, min(self.photon, total / 10))
        bulk = self.bins[[running.searchsorted(tail, "right"), running.searchsorted(total - tail)]]
        low, high = _ends(np.append(bulk, self.terrain))
        margin = max(_MARGIN / step, (high - low) / 2)
        near = self.bins[(self.bins >= low - margin) & (self.bins <= high + margin)]
        return int(near[0]), int(near[-1])


def _ends(values: Indices) -> Indices:
    return np.array([values.min(), values.max()]) if values.size else values


@dataclass(frozen=True, slots=True)
class HeightAxis:
    """``count`` bins of ``step`` from ``start``."""

    start: float
    step: float
    count: int

    @classmethod
    def fixed(cls, z_range: Any, step: float) -> Self:
        try:
            low, high = (_checks.finite("z_range", end) for end in z_range)
        except (TypeError, ValueError):
            low = high = 0
        if low >= high:
            raise ValueError(f"z_range must be two finite heights (low, high), got {z_range!r}")
        return cls._checked(low, step, (high - low) / step * (1 - 1e-12))

    @classmethod
    def derived(cls, spreads: Iterable[Spread | None], step: float) -> Self:
        """Return the axis that holds each spread but for its strays, with an empty bin each end.

        The spare bins keep in a height that rounding, or the CDF rule, puts across its edge.
        """
        ends = [end for spread in spreads if spread for end in spread.without_strays(step)]
        if not ends:
            return cls(0.0, step, 1)
        return cls._checked((min(ends) - 1) * step, step, max(ends) - min(ends) + 3)

    @classmethod
    def _checked(cls, start: float, step: float, count: float) -> Self:
        if count > MAX_BINS or abs(start) >= step * _FAR / 4:
            raise ValueError(
                f"heights from {start:g} to {start + count * step:g} cannot be cut into bins of "
                f"{step:g}, of which the limit is {MAX_BINS:,}; pass a coarser resolution or a "
                "narrower z_range"
            )
        return cls(start, step, max(math.ceil(count), 1))

    @property
    def edges(self) -> Floats:
        return self.start + self.step * np.arange(self.count + 1.0)
