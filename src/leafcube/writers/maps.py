"""A gridded result as the bytes of a GeoTIFF or NetCDF file that GDAL reads rightly."""

from typing import Any

import numpy as np
import xarray as xr

from leafcube import _checks
from leafcube.geo.grid import north_up

_MOST_BANDS = 2**16 - 1


def _layers(name: str, array: xr.DataArray) -> dict[str, Any]:
    others = [str(dim) for dim in array.dims if dim not in ("y", "x")]
    if not others:
        return {name: array.variable}
    if len(others) > 1:
        raise ValueError(f"{name} has dimensions {array.dims}; select one {others[0]} first")
    layers = {}
    for at, level in enumerate(array[others[0]].to_numpy()):
        text = f"{level:.10g}" if isinstance(level, np.number) else str(level)
        layer, what = array.variable.isel({others[0]: at}), array.attrs.get("long_name", name)
        if name == "rh":
            layer.attrs = array.attrs | {"long_name": f"{what} RH{text}"}
        else:
            layer.attrs = array.attrs | {"long_name": f"{what}, {others[0]} {text}"}
        layers[f"rh{text}" if name == "rh" else f"{name}_{text}"] = layer
    return layers


def flattened(result: xr.Dataset) -> xr.Dataset:
    """Return a (y, x) variable for each layer, such as ``rh50`` or ``weight_12.25``."""
    names = [str(name) for name, array in result.items() if {"y", "x"} <= set(array.dims)]
    layers = {
        key: layer
        for name in sorted(names, key=lambda name: name == "rh")
        for key, layer in _layers(name, result[name]).items()
    }
    return (
        result.drop_dims(set(result.dims) - {"y", "x"})
        .drop_vars(result, errors="ignore")
        .assign(layers)
    )


def _band_type(bands: list[Any]) -> np.dtype[Any]:
    """Return float32, unless the bands are all integers or it would round a count."""
    if all(band.dtype.kind in "iub" for band in bands):
        return np.result_type(np.uint8, *(band.dtype for band in bands))
    counts = [b for b in bands if b.dtype.kind in "iu" or b.attrs.get("units") == "count"]
    return np.dtype("f8" if any(np.any(band.to_numpy() > 2**24) for band in counts) else "f4")


def geotiff(result: xr.Dataset) -> bytes:
    """Return a named band for each layer of each variable."""
    rasterio = _checks.optional_module("rasterio", "geo", "Writing GeoTIFF")
    if "spatial_ref" not in result.coords:
        raise ValueError("a GeoTIFF needs a north-up grid: ask for the result with crs='auto'")
    result = north_up(result)
    placement = result["spatial_ref"].attrs
    layers = flattened(result.drop_vars(["lon", "lat"], errors="ignore").compute())
    bands = [layers.variables[name] for name in layers]
    if not 0 < len(bands) <= _MOST_BANDS:
        raise ValueError(f"a GeoTIFF holds 1 to {_MOST_BANDS:,} bands, not {len(bands):,}")
    dtype, declared = _band_type(bands), {band.attrs.get("nodata") for band in bands}
    # A file has one value for no data. Among heights that is NaN, and a total keeps its zeros.
    nodata = declared.pop() if len(declared) == 1 else None
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            height=result.sizes["y"],
            width=result.sizes["x"],
            count=len(bands),
            dtype=dtype,
            nodata=np.nan if nodata is None and dtype.kind == "f" else nodata,
            crs=placement["crs_wkt"],
            transform=rasterio.Affine.from_gdal(*map(float, placement["GeoTransform"].split())),
            compress="deflate",
            interleave="band",
            photometric="minisblack",
            tiled=True,
            bigtiff="if_safer",
        ) as file:
            file.update_tags(**{k: v for k, v in result.attrs.items() if k != "Conventions"})
            for number, (name, band) in enumerate(zip(layers, bands, strict=True), 1):
                file.write(band.transpose("y", "x").to_numpy().astype(dtype), number)
                file.set_band_description(number, name)
                file.set_band_unit(number, band.attrs.get("units", ""))
        return bytes(memory.read())


def netcdf(result: xr.Dataset) -> bytes:
    """Return the result compressed, with y and x last, where GDAL looks for them."""
    result = (north_up(result) if "spatial_ref" in result.coords else result).copy()
    for name, variable in list(result.variables.items()):
        if {"y", "x"} <= set(variable.dims):
            kept = {
                k: v for k, v in variable.encoding.items() if k in ("_FillValue", "grid_mapping")
            }
            ordered = variable.transpose(..., "y", "x")
            ordered.encoding = kept | {"zlib": True, "complevel": 1}
            result[name] = ordered
        elif variable.attrs.get("bounds", name) not in result.variables:
            del variable.attrs["bounds"]  # a lone DataArray cannot carry them
    return bytes(result.to_netcdf(engine="h5netcdf"))
