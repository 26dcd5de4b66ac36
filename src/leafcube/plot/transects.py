"""Heights along the shortest line between two places."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from leafcube import _checks
from leafcube.plot import common as common
from leafcube.plot.pixels import (
    ECCENTRICITY_SQUARED,
    EQUATORIAL_RADIUS,
    Floats,
    Indices,
    Pixels,
    Point,
    checked_point,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STATIONS_PER_PIXEL = 8
_MOST_STATIONS = 2**20
_MOST_SWATH_STEPS = 400
_KILOMETRES_FROM = 5000
_CANOPY = {"top": "#1b7837", "ground": "#8c510a"}


def _normals(lon: Any, lat: Any) -> Floats:
    east, north = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


class _Steps(NamedTuple):
    """Stretches of a line, and pairs of a stretch and a pixel that counts in it."""

    edges: Floats
    steps: Indices
    pixels: Indices


class _Line:
    """A great circle's arc, measured on the WGS84 ellipsoid."""

    def __init__(self, start: Point, end: Point) -> None:
        self._start, last = _normals(*start), _normals(*end)
        pole = np.cross(self._start, last)
        if (sine := float(np.linalg.norm(pole))) < 1e-12:
            raise ValueError(f"no one line is the shortest from start {start} to end {end}")
        self._pole, self._angle = pole / sine, math.atan2(sine, self._start @ last)
        self._ahead = np.cross(self._pole, self._start)
        self._angles = np.linspace(0, self._angle, 2049)
        normals = self._at(self._angles)
        radii = EQUATORIAL_RADIUS / np.sqrt(1 - ECCENTRICITY_SQUARED * normals[:, 2:] ** 2)
        places = normals * radii * (1, 1, 1 - ECCENTRICITY_SQUARED)
        self._metres = np.r_[0, np.linalg.norm(np.diff(places, axis=0), axis=1).cumsum()]
        self.length = float(self._metres[-1])

    def _at(self, angles: Floats) -> Floats:
        return np.outer(np.cos(angles), self._start) + np.outer(np.sin(angles), self._ahead)

    def crossing(self, grid: Pixels) -> _Steps:
        """Return a stretch for each pixel that the line crosses."""
        count = min(int(self.length / grid.metres * _STATIONS_PER_PIXEL) + 64, _MOST_STATIONS)
        edges = np.linspace(0, self.length, count + 1)
        x, y, z = self._at(np.interp((edges[1:] + edges[:-1]) / 2, self._metres, self._angles)).T
        pixels = grid.under(np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y))))
        firsts = np.flatnonzero(np.diff(pixels, prepend=-2))
        steps = np.flatnonzero(pixels[firsts] >= 0)
        return _Steps(np.r_[edges[firsts], self.length], steps, pixels[firsts][steps])

    def swath(self, grid: Pixels, width: float) -> _Steps:
        """Return even stretches, with the pixels whose centres are within half ``width``."""
        normals = _normals(*grid.centres())
        near = np.flatnonzero(np.abs(normals @ self._pole) * EQUATORIAL_RADIUS <= width / 2)
        angles = np.arctan2(normals[near] @ self._ahead, normals[near] @ self._start)
        between = (angles >= 0) & (angles < self._angle)
        count = min(math.ceil(self.length / grid.metres), _MOST_SWATH_STEPS)
        edges = np.linspace(0, self.length, count + 1)
        along = np.interp(angles[between], self._angles, self._metres)
        return _Steps(edges, edges[:-1].searchsorted(along, "right") - 1, near[between])


def _means(array: xr.DataArray, grid: Pixels, line: _Steps) -> Floats:
    """Return (stretches, layers): the mean over the pixels that have data, or NaN."""
    layers = array.size // (array.sizes["y"] * array.sizes["x"])
    sums, counts = np.zeros((2, line.edges.size - 1, layers))
    if line.pixels.size:
        values = grid.take(array, line.pixels).reshape(-1, layers)
        known = np.isfinite(values)
        if "z" in array.dims:
            known = np.broadcast_to((values > 0).any(axis=1, keepdims=True), values.shape)
        np.add.at(sums, line.steps, np.where(known, np.nan_to_num(values), 0))
        np.add.at(counts, line.steps, known)
    return np.asarray(np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0))


def _draw_curtain(ax: Any, edges: Floats, heights: Floats, weights: Floats, style: Any) -> Any:
    weights, heights = common.occupied(weights, heights)
    filled = weights > 0
    if style.get("norm") is None:
        style = {"vmin": 0, "vmax": np.percentile(weights[filled], 98, method="higher")} | style
    style = {"cmap": "viridis_r", "rasterized": True} | style
    mesh = ax.pcolormesh(edges, heights, np.where(filled, weights, np.nan).T, **style)
    mesh.sticky_edges.y.clear()  # so that the heights get a margin
    return mesh


