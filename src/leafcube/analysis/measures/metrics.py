"""The one measure under the metrics, `canopy` and `quantiles`. A new metric is one table row."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from leafcube.analysis.ground import photons
from leafcube.analysis.ground.source import PERCENT, Ground
from leafcube.analysis.measures import (
    Measure,
    Values,
    Variable,
    elevation_variable,
    weight_variable,
)
from leafcube.analysis.measures.dense import Dense
from leafcube.analysis.measures.stand import LAYER, Stand
from leafcube.kernels.foliage import METRES
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest.batch import Floats

DEFAULT = ("weight", "ground", "ground_quality", "top", "canopy_height", "cover")
_DIGESTS, _GROUND, _SIGNAL, _PROFILE = range(4)
"""What a metric rests on. Each takes those before it."""


class _Kind(NamedTuple):
    variable: Variable
    rests_on: int
    value: Callable[[Stand, tuple[float, ...]], Floats]
    """Its second argument holds the fractions of the weight at which heights are taken."""


def _variable(long_name: str, units: str = "1") -> Variable:
    return Variable({"long_name": long_name, "units": units})


_DENSITY = replace(
    _variable("plant area volume density", "m2 m-3"), axis="layer", length=METRES // LAYER
)
_NAMED = {
    "weight": _Kind(_variable("total weight"), _DIGESTS, lambda s, _: s.batch.digests.totals),
    "ground": _Kind(
        elevation_variable("height of the ground"), _GROUND, lambda s, _: s.found.height
    ),
    "ground_quality": _Kind(
        _variable("trust in the ground"), _GROUND, lambda s, _: s.found.quality
    ),
    "top": _Kind(elevation_variable("height of the canopy's top"), _SIGNAL, Stand.tops),
    "canopy_height": _Kind(_variable("canopy height", "m"), _SIGNAL, Stand.relative_heights),
    "cover": _Kind(_variable("canopy cover"), _SIGNAL, lambda s, _: s.cover[:, 0].copy()),
    "pai": _Kind(
        _variable("plant area index", "m2 m-2"), _SIGNAL, lambda s, _: s.plant_area[0][:, 0].copy()
    ),
    "pavd": _Kind(_DENSITY, _PROFILE, lambda s, _: s.density()),
    "fhd": _Kind(_variable("foliage height diversity"), _PROFILE, lambda s, _: s.plant_area[1]),
}
_KINDS = _NAMED | {
    "p": _Kind(elevation_variable("percentile{} of the heights"), _DIGESTS, Stand.percentiles),
    "rh": _Kind(_variable("relative height{}", "m"), _SIGNAL, Stand.relative_heights),
}
NAMES = tuple(_NAMED)
_PERCENTILE = re.compile(rf"(p|rh)({PERCENT})", re.ASCII)


def is_metric(name: str) -> bool:
    return name in _NAMED or bool(_PERCENTILE.fullmatch(name))


class Metric(NamedTuple):
    """A row of the table, at some fractions of the weight if it is a height."""

    kind: str
    fractions: tuple[float, ...] = (0.98,)
    axis: str | None = None
    """The dimension along which the fractions are stacked; None for just one."""
    long_name: str | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        match = _PERCENTILE.fullmatch(name)
        return cls(match[1], (float(match[2]) / 100,)) if match else cls(name)

    def variable(self, weights: str) -> Variable:
        if self.kind == "weight":
            return weight_variable(f"total {weights}", weights)
        own = _KINDS[self.kind].variable
        percent = "" if self.axis else f" {100 * self.fractions[0]:g}"
        long_name = self.long_name or own.attrs["long_name"].format(percent)
        own = replace(own, attrs=own.attrs | {"long_name": long_name})
        return replace(own, axis=self.axis, length=len(self.fractions)) if self.axis else own

    def value(self, stand: Stand) -> Floats:
        kind = _KINDS[self.kind]
        found = kind.value(stand, self.fractions)
        return found if self.axis or kind.variable.axis else found.reshape(-1)


@dataclass(frozen=True)
class Metrics(Measure):
    """Named values of the heights, and dense variables beside them."""

    table: Mapping[str, Metric | None]
    """In the result's order. None stands for one of ``dense``."""
    ground: Ground
    dense: Dense
    rule: str = "linear"
    labels: dict[str, Any] = field(default_factory=dict)
    """The coordinates of stacked metrics."""

    @property
    def _metrics(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.table.items() if metric}

    def _rests_on(self, level: int) -> bool:
        return any(_KINDS[metric.kind].rests_on >= level for metric in self._metrics.values())

    @property
    def needs_ground(self) -> bool:
        return self._rests_on(_GROUND)

    @property
    def needs(self) -> Needs:
        needs = self.dense.needs | (self.ground.needs if self.needs_ground else Needs())
        if self._rests_on(_SIGNAL) and self.ground.weights != "flux":
            needs |= Needs(photons.signal_halo(self.ground.order))
        return needs

    @property
    def definition(self) -> str:
        parts = [f"percentiles by the {self.rule} rule"] if self._metrics else []
        if self.needs_ground:
            parts.append(f"ground: {self.ground}")
        if self._rests_on(_SIGNAL):
            height = 100 * (self.table.get("canopy_height") or Metric("")).fractions[0]
            parts.append(
                "rh: percentiles of the signal above the ground, less a known slope's share; "
                f"canopy_height: rh{height:g}; top: ground + canopy_height; "
                "cover, pai, pavd, fhd: as in GEDI L2B"
            )
        return "; ".join(filter(None, [*parts, self.dense.definition]))

    def variables(self, weights: str) -> dict[str, Variable]:
        return {
            name: metric.variable(weights) if metric else self.dense.arrays[name]
            for name, metric in self.table.items()
        }

    def coordinates(self) -> dict[str, Any]:
        attrs = {"long_name": "height above the ground", "units": "m"}
        layers = {"layer": ("layer", np.arange(0.0, METRES, LAYER), attrs)}
        return self.labels | self.dense.coordinates() | (layers if "pavd" in self._metrics else {})

    def compute(self, batch: Batch) -> Values:
        stand = Stand(batch, self.ground, self.rule, profiled=self._rests_on(_PROFILE))
        found = {name: metric.value(stand) for name, metric in self._metrics.items()}
        return found | self.dense.compute(batch)
