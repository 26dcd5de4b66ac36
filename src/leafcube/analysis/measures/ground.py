"""Where the ground is under each cell: a low percentile of its digest, or an outside surface."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube.analysis.measures.surfaces import Surface, outside_surface
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest.batch import Floats


def percentile(name: str, value: Any) -> float:
    number = _checks.finite(name, value)
    if not 0 <= number <= 100:
        raise ValueError(f"{name} must be in 0..100, got {value!r}")
    return number


@dataclass(frozen=True, slots=True)
class Ground:
    """The ground arguments, checked."""

    percentile: float
    surface: Surface | None

    @classmethod
    def checked(cls, ground_percentile: Any, ground: Any, order: int, latitude: str) -> Self:
        low = percentile("ground_percentile", ground_percentile)
        return cls(low, None if ground is None else outside_surface(ground, order, latitude))

    @property
    def needs(self) -> Needs:
        return Needs()

    def __str__(self) -> str:
        if self.surface is None:
            return f"percentile {self.percentile:g} of each cell's heights"
        if callable(self.surface):
            return "an outside surface at each cell's centre"
        return f"the constant height {self.surface:g}"

    def under(self, batch: Batch) -> Floats:
        """Return the ground's height in each cell; NaN where the surface has none."""
        if self.surface is None:
            return np.asarray(batch.digests.quantiles([self.percentile / 100], clamp=True)[0])
        if not callable(self.surface):
            return np.full(len(batch), self.surface)
        given = self.surface(*batch.lonlat())
        heights = np.ma.filled(np.ma.asarray(given, np.float64), np.nan)
        if heights.shape not in ((), (len(batch),)):
            raise ValueError(
                f"ground(lon, lat) must give one height for each of {len(batch)} positions, "
                f"got shape {heights.shape}"
            )
        return np.where(np.isfinite(heights), heights, np.full(len(batch), np.nan))
