"""What is made of each cell's digest: a column of bins, quantiles or canopy heights."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.analysis.axis import Axis, Profile
from leafcube.analysis.ground import Ground, percentile
from leafcube.analysis.landing import Landing
from leafcube.tdigest.batch import BINNINGS, Digests, Floats

RULES = ("clamped", "reference")
_UNITS = {"counts": "count", "flux": "1"}


@dataclass(frozen=True, slots=True)
class Variable:
    """One array of a result."""

    dims: tuple[str, ...]
    dtype: type[np.generic]
    attrs: dict[str, Any]
    fill: float = 0
    length: int = 1
    """The size of its third dimension, if it has one."""

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        return tuple({"y": height, "x": width}.get(dim, self.length) for dim in self.dims)


@dataclass(slots=True)
class Canvas:
    """A tile's arrays for one layer, seen with the two pixel axes as one."""

    arrays: dict[str, NDArray[Any]]
    pixels: int
    _seen: dict[str, NDArray[np.int64]] = field(default_factory=dict)

    def add(self, name: str, landing: Landing, values: Floats) -> None:
        landing.add(self.arrays[name].reshape(-1), values)

    def average(self, name: str, landing: Landing, values: Floats) -> None:
        if name not in self._seen:
            self._seen[name] = np.zeros(self.pixels, np.int64)
        out = self.arrays[name].reshape(-1, self.pixels)
        landing.average(out, np.atleast_2d(values), self._seen[name])


def _heights(long_name: str, dim: str | None = None, length: int = 1) -> Variable:
    dims = (dim, "y", "x") if dim else ("y", "x")
    return Variable(dims, np.float64, {"long_name": long_name, "units": "m"}, np.nan, length)


def _weights(long_name: str, weights: str) -> Variable:
    return Variable(("y", "x"), np.float64, {"long_name": long_name, "units": _UNITS[weights]})


def _listed(name: str, values: Any) -> tuple[float, ...]:
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"{name} must be a number or a non-empty list of them, got {values!r:.60}")
    numbers = tuple(_checks.finite(name, value) for value in np.ravel(values).tolist())
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{name} must not repeat a value, got {values!r:.60}")
    return numbers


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
    def definition(self) -> str:
        rule = "each centroid's whole weight in the bin that holds its mean, lower edge included"
        if self.binning == "cdf":
            rule = "the rise of each digest's CDF across the bin"
        return f"weight: {rule}" + (f"; ground: {self.ground}" if self.ground else "")

    def variables(self, weights: str) -> dict[str, Variable]:
        whole = weights == "counts" and self.binning == "histogram"
        attrs = {"long_name": f"{weights} in the height bin", "units": _UNITS[weights]}
        bins = self.axis.count if self.axis else 1
        found = {
            "weight": Variable(("y", "x", "z"), np.uint32 if whole else np.float32, attrs, 0, bins),
            "clipped": _weights(f"{weights} in no height bin", weights),
        }
        return found | ({"ground": _heights("height of the ground")} if self.ground else {})

    def coordinates(self) -> dict[str, Any]:
        assert self.axis is not None
        edges, name = self.axis.edges, "height above the ground" if self.ground else "height"
        attrs = {"long_name": name, "units": "m", "positive": "up", "resolution": self.step}
        return {
            "z": ("z", (edges[:-1] + edges[1:]) / 2, attrs),
            "z_edges": ("z_edges", edges, {"long_name": f"{name} of the bin edges", "units": "m"}),
        }

    @staticmethod
    def _above(digests: Digests, ground: Floats) -> tuple[Digests, NDArray[np.bool_]]:
        known = ~np.isnan(ground)
        return (digests if known.all() else digests.take(known)).above(ground[known]), known

    def profile(self, digests: Digests) -> Profile | None:
        if self.ground:
            digests, _ = self._above(digests, self.ground.under(digests))
        return Profile.of(digests, self.step) if len(digests) else None

    def paint(self, canvas: Canvas, landing: Landing, digests: Digests) -> None:
        assert self.axis is not None
        clipped = digests.totals.copy()
        known: Any = slice(None)
        if self.ground:
            canvas.average("ground", landing, ground := self.ground.under(digests))
            digests, known = self._above(digests, ground)
        out = canvas.arrays["weight"].reshape(canvas.pixels, -1)
        bins = self.axis.start, self.step, self.binning
        clipped[known] = landing.rasterize(out, digests, bins, known)
        canvas.add("clipped", landing, clipped)


