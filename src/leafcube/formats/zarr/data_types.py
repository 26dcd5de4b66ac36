"""Data types: how their values are stored, and how one is spelled as a fill value."""

import base64
import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.definitions import Configuration, Field, built_in
from leafcube.formats.zarr.problems import (
    ARRAYS,
    Problem,
    integer_problem,
    is_integer,
    show,
    wrong_type,
)

_INTEGER_RANGES = {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
}
_FLOAT_WORDS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_HEX = re.compile("0x[0-9a-fA-F]+")
_RAW_BITS = re.compile("r[0-9]+")
_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "μs", "ns", "ps", "fs", "as")


class DataType(Field):
    """Subclass this and :func:`register` it to define a data type.

    Validation needs ``name``, ``storage`` and :meth:`check_fill`. Reading also needs ``dtype``.
    """

    _definitions: ClassVar[dict[str, type[Any]]] = {}

    storage: str | None = None
    """``"single_byte"``, ``"multi_byte"``, ``"variable_length"``, or None if that is unknown."""
    family: str | None = None
    """integer, float, complex, time or other: what arithmetic codecs may do with it."""
    dtype: Any = None
    """The NumPy type of decoded values, in native byte order."""

    def check_fill(self, value: Any) -> Iterable[Problem]:
        """Yield the problems of ``value`` as a fill value, located from the value."""
        return ()

    def scalar(self, value: Any) -> NDArray[Any]:
        """Return a sound fill value as a 0-d array."""
        return np.array(value, self.dtype)

    def default_fill(self) -> Any:
        """Return the fill value of a default document."""
        return 0

    @classmethod
    def _definition(cls, name: str) -> type[Self] | None:
        raw = name not in cls._definitions and _RAW_BITS.fullmatch(name)
        return cls._definitions.get("r8" if raw else name)


class _NumPyNamed(DataType):
    @functools.cached_property
    def dtype(self) -> Any:
        return np.dtype(self.name)


@built_in("bool")
class Bool(_NumPyNamed):
    storage, family = "single_byte", "other"

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if not isinstance(value, bool):
            yield wrong_type((), "true or false", value)

    def default_fill(self) -> Any:
        return False


@built_in(*_INTEGER_RANGES)
class Integer(_NumPyNamed):
    family = "integer"

    def configure(self, config: Configuration) -> None:
        self.storage = "single_byte" if self.name.endswith("t8") else "multi_byte"

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if problem := integer_problem((), value, *_INTEGER_RANGES[self.name]):
            yield problem


def _check_float(value: Any, nbytes: int) -> Iterator[Problem]:
    if isinstance(value, str):
        bits = len(value) == 2 + 2 * nbytes and _HEX.fullmatch(value)
        if not bits and value not in _FLOAT_WORDS:
            spellings = f"'NaN', 'Infinity', '-Infinity', or '0x' and {2 * nbytes} hex digits"
            yield Problem((), f"expected a number, {spellings}, got {show(value)}")
    elif not isinstance(value, float) and not is_integer(value):
        yield wrong_type((), "a number", value)


def _float(value: Any, nbytes: int) -> NDArray[Any]:
    if isinstance(value, str) and value not in _FLOAT_WORDS:
        return np.array(int(value, 16), f"u{nbytes}").view(f"f{nbytes}")
    if isinstance(value, int):
        spare = value.bit_length() - 53
        if nbytes < 8 and spare > 0 and value % (1 << spare):
            value = (value >> spare | 1) << spare  # or going through float64 would round twice
        try:
            value = float(value)
        except OverflowError:
            value = math.inf if value > 0 else -math.inf
    with np.errstate(over="ignore"):
        return np.array(_FLOAT_WORDS.get(value, value), f"f{nbytes}")


