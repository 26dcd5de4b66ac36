"""Shrink an array by saying what it means. The stored form is ``luxar.encoding``'s.

Importing this package registers the delta filter with zarr and numcodecs. The other names are
imported on first use, so that zarr can load the filter without loading Numba.

Examples
--------
>>> import numpy as np, zarr, leafcube as lc
>>> root = zarr.group()
>>> opacity = np.array([0, 0.25, 0.5, 1], "float32")
>>> lc.encoding.ArrayEncoder().encode(opacity, root, "opacity", "bounded_scalar").encoding
'bounded_scalar_uint8'
>>> lc.encoding.ArrayDecoder().decode(root["opacity"])
array([0.       , 0.2509804, 0.5019608, 1.       ], dtype=float32)
"""

import importlib
from typing import TYPE_CHECKING

from leafcube.encoding.delta import LuxarDelta
from leafcube.encoding.kinds import EncodingMode, SemanticType
from leafcube.encoding.storage.compression import WIDTH_AWARE_DEFAULT

if TYPE_CHECKING:
    from leafcube.encoding.decoder import ArrayDecoder, decode_coordinate_columns
    from leafcube.encoding.encoder import ArrayEncoder, EncodingReport
    from leafcube.encoding.registry import ArrayRefMatch, ArrayRefRegistry
    from leafcube.encoding.schemes.coordinates import COORDINATE_LEVELS, gridded_axis_step

__all__ = [
    "COORDINATE_LEVELS",
    "WIDTH_AWARE_DEFAULT",
    "ArrayDecoder",
    "ArrayEncoder",
    "ArrayRefMatch",
    "ArrayRefRegistry",
    "EncodingMode",
    "EncodingReport",
    "LuxarDelta",
    "SemanticType",
    "decode_coordinate_columns",
    "gridded_axis_step",
]

_HOMES = {
    "COORDINATE_LEVELS": "schemes.coordinates",
    "ArrayDecoder": "decoder",
    "ArrayEncoder": "encoder",
    "ArrayRefMatch": "registry",
    "ArrayRefRegistry": "registry",
    "EncodingReport": "encoder",
    "decode_coordinate_columns": "decoder",
    "gridded_axis_step": "schemes.coordinates",
}


def __getattr__(name: str) -> object:
    if name == "decoder":  # where luxar keeps decode_coordinate_columns
        return importlib.import_module(f"{__name__}.decoder")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