@dataclass(frozen=True, slots=True)
class Quantiles:
    """Heights at fractions of each cell's weight."""

    fractions: tuple[float, ...]
    is_scalar: bool
    rule: str

    @classmethod
    def checked(cls, q: Any, rule: Any) -> Self:
        fractions = _listed("q", q)
        if not 0 <= min(fractions) <= max(fractions) <= 1:
            raise ValueError(f"q must be fractions in 0..1, not percentiles, got {q!r:.60}")
        return cls(fractions, np.ndim(q) == 0, _checks.choice("rule", rule, RULES))

    @property
    def definition(self) -> str:
        return f"height: quantiles of each cell's digest, by the {self.rule} rule"

    def variables(self, weights: str) -> dict[str, Variable]:
        dim = None if self.is_scalar else "quantile"
        return {
            "height": _heights("height at the quantile", dim, len(self.fractions)),
            "total_weight": _weights(f"total {weights}", weights),
        }

    def coordinates(self) -> dict[str, Any]:
        dims, values = (
            ((), self.fractions[0]) if self.is_scalar else ("quantile", [*self.fractions])
        )
        return {"quantile": (dims, values, {"long_name": "fraction of the weight", "units": "1"})}

    def paint(self, canvas: Canvas, landing: Landing, digests: Digests) -> None:
        heights = digests.quantiles(self.fractions, clamp=self.rule == "clamped")
        canvas.average("height", landing, heights)
        canvas.add("total_weight", landing, digests.totals)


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
        if top <= 1 or (ground.surface is None and top <= ground.percentile):
            raise ValueError(
                "percentiles run from 0 to 100, and top_percentile must be above 1 and above "
                f"ground_percentile; got {top:g} and {ground.percentile:g}"
            )
        levels = tuple(percentile("percentiles", p) for p in _listed("percentiles", percentiles))
        if (least := _checks.finite("min_count", min_count)) < 0:
            raise ValueError(f"min_count must be at least 0, got {min_count!r}")
        return cls(ground, top, levels, least)

    @property
    def definition(self) -> str:
        return (
            f"ground: {self.ground}; top: percentile {self.top:g} of each cell's heights; "
            "canopy_height: top - ground; rh: each percentile - ground; percentiles by the clamped "
            f"rule, in cells with a total weight of at least {self.min_count:g}"
        )

    def variables(self, weights: str) -> dict[str, Variable]:
        return {
            "canopy_height": _heights("canopy height"),
            "ground": _heights("height of the ground"),
            "top": _heights("height of the canopy's top"),
            "rh": _heights("relative height", "percentile", len(self.percentiles)),
            "total_weight": _weights(f"total {weights}", weights),
        }

    def coordinates(self) -> dict[str, Any]:
        attrs = {"long_name": "percentile of the weight", "units": "percent"}
        return {"percentile": ("percentile", list(self.percentiles), attrs)}

    def paint(self, canvas: Canvas, landing: Landing, digests: Digests) -> None:
        heights = digests.quantiles(np.array([self.top, *self.percentiles]) / 100, clamp=True)
        ground = self.ground.under(digests)
        sparse = digests.totals < self.min_count
        heights[:, sparse] = ground[sparse] = np.nan
        canvas.average("canopy_height", landing, heights[0] - ground)
        canvas.average("ground", landing, ground)
        canvas.average("top", landing, heights[0])
        canvas.average("rh", landing, heights[1:] - ground)
        canvas.add("total_weight", landing, digests.totals)


Measure = Cube | Quantiles | Canopy
