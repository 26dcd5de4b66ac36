"""Vertical datums: which one a reference system has, and the shift from one to another.

A datum is held as the name of its vertical CRS's datum in the EPSG registry, or as a frame's name
and ``ellipsoid``. Any other name is a label: it equals only itself, and cannot be converted.
"""

import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from leafcube.formats.hive import datum
from leafcube.formats.hive.datum import ELLIPSOID, GROUND, usual_name
from leafcube.geo import geoids
from leafcube.geo.crs import Floats, height_unit, parse

if TYPE_CHECKING:
    from pyproj import CRS

_LONGEST = 200
_CODES = {ELLIPSOID: 4979, "EGM96": 5773, "EGM2008": 3855, "NAVD88": 5703}
"""The usual datums, which spare a search of the registry."""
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
        return ELLIPSOID if geoids.LIKE_WGS84.match(frame) else f"{frame} ellipsoid"
    return None


def of_epsg_datum(code: int) -> str | None:
    """Return the vertical datum that has an EPSG code of its own, such as 5103."""
    from pyproj.crs import Datum  # type: ignore[attr-defined]
    from pyproj.exceptions import CRSError

    try:
        found = Datum.from_epsg(code)
    except CRSError:
        return None
    return checked(found.name) if "Vertical" in found.type_name else None


def as_crs(given: Any) -> "CRS | None":
    """Return a caller's datum as a CRS, unless it is a name."""
    is_name = isinstance(given, str) and not _CRS_TEXT.fullmatch(given.strip())
    return None if given is None or is_name else parse(given)


def checked(given: Any) -> str | None:
    """Return a caller's name, code or CRS for a datum in the stored spelling."""
    if given is None:
        return None
    if (crs := as_crs(given)) is None:
        if not re.search(r"[^\W_]", given) or len(given) > _LONGEST or not given.isprintable():
            raise ValueError(f"vertical_datum must be a short name such as 'NAVD88', got {given!r}")
        return usual_name(given) or datum.named(given.strip())
    if (name := of_crs(crs)) is None:
        raise ValueError(f"vertical_datum: {given!s:.60} says nothing of heights")
    return name


@functools.cache
def _registry() -> dict[str, int]:
    """Return the EPSG code of a CRS in metres for each datum, by its name and by the CRS's."""
    from pyproj.database import query_crs_info
    from pyproj.enums import PJType

    frames = query_crs_info("EPSG", PJType.GEOGRAPHIC_3D_CRS)
    codes = {f"{frame.name} ellipsoid": int(frame.code) for frame in frames}
    codes["NAD83 ellipsoid"] = geoids.NAD83
    for entry in sorted(query_crs_info("EPSG", PJType.VERTICAL_CRS), key=lambda e: int(e.code)):
        if height_unit(crs := parse(f"EPSG:{entry.code}")) == 1:
            for name in (of_crs(crs), entry.name, entry.name.removesuffix(" height")):
                codes.setdefault(name or entry.name, int(entry.code))
    return {datum.key(name): code for name, code in codes.items()}


def code_of(name: str) -> int | None:
    """Return the EPSG code of a CRS for heights above a datum; None for a mere label."""
    name = usual_name(name) or name
    return None if name == GROUND else _CODES.get(name) or _registry().get(datum.key(name))


def is_fixed(name: str | None) -> bool:
    """Tell whether a datum has a known place above the ellipsoid, given its grid."""
    return name is not None and (code := code_of(name)) is not None and bool(geoids.models(code))


def _level(name: str, other: str, folders: tuple[str, ...]) -> geoids.ZeroLevel:
    if (code := code_of(name)) is None:
        why = (
            "heights above the ground have no fixed datum"
            if usual_name(name) == GROUND
            else f"{name!r} is not a datum of the EPSG registry, such as 'EGM2008' or 'EPSG:5701'"
        )
        raise ValueError(f"heights cannot be converted between {name} and {other}: {why}")
    return geoids.ZeroLevel.of(name, code, folders)


@dataclass(frozen=True, slots=True)
class Shift:
    """What to add to heights above one datum to have them above another."""

    source: geoids.ZeroLevel
    target: geoids.ZeroLevel

    @classmethod
    def between(
        cls, source: str | None, target: str | None, folders: tuple[str, ...] = ()
    ) -> Self | None:
        """Return None if the datums are the same. Raise ``ValueError`` if there is no way."""
        if source is None or target is None:
            raise ValueError(
                f"heights of an unknown vertical datum cannot be converted to or from "
                f"{source or target or 'another'}; state it with vertical_datum= when writing them"
            )
        if not datum.known_to_differ(source, target):
            return None
        if (code := code_of(source)) is not None and code == code_of(target):
            return None
        return cls(_level(source, target, folders), _level(target, source, folders))

    def __call__(self, lon: ArrayLike, lat: ArrayLike) -> Floats:
        """Return metres at WGS84 positions. One outside a datum's grid is a ``ValueError``."""
        east, north = np.broadcast_arrays(np.asarray(lon, float), np.asarray(lat, float))
        shift = np.full(east.shape, np.nan)
        known = np.isfinite(east + north)
        places = (east[known] + 180) % 360 - 180, north[known]
        shift[known] = self.source.height(*places) - self.target.height(*places)
        return shift
