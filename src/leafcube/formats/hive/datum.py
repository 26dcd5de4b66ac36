"""What heights are measured from, as a digest array's attribute ``vertical_datum`` spells it.

A datum is a short name. None means that it is not known, and is never written.
"""

import re
from collections.abc import Mapping
from typing import Any

from leafcube import _checks

ATTRIBUTE = "vertical_datum"
ELLIPSOID = "WGS84 ellipsoid"
"""The datum of ICESat-2 and GEDI."""
GROUND = "ground"
"""The datum of a height-normalised cloud."""

_LONGEST = 200
# Each pattern is sought in a name that has lost its case, spaces and punctuation.
_USUAL = {
    ELLIPSOID: r"^(wgs(19)?84)?(ellipsoid(al)?(heights?)?)?$",
    GROUND: r"^(above)?ground(level)?$|^agl$",
    "NAVD88": r"navd(19)?88|northamericanverticaldatum(of)?1988",
    "NGVD29": r"ngvd(19)?29|nationalgeodeticverticaldatum(of)?1929",
    "CGVD28": r"cgvd(19)?28|canadiangeodeticverticaldatumof1928",
    "CGVD2013": r"cgvd2013|canadiangeodeticverticaldatumof2013",
    "EGM96": r"egm(19)?96",
    "EGM2008": r"egm(20)?08",
}
# Ellipsoidal heights in these frames agree with WGS84's to a few centimetres.
_LIKE_WGS84 = re.compile(r"WGS ?84|ITRF|IG[Sb]\d|ETR[SF]|SIRGAS")
_NAMELESS = {"", "unknown", "unnamed", "none"}
_CRS_TEXT = re.compile(r"[A-Za-z]+:\d+(\+([A-Za-z]+:)?\d+)?|[A-Z_]+\[.*\]", re.DOTALL)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def usual_name(text: str) -> str | None:
    """Return the common datum that ``text`` mentions, as in ``NAVD88 - Geoid03 (Feet)``."""
    key = _key(text)
    return next((name for name, form in _USUAL.items() if key and re.search(form, key)), None)


def of_crs(crs: Any) -> str | None:
    """Return the vertical datum of a pyproj or rasterio CRS, a code or WKT. A 2-D CRS has none."""
    if crs is None:
        return None
    pyproj = _checks.optional_module("pyproj", "geo", "Reading a CRS")
    try:
        whole = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(str(error)) from None
    whole = whole.source_crs if whole.is_bound else whole
    for part in whole.sub_crs_list or [whole]:
        part = part.source_crs if part.is_bound else part
        if part.is_vertical:
            name = part.datum.name if part.datum else part.name
            unnamed = _key(name) in _NAMELESS
            return usual_name(name) or usual_name(part.name) or (None if unnamed else name)
    if len(whole.axis_info) == 3 and not whole.is_compound and whole.geodetic_crs:
        frame = whole.geodetic_crs.name
        return ELLIPSOID if _LIKE_WGS84.match(frame) else f"{frame} ellipsoid"
    return None


def checked(datum: Any) -> str | None:
    """Return a caller's name, code or CRS for a datum in the stored spelling."""
    if datum is None:
        return None
    if isinstance(datum, str) and not _CRS_TEXT.fullmatch(datum.strip()):
        if not _key(datum) or len(datum) > _LONGEST or not datum.isprintable():
            raise ValueError(f"vertical_datum must be a short name such as 'NAVD88', got {datum!r}")
        return None if _key(datum) in _NAMELESS else usual_name(datum) or datum.strip()
    if (name := of_crs(datum)) is None:
        raise ValueError(f"vertical_datum: {datum!s:.60} says nothing of heights")
    return name


def named(name: Any) -> str | None:
    """Return ``name``, unless it only says that the datum is not known."""
    return name if isinstance(name, str) and _key(name) not in _NAMELESS else None


def stored(attributes: Mapping[str, Any]) -> str | None:
    """Return the datum in an array's or a result's attributes."""
    return named(attributes.get(ATTRIBUTE))


def of_dataset(short_name: Any) -> str | None:
    """Return the datum of the product that a manifest names, for hives that record none."""
    is_nasa = isinstance(short_name, str) and re.match(r"ATL0[368]|GEDI", short_name, re.IGNORECASE)
    return ELLIPSOID if is_nasa else None


def known_to_differ(a: str | None, b: str | None) -> bool:
    """Tell whether both datums are known, and are not the same."""
    if a is None or b is None:
        return False
    return _key(usual_name(a) or a) != _key(usual_name(b) or b)
