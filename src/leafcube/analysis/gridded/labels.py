"""The coordinates and attributes of a gridded result."""

import re
from collections.abc import Mapping
from typing import Any

import xarray as xr

from leafcube.analysis.gridded.canvas import dimensions
from leafcube.analysis.gridded.layout import POSITIONS, Layout, Survey


def _attributes(survey: Survey) -> dict[str, Any]:
    catalog = survey.scan.catalog
    dataset = catalog.manifest.dataset or ""
    from_orbit = re.match(r"ATL\d\d|GEDI|ICESAT", dataset.upper())
    found = {
        "field": survey.scan.name,
        "dataset": dataset,
        "window": catalog.window or "",
        "when": str(catalog.period or ""),
        "straddling": catalog.period.straddling if catalog.period else "",
        "weights": survey.weights,
        "height_reference": "above the WGS84 ellipsoid" if from_orbit else "as stored",
        "occupancy": "exact" if survey.exact_occupancy else "not recorded in every leaf",
    }
    return {name + survey.suffix: value for name, value in found.items() if value}


def labelled(layout: Layout, arrays: Mapping[str, Any]) -> xr.Dataset:
    """Label the arrays of the whole grid, which may be lazy."""
    plane = layout.grid.plane
    mapping = {} if plane.pixels_are_cells else {"grid_mapping": "spatial_ref"}
    coordinates = layout.grid.coordinates() | layout.measure.coordinates()
    coordinates |= {name: (dimensions(v), arrays[name], v.attrs) for name, v in POSITIONS.items()}
    attributes = {k: v for survey in layout.surveys for k, v in _attributes(survey).items()}
    attributes |= {"definition": layout.measure.definition} | plane.attributes
    return xr.Dataset(
        {
            name: (dimensions(v), arrays[name], v.attrs | mapping)
            for name, v in layout.variables.items()
        },
        coordinates,
        attributes | {"cell_order": plane.order, "latitude": plane.latitude},
    )
