"""The arguments of each gridded result, checked into the scans to read and what to measure."""

from collections.abc import Sequence
from typing import Any

from leafcube.analysis.gridded.survey import Options, result
from leafcube.analysis.intersection import common_selection
from leafcube.analysis.measures import Measure
from leafcube.analysis.measures.canopy import Canopy
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.measures.ground import Ground
from leafcube.analysis.measures.quantiles import Quantiles
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan

__all__ = ["Options", "canopy", "cube", "pair", "quantiles", "result"]

Area = tuple[Any, Any, Any]
"""bbox, geometry and ids."""
Request = tuple[dict[str, Scan], Measure]


def _layer(catalog: Catalog, field: Any, area: Area) -> Scan:
    return Scan.of_hive(catalog, field, catalog.select(*area))


def _ground(scan: Scan, percentile: Any, surface: Any) -> Ground:
    return Ground.checked(percentile, surface, scan.order, scan.catalog.latitude)


def _cube(
    scan: Scan,
    resolution: Any,
    z_range: Any,
    above_ground: Any,
    ground_percentile: Any,
    ground: Any,
    binning: Any,
) -> Cube:
    if above_ground not in (True, False):
        raise TypeError(f"above_ground must be True or False, got {above_ground!r}")
    base = _ground(scan, ground_percentile, ground)
    relative = above_ground or ground is not None
    return Cube.checked(resolution, z_range, binning, base if relative else None)


def cube(catalog: Catalog, field: Any, area: Area, *heights: Any) -> Request:
    scan = _layer(catalog, field, area)
    return {"": scan}, _cube(scan, *heights)


def quantiles(catalog: Catalog, field: Any, area: Area, q: Any, rule: Any) -> Request:
    return {"": _layer(catalog, field, area)}, Quantiles.checked(q, rule)


def canopy(
    catalog: Catalog,
    field: Any,
    area: Area,
    ground_percentile: Any,
    top_percentile: Any,
    percentiles: Any,
    min_count: Any,
    ground: Any,
) -> Request:
    scan = _layer(catalog, field, area)
    base = _ground(scan, ground_percentile, ground)
    return {"": scan}, Canopy.checked(base, top_percentile, percentiles, min_count)


def pair(sides: Sequence[tuple[Catalog, Any]], names: Any, area: Area, *heights: Any) -> Request:
    listed = list(names) if isinstance(names, tuple | list) else []
    words = {
        name for name in listed if isinstance(name, str) and f"_{name}".isidentifier() and name
    }
    if not len(listed) == len(words) == 2:
        raise ValueError(f"names must be two different words, such as ('a', 'b'), got {names!r}")
    selection = common_selection(sides[0][0], sides[1][0], area)
    scans = {
        f"_{name}": Scan.of_hive(catalog, field, selection)
        for name, (catalog, field) in zip(names, sides, strict=True)
    }
    return scans, _cube(scans[f"_{names[0]}"], *heights)
