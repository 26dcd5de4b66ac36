"""The ground under photons, and which of them are signal.

Each site scores the heights that its ground may have. Planes are sought through the scores of many
sites, on a coarse lattice, and then again through those of few. docs/heights.md has the method.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground import sites as places
from leafcube.analysis.ground.constants import PHOTONS
from leafcube.analysis.ground.sites import Found, Near, Sites
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import layers, planes
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Counts, Digests, Floats

_LAYER = PHOTONS.noise_radius
_FINE = PHOTONS.fine_radius, PHOTONS.fine_spread
_COARSE = PHOTONS.coarse_radius, PHOTONS.coarse_spread
_TALLEST = 155
"""Metres over a layer's middle, past which nothing is signal."""
_LATTICE = 17
"""The order of the cells that each get one coarse search."""


def signal_halo(order: int) -> float:
    return places.halo(places.stretched(_LAYER, order), order)


def ground_halo(order: int) -> float:
    """Follow the chain from a cell to its neighbours, their lattice, its sites, and their noise."""
    layer, fine, coarse = (places.stretched(r, order) for r in (_LAYER, _FINE[0], _COARSE[0]))
    lattice = places.length(_LATTICE) if order > _LATTICE else 0
    return places.halo(fine + coarse + max(coarse + layer, lattice), order)


def _flat(digests: Digests, weights: str) -> tuple[Counts, Floats, Floats]:
    """Return offsets, means and photons. Flux is scaled to one photon for each centroid."""
    used = slice(digests.offsets[0], digests.offsets[-1])
    means, photons = digests.means[used].astype(float), digests.weights[used].astype(float)
    if weights == "flux":
        photons *= np.repeat(digests.sizes / digests.totals, digests.sizes)
    return digests.offsets - used.start, means, photons


def signal_digests(cells: Indices, offsets: Counts, rows: Floats) -> Digests:
    """Wrap what a kernel wrote, leaving out the cells without signal."""
    kept = np.flatnonzero(np.diff(offsets))
    offsets = np.append(offsets[kept], offsets[-1])
    return Digests(cells[kept], offsets, rows[2, offsets[1:] - 1], rows[0], rows[1], rows[2])


class Noise(NamedTuple):
    """What each cell's neighbourhood says of its noise. Heights are absolute, in metres."""

    rate: Floats
    """The photons of noise that are expected in each metre of the cell's height."""
    floor: Floats
    """Signal lies above this. NaN where there is no signal at all."""
    ceiling: Floats
    """The neighbours bear out signal up to this."""
    highest: Floats
    """Nothing above this can be a plant: it is cloud, or past the heights that were recorded."""


