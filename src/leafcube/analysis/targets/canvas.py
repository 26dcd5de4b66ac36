"""The one combiner: it makes the values of pixels, rows and patches from those of their cells."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.analysis.measures import Measure, Values, Variable
from leafcube.analysis.measures.sample import WEIGHT, Sample
from leafcube.analysis.summary import CELLS, Summary
from leafcube.analysis.targets.landing import Landing, Unshared
from leafcube.analysis.targets.pool import PendingSamples
from leafcube.cells import Indices
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import BadDigestError

R = TypeVar("R")
Arrays = dict[str, NDArray[Any]]

_NO_VARIANCES = np.empty((0, 0))


def computed(compute: Callable[[Batch], R], batch: Batch) -> R:
    """Return ``compute(batch)``, naming the leaf and the cell of a digest that it refuses."""
    try:
        return compute(batch)
    except BadDigestError as error:
        cell = morton.to_decimal(morton.from_nested(error.cell, batch.order))
        raise ValueError(f"{batch.source}, cell {cell}: {error.fault}") from None


def arranged(variable: Variable, places: tuple[Any, ...], axis: Any) -> tuple[Any, ...]:
    """Put a variable's axis among those of its places: height bins last, and any other first."""
    if variable.axis is None:
        return places
    return (*places, axis) if variable.axis == "z" else (axis, *places)


class Measured(NamedTuple):
    """What some cells were measured to hold."""

    values: Values
    sample: Sample | None = None


class Canvas:
    """The arrays of some places, in a ``shape``. Landings name places by their flat index.

    Sums and means are made as the cells come. What a ``measure`` takes from a zone's pooled heights
    or its passes waits in a pool until the zone is complete.
    """

    def __init__(
        self,
        variables: Mapping[str, Variable],
        shape: tuple[int, ...],
        summary: Summary,
        measure: Measure | None = None,
    ) -> None:
        self._variables, self._summary, self._measure = variables, summary, measure
        self.arrays: Arrays = {}
        for name, variable in variables.items():
            self.arrays[name] = np.zeros(arranged(variable, shape, variable.length), variable.dtype)
            if variable.fill:
                self.arrays[name].fill(variable.fill)
        self._size, self._pool = prod(shape), PendingSamples(prod(shape))
        self._seen: dict[str, NDArray[np.int64]] = {}

    def _flat(self, name: str) -> NDArray[Any]:
        return self.arrays[name].reshape(self._variables[name].length, self._size)

    def put(self, landing: Landing, reading: Measured) -> None:
        """Combine some cells into the places where they land."""
        for name, given in reading.values.items():
            if (variable := self._variables.get(name)) is None:
                continue
            own = given if landing.cells is None else given[..., landing.cells]
            if variable.axis == "z":
                landing.add_bins(self.arrays[name].reshape(self._size, -1), own.T)
            elif isinstance(landing, Unshared):
                landing.put(self._flat(name), own)
            elif name == CELLS:
                landing.count(self.arrays[CELLS].reshape(-1), own)
            elif variable.combine != "mean":
                landing.fold(self._flat(name), np.atleast_2d(own), variable.combine)
            else:
                if name not in self._seen:
                    self._seen[name] = np.zeros(self._size, np.int64)
                variances = self._flat(f"{name}_sd") if self._summary.spread else _NO_VARIANCES
                landing.average(self._flat(name), np.atleast_2d(own), self._seen[name], variances)
        if reading.sample is not None and not isinstance(landing, Unshared):
            self._pool.add(reading.sample.shared(*landing.shares()))

    @property
    def is_due(self) -> bool:
        """Whether so much waits in the pool that it is time to `settle`."""
        return self._pool.is_full

    def settle(self, is_complete: Callable[[Indices], NDArray[np.bool_]]) -> None:
        """Measure the zones that will get no more cells, and free what they held."""
        sample = self._pool.take(is_complete)
        if sample.tallies and sample.tallies[WEIGHT].owners.size:
            assert self._measure is not None
            zones, values = self._measure.of_zones(sample)
            for name, own in values.items():
                self._flat(name)[:, zones] = own

    def finished(self) -> Arrays:
        """Return the arrays, once every cell has been put."""
        self.settle(lambda zones: np.ones(zones.size, bool))
        for name in self._seen if self._summary.spread else ():
            np.sqrt(self.arrays[f"{name}_sd"], out=self.arrays[f"{name}_sd"])
        self._summary.finish(self._variables, self.arrays)
        return self.arrays
