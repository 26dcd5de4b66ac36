"""Planning a read: which part of which chunk goes where."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Layout, Shape
from leafcube.kernels.boxes import arrange, find_runs, lay_out

Integers = NDArray[np.int64]
Objects = list[tuple[Shape, int, int]]
"""Each stored object's place in the grid, and the start and stop of its chunks' numbers."""


class ReadPlan(NamedTuple):
    """The chunks of a read, numbered object by object, and the pieces to cut from each."""

    objects: Objects
    positions: list[int]
    """Each chunk's position in its object."""
    tiles: Integers
    """A tile plan, counted in items and not bytes, whose sources are whole chunks."""
    spans: Integers
    """For each chunk, the start and stop of the items in C order that hold all its tiles."""
    edges: Integers
    """Chunk ``i`` has the tiles ``edges[i]:edges[i + 1]``."""


def cut(outer: Axis, inner: Axis, part: range) -> Iterator[tuple[int, ...]]:
    """Cut a range of one axis at chunk boundaries."""
    element, step, done, extent = part.start, part.step, 0, len(part)
    number = object_start = object_length = 0
    while left := extent - done:
        if not object_start <= element < object_start + object_length:
            number, object_start, object_length = outer.find(element)
        _, start, length = inner.find(element)
        within = element - start
        count = min(left, (length - 1 - within if step > 0 else within) // abs(step) + 1)
        place, places = (start - object_start) // length, object_length // length
        yield place, within, done, places, length, extent, number, count, step
        element, done = element + count * step, done + count


def by_object(keys: Integers) -> tuple[Integers, Integers, list[int], Objects]:
    """Sort pieces by object, and then by chunk. ``keys`` are as :func:`lay_out` gives them.

    Return their order, the edges between chunks in that order, their positions, and the objects.
    """
    order, count = np.lexsort(keys), keys.shape[1]
    edges, positions = np.empty(count + 1, np.int64), np.empty(count, np.int64)
    table = np.empty((count + 1, len(keys)), np.int64)
    chunks, found = find_runs(keys, order, edges, positions, table)
    rows = itertools.pairwise(table[: found + 1].tolist())
    objects = [(tuple(row[:-1]), row[-1], following[-1]) for row, following in rows]
    return order, edges[: chunks + 1], positions[:chunks].tolist(), objects


def plan_read(layout: Layout, boxes: Sequence[Sequence[range]]) -> ReadPlan:
    """Plan to lay out boxes, none of them empty, back to back and each in C order."""
    ndim, count = len(layout.grid), 0
    rows: list[tuple[int, ...]] = []
    spans: list[int] = []
    known: dict[tuple[int, range], tuple[int, int]] = {}
    for box in boxes:
        pieces = 1
        for axis, part in enumerate(box):
            if (span := known.get((axis, part))) is None:
                own = list(cut(layout.grid[axis], layout.inner_grid[axis], part))
                span = known[axis, part] = len(rows), len(own)
                rows += own
            spans += span
            pieces *= span[1]
        count += pieces
    cuts = np.fromiter(itertools.chain.from_iterable(rows), np.int64).reshape(-1, 9)
    tiles, ordered = np.empty((count, 2 + 3 * ndim), "i8"), np.empty((count, 2 + 3 * ndim), "i8")
    keys, reaches = np.empty((1 + ndim, count), np.int64), np.empty((2, count), np.int64)
    lay_out(cuts, np.array(spans, np.int64).reshape(len(boxes), ndim, 2), tiles, keys, reaches)

    order, edges, positions, objects = by_object(keys)
    held = np.empty((len(positions), 2), np.int64)
    arrange(tiles, reaches, order, edges, ordered, held)
    return ReadPlan(objects, positions, ordered, held, edges)


def within_one_chunk(
    selection: tuple[Any, ...], axes: Sequence[tuple[int, int, int]]
) -> tuple[Shape, int, tuple[Any, ...]] | None:
    """Return the object, position and selection in the chunk, where that needs no plan.

    That is so for an integer or a plain slice on every axis, all inside one chunk. ``axes`` holds
    the length of the array, of a chunk, and of an object in chunks.
    """
    index, position, inside = [], 0, []
    for item, (extent, length, places) in zip(selection, axes, strict=True):
        if type(item) is slice:
            start, stop, step = item.indices(extent)
            chunk, first = divmod(start, length)
            if step != 1 or not 0 < stop - start <= length - first:
                return None
            item = slice(first, first + stop - start)
        elif (type(item) is int or isinstance(item, np.integer)) and 0 <= item < extent:
            chunk, item = divmod(int(item), length)
        else:
            return None
        inside.append(item)
        index.append(chunk // places)
        position = position * places + chunk % places
    return tuple(index), position, tuple(inside)
