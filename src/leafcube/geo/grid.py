"""Where the pixels of a raster or of an xarray object lie."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from leafcube.geo import gdal
from leafcube.geo.crs import DEGREES, Floats, checked_crs

EAST, NORTH = ("lon", "longitude"), ("lat", "latitude")


class Placement(NamedTuple):
    """The outer corner of pixel (0, 0), and how x and y change with each column and row."""

    x: float
    y: float
    across: float
    down: float

    @classmethod
    def stored(cls, mapping: Mapping[str, Any], name: str = "the map") -> Self:
        """Read a grid mapping's ``GeoTransform``. Without one, all four numbers are 0."""
        text = str(mapping.get("GeoTransform", "0 0 0 0 0 0"))
        left, across, shear, top, tilt, down = map(float, text.split())
        if shear or tilt:
            raise ValueError(f"{name} must not be rotated")
        return cls(left, top, across, down)

    @property
    def attribute(self) -> dict[str, str]:
        return {"GeoTransform": f"{self.x} {self.across} 0 {self.y} 0 {self.down}"}

    def fitted(self, y: xr.DataArray, x: xr.DataArray, name: str) -> "Placement":
        """Return the placement of pixels with these centres. A cut outdates a stored one."""
        left, across = _edge_and_step(x, self.x, self.across, name)
        top, down = _edge_and_step(y, self.y, self.down, name)
        return Placement(left, top, across, down)


def _edge_and_step(axis: xr.DataArray, edge: float, step: float, name: str) -> tuple[float, float]:
    centres = axis.to_numpy()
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
        raise ValueError(
            f"{name} must have evenly spaced {axis.name}, and a pixel size that can be told"
        )
    return edge, step


def grid_mapping(data: xr.DataArray | xr.Dataset) -> Mapping[str, Any]:
    """Return the attributes of the variable that holds the reference system, if there is one."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords
    named = data.encoding.get("grid_mapping", data.attrs.get("grid_mapping"))
    found = (variables[name].attrs for name in sorted(variables, key=lambda name: name != named))
    return next((attrs for attrs in found if attrs.keys() & {"crs_wkt", "spatial_ref"}), {})


def crs_of(data: xr.DataArray | xr.Dataset) -> Any:
    """Return the reference system that an array carries, as it is written there, or None."""
    mapping = grid_mapping(data)
    return mapping.get("crs_wkt") or mapping.get("spatial_ref") or data.attrs.get("crs")


def north_up(result: xr.Dataset) -> xr.Dataset:
    """Return a projected result with north up and its ``GeoTransform`` made anew.

    A cut or a coarsening outdates the stored one, and GDAL trusts that more than x and y.
    """
    for dim, sign in (("x", 1), ("y", -1)):
        if sign * (result[dim][-1] - result[dim][0]) < 0:
            result = result.isel({dim: slice(None, None, -1)})
    mapping = result["spatial_ref"]
    placement = Placement.stored(mapping.attrs).fitted(result["y"], result["x"], "a map for a GIS")
    return result.assign_coords(spatial_ref=mapping.assign_attrs(placement.attribute))


class Georeference(NamedTuple):
    """Evenly spaced pixels along the axes of a reference system, and their centres."""

    wkt: str
    placement: Placement
    y: Floats
    x: Floats

    @classmethod
    def of_raster(cls, raster: Any, name: str) -> Self:
        """Take it from what has a ``crs``, a ``transform`` and a ``shape``, as rasterio's files."""
        across, shear, left, tilt, down, top = raster.transform[:6]
        if shear or tilt or not raster.crs:
            raise ValueError(f"{name} must have a reference system, and must not be rotated")
        rows, columns = (np.arange(length) + 0.5 for length in raster.shape)
        placement = Placement(left, top, across, down)
        return cls(checked_crs(raster.crs), placement, top + rows * down, left + columns * across)

    @classmethod
    def of_array(cls, data: xr.DataArray | xr.Dataset, name: str) -> Self:
        if "healpix" in data.coords:
            raise ValueError(
                f"{name} must be a north-up map. Native maps line up by their coordinates: "
                "subtract them as they are, or use xarray's reindex_like"
            )
        y, x = (
            next((n for n in names if n in data.indexes), None)
            for names in (("y", *NORTH), ("x", *EAST))
        )
        crs = crs_of(data) or (DEGREES if y != "y" and x != "x" else None)
        if y is None or x is None or crs is None or not (data[y].size and data[x].size):
            raise ValueError(
                f"{name} must have the axes lon and lat, or x and y with a reference system, and "
                f"some pixels; it has {', '.join(map(str, data.coords)) or 'no coordinates'}"
            )
        placement = Placement.stored(grid_mapping(data), name).fitted(data[y], data[x], name)
        return cls(checked_crs(crs), placement, data[y].to_numpy(), data[x].to_numpy())

    @classmethod
    def of_file(cls, path: Any, name: str) -> Self:
        """Take it from a raster's file or URL, without reading its values."""
        if str(path).lower().rstrip("/").endswith((".nc", ".zarr")):
            with xr.open_dataset(path) as saved:  # GDAL gives one of several variables no grid
                return cls.of_array(saved, name)
        return gdal.with_file(os.fspath(path), name, lambda raster: cls.of_raster(raster, name))
