"""The coordinates, attributes and encodings of a result, as CF, GDAL and rioxarray expect them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from leafcube.analysis.measures import Variable
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.targets.canvas import dimensions
from leafcube.analysis.targets.grid.layout import POSITIONS, Layout, Survey
from leafcube.formats.hive import datum
from leafcube.readers.hive.scan import Scan

_ELEVATIONS = re.compile(r"ground|top|height|p[\d.]+")
"""The variables that are measured from the vertical datum."""
_FOR_A_GIS = (
    "GDAL and QGIS need y and x last: save with leafcube.write_result, or transpose('z', ...) first"
)


def _reference(known: str | None, dataset: str) -> str:
    if known is None:
        known = datum.ELLIPSOID if re.match(r"ATL\d\d|GEDI|ICESAT", dataset.upper()) else None
    if known is None:
        return "as stored"
    return f"above the {known}" if known in (datum.ELLIPSOID, datum.GROUND) else f"above {known}"


def _source(scan: Scan, weights: str, known: str | None) -> dict[str, str]:
    catalog = scan.catalog
    dataset = catalog.manifest.dataset or ""
    found = {
        "field": scan.name,
        "dataset": dataset,
        "window": catalog.window,
        "when": str(catalog.period or ""),
        "straddling": catalog.period.straddling if catalog.period else "",
        "weights": weights if scan.fields else "",
        "height_reference": _reference(known, dataset),
        datum.ATTRIBUTE: known,
    }
    return {name: value for name, value in found.items() if value}


def provenance(scan: Scan, weights: str, known: str | None) -> dict[str, Any]:
    """Return the attributes that say where a table's values came from. ``known`` is its datum."""
    cells = {"cell_order": scan.order, "latitude": scan.latitude}
    return _source(scan, weights, known) | cells


def _attributes(survey: Survey) -> dict[str, Any]:
    found = _source(survey.scan, survey.weights, survey.datum)
    found["occupancy"] = "exact" if survey.exact_occupancy else "not recorded in every leaf"
    return {name + survey.suffix: value for name, value in found.items()}


def _declared(variable: Variable, values: Any, attrs: dict[str, Any]) -> tuple[Any, ...]:
    """Return the values with their no-data value declared.

    xarray would turn a total's zeros into NaN on reading if 0 were its ``_FillValue``. It leaves
    ``nodata`` alone, and rioxarray honours that too.
    """
    is_nan = np.isnan(variable.fill)
    attrs = ({} if is_nan else {"nodata": variable.fill}) | variable.attrs | attrs
    attrs |= {"comment": _FOR_A_GIS} if variable.axis == "z" else {}
    return dimensions(variable), values, attrs, {"_FillValue": np.nan if is_nan else None}


def _label_heights(dataset: xr.Dataset, cube: Cube, datums: set[str | None]) -> None:
    edges = dataset["z_edges"].to_numpy()
    dataset.coords["z_bounds"] = ("z", "bounds"), np.stack([edges[:-1], edges[1:]], axis=1)
    attrs = dataset.variables["z"].attrs
    attrs |= {"axis": "Z", "bounds": "z_bounds"}
    if cube.ground is not None or datums == {datum.GROUND}:
        attrs["standard_name"] = "height"
    elif datums == {datum.ELLIPSOID}:
        attrs["standard_name"] = "height_above_reference_ellipsoid"


def labelled(layout: Layout, arrays: Mapping[str, Any]) -> xr.Dataset:
    """Label the arrays of the whole grid, which may be lazy."""
    plane = layout.grid.plane
    mapping = {} if plane.pixels_are_cells else {"grid_mapping": "spatial_ref"}
    coordinates = layout.grid.coordinates() | layout.measure.coordinates()
    coordinates |= {
        name: (dimensions(v), arrays[name], {"standard_name": v.attrs["long_name"]} | v.attrs)
        for name, v in POSITIONS.items()
    }
    datums = {
        name + survey.suffix: {datum.ATTRIBUTE: survey.datum}
        for survey in layout.surveys
        for name in layout.variables_of(survey)
        if survey.datum and _ELEVATIONS.fullmatch(name)
    }
    attributes: dict[str, Any] = {"Conventions": "CF-1.11"}
    attributes |= {k: v for survey in layout.surveys for k, v in _attributes(survey).items()}
    attributes |= {"definition": layout.definition} | plane.attributes
    dataset = xr.Dataset(
        {
            name: _declared(variable, arrays[name], datums.get(name, {}) | mapping)
            for name, variable in layout.variables.items()
        },
        coordinates,
        attributes | {"cell_order": plane.order, "latitude": plane.latitude},
    )
    if isinstance(layout.measure, Cube):
        _label_heights(dataset, layout.measure, {survey.datum for survey in layout.surveys})
    for name in dataset.coords:
        dataset.variables[name].encoding["_FillValue"] = None
    return dataset
