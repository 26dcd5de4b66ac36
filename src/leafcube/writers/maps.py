"""A gridded result as named layers, and as a NetCDF file that GDAL reads rightly."""

import itertools
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube.geo.grid import north_up


def _labels(levels: NDArray[Any]) -> list[str]:
    """Return a coordinate as text: dates if its times are midnights, and else to the second."""
    if levels.dtype.kind != "M":
        return [f"{level:.10g}" if isinstance(level, np.number) else str(level) for level in levels]
    days, seconds = levels.astype("M8[D]"), levels.astype("M8[s]")
    distinct = seconds if np.unique(seconds).size == levels.size else levels
    return [str(time) for time in (days if (days == levels).all() else distinct)]


def _layers(name: str, array: xr.DataArray) -> dict[str, Any]:
    # Time comes last in a name, as in rh50_2020-01-01.
    dims = sorted((str(dim) for dim in array.dims if dim not in ("y", "x")), key="time".__eq__)
    layers = {}
    for levels in itertools.product(*(enumerate(_labels(array[dim].to_numpy())) for dim in dims)):
        layer = array.variable.isel({dim: at for dim, (at, _) in zip(dims, levels, strict=True)})
        key, what = name, array.attrs.get("long_name", name)
        for dim, (_, text) in zip(dims, levels, strict=True):
            if dim != "time" and key.partition("_")[0] == "rh":
                key, what = f"rh{text}{key[2:]}", f"{what} RH{text}"
            else:
                key, what = f"{key}_{text}", f"{what}, {dim} {text}"
        if dims:
            layer.attrs = array.attrs | {"long_name": what}
        layers[key] = layer
    return layers


def flattened(result: xr.Dataset) -> xr.Dataset:
    """Return a (y, x) variable for each layer, such as ``rh50`` or ``weight_12.25``."""
    names = [str(name) for name, array in result.items() if {"y", "x"} <= set(array.dims)]
    layers = {
        key: layer
        for name in sorted(names, key=lambda name: name.partition("_")[0] == "rh")
        for key, layer in _layers(name, result[name]).items()
    }
    return (
        result.drop_dims(set(result.dims) - {"y", "x"})
        .drop_vars(result, errors="ignore")
        .assign(layers)
    )


def netcdf(result: xr.Dataset) -> bytes:
    """Return the result compressed, with y and x last, where GDAL looks for them."""
    result = (north_up(result) if "spatial_ref" in result.coords else result).copy()
    for name, variable in list(result.variables.items()):
        if {"y", "x"} <= set(variable.dims):
            kept = {
                k: v for k, v in variable.encoding.items() if k in ("_FillValue", "grid_mapping")
            }
            ordered = variable.transpose("time", ..., "y", "x", missing_dims="ignore")
            is_unplaced = name in result.data_vars and "grid_mapping" not in kept
            if is_unplaced and "spatial_ref" in result.coords:  # arithmetic drops the encoding
                ordered.attrs = {"grid_mapping": "spatial_ref"} | ordered.attrs
            ordered.encoding = kept | {"zlib": True, "complevel": 1}
            result[name] = ordered
        elif variable.attrs.get("bounds", name) not in result.variables:
            del variable.attrs["bounds"]  # a lone DataArray cannot carry them
    return bytes(result.to_netcdf(engine="h5netcdf"))
