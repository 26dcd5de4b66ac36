"""Checks that read all of an array: its shard indexes, its chunks and its content hash."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from leafcube import pool
from leafcube.errors import FormatError, NoListingError
from leafcube.formats.hive.hashes import ContentHash
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES
from leafcube.formats.zarr.layout import Shape
from leafcube.readers.zarr.array import ZarrArray
from leafcube.readers.zarr.checksums import Checksums
from leafcube.readers.zarr.shards import StoredChunks, keys_under
from leafcube.store import Store

_BATCH_BYTES = 2**24
_OBJECTS_AT_ONCE = 1024
"""A grid with more objects than this is listed if it can be, since most may be absent."""


def _object_indices(store: Store, meta: ArrayMetadata, *, listing: bool) -> Iterator[Shape]:
    counts = [axis.count for axis in layout_of(meta).grid]
    total = math.prod(counts)
    if listing and total > _OBJECTS_AT_ONCE:
        with contextlib.suppress(NoListingError):
            keys = list(keys_under(store, "", len(counts)))
            found = {tuple(map(int, re.findall("[0-9]+", key))): key for key in keys}
            stored = set(keys)
            for index in sorted(found):
                inside = len(index) == len(counts) and all(map(int.__lt__, index, counts))
                if inside and meta.chunk_key(index) in stored:
                    yield index
            return
    for number in range(total):
        yield tuple(number // math.prod(counts[i + 1 :]) % n for i, n in enumerate(counts))


def _check_object(
    store: Store, meta: ArrayMetadata, checksums: Checksums | None, index: Shape
) -> list[FormatError | None]:
    layout = layout_of(meta)
    try:
        chain = layout.chain(meta.inner_shape or layout.object_shape(index))
        chunks = StoredChunks(store, meta, index)
        sizes = chunks.sizes() if chunks.exists else np.empty(0, np.int64)
    except FormatError as error:
        return [error]

    def verdict(position: int, body: memoryview | None) -> FormatError | None:
        if position in failed:
            return failed[position]
        try:
            chain.decode(body or b"")
        except FormatError as error:
            return FormatError(f"{chunks.label(position)}: {error}")
        return None

    present = np.flatnonzero(sizes >= 0)
    batches = np.cumsum(sizes[present]) // _BATCH_BYTES
    verdicts: list[FormatError | None] = []
    failed: dict[int, FormatError] = {}
    if checksums is not None:
        lost = np.setdiff1d(np.flatnonzero(checksums.within(chunks)), present).tolist()
        errors = [error for _, error in checksums.failures(chunks, lost, [None] * len(lost))]
        verdicts += errors if chunks.exists else errors[:1]
    for batch in np.split(present, np.flatnonzero(np.diff(batches)) + 1):
        positions = batch.tolist()
        try:
            bodies = chunks.fetch(positions)
        except FormatError as error:
            verdicts.append(error)
        else:
            failed.update(checksums.failures(chunks, positions, bodies) if checksums else ())
            verdicts += pool.each(lambda pair: verdict(*pair), zip(positions, bodies, strict=True))
    return verdicts


def check_chunks(store: Store, meta: ArrayMetadata) -> Iterator[FormatError | None]:
    """Decode every stored chunk; yield None for a sound one, and the error for any damage."""
    try:
        checksums = Checksums.of(meta, store.name)
    except FormatError as error:
        yield error
        checksums = None
    check = functools.partial(_check_object, store, meta, checksums)
    indices = _object_indices(store, meta, listing=checksums is None)
    while some := list(itertools.islice(indices, _OBJECTS_AT_ONCE)):
        for verdicts in pool.each(check, some, waits=store.waits):
            yield from verdicts


def _slabs(shape: Shape, itemsize: int, unit: int) -> Iterator[tuple[int | slice, ...]]:
    """Yield selections that cover ``shape`` in C order: whole rows of chunks, if those fit."""
    row_bytes = math.prod(shape[1:]) * itemsize
    if not shape or not row_bytes:
        yield ()
    elif row_bytes > MAX_CHUNK_BYTES:
        yield from ((i, *rest) for i in range(shape[0]) for rest in _slabs(shape[1:], itemsize, 1))
    else:
        rows = unit * max(_BATCH_BYTES // (unit * row_bytes), 1)
        rows = min(rows, MAX_CHUNK_BYTES // row_bytes)
        yield from ((slice(first, first + rows),) for first in range(0, shape[0], rows))


def content_hash(store: Store, meta: ArrayMetadata) -> str:
    """Return the hash that a leaf's stamp records for this array."""
    array, digest = ZarrArray(store, meta, None, MAX_CHUNK_BYTES), ContentHash()
    ragged = meta.dtype.hasobject
    # A ragged cell's size is unknown until it is read; a kilobyte is a full one.
    itemsize = 1024 if ragged else meta.dtype.itemsize
    for selection in _slabs(meta.shape, itemsize, (meta.inner_shape or (1,))[0]):
        values = array[*selection, ...]
        if ragged:
            cells = values.ravel().tolist()
            cells = cells if meta.dtype.kind == "O" else [text.encode() for text in cells]
            digest.add_ragged(b"".join(cells), np.fromiter(map(len, cells), np.int64, len(cells)))
        else:
            digest.add_dense(values)
    return digest.hexdigest()
