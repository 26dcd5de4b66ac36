"""The codecs that are handed arrays: transpose, casts, bitround, bytes and vlen."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr import casting
from leafcube.formats.zarr.codecs import ArrayToArrayCodec, ArrayToBytesCodec, Chunk
from leafcube.formats.zarr.data_types import (
    Bytes,
    DataType,
    String,
    Structured,
    numpy_type,
    storage_class,
)
from leafcube.formats.zarr.definitions import ABSENT, Configuration, built_in
from leafcube.formats.zarr.problems import ARRAYS, Problem, show, wrong_type

Array = NDArray[Any]


@built_in("transpose")
class Transpose(ArrayToArrayCodec):
    def configure(self, config: Configuration) -> None:
        self.order: tuple[int, ...] = config.integers("order")
        if self.order is not None and sorted(self.order) != list(range(len(self.order))):
            message = f"expected each of 0..{len(self.order) - 1} once, got {show(self.order)}"
            config.report(Problem(("order",), message))

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        if chunk.rank not in (None, len(self.order)):
            message = f"has {len(self.order)} axes, and the chunk it is handed has {chunk.rank}"
            yield Problem(("order",), message)

    def hands_on(self, chunk: Chunk) -> Chunk:
        if chunk.lengths is None or chunk.rank != len(self.order):
            return Chunk(None, chunk.data_type)
        return Chunk([chunk.lengths[axis] for axis in self.order], chunk.data_type)

    def encode(self, array: Array, chunk: Chunk) -> Array:
        return array.transpose(self.order)

    def decode(self, array: Array, chunk: Chunk) -> Array:
        return array.transpose(sorted(range(array.ndim), key=self.order.__getitem__))


def _check_scalar(data_type: DataType | None, value: Any, *loc: str | int) -> list[Problem]:
    if data_type is None or data_type.status != "read":
        return []
    return [problem.under(*loc) for problem in data_type.check_fill(value)]


def _as_numbers(array: Array, kinds: str) -> Array:
    """View times as their counts, and refuse types without arithmetic."""
    if array.dtype.kind in "mM":
        return array.view(np.int64)
    if array.dtype.kind not in kinds:
        raise ValueError(f"cannot compute with {array.dtype}")
    return array


def _is_unreal(data_type: DataType | None) -> bool:
    if data_type is None or data_type.status != "read":
        return False
    return data_type.family in ("complex", "other")


@built_in("cast_value")
class CastValue(ArrayToArrayCodec):
    elementwise = True

    def configure(self, config: Configuration) -> None:
        self.target: DataType = config.field("data_type", DataType)
        self.rounding = config.choice("rounding", casting.ROUNDINGS, "nearest-even")
        self.out_of_range = config.choice("out_of_range", ("clamp", "wrap"), None)
        self.pairs: dict[str, list[tuple[int, Any]]] = {"encode": [], "decode": []}
        for scalar_map in config.members(config.value("scalar_map", {}), "scalar_map"):
            for way, pairs in self.pairs.items():
                for i, pair in enumerate(scalar_map.array(way, ()) or ()):
                    if isinstance(pair, ARRAYS) and len(pair) == 2:
                        pairs.append((i, pair))
                    else:
                        scalar_map.report(wrong_type((way, i), "[input, output]", pair))
        if _is_unreal(self.target):
            message = f"expected an integer or float type, got {self.target.name}"
            config.report(Problem(("data_type",), message))
            return
        if self.out_of_range == "wrap" and self.target and self.target.family == "float":
            message = f"'wrap' needs an integer type, got {self.target.name}"
            config.report(Problem(("out_of_range",), message))
        for problem in self._check_map(self.target, encode=1, decode=0):
            config.report(problem)

    def _check_map(self, data_type: DataType | None, **sides: int) -> Iterator[Problem]:
        for way, side in sides.items():
            for i, pair in self.pairs[way]:
                yield from _check_scalar(data_type, pair[side], "scalar_map", way, i, side)

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        if chunk.data_type is not None and _is_unreal(chunk.data_type):
            yield Problem((), f"casts integers and floats, and is handed {chunk.data_type.name}")
        else:
            yield from self._check_map(chunk.data_type, encode=0, decode=1)

    def hands_on(self, chunk: Chunk) -> Chunk:
        return Chunk(chunk.lengths, self.target)

    def _cast(self, array: Array, way: str, source: Any, target: Any) -> Array:
        pairs = [
            (_as_numbers(source.scalar(key), "iuf"), _as_numbers(target.scalar(out), "iuf"))
            for _, (key, out) in self.pairs[way]
        ]
        numbers = _as_numbers(np.empty(0, target.dtype), "iuf").dtype
        values = _as_numbers(array, "iuf")
        result = casting.cast(values, numbers, self.rounding, self.out_of_range, pairs)
        return np.asarray(result.view(target.dtype))

    def encode(self, array: Array, chunk: Chunk) -> Array:
        return self._cast(array, "encode", chunk.data_type, self.target)

    def decode(self, array: Array, chunk: Chunk) -> Array:
        return self._cast(array, "decode", self.target, chunk.data_type)


@built_in("scale_offset")
class ScaleOffset(ArrayToArrayCodec):
    elementwise = True

    def configure(self, config: Configuration) -> None:
        for key in ("offset", "scale"):
            if config.value(key, ABSENT) is None:
                config.report(Problem((key,), "cannot be null; leave it out instead"))

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        data_type = chunk.known_type
        if data_type is None:
            return
        if data_type.family == "other":
            yield Problem((), f"scales numbers, and is handed {data_type.name}")
            return
        for key in ("offset", "scale"):
            if key in self.configuration:
                value = self.configuration[key]
                problems = _check_scalar(data_type, value, key)
                yield from problems
                readable = key == "scale" and not problems and numpy_type(data_type) is not None
                if readable and not data_type.scalar(value).astype(bool):
                    yield Problem((key,), f"is zero in {data_type.name}, so nothing could decode")

    def hands_on(self, chunk: Chunk) -> Chunk:
        return chunk

    def _operands(self, array: Array, data_type: Any) -> list[Array]:
        values = _as_numbers(array, "iufc")
        return [values] + [
            _as_numbers(data_type.scalar(self.configuration[key]), "iufc")
            if key in self.configuration
            else np.array(default, values.dtype)
            for key, default in (("offset", 0), ("scale", 1))
        ]

    def encode(self, array: Array, chunk: Chunk) -> Array:
        return casting.scale(*self._operands(array, chunk.data_type)).view(chunk.dtype)

    def decode(self, array: Array, chunk: Chunk) -> Array:
        return casting.unscale(*self._operands(array, chunk.data_type)).view(chunk.dtype)


@built_in("bitround")
class BitRound(ArrayToArrayCodec):
    """Rounds to nearest, ties to even: a float's mantissa, or an integer below its top bit."""

    elementwise = True

    def configure(self, config: Configuration) -> None:
        self.keepbits = config.integer("keepbits", 0)

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        if chunk.known_type is not None and chunk.known_type.family == "other":
            yield Problem((), f"rounds numbers, and is handed {chunk.known_type.name}")

    def hands_on(self, chunk: Chunk) -> Chunk:
        return chunk

    def encode(self, array: Array, chunk: Chunk) -> Array:
        values = np.ravel(_as_numbers(array, "iufc"))
        rounded = casting.round_bits(values.view(values.real.dtype), self.keepbits)
        return rounded.view(array.dtype).reshape(array.shape)

    def decode(self, array: Array, chunk: Chunk) -> Array:
        return array


