"""Places on the Earth as points in space, and which of them are near each other."""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

RADIUS = 6_371_007.181
"""Of the sphere that has the area of the WGS84 ellipsoid."""


@kernel
def to_space(lon: Floats, lat: Floats, points: Floats) -> None:
    """Fill the (n, 3) ``points``, in metres from the sphere's centre."""
    for i in range(lon.size):
        east, north = math.radians(lon[i]), math.radians(lat[i])
        points[i, 0] = RADIUS * math.cos(north) * math.cos(east)
        points[i, 1] = RADIUS * math.cos(north) * math.sin(east)
        points[i, 2] = RADIUS * math.sin(north)


@inline
def _key(points: Floats, i: int, side: float) -> int:
    key = 0
    for axis in range(3):
        key = (key << 21) + math.floor(points[i, axis] / side)
    return key


@kernel
def cubes(points: Floats, side: float, keys: Counts) -> None:
    """Fill ``keys`` with the cube that holds each point. ``side`` is at least 7 m."""
    for i in range(keys.size):
        keys[i] = _key(points, i, side)


@kernel
def within(
    points: Floats,
    keys: Counts,
    labels: Counts,
    centres: Floats,
    radius: float,
    offsets: Counts,
    runs: Counts,
    found: Counts,
) -> None:
    """List the points within ``radius`` of each centre, as far as ``found`` has room.

    ``keys`` are the sorted cubes of side ``radius``, and ``labels`` the point of each. ``runs``
    is room for nine numbers.
    """
    count = offsets[0] = last = 0
    for c in range(len(centres)):
        own = _key(centres, c, radius)
        for column in range(9):
            first = own + (column // 3 - 1 << 42) + (column % 3 - 1 << 21) - 1
            at, stop = (runs[column], 0) if c and own == last else (0, keys.size)
            if stop and column % 3:  # the column before this one is close by
                at, step = runs[column - 1], 1
                while at + step < stop and keys[at + step] < first:
                    at, step = at + step, 2 * step
                stop = min(at + step, stop)
            while at < stop:
                middle = (at + stop) >> 1
                at, stop = (middle + 1, stop) if keys[middle] < first else (at, middle)
            runs[column] = at
            while at < keys.size and keys[at] <= first + 2:
                i, square = labels[at], 0.0
                for axis in range(3):
                    square += (points[i, axis] - centres[c, axis]) ** 2
                if square <= radius * radius:
                    if count < found.size:
                        found[count] = i
                    count += 1
                at += 1
        offsets[c + 1], last = count, own
