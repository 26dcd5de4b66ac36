"""Planning a read: which part of which chunk goes where."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Layout, Shape
from leafcube.kernels.boxes import lay_out

Integers = NDArray[np.int64]
Objects = list[tuple[Shape, int, int]]
"""Each stored object's place in the grid, and the start and stop of its chunks' numbers."""


class ReadPlan(NamedTuple):
    """The chunks of a read, numbered object by object, and the pieces to cut from each."""

    objects: Objects
    positions: list[int]
    """Each chunk's position in its object."""
    tiles: Integers
    """A tile plan, counted in items and not bytes, whose sources are the chunks' spans."""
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


def by_object(numbers: Integers, positions: Integers) -> tuple[Integers, Integers, Objects]:
    """Sort pieces by object, and then by chunk. ``numbers`` has a row for each axis.

    Return their order, the edges between chunks in that order, and the objects.
    """
    keys = np.concatenate([[positions], numbers[::-1]])
    order = np.lexsort(keys)
    keys = keys[:, order]
    changes = np.ones((len(keys), len(order) + 1), bool)
    changes[:, 1:-1] = keys[:, 1:] != keys[:, :-1]
    edges = np.flatnonzero(changes.any(axis=0))
    opens = [0, *(np.flatnonzero(changes[1:, edges[1:-1]].any(axis=0)) + 1).tolist()]
    indices = map(tuple, keys[:0:-1, edges[opens]].T.tolist())
    return order, edges, list(zip(indices, opens, [*opens[1:], len(edges) - 1], strict=True))


def _cuts(layout: Layout, boxes: Sequence[Sequence[range]]) -> tuple[Integers, Integers]:
    """Return rows of :func:`cut`, and for each box and axis its first row and how many it has."""
    rows: list[tuple[int, ...]] = []
    spans = np.empty((len(boxes), len(layout.grid), 2), np.int64)
    for axis, grids in enumerate(zip(layout.grid, layout.inner_grid, strict=True)):
        known = {}
        for part in {box[axis] for box in boxes}:
            first = len(rows)
            rows += cut(*grids, part)
            known[part] = first, len(rows) - first
        spans[:, axis] = [known[box[axis]] for box in boxes]
    return np.array(rows, np.int64).reshape(-1, 9), spans


def plan_read(layout: Layout, boxes: Sequence[Sequence[range]]) -> ReadPlan:
    """Plan to lay out boxes, none of them empty, back to back and each in C order."""
    cuts, spans = _cuts(layout, boxes)
    ndim, count = len(layout.grid), spans[..., 1].prod(axis=1).sum()
    tiles = np.empty((count, 2 + 3 * ndim), np.int64)
    places, reaches = np.empty((1 + ndim, count), np.int64), np.empty((2, count), np.int64)
    lay_out(cuts, spans, tiles, places, reaches)

    order, edges, objects = by_object(places[1:], places[0])
    tiles, (firsts, lasts), opens = tiles[order], reaches[:, order], edges[:-1]
    starts, stops = np.minimum.reduceat(firsts, opens), np.maximum.reduceat(lasts, opens) + 1
    tiles[:, 0] -= starts.repeat(edges[1:] - opens)
    return ReadPlan(
        objects, places[0, order[opens]].tolist(), tiles, np.array([starts, stops]).T, edges
    )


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
