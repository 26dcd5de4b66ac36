"""A variable on true coordinates.

The native grid is sheared, skips empty stretches and turns at base cells, so it is not drawn as a
mesh. Each point of a north-up image takes the value of the cell that holds it.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube.analysis.measures import ABSOLUTE, ROLE
from leafcube.plot import changes, colours
from leafcube.plot import common as common
from leafcube.plot.frames import gridded
from leafcube.plot.pixels import Floats, Indices
from leafcube.plot.views import DEGREE_LABELS, Extent, View, view_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FINEST, _OVERVIEW = 1200, 400
"""Points along the image's longer side: at most, and where they each stand for several cells."""
_FEW_POINTS = 3000
"""An overview with fewer points filled is drawn as dots, or it would look blank."""
_LEAST_OUTLINED = 1 / 200
_MOST_ELONGATED = 2.5
_BINS_AT_ONCE = 2**22


def _median_heights(weights: NDArray[Any], heights: Floats) -> Floats:
    medians = np.full(weights.shape[:-1], np.nan)
    rows = _BINS_AT_ONCE // max(weights[:1].size, 1) + 1
    for top in range(0, len(weights) if weights.size else 0, rows):
        band = weights[top : top + rows]
        filled = (band > 0).any(axis=-1)
        running = np.nancumsum(band[filled], axis=-1, dtype=np.float64)
        medians[top : top + rows][filled] = heights[(running >= running[:, -1:] / 2).argmax(axis=1)]
    return medians


def default_of(data: common.Data, variable: str | None) -> xr.DataArray:
    """Return ``variable``, or else what a map shows of this kind of result."""
    groups = [[name] for name in ("canopy_height", "height", "trend", "dh", "mean")]
    if isinstance(data, xr.Dataset):
        cubes, least = common.cubes_in(data), len({"y", "x"} & set(data.dims))
        flat = [str(name) for name, array in data.items() if array.ndim == least and name != "mask"]
        groups += [["mask"] * (len(cubes) > 1), cubes, flat[:1]]
    return common.chosen(data, variable, *groups)[0]


def nearest_median(array: xr.DataArray) -> int:
    return int(np.abs(array["quantile"].to_numpy() - 0.5).argmin())


def total_of(cube: xr.DataArray) -> xr.DataArray:
    """Return the sum over the height bins; NaN where they are all empty."""
    name = "change in total weight" if changes.is_change(cube) else "total weight"
    return cube.sum("z", keep_attrs=True).where(cube.any("z")).assign_attrs(long_name=name)


def surface(data: common.Data, variable: str | None) -> tuple[xr.DataArray, str]:
    """Return the (y, x) variable to draw, and its label."""
    array = default_of(data, variable)
    third = common.third_dimension(array)
    if third == "z" and changes.is_change(array):
        return (total := total_of(array)), common.label_of(total)
    if third == "z":
        medians = xr.apply_ufunc(
            _median_heights,
            array.transpose("y", "x", "z"),
            kwargs={"heights": array["z"].to_numpy()},
            input_core_dims=[["z"]],
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"allow_rechunk": True},
            keep_attrs=True,  # or the coordinates lose theirs
        )
        height = common.label_of(array["z"])
        medians = medians.drop_attrs(deep=False).assign_attrs({ROLE: ABSOLUTE})
        return medians, f"Median {height[:1].lower()}{height[1:]}"
    if third is not None and array.sizes[third] == 1:
        array = array.squeeze(third)
    elif third == "quantile" and variable is None and isinstance(data, xr.Dataset):
        array = array.isel(quantile=nearest_median(array))
    elif third is not None:
        raise ValueError(
            f"a map shows one {third}, and {array.name or 'data'} has {array.sizes[third]}: "
            f"choose one, as in .sel({third}={array[third][-1].item()!r})"
        )
    name = common.name_of(array)
    for level in ("quantile", "percentile", "layer"):
        if level in array.coords:
            name += f", {level}" * (not name.endswith(level)) + f" {array[level].item():g}"
    name += f", {array['lane'].item()}" if "lane" in array.coords else ""
    return array, common.label_of(array, name)


def _image(view: View, values: Floats, filled: Indices, extent: Extent) -> tuple[Floats, bool]:
    """Return the picture, bottom row first, and whether it is an overview of smaller pixels."""
    left, right, bottom, top = extent
    across = np.array([(top - bottom) / view.size[1], (right - left) / view.size[0]])
    least_points = 5 if filled.size < _FEW_POINTS else 2  # a lone cell needs more to be seen
    is_overview = bool(across.max() * least_points > _FINEST)
    zoom = (_OVERVIEW if is_overview else _FINEST) / across.max()
    rows, columns = np.maximum(across * (1 if view.is_aligned and zoom > 1 else zoom), 1).round()
    shape = int(rows), int(columns)
    x = left + (np.arange(shape[1]) + 0.5) * (right - left) / columns
    y = bottom + (np.arange(shape[0]) + 0.5) * (top - bottom) / rows
    pixels = view.pixel_at(x[None, :], y[:, None])
    image = np.where(pixels >= 0, values[pixels], np.nan)
    if is_overview:
        row = ((view.y - bottom) / (top - bottom) * rows).astype(np.int64)
        points = row * shape[1] + ((view.x - left) / (right - left) * columns).astype(np.int64)
        counts = np.bincount(points, minlength=image.size).reshape(shape)
        sums = np.bincount(points, values[filled], image.size).reshape(shape)
        np.divide(sums, counts, out=image, where=counts > 0)
    return image, is_overview


