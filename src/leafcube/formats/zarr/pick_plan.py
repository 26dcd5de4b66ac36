"""Planning a read of scattered elements, in time and memory that follow their number."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Layout
from leafcube.formats.zarr.read_plan import Integers, Objects, by_object, cut
from leafcube.tiles.indexing import Points

_DENSE_FROM = 4096
_DENSE_ONE_IN = 16


class _Cuts(NamedTuple):
    """What is wanted along some axes, cut at the boundaries of chunks."""

    axes: tuple[int, ...]
    homes: Integers
    """For each axis and cut: its object's number, its chunk's place in that, and their count."""
    sources: list[tuple[Any, ...]]
    """For each cut, an index into its chunk on each axis."""
    targets: list[tuple[Any, ...]]


class PickPlan(NamedTuple):
    """The chunks of a read, numbered object by object, and the elements to pick from each."""

    objects: Objects
    positions: list[int]
    cuts: list[_Cuts]
    """Points come before ranges, so that NumPy leaves the axes in that order."""
    choices: Integers
    """For each chunk, which one of each of ``cuts`` it holds."""
    order: list[int]
    """The axes of ``cuts``, one after the other."""

    def place(self, number: int, chunk: NDArray[Any], out: NDArray[Any]) -> None:
        """Copy what is wanted of a chunk, or repeat a 0-d fill value, into ``out``."""
        source: tuple[Any, ...] = ()
        target: tuple[Any, ...] = ()
        for cuts, choice in zip(self.cuts, self.choices[number].tolist(), strict=True):
            source, target = source + cuts.sources[choice], target + cuts.targets[choice]
        values = chunk.transpose(self.order)[source] if chunk.ndim else chunk
        out.transpose(self.order)[target] = values


def is_dense(grid: Sequence[Axis], points: Points, box: Sequence[int]) -> bool:
    """Say whether a selection's ``box`` holds few elements and no chunk besides these points'.

    It is then quicker to read the box than to sort the points.
    """
    count = len(points.coordinates[0])
    if count < _DENSE_FROM or math.prod(box) > _DENSE_ONE_IN * count:
        return False
    chunks, total = np.zeros(count, np.int64), 1
    for axis, places in zip(*points, strict=True):
        numbers = grid[axis].find_all(places)[0]
        numbers -= numbers.min()
        chunks, total = chunks + total * numbers, total * (int(numbers.max()) + 1)
    return bool(np.bincount(chunks, minlength=total).all())


def _cut_range(layout: Layout, axis: int, part: range) -> _Cuts:
    homes, sources, targets = [], [], []
    for piece in cut(layout.grid[axis], layout.inner_grid[axis], part):
        place, within, done, places, _, _, number, count, step = piece
        stop = within + count * step
        homes.append((number, place, places))
        sources.append((slice(within, stop if stop >= 0 else None, step),))
        targets.append((slice(done, done + count),))
    return _Cuts((axis,), np.array([homes]), list(sources), list(targets))


def _cut_points(layout: Layout, points: Points, trailing: int, *, alone: bool) -> _Cuts:
    """Group points by chunk. Their index arrays leave room for ``trailing`` more sets of points."""
    found = [layout.inner_grid[axis].find_all(places) for axis, places in zip(*points, strict=True)]
    keys = [numbers - numbers.min() for numbers, _, _ in found]
    order = np.lexsort([key.astype(np.min_scalar_type(key.max())) for key in keys])  # radix sorts
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    firsts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    shape, homes, insides = (-1, *[1] * trailing), [], []
    for axis, places, (_, starts, lengths) in zip(*points, found, strict=True):
        start, length = starts[order[firsts]], lengths[order[firsts]]
        number, object_start, object_length = layout.grid[axis].find_all(start)
        homes.append([number, (start - object_start) // length, object_length // length])
        insides.append((places - starts)[order].reshape(shape))
    spans = list(map(slice, firsts.tolist(), [*firsts[1:].tolist(), None]))
    order, rest = order.reshape(shape), [0] * (len(points.axes) - 1)
    sources = [tuple([inside[span] for inside in insides]) for span in spans]
    in_order = alone and bool((np.diff(order) == 1).all())  # a slice is the quicker target
    targets = [(span if in_order else order[span], *rest) for span in spans]
    return _Cuts(points.axes, np.array(homes).transpose(0, 2, 1), sources, targets)


def plan_picks(layout: Layout, ranges: Sequence[range], points: Sequence[Points]) -> PickPlan:
    """Plan to read every combination of some sets of points and, on the other axes, ``ranges``.

    The output has all the array's axes. A set of points runs along the first of its own.
    """
    last = len(points) - 1
    cuts = [_cut_points(layout, some, last - i, alone=not last) for i, some in enumerate(points)]
    picked = {axis for some in points for axis in some.axes}
    cuts += [_cut_range(layout, i, part) for i, part in enumerate(ranges) if i not in picked]
    choices = np.indices([len(each.sources) for each in cuts]).reshape(len(cuts), -1)
    axes = [axis for each in cuts for axis in each.axes]
    homes = np.concatenate([each.homes[:, row] for each, row in zip(cuts, choices, strict=True)])
    numbers, places, counts = homes[np.argsort(axes)].transpose(2, 0, 1)
    positions = np.zeros(choices.shape[1], np.int64)
    for place, count in zip(places, counts, strict=True):
        positions = positions * count + place
    order, _, in_order, objects = by_object(np.array([positions, *numbers[::-1]]))
    return PickPlan(objects, in_order, cuts, choices.T[order], axes)
