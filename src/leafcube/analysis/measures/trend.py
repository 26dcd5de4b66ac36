"""The rate of the ground: one height for each cell and pass, then a plane and a rate for a zone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis import passes
from leafcube.analysis.ground import sites
from leafcube.analysis.measures.pooled import Zones
from leafcube.analysis.measures.sample import Spots
from leafcube.cells import Indices, cell_size
from leafcube.formats.hive import time_words
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Floats


@dataclass(frozen=True)
class TrendConstants:
    """Every tuned constant of ``trend``. docs/ice.md describes the method."""

    track_radius: float = 45.0  # metres along which a track's line is fitted; beams are 90 m apart
    shortest_span: float = 0.9  # years; over less, a season cannot be told from a trend
    cycle_span: float = 1.5  # years, and
    cycle_passes: int = 7  # passes, from which a yearly cycle is fitted
    most_explained: float = 0.75  # of the times' variance, by position; past it the rate is NaN
    least_scale: float = 0.1  # metres: the least deviation that residuals are taken to have
    outlier: float = 6.0  # deviations, past which a height has no weight (Tukey's biweight)


TREND: Final = TrendConstants()
_YEAR = 365.25 * 86400e9
_MEDIAN_STEPS, _BIWEIGHT_STEPS = 12, 3
_RATE, _CYCLE = 3, slice(4, 6)
"""Among the terms: a constant, two of position, the time, and the yearly sine and cosine."""


def _on_track(batch: Batch) -> Floats:
    """Return (cells, 3) places in space, moved onto the line of their track if they lie on one.

    A track's cells zigzag about it, but its heights do not, which would pass for level ground.
    """
    places = sites.centres(batch.cells, batch.order)
    others = sites.centres(batch.around.cells, batch.order)
    starts, rows = sites.Near.within(TREND.track_radius, others, places)
    counts = np.diff(starts)  # each cell is near itself
    steps = others[rows] - places.repeat(counts, axis=0)
    means = np.add.reduceat(steps, starts[:-1]) / counts[:, None]
    products = np.add.reduceat(steps[:, :, None] * steps[:, None, :], starts[:-1])
    covariances = products / counts[:, None, None] - means[:, :, None] * means[:, None, :]
    spreads, axes = np.linalg.eigh(covariances)
    is_line = (spreads[:, 1] < cell_size(batch.order) ** 2 / 4) & (
        spreads[:, 2] > 4 * spreads[:, 1]
    )
    across = axes[:, :, 1] * (axes[:, :, 1] * means).sum(axis=1, keepdims=True)
    return np.asarray(places + across * is_line[:, None])


def spots_of(batch: Batch, height: Callable[[Batch], Floats]) -> Spots:
    """Return the ``height`` that each pass alone gives each cell, with its place and time."""
    found = [Spots.none()]
    for _, part in passes.TimeAxis.of("pass", [passes.instants_in(batch.digests)]).split(batch):
        digests, heights = part.digests, height(part)
        assert digests.centroid_times is not None
        words = np.minimum.reduceat(
            digests.centroid_times, digests.offsets[:-1] - digests.offsets[0]
        )
        facts = np.vstack([_on_track(part).T, time_words.bounds(words)[0] / _YEAR, heights])
        own = Spots(
            *(batch.cells.searchsorted(part.cells), part.cells, passes.minutes_of(words)),
            *(np.ones(len(part)), facts),
        )
        found.append(own.take(~np.isnan(heights)))
    return Spots.joined(found)


def _solved(equations: Floats) -> Floats:
    """Solve (..., terms, terms + 1) normal equations. A term that nothing tells is left at 0."""
    left = equations[..., :-1]
    ridge = 1e-9 * left[..., :1, :1] + 1e-300
    return np.linalg.solve(left + ridge * np.eye(left.shape[-1]), equations[..., -1:])[..., 0]


def _unexplained(equations: Floats, others: list[int]) -> Floats:
    """Return the times' weighted sum of squares that is left once they are fitted by ``others``."""
    fit = _solved(equations[:, others][:, :, [*others, _RATE]])
    return np.asarray(equations[:, _RATE, _RATE] - (fit * equations[:, others, _RATE]).sum(axis=1))