def _draw_lines(
    ax: Any, edges: Floats, arrays: list[xr.DataArray], means: list[Floats], style: Any
) -> None:
    x, lines, names = np.repeat(edges, 2)[1:-1], [], []
    is_canopy = [array.name for array in arrays] == list(_CANOPY)
    if is_canopy:
        top, ground = (np.repeat(values[:, 0], 2) for values in means)
        ax.fill_between(x, ground, top, color="#d9f0d3", linewidth=0)
    for array, values in zip(arrays, means, strict=True):
        own = {"color": _CANOPY[str(array.name)]} if is_canopy else {}
        lines += ax.plot(x, np.repeat(values, 2, axis=0), **own | style)
        if third := common.third_dimension(array):
            names += [f"{third} {level}" for level in array[third].to_numpy()]
        else:
            names.append(str(array.name))
    if len(lines) > 1:
        order = slice(None, None, 1 if is_canopy else -1)  # the highest first, as they are drawn
        common.add_legend(ax, lines[order], names[order])


def transect(
    data: common.Data,
    start: Point,
    end: Point,
    variable: str | None = None,
    *,
    width: float | None = None,
    ax: "Axes | None" = None,
    title: str | None = None,
    colorbar: bool = True,
    **style: Any,
) -> "Axes":
    """Draw a section along the shortest line between two places, and return its axes.

    Weights along z are drawn as a curtain, and anything else as lines. Distance is measured on the
    WGS84 ellipsoid, in metres, or in kilometres from 5 km on. A line that meets no data warns.

    Parameters
    ----------
    data
        A result of `Hive.cube`, `Hive.quantiles`, `Hive.canopy` or `pair`, or one of its variables.
    start, end
        (longitude, latitude) in degrees.
    variable
        Which of a Dataset's. By default the canopy's top and ground, every quantile, or the first
        cube.
    width
        Show the mean of the cells with data in a swath of this many metres, which suits sparse
        tracks. By default, each cell that the line crosses is shown as it is.
    ax, title, colorbar
        As for `map`. The title is by default the two places.
    **style
        For Matplotlib's ``pcolormesh`` or, where lines are drawn, its ``plot``.

    Raises
    ------
    ValueError, TypeError
        A place that is no (longitude, latitude), the same place twice, or an unknown ``variable``.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("row", [-76.5600, -76.5597, -76.5594], [38.89] * 3, [2.2, 9.4, 17.0])
    >>> cube = lc.open_hive("row").cube("h_tdigest")
    >>> ax = lc.plot.transect(cube, (-76.561, 38.89), (-76.559, 38.89))
    >>> ax.get_xlabel(), round(ax.get_xlim()[1])
    ('Distance (m)', 174)
    """
    start, end = checked_point("start", start), checked_point("end", end)
    line = _Line(start, end)
    width = None if width is None else _checks.positive("width", width)
    arrays = common.chosen(data, variable, list(_CANOPY), ["height"])
    first = arrays[0]
    is_curtain = common.third_dimension(first) == "z"
    arrays = [first] if is_curtain else arrays
    means, edges = [], np.array([0, line.length])
    if first.size:
        grid = Pixels(first)
        steps = line.crossing(grid) if width is None else line.swath(grid, width)
        means, edges = [_means(array, grid, steps) for array in arrays], steps.edges
        if not any(np.isfinite(values).any() for values in means):
            grid.warn_missed(f"from {start} to {end}")
            means = []

    axes = common.new_axes((9, 3.5)) if ax is None else ax
    unit, edges = ("km", edges / 1000) if line.length >= _KILOMETRES_FROM else ("m", edges)
    if not means:
        common.say_no_data(axes)
    elif is_curtain:
        heights = common.bin_edges(data)
        mesh = _draw_curtain(axes, edges, heights, means[0], style)
        if colorbar:
            extend = "max" if np.nanmax(means[0]) > mesh.norm.vmax else "neither"
            common.add_colorbar(axes, mesh, common.label_of(first), extend=extend)
    else:
        _draw_lines(axes, edges, arrays, means, style)
    axes.set_xlim(0, edges[-1])
    if title is None:
        title = f"{common.place_name(*start)} to {common.place_name(*end)}"
    name = "Height" if len(arrays) > 1 else None
    height = common.label_of(first["z"] if is_curtain else first, name)
    common.write_labels(axes, title, f"Distance ({unit})", height)
    return axes
