"""Lines on the ground, and the pixels along them."""

import math
from typing import Any, NamedTuple

import numpy as np

from leafcube.plot.pixels import (
    ECCENTRICITY_SQUARED,
    EQUATORIAL_RADIUS,
    Floats,
    Indices,
    Pixels,
    Point,
)

_STATIONS_PER_PIXEL = 8
_MOST_STATIONS = 2**20
_MOST_SWATH_STEPS = 400
_MOST_TRACK_STEPS = 2000


def normals_at(lon: Any, lat: Any) -> Floats:
    east, north = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


class Steps(NamedTuple):
    """Stretches of a line, and pairs of a stretch and a pixel that counts in it."""

    edges: Floats
    steps: Indices
    pixels: Indices


class Line:
    """A great circle's arc, measured on the WGS84 ellipsoid."""

    def __init__(self, start: Point, end: Point) -> None:
        self._start, last = normals_at(*start), normals_at(*end)
        pole = np.cross(self._start, last)
        if (sine := float(np.linalg.norm(pole))) < 1e-12:
            raise ValueError(f"no one line is the shortest from start {start} to end {end}")
        self._pole, self._angle = pole / sine, math.atan2(sine, self._start @ last)
        self._ahead = np.cross(self._pole, self._start)
        self._angles = np.linspace(0, self._angle, 2049)
        normals = self._at(self._angles)
        radii = EQUATORIAL_RADIUS / np.sqrt(1 - ECCENTRICITY_SQUARED * normals[:, 2:] ** 2)
        places = normals * radii * (1, 1, 1 - ECCENTRICITY_SQUARED)
        self._metres = np.r_[0, np.linalg.norm(np.diff(places, axis=0), axis=1).cumsum()]
        self.length = float(self._metres[-1])

    def _at(self, angles: Floats) -> Floats:
        return np.outer(np.cos(angles), self._start) + np.outer(np.sin(angles), self._ahead)

    def crossing(self, grid: Pixels) -> Steps:
        """Return a stretch for each pixel that the line crosses."""
        count = min(int(self.length / grid.metres * _STATIONS_PER_PIXEL) + 64, _MOST_STATIONS)
        edges = np.linspace(0, self.length, count + 1)
        x, y, z = self._at(np.interp((edges[1:] + edges[:-1]) / 2, self._metres, self._angles)).T
        pixels = grid.under(np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y))))
        firsts = np.flatnonzero(np.diff(pixels, prepend=-2))
        steps = np.flatnonzero(pixels[firsts] >= 0)
        return Steps(np.r_[edges[firsts], self.length], steps, pixels[firsts][steps])

    def swath(self, grid: Pixels, width: float) -> Steps:
        """Return even stretches, with the pixels whose centres are within half ``width``."""
        normals = normals_at(*grid.centres())
        near = np.flatnonzero(np.abs(normals @ self._pole) * EQUATORIAL_RADIUS <= width / 2)
        angles = np.arctan2(normals[near] @ self._ahead, normals[near] @ self._start)
        between = (angles >= 0) & (angles < self._angle)
        count = min(math.ceil(self.length / grid.metres), _MOST_SWATH_STEPS)
        edges = np.linspace(0, self.length, count + 1)
        along = np.interp(angles[between], self._angles, self._metres)
        return Steps(edges, edges[:-1].searchsorted(along, "right") - 1, near[between])

    def through(self, grid: Pixels, pixels: Indices, normals: Floats) -> Steps:
        """Return a stretch for each of a track's pixels, which reaches its neighbours if near."""
        angles = np.arctan2(normals @ self._ahead, normals @ self._start)
        along = np.interp(angles, self._angles, self._metres)
        step = max(grid.metres, self.length / _MOST_TRACK_STEPS)
        groups = np.unique(np.round(along / step), return_inverse=True)[1]
        places = np.bincount(groups, along) / np.bincount(groups)
        gaps = np.diff(places)
        usual = float(np.median(gaps)) if gaps.size else step
        reach = np.where(gaps < 2.5 * usual, gaps, usual) / 2
        # Every other stretch is a gap, and is left out where it has no length.
        edges = np.r_[0, np.ravel([places[:-1] + reach, places[1:] - reach], "F"), self.length]
        kept = (np.arange(edges.size - 1) % 2 == 0) | (np.diff(edges) > 1e-6 * step)
        return Steps(np.r_[edges[:-1][kept], self.length], (kept.cumsum() - 1)[2 * groups], pixels)
