"""One cell's distribution of heights."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafcube.plot import common as common
from leafcube.plot.frames import gridded
from leafcube.plot.pixels import Floats, Point, checked_point, pixels_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_LEAST_BINS = 20
_FAMILIES = {
    "rh": (r"rh([\d.]+)", "percentile", "relative height"),
    "height": (r"p([\d.]+)", "p", "height"),
    "pavd": (r"pavd_([\d.]+)", "layer", "plant area volume density"),
}
"""Metrics that make a profile together: how they are named, their axis, and what they are."""
_PERCENTILE = {"long_name": "percentile of the weight", "units": "percent"}
_AXES = {
    "percentile": _PERCENTILE,
    "p": _PERCENTILE,
    "layer": {"long_name": "height above the ground", "units": "m"},
}


def with_profiles(data: common.Data) -> common.Data:
    """Return a Dataset with metrics such as ``rh25`` and ``rh50`` also stacked, as ``rh``."""
    for name, (pattern, axis, what) in _FAMILIES.items():
        if not isinstance(data, xr.Dataset) or name in data:
            continue
        found = filter(None, (re.fullmatch(pattern, str(key)) for key in data))
        if levels := dict(sorted((float(match[1]), match[0]) for match in found)):
            stack = data[list(levels.values())].to_dataarray(axis).variable
            stack.attrs = dict(data[next(iter(levels.values()))].attrs)
            stack.attrs["long_name"] = "change in " * ("change" in stack.attrs) + what
            data = data.assign({name: stack}).assign_coords({axis: (axis, [*levels], _AXES[axis])})
    return data


def _fullest(data: common.Data, arrays: list[xr.DataArray], along: str) -> int:
    """Return the pixel with the most weight, among those that every one of ``arrays`` has."""
    if along == "z":
        totals = [abs(array).sum("z").transpose("y", "x").to_numpy() for array in arrays]
        return int(np.prod(totals, axis=0, dtype=np.float64).argmax())
    known = arrays[0].notnull().any(along)
    for name in ("total_weight", "weight"):
        if isinstance(data, xr.Dataset) and name in data:
            known = known * data[name].fillna(0)
    return int(known.transpose("y", "x").to_numpy().argmax())


def _has_data(column: Floats, along: str) -> bool:
    return bool(np.nan_to_num(column).any() if along == "z" else np.isfinite(column).any())


def _cell(
    data: common.Data, arrays: list[xr.DataArray], along: str, point: Point | None
) -> tuple[list[Floats], Point | None]:
    """Return each variable's values in one cell, or nothing, and where that cell is."""
    first = arrays[0]
    if first.ndim == 1:
        if point is not None:
            raise ValueError("data is one cell already, so it takes no point")
        placed = all(name in first.coords and first[name].size == 1 for name in ("lon", "lat"))
        place = (float(first["lon"]), float(first["lat"])) if placed else None
        return [array.to_numpy().astype(np.float64) for array in arrays], place
    if not first.size:
        return [], point
    grid = pixels_of(first)
    if point is None:
        pixel = np.array([_fullest(data, arrays, along)])
    else:
        pixel = grid.under(np.array(point[:1]), np.array(point[1:]))
    columns = [grid.take(array, pixel)[0] for array in arrays] if pixel[0] >= 0 else []
    if any(_has_data(column, along) for column in columns):
        return columns, (
            grid.take(first["lon"], pixel).item(),
            grid.take(first["lat"], pixel).item(),
        )
    if point is not None:
        grid.warn_missed(f"at {point}")
    return [], point


