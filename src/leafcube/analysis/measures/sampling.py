"""Making the sample that a batch's cells hand to their zones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis import passes
from leafcube.analysis.measures import Values
from leafcube.analysis.measures.cells import CellStand
from leafcube.analysis.measures.pooled import BASE, HEIGHTS, MEAN, NOISE, POOLING, PROFILE
from leafcube.analysis.measures.sample import WEIGHT, Sample, Sums
from leafcube.analysis.measures.stand import flattened
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import zones as kernels
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests, Floats


class Sampler:
    """Fills ``sample`` from the ``kept`` cells of a stand.

    Its tallies have a row for each *sighting*: a cell, or with ``by_pass`` one pass over a cell.
    """

    def __init__(self, stand: CellStand, kept: NDArray[np.bool_], *, by_pass: bool) -> None:
        self._stand, self._kept, self._by_pass = stand, kept, by_pass
        self._digests = digests = stand.batch.digests
        self.owners, self.minutes = np.arange(stand.size), np.zeros(stand.size, np.int64)
        if by_pass:
            keys = self._cells << passes.MINUTE_BITS | passes.checked_minutes(digests)
            keys, self._sightings = np.unique(keys, return_inverse=True)
            self.owners, self.minutes = np.divmod(keys, 2**passes.MINUTE_BITS)
        self._weights = self._sums(1.0) if by_pass else digests.totals
        self._shares = self._weights / digests.totals[self.owners]
        self.sample = Sample()
        self.add(WEIGHT, self._weights, self._weights)

    @once
    def _cells(self) -> NDArray[np.int64]:
        """The cell of each centroid."""
        return np.arange(self._stand.size).repeat(self._digests.sizes)

    @property
    def _of_centroid(self) -> Indices:
        return self._sightings if self._by_pass else self._cells

    @once
    def _above(self) -> Floats:
        """Each centroid's height above its cell's ground."""
        return np.asarray(self._digests.centroids[0] - self._stand.ground[self._cells])

    def _sums(self, factors: float | NDArray[np.generic]) -> Floats:
        """Return each sighting's sum of its centroids' weights times ``factors``."""
        amounts = np.multiply(self._digests.centroids[1], factors, dtype=np.float64)
        return np.bincount(self._of_centroid, amounts, self.owners.size).astype(np.float64)

    def _shares_of(self, amounts: Floats) -> Floats:
        """Return each sighting's share of its cell's amount; of its weight if there is none."""
        totals = np.bincount(self.owners, amounts)[self.owners]
        return np.where(totals > 0, amounts / np.where(totals > 0, totals, 1), self._shares)

    def add(self, name: str, *amounts: Floats) -> None:
        """Tally some amounts. A sighting adds nothing if any of its own is NaN."""
        stacked = np.vstack(amounts)
        stacked[:, np.isnan(stacked).any(axis=0) | ~self._kept[self.owners]] = 0
        self.sample.tallies[name] = Sums(self.owners, self.minutes, stacked)

    def add_mean(self, name: str, values: Floats) -> None:
        """Tally a value of each cell, which its passes share by their weights."""
        self.add(name, values[..., self.owners] * self._shares, self._shares)

    def add_ground(self, name: str, values: Floats) -> None:
        """Tally a value that moves with the photons' ground, as each pass saw that.

        Passes over the same cells share one ground, which would hide how much they disagree.
        """
        reach = POOLING.ground_band + self._stand.found.relief[self._cells]
        is_near = np.abs(self._above) <= reach
        counts, heights = self._sums(is_near), self._sums(np.where(is_near, self._above, 0))
        offsets, shares = heights / np.where(counts > 0, counts, 1), self._shares_of(counts)
        self.add(name, (values[self.owners] + offsets) * shares, shares)

    def by_shot(self, values: Values, measure: Callable[[Batch], Values]) -> Values:
        """Return ``values`` for each sighting. Waveforms that share a cell are measured apart."""
        batch, found = self._stand.batch, {k: own[..., self.owners] for k, own in values.items()}
        ranks = np.arange(self.owners.size) - self.owners.searchsorted(self.owners)
        is_shared = np.bincount(self.owners)[self.owners] > 1
        for rank in range(ranks.max() + 1 if is_shared.any() else 0):
            chosen = is_shared & (ranks == rank)
            digests = self._digests.select_rows(chosen[self._of_centroid])
            for name, own in measure(
                replace(batch.take(self.owners[chosen]), digests=digests)
            ).items():
                if name in found:
                    found[name][..., chosen] = own
        return found

    def add_shots(self, name: str, values: Floats) -> None:
        """Tally a value of `by_shot`."""
        shares = 1 / np.bincount(self.owners)[self.owners]
        self.add(name, values * shares, shares)

    def add_weighted_mean(self) -> None:
        self.add(MEAN, self._sums(self._digests.centroids[0]), self._weights)

    def _add_digests(self, name: str, cells: Indices, digests: Digests, limits: Floats) -> Indices:
        """Add the digests of some cells, as `kernels.above` makes them; return the rows used."""
        means, weights = digests.centroids
        offsets, rows = np.empty(cells.size + 1, np.int64), np.empty(means.size, np.int64)
        limits = np.where(self._kept, limits, np.nan).take(cells, axis=1)
        given = digests.offsets - digests.offsets[0], means.astype(np.float64), limits
        kernels.above(*given, offsets, heights := np.empty(means.size, np.float32), rows)
        rows, words = rows[: offsets[-1]], digests.centroid_times if self._by_pass else None
        pairs = np.stack([heights[: rows.size], weights[rows]], axis=1, dtype=np.float32)
        own = Digests.from_runs(pairs, offsets)
        times = None if words is None else words[rows]
        self.sample.digests[name] = replace(own, cells=cells[own.cells], times=times)
        return rows

    def add_heights(self) -> None:
        limits = np.array([[0], [0], [-np.inf], [np.inf]])
        self._add_digests(HEIGHTS, np.arange(self._stand.size), self._digests, limits)

    def add_profile(self) -> None:
        """Add the heights above the ground, less the slope's share, and the noise among them."""
        stand = self._stand
        ground, relief = stand.base()
        self.add_mean(BASE, ground)
        if (noise := stand.noise) is None:
            everything = np.full(stand.size, np.inf)
            limits = np.stack([ground, relief, -everything, everything])
            self._add_digests(PROFILE, *stand.signal, limits)
            return
        limits = np.stack([ground, relief, floor := noise.floor, noise.highest])
        rows = self._add_digests(PROFILE, np.arange(stand.size), self._digests, limits)

        rates, shares = noise.rate[self.owners], self._shares
        if self._by_pass:  # a pass by day brings the noise, whatever its share of the signal
            is_inside = np.zeros(self._cells.size, bool)
            is_inside[rows] = self._digests.centroids[0][rows] <= noise.ceiling[self._cells[rows]]
            rates = rates * self._shares_of(self._sums(~is_inside))
            self.add(WEIGHT, self._weights, self._sums(is_inside))
        # Flattening packs the noise of the ground's relief into the lowest metre.
        bottom = floor - ground - (np.hypot(1, 2 * relief) - 1) / 2
        ceiling = flattened(noise.ceiling - ground, relief)
        self.add(NOISE, rates, rates * bottom[self.owners], shares * ceiling[self.owners], shares)
