"""What tables of text and of Parquet share: from columns of numbers to points."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.formats.hive import datum
from leafcube.readers.points import Points, clocks, columns
from leafcube.readers.points.options import METRES_PER_UNIT, IsFill, ReadOptions, UsageError
from leafcube.readers.points.projection import (
    Projection,
    height_unit,
    in_metres,
    parse_crs,
    unit_name,
)
from leafcube.readers.points.source import Input, PointSource

Floats = NDArray[np.float64]

DEGREE_LIMITS = {"lon": 360, "lat": 90}
NOT_A_TIME = "is not a date such as 2020-03-01 or 2020-03-01T12:00:00, from 1850 to 2141"

_NOT_METRES = re.compile(r"(^|[\W_])(ft|ftus|feet|foot|km|cm|mm)($|\W)", re.IGNORECASE)
_METRES = re.compile(r"(^|[\W_])(m|met(er|re)s?)($|\W)", re.IGNORECASE)


def outside(degrees: Floats, limit: int, is_fill: IsFill) -> list[int]:
    """Return the rows whose coordinate is neither in range nor a mark of a missing one."""
    rows = np.flatnonzero(np.abs(degrees) > limit)
    return list(rows[np.isfinite(degrees[rows]) & ~is_fill(degrees[rows])].tolist())


def beyond(limit: int) -> str:
    return f"is beyond {limit} degrees; are the columns swapped, or projected and in need of --crs?"


class Tabular(PointSource):
    noun = "rows"
    takes = (
        *("lon", "lat", "z", "weights", "time", "decimal"),
        *("crs", "z_unit", "vertical_datum", "date"),
    )

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.chosen = {"lon": options.lon, "lat": options.lat, "z": options.z}
        if options.weights is not None:
            self.chosen["weights"] = options.weights
        self.needs_times = bool(options.times) or options.time is not None
        self.z_unit = 1.0
        self.set_crs(None if options.crs is None else parse_crs(options.crs))

    def set_crs(self, crs: Any) -> None:
        self.crs = crs
        self.projection = None if crs is None else Projection(crs, self.file.name)
        self.is_projected = bool(self.projection and self.projection.crs.is_projected)
        self.limits = {} if self.is_projected else DEGREE_LIMITS
        self.datum = self.options.vertical_datum or datum.of_crs(crs)

    def begin(self, names: dict[str, str], units: Sequence[str] = ()) -> None:
        """Note each role's column, and settle the unit of heights. ``units`` stand below them."""
        self.names = names
        self.tally.remark(", ".join(f"{role} from {name!r}" for role, name in names.items()))
        marks = [*units, *(match[0] for match in columns.UNIT.finditer(names["z"]))]
        self.z_unit = self._z_unit(marks)
        if self.projection is not None:
            self.tally.remark(f"{self.projection}; heights in {unit_name(self.z_unit)}")

    def _z_unit(self, marks: Sequence[str]) -> float:
        if self.options.z_unit is not None:
            return METRES_PER_UNIT[self.options.z_unit]
        if any(map(_METRES.search, marks)):
            return 1.0
        if self.crs is not None and (stated := height_unit(self.crs)) is not None:
            return stated
        if self.projection is not None and self.projection.unit != 1:
            unit = unit_name(self.projection.unit)
            warn(f"{self.file.name}: heights are taken as {unit}, like x and y; see --z-unit")
            return self.projection.unit
        for mark in filter(_NOT_METRES.search, marks):
            unit = mark.strip(" _()[]")
            warn(
                f"{self.file.name}: heights in {unit} are stored unconverted, as metres; "
                "see --z-unit"
            )
        return 1.0

    def points(self, values: dict[str, Floats], times: clocks.Times | None) -> Points:
        lon, lat, z = values["lon"], values["lat"], values["z"]
        self.tally.total += z.size
        if self.is_projected and columns.names_degrees(self.names["lon"]):
            x, y = lon[np.isfinite(lon)], lat[np.isfinite(lat)]
            if x.size and (np.abs(x) <= 360).all() and (np.abs(y) <= 90).all():
                raise UsageError(f"{self.names['lon']!r} holds degrees, but --crs is a projection")
        if self.projection is not None:
            is_fill = self.options.is_fill
            unplaced = (
                is_fill(lon) & is_fill(lat)
                if self.is_projected
                else (abs(lon) > 360) | (abs(lat) > 90)
            )
            lon = np.where(unplaced, np.nan, lon)
            lon, lat = self.projection.to_degrees(lon, lat)
        return Points(
            lon, lat, in_metres(z, self.z_unit, self.options.is_fill), values.get("weights"), times
        )
