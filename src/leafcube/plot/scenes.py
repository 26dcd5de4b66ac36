"""What the interactive map shows of a result: a picture for any screen, and what a click finds."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube.plot import changes, colours, maps
from leafcube.plot import common as common
from leafcube.plot.frames import Frames
from leafcube.plot.pixels import RADIUS, SHAPE, Floats, NativePixels, Point, Zones, pixels_of
from leafcube.plot.profiles import with_profiles
from leafcube.plot.readouts import numbers_of, texts_of, value_text, with_own_columns
from leafcube.plot.rereading import Profiler
from leafcube.plot.screen import Screen
from leafcube.writers.maps import flattened

LEAST_POINTS = 4
"""A cell that is narrower on the screen is drawn larger than it is."""
CLICK_RADIUS = 8
_DOT_RADIUS = 2


class Shown(NamedTuple):
    """What the menu and the slider stand at."""

    choice: str
    step: int = 0


@dataclass(frozen=True)
class Legend:
    label: str
    style: dict[str, Any]
    """Matplotlib's ``cmap``, and ``norm`` or ``vmin`` and ``vmax``."""
    states: list[str] = field(default_factory=list)
    """The names of the values 1, 2 and so on, if they are no quantity."""
    extend: str = "neither"
    has_grey: bool = False


class Picture(NamedTuple):
    """Arrays of the screen's shape."""

    values: Floats
    """NaN is blank."""
    grey: NDArray[np.bool_] | None = None
    borders: NDArray[np.bool_] | None = None


@dataclass
class Pick:
    """The cell, pixel or zone that was clicked."""

    place: Point
    metres: float
    row: "pd.Series | None"
    heading: str
    values: list[tuple[str, str]]
    profile: common.Data | None = None
    caption: str = ""
    marks: dict[str, float] = field(default_factory=dict)
    """Heights to rule across the profile."""
    history: tuple[xr.Dataset, str] | None = None
    """The zone along time, and which of its variables is shown."""
    note: str = ""
    outlines: list[Floats] = field(default_factory=list)


