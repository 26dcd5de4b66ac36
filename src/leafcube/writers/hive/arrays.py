"""From the points of one leaf to its encoded arrays. Nothing here touches a store."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton, pool, shard
from leafcube.formats import vlen
from leafcube.formats.hive import leaf_documents
from leafcube.formats.hive.hashes import ContentHash
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.nodes import Document
from leafcube.tdigest.batch import compress_runs, sort_runs
from leafcube.writers.hive.points import CellPoints, Pairs, boundaries

DENSE_ARRAYS = {"morton": "uint64", "count": "int32"}
_PAIR_BYTES = 8
_LENGTH_BYTES = 8
"""A ragged cell is hashed after its length, so an empty one is this many zeros."""
_MOST_COUNTED = 2**31 - 1
_ZEROS = np.zeros(2**20, np.uint8)


class FieldPoints(NamedTuple):
    """One field of one leaf, before it is encoded."""

    points: CellPoints
    weight_kind: str
    delta: float | None
    """The compression of its digests, or None if the points are finished centroids."""


class EncodedArray(NamedTuple):
    document: Document
    shard: bytes
    content_hash: str


class _DigestChunk(NamedTuple):
    body: bytes
    lengths: NDArray[np.int64]
    """The bytes of each cell's digest."""
    centroids: Pairs
    counts: NDArray[np.int64]


@functools.lru_cache(maxsize=16)
def _metadata(build: Callable[[Orders, str], Document], orders: Orders, kind: str) -> ArrayMetadata:
    """Parse an array's document once for all leaves."""
    return ArrayMetadata(build(orders, kind))


def _digest_chunk(
    points: CellPoints, field: FieldPoints, orders: Orders, meta: ArrayMetadata
) -> _DigestChunk:
    offsets, centroids = boundaries(points.words), points.pairs
    ranks = morton.block_rank(points.words[offsets[:-1]], orders.chunk)[0]
    if field.delta is not None:
        sort_runs(centroids, offsets)
        centroids, offsets = compress_runs(centroids, offsets, field.delta)
    lengths, counts = np.zeros((2, orders.chunk_cells), np.int64)
    counts[ranks] = sizes = np.diff(offsets)
    lengths[ranks] = _PAIR_BYTES * sizes
    if field.weight_kind == "counts":
        counts[ranks] = np.add.reduceat(centroids[:, 1], offsets[:-1], dtype=np.float64)
    centroids = centroids.astype("<f4", copy=False)
    codecs = layout_of(meta).chain((orders.chunk_cells,)).bytes
    return _DigestChunk(codecs.encode(vlen.join(centroids, lengths)), lengths, centroids, counts)


def _packed(meta: ArrayMetadata, bodies: Mapping[int, bytes], orders: Orders) -> bytes:
    by_slot = {index % orders.leaf_chunks: body for index, body in bodies.items()}
    return shard.pack(meta, map(by_slot.get, range(orders.leaf_chunks)))


def _add_zeros(content: ContentHash, nbytes: int) -> None:
    for start in range(0, nbytes, _ZEROS.size):
        content.add_dense(_ZEROS[: nbytes - start])


def _hashing_gaps(
    content: ContentHash, chunks: Iterable[int], orders: Orders, cell_bytes: int
) -> Iterator[int]:
    """Yield ascending ``chunks`` of one leaf, hashing the absent ones around them as zeros."""
    chunk_bytes, hashed = orders.chunk_cells * cell_bytes, 0
    for index in chunks:
        slot = index % orders.leaf_chunks
        _add_zeros(content, (slot - hashed) * chunk_bytes)
        yield index
        hashed = slot + 1
    _add_zeros(content, (orders.leaf_chunks - hashed) * chunk_bytes)


def _digest_array(
    field: FieldPoints, orders: Orders, counts: dict[int, NDArray[np.int64]], threads: int
) -> EncodedArray:
    """Return a field's array, and add to the ``counts`` of each chunk that it has points in."""
    meta = _metadata(leaf_documents.digest_array, orders, field.weight_kind)
    parts = field.points.split(orders.chunk)
    chunks = pool.ordered(
        lambda part: _digest_chunk(part, field, orders, meta), parts.values(), threads=threads
    )
    bodies, content = {}, ContentHash()
    for index, chunk in zip(
        _hashing_gaps(content, parts, orders, _LENGTH_BYTES), chunks, strict=True
    ):
        bodies[index], counts[index] = chunk.body, counts.get(index, 0) + chunk.counts
        content.add_ragged(chunk.centroids, chunk.lengths)
    return EncodedArray(meta.document, _packed(meta, bodies, orders), content.hexdigest())


def _dense_array(
    name: str, counts: Mapping[int, NDArray[np.int64]], orders: Orders
) -> EncodedArray:
    """Return ``count`` or ``morton``. Both are 0 across the chunks that hold no point."""
    meta = _metadata(leaf_documents.cell_array, orders, DENSE_ARRAYS[name])
    chain, ranks = layout_of(meta).chain((orders.chunk_cells,)), np.arange(orders.chunk_cells)
    bodies, content = {}, ContentHash()
    for index in _hashing_gaps(content, sorted(counts), orders, meta.dtype.itemsize):
        if name == "morton":
            values = morton.from_nested(index * orders.chunk_cells + ranks, orders.cell)
        else:
            values = np.minimum(counts[index], _MOST_COUNTED).astype(np.int32)
        bodies[index] = chain.encode(values)
        content.add_dense(values)
    return EncodedArray(meta.document, _packed(meta, bodies, orders), content.hexdigest())


@functools.cache
def empty_array(orders: Orders, weight_kind: str) -> EncodedArray:
    """Return a field with no digest. moczarr needs every leaf of a hive to have every field."""
    content = ContentHash()
    _add_zeros(content, orders.leaf_cells * _LENGTH_BYTES)
    return EncodedArray(leaf_documents.digest_array(orders, weight_kind), b"", content.hexdigest())


def encode_arrays(
    fields: Mapping[str, FieldPoints], orders: Orders, threads: int
) -> tuple[dict[str, EncodedArray], NDArray[np.bool_]]:
    """Return a leaf's arrays by name, and for each of its cells whether any field has it."""
    counts: dict[int, NDArray[np.int64]] = {}
    arrays = {name: _digest_array(field, orders, counts, threads) for name, field in fields.items()}
    dense = pool.each(
        lambda name: _dense_array(name, counts, orders), DENSE_ARRAYS, threads=threads
    )
    observed = np.zeros((orders.leaf_chunks, orders.chunk_cells), bool)
    for index, in_chunk in counts.items():
        observed[index % orders.leaf_chunks] = in_chunk > 0
    return arrays | dict(zip(DENSE_ARRAYS, dense, strict=True)), observed.reshape(-1)
