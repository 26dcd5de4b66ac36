"""What the metrics ask of some cells or zones, worked out once for all of them."""

from abc import ABC, abstractmethod

import numpy as np

from leafcube.analysis.ground.source import Ground
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import foliage
from leafcube.kernels.waveforms import STEP
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Digests, Floats

LAYER = 5
"""In metres: the spacing of the plant area's profile."""
CANOPY = 0.98
"""The share of the signal that lies under the canopy's top."""
Fractions = tuple[float, ...]


def flattened(heights: Floats, relief: Floats) -> Floats:
    """Take out of heights above a cell's centre what the slope adds to them.

    Within the relief all may be bare ground. Spreads add in squares, so tall trees lose little.
    """
    beyond = np.abs(heights) > relief
    return np.where(beyond, heights - relief**2 / np.where(beyond, heights, 1), 0 * heights + 0.0)


class Stand(ABC):
    """Each array has a value for each of ``size`` cells or zones, and NaN where there is none."""

    signal_rule = "linear"
    """How the signal gives a percentile: see `rules.quantiles`."""

    def __init__(self, size: int, weights: str, source: Ground, *, profiled: bool) -> None:
        self.size, self.weights, self.source = size, weights, source
        self.smoothing = 0.0
        """See `rules.quantiles`."""
        self._metres = foliage.METRES + 1 if profiled else 1

    @property
    @abstractmethod
    def ground(self) -> Floats: ...

    @abstractmethod
    def _find_signal(self) -> tuple[Indices, Digests]: ...

    @abstractmethod
    def base(self) -> tuple[Floats, Floats]:
        """Return the ground and the relief that are still in the signal's heights."""

    @abstractmethod
    def percentiles(self, fractions: Fractions) -> Floats: ...

    @abstractmethod
    def mean(self) -> Floats: ...

    @once
    def signal(self) -> tuple[Indices, Digests]:
        """Those that have signal, and their digests without the noise."""
        return self._find_signal()

    def _quantiles(
        self, rows: Indices, digests: Digests, fractions: Fractions, rule: str = "linear"
    ) -> Floats:
        out = np.full((len(fractions), self.size), np.nan)
        out[:, rows] = rules.quantiles(digests, fractions, self.weights, rule, self.smoothing)
        return out

    def relative_heights(self, fractions: Fractions) -> Floats:
        ground, relief = self.base()
        heights = flattened(
            self._quantiles(*self.signal, fractions, self.signal_rule) - ground, relief
        )
        # A few photons may all lie under their neighbours' ground, as in ice or a ditch: such land
        # is bare. Under an outside ground, a negative height shows that the ground is too high.
        is_top = (np.array(fractions) >= CANOPY) & (self.source.finder is not None)
        heights[is_top] = np.maximum(heights[is_top], 0)
        return heights

    def tops(self, fractions: Fractions) -> Floats:
        return self.ground + self.relative_heights(fractions)

    @once
    def cover(self) -> Floats:
        """(size, metres): the cover that lies above each whole metre."""
        rows, signal = self.signal
        ground, relief = (own[rows] for own in self.base())
        step = STEP if self.weights == "flux" else 0.0
        found = np.zeros((len(signal), self._metres))
        means = np.asarray(signal.means[: signal.offsets[-1]], np.float64)
        foliage.cover_above(signal.offsets, means, signal.running, ground, relief, step, found)
        out, known = np.full((self.size, self._metres), np.nan), ~np.isnan(ground)
        out[rows[known]] = found[known]
        return out

    @once
    def plant_area(self) -> tuple[Floats, Floats]:
        """The plant area index above each whole metre, and the diversity of its layers."""
        area, diversity = np.nan_to_num(self.cover), np.empty(self.size)
        foliage.plant_area(area, diversity)
        unknown = np.isnan(self.cover[:, 0])
        area[unknown] = diversity[unknown] = np.nan
        return area, diversity

    def density(self) -> Floats:
        """Return (layers, size), by central differences as L2B takes them."""
        above = self.plant_area[0][:, : foliage.METRES : LAYER]
        return np.asarray(0.0 - np.gradient(above, LAYER, axis=1).T, order="C")
