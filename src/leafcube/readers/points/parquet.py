"""Points from Parquet and GeoParquet, through pyarrow."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.geo.crs import parse
from leafcube.readers.points import Points, clocks, columns
from leafcube.readers.points.numbers import decimal_mark, parse_column
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.source import BATCH_POINTS, Input
from leafcube.readers.points.tabular import NOT_A_TIME, Floats, Tabular, beyond, outside

SIGNATURE = b"PAR1"

_IN_DEGREES = "OGC:CRS84"
_POINT, _NO_GEOMETRY = 0, -1


def _pyarrow(module: str = "pyarrow") -> Any:
    return _checks.optional_module(module, "parquet", "Reading Parquet")


def _geometry_column(file: Any) -> tuple[str, Any] | None:
    """Return the column of geometries and its CRS, which is None if declared unknown."""
    metadata = file.metadata.metadata or {}
    try:
        if b"geo" in metadata:
            geo = json.loads(metadata[b"geo"])
            name = geo["primary_column"]
            if name in file.schema_arrow.names:
                return name, geo["columns"][name].get("crs", _IN_DEGREES)
        for column in map(file.schema.column, range(len(file.schema))):
            kind = json.loads(column.logical_type.to_json())
            if kind.get("Type") in ("Geometry", "Geography"):
                crs = kind.get("crs") or _IN_DEGREES
                if isinstance(crs, str) and crs.startswith("projjson:"):
                    crs = metadata[crs.partition(":")[2].encode()].decode()
                return column.name, crs.replace("srid:", "EPSG:") if isinstance(crs, str) else crs
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"its GeoParquet metadata is damaged: {error!r}") from None
    return None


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
    shapely = _checks.optional_module("shapely", "geo", "Reading GeoParquet")
    try:
        shapes = shapely.from_wkb(array.to_numpy(zero_copy_only=False))
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise FormatError(f"its geometries are not WKB: {error}") from None
    if (wrong := ~np.isin(shapely.get_type_id(shapes), (_POINT, _NO_GEOMETRY))).any():
        kind = shapes[wrong.argmax()].geom_type
        raise FormatError(f"row {first_row + wrong.argmax()}: a {kind} is not a point")
    xyz, rows = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    values = np.full((3, len(shapes)), np.nan)
    values[:, rows] = xyz.T
    return dict(zip(("lon", "lat", "z"), values, strict=True))


class Parquet(Tabular):
    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        with self._open() as opened:
            schema = opened.schema_arrow
            found = _geometry_column(opened) if options.lon is options.lat is None else None
        self.geometry = found and found[0]
        chosen = dict(self.chosen)
        if found is not None:
            self._take_crs(found[1])
            del chosen["lon"], chosen["lat"]
            has_heights = columns.candidates("z", schema.names, options.z, False)
            if options.z == self.geometry or not (has_heights or options.z):
                del chosen["z"]
        places = columns.find_columns(schema.names, chosen, self.is_projected)
        self.columns = {role: schema.names[at] for role, at in places.items()}
        self.time = self._time_column(schema) if self.reads_times else None
        self._all_names = schema.names

    def _take_crs(self, crs: Any) -> None:
        if crs is None or crs == _IN_DEGREES:
            return  # numbers that are no degrees are refused as they are read
        if self.crs is not None:
            self.set_crs(self.crs, "both")
            return
        try:
            own = parse(crs)
        except ValueError as error:
            raise FormatError(f"{error}; give its CRS with crs=") from None
        self.set_crs(own, "file")

    def _open(self) -> Any:
        try:
            return _pyarrow("pyarrow.parquet").ParquetFile(self.file.path)
        except _pyarrow().ArrowException as error:
            raise FormatError(str(error)) from None

    def _time_column(self, schema: Any) -> str | None:
        names: list[str] = schema.names
        if self.options.time is not None:
            return names[columns.one_column("time", names, self.options.time, False)]
        types = _pyarrow().types
        dated = [f.name for f in schema if types.is_timestamp(f.type) or types.is_date(f.type)]
        named = [names[at] for at in columns.time_candidates(names)]
        usable = [name for name in named if name in dated or columns.is_delta_time(name)]
        return next(iter(usable + named * self.needs_times), None)

    def _numbers(self, role: str, array: Any, first_row: int) -> Floats:
        arrow = _pyarrow()
        if any(
            test(array.type)
            for test in (arrow.types.is_floating, arrow.types.is_integer, arrow.types.is_decimal)
        ):
            return np.asarray(
                array.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)
            )
        if arrow.types.is_nested(array.type):
            raise FormatError(f"{self.columns[role]!r} holds {array.type}, not numbers")
        column, small, mark = array.to_pandas(), role in self.limits, self.options.decimal
        guess = decimal_mark(map(str, column[:200]), small=small)
        values, faults = parse_column(column, mark or guess, stated=bool(mark), small=small)
        for row, fault in faults.items():
            raise FormatError(
                f"row {first_row + row}: {str(column[row])!r} under {self.columns[role]!r} {fault}"
            )
        return values

    def _times(self, array: Any, first_row: int) -> clocks.Times:
        types, column = _pyarrow().types, array.to_pandas(date_as_object=False)
        if columns.is_delta_time(self.time or "") and column.dtype.kind in "fiu":
            times = clocks.from_delta_time(column.to_numpy(np.float64))
        else:
            times = clocks.from_column(
                column if types.is_temporal(array.type) else column.astype(str)
            )
        unread = np.isnat(times) & column.notna().to_numpy()
        if self.needs_times and unread.any():
            cell = str(column[unread.argmax()])
            raise FormatError(
                f"row {first_row + unread.argmax()}: {cell!r} under {self.time!r} {NOT_A_TIME}"
            )
        return times

    def _with_geometry(
        self, values: dict[str, Floats], batch: Any, first_row: int
    ) -> dict[str, Floats]:
        own = _coordinates(batch[self.geometry], first_row)
        has_z = ~np.isnan(own["z"])
        if "z" not in values and not has_z.any() and not np.isnan(own["lon"]).all():
            columns.one_column("z", [n for n in self._all_names if n != self.geometry], None, False)
        if (
            "z" in values
            and self.options.z is None
            and not np.allclose(own["z"][has_z], values["z"][has_z], equal_nan=True)
        ):
            raise UsageError(
                f"{self.columns['z']!r} and the z of {self.geometry!r} could each be the height; "
                "choose one with z="
            )
        return own | values

    def _read(self) -> Iterator[Points]:
        placed = dict.fromkeys(("lon", "lat", "z"), self.geometry or "")
        self.begin(placed | self.columns | ({"time": self.time} if self.time else {}), {})
        first_row = 1
        with self._open() as file:
            try:
                for batch in file.iter_batches(
                    BATCH_POINTS, columns=sorted({*self.names.values()})
                ):
                    yield self._points(batch, first_row)
                    first_row += len(batch)
            except _pyarrow().ArrowException as error:
                raise FormatError(f"from row {first_row} on: {error}") from None

    def _points(self, batch: Any, first_row: int) -> Points:
        values = {r: self._numbers(r, batch[name], first_row) for r, name in self.columns.items()}
        if self.geometry:
            values = self._with_geometry(values, batch, first_row)
        for role, limit in self.limits.items():
            for at in outside(values[role], limit, self.options.is_fill):
                cell, row = values[role][at], first_row + at
                raise FormatError(f"row {row}: {cell} under {self.names[role]!r} {beyond(limit)}")
        return self.points(values, self._times(batch[self.time], first_row) if self.time else None)
