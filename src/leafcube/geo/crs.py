"""Horizontal reference systems, and positions in them."""

import functools
from typing import Any

import numpy as np
import pyproj
from numpy.typing import ArrayLike

from leafcube.tdigest.batch import Floats

EARTH_RADIUS = 6_371_007.2


def checked_crs(crs: Any) -> str:
    """Return the WKT of a caller's reference system, without a vertical part: none is applied."""
    try:
        system = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        system = None
    if system is None or not (system.is_projected or system.is_geographic):
        raise ValueError(
            f"crs must be 'auto' or a map's reference system, such as 'EPSG:32618', got {crs!r:.80}"
        )
    return str((system.to_2d() if len(system.axis_info) > 2 else system).to_wkt())


@functools.lru_cache(32)
def transformer(wkt: str) -> Any:
    """Return pyproj's transformer from WGS84 longitude and latitude."""
    return pyproj.Transformer.from_crs("EPSG:4326", wkt, always_xy=True)


def transformed(wkt: str, x: ArrayLike, y: ArrayLike, direction: str = "FORWARD") -> Floats:
    """Return (2, ...) positions in a system from longitudes and latitudes, or the INVERSE."""
    x, y = np.broadcast_arrays(x, y)
    # Spare columns: pyproj takes a lone element for a scalar, and does not change it in place.
    points = np.zeros((2, x.size + 2))
    points[0, : x.size], points[1, : x.size] = x.ravel(), y.ravel()
    transformer(wkt).transform(*points, direction=direction, inplace=True)
    return points[:, : x.size].reshape(2, *x.shape)


@functools.lru_cache(32)
def parsed(wkt: str) -> Any:
    return pyproj.CRS(wkt)


def unit_length(wkt: str) -> float:
    """Return the length of a system's unit; of an angle, along the equator."""
    crs = parsed(wkt)
    return float(
        crs.axis_info[0].unit_conversion_factor * (EARTH_RADIUS if crs.is_geographic else 1)
    )
