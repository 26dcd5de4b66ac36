"""Shapes from any vector file and in any reference system. GeoJSON in degrees needs no extra."""

import functools
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from leafcube import _checks
from leafcube._warnings import warn
from leafcube.formats import geojson
from leafcube.formats.geojson import Ring
from leafcube.store import open_object, open_store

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

_PARQUET = (".parquet", ".geoparquet", ".pq")
_FOR_GDAL = (".geojsonl", ".geojsons", ".ndjson", ".jsonl", ".topojson")
"""These begin as GeoJSON does."""
_BESIDE_A_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg")
_STRAY = 1e-7
"""In degrees, about 1 cm: how far a reprojected edge may lie from the true one."""
_MOST_HALVINGS = 20


def _geopandas() -> Any:
    return _checks.optional_module("geopandas", "geo", "Reading shapes with their attributes")


def _read_local(path: Path, name: str) -> "GeoDataFrame":
    geopandas = _geopandas()
    try:
        is_parquet = path.suffix.lower() in _PARQUET
        frame = geopandas.read_parquet(path) if is_parquet else geopandas.read_file(path)
    except (RuntimeError, ValueError) as error:  # pyogrio's errors, and pyarrow's
        raise ValueError(f"{name} is not GeoJSON or another vector file: {error}") from None
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise ValueError(f"{name} is a table without shapes")
    return frame


def _read_file(source: str) -> Any:
    """Return a file as parsed GeoJSON, or else as a GeoDataFrame."""
    local = None if "://" in source else Path(source).expanduser()
    if local is not None and local.is_dir():
        return _read_local(local, source)
    file = open_object(source)
    name = PurePosixPath(file.name.partition("?")[0] if local is None else local.name)
    # A mark of byte order, and the zeros of UTF-16, may stand before the brace.
    start = bytes(file.read_upto(0, 4096)).lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")
    if start[:1] in (b"{", b"[") and name.suffix.lower() not in _FOR_GDAL:
        parsed = geojson.load(bytes(file.read()), file.name)
        if not isinstance(parsed, Mapping) or not {"arcs", "geometryType"} & set(parsed):
            return parsed
    if local is not None:
        return _read_local(local, file.name)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "shapes" + name.suffix)
        copy.write_bytes(file.read())
        if name.suffix.lower() == ".shp":
            parent, _ = open_store(source).split()
            for suffix in _BESIDE_A_SHAPEFILE:
                own = suffix.upper() if name.suffix.isupper() else suffix
                if (data := parent.read(name.stem + own)) is not None:
                    copy.with_suffix(own).write_bytes(data)
        return _read_local(copy, file.name)


def _loaded(geometry: Any) -> Any:
    if isinstance(geometry, str) and geometry.lstrip().startswith("{"):
        return geojson.load(geometry.encode(), "geometry")
    return _read_file(os.fspath(geometry)) if isinstance(geometry, str | os.PathLike) else geometry


@functools.lru_cache(8)
def _transformer(crs: Any) -> Any:
    pyproj = _checks.optional_module("pyproj", "geo", f"A geometry in {crs!s:.60}")
    try:
        return pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ValueError(f"geometry is in {crs!s:.60}, which has no place on the Earth") from None


def _turned(degrees: Any) -> Any:
    return (degrees + 180) % 360 - 180


def _to_degrees(ring: Ring, crs: Any) -> Ring:
    """Reproject a ring, halving its edges until they follow those that were drawn."""
    transform = _transformer(str(crs)).transform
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


def rings_in(geometry: Any, crs: Any = None) -> list[Ring]:
    """Return, in WGS84 degrees, the rings of shapes that are in ``crs`` unless they say."""
    if hasattr(geometry, "active_geometry_name"):  # spares turning its attributes into GeoJSON
        geometry, crs = list(geometry.geometry), geometry.crs
    return geojson.rings(geometry, _to_degrees, crs)


