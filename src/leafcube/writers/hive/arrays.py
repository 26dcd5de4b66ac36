"""The arrays of a leaf, put together a chunk at a time. Nothing here touches a store."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import shard
from leafcube.formats import vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.hive import checksums, leaf_documents
from leafcube.formats.hive.hashes import ContentHash, framed
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.zarr import nodes
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.writers.hive.points import Counts
from leafcube.writers.hive.root import Field

_LENGTH_BYTES = 8
"""A ragged cell is hashed after its length, so an empty one is this many zeros."""
_ZEROS = np.zeros(2**20, np.uint8)


class EncodedArray(NamedTuple):
    document: bytes
    shard: bytes
    """Empty if the array has no chunk."""
    content_hash: str


class Chunk(NamedTuple):
    body: Buffer
    content: NDArray[Any]
    """What the array's hash takes of it."""


class ArrayFormat:
    """How one array is stored, in every leaf of a hive."""

    def __init__(self, orders: Orders, revision: int, data_type: str, attributes: Any) -> None:
        cells, inner = orders.leaf_cells, orders.chunk_cells
        self.is_ragged = data_type == leaf_documents.RAGGED_TYPE
        if revision == 1:
            document = nodes.array({"cells": cells}, data_type, [cells], [inner])
            document["attributes"] = attributes
        elif self.is_ragged:
            document = leaf_documents.ragged_array(cells, inner, attributes)
        else:
            document = leaf_documents.dense_array(cells, inner, data_type)
        self.orders, self.has_checksums = orders, revision > 1
        self.meta = ArrayMetadata(document)
        self.chain = layout_of(self.meta).chain((inner,))

    def dense(self, values: NDArray[Any]) -> Chunk:
        if values.dtype != self.meta.dtype:  # format 1 counts in int32
            values = np.minimum(values, np.iinfo(self.meta.dtype).max).astype(self.meta.dtype)
        return Chunk(self.chain.encode(values), values)

    def ragged(self, rows: NDArray[Any], sizes: Counts, body: Buffer | None = None) -> Chunk:
        """Return the chunk whose cells have so many ``rows`` each; ``body``, if it is known."""
        rows = np.ascontiguousarray(rows, rows.dtype.newbyteorder("<"))
        lengths = sizes * 8  # a pair and a time word are both as long
        if body is None:
            body = self.chain.bytes.encode(vlen.join(rows, lengths))
        return Chunk(body, framed(rows, lengths))

    @functools.cached_property
    def empty(self) -> EncodedArray:
        return ArrayBuilder(self).finish()


class ArrayBuilder:
    """Takes an array's chunks in ascending order."""

    def __init__(self, form: ArrayFormat) -> None:
        self._form, self._hash = form, ContentHash()
        self._bodies: list[Buffer | None] = []

    def _skip_to(self, slot: int) -> None:
        form, absent = self._form, slot - len(self._bodies)
        cell_bytes = _LENGTH_BYTES if form.is_ragged else form.meta.dtype.itemsize
        nbytes = absent * form.orders.chunk_cells * cell_bytes
        for start in range(0, nbytes, _ZEROS.size):
            self._hash.add_dense(_ZEROS[: nbytes - start])
        self._bodies += [None] * absent

    def add(self, slot: int, chunk: Chunk) -> None:
        self._skip_to(slot)
        self._bodies.append(chunk.body)
        self._hash.add_dense(chunk.content)

    def finish(self) -> EncodedArray:
        self._skip_to(self._form.orders.leaf_chunks)
        meta, bodies, self._bodies = self._form.meta, self._bodies, []
        document = meta.document
        if self._form.has_checksums:
            own = {checksums.CRC_KEY: checksums.spell_chunk_checksums(bodies)}
            document = document | {"attributes": document["attributes"] | {checksums.OWN_KEY: own}}
        return EncodedArray(
            nodes.dumped(document), shard.pack(meta, bodies), self._hash.hexdigest()
        )


@functools.lru_cache(maxsize=16)
def dense_format(orders: Orders, revision: int, name: str) -> ArrayFormat:
    """Return the format of ``morton`` or ``count``."""
    data_type = "uint64" if name == "morton" else "int32" if revision == 1 else "int64"
    return ArrayFormat(orders, revision, data_type, {})


@functools.lru_cache(maxsize=64)
def field_formats(orders: Orders, revision: int, field: Field) -> dict[str, ArrayFormat]:
    """Return the formats of a field's digests and then of its times, by their arrays' names."""
    digests = leaf_documents.digest_attributes(field.weight_kind, field.times, field.datum)
    return {
        name: ArrayFormat(orders, revision, leaf_documents.RAGGED_TYPE, attributes)
        for name, attributes in zip(
            field.arrays, (digests, leaf_documents.TIMES_ATTRIBUTES), strict=False
        )
    }
