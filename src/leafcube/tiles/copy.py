"""Checked entry points to the strided tile kernels.

A *plan* has one row per tile: ``source offset, target offset, *shape, *source strides, *target
strides``. Offsets and strides are in bytes. Strides may be negative, and a source stride of zero
repeats an item, which is how a region is filled.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.kernels import tiles as kernels

Memory = bytes | bytearray | memoryview | NDArray[Any]
"""Any C-contiguous buffer. Only its bytes matter."""


def checked(
    source: Memory, source_itemsize: int, target: Memory, target_itemsize: int, plan: ArrayLike
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.int64]]:
    """Return the arguments in the one form that the kernels are compiled for."""
    source_bytes, target_bytes = np.frombuffer(source, np.uint8), np.frombuffer(target, np.uint8)
    source_bytes.setflags(write=False)
    if not target_bytes.flags.writeable:
        raise ValueError("the target of a tile is read-only")
    table = np.array(plan, np.int64, order="C", ndmin=2)
    if table.ndim != 2 or table.shape[1] % 3 != 2:
        raise ValueError(f"a plan needs 2 + 3 * ndim columns, got shape {table.shape}")
    if source_itemsize < 1 or target_itemsize < 1:
        raise ValueError("the items of a tile must be at least one byte long")
    sizes = source_bytes.size, source_itemsize, target_bytes.size, target_itemsize
    if (stray := kernels.first_stray_tile(table, *sizes)) >= 0:
        raise IndexError(
            f"the tile {table[stray].tolist()} reaches outside its source of "
            f"{source_bytes.size} bytes or its target of {target_bytes.size}"
        )
    return source_bytes, target_bytes, table


def copy_tiles(source: Memory, target: Memory, plan: ArrayLike, itemsize: int) -> None:
    """Copy the tiles of ``plan`` (one row, or a table of rows) with the GIL released.

    A tile that reaches outside either buffer is an ``IndexError``, and nothing is copied.

    Examples
    --------
    >>> import numpy as np
    >>> from leafcube.tiles.copy import copy_tiles
    >>> chunk, out = np.arange(6, dtype="u2").reshape(2, 3), np.zeros((2, 4), "u2")
    >>> copy_tiles(chunk, out, (2, 4, 2, 2, *chunk.strides, *out.strides), 2)
    >>> out.tolist()
    [[0, 0, 1, 2], [0, 0, 4, 5]]
    """
    kernels.copy_tiles(*checked(source, itemsize, target, itemsize, plan), itemsize)


class _Cast(NamedTuple):
    """How one real type becomes another: the kernel's arguments after the plan."""

    stored: NDArray[Any]
    swap: bool
    from_half: bool | None
    limits: NDArray[Any]
    substitutes: NDArray[Any]
    keep_nonfinite: bool
    to_half: bool | None


def _range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the lowest and highest finite value as Python numbers, which compare exactly."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@functools.cache
def _cast(source: np.dtype[Any], target: np.dtype[Any]) -> _Cast:
    swap, source = not source.isnative, source.newbyteorder("=")
    if source == target and source.kind != "b":  # only the bytes turn round
        source = target = np.dtype(f"u{source.itemsize}")
    from_half, to_half = source == np.float16, target == np.float16
    stored = np.dtype(f"u{source.itemsize}") if from_half or source.kind == "b" else source
    (source_low, source_high), (target_low, target_high) = _range(source), _range(target)
    low, high = max(source_low, target_low), min(source_high, target_high)
    limits = np.array([low, high], np.float64 if from_half else stored)
    if limits[1].item() > high:  # 2**31 - 1 and its like round up as floats
        limits[1] = np.nextafter(limits[1], limits[0])
    if source.kind == "b":  # every byte above 1 is also true
        substitutes = np.array([0, 1, 0], target)
    elif target.kind == "f":
        substitutes = np.array([-np.inf, np.inf, np.nan], target)
    else:
        substitutes = np.array([target_low, target_high, 0], target)
    # Where only the bits matter, targets of one width share a compiled signature.
    if to_half or (target.kind != "f" and source.kind != "f"):
        substitutes = substitutes.view(f"u{target.itemsize}")
    like, floats = np.empty(0, stored), target.kind == "f"
    return _Cast(like, swap, from_half or None, limits, substitutes, floats, to_half or None)