def _warn_of_long_edges(rings: list[Ring]) -> None:
    steps = (
        np.abs(np.diff(ring[:, 0]))[np.abs(ring[1:, 1] * ring[:-1, 1]) < 90**2] for ring in rings
    )
    if any(((step > 180) & (step < 360)).any() for step in steps):
        warn(
            "geometry has an edge that spans over 180 degrees of longitude, and is read as "
            "drawn, the long way round. To cross the antimeridian, split the shape there or let "
            "its longitudes run past 180"
        )


def read_rings(geometry: Geometry) -> list[Ring]:
    """Return the rings of all the polygons, in WGS84 degrees."""
    rings = rings_in(_loaded(geometry))
    _warn_of_long_edges(rings)
    return rings


def rings_by_row(frame: "GeoDataFrame") -> list[list[Ring]]:
    """Return the rings of each row, in WGS84 degrees. A row without an area has none."""
    shapes, crs = frame.geometry, None if frame.crs is None else str(frame.crs)
    is_flat = _checks.optional_module("shapely", "geo", "polygons").get_dimensions(shapes.array) < 2
    rows = [
        [] if flat else rings_in(shape, crs) for shape, flat in zip(shapes, is_flat, strict=True)
    ]
    if len(flat := shapes[is_flat & ~shapes.is_empty & ~shapes.isna()]):
        (label,) = flat.index[:1].tolist()
        problem = f"{len(flat):,} of the polygons, such as row {label!r}, are points or lines"
        if not any(rows):
            raise ValueError(f"{problem}, with no area to hold cells; buffer them first")
        warn(f"{problem}, with no area to hold cells; they get no values")
    _warn_of_long_edges([ring for row in rows for ring in row])
    return rows


def _feature(value: Any) -> dict[str, Any]:
    value = getattr(value, "__geo_interface__", value)
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(
            "polygons must be shapely geometries, a GeoDataFrame, GeoJSON or the path of a "
            f"vector file, got {type(value).__name__}"
        )
    if value is not None and "type" not in value:
        raise ValueError(f"the polygons are not GeoJSON: {value!r:.60} has no type")
    if value is None or value["type"] != "Feature":
        return {"geometry": value, "properties": {}}
    identity = {"id": value["id"]} if "id" in value else {}
    return {
        "geometry": value.get("geometry"),
        "properties": identity | (value.get("properties") or {}),
    }


def read_frame(geometry: Geometry) -> "GeoDataFrame":
    """Return a row for each feature or shape, with its attributes and in its own system."""
    import pandas as pd

    geopandas, value = _geopandas(), _loaded(geometry)
    if isinstance(value, geopandas.GeoDataFrame):
        return value
    if isinstance(value, geopandas.GeoSeries):
        return geopandas.GeoDataFrame(geometry=value)
    if isinstance(value, pd.Series):
        return read_frame(list(value)).set_axis(value.index)
    crs, value = geojson.declared_crs(value), getattr(value, "__geo_interface__", value)
    if isinstance(value, Mapping) and value.get("type") == "FeatureCollection":
        value = value.get("features")
    many = isinstance(value, list | tuple | np.ndarray | geopandas.array.GeometryArray)
    shapely = _checks.optional_module("shapely", "geo", "polygons")
    if many and all(isinstance(member, shapely.Geometry) for member in value):
        return geopandas.GeoDataFrame(geometry=list(value), crs=crs or "EPSG:4326")
    features = [_feature(member) for member in (value if many else [value])]
    try:
        shapes = [one["geometry"] and shapely.geometry.shape(one["geometry"]) for one in features]
    except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"the polygons are not GeoJSON: {error}") from None
    if crs is not None and not geojson.is_degrees(crs):
        _transformer(str(crs))
    attributes = [one["properties"] for one in features]
    return geopandas.GeoDataFrame(attributes, geometry=shapes, crs=crs or "EPSG:4326")
