"""A reference system that GeoTIFF keys spell out, parameter by parameter, as older LAS files do.

GDAL knows every method and its quirks, so the keys are given to it in a TIFF of one pixel.
"""

import struct
from typing import TYPE_CHECKING

import numpy as np

from leafcube import _checks
from leafcube.geo.crs import parse

if TYPE_CHECKING:
    from pyproj import CRS

_TEXT, _SHORT, _DOUBLE = (2, 1), (3, 2), (12, 8)
"""TIFF's types: each one's code, and its size in bytes."""
_PIXEL_AT, _DIRECTORY_AT = 8, 10
# Width, height, bits, colour model, and the strip's offset, rows and bytes.
_ONE_PIXEL = {256: 1, 257: 1, 258: 8, 262: 1, 273: _PIXEL_AT, 278: 1, 279: 1}


def _tiff(keys: bytes, numbers: bytes, text: bytes) -> bytes:
    tags = [(tag, _SHORT, struct.pack("<H", value)) for tag, value in _ONE_PIXEL.items()]
    # Its size and its corner, without which rasterio warns.
    tags += [(33550, _DOUBLE, np.ones(3, "<f8").tobytes()), (33922, _DOUBLE, bytes(48))]
    tags += [(34735, _SHORT, keys), (34736, _DOUBLE, numbers), (34737, _TEXT, text)]
    tags = [tag for tag in tags if tag[2]]
    entries, values, start = b"", b"", _DIRECTORY_AT + 2 + 12 * len(tags) + 4
    for tag, (kind, size), data in tags:
        entries += struct.pack("<HHI", tag, kind, len(data) // size)
        if len(data) <= 4:
            entries += data.ljust(4, b"\0")
        else:
            entries += struct.pack("<I", start + len(values))
            values += data
    return (
        struct.pack("<2sHI2xH", b"II", 42, _DIRECTORY_AT, len(tags)) + entries + bytes(4) + values
    )


def spelled_out(keys: bytes, numbers: bytes, text: bytes) -> "CRS | None":
    """Return the map's system in the three records of GeoTIFF keys, if they define one."""
    purpose = "Without crs=, a projection that GeoTIFF keys spell out"
    rasterio = _checks.optional_module("rasterio", "geo", purpose)
    # LAS writers pad the keys with zeros and end each text with one. TIFF allows neither.
    rows = np.frombuffer(keys, "<u2", len(keys) // 8 * 4).reshape(-1, 4)[1:]
    rows = rows[rows[:, 0] != 0]
    directory = struct.pack("<4H", 1, 1, 0, len(rows)) + rows[rows[:, 0].argsort()].tobytes()
    tiff = _tiff(directory, numbers, text.replace(b"\0", b"|") + b"|\0")
    try:
        with rasterio.MemoryFile(tiff) as file, file.open() as raster:
            crs = parse(raster.crs.to_wkt()) if raster.crs else None
    except (rasterio.errors.RasterioError, ValueError):
        return None
    return crs if crs is not None and (crs.is_projected or crs.is_geographic) else None
