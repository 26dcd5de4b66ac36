"""The area that an ingest is cut to, and where an input lies."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.kernels.outline import INSIDE, OUTSIDE, place_boxes
from leafcube.readers.hive.area import Bounds, Outline, select

Mask = NDArray[np.bool_]
Degrees = NDArray[np.floating]

INDEX_ERROR = 250.0
"""In metres: how far a photon or a shot may lie from the position that a granule indexes."""

_RUN = 1024
_METRES_PER_DEGREE = 110_000
_CELL_REACH = 72.0
"""In degrees, for order 0: no point of a cell is farther from its centre. Each order halves it."""


def is_placed(lon: Degrees, lat: Degrees) -> Mask:
    return (np.abs(lon) <= 360) & (np.abs(lat) <= 90)


def _wrapped(lon: Any) -> Any:
    return lon - 360 * np.floor((lon + 180) / 360)


def bounds_of(lon: Degrees, lat: Degrees) -> Bounds | None:
    """Return a box around positions. West is past east where it crosses the antimeridian."""
    if not (placed := is_placed(lon, lat)).any():
        return None
    lon, lat = _wrapped(lon[placed]), lat[placed]
    west, east, turned = lon.min(), lon.max(), lon % 360
    if np.ptp(turned) < east - west - 1:
        west, east = turned.min(), turned.max() - 360
    return float(west), float(lat.min()), float(east), float(lat.max())


def joined_bounds(boxes: Sequence[Bounds]) -> Bounds | None:
    corners = np.reshape(boxes, (-1, 2))
    return bounds_of(corners[:, 0], corners[:, 1])


def _widened(boxes: NDArray[np.float64], margin: float) -> NDArray[np.float64]:
    """Return boxes that hold all within ``margin`` degrees of arc, at the poles too."""
    west, south, east, north = boxes.T
    south, north = np.maximum(south - margin, -90), np.minimum(north + margin, 90)
    sideways = margin / np.cos(np.radians(np.maximum(-south, north)))
    is_round = east - west + 360 * (west > east) + 2 * sideways >= 360
    west = np.where(is_round, -180, _wrapped(west - sideways))
    return np.stack([west, south, np.where(is_round, 180, _wrapped(east + sideways)), north], 1)


@dataclass(frozen=True, eq=False)
class Area:
    """The cells whose centres lie in a shape, as when a hive is read, so each cell is whole."""

    outline: Outline | None
    """None is everywhere."""
    order: int
    latitude: str
    tile: int | None = None
    """The word of a coarse cell, to which one task of a cluster is confined."""

    @classmethod
    def checked(cls, order: int, latitude: str, bbox: Any, geometry: Any) -> Self | None:
        if bbox is not None and geometry is not None:
            raise ValueError("give bbox= or geometry=, not both")
        for outline in select(order, latitude, bbox=bbox, geometry=geometry).areas:
            if isinstance(outline, Outline):
                return cls(outline, order, latitude)
        return None

    @property
    def _margin(self) -> float:
        return float(_CELL_REACH / 2**self.order + INDEX_ERROR / _METRES_PER_DEGREE)

    @functools.cached_property
    def boxes(self) -> list[Bounds]:
        """A few boxes that hold all its points, with a margin. None crosses the antimeridian."""
        if self.outline is None:
            return [(-180.0, -90.0, 180.0, 90.0)]
        lon, lat = self.outline.edges[:, ::2], self.outline.edges[:, 1::2]
        boxes: list[Bounds] = []
        for low, high in ((-180, 0), (0, 180)):
            if (here := (lon.max(axis=1) >= low) & (lon.min(axis=1) <= high)).any():
                x, y = lon[here].clip(low, high), lat[here]
                half = np.array([[x.min(), y.min(), x.max(), y.max()]])
                west, south, east, north = _widened(half, self._margin)[0].tolist()
                spans = [(west, 180.0), (-180.0, east)] if west > east else [(west, east)]
                boxes += [(start, south, stop, north) for start, stop in spans]
        return boxes

    def _places(self, boxes: NDArray[np.float64]) -> NDArray[np.int8]:
        places = np.full(len(boxes), INSIDE, np.int8)
        if self.outline is not None:
            place_boxes(
                _widened(boxes, self._margin), self.outline.edges, self.outline.tree, places
            )
        return places

    def meets(self, bounds: Bounds) -> bool:
        """Tell whether a box may hold any of its points."""
        return bool(self._places(np.array([bounds], np.float64))[0] != OUTSIDE)

    def _in_boxes(self, lon: Degrees, lat: Degrees) -> NDArray[np.intp]:
        found = np.zeros(lon.size, bool)
        for west, south, east, north in self.boxes:
            rows = np.flatnonzero((lat >= south) & (lat <= north) & (np.abs(lon) <= 360))
            turned = _wrapped(lon[rows])
            found[rows[(turned >= west) & (turned <= east)]] = True
        return np.flatnonzero(found)

    def near(self, lon: Degrees, lat: Degrees) -> Mask:
        """Tell the positions of an index that may stand for points of the area."""
        near, rows = np.zeros(lon.size, bool), self._in_boxes(lon, lat)
        near[rows] = self._places(np.stack([lon[rows], lat[rows]] * 2, 1, dtype=float)) != OUTSIDE
        return near

    def _well_inside(self, lon: Degrees, lat: Degrees) -> Mask:
        """Tell the points of those runs whose box lies far from the area's edge."""
        if self.tile is not None or not lon.size:
            return np.zeros(lon.size, bool)
        starts = np.arange(0, lon.size, _RUN)
        sides = [
            end.reduceat(own, starts) for end in (np.minimum, np.maximum) for own in (lon, lat)
        ]
        boxes = np.stack(sides, 1, dtype=float)
        inside = is_placed(*sides[:2]) & is_placed(*sides[2:])
        inside[inside] = self._places(boxes[inside]) == INSIDE
        return np.repeat(inside, _RUN)[: lon.size]

    def holds(self, lon: Degrees, lat: Degrees) -> Mask:
        """Tell the points whose cells belong to it."""
        held = self._well_inside(lon, lat)
        rows = np.flatnonzero(~held)
        rows = (
            rows[self._in_boxes(lon[rows], lat[rows])] if held.any() else self._in_boxes(lon, lat)
        )
        if not rows.size:
            return held
        words = morton.from_lonlat(lon[rows], lat[rows], self.order, latitude=self.latitude)
        # Neighbours in a file mostly share a cell, which is then tested once.
        starts = np.flatnonzero(np.append(True, words[1:] != words[:-1]))
        cells, inside = words[starts], np.ones(starts.size, bool)
        if self.tile is not None:
            inside &= morton.ancestor(cells, int(morton.to_nested(self.tile)[1])) == self.tile
        if self.outline is not None:
            indices = morton.to_nested(cells)[0].astype(np.int64)
            inside &= self.outline.place(indices, 0, self.order) == INSIDE
        held[rows] = np.repeat(inside, np.diff(starts, append=rows.size))
        return held


def tiles_near(lon: Degrees, lat: Degrees, order: int, latitude: str) -> NDArray[np.uint64]:
    """Return (9, n) words, which name every cell of ``order`` near each position of an index.

    The ring of samples is wide enough to enter even the sharpest corner of such a cell.
    """
    reach = np.radians(4 * INDEX_ERROR / _METRES_PER_DEGREE) * (np.arange(9) > 0)[:, None]
    bearing, phi = np.radians(45.0 * np.arange(9))[:, None], np.radians(lat, dtype=float)
    north, east = np.sin(reach) * np.cos(bearing), np.sin(reach) * np.sin(bearing)
    up = np.sin(phi) * np.cos(reach) + np.cos(phi) * north
    out = np.cos(phi) * np.cos(reach) - np.sin(phi) * north
    ring = lon + np.degrees(np.arctan2(east, out)), np.degrees(np.arctan2(up, np.hypot(east, out)))
    return np.asarray(morton.from_lonlat(*ring, order, latitude=latitude))
