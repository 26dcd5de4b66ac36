"""Compressors: the width-aware marker, and translation between the two Zarr formats."""

from enum import Enum
from typing import Any

import numcodecs
import numpy as np
from zarr.abc.codec import BytesBytesCodec
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

__all__ = ["WIDTH_AWARE_DEFAULT"]

_SHUFFLES: tuple[Any, ...] = ("noshuffle", "shuffle", "bitshuffle")  # in numcodecs' order


class _Marker(Enum):
    WIDTH_AWARE_DEFAULT = "width-aware default compressor"


WIDTH_AWARE_DEFAULT = _Marker.WIDTH_AWARE_DEFAULT
"""Pass as ``compressor`` for Blosc zstd level 9, shuffled if the codes are wider than a byte."""


def resolve_compressor(compressor: Any, dtype: np.dtype[Any], zarr_format: int) -> Any:
    """Return what zarr takes as ``compressors`` for an array of ``dtype`` in that format."""
    if compressor is None or (isinstance(compressor, str) and compressor == "auto"):
        return compressor
    if compressor is WIDTH_AWARE_DEFAULT:
        shuffle = int(dtype.kind in "iu" and dtype.itemsize > 1)
        compressor = numcodecs.Blosc("zstd", clevel=9, shuffle=shuffle, blocksize=0)
    if isinstance(compressor, numcodecs.abc.Codec):
        return compressor if zarr_format == 2 else _for_format_3(compressor, dtype)
    if isinstance(compressor, BytesBytesCodec):
        return compressor if zarr_format == 3 else _for_format_2(compressor)
    raise TypeError(
        "compressor must be None, 'auto', WIDTH_AWARE_DEFAULT, a numcodecs codec or a Zarr 3 "
        f"bytes-to-bytes codec, got {compressor!r}"
    )


def _for_format_3(codec: Any, dtype: np.dtype[Any]) -> BytesBytesCodec:
    if isinstance(codec, numcodecs.Zstd):
        return ZstdCodec(level=codec.level, checksum=codec.checksum)
    if isinstance(codec, numcodecs.GZip):
        return GzipCodec(level=codec.level)
    if isinstance(codec, numcodecs.Blosc):
        automatic = codec.BITSHUFFLE if dtype.itemsize == 1 else codec.SHUFFLE
        return BloscCodec(
            typesize=dtype.itemsize,
            cname=codec.cname,
            clevel=codec.clevel,
            shuffle=_SHUFFLES[automatic if codec.shuffle == codec.AUTOSHUFFLE else codec.shuffle],
            blocksize=codec.blocksize,
        )
    raise ValueError(f"Zarr format 3 has no {codec!r}; use Blosc, Zstd, GZip or a Zarr 3 codec")


def _for_format_2(codec: BytesBytesCodec) -> Any:
    document: Any = codec.to_dict()
    name, options = document["name"], dict(document.get("configuration", {}))
    if name == "blosc":
        options["shuffle"] = _SHUFFLES.index(options["shuffle"])
        del options["typesize"]  # format 2 takes it from the chunk
    elif name not in ("zstd", "gzip") and not name.startswith("numcodecs."):
        raise ValueError(f"Zarr format 2 has no {codec!r}; use a numcodecs codec")
    return numcodecs.get_codec({**options, "id": name.removeprefix("numcodecs.")})
