"""Points from Parquet and GeoParquet, through pyarrow."""

import contextlib
import datetime
import itertools
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.geo.crs import parse
from leafcube.geo.wkb import point_coordinates
from leafcube.readers.points import Points, clocks, columns
from leafcube.readers.points.numbers import decimal_mark, parse_column, with_truths_as_numbers
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.projection import in_range
from leafcube.readers.points.row_groups import IN_DEGREES, extent, geometry_column
from leafcube.readers.points.source import BATCH_POINTS, Input
from leafcube.readers.points.tabular import Floats, Tabular, beyond, within

if TYPE_CHECKING:
    from leafcube.readers.points.time_columns import TimeColumn

SIGNATURE = b"PAR1"

_SAMPLE_ROWS = 200


def _pyarrow(module: str = "pyarrow") -> Any:
    return _checks.optional_module(module, "parquet", "Reading Parquet")


def _coordinates(geometries: Any, first_row: int) -> dict[str, Floats]:
    """Return x, y and z, which is NaN for a flat point, from WKB or from GeoArrow's structs."""
    types = _pyarrow().types
    array = getattr(geometries, "storage", geometries)
    if types.is_struct(array.type):
        axes = {
            f.name: a.to_numpy(zero_copy_only=False)
            for f, a in zip(array.type, array.flatten(), strict=True)
        }
        return {"lon": axes["x"], "lat": axes["y"], "z": axes.get("z", np.full(len(array), np.nan))}
    if types.is_nested(array.type):
        raise FormatError("its geometries are not points")
    values = point_coordinates(array.to_numpy(zero_copy_only=False), first_row)
    return dict(zip(("lon", "lat", "z"), values, strict=True))