def _limits(extent: Extent, aspect: float, margin: float) -> Extent:
    """Widen a sliver, such as one ground track, enough to carry its tick labels."""
    left, right, bottom, top = extent
    longest = max(right - left, (top - bottom) * aspect)
    spare = [
        max(longest / _MOST_ELONGATED - side, 0) / 2 + margin * longest
        for side in (right - left, (top - bottom) * aspect)
    ]
    return left - spare[0], right + spare[0], bottom - spare[1] / aspect, top + spare[1] / aspect


def _draw(ax: Any, view: View, values: Floats, filled: Indices, style: dict[str, Any]) -> Any:
    extent = left, right, bottom, top = view.extent
    image, is_overview = _image(view, values, filled, extent)
    rows, columns = np.nonzero(np.isfinite(image))
    if is_overview and rows.size < _FEW_POINTS:
        x = left + (columns + 0.5) / image.shape[1] * (right - left)
        y = bottom + (rows + 0.5) / image.shape[0] * (top - bottom)
        side = max(2, min(6, 60 / math.sqrt(rows.size)))
        drawn = ax.scatter(x, y, side**2, image[rows, columns], linewidths=0, **style)
    else:
        style = {"interpolation": "auto" if is_overview else "nearest"} | style
        drawn = ax.imshow(image, extent=extent, origin="lower", **style)
    left, right, bottom, top = _limits(
        extent, view.aspect, 0.03 * (is_overview or bool(view.outlines))
    )
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=view.aspect)
    is_narrow = right - left < 0.7 * (top - bottom) * view.aspect
    ax.locator_params(axis="x", nbins=2 if is_narrow else 4)
    ax.locator_params(axis="y", nbins=5)
    return drawn


def _draw_grey(ax: Any, view: View, flags: Floats, filled: Indices, alpha: float | None) -> None:
    """Cover the values that are flagged; in an overview, where most of a point's are."""
    from matplotlib.colors import ListedColormap, to_rgba_array

    grey = ListedColormap(to_rgba_array(["none", colours.GREY], alpha))
    _draw(ax, view, flags, filled, {"cmap": grey, "vmin": 0, "vmax": 1})
    colours.add_grey_key(ax)


def _draw_outlines(ax: Any, view: View) -> None:
    from matplotlib.collections import LineCollection

    left, right, bottom, top = view.extent
    least = np.array([right - left, top - bottom]) * _LEAST_OUTLINED
    rings = view.outlines
    if (np.array(view.size) < least).any():  # outlines would blacken the dots of small zones
        rings = [ring for ring in rings if (np.ptp(ring, axis=0) > least).all()]
    ax.add_collection(LineCollection(rings, colors="0.3", linewidths=0.5), autolim=False)


def map(
    data: common.Result,
    variable: str | None = None,
    *,
    ax: "Axes | None" = None,
    title: str | None = None,
    label: str | None = None,
    colorbar: bool = True,
    **style: Any,
) -> "Axes":
    """Draw a map that is true to shape, and return its axes.

    A native grid is drawn on longitude and latitude, which run on past 180 across the
    antimeridian, or in kilometres from a pole if it bends round one. A projected grid is drawn in
    its own coordinates. Where cells are too small to see, each point shows their mean.

    Parameters
    ----------
    data
        A Dataset from a `Hive` method or `pair`, any (y, x) variable made from one, or a table of
        cells, points, circles or polygons. Weights along z show their median height.
    variable
        Which of a Dataset's. By default the canopy height, the quantile nearest the median, a
        cube's weights, a pair's joint mask, or else the first.
    ax
        By default, a new figure's.
    title, label
        Plain text above the map, and beside the colour bar in place of the variable's name.
    colorbar
        Whether to add one.
    **style
        ``cmap``, ``vmin``, ``vmax``, ``norm`` or ``alpha``. By default the colours span the 1st to
        the 99th percentile. A change, ``dh`` and ``trend`` diverge from zero, and are grey where
        the interval beside them does not exclude it.

    Raises
    ------
    ValueError
        An unknown ``variable``, one with several layers or times, or data that has lost its
        coordinates.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("grove", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> ax = lc.plot.map(lc.open_hive("grove").canopy("h_tdigest"), title="A grove")
    >>> ax.get_xlabel()
    'Longitude (°E)'
    >>> ax.figure.savefig("grove.png")
    """
    array, own_label = surface(data := gridded(data), variable)
    values = array.transpose("y", "x").to_numpy().astype(np.float64).ravel()
    if states := colours.states_of(array):
        values[values == 0] = np.nan
    found = view_of(array, values)
    axes = common.new_axes((7, 5.5)) if ax is None else ax
    if found is None:
        common.write_labels(axes, title, *DEGREE_LABELS)
        common.say_no_data(axes)
        return axes

    view, filled = found
    if states:
        style, extend = colours.of_mask(style), "neither"
    else:
        is_signed = changes.is_signed(array, values[filled])
        style, extend = colours.scale(values[filled], style, is_signed=is_signed)
    drawn = _draw(axes, view, values, filled, style)
    if (flags := changes.insignificant(data, array)) is not None:
        _draw_grey(
            axes, view, np.where(np.isnan(values), np.nan, flags), filled, style.get("alpha")
        )
    if view.outlines:
        _draw_outlines(axes, view)
    view.decorate(axes, (*axes.get_xlim(), *axes.get_ylim()))
    common.write_labels(axes, title, *view.labels)
    if colorbar:
        bar = common.add_colorbar(axes, drawn, own_label if label is None else label, extend=extend)
        if states:
            bar.set_ticks(range(len(states)), labels=states, **common.VERBATIM)
    return axes
