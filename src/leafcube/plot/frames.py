"""Any result as a (y, x) Dataset for each of its times. A table becomes a grid of one column."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from leafcube.analysis.origin import MAKER, SELECTION
from leafcube.geo import shapes, vector
from leafcube.plot import changes
from leafcube.plot import common as common
from leafcube.plot.pixels import RADIUS, SHAPE

_TAKEN = ("y", "x", "lon", "lat", "time", "id", "mask", "healpix", RADIUS, SHAPE)


def _places(table: pd.DataFrame) -> dict[str, NDArray[Any]]:
    """Return where each row is: its ``lon`` and ``lat``, and any id, radius or shape."""
    kind, has_places = table.attrs.get("rows"), {"lon", "lat"} <= set(table)
    if getattr(table, "active_geometry_name", None) and (kind == "polygons" or not has_places):
        found = np.array([shapes.of_rings(own) for own in vector.rings_by_row(table)], object)
        return dict(zip(("lon", "lat"), shapes.places_in(found), strict=True)) | {SHAPE: found}
    if not has_places:
        raise ValueError("a table must have the columns lon and lat, or be a GeoDataFrame")
    places = {name: table[name].to_numpy(float, na_value=np.nan) for name in ("lon", "lat")}
    if isinstance(radius := table.attrs.get("radius"), str):  # one for each point
        if "radius" not in table:
            raise ValueError("these points each have their own radius, so keep the column radius")
        radius = table["radius"].to_numpy(float)
    if radius is not None:
        places[RADIUS] = np.full(len(table), radius, float)
    elif "id" in table and kind in ("cells", None):
        places["id"] = table["id"].to_numpy(object)
    return places


def _grid_of(table: pd.DataFrame) -> dict[str, Any]:
    order = 19  # for a table that has lost its attributes, unless its ids tell
    if "id" in table and table["id"].head(1).astype(str).str.fullmatch(r"-?[1-6][1-4]*").any():
        order = len(str(table["id"].iloc[0]).lstrip("-")) - 1
    usual = {"cell_order": order, "latitude": "authalic"}
    return {name: table.attrs.get(name, own) for name, own in usual.items()}


def _column_grid(table: pd.DataFrame) -> xr.Dataset:
    """Return the placed rows' numbers, the metrics first. ``y`` is a row's position."""
    places, known = _places(table), table.attrs.get("variables", {})
    reads = {k: v for k, v in table.attrs.items() if str(k).startswith((SELECTION, "when_"))}
    reads |= MAKER if SELECTION in reads and "by" not in table.attrs else {}
    numbers = dict(table.select_dtypes(["number", "bool"]).items())
    columns: dict[Hashable, Any] = {}
    for name in sorted(numbers, key=lambda name: name not in known):
        if SHAPE in places or name not in (*places, "radius" * (RADIUS in places), "id"):
            values = numbers[name].to_numpy(float, na_value=np.nan)[:, None]
            attrs = known[name] | reads if name in known else {}
            columns[f"{name} (column)" if name in _TAKEN else str(name)] = ("y", "x"), values, attrs
    coords: dict[str, Any] = {"y": np.arange(len(table)), "x": [0]}
    coords["healpix"] = (), 0, _grid_of(table)
    for name, own in places.items():
        coords[name] = (("y", "x"), own[:, None]) if name in ("lon", "lat") else ("y", own)
    data = xr.Dataset(columns, coords, table.attrs)
    return data.isel(y=np.flatnonzero(np.isfinite(places["lon"] + places["lat"])))


def _has_times(table: pd.DataFrame) -> bool:
    is_split = "by" in table.attrs or "rows" not in table.attrs
    return is_split and "time" in table and table["time"].dtype.kind == "M"


class Frames:
    """``whole`` holds every value: a map as it is, or a table's rows."""

    times: NDArray[np.datetime64]
    """Ascending for a table; empty without ``by=``."""

    def __init__(self, data: common.Result) -> None:
        self.table = data if isinstance(data, pd.DataFrame) else None
        if self.table is not None:
            data = _column_grid(self.table)
        elif not isinstance(data, xr.Dataset | xr.DataArray):
            raise TypeError(
                "data must be a Dataset or a table that a hive gave, or one of a Dataset's "
                f"variables; got {type(data).__name__}"
            )
        self.whole: common.Data = changes.recognised(data)
        self.times = np.empty(0, "M8[ns]")
        if self.table is None and "time" in data.coords:
            self.times = np.atleast_1d(data["time"].to_numpy())
        elif self.table is not None and _has_times(self.table) and data.sizes["y"]:
            stamps = self.table["time"].to_numpy("M8[ns]")[data["y"]]
            self.times, self._steps = np.unique(stamps, return_inverse=True)
            keys = [
                data[name].to_numpy().ravel()
                for name in ("lon", "lat", RADIUS)
                if name in data.coords
            ]
            if SHAPE in data.coords:
                keys.append(pd.factorize(data[SHAPE].to_numpy())[0])
            _, self._firsts, zones = np.unique(np.stack(keys, 1), True, True, axis=0)
            self._zones = zones.ravel()

    @property
    def _is_long(self) -> bool:
        """Whether a zone has a row for each of its times."""
        return self.table is not None and self.times.size > 0

    def at(self, step: int) -> common.Data:
        """Return the result at one of its times. Every time has the same pixels."""
        if not self._is_long:
            has_axis = "time" in self.whole.dims
            if has_axis and not self.times.size:
                return self.whole.reindex(time=[np.datetime64("NaT", "ns")]).squeeze("time", True)
            return self.whole.isel(time=step) if has_axis else self.whole
        rows, own = np.full(self._firsts.size, -1), np.flatnonzero(self._steps == step)[::-1]
        rows[self._zones[own]] = own
        found = self.whole.isel(y=np.where(rows < 0, self._firsts, rows))
        return found.where(xr.Variable("y", rows >= 0)).assign_coords(time=self.times[step])

    def history(self, pixel: int) -> common.Data:
        """Return one pixel of `at`, along ``time``."""
        if not self._is_long:
            row, column = divmod(pixel, self.whole.sizes["x"])
            one = self.whole.isel(y=row, x=column)
            return one if "time" in one.dims else one.expand_dims("time")
        own = np.flatnonzero(self._zones == pixel)
        steps, firsts = np.unique(self._steps[own], return_index=True)
        one = self.whole.isel(y=own[firsts], x=0).assign_coords(y=self.times[steps])
        return one.rename(y="time")

    def fullest(self, array: xr.DataArray) -> int:
        """Return the pixel in which a variable of ``whole`` has the most times."""
        known = array.notnull()
        if self._is_long:
            return int(np.bincount(self._zones, known.to_numpy().ravel()).argmax())
        return int(known.sum(set(known.dims) - {"y", "x"}).transpose("y", "x").to_numpy().argmax())

    def row(self, pixel: int, step: int) -> "pd.Series | None":
        """Return the table's own row; None for a map, or for a zone with none at this time."""
        if self.table is None:
            return None
        own = (
            np.flatnonzero((self._zones == pixel) & (self._steps == step))
            if self._is_long
            else [pixel]
        )
        return self.table.iloc[int(self.whole["y"][own[0]])] if len(own) else None


def gridded(data: common.Result) -> common.Data:
    """Return a result of one time, for a picture that shows no more."""
    frames = Frames(data)
    if frames.times.size > 1:
        first = common.time_names(frames.times)[0]
        how = f".sel(time='{first}')" if frames.table is None else f"table[table.time == '{first}']"
        raise ValueError(
            f"data has {frames.times.size} times: choose one, as in {how}, or use series or explore"
        )
    return frames.at(0)
