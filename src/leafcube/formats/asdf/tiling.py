"""Planning a read: the box that a selection needs, and slabs that each lie in few bytes."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Plan = NDArray[np.int64]
"""As in :mod:`leafcube.formats.tiles`."""


class Box(NamedTuple):
    """Evenly stepped elements on every axis."""

    origin: Sequence[int] | NDArray[np.int64]
    """The first element; an ``(n, ndim)`` array for a batch of boxes."""
    shape: Sequence[int]
    steps: Sequence[int]


def _index(item: Any) -> Any:
    """Return a part of a selection as None, ..., a slice, an int or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    indices = np.asarray(item)
    if indices.dtype.kind in "biu":
        return indices
    if indices.size == 0 and not isinstance(item, np.ndarray):
        return indices.astype(np.intp)
    raise IndexError(
        f"only integers, slices, ..., None and integer or bool arrays select, got {item!r}"
    )


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype.kind == "b":
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def select(selection: Any, shape: Sequence[int]) -> tuple[Box, tuple[Any, ...]]:
    """Return the box to read for a NumPy selection, and the selection to take from that box."""
    items = [_index(item) for item in (selection if isinstance(selection, tuple) else [selection])]
    spare = len(shape) - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("a selection can have only one ellipsis")
    ranges = [range(length) for length in shape]
    rest: list[Any] = []
    axis = 0
    for item in items:
        if item is None or item is Ellipsis or (_axes_taken(item) == 0):
            rest.append(item)
            axis += spare if item is Ellipsis else 0
        elif isinstance(item, slice):
            ranges[axis] = ranges[axis][item]
            rest.append(slice(None))
            axis += 1
        else:
            mask = isinstance(item, np.ndarray) and item.dtype.kind == "b"
            if mask and item.shape != tuple(shape[axis : axis + item.ndim]):
                raise IndexError(f"a mask of shape {item.shape} does not fit shape {tuple(shape)}")
            for indices in item.nonzero() if mask else [item]:
                ranges[axis], within = _bounded(indices, shape[axis], axis)
                rest.append(within)
                axis += 1
    steps = [part.step if len(part) > 1 else 1 for part in ranges]
    return Box([part.start for part in ranges], list(map(len, ranges)), steps), tuple(rest)


def _bounded(indices: Any, length: int, axis: int) -> tuple[range, Any]:
    """Return the range that holds an index or an array of them, and their places in it."""
    single = isinstance(indices, int)
    if not single and indices.size == 0:
        return range(min(length, 1)), indices
    for index in [indices] if single else [int(indices.min()), int(indices.max())]:
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} of length {length}")
    if single:
        return range(indices % length, indices % length + 1), 0
    indices = indices.astype(np.int64) % length
    return range(indices.min(), indices.max() + 1), indices - indices.min()


def slabs(plan: Plan, itemsize: int, widest: int, gap: int) -> Plan:
    """Cut tiles of one shape so that none spans over ``widest`` bytes or skips over ``gap``."""
    ndim = plan.shape[1] // 3
    shape, strides, target_strides = plan[0, 2:].reshape(3, ndim).tolist()
    span = itemsize
    for axis in sorted(range(ndim), key=lambda axis: abs(strides[axis])):
        length, step = shape[axis], abs(strides[axis])
        if length == 1 or step == 0:
            continue
        taken = 1 if step - span > gap else min(max(widest - span, 0) // step + 1, length)
        span += (taken - 1) * step
        if taken < length:
            firsts = np.arange(0, length, taken)
            cut = np.repeat(plan[:, None], len(firsts), axis=1)
            cut[..., 0] += firsts * strides[axis]
            cut[..., 1] += firsts * target_strides[axis]
            cut[..., 2 + axis] = np.minimum(taken, length - firsts)
            plan = cut.reshape(-1, plan.shape[1])
    return plan


def bounds(plan: Plan, itemsize: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each tile's first source byte and the one after its last."""
    ndim = plan.shape[1] // 3
    reaches = (plan[:, 2 : 2 + ndim] - 1) * plan[:, 2 + ndim : 2 + 2 * ndim]
    low = plan[:, 0] + np.minimum(reaches, 0).sum(axis=1)
    return low, low + np.abs(reaches).sum(axis=1) + itemsize


class Window(NamedTuple):
    """Source bytes ``start..stop``, and the tiles in them with offsets counted from ``start``."""

    start: int
    stop: int
    plan: Plan


def windows(
    plan: Plan, low: NDArray[np.int64], high: NDArray[np.int64], groups: NDArray[np.int64]
) -> list[Window]:
    """Gather the tiles that share a number in ``groups``, in the order of those numbers."""
    order = np.argsort(groups, kind="stable")
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    starts = np.minimum.reduceat(low[order], firsts)
    stops = np.maximum.reduceat(high[order], firsts)
    edges = np.append(firsts, len(plan))
    plan = plan[order]
    plan[:, 0] -= np.repeat(starts, np.diff(edges))
    spans = zip(starts.tolist(), stops.tolist(), edges[:-1], edges[1:], strict=True)
    return [Window(start, stop, plan[first:last]) for start, stop, first, last in spans]


def requests(plan: Plan, itemsize: int, largest: int, gap: int) -> list[Window]:
    """Cover tiles with windows of about ``largest`` bytes at most, none skipping over ``gap``."""
    plan = slabs(plan, itemsize, largest // 8, gap)
    low, high = bounds(plan, itemsize)
    order = np.argsort(low, kind="stable")
    plan, low, high = plan[order], low[order], high[order]
    apart = low[1:] > np.maximum.accumulate(high)[:-1] + gap
    full = np.diff((low - low[0]) // largest) > 0
    return windows(plan, low, high, np.append(0, np.cumsum(apart | full)))
