"""The values of a raster at positions, read by windows from one sheet or from many."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from leafcube.cells import Indices
from leafcube.geo.crs import Floats, checked_crs, parsed, transformed
from leafcube.geo.sheets import ArraySheet, FileSheet, Sheet
from leafcube.store import originals

Method = Literal["bilinear", "nearest"]

_SAVED = re.compile(r"(?!\w\w+:|/vsi)(?P<path>.+\.(nc4?|zarr))/?(:(?P<map>\w+))?", re.IGNORECASE)
_AT_ONCE = 2**17
"""How many values are worked out together."""


def _saved_map(path: str, variable: str | None, name: str) -> xr.DataArray:
    """Open NetCDF or Zarr with xarray, since GDAL often misses where their maps lie."""
    originals.note_input(path)
    saved = xr.open_dataset(Path(path).expanduser().absolute(), decode_coords="all", cache=False)
    maps = [str(own) for own in saved if saved[own].ndim > 1]
    if (chosen := variable or (maps[0] if len(maps) == 1 else None)) not in maps:
        raise ValueError(
            f"{name} ({path}) holds the maps {', '.join(maps) or 'none':.200}; end the path with a "
            "colon and the name of one"
        )
    return saved[chosen]


def _sheet(source: Any, name: str) -> Sheet:
    saved = None
    if isinstance(source, str | os.PathLike):
        if (saved := _SAVED.fullmatch(os.fspath(source))) is None:
            return FileSheet.open(source, name)
        source = _saved_map(saved["path"], saved["map"], name)
    if not isinstance(source, xr.DataArray):
        raise TypeError(
            f"{name} must be a raster's path or URL, a DataArray, or a list of them, "
            f"got {type(source).__name__}"
        )
    if (sheet := ArraySheet.of(source, name)) is None:
        raise ValueError(f"{name} must be a north-up map, and not points or a native grid")
    # HDF5 and Zarr read at stated offsets, so forks may share such a file.
    return replace(sheet, process=None) if saved else sheet


def _corners(sheet: Sheet, rows: Floats, columns: Floats, method: Method) -> tuple[Floats, Floats]:
    """Return the pixels round each position, as (bands, corners, n), and each one's share."""
    if method == "nearest":
        rows, columns = np.floor(rows + 0.5)[None], np.floor(columns + 0.5)[None]
        shares = np.ones(rows.shape)
    else:
        top, left = np.floor(rows), np.floor(columns)
        down, across = rows - top, columns - left
        shares = (np.stack([1 - down, down])[:, None] * [1 - across, across]).reshape(4, -1)
        rows, columns = np.add(top, [[0], [0], [1], [1]]), np.add(left, [[0], [1], [0], [1]])
    own_rows, own_columns = rows.clip(0, sheet.shape[0] - 1), columns.clip(0, sheet.shape[1] - 1)
    numbers = sheet.numbers(own_rows.astype(np.int64).ravel(), own_columns.astype(np.int64).ravel())
    values = np.stack([band.unpacked(own) for band, own in zip(sheet.bands, numbers, strict=True)])
    values = values.reshape(-1, *shares.shape)
    values[:, (own_rows != rows) | (own_columns != columns)] = np.nan
    return values, shares


@dataclass(frozen=True, eq=False)
class _System:
    """The sheets that share a reference system."""

    wkt: str
    sheets: tuple[Sheet, ...]
    bounds: Floats
    """Of each sheet, a little widened: a position between two takes pixels from both."""

    @classmethod
    def of(cls, wkt: str, sheets: list[Sheet]) -> Self:
        bounds = np.array([sheet.bounds for sheet in sheets])
        fewest = np.array([[min(sheet.shape)] for sheet in sheets])
        margins = (bounds[:, 2:] - bounds[:, :2]) / fewest
        return cls(wkt, tuple(sheets), bounds + np.hstack([-margins, margins]))

    def near(self, lon: Floats, lat: Floats) -> Iterator[tuple[Sheet, Indices, Floats, Floats]]:
        """Yield each sheet that is within a pixel of some positions: which, and where in it."""
        x, y = transformed(self.wkt, lon, lat)
        if not (known := np.flatnonzero(np.isfinite(x) & np.isfinite(y))).size:
            return
        x, y, (west, south, east, north) = x[known], y[known], self.bounds.T
        for turn in (0, -360, 360) if parsed(self.wkt).is_geographic else (0,):
            meets = (west <= x.max() + turn) & (east >= x.min() + turn)
            for at in np.flatnonzero(meets & (south <= y.max()) & (north >= y.min())):
                sheet = self.sheets[at]
                rows, columns = sheet.place(x + turn, y)
                is_near = (rows > -1) & (rows < sheet.shape[0])
                is_near &= (columns > -1) & (columns < sheet.shape[1])
                if is_near.any():
                    yield sheet, known[is_near], rows[is_near], columns[is_near]


