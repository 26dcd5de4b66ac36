"""Which pixel of a result lies at a place. It reads coordinates, so a result may be cut first."""

import math
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube._warnings import warn
from leafcube.analysis.grids.native import NativePlane
from leafcube.analysis.grids.projected import transformed, transformer
from leafcube.cells import cell_size
from leafcube.readers.hive.area import format_bounds

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Point = tuple[float, float]

EQUATORIAL_RADIUS = 6_378_137.0
ECCENTRICITY_SQUARED = 6.694379990141317e-3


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


class Pixels:
    """The grid of a (y, x) variable that has at least one pixel. Its indices are flat, by rows."""

    def __init__(self, array: xr.DataArray) -> None:
        self._coords = coords = array.coords
        self.is_native = "healpix" in coords
        if self.is_native:
            grid = coords["healpix"].attrs
            self._plane = NativePlane(
                int(grid["cell_order"]), str(grid["latitude"]), int(grid["base_cell"])
            )
            size = 1.0
        else:
            self._wkt = coords["spatial_ref"].attrs["crs_wkt"]
            size = abs(float(coords["spatial_ref"].attrs["GeoTransform"].split()[1]))
        self.y, self.x = _Axis(coords["y"], size), _Axis(coords["x"], size)
        self.in_degrees = str(coords["x"].attrs.get("units")).startswith("degree")

    @property
    def metres(self) -> float:
        """Roughly the side of a pixel on the ground."""
        step = math.sqrt(self.y.step * self.x.step)
        if self.is_native:
            return step * cell_size(self._plane.order)
        unit: float = transformer(self._wkt).target_crs.axis_info[0].unit_conversion_factor
        return step * unit * (EQUATORIAL_RADIUS if self.in_degrees else 1)

    def centres(self) -> tuple[Floats, Floats]:
        """Return every pixel's longitude and latitude; NaN where it is off the globe."""
        lon, lat = (self._coords[name].transpose("y", "x").to_numpy() for name in ("lon", "lat"))
        return lon.ravel(), lat.ravel()

    def at(self, x: Floats, y: Floats) -> Indices:
        """Return the pixel at each position in the grid's own coordinates, or -1."""
        rows, columns = self.y.find(y), self.x.find(x)
        return np.where((rows < 0) | (columns < 0), -1, rows * self.x.centres.size + columns)

    def under(self, lon: Floats, lat: Floats) -> Indices:
        """Return the pixel that holds each place, or -1."""
        if not self.is_native:
            x, y = transformed(self._wkt, lon, lat)
            return self.at(wrapped(x, float(self.x.centres.mean())) if self.in_degrees else x, y)
        lon, lat = np.broadcast_arrays(lon, lat)
        order, latitude = self._plane.order, self._plane.latitude
        words = morton.from_lonlat(lon, np.clip(lat, -90, 90), order, latitude=latitude)
        boxes = self._plane.boxes(morton.to_nested(words.ravel())[0].view(np.int64), order)
        found = self.at(boxes[:, 1].astype(float), boxes[:, 0].astype(float))
        return np.where(np.abs(lat) <= 90, found.reshape(lat.shape), -1)

    def take(self, array: xr.DataArray, pixels: Indices) -> Floats:
        """Return the values of some pixels, along axis 0. A lazy array loads no others."""
        rows, columns = (xr.Variable("pixel", i) for i in np.divmod(pixels, self.x.centres.size))
        chosen = array.variable.isel(y=rows, x=columns).transpose("pixel", ...)
        return chosen.to_numpy().astype(np.float64)

    def warn_missed(self, what: str) -> None:
        lon, lat = self.centres()
        lon, lat = unbroken(lon[np.isfinite(lon)]), lat[np.isfinite(lat)]
        box = wrapped(lon.min()), lat.min(), wrapped(lon.max()), lat.max()
        warn(f"no data {what}; the grid spans {format_bounds(box)} as (west, south, east, north)")
