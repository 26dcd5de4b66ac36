"""Shapes in any form and reference system, as rings in WGS84 degrees or as a table."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from leafcube._warnings import warn
from leafcube.formats import geojson
from leafcube.formats.geojson import Ring
from leafcube.geo.crs import DEGREES, transformer
from leafcube.geo.vector_files import import_geopandas, read_file, typed_column

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


class Shape(Protocol):
    """A shapely geometry, a GeoSeries, a GeoDataFrame or the like."""

    @property
    def __geo_interface__(self) -> Mapping[str, Any]: ...


Geometry: TypeAlias = (
    Shape | Mapping[str, Any] | Sequence[Shape | Mapping[str, Any]] | str | os.PathLike[str]
)
"""Shapes, GeoJSON as a dict or as text, or the path or URL of a vector file."""

# WGS84 in two and three dimensions, and NAD83 and ETRS89, which are within about 2 m of it.
_LIKE_DEGREES = re.compile(r"[\w:./]*(CRS84h?|\b(4326|4979|4269|4258))", re.IGNORECASE)
_STRAY = 1e-7
"""In degrees, about 1 cm: how far a reprojected edge may lie from the true one."""
_MOST_HALVINGS = 20


def _loaded(geometry: Any, wanted: str = "Polygon") -> Any:
    if isinstance(geometry, str) and geometry.lstrip().startswith("{"):
        return geojson.load(geometry.encode(), "geometry")
    is_path = isinstance(geometry, str | os.PathLike)
    return read_file(os.fspath(geometry), wanted) if is_path else geometry


class _Feature(NamedTuple):
    shape: Any
    """A shapely geometry, or None."""
    properties: Mapping[str, Any]
    crs: str


def _shape(geometry: Any) -> Any:
    import shapely

    geometry = getattr(geometry, "__geo_interface__", geometry)
    try:
        if str(geometry["type"]).lower() == "geometrycollection":
            members = [_shape(member) for member in geometry["geometries"] if member is not None]
            return shapely.GeometryCollection(members)
        flat = geojson.in_plane(geometry["coordinates"])
        return shapely.geometry.shape({"type": str(geometry["type"]), "coordinates": flat})
    except KeyError as error:
        problem = f"it has no {error}"
    except (shapely.errors.ShapelyError, ValueError, TypeError, IndexError, OverflowError) as error:
        problem = f"its positions or rings are not valid ({error!s:.100})"
    raise ValueError(f"the shape {geometry!r:.60} is not GeoJSON: {problem}")


def _features(value: Any, crs: str = DEGREES) -> Iterator[_Feature]:
    """Yield each shape in nested lists and collections of features."""
    import shapely

    if value is None or isinstance(value, shapely.Geometry):
        yield _Feature(value, {}, crs)
        return
    crs = str(geojson.declared_crs(value) or crs)
    if hasattr(value, "active_geometry_name"):  # spares turning its attributes into GeoJSON
        value = list(value.geometry)
    value = getattr(value, "__geo_interface__", value)
    kind = str(value.get("type")).lower() if isinstance(value, Mapping) else None
    if kind == "feature":
        identity = {"id": value["id"]} if "id" in value else {}
        geometry, properties = value.get("geometry"), value.get("properties") or {}
        if not isinstance(properties, Mapping):
            raise ValueError(f"the properties {properties!r:.60} are not GeoJSON")
        for feature in _features(geometry, crs):
            yield feature._replace(properties={**identity, **properties})
    elif kind not in (None, "featurecollection"):
        yield _Feature(_shape(value), {}, crs)
    elif kind and not isinstance(value := value.get("features"), list | tuple):
        raise ValueError("a FeatureCollection without a list of features is not GeoJSON")
    elif isinstance(value, list | tuple) or (hasattr(value, "__array__") and np.ndim(value)):
        for member in value:
            yield from _features(member, crs)
    else:
        raise TypeError(
            "shapes must be shapely geometries, a GeoDataFrame, GeoJSON or the path of a vector "
            f"file, got {type(value).__name__}"
        )


def _turned(degrees: Any) -> Any:
    return (degrees + 180) % 360 - 180


def _to_degrees(ring: Ring, crs: str) -> Ring:
    """Reproject a ring, halving its edges until they follow those that were drawn."""
    transform = transformer(crs).transform
    for _ in range(_MOST_HALVINGS):
        points = np.repeat(ring, 2, axis=0)[:-1]
        points[1::2] = (ring[:-1] + ring[1:]) / 2
        places = np.stack(transform(*points.T), axis=1)
        if not (known := np.isfinite(places).all(axis=1)).all():
            place = tuple(points[known.argmin()].tolist())
            raise ValueError(f"geometry: {place} is no position in {crs!s:.60}")
        starts, middles, stops = places[:-1:2], places[1::2], places[2::2]
        steps = _turned(stops - starts)
        strays = np.abs(_turned(middles - starts - steps / 2))
        strays[:, 0] *= np.cos(np.radians(middles[:, 1]))
        kept = np.ones(len(points), bool)
        kept[1::2] = (strays.max(axis=1) > _STRAY) | (np.abs(steps[:, 0]) > 90)
        ring, places = points[kept], places[kept]
        if not kept[1::2].any():
            break
    places[:, 0] = np.unwrap(places[:, 0], period=360)
    first, last = places[0, 0], places[-1, 0]
    if abs(last - first) < 180:
        places[-1] = places[0]
        return places
    pole = np.copysign(90, places[:, 1].mean())  # the ring goes round it
    return np.concatenate([places, [(last, pole), (first, pole), places[0]]])


def _ring(ring: Ring, is_hole: bool, crs: str) -> Ring:
    if not _LIKE_DEGREES.fullmatch(crs):
        ring = _to_degrees(ring, crs)
    if (wrong := ~(np.abs(ring) <= (540, 90 + _STRAY)).all(axis=1)).any():
        raise ValueError(
            f"geometry: {tuple(ring[wrong.argmax()].tolist())} is not (lon, lat) in degrees; "
            "longitude comes first, and a shape that is not in EPSG:4326 must declare its crs"
        )
    ring[:, 1].clip(-90, 90, out=ring[:, 1])  # rounding leaves some files' poles just beyond
    x, y = (ring - ring[0]).T
    is_clockwise = (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() < 0
    return ring if is_clockwise == is_hole else ring[::-1]


def _rings_of_each(features: Sequence[_Feature]) -> tuple[list[list[Ring]], list[int]]:
    """Return each feature's rings in WGS84 degrees, and which features are points or lines."""
    import shapely

    parts = shapes = np.array([feature.shape for feature in features], object)
    owners = np.arange(len(features))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, wholes = shapely.get_parts(parts, return_index=True)
        owners = owners[wholes]
    rings, polygons = shapely.get_rings(parts, return_index=True)
    positions = np.split(
        shapely.get_coordinates(rings), shapely.get_num_coordinates(rings).cumsum()
    )
    rows: list[list[Ring]] = [[] for _ in features]
    holes = np.diff(polygons, prepend=-1) == 0
    for ring, owner, is_hole in zip(positions, owners[polygons], holes, strict=False):
        rows[owner] += [_ring(ring, is_hole, features[owner].crs)] if len(ring) else []
    drawn = np.flatnonzero(shapely.get_num_coordinates(shapes)).tolist()
    return rows, [at for at in drawn if not rows[at]]