def _draw_weights(
    ax: Any, edges: Floats, arrays: list[xr.DataArray], columns: list[Floats], style: Any
) -> None:
    weights, edges = common.occupied(np.nan_to_num(columns), edges)
    style = {"orientation": "horizontal", "fill": True} | style
    # A few bins would fill the axes, so these always span some more.
    spare = max(_LEAST_BINS - (edges.size - 1), 0) / 2 * (edges[1] - edges[0])
    ax.update_datalim([(0, edges[0] - spare), (0, edges[-1] + spare)])
    if len(weights) == 1:
        ax.stairs(weights[0], edges, **style)
        return
    steps, names = [], []
    for array, column in zip(arrays, weights, strict=True):  # as shares: sensors have no one unit
        steps.append(
            ax.stairs(column / (np.abs(column).sum() or 1), edges, **{"alpha": 0.6} | style)
        )
        names.append(str(array.name).removeprefix("weight_") + " (no data)" * (not column.any()))
    common.add_legend(ax, steps, names)


def _draw_layers(ax: Any, bottoms: Floats, column: Floats, style: Any) -> None:
    edges = np.append(bottoms, bottoms[-1] + (bottoms[-1] - bottoms[-2] if bottoms.size > 1 else 1))
    count = np.flatnonzero(np.nan_to_num(column)).max(initial=0) + 2
    style = {"orientation": "horizontal", "fill": True} | style
    ax.stairs(np.nan_to_num(column[:count]), edges[: count + 1], **style)


def profile(
    data: common.Result,
    point: Point | None = None,
    variable: str | None = None,
    *,
    ax: "Axes | None" = None,
    title: str | None = None,
    **style: Any,
) -> "Axes":
    """Draw one cell's heights, upwards, and return the axes.

    A cube gives the weight in each bin, and a pair both sensors' shares of theirs. Quantiles and
    relative heights, or metrics such as ``rh50`` and ``p50``, give height against the quantile or
    percentile, and ``pavd`` gives its layers. A place without data warns.

    Parameters
    ----------
    data
        As for `map`. It may be one cell already, or a sum over y and x.
    point
        (longitude, latitude) in degrees. By default, the cell with the most weight.
    variable
        Which of a Dataset's.
    ax, title
        As for `map`. The title is by default the cell's centre.
    **style
        For Matplotlib's ``stairs`` or, for quantiles, its ``plot``.

    Raises
    ------
    ValueError, TypeError
        A ``point`` that is no (longitude, latitude), or a variable with one value to a cell.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("tree", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> ax = lc.plot.profile(lc.open_hive("tree").cube("h_tdigest"), (-76.56, 38.89))
    >>> float(ax.patches[0].get_data().values.max())
    2.0
    """
    point = None if point is None else checked_point("point", point)
    data = with_profiles(gridded(data))
    arrays = common.chosen(data, variable, ["rh"], ["height"], ["pavd"])
    first = arrays[0]
    is_cell = first.ndim <= 1 and not {"y", "x"} & set(first.dims)
    along = next(map(str, first.dims), None) if is_cell else common.third_dimension(first)
    if along is None:
        raise ValueError(
            f"a profile needs height bins, percentiles or layers, and {first.name or 'data'} "
            "has one value to a cell"
        )
    columns, place = _cell(data, arrays, along, point)

    axes = common.new_axes((4, 4.5)) if ax is None else ax
    if not any(_has_data(column, along) for column in columns):
        common.say_no_data(axes)
    elif along == "z":
        _draw_weights(axes, common.bin_edges(data), arrays, columns, style)
    elif along == "layer":
        _draw_layers(axes, first[along].to_numpy(), columns[0], style)
    else:
        order = np.argsort(levels := first[along].to_numpy())
        style.setdefault("marker", "o")
        axes.plot(levels[order], columns[0][order], **style)
    if title is None and place is not None:
        title = common.place_name(*place)
    if along == "layer":
        labels = common.label_of(first), common.label_of(first[along])
    elif along != "z":
        labels = common.label_of(first[along]), common.label_of(first)
    else:
        weight = "Share of the cell's weight" if len(arrays) > 1 else common.label_of(first)
        labels = weight, common.label_of(first["z"])
    common.write_labels(axes, title, *labels)
    return axes
