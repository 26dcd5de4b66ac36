"""Heights along the shortest line between two places, or along a track."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafcube import _checks
from leafcube.plot import changes, colours
from leafcube.plot import common as common
from leafcube.plot.frames import gridded
from leafcube.plot.lines import Line, Steps, normals_at
from leafcube.plot.pixels import Floats, Pixels, Point, checked_point, pixels_of
from leafcube.plot.tracks import track_among

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KILOMETRES_FROM = 5000
CANOPY = {"top": "#1b7837", "ground": "#8c510a"}


def _means(array: xr.DataArray, grid: Pixels, line: Steps) -> Floats:
    """Return (stretches, layers): the mean over the pixels that have data, or NaN."""
    layers = array.size // (array.sizes["y"] * array.sizes["x"])
    sums, counts = np.zeros((2, line.edges.size - 1, layers))
    if line.pixels.size:
        values = grid.take(array, line.pixels).reshape(-1, layers)
        known = np.isfinite(values)
        if "z" in array.dims:
            known = np.broadcast_to(np.nan_to_num(values).any(axis=1, keepdims=True), values.shape)
        np.add.at(sums, line.steps, np.where(known, np.nan_to_num(values), 0))
        np.add.at(counts, line.steps, known)
    return np.asarray(np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0))


def _draw_curtain(
    ax: Any, edges: Floats, heights: Floats, weights: Floats, style: Any, *, is_change: bool
) -> Any:
    weights, heights = common.occupied(np.nan_to_num(weights), heights)
    filled = weights != 0
    if is_change:
        style = colours.scale(weights[filled], style, is_signed=True)[0]
    elif style.get("norm") is None:
        style = {"vmin": 0, "vmax": np.percentile(weights[filled], 98, method="higher")} | style
    style = {"cmap": "viridis_r", "rasterized": True} | style
    mesh = ax.pcolormesh(edges, heights, np.where(filled, weights, np.nan).T, **style)
    mesh.sticky_edges.y.clear()  # so that the heights get a margin
    return mesh


def _draw_lines(
    ax: Any, edges: Floats, arrays: list[xr.DataArray], means: list[Floats], style: Any
) -> None:
    x, lines, names = np.repeat(edges, 2)[1:-1], [], []
    is_canopy = (
        "time" not in arrays[0].dims
        and [array.name for array in arrays] == list(CANOPY)
        and not changes.is_change(arrays[0])
    )
    if is_canopy:
        top, ground = (np.repeat(values[:, 0], 2) for values in means)
        ax.fill_between(x, ground, top, color="#d9f0d3", linewidth=0)
    for array, values in zip(arrays, means, strict=True):
        own = {"color": CANOPY[str(array.name)]} if is_canopy else {}
        lines += ax.plot(x, np.repeat(values, 2, axis=0), **own | style)
        if third := common.third_dimension(array):
            levels = array[third].to_numpy()
            own_names = common.time_names(levels) if third == "time" else levels
            names += [f"{array.name if third == 'time' else third} {level}" for level in own_names]
        else:
            names.append(str(array.name))
    if len(lines) > 1:
        order = slice(None, None, 1 if is_canopy else -1)  # the highest first, as they are drawn
        common.add_legend(ax, lines[order], names[order])


def _track(
    first: xr.DataArray, through: Point | None, width: float | None
) -> tuple[Point, Point, Steps] | None:
    """Return the ends and the stretches of a track among the pixels with data, if there are any."""
    if not first.size:
        return None
    has_data = abs(first) > 0 if "z" in first.dims else first.notnull()
    has_data = has_data.any(set(has_data.dims) - {"y", "x"})
    lon, lat = (grid := pixels_of(first)).centres()
    filled = np.flatnonzero(has_data.transpose("y", "x").to_numpy().ravel() & np.isfinite(lon))
    if not filled.size:
        return None
    normals = normals_at(lon[filled], lat[filled])
    on = track_among(normals, grid.metres, through, width)
    start, end = sorted(
        ((float(lon[i]), float(lat[i])) for i in filled[on[[0, -1]]]), key=lambda place: place[::-1]
    )
    if start == end:
        return start, end, Steps(np.array([0, grid.metres]), np.zeros_like(on), filled[on])
    return start, end, Line(start, end).through(grid, filled[on], normals[on])


def _lines_of(data: common.Result) -> common.Data:
    """Keep a map's times, which are drawn as a line each."""
    has_axis = isinstance(data, xr.Dataset | xr.DataArray) and "time" in data.dims
    return changes.recognised(data) if has_axis else gridded(data)


