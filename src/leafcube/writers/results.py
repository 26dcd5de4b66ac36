"""Saving a map or a table in the format that its file's name ends in."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import xarray as xr

from leafcube import _checks
from leafcube._redaction import redacted, redacting
from leafcube.store import StorageOptions, Store, open_store, originals
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.writers import maps, replacing, tables
from leafcube.writers.geotiff import geotiff

Content: TypeAlias = bytes | Iterator[bytes]


class Format(NamedTuple):
    name: str
    modules: tuple[str, ...]
    extra: str
    encode: Callable[[Any], Content]


GEOTIFF = Format("GeoTIFF", ("rasterio",), "geo", geotiff)
_GEOPARQUET = Format("GeoParquet", ("geopandas", "pyarrow"), "geo", tables.geoparquet)
MAP_FORMATS = {
    ".tif": GEOTIFF,
    ".tiff": GEOTIFF,
    ".nc": Format("NetCDF", ("h5netcdf", "h5py"), "hdf5", maps.netcdf),
}
TABLE_FORMATS = {
    ".csv": Format("CSV", (), "", tables.as_csv),
    ".parquet": _GEOPARQUET,
    ".geoparquet": _GEOPARQUET,
    ".gpkg": Format("GeoPackage", ("geopandas", "pyogrio"), "geo", tables.geopackage),
}
_SIDECARS = dict.fromkeys(
    [".tif", ".tiff", ".nc", ".png"],
    (".aux.xml", ".ovr", ".OVR", ".ovr.aux.xml", ".msk", ".msk.ovr"),
) | {".gpkg": (".aux.xml", "-wal", "-shm", "-journal")}
"""GDAL and SQLite would apply these to a new file, though they describe the old one."""


def format_of(path: str | os.PathLike[str], formats: Mapping[str, Format]) -> Format:
    """Return the one of ``formats`` that ``path`` ends in, if its libraries are installed."""
    text = os.fspath(path)
    if "://" in text and "?" in text and not text.startswith("file://"):
        raise ValueError(f"{redacted(text)} has a query, which an output's URL cannot have")
    if (found := formats.get(PurePosixPath(text).suffix.lower())) is None:
        name = PurePosixPath(redacted(text)).name
        raise ValueError(f"{name} must end in one of {', '.join(formats)}")
    for module in found.modules:
        _checks.optional_module(module, found.extra, f"Writing {found.name}")
    return found


@unwinding_on_sigterm()
def save(output: Store, make: Callable[[], Content]) -> None:
    """Write the file that ``make`` returns, which is not called if the output is refused."""
    suffix = PurePosixPath(output.name).suffix.lower()

    def parts() -> Generator[bytes, None, None]:
        originals.refuse_input(output)
        if suffix == ".gpkg":
            replacing.refuse_other_layers(output)
        content = make()
        yield from [content] if isinstance(content, bytes) else content
        replacing.remove_sidecars(output, _SIDECARS.get(suffix, ()))

    # The work is done as the store asks for bytes, so an unwritable folder fails at once.
    with contextlib.closing(parts()) as file:
        output.write("", file)
    originals.note_output(output)


def _checked_map(result: Any) -> xr.Dataset:
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if not isinstance(result, xr.Dataset):
        raise TypeError(
            f"result must be a Dataset, a DataArray or a DataFrame, got {type(result).__name__}"
        )
    if not (result.sizes.get("y") and result.sizes.get("x")):
        raise ValueError(f"result must have pixels along y and x, got {dict(result.sizes)}")
    return result


@redacting()
def write_result(
    result: xr.Dataset | xr.DataArray | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    storage_options: StorageOptions = None,
) -> None:
    """Save a map, a cube or a table such that GDAL and QGIS read it rightly.

    It replaces an old file only once it is complete, and is on the disk when this returns.

    Parameters
    ----------
    result
        What a `Hive` method or `pair` returned, or a part of it.
    path
        A path or a URL. For a map or a cube it ends in ``.tif`` (cloud-optimised, with a named
        band for each variable, height bin and time) or ``.nc`` (with ``y`` and ``x`` last). For a
        table it ends in ``.csv``, ``.parquet`` (GeoParquet) or ``.gpkg``.
    storage_options
        fsspec's options for a URL.

    Raises
    ------
    ValueError, TypeError
        An ending that does not suit the result, an empty map, or a GeoTIFF of the native grid.
    OSError
        Failed I/O, a read-only file, a GeoPackage that has other layers, or a file that leafcube
        has read as an input in this process and did not write.

    Examples
    --------
    >>> import leafcube as lc, rasterio
    >>> _ = lc.write_hive("copse", [-76.56] * 3, [38.89] * 3, [12.1, 12.3, 30.0])
    >>> cube = lc.open_hive("copse").cube("h_tdigest", crs="auto", z_range=(10, 40), resolution=10)
    >>> lc.write_result(cube.weight, "copse.tif")
    >>> with rasterio.open("copse.tif") as file:
    ...     print(file.descriptions, file.read().sum(axis=(1, 2)))
    ('weight_15', 'weight_25', 'weight_35') [2 0 1]
    """
    if isinstance(result, pd.DataFrame):
        kind = format_of(path, TABLE_FORMATS)
    else:
        result, kind = _checked_map(result), format_of(path, MAP_FORMATS)
    save(open_store(path, storage_options), lambda: kind.encode(result))
