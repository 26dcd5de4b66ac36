"""Which pixel of a result lies at a place. It reads coordinates, so a result may be cut first."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube._warnings import warn
from leafcube.analysis.behind import Circle, Pixel, Polygon, Zone
from leafcube.analysis.targets.grid.native import NativePlane
from leafcube.cells import cell_size
from leafcube.geo import shapes, vector
from leafcube.geo.crs import EARTH_RADIUS, transformed, unit_length
from leafcube.geo.grid import Placement
from leafcube.readers.hive.area import format_bounds

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Point = tuple[float, float]

EQUATORIAL_RADIUS = 6_378_137.0
ECCENTRICITY_SQUARED = 6.694379990141317e-3
_LEAST_RADIUS = 0.5
SHAPE, RADIUS = "zone_shape", "zone_radius"
"""The coordinates of a table's polygons, in degrees, and of its circles, in metres."""


def checked_point(name: str, point: Any) -> Point:
    if isinstance(point, str | dict | set) or not hasattr(point, "__len__") or len(point) != 2:
        raise TypeError(f"{name} must be (longitude, latitude) in degrees, got {point!r}")
    lon, lat = (_checks.finite(name, degrees) for degrees in point)
    if abs(lat) > 90:
        raise ValueError(f"the latitude of {name}, {lat:g}, is beyond 90; longitude comes first")
    return lon, lat


def wrapped(lon: Any, around: float = 0.0) -> Any:
    """Return the same longitudes within half a turn of ``around``."""
    return lon - 360 * np.floor((lon - around) / 360 + 0.5)


def unbroken(lon: Floats) -> Floats:
    """Return longitudes that run on past 180 if that makes their span shorter."""
    eastward = lon % 360
    return eastward if np.ptp(eastward) < min(float(np.ptp(lon)) - 1e-9, 340) else lon


class _Axis:
    """The rows or the columns of a grid, which may skip some of the plane's."""

    def __init__(self, centres: xr.DataArray, pixel_size: float) -> None:
        self.centres: Floats = centres.to_numpy().astype(np.float64)
        self._order = np.argsort(self.centres)
        steps = np.diff(self.centres[self._order])
        coarsened = steps.size > 1 and np.allclose(steps, steps[0], rtol=1e-6, atol=0)
        self.step = float(steps.mean()) if coarsened else pixel_size

    def find(self, positions: Floats) -> Indices:
        starts = self.centres[self._order] - self.step / 2
        at = starts.searchsorted(positions, "right") - 1
        inside = (at >= 0) & (positions <= starts[at] + self.step * (1 + 1e-6))
        return np.where(inside, self._order[at], -1)


class Pixels(ABC):
    """The grid of a (y, x) variable that has at least one pixel. Its indices are flat, by rows."""

    metres: float
    """Roughly the side of a pixel on the ground."""
    is_resampled = False
    """The caller has coarsened or thinned the grid."""

    def __init__(self, array: xr.DataArray) -> None:
        self._coords, self._columns = array.coords, array.sizes["x"]

    @abstractmethod
    def under(self, lon: Floats, lat: Floats) -> Indices:
        """Return the pixel that holds each place, or -1."""

    def centres(self) -> tuple[Floats, Floats]:
        """Return every pixel's longitude and latitude; NaN where it is off the globe."""
        lon, lat = (self._coords[name].transpose("y", "x").to_numpy() for name in ("lon", "lat"))
        return lon.ravel(), lat.ravel()

    def sizes(self, pixels: Indices) -> Floats:
        """Return roughly the side of each of some pixels, in metres."""
        return np.full(pixels.size, self.metres)

    def outlines(self, pixels: Indices) -> list[Floats]:
        """Return the (n, 2) rings of those that are circles or polygons, in degrees."""
        return []

    def zone(self, pixel: int) -> Zone:
        return Circle(*(float(own[pixel]) for own in self.centres()))

    def take(self, array: xr.DataArray, pixels: Indices) -> Floats:
        """Return the values of some pixels, along axis 0. A lazy array loads no others."""
        rows, columns = (xr.Variable("pixel", i) for i in np.divmod(pixels, self._columns))
        chosen = array.variable.isel(y=rows, x=columns).transpose("pixel", ...)
        return chosen.to_numpy().astype(np.float64)

    def warn_missed(self, what: str) -> None:
        lon, lat = self.centres()
        lon, lat = unbroken(lon[np.isfinite(lon)]), lat[np.isfinite(lat)]
        box = wrapped(lon.min()), lat.min(), wrapped(lon.max()), lat.max()
        warn(f"no data {what}; the grid spans {format_bounds(box)} as (west, south, east, north)")


