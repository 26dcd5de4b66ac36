"""Stored elements to chunks and back.

zarr does this, except for chunks that are only the elements' bytes. Those are copied here, since
zarr's work per chunk would take longer than all the quantizing.
"""

import asyncio
import gzip
import itertools
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer import default_buffer_prototype
from zarr.codecs import BytesCodec
from zarr.storage import MemoryStore, StorePath

from leafcube import pool
from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array
from leafcube.store.zarr_stores import sync
from leafcube.tiles.indexing import Outer

R = TypeVar("R")
Slices = tuple[slice, ...]
Objects = dict[str, Buffer]
"""Stored objects, by their keys below some node."""

_FETCH_BYTES = 1 << 24
_ELEMENTS_PER_THREAD = 1 << 20


async def for_each(action: Callable[[str], Awaitable[R]], keys: Iterable[str]) -> list[R]:
    """Act on several keys at once. After a failure, start no more but let the others end."""
    waiting = list(enumerate(keys))[::-1]
    results: dict[int, R] = {}
    failures: list[Exception] = []

    async def work() -> None:
        while waiting and not failures:
            at, key = waiting.pop()
            try:
                results[at] = await action(key)
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(work() for _ in range(min(len(waiting), pool.WAITING_THREADS))))
    if failures:
        raise failures[0]
    return [results[at] for at in range(len(results))]


def _is_plain(metadata: Any) -> bool:
    """Say whether a chunk is just its elements as this machine holds them, in C order."""
    dtype = metadata.dtype.to_native_dtype()
    if not np.little_endian or dtype.kind not in "iuf" or not dtype.isnative:
        return False
    if metadata.zarr_format == 2:
        return not metadata.compressor and not metadata.filters and metadata.order == "C"
    codec, *others = metadata.codecs
    if others or type(codec) is not BytesCodec or not hasattr(metadata.chunk_grid, "chunk_shape"):
        return False
    return getattr(codec.endian, "value", codec.endian) != "big"


def _overlaps(metadata: Any, box: Slices) -> Iterator[tuple[str, Slices, Slices]]:
    """Yield each chunk that ``box`` touches: its key, and the overlap in it and in the box."""
    axes = []
    for span, length in zip(box, metadata.chunks, strict=True):
        axis = []
        for number in range(span.start // length, (span.stop - 1) // length + 1):
            origin = number * length
            start, stop = max(span.start, origin), min(span.stop, origin + length)
            in_chunk = slice(start - origin, stop - origin)
            axis.append((number, in_chunk, slice(start - span.start, stop - span.start)))
        axes.append(axis)
    for overlap in itertools.product(*axes):
        numbers, within_chunk, within_box = zip(*overlap, strict=True)
        yield metadata.encode_chunk_key(numbers), within_chunk, within_box


def encode_rows(metadata: Any, rows: slice, stored: Array) -> Objects:
    """Return the chunks of some rows, which start and end where chunks do; none that is all 0.

    The chunks may share the memory of ``stored``.
    """
    chunks: Objects = {}
    if not _is_plain(metadata):
        zarr.Array(zarr.AsyncArray(metadata, StorePath(MemoryStore(chunks))))[rows] = stored
        return chunks
    box = (rows, *(slice(0, length) for length in stored.shape[1:]))
    for key, within_chunk, within_box in _overlaps(metadata, box):
        chunk = stored[within_box]
        if chunk.shape != metadata.chunks:
            chunk = np.zeros(metadata.chunks, stored.dtype)
            chunk[within_chunk] = stored[within_box]
        data = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8)
        if data[:64].any() or data.max():
            chunks[key] = default_buffer_prototype().buffer.from_array_like(data)
    return chunks


def _read_box(array: "zarr.Array[Any]", box: Slices) -> Array:
    """Return ``array[box]``, for slices that are not empty and have no step."""
    metadata = array.metadata
    strict = not getattr(getattr(array, "config", None), "read_missing_chunks", True)
    if strict or not box or not _is_plain(metadata):
        return np.asarray(array[box])
    shape, dtype = array.chunks, array.dtype
    out = np.empty([span.stop - span.start for span in box], dtype)
    chunk_bytes = math.prod(shape) * dtype.itemsize

    def place(found: list[tuple[tuple[str, Slices, Slices], Buffer | None]]) -> None:
        for (key, within_chunk, within_box), chunk in found:
            if chunk is None:
                out[within_box] = 0 if array.fill_value is None else array.fill_value
            elif len(chunk) == chunk_bytes:
                out[within_box] = chunk.as_numpy_array().view(dtype).reshape(shape)[within_chunk]
            else:
                raise ValueError(f"{key} has {len(chunk)} bytes, not {chunk_bytes}")

    overlaps, per_batch = _overlaps(metadata, box), min(4096, _FETCH_BYTES // chunk_bytes)
    while batch := list(itertools.islice(overlaps, max(8, per_batch))):
        keys = [key for key, _, _ in batch]
        fetched = sync(for_each(lambda key: (array.store_path / key).get(), keys))
        found = list(zip(batch, fetched, strict=True))
        spans = pool.spans(len(found), math.ceil(_ELEMENTS_PER_THREAD / math.prod(shape)))
        pool.each(place, [found[start:stop] for start, stop in spans])
    return out


def _ascending(places: range) -> slice:
    first, last = sorted((places[0], places[-1]))
    return slice(first, last + 1, abs(places.step) if len(places) > 1 else 1)


def read_stored(attributes: Attributes, chosen: Outer) -> Array:
    """Return the stored elements at the chosen places, with no axis removed."""
    array = attributes.array
    if chosen.size == 0:
        return np.empty(chosen.shape, array.dtype)
    index = tuple(_ascending(axis) if isinstance(axis, range) else axis for axis in chosen.axes)
    try:
        box = tuple(span for span in index if isinstance(span, slice) and span.step == 1)
        basic = len(box) == len(index)
        stored = _read_box(array, box) if basic else np.asarray(array.oindex[index])
    except Exception as error:  # each codec has its own way to refuse a chunk
        if isinstance(error, OSError | MemoryError) and not isinstance(error, gzip.BadGzipFile):
            raise
        raise attributes.damaged(f"a chunk cannot be decoded: {error}") from error
    backward = [at for at, axis in enumerate(chosen.axes) if getattr(axis, "step", 1) < 0]
    return np.flip(stored, tuple(backward)) if backward else stored
