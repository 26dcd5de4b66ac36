"""Zarr v3 arrays, read like NumPy's."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from leafcube import pool
from leafcube._checks import integer
from leafcube.formats.zarr.arguments import grid_index
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES
from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Shape
from leafcube.formats.zarr.read_plan import Ranges, plan_read, scattered, within_one_chunk
from leafcube.readers.zarr.gather import Gatherer
from leafcube.readers.zarr.shards import read_metadata
from leafcube.store import StorageOptions, Store, StoreLike, open_store
from leafcube.tiles.indexing import select

__all__ = ["ZarrArray", "open_array"]

_CACHE_LINE = 64
_ALIGNED_FROM_BYTES = 2**20


def _empty(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _ALIGNED_FROM_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    # A chunk's short rows then fill whole cache lines, instead of sharing each with a neighbour.
    memory = np.empty(nbytes + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def _chunk_range(axis: Axis, chunk: int, extent: int) -> range:
    start, length = axis.span(chunk)
    return range(start, min(start + length, extent))


class ZarrArray:
    """A read-only Zarr v3 array; :func:`open_array` makes one.

    Index it as a NumPy array. It pickles as its address, and threads may share it.

    Attributes
    ----------
    shape, dtype, ndim, size, nbytes, fill_value
        As in NumPy. Values come in native byte order, strings as ``StringDType``, and byte
        strings as objects.
    attrs, metadata
        The document's attributes, and the whole :class:`~leafcube.metadata.ArrayMetadata`.
    """

    def __init__(self, store: Store, meta: ArrayMetadata, threads: int | None, limit: int) -> None:
        self.metadata = meta
        self.shape, self.dtype, self.fill_value = meta.shape, meta.dtype, meta.fill_value
        self.attrs = meta.attributes
        self.ndim, self.size = len(meta.shape), math.prod(meta.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self._name = store.name
        self._layout = layout_of(meta)
        self._gatherer = Gatherer(store, meta, threads, limit)
        regular = zip(meta.shape, meta.inner_shape or (), meta.chunk_shape or (), strict=False)
        self._axes = [(extent, inner, outer // inner) for extent, inner, outer in regular]
        self._whole_chunk = tuple(slice(0, length) for length in meta.inner_shape or ())

    def __repr__(self) -> str:
        return f"<ZarrArray {self.dtype} {self.shape} at {self._name}>"

    def _lengths(self, axes: Sequence[Axis]) -> tuple[tuple[int, ...], ...]:
        return tuple(
            tuple(len(_chunk_range(axis, i, extent)) for i in range(axis.count)) or (0,)
            for axis, extent in zip(axes, self.shape, strict=True)
        )

    @property
    def chunks(self) -> tuple[Any, ...]:
        """The shape of an innermost chunk; where it varies, each axis's lengths, as in dask."""
        return self.metadata.inner_shape or self._lengths(self._layout.inner_grid)

    @property
    def shards(self) -> tuple[Any, ...] | None:
        """The shape of a stored shard, spelled like ``chunks``; None without sharding."""
        if not self._layout.levels:
            return None
        return self.metadata.chunk_shape or self._lengths(self._layout.grid)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a stored array cannot be read without making a copy")
        return np.asarray(self[...], dtype)

    def _read(self, boxes: Sequence[Sequence[Ranges]], shape: Sequence[int]) -> NDArray[Any]:
        """Return an array of ``shape`` that holds the boxes back to back."""
        out = _empty(shape, self.dtype)
        if out.size:
            self._gatherer.gather(plan_read(self._layout, boxes), out)
        return out

    def _read_within(self, index: Shape, position: int, inside: tuple[Any, ...]) -> Any:
        shape = self.metadata.inner_shape or ()
        chunk = self._gatherer.chunk(index, position, shape)
        if not chunk.ndim:
            lengths = [item.stop - item.start for item in inside if isinstance(item, slice)]
            chunk, inside = np.broadcast_to(chunk, lengths), ()
        elif inside == self._whole_chunk:
            return chunk
        values = chunk[inside]
        return values.copy() if isinstance(values, np.ndarray | np.void) else values

    def __getitem__(self, selection: Any) -> Any:
        """Read what NumPy would select, from only the chunks that it crosses."""
        items = selection if type(selection) is tuple else (selection,)
        if len(items) == len(self._axes) > 0 and (found := within_one_chunk(items, self._axes)):
            return self._read_within(*found)
        (origin, counts, steps), taken = select(selection, self.shape)
        ranges: list[Ranges] = [
            (range(start, start + count * step, step),)
            for start, count, step in zip(origin, counts, steps, strict=True)
        ]
        if np.ndarray in map(type, taken):
            taken = self._narrow(ranges, taken)
            counts = tuple(sum(map(len, parts)) for parts in ranges)
        return self._read([ranges], counts)[taken]

    def _narrow(self, ranges: list[Ranges], taken: tuple[Any, ...]) -> tuple[Any, ...]:
        """Leave the chunks between scattered indices out of ``ranges``, and renumber those."""
        items, axis = list(taken), 0
        on_axes = [
            item is not None and item is not ... and np.asarray(item).dtype != bool
            for item in items
        ]
        for i, item in enumerate(items):
            if on_axes[i] and isinstance(item, np.ndarray) and item.size:
                elements = item + ranges[axis][0].start
                ranges[axis], items[i] = scattered(self._layout.inner_grid[axis], elements)
            axis += self.ndim - sum(on_axes) if item is ... else on_axes[i]
        return tuple(items)

    def read_tiles(self, origins: ArrayLike, shape: Sequence[int]) -> NDArray[Any]:
        """Read equal tiles in one batch, as an array of shape ``(len(origins), *shape)``.

        ``origins`` has a row of first elements for each tile. A chunk is fetched and decoded once,
        however many tiles it serves. A tile that leaves the array is an ``IndexError``.
        """
        lengths = [integer("a length of shape", length, 0) for length in shape]
        corners = np.asarray(origins)
        if len(lengths) != self.ndim:
            raise ValueError(f"shape must have {self.ndim} lengths, got {tuple(lengths)}")
        if corners.shape != (0,) and (corners.ndim != 2 or corners.shape[1] != self.ndim):
            raise ValueError(f"origins must have shape (n, {self.ndim}), got {corners.shape}")
        if corners.size and corners.dtype.kind not in "iu":
            raise TypeError(f"origins must be integers, got {corners.dtype}")
        boxes = []
        for origin in corners.tolist():
            box = [range(at, at + length) for at, length in zip(origin, lengths, strict=True)]
            if any(r.start < 0 or r.stop > n for r, n in zip(box, self.shape, strict=True)):
                raise IndexError(
                    f"a tile of shape {tuple(lengths)} at {tuple(origin)} leaves the array "
                    f"of shape {self.shape}"
                )
            boxes.append([(part,) for part in box])
        return self._read(boxes, [len(boxes), *lengths])

    def read_chunks(self, indices: Iterable[Sequence[int]]) -> list[NDArray[Any]]:
        """Read innermost chunks, named by their places in the array-wide grid, in one batch.

        Edge chunks are cropped to the array. A place outside the grid is an ``IndexError``.
        """
        grid = self._layout.inner_grid
        counts = [axis.count for axis in grid]
        places = [grid_index("a chunk index", index, counts) for index in indices]
        spans = [list(map(_chunk_range, grid, place, self.shape)) for place in places]
        shapes = [tuple(map(len, span)) for span in spans]
        ends = list(itertools.accumulate(map(math.prod, shapes), initial=0))
        flat = self._read([[(part,) for part in span] for span in spans], ends[-1:])
        return [flat[ends[i] : ends[i + 1]].reshape(shape) for i, shape in enumerate(shapes)]


