"""The grid of another raster, for ``like=``."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from leafcube import _checks
from leafcube.analysis.targets.grid.grid import Grid, Plane
from leafcube.analysis.targets.grid.projected import Placement, ProjectedPlane
from leafcube.geo import vector
from leafcube.geo.crs import checked_crs
from leafcube.kernels.grid import Box
from leafcube.readers.hive.area import Outline
from leafcube.tdigest.batch import Floats

_NAMES = (("y", "lat", "latitude"), ("x", "lon", "longitude"))


def _system(like: xr.DataArray | xr.Dataset) -> dict[str, Any]:
    """Return the attributes of the variable that holds the reference system."""
    variables = like.variables if isinstance(like, xr.Dataset) else like.coords
    found = (dict(variable.attrs) for variable in variables.values())
    return next((attrs for attrs in found if attrs.keys() & {"crs_wkt", "spatial_ref"}), {})


def _edge_and_step(name: str, centres: Any, edge: float, step: float) -> tuple[float, float]:
    """Return those of a raster's transform if they fit its centres, which a cut leaves stale."""
    steps, exact = np.arange(centres.size) + 0.5, centres.astype(np.float64)
    rounding = 2 * float(np.spacing(np.abs(centres).max()))

    def fits(edge: float, step: float) -> bool:
        return bool(
            step and np.abs(edge + steps * step - exact).max() <= abs(step) / 1e3 + rounding
        )

    skipped = round((exact[0] - edge) / step - 0.5) if step else 0
    if fits(edge + skipped * step, step):
        return edge + skipped * step, step
    step = float(exact[-1] - exact[0]) / (centres.size - 1) if centres.size > 1 else step
    if not fits(edge := float(exact[0]) - step / 2, step):
        raise ValueError(f"like must have evenly spaced {name}, and a pixel size that can be told")
    return edge, step


def _from_origin(edge: float, step: float) -> tuple[float, int]:
    """Return the edge nearest to 0 and the steps from there, so that cuts share their plane."""
    steps = round(edge / step)
    origin = edge - steps * step
    return (0 if abs(origin) <= 4 * math.ulp(edge) else origin), steps


@dataclass(frozen=True, slots=True)
class Template:
    """Where a raster's pixels are. Its values are never read."""

    wkt: str
    placement: Placement
    y: Floats
    x: Floats

    @classmethod
    def checked(cls, like: Any) -> Self:
        """Take the grid of a ``DataArray``, a ``Dataset``, an open raster or a raster's path."""
        if isinstance(like, xr.DataArray | xr.Dataset):
            return cls._of_array(like)
        if isinstance(like, str | os.PathLike) and Path(like).suffix.lower() in (".nc", ".zarr"):
            with xr.open_dataset(like) as saved:  # GDAL gives one of several variables no grid
                return cls._of_array(saved)
        if isinstance(like, str | os.PathLike):
            rasterio = _checks.optional_module("rasterio", "geo", "Reading like= from a file")
            with rasterio.open(like) as raster:
                return cls.checked(raster)
        if not all(hasattr(like, name) for name in ("crs", "transform", "shape")):
            raise TypeError(
                f"like must be a DataArray, a Dataset or a raster's path, got {type(like).__name__}"
            )
        across, shear, left, tilt, down, top = like.transform[:6]
        if shear or tilt or not like.crs:
            raise ValueError("like must have a reference system, and must not be rotated")
        rows, columns = (np.arange(length) + 0.5 for length in like.shape)
        placement = Placement(left, top, across, down)
        return cls(checked_crs(like.crs), placement, top + rows * down, left + columns * across)

    @classmethod
    def _of_array(cls, like: xr.DataArray | xr.Dataset) -> Self:
        if "healpix" in like.coords:
            raise ValueError(
                "like must be a north-up map. Native maps line up by their coordinates: subtract "
                "them as they are, or use xarray's reindex_like"
            )
        system = _system(like)
        y, x = (next((n for n in names if n in like.indexes), None) for names in _NAMES)
        crs = system.get("crs_wkt") or system.get("spatial_ref") or like.attrs.get("crs")
        crs = crs or ("EPSG:4326" if y != "y" and x != "x" else None)
        if y is None or x is None or crs is None or not (like[y].size and like[x].size):
            raise ValueError(
                "like must have the axes lon and lat, or x and y with a reference system, and some "
                f"pixels; it has {', '.join(map(str, like.coords)) or 'no coordinates'}"
            )
        transform = str(system.get("GeoTransform", "0 0 0 0 0 0"))
        left, across, shear, top, tilt, down = map(float, transform.split())
        if shear or tilt:
            raise ValueError("like must not be rotated")
        left, across = _edge_and_step(x, like[x].to_numpy(), left, across)
        top, down = _edge_and_step(y, like[y].to_numpy(), top, down)
        placement = Placement(left, top, across, down)
        return cls(checked_crs(crs), placement, like[y].to_numpy(), like[x].to_numpy())

    def _placed(self) -> tuple[Placement, Box]:
        left, top, across, down = self.placement
        (x, column), (y, row) = _from_origin(left, across), _from_origin(top, down)
        return Placement(x, y, across, down), (row, column, row + self.y.size, column + self.x.size)

    def plane(self, order: int, latitude: str) -> ProjectedPlane:
        return ProjectedPlane.of_raster(order, latitude, self.wkt, *self._placed())

    def grid(self, plane: Plane) -> Grid:
        top, left, bottom, right = self._placed()[1]
        return Grid(plane, np.array([[top, bottom]]), np.array([[left, right]]), (self.y, self.x))

    def outlines(self, plane: ProjectedPlane) -> tuple[Outline, ...]:
        """Return an area around every cell that touches the raster; none if it leaves the globe."""
        margin, (left, top, across, down) = 4 * plane.stretch, self.placement
        west, east = (left + across * at for at in (-margin, self.x.size + margin))
        north, south = (top + down * at for at in (-margin, self.y.size + margin))
        ring = [(west, north), (east, north), (east, south), (west, south)]
        try:
            rings = vector.rings_in({"type": "Polygon", "coordinates": [ring]}, self.wkt)
        except ValueError:
            return ()
        is_global = np.ptp(rings[0], axis=0).min() > 90 or np.ptp(rings[0][:, 0]) > 360
        return () if is_global else (Outline.of(rings, plane.latitude),)
