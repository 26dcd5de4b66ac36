"""The work of `Hive`'s methods: sort the keywords, check the request, and hand it to a target."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from leafcube.analysis import requests
from leafcube.analysis.arguments import (
    MAX_BYTES,
    BinKeywords,
    Fields,
    GridKeywords,
    LimitKeywords,
    MetricKeywords,
    Names,
    RasterKeywords,
    ThreadKeywords,
    Where,
    split,
)
from leafcube.analysis.intersection import common_selection
from leafcube.analysis.targets.grid.options import GridOptions
from leafcube.analysis.targets.grid.survey import result
from leafcube.analysis.targets.imagery import Imagery
from leafcube.analysis.targets.table import rows
from leafcube.geo.vector import Geometry
from leafcube.readers.hive.catalog import Catalog

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

Options = Mapping[str, Any]
AnyField = Fields | EllipsisType | None


def cube(catalog: Catalog, field: Fields | None, where: Where, options: Options) -> xr.Dataset:
    bins, grid = split(options, BinKeywords, GridKeywords)
    checked = GridOptions.checked(**grid)
    scan = requests.scan_of(checked.converted(catalog), field, where.of(catalog))
    return result(requests.cubes({"": scan}, **bins), checked)


def pair(
    sides: Sequence[tuple[Catalog, Fields | None]], names: Any, where: Where, options: Options
) -> xr.Dataset:
    bins, grid = split(options, BinKeywords, GridKeywords)
    listed = list(names) if isinstance(names, tuple | list) else []
    words = {one for one in listed if isinstance(one, str) and f"_{one}".isidentifier() and one}
    if not len(listed) == len(words) == 2:
        raise ValueError(f"names must be two different words, such as ('a', 'b'), got {names!r}")
    checked, area = GridOptions.checked(**grid), common_selection(sides[0][0], sides[1][0], where)
    scans = {
        f"_{name}": requests.scan_of(checked.converted(catalog), field, area)
        for name, (catalog, field) in zip(names, sides, strict=True)
    }
    return result(requests.cubes(scans, **bins), checked)


def quantiles(
    catalog: Catalog, field: Fields | None, q: Any, rule: str, where: Where, options: Options
) -> xr.Dataset:
    grid = GridOptions.checked(**split(options, GridKeywords)[0])
    scan = requests.scan_of(grid.converted(catalog), field, where.of(catalog))
    return result({"": requests.quantiles(scan, q, rule, in_zones=grid.projected)}, grid)


def canopy(
    catalog: Catalog, field: Fields | None, levels: tuple[Any, Any], where: Where, options: Options
) -> xr.Dataset:
    own, grid = split(options, MetricKeywords, GridKeywords)
    checked = GridOptions.checked(**grid)
    scan = requests.scan_of(checked.converted(catalog), field, where.of(catalog))
    return result(
        {"": requests.canopy(scan, *levels, in_zones=checked.projected, **own)},
        checked,
        is_framed=True,
    )


def pixel_metrics(
    catalog: Catalog, field: AnyField, names: Names | None, where: Where, options: Options
) -> xr.Dataset:
    own, grid = split(options, MetricKeywords, GridKeywords)
    checked, area = GridOptions.checked(**grid), where.of(catalog)
    catalog = checked.converted(catalog)
    request = requests.metrics(catalog, field, names, area, in_zones=checked.projected, **own)
    return result({"": request}, checked, is_framed=True)


def cell_metrics(
    catalog: Catalog, field: AnyField, names: Names | None, where: Where, options: Options
) -> pd.DataFrame:
    own, limits, images = split(options, MetricKeywords, LimitKeywords, RasterKeywords)
    request = requests.metrics(catalog, field, names, where.of(catalog), **own)
    imagery = Imagery.checked(request.scan.order, catalog.latitude, **images)
    table = rows.of_cells(request, **limits)
    return table if imagery is None else imagery.added_to(table, limits.get("max_bytes", MAX_BYTES))


def point_metrics(
    catalog: Catalog,
    field: AnyField,
    names: Names | None,
    points: tuple[ArrayLike, ArrayLike, ArrayLike | None],
    options: Options,
) -> pd.DataFrame:
    own, limits = split(options, MetricKeywords, ThreadKeywords)
    own |= {"in_zones": points[2] is not None, "as_floats": True}
    request = requests.metrics(catalog, field, names, catalog.select(), **own)
    return rows.of_points(request, *points, **limits)


def polygon_metrics(
    catalog: Catalog, field: AnyField, names: Names | None, polygons: Geometry, options: Options
) -> "GeoDataFrame":
    own, limits = split(options, MetricKeywords, ThreadKeywords)
    request = requests.metrics(catalog, field, names, catalog.select(), in_zones=True, **own)
    return rows.of_polygons(request, polygons, **limits)
