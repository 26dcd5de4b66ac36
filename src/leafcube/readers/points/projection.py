"""Coordinates in any CRS and unit, as WGS84 degrees and metres."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points.options import IsFill, UsageError

Floats = NDArray[np.float64]

_STRAY_DEGREES = 5
"""How far beyond its stated area a CRS is still put to use, as UTM zones are."""


def pyproj() -> Any:
    return _checks.optional_module("pyproj", "las", "Reading projected coordinates")


def parse_crs(given: Any) -> Any:
    """Return a caller's CRS as pyproj's."""
    try:
        return pyproj().CRS.from_user_input(given)
    except pyproj().exceptions.CRSError as error:
        raise UsageError(f"--crs: {error}") from None


def height_unit(crs: Any) -> float | None:
    """Return the metres in a unit of the vertical axis, if any; negative for depths."""
    signs = {"up": 1, "down": -1}
    axes = [axis for axis in crs.axis_info if axis.direction in signs]
    return float(axes[0].unit_conversion_factor * signs[axes[0].direction]) if axes else None


def in_metres(z: Floats, unit: float, is_fill: IsFill) -> Floats:
    """Convert heights. A fill of -9999 feet stays -9999, and so is still known for one."""
    return z if unit == 1 else np.where(is_fill(z), z, z * unit)


def unit_name(metres: float) -> str:
    names = {1.0: "metres", 0.3048: "feet", 1200 / 3937: "US survey feet"}
    known = (name for size, name in names.items() if math.isclose(size, metres, rel_tol=1e-8))
    return next(known, f"units of {metres:g} m")


@functools.lru_cache(16)
def _transformer(crs: Any) -> Any:
    """Tiles of one survey share this, which takes longer to make than a small tile to read."""
    return pyproj().Transformer.from_crs(crs, "EPSG:4326", always_xy=True)


class Projection:
    """The horizontal part of a CRS. ``unit`` is the file's, in metres, if it has its own."""

    def __init__(self, crs: Any, name: str, unit: float | None = None) -> None:
        self.name, self.crs = name, crs.to_2d()
        if not (self.crs.is_projected or self.crs.is_geographic):
            raise UsageError(f"{crs.name} is neither a map's CRS nor degrees; give one with --crs")
        self.unit = 1.0
        """Metres in a unit of x and y, or 1 for degrees."""
        self._scale = 1.0
        if self.crs.is_projected:
            self.unit = own = self.crs.axis_info[0].unit_conversion_factor
            if unit is not None and not math.isclose(unit, own, rel_tol=1e-9):
                self.unit, self._scale = unit, unit / own
        try:
            self._transformer = _transformer(self.crs)
        except pyproj().exceptions.ProjError as error:
            raise FormatError(f"{crs.name} cannot be turned into WGS84: {error}") from None
        self._is_checked = False

    def __str__(self) -> str:
        unit = f", in {unit_name(self.unit)}" if self.crs.is_projected else ""
        return f"{self.crs.name}{unit}"

    def to_degrees(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return longitudes and latitudes, in new arrays."""
        lon, lat = self._transformer.transform(x * self._scale, y * self._scale, inplace=True)
        is_lost = ~((np.abs(lon) <= 360) & (np.abs(lat) <= 90))
        if is_lost.any() and (wrong := is_lost & np.isfinite(x + y)).any():
            at = wrong.argmax()
            raise FormatError(
                f"({x[at]}, {y[at]}) is no place in {self.crs.name}; give the right CRS with --crs"
            )
        if not self._is_checked and not is_lost.all():
            self._is_checked, at = True, is_lost.argmin()
            self._check_area(lon[at], lat[at])
        return lon, lat

    def _check_area(self, lon: float, lat: float) -> None:
        if (area := self.crs.area_of_use) is None:
            return
        width = (area.east - area.west) % 360 or 360
        along = (lon - area.west + _STRAY_DEGREES) % 360
        is_between = area.south - _STRAY_DEGREES <= lat <= area.north + _STRAY_DEGREES
        if along > width + 2 * _STRAY_DEGREES or not is_between:
            warn(
                f"{self.name}: its points land near longitude {lon:.2f}, latitude {lat:.2f}, far "
                f"from where {self.crs.name} is used; if that is wrong, give the CRS with --crs"
            )