class Parquet(Tabular):
    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        with self.opened() as opened:
            schema = opened.schema_arrow
            self.shapes = geometry_column(opened) if options.lon is options.lat is None else None
        self._all_names: list[str] = schema.names
        self.geometry = self.shapes and self.shapes.name
        chosen, z = dict(self.chosen), self.chosen.get("z")
        if self.shapes is not None:
            self._take_crs(self.shapes.crs)
            del chosen["lon"], chosen["lat"]
            if z == self.geometry or not (z or columns.candidates("z", schema.names, z, False)):
                chosen.pop("z", None)
        places = columns.find_columns(schema.names, chosen, self.is_projected)
        self.columns = {role: schema.names[at] for role, at in places.items()}
        if twice := [name for name in self.columns.values() if schema.names.count(name) > 1]:
            raise FormatError(f"it has several columns named {twice[0]!r}")
        stated = {role: schema.field(at).metadata or {} for role, at in places.items()}
        units = {
            r: m.get(b"units", m.get(b"unit", b"")).decode(errors="replace")
            for r, m in stated.items()
        }
        self.settle(
            schema.names, dict.fromkeys(self.chosen, self.geometry or "") | self.columns, units
        )

    def _take_crs(self, crs: Any) -> None:
        if crs is None or crs == IN_DEGREES:
            return  # numbers that are no degrees are refused as they are read
        if self.crs is not None:
            self.set_crs(self.crs, "both")
            return
        try:
            own = parse(crs)
        except ValueError as error:
            raise FormatError(f"{error}; give its CRS with crs=") from None
        self.set_crs(own, "file")

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield pyarrow's ParquetFile. What it raises for bad bytes becomes a ``FormatError``."""
        try:
            parquet = _pyarrow("pyarrow.parquet")
            with self.file.open() as stream, parquet.ParquetFile(self.file.local or stream) as file:
                yield file
        except (_pyarrow().ArrowException, UnicodeError) as error:
            raise FormatError(str(error)) from None
        except OSError as error:
            *_, (origin, _) = traceback.walk_tb(error.__traceback__)
            if error.errno is not None or "pyarrow" not in origin.f_code.co_filename:
                raise
            raise FormatError(f"it is damaged: {error}") from None

    def _time(self, file: Any) -> "tuple[int, TimeColumn] | None":
        """An index of timestamps, which pandas saved, holds the times whatever its name."""
        schema, types = file.schema_arrow, _pyarrow().types
        is_dated = [types.is_timestamp(f.type) or types.is_date(f.type) for f in schema]
        try:
            index = (schema.pandas_metadata or {}).get("index_columns", ())
        except (ValueError, AttributeError):
            index = ()
        likely = columns.time_candidates(schema.names)
        likely += [at for at, name in enumerate(schema.names) if is_dated[at] and name in index]

        def first_cells(at: int) -> list[Any]:
            if is_dated[at]:
                return [datetime.date.min]
            batches = file.iter_batches(_SAMPLE_ROWS, columns=[schema.names[at]])
            return [cell for batch in itertools.islice(batches, 1) for cell in batch[0].to_pylist()]

        return self.find_time(schema.names, likely, first_cells)

    def _numbers(self, name: str, array: Any, first_row: int, role: str = "flag") -> Floats:
        types = _pyarrow().types
        if any(
            test(array.type) for test in (types.is_floating, types.is_integer, types.is_decimal)
        ):
            return np.asarray(array.cast("float64", safe=False).to_numpy(zero_copy_only=False))
        if types.is_nested(array.type):
            raise FormatError(f"{name!r} holds {array.type}, not numbers")
        column, mark = array.to_pandas(), self.options.decimal
        small = role in self.limits or role == "flag"
        column = with_truths_as_numbers(column) if role == "flag" else column
        guess = decimal_mark(map(str, column[:_SAMPLE_ROWS]), small=small)
        values, faults = parse_column(column, mark or guess, stated=bool(mark), small=small)
        for row, fault in faults.items():
            raise FormatError(f"row {first_row + row}: {str(column[row])!r} under {name!r} {fault}")
        return values

    def _with_geometry(
        self, values: dict[str, Floats], batch: Any, first_row: int
    ) -> dict[str, Floats]:
        own = _coordinates(batch[self.geometry], first_row)
        if not self.has_heights:
            return own
        has_z = ~np.isnan(own["z"])
        if "z" not in values and not has_z.any() and not np.isnan(own["lon"]).all():
            columns.one_column("z", [n for n in self._all_names if n != self.geometry], None, False)
        if (
            "z" in values
            and self.chosen["z"] is None
            and not np.allclose(own["z"][has_z], values["z"][has_z], equal_nan=True)
        ):
            raise UsageError(
                f"{self.columns['z']!r} and the z of {self.geometry!r} could each be the height; "
                "choose one with z="
            )
        return own | values

    def _is_near_area(self, group: Any) -> bool:
        """Tell whether a row group may hold points of the area. If not, its rows are counted."""
        if self.area is None:
            return True
        sides = self.shapes.sides if self.shapes else (self.names["lon"], self.names["lat"]) * 2
        box = extent(group, sides)
        to_degrees = in_range if self.projection is None else self.projection.box_in_degrees
        if not box or (degrees := to_degrees(box)) is None or self.area.meets(degrees):
            return True
        self.tally.skip(group.num_rows, degrees)
        return False

    def _batches_near_area(self, file: Any, names: list[str]) -> Iterator[tuple[int, Any]]:
        """Yield batches of these columns, each with the number of its first row."""
        groups, first_row = map(file.metadata.row_group, range(file.num_row_groups)), 1
        sized = [(at, group.num_rows, self._is_near_area(group)) for at, group in enumerate(groups)]
        for is_near, run in itertools.groupby(sized, key=lambda group: group[2]):
            places, sizes, _ = zip(*run, strict=True)
            row, first_row = first_row, first_row + sum(sizes)
            for batch in file.iter_batches(BATCH_POINTS, places, names) if is_near else ():
                yield row, batch
                row += len(batch)

    def _read(self) -> Iterator[Points]:
        with self.opened() as file:
            _, time = self._time(file) or (None, None)
            self.remark(time)
            flags = [self._all_names[flag.column] for flag in self.flags]
            wanted = sorted({*self.names.values(), *flags, *([time.name] if time else [])})
            for first_row, batch in self._batches_near_area(file, wanted):
                yield self.points(
                    self.values_of(batch, first_row),
                    None if time is None else self._times(time, batch[time.name], first_row),
                    [self._numbers(name, batch[name], first_row) for name in flags],
                )

    def _times(self, time: "TimeColumn", array: Any, first_row: int) -> clocks.Times:
        column = array.to_pandas(date_as_object=False, integer_object_nulls=True)
        return time.read(column, self.options.decimal or ".", lambda row: f"row {first_row + row}")

    def values_of(self, batch: Any, first_row: int) -> dict[str, Floats]:
        """Return the numbers of each role."""
        values = {
            role: self._numbers(name, batch[name], first_row, role)
            for role, name in self.columns.items()
        }
        if self.geometry:
            values = self._with_geometry(values, batch, first_row)
        for role, limit in self.limits.items():
            values[role], rows = within(values[role], limit, self.options.is_fill)
            for at in rows:
                cell, row = values[role][at], first_row + at
                raise FormatError(f"row {row}: {cell} under {self.names[role]!r} {beyond(limit)}")
        return values
