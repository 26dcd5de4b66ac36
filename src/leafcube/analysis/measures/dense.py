"""Dense variables as they are stored, alone or beside another measure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from leafcube.analysis.measures import Measure, Values, Variable
from leafcube.formats.hive import composition
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.fields import DenseArray

Method = Literal["mean", "sum", "min", "max"]


@dataclass(frozen=True, slots=True)
class Stored(Variable):
    """A dense variable. Where it is a float, no data is NaN even in a sum."""

    stored_fill: Any = 0
    of: str | None = None
    """For a composition: the field whose weight its lanes are shares of."""

    @classmethod
    def of_array(cls, name: str, array: DenseArray, method: Method, *, as_floats: bool) -> Self:
        """Describe an array. Unless ``as_floats``, it keeps a type that can show its fill."""
        if array.composition is not None:
            attrs = {"long_name": "signal photons by surface and confidence", "units": "count"}
            dtype = np.float64 if as_floats else np.int64
            return cls(attrs, "sum", "lane", len(composition.LANES), dtype, 0, array.composition.of)
        given = {key: array.meta.attributes.get(key) for key in ("long_name", "units")}
        attrs = {"long_name": name} | {k: v for k, v in given.items() if isinstance(v, str)}
        is_kept = not as_floats and (array.dtype.kind == "f" or not array.fill)
        return cls(attrs, method, None, 1, array.dtype.type if is_kept else np.float64, array.fill)

    @property
    def fill(self) -> float:
        is_tally = self.combine == "sum" and self.stored_fill == 0
        return 0 if is_tally or not issubclass(self.dtype, np.floating) else np.nan


@dataclass(frozen=True, slots=True)
class Dense:
    """The values of dense arrays, with compositions decoded to counts."""

    arrays: Mapping[str, Stored]

    @property
    def needs(self) -> Needs:
        wholes = dict.fromkeys(array.of for array in self.arrays.values() if array.of)
        return Needs(fields=tuple(wholes), dense=tuple(self.arrays))

    @property
    def definition(self) -> str:
        return "; ".join(
            f"{name}: {'decoded from its lanes' if array.of else 'as stored'}"
            for name, array in self.arrays.items()
        )

    def variables(self, weights: str) -> dict[str, Variable]:
        return dict(self.arrays)

    def coordinates(self) -> dict[str, Any]:
        lanes = ("lane", list(composition.LANES), {"long_name": "surface type or confidence"})
        return {"lane": lanes} if self.needs.fields else {}

    def compute(self, batch: Batch) -> Values:
        found: Values = {}
        for name, array in self.arrays.items():
            stored = batch.dense[name]
            if array.of is None:
                found[name] = stored.astype(array.dtype)
                found[name][stored == array.stored_fill] = array.fill
                continue
            digests, totals = batch.fields[array.of], np.zeros(len(batch))
            _, own, theirs = np.intersect1d(batch.cells, digests.cells, True, return_indices=True)
            totals[own] = digests.totals[theirs]
            found[name] = composition.decode(stored, totals).T.astype(array.dtype)
        return found


@dataclass(frozen=True, slots=True)
class Joined:
    """The variables of two measures, in the order of ``names``."""

    names: tuple[str, ...]
    first: Measure
    second: Measure

    @property
    def needs(self) -> Needs:
        return self.first.needs | self.second.needs

    @property
    def definition(self) -> str:
        return f"{self.first.definition}; {self.second.definition}"

    def variables(self, weights: str) -> dict[str, Variable]:
        found = self.first.variables(weights) | self.second.variables(weights)
        return {name: found[name] for name in self.names}

    def coordinates(self) -> dict[str, Any]:
        return self.first.coordinates() | self.second.coordinates()

    def compute(self, batch: Batch) -> Values:
        return self.first.compute(batch) | self.second.compute(batch)
