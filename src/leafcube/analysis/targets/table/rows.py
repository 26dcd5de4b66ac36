"""The tables: each cell is measured once, and its values go to its own row or to its zones'."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from leafcube import _checks, morton, pool
from leafcube._warnings import warn
from leafcube.analysis.arguments import MAX_BYTES
from leafcube.analysis.measures import Values
from leafcube.analysis.requests import Request
from leafcube.analysis.summary import CELLS, DOUBT
from leafcube.analysis.targets.canvas import Arrays, Canvas, computed
from leafcube.analysis.targets.grid.labels import source_of
from leafcube.analysis.targets.grid.layout import format_size
from leafcube.analysis.targets.landing import Shared
from leafcube.analysis.targets.table.zones import Circles, Cover, Polygons, Runs, Zones
from leafcube.cells import Indices, Ranges
from leafcube.geo import vector
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Floats

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_ID_BYTES = 100
"""What a row takes for its id, longitude and latitude."""


class _Columns(NamedTuple):
    """A table's values, and what its ``attrs`` say."""

    arrays: Arrays
    attrs: dict[str, Any]


def _columns(request: Request, arrays: Mapping[str, NDArray[Any]], doubt: float) -> _Columns:
    """Give each step of a variable's axis a column of its own."""
    labels, variables = request.measure.coordinates(), request.variables
    columns: Arrays = {}
    described: dict[str, dict[str, Any]] = {}
    for name, values in arrays.items():
        variable, names = variables[name], [name]
        if variable.axis is not None:
            stem = name.removesuffix("_sd") if name.removesuffix("_sd") in variables else name
            steps = [x if isinstance(x, str) else f"{x:g}" for x in labels[variable.axis][1]]
            names = [f"{stem}_{step}{name[len(stem) :]}" for step in steps]
        columns |= dict(
            zip(names, values.reshape(len(names), values.size // len(names)), strict=True)
        )
        described |= {column: dict(variable.attrs) for column in names}
    scan = request.scan
    attrs: dict[str, Any] = {"cell_order": scan.order, "latitude": scan.latitude}
    attrs = source_of(scan) | attrs | {"definition": request.definition}
    return _Columns(
        columns, attrs | {"variables": described} | ({DOUBT: doubt} if DOUBT in arrays else {})
    )


def _frame(first: Arrays, columns: _Columns, index: Any = None) -> pd.DataFrame:
    frame = pd.DataFrame(first | columns.arrays, index, copy=False)
    frame.attrs = columns.attrs
    return frame


def of_cells(
    request: Request, max_bytes: int = MAX_BYTES, threads: int | None = None
) -> pd.DataFrame:
    """Return a row for each cell with data, ascending."""
    scan, variables = request.scan, request.variables
    max_bytes, threads = int(_checks.positive("max_bytes", max_bytes)), pool.thread_count(threads)
    row_bytes = _ID_BYTES + sum(v.length * np.dtype(v.dtype).itemsize for v in variables.values())

    def work(batch: Batch) -> tuple[Indices, Values, float]:
        values = computed(request.measure.compute, batch) if len(batch) else {}
        if DOUBT in variables:
            values[DOUBT] = np.zeros(len(batch))
        if (doubt := batch.doubt) is not None:
            _, own, theirs = np.intersect1d(batch.cells, doubt.cells, True, return_indices=True)
            values[DOUBT][own] = doubt.weights[theirs]
        return batch.cells, values, float(doubt.weights.sum()) if doubt else 0.0

    parts = {
        name: [np.empty((v.length, 0) if v.axis else 0, v.dtype)] for name, v in variables.items()
    }
    found, count, doubtful = [np.empty(0, np.int64)], 0, 0.0
    for cells, values, doubt in scan.map(work, threads=threads):
        count, doubtful = count + cells.size, doubtful + doubt
        if count * row_bytes > max_bytes:
            raise ValueError(
                f"the table would have at least {count:,} rows, and take more than max_bytes of "
                f"{format_size(max_bytes)}. Ask for a smaller area or fewer names, or raise it"
            )
        found.append(cells)
        for name, own in values.items():
            parts[name].append(own)
    if not count:
        scan.catalog.warn_empty()
    arrays = {name: np.concatenate(parts.pop(name), axis=-1) for name in variables}
    request.summary.blank_sparse(variables, arrays)
    words = morton.from_nested(np.concatenate(found), scan.order)
    lon, lat = morton.to_lonlat(words, latitude=scan.latitude, threads=threads)
    first = {"id": morton.to_decimal(words), "lon": lon, "lat": lat}
    return _frame(first, _columns(request, arrays, doubtful))


def _of_zones(request: Request, cover: Cover, threads: int | None) -> _Columns:
    scan = replace(request.scan, selection=request.scan.selection.within(cover.cells))
    count, variables = len(cover.zones), request.variables

    def work(batch: Batch) -> tuple[list[tuple[Runs, Values]], float]:
        due: list[tuple[Runs, Values]] = []
        doubtful = 0.0
        if len(batch):
            runs, wanted = _narrowed(cover.runs(batch.cells), len(batch))
            if wanted.any():
                own = batch if wanted.all() else batch.take(wanted)
                due.append((runs, computed(request.measure.compute, own)))
        if batch.doubt is not None:
            runs, wanted = _narrowed(cover.runs(batch.doubt.cells), batch.doubt.cells.size)
            due.append((runs, {DOUBT: batch.doubt.weights[wanted]}))
            doubtful = float(batch.doubt.weights[wanted].sum())
        return due, doubtful

    canvas = Canvas(variables, 1, count, request.summary)
    filled, doubtful = np.zeros(count, bool), 0.0
    for due, doubt in scan.map(work, threads=threads):
        doubtful += doubt
        for runs, values in due:
            filled[runs.owners] |= DOUBT not in values
            for at, owners in runs.pairs():
                canvas.put(Shared.whole(owners), {k: own[..., at] for k, own in values.items()})
    if count and not filled.any():
        scan.catalog.warn_empty()
    arrays = {name: array[..., 0, :] for name, array in canvas.finished().items()}
    for name in arrays.keys() - {CELLS, DOUBT}:
        arrays[name][..., ~filled] = np.nan
    return _columns(request, arrays, doubtful)


def _narrowed(runs: Runs, size: int) -> tuple[Runs, NDArray[np.bool_]]:
    """Return the runs among just the cells that are in one, and which of ``size`` those are."""
    starts, stops = (np.bincount(ends, minlength=size + 1) for ends in runs.bounds.T)
    wanted = np.cumsum(starts - stops)[:-1] > 0
    return Runs(np.append(0, np.cumsum(wanted))[runs.bounds], runs.owners), wanted


def _cover(request: Request, zones: Zones) -> Cover:
    def shards_in(cells: Ranges) -> Indices:
        return catalog.shards(request.scan.selection.within(cells))

    catalog = request.scan.catalog
    return Cover.of(zones, request.scan.order, catalog.manifest.shard_order, shards_in)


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
    scan = request.scan
    points = Circles(east, north, np.broadcast_to(radii, east.shape), scan.order, scan.latitude)
    cover = Cover.of_points(points, scan.order) if radius is None else _cover(request, points)
    index = lon.index if isinstance(lon, pd.Series) else None
    return _frame(
        {"lon": east.copy(), "lat": north.copy()}, _of_zones(request, cover, threads), index
    )


def of_polygons(
    request: Request, polygons: vector.Geometry, threads: int | None = None
) -> "GeoDataFrame":
    """Return the polygons' own table, with the metrics as further columns."""
    frame = vector.read_frame(polygons)
    zones = Polygons(vector.rings_by_row(frame), request.scan.order, request.scan.latitude)
    columns = _of_zones(request, _cover(request, zones), threads)
    renamed = {}
    for name in filter(columns.arrays.__contains__, frame.columns):
        renamed[name] = f"{name}_input"
        while renamed[name] in frame.columns:
            renamed[name] += "_input"
        warn(
            f"the polygons' own column {name!r} is also a metric, and is kept as {renamed[name]!r}"
        )
    # By position, since an index may repeat a label.
    parts = [frame.rename(columns=renamed).reset_index(drop=True), pd.DataFrame(columns.arrays)]
    table = pd.concat(parts, axis=1).set_axis(frame.index)
    table.attrs = columns.attrs
    return table
