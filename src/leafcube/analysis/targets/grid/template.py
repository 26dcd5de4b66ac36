"""The grid of another raster, for ``like=``."""

import math
import os
from typing import Any, Self

import numpy as np
import xarray as xr

from leafcube.analysis.targets.grid.grid import PixelGrid, Plane
from leafcube.analysis.targets.grid.projected import ProjectedPlane
from leafcube.geo import vector
from leafcube.geo.grid import Georeference, Placement
from leafcube.kernels.grid import Box
from leafcube.readers.hive.area import Outline


def _from_origin(edge: float, step: float) -> tuple[float, int]:
    """Return the edge nearest to 0 and the steps from there, so that cuts share their plane."""
    steps = round(edge / step)
    origin = edge - steps * step
    return (0 if abs(origin) <= 4 * math.ulp(edge) else origin), steps


class Template(Georeference):
    """Where a raster's pixels are. Its values are never read."""

    @classmethod
    def checked(cls, like: Any) -> Self:
        """Take the grid of a ``DataArray``, a ``Dataset``, an open raster or a raster's path."""
        if isinstance(like, str | os.PathLike):
            return cls.of_file(like, "like")
        if isinstance(like, xr.DataArray | xr.Dataset):
            return cls.of_array(like, "like")
        if not all(hasattr(like, name) for name in ("crs", "transform", "shape")):
            raise TypeError(
                f"like must be a DataArray, a Dataset or a raster's path, got {type(like).__name__}"
            )
        return cls.of_raster(like, "like")

    def _placed(self) -> tuple[Placement, Box]:
        left, top, across, down = self.placement
        (x, column), (y, row) = _from_origin(left, across), _from_origin(top, down)
        return Placement(x, y, across, down), (row, column, row + self.y.size, column + self.x.size)

    def plane(self, order: int, latitude: str) -> ProjectedPlane:
        return ProjectedPlane.of_raster(order, latitude, self.wkt, *self._placed())

    def grid(self, plane: Plane) -> PixelGrid:
        top, left, bottom, right = self._placed()[1]
        return PixelGrid(
            plane, np.array([[top, bottom]]), np.array([[left, right]]), (self.y, self.x)
        )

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
