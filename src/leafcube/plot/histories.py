"""One zone's values through time."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafcube import _checks
from leafcube.plot import changes, maps
from leafcube.plot import common as common
from leafcube.plot.frames import Frames
from leafcube.plot.pixels import Point, checked_point, pixels_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw(ax: Any, history: common.Data, name: str | None, style: dict[str, Any]) -> None:
    """Draw a variable whose one dimension is time, with the bounds that lie beside it."""
    dates = _checks.optional_module("matplotlib.dates", "plot", "Plotting")
    array = common.chosen(history, name)[0].compute().sortby("time").dropna("time")
    if not array.size:
        common.say_no_data(ax)
        return
    times = array["time"].to_numpy()
    (line,) = ax.plot(times, array.to_numpy(), **{"marker": "o"} | style)
    names = [f"{array.name}_{end}" for end in ("low", "high")]
    if isinstance(history, xr.Dataset) and set(names) <= set(history):
        low, high = (history[end].sel(time=times).to_numpy() for end in names)
        level = history.attrs.get("interval")
        label = f"{100 * level:g}% interval" if level else "Interval"
        ax.vlines(times, low, high, line.get_color(), alpha=0.45, linewidth=4, label=label)
        if (lacking := np.isnan(low + high)).any():
            hollow = {"color": line.get_color(), "markerfacecolor": "white"}
            hollow["markersize"] = line.get_markersize()
            ax.plot(times[lacking], array[lacking], "o", **hollow, label="No interval")
        ax.legend(fontsize="x-small")
    if changes.is_signed(array):
        ax.axhline(0, color="0.6", linewidth=0.8, zorder=1)
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _history(frames: Frames, name: str | None, point: Point | None) -> common.Data | None:
    """Return the zone at ``point``, or else the one with the most times."""
    whole = frames.whole
    if not {"y", "x"} & set(whole.dims):
        if point is not None:
            raise ValueError("data is one zone already, so it takes no point")
        return whole if "time" in whole.dims else whole.expand_dims("time")
    array = common.chosen(frames.at(0), name)[0]
    common.third_dimension(array)
    if not (array.size and frames.times.size):
        return None
    if point is None:
        return frames.history(frames.fullest(common.chosen(whole, name)[0]))
    pixel = int((grid := pixels_of(array)).under(np.array(point[:1]), np.array(point[1:]))[0])
    if pixel < 0:
        grid.warn_missed(f"at {point}")
    return frames.history(pixel) if pixel >= 0 else None


def series(
    data: common.Result,
    point: Point | None = None,
    variable: str | None = None,
    *,
    ax: "Axes | None" = None,
    title: str | None = None,
    label: str | None = None,
    **style: Any,
) -> "Axes":
    """Draw one pixel's or zone's values through time, and return the axes.

    If the result was made with ``interval=``, each value has a bar from its lower to its upper
    bound. One without bounds, as from a single pass, is hollow.

    Parameters
    ----------
    data
        A map or a table that was made with ``by=``. It may be one pixel or one zone already.
    point
        (longitude, latitude) in degrees. By default, the zone with the most times.
    variable, ax, title, label
        As for `map`. The title is by default the zone's place, and the label is the y axis's.
    **style
        For Matplotlib's ``plot``.

    Raises
    ------
    ValueError
        The result has no times, or the variable has several layers.

    Examples
    --------
    >>> import leafcube as lc
    >>> years = ["2019-07-01", "2022-07-01"]
    >>> _ = lc.write_hive("pond", [-76.56] * 2, [38.89] * 2, [3.0, 2.5], times=years)
    >>> ax = lc.plot.series(lc.open_hive("pond").cell_metrics(names="p50", by="year"))
    >>> ax.lines[0].get_ydata()
    array([3. , 2.5])
    """
    point, frames = None if point is None else checked_point("point", point), Frames(data)
    if "time" not in (frames.whole.coords if frames.table is None else frames.table):
        raise ValueError("a series needs times; make the result with by='year', 'month' or 'pass'")
    array = maps.default_of(frames.at(0), variable)
    if others := [name for name in array.dims if name not in ("y", "x") and array.sizes[name] > 1]:
        raise ValueError(f"a series shows one {others[0]} of {array.name}; choose it with .sel()")
    name = str(array.name) if isinstance(frames.whole, xr.Dataset) else None
    history = _history(frames, name, point)
    axes = common.new_axes((7, 3.5)) if ax is None else ax
    if history is None:
        common.say_no_data(axes)
    else:
        draw(axes, history.squeeze([n for n in array.dims if n not in ("y", "x")]), name, style)
        if title is None and {"lon", "lat"} <= set(history.coords):
            title = common.place_name(*(history[n].to_numpy().flat[0] for n in ("lon", "lat")))
    common.write_labels(axes, title, "", common.label_of(array) if label is None else label)
    return axes
