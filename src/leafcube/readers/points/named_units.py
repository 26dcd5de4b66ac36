"""The unit of length that a column's name states, however people spell it."""

import functools
import re
import unicodedata

from leafcube.geo.units import METRES, metres_in
from leafcube.readers.points.options import UsageError

_LONGEST_NAME = 120
_BRACKETED = re.compile(r"[(\[{](.*)[)\]}]")
_FOOT_MARK = re.compile(r"[(\[]['\N{PRIME}][)\]]")
# A name may have no space before its unit: ElevFt, ELEVFT.
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_JOINED = re.compile(r"\b(height|elevation|elev|altitude|alt|z)(?=(usft|f(ee)?t|[cmk]m)(us)?\b)")
_BESIDE_A_UNIT = re.compile(
    r"u|s|us|survey|international|intl|above|mean|sea|level|a?m?sl|(navd|ngvd|egm|wgs)\d*|\d\d"
)


def _words(name: str) -> list[str]:
    spaced = _CAPITAL.sub(" ", unicodedata.normalize("NFKC", name[:_LONGEST_NAME]))
    return re.findall(r"\w+|/", _JOINED.sub(r"\1 ", spaced.casefold().replace("_", " ")))


def _units(words: list[str]) -> dict[int, float]:
    """Return the metres in each unit, by its first word. ``30m`` is a size, and no unit."""
    found = {at: metres_in(" ".join(words[at:])) for at, word in enumerate(words) if word.isalpha()}
    return {at: metres for at, metres in found.items() if metres is not None}


def length_unit(name: str) -> float | None:
    """Return the metres in the unit that a name states, if it states one.

    >>> from leafcube.readers.points.named_units import length_unit
    >>> [length_unit(name) for name in ("height (ft)", "ElevCm", "z in km", "dem_30m")]
    [0.3048, 0.01, 1000.0, None]
    """
    bracketed = _words(" ".join(_BRACKETED.findall(_FOOT_MARK.sub("(ft)", name))))
    words = bracketed if _units(bracketed) else _words(name)
    if not (units := _units(words)):
        return None
    at, metres = min(units.items())
    # "US survey feet" is found again as "feet".
    has_rival = any(abs(other / metres - 1) > 1e-3 for other in units.values())
    if words is bracketed:  # (100 ft) and (0.1 m) may be multiples; (30 m) is a size
        is_doubtful = at and words[0].isdecimal() and (metres != 1 or words[0] == "0")
    else:  # in dem_1_km or z_in, the word may well mean something else
        is_doubtful = (
            at and metres != 1 and (words[at - 1].isdecimal() or words[at] in ("in", "mi"))
        )
    if has_rival or is_doubtful:
        raise UsageError(f"the unit of {name!r} is unclear; rename the column, or give z_unit=")
    return metres


def name_and_unit(name: str) -> tuple[str, str | None]:
    """Split the name of a column of any quantity.

    >>> from leafcube.readers.points.named_units import name_and_unit
    >>> name_and_unit("biomass (Mg/ha)"), name_and_unit("dbh_cm"), name_and_unit("cover")
    (('biomass', 'Mg/ha'), ('dbh_cm', 'cm'), ('cover', None))
    """
    if (found := _BRACKETED.search(name)) and (rest := _BRACKETED.sub("", name).strip(" _")):
        return rest, found[1].strip() or None
    *others, last = _words(name) or [""]
    return name, last if others and last in METRES and last not in ("in", "mi") else None


@functools.lru_cache(4096)
def without_unit(name: str) -> str:
    """Return ``elevation`` for ``Elevation in feet above sea level``; with no unit, nothing."""
    words = _words(name)
    for at in _units(words):
        if all(metres_in(word) or _BESIDE_A_UNIT.fullmatch(word) for word in words[at:]):
            return "".join(words[: at - (words[at - 1] in ("in", "/"))])
    return ""
