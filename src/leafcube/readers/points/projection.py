"""Coordinates in any CRS and unit, as WGS84 degrees and metres."""

import functools
import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.geo.crs import parse, transformer
from leafcube.geo.units import unit_name
from leafcube.readers.hive.area import Bounds
from leafcube.readers.points.options import IsFill, UsageError

if TYPE_CHECKING:
    from pyproj import CRS

Floats = NDArray[np.float64]
StatedBy = Literal["file", "caller", "both"]

_STRAY_DEGREES = 5
"""How far beyond its stated area a CRS is still put to use, as UTM zones are."""


def parse_crs(given: Any) -> "CRS":
    """Return a caller's CRS as pyproj's."""
    try:
        return parse(given)
    except ValueError as error:
        raise UsageError(f"crs= cannot be read: {error}") from None


def in_metres(z: Floats, unit: float, is_fill: IsFill) -> Floats:
    """Convert heights. A fill of -9999 feet stays -9999, and so is still known for one."""
    return z if unit == 1 else np.where(is_fill(z), z, z * unit)


def in_range(box: Bounds) -> Bounds | None:
    """Return a box of degrees with its longitudes within 180, or None if it is no such box."""
    west, south, east, north = box
    if not (abs(west) <= 360 and abs(east) <= 360 and -90 <= south <= north <= 90):
        return None
    if east - west >= 360:
        return -180, south, 180, north
    west, east = (side - math.copysign(360, side) * (abs(side) > 180) for side in (west, east))
    return west, south, east, north


@functools.lru_cache(16)
def _area_of_use(crs: "CRS") -> Any:
    """The older form of WKT states no area, so it is looked up."""
    crs = crs.source_crs if crs.is_bound and crs.source_crs else crs
    if crs.area_of_use is None and (code := crs.to_epsg()) is not None:
        return parse(code).area_of_use
    return crs.area_of_use


def _strays(area: Any, lon: Floats, lat: Floats) -> NDArray[np.bool_]:
    width = (area.east - area.west) % 360 or 360
    with np.errstate(invalid="ignore"):
        strays = (lon - area.west + _STRAY_DEGREES) % 360 > width + 2 * _STRAY_DEGREES
    strays |= (lat < area.south - _STRAY_DEGREES) | (lat > area.north + _STRAY_DEGREES)
    return np.asarray(strays & np.isfinite(lat))


class Projection:
    """The horizontal part of a CRS. ``unit`` is the file's, in metres, if it has its own.

    Points far outside the area of a CRS that only the file states are refused.
    """

    def __init__(
        self, crs: "CRS", name: str, stated_by: StatedBy, unit: float | None = None
    ) -> None:
        self.name, self.crs, self.stated_by = name, crs.to_2d(), stated_by
        if not (self.crs.is_projected or self.crs.is_geographic):
            raise UsageError(f"{crs.name} is neither a map's CRS nor degrees; give one with crs=")
        self.unit = 1.0
        """Metres in a unit of x and y, or 1 for degrees."""
        self._scale = 1.0
        if self.crs.is_projected:
            self.unit = own = self.crs.axis_info[0].unit_conversion_factor
            if unit is not None and not math.isclose(unit, own, rel_tol=1e-9):
                self.unit, self._scale = unit, unit / own
        try:
            self._transformer = transformer(self.crs)
        except ValueError as error:
            raise FormatError(f"{error}; give another CRS with crs=") from None
        self._area = None if stated_by == "both" else _area_of_use(self.crs)

    def __str__(self) -> str:
        unit = f", in {unit_name(self.unit)}" if self.crs.is_projected else ""
        return f"{self.crs.name}{unit}"

    def _transformed(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        lon, lat = self._transformer.transform(x * self._scale, y * self._scale, inplace=True)
        return np.atleast_1d(lon), np.atleast_1d(lat)

    def to_degrees(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return longitudes and latitudes, in new arrays."""
        lon, lat = self._transformed(x, y)
        is_lost = ~((np.abs(lon) <= 360) & (np.abs(lat) <= 90))
        if is_lost.any() and (wrong := is_lost & np.isfinite(x + y)).any():
            at = wrong.argmax()
            raise FormatError(
                f"({x[at]}, {y[at]}) is no place in {self.crs.name}; give the right CRS with crs="
            )
        if (stray := self._first_stray(lon, lat)) is not None:
            at = stray
            problem = (
                f"({x[at]}, {y[at]}) lands at longitude {lon[at]:.2f}, latitude {lat[at]:.2f}, far "
                f"from where {self.crs.name} is used"
            )
            if self.stated_by == "file":
                raise FormatError(f"{problem}; give the right CRS, or confirm this one, with crs=")
            warn(f"{self.name}: {problem}; it is placed as crs= says")
            self._area = None
        return lon, lat

    def _first_stray(self, lon: Floats, lat: Floats) -> np.intp | None:
        if self._area is None or not lon.size:
            return None
        ends = np.array([(axis.min(), axis.max()) for axis in (lon, lat)])
        is_compact = np.isfinite(ends).all() and np.ptp(ends[0]) < _STRAY_DEGREES
        if is_compact and not _strays(self._area, *ends).any():
            return None
        strays = _strays(self._area, lon, lat)
        return strays.argmax() if strays.any() else None

    def box_in_degrees(self, box: Bounds) -> Bounds | None:
        """Return a box around one in x and y. West is past east across the antimeridian."""
        west, south, east, north = (side * self._scale for side in box)
        if not (-math.inf < west <= east < math.inf and -math.inf < south <= north < math.inf):
            return None
        return in_range(self._transformer.transform_bounds(west, south, east, north))

    def looks_swapped(self, x: Floats, y: Floats) -> bool:
        """Tell whether points lie far outside the CRS's area, but inside with x and y exchanged."""
        if self._first_stray(*self._transformed(x, y)) is None:
            return False
        lon, lat = self._transformed(y, x)
        return bool(np.isfinite(lat).any()) and self._first_stray(lon, lat) is None
