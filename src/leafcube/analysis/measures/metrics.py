"""The vocabulary of `pixel_metrics` and its three siblings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube.analysis.measures import Values, Variable, height_variable, weight_variable
from leafcube.analysis.measures.ground import Ground
from leafcube.readers.hive.batch import Batch, Needs

DEFAULT = ("weight", "ground", "ground_quality", "top", "canopy_height", "cover")
LAYERS, LAYER = 30, 5.0
_FIXED = {
    "ground": height_variable("height of the ground"),
    "ground_quality": Variable({"long_name": "trust in the ground, 0 to 1", "units": "1"}),
    "top": height_variable("height of the canopy's top"),
    "canopy_height": height_variable("canopy height"),
    "cover": Variable({"long_name": "canopy cover", "units": "1"}),
    "pai": Variable({"long_name": "plant area index", "units": "m2 m-2"}),
    "pavd": Variable(
        {"long_name": "plant area volume density", "units": "m2 m-3"}, "mean", "layer", LAYERS
    ),
    "fhd": Variable({"long_name": "foliage height diversity", "units": "1"}),
}
_PERCENTILE = re.compile(r"(p|rh)(100|\d\d?(?:\.\d+)?)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Metrics:
    """Named values of each cell."""

    names: tuple[str, ...]
    ground: Ground
    dense: tuple[str, ...]

    @classmethod
    def checked(
        cls,
        names: Any,
        ground: Any,
        *,
        order: int,
        latitude: str,
        weights: str,
        fields: Mapping[str, str],
    ) -> Self:
        """Check the names and ``ground=``; ``fields`` is as in `Ground.checked`."""
        listed = DEFAULT if names is None else (names,) if isinstance(names, str) else tuple(names)
        known = [n for n in listed if n == "weight" or n in _FIXED or _PERCENTILE.fullmatch(n)]
        dense = tuple(name for name in listed if name not in known)
        for name in dense:
            if fields.get(name) != "dense":
                raise ValueError(f"there is no metric or dense variable {name!r}")
        base = Ground.checked(5, ground, order, latitude, weights=weights, fields=fields)
        return cls(listed, base, dense)

    @property
    def needs_ground(self) -> bool:
        return any(name in _FIXED or name[:2] == "rh" for name in {*self.names} - {*self.dense})

    @property
    def needs(self) -> Needs:
        return Needs(dense=self.dense) | (self.ground.needs if self.needs_ground else Needs())

    @property
    def definition(self) -> str:
        return f"ground: {self.ground}"

    def variables(self, weights: str) -> dict[str, Variable]:
        found = _FIXED | {"weight": weight_variable(f"total {weights}", weights)}
        found |= {name: Variable({"long_name": name}) for name in self.dense}
        return {name: found.get(name) or height_variable(name) for name in self.names}

    def coordinates(self) -> dict[str, Any]:
        attrs = {"long_name": "height above the ground", "units": "m"}
        return (
            {"layer": ("layer", LAYER * np.arange(LAYERS), attrs)} if "pavd" in self.names else {}
        )

    def compute(self, batch: Batch) -> Values:
        found: Values = {name: batch.dense[name].astype(np.float64) for name in self.dense}
        digests = batch.digests
        ground = self.ground.under(batch) if self.needs_ground else np.empty(0)
        for name in {*self.names} - {*self.dense}:
            alias = {"top": "p98", "canopy_height": "rh98"}.get(name, name)
            if match := _PERCENTILE.fullmatch(alias):
                heights = digests.quantiles([float(match[2]) / 100], clamp=True)[0]
                found[name] = heights - ground if match[1] == "rh" else heights
            elif name in ("weight", "ground"):
                found[name] = digests.totals if name == "weight" else ground
            else:
                found[name] = np.full(
                    (LAYERS, len(batch)) if name == "pavd" else len(batch), np.nan
                )
        return {name: found[name] for name in self.names}
