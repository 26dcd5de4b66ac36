"""What tables of text and of Parquet share: from columns of numbers to points."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.geo import vertical
from leafcube.geo.crs import height_unit
from leafcube.geo.units import METRES, unit_name
from leafcube.readers.points import Points, clocks, columns
from leafcube.readers.points.named_units import length_unit
from leafcube.readers.points.options import IsFill, ReadOptions, UsageError
from leafcube.readers.points.projection import Projection, StatedBy, in_metres, parse_crs
from leafcube.readers.points.source import Input, PointSource

if TYPE_CHECKING:
    from pyproj import CRS

Floats = NDArray[np.float64]

DEGREE_LIMITS = {"lon": 360, "lat": 90}
NOT_A_TIME = "is not a date such as 2020-03-01 or 2020-03-01T12:00:00, from 1850 to 2141"


def outside(degrees: Floats, limit: int, is_fill: IsFill) -> list[int]:
    """Return the rows whose coordinate is neither in range nor a mark of a missing one."""
    rows = np.flatnonzero(np.abs(degrees) > limit)
    return list(rows[np.isfinite(degrees[rows]) & ~is_fill(degrees[rows])].tolist())


def beyond(limit: int) -> str:
    return f"is beyond {limit} degrees; are the columns swapped, or projected and in need of crs=?"


def _stated_unit(name: str, below: str | None, of_crs: float | None) -> float | None:
    """Return the metres in a column's unit, which may stand ``below`` its name."""
    unit = length_unit(f"({below})") if below else None
    unit = unit or length_unit(name)
    # People write "ft" for either foot, and the CRS knows which.
    is_loose = unit == METRES["ft"] and of_crs and math.isclose(abs(of_crs), unit, rel_tol=1e-3)
    return abs(of_crs or 1) if is_loose else unit


class Tabular(PointSource):
    noun = "rows"
    takes = (
        *("lon", "lat", "z", "weights", "time", "decimal"),
        *("crs", "z_unit", "vertical_datum", "date"),
    )
    has_heights: ClassVar[bool] = True

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.chosen = {"lon": options.lon, "lat": options.lat}
        if self.has_heights:
            self.chosen["z"] = options.z
        if options.weights is not None:
            self.chosen["weights"] = options.weights
        self.needs_times = bool(options.times) or options.time is not None
        self.z_unit = 1.0
        self.set_crs(None if options.crs is None else parse_crs(options.crs), "caller")

    def set_crs(self, crs: "CRS | None", stated_by: StatedBy) -> None:
        self.crs = crs
        self.projection = None if crs is None else Projection(crs, self.file.name, stated_by)
        self.is_projected = bool(self.projection and self.projection.crs.is_projected)
        self.limits = {} if self.is_projected else DEGREE_LIMITS
        self.datum = self.options.vertical_datum or vertical.of_crs(crs)

    def begin(self, names: dict[str, str], units: Mapping[str, str]) -> None:
        """Note each role's column, and settle the units. ``units`` are stated apart from names."""
        self.names, self._is_first = names, True
        self.tally.remark(", ".join(f"{role} from {name!r}" for role, name in names.items()))
        if (plane := self.projection) is not None and self.is_projected:
            x, y = (_stated_unit(names[r], units.get(r), plane.unit) for r in ("lon", "lat"))
            if x and y and x != y:
                raise UsageError(f"{names['lon']!r} and {names['lat']!r} differ in their units")
            self.projection = Projection(plane.crs, plane.name, plane.stated_by, x or y)
        if self.has_heights:
            self.z_unit = self._z_unit(names["z"], units.get("z"))
        if self.projection is not None or self.z_unit != 1:
            plane_text = "" if self.projection is None else f"{self.projection}; "
            self.tally.remark(f"{plane_text}heights in {unit_name(self.z_unit)}")

    def _z_unit(self, name: str, below: str | None) -> float:
        if self.options.z_unit is not None:
            return METRES[self.options.z_unit]
        up = None if self.crs is None else height_unit(self.crs)
        across = 1.0 if self.projection is None else self.projection.unit
        if (stated := _stated_unit(name, below, up or across)) is not None:
            return math.copysign(stated, up or 1)
        if up is None and math.isclose(across, METRES["ft"], rel_tol=1e-3):
            warn(
                f"{self.file.name}: heights are taken as {unit_name(across)}, like x and y; "
                "z_unit= names another unit"
            )
            return across
        return up or 1.0

    def _check_axes(self, projection: Projection, x: Floats, y: Floats) -> None:
        """Refuse projected positions that are plainly degrees, or exchanged."""
        placed = np.isfinite(x + y)
        x, y, (x_name, y_name) = x[placed], y[placed], (self.names[r] for r in ("lon", "lat"))
        if not x.size:
            return
        self._is_first = False
        if columns.names_degrees(x_name) and (abs(x) <= 360).all() and (abs(y) <= 90).all():
            raise UsageError(f"{x_name!r} holds degrees, but crs= is a projection")
        if self.options.lon is None and projection.looks_swapped(x[:1000], y[:1000]):
            raise UsageError(
                f"{x_name!r} and {y_name!r} lie far from where {projection.crs.name} is used, "
                "unless they are exchanged; name the easting with lon= and the northing with lat="
            )

    def degrees(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return WGS84 longitudes and latitudes."""
        if self.projection is None:
            return x, y
        if not self.is_projected:
            return self.projection.to_degrees(
                np.where((abs(x) > 360) | (abs(y) > 90), np.nan, x), y
            )
        x = np.where(self.options.is_fill(x) & self.options.is_fill(y), np.nan, x)
        if self._is_first:
            self._check_axes(self.projection, x, y)
        return self.projection.to_degrees(x, y)

    def points(self, values: dict[str, Floats], times: clocks.Times | None) -> Points:
        self.tally.total += values["z"].size
        z = in_metres(values["z"], self.z_unit, self.options.is_fill)
        return Points(*self.degrees(values["lon"], values["lat"]), z, values.get("weights"), times)
