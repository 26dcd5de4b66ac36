"""Encoding the arrays of leaves, columns and overviews. Nothing here touches a store."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import shard
from leafcube.formats import vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.hive import checksums, leaf_documents
from leafcube.formats.hive.hashes import ContentHash, framed
from leafcube.formats.zarr import nodes
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.nodes import Document

_WORD_BYTES = 8
"""The size of a ragged row, and of the length that precedes a ragged cell when it is hashed."""


class EncodedArray(NamedTuple):
    document: bytes
    shard: bytes
    """The array's one object, or empty if it has no chunk."""
    content_hash: str

    def objects(self, path: str) -> dict[str, bytes]:
        """Return what to store for the array at ``path``, by key."""
        data = {f"{path}/c/0": self.shard} if self.shard else {}
        return {f"{path}/{nodes.DOCUMENT}": self.document} | data


class Chunk(NamedTuple):
    body: Buffer | None
    content: NDArray[Any]
    """The part of the array's hash that this chunk gives."""


class ArrayFormat:
    """How an array is stored, given a `leaf_documents.dense_array` or `ragged_array`."""

    def __init__(self, document: Document) -> None:
        self.meta = ArrayMetadata(document)
        self.is_ragged = document["data_type"] == leaf_documents.RAGGED_TYPE
        (cells,), outer = document["shape"], document["codecs"][0]
        self.is_sharded = outer["name"] == "sharding_indexed"
        self.chunk_cells: int = (
            outer["configuration"]["chunk_shape"][0] if self.is_sharded else cells
        )
        self.chunks: int = cells // self.chunk_cells
        self.chain = layout_of(self.meta).chain((self.chunk_cells,))

    def dense(self, values: NDArray[Any]) -> Chunk:
        return Chunk(self.chain.encode(values), values)

    def ragged(
        self, rows: NDArray[Any], sizes: NDArray[np.int64], body: Buffer | None = None
    ) -> Chunk:
        """Return the chunk whose cells have ``sizes`` rows each. Give ``body`` if it is known."""
        rows = np.ascontiguousarray(rows, rows.dtype.newbyteorder("<"))
        lengths = sizes * _WORD_BYTES
        if body is None and rows.size:
            body = self.chain.bytes.encode(vlen.join(rows, lengths))
        return Chunk(body, framed(rows, lengths))

    def encode_whole(
        self, values: NDArray[Any], sizes: NDArray[np.int64] | None = None
    ) -> EncodedArray:
        """Encode a value for each cell, or the rows of cells that have ``sizes`` rows each."""
        builder, start = ArrayBuilder(self), 0
        for slot, part in enumerate(np.split(values if sizes is None else sizes, self.chunks)):
            if sizes is None:
                builder.add(slot, self.dense(part))
            else:
                builder.add(slot, self.ragged(values[start : (start := start + part.sum())], part))
        return builder.finish()

    def pack(self, bodies: Sequence[Buffer | None], content_hash: str) -> EncodedArray:
        """Return the array that has these encoded chunks, one for each slot."""
        own = {checksums.OWN_KEY: {checksums.CRC_KEY: checksums.spell_chunk_checksums(bodies)}}
        document = self.meta.document | {"attributes": self.meta.document["attributes"] | own}
        data = shard.pack(self.meta, bodies) if self.is_sharded else bytes(bodies[0] or b"")
        return EncodedArray(nodes.dumped(document), data, content_hash)

    @functools.cached_property
    def empty(self) -> EncodedArray:
        return ArrayBuilder(self).finish()


class ArrayBuilder:
    """Takes an array's chunks in ascending order. Those left out are empty, or all 0."""

    def __init__(self, form: ArrayFormat) -> None:
        self._form, self._hash = form, ContentHash()
        self._bodies: list[Buffer | None] = []

    def _skip_to(self, slot: int) -> None:
        form, absent = self._form, slot - len(self._bodies)
        cell_bytes = _WORD_BYTES if form.is_ragged else form.meta.dtype.itemsize
        self._hash.add_zeros(absent * form.chunk_cells * cell_bytes)
        self._bodies += [None] * absent

    def add(self, slot: int, chunk: Chunk) -> None:
        self._skip_to(slot)
        self._bodies.append(chunk.body)
        self._hash.add_dense(chunk.content)

    def finish(self) -> EncodedArray:
        self._skip_to(self._form.chunks)
        bodies, self._bodies = self._bodies, []
        return self._form.pack(bodies, self._hash.hexdigest())