def open_array(
    store: StoreLike,
    path: str = "",
    *,
    storage_options: StorageOptions = None,
    threads: int | None = None,
    max_chunk_bytes: int = MAX_CHUNK_BYTES,
) -> ZarrArray:
    """Open the Zarr v3 array at ``path`` in ``store``, reading only its document.

    A read fetches the shard indexes and byte ranges that it needs, keeps the indexes, and verifies
    every checksum on its way. No chunk is decoded to more than ``max_chunk_bytes``.

    Raises
    ------
    FileNotFoundError
        There is no array.
    FormatError
        The array is Zarr 2, invalid, or uses an unknown codec; on a read, a chunk is damaged.

    Examples
    --------
    >>> import leafcube as lc
    >>> import numpy as np
    >>> import zarr
    >>> values = np.arange(64, dtype="uint16").reshape(8, 8)
    >>> _ = zarr.create_array("image.zarr", data=values, shards=(4, 8), chunks=(2, 2))
    >>> image = lc.open_array("image.zarr")
    >>> image[5, ::-3]
    array([47, 44, 41], dtype=uint16)
    >>> image.read_tiles([(0, 0), (3, 3)], (1, 2)).tolist()
    [[[0, 1]], [[27, 28]]]
    """
    if not isinstance(path, str):
        raise TypeError(f"path must be a string, got {type(path).__name__}")
    pool.thread_count(threads)
    limit = integer("max_chunk_bytes", max_chunk_bytes, 1)
    folder = open_store(store, storage_options).child(path)
    return ZarrArray(folder, read_metadata(folder), threads, limit)
