"""A gridded result as a cloud-optimised GeoTIFF, computed one window at a time."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from leafcube import _checks, pool
from leafcube.geo.grid import north_up
from leafcube.writers.maps import flattened

WINDOW_BYTES = 2**28
"""About so much of a lazy result is in memory at once."""

_MOST_BANDS = 2**16 - 1
_TILE = 256
_PART_BYTES = 2**22


def _spans(result: xr.Dataset, dim: str, pixels: int) -> list[slice]:
    """Cut an axis into spans of about ``pixels``, and only where Dask's chunks end."""
    size = result.sizes[dim]
    chunks = next((a.chunksizes[dim] for a in result.values() if a.chunks), None)
    edges = [0]
    for end in itertools.accumulate(chunks) if chunks else range(_TILE, size, _TILE):
        if end - edges[-1] >= pixels and end < size:
            edges.append(end)
    return [slice(*span) for span in itertools.pairwise([*edges, size])]


def _windows(result: xr.Dataset) -> Iterator[tuple[slice, slice, dict[Any, xr.Variable]]]:
    """Yield the rows, the columns and the computed bands of each part of a result."""
    pixel_bytes = sum(a.nbytes for a in result.values()) / (result.sizes["y"] * result.sizes["x"])
    side = math.isqrt(int(WINDOW_BYTES / pixel_bytes))
    for rows, columns in itertools.product(_spans(result, "y", side), _spans(result, "x", side)):
        layers = flattened(result.isel(y=rows, x=columns).compute())
        yield rows, columns, {name: layers.variables[name] for name in layers}


def _is_rounded_by_float32(band: xr.Variable) -> bool:
    is_count = band.dtype.kind in "iu" or band.attrs.get("units") == "count"
    return is_count and band.dtype != np.float32 and bool(np.any(np.abs(band.to_numpy()) > 2**24))


def _write_tiles(rasterio: Any, path: Path, result: xr.Dataset, dtype: np.dtype[Any]) -> bool:
    """Write a plain GeoTIFF, unless ``dtype`` turns out to round a count."""
    placement = result["spatial_ref"].attrs
    declared = {array.attrs.get("nodata") for array in result.values()}
    # A file has one value for no data. Among heights that is NaN, and a total keeps its zeros.
    nodata = declared.pop() if len(declared) == 1 else None
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        height=result.sizes["y"],
        width=result.sizes["x"],
        count=_band_count(result),
        dtype=dtype,
        nodata=np.nan if nodata is None and dtype.kind == "f" else nodata,
        crs=placement["crs_wkt"],
        transform=rasterio.Affine.from_gdal(*map(float, placement["GeoTransform"].split())),
        compress="zstd",
        zstd_level=1,
        interleave="band",
        photometric="minisblack",
        tiled=True,
        bigtiff="yes",
    ) as file:
        file.update_tags(**{k: v for k, v in result.attrs.items() if k != "Conventions"})
        for rows, columns, bands in _windows(result):
            if len(bands) != file.count:
                raise ValueError("two bands would have one name; give each layer its own label")
            if dtype == np.float32 and any(map(_is_rounded_by_float32, bands.values())):
                return False
            window = (rows.start, rows.stop), (columns.start, columns.stop)
            for number, band in enumerate(bands.values(), 1):
                file.write(band.transpose("y", "x").to_numpy().astype(dtype), number, window)
        file.descriptions = list(bands)
        file.units = [band.attrs.get("units", "") for band in bands.values()]
    return True


def _band_count(result: xr.Dataset) -> int:
    return sum(array.size for array in result.values()) // (result.sizes["y"] * result.sizes["x"])


def geotiff(result: xr.Dataset) -> Iterator[bytes]:
    """Yield a file with a named band for each layer of each variable."""
    rasterio = _checks.optional_module("rasterio", "geo", "Writing GeoTIFF")
    copy = _checks.optional_module("rasterio.shutil", "geo", "Writing GeoTIFF").copy
    if "spatial_ref" not in result.coords:
        raise ValueError('a GeoTIFF needs a north-up grid: ask for the result with crs="auto"')
    off_map = [name for name, array in result.items() if not {"y", "x"} <= set(array.dims)]
    result = north_up(result).drop_vars(["lon", "lat", *off_map], errors="ignore")
    if not 0 < (count := _band_count(result)) <= _MOST_BANDS:
        raise ValueError(f"a GeoTIFF holds 1 to {_MOST_BANDS:,} bands, not {count:,}")
    types = [array.dtype for array in result.values()]
    is_whole = all(dtype.kind in "iub" for dtype in types)
    are_classes = all("flag_values" in a.attrs or a.dtype == bool for a in result.values())
    with tempfile.TemporaryDirectory(prefix="leafcube-") as scratch:
        # GDAL can lay out a cloud-optimised file only as a copy of another.
        tiles, optimised = Path(scratch, "tiles.tif"), Path(scratch, "optimised.tif")
        dtype = np.result_type(np.uint8, *types) if is_whole else np.dtype(np.float32)
        try:
            if not _write_tiles(rasterio, tiles, result, dtype):
                _write_tiles(rasterio, tiles, result, np.dtype(np.float64))
            copy(
                tiles,
                optimised,
                driver="COG",
                compress="deflate",
                blocksize=_TILE,
                interleave="band",
                bigtiff="if_safer",
                num_threads=pool.thread_count(),
                # Both leave out no data, so a lone track still shows when the map is zoomed out.
                resampling="mode" if are_classes else "average",
            )
        except rasterio.errors.RasterioIOError as error:
            raise OSError(f"{scratch}: {error.__cause__ or error}; TMPDIR moves it") from None
        with optimised.open("rb") as file:
            while part := file.read(_PART_BYTES):
                yield part
