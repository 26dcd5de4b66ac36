"""Checks of callers' arguments and installs, worded once for every public function."""

import importlib
import math
import numbers
import operator
from collections.abc import Collection
from typing import Any


def integer(name: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    """Return ``value`` as an int in ``low..high``, both included. Bools and floats are refused."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if low is not None and high is not None and not low <= number <= high:
        raise ValueError(f"{name} must be in {low}..{high}, got {number}")
    if low is not None and number < low:
        raise ValueError(f"{name} must be at least {low}, got {number}")
    if high is not None and number > high:
        raise ValueError(f"{name} must be at most {high}, got {number}")
    return number


def finite(name: str, value: Any) -> float:
    """Return ``value`` as a finite float."""
    if type(value) not in (float, int):  # asking numbers.Real is slow
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """Return ``value`` as a finite float above zero."""
    number = finite(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be greater than 0, got {value!r}")
    return number


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return ``value`` if it is one of the strings ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def optional_module(module: str, extra: str, purpose: str) -> Any:
    """Import a module from one of the extras, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}: run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in the leafcube checkout'
        ) from error
