"""What Zarr 2 stores and no Zarr 3 codec describes. A Zarr 3 document cannot name these."""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.array_codecs import BytesCodec, Vlen, check_values
from leafcube.formats.zarr.codecs import ArrayToBytesCodec, BytesToBytesCodec, Chunk, Codec
from leafcube.formats.zarr.numcodecs_codecs import library_codec

Array = NDArray[Any]


def _as_bytes(values: Any) -> Buffer:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def objects(items: list[Any]) -> Array:
    """Return a flat array of ``items``, even if they are sequences themselves."""
    return np.fromiter(items, object, len(items))


class StoredItems(BytesCodec):
    """Items of a NumPy type, in which each field has a byte order of its own."""

    def __init__(self, stored: np.dtype[Any]) -> None:
        self.configuration, self.stored = {"dtype": stored.str}, stored

    def is_verbatim(self, chunk: Chunk) -> bool:
        return self.stored == chunk.dtype and chunk.dtype.kind not in "bUV"

    def encode(self, array: Array, chunk: Chunk) -> bytes:
        return array.astype(self.stored, copy=False).tobytes()

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        values = np.ndarray(chunk.shape, self.stored, data).astype(chunk.dtype, copy=False)
        check_values(values)
        return values


class BufferFilter(BytesToBytesCodec):
    """A numeric filter. It takes whatever bytes it is handed for items of its own type."""

    def __init__(self, codec: Codec, decoded: np.dtype[Any], encoded: np.dtype[Any]) -> None:
        self.name, self.configuration = codec.name, codec.configuration
        self.decoded, self.encoded = decoded, encoded

    def encoded_size(self, size: int) -> int:
        return size // self.decoded.itemsize * self.encoded.itemsize

    def encode(self, data: Buffer) -> Buffer:
        with np.errstate(all="ignore"):
            return _as_bytes(library_codec(self).encode(np.frombuffer(data, self.decoded)))

    def decode(self, data: Buffer, limit: int) -> Buffer:
        if len(data) > self.encoded_size(limit):
            raise FormatError(f"{self.name} data expands to more than the {limit} bytes allowed")
        with np.errstate(all="ignore"):
            return _as_bytes(library_codec(self).decode(np.frombuffer(data, self.encoded)))


class PackedBits(BufferFilter):
    """A byte that counts the padding, and then eight bools to a byte."""

    def encoded_size(self, size: int) -> int:
        return 1 + (size + 7) // 8

    def decode(self, data: Buffer, limit: int) -> Buffer:
        if not len(data):
            raise FormatError(f"{self.name} data is empty")
        return super().decode(data, limit)


class NumberCompressor(BytesToBytesCodec):
    """pcodec or zfp, which in Zarr 2 may follow filters."""

    def __init__(self, codec: ArrayToBytesCodec, chunk: Chunk) -> None:
        self.name, self.configuration = codec.name, codec.configuration
        self._codec, self._chunk = codec, chunk

    def encode(self, data: Buffer) -> Buffer:
        chunk = self._chunk
        return self._codec.encode(np.ndarray(chunk.shape, chunk.dtype, data), chunk)

    def decode(self, data: Buffer, limit: int) -> Buffer:
        return _as_bytes(self._codec.decode(data, self._chunk))


class VlenArray(Vlen):
    """Each element is a flat array of any length."""

    name = "vlen-array"

    def __init__(self, stored: np.dtype[Any]) -> None:
        self.configuration, self.stored = {"dtype": stored.str}, stored

    def encode(self, array: Array, chunk: Chunk) -> Buffer:
        return self._join([np.asarray(item, self.stored).tobytes() for item in array.flat])

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        native = self.stored.newbyteorder("=")
        items = [np.frombuffer(i, self.stored).astype(native) for i in self._split(data, chunk)]
        return objects(items).reshape(chunk.shape)


class Json(ArrayToBytesCodec):
    """Nested lists of the elements, followed by their NumPy type and their shape."""

    name = "json2"

    def __init__(self, encoding: str) -> None:
        self.configuration = {"encoding": encoding}

    def encode(self, array: Array, chunk: Chunk) -> Buffer:
        text = json.dumps([*np.atleast_1d(array).tolist(), "|O", chunk.shape])
        return text.encode(self.configuration["encoding"])

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        items = json.loads(bytes(data).decode(self.configuration["encoding"]))
        if not isinstance(items, list) or items[-1:] != [list(chunk.shape)]:
            raise FormatError(f"json2 data does not hold a chunk of shape {chunk.shape}")
        items = items[:-2]
        for length in chunk.shape[1:]:
            if not all(isinstance(row, list) and len(row) == length for row in items):
                raise FormatError(f"json2 data has a row that is not {length} long")
            items = [item for row in items for item in row]
        return objects(items).reshape(chunk.shape)


class Categories(ArrayToBytesCodec):
    """Strings as their places among some labels, counted from 1; any other is 0."""

    name = "categorize"

    def __init__(self, labels: list[str], codes: np.dtype[Any]) -> None:
        self.configuration = {"labels": labels, "astype": codes.str}
        self.labels, self.codes = ["", *labels], codes

    def encoded_size(self, chunk: Chunk) -> int:
        return math.prod(chunk.shape) * self.codes.itemsize

    def encode(self, array: Array, chunk: Chunk) -> Buffer:
        places = {label: place for place, label in enumerate(self.labels)}
        return np.array([places.get(item, 0) for item in array.flat], self.codes).tobytes()

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        codes = np.frombuffer(data, self.codes)
        if not 0 <= codes.min() <= codes.max() < len(self.labels):
            raise FormatError(f"categorize data has a code beyond its {len(self.labels)} labels")
        values: Array = np.array(self.labels, chunk.dtype)[codes]
        return values.reshape(chunk.shape)