def rings_in(geometry: Any, crs: str = DEGREES) -> list[Ring]:
    """Return, in WGS84 degrees, the rings of shapes that are in ``crs`` unless they say.

    Points and lines add nothing to polygons, and alone are a ``ValueError``.
    """
    rows, flat = _rings_of_each(features := list(_features(geometry, crs)))
    if flat and not any(rows):
        kind = features[flat[0]].shape.geom_type
        raise ValueError(f"geometry: a {kind} has no area to hold cells; buffer it first")
    return [ring for row in rows for ring in row]


def _check_long_edges(rings: list[Ring]) -> None:
    """GeoJSON's edges never cross the antimeridian, but some files' are meant to."""
    longest = 0.0
    for ring in rings:
        steps = np.abs(np.diff(ring[:, 0]))[np.abs(ring[1:, 1] * ring[:-1, 1]) < 90**2]
        longest = steps[steps < 360 - _STRAY].max(initial=longest)
    edge = f"geometry has an edge that spans {longest:.10g} degrees of longitude"
    to_cross = "To cross the antimeridian, split the shape there or let its longitudes run past 180"
    if longest > 350:
        raise ValueError(
            f"{edge}, which may be meant either way round. {to_cross}; to go round the world, "
            "give that edge a vertex in its middle"
        )
    if longest > 180:
        warn(f"{edge}, and is read as drawn, the long way round. {to_cross}")


def read_rings(geometry: Geometry) -> list[Ring]:
    """Return the rings of all the polygons, in WGS84 degrees."""
    _check_long_edges(rings := rings_in(_loaded(geometry)))
    return rings


def rings_by_row(frame: "GeoDataFrame") -> list[list[Ring]]:
    """Return the rings of each row, in WGS84 degrees. A row without an area has none."""
    rows, flat = _rings_of_each(list(_features(frame)))
    if flat:
        (label,) = frame.index[flat[:1]].tolist()
        problem = f"{len(flat):,} of the polygons, such as row {label!r}, are points or lines"
        if not any(rows):
            raise ValueError(f"{problem}, with no area to hold cells; buffer them first")
        warn(f"{problem}, with no area to hold cells; they get no values")
    _check_long_edges([ring for row in rows for ring in row])
    return rows


def read_frame(geometry: Geometry, wanted: str = "Polygon") -> "GeoDataFrame":
    """Return a row for each feature or shape, with its attributes and in its own system.

    ``wanted``, which may also be ``"Point"``, chooses among a file's layers.
    """
    import pandas as pd

    geopandas, value = import_geopandas(), _loaded(geometry, wanted)
    if isinstance(value, geopandas.GeoDataFrame):
        return value
    if isinstance(value, geopandas.GeoSeries):
        return geopandas.GeoDataFrame(geometry=value)
    features = list(_features(value))
    crs, *others = {feature.crs for feature in features} or [DEGREES]
    if others:
        raise ValueError(f"the shapes are in both {crs:.60} and {others[0]:.60}; give them one crs")
    transformer(crs)  # refuses a system that is not valid
    names = dict.fromkeys(name for feature in features for name in feature.properties)
    table = pd.DataFrame(
        {
            name: typed_column([feature.properties.get(name) for feature in features])
            for name in names
        },
        value.index if isinstance(value, pd.Series) else range(len(features)),
    )
    return geopandas.GeoDataFrame(table, geometry=[f.shape for f in features], crs=crs)
