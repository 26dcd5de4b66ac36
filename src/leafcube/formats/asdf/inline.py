"""Arrays that are written out in the tree as nested lists."""

import math
from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.asdf import limits
from leafcube.formats.asdf.datatypes import brief

Mask = NDArray[np.bool_]


def _record_depth(dtype: np.dtype[Any] | None) -> int:
    """Count the lists that open an element before its first plain value."""
    if dtype is None or dtype.names is None:
        return 0
    return 1 + dtype[0].ndim + _record_depth(dtype[0].base)


def shape_of(data: Any, dtype: np.dtype[Any] | None) -> tuple[int, ...]:
    """Return the shape that the first entries of the lists suggest."""
    lengths: list[int] = []
    while isinstance(data, list):
        if len(lengths) == limits.DIMENSIONS:
            raise FormatError(f"inline data is past the limit of {limits.DIMENSIONS} dimensions")
        lengths.append(len(data))
        if not data:
            return tuple(lengths)
        data = next((item for item in data if item is not None), None)
    return tuple(lengths[: max(len(lengths) - _record_depth(dtype), 0)])


def _flatten(rows: list[Any], shape: Sequence[int], *, nullable: bool = True) -> list[Any]:
    """Open one level of lists for each length. Everything inside a null is null."""
    if len(rows) * math.prod(takewhile(bool, shape)) > limits.EXPANSION:
        raise FormatError(f"inline data is past the limit of {limits.EXPANSION:,} items")
    for length in shape:
        for row in rows:
            if not (len(row) == length if isinstance(row, list) else nullable and row is None):
                raise FormatError(f"inline data has {brief(row)} where a list of {length} belongs")
        rows = list(chain.from_iterable([None] * length if row is None else row for row in rows))
    return rows


def _inferred(items: list[Any]) -> np.dtype[Any]:
    kinds = set(map(type, items))
    if any(issubclass(kind, str) for kind in kinds):
        texts = (len(str(item)) for item in items if not isinstance(item, list | dict | None))
        return np.dtype(f"U{max(*texts, 1)}")
    for kind, dtype in (complex, "c16"), (float, "f8"), (int, "i8"), (bool, "?"):
        if kind in kinds:
            return np.dtype(dtype)
    return np.dtype(bool if items else float)


def _converted(item: Any, dtype: np.dtype[Any]) -> Any:
    """Return an item that is not of the dtype's usual Python type, if no value is lost."""
    if isinstance(item, list | dict):
        raise FormatError(f"inline data has {brief(item)} where a value of {dtype} belongs")
    if dtype.kind in "SU":
        return item.decode("ascii") if isinstance(item, bytes) else str(item)
    if dtype.kind == "c":
        return complex(item)
    number = float(item) if isinstance(item, str) else item  # YAML 1.1 takes 1e3 for text
    value = {"f": float, "b": bool}.get(dtype.kind, int)(number)
    if dtype.kind != "f" and value != number:
        raise FormatError(f"the inline value {brief(item)} is not of type {dtype}")
    return value


def _fill(values: NDArray[Any], items: list[Any]) -> Mask:
    """Set ``values`` from its items in C order, and return which of them are missing."""
    dtype = values.dtype
    missing = np.zeros(len(items), bool)
    if dtype.names is not None:
        cells = _flatten(items, [len(dtype.names)])
        for number, name in enumerate(dtype.names):
            column = _flatten(cells[number :: len(dtype.names)], dtype[name].shape)
            absent = _fill(values[name], column)
            missing |= absent.reshape(len(items), math.prod(dtype[name].shape)).any(axis=1)
        return missing
    usual = {"b": bool, "f": float, "c": complex, "S": str, "U": str}.get(dtype.kind, int)
    if set(map(type, items)) - {usual}:
        missing[:] = [item is None for item in items]
        items = [usual() if item is None else _converted(item, dtype) for item in items]
    if usual is str and items:
        longest = max(items, key=len)
        if len(longest) > dtype.itemsize // (4 if dtype.kind == "U" else 1):
            raise FormatError(f"the inline text {brief(longest)} is too long for {dtype}")
    with np.errstate(over="raise"):
        values[...] = np.array(items, dtype).reshape(values.shape)
    return missing


def to_array(
    data: Any, dtype: np.dtype[Any] | None, shape: tuple[int, ...], most_bytes: int
) -> tuple[NDArray[Any], Mask | None]:
    """Return the values, and where they are null if any is."""
    items = _flatten([data], shape, nullable=False)
    dtype = _inferred(items) if dtype is None else dtype
    if len(items) * dtype.itemsize > most_bytes:
        raise FormatError(
            f"inline data of {len(items) * dtype.itemsize:,} bytes is past the limit of "
            f"{most_bytes:,} (max_decoded_bytes)"
        )
    try:
        values: NDArray[Any] = np.ndarray(shape, dtype)
        missing = _fill(values, items).reshape(shape)
    except FormatError:
        raise
    except (TypeError, ValueError, ArithmeticError) as error:
        raise FormatError(f"inline data does not fit {dtype}: {error}") from None
    return values, missing if missing.any() else None


def to_lists(values: Any) -> Any:
    """Return an array as nested lists of plain values, a record as a list of its fields."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind not in "SV":
            return values.tolist()
        values = values.tolist()
    if isinstance(values, list | tuple):
        return [to_lists(item) for item in values]
    return values.decode("ascii") if isinstance(values, bytes) else values
