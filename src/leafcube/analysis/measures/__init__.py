"""What the heights of a cell or a zone give. A measure knows nothing of pixels or rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.analysis.measures.sample import Sample
from leafcube.cells import Indices
from leafcube.readers.hive.batch import Batch, Needs

Values = dict[str, NDArray[Any]]

UNITS = {"counts": "count", "flux": "1"}
ROLE, ABSOLUTE, TALLY, UNCERTAINTY = "role", "absolute height", "tally", "uncertainty"
"""An attribute, and its values. `change` takes the difference of variables that have no role."""


@dataclass(frozen=True, slots=True)
class Variable:
    """One value, or one along each step of ``axis``, for each cell."""

    attrs: dict[str, Any]
    combine: Literal["mean", "sum", "min", "max", "zone"] = "mean"
    """How the values of several cells make one; ``"zone"`` if only `Measure.of_zones` gives it."""
    axis: str | None = None
    length: int = 1
    dtype: type[np.generic] = np.float64
    limits: tuple[float, float] = field(default=(-np.inf, np.inf), kw_only=True)
    """What its intervals are cut to."""

    @property
    def is_elevation(self) -> bool:
        """Whether it is measured from the vertical datum."""
        return bool(self.attrs.get(ROLE) == ABSOLUTE)

    @property
    def fill(self) -> float:
        """What a place without data holds."""
        return 0 if self.combine == "sum" or not issubclass(self.dtype, np.floating) else np.nan


class Measure(ABC):
    """It pickles, and any thread may call it. A cell's values depend on nothing but its halo."""

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @property
    @abstractmethod
    def definition(self) -> str:
        """How the values are defined, for a result's attributes."""

    @abstractmethod
    def variables(self, weights: str) -> dict[str, Variable]:
        """Describe the values, given whether the weights are ``"counts"`` or ``"flux"``."""

    @abstractmethod
    def coordinates(self) -> dict[str, Any]:
        """Label the variables' axes, as xarray takes it."""

    @abstractmethod
    def compute(self, batch: Batch) -> Values:
        """Return each variable, shaped (cells,) or (length, cells). NaN is no value."""

    def compute_into(self, out: Mapping[str, NDArray[Any]], pixels: Any, batch: Batch) -> Values:
        """Like `compute`, but a large variable may go straight to the cells' own ``pixels``."""
        return self.compute(batch)

    def sample(self, batch: Batch) -> tuple[Values, Sample | None]:
        """Like `compute`, for cells that go into zones; with what `of_zones` needs of them."""
        return self.compute(batch), None

    def of_zones(self, sample: Sample) -> tuple[Indices, Values]:
        """Return the zones of a pooled sample, and their values that are no mean over cells."""
        raise NotImplementedError

    @property
    def is_fitted(self) -> bool:
        """False while it has yet to derive something from the data, such as an axis."""
        return True

    def summary_of(self, sweep: Callable[[Callable[[Batch], Any]], Iterable[Any]]) -> Any:
        """Return what `fitted` needs to know of one scan. ``sweep`` maps over its batches."""
        return None

    def fitted(self, summaries: Iterable[Any]) -> Self:
        """Return the measure that suits all the scans of a result."""
        return self

    @property
    def size_advice(self) -> tuple[str, str]:
        """For a result that is too large: what a pixel holds, and how to ask for less."""
        return "", "a table (cell_metrics)"


def elevation_variable(long_name: str) -> Variable:
    return Variable({"long_name": long_name, "units": "m", ROLE: ABSOLUTE})


def weight_variable(long_name: str, weights: str) -> Variable:
    return Variable({"long_name": long_name, "units": UNITS[weights], ROLE: TALLY}, "sum")


def listed_numbers(name: str, values: Any, highest: float) -> tuple[float, ...]:
    """Check one or more different numbers in ``0..highest``."""
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"{name} must be a number or a non-empty list of them, got {values!r:.60}")
    numbers = tuple(_checks.finite(name, value) for value in np.ravel(values).tolist())
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{name} must not repeat a value, got {values!r:.60}")
    if not 0 <= min(numbers) <= max(numbers) <= highest:
        kind = "fractions, not percentiles," if highest == 1 else "percentiles"
        raise ValueError(f"{name} must be {kind} in 0..{highest:g}, got {values!r:.60}")
    return numbers
