"""Planning a read: which part of which chunk goes where."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Layout, Shape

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


def _pieces(layout: Layout, boxes: Sequence[Sequence[range]]) -> tuple[Integers, Integers]:
    """Return each piece's box, and for each axis the columns that :func:`cut` yields."""
    owners = np.arange(len(boxes))
    chosen = np.empty((0, len(boxes)), np.int64)
    cuts: list[tuple[int, ...]] = []
    for axis, grids in enumerate(zip(layout.grid, layout.inner_grid, strict=True)):
        spans = {}
        for part in {box[axis] for box in boxes}:
            first = len(cuts)
            cuts += cut(*grids, part)
            spans[part] = first, len(cuts) - first
        firsts, counts = np.array([spans[box[axis]] for box in boxes])[owners].T
        owners, chosen = owners.repeat(counts), chosen.repeat(counts, axis=1)
        picks = (firsts + counts - counts.cumsum()).repeat(counts) + np.arange(len(owners))
        chosen = np.concatenate([chosen, picks[None]])
    return owners, np.array(cuts, np.int64).reshape(-1, 9).T[:, chosen]


def plan_read(layout: Layout, boxes: Sequence[Sequence[range]]) -> ReadPlan:
    """Plan to lay out boxes, none of them empty, back to back and each in C order."""
    owners, columns = _pieces(layout, boxes)
    numbers, counts, steps = columns[6:]
    # The flat position of a chunk in its object, and of a piece in its chunk and in its box.
    strides = np.ones_like(columns[:3])
    strides[:, :-1] = columns[3:6, :0:-1].cumprod(axis=1)[:, ::-1]
    positions, sources, targets = (columns[:3] * strides).sum(axis=1)
    sizes = [math.prod(map(len, box)) for box in boxes[:-1]]
    targets += np.cumsum([0, *sizes])[owners]
    tiles = np.concatenate([[sources, targets], counts, strides[1] * steps, strides[2]])

    order, edges, objects = by_object(numbers, positions)
    reaches = (counts - 1) * strides[1] * steps
    starts = np.minimum.reduceat((sources + np.minimum(reaches, 0).sum(axis=0))[order], edges[:-1])
    lasts = np.maximum.reduceat((sources + np.maximum(reaches, 0).sum(axis=0))[order], edges[:-1])
    tiles = tiles.T[order]
    tiles[:, 0] -= starts.repeat(edges[1:] - edges[:-1])
    spans = np.array([starts, lasts + 1]).T
    return ReadPlan(objects, positions[order[edges[:-1]]].tolist(), tiles, spans, edges)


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
