"""What each cell gives. A measure knows nothing of pixels, rows or polygons."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.readers.hive.batch import Batch, Needs

Values = dict[str, NDArray[Any]]

UNITS = {"counts": "count", "flux": "1"}


@dataclass(frozen=True, slots=True)
class Variable:
    """One value, or one along each step of ``axis``, for each cell."""

    attrs: dict[str, Any]
    combine: Literal["mean", "sum", "min", "max"] = "mean"
    """How the values of several cells make one."""
    axis: str | None = None
    length: int = 1
    dtype: type[np.generic] = np.float64

    @property
    def fill(self) -> float:
        """What a place without data holds."""
        return 0 if self.combine == "sum" or not issubclass(self.dtype, np.floating) else np.nan


class Measure(Protocol):
    """It pickles, and any thread may call it. A cell's values depend on nothing but its halo."""

    @property
    def needs(self) -> Needs: ...

    @property
    def definition(self) -> str:
        """How the values are defined, for a result's attributes."""

    def variables(self, weights: str) -> dict[str, Variable]:
        """Describe the values, given whether the weights are ``"counts"`` or ``"flux"``."""

    def coordinates(self) -> dict[str, Any]:
        """Label the variables' axes, as xarray takes it."""

    def compute(self, batch: Batch) -> Values:
        """Return each variable, shaped (cells,) or (length, cells). NaN is no value."""


def height_variable(long_name: str, axis: str | None = None, length: int = 1) -> Variable:
    return Variable({"long_name": long_name, "units": "m"}, "mean", axis, length)


def weight_variable(long_name: str, weights: str) -> Variable:
    return Variable({"long_name": long_name, "units": UNITS[weights]}, "sum")


def listed_numbers(name: str, values: Any) -> tuple[float, ...]:
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"{name} must be a number or a non-empty list of them, got {values!r:.60}")
    numbers = tuple(_checks.finite(name, value) for value in np.ravel(values).tolist())
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{name} must not repeat a value, got {values!r:.60}")
    return numbers
