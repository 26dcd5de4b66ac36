"""The types of the arguments that several of `Hive`'s methods take."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict, Union

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from leafcube.geo.vector import Geometry

if TYPE_CHECKING:
    import pyproj
    import xarray as xr

BoundingBox: TypeAlias = Sequence[float] | NDArray[np.floating[Any]]
"""(west, south, east, north) in WGS84 degrees."""
Ids: TypeAlias = str | int | Iterable[str | int] | NDArray[np.uint64]
"""Decimal morton ids as strings, or packed words, of any orders."""
Fields: TypeAlias = str | Sequence[str]
"""The name of a t-digest field, or of several to pool."""
Names: TypeAlias = str | Sequence[str]
"""One or more metrics or dense variables."""
Crs: TypeAlias = Union[str, int, "pyproj.CRS"]
"""``"auto"``, or anything that pyproj takes."""
Raster: TypeAlias = Union[str, os.PathLike[str], "xr.DataArray", "xr.Dataset"]
"""A map with a reference system, or the path of one."""
ChunkSizes: TypeAlias = Literal["auto"] | int | Sequence[int] | Mapping[str, int | Literal["auto"]]
"""A size in pixels, (y, x), or sizes by dimension."""
GroundSource: TypeAlias = Union[
    Literal["auto", "waveform", "photons"],
    str,
    float,
    os.PathLike[str],
    "xr.DataArray",
    Callable[[NDArray[np.float64], NDArray[np.float64]], ArrayLike],
]
"""A finder, a field of ground returns, a height, a raster, points or a function of (lon, lat)."""
Binning: TypeAlias = Literal["histogram", "cdf"]


class Where(NamedTuple):
    """A caller's area, in at most one of its three spellings."""

    bbox: BoundingBox | None = None
    geometry: Geometry | None = None
    ids: Ids | None = None


class TensorKeywords(TypedDict, total=False):
    """The options of `read_tensors` that `Hive.read_tensors` takes."""

    n_bins: int
    resolution: float
    bottom: float
    top: float
    fit: Literal["raise", "degrade_resolution", "collapse_bins"]
    z_window: tuple[float, float] | None
    dtype: DTypeLike | None
    binning: Binning
    block_order: int | None
    max_block_bytes: int
    out: NDArray[Any] | None
    threads: int | None
