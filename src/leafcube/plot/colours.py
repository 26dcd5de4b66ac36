"""The colour scale of a variable, for the still maps and the interactive one alike."""

from typing import Any

import numpy as np
import xarray as xr

from leafcube.plot.pixels import Floats

NOT_SIGNIFICANT, GREY = "Not significant", "#9a9a9a"
_MASK_COLOURS = ("white", "#fdb863", "#2c7fb8")


def _centred(filled: Floats, style: dict[str, Any]) -> dict[str, Any]:
    """Return a diverging scale whose middle is zero, unless the caller's limits leave zero out."""
    from matplotlib.colors import TwoSlopeNorm

    sizes = np.abs(filled)
    reach = float(np.percentile(sizes, 99, method="higher") or sizes.max() or 1)
    low = style.get("vmin", -style["vmax"] if style.get("vmax", 0) > 0 else -reach)
    high = style.get("vmax", -low if low < 0 else max(reach, low))
    if not low < 0 < high:
        return style | {"vmin": min(low, high), "vmax": high}
    style = {"cmap": "RdBu"} | {k: v for k, v in style.items() if k not in ("vmin", "vmax")}
    return style | (
        {"vmin": low, "vmax": high} if low == -high else {"norm": TwoSlopeNorm(0, low, high)}
    )


def scale(filled: Floats, style: dict[str, Any], *, is_signed: bool) -> tuple[dict[str, Any], str]:
    """Return the style with limits that strays do not set, and the ends that values pass."""
    given = {name: value for name, value in style.items() if value is not None}
    if "norm" in given:
        return given, "neither"
    if is_signed:
        style = _centred(filled, given)
    else:
        low, high = np.percentile(filled, [1, 99], method="nearest")
        if low == high:
            low, high = filled.min(), filled.max()
        style = {
            "vmin": min(low, given.get("vmax", low)),
            "vmax": max(high, given.get("vmin", high)),
        }
        style |= given
    norm = style.get("norm")
    low, high = (norm.vmin, norm.vmax) if norm else (style["vmin"], style["vmax"])
    beyond = int(filled.min() < low) + 2 * int(filled.max() > high)
    return style, ("neither", "min", "max", "both")[beyond]


def of_mask(style: dict[str, Any]) -> dict[str, Any]:
    from matplotlib.colors import ListedColormap

    limits = {} if "norm" in style else {"vmin": -0.5, "vmax": len(_MASK_COLOURS) - 0.5}
    return {"cmap": ListedColormap(_MASK_COLOURS)} | limits | style


def states_of(array: xr.DataArray) -> list[str]:
    """Return the names of a mask's three states, or nothing if ``array`` is no mask."""
    names = str(array.attrs.get("flag_meanings", "")).split()
    is_mask = len(names) == len(_MASK_COLOURS) and array.dtype == np.uint8
    return [name.replace("_", "\n") for name in names] if is_mask else []


def add_grey_key(ax: Any) -> None:
    from matplotlib.patches import Patch

    ax.legend([Patch(color=GREY)], [NOT_SIGNIFICANT], fontsize="small", loc="lower right")
