"""The arrays of one tile, and how a measure's values get into them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.analysis.measures import Values, Variable
from leafcube.analysis.summary import CELLS, DOUBT, Summary
from leafcube.analysis.targets.landing import Landing, Placed
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import BadDigestError

Arrays = dict[str, NDArray[Any]]

_NO_VARIANCES = np.empty((0, 0))


def computed(compute: Callable[[Batch], Values], batch: Batch) -> Values:
    """Return ``compute(batch)``, naming the leaf and the cell of a digest that it refuses."""
    try:
        return compute(batch)
    except BadDigestError as error:
        cell = morton.to_decimal(morton.from_nested(error.cell, batch.order))
        raise ValueError(f"{batch.source}, cell {cell}: {error.fault}") from None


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
    """The arrays of a tile for one scan, or of a table, whose rows are one line of pixels."""

    def __init__(
        self, variables: Mapping[str, Variable], height: int, width: int, summary: Summary
    ) -> None:
        self._variables, self._summary = variables, summary
        self.arrays = {name: _blank(v, height, width) for name, v in variables.items()}
        self.pixels = height * width
        self._seen: dict[str, NDArray[np.int64]] = {}

    def _flat(self, name: str) -> NDArray[Any]:
        return self.arrays[name].reshape(self._variables[name].length, self.pixels)

    def put(self, landing: Landing, values: Values) -> None:
        """Combine the values of some cells into the pixels where they land."""
        spread = self._summary.spread
        if spread and not isinstance(landing, Placed) and DOUBT not in values:
            landing.count(self.arrays[CELLS].reshape(-1))
        for name, own in values.items():
            variable = self._variables[name]
            if variable.axis == "z":
                landing.add_bins(self.arrays[name].reshape(self.pixels, -1), own.T)
            elif isinstance(landing, Placed):
                landing.put(self._flat(name), own)
            elif variable.combine != "mean":
                landing.fold(self._flat(name), np.atleast_2d(own), variable.combine)
            else:
                if name not in self._seen:
                    self._seen[name] = np.zeros(self.pixels, np.int64)
                variances = self._flat(f"{name}_sd") if spread else _NO_VARIANCES
                landing.average(self._flat(name), np.atleast_2d(own), self._seen[name], variances)

    def finished(self) -> Arrays:
        """Return the arrays, once every cell has been put."""
        for name in self._seen if self._summary.spread else ():
            np.sqrt(self.arrays[f"{name}_sd"], out=self.arrays[f"{name}_sd"])
        self._summary.blank_sparse(self._variables, self.arrays)
        return self.arrays
