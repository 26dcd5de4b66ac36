"""The tables that the metrics give: of cells, of points and of polygons."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leafcube import _checks, morton, pool
from leafcube._warnings import warn
from leafcube.analysis import origin
from leafcube.analysis.arguments import MAX_BYTES
from leafcube.analysis.requests import Request
from leafcube.analysis.summary import DOUBT, ENDINGS
from leafcube.analysis.targets.canvas import Arrays
from leafcube.analysis.targets.grid.labels import source_of
from leafcube.analysis.targets.table import combining
from leafcube.analysis.targets.table.combining import TableRows
from leafcube.analysis.targets.table.zones import SAMPLE_DEPTH, Circles, Cover, Polygons, Shapes
from leafcube.cells import Indices, Ranges
from leafcube.formats.geojson import Ring
from leafcube.geo import vector
from leafcube.tdigest.batch import Floats

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def _frame(
    request: Request, rows: TableRows, kind: str, first: Arrays, index: Any = None
) -> pd.DataFrame:
    """Return the rows after some ``first`` columns. Each step of an axis gets a column."""
    labels, variables = request.measure.coordinates(), request.variables
    columns = first | ({} if rows.times is None else {"time": rows.times})
    described: dict[str, dict[str, Any]] = {}
    for name, values in rows.arrays.items():
        variable, names = variables[name], [name]
        if variable.axis is not None:
            stem = name.rpartition("_")[0] if name.endswith(ENDINGS) else name
            steps = [x if isinstance(x, str) else f"{x:g}" for x in labels[variable.axis][1]]
            names = [f"{stem}_{step}{name[len(stem) :]}" for step in steps]
        columns |= dict(zip(names, values.reshape(len(names), rows.owners.size), strict=True))
        described |= {column: dict(variable.attrs) for column in names}
    # pandas warns whenever a column is added to over 100 that were not copied into one block.
    frame, scan = pd.DataFrame(columns, index, copy=len(columns) > 90), request.scan
    frame.attrs = source_of(scan) | request.summary.attributes
    frame.attrs |= {"rows": kind, "cell_order": scan.order, "latitude": scan.latitude}
    frame.attrs |= {"definition": request.definition, "variables": described}
    frame.attrs[origin.SELECTION] = origin.recorded(request, in_zones=kind != "cells")
    frame.attrs |= {DOUBT: rows.doubt} if DOUBT in rows.arrays else {}
    return frame


def of_cells(
    request: Request, max_bytes: int = MAX_BYTES, threads: int | None = None
) -> pd.DataFrame:
    """Return a row for each cell with data, ascending."""
    max_bytes, threads = int(_checks.positive("max_bytes", max_bytes)), pool.thread_count(threads)
    rows = combining.of_cells(request, max_bytes, threads)
    words = morton.from_nested(rows.owners, request.scan.order)
    lon, lat = morton.to_lonlat(words, latitude=request.scan.latitude, threads=threads)
    return _frame(request, rows, "cells", {"id": morton.to_decimal(words), "lon": lon, "lat": lat})


def sample_order(request: Request) -> int:
    is_whole = request.summary.whole_cells or request.summary.combine is None
    return min(request.scan.order + SAMPLE_DEPTH * (not is_whole), 29)


def cover_of(request: Request, zones: Shapes) -> Cover:
    def shards_in(cells: Ranges) -> Indices:
        return catalog.shards(request.scan.selection.within(cells))

    catalog = request.scan.catalog
    return Cover.of(zones, request.scan.order, catalog.manifest.shard_order, shards_in)


def cover_of_polygons(request: Request, rings: Sequence[list[Ring]]) -> Cover:
    order, latitude = sample_order(request), request.scan.latitude
    keep_tiny = not request.summary.whole_cells
    return cover_of(request, Polygons(rings, order, latitude, keep_tiny=keep_tiny))


def _numbers(name: str, values: ArrayLike) -> Floats:
    try:
        if isinstance(values, pd.Series | pd.Index):
            values = values.to_numpy(np.float64, na_value=np.nan)
        numbers = np.atleast_1d(np.ma.filled(np.ma.asarray(values, np.float64), np.nan))
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a number or a list of numbers, got {values!r:.60}"
        ) from None
    if numbers.ndim != 1:
        raise ValueError(f"{name} must be a number or a list of numbers, got shape {numbers.shape}")
    return np.asarray(numbers)


def of_points(
    request: Request,
    lon: ArrayLike,
    lat: ArrayLike,
    radius: ArrayLike | None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Return a row for each point."""
    east, north = _numbers("lon", lon), _numbers("lat", lat)
    radii = _numbers("radius", 0 if radius is None else radius)
    if east.size != north.size or radii.size not in (1, east.size):
        sizes = f"{east.size} and {north.size}" + (f", and {radii.size} radii" * (radii.size != 1))
        raise ValueError(
            f"lon and lat must be equally long, with one radius or one each; got {sizes}"
        )
    if not (sound := np.isfinite(radii) & (radii >= 0)).all():
        raise ValueError(f"radius must be 0 or more metres, got {radii[sound.argmin()]}")
    if (wrong := np.isfinite(east) & (np.abs(east) > 360)).any():
        raise ValueError(f"lon must be in degrees, got {east[wrong.argmax()]} at {wrong.argmax()}")
    order, latitude = sample_order(request), request.scan.latitude
    points = Circles(east, north, np.broadcast_to(radii, east.shape), order, latitude)
    cover = Cover.of_points(points) if radius is None else cover_of(request, points)
    rows = combining.of_zones(request, cover, pool.thread_count(threads))
    index = lon.index if isinstance(lon, pd.Series) else pd.RangeIndex(east.size)
    places = {"lon": east[rows.owners], "lat": north[rows.owners]}
    is_one = np.unique(radii).size <= 1
    places |= {} if is_one else {"radius": radii[rows.owners]}
    table = _frame(
        request, rows, "points", places, index if rows.times is None else index[rows.owners]
    )
    if radius is not None:  # so that `change` can tell whether two tables' circles are the same
        digest = hashlib.sha256(radii.tobytes()).hexdigest()[:16]
        each = f"one for each point ({digest})"
        table.attrs["radius"] = float(radii[0]) if is_one and radii.size else each
    return table


def of_polygons(
    request: Request, polygons: vector.Geometry, threads: int | None = None
) -> "GeoDataFrame":
    """Return the polygons' own table, with the metrics as further columns."""
    frame = vector.read_frame(polygons)
    cover = cover_of_polygons(request, vector.rings_by_row(frame))
    rows = combining.of_zones(request, cover, pool.thread_count(threads))
    frame, columns = frame.iloc[rows.owners], _frame(request, rows, "polygons", {})
    renamed = {}
    for name in filter(columns.__contains__, frame.columns):
        renamed[name] = f"{name}_input"
        while renamed[name] in frame.columns:
            renamed[name] += "_input"
        warn(
            f"the polygons' own column {name!r} is also a metric, and is kept as {renamed[name]!r}"
        )
    # By position, since an index may repeat a label.
    parts = [frame.rename(columns=renamed).reset_index(drop=True), columns]
    table = pd.concat(parts, axis=1).set_axis(frame.index)
    table.attrs = columns.attrs
    return table