def check_values(values: Array) -> None:
    """Refuse bit patterns that NumPy would take for a bool or a character, and then misuse."""
    if values.dtype.kind == "b" and values.view(np.uint8).max() > 1:
        raise FormatError("a bool is stored as neither 0 nor 1")
    if values.dtype.kind == "U" and np.ravel(values).view(np.uint32).max() > sys.maxunicode:
        raise FormatError("a string holds a number that is no code point")
    for name in values.dtype.names or ():
        check_values(values[name])


@built_in("bytes")
class BytesCodec(ArrayToBytesCodec):
    fixed_size = True

    def configure(self, config: Configuration) -> None:
        self.endian = config.choice("endian", ("little", "big"), None)

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        storage, data_type = storage_class(chunk.data_type), chunk.data_type
        if data_type is None or isinstance(data_type, Structured):
            return
        if storage == "variable_length":
            yield Problem((), f"cannot store {data_type.name}, whose length varies: use vlen")
        elif storage == "multi_byte" and self.endian is None:
            yield Problem(("endian",), f"is required for {data_type.name}", "missing_key")

    def _is_native(self) -> bool:
        return bool((self.endian or "little") == sys.byteorder)

    def is_verbatim(self, chunk: Chunk) -> bool:
        """Whether any stored bytes are values as this machine holds them."""
        return self._is_native() and chunk.dtype.kind not in "bUV"

    def encoded_size(self, chunk: Chunk) -> int:
        return math.prod(chunk.shape) * chunk.dtype.itemsize

    def encode(self, array: Array, chunk: Chunk) -> bytes:
        return (array if self._is_native() else array.byteswap()).tobytes()

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        values = np.ndarray(chunk.shape, chunk.dtype, data)
        if not self._is_native():
            values = values.byteswap()
        check_values(values)
        return values


class Vlen(ArrayToBytesCodec):
    """Elements of any length. The framing kernel, and so Numba, is imported on first use."""

    _holds: type[DataType]

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        data_type = chunk.known_type
        if data_type is not None and not isinstance(data_type, self._holds):
            yield Problem((), f"stores {self._holds.name}, and is handed {data_type.name}")

    def _join(self, items: list[bytes]) -> Buffer:
        from leafcube.formats import vlen

        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return vlen.join(np.frombuffer(b"".join(items), np.uint8), lengths)

    def _split(self, data: Buffer, chunk: Chunk) -> list[bytes]:
        from leafcube.formats import vlen

        starts, lengths = vlen.split(data, math.prod(chunk.shape))
        whole, stops = bytes(data), (starts + lengths).tolist()
        return [whole[start:stop] for start, stop in zip(starts.tolist(), stops, strict=True)]


@built_in("vlen-bytes")
class VlenBytes(Vlen):
    _holds = Bytes

    def encode(self, array: Array, chunk: Chunk) -> Buffer:
        items = array.ravel().tolist()
        for item in items:
            if not isinstance(item, bytes):
                raise TypeError(f"every element must be bytes, got {type(item).__name__}")
        return self._join(items)

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        return np.array(self._split(data, chunk), object).reshape(chunk.shape)


@built_in("vlen-utf8")
class VlenUtf8(Vlen):
    _holds = String

    def encode(self, array: Array, chunk: Chunk) -> Buffer:
        return self._join([item.encode() for item in array.ravel().tolist()])

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        items = [item.decode() for item in self._split(data, chunk)]
        return np.array(items, chunk.dtype).reshape(chunk.shape)
