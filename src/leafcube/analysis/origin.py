"""What a result records of the read behind it, so that the same cells can be read again.

Each variable carries the record, since one is often taken out of its Dataset. In arithmetic xarray
keeps the attributes on which both sides agree. So a variable with `MAKER` and no `SELECTION` was
made from two different reads.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from leafcube.analysis.measures.metrics import Metrics
from leafcube.analysis.requests import Request
from leafcube.formats.hive import datum
from leafcube.readers.hive.area import Area, Members, Outline
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.period import Period

MAKER, SELECTION = {"source": "leafcube"}, "selection"
Origin = Mapping[str, Any]

_MOST_NUMBERS = 128
"""A longer area is recorded by its hash alone."""


def area_record(areas: tuple[Area, ...]) -> list[Any] | str:
    """Return each area's edges or ranges of cells, or a hash of them all."""
    arrays = [
        area.edges[np.lexsort(area.edges.T)] if isinstance(area, Outline) else area.cells
        for area in areas
    ]
    if sum(array.size for array in arrays) > _MOST_NUMBERS:
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
    return [array.tolist() for array in arrays]


def recorded(request: Request, *, in_zones: bool) -> str:
    """Return the record as JSON. The selected area matters only where it may cut a zone."""
    scan, measure, period = request.scan, request.measure, request.scan.catalog.period
    found: dict[str, Any] = {
        "field": scan.name,
        "window": scan.catalog.window,
        "when": period and str(period),
        "straddling": period and period.straddling,
        datum.ATTRIBUTE: scan.datum,
        "cell_order": scan.order,
        "by": request.summary.by,
        "whole_cells": request.summary.whole_cells or None,
        "area": area_record(request.areas) if in_zones and request.areas else None,
    }
    if isinstance(measure, Metrics) and measure.max_ground_error is not None:
        ground = measure.ground
        found["ground"] = ground.finder or ground.field
        found["max_ground_error"] = measure.max_ground_error
    return json.dumps({key: value for key, value in found.items() if value is not None})


def fields_of(origin: Origin) -> list[str]:
    return str(origin["field"]).split(", ")


def areas_of(origin: Origin, catalog: Catalog) -> tuple[Area, ...] | None:
    """Return the area that was selected; None if only its hash is known, and is not the hive's."""
    record = origin.get("area", [])
    if isinstance(record, str):
        return catalog.areas if record == area_record(catalog.areas) else None
    return tuple(
        Outline(np.array(rows, np.float64), catalog.latitude)
        if rows and len(rows[0]) == 4
        else Members(np.array(rows, np.int64).reshape(-1, 2))
        for rows in record
    )


def as_it_was_read(origin: Origin, catalog: Catalog) -> Catalog:
    """Return a hive in the windows, period, order and datum of a result, with no area."""
    window, period = origin.get("window"), None
    if (window is None) != (catalog.window is None):
        raise ValueError(
            f"hive= must be the hive that the result came from, but only one of the two has "
            f"windows: {catalog.store.name}"
        )
    if when := origin.get("when"):
        bounds = [None if bound == ".." else bound for bound in when.split("/")]
        period = Period.checked(bounds, origin.get("straddling", "overlaps"))
    changes = {} if window == catalog.window else {"window": window}
    whole = catalog.changed(areas=(), period=None, datum=None, **changes)
    fields = [name for name in fields_of(origin) if whole.schema.field(name).is_digest]
    if (wanted := origin.get(datum.ATTRIBUTE)) not in (None, whole.schema.datum_of(fields)):
        whole = whole.changed(datum=wanted)
    return whole.narrowed(whole.everything, period, origin.get("cell_order"))
