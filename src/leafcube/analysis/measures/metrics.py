"""The vocabulary of `pixel_metrics` and its three siblings. A new metric is one row of a table."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from leafcube.analysis.ground import photons
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures import Values, Variable, height_variable, weight_variable
from leafcube.analysis.measures.stand import LAYER, Stand
from leafcube.kernels.foliage import METRES
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest.batch import Floats

DEFAULT = ("weight", "ground", "ground_quality", "top", "canopy_height", "cover")
_DIGESTS, _GROUND, _SIGNAL, _PROFILE = range(4)
"""What a metric rests on. Each takes those before it."""


class _Metric(NamedTuple):
    variable: Variable
    rests_on: int
    value: Callable[[Stand], Floats]


def _ratio(long_name: str, units: str = "1") -> Variable:
    return Variable({"long_name": long_name, "units": units})


_DENSITY = Variable(
    {"long_name": "plant area volume density", "units": "m2 m-3"}, "mean", "layer", METRES // LAYER
)
_FIXED = {
    "weight": _Metric(_ratio("total weight"), _DIGESTS, lambda s: s.batch.digests.totals),
    "ground": _Metric(height_variable("height of the ground"), _GROUND, lambda s: s.found.height),
    "ground_quality": _Metric(_ratio("trust in the ground"), _GROUND, lambda s: s.found.quality),
    "top": _Metric(height_variable("height of the canopy's top"), _SIGNAL, Stand.top),
    "canopy_height": _Metric(
        height_variable("canopy height"), _SIGNAL, lambda s: s.relative_height(98)
    ),
    "cover": _Metric(_ratio("canopy cover"), _SIGNAL, lambda s: s.cover[:, 0].copy()),
    "pai": _Metric(
        _ratio("plant area index", "m2 m-2"), _SIGNAL, lambda s: s.plant_area[0][:, 0].copy()
    ),
    "pavd": _Metric(_DENSITY, _PROFILE, Stand.density),
    "fhd": _Metric(_ratio("foliage height diversity"), _PROFILE, lambda s: s.plant_area[1]),
}
_PERCENTILE = re.compile(r"(p|rh)(100(?:\.0+)?|\d\d?(?:\.\d+)?)", re.ASCII)


def is_metric(name: str) -> bool:
    return name in _FIXED or bool(_PERCENTILE.fullmatch(name))


def _metric(name: str) -> _Metric:
    if (match := _PERCENTILE.fullmatch(name)) is None:
        return _FIXED[name]
    percent = float(match[2])
    if match[1] == "p":
        variable = height_variable(f"percentile {percent:g} of the heights")
        return _Metric(variable, _DIGESTS, lambda s: s.percentile(percent))
    variable = height_variable(f"relative height {percent:g}")
    return _Metric(variable, _SIGNAL, lambda s: s.relative_height(percent))


@dataclass(frozen=True, slots=True)
class Metrics:
    """Named values of each cell."""

    names: tuple[str, ...]
    ground: Ground
    signal_halo: float

    @classmethod
    def checked(
        cls,
        names: str | Iterable[str] | None,
        ground: Any,
        *,
        order: int,
        latitude: str,
        weights: str | None,
        fields: Mapping[str, str],
        datums: Iterable[str | None] = (),
    ) -> Self:
        """Check the names. The other arguments are those of `Ground.checked`."""
        listed = DEFAULT if names is None else (names,) if isinstance(names, str) else tuple(names)
        for name in listed:
            if not is_metric(name):
                dense = [name for name, kind in fields.items() if kind == "dense"]
                raise ValueError(
                    f"there is no metric {name!r}; the names are {', '.join([*_FIXED, *dense])}, "
                    "and p or rh with a percentile from 0 to 100, such as p50 or rh75"
                )
        base = Ground.checked(
            5, ground, order, latitude, weights=weights, fields=fields, datums=datums
        )
        return cls(listed, base, 0 if weights == "flux" else photons.signal_halo(order))

    def _rests_on(self, level: int) -> bool:
        return any(_metric(name).rests_on >= level for name in self.names)

    @property
    def needs_ground(self) -> bool:
        return self._rests_on(_GROUND)

    @property
    def needs(self) -> Needs:
        ground = self.ground.needs if self.needs_ground else Needs()
        return ground | Needs(self.signal_halo if self._rests_on(_SIGNAL) else 0)

    @property
    def definition(self) -> str:
        parts = ["pNN: percentiles of each cell's heights, by the linear rule"]
        if self.needs_ground:
            parts.append(f"ground: {self.ground}")
        if self._rests_on(_SIGNAL):
            parts.append(
                "rhNN: percentiles of the signal above the ground, less a known slope's share; "
                "canopy_height: rh98; top: ground + rh98; cover, pai, pavd, fhd: as in GEDI L2B"
            )
        return "; ".join(parts)

    def variables(self, weights: str) -> dict[str, Variable]:
        total = weight_variable(f"total {weights}", weights)
        return {n: total if n == "weight" else _metric(n).variable for n in self.names}

    def coordinates(self) -> dict[str, Any]:
        attrs = {"long_name": "height above the ground", "units": "m"}
        layers = "layer", np.arange(0.0, METRES, LAYER), attrs
        return {"layer": layers} if "pavd" in self.names else {}

    def compute(self, batch: Batch) -> Values:
        if not len(batch):
            variables = self.variables(batch.weights).items()
            return {name: np.empty((v.length, 0) if v.axis else 0) for name, v in variables}
        stand = Stand(batch, self.ground, profiled=self._rests_on(_PROFILE))
        return {name: _metric(name).value(stand) for name in self.names}
