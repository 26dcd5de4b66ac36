"""The part of a plane that a result covers, and which cells each of its tiles needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import pool
from leafcube.analysis.targets.grid.native import NativePlane
from leafcube.analysis.targets.grid.projected import ProjectedPlane
from leafcube.cells import Indices, Ranges
from leafcube.kernels.grid import Box
from leafcube.tdigest.batch import Floats

Plane = NativePlane | ProjectedPlane

LONGEST_GAP = 1024
"""A native grid leaves out a longer run of empty rows or columns, but for its first and last."""

_STEP = 3
_PIXELS_AT_ONCE = 2**17


def _descend(
    plane: Plane, cells: Ranges, first: int, last: int, keep: Callable[[Indices], NDArray[np.bool_]]
) -> tuple[Indices, Indices]:
    """Follow the ancestors of ``cells`` from one order to another, while their boxes are kept."""
    order, nodes = first, ranges.expanded(ranges.coarsened(cells, plane.order - first))
    while True:
        if order < last:
            step = min(_STEP, last - order)
            order, nodes = order + step, (nodes[:, None] * 4**step + np.arange(4**step)).ravel()
            shift = 2 * (plane.order - order)
            nodes = nodes[ranges.overlaps(cells, nodes << shift, nodes + 1 << shift)]
        boxes = plane.boxes(nodes, order)
        kept = keep(boxes)
        nodes = nodes[kept]
        if order == last or not nodes.size:
            return nodes, boxes[kept]


def box_around(plane: Plane, cells: Ranges, shard_order: int) -> Box:
    """Return the least box of pixels around some cells of one shard, looking only at its rim."""
    if isinstance(plane, NativePlane):
        return plane.box_around(cells)

    def may_be_outermost(boxes: Indices) -> NDArray[np.bool_]:
        starts, stops = boxes[:, :2], boxes[:, 2:]
        return np.asarray(((starts < stops.min(axis=0)) | (stops > starts.max(axis=0))).any(axis=1))

    _, boxes = _descend(plane, cells, shard_order, plane.order, may_be_outermost)
    return (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())


def overlapping(boxes: Indices, others: Indices | Box) -> NDArray[np.bool_]:
    """Return whether each of ``boxes`` shares a pixel with its own of ``others``, or the one."""
    starts, stops = np.split(np.asarray(others), 2, axis=-1)
    return np.asarray(((boxes[:, :2] < stops) & (boxes[:, 2:] > starts)).all(axis=1))


def cells_near(plane: Plane, cells: Ranges, shard_order: int, tile: Box) -> Ranges:
    """Return those of one shard's ``cells`` that touch ``tile``, and a few around them."""
    order = max(shard_order, plane.order - 4)
    nodes, _ = _descend(plane, cells, shard_order, order, lambda boxes: overlapping(boxes, tile))
    return ranges.intersection(cells, ranges.merged(nodes, nodes + 1) << 2 * (plane.order - order))


def _runs(starts: Indices, stops: Indices, *, gaps: bool) -> Ranges:
    if not starts.size:
        return np.empty((0, 2), np.int64)
    if not gaps:
        return np.array([[starts.min(), stops.max()]])
    runs = ranges.merged(starts, stops + LONGEST_GAP)
    runs[:, 1] -= LONGEST_GAP
    runs[1:, 0] -= 1
    runs[:-1, 1] += 1
    return runs


def _skipped(runs: Ranges, lines: Indices) -> Indices:
    """Return how far each of the plane's rows or columns is from its index in the grid."""
    shifts = runs[:, 1] - np.cumsum(runs[:, 1] - runs[:, 0])
    return np.asarray(shifts[runs[:-1, 1].searchsorted(lines, "right")])


def _lines(runs: Ranges, start: int, stop: int, most: int) -> list[tuple[slice, Indices]]:
    """Cut the grid's lines ``start:stop`` into consecutive ones, each with where they go."""
    parts, at = [], 0
    for first, last in runs.tolist():
        for low in range(max(at, start), high := min(at + last - first, stop), most):
            lines = np.arange(low, min(low + most, high)) + (first - at)
            parts.append((slice(low - start, low - start + lines.size), lines))
        at += last - first
    return parts


@dataclass(frozen=True, slots=True)
class PixelGrid:
    """Some runs of a plane's rows and columns. A *tile* is a box of the grid's own indices."""

    plane: Plane
    rows: Ranges
    columns: Ranges
    labels: tuple[Floats, Floats] | None = None
    """The y and x of a raster that it copies, whose very bits xarray needs to align the two."""

    @classmethod
    def around(cls, plane: Plane, boxes: Indices) -> Self:
        """Return the grid that holds boxes of the plane."""
        top, left, bottom, right = boxes.T
        gaps = plane.pixels_are_cells
        return cls(plane, _runs(top, bottom, gaps=gaps), _runs(left, right, gaps=gaps))

    @property
    def shape(self) -> tuple[int, int]:
        return ranges.size(self.rows), ranges.size(self.columns)

    def shifts(self, boxes: Indices) -> Indices:
        """Return what to add to a tile to have it in the plane, as seen from each of ``boxes``."""
        down, across = _skipped(self.rows, boxes[:, 0]), _skipped(self.columns, boxes[:, 1])
        return np.stack([down, across, down, across], axis=1)

    def coordinates(self) -> dict[str, Any]:
        found = self.plane.coordinates(ranges.expanded(self.rows), ranges.expanded(self.columns))
        for name, labels in zip("yx", self.labels or (), strict=False):
            found[name] = (name, labels, found[name][2])
        return found

    def locate(self, tile: Box, threads: int) -> dict[str, Floats]:
        """Return the longitude and latitude of a tile's pixels."""
        top, left, bottom, right = tile
        lon, lat = (np.empty((bottom - top, right - left)) for _ in range(2))
        width = right - left or 1

        def fill(part: tuple[tuple[slice, Indices], tuple[slice, Indices]]) -> None:
            (down, rows), (across, columns) = part
            self.plane.locate(rows, columns, lon[down, across], lat[down, across])

        bands = _lines(self.rows, top, bottom, _PIXELS_AT_ONCE // width + 1)
        parts = [(band, run) for band in bands for run in _lines(self.columns, left, right, width)]
        pool.each(fill, parts, threads=threads)
        return {"lon": lon, "lat": lat}