class _Fit:
    """A robust fit in each of some zones. ``starts`` are where each one's spots begin."""

    def __init__(self, spots: Spots, starts: Indices) -> None:
        self.starts, self.shares = starts, spots.shares
        self.sizes = np.diff(starts, append=spots.shares.size)
        self.zones = np.arange(starts.size).repeat(self.sizes)
        middles = np.add.reduceat(spots.facts, starts, axis=1) / self.sizes
        *steps, years, self.heights = spots.facts - middles[:, self.zones]
        up = middles[:3].T / np.linalg.norm(middles[:3], axis=0)[:, None]
        first = np.cross(up, np.eye(3)[np.abs(up).argmin(axis=1)])  # any level axis will do
        level = [
            np.einsum("in,ni->n", steps, own[self.zones]) for own in (first, np.cross(up, first))
        ]
        turn = 2 * np.pi * years
        self.terms = np.stack([np.ones_like(years), *level, years, np.sin(turn), np.cos(turn)])

    def equations(self, weights: Floats, starts: Indices) -> Floats:
        """Return the normal equations of each run of spots."""
        both = np.vstack([self.terms, self.heights])
        rows = [np.add.reduceat(both * (term * weights), starts, axis=1) for term in self.terms]
        return np.stack(rows).transpose(2, 0, 1)

    def _residuals(self, weights: Floats) -> Floats:
        fit = _solved(self.equations(weights, self.starts))
        return np.asarray(np.abs(self.heights - np.einsum("in,ni->n", self.terms, fit[self.zones])))

    def robust_weights(self) -> Floats:
        """Fit by least absolute residuals, which cloud cannot drag away, and then by biweight."""
        weights = self.shares
        for _ in range(_MEDIAN_STEPS):
            weights = self.shares / np.maximum(self._residuals(weights), TREND.least_scale)
        for _ in range(_BIWEIGHT_STEPS):
            residuals = self._residuals(weights)
            medians = residuals[np.lexsort((residuals, self.zones))[self.starts + self.sizes // 2]]
            limits = TREND.outlier * np.maximum(1.48 * medians, TREND.least_scale)
            weights = self.shares * np.maximum(1 - (residuals / limits[self.zones]) ** 2, 0) ** 2
        return weights

    def span(self, counted: NDArray[np.bool_]) -> Floats:
        years = np.where(counted, self.terms[_RATE], np.nan)
        return np.asarray(
            np.fmax.reduceat(years, self.starts) - np.fmin.reduceat(years, self.starts)
        )


def _is_apart(equations: Floats, others: list[int]) -> NDArray[np.bool_]:
    """Tell whether the rate can be told from what ``others`` of the terms would give."""
    return _unexplained(equations, others) > (1 - TREND.most_explained) * _unexplained(
        equations, [0]
    )


def rates(zones: Zones) -> Floats:
    """Return the rate in each case of some zones, in metres a year."""
    spots = zones.sample.spots
    assert spots is not None
    found, of_spot = (
        np.full(zones.owners.size, np.nan),
        zones.passes_of(spots.owners, spots.minutes),
    )
    # Most cells are seen once or twice, and are not worth a fit.
    seen = np.bincount(zones.of_pass[np.unique(of_spot)], minlength=zones.ids.size)
    order = np.lexsort((spots.cells, of_spot))
    order = order[seen[zones.of_pass[of_spot[order]]] > 1]
    if not order.size:
        return found
    spots, of_spot = spots.take(order), of_spot[order]
    fitted, starts = np.unique(zones.of_pass[of_spot], return_index=True)
    fit = _Fit(spots, starts)
    has_cycle = (seen[fitted] >= TREND.cycle_passes) & (
        fit.span(spots.shares > 0) >= TREND.cycle_span
    )
    has_cycle &= _is_apart(fit.equations(spots.shares, starts), [0, 1, 2, 4, 5])
    fit.terms[_CYCLE] *= has_cycle[fit.zones]

    weights = fit.robust_weights()
    numbers, firsts = np.unique(of_spot, return_index=True)
    each = np.zeros((zones.of_pass.size, 6, 7))
    each[numbers] = fit.equations(weights, firsts)
    whole = fit.equations(weights, starts)
    is_sound = _is_apart(whole, [0, 1, 2]) & (fit.span(weights > 0) >= TREND.shortest_span)

    cases = np.flatnonzero(np.isin(zones.owners, fitted[is_sound]))
    own = whole[fitted.searchsorted(zones.owners[cases])]
    is_partial = cases >= zones.ids.size
    rest = own.copy()
    rest[is_partial] -= each[zones.left_out[cases[is_partial] - zones.ids.size]]
    others = [0, 1, 2, 4, 5]
    is_told = _unexplained(rest, others) > 1e-4 * _unexplained(own, others)
    found[cases] = np.where(is_told, _solved(rest)[:, _RATE], np.nan)
    return found
