"""The ground under photons, and which of them are signal. docs/heights.md has the method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground import choice, evidence, fog, layers, likeness
from leafcube.analysis.ground import sites as places
from leafcube.analysis.ground.constants import PHOTONS, as_record
from leafcube.analysis.ground.sites import Found, Near, Sites
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import denoising, profiles
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Counts, Digests, Floats


def halo(order: int) -> float:
    return places.halo(max(evidence.halo(order), likeness.halo(order)), order)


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
    """Signal lies above this. NaN where there is none, or none that can be told from cloud."""
    ceiling: Floats
    """The neighbours bear out signal up to this."""
    highest: Floats
    """Nothing above this can be a plant: it is cloud, too far aloft, or past what was recorded."""


class Treetops(NamedTuple):
    """The photons that may be the highest signal of each site: see `profiles.treetops`."""

    starts: Indices
    heights: Floats
    rests: Floats
    inputs: NDArray[np.float32]


class Photons:
    """A batch's photons. Only the sites that its own cells depend on are worked on.

    ``given`` is the cells' ground, if that comes from elsewhere.
    """

    def __init__(self, batch: Batch, given: Found | None = None) -> None:
        self._given = given
        self._batch, self._sites = batch, Sites.of(batch.around, batch.order)
        self.seen = layers.Layers(self._sites, batch.weights)
        self._holders = self._sites.holding(batch.cells)
        self._wanted, self._owners = np.unique(self._holders, return_inverse=True)
        self._noises: dict[bool, Noise] = {}

    @once
    def _around(self) -> Near:
        return self._sites.near(PHOTONS.signal_radius, self._sites.points[self._wanted])

    @once
    def evidence(self) -> evidence.Evidence:
        return evidence.gathered(self.seen, self._wanted, self._around)

    def likeness_of(self, rows: Indices) -> likeness.Likeness:
        """Return `likeness.measured` for these rows of `evidence`, once that has been gathered."""
        return likeness.measured(self.seen, self._wanted[rows])

    @once
    def _chosen(self) -> tuple[Found, Floats]:
        """The ground of each wanted site, and the chance that it is bare."""
        return choice.chosen(self.evidence.heights, self.evidence.inputs, self.likeness_of)

    @once
    def _fog(self) -> fog.Verdicts:
        return fog.judged(self.seen, self._wanted, self.evidence, self._chosen[0].height)

    def ground(self) -> Found:
        height, error, relief = (values[self._owners] for values in self._chosen[0])
        is_fog = self._fog.holds_ground[self._owners]
        height[is_fog], error[is_fog], relief[is_fog] = np.nan, np.nan, 0
        if levels := self._sites.levels:
            steps = places.centres(self._batch.cells, self._batch.order)
            steps -= self._sites.points[self._holders]
            x, y, z = self.evidence.slopes[self._owners].T
            sloping = PHOTONS.relief_share * self._sites.size * np.sqrt(x * x + y * y + z * z)
            # Under water the plane may be the bed's, so its slope counts only up to the relief.
            seen = np.minimum(sloping, relief)
            rise = x * steps[:, 0] + y * steps[:, 1] + z * steps[:, 2]
            height += rise * seen / np.maximum(sloping, 1e-9)
            relief = np.sqrt(relief**2 - seen**2 * (1 - 0.25**levels))
        return Found(height, error, relief)

    def noise(self, found: Found | None) -> Noise:
        """Return the noise in each cell. ``found`` is `ground`, if that is used."""
        if (found is None) not in self._noises:
            self._noises[found is None] = self._noise(found)
        return self._noises[found is None]

    def _noise(self, found: Found | None) -> Noise:
        seen, wanted = self.seen, self._wanted
        if found is None:
            seen.describe(self._around.everyone)
            slopes, bottoms = np.zeros((wanted.size, 3)), np.full(wanted.size, np.nan)
            if (outside := self._given) and not self._sites.levels:
                bottoms[self._owners] = outside.height - outside.relief - PHOTONS.fringe_gap
            thinness = PHOTONS.low_plants_from, PHOTONS.bare_thinness
            bareness = np.interp(seen.layers["thinness"][wanted], thinness, (0, 1))
        else:
            (slopes, heights, *_), (chosen, bareness) = self.evidence, self._chosen
            bottoms = np.minimum(chosen.height, heights[:, 0]) - chosen.relief - PHOTONS.fringe_gap
        out = np.empty((3, wanted.size))
        given = *seen.photons, seen.layers, self._sites.points, slopes, bottoms, bareness, wanted
        metres = np.empty(int(PHOTONS.tallest_tree + PHOTONS.layer_reach))
        denoising.ceilings(*given, *self._around, as_record(PHOTONS), metres, *out)

        layer, (ceiling, highest, fringe) = seen.layers.take(self._holders), out[:, self._owners]
        # What lies under a thin layer is the noise that a confidence filter has left.
        is_filtered = (layer["noise"] == 0) & (layer["thinness"] > PHOTONS.fringe_thinness)
        rate = np.where(is_filtered, np.minimum(fringe, PHOTONS.most_fringe), layer["noise"])
        rate *= self._batch.digests.totals / self._sites.digests.totals[self._holders]
        if found is None:
            floor = np.where(np.isnan(layer["middle"]), np.nan, layer["floor"])
        else:
            floor = found.height - 2 * found.relief - PHOTONS.floor_depth
        if ground := found or self._given:
            is_cloud = self._is_in_cloud(ground, floor, ceiling)
            floor[is_cloud] = ceiling[is_cloud] = np.nan
        return Noise(rate, floor, ceiling, highest)

    def _is_in_cloud(self, ground: Found, floor: Floats, ceiling: Floats) -> NDArray[np.bool_]:
        """Return whether cloud hides each cell's plants, whose signal lies between these heights.

        A given ground may be a mere datum, so it only raises the doubt, and the finder settles it.
        """
        c, seen, is_afloat = PHOTONS, self.seen, floor > ground.height
        top = np.minimum(seen.cores["highest"], seen.layers["roof"] - c.roof_margin)[self._holders]
        is_tall = np.fmax(top, ceiling) - ground.height > c.fog_height
        if not (is_suspect := is_afloat | is_tall | (not self._given)).any():
            return np.asarray(is_suspect)
        found = self.ground() if self._given else ground
        is_cloud = is_suspect & (self._fog.is_above | self._fog.holds_ground)[self._owners]
        over_ground, over_found = (ceiling - own.height - own.relief for own in (ground, found))
        is_cloud |= (over_ground > c.tallest_tree) & ~(over_found <= c.tallest_tree)
        if (cells := np.flatnonzero(is_afloat & np.isnan(found.height))).size:
            rows = self._owners[cells]
            is_cloud[cells] |= choice.is_absent(self.evidence.inputs[rows], self.likeness_of(rows))
        return np.asarray(is_cloud)

    def treetops(self, highest: Floats | float = np.inf, *, on_planes: bool) -> Treetops:
        """Return the photons to try as treetops, up to a ``highest`` for each cell."""
        seen, wanted = self.seen, self._wanted
        limits = np.empty(wanted.size)
        limits[self._owners] = highest
        if on_planes:
            stand, levels = self.evidence.stand, self.evidence.heights[:, 0].copy()
        else:
            stand = evidence.level_stand(seen, wanted, self._around)
            levels = seen.layers["middle"][wanted]
        room = np.minimum(self._sites.digests.sizes[wanted], profiles.MOST_TOPS).sum()
        starts, heights = np.empty(wanted.size + 1, np.int64), np.empty(room)
        inputs = np.empty((room, profiles.TOP_INPUTS), np.float32)
        given = *seen.photons, seen.layers, wanted, levels, limits, stand, self._sites.size
        profiles.treetops(*given, starts, heights, rests := np.empty(wanted.size), inputs)
        return Treetops(starts, heights[: starts[-1]], rests, inputs[: starts[-1]])

    def signal(self, found: Found | None) -> Digests:
        """Return the cells' digests without the noise. ``found`` is `ground`, if that is used."""
        digests, noise = self._batch.digests, self.noise(found)
        starts, heights, rests, inputs = self.treetops(noise.highest, on_planes=found is not None)
        odds = choice.treetop_odds(inputs, has_wide=found is not None)
        middles = self.seen.layers["middle"][self._holders]
        limits = np.stack([noise.rate, noise.floor, middles, rests[self._owners], noise.ceiling])
        photons = layers.flat(digests, "counts")
        offsets, rows = np.empty(len(digests) + 1, np.int64), np.empty((3, photons[1].size))
        given = *photons, limits, self._owners, starts, heights, odds
        denoising.denoise(*given, as_record(PHOTONS), offsets, rows)
        return signal_digests(digests.cells, offsets, rows)
