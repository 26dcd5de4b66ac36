"""Exact conversion between number types, and scaling that never overflows unseen."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _nearest_away(values: Array) -> Array:
    whole = np.trunc(values)  # adding a half first would itself round
    rounded: Array = whole + np.copysign(np.abs(values - whole) >= 0.5, values)
    return rounded


ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "nearest-even": np.rint,
    "nearest-away": _nearest_away,
    "towards-zero": np.trunc,
    "towards-positive": np.ceil,
    "towards-negative": np.floor,
}


def _refuse(values: Array, bad: Array, reason: str) -> None:
    if bad.any():
        raise ValueError(f"{values[bad.argmax()]} {reason}")


def _integers_to_integers(values: Array, target: np.dtype[Any], out_of_range: str | None) -> Array:
    ours, theirs = np.iinfo(values.dtype), np.iinfo(target)
    low, high = max(ours.min, theirs.min), min(ours.max, theirs.max)
    if out_of_range == "clamp":
        values = np.clip(values, low, high)
    elif out_of_range is None and (low, high) != (ours.min, ours.max):
        _refuse(values, (values < low) | (values > high), f"is outside {target}")
    return values.astype(target)


def _floats_to_integers(
    values: Array, target: np.dtype[Any], rounding: str, out_of_range: str | None
) -> Array:
    _refuse(values, ~np.isfinite(values), f"has no value in {target}")
    whole = ROUNDINGS[rounding](values.astype(np.float64, copy=False))
    if out_of_range == "wrap":
        magnitude = np.fmod(np.abs(whole), 2.0**64).astype(np.uint64)
        return np.where(whole < 0, -magnitude, magnitude).astype(target)
    limits = np.iinfo(target)
    # The largest integer may be no float; the power of two above it is.
    under, over = whole < float(limits.min), whole >= float(limits.max + 1)
    if out_of_range is None:
        _refuse(values, under | over, f"is outside {target}")
    result = whole.astype(target)
    result[under], result[over] = limits.min, limits.max
    return result


def _round_integers(values: Array, digits: int, rounding: str) -> Array:
    """Round integers to ``digits`` significant bits, which float64 then holds exactly."""
    one = np.uint64(1)
    magnitude = np.where(values < 0, -values.astype(np.uint64), values.astype(np.uint64))
    bit_length = np.frexp((magnitude >> np.uint64(11)).astype(np.float64))[1] + 11
    shift = np.maximum(bit_length - digits, 0)
    unit = one << shift.astype(np.uint64)
    kept, twice_dropped = magnitude // unit, magnitude % unit << one
    # Only the last kept bit and the quarter that the rest falls in decide the rounding.
    odd = kept & one
    quarters = 1.0 * (twice_dropped > 0) + (twice_dropped >= unit) + (twice_dropped > unit)
    sign = np.where(values < 0, -1.0, 1.0)
    rounded = sign * (kept - odd) + ROUNDINGS[rounding](sign * (odd + quarters / 4))
    result: Array = np.ldexp(rounded, shift)
    return result


def _to_floats(
    values: Array, target: np.dtype[Any], rounding: str, out_of_range: str | None
) -> Array:
    info = np.finfo(target)
    digits = info.nmant + 1
    rounded = values
    if rounding != "nearest-even" and values.dtype.kind != "f":
        rounded = _round_integers(values, digits, rounding)
    elif rounding != "nearest-even" and target.itemsize < values.itemsize:
        wide = values.astype(np.float64)
        step = np.maximum(np.frexp(wide)[1] - digits, info.minexp - info.nmant)
        rounded = np.ldexp(ROUNDINGS[rounding](np.ldexp(wide, -step)), step)
    result = rounded.astype(target)
    if out_of_range is None and not np.can_cast(values.dtype, target):
        _refuse(values, np.isinf(result) & np.isfinite(values), f"is outside {target}")
    return result


def cast(
    array: Array,
    target: np.dtype[Any],
    rounding: str,
    out_of_range: str | None,
    scalar_map: Sequence[tuple[Array, Array]] = (),
) -> Array:
    """Convert as ``cast_value`` does. A value that cannot be converted is a ``ValueError``."""
    values = array.reshape(-1)
    mapped = [(np.isnan(values) if key != key else values == key, out) for key, out in scalar_map]
    if mapped:
        values = values.copy()
        for hit, _ in mapped:
            values[hit] = 0
    with np.errstate(all="ignore"):
        if target.kind == "f":
            result = _to_floats(values, target, rounding, out_of_range)
        elif values.dtype.kind == "f":
            result = _floats_to_integers(values, target, rounding, out_of_range)
        else:
            result = _integers_to_integers(values, target, out_of_range)
    for hit, out in reversed(mapped):  # the first of repeated keys wins
        result[hit] = out
    return result.reshape(array.shape)


def _check_steps(array: Array, *steps: Callable[[int], int]) -> None:
    """Follow the extremes through monotonic integer steps, refusing any that overflows."""
    limits = np.iinfo(array.dtype)
    for extreme in (int(array.min()), int(array.max())):
        value = extreme
        for step in steps:
            value = step(value)
            if not limits.min <= value <= limits.max:
                raise ValueError(f"{extreme} overflows {array.dtype}")


def scale(array: Array, offset: Array, factor: Array) -> Array:
    """Return ``(array - offset) * factor`` in the array's own type."""
    if array.dtype.kind in "iu":
        _check_steps(array, lambda x: x - int(offset), lambda x: x * int(factor))
    with np.errstate(all="ignore"):
        return np.asarray((array - offset) * factor)


def unscale(array: Array, offset: Array, factor: Array) -> Array:
    """Return ``array / factor + offset`` in the array's own type."""
    if array.dtype.kind in "iu":
        _check_steps(array, lambda x: x // int(factor), lambda x: x + int(offset))
        _refuse(array.reshape(-1), np.asarray(array % factor != 0), f"is no multiple of {factor}")
        return np.asarray(array // factor + offset)
    with np.errstate(all="ignore"):
        return np.asarray(array / factor + offset)


def round_bits(values: NDArray[Any], keep: int) -> NDArray[Any]:
    """Keep the top bits of each float's mantissa, or of each integer's magnitude.

    Ties go to even. What is not finite stays, and an integer that would overflow rounds down.
    """
    unsigned = np.dtype(f"u{values.itemsize}")
    one, keep = unsigned.type(1), min(keep, 64)
    if values.dtype.kind == "f":
        bits = values.view(unsigned)
        dropped = np.full_like(bits, max(np.finfo(values.dtype).nmant - keep, 0))
    else:
        bits = np.abs(values).view(unsigned)
        smeared = bits.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            smeared |= smeared >> shift
        dropped = (np.maximum(np.bitwise_count(smeared), keep) - keep).astype(unsigned)
    mask = (one << dropped) - one
    rounded: NDArray[Any] = (bits + (mask >> one) + ((bits >> dropped) & one & mask)) & ~mask
    if values.dtype.kind == "f":
        return np.where(np.isfinite(values), rounded.view(values.dtype), values)
    overflows = (rounded < (bits & ~mask)) | (rounded > np.iinfo(values.dtype).max)
    rounded = np.where(overflows, bits & ~mask, rounded).view(values.dtype)
    return np.asarray(np.where(values < 0, -rounded, rounded))
