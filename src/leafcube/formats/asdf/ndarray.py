"""What an ndarray node says about its array, checked."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.asdf import inline, limits
from leafcube.formats.asdf.datatypes import brief, is_lengths, to_dtype


class View(NamedTuple):
    """Where elements are: element ``i`` starts at byte ``offset + sum(i * strides)``."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def bounds(self, itemsize: int) -> tuple[int, int]:
        """Return the first byte and the one after the last, for a view that is not empty."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0) + itemsize,
        )


def c_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length or 1
    return tuple(reversed(strides))


class Description(NamedTuple):
    """One ndarray node."""

    dtype: np.dtype[Any]
    """With the byte order as stored."""
    byteorder: str | None
    view: View
    source: int | str | None
    """None for inline data."""
    open_ended: bool = False
    """The first length was ``*``, and is 0 in ``view``."""
    values: NDArray[Any] | None = None
    nulls: NDArray[np.bool_] | None = None

    def view_in(self, block_size: int) -> View:
        """Return the view with any ``*`` settled, once it is known to lie inside the block."""
        view, itemsize = self.view, self.dtype.itemsize
        if self.open_ended and 0 not in view.shape[1:]:
            if view.strides[0] <= 0:
                raise FormatError("a shape that starts with '*' needs rows that run forwards")
            _, row_end = view._replace(shape=(1, *view.shape[1:])).bounds(itemsize)
            rows = max((block_size - row_end) // view.strides[0] + 1, 0)
            view = view._replace(shape=(rows, *view.shape[1:]))
            _check_size(view.shape, itemsize)
        if 0 not in view.shape:
            low, high = view.bounds(itemsize)
            if low < 0 or high > block_size:
                raise FormatError(
                    f"shape {list(view.shape)} at offset {view.offset} with strides "
                    f"{list(view.strides)} covers bytes {low}..{high}, outside its block of "
                    f"{block_size} bytes"
                )
        return view


def _check_size(shape: Sequence[int], itemsize: int) -> None:
    if math.prod(filter(None, shape)) * max(itemsize, 16) >= 2**63:
        raise FormatError(f"the shape {list(shape)} is too large for NumPy")


def _shape(shape: Any) -> tuple[tuple[int, ...], bool]:
    open_ended = isinstance(shape, list) and shape[:1] == ["*"]
    lengths = [0, *shape[1:]] if open_ended else shape
    if not is_lengths(lengths):
        raise FormatError(
            f"shape must be a list of at most {limits.DIMENSIONS} lengths, got {brief(shape)}"
        )
    return tuple(lengths), open_ended


def _describe_inline(fields: dict[Any, Any], most_bytes: int) -> Description:
    data, dtype = fields["data"], None
    if fields.get("datatype") is not None:
        dtype = to_dtype(fields["datatype"], sys.byteorder).newbyteorder("=")
    if fields.get("shape") is None:
        shape = inline.shape_of(data, dtype)
    else:
        shape, open_ended = _shape(fields["shape"])
        if open_ended and isinstance(data, list):
            shape = (len(data), *shape[1:])
    _check_size(shape, 0 if dtype is None else dtype.itemsize)
    values, nulls = inline.to_array(data, dtype, shape, most_bytes)
    view = View(0, shape, c_strides(shape, values.itemsize))
    return Description(values.dtype, None, view, None, values=values, nulls=nulls)


def describe(node: dict[Any, Any] | list[Any], most_bytes: int) -> Description:
    """Check a node whose references are resolved. Inline data may take up to ``most_bytes``."""
    fields: dict[Any, Any] = node if isinstance(node, dict) else {"data": node}
    if ("source" in fields) == ("data" in fields):
        raise FormatError("an ndarray needs exactly one of source and data")
    if "data" in fields:
        return _describe_inline(fields, most_bytes)
    for key in "shape", "datatype", "byteorder":
        if key not in fields:
            raise FormatError(f"an ndarray with a source needs a {key}")
    source, offset = fields["source"], fields.get("offset", 0)
    if type(source) is not int and not (isinstance(source, str) and source):
        raise FormatError(f"source must be a block number or a URI, got {brief(source)}")
    if not is_lengths([offset]):
        raise FormatError(f"offset must be a count of bytes, got {brief(offset)}")
    dtype = to_dtype(fields["datatype"], fields["byteorder"])
    shape, open_ended = _shape(fields["shape"])
    _check_size(shape, dtype.itemsize)
    strides = fields.get("strides")
    if strides is None:
        strides = c_strides(shape, dtype.itemsize)
    elif not (
        isinstance(strides, list)
        and len(strides) == len(shape)
        and all(type(stride) is int and abs(stride) < 2**63 for stride in strides)
    ):
        raise FormatError(f"strides must be {len(shape)} integers, got {brief(strides)}")
    view = View(offset, shape, tuple(strides))
    return Description(dtype, fields["byteorder"], view, source, open_ended)


def equal_to(values: NDArray[Any], marker: complex) -> NDArray[np.bool_]:
    """Find the elements that a scalar mask marks. A float marker is rounded as they were."""
    if marker != marker:
        return np.asarray(np.isnan(values))
    if values.dtype.kind in "biu":
        if marker.imag or marker.real in (math.inf, -math.inf) or marker.real % 1:
            return np.zeros(values.shape, bool)
        wanted = values.view(np.uint8) if values.dtype.kind == "b" else values
        return np.asarray(wanted == int(marker.real))
    try:
        with np.errstate(over="raise"):
            return np.asarray(values == marker)
    except ArithmeticError:  # no element can be that large
        return np.zeros(values.shape, bool)
