"""What every picture needs: the variables to draw, the axes, and their labels."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.plot.pixels import wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Data = xr.Dataset | xr.DataArray
Result: TypeAlias = Data | pd.DataFrame

VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Matplotlib would otherwise read text between dollar signs as a formula."""

_SHORT_UNITS = {"1": "", "metre": "m", "degrees_east": "°E", "degrees_north": "°N", "percent": "%"}
_GRID_COORDINATES = ("y", "x", "lon", "lat")


def cubes_in(data: xr.Dataset) -> list[str]:
    """Return the names of the variables that have height bins."""
    return [str(name) for name, array in data.items() if "z" in array.dims]


def where_observed(data: xr.Dataset, name: str) -> xr.DataArray:
    """Return a variable, with NaN for the zeros that a total has where nothing looked."""
    if "change" in data[name].attrs:
        return data[name]
    array, mask = data[name], re.sub("^(total_weight|weight|clipped|n_cells)", "mask", name)
    if mask == name and array.attrs.get("nodata") == 0 and "flag_meanings" not in array.attrs:
        mask = "mask"
    if mask == name or "z" in array.dims:
        return array
    if mask in data:
        return array.where(data[mask] > 0)
    is_unmasked = array.attrs.get("nodata") == 0 and not array.isnull().any()
    return array.where(array != 0) if is_unmasked else array


def chosen(data: Data, variable: str | None, *defaults: Sequence[str]) -> list[xr.DataArray]:
    """Return ``variable``, or else the first group of ``defaults`` that a Dataset has whole.

    A Dataset with none of them gives its cubes or, lacking any, its first variable.
    """
    if isinstance(data, xr.DataArray):
        if variable not in (None, data.name):
            raise ValueError(f"variable {variable!r} is for a Dataset, and data is a DataArray")
        return [data]
    names = [str(name) for name in data]
    if variable is not None:
        return [where_observed(data, _checks.choice("variable", variable, names))]
    for group in (*defaults, cubes_in(data), names[:1]):
        if group and set(group) <= set(names):
            return [where_observed(data, name) for name in group]
    raise ValueError("data has no variables")


def third_dimension(array: xr.DataArray) -> str | None:
    """Return the dimension that a gridded variable has besides y and x, if any."""
    coords = array.coords
    lacking = [name for name in _GRID_COORDINATES if name not in coords]
    if "healpix" not in coords and "spatial_ref" not in coords:
        lacking.append("healpix or spatial_ref")
    if lacking or not {"y", "x"} <= set(array.dims):
        fault = f"lacks {', '.join(lacking)}" if lacking else f"has dimensions {array.dims}"
        raise ValueError(
            "data must keep the dimensions y and x, and the coordinates that the hive gave it; "
            f"it {fault}"
        )
    others = [str(name) for name in array.dims if name not in ("y", "x")]
    if len(others) > 1:
        raise ValueError(f"data has dimensions {array.dims}; select one {others[0]} first")
    return others[0] if others else None


def bin_edges(data: Data) -> NDArray[np.float64]:
    """Return the edges of the height bins that are left in ``data``."""
    centres = data["z"].to_numpy().astype(np.float64)
    if centres.size > 1:
        middles = (centres[1:] + centres[:-1]) / 2
        first, last = 2 * centres[[0, -1]] - middles[[0, -1]]
        return np.array([first, *middles, last])
    half = data["z"].attrs.get("resolution", 1) / 2
    return np.array([centres[0] - half, centres[0] + half])


def occupied(weights: NDArray[np.float64], edges: NDArray[np.float64]) -> tuple[Any, Any]:
    """Return (n, bins) weights and their bins' edges, without the empty bins at either end."""
    low, high = np.flatnonzero(weights.any(axis=0))[[0, -1]]
    return weights[:, low : high + 1], edges[low : high + 2]


def name_of(array: xr.DataArray) -> str:
    if (text := str(array.attrs.get("long_name", ""))) and text != array.name:
        return text[:1].upper() + text[1:]
    return str(array.name or "Value")


def source_of(data: Data) -> str:
    """Return a result's field and, where known, its product and periods."""
    before, after, own = (
        [str(data.attrs[key]) for key in (f"window{end}", f"when{end}") if data.attrs.get(key)]
        for end in ("_before", "_after", "")
    )
    if before or after:
        own = [" to ".join(", ".join(side) or "all times" for side in (before, after))]
    notes = ", ".join(filter(None, [str(data.attrs.get("dataset", "")), *own]))
    notes = notes.replace("-01-01T00:00:00", "") if data.attrs.get("by") == "year" else notes
    return f"{data.attrs.get('field', '')} {f'({notes})' if notes else ''}".strip()


def time_names(times: NDArray[np.datetime64]) -> list[str]:
    """Return times in the coarsest unit that holds them all, such as years."""
    units: Any = (unit for unit in "YMDs" if (times.astype(f"M8[{unit}]") == times).all())
    return [text.replace("T", " ") for text in np.datetime_as_string(times, next(units, "ns"))]


def unit_of(attrs: dict[Any, Any]) -> str:
    units = str(attrs.get("units", ""))
    return _SHORT_UNITS.get(units, units)


def label_of(array: xr.DataArray, name: str | None = None) -> str:
    """Return a variable's name, or ``name``, followed by its units."""
    units = unit_of(array.attrs)
    return (name or name_of(array)) + (f" ({units})" if units else "")


def place_name(lon: float, lat: float, decimals: int = 4) -> str:
    sides = (wrapped(lon), "EW"), (lat, "NS")
    return " ".join(f"{abs(at):.{decimals}f}°{ends[int(at < 0)]}" for at, ends in sides)


def new_axes(size: tuple[float, float]) -> "Axes":
    pyplot = _checks.optional_module("matplotlib.pyplot", "plot", "Plotting")
    axes: Axes = pyplot.subplots(figsize=size, layout="compressed")[1]
    return axes


def write_labels(ax: Any, title: str | None, x: str, y: str) -> None:
    ax.set_xlabel(x, **VERBATIM)
    ax.set_ylabel(y, **VERBATIM)
    if title is not None:
        ax.set_title(title, **VERBATIM)


def add_colorbar(ax: Any, drawn: Any, label: str, **options: Any) -> Any:
    bar = ax.figure.colorbar(drawn, ax=ax, pad=0.02, **options)
    bar.set_label(label, **VERBATIM)
    return bar


def add_legend(ax: Any, lines: Sequence[Any], names: Sequence[str]) -> None:
    for text in ax.legend(lines, names, fontsize="small", loc="best").get_texts():
        text.set(**VERBATIM)


def say_no_data(ax: Any) -> None:
    ax.text(0.5, 0.5, "No data", ha="center", va="center", color="0.4", transform=ax.transAxes)
    if not ax.has_data():
        ax.tick_params(bottom=False, left=False, labelbottom=False, labelleft=False)
