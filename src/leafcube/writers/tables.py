"""A table of metrics as the bytes of a CSV, GeoParquet or GeoPackage file."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from leafcube import _checks

LAYER = "metrics"
"""The name of a GeoPackage's one layer."""

_ROWS_AT_ONCE = 2**16
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@]")
"""How a cell starts that a spreadsheet would run."""
_NUMBER = re.compile(r" *[-+](?:[0-9.,]*[0-9]\.?(?:e[-+]?[0-9]+)?%?|inf|infinity|nan|-*) *", re.I)
"""A signed number, or dashes that stand for none. Neither is a formula."""


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index as columns, unless that only counts the rows."""
    if table.index.names == [None] and table.index.equals(pd.RangeIndex(len(table))):
        return table
    plain = table.reset_index(drop=True)
    for level, name in reversed(list(enumerate(table.index.names))):
        values = table.index.get_level_values(level)
        if name not in table or not values.equals(pd.Index(table[name])):
            label = "index" if name is None else name
            plain.insert(0, _unused(str(label), plain) if label in plain else label, values)
    return plain


def _inert(value: Any) -> Any:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


class _Blank(int):
    """No value. An empty text would be quoted, and make a column of numbers look like text."""

    def __str__(self) -> str:
        return ""


def _cells(column: pd.Series) -> Iterable[Any]:
    cells = column.astype(object).to_numpy(copy=True)
    cells[column.isna().to_numpy()] = np.array(_Blank(), object)
    return cells if column.dtype.kind in "iuf" else map(_inert, cells)


def as_csv(table: pd.DataFrame) -> bytes:
    """Return UTF-8 with all text quoted, and without the polygons' outlines."""
    shapes = [name for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    plain = _with_index(pd.DataFrame(table.drop(columns=shapes)))
    for at, dtype in enumerate(plain.dtypes):
        if dtype.kind == "M":  # as a column, so that every row has the same format
            times = plain.iloc[:, at]
            plain.isetitem(at, times.astype(str).where(times.notna()))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_inert, plain.columns))
    for start in range(0, len(plain), _ROWS_AT_ONCE):
        columns = plain.iloc[start : start + _ROWS_AT_ONCE].items()
        writer.writerows(zip(*(_cells(column) for _, column in columns), strict=True))
    return text.getvalue().encode()


def _with_geometry(table: pd.DataFrame, purpose: str) -> Any:
    """Return a GeoDataFrame of the table's polygons, or else of points at ``lon`` and ``lat``."""
    geopandas = _checks.optional_module("geopandas", "geo", purpose)
    if isinstance(table, geopandas.GeoDataFrame):
        return _with_index(table)
    if not {"lon", "lat"} <= set(table):
        raise ValueError(f"{purpose} needs a GeoDataFrame, or the columns lon and lat")
    points = geopandas.points_from_xy(table["lon"], table["lat"], crs="EPSG:4326")
    points[table[["lon", "lat"]].isna().any(axis=1).to_numpy()] = None
    name = _unused("geometry", table)
    return geopandas.GeoDataFrame(_with_index(table).assign(**{name: points}), geometry=name)


def _unused(name: str, table: pd.DataFrame) -> str:
    taken = {str(column).lower() for column in table}
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(name for name in names if name not in taken)


def _as_text(column: pd.Series) -> pd.Series:
    def text(value: Any) -> str:
        is_nested = isinstance(value, dict | list | np.ndarray)
        return json.dumps(value, ensure_ascii=False, default=_plain) if is_nested else str(value)

    return column.astype(object).map(text, na_action="ignore").where(column.notna(), None)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _for_parquet(column: pd.Series) -> pd.Series:
    """Return a column as it is, or as text if it mixes types, as GeoJSON's properties may."""
    if column.dtype == object:
        try:
            _checks.optional_module("pyarrow", "geo", "Writing GeoParquet").array(
                column, from_pandas=True
            )
        except (ValueError, TypeError, OverflowError):
            return _as_text(column)
    return column


def _for_geopackage(column: pd.Series) -> pd.Series:
    """Return a column in a type that GDAL stores without rounding, or else as text."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.ArrowDtype) or column.dtype == object:
        column = column.astype(object).where(column.notna(), None)
        kind = pd.api.types.infer_dtype(column)
        if kind == "integer" and -(2**63) <= column.dropna().min() <= column.dropna().max() < 2**63:
            return column.astype("Int64")
        if kind in ("boolean", "floating"):
            return column.astype("boolean" if kind == "boolean" else np.float64)
        return column.infer_objects() if kind == "datetime" else _as_text(column)
    if column.dtype.kind == "u" and (column >= 2**63).any():
        return _as_text(column)
    return column


def _converted(table: Any, convert: Callable[[pd.Series], pd.Series]) -> Any:
    converted = table.copy(deep=False)
    for name, column in table.items():
        converted[name] = convert(column)
    return converted


def geoparquet(table: pd.DataFrame) -> bytes:
    placed = _converted(_with_geometry(table, "Writing GeoParquet"), _for_parquet)
    placed.attrs = table.attrs
    placed.to_parquet(file := io.BytesIO(), index=False)
    return file.getvalue()


def geopackage(table: pd.DataFrame) -> bytes:
    placed = _with_geometry(table, "Writing GeoPackage")
    names = pd.Index([str(column) for column in placed])
    if (alike := names.str.lower().duplicated(keep=False)).any():
        raise ValueError(
            f"a GeoPackage ignores case, so it cannot hold the columns {', '.join(names[alike])}; "
            "rename one, or write GeoParquet"
        )
    _converted(placed, _for_geopackage).to_file(
        file := io.BytesIO(),
        driver="GPKG",
        layer=LAYER,
        index=False,
        # Or a user's column of one of these names would be taken for the file's own.
        layer_options={"FID": _unused("fid", placed), "GEOMETRY_NAME": _unused("geom", placed)},
        dataset_options={"VERSION": "1.2"},  # which older GDAL and QGIS open without a warning
        layer_metadata={k: str(v) for k, v in table.attrs.items() if not isinstance(v, dict)},
    )
    return file.getvalue()
