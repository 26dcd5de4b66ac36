"""Vertical datums: which one a reference system has."""

import re
from typing import Any

from leafcube.formats.hive import datum
from leafcube.formats.hive.datum import ELLIPSOID, usual_name
from leafcube.geo.crs import parse

_LONGEST = 200
# Ellipsoidal heights in these frames agree with WGS84's to a few centimetres.
_LIKE_WGS84 = re.compile(r"WGS ?84|ITRF|IG[Sb]\d|ETR[SF]|SIRGAS")
_CRS_TEXT = re.compile(r"[A-Za-z]+:\d+(\+([A-Za-z]+:)?\d+)?|[A-Z_]+\[.*\]", re.DOTALL)


def of_crs(crs: Any) -> str | None:
    """Return the vertical datum of a pyproj or rasterio CRS, a code or WKT. A 2-D CRS has none."""
    if crs is None:
        return None
    whole: Any = parse(crs)
    whole = whole.source_crs if whole.is_bound else whole
    for part in whole.sub_crs_list or [whole]:
        part = part.source_crs if part.is_bound else part
        if part.is_vertical:
            name = part.datum.name if part.datum else part.name
            return usual_name(name) or usual_name(part.name) or datum.named(name)
    if len(whole.axis_info) == 3 and not whole.is_compound and whole.geodetic_crs:
        frame = whole.geodetic_crs.name
        return ELLIPSOID if _LIKE_WGS84.match(frame) else f"{frame} ellipsoid"
    return None


def of_epsg_datum(code: int) -> str | None:
    """Return the vertical datum that has an EPSG code of its own, such as 5103."""
    import pyproj

    try:
        found = pyproj.crs.Datum.from_epsg(code)
    except pyproj.exceptions.CRSError:
        return None
    return checked(found.name) if "Vertical" in found.type_name else None


def checked(given: Any) -> str | None:
    """Return a caller's name, code or CRS for a datum in the stored spelling."""
    if given is None:
        return None
    if isinstance(given, str) and not _CRS_TEXT.fullmatch(given.strip()):
        if not re.search(r"[^\W_]", given) or len(given) > _LONGEST or not given.isprintable():
            raise ValueError(f"vertical_datum must be a short name such as 'NAVD88', got {given!r}")
        return usual_name(given) or datum.named(given.strip())
    if (name := of_crs(given)) is None:
        raise ValueError(f"vertical_datum: {given!s:.60} says nothing of heights")
    return name
