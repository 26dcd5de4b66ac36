"""How cells make a pixel, a circle or a polygon, and what is said of it besides its values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.estimates import half_width
from leafcube.analysis.measures import ROLE, TALLY, UNCERTAINTY, Variable

CELLS, PASSES, DOUBT = "n_cells", "n_passes", "doubtful_weight"
COMBINED = {
    "pool": "a zone's heights are pooled, each above its own cell's ground where one is needed",
    "mean": "each cell is measured, and a zone's cells are then averaged",
}
_CELLS = Variable(
    {"long_name": "number of cells with data", "units": "count", ROLE: TALLY}, "sum", dtype=np.int64
)
_SPREAD = {"sd": "standard deviation among cells of"}
_INTERVAL = {"se": "standard error of", "low": "lower bound of", "high": "upper bound of"}
_ESTIMATES = ("mean", "zone")
ENDINGS = tuple(f"_{ending}" for ending in _SPREAD | _INTERVAL)


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """By default each cell stands alone, nothing is added, and nothing is left out."""

    combine: str | None = None
    spread: bool = False
    """`CELLS` and each metric's deviation among them are given."""
    whole_cells: bool = False
    """A cell goes whole to the zone of its centre, as a GEDI shot must, and is not shared."""
    min_count: float = 0
    counted: str = "weight"
    """The sum that ``min_count`` applies to."""
    interval: float | None = None
    by: str | None = None

    @property
    def definition(self) -> list[str]:
        least = f"no value where the sum of {self.counted} is under {self.min_count:g}"
        return ([COMBINED[self.combine]] if self.combine else []) + [least] * (self.min_count > 0)

    @property
    def attributes(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("interval", "by") if getattr(self, key)}

    def variables(self, own: Mapping[str, Variable]) -> dict[str, Variable]:
        """Return a measure's variables with those that are added."""
        found = {}
        for name, variable in own.items():
            found[name] = variable
            added = _SPREAD if self.spread and variable.combine == "mean" else {}
            added = added | (_INTERVAL if self.interval and variable.combine in _ESTIMATES else {})
            for ending, words in added.items():
                attrs = {"long_name": f"{words} {variable.attrs['long_name']}", ROLE: UNCERTAINTY}
                attrs |= {key: variable.attrs[key] for key in variable.attrs.keys() & {"units"}}
                found[f"{name}_{ending}"] = Variable(attrs, "mean", variable.axis, variable.length)
        return found | ({CELLS: _CELLS} if self.spread else {})

    def finish(self, variables: Mapping[str, Variable], arrays: Mapping[str, NDArray[Any]]) -> None:
        """Remove all but the sums wherever too little was counted, and fill in the intervals."""
        if self.min_count:
            sparse = ~(arrays[self.counted] >= self.min_count)
            for name, variable in variables.items():
                if variable.combine != "sum" and name != "mask":
                    arrays[name][..., sparse] = variable.fill
        if self.interval is None:
            return
        factors = half_width(self.interval, 1.0, arrays[PASSES] - 1)
        for name, variable in variables.items():
            if (errors := arrays.get(f"{name}_se")) is not None:
                errors[np.isnan(arrays[name] * factors)] = np.nan
                for ending, sign in (("low", -1), ("high", 1)):
                    bound = arrays[name] + sign * factors * errors
                    np.clip(bound, *variable.limits, out=arrays[f"{name}_{ending}"])
