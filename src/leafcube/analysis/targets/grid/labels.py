"""The coordinates, attributes and encodings of a result, as CF, GDAL and rioxarray expect them."""

import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from leafcube.analysis import origin
from leafcube.analysis.measures import Variable
from leafcube.analysis.targets.grid.layout import POSITIONS, MapLayout, Survey
from leafcube.formats.hive import datum
from leafcube.readers.hive.scan import Scan

_FOR_A_GIS = (
    "GDAL and QGIS need y and x last: save with leafcube.write_result, or transpose('z', ...) first"
)


def _product(scan: Scan) -> str | None:
    """Return the product of a scan's fields. A manifest names only that of the hive's first."""
    records = scan.catalog.root.own_fields
    if not (records and scan.fields):
        return scan.catalog.manifest.dataset
    found = (records.get(posixpath.basename(path)) for path in scan.fields)
    products = {record.product if record else None for record in found}
    return products.pop() if len(products) == 1 else None


def source_of(scan: Scan) -> dict[str, str]:
    """Return the attributes that say where a result's values came from."""
    catalog, known = scan.catalog, scan.datum
    article = "the " * (known in (datum.ELLIPSOID, datum.GROUND))
    found = {
        "field": scan.name,
        "dataset": _product(scan),
        "window": catalog.window,
        "when": str(catalog.period or ""),
        "straddling": catalog.period.straddling if catalog.period else "",
        "weights": scan.weights if scan.fields else "",
        "height_reference": f"above {article}{known}" if known else "as stored",
        datum.ATTRIBUTE: known,
    }
    return {name: value for name, value in found.items() if value}


def _attributes(survey: Survey) -> dict[str, Any]:
    occupancy = "exact" if survey.exact_occupancy else "not recorded in every leaf"
    found = source_of(survey.scan) | survey.request.summary.attributes | {"occupancy": occupancy}
    return {name + survey.suffix: value for name, value in found.items()}


def _declared(variable: Variable, values: Any, attrs: dict[str, Any]) -> tuple[Any, ...]:
    """Return the values with their no-data value declared.

    xarray would turn a total's zeros into NaN on reading if 0 were its ``_FillValue``. It leaves
    ``nodata`` alone, and rioxarray honours that too.
    """
    is_nan = np.isnan(variable.fill)
    attrs = ({} if is_nan else {"nodata": variable.fill}) | variable.attrs | attrs
    attrs |= {"comment": _FOR_A_GIS} if variable.axis == "z" else {}
    return values, attrs, {"_FillValue": np.nan if is_nan else None}


def labelled(layout: MapLayout, arrays: Mapping[str, Any]) -> xr.Dataset:
    """Label the arrays of the whole grid, which may be lazy."""
    plane = layout.grid.plane
    mapping = {} if plane.pixels_are_cells else {"grid_mapping": "spatial_ref"}
    coordinates = layout.grid.coordinates() | layout.surveys[0].request.coordinates()
    coordinates |= {
        name: (("y", "x"), arrays[name], {"standard_name": v.attrs["long_name"]} | v.attrs)
        for name, v in POSITIONS.items()
    }
    datums = {
        name + survey.suffix: {datum.ATTRIBUTE: survey.scan.datum}
        for survey in layout.surveys
        for name, variable in survey.variables.items()
        if survey.scan.datum and variable.is_elevation
    }
    origins = {
        name + survey.suffix: origin.MAKER | {origin.SELECTION: record}
        for survey in layout.surveys
        for record in [origin.recorded(survey.request, in_zones=not plane.pixels_are_cells)]
        for name in survey.variables
    }
    own = {
        name: datums.get(name, {}) | mapping | origins.get(name, {}) for name in layout.variables
    }
    attributes: dict[str, Any] = {"Conventions": "CF-1.11"}
    attributes |= {k: v for survey in layout.surveys for k, v in _attributes(survey).items()}
    definitions = dict.fromkeys(survey.request.definition for survey in layout.surveys)
    attributes |= {"definition": "; and ".join(definitions)} | plane.attributes
    dataset = xr.Dataset(
        {
            name: (tuple(layout.sizes(name)), *_declared(variable, arrays[name], own[name]))
            for name, variable in layout.variables.items()
        },
        coordinates,
        attributes | {"cell_order": plane.order, "latitude": plane.latitude},
    )
    for name in dataset.coords:
        dataset.variables[name].encoding["_FillValue"] = None
    return dataset
