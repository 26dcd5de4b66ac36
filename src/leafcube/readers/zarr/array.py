"""Zarr arrays, read like NumPy's."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from leafcube._checks import integer
from leafcube.formats.zarr.arguments import grid_index
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Shape
from leafcube.formats.zarr.pick_plan import is_dense, plan_picks
from leafcube.formats.zarr.read_plan import plan_read, within_one_chunk
from leafcube.readers.zarr.gather import Gatherer
from leafcube.store import Store
from leafcube.tiles.indexing import Cutout, Outer, Points, select, split_points

__all__ = ["ZarrArray"]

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


class Indexer:
    """What ``oindex`` and ``vindex`` return: something to put a selection in brackets after."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __getitem__(self, selection: Any) -> Any:
        return self._read(selection)


class ZarrArray:
    """A read-only Zarr array; :func:`open_array` makes one.

    Index it as a NumPy array. Threads may share it, and a pickle holds only its address.

    Attributes
    ----------
    shape, dtype, ndim, size, nbytes, fill_value
        As in NumPy. Values come in native byte order, strings as ``StringDType``, and byte
        strings as objects. The null fill value of Zarr 2 is None, and reads as zero.
    attrs, metadata
        The document's attributes, and the whole :class:`~leafcube.metadata.ArrayMetadata`.
    """

    def __init__(
        self,
        store: Store,
        meta: ArrayMetadata,
        threads: int | None,
        limit: int,
        vouch: Callable[[], None] | None = None,
    ) -> None:
        self.metadata = meta
        self.shape, self.dtype, self.fill_value = meta.shape, meta.dtype, meta.fill_value
        self.attrs = meta.attributes
        self.ndim, self.size = len(meta.shape), math.prod(meta.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self._name = store.name
        self._layout = layout_of(meta)
        self._gatherer = Gatherer(store, meta, threads, limit, vouch)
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

    def _read(self, boxes: Sequence[Sequence[range]], shape: Sequence[int]) -> NDArray[Any]:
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
        return self._read_selected(*select(selection, self.shape))

    @property
    def oindex(self) -> Indexer:
        """Outer indexing: an integer, a slice, a list or a mask for each axis, each on its own.

        Examples
        --------
        >>> import numpy as np, zarr, leafcube as lc
        >>> _ = zarr.create_array("grid.zarr", data=np.arange(12).reshape(3, 4))
        >>> lc.open_array("grid.zarr").oindex[[0, 2], [1, 3]].tolist()
        [[1, 3], [9, 11]]
        """
        return Indexer(self._read_outer)

    @property
    def vindex(self) -> Indexer:
        """Indexing by points: index arrays broadcast together, and their axes always come first.

        Examples
        --------
        >>> import numpy as np, zarr, leafcube as lc
        >>> _ = zarr.create_array("points.zarr", data=np.arange(12).reshape(3, 4))
        >>> lc.open_array("points.zarr").vindex[[0, 2], [1, 3]].tolist()
        [1, 11]
        """
        return Indexer(self._read_vectorised)

    def _read_outer(self, selection: Any) -> Any:
        outer = Outer.of(selection, self.shape)
        parts = list(enumerate(outer.axes))
        points = [Points((i,), (part,)) for i, part in parts if not isinstance(part, range)]
        ranges = [part if isinstance(part, range) else range(1) for _, part in parts]
        values = self._read_points(ranges, points)
        return values[tuple(0 if axis in outer.dropped else slice(None) for axis, _ in parts)]

    def _read_vectorised(self, selection: Any) -> Any:
        return self._read_selected(*select(selection, self.shape), points_first=True)

    def _read_selected(
        self, box: Cutout, taken: tuple[Any, ...], *, points_first: bool = False
    ) -> Any:
        """Return what is ``taken`` of a box, reading no more of it than that needs."""
        ranges = [range(at, at + n * step, step) for at, n, step in zip(*box, strict=True)]
        points: list[Points] = []
        if np.ndarray in map(type, taken):
            grid = self._layout.inner_grid
            points, taken = split_points(
                box, taken, lambda some: not is_dense(grid, some, box.shape)
            )
        values = self._read_points(ranges, points)
        if points_first:
            return values[None][0, *taken]  # NumPy counts the integer among the index arrays
        picks = [item for item in taken if isinstance(item, int | np.ndarray)] if points else ()
        if len(picks) == 1 and np.ndim(picks[0]) == 1:  # they are in place already: save a copy
            taken = tuple(slice(None) if item is picks[0] else item for item in taken)
        return values[taken]

    def _read_points(self, ranges: list[range], points: list[Points]) -> NDArray[Any]:
        """Read ``ranges``, but for the axes of each set of points, which run along their first."""
        shape = list(map(len, ranges))
        if not points:
            return self._read([ranges], shape)
        for axes, coordinates in points:
            for axis in axes:
                shape[axis] = len(coordinates[0]) if axis == axes[0] else 1
        out = _empty(shape, self.dtype)
        if out.size:
            self._gatherer.gather(plan_picks(self._layout, ranges, points), out)
        return out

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
            boxes.append(box)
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
        flat = self._read(spans, ends[-1:])
        return [flat[ends[i] : ends[i + 1]].reshape(shape) for i, shape in enumerate(shapes)]
