"""Cells as places in space, so that neighbours are found alike at poles and across all edges."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.analysis.ground.constants import HALF_QUALITY_ERROR
from leafcube.cells import Indices, cell_size
from leafcube.kernels import neighbours, planes
from leafcube.tdigest.batch import Digests, Floats, offsets_of

Records = NDArray[np.record]

FINEST = 19
"""Finer cells are pooled into sites of this order, since they hold too little."""
_COARSEST = 16
"""The neighbours of coarser cells are too far off to say anything."""
_WIDEST = 2.15
"""No cell is longer than so many times its size."""


def records(count: int, dtype: np.dtype[np.void]) -> Records:
    """Return records of zeros, whose fields a kernel reads as attributes."""
    return cast(Records, np.zeros(count, dtype))


def centres(cells: Indices, order: int) -> Floats:
    """Return (n, 3) metres on the sphere that the cells are cut from."""
    words = morton.from_nested(cells, order)
    lon, lat = morton.to_lonlat(words, latitude="geodetic-spherical", threads=1)
    neighbours.to_space(lon, lat, points := np.empty((len(cells), 3)))
    return points


def stretched(radius: float, order: int) -> float:
    """Return ``radius``, or more, so that it holds the nearest sites around cells of ``order``."""
    return max(radius, 1.5 * cell_size(order)) if order >= _COARSEST else radius


def length(order: int) -> float:
    """Return the most metres that lie between two places in one cell."""
    return _WIDEST * cell_size(order)


def halo(reach: float, order: int) -> float:
    """Return the halo that holds all of each site within ``reach`` of a cell's own."""
    return 0 if order < _COARSEST else reach + 1 + length(FINEST) * (order > FINEST)


class Near(NamedTuple):
    """``rows[starts[n]:starts[n + 1]]`` are the points near the n-th centre.

    Their order depends on where they are and on their own order, not on what else is there.
    """

    starts: Indices
    rows: Indices

    @classmethod
    def within(cls, radius: float, points: Floats, centres: Floats) -> Self:
        neighbours.cubes(points, radius, keys := np.empty(len(points), np.int64))
        labels = np.argsort(keys, kind="stable")
        starts, room = np.empty(len(centres) + 1, np.int64), len(centres) * int(radius)
        while True:
            runs, rows = np.empty(9, np.int64), np.empty(room, np.int64)
            neighbours.within(points, keys[labels], labels, centres, radius, starts, runs, rows)
            if (room := starts[-1]) <= rows.size:
                return cls(starts, rows[:room])

    def take(self, chosen: Indices) -> Self:
        """Return the neighbours of some of the centres."""
        sizes = np.diff(self.starts)[chosen]
        starts = offsets_of(sizes)
        places = np.arange(starts[-1]) + np.repeat(self.starts[chosen] - starts[:-1], sizes)
        return type(self)(starts, self.rows[places])

    def ascending(self) -> Self:
        """Return each centre's points in their own order."""
        step = self.rows.max(initial=0) + 1
        firsts = np.repeat(step * np.arange(self.starts.size - 1), np.diff(self.starts))
        return type(self)(self.starts, np.sort(firsts + self.rows) - firsts)

    @property
    def everyone(self) -> Indices:
        return np.flatnonzero(np.bincount(self.rows))

    def scratch(self) -> Floats:
        """Return the ``local`` array that the kernels of planes work in."""
        return np.empty((np.diff(self.starts).max(initial=0) + 2, planes.LOCAL))


@dataclass(frozen=True, slots=True)
class Sites:
    """Digests at their places."""

    order: int
    digests: Digests
    points: Floats
    levels: int
    """How many orders finer the cells were."""

    @classmethod
    def of(cls, digests: Digests, order: int) -> Self:
        if levels := max(order - FINEST, 0):
            digests = Digests.pooled([replace(digests, cells=digests.cells >> 2 * levels)])
        return cls(order - levels, digests, centres(digests.cells, order - levels), levels)

    @property
    def size(self) -> float:
        return cell_size(self.order)

    def near(self, radius: float, centres: Floats) -> Near:
        return Near.within(stretched(radius, self.order), self.points, centres)

    def holding(self, cells: Indices) -> Indices:
        """Return the site of each cell, which must have one."""
        return self.digests.cells.searchsorted(cells >> 2 * self.levels)


class Found(NamedTuple):
    """The ground of each cell, in metres; NaN where there is none."""

    height: Floats
    error: Floats
    """Nine grounds in ten lie within this of the truth. NaN where it is not judged."""
    relief: Floats
    """How far bare ground's returns reach above the cell's centre; 0 if the slope is not known."""

    @property
    def quality(self) -> Floats:
        """From 0 to 1, falling with the error."""
        return 1 / (1 + (self.error / HALF_QUALITY_ERROR) ** 2)

    @classmethod
    def given(cls, height: Floats) -> Self:
        return cls(height, np.full(height.size, np.nan), np.zeros(height.size))

    @classmethod
    def sloping(cls, height: Floats, error: Floats, slope: Floats, order: int) -> Self:
        relief = 0.6 * cell_size(order) * np.nan_to_num(slope)
        return cls(height, np.where(np.isnan(height), np.nan, error), relief)
