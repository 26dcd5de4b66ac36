"""A gridded result as a cloud-optimised GeoTIFF, computed one window at a time."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import xxhash
from numpy.typing import NDArray

from leafcube import _checks, pool
from leafcube.geo.grid import north_up
from leafcube.writers.maps import flattened

WINDOW_BYTES = 2**26
"""About so much of a lazy result is in memory at once."""

_MOST_BANDS = 2**16 - 1
_TILE = 256
_PART_BYTES = 2**22
_CACHE_BYTES = 2**27

_Hashes = dict[tuple[tuple[int, int], tuple[int, int]], int]
"""A hash of the values in each window of rows and columns."""


def _spans(result: xr.Dataset, dim: str, pixels: int) -> list[slice]:
    """Cut an axis into spans of about ``pixels``, and only where Dask's chunks end."""
    size = result.sizes[dim]
    chunks = next((a.chunksizes[dim] for a in result.values() if a.chunks), None)
    edges = [0]
    for end in itertools.accumulate(chunks) if chunks else range(_TILE, size, _TILE):
        if end - edges[-1] >= pixels and end < size:
            edges.append(end)
    return [slice(*span) for span in itertools.pairwise([*edges, size])]


def _windows(result: xr.Dataset) -> Iterator[tuple[slice, slice, dict[Any, Any]]]:
    """Yield the rows, the columns and the computed bands of each part of a result."""
    pixel_bytes = sum(a.nbytes for a in result.values()) / (result.sizes["y"] * result.sizes["x"])
    side = math.isqrt(int(WINDOW_BYTES / pixel_bytes))
    for rows, columns in itertools.product(_spans(result, "y", side), _spans(result, "x", side)):
        layers = flattened(result.isel(y=rows, x=columns).compute())
        yield rows, columns, {name: layers.variables[name] for name in layers}


def _is_rounded_by_float32(band: Any) -> bool:
    is_count = band.dtype.kind in "iu" or band.attrs.get("units") == "count"
    return is_count and band.dtype != np.float32 and bool(np.any(np.abs(band.to_numpy()) > 2**24))


def _band_count(result: xr.Dataset) -> int:
    return sum(array.size for array in result.values()) // (result.sizes["y"] * result.sizes["x"])


def _tile_side(result: xr.Dataset) -> int:
    """Return the usual side, or less for a small cube, whose many bands would be mostly padding."""
    return min(_TILE, 16 * math.ceil(max(result.sizes["y"], result.sizes["x"]) / 16))


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn GDAL's errors, which have many classes and name no file, into one that does."""
    try:
        yield
    except Exception as error:
        raise OSError(
            f"{path} could not be written ({error.__cause__ or error}); "
            "if that disk is full, set TMPDIR to a folder on another"
        ) from None


def _write_tiles(
    rasterio: Any, path: Path, result: xr.Dataset, dtype: np.dtype[Any]
) -> _Hashes | None:
    """Write a plain GeoTIFF, or return None if ``dtype`` turns out to round a count."""
    placement, hashes = result["spatial_ref"].attrs, {}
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
        blockxsize=_tile_side(result),
        blockysize=_tile_side(result),
        bigtiff="yes",
    ) as file:
        file.update_tags(**{k: v for k, v in result.attrs.items() if k != "Conventions"})
        if "time" in result.coords and "time" not in result.dims:  # one time of several
            file.update_tags(time=str(result["time"].to_numpy()))
        for rows, columns, bands in _windows(result):
            if len(bands) != file.count:
                raise ValueError("two bands would have one name; give each layer its own label")
            if dtype == np.float32 and any(map(_is_rounded_by_float32, bands.values())):
                return None
            window = (rows.start, rows.stop), (columns.start, columns.stop)
            planes = [band.transpose("y", "x").to_numpy() for band in bands.values()]
            values = np.stack(planes, dtype=dtype, casting="unsafe")
            with _naming(path):
                file.write(values, window=window)
            hashes[window] = _hash(values)
        file.descriptions = list(bands)
        file.units = [band.attrs.get("units", "") for band in bands.values()]
    return hashes


def _hash(values: NDArray[Any]) -> int:
    if values.dtype.kind == "f":  # GDAL has its own NaN for a tile that holds nothing else
        values[np.isnan(values)] = np.nan
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(values).data)


def _write_optimised(rasterio: Any, path: Path, result: xr.Dataset) -> None:
    types = [array.dtype for array in result.values()]
    is_whole = all(dtype.kind in "iub" for dtype in types)
    dtype = np.result_type(np.uint8, *types) if is_whole else np.dtype(np.float32)
    are_classes = all("flag_values" in a.attrs or a.dtype == bool for a in result.values())
    # GDAL can lay out a cloud-optimised file only as a copy of another.
    tiles = path.with_name("tiles.tif")
    while (hashes := _write_tiles(rasterio, tiles, result, dtype)) is None:
        dtype = np.dtype(np.float64)
    copy = _checks.optional_module("rasterio.shutil", "geo", "Writing GeoTIFF").copy
    with _naming(path):
        copy(
            tiles,
            path,
            driver="COG",
            compress="deflate",
            blocksize=_tile_side(result),
            interleave="band",
            bigtiff="if_safer",
            num_threads=pool.thread_count(),
            # Both leave out no data, so a lone track still shows when the map is zoomed out.
            resampling="mode" if are_classes else "average",
        )
        tiles.unlink()
        with rasterio.open(path) as file:  # on a full disk, GDAL may lose tiles and say nothing
            if any(_hash(file.read(window=window)) != hashes[window] for window in hashes):
                raise OSError("it does not read back as it was written")


def geotiff(result: xr.Dataset) -> Iterator[bytes]:
    """Yield a file with a named band for each layer of each variable."""
    rasterio = _checks.optional_module("rasterio", "geo", "Writing GeoTIFF")
    if "spatial_ref" not in result.coords:
        raise ValueError('a GeoTIFF needs a north-up grid: ask for the result with crs="auto"')
    off_map = [name for name, array in result.items() if not {"y", "x"} <= set(array.dims)]
    result = north_up(result).drop_vars(["lon", "lat", *off_map], errors="ignore")
    if not 0 < (count := _band_count(result)) <= _MOST_BANDS:
        raise ValueError(f"a GeoTIFF holds 1 to {_MOST_BANDS:,} bands, not {count:,}")
    with tempfile.TemporaryDirectory(prefix="leafcube-") as scratch:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            _write_optimised(rasterio, path := Path(scratch, "optimised.tif"), result)
        with path.open("rb") as file:
            while part := file.read(_PART_BYTES):
                yield part