@functools.lru_cache(256)
def check_conversion(source: np.dtype[Any], target: np.dtype[Any]) -> None:
    """Raise ``TypeError`` unless :func:`convert_tiles` can make ``target`` of ``source``."""
    number = target.kind in "iufc" and target.itemsize <= (16 if target.kind == "c" else 8)
    if number and (source.kind in "biuf" or source.kind == target.kind):
        return
    if source.newbyteorder("=") != target:
        raise TypeError(
            f"cannot convert {source.newbyteorder('=')} to {target}: bools and real numbers "
            "convert to any number type, complex only to complex, and the rest only to themselves"
        )


def _parts(
    plan: NDArray[np.int64], offset: int, shape: tuple[int, ...], itemsize: int, target_size: int
) -> NDArray[np.int64]:
    """Return the plan for an array of ``shape`` that lies ``offset`` bytes into every item."""
    ndim, steps = plan.shape[1] // 3, np.cumprod((1, *shape[:0:-1]))[::-1][: len(shape)]
    columns = np.repeat(2 + ndim * np.arange(1, 4), len(shape))
    parts = np.insert(plan, columns, [*shape, *steps * itemsize, *steps * target_size], axis=1)
    parts[:, :2] += offset
    return parts


def convert_tiles(
    source: Memory,
    source_dtype: np.dtype[Any],
    target: Memory,
    target_dtype: np.dtype[Any],
    plan: ArrayLike,
    *,
    clamp: bool = False,
) -> None:
    """Copy the tiles of ``plan`` from any byte order into the native ``target_dtype``.

    A value out of range, or NaN to an integer, is an ``OverflowError``. With ``clamp`` an integer
    takes its nearest limit (0 for NaN) and a float becomes infinite.

    Examples
    --------
    >>> import numpy as np
    >>> from leafcube.tiles.copy import convert_tiles
    >>> stored, out = np.array([1.9, -7, 300], ">f4"), np.empty(3, "u1")
    >>> convert_tiles(stored, stored.dtype, out, out.dtype, (0, 0, 3, 4, 1), clamp=True)
    >>> out.tolist()
    [1, 0, 255]
    """
    if source_dtype == target_dtype and source_dtype.kind != "b":
        return copy_tiles(source, target, plan, source_dtype.itemsize)
    if not target_dtype.isnative:
        raise ValueError(f"the target of a tile must be native-endian, got {target_dtype}")
    check_conversion(source_dtype, target_dtype)
    source, target, table = checked(
        source, source_dtype.itemsize, target, target_dtype.itemsize, plan
    )
    if target_dtype.kind in "biuf":
        cast = _cast(source_dtype, target_dtype)
        unfit = kernels.convert_tiles(source, target, table, *cast)
        if unfit >= 0 and not clamp and source_dtype.kind != "b":
            value = _first_unfit(source, source_dtype, table[unfit].tolist(), cast)
            raise OverflowError(f"the value {value} does not fit {target_dtype}")
        return None

    # What remains is made of parts, and each part is a tile of a plainer type.
    order = source_dtype.byteorder
    parts: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
    if source_dtype.fields is not None:
        parts = [(at, kind.shape, kind.base) for kind, at, *_ in source_dtype.fields.values()]
    elif source_dtype.kind == "U":
        parts = [(0, (source_dtype.itemsize // 4,), np.dtype(f"{order}u4"))]
    elif source_dtype.kind == "c":
        parts = [(0, (2,), np.dtype(f"{order}f{source_dtype.itemsize // 2}"))]
    else:
        parts = [(0, (), source_dtype)]
        zeros, ndim = table.copy(), table.shape[1] // 3
        zeros[:, 0] = zeros[:, 2 + ndim : 2 + 2 * ndim] = 0
        copy_tiles(bytes(target_dtype.itemsize), target, zeros, target_dtype.itemsize)
    for offset, shape, part in parts:
        real = target_dtype.kind == "c"
        wanted = np.dtype(f"f{target_dtype.itemsize // 2}") if real else part.newbyteorder("=")
        if part.itemsize:
            part_plan = _parts(table, offset, shape, part.itemsize, wanted.itemsize)
            convert_tiles(source, part, target, wanted, part_plan, clamp=clamp)
    return None


def _first_unfit(source: Memory, dtype: np.dtype[Any], tile: list[int], cast: _Cast) -> Any:
    """Look for the value to name in an error, which the kernel does not stop for."""
    ndim = len(tile) // 3
    shape, strides = tile[2 : 2 + ndim], tile[2 + ndim : 2 + 2 * ndim]
    values: NDArray[Any] = np.ndarray(shape, dtype, source, tile[0], strides)
    unfit = ~((cast.limits[0] <= values) & (values <= cast.limits[1]))
    if cast.keep_nonfinite:
        unfit &= np.isfinite(values)
    return values[np.unravel_index(unfit.argmax(), shape)]