class Photons:
    """A batch's photons. Only the sites that its own cells depend on are worked on."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._sites = Sites.of(batch.around, batch.order)
        self._photons = _flat(self._sites.digests, batch.weights)
        self._wanted, self._owners = np.unique(
            self._sites.holding(batch.cells), return_inverse=True
        )
        self._layers = np.full((len(self._sites.points), layers.COLUMNS), np.nan)
        self._noises: dict[bool, Noise] = {}

    def _describe(self, sites: Indices) -> None:
        sites = sites[np.isnan(self._layers[sites, layers.MIDDLE])]
        near = self._sites.near(_LAYER, self._sites.points[sites])
        fullest = np.empty((len(self._layers), 3))
        layers.fullest(*self._photons, near.everyone, fullest)
        layers.describe(
            *self._photons, fullest, sites, *near, np.empty(layers.SLICES), self._layers
        )

    def _profiles(self, sites: Indices) -> tuple[Floats, NDArray[np.uint8], Counts]:
        self._describe(sites)
        count = len(self._layers)
        found = np.zeros(count), np.empty((count, layers.BINS), "u1"), np.zeros((count, 3), "i8")
        layers.profiles(*self._photons, self._layers, sites, np.empty((2, layers.BINS)), *found)
        return found

    def _lattice(self) -> Floats:
        """Return the middle of the sites in each cell of the lattice."""
        ancestors = self._sites.digests.cells >> 2 * max(self._sites.order - _LATTICE, 0)
        owners = np.unique(ancestors, return_inverse=True)[1]
        sums = np.stack([np.bincount(owners, axis) for axis in self._sites.points.T], axis=1)
        return np.asarray(sums / np.bincount(owners)[:, None])

    def _spread(self, scale: tuple[float, float]) -> float:
        return scale[1] * places.stretched(scale[0], self._sites.order) / scale[0]

    def _blend(
        self, sources: Floats, found: Floats, centres: Floats, near: Near, spread: float
    ) -> Floats:
        out = np.empty((len(centres), planes.COLUMNS))
        planes.blend(sources, found, spread, centres, *near, near.scratch(), out)
        return out

    @once
    def _planes(self) -> Floats:
        """The ground of each wanted site."""
        sites, points = self._sites, self._sites.points
        wanted = sites.near(_FINE[0], centres := points[self._wanted])
        close = points[wanted.everyone]
        lattice = self._lattice()
        nodes = Near.within(places.stretched(_COARSE[0], sites.order), lattice, close)
        coarse, fine = sites.near(_COARSE[0], lattice[nodes.everyone]), sites.near(_FINE[0], close)
        profiles = self._profiles(np.union1d(coarse.everyone, fine.everyone))

        def search(at: Floats, near: Near, scale: tuple[float, float], found: Floats) -> Floats:
            work = near.scratch(), np.empty((3, planes.SUMS), np.int32)
            spread = self._spread(scale)
            planes.search(points, *profiles, sites.size, spread, at, *near, *work, found)
            return found

        rough = np.full((len(lattice), planes.COLUMNS), np.nan)
        prior, local = np.empty((2, len(points), planes.COLUMNS))
        rough[nodes.everyone] = search(
            lattice[nodes.everyone], coarse, _COARSE, rough[nodes.everyone]
        )
        prior[wanted.everyone] = self._blend(lattice, rough, close, nodes, _COARSE[1])
        # Noise drowns a knoll's few photons, so under low growth the prior must hold less.
        loose, layer = prior[wanted.everyone], self._layers[wanted.everyone]
        freedom = np.clip(300 * (layer[:, layers.THINNESS] - 0.54), 0, 40)
        loose[:, planes.DOUBT] += freedom * (layer[:, layers.NOISE] > 0)
        local[wanted.everyone] = search(close, fine, _FINE, loose)
        found = self._blend(points, local, centres, wanted, _FINE[1])
        return self._settled(found, prior[self._wanted], wanted)

    def _settled(self, found: Floats, prior: Floats, near: Near) -> Floats:
        """Put the wanted sites' planes on their photons, and drop those that are mere guesses."""
        sites, layer, doubt = self._sites, self._layers[self._wanted], found[:, planes.DOUBT]
        # With its few photons the fine search may sink into noise, or climb onto a thin layer.
        off = np.nan_to_num(prior[:, planes.HEIGHT] - found[:, planes.HEIGHT])
        thinness = np.clip(4 * (layer[:, layers.THINNESS] - 0.66), 0, 0.5)
        lean = 0.3 * off.clip(0, 9) + thinness * off.clip(-3, 0)
        found[:, planes.HEIGHT] += np.where(doubt > 7, off, lean)
        centres = sites.points[self._wanted]
        planes.settle(*self._photons, sites.points, sites.size, centres, *near, found)
        is_guess = (prior[:, planes.DOUBT] > 5.5) & (found[:, planes.SUPPORT] < 1) & (doubt > 2)
        is_guess &= layer[:, layers.NOISE] > 0
        found[is_guess | (layer[:, layers.EVIDENCE] < layers.CLEAR)] = np.nan
        return found

    def ground(self) -> Found:
        found, size = self._planes[self._owners], self._sites.size
        height, slope = found[:, planes.HEIGHT].copy(), places.slopes(found)
        variance = 0.64 * found[:, planes.DOUBT] ** 2 + 0.25 / (found[:, planes.SUPPORT] + 0.5)
        variance += (0.3 * size * slope) ** 2 + (0.02 * max(size - 25, 0)) ** 2
        if self._sites.levels:
            steps = places.centres(self._batch.cells, self._batch.order)
            steps -= self._sites.points[self._wanted[self._owners]]
            for axis in range(3):
                height += found[:, planes.SLOPE + axis] * steps[:, axis]
        return Found.sloping(height, 1.645 * np.sqrt(variance), slope, self._batch.order)

    def is_in_noise(self, low: Floats, high: Floats) -> NDArray[np.bool_]:
        """Return whether each cell has noise, and one of two heights at or past its layer's rim."""
        self._describe(self._wanted)
        layer = self._layers[self._wanted[self._owners]]
        is_past = (low < layer[:, layers.BOTTOM] + 5) | (high > layer[:, layers.CEILING] - 5)
        return np.asarray(is_past & (layer[:, layers.NOISE] > 0.01))

    def _ceilings(self, *, sloping: bool) -> Floats:
        points, slopes = self._sites.points, np.zeros((len(self._wanted), 3))
        if sloping:
            slopes[:] = np.nan_to_num(self._planes[:, planes.SLOPE : planes.SLOPE + 3])
        near, out = self._sites.near(_LAYER, points[self._wanted]), np.empty(len(slopes))
        layers.ceilings(
            *self._photons,
            self._layers,
            points,
            slopes,
            self._wanted,
            *near,
            np.empty(_TALLEST),
            out,
        )
        return out

    def noise(self, found: Found | None) -> Noise:
        """Return the noise in each cell. ``found`` is `ground`, if that is used."""
        if (found is None) not in self._noises:
            self._noises[found is None] = self._noise(found)
        return self._noises[found is None]

    def _noise(self, found: Found | None) -> Noise:
        self._describe(self._wanted)
        sites = self._wanted[self._owners]
        layer = self._layers[sites]
        rate, floor = layer[:, layers.NOISE].copy(), layer[:, layers.BOTTOM].copy()
        if found is not None:
            # What lies under a thin layer is the noise that a confidence filter has left.
            left = np.minimum(self._planes[self._owners, planes.FRINGE], 0.25)
            rate = np.where(rate > 0, rate, left * (layer[:, layers.THINNESS] > 0.55))
            floor = found.height - 2 * found.relief - 3
        rate *= self._batch.digests.totals / self._sites.digests.totals[sites]
        floor[layer[:, layers.EVIDENCE] < layers.CLEAR] = np.nan
        ceiling = self._ceilings(sloping=found is not None)[self._owners]
        return Noise(rate, floor, ceiling, layer[:, layers.MIDDLE] + _TALLEST)

    def signal(self, found: Found | None) -> Digests:
        """Return the cells' digests without the noise. ``found`` is `ground`, if that is used."""
        digests, noise = self._batch.digests, self.noise(found)
        limits = np.stack([*noise[:3], self._layers[self._wanted[self._owners], layers.MIDDLE]])
        photons = _flat(digests, "counts")
        offsets, rows = np.empty(len(digests) + 1, np.int64), np.empty((3, photons[1].size))
        layers.denoise(*photons, limits, offsets, rows)
        return signal_digests(digests.cells, offsets, rows)
