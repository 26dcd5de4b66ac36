"""Dense variables as they are stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from leafcube.analysis.measures import ABSOLUTE, ROLE, TALLY, Values, Variable
from leafcube.formats.hive import composition
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.schema import Field

_COMBINED: Mapping[Any, Literal["sum", "min", "max"]] = {"sum": "sum", "min": "min", "max": "max"}


@dataclass(frozen=True, slots=True)
class Stored(Variable):
    """A dense variable. Where it is a float, no data is NaN even in a sum."""

    stored_fill: Any = 0
    of: str | None = None
    """For a composition: the field whose weight its lanes are shares of."""

    @classmethod
    def of_field(cls, field: Field, *, as_floats: bool) -> Self:
        """Describe an array. Unless ``as_floats``, it keeps a type that can show its fill."""
        assert field.dtype is not None
        if as_floats and field.holds_time_words:
            raise ValueError(
                f"{field.name!r} holds time words, which cannot be averaged; read it on the native "
                "grid or with cell_metrics"
            )
        if field.weighted_by is not None:
            attrs = {
                "long_name": "signal photons by surface and confidence",
                "units": "count",
                ROLE: TALLY,
            }
            dtype = np.float64 if as_floats else np.int64
            return cls(attrs, "sum", "lane", len(composition.LANES), dtype, 0, field.weighted_by)
        given = {key: field.attributes.get(key) for key in ("long_name", "units")}
        attrs = {"long_name": field.name} | {k: v for k, v in given.items() if isinstance(v, str)}
        if field.fold == "sum":
            attrs[ROLE] = TALLY
        elif field.is_vertical:
            attrs[ROLE] = ABSOLUTE
        is_kept = not as_floats and (field.dtype.kind == "f" or not field.fill)
        dtype = field.dtype.type if is_kept else np.float64
        return cls(attrs, _COMBINED.get(field.fold, "mean"), None, 1, dtype, field.fill)

    @property
    def fill(self) -> float:
        is_tally = self.combine == "sum" and self.stored_fill == 0
        return 0 if is_tally or not issubclass(self.dtype, np.floating) else np.nan


@dataclass(frozen=True, slots=True)
class Dense:
    """The values of dense arrays, with compositions decoded to counts."""

    arrays: Mapping[str, Stored]

    @classmethod
    def of(cls, fields: Mapping[str, Field], *, as_floats: bool) -> Self:
        return cls({name: Stored.of_field(f, as_floats=as_floats) for name, f in fields.items()})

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
