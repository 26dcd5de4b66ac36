"""The sharding codec and its index."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.chain import Chain
from leafcube.formats.zarr.codecs import ArrayToBytesCodec, Chunk, Codec
from leafcube.formats.zarr.data_types import DataType
from leafcube.formats.zarr.definitions import Configuration, built_in
from leafcube.formats.zarr.problems import Problem, show

ABSENT_SLOT = 2**64 - 1
_UINT64 = DataType._read("uint64", (), [])


@built_in("sharding_indexed")
class Sharding(ArrayToBytesCodec):
    def configure(self, config: Configuration) -> None:
        self.chunk_shape: tuple[int, ...] = config.integers("chunk_shape", 1)
        self.codecs = config.fields("codecs", Codec)
        self.index_codecs = config.fields("index_codecs", Codec)
        self.index_at_end = config.choice("index_location", ("start", "end"), "end") == "end"

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        for i, codec in enumerate(self.index_codecs):
            if codec.kind is not None and not codec.fixed_size:
                message = f"an index must have a fixed size, and {codec.name} does not give one"
                yield Problem(("index_codecs", i), message)
        if chunk.rank not in (None, len(self.chunk_shape)):
            message = f"has {len(self.chunk_shape)} axes, and the shard has {chunk.rank}"
            yield Problem(("chunk_shape",), message)
            return
        for axis, lengths in enumerate(chunk.lengths or ()):
            inner = self.chunk_shape[axis]
            if undivided := [length for length in lengths or () if length % inner]:
                message = f"{show(inner)} does not divide the shard's length {show(min(undivided))}"
                yield Problem(("chunk_shape", axis), message)

    def pipelines(self, chunk: Chunk) -> Mapping[str, tuple[Sequence[Codec], Chunk]]:
        inner: Any = None
        counts: Any = None
        if chunk.rank in (None, len(self.chunk_shape)):
            inner = [frozenset([length]) for length in self.chunk_shape]
            counts = [
                None
                if not axis or any(n % step for n in axis)
                else frozenset(n // step for n in axis)
                for axis, step in zip(
                    chunk.lengths or [None] * len(inner), self.chunk_shape, strict=True
                )
            ] + [frozenset([2])]
        return {
            "codecs": (self.codecs, Chunk(inner, chunk.data_type)),
            "index_codecs": (self.index_codecs, Chunk(counts, _UINT64)),
        }


class ShardIndex:
    """The index of shards that have ``shape``, in the axes that the codec is handed."""

    def __init__(self, codec: Sharding, shape: Sequence[int]) -> None:
        self.counts = tuple(n // step for n, step in zip(shape, codec.chunk_shape, strict=True))
        self.slots = math.prod(self.counts)
        self.at_end = codec.index_at_end
        self._chain = Chain(codec.index_codecs, Chunk([*self.counts, 2], _UINT64))
        size = self._chain.bytes.encoded_size
        if size is None:
            raise FormatError("the index codecs do not tell the size of their output")
        self.size: int = size

    @property
    def is_reordered(self) -> bool:
        """Whether the entries may be stored in another order than that of the slots."""
        return bool(self._chain.filters)

    def decode(self, data: Buffer) -> NDArray[np.uint64]:
        """Return (offset, nbytes) for each slot; both are ``ABSENT_SLOT`` for an absent one."""
        if len(data) != self.size:
            raise FormatError(f"the shard index takes {self.size} bytes, and {len(data)} are there")
        try:
            entries = self._chain.decode(data).reshape(-1, 2)
        except FormatError as error:
            raise FormatError(f"the shard index is damaged: {error}") from None
        offsets, sizes = entries.T
        absent = offsets == ABSENT_SLOT
        bad = (absent != (sizes == ABSENT_SLOT)) | (~absent & (sizes > ~offsets))
        if bad.any():
            slot = int(bad.argmax())
            raise FormatError(
                f"the shard index is damaged: slot {slot} has offset {offsets[slot]} "
                f"and length {sizes[slot]}"
            )
        return entries

    def extents(self, data: Buffer, shard_size: int | None) -> NDArray[np.int64]:
        """Like :meth:`decode`, with -1 for absent, and each extent checked against the shard."""
        entries = self.decode(data)
        first = 0 if self.at_end else self.size
        end = 2**62 if shard_size is None else shard_size - (self.size if self.at_end else 0)
        offsets, sizes = entries.T
        bad = (offsets != ABSENT_SLOT) & ((offsets < first) | (offsets + sizes > end))
        if bad.any():
            slot = int(bad.argmax())
            start, stop = int(offsets[slot]), int(offsets[slot] + sizes[slot])
            inside = stop <= (end if shard_size is None else shard_size)
            shard = "the shard" if shard_size is None else f"the shard of {shard_size} bytes"
            fault = f"overlap the index of {shard}" if inside else f"reach past the end of {shard}"
            raise FormatError(f"slot {slot}: bytes {start}..{stop} {fault}")
        return entries.astype(np.int64)

    def pack(self, bodies: Sequence[Buffer | None]) -> bytes:
        """Return a whole shard, or nothing if no slot has a body."""
        present = [slot for slot, body in enumerate(bodies) if body is not None]
        if not present:
            return b""
        parts = [body for body in bodies if body is not None]
        sizes = np.array([len(part) for part in parts], np.uint64)
        entries = np.full((self.slots, 2), ABSENT_SLOT, np.uint64)
        entries[present, 0] = np.cumsum(sizes) - sizes + (0 if self.at_end else self.size)
        entries[present, 1] = sizes
        index = self._chain.encode(entries.reshape(*self.counts, 2))
        return b"".join([*parts, index] if self.at_end else [index, *parts])
