"""Encoding the arrays of leaves, columns and overviews. Nothing here touches a store."""

import functools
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
_ZEROS = np.zeros(2**20, np.uint8)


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

    def __init__(self, document: Document, *, has_checksums: bool = True) -> None:
        self.meta, self.has_checksums = ArrayMetadata(document), has_checksums
        self.is_ragged = document["data_type"] == leaf_documents.RAGGED_TYPE
        (cells,), outer = document["shape"], document["codecs"][0]
        self.is_sharded = outer["name"] == "sharding_indexed"
        self.chunk_cells: int = (
            outer["configuration"]["chunk_shape"][0] if self.is_sharded else cells
        )
        self.chunks: int = cells // self.chunk_cells
        self.chain = layout_of(self.meta).chain((self.chunk_cells,))

    def dense(self, values: NDArray[Any]) -> Chunk:
        if values.dtype != self.meta.dtype:  # format 1 counts in int32
            values = np.minimum(values, np.iinfo(self.meta.dtype).max).astype(self.meta.dtype)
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
        nbytes = absent * form.chunk_cells * cell_bytes
        for start in range(0, nbytes, _ZEROS.size):
            self._hash.add_dense(_ZEROS[: nbytes - start])
        self._bodies += [None] * absent

    def add(self, slot: int, chunk: Chunk) -> None:
        self._skip_to(slot)
        self._bodies.append(chunk.body)
        self._hash.add_dense(chunk.content)

    def finish(self) -> EncodedArray:
        self._skip_to(self._form.chunks)
        meta, bodies, self._bodies = self._form.meta, self._bodies, []
        document = meta.document
        if self._form.has_checksums:
            own = {checksums.CRC_KEY: checksums.spell_chunk_checksums(bodies)}
            document = document | {"attributes": document["attributes"] | {checksums.OWN_KEY: own}}
        data = shard.pack(meta, bodies) if self._form.is_sharded else bytes(bodies[0] or b"")
        return EncodedArray(nodes.dumped(document), data, self._hash.hexdigest())
