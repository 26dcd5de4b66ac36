"""Reference systems, and positions in them. pyproj is imported only when one is needed."""

import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from pyproj import CRS, Transformer

Floats = NDArray[np.float64]

DEGREES = "EPSG:4326"
EARTH_RADIUS = 6_371_007.2


def parse(crs: Any) -> "CRS":
    """Return a code, WKT, PROJ text or any library's CRS as pyproj's, or raise ``ValueError``."""
    import pyproj

    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"{crs!r:.80} is no reference system: {error!s:.200}") from None


parsed = functools.lru_cache(32)(parse)
"""`parse`, cached, for text."""


def checked_crs(crs: Any) -> str:
    """Return the WKT of the horizontal part of a caller's reference system."""
    try:
        system = parse(crs)
    except ValueError:
        system = None
    if system is None or not (system.is_projected or system.is_geographic):
        raise ValueError(
            f"crs must be 'auto' or a map's reference system, such as 'EPSG:32618', got {crs!r:.80}"
        )
    return str((system.to_2d() if len(system.axis_info) > 2 else system).to_wkt())


@functools.lru_cache(64)
def transformer(source: "str | CRS", target: "str | CRS" = DEGREES) -> "Transformer":
    """Return a transformer that takes x before y, or raise ``ValueError``. Threads may share it."""
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        other = target if source == DEGREES else source
        raise ValueError(f"{getattr(other, 'name', other):.60} has no place on the Earth") from None


@functools.lru_cache(64)
def _pipeline(steps: str, process: int) -> "Transformer":
    import pyproj

    return pyproj.Transformer.from_pipeline(steps)


def pipeline(steps: str) -> "Transformer":
    """Return a PROJ pipeline. Each process has its own: a fork must not share an open grid."""
    return _pipeline(steps, os.getpid())


def transformed(wkt: str, x: ArrayLike, y: ArrayLike, direction: str = "FORWARD") -> Floats:
    """Return (2, ...) positions in a system from longitudes and latitudes, or the INVERSE."""
    x, y = np.broadcast_arrays(x, y)
    # Spare columns: pyproj takes a lone element for a scalar, and does not change it in place.
    points = np.zeros((2, x.size + 2))
    points[0, : x.size], points[1, : x.size] = x.ravel(), y.ravel()
    transformer(DEGREES, wkt).transform(points[0], points[1], direction=direction, inplace=True)
    return points[:, : x.size].reshape(2, *x.shape)


def unit_length(wkt: str) -> float:
    """Return the length of a system's unit in metres; of an angle, along the equator."""
    crs = parsed(wkt)
    return crs.axis_info[0].unit_conversion_factor * (EARTH_RADIUS if crs.is_geographic else 1)


def height_unit(crs: "CRS") -> float | None:
    """Return the metres in a unit of the vertical axis, if any; negative for depths."""
    signs = {"up": 1, "down": -1}
    axes = [axis for axis in crs.axis_info if axis.direction in signs]
    return axes[0].unit_conversion_factor * signs[axes[0].direction] if axes else None


def epsg_unit(code: int) -> float | None:
    """Return the metres in the unit of length that has an EPSG code, such as 9003."""
    import pyproj

    units = pyproj.get_units_map("EPSG", "linear").values()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)
