"""Canopy height as the difference of two percentiles, or above a given ground."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube._warnings import warn
from leafcube.analysis.ground.photons import Photons
from leafcube.analysis.ground.source import Ground, percentile
from leafcube.analysis.measures import (
    Values,
    Variable,
    height_variable,
    listed_numbers,
    weight_variable,
)
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Floats

_FAULTS = {
    "flux": "a waveform's pulse reaches metres under the ground, and little of it may get there",
    "counts": "these cells hold noise photons, far under the ground and over the trees",
}
_SUSPECT, _SAMPLE = 40.0, 64
"""Noise is looked for, in so many cells, where a tenth of the canopy is higher than this."""


def _sinks_into_noise(batch: Batch, ground: Floats, top: Floats) -> bool:
    suspect = np.flatnonzero(top - ground > _SUSPECT)
    if not suspect.size or suspect.size < len(batch) / 10:
        return False
    some = suspect[:_SAMPLE]
    return bool(Photons(batch.take(some)).is_in_noise(ground[some], top[some]).mean() > 0.5)


@dataclass(slots=True)
class Caution:
    """Warns once that the percentile is no ground. It can wait, to point at the caller's line."""

    fault: str | None = None
    is_held: bool = True

    def note(self, fault: str) -> None:
        is_news, self.fault = self.fault is None, fault
        if is_news and not self.is_held:
            self.release()

    def release(self) -> None:
        """Warn of what was found, and from now on as soon as it is found."""
        self.is_held = False
        if self.fault is not None:
            warn(
                f"canopy takes a low percentile for the ground, which is far off here: "
                f"{self.fault}. Use pixel_metrics, which finds the ground and drops the noise"
            )


@dataclass(frozen=True, slots=True)
class Canopy:
    """Ground, top and the heights between."""

    ground: Ground
    top: float
    percentiles: tuple[float, ...]
    min_count: float
    caution: Caution = field(default_factory=Caution, compare=False, repr=False)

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

    def warn_if_misleading(self, weights: str) -> None:
        """Call this once the result is made or, if it is lazy, laid out."""
        if self.ground.is_percentile and weights == "flux":
            self.caution.note(_FAULTS["flux"])
        self.caution.release()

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
        is_open = self.ground.is_percentile and not self.caution.fault and batch.weights != "flux"
        if is_open and _sinks_into_noise(batch, ground, heights[0]):
            self.caution.note(_FAULTS["counts"])
        sparse = digests.totals < self.min_count
        heights[:, sparse] = ground[sparse] = np.nan
        return {
            "canopy_height": heights[0] - ground,
            "ground": ground,
            "top": heights[0],
            "rh": heights[1:] - ground,
            "total_weight": digests.totals,
        }
