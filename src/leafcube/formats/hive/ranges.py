"""Sets of cells of one order, as sorted, disjoint, half-open ranges of NESTED index."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Ranges = NDArray[np.int64]
"""Shape (n, 2): each row is (start, stop)."""


def merged(starts: Indices, stops: Indices) -> Ranges:
    """Return the union of non-empty ranges, which may come in any order, touch and overlap."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    begins = np.ones(starts.size, bool)
    begins[1:] = starts[1:] > reach[:-1]
    return np.stack([starts[begins], reach[np.roll(begins, -1)]], axis=1)


def size(ranges: Ranges) -> int:
    """Return the number of cells."""
    return int((ranges[:, 1] - ranges[:, 0]).sum())


def expanded(ranges: Ranges) -> Indices:
    """Return every index, ascending."""
    lengths = ranges[:, 1] - ranges[:, 0]
    shifts = np.repeat(ranges[:, 1] - np.cumsum(lengths), lengths)
    return np.asarray(shifts + np.arange(shifts.size))


def batches(ranges: Ranges, most: int) -> Iterator[Indices]:
    """Yield every index, ascending, in arrays of at most ``most``."""
    ends = np.cumsum(ranges[:, 1] - ranges[:, 0])
    total = size(ranges)
    for start in range(0, total, most):
        positions = np.arange(start, min(start + most, total))
        rows = np.searchsorted(ends, positions, "right")
        yield ranges[rows, 1] - ends[rows] + positions


def overlaps(ranges: Ranges, starts: Indices, stops: Indices) -> NDArray[np.bool_]:
    """Return whether each range ``starts[i]:stops[i]`` shares a cell with the set."""
    passed = np.searchsorted(ranges[:, 1], starts, "right")
    return np.asarray(passed < np.searchsorted(ranges[:, 0], stops))


def intersection(first: Ranges, second: Ranges) -> Ranges:
    """Return the cells that are in both sets."""
    lows = np.searchsorted(second[:, 1], first[:, 0], "right")
    highs = np.searchsorted(second[:, 0], first[:, 1])
    left = np.repeat(first, highs - lows, axis=0)
    right = second[expanded(np.stack([lows, highs], axis=1))]
    starts, stops = np.maximum(left[:, 0], right[:, 0]), np.minimum(left[:, 1], right[:, 1])
    return np.stack([starts, stops], axis=1)


def coarsened(ranges: Ranges, levels: int) -> Ranges:
    """Return the ancestors ``levels`` orders up that hold any of the cells."""
    return merged(ranges[:, 0] >> 2 * levels, (ranges[:, 1] - 1 >> 2 * levels) + 1)
