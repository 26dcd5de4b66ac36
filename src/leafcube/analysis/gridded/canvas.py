"""The arrays of one tile, and how a measure's values get into them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.grids.landing import Landing
from leafcube.analysis.measures import Values, Variable

Arrays = dict[str, NDArray[Any]]


def dimensions(variable: Variable) -> tuple[str, ...]:
    """Height bins come last, so that a pixel's lie together; any other axis comes first."""
    if variable.axis is None:
        return "y", "x"
    return ("y", "x", "z") if variable.axis == "z" else (variable.axis, "y", "x")


def shape_of(variable: Variable, height: int, width: int) -> tuple[int, ...]:
    sizes = {"y": height, "x": width}
    return tuple(sizes.get(dim, variable.length) for dim in dimensions(variable))


def _blank(variable: Variable, height: int, width: int) -> NDArray[Any]:
    shape = shape_of(variable, height, width)
    if variable.fill:
        return np.full(shape, variable.fill, variable.dtype)
    return np.zeros(shape, variable.dtype)


class Canvas:
    """A tile's arrays for one scan."""

    def __init__(self, variables: Mapping[str, Variable], height: int, width: int) -> None:
        self._variables = variables
        self.arrays = {name: _blank(v, height, width) for name, v in variables.items()}
        self.pixels = height * width
        self._seen: dict[str, NDArray[np.int64]] = {}

    def put(self, landing: Landing, values: Values) -> None:
        """Combine the values of some cells into the pixels where they land."""
        for name, own in values.items():
            variable, out = self._variables[name], self.arrays[name]
            if variable.axis == "z":
                landing.add_bins(out.reshape(self.pixels, -1), own.T)
            elif variable.combine == "sum":
                landing.add(out.reshape(-1), own)
            else:
                if name not in self._seen:
                    self._seen[name] = np.zeros(self.pixels, np.int64)
                landing.average(out.reshape(-1, self.pixels), np.atleast_2d(own), self._seen[name])
