"""The polygons in GeoJSON (RFC 7946), as rings of longitude and latitude."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats import text

Ring = NDArray[np.float64]
"""Shape (n, 2), closed. An exterior runs counter-clockwise and a hole clockwise."""
Reproject = Callable[[Ring, Any], Ring]
"""Turns a closed ring in some reference system into longitudes and latitudes."""

_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString", "LinearRing")
# WGS84 in two and three dimensions, and NAD83 and ETRS89, which are within about 2 m of it.
_DEGREES = re.compile(r"[\w:./]*(CRS84h?|\b(4326|4979|4269|4258))", re.IGNORECASE)


def load(data: bytes, name: str) -> Any:
    """Parse a file in any usual encoding."""
    try:
        return json.loads(text.decode(data))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not GeoJSON: {error}") from None


def declared_crs(value: Any) -> Any:
    """Return the system that a GeoDataFrame or the 2008 form of GeoJSON declares, or None."""
    crs = value.get("crs") if isinstance(value, Mapping) else getattr(value, "crs", None)
    if not isinstance(crs, Mapping):
        return crs
    properties = crs.get("properties")
    if not isinstance(properties, Mapping):
        return None
    return f"EPSG:{properties['code']}" if "code" in properties else properties.get("name")


def is_degrees(crs: Any) -> bool:
    """Whether positions in ``crs`` are known to be WGS84 longitude and latitude already."""
    return crs is None or bool(_DEGREES.fullmatch(str(crs)))


def _members(record: Mapping[str, Any], key: str) -> Any:
    if not isinstance(record.get(key), list | tuple | np.ndarray):
        raise ValueError(f"geometry: a {record['type']} needs a list of {key}")
    return record[key]


def _shapes(value: Any, crs: Any) -> Iterator[tuple[Mapping[str, Any], Any]]:
    """Yield the geometries in nested features, collections and lists, each with its system."""
    crs = declared_crs(value) or crs
    value = getattr(value, "__geo_interface__", value)
    if isinstance(value, list | tuple | np.ndarray):
        members = value
    elif not isinstance(value, Mapping):
        raise TypeError(
            "geometry must be a shapely geometry, a GeoDataFrame, GeoJSON or the path of a vector "
            f"file, got {type(value).__name__}"
        )
    else:
        match value.get("type"):
            case "FeatureCollection":
                members = _members(value, "features")
            case "GeometryCollection":
                members = _members(value, "geometries")
            case "Feature":
                members = [value.get("geometry")]
            case _:
                members = []
                yield value, crs
    for member in members:
        if member is not None:
            yield from _shapes(member, crs)


def _ring(positions: Any, is_hole: bool, crs: Any, to_degrees: Reproject) -> Ring:
    try:
        ring = np.array([position[:2] for position in positions], np.float64)
    except (ValueError, TypeError, LookupError, OverflowError):
        ring = np.empty(0)
    if ring.ndim != 2 or ring.shape[1] != 2 or len(ring) < 3:
        raise ValueError("geometry: a polygon's ring must be three or more (lon, lat) positions")
    if (ring[0] != ring[-1]).any():
        ring = np.concatenate([ring, ring[:1]])
    if not is_degrees(crs):
        ring = to_degrees(ring, crs)
    if (wrong := ~(np.abs(ring) <= (540, 90)).all(axis=1)).any():
        raise ValueError(
            f"geometry: {tuple(ring[wrong.argmax()].tolist())} is not (lon, lat) in degrees; "
            "longitude comes first, and a shape that is not in EPSG:4326 must declare its crs"
        )
    x, y = (ring - ring[0]).T
    is_clockwise = (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() < 0
    return ring if is_clockwise == is_hole else ring[::-1]


def rings(geometry: Any, to_degrees: Reproject, crs: Any = None) -> list[Ring]:
    """Return the rings of GeoJSON, of anything with ``__geo_interface__``, or of a list of them.

    ``crs`` holds unless the geometry declares its own.
    Points and lines have no area. They add nothing to polygons, and alone are a ``ValueError``.
    """
    found: list[Ring] = []
    flat_kind = None
    for shape, system in _shapes(geometry, crs):
        kind = shape.get("type")
        if kind in _WITHOUT_AREA:
            flat_kind = kind
            continue
        if kind not in ("Polygon", "MultiPolygon"):
            raise ValueError(f"geometry is not GeoJSON: its type is {kind!r}")
        coordinates = _members(shape, "coordinates")
        for polygon in [coordinates] if kind == "Polygon" else coordinates:
            if not isinstance(polygon, list | tuple | np.ndarray):
                raise ValueError("geometry: a polygon must be a list of rings")
            found += [_ring(ring, at > 0, system, to_degrees) for at, ring in enumerate(polygon)]
    if flat_kind and not found:
        raise ValueError(f"geometry: a {flat_kind} has no area to hold cells; buffer it first")
    return found
