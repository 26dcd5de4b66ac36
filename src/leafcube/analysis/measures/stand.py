"""What a batch's cells hold, worked out once for all the metrics that ask."""

import numpy as np

from leafcube.analysis.ground import waveforms
from leafcube.analysis.ground.photons import Photons
from leafcube.analysis.ground.sites import Found
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import foliage
from leafcube.kernels.waveforms import STEP
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Digests, Floats

LAYER = 5
"""In metres: the spacing of the plant area's profile."""


def flattened(heights: Floats, relief: Floats) -> Floats:
    """Take out of heights above a cell's centre what the slope adds to them.

    Within the relief all may be bare ground. Spreads add in squares, so tall trees lose little.
    """
    beyond = np.abs(heights) > relief
    return np.where(beyond, heights - relief**2 / np.where(beyond, heights, 1), 0 * heights + 0.0)


class Stand:
    """Each array has a value for each of the batch's cells, and NaN where there is none."""

    def __init__(self, batch: Batch, ground: Ground, rule: str, *, profiled: bool) -> None:
        self.batch, self._ground, self._rule = batch, ground, rule
        self._finder = ground.finder
        self._metres = foliage.METRES + 1 if profiled else 1

    @once
    def _photons(self) -> Photons:
        return Photons(self.batch)

    @once
    def _waveforms(self) -> tuple[Found, Digests]:
        given = None if self._finder == "waveform" else self.found.height
        return waveforms.analysed(self.batch, given)

    @once
    def found(self) -> Found:
        if self._finder == "photons":
            return self._photons.ground()
        return self._waveforms[0] if self._finder else self._ground.found(self.batch)

    @once
    def _signal(self) -> tuple[Indices, Digests]:
        """The cells that have signal, and their digests without the noise."""
        if self.batch.weights == "flux":
            digests = self._waveforms[1]
        else:
            digests = self._photons.signal(self.found if self._finder == "photons" else None)
        return self.batch.cells.searchsorted(digests.cells), digests

    def percentiles(self, fractions: tuple[float, ...]) -> Floats:
        return rules.quantiles(self.batch.digests, fractions, self.batch.weights, self._rule)

    def relative_heights(self, fractions: tuple[float, ...]) -> Floats:
        (rows, signal), out = self._signal, np.full((len(fractions), len(self.batch)), np.nan)
        out[:, rows] = rules.quantiles(signal, fractions, self.batch.weights)
        return flattened(out - self.found.height, self.found.relief)

    def tops(self, fractions: tuple[float, ...]) -> Floats:
        return self.found.height + self.relative_heights(fractions)

    @once
    def cover(self) -> Floats:
        """(cells, metres): the cover that lies above each whole metre."""
        rows, signal = self._signal
        ground, relief = self.found.height[rows], self.found.relief[rows]
        step = STEP if self.batch.weights == "flux" else 0.0
        found = np.zeros((len(signal), self._metres))
        means = np.asarray(signal.means, np.float64)
        foliage.cover_above(signal.offsets, means, signal.running, ground, relief, step, found)
        out, known = np.full((len(self.batch), self._metres), np.nan), ~np.isnan(ground)
        out[rows[known]] = found[known]
        return out

    @once
    def plant_area(self) -> tuple[Floats, Floats]:
        """The plant area index above each whole metre, and the diversity of its layers."""
        area, diversity = np.nan_to_num(self.cover), np.empty(len(self.batch))
        foliage.plant_area(area, diversity)
        unknown = np.isnan(self.cover[:, 0])
        area[unknown] = diversity[unknown] = np.nan
        return area, diversity

    def density(self) -> Floats:
        """Return (layers, cells), by central differences as L2B takes them."""
        above = self.plant_area[0][:, : foliage.METRES : LAYER]
        return np.asarray(0.0 - np.gradient(above, LAYER, axis=1).T, order="C")
