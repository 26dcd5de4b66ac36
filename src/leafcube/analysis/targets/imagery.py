"""The bands of outside rasters on a hive's cells, for ``rasters=``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube._warnings import warn
from leafcube.cells import Indices
from leafcube.geo.raster import Raster
from leafcube.tdigest.batch import Floats

if TYPE_CHECKING:
    import pandas as pd

RESAMPLINGS = ("nearest", "bilinear", "mean")

_MEAN_DEPTH = 3
"""A cell's mean is that of 8 x 8 places in it."""
_FINEST_ORDER = 29
_CELLS_AT_ONCE = 2**11


def centres(cells: Indices, order: int, latitude: str) -> tuple[Floats, Floats]:
    """Return the longitudes and latitudes of NESTED cells."""
    lon, lat = morton.to_lonlat(morton.from_nested(cells, order), latitude=latitude, threads=1)
    return lon, lat


def _usual_resampling(raster: Raster) -> str:
    """Whole numbers may be classes or flags, which must not be blended."""
    bands = [band for sheet in raster.sheets for band in sheet.bands]
    are_whole = any(band.dtype.kind != "f" and band.packing == (1, 0) for band in bands)
    return "nearest" if are_whole else "bilinear"


class Imagery:
    """Named rasters, sampled on cells of one order. It can be pickled, and shared by forks."""

    def __init__(self, rasters: Any, resampling: Any, order: int, latitude: str) -> None:
        if not isinstance(rasters, Mapping) or not all(isinstance(n, str) and n for n in rasters):
            raise TypeError(
                f'rasters must name each raster, as in {{"s2": "image.tif"}}, got a '
                f"{type(rasters).__name__}"
            )
        chosen = (
            resampling if isinstance(resampling, Mapping) else dict.fromkeys(rasters, resampling)
        )
        for name, method in chosen.items():
            if name not in rasters:
                raise ValueError(f"resampling names {name!r}, which is not among the rasters")
            if method is not None:
                _checks.choice("resampling", method, RESAMPLINGS)
        self.order, self.latitude = order, latitude
        self.rasters = {n: Raster.open(source, f"rasters[{n!r}]") for n, source in rasters.items()}
        self.methods = {n: chosen.get(n) or _usual_resampling(r) for n, r in self.rasters.items()}

    @classmethod
    def checked(
        cls, order: int, latitude: str, rasters: Any = None, resampling: Any = None
    ) -> "Imagery | None":
        if rasters is None and resampling is not None:
            raise ValueError("resampling= is for rasters=, and there are none")
        return None if rasters is None else cls(rasters, resampling, order, latitude)

    @property
    def waits(self) -> bool:
        """Whether reading waits for a network."""
        sheets = (sheet for raster in self.rasters.values() for sheet in raster.sheets)
        return any("://" in getattr(sheet, "path", "") for sheet in sheets)

    @property
    def band_count(self) -> int:
        return sum(len(raster.bands) for raster in self.rasters.values())

    def _means(self, raster: Raster, cells: Indices) -> NDArray[np.float32]:
        depth = min(_MEAN_DEPTH, _FINEST_ORDER - self.order)
        means = np.empty((len(raster.bands), cells.size), np.float32)
        for start in range(0, cells.size, step := _CELLS_AT_ONCE):
            parts = (cells[start : start + step, None] << 2 * depth) + np.arange(4**depth)
            values = raster.sample(*centres(parts, self.order + depth, self.latitude), "nearest")
            with np.errstate(invalid="ignore"):
                sums, counts = np.nansum(values, -1, float), (~np.isnan(values)).sum(-1)
                means[:, start : start + step] = sums / counts
        return means

    def on(self, cells: Indices, lon: Floats, lat: Floats) -> dict[str, NDArray[Any]]:
        """Return each raster's float32 (bands, *cells.shape). ``lon`` and ``lat`` are centres."""
        found = {}
        for name, raster in self.rasters.items():
            if (method := self.methods[name]) == "mean":
                found[name] = self._means(raster, cells.ravel()).reshape(-1, *cells.shape)
            else:
                found[name] = raster.sample(
                    lon, lat, "nearest" if method == "nearest" else "bilinear"
                )
        return found

    def _column_names(self, taken: set[str]) -> dict[str, list[str]]:
        """Return a name for each band of each raster, such as ``s2_nir``; none is ``taken``."""
        names, taken = {}, set(taken)
        for name, raster in self.rasters.items():
            bands = raster.bands
            labels = bands if len(set(bands)) == len(bands) else range(1, len(bands) + 1)
            names[name] = [f"{name}_{band}" for band in labels] if len(bands) > 1 else [name]
            if twice := taken.intersection(names[name]):
                raise ValueError(f"the table has a column {min(twice)!r}; rename rasters[{name!r}]")
            taken.update(names[name])
        return names

    def added_to(self, table: "pd.DataFrame", max_bytes: int) -> "pd.DataFrame":
        """Return a table of cells with a column for each band."""
        import pandas as pd

        if 4 * len(table) * self.band_count > max_bytes:
            raise ValueError(
                f"{self.band_count:,} bands on {len(table):,} cells take more than max_bytes="
                f"{max_bytes}; ask for a smaller area, or raise it"
            )
        names, lon, lat = (
            self._column_names(set(table)),
            table["lon"].to_numpy(),
            table["lat"].to_numpy(),
        )
        words = morton.from_lonlat(lon, lat, self.order, latitude=self.latitude)
        columns: dict[str, NDArray[Any]] = {}
        for name, bands in self.on(morton.to_nested(words)[0].astype(np.int64), lon, lat).items():
            if bands.size and np.isnan(bands).all():
                warn(f"rasters[{name!r}] has no data on any of the cells, so its columns are NaN")
            columns |= dict(zip(names[name], bands, strict=True))
        joined = pd.concat([table, pd.DataFrame(columns, table.index, copy=False)], axis=1)
        joined.attrs = table.attrs
        return joined