def transect(
    data: common.Result,
    start: Point | None = None,
    end: Point | None = None,
    variable: str | None = None,
    *,
    through: Point | None = None,
    width: float | None = None,
    ax: "Axes | None" = None,
    title: str | None = None,
    colorbar: bool = True,
    **style: Any,
) -> "Axes":
    """Draw a section along a track, or the shortest line between two places; return its axes.

    Weights along z are drawn as a curtain, and anything else as lines. Distance is measured on the
    WGS84 ellipsoid, in metres, or in kilometres from 5 km on. A line that meets no data warns.

    Parameters
    ----------
    data
        As for `map`.
    start, end
        (longitude, latitude) in degrees. Without them, a track of cells with data is followed from
        its southern end, through bends and gaps: the fullest that is found.
    variable
        Which of a Dataset's. By default the canopy's top and ground, every quantile, or the first
        cube.
    through
        In place of ``start`` and ``end``: follow the track that passes nearest to this place.
    width
        Show the mean of the cells with data in a swath of this many metres, which suits sparse
        tracks. By default, each cell that the line crosses is shown as it is, and a track is
        three cells wide.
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
    line = None
    if start is not None or end is not None:
        if through is not None:
            raise ValueError("give either start and end, or through")
        start, end = checked_point("start", start), checked_point("end", end)
        line = Line(start, end)
    through = None if through is None else checked_point("through", through)
    width = None if width is None else _checks.positive("width", width)
    data = _lines_of(data)
    arrays = common.chosen(data, variable, list(CANOPY), ["height"], ["canopy_height"])
    first = arrays[0]
    is_curtain = common.third_dimension(first) == "z"
    arrays = [first] if is_curtain else arrays
    steps, means = None, []
    if line is None and (track := _track(first, through, width)):
        start, end, steps = track
    if first.size:
        grid = pixels_of(first)
        if line is not None:
            steps = line.crossing(grid) if width is None else line.swath(grid, width)
        means = [_means(array, grid, steps) for array in arrays] if steps else []
        if means and not any(np.isfinite(values).any() for values in means):
            grid.warn_missed(f"from {start} to {end}")
            means = []
    edges = steps.edges if steps else np.array([0, line.length if line else 1])

    axes = common.new_axes((9, 3.5)) if ax is None else ax
    unit, edges = ("km", edges / 1000) if edges[-1] >= _KILOMETRES_FROM else ("m", edges)
    if not means:
        common.say_no_data(axes)
    elif is_curtain:
        heights = common.bin_edges(data)
        mesh = _draw_curtain(
            axes, edges, heights, means[0], style, is_change=changes.is_change(first)
        )
        if colorbar:
            is_low, is_high = (
                mesh.norm.vmin > mesh.get_array().min(),
                np.nanmax(means[0]) > mesh.norm.vmax,
            )
            extend = ("neither", "min", "max", "both")[is_low + 2 * is_high]
            common.add_colorbar(axes, mesh, common.label_of(first), extend=extend)
    else:
        _draw_lines(axes, edges, arrays, means, style)
    axes.set_xlim(0, edges[-1])
    if title is None and start and end:
        title = f"{common.place_name(*start)} to {common.place_name(*end)}"
    name = ("Change" if changes.is_change(first) else "Height") if len(arrays) > 1 else None
    height = common.label_of(first["z"] if is_curtain else first, name)
    common.write_labels(axes, title, f"Distance ({unit})", height)
    return axes
