"""Codecs bound to one shape of chunk, ready to run in either direction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.array_codecs import BytesCodec
from leafcube.formats.zarr.byte_codecs import Compressor
from leafcube.formats.zarr.codecs import (
    ArrayToArrayCodec,
    ArrayToBytesCodec,
    BytesToBytesCodec,
    Chunk,
    Codec,
)
from leafcube.tiles import libzstd

MAX_CHUNK_BYTES = 2**30
"""The default limit on what one chunk may decode to."""
_LIBRARY_ERRORS = (ValueError, TypeError, RuntimeError, OverflowError)


def loose_bound(size: int) -> int:
    """Return more bytes than any sane compressor makes of ``size``."""
    return 2 * size + 4096


def _failure(codec: Codec, error: Exception) -> FormatError:
    return error if isinstance(error, FormatError) else FormatError(f"{codec.name}: {error}")


class ByteChain:
    """Bytes-to-bytes codecs over input of exactly ``size`` bytes, or else at most ``limit``."""

    def __init__(self, codecs: Sequence[BytesToBytesCodec], size: int | None, limit: int) -> None:
        self.codecs = tuple(codecs)
        self.size = size
        self._undo: list[tuple[BytesToBytesCodec, int]] = []
        limit = limit if size is None else size
        for codec in codecs:
            self._undo.insert(0, (codec, limit))
            size = None if size is None else codec.encoded_size(size)
            limit = loose_bound(limit) if size is None else size
        self.encoded_size: int | None = size
        self.encoded_limit: int = limit

    def decode(self, data: Buffer) -> Buffer:
        for codec, limit in self._undo:
            try:
                data = codec.decode(data, limit)
            except _LIBRARY_ERRORS as error:
                raise _failure(codec, error) from None
        if len(data) != self.size and self.size is not None:
            raise FormatError(f"it decodes to {len(data)} bytes where {self.size} are expected")
        return data

    def encode(self, data: Buffer) -> bytes:
        for codec in self.codecs:
            data = codec.encode(data)
        return bytes(data)


class Chain:
    """A sound pipeline for chunks like ``chunk``. The caller adds the object's name to errors."""

    def __init__(self, codecs: Sequence[Codec], chunk: Chunk, limit: int = MAX_CHUNK_BYTES) -> None:
        self.shape, self.dtype = chunk.shape, chunk.dtype
        self.filters: list[tuple[ArrayToArrayCodec, Chunk]] = []
        self.nbytes = 0
        """The most that a decoded chunk takes at any stage, not counting variable-length data."""
        for codec in codecs:
            self.nbytes = max(self.nbytes, math.prod(chunk.shape) * chunk.dtype.itemsize)
            if isinstance(codec, ArrayToBytesCodec):
                self.serializer, self.serialized = codec, chunk
                break
            assert isinstance(codec, ArrayToArrayCodec)
            self.filters.append((codec, chunk))
            chunk = codec.hands_on(chunk)
        self._limit = limit
        after = [codec for codec in codecs if isinstance(codec, BytesToBytesCodec)]
        if chunk.dtype.kind not in "OT":
            limit = min(limit, loose_bound(self.nbytes) + 2**20)
        self.bytes = ByteChain(after, self.serializer.encoded_size(chunk), limit)
        """Only the bytes-to-bytes codecs."""
        self.is_verbatim = (
            not self.filters
            and self.nbytes <= self._limit
            and isinstance(self.serializer, BytesCodec)
            and self.serializer.is_verbatim(chunk)
        )
        self.around_zstd: ByteChain | None = None
        """Where zstd compresses the very bytes of a chunk in memory: the codecs that follow it."""
        first = after[0] if after and self.is_verbatim and self.nbytes else None
        if isinstance(first, Compressor) and first.library == "zstd":
            self.around_zstd = ByteChain(after[1:], None, loose_bound(self.nbytes))

    def decode(self, data: Buffer) -> NDArray[Any]:
        """Return the chunk. It may be read-only, strided, or a view of ``data``."""
        if self.is_verbatim:
            return np.ndarray(self.shape, self.dtype, self.bytes.decode(data))
        if self.nbytes > self._limit:
            raise FormatError(
                f"a chunk of shape {self.shape} takes more than the {self._limit} bytes allowed; "
                "raise max_chunk_bytes to read it"
            )
        data = self.bytes.decode(data)
        try:
            array = np.asarray(self.serializer.decode(data, self.serialized), self.serialized.dtype)
        except _LIBRARY_ERRORS as error:
            raise _failure(self.serializer, error) from None
        for codec, chunk in reversed(self.filters):
            try:
                array = np.asarray(codec.decode(array, chunk), chunk.dtype)
            except _LIBRARY_ERRORS as error:
                raise _failure(codec, error) from None
        if array.shape != self.shape:
            raise FormatError(f"it decodes to shape {array.shape} where {self.shape} is expected")
        return array

    def decode_new(self, data: Buffer) -> NDArray[Any]:
        """Return the chunk as a new C-ordered array."""
        if self.around_zstd is not None and (decoder := libzstd.decoder()):
            chunk = np.empty(self.shape, self.dtype)
            if decoder.fills(chunk, self.around_zstd.decode(data)):
                return chunk
        return np.array(self.decode(data), order="C")

    def decode_flat(self, data: Buffer) -> memoryview | NDArray[Any]:
        """Return a chunk in C order: as bytes, or as a flat array if it holds objects."""
        if self.is_verbatim:
            return memoryview(self.bytes.decode(data))
        flat = self.decode(data).ravel()
        return flat if flat.dtype.hasobject else flat.view(np.uint8).data

    def encode(self, array: NDArray[Any]) -> bytes:
        """Return the stored form of a chunk that has this chain's shape and type."""
        if self.around_zstd and array.flags.c_contiguous and array.dtype == self.dtype:
            return self.bytes.encode(array.reshape(-1).view(np.uint8).data)  # with no copy
        for codec, chunk in self.filters:
            try:
                array = codec.encode(array, chunk)
            except ValueError as error:
                raise ValueError(f"{codec.name}: {error}") from None
        return self.bytes.encode(self.serializer.encode(array, self.serialized))
