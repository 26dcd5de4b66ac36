"""Planning a read: which part of which chunk goes where."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Layout, Shape

Piece = tuple[int, ...]
"""A row of a tile plan that copies out of one C-ordered chunk, counted in items and not bytes."""
Wanted = dict[Shape, dict[int, list[Piece]]]
"""The pieces to cut from each innermost chunk, by stored object and then by position in it."""
Box = Sequence[Sequence[range]]
"""For each axis, ranges of one step that name the elements to take, in turn."""


def _cut(outer: Axis, inner: Axis, parts: Sequence[range]) -> Iterator[tuple[int, ...]]:
    """Cut the ranges of one axis at chunk boundaries."""
    done = 0
    for part in parts:
        element, step, left = part.start, part.step, len(part)
        while left:
            number, object_start, object_length = outer.find(element)
            start, length = inner.find(element)[1:]
            within = element - start
            count = min(left, (length - 1 - within if step > 0 else within) // abs(step) + 1)
            place = (start - object_start) // length
            yield number, place, object_length // length, within, length, done, count
            element, left, done = element + count * step, left - count, done + count


@functools.lru_cache(256)
def _strides(shape: Shape, steps: Shape = ()) -> Shape:
    plain = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(map(operator.mul, plain, steps) if steps else plain)


def add_box(wanted: Wanted, layout: Layout, box: Box, offset: int = 0) -> Shape:
    """Plan to lay ``box`` out in C order from item ``offset`` of the output. Return its shape."""
    extents = tuple([sum(map(len, parts)) for parts in box])
    if not all(extents):
        return extents
    rows: list[tuple[Shape, int, int, int, Shape, Shape]] = [((), 0, 0, 0, (), ())]
    for outer, inner, parts, extent in zip(
        layout.grid, layout.inner_grid, box, extents, strict=True
    ):
        cuts = list(_cut(outer, inner, parts))
        rows = [
            (
                (*index, number),
                position * places + place,
                source * length + within,
                at * extent + done,
                (*shape, count),
                (*chunk_shape, length),
            )
            for index, position, source, at, shape, chunk_shape in rows
            for number, place, places, within, length, done, count in cuts
        ]
    steps, out_strides = tuple([parts[0].step for parts in box]), _strides(extents)
    for index, position, source, at, shape, chunk_shape in rows:
        piece = (source, offset + at, *shape, *_strides(chunk_shape, steps), *out_strides)
        wanted.setdefault(index, {}).setdefault(position, []).append(piece)
    return extents


def scattered(axis: Axis, elements: NDArray[np.int64]) -> tuple[list[range], NDArray[np.int64]]:
    """Return a range in each chunk that holds some of ``elements``, and their places in those."""
    ordered = np.unique(elements)
    parts, first = [], 0
    while first < len(ordered):
        _, start, length = axis.find(int(ordered[first]))
        end = int(ordered.searchsorted(start + length))
        parts.append(range(ordered[first], ordered[end - 1] + 1))
        first = end
    starts = np.array([part.start for part in parts])
    shifts = starts - np.cumsum([0, *map(len, parts[:-1])])
    return parts, elements - shifts[starts.searchsorted(elements, "right") - 1]