class _Gridded(Pixels):
    def __init__(self, array: xr.DataArray, height: float, width: float) -> None:
        super().__init__(array)
        self.y, self.x = _Axis(array["y"], height), _Axis(array["x"], width)
        self.metres = math.sqrt(self.y.step * self.x.step)
        self.is_resampled = not np.allclose([self.y.step, self.x.step], [height, width], 1e-4, 0)

    def at(self, x: Floats, y: Floats) -> Indices:
        """Return the pixel at each position in the grid's own coordinates, or -1."""
        rows, columns = self.y.find(y), self.x.find(x)
        return np.where((rows < 0) | (columns < 0), -1, rows * self._columns + columns)


class ProjectedPixels(_Gridded):
    def __init__(self, array: xr.DataArray) -> None:
        system = array["spatial_ref"].attrs
        placement = Placement.stored(system)
        super().__init__(array, abs(placement.down), abs(placement.across))
        self._wkt = system["crs_wkt"]
        self.in_degrees = str(array["x"].attrs.get("units")).startswith("degree")
        self.metres *= unit_length(self._wkt)

    def under(self, lon: Floats, lat: Floats) -> Indices:
        x, y = transformed(self._wkt, lon, lat)
        return self.at(wrapped(x, float(self.x.centres.mean())) if self.in_degrees else x, y)

    def zone(self, pixel: int) -> Zone:
        row, column = divmod(pixel, self._columns)
        left, top = self.x.centres[column] - self.x.step / 2, self.y.centres[row] + self.y.step / 2
        return Pixel(self._wkt, Placement(left, top, self.x.step, -self.y.step))


def cells_under(lon: Floats, lat: Floats, order: int, latitude: str) -> Indices:
    """Return the NESTED index of the cell at each place, or -1 beyond a pole."""
    lon, lat = np.broadcast_arrays(lon, lat)
    words = morton.from_lonlat(lon, np.clip(lat, -90, 90), order, latitude=latitude)
    return np.where(np.abs(lat) <= 90, morton.to_nested(words)[0].astype(np.int64), -1)


class NativePixels(_Gridded):
    def __init__(self, array: xr.DataArray) -> None:
        super().__init__(array, 1, 1)
        grid = array["healpix"].attrs
        self._plane = NativePlane(
            int(grid["cell_order"]), str(grid["latitude"]), int(grid["base_cell"])
        )
        self.metres *= cell_size(self._plane.order)

    def under(self, lon: Floats, lat: Floats) -> Indices:
        cells = cells_under(lon, lat, self._plane.order, self._plane.latitude)
        boxes = self._plane.boxes(np.maximum(cells.ravel(), 0), self._plane.order)
        found = self.at(boxes[:, 1].astype(float), boxes[:, 0].astype(float))
        return np.where(cells >= 0, found.reshape(cells.shape), -1)


class _Rows(Pixels):
    """A table's rows, each in the cell at its place. The first row in a cell speaks for it."""

    def __init__(self, array: xr.DataArray) -> None:
        super().__init__(array)
        grid = array["healpix"].attrs
        self._system = int(grid["cell_order"]), str(grid["latitude"])
        self._cells, self._rows = np.unique(
            cells_under(*self.centres(), *self._system), return_index=True
        )
        self.metres = cell_size(self._system[0])

    def under(self, lon: Floats, lat: Floats) -> Indices:
        cells = cells_under(lon, lat, *self._system)
        at = self._cells[:-1].searchsorted(cells)
        return np.where(self._cells[at] == cells, self._rows[at], -1)


class Zones(Pixels):
    """A table's circles or polygons. Where they overlap, the smallest is on top."""

    def __init__(self, array: xr.DataArray) -> None:
        super().__init__(array)
        lon, lat = self.centres()
        self._radii = array[RADIUS].to_numpy() if RADIUS in array.coords else None
        if self._radii is None:
            self._shapes = array[SHAPE].to_numpy()
            areas = shapes.square_degrees(self._shapes) * np.cos(np.radians(lat))
            self._sizes = np.radians(np.sqrt(areas)) * EARTH_RADIUS
        else:
            radii = np.maximum(self._radii, _LEAST_RADIUS)
            self._shapes, self._sizes = shapes.circles(lon, lat, radii), 2 * radii
        self.metres = max(float(np.median(self._sizes)), _LEAST_RADIUS)

    def under(self, lon: Floats, lat: Floats) -> Indices:
        return shapes.holders(self._shapes, lon, lat)

    def sizes(self, pixels: Indices) -> Floats:
        return np.asarray(self._sizes[pixels])

    def outlines(self, pixels: Indices) -> list[Floats]:
        return shapes.outlines(self._shapes[pixels])

    def zone(self, pixel: int) -> Zone:
        if self._radii is None:
            return Polygon(vector.rings_in(self._shapes[pixel]))
        lon, lat = (float(own[pixel]) for own in self.centres())
        return Circle(lon, lat, float(self._radii[pixel]))


def pixels_of(array: xr.DataArray) -> Pixels:
    if SHAPE in array.coords or RADIUS in array.coords:
        return Zones(array)
    if "healpix" not in array.coords:
        return ProjectedPixels(array)
    return NativePixels(array) if "base_cell" in array["healpix"].attrs else _Rows(array)
