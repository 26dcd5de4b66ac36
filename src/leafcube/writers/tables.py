"""A table of metrics as the bytes of a CSV, GeoParquet or GeoPackage file."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from leafcube import _checks

_ROWS_AT_ONCE = 2**16
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=+@]|-(?!\d+\Z))")
"""How a cell starts that a spreadsheet would run. Digits after a minus are a southern id."""


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index as columns, unless that only counts the rows."""
    if table.index.names == [None] and table.index.equals(pd.RangeIndex(len(table))):
        return table
    repeated = [
        level
        for level, name in enumerate(table.index.names)
        if name in table and (table.index.get_level_values(level) == table[name]).all()
    ]
    return table.reset_index(drop=len(repeated) == table.index.nlevels)


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


class _Blank(int):
    """No value. An empty text would be quoted, and make a column of numbers look like text."""

    def __str__(self) -> str:
        return ""


def _cells(column: pd.Series) -> Iterable[Any]:
    cells = column.to_numpy(object, copy=True)
    cells[column.isna().to_numpy()] = np.array(_Blank(), object)
    return cells if column.dtype.kind in "iuf" else map(_inert, cells)


def as_csv(table: pd.DataFrame) -> bytes:
    """Return UTF-8 with all text quoted, and without the polygons' outlines."""
    shapes = [name for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    plain = _with_index(pd.DataFrame(table.drop(columns=shapes)))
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


def geoparquet(table: pd.DataFrame) -> bytes:
    placed = _with_geometry(table, "Writing GeoParquet").copy(deep=False)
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
    placed.to_file(
        file := io.BytesIO(),
        driver="GPKG",
        layer="metrics",
        index=False,
        # Or a user's column of one of these names would be taken for the file's own.
        layer_options={"FID": _unused("fid", placed), "GEOMETRY_NAME": _unused("geom", placed)},
        dataset_options={"VERSION": "1.2"},  # which older GDAL and QGIS open without a warning
        layer_metadata={k: str(v) for k, v in table.attrs.items() if not isinstance(v, dict)},
    )
    return file.getvalue()
