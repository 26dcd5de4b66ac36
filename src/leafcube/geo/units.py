"""Units of length, as files and callers spell them."""

import math
import re

METRES = {"m": 1.0, "km": 1000.0, "dm": 0.1, "cm": 0.01, "mm": 0.001}
METRES |= {"us-ft": 1200 / 3937, "ft": 0.3048, "in": 0.0254, "yd": 0.9144}
METRES |= {"fathom": 1.8288, "kft": 304.8, "mi": 1609.344}
"""The length of each unit, by its short name."""

_FOOT = "(ft|foot|feet)"
_SPELLINGS = {
    "m": r"m|met(er|re)s?|masl|mamsl|gpm",
    "km": r"km|kilomet(er|re)s?",
    "dm": r"dm|decimet(er|re)s?",
    "cm": r"cm|[cz]entimet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "us-ft": rf"(u ?s ?(survey ?)?|survey ?){_FOOT}|{_FOOT} ?us|(us)?sft",
    "ft": rf"(international |intl )?{_FOOT}|pieds?|pies|fuss",
    "in": r"inch(es)?|in$",
    "yd": r"yds?|yards?",
    "fathom": r"fathoms?",
    "kft": r"kft",
    "mi": r"mi|miles?",
}


def metres_in(unit: str) -> float | None:
    """Return the length of the unit that some text begins with, or None if it names none.

    >>> from leafcube.geo.units import metres_in
    >>> metres_in("metres above sea level"), metres_in("Foot_US"), metres_in("m/s")
    (1.0, 0.3048006096012192, None)
    """
    words = " ".join(re.findall(r"[a-z]+|[/^]|(?<=[a-z])-?\d", unit.casefold()))
    known = (n for n, form in _SPELLINGS.items() if re.match(rf"({form})\b(?! [-/^\d])", words))
    return METRES.get(next(known, ""))


def unit_name(metres: float) -> str:
    """Return the name of a unit, for messages."""
    names = {"m": "metres", "ft": "feet", "us-ft": "US survey feet"}
    names |= {"km": "kilometres", "cm": "centimetres", "mm": "millimetres"}
    known = (name for key, name in names.items() if math.isclose(METRES[key], metres, rel_tol=1e-8))
    return next(known, f"units of {metres:g} m")
