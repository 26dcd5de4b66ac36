"""Ground surfaces that come from outside the hive: rasters and points."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube._warnings import warn
from leafcube.formats.hive import datum
from leafcube.geo import vertical
from leafcube.geo.crs import checked_crs, parse, transformed
from leafcube.geo.declared import heights_in
from leafcube.geo.grid import EAST, NORTH, crs_of
from leafcube.tdigest.batch import Floats

Surface = float | Callable[[Floats, Floats], Any]
"""One height, or heights by longitude and latitude."""


def _coordinate(array: xr.DataArray, names: tuple[str, ...]) -> xr.DataArray | None:
    return next((array[name] for name in names if name in array.coords), None)


@dataclass(frozen=True, slots=True)
class _Raster:
    """Heights on a rectilinear grid, read bilinearly. A pixel without a value has no say."""

    values: NDArray[np.floating[Any]]
    y: Floats
    x: Floats
    wkt: str | None
    in_degrees: bool

    @classmethod
    def of(cls, array: xr.DataArray, y: xr.DataArray, x: xr.DataArray, crs: Any) -> Self:
        array = array.squeeze([dim for dim in array.dims if array.sizes[dim] == 1])
        if set(array.dims) != {*y.dims, *x.dims}:
            raise ValueError(f"ground must be one map of 2 x 2 or more, got {dict(array.sizes)}")
        array = array.sortby([y.name, x.name]).transpose(*y.dims, *x.dims)
        axes = np.sort(y).astype(float), np.sort(x).astype(float)
        if crs is None:
            return cls(heights_in(array), *axes, None, True)
        return cls(heights_in(array, crs), *axes, checked_crs(crs.to_2d()), crs.is_geographic)

    @staticmethod
    def _between(axis: Floats, at: Floats) -> list[tuple[Any, Floats]]:
        below = np.clip(axis.searchsorted(at) - 1, 0, axis.size - 2)
        part = (at - axis[below]) / (axis[below + 1] - axis[below])
        inside, part = np.abs(part - 0.5) <= 1, np.nan_to_num(np.clip(part, 0, 1))
        return [(below, inside * (1 - part)), (below + 1, inside * part)]

    def __call__(self, lon: Floats, lat: Floats) -> Floats:
        x, y = (lon, lat) if self.wkt is None else transformed(self.wkt, lon, lat)
        if self.in_degrees:
            x = x + 360 * np.round((self.x.mean() - x) / 360)
        sums, shares = np.zeros((2, lon.size))
        for rows, down in self._between(self.y, y):
            for columns, across in self._between(self.x, x):
                known = np.isfinite(heights := self.values[rows, columns])
                sums += np.where(known, heights, 0) * down * across
                shares += known * down * across
        return np.asarray(sums / np.where(shares > 0, shares, np.nan))


@dataclass(frozen=True, slots=True)
class _Points:
    """The mean height of the points in each cell that has some."""

    words: NDArray[np.uint64]
    heights: Floats
    order: int
    latitude: str

    @classmethod
    def of(
        cls, array: xr.DataArray, lon: Any, lat: Any, crs: Any, order: int, latitude: str
    ) -> Self:
        if array.size > lon.broadcast_like(lat).size:
            raise ValueError(f"ground must be one map, got {dict(array.sizes)}")
        if "healpix" in array.coords:  # a native map of coarser cells speaks for all of each one
            order = min(order, int(array["healpix"].attrs.get("cell_order", order)))
        lon, lat = (axis.broadcast_like(array).to_numpy() for axis in (lon, lat))
        known = np.isfinite(heights := heights_in(array, crs))
        words = morton.from_lonlat(lon[known], lat[known], order, latitude=latitude)
        words, owners = np.unique(words, return_inverse=True)
        means = np.bincount(owners, heights[known]) / np.bincount(owners)
        return cls(
            np.append(words, np.uint64(2**64 - 1)), np.append(means, np.nan), order, latitude
        )

    def __call__(self, lon: Floats, lat: Floats) -> Floats:
        words = morton.from_lonlat(lon, lat, self.order, latitude=self.latitude, threads=1)
        at = self.words.searchsorted(words)
        return np.where(self.words[at] == words, self.heights[at], np.nan)


def _warn_of_datum(array: xr.DataArray, crs: Any, datums: Iterable[str | None]) -> None:
    own = datum.stored(array.attrs) or vertical.of_crs(crs)
    for other in dict.fromkeys(datums):
        if datum.known_to_differ(own, other):
            warn(
                f"the vertical datum of ground is {own} and the field's is {other}. Nothing is "
                "converted, so heights above this ground are off by the difference, which between "
                "a geoid and the ellipsoid reaches 100 m; convert the ground first"
            )


def _from_array(array: xr.DataArray, crs: Any, order: int, latitude: str) -> _Raster | _Points:
    x, y = _coordinate(array, ("x", *EAST)), _coordinate(array, ("y", *NORTH))
    if crs is not None and x is not None and y is not None and x.dims != y.dims:
        return _Raster.of(array, y, x, crs)
    lon, lat = _coordinate(array, EAST), _coordinate(array, NORTH)
    if lon is None or lat is None:
        raise ValueError(
            "ground must have the coordinates lon and lat, or x and y with a reference system; "
            f"it has {', '.join(map(str, array.coords)) or 'none'}"
        )
    if lon.dims == lat.dims:
        return _Points.of(array, lon, lat, crs, order, latitude)
    return _Raster.of(array, lat, lon, None)


def outside_surface(
    ground: Any, order: int, latitude: str, datums: Iterable[str | None] = ()
) -> Surface:
    """Check a caller's height, function, ``DataArray`` or path, for cells of ``order``.

    It warns if the surface's vertical datum is known to differ from one of the fields' ``datums``.
    """
    if isinstance(ground, str | os.PathLike):
        rioxarray = _checks.optional_module("rioxarray", "geo", "Reading ground from a GeoTIFF")
        with rioxarray.open_rasterio(ground, mask_and_scale=True) as raster:
            ground = raster.load()
    if isinstance(ground, xr.DataArray) and ground.ndim:
        surface = _from_array(
            ground, crs := (own := crs_of(ground)) and parse(own), order, latitude
        )
        _warn_of_datum(ground, crs, datums)
        return surface
    if callable(ground):
        function: Surface = ground
        return function
    try:
        return _checks.finite("ground", ground)
    except TypeError:
        raise TypeError(
            "ground must be a height, a function of (lon, lat), a DataArray or the path "
            f"of a GeoTIFF, got {type(ground).__name__}"
        ) from None
