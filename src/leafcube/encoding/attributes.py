"""The ``encoding`` attribute of a stored array, with every value checked as it is taken."""

import reprlib
import sys
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from leafcube.errors import FormatError


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Say whether ``dtype`` is bool, an integer, or a float of up to 64 bits."""
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _is_finite(value: Any) -> bool:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    return number and abs(value) <= sys.float_info.max


class Attributes:
    """One array's ``encoding`` object. Anything amiss is a ``FormatError`` naming the key."""

    def __init__(self, array: "zarr.Array[Any]") -> None:
        self.array = array
        document: Any = array.attrs.get("encoding", {"name": "none"})
        if not isinstance(document, dict):
            raise self.damaged(f"encoding must be an object, got {reprlib.repr(document)}")
        self.document = document
        self.name = self.text("name")
        if "target" in document and self.name != "array_ref":
            raise self.damaged(f"encoding.target belongs to array_ref, not to {self.name!r}")

    def damaged(self, problem: str) -> FormatError:
        return FormatError(f"{self.array.store_path}: {problem}")

    def wrong(self, key: str, wanted: str) -> FormatError:
        got = reprlib.repr(self.document.get(key))
        return self.damaged(f"encoding.{key} must be {wanted}, got {got}")

    def required(self, key: str) -> Any:
        if key not in self.document:
            raise self.damaged(f"encoding.{key} is missing")
        return self.document[key]

    def text(self, key: str) -> str:
        value = self.required(key)
        if not isinstance(value, str):
            raise self.wrong(key, "a string")
        return value

    def integer(self, key: str, low: int, high: int) -> int:
        value = self.required(key)
        if not _is_finite(value) or value != int(value) or not low <= value <= high:
            raise self.wrong(key, f"an integer in {low}..{high}")
        return int(value)

    def number(self, key: str) -> NDArray[np.float64]:
        """Return one finite number, as the anchors of a single column."""
        value = self.required(key)
        if not _is_finite(value):
            raise self.wrong(key, "a finite number")
        return np.array([value], np.float64)

    def numbers(self, key: str, count: int) -> NDArray[np.float64]:
        values = self.required(key)
        sized = isinstance(values, list | tuple) and len(values) == count
        if not sized or not all(map(_is_finite, values)):
            raise self.wrong(key, f"a list of {count} finite numbers, one per column")
        return np.array(values, np.float64)

    def original_dtype(self) -> np.dtype[Any]:
        name = self.text("original_dtype")
        try:
            dtype = np.dtype(name)
        except (TypeError, ValueError, SyntaxError):
            dtype = None
        if dtype is None or not is_numeric(dtype):
            raise self.wrong("original_dtype", "a NumPy bool, integer or float type")
        return dtype

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse an ``original_shape`` other than the ``shape`` that the array decodes to."""
        stated = self.document.get("original_shape", shape)
        if not isinstance(stated, list | tuple) or tuple(stated) != shape:
            raise self.wrong("original_shape", f"the shape of the stored data, {list(shape)}")
