"""The values of a clicked pixel or row, as the interactive map lists them."""

import re
from typing import Any

import pandas as pd
import xarray as xr

from leafcube.plot import common as common
from leafcube.writers.maps import flattened

_LONGEST_TEXT = 200


def value_text(value: float, attrs: dict[Any, Any], is_flag: bool) -> str:
    if value != value:
        return "no value"
    if is_flag:
        return "yes" if value else "no"
    if 0 <= value < len(states := str(attrs.get("flag_meanings", "")).split()):
        return states[int(value)].replace("_", " ")
    unit = common.unit_of(attrs).removeprefix("count")
    number = f"{value:,.0f}" if value % 1 == 0 else f"{value:,.2f}"
    return f"{value:.3g} {unit}".strip() if 0 < abs(value) < 1 else f"{number} {unit}".strip()


def _layers_of(pixel: xr.Dataset) -> xr.Dataset:
    totals = {name: pixel[name].sum("z") for name in common.cubes_in(pixel)}
    return flattened(pixel.assign(totals))


def numbers_of(pixel: xr.Dataset) -> dict[str, Any]:
    """Return the value of each variable and layer of a result of one pixel."""
    return {str(name): layer.item() for name, layer in _layers_of(pixel).items()}


def texts_of(pixel: xr.Dataset) -> list[tuple[str, str]]:
    """Return the same as text, without the many layers of ``pavd``."""
    return [
        (str(name), value_text(layer.item(), layer.attrs, str(name).endswith("_significant")))
        for name, layer in _layers_of(pixel).items()
        if not re.match(r"pavd_(\w+_)?\d", str(name))
    ]


def with_own_columns(
    table: pd.DataFrame, row: int, values: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Put the columns that are no metrics first, and give their text and whole numbers exactly."""
    hidden = {getattr(table, "active_geometry_name", None), *table.attrs.get("variables", ())}
    hidden |= {"lon", "lat", "id"} if table.attrs.get("rows") != "polygons" else set()
    hidden |= {"time"} if "by" in table.attrs else set()
    own = {
        str(name): str(column.iloc[row])[:_LONGEST_TEXT]
        for name, column in table.items()
        if name not in hidden and column.dtype.kind != "f"
    }
    return [
        *own.items(),
        *(pair for pair in values if pair[0].removesuffix(" (column)") not in own),
    ]
