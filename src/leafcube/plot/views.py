"""The planes that a map is drawn on: longitude and latitude, a pole's, or the grid's own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube.plot.common import label_of
from leafcube.plot.pixels import (
    ECCENTRICITY_SQUARED,
    Floats,
    Indices,
    Pixels,
    ProjectedPixels,
    pixels_of,
    unbroken,
    wrapped,
)

Extent = tuple[float, float, float, float]
"""Left, right, bottom and top."""

DEGREE_LABELS = ("Longitude (°E)", "Latitude (°N)")

_KM_PER_DEGREE = 111.69
"""Of latitude, near a pole."""
_MOST_BEND = 20
"""Degrees of longitude, beyond which a polar area's parallels are far from straight."""
_GRATICULE_TEXT = {
    "size": "x-small",
    "ha": "center",
    "va": "center",
    "bbox": {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
}


def _stretch(lat: Floats) -> float:
    """Return how many times longer a degree of latitude is than one of longitude."""
    middle = math.radians(min(abs(lat.min() + lat.max()) / 2, 89.9999))
    flattening = (1 - ECCENTRICITY_SQUARED) / (1 - ECCENTRICITY_SQUARED * math.sin(middle) ** 2)
    return flattening / math.cos(middle)


def _bendable(ring: Floats) -> tuple[Floats, Floats]:
    """Return a ring's longitudes and latitudes, at most a degree of longitude apart."""
    along = np.append(0, np.ceil(np.abs(np.diff(ring[:, 0])) + 1e-9).cumsum())
    lon, lat = (np.interp(np.arange(along[-1] + 1), along, own) for own in ring.T)
    return lon, lat


def _write_in_full(axis: Any, *, is_longitude: bool) -> None:
    """Label ticks with no offset or exponent, and longitudes within -180..180."""

    def text(value: float, position: int | None) -> str:
        ticks = np.asarray(axis.get_majorticklocs())
        decimals = next((n for n in range(7) if np.allclose(ticks, ticks.round(n), 0, 1e-9)), 7)
        if is_longitude and abs(round(value, 7)) > 180:
            value = wrapped(value)
        return f"{value:z.{6 if position is None else decimals}f}".replace("-", "\N{MINUS SIGN}")

    axis.set_major_formatter(text)


class View(ABC):
    """Where the pixels that have values lie on a plane, and which pixel lies at any point of it."""

    x: Floats
    y: Floats
    size: tuple[float, float]
    """A pixel's width and height, roughly unless ``is_aligned``."""
    labels: tuple[str, str]
    aspect = 1.0
    is_aligned = False
    outlines: Sequence[Floats] = ()
    """The (n, 2) rings of circles and polygons, with values or not."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels

    @property
    def extent(self) -> Extent:
        if self.outlines:
            x, y = np.concatenate(self.outlines).T
            return x.min(), x.max(), y.min(), y.max()
        # A sheared cell's far corner may be nearly twice its size from its centre.
        width, height = (side * (0.5 if self.is_aligned else 2) for side in self.size)
        x, y = self.x, self.y
        return x.min() - width, x.max() + width, y.min() - height, y.max() + height

    @abstractmethod
    def pixel_at(self, x: Floats, y: Floats) -> Indices: ...

    def decorate(self, ax: Any, extent: Extent) -> None:
        _write_in_full(ax.xaxis, is_longitude=self.labels == DEGREE_LABELS)
        _write_in_full(ax.yaxis, is_longitude=False)


class _Graticule(View):
    labels = DEGREE_LABELS

    def __init__(self, pixels: Pixels, lon: Floats, lat: Floats, rings: list[Floats]) -> None:
        super().__init__(pixels)
        self.x, self.y, self.aspect = lon, lat, _stretch(lat)
        degrees = pixels.metres / 1000 / _KM_PER_DEGREE
        self.size = degrees * self.aspect, degrees
        turns = np.round((lon.mean() - np.array([ring[0, 0] for ring in rings])) / 360)
        self.outlines = [
            ring + np.array([360 * n, 0]) for ring, n in zip(rings, turns, strict=True)
        ]

    def pixel_at(self, x: Floats, y: Floats) -> Indices:
        return self._pixels.under(x, y)


class _Polar(View):
    """Azimuthal and equidistant, in kilometres, with 90°E to the right."""

    def __init__(self, pixels: Pixels, lon: Floats, lat: Floats, rings: list[Floats]) -> None:
        super().__init__(pixels)
        self._sign = 1 if lat[0] > 0 else -1
        self.x, self.y = self._project(lon, lat)
        self.size = (pixels.metres / 1000,) * 2
        self.outlines = [np.stack(self._project(*_bendable(ring)), axis=1) for ring in rings]
        pole, up = ("North", "180°") if self._sign > 0 else ("South", "0°")
        self.labels = f"From the {pole} Pole towards 90°E (km)", f"Towards {up} (km)"

    def _project(self, lon: Any, lat: Any) -> tuple[Floats, Floats]:
        radius, angle = (90 - self._sign * lat) * _KM_PER_DEGREE, np.radians(lon)
        return radius * np.sin(angle), -self._sign * radius * np.cos(angle)

    def _lonlat(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        lon = np.degrees(np.arctan2(x, -self._sign * y))
        return lon, self._sign * (90 - np.hypot(x, y) / _KM_PER_DEGREE)

    def pixel_at(self, x: Floats, y: Floats) -> Indices:
        return self._pixels.under(*self._lonlat(x, y))

    def decorate(self, ax: Any, extent: Extent) -> None:
        from matplotlib.ticker import MaxNLocator

        super().decorate(ax, extent)
        left, right, bottom, top = extent
        lat = self._lonlat(*np.meshgrid(np.linspace(left, right), np.linspace(bottom, top)))[1]
        turn = np.linspace(-180, 180, 1441)
        reach = self._sign * np.linspace(90, np.abs(lat).min(), 1441)
        parallels = MaxNLocator(4).tick_values(lat.min(), lat.max())
        lines: list[tuple[Any, Any, str, float]] = [
            (turn, at, f"{abs(at):.8g}°{'NS'[int(at < 0)]}", 0.46)
            for at in parallels
            if abs(at) < 90
        ]
        lines += [(at, reach, f"{abs(at)}°{'EW'[at < 0]}", 0.85) for at in range(-150, 181, 30)]
        for east, north, name, where in lines:
            x, y = self._project(east, north)
            seen = np.flatnonzero((left < x) & (x < right) & (bottom < y) & (y < top))
            if seen.size > 40:
                ax.plot(x, y, color="0.6", linewidth=0.5, scalex=False, scaley=False)
                at = seen[int(where * seen.size)]
                ax.text(x[at], y[at], name, **_GRATICULE_TEXT)


class _Projected(View):
    is_aligned = True

    def __init__(
        self, pixels: ProjectedPixels, array: xr.DataArray, filled: NDArray[np.intp]
    ) -> None:
        super().__init__(pixels)
        self._grid = pixels
        rows, columns = np.divmod(filled, pixels.x.centres.size)
        self.x, self.y = pixels.x.centres[columns], pixels.y.centres[rows]
        self.size = pixels.x.step, pixels.y.step
        if pixels.in_degrees:
            self.labels, self.aspect = DEGREE_LABELS, _stretch(self.y)
        else:
            crs = array["spatial_ref"].attrs.get("projected_crs_name", "unknown")
            self.labels = (
                label_of(array["x"]) + f", {crs}" * (crs != "unknown"),
                label_of(array["y"]),
            )

    def pixel_at(self, x: Floats, y: Floats) -> Indices:
        return self._grid.at(x, y)


def view_of(array: xr.DataArray, values: Floats) -> tuple[View, Indices] | None:
    """Return the plane that suits a variable's finite ``values``, and their pixels; or None."""
    if not np.isfinite(values).any():
        return None
    pixels = pixels_of(array)
    if isinstance(pixels, ProjectedPixels):
        filled = np.flatnonzero(np.isfinite(values))
        return _Projected(pixels, array, filled), filled
    lon, lat = pixels.centres()
    filled = np.flatnonzero(np.isfinite(values) & np.isfinite(lon))
    if not filled.size:
        return None
    lon, lat, rings = unbroken(lon[filled]), lat[filled], pixels.outlines(np.arange(values.size))
    touches_pole = (90 - np.abs(lat).max()) * _KM_PER_DEGREE < 3 * pixels.metres / 1000
    is_polar = (lat.min() > 55 or lat.max() < -55) and (np.ptp(lon) > _MOST_BEND or touches_pole)
    return (_Polar if is_polar else _Graticule)(pixels, lon, lat, rings), filled
