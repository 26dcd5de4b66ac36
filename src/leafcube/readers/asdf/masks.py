"""Which elements of an array are missing, and converting those that are not."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.asdf import ndarray, tree
from leafcube.formats.asdf.datatypes import brief
from leafcube.readers.asdf.elements import Elements, plan_for
from leafcube.tiles.copy import convert_tiles, copy_tiles
from leafcube.tiles.indexing import Cutout

Masker = Callable[[Cutout, NDArray[Any]], NDArray[np.bool_]]
"""Takes a box and the values read from it, and tells which of them are missing."""


def masker(elements: Elements, node: Any) -> Masker | None:
    """Return how to mask reads of ``node``, or None if it has no mask."""
    document, mask = elements.document.find(
        node.get("mask") if isinstance(node, dict) else None, []
    )
    if mask is None:
        nulls = elements.description.nulls
        return None if nulls is None else _from_nulls(nulls)
    if isinstance(mask, int | float | complex) and elements.description.dtype.kind in "biufc":
        return lambda box, values: ndarray.equal_to(values, mask)
    if tree.is_ndarray(mask) or isinstance(mask, list):
        return _from_array(Elements(document, mask), elements.shape)
    raise FormatError(f"mask must be an ndarray, or a number if the data are, got {brief(mask)}")


def _from_nulls(nulls: NDArray[np.bool_]) -> Masker:
    view = ndarray.View(0, nulls.shape, ndarray.c_strides(nulls.shape, 1))

    def missing(box: Cutout, values: NDArray[Any]) -> NDArray[np.bool_]:
        flags = np.empty(values.shape, bool)
        copy_tiles(nulls, flags, plan_for(view, box, 1), 1)
        return flags

    return missing


def _from_array(mask: Elements, shape: tuple[int, ...]) -> Masker:
    own, dtype = mask.view, mask.description.dtype.newbyteorder("=")
    added = len(shape) - len(own.shape)
    if added < 0 or any(m not in (1, n) for m, n in zip(own.shape, shape[added:], strict=True)):
        raise FormatError(f"a mask of shape {own.shape} does not broadcast to {shape}")
    if dtype.kind not in "biuf":
        raise FormatError(f"a mask must be of bool8, got {dtype}")
    strides = (0 if n == 1 else stride for n, stride in zip(own.shape, own.strides, strict=True))
    view = ndarray.View(own.offset, shape, (*[0] * added, *strides))

    def missing(box: Cutout, values: NDArray[Any]) -> NDArray[np.bool_]:
        flags = np.empty(values.shape, dtype)
        mask.read(box, flags, False, view)
        return flags.astype(bool, copy=False)

    return missing


def convert_masked(
    values: NDArray[Any], missing: NDArray[np.bool_], out: NDArray[Any], clamp: bool
) -> None:
    """Convert ``values`` into ``out``. What is missing may be anything, so it never overflows."""
    plan = (0, 0, values.size, values.itemsize, out.itemsize)
    try:
        convert_tiles(values, values.dtype, out, out.dtype, plan, clamp=clamp)
    except OverflowError:
        present = np.where(missing, values.dtype.type(0), values)
        convert_tiles(present, values.dtype, out, out.dtype, plan)
        convert_tiles(values, values.dtype, out, out.dtype, plan, clamp=True)
