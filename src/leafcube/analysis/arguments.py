"""The types of the arguments that several of `Hive`'s methods take."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict, Union

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leafcube.geo.vector import Geometry
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog, Missing
from leafcube.readers.hive.opening import Windows
from leafcube.store import StorageOptions

if TYPE_CHECKING:
    import pyproj
    import xarray as xr

    from leafcube.geo.surface import SurfaceLike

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
Rasters: TypeAlias = Mapping[
    str, Union[str, os.PathLike[str], "xr.DataArray", Sequence[str | os.PathLike[str]]]
]
"""Images by name: each a path, a URL, an array, or a list of tiles."""
_Method: TypeAlias = Literal["nearest", "bilinear", "mean"]
Resampling: TypeAlias = _Method | Mapping[str, _Method]
"""How rasters are sampled on a cell: one way for all, or by name."""
ChunkSizes: TypeAlias = Literal["auto"] | int | Sequence[int] | Mapping[str, int | Literal["auto"]]
"""A size in pixels, (y, x), or sizes by dimension."""
GroundSource: TypeAlias = Union[Literal["auto", "waveform", "photons"], "SurfaceLike"]
"""A finder, a field, a percentile, a height, a raster, points or a function of (lon, lat)."""
Binning: TypeAlias = Literal["histogram", "cdf"]
MAX_BYTES = 2 * 1024**3


class Where(NamedTuple):
    """A caller's area, in at most one of its three spellings."""

    bbox: BoundingBox | None = None
    geometry: Geometry | None = None
    ids: Ids | None = None

    def of(self, catalog: Catalog) -> Selection:
        return catalog.select(*self)


def split(options: Mapping[str, Any], *groups: type) -> list[dict[str, Any]]:
    """Share out keywords among the typed groups that declare them, and refuse any other."""
    known = [name for group in groups for name in group.__annotations__]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(known)}")
    return [{k: v for k, v in options.items() if k in group.__annotations__} for group in groups]


class ThreadKeywords(TypedDict, total=False):
    threads: int | None


class LimitKeywords(ThreadKeywords, total=False):
    max_bytes: int


class GridKeywords(LimitKeywords, total=False):
    """The options of every map, which `Hive` describes."""

    crs: Crs | None
    pixel_size: float | None
    like: Raster | None
    chunks: ChunkSizes | None


class BinKeywords(TypedDict, total=False):
    """The options for the heights of `Hive.cube`."""

    resolution: float
    z_range: tuple[float, float] | None
    above_ground: bool
    ground: GroundSource | None
    binning: Binning | None


class MetricKeywords(TypedDict, total=False):
    """The options that `Hive.pixel_metrics` shares with its siblings."""

    ground: GroundSource | None
    reference: "SurfaceLike | None"
    max_ground_error: float | None
    min_count: float
    combine: Literal["pool", "mean"] | None
    interval: float | None
    by: Literal["pass", "month", "year"] | None


class RasterKeywords(TypedDict, total=False):
    rasters: Rasters | None
    resampling: Resampling | None


class CubeKeywords(BinKeywords, GridKeywords): ...


class PixelKeywords(MetricKeywords, GridKeywords): ...


class CellKeywords(MetricKeywords, LimitKeywords, RasterKeywords): ...


class ZoneKeywords(MetricKeywords, ThreadKeywords): ...


class _WindowKeywords(TypedDict, total=False):
    n_bins: int
    resolution: float
    bottom: float
    top: float
    z_window: tuple[float, float] | None
    dtype: DTypeLike | None
    binning: Binning | None
    max_block_bytes: int


class TensorKeywords(_WindowKeywords, ThreadKeywords, total=False):
    """The options of `read_tensors` that `Hive.read_tensors` takes."""

    fit: Literal["raise", "degrade_resolution", "collapse_bins"]
    block_order: int | None
    out: NDArray[Any] | None


class PatchKeywords(_WindowKeywords, RasterKeywords, total=False):
    """The options of both datasets, which `CubeDataset` describes."""

    z_axis: Literal["first", "last"]
    min_fill: float
    bbox: BoundingBox | None
    geometry: Geometry | None
    ids: Ids | None
    split: Literal["train", "validation", "test"] | None
    fractions: Sequence[float]
    seed: int
    split_order: int | None
    positions: bool
    cache_bytes: int


class OpeningKeywords(TypedDict, total=False):
    """The options of `open_hive`."""

    product: str | None
    window: Windows
    latitude: str | None
    listing: bool
    missing: Missing
    storage_options: StorageOptions


class _GroundKeywords(TypedDict, total=False):
    above_ground: bool | None
    ground: GroundSource | None
    reference: "SurfaceLike | None"


class SensorKeywords(_GroundKeywords, total=False):
    targets: Names | None


class SidesKeywords(_GroundKeywords, total=False):
    ground_a: GroundSource | None
    ground_b: GroundSource | None
    targets_a: Names | None
    targets_b: Names | None


class CubeDatasetKeywords(PatchKeywords, SensorKeywords, OpeningKeywords): ...


class PairDatasetKeywords(PatchKeywords, SidesKeywords): ...
