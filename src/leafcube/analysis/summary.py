"""What is said of a pixel, a circle or a polygon besides the mean of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.measures import Measure, Variable

CELLS, DOUBT = "n_cells", "doubtful_weight"
_CELLS = Variable(
    {"long_name": "number of cells with data", "units": "count"}, "sum", dtype=np.int64
)


@dataclass(frozen=True, slots=True)
class Summary:
    """By default nothing is added, and nothing is left out."""

    spread: bool = False
    """Several cells may make one value, so `CELLS` and each mean's deviation are given."""
    min_count: float = 0
    counted: str = "weight"
    """The sum that ``min_count`` applies to."""

    def definition(self, measure: Measure) -> str:
        """Say how a measure's values are defined once they are summarised."""
        spread = "each cell is measured, and the cells' values are then combined"
        least = f"no value where the sum of {self.counted} is under {self.min_count:g}"
        return "; ".join(
            [measure.definition] + [spread] * self.spread + [least] * (self.min_count > 0)
        )

    def variables(self, own: Mapping[str, Variable]) -> dict[str, Variable]:
        """Return a measure's variables with those that are added."""
        if not self.spread:
            return dict(own)
        found = {}
        for name, variable in own.items():
            found[name] = variable
            if variable.combine == "mean":
                long_name = f"standard deviation among cells of {variable.attrs['long_name']}"
                attrs = {key: variable.attrs[key] for key in variable.attrs.keys() & {"units"}}
                attrs = {"long_name": long_name} | attrs
                found[f"{name}_sd"] = Variable(attrs, "mean", variable.axis, variable.length)
        return found | {CELLS: _CELLS}

    def blank_sparse(
        self, variables: Mapping[str, Variable], arrays: Mapping[str, NDArray[Any]]
    ) -> None:
        """Remove all but the sums wherever too little was counted."""
        if self.min_count:
            sparse = ~(arrays[self.counted] >= self.min_count)
            for name, variable in variables.items():
                if variable.combine != "sum" and name != "mask":
                    arrays[name][..., sparse] = variable.fill
