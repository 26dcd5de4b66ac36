"""Planning a read: tiles cut into slabs, and slabs gathered into windows of source bytes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CopyPlan = NDArray[np.int64]
"""As in :mod:`leafcube.tiles.copy`."""


def slabs(plan: CopyPlan, itemsize: int, widest: int, gap: int) -> CopyPlan:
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


def bounds(plan: CopyPlan, itemsize: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each tile's first source byte and the one after its last."""
    ndim = plan.shape[1] // 3
    reaches = (plan[:, 2 : 2 + ndim] - 1) * plan[:, 2 + ndim : 2 + 2 * ndim]
    low = plan[:, 0] + np.minimum(reaches, 0).sum(axis=1)
    return low, low + np.abs(reaches).sum(axis=1) + itemsize


class Window(NamedTuple):
    """Source bytes ``start..stop``, and the tiles in them with offsets counted from ``start``."""

    start: int
    stop: int
    plan: CopyPlan


def windows(
    plan: CopyPlan, low: NDArray[np.int64], high: NDArray[np.int64], groups: NDArray[np.int64]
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


def requests(plan: CopyPlan, itemsize: int, largest: int, gap: int) -> list[Window]:
    """Cover tiles with windows of about ``largest`` bytes at most, none skipping over ``gap``."""
    plan = slabs(plan, itemsize, largest // 8, gap)
    low, high = bounds(plan, itemsize)
    order = np.argsort(low, kind="stable")
    plan, low, high = plan[order], low[order], high[order]
    apart = low[1:] > np.maximum.accumulate(high)[:-1] + gap
    full = np.diff((low - low[0]) // largest) > 0
    return windows(plan, low, high, np.append(0, np.cumsum(apart | full)))
