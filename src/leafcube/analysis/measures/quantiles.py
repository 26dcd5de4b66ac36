"""Heights at fractions of each cell's weight."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube.analysis.measures import (
    Values,
    Variable,
    height_variable,
    listed_numbers,
    weight_variable,
)
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest import rules


@dataclass(frozen=True, slots=True)
class Quantiles:
    """Heights at fractions of each cell's weight."""

    fractions: tuple[float, ...]
    is_scalar: bool
    rule: str

    @classmethod
    def checked(cls, q: Any, rule: Any) -> Self:
        fractions = listed_numbers("q", q)
        if not 0 <= min(fractions) <= max(fractions) <= 1:
            raise ValueError(f"q must be fractions in 0..1, not percentiles, got {q!r:.60}")
        return cls(fractions, np.ndim(q) == 0, _checks.choice("rule", rule, rules.RULES))

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def definition(self) -> str:
        return f"height: quantiles of each cell's digest, by the {self.rule} rule"

    def variables(self, weights: str) -> dict[str, Variable]:
        dim = None if self.is_scalar else "quantile"
        return {
            "height": height_variable("height at the quantile", dim, len(self.fractions)),
            "total_weight": weight_variable(f"total {weights}", weights),
        }

    def coordinates(self) -> dict[str, Any]:
        dims, values = (
            ((), self.fractions[0]) if self.is_scalar else ("quantile", [*self.fractions])
        )
        return {"quantile": (dims, values, {"long_name": "fraction of the weight", "units": "1"})}

    def compute(self, batch: Batch) -> Values:
        heights = rules.quantiles(batch.digests, self.fractions, batch.weights, self.rule)
        return {
            "height": heights[0] if self.is_scalar else heights,
            "total_weight": batch.digests.totals,
        }