@built_in("float16", "float32", "float64")
class Float(_NumPyNamed):
    storage, family = "multi_byte", "float"

    def check_fill(self, value: Any) -> Iterator[Problem]:
        return _check_float(value, int(self.name[5:]) // 8)

    def scalar(self, value: Any) -> NDArray[Any]:
        return _float(value, self.dtype.itemsize)

    def default_fill(self) -> Any:
        return 0.0


@built_in("complex64", "complex128")
class Complex(_NumPyNamed):
    storage, family = "multi_byte", "complex"

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if not isinstance(value, ARRAYS) or len(value) != 2:
            yield wrong_type((), "[real, imaginary]", value)
            return
        for i, half in enumerate(value):
            for problem in _check_float(half, self.dtype.itemsize // 2):
                yield problem.under(i)

    def scalar(self, value: Any) -> NDArray[Any]:
        halves = np.stack([_float(half, self.dtype.itemsize // 2) for half in value])
        return np.ndarray((), self.dtype, halves)

    def default_fill(self) -> Any:
        return [0.0, 0.0]


@built_in("numpy.datetime64", "numpy.timedelta64")
class Time(DataType):
    storage, family = "multi_byte", "time"

    def configure(self, config: Configuration) -> None:
        self.unit = config.choice("unit", (*_TIME_UNITS, "generic"))
        self.scale_factor = config.integer("scale_factor", 1, 2**31 - 1)

    @functools.cached_property
    def dtype(self) -> Any:
        step = "" if self.unit == "generic" else f"[{self.scale_factor}{self.unit}]"
        return np.dtype(self.name.removeprefix("numpy.") + step.replace("μ", "u"))

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if isinstance(value, str):
            if value != "NaT":
                yield Problem((), f"expected an integer or 'NaT', got {show(value)}")
        elif problem := integer_problem((), value, *_INTEGER_RANGES["int64"]):
            yield problem

    def scalar(self, value: Any) -> NDArray[Any]:
        return np.ndarray((), self.dtype, np.array(-(2**63) if value == "NaT" else value, np.int64))

    def default_fill(self) -> Any:
        return "NaT"


def _check_byte_list(values: Any) -> Iterator[Problem]:
    return filter(None, (integer_problem((i,), byte, 0, 255) for i, byte in enumerate(values)))


def check_base64(value: Any, fewest: int = 0, most: float = math.inf) -> Iterator[Problem]:
    """Judge a fill value that spells ``fewest..most`` bytes in base64."""
    if not isinstance(value, str):
        yield wrong_type((), "a base64 string", value)
        return
    try:
        count = len(base64.b64decode(value, validate=True))
    except ValueError:
        count = -1
    if count < 0 or len(value) % 4:
        yield Problem((), f"expected standard base64, got {show(value)}")
    elif not fewest <= count <= most:
        yield Problem((), f"holds {count} bytes, and the type holds {show(most)}")


@built_in("r8")
class RawBits(DataType):
    family = "other"

    def configure(self, config: Configuration) -> None:
        self.bits = int(self.name[1:]) if len(self.name) < 100 else 0
        self.storage = "single_byte" if self.bits == 8 else None

    def _name_problem(self) -> Problem | None:
        if self.bits and not self.bits % 8:
            return None
        return Problem((), f"the bits of {show(self.name)} must be a positive multiple of 8")

    @functools.cached_property
    def dtype(self) -> Any:
        return np.dtype(f"V{self.bits // 8}")

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if not isinstance(value, ARRAYS):
            yield wrong_type((), "a list of byte values", value)
            return
        problems = list(_check_byte_list(value))
        yield from problems
        if not problems and len(value) != self.bits // 8:
            yield Problem((), f"expected {self.bits // 8} byte values, got {len(value)}")

    def scalar(self, value: Any) -> NDArray[Any]:
        return np.array(bytes(value), self.dtype)

    def default_fill(self) -> Any:
        return [0] * (self.bits // 8)


class _Text(DataType):
    family = "other"

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if not isinstance(value, str):
            yield wrong_type((), "a string", value)

    def default_fill(self) -> Any:
        return ""


@built_in("string")
class String(_Text):
    storage = "variable_length"
    dtype = np.dtypes.StringDType()


@built_in("fixed_length_utf32")
class Utf32(_Text):
    storage = "multi_byte"

    def configure(self, config: Configuration) -> None:
        self.length = config.integer("length_bytes", 4)
        if self.length and self.length % 4:
            message = f"expected a multiple of 4, got {show(self.length)}"
            config.report(Problem(("length_bytes",), message))

    @functools.cached_property
    def dtype(self) -> Any:
        return np.dtype(f"U{self.length // 4}")

    def check_fill(self, value: Any) -> Iterator[Problem]:
        yield from super().check_fill(value)
        if isinstance(value, str) and len(value) > self.length // 4:
            yield Problem((), f"has {len(value)} code points, and {self.length // 4} fit the type")


@built_in("bytes", "variable_length_bytes")
class Bytes(_Text):
    storage = "variable_length"
    dtype = np.dtype(object)

    def check_fill(self, value: Any) -> Iterator[Problem]:
        return _check_byte_list(value) if isinstance(value, ARRAYS) else check_base64(value)

    def scalar(self, value: Any) -> NDArray[Any]:
        return np.array(base64.b64decode(value) if isinstance(value, str) else bytes(value), object)


@built_in("null_terminated_bytes", "raw_bytes")
class FixedBytes(_Text):
    storage = "single_byte"

    def configure(self, config: Configuration) -> None:
        self.length = config.integer("length_bytes", 1)

    @functools.cached_property
    def dtype(self) -> Any:
        return np.dtype(f"{'V' if self.name == 'raw_bytes' else 'S'}{self.length}")

    def check_fill(self, value: Any) -> Iterator[Problem]:
        return check_base64(value, most=self.length)

    def scalar(self, value: Any) -> NDArray[Any]:
        return np.array(base64.b64decode(value).ljust(self.length, b"\0"), self.dtype)


@built_in("struct")
class Struct(DataType):
    family = "other"

    def configure(self, config: Configuration) -> None:
        entries = config.array("fields")
        self.fields: dict[str, DataType] = {}
        if entries is not None and not entries:
            config.report(Problem(("fields",), "a struct needs at least one field"))
        for i, entry in enumerate(entries or ()):
            for member in config.members(self._as_object(entry), "fields", i):
                self._add(member.string("name"), member.field("data_type", DataType), member)
        classes = {storage_class(field) for field in self.fields.values()}
        if "multi_byte" in classes or classes == {"single_byte"}:
            self.storage = "multi_byte" if "multi_byte" in classes else "single_byte"

    def _as_object(self, entry: Any) -> Any:
        return entry

    def _add(self, name: str | None, data_type: DataType | None, member: Configuration) -> None:
        if name == "" or name in self.fields:
            member.report(Problem(("name",), f"{show(name)} is {'repeated' if name else 'empty'}"))
        if data_type is not None and storage_class(data_type) == "variable_length":
            message = f"a struct cannot hold {data_type.name}, whose length varies"
            member.report(Problem(("data_type",), message))
        if name is not None:
            self.fields[name] = data_type or DataType()

    @functools.cached_property
    def dtype(self) -> Any:
        if any(field.status != "read" or field.dtype is None for field in self.fields.values()):
            return None
        return np.dtype([(name, field.dtype) for name, field in self.fields.items()])

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if not isinstance(value, dict):
            yield wrong_type((), "an object with a fill value for each field", value)
            return
        for name, field in self.fields.items():
            if name not in value:
                yield Problem((name,), "is required", "missing_key")
            elif field.status == "read":
                yield from (problem.under(name) for problem in field.check_fill(value[name]))
        for key in value:
            if key not in self.fields and isinstance(key, str):
                yield Problem((key,), "is not a field of the struct", "unknown_key")

    def scalar(self, value: Any) -> NDArray[Any]:
        record = np.zeros((), self.dtype)
        for name, field in self.fields.items():
            record[name] = field.scalar(value[name])
        return record

    def default_fill(self) -> Any:
        return {name: field.default_fill() for name, field in self.fields.items()}


@built_in("structured")
class Structured(Struct):
    """zarr-python's older struct: fields as pairs, and the fill value as a packed record."""

    def _as_object(self, entry: Any) -> Any:
        pair = isinstance(entry, ARRAYS) and len(entry) == 2
        return {"name": entry[0], "data_type": entry[1]} if pair else entry

    def check_fill(self, value: Any) -> Iterator[Problem]:
        if not isinstance(value, str):
            return super().check_fill(value)
        dtype = numpy_type(self)
        return check_base64(value, *(() if dtype is None else (dtype.itemsize, dtype.itemsize)))

    def scalar(self, value: Any) -> NDArray[Any]:
        if not isinstance(value, str):
            return super().scalar(value)
        record = np.frombuffer(base64.b64decode(value), self.dtype.newbyteorder("<"))
        return record.astype(self.dtype).reshape(())


def storage_class(data_type: DataType | None) -> str | None:
    """Return the storage class of a type that was read, and otherwise None."""
    return data_type.storage if data_type is not None and data_type.status == "read" else None


def numpy_type(data_type: DataType | None) -> np.dtype[Any] | None:
    """Return the NumPy type of a type that was read, or None if NumPy has none for it."""
    if data_type is None or data_type.status != "read":
        return None
    try:
        return None if data_type.dtype is None else np.dtype(data_type.dtype)
    except (TypeError, ValueError, OverflowError):  # too wide for NumPy
        return None


def spell_dtype(dtype: np.dtype[Any]) -> Any:
    """Return the field that stands for a NumPy type, whatever its byte order."""
    configuration: dict[str, Any] = {"length_bytes": dtype.itemsize}
    if dtype.names:
        fields = [{"name": name, "data_type": spell_dtype(dtype[name])} for name in dtype.names]
        return {"name": "struct", "configuration": {"fields": fields}}
    if dtype.kind in "mM":
        name = f"numpy.{dtype.type.__name__}"
        configuration = dict(zip(("unit", "scale_factor"), np.datetime_data(dtype), strict=True))
    elif dtype.kind in "SUV" and dtype.itemsize and not dtype.shape:
        name = {"S": "null_terminated_bytes", "U": "fixed_length_utf32"}.get(
            dtype.kind, "raw_bytes"
        )
    elif dtype.kind in "TUS":
        return "bytes" if dtype.kind == "S" else "string"
    elif dtype.name in DataType._definitions:
        return dtype.name
    else:
        raise ValueError(f"Zarr has no data type for NumPy's {dtype}")
    return {"name": name, "configuration": configuration}
