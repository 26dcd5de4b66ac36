"""What the interactive map shows of a result: a picture for any screen, and a pixel's values."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube import morton
from leafcube.cells import cell_size
from leafcube.plot import common as common
from leafcube.plot import maps
from leafcube.plot.pixels import Floats, Point, ProjectedPixels, pixels_of
from leafcube.plot.profiles import with_profiles
from leafcube.plot.screen import Screen
from leafcube.writers.maps import flattened

if TYPE_CHECKING:
    from leafcube.hive import Hive

LEAST_POINTS = 4
"""A cell that is narrower on the screen is drawn larger than it is."""
CLICK_RADIUS = 8
_DOT_RADIUS = 2


@dataclass(frozen=True)
class Legend:
    label: str
    style: dict[str, Any]
    """Matplotlib's ``cmap``, and ``norm`` or ``vmin`` and ``vmax``."""
    states: list[str] = field(default_factory=list)
    """The names of the values 1, 2 and so on, if they are no quantity."""
    extend: str = "neither"


@dataclass(frozen=True)
class Pick:
    """The cell or pixel that was clicked."""

    place: Point
    values: list[tuple[str, str]]
    profile: common.Data | None = None
    marks: dict[str, float] = field(default_factory=dict)
    """Heights to rule across the profile."""