class Scene(Protocol):
    title: str
    choices: list[str]
    first: str
    times: list[str]
    metres: float

    def extent(self) -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes that the first view must hold."""

    def legend(self, choice: str, style: dict[str, Any]) -> Legend: ...

    def picture(self, shown: Shown, screen: Screen) -> Picture: ...

    def find(self, shown: Shown, place: Point, screen: Screen) -> int | None:
        """Return the number of what a click was aimed at."""

    def pick(self, found: int, shown: Shown, /) -> Pick: ...


def _spread(image: NDArray[Any]) -> NDArray[Any]:
    """Return the sum over a square round each point."""
    for _ in range(2):
        padded = np.pad(image, ((_DOT_RADIUS, _DOT_RADIUS), (0, 0)))
        image = np.add.reduce([padded[at : at + len(image)] for at in range(2 * _DOT_RADIUS + 1)]).T
    return image


def _image(values: Floats, under: Any, points: Any, small: Floats) -> Floats:
    """Return the values of the pixels ``under`` the screen, and ``small`` ones as dots."""
    image = np.where(under >= 0, values[under], np.nan)
    if points.size:
        counts, sums = (
            np.bincount(points + 1, weights, image.size + 1)[1:].reshape(image.shape)
            for weights in (None, small)
        )
        np.divide(sums, counts, out=image, where=np.isnan(image) & (counts > 0))
        # Only cells in the open grow into dots, so that a gap in dense data stays a gap.
        known = np.isfinite(image)
        is_open = 2 * _spread(known.astype(np.int64)) < (2 * _DOT_RADIUS + 1) ** 2
        around = _spread(counts * is_open)
        np.divide(_spread(sums * is_open), around, out=image, where=~known & (around > 0))
    return image


def _borders(pixels: NDArray[np.int64]) -> NDArray[np.bool_]:
    found = np.zeros(pixels.shape, bool)
    found[1:] = pixels[1:] != pixels[:-1]
    found[:, 1:] |= pixels[:, 1:] != pixels[:, :-1]
    return found


class _Choice(NamedTuple):
    """An entry of the menu."""

    variable: str
    levels: dict[Any, int]
    long_name: str | None = None
    is_total: bool = False
    shows_all: bool = False
    """What is not significant keeps its colour."""

    def cut(self, data: Any) -> xr.Dataset:
        """Return the layer, with the other variables at the same level."""
        found: xr.Dataset = data.isel(self.levels, drop=True)
        if not self.levels:
            return found
        layer = found[self.variable].assign_attrs(long_name=self.long_name)
        return found.assign({self.variable: layer})


def _menu(data: xr.Dataset) -> dict[str, _Choice]:
    found = {}
    for name, array in data.items():
        third = common.third_dimension(array) if {"y", "x"} <= set(array.dims) else "none"
        if third in (None, "z"):
            found[str(name)] = _Choice(str(name), {})
        if third == "z" and not changes.is_change(array):
            found[f"{name} (total)"] = _Choice(str(name), {}, is_total=True)
        if third not in (None, "z", "none"):
            for at, (key, layer) in enumerate(flattened(array.to_dataset()).items()):
                found[str(key)] = _Choice(str(name), {third: at}, layer.attrs["long_name"])
        elif changes.has_significance(data, array):
            found[f"{name} (all values)"] = _Choice(str(name), {}, shows_all=True)
    return found


@dataclass(frozen=True)
class _Layer:
    array: xr.DataArray
    label: str
    values: Floats
    filled: Any
    """The pixels that have a value and a place."""
    grey: Floats | None
    """1 where the value is not significant, and else 0."""


class ResultScene:
    """A map or a table. ``profiler``, if given, reads the heights behind what is clicked."""

    def __init__(self, frames: Frames, variable: str | None, profiler: Profiler | None) -> None:
        self._frames, self._profiler = frames, profiler
        self._at: Any = functools.lru_cache(2)(frames.at)
        self._layer = functools.lru_cache(4)(self._made)
        self.times, data = common.time_names(frames.times), self._at(0)
        common.third_dimension(array := maps.default_of(data, None))
        self._menu, self.title = _menu(data), common.source_of(data)
        self.choices = list(self._menu)
        self.first = self._first(data, variable)
        self._pixels = pixels_of(array) if array.size else None
        self.metres = self._pixels.metres if self._pixels else 1.0
        if isinstance(self._pixels, Zones):  # `extent` holds their outlines, so they need no room
            self.metres /= 20
        self._lon, self._lat = self._pixels.centres() if self._pixels else np.empty((2, 0))

    def _first(self, data: xr.Dataset, variable: str | None) -> str:
        """Return what `map` shows; where that needs a layer to be chosen, the middle one."""
        if variable in self._menu:
            return str(variable)
        if variable not in (None, *data):
            _checks.choice("variable", variable, self.choices)
        array = maps.default_of(data, variable)
        own = [key for key, choice in self._menu.items() if choice.variable == array.name]
        if "quantile" in array.dims:
            return own[maps.nearest_median(array)]
        return own[len(own) // 2 if self._menu[own[0]].levels else 0]

    def _made(self, shown: Shown) -> _Layer:
        choice = self._menu[shown.choice]
        data = choice.cut(self._at(shown.step))
        if choice.is_total:
            label = common.label_of(array := maps.total_of(data[choice.variable]))
        else:
            array, label = maps.surface(data, choice.variable)
        values = array.transpose("y", "x").to_numpy().astype(np.float64).ravel()
        if colours.states_of(array):
            values[values == 0] = np.nan
        flags = None if choice.shows_all else changes.insignificant(data, array)
        grey = None if flags is None else np.where(np.isnan(values), np.nan, flags)
        return _Layer(array, label, values, np.flatnonzero(np.isfinite(values + self._lon)), grey)

    def extent(self) -> tuple[Floats, Floats]:
        everywhere = np.flatnonzero(np.isfinite(self._lon))
        if self._pixels and (rings := self._pixels.outlines(everywhere)):
            lon, lat = np.concatenate(rings).T
            return lon, lat
        filled = self._layer(Shown(self.first)).filled
        if len(self.times) > 1 and self._frames.table is None:
            known = self._at_all_times(self.first).notnull().any("time")
            filled = np.intersect1d(np.flatnonzero(known.transpose("y", "x")), everywhere)
        elif len(self.times) > 1:
            filled = everywhere
        filled = filled if filled.size else everywhere
        return self._lon[filled], self._lat[filled]

    def _at_all_times(self, name: str) -> xr.DataArray:
        choice = self._menu[name]
        return common.where_observed(choice.cut(self._frames.whole), choice.variable)

    def legend(self, choice: str, style: dict[str, Any]) -> Legend:
        layer = self._layer(Shown(choice))
        if states := colours.states_of(layer.array):
            return Legend(layer.label, colours.of_mask({}), states[1:])
        values = layer.values[layer.filled]
        if len(self.times) > 1 and "z" not in self._frames.whole.dims:  # one scale for all times
            values = self._at_all_times(choice).to_numpy().astype(np.float64)
            values = values[np.isfinite(values)]
        if not values.size:
            return Legend(f"{layer.label}: no data", {})
        is_signed = changes.is_signed(layer.array, values)
        style, extend = colours.scale(values, style, is_signed=is_signed)
        return Legend(layer.label, style, extend=extend, has_grey=layer.grey is not None)

    def picture(self, shown: Shown, screen: Screen) -> Picture:
        layer, under = self._layer(shown), np.full(screen.shape, -1)
        if self._pixels is None:
            return Picture(np.full(screen.shape, np.nan))
        finest, coarsest = screen.metres
        are_zones = isinstance(self._pixels, Zones)
        if self.metres > finest or are_zones:
            under = self._pixels.under(*screen.lonlat())
        small = layer.filled[self._pixels.sizes(layer.filled) < LEAST_POINTS * coarsest]
        points = screen.points(self._lon[small], self._lat[small])
        values, grey = (
            None if own is None else _image(own, under, points, own[small])
            for own in (layer.values, layer.grey)
        )
        assert values is not None
        borders = None
        if are_zones:
            is_large = self._pixels.sizes(under.ravel()) >= 2 * LEAST_POINTS * coarsest
            borders = _borders(np.where(is_large.reshape(under.shape), under, -1))
        return Picture(values, None if grey is None else grey > 0.5, borders)

    def find(self, shown: Shown, place: Point, screen: Screen) -> int | None:
        """Return the pixel under a click, or that of the dot which was aimed at."""
        if self._pixels is None:
            return None
        layer = self._layer(shown)
        pixel = int(self._pixels.under(np.array(place[:1]), np.array(place[1:]))[0])
        small = layer.filled[self._pixels.sizes(layer.filled) < 2 * LEAST_POINTS * screen.metres[1]]
        if small.size and (pixel < 0 or np.isnan(layer.values[pixel])):
            u, v = screen.plane.forward(*place)
            us, vs = screen.plane.forward(self._lon[small], self._lat[small], float(u))
            if (distances := np.hypot(us - u, vs - v)).min() <= CLICK_RADIUS * screen.step:
                return int(small[distances.argmin()])
        return pixel if pixel >= 0 else None

    def _cell_id(self, pixel: xr.Dataset, place: Point) -> str | None:
        assert self._pixels is not None
        is_cell = isinstance(self._pixels, NativePixels) or self._frames.table is not None
        if not is_cell or self._pixels.is_resampled or {SHAPE, RADIUS} & set(pixel.coords):
            return None
        grid = pixel["healpix"].attrs
        word = morton.from_lonlat(*place, int(grid["cell_order"]), latitude=grid["latitude"])
        return str(morton.to_decimal(word))

    def _described(self, at: int, pixel: xr.Dataset, shown: Shown) -> Pick:
        """Return the pixel's name and values; for a table, with its row's other columns."""
        assert self._pixels is not None
        place, values = (float(self._lon[at]), float(self._lat[at])), texts_of(pixel)
        cell, row = self._cell_id(pixel, place), self._frames.row(at, shown.step)
        heading = (
            f"Cell {cell}"
            if cell
            else f"Pixel of {value_text(round(self.metres, 2), {'units': 'm'}, False)}"
        )
        if (table := self._frames.table) is None:
            first = {"id": cell} if cell else {name: pixel[name].item() for name in ("y", "x")}
            first |= {"lon": place[0], "lat": place[1]}
            first |= {"time": self._frames.times[shown.step]} if self.times else {}
            row = pd.Series(first | numbers_of(pixel), dtype=object)
        else:
            label = table.index[int(pixel["y"].item())]
            if SHAPE in pixel.coords:
                heading = f"Polygon {label}"
            elif RADIUS in pixel.coords:
                heading = f"Circle {label}, radius {pixel[RADIUS].item():g} m"
            elif "id" not in pixel.coords:
                heading = f"Point {label}, in cell {cell}"
            values = with_own_columns(table, int(pixel["y"].item()), values)
        metres = float(self._pixels.sizes(np.array([at]))[0])
        return Pick(
            place, metres, row, heading, values, outlines=self._pixels.outlines(np.array([at]))
        )

    def pick(self, at: int, shown: Shown) -> Pick:
        assert self._pixels is not None
        data, choice = self._at(shown.step), self._menu[shown.choice]
        row, column = divmod(at, data.sizes["x"])
        pixel = data.isel(y=[row], x=[column]).compute()
        pick = self._described(at, pixel, shown)
        if len(self.times) > 1 and "z" not in data[choice.variable].dims:
            pick.history = choice.cut(self._frames.history(at)), choice.variable
        masks = [pixel[name].item() for name in pixel if str(name).startswith("mask")]
        known = [own for own in pixel.values() if own.dtype.kind == "f" and own.notnull().any()]
        if not (max(masks) >= 2 if masks else known or common.cubes_in(pixel)):
            return pick
        cell: Any = with_profiles(pixel.isel(y=0, x=0))
        if common.cubes_in(pixel):
            pick.profile = cell
            return pick
        marks = {name: cell[name] for name in ("top", "ground") if name in cell}
        pick.marks = {
            n: float(own)
            for n, own in marks.items()
            if own.notnull() and not changes.is_change(own)
        }
        if self._profiler is not None:
            pick.profile, pick.caption, pick.note = self._profiler(self._pixels, at, cell)
        if pick.profile is None:
            own = [cell[n] for n in ("rh", "height", "pavd") if n in cell and cell[n].size > 1]
            if own:
                pick.profile, pick.marks = own[0], {}
        return pick
