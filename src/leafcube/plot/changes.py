"""Telling a change from a height, and which changes are not significant.

`change` says what it made. Of a plain subtraction only traces are left: the two sides' records of
their reads cancel, masks of 2 give 0, and some values are negative.
"""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube.analysis.measures import ABSOLUTE, ROLE, TALLY, UNCERTAINTY
from leafcube.analysis.origin import MAKER, SELECTION
from leafcube.plot import common as common
from leafcube.plot.pixels import Floats

_SIGNED = ("dh", "trend")
_BOUNDS = ("_low", "_high")
_NEVER_NEGATIVE = ("cover", "pai", "pavd", "fhd")
_LOWEST_CANOPY = -2.0
"""In metres. Only a change, or an outside ground that is wrong, takes a canopy lower."""
_LARGEST_STEP = 2**28
"""A count this close to a multiple of 2**32 has wrapped round, and is not a real one."""
_CLEARLY, _LARGELY = 0.05, 0.2
"""How far values reach below zero, as a share of their greatest size."""


def _is_ours(array: xr.DataArray) -> bool:
    return MAKER.items() <= array.attrs.items() and "flag_meanings" not in array.attrs


def is_mixed(array: xr.DataArray) -> bool:
    """Whether a variable was computed from two reads, or from two times of one."""
    has_lost_time = '"by":' in array.attrs.get(SELECTION, "") and "time" not in array.coords
    return _is_ours(array) and (SELECTION not in array.attrs or has_lost_time)


def _unwrapped(array: xr.DataArray) -> xr.DataArray:
    """Undo the wrapping of a difference of counts, which are uint32, also after a sum."""
    return array.astype(np.int32) if array.dtype in (np.uint32, np.uint64) else array


def _as_change(array: xr.DataArray) -> xr.DataArray:
    name = f"change in {array.attrs.get('long_name', array.name or 'value')}"
    kept = {key: array.attrs[key] for key in array.attrs.keys() & {"units", ROLE}}
    return array.drop_attrs(deep=False).assign_attrs(kept, long_name=name, change="subtracted")


def _by_its_values(array: xr.DataArray) -> xr.DataArray:
    if not (_is_ours(array) and array.size) or array.attrs.get(ROLE) == UNCERTAINTY:
        return array
    if not (is_mixed(array) or array.chunks is None):
        return array  # looking would compute it twice
    name, array = array.attrs.get("long_name", array.name), array.compute()
    is_tally = array.attrs.get(ROLE) == TALLY
    if is_tally and array.dtype.kind == "u" and array.max() >= 2**31:
        signed = _unwrapped(array)
        return _as_change(signed) if abs(signed).max() < _LARGEST_STEP else array
    if (
        (is_tally or array.name in _NEVER_NEGATIVE)
        and array.dtype.kind != "u"
        and (array < 0).any()
    ):
        return _as_change(array)
    if is_mixed(array):
        low, high = float(array.min()), float(array.max())
        may_be_a_mean = array.name in _SIGNED or (array.attrs.get(ROLE) == ABSOLUTE and high <= 0)
        if low < -_CLEARLY * max(-low, high) and not may_be_a_mean:
            return _as_change(array)
        is_several = name and SELECTION not in array.attrs
        return (
            array.assign_attrs(long_name=f"{name}, from several results") if is_several else array
        )
    # Two hives, or two definitions, leave the record of one read.
    if array.name == "canopy_height" and (array < _LOWEST_CANOPY).sum() > array.count() / 100:
        return _as_change(array).assign_attrs(long_name=f"{name}, or a change in it")
    return array


def _is_subtracted(data: xr.Dataset, own: list[xr.DataArray]) -> bool:
    """Whether values lie where the mask is 0, and not where it is 2."""
    masks = [name for name in data if str(name).startswith("mask")]
    if not (own and masks) or not (is_mixed(own[0]) or data[masks[0]].chunks is None):
        return False
    mask = data[masks[0]]
    metrics = [
        array for array in own if array.attrs.get(ROLE) != TALLY and "nodata" not in array.attrs
    ]
    if metrics and len(masks) == 1:
        known = metrics[0].notnull()
        return bool((known & (mask == 0)).any() and not (known & (mask == 2)).any())
    others = [name for name in own[0].dims if name not in mask.dims]
    return bool((own[0].any(others) & (mask == 0)).any())


def recognised(data: common.Data) -> common.Data:
    """Return a result in which every difference has the attribute ``change``, and says so."""
    if isinstance(data, xr.DataArray):
        return _by_its_values(data)
    own = {name: array for name, array in data.items() if _is_ours(array)}
    # Bounds and errors do not subtract or average as values do.
    doubts = [name for name, array in own.items() if array.attrs.get(ROLE) == UNCERTAINTY]
    if _is_subtracted(data, list(own.values())):
        masks = [name for name in data if str(name).startswith("mask")]
        found = {name: _unwrapped(array) for name, array in own.items()}
        for name, array in found.items():  # a total is 0 where nothing looked
            if array.attrs.get(ROLE) == TALLY and "z" not in array.dims:
                found[name] = array.where(array != 0)
        changed = {name: _as_change(array) for name, array in found.items()}
        return data.assign(changed).drop_vars(masks + doubts * (len(doubts) < len(own)))
    if "mask" in data:  # it has shown that the variables of its own read are no differences
        own = {name: array for name, array in own.items() if SELECTION not in array.attrs}
    return data.assign({name: _by_its_values(array) for name, array in own.items()})


def is_change(array: xr.DataArray) -> bool:
    return "change" in array.attrs


def is_signed(array: xr.DataArray, values: Floats | None = None) -> bool:
    """Whether zero is the middle of a variable's scale. Its finite ``values`` may show that."""
    name = str(array.name)
    stem = name.rpartition("_")[0] if name.endswith(_BOUNDS) else name
    if is_change(array) or stem in _SIGNED or "bound of change" in array.attrs.get("long_name", ""):
        return True
    if values is None or not values.size or array.attrs.get(ROLE) or name.startswith("rh"):
        return False
    low, high = np.percentile(values, [1, 99], method="nearest")
    return bool(min(-low, high) > _LARGELY * max(-low, high))


def has_significance(data: common.Data, array: xr.DataArray) -> bool:
    """Whether a variable is signed, and has its interval beside it."""
    names = {f"{array.name}{ending}" for ending in _BOUNDS}
    is_bounded = isinstance(data, xr.Dataset) and names <= set(data)
    return is_bounded and is_signed(array) and not is_mixed(array)


def insignificant(data: common.Data, array: xr.DataArray) -> NDArray[np.bool_] | None:
    """Return, for each flat pixel, whether its interval is not known to exclude zero."""
    if not has_significance(data, array):
        return None
    bounds = (data[f"{array.name}{ending}"] for ending in _BOUNDS)
    low, high = (own.transpose("y", "x", ...).to_numpy().ravel() for own in bounds)
    return np.asarray(~((low > 0) | (high < 0)))