class Scene(Protocol):
    title: str
    choices: list[str]
    """What may be shown, the default first."""
    metres: float

    def extent(self) -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes that the first view must hold."""

    def legend(self, choice: str, style: dict[str, Any]) -> Legend: ...

    def picture(self, choice: str, screen: Screen) -> Floats:
        """Return a value for each point of the screen; NaN is blank."""

    def pick(self, choice: str, place: Point, screen: Screen) -> Pick | None: ...


def _spread(image: NDArray[Any]) -> NDArray[Any]:
    """Return the sum over a square round each point."""
    for _ in range(2):
        padded = np.pad(image, ((_DOT_RADIUS, _DOT_RADIUS), (0, 0)))
        image = np.add.reduce([padded[at : at + len(image)] for at in range(2 * _DOT_RADIUS + 1)]).T
    return image


def _text(value: float, attrs: dict[Any, Any]) -> str:
    if value != value:
        return "no value"
    if 0 <= value < len(states := str(attrs.get("flag_meanings", "")).split()):
        return states[int(value)].replace("_", " ")
    unit = common.unit_of(attrs).removeprefix("count")
    number = f"{value:,.0f}" if value % 1 == 0 else f"{value:,.2f}"
    return f"{value:.3g} {unit}".strip() if 0 < abs(value) < 1 else f"{number} {unit}".strip()


def values_of(pixel: xr.Dataset) -> list[tuple[str, str]]:
    """Return the name and the value of each variable of a result of one pixel."""
    totals = pixel.assign({name: pixel[name].sum("z") for name in common.cubes_in(pixel)})
    layers = flattened(totals.drop_dims("layer", errors="ignore"))
    return [
        (str(name), _text(float(layers[name].item()), layers[name].attrs))
        for name in layers
        if not re.fullmatch(r"pavd_[\d.]+(_sd)?|pavd_sd_[\d.]+", str(name))
    ]


def heights_in(hive: "Hive", fields: str | list[str], **area: Any) -> xr.DataArray:
    """Return the weight by height in a small area."""
    cube = hive.cube(fields, **area)
    if cube.attrs["weights"] == "flux":  # its samples would make false peaks in whole bins
        cube = hive.cube(fields, **area, binning="cdf")
    return cube["weight"].sum(("y", "x"), keep_attrs=True)


@dataclass(frozen=True)
class _Layer:
    array: xr.DataArray
    label: str
    values: Floats
    filled: Any
    """The pixels that have a value and a place."""


class ResultScene:
    """A Dataset. ``hive``, if given, is asked for the profile of a pixel that is clicked."""

    def __init__(self, data: xr.Dataset, variable: str | None, hive: "Hive | None") -> None:
        self._data, self._hive, self.title = data, hive, common.source_of(data)
        self._makers: dict[str, Callable[[], tuple[xr.DataArray, str]]] = {}
        for name in common.cubes_in(data):
            self._makers[name] = functools.partial(maps.surface, data, name)
            self._makers[f"{name} (total)"] = functools.partial(self._total, name)
        flat = flattened(data.drop_dims("z", errors="ignore"))
        self._makers |= {str(n): functools.partial(maps.surface, flat, str(n)) for n in flat}
        self.choices = list(self._makers)
        first = self._first(variable)
        self.choices.insert(0, self.choices.pop(self.choices.index(first)))
        self._layer = functools.lru_cache(4)(self._made)
        array = next(iter(data.values()))
        self._pixels = pixels_of(array) if array.size else None
        self.metres = self._pixels.metres if self._pixels else 1.0
        self._lon, self._lat = self._pixels.centres() if self._pixels else np.empty((2, 0))
        if hive is not None and "field" not in data.attrs:
            raise ValueError("hive= needs a result whose attribute 'field' names what to read")

    def _first(self, variable: str | None) -> str:
        if variable in self._makers:
            return str(variable)
        array = maps.default_of(self._data, variable)
        if common.third_dimension(array) in (None, "z"):
            return str(array.name)
        layers = list(map(str, flattened(array.to_dataset())))
        return layers[len(layers) // 2]

    def _total(self, name: str) -> tuple[xr.DataArray, str]:
        total = self._data[name].sum("z", keep_attrs=True)
        return total.where(total > 0), common.label_of(total, "Total weight")

    def _made(self, choice: str) -> _Layer:
        array, label = self._makers[choice]()
        values = array.transpose("y", "x").to_numpy().astype(np.float64).ravel()
        if maps.states_of(array):
            values[values == 0] = np.nan
        return _Layer(array, label, values, np.flatnonzero(np.isfinite(values + self._lon)))

    def extent(self) -> tuple[Floats, Floats]:
        filled = self._layer(self.choices[0]).filled
        filled = filled if filled.size else np.isfinite(self._lon)
        return self._lon[filled], self._lat[filled]

    def legend(self, choice: str, style: dict[str, Any]) -> Legend:
        layer = self._layer(choice)
        if states := maps.states_of(layer.array):
            return Legend(layer.label, maps.mask_colours({}), states[1:])
        if not layer.filled.size:
            return Legend(f"{layer.label}: no data", {})
        style, extend = maps.colours(layer.values[layer.filled], style)
        return Legend(layer.label, style, extend=extend)

    def picture(self, choice: str, screen: Screen) -> Floats:
        layer, image = self._layer(choice), np.full(screen.shape, np.nan)
        finest, coarsest = screen.metres
        if self._pixels is not None and self.metres > finest:
            pixels = self._pixels.under(*screen.lonlat())
            image = np.where(pixels >= 0, layer.values[pixels], np.nan)
        if self.metres < LEAST_POINTS * coarsest:
            points = screen.points(self._lon[layer.filled], self._lat[layer.filled]) + 1
            counts, sums = (
                np.bincount(points, weights, image.size + 1)[1:].reshape(image.shape)
                for weights in (None, layer.values[layer.filled])
            )
            np.divide(sums, counts, out=image, where=np.isnan(image) & (counts > 0))
            # Only cells in the open grow into dots, so that a gap in dense data stays a gap.
            known = np.isfinite(image)
            is_open = 2 * _spread(known.astype(np.int64)) < (2 * _DOT_RADIUS + 1) ** 2
            around = _spread(counts * is_open)
            np.divide(_spread(sums * is_open), around, out=image, where=~known & (around > 0))
        return image

    def _pixel_at(self, layer: _Layer, place: Point, screen: Screen) -> int:
        """Return the pixel under a click, or that of the dot which was aimed at, or -1."""
        if self._pixels is None:
            return -1
        pixel = int(self._pixels.under(np.array(place[:1]), np.array(place[1:]))[0])
        is_small = self.metres < 2 * LEAST_POINTS * screen.metres[1]
        if is_small and layer.filled.size and (pixel < 0 or np.isnan(layer.values[pixel])):
            u, v = screen.plane.forward(*place)
            us, vs = screen.plane.forward(
                self._lon[layer.filled], self._lat[layer.filled], float(u)
            )
            if (distances := np.hypot(us - u, vs - v)).min() <= CLICK_RADIUS * screen.step:
                return int(layer.filled[distances.argmin()])
        return pixel

    def _from_hive(self, hive: "Hive", pixel: int, place: Point) -> xr.DataArray:
        order = int(self._data.attrs.get("cell_order", hive.cell_order))
        area: dict[str, Any] = {"ids": [morton.from_lonlat(*place, order, latitude=hive.latitude)]}
        if isinstance(self._pixels, ProjectedPixels) and self.metres > 2 * cell_size(order):
            ring = self._pixels.outline(pixel).tolist()
            area = {"geometry": {"type": "Polygon", "coordinates": [ring]}}
        hive = hive.select(order=min(order, hive.cell_order))
        return heights_in(hive, self._data.attrs["field"].split(", "), **area)

    def pick(self, choice: str, place: Point, screen: Screen) -> Pick | None:
        if (at := self._pixel_at(self._layer(choice), place, screen)) < 0:
            return None
        row, column = divmod(at, self._data.sizes["x"])
        pixel = self._data.isel(y=[row], x=[column]).compute()
        place, values = (float(self._lon[at]), float(self._lat[at])), values_of(pixel)
        if "id" in pixel.coords:
            values.insert(0, ("id", str(pixel["id"].item())))
        if "mask" in pixel and all(pixel[n].item() < 2 for n in pixel if str(n).startswith("mask")):
            return Pick(place, values)
        cell = with_profiles(pixel.isel(y=0, x=0))
        marks = {name: float(cell[name]) for name in ("top", "ground") if name in cell}
        marks = {name: height for name, height in marks.items() if np.isfinite(height)}
        if common.cubes_in(pixel):
            return Pick(place, values, cell)
        if self._hive is not None:
            return Pick(place, values, self._from_hive(self._hive, at, place), marks)
        own = [cell[n] for n in ("rh", "height", "pavd") if n in cell and cell[n].size > 1]
        return Pick(place, values, own[0]) if own else Pick(place, values, None, marks)
