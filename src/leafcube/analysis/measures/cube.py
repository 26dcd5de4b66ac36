"""A column of height bins for each cell."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures import (
    UNITS,
    Values,
    Variable,
    height_variable,
    weight_variable,
)
from leafcube.analysis.measures.height_axis import Axis, Profile
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest.batch import BINNINGS, Digests


@dataclass(frozen=True, slots=True)
class Cube:
    """Weight by height bin."""

    step: float
    axis: Axis | None
    """None until it is derived from the data."""
    binning: str
    ground: Ground | None

    @classmethod
    def checked(cls, resolution: Any, z_range: Any, binning: Any, ground: Ground | None) -> Self:
        step = _checks.positive("resolution", resolution)
        axis = None if z_range is None else Axis.fixed(z_range, step)
        return cls(step, axis, _checks.choice("binning", binning, BINNINGS), ground)

    @property
    def needs(self) -> Needs:
        return self.ground.needs if self.ground else Needs()

    @property
    def definition(self) -> str:
        rule = "each centroid's whole weight in the bin that holds its mean, lower edge included"
        if self.binning == "cdf":
            rule = "the rise of each digest's CDF across the bin"
        return f"weight: {rule}" + (f"; ground: {self.ground}" if self.ground else "")

    def variables(self, weights: str) -> dict[str, Variable]:
        whole = weights == "counts" and self.binning == "histogram"
        attrs = {"long_name": f"{weights} in the height bin", "units": UNITS[weights]}
        bins = self.axis.count if self.axis else 1
        found = {
            "weight": Variable(attrs, "sum", "z", bins, np.uint32 if whole else np.float32),
            "clipped": weight_variable(f"{weights} in no height bin", weights),
        }
        return found | ({"ground": height_variable("height of the ground")} if self.ground else {})

    def coordinates(self) -> dict[str, Any]:
        assert self.axis is not None
        edges, name = self.axis.edges, "height above the ground" if self.ground else "height"
        attrs = {"long_name": name, "units": "m", "positive": "up", "resolution": self.step}
        return {
            "z": ("z", (edges[:-1] + edges[1:]) / 2, attrs),
            "z_edges": ("z_edges", edges, {"long_name": f"{name} of the bin edges", "units": "m"}),
        }

    def _relative(self, batch: Batch) -> tuple[Digests, Any, Values]:
        """Return the digests to bin, which of the batch's cells they are, and the ground."""
        if self.ground is None:
            return batch.digests, slice(None), {}
        known = ~np.isnan(ground := self.ground.under(batch))
        digests = batch.digests if known.all() else batch.digests.take(known)
        return digests.above(ground[known]), known, {"ground": ground}

    def profile(self, batch: Batch) -> Profile | None:
        """Return what the batch adds to the choice of a height axis."""
        digests = self._relative(batch)[0]
        return Profile.of(digests, self.step, batch.weights) if len(digests) else None

    def bin_into(self, out: NDArray[Any], rows: NDArray[np.int64], batch: Batch) -> Values:
        """Write each cell's bins into its row of the zeroed ``out``; return the other variables."""
        assert self.axis is not None
        digests, known, values = self._relative(batch)
        clipped = batch.digests.totals.copy()
        clipped[known] = digests.rasterize(
            out, rows[known], self.axis.start, self.step, self.binning
        )
        return values | {"clipped": clipped}

    def compute(self, batch: Batch) -> Values:
        weight = self.variables(batch.weights)["weight"]
        out = np.zeros((len(batch), weight.length), weight.dtype)
        return self.bin_into(out, np.arange(len(batch)), batch) | {"weight": out.T}
