"""Finding a table's columns by their names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from leafcube.errors import FormatError
from leafcube.readers.points.named_units import without_unit
from leafcube.readers.points.options import UsageError

_UNIT = re.compile(r"[(\[].*[)\]]|[\s_](m|met(er|re)s|ft|feet|dd|deg|degrees|utc)$", re.IGNORECASE)

Chosen = Mapping[str, str | None]
"""For each role, the user's name or number for its column, or None."""

_LON = "lon long lng longitude lonph lonlowestmode decimallongitude"
_LAT = "lat latitude latph latlowestmode decimallatitude"
_Z = ("z h hph height elev elevation elevlowestmode alt altitude", "hli hmean photonheight")
_TIME = (
    "datetime timestamp timeutc utc eventdate acquisitiontime",
    "time",
    "timens",
    "date acquisitiondate",
    "deltatime",
)
# For each role, names by falling preference. Two columns of one rank are ambiguous.
_NAMES = {"lon": (_LON, "x"), "lat": (_LAT, "y"), "z": _Z}
_PROJECTED_NAMES = {
    "lon": ("easting east utme utmx", "x", "e", _LON),
    "lat": ("northing north utmn utmy", "y", "n", _LAT),
    "z": _Z,
}
_MEANINGS = {
    "lon": "longitude",
    "lat": "latitude",
    "z": "height",
    "weights": "weight",
    "time": "time",
}


def key_of(name: str) -> str:
    """Return a name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _bare(name: str) -> str:
    return key_of(_UNIT.sub("", name))


def candidates(role: str, names: Sequence[str], chosen: str | None, projected: bool) -> list[int]:
    """Return the columns that suit a role equally well."""
    bare = list(map(_bare, names))
    if chosen is None:
        ranks = (
            [i for i, key in enumerate(keys) if key in rank.split()]
            for keys in (bare, [without_unit(name) for name in names])
            for rank in (_PROJECTED_NAMES if projected else _NAMES)[role]
        )
        return next(filter(None, ranks), [])
    return (
        [i for i, name in enumerate(names) if name == chosen]
        or [i for i, name in enumerate(names) if key_of(chosen) in (key_of(name), bare[i])]
        or [i for i in range(len(names)) if str(i + 1) == chosen]
    )


def one_column(role: str, names: Sequence[str], chosen: str | None, projected: bool) -> int:
    found = candidates(role, names, chosen, projected)
    if len(found) == 1:
        return found[0]
    if found:
        rivals = " and ".join(f"{names[i]!r} (column {i + 1})" for i in found)
        problem = f"{rivals} could each be the {_MEANINGS[role]}"
    else:
        wanted = f"for the {_MEANINGS[role]}" if chosen is None else repr(chosen)
        problem = f"there is no column {wanted} among {', '.join(map(repr, names))}"
    if (
        chosen is None
        and role in ("lon", "lat")
        and candidates(role, names, None, True)
        and not found
    ):
        raise FormatError(f"{problem}; give the CRS of projected coordinates with crs=")
    keyword = "z= or value=" if role == "z" and chosen is not None else f"{role}="
    raise FormatError(f"{problem}; choose one by name or number with {keyword}")


def find_columns(names: Sequence[str], chosen: Chosen, projected: bool) -> dict[str, int]:
    return distinct({r: one_column(r, names, name, projected) for r, name in chosen.items()})


def distinct(columns: dict[str, int]) -> dict[str, int]:
    if len(set(columns.values())) < len(columns):
        raise UsageError(f"{'=, '.join(columns)}= must each name a column of its own")
    return columns


def time_candidates(names: Sequence[str]) -> list[int]:
    """Return the columns whose names suggest times, likeliest first."""
    return [i for rank in _TIME for i, name in enumerate(names) if _bare(name) in rank.split()]


def is_delta_time(name: str) -> bool:
    return _bare(name) == "deltatime"


def counts_time(name: str) -> bool:
    """Tell NASA's seconds from 2018, and SlideRule's nanoseconds from 1970."""
    return _bare(name) in ("deltatime", "timens")


def names_degrees(name: str) -> bool:
    return _bare(name) in f"{_LON} {_LAT}".split()
