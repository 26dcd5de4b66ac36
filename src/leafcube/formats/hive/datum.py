"""What heights are measured from, as a digest array's attribute ``vertical_datum`` spells it.

A datum is a short name, from which `geo.vertical` finds its CRS.
None means that it is not known, and is never written.
"""

import re
from collections.abc import Mapping
from typing import Any

ATTRIBUTE = "vertical_datum"
ELLIPSOID = "WGS84 ellipsoid"
"""The datum of ICESat-2 and GEDI."""
GROUND = "ground"
"""The datum of a height-normalised cloud."""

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
_NAMELESS = {"", "unknown", "unnamed", "none"}


def key(name: str) -> str:
    """Return a name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def usual_name(text: str) -> str | None:
    """Return the common datum that ``text`` mentions, as in ``NAVD88 - Geoid03 (Feet)``."""
    bare = key(text)
    return next((name for name, form in _USUAL.items() if bare and re.search(form, bare)), None)


def named(name: Any) -> str | None:
    """Return ``name``, unless it only says that the datum is not known."""
    return name if isinstance(name, str) and key(name) not in _NAMELESS else None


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
    return key(usual_name(a) or a) != key(usual_name(b) or b)
