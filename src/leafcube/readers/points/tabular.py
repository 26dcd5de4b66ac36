"""What tables of text and of Parquet share: from columns of numbers to points."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.geo import vertical
from leafcube.geo.crs import height_unit
from leafcube.geo.units import METRES, unit_name
from leafcube.readers.points import Points, clocks, columns
from leafcube.readers.points.flags import Flag, flags_of, usual_units
from leafcube.readers.points.named_units import length_unit, name_and_unit
from leafcube.readers.points.options import IsFill, ReadOptions, UsageError
from leafcube.readers.points.projection import Projection, StatedBy, in_metres, parse_crs
from leafcube.readers.points.source import Input, PointSource, Values

if TYPE_CHECKING:
    from pyproj import CRS

    from leafcube.readers.points.time_columns import TimeColumn

Floats = NDArray[np.float64]

DEGREE_LIMITS = {"lon": 360, "lat": 90}
ROUNDING_DEGREES = 1e-9

_RADIANS = re.compile(r"[\W_]rad(ians?)?\b", re.IGNORECASE)


def within(degrees: Floats, limit: int, is_fill: IsFill) -> tuple[Floats, list[int]]:
    """Return coordinates with those a rounding error past ``limit`` put on it, and the bad rows.

    A bad one is neither in range nor a mark of a missing one.
    """
    rows = np.flatnonzero(np.abs(degrees) > limit)
    if (is_rounded := np.abs(degrees[rows]) < limit + ROUNDING_DEGREES).any():
        degrees, near, rows = degrees.copy(), rows[is_rounded], rows[~is_rounded]
        degrees[near] = np.copysign(limit, degrees[near])
    return degrees, rows[np.isfinite(degrees[rows]) & ~is_fill(degrees[rows])].tolist()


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
        *("lon", "lat", "z", "value", "weights", "time", "decimal"),
        *("crs", "z_unit", "vertical_datum", "date"),
        *("keep_flagged", "keep_degraded", "keep_echoes", "sensitivity"),
    )
    has_heights: ClassVar[bool] = True

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.chosen = {"lon": options.lon, "lat": options.lat}
        if self.has_heights:
            self.chosen["z"] = options.z or options.value
        if options.weights is not None:
            self.chosen["weights"] = options.weights
        self.needs_times = bool(options.times) or options.time is not None
        self.z_unit, self.flags = 1.0, list[Flag]()
        self.set_crs(None if options.crs is None else parse_crs(options.crs), "caller")

    def set_crs(self, crs: "CRS | None", stated_by: StatedBy) -> None:
        self.crs = crs
        self.projection = None if crs is None else Projection(crs, self.file.name, stated_by)
        self.is_projected = bool(self.projection and self.projection.crs.is_projected)
        self.limits = {} if self.is_projected else DEGREE_LIMITS
        self.datum = self.options.vertical_datum or vertical.of_crs(crs)

    def find_time(
        self, names: Sequence[str], likely: Sequence[int], first_cells: Callable[[int], Any]
    ) -> "tuple[int, TimeColumn] | None":
        """Return the column chosen, or else the first ``likely`` one that holds times."""
        if not self.reads_times or not (likely or self.options.time):
            return None
        from leafcube.readers.points import time_columns

        if (chosen := self.options.time) is not None:
            usable = iter([columns.one_column("time", names, chosen, False)])
        else:
            usable = (at for at in likely if time_columns.holds_times(names[at], first_cells(at)))
        if (at := next(usable, None)) is not None:
            facts = chosen is not None, self.needs_times, time_columns.is_day_first(first_cells(at))
            return at, time_columns.TimeColumn(self.file.name, names[at], *facts)
        problem = f"what stands under {names[likely[0]]!r} {time_columns.NOT_A_TIME}"
        if self.needs_times:
            raise UsageError(problem)
        self.tally.remark(f"no times, as {problem}")
        # A column called just "time" often holds the time of day, or a stopwatch's.
        if columns.key_of(names[likely[-1]]) != "time" and any(first_cells(likely[-1])):
            warn(f"{self.file.name}: no times are stored, as {problem}; times=False accepts that")
        return None

    def settle(
        self, every_name: Sequence[str], names: dict[str, str], units: Mapping[str, str]
    ) -> None:
        """Take each role's column, and find units and flags. ``units`` stand apart from names."""
        self.names, self._is_first = names, True
        for role in ("lon", "lat"):
            if _RADIANS.search(f"{names[role]} ({units.get(role, '')})"):
                raise UsageError(f"{names[role]!r} is in radians; convert it to degrees")
        if (plane := self.projection) is not None and self.is_projected:
            x, y = (_stated_unit(names[r], units.get(r), plane.unit) for r in ("lon", "lat"))
            if x and y and x != y:
                raise UsageError(f"{names['lon']!r} and {names['lat']!r} differ in their units")
            self.projection = Projection(plane.crs, plane.name, plane.stated_by, x or y)
        if not self.has_heights:
            return
        self.flags = flags_of(self.file.name, every_name, names["z"], self.options)
        if self.options.value is None:
            self.z_unit = self._z_unit(names["z"], units.get("z"))
        else:
            name, unit = name_and_unit(names["z"])
            usual = usual_units(self.file.name, every_name).get(name)
            self.values, self.datum = Values(name, units.get("z") or unit or usual), None

    def remark(self, time: "TimeColumn | None") -> None:
        """Tell the user which columns and units are used."""
        roles = {"z": "z" if self.values is None else "values"}
        names = self.names | ({} if time is None else {"time": time.name})
        self.tally.remark(
            ", ".join(f"{roles.get(r, r)} from {name!r}" for r, name in names.items())
        )
        if self.projection is not None:
            self.tally.remark(str(self.projection))
        if self.values is None and (self.projection is not None or self.z_unit != 1):
            self.tally.remark(f"heights in {unit_name(self.z_unit)}")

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

    def points(
        self, values: dict[str, Floats], times: clocks.Times | None, flags: Sequence[Floats]
    ) -> Points:
        """Return the rows that pass the filters. ``flags`` are the columns of ``self.flags``."""
        kept = self.tally.start(values["z"].size)
        for (_, check), column in zip(self.flags, flags, strict=True):
            self.tally.apply(kept, check.passes(column), check.fault, check.keyword)
        if not kept.all():
            values = {role: column[kept] for role, column in values.items()}
            times = None if times is None else times[kept]
        z = in_metres(values["z"], self.z_unit, self.options.is_fill)
        return Points(*self.degrees(values["lon"], values["lat"]), z, values.get("weights"), times)
