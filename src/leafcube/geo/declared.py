"""What an outside raster declares about its values: packing, no-data, range, unit and sign.

A decoder that has applied a declaration moves it from ``attrs`` to ``encoding``, so whatever is
still in ``attrs`` is applied here.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.geo.units import metres_in

_NO_DATA = ("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals")


def _of_band(array: xr.DataArray, value: Any) -> Any:
    """Return this band's own, where rioxarray has kept a value for every band of the file."""
    if not np.ndim(value):
        return value
    band = int(array["band"].item()) if "band" in array.coords and len(value) > 1 else 1
    return value[band - 1]


def _packing(array: xr.DataArray, where: dict[Any, Any]) -> tuple[float, float]:
    scale = where.get("scale_factor", where.get("scales", 1))
    offset = where.get("add_offset", where.get("offsets", 0))
    return float(_of_band(array, scale)), float(_of_band(array, offset))


def _numbers(array: xr.DataArray, key: str, stored: np.dtype[Any]) -> NDArray[Any]:
    """Return an attribute's numbers, as the file's own type would have rounded them."""
    try:
        numbers = np.array(array.attrs.get(key, ()), np.float64).ravel()
    except (TypeError, ValueError):
        raise ValueError(f"ground: {key} must be a number, got {array.attrs[key]!r:.60}") from None
    with np.errstate(over="ignore"):
        return numbers.astype(stored) if stored.kind == "f" else numbers


def _outside_range(array: xr.DataArray, values: NDArray[Any]) -> NDArray[np.bool_]:
    """The valid range is in the file's own numbers, even once they have been unpacked."""
    limits = [_numbers(array, key, values.dtype) for key in ("valid_min", "valid_max")]
    if (both := _numbers(array, "valid_range", values.dtype)).size == 2:
        limits = [both[:1], both[1:]]
    if not any(limit.size for limit in limits):
        return np.zeros((), bool)
    if (packing := _packing(array, array.encoding)) != (1, 0):
        values = (values.astype(np.float64) - packing[1]) / packing[0]
        values = values.round() if np.dtype(array.encoding.get("dtype")).kind != "f" else values
    low, high = limits[0].max(initial=-np.inf), limits[1].min(initial=np.inf)
    return np.asarray((values < low) | (values > high))


def _metres_in_unit(array: xr.DataArray, crs: Any) -> float:
    """Return the length of one of the raster's units, negative if it counts downwards."""
    vertical = crs.axis_info[2] if crs is not None and len(crs.axis_info) > 2 else None
    direction = array.attrs.get("positive", vertical.direction if vertical else "up")
    sign = -1 if str(direction).lower() == "down" else 1
    unit = str(_of_band(array, array.attrs.get("units")) or "")
    if (metres := metres_in(unit)) is not None:
        return sign * metres
    if vertical:
        return sign * float(vertical.unit_conversion_factor)
    if unit.lower().strip() not in ("", "unknown", "unspecified", "none"):
        warn(f"ground has units {unit!r:.60}, which is no known length; they are taken as metres")
    return sign


def heights_in(array: xr.DataArray, crs: Any = None) -> NDArray[np.floating[Any]]:
    """Return an array's values as metres upwards, with NaN for no data. ``crs`` is pyproj's."""
    values = array.to_numpy()
    if values.dtype.kind not in "fiu":
        raise TypeError(f"ground must hold heights, got dtype {values.dtype}")
    fills = np.concatenate([_numbers(array, key, values.dtype) for key in _NO_DATA])
    absent = np.isin(values, fills)
    if values.dtype.kind == "i" and str(array.attrs.get("_Unsigned")).lower() == "true":
        values = values.astype(f"u{values.itemsize}")
        absent |= np.isin(values, fills)
    absent |= _outside_range(array, values)
    scale, offset = _packing(array, array.attrs)
    floats = np.where(absent, np.nan, values.astype(np.result_type(values, np.float32), copy=False))
    # Arithmetic keeps the attributes and drops the encoding.
    if (scale, offset) != (1, 0) and not array.encoding and np.any(floats % 1 > 0):
        warn(
            f"ground declares scale_factor {scale:g} and add_offset {offset:g}, which are applied; "
            "if its values are unpacked already, delete those attributes"
        )
    unit = _metres_in_unit(array, crs)
    if (scale, offset, unit) != (1, 0, 1):
        floats *= scale * unit
        floats += offset * unit
    return floats
