"""A NumPy selection as a box to read, and what to take from that box."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Cutout(NamedTuple):
    """Evenly stepped elements on every axis."""

    origin: tuple[int, ...] | NDArray[np.int64]
    """The first element; an ``(n, ndim)`` array for a batch of boxes."""
    shape: tuple[int, ...]
    steps: tuple[int, ...]


def _index(item: Any) -> Any:
    """Return a part of a selection as None, ..., a slice, an int or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    indices = np.asarray(item)
    if indices.dtype.kind in "biu":
        return indices
    if indices.size == 0 and not isinstance(item, np.ndarray):
        return indices.astype(np.intp)
    raise IndexError(
        f"only integers, slices, ..., None and integer or bool arrays select, got {item!r}"
    )


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype.kind == "b":
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def select(selection: Any, shape: Sequence[int]) -> tuple[Cutout, tuple[Any, ...]]:
    """Return the box to read for a NumPy selection, and the selection to take from that box."""
    items = [_index(item) for item in (selection if isinstance(selection, tuple) else [selection])]
    spare = len(shape) - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("a selection can have only one ellipsis")
    ranges = [range(length) for length in shape]
    rest: list[Any] = []
    axis = 0
    for item in items:
        if item is None or item is Ellipsis or (_axes_taken(item) == 0):
            rest.append(item)
            axis += spare if item is Ellipsis else 0
        elif isinstance(item, slice):
            ranges[axis] = ranges[axis][item]
            rest.append(slice(None))
            axis += 1
        else:
            mask = isinstance(item, np.ndarray) and item.dtype.kind == "b"
            if mask and item.shape != tuple(shape[axis : axis + item.ndim]):
                raise IndexError(f"a mask of shape {item.shape} does not fit shape {tuple(shape)}")
            for indices in item.nonzero() if mask else [item]:
                ranges[axis], within = _bounded(indices, shape[axis], axis)
                rest.append(within)
                axis += 1
    origin = tuple([part.start for part in ranges])
    steps = tuple([part.step if len(part) > 1 else 1 for part in ranges])
    return Cutout(origin, tuple(map(len, ranges)), steps), tuple(rest)


def _bounded(indices: Any, length: int, axis: int) -> tuple[range, Any]:
    """Return the range that holds an index or an array of them, and their places in it."""
    single = isinstance(indices, int)
    if not single and indices.size == 0:
        return range(min(length, 1)), indices
    for index in [indices] if single else [int(indices.min()), int(indices.max())]:
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for axis {axis} of length {length}")
    if single:
        return range(indices % length, indices % length + 1), 0
    indices = indices.astype(np.int64) % length
    return range(indices.min(), indices.max() + 1), indices - indices.min()
