"""Making the sample that a batch's cells hand to their zones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis import passes
from leafcube.analysis.ground import layers
from leafcube.analysis.ground.photons import Noise
from leafcube.analysis.measures import Values, signal
from leafcube.analysis.measures.cells import CellStand
from leafcube.analysis.measures.pooled import (
    BASE,
    CEILING,
    HEIGHTS,
    MEAN,
    NOISE,
    POOLING,
    PROFILE,
    SURROUNDINGS,
)
from leafcube.analysis.measures.sample import WEIGHT, Sample, Sums
from leafcube.analysis.measures.stand import flattened
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import zones as kernels
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests, Floats


def _between(digests: Digests, limits: Floats) -> tuple[Digests, Indices]:
    """Return some heights above the ground, as `kernels.above` does, and the rows they are from."""
    means, weights = digests.centroids
    offsets, rows = np.empty(len(digests) + 1, np.int64), np.empty(means.size, np.int64)
    given = digests.offsets - digests.offsets[0], means.astype(np.float64), limits
    kernels.above(*given, offsets, heights := np.empty(means.size, np.float32), rows)
    rows = rows[: offsets[-1]]
    pairs = np.stack([heights[: rows.size], weights[rows]], axis=1, dtype=np.float32)
    return Digests.from_runs(pairs, offsets), rows


def _limits(stand: CellStand, noise: Noise) -> Floats:
    return np.stack([*stand.base(), noise.floor, noise.highest])


def _noise_floor(stand: CellStand, noise: Noise) -> Floats:
    """Return the height above the ground from which a cell's profile holds noise."""
    # Flattening packs the noise of the ground's relief into the lowest metre.
    packed = (np.hypot(1, 2 * stand.found.relief) - 1) / 2
    return np.asarray(noise.floor - stand.ground - packed)


class Sampler:
    """Fills ``sample`` from the ``kept`` cells of a stand.

    Its tallies have a row for each *sighting*: a cell, or with ``by_pass`` one pass over a cell.
    """

    def __init__(self, stand: CellStand, kept: NDArray[np.bool_], *, by_pass: bool) -> None:
        self._stand, self._kept, self._by_pass = stand, kept, by_pass
        self._digests = digests = stand.batch.digests
        self.owners, self.minutes = np.arange(stand.size), np.zeros(stand.size, np.int64)
        self._weights = digests.totals
        if by_pass:
            keys = self._cells << passes.MINUTE_BITS | passes.checked_minutes(digests)
            firsts = np.flatnonzero(np.diff(keys, prepend=-1))  # most cells have few passes
            sightings, rows = np.unique(keys[firsts], return_inverse=True)
            self._sightings = rows.repeat(np.diff(firsts, append=keys.size))
            self.owners, self.minutes = np.divmod(sightings, 2**passes.MINUTE_BITS)
            self._weights, _ = self._sums()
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
    def _flat(self) -> tuple[Indices, Floats, Floats]:
        return layers.flat(self._digests, "counts")

    def _sums(self, low: Any = -np.inf, high: Any = np.inf, base: Any = 0.0) -> Floats:
        """Return each sighting's weight between its cell's limits, and its moment about a base."""
        cells, out = np.empty((3, self._stand.size)), np.zeros((2, self.owners.size))
        cells[0], cells[1], cells[2] = low, high, base
        kernels.tally(*self._flat, self._of_centroid, cells, out)
        return out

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
        ground, reach = self._stand.ground, POOLING.ground_band + self._stand.found.relief
        counts, heights = self._sums(ground - reach, ground + reach, ground)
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
        self.add(MEAN, self._sums()[1], self._weights)

    def _add_digests(self, name: str, cells: Indices, digests: Digests, limits: Floats) -> None:
        """Add the digests of some cells, as `_between` makes them."""
        own, rows = _between(digests, np.where(self._kept, limits, np.nan).take(cells, axis=1))
        words = digests.centroid_times if self._by_pass else None
        times = None if words is None else words[rows]
        self.sample.digests[name] = replace(own, cells=cells[own.cells], times=times)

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
        self._add_digests(PROFILE, np.arange(stand.size), self._digests, _limits(stand, noise))

        rates = noise.rate[self.owners]
        if self._by_pass:  # a pass by day brings the noise, whatever its share of the signal
            floor = np.where(np.isnan(ground), np.nan, noise.floor)
            inside, _ = self._sums(floor, np.minimum(noise.ceiling, noise.highest))
            rates = rates * self._shares_of(self._weights - inside)
            self.add(WEIGHT, self._weights, inside)
        self.add(NOISE, rates, rates * _noise_floor(stand, noise)[self.owners])
        self.add_mean(CEILING, flattened(noise.ceiling - ground, relief))

    def add_surroundings(self, whole: CellStand, kept: NDArray[np.bool_], levels: int) -> None:
        """After `add_profile`, add that of each cell's block. ``whole`` holds all of the blocks."""
        if (noise := whole.noise) is None:
            return
        profiles = self.sample.digests[PROFILE]
        if whole is not self._stand:
            limits = np.where(kept, _limits(whole, noise), np.nan)
            profiles, _ = _between(whole.batch.digests, limits)
        floors = _noise_floor(whole, noise)
        rates, floors = np.where(kept & ~np.isnan(floors + noise.rate), (noise.rate, floors), 0)
        _, blocks = np.unique(whole.batch.cells >> 2 * levels, return_inverse=True)
        own = whole.batch.cells.searchsorted(self._stand.batch.cells)[self.owners]
        sums = signal.of_blocks(profiles, blocks, rates, floors)
        rows = np.flatnonzero(rates[own] > 0)  # the others have no use for it
        amounts = sums[:, blocks[own[rows]]] * self._shares[rows]
        self.sample.tallies[SURROUNDINGS] = Sums(self.owners[rows], self.minutes[rows], amounts)