class Raster:
    """One map, from sheets that may overlap and differ in their grids. The first with data wins.

    It holds no open file, so it can be pickled, and shared by threads and forks.
    """

    def __init__(self, sheets: list[Sheet]) -> None:
        self.sheets, self.bands = sheets, sheets[0].names
        systems: dict[str, list[Sheet]] = {}
        for sheet in sheets:
            if len(sheet.names) != len(self.bands):
                raise ValueError(
                    f"{sheet.label} has {len(sheet.names)} bands, and {sheets[0].label} has "
                    f"{len(self.bands)}"
                )
            systems.setdefault(sheet.crs, []).append(sheet)
        self._systems = []
        for crs, own in systems.items():
            try:
                self._systems.append(_System.of(checked_crs(crs), own))
            except ValueError:
                raise ValueError(
                    f"{own[0].label} has a reference system that is not valid: {crs!r:.80}"
                ) from None

    @classmethod
    def open(cls, source: Any, name: str) -> Self:
        """Read where a path, URL, ``DataArray`` or list of them lies. ``name`` is for messages."""
        sources = source if isinstance(source, list | tuple) else [source]
        if not sources:
            raise ValueError(f"{name} is an empty list")
        return cls([_sheet(one, name) for one in sources])

    def _part(self, lon: Floats, lat: Floats, method: Method) -> Floats:
        shape = len(self.bands), 1 if method == "nearest" else 4, lon.size
        values, shares = np.full(shape, np.nan), np.zeros(shape)
        is_inside, is_first = np.zeros(lon.size, bool), True
        for system in self._systems:
            for sheet, at, rows, columns in system.near(lon, lat):
                own, own_shares = _corners(sheet, rows, columns, method)
                if not is_first:
                    # A sheet fills the corners that are empty, and all if it is the first with all.
                    is_empty = np.isnan(held := values[..., at])
                    is_new = is_empty | is_empty.any(1)[:, None] & ~np.isnan(own).any(1)[:, None]
                    own_shares = np.where(is_new, own_shares, shares[..., at])
                    own = np.where(is_new, own, held)
                chosen = slice(None) if at.size == lon.size else at
                values[..., chosen], shares[..., chosen], is_first = own, own_shares, False
                down, across = np.array(sheet.shape) / 2
                holds = (np.abs(rows + 0.5 - down) <= down) & (
                    np.abs(columns + 0.5 - across) <= across
                )
                is_inside[chosen] |= holds
        absent = np.isnan(values)
        values[absent] = shares[absent] = 0
        totals = shares.sum(axis=1)
        totals[(totals == 0) | ~is_inside] = np.nan
        return np.asarray(np.einsum("bcn,bcn->bn", values, shares) / totals)

    def sample(
        self,
        lon: ArrayLike,
        lat: ArrayLike,
        method: Method = "bilinear",
        dtype: type[np.floating[Any]] = np.float32,
    ) -> NDArray[np.floating[Any]]:
        """Return (bands, ...) unpacked values at WGS84 positions; NaN where there are none.

        A pixel without a value has no say among its neighbours.
        """
        east, north = np.broadcast_arrays(np.asarray(lon, float), np.asarray(lat, float))
        shape, east, north = east.shape, east.ravel(), north.ravel()
        values = np.empty((len(self.bands), east.size), dtype)
        step = max(_AT_ONCE // len(self.bands), 1)
        for start in range(0, east.size, step):
            part = slice(start, start + step)
            values[:, part] = self._part(east[part], north[part], method)
        return values.reshape(len(self.bands), *shape)
