"""Canopy height as the difference of two percentiles, or above a given ground."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube.analysis.measures import (
    Values,
    Variable,
    height_variable,
    listed_numbers,
    weight_variable,
)
from leafcube.analysis.measures.ground import Ground, percentile
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest import rules


@dataclass(frozen=True, slots=True)
class Canopy:
    """Ground, top and the heights between."""

    ground: Ground
    top: float
    percentiles: tuple[float, ...]
    min_count: float

    @classmethod
    def checked(cls, ground: Ground, top_percentile: Any, percentiles: Any, min_count: Any) -> Self:
        top = percentile("top_percentile", top_percentile)
        if top <= 1 or (ground.is_percentile and top <= ground.percentile):
            raise ValueError(
                "percentiles run from 0 to 100, and top_percentile must be above 1 and above "
                f"ground_percentile; got {top:g} and {ground.percentile:g}"
            )
        levels = tuple(
            percentile("percentiles", p) for p in listed_numbers("percentiles", percentiles)
        )
        if (least := _checks.finite("min_count", min_count)) < 0:
            raise ValueError(f"min_count must be at least 0, got {min_count!r}")
        return cls(ground, top, levels, least)

    @property
    def needs(self) -> Needs:
        return self.ground.needs

    @property
    def definition(self) -> str:
        return (
            f"ground: {self.ground}; top: percentile {self.top:g} of each cell's heights; "
            "canopy_height: top - ground; rh: each percentile - ground; percentiles by the clamped "
            f"rule, in cells with a total weight of at least {self.min_count:g}"
        )

    def variables(self, weights: str) -> dict[str, Variable]:
        return {
            "canopy_height": height_variable("canopy height"),
            "ground": height_variable("height of the ground"),
            "top": height_variable("height of the canopy's top"),
            "rh": height_variable("relative height", "percentile", len(self.percentiles)),
            "total_weight": weight_variable(f"total {weights}", weights),
        }

    def coordinates(self) -> dict[str, Any]:
        attrs = {"long_name": "percentile of the weight", "units": "percent"}
        return {"percentile": ("percentile", list(self.percentiles), attrs)}

    def compute(self, batch: Batch) -> Values:
        digests = batch.digests
        fractions = np.array([self.top, *self.percentiles]) / 100
        heights = rules.quantiles(digests, fractions, batch.weights)
        ground = self.ground.under(batch)
        sparse = digests.totals < self.min_count
        heights[:, sparse] = ground[sparse] = np.nan
        return {
            "canopy_height": heights[0] - ground,
            "ground": ground,
            "top": heights[0],
            "rh": heights[1:] - ground,
            "total_weight": digests.totals,
        }
