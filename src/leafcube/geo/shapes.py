"""Polygons in WGS84 degrees, as shapely's: made from rings or circles, and searched by place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import NDArray

from leafcube.formats.geojson import Ring
from leafcube.geo import vector
from leafcube.geo.crs import DEGREES, Floats, parsed

Shapes = NDArray[np.object_]

_SIDES = 64
_GRID = 1e-9
"""In degrees. Parts that meet at the antimeridian are rounded to it, so that no sliver is left."""


def of_rings(rings: Sequence[Ring]) -> Any:
    """Return the shape of some exteriors, each followed by its holes."""
    polygons: list[list[Ring]] = []
    for ring in rings:
        if not polygons or shapely.LinearRing(ring).is_ccw:
            polygons.append([])
        polygons[-1].append(ring)
    return shapely.MultiPolygon([(shell, holes) for shell, *holes in polygons])


def circles(lon: Floats, lat: Floats, radii: Floats) -> Shapes:
    """Return the circles of some metres on the ellipsoid. Longitudes may run past 180."""
    bearings = np.linspace(360, 0, _SIDES + 1)
    centres = np.broadcast_arrays(lon[:, None], lat[:, None], bearings, radii[:, None])
    ellipsoid: Any = parsed(DEGREES).get_geod()
    east, north, _ = ellipsoid.fwd(*centres)
    rings = np.stack([np.unwrap(east, period=360), north], axis=-1)
    shapes: Shapes = shapely.polygons(rings[:, :-1])
    for at in np.flatnonzero(np.abs(rings[:, -1, 0] - rings[:, 0, 0]) > 180):  # round a pole
        cap = [(rings[at, end, 0], np.copysign(90, lat[at])) for end in (-1, 0)]
        shapes[at] = shapely.Polygon(np.concatenate([rings[at], cap]))
    return shapes


def places_in(shapes: Shapes) -> tuple[Floats, Floats]:
    """Return a longitude and a latitude in each shape; NaN for an empty one."""
    lon, lat = shapely.bounds(shapely.point_on_surface(shapes))[:, :2].T
    return lon, lat


def square_degrees(shapes: Shapes) -> Floats:
    return np.asarray(shapely.area(shapes))


def outlines(shapes: Shapes) -> list[Ring]:
    """Return every ring of the shapes."""
    rings = shapely.get_rings(shapely.get_parts(shapes))
    ends = shapely.get_num_coordinates(rings).cumsum()
    return np.split(shapely.get_coordinates(rings), ends)[:-1]


def holders(shapes: Shapes, lon: Floats, lat: Floats) -> NDArray[np.int64]:
    """Return the smallest of the shapes that holds each place, or -1."""
    lon, lat = np.broadcast_arrays((lon + 180) % 360 - 180, lat)
    order = lat.ravel().argsort(kind="stable")
    east, north, found = lon.ravel()[order], lat.ravel()[order], np.full(lon.size, -1)
    boxes, meridians = shapely.bounds(shapes), np.unique(east)
    starts, stops = north.searchsorted(boxes[:, 1]), north.searchsorted(boxes[:, 3], "right")
    turns = np.array([-360, 0, 360])
    lows, highs = boxes[:, :1] + turns, boxes[:, 2:3] + turns
    is_near = meridians.searchsorted(lows) < meridians.searchsorted(highs, "right")
    near = np.argwhere(is_near & (starts < stops)[:, None])
    for at, turn in near[np.argsort(-square_degrees(shapes[near[:, 0]]), kind="stable")]:
        band = east[starts[at] : stops[at]]
        some = starts[at] + np.flatnonzero((lows[at, turn] <= band) & (band <= highs[at, turn]))
        inside = shapely.intersects_xy(shapes[at], east[some] - turns[turn], north[some])
        found[order[some[inside]]] = at
    return found.reshape(lon.shape)


def drawn(rings: Sequence[Floats], crs: str) -> Any:
    """Return what some rings in ``crs`` enclose, in degrees within -180..180; None if nothing.

    The edges follow those that were drawn. A ring may cross itself or go round a pole.
    """
    valid = shapely.make_valid([shapely.Polygon(ring) for ring in rings], method="structure")
    parts = [part for part in shapely.get_parts(valid) if part.area] if rings else []
    pieces = []
    for part in parts:
        shell, *holes = (
            shapely.make_valid(shapely.Polygon(own), method="structure", keep_collapsed=False)
            for ring in (part.exterior, *part.interiors)
            for own in vector.rings_in(shapely.Polygon(ring), crs)
        )
        pieces.append(
            _within_one_turn(shell).difference(_within_one_turn(shapely.union_all(holes)))
        )
    return shapely.union_all(pieces) if pieces else None


def _within_one_turn(shape: Any) -> Any:
    copies = [shapely.affinity.translate(shape, turn) for turn in (-360, 0, 360)]
    cut = shapely.intersection(copies, shapely.box(-180, -90, 180, 90))
    return shapely.union_all(
        [part for part in shapely.get_parts(cut) if part.area], grid_size=_GRID
    )
