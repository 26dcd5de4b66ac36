"""ASDF datatypes to NumPy dtypes and back."""

import re
import reprlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.asdf import limits

_NUMBERS = {
    "bool8": np.dtype(bool),
    **{
        f"{sign}int{bits}": np.dtype(f"{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
    **{
        name: np.dtype(name)
        for name in ("float16", "float32", "float64", "complex64", "complex128")
    },
}
_NAMES = {dtype: name for name, dtype in _NUMBERS.items()}
_STRINGS = {"ascii": "S", "ucs4": "U"}
_LARGEST_ITEM = 2**31 - 1  # NumPy's own limit

brief = reprlib.repr
"""Quote a value from a file in a message, however large it is."""


def is_lengths(value: Any) -> bool:
    """Whether ``value`` is a shape: a short list of integers, none negative."""
    return (
        isinstance(value, list)
        and len(value) <= limits.DIMENSIONS
        and all(type(length) is int and 0 <= length < 2**63 for length in value)
    )


def to_dtype(datatype: Any, byteorder: Any) -> np.dtype[Any]:
    """Return the dtype of the stored bytes. Records are packed, and a field's own order wins."""
    fields_left = limits.RECORD_FIELDS

    def build(datatype: Any, byteorder: Any, depth: int) -> np.dtype[Any]:
        nonlocal fields_left
        if byteorder not in ("big", "little"):
            raise FormatError(f"byteorder must be big or little, got {brief(byteorder)}")
        order = ">" if byteorder == "big" else "<"
        if isinstance(datatype, str) and datatype in _NUMBERS:
            return _NUMBERS[datatype].newbyteorder(order)  # type: ignore[arg-type]
        if not isinstance(datatype, list) or not datatype:
            raise FormatError(f"{brief(datatype)} is not a datatype")
        if datatype[0] in ("ascii", "ucs4"):
            if len(datatype) != 2 or not is_lengths(datatype[1:]):
                raise FormatError(f"{brief(datatype)} is not a datatype")
            return np.dtype(f"{order}{_STRINGS[datatype[0]]}{datatype[1]}")
        fields_left -= len(datatype)
        if fields_left < 0 or depth == limits.RECORD_NESTING:
            raise FormatError(
                f"a record is past the limit of {limits.RECORD_FIELDS:,} fields "
                f"or {limits.RECORD_NESTING} levels"
            )
        fields, itemsize = [], 0
        for number, item in enumerate(datatype):
            field = item if isinstance(item, dict) else {"datatype": item}
            name, shape = field.get("name", f"f{number}"), field.get("shape", [])
            if isinstance(name, dict | list) or not is_lengths(shape):
                raise FormatError(f"the field {brief(field)} has a bad name or shape")
            kind = build(field.get("datatype"), field.get("byteorder", byteorder), depth + 1)
            kind = np.dtype((kind, tuple(shape))) if shape else kind
            fields.append((str(name), kind))
            itemsize += kind.itemsize
        if itemsize > _LARGEST_ITEM:
            raise FormatError(f"a record of {itemsize} bytes is too large for NumPy")
        return np.dtype(fields)

    try:
        return build(datatype, byteorder, 0)
    except FormatError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"NumPy cannot hold the datatype {brief(datatype)}: {error}") from None


def check_text(values: NDArray[Any]) -> None:
    """Refuse native ucs4 values that are no characters, of which Python can make no string."""
    for name in values.dtype.names or ():
        check_text(values[name])
    if values.dtype.kind == "U" and values.nbytes:
        highest = int(np.frombuffer(np.ascontiguousarray(values), np.uint32).max())
        if highest > sys.maxunicode:
            raise FormatError(f"ucs4 text holds {highest:#x}, which is no Unicode code point")


def packed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return ``dtype`` with no gaps between fields, which is all that ASDF can say."""
    if dtype.subdtype:
        return np.dtype((packed(dtype.base), dtype.shape))
    if dtype.names is None:
        return dtype
    return np.dtype([(name, packed(dtype[name])) for name in dtype.names])


def byteorder_of(dtype: np.dtype[Any]) -> str:
    return {">": "big", "<": "little"}.get(dtype.byteorder, sys.byteorder)


def to_datatype(dtype: np.dtype[Any], *, ordered: bool = True) -> Any:
    """Return the ``datatype`` of ``dtype``, whose fields name their byte order if ``ordered``."""
    if dtype.kind in "SU":
        return ["ascii", dtype.itemsize] if dtype.kind == "S" else ["ucs4", dtype.itemsize // 4]
    if dtype.kind in "biufc" and dtype.newbyteorder("=") in _NAMES:
        return _NAMES[dtype.newbyteorder("=")]
    if not dtype.names:
        raise TypeError(f"ASDF has no datatype for {dtype}")
    fields = []
    for name in dtype.names:
        if not re.search("[A-Za-z_]", name):
            raise ValueError(f"ASDF needs a letter or an underscore in the field name {name!r}")
        kind = dtype[name]
        field = {"name": name, "datatype": to_datatype(kind.base, ordered=ordered)}
        if ordered:
            field["byteorder"] = byteorder_of(kind.base)
        if kind.shape:
            field["shape"] = list(kind.shape)
        fields.append(field)
    return fields
