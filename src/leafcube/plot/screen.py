"""The plane of an interactive map, and the part of it that is on the screen.

Positions are (u, v), rightwards and downwards, in the screen's points at zoom 0.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube.plot.pixels import EQUATORIAL_RADIUS, Floats, Indices, Point, unbroken, wrapped

MOST_ZOOM = 24
_WORLD = 256
_METRES = 2 * math.pi * EQUATORIAL_RADIUS / _WORLD
_LAST_PARALLEL = 85.0
_MOST_POINTS = 2048


class Mercator:
    """The plane of web maps, which ends near 85 degrees."""

    has_basemap = True
    crs = "EPSG:3857"

    def forward(self, lon: Any, lat: Any, near: float | None = None) -> tuple[Floats, Floats]:
        """Return positions; in the copy of the world around ``near``, if that u is given."""
        lon = lon if near is None else wrapped(lon, near * 360 / _WORLD)
        return lon * _WORLD / 360, np.arcsinh(np.tan(np.radians(lat))) * -_WORLD / math.tau

    def inverse(self, u: Any, v: Any) -> tuple[Floats, Floats]:
        return u * 360 / _WORLD, np.degrees(np.arctan(np.sinh(v * -math.tau / _WORLD)))

    def to_leaflet(self, u: Any, v: Any) -> tuple[float, float]:
        lon, lat = self.inverse(u, v)
        return float(lat), float(lon)

    def from_leaflet(self, first: float, second: float) -> tuple[float, float]:
        u, v = self.forward(second, first)
        return float(u), float(np.clip(v, -_WORLD / 2, _WORLD / 2))

    def metres(self, v: Any) -> Floats:
        """Return the length on the ground of one unit."""
        return np.asarray(_METRES / np.cosh(v * math.tau / _WORLD))


@dataclass(frozen=True)
class Polar:
    """Azimuthal and equidistant, with 90°E to the right. Leaflet takes it as plain x and y."""

    sign: int
    has_basemap = False

    @property
    def crs(self) -> str:
        return f"+proj=aeqd +lat_0={90 * self.sign} +R={EQUATORIAL_RADIUS}"

    def forward(self, lon: Any, lat: Any, near: float | None = None) -> tuple[Floats, Floats]:
        radius, angle = (90 - self.sign * lat) * _WORLD / 360, np.radians(lon)
        return radius * np.sin(angle), self.sign * radius * np.cos(angle)

    def inverse(self, u: Any, v: Any) -> tuple[Floats, Floats]:
        lon = np.degrees(np.arctan2(u, self.sign * v))
        return lon, self.sign * (90 - np.hypot(u, v) * 360 / _WORLD)

    def to_leaflet(self, u: Any, v: Any) -> tuple[float, float]:
        return -float(v), float(u)

    def from_leaflet(self, first: float, second: float) -> tuple[float, float]:
        return second, -first

    def metres(self, v: Any) -> Floats:
        return np.full(np.shape(v), _METRES)


Plane = Mercator | Polar


def in_crs(plane: Plane, corners: Any) -> Floats:
    """Return the (n, 2) positions of Leaflet's GeoJSON in the metres of the plane's ``crs``."""
    positions = np.array([plane.from_leaflet(up, right) for right, up in corners])
    return np.asarray(positions * (_METRES, -_METRES))


def plane_for(lat: Floats) -> Plane:
    """Return the web's plane, unless the data lies round a pole and beyond that plane's end."""
    for sign in (1, -1):
        if lat.size and (sign * lat).max() > _LAST_PARALLEL and (sign * lat).min() > 0:
            return Polar(sign)
    return Mercator()


@dataclass(frozen=True)
class Screen:
    """A window on a plane: its top left corner, the side of one of its points, and their count."""

    plane: Plane
    left: float
    top: float
    step: float
    shape: tuple[int, int]

    @classmethod
    def around(
        cls,
        plane: Plane,
        lon: Floats,
        lat: Floats,
        metres: float,
        shape: tuple[int, int],
        *,
        is_whole: bool = True,
    ) -> Self:
        """Return the closest view of some cells of ``metres``, by default at a whole zoom."""
        if not lon.size:
            lon, lat = np.array([-170.0, 170]), np.array([-60.0, 60])
        places = np.array(plane.forward(unbroken(lon), lat))[::-1]
        places = places.clip([[-_WORLD / 2], [-np.inf]], [[_WORLD / 2], [np.inf]])
        v, u = (places.min(axis=1) + places.max(axis=1)) / 2
        cell = metres / float(plane.metres(v))
        step = max(1.1 * ((np.ptp(places, axis=1) + 2 * cell) / shape).max(), cell / 64)
        power = math.ceil(math.log2(step)) if is_whole else math.log2(step)
        step = 2.0 ** min(max(power, -MOST_ZOOM), 0)
        return cls(plane, u - shape[1] * step / 2, v - shape[0] * step / 2, step, shape)

    @classmethod
    def of_leaflet(cls, plane: Plane, bounds: Any, width: float) -> Self | None:
        """Return what a map of ``width`` points shows, or None if it is hidden."""
        (left, bottom), (right, top) = (plane.from_leaflet(*corner) for corner in bounds)
        if not (width >= 1 and right > left and bottom > top):
            return None
        step = max((right - left) / min(width, _MOST_POINTS), (bottom - top) / _MOST_POINTS)
        shape = max(round((bottom - top) / step), 1), max(round((right - left) / step), 1)
        return cls(plane, left, top, step, shape)

    @property
    def centre(self) -> tuple[float, float]:
        return self.left + self.shape[1] * self.step / 2, self.top + self.shape[0] * self.step / 2

    @property
    def leaflet_bounds(self) -> list[tuple[float, float]]:
        bottom, right = self.top + self.shape[0] * self.step, self.left + self.shape[1] * self.step
        return [self.plane.to_leaflet(self.left, bottom), self.plane.to_leaflet(right, self.top)]

    @property
    def metres(self) -> tuple[float, float]:
        """The least and the greatest side of a point on the ground."""
        sides = self.plane.metres(self.top + np.arange(self.shape[0]) * self.step) * self.step
        return float(sides.min()), float(sides.max())

    def lonlat(self) -> tuple[Floats, Floats]:
        """Return the place of each point's centre, in arrays that broadcast to the screen."""
        down, across = ((np.arange(count) + 0.5) * self.step for count in self.shape)
        return self.plane.inverse(self.left + across[None, :], self.top + down[:, None])

    def near(self, place: Point, radius: int) -> tuple[Floats, Floats]:
        """Return a place, and then those within ``radius`` points of it, the nearest first."""
        offsets = np.indices((2 * radius + 1,) * 2).reshape(2, -1) - radius
        order = (distances := np.hypot(*offsets)).argsort()[: (distances <= radius).sum()]
        (u, v), (across, down) = self.plane.forward(*place), offsets[:, order] * self.step
        return self.plane.inverse(u + across, v + down)

    def points(self, lon: Floats, lat: Floats) -> Indices:
        """Return the flat index of the point at each place, or -1."""
        u, v = self.plane.forward(lon, lat, near=self.centre[0])
        rows, columns = np.floor((v - self.top) / self.step), np.floor((u - self.left) / self.step)
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return np.where(inside, rows * self.shape[1] + columns, -1).astype(np.int64)
