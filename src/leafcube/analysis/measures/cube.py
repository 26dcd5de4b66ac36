"""A column of height bins for each cell."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures import (
    ROLE,
    TALLY,
    UNITS,
    Measure,
    Values,
    Variable,
    elevation_variable,
    weight_variable,
)
from leafcube.analysis.measures.height_axis import HeightAxis, Spread
from leafcube.analysis.measures.vocabulary import Quantity
from leafcube.formats.hive.datum import ELLIPSOID, GROUND
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest.batch import Digests, Floats

_RULES = {
    "histogram": "each centroid's whole weight in the bin that holds its mean, lower edge included",
    "cdf": "the rise of each digest's CDF across the bin",
}
_STANDARD_NAMES = {GROUND: "height", ELLIPSOID: "height_above_reference_ellipsoid"}


def above(ground: Ground | None, batch: Batch) -> tuple[Digests, Floats | None]:
    """Return the digests of the cells that have a ground, less that, and each cell's ground."""
    if ground is None:
        return batch.digests, None
    known = ~np.isnan(heights := ground.heights(batch))
    digests = batch.digests if known.all() else batch.digests.take(known)
    return digests.above(heights[known]), heights


@dataclass(frozen=True)
class Cube(Measure):
    """Weight by height bin."""

    step: float
    axis: HeightAxis | None
    """None until it is derived from the data."""
    binning: str
    ground: Ground | None
    datum: str | None
    quantity: Quantity

    @property
    def needs(self) -> Needs:
        return self.ground.needs if self.ground else Needs()

    @property
    def definition(self) -> str:
        return f"weight: {_RULES[self.binning]}" + f"; ground: {self.ground}" * bool(self.ground)

    @property
    def is_fitted(self) -> bool:
        return self.axis is not None

    @property
    def size_advice(self) -> tuple[str, str]:
        bins = f" x {self.axis.count:,} bins" if self.axis else ""
        return bins, "fewer bins (z_range=, resolution=, above_ground=True)"

    def variables(self, weights: str) -> dict[str, Variable]:
        whole = weights == "counts" and self.binning == "histogram"
        attrs = {"long_name": f"{weights} in the height bin", "units": UNITS[weights], ROLE: TALLY}
        bins = self.axis.count if self.axis else 1
        found = {
            "weight": Variable(attrs, "sum", "z", bins, np.uint32 if whole else np.float32),
            "clipped": weight_variable(f"{weights} in no height bin", weights),
        }
        ground = elevation_variable("height of the ground")
        return found | ({"ground": ground} if self.ground else {})

    def coordinates(self) -> dict[str, Any]:
        assert self.axis is not None
        edges, name = self.axis.edges, "height above the ground" if self.ground else "height"
        name, units = self.quantity.values or name, {"units": self.quantity.units or "1"}
        attrs = {"long_name": name, **units, "positive": "up", "resolution": self.step}
        attrs |= {"axis": "Z", "bounds": "z_bounds"}
        if (datum := GROUND if self.ground else self.datum) in _STANDARD_NAMES:
            attrs["standard_name"] = _STANDARD_NAMES[datum]
        return {
            "z": ("z", (edges[:-1] + edges[1:]) / 2, attrs),
            "z_edges": ("z_edges", edges, {"long_name": f"{name} of the bin edges", **units}),
            "z_bounds": (("z", "bounds"), np.stack([edges[:-1], edges[1:]], axis=1)),
        }

    def _spread(self, batch: Batch) -> Spread | None:
        digests = above(self.ground, batch)[0]
        return Spread.of(digests, self.step, batch.weights) if len(digests) else None

    def summary_of(self, sweep: Callable[[Callable[[Batch], Any]], Iterable[Any]]) -> Spread | None:
        return Spread.summed(filter(None, sweep(self._spread)))

    def fitted(self, summaries: Iterable[Spread | None]) -> Self:
        return replace(self, axis=HeightAxis.derived(summaries, self.step))

    def compute_into(self, out: Mapping[str, NDArray[Any]], pixels: Any, batch: Batch) -> Values:
        assert self.axis is not None
        digests, ground = above(self.ground, batch)
        known = slice(None) if ground is None else ~np.isnan(ground)
        clipped, rows = batch.digests.totals.copy(), out["weight"].reshape(-1, self.axis.count)
        clipped[known] = digests.rasterize(
            rows, pixels[known], self.axis.start, self.step, self.binning
        )
        return {"clipped": clipped} | ({} if ground is None else {"ground": ground})

    def compute(self, batch: Batch) -> Values:
        weight = self.variables(batch.weights)["weight"]
        out = np.zeros((len(batch), weight.length), weight.dtype)
        return self.compute_into({"weight": out}, np.arange(len(batch)), batch) | {"weight": out.T}
