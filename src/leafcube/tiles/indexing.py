"""Selections, checked: NumPy's as a box to read and what to take from it, and outer ones."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Cutout(NamedTuple):
    """Evenly stepped elements on every axis."""

    origin: tuple[int, ...] | NDArray[np.int64]
    """The first element; an ``(n, ndim)`` array for a batch of boxes."""
    shape: tuple[int, ...]
    steps: tuple[int, ...]


class Points(NamedTuple):
    """Scattered elements of some axes."""

    axes: tuple[int, ...]
    coordinates: tuple[NDArray[np.int64], ...]
    """A flat array for each of ``axes``, all of one length."""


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


def _items(selection: Any, shape: Sequence[int]) -> tuple[list[Any], int]:
    """Return the parts of a selection, and the number of axes that they leave unnamed."""
    items = [_index(item) for item in (selection if isinstance(selection, tuple) else [selection])]
    spare = len(shape) - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("a selection can have only one ellipsis")
    return items, spare


def select(selection: Any, shape: Sequence[int]) -> tuple[Cutout, tuple[Any, ...]]:
    """Return the box to read for a NumPy selection, and the selection to take from that box."""
    items, spare = _items(selection, shape)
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
    indices = indices.astype(np.int64)
    indices[indices < 0] += length
    return range(indices.min(), indices.max() + 1), np.asarray(indices - indices.min())


def _varying_together(arrays: dict[int, NDArray[Any]]) -> list[list[int]]:
    """Group the keys of index arrays, so that no two groups vary along one broadcast axis."""
    groups: list[tuple[list[int], set[int]]] = []
    for key, array in arrays.items():
        keys, along = [key], {i for i, length in enumerate(array.shape[::-1]) if length != 1}
        for group in [group for group in groups if group[1] & along]:
            groups.remove(group)
            keys, along = keys + group[0], along | group[1]
        groups.append((sorted(keys), along))
    return [keys for keys, _ in groups]


def split_points(
    box: Cutout, taken: tuple[Any, ...], is_scattered: Callable[[Points], bool]
) -> tuple[list[Points], tuple[Any, ...]]:
    """Turn the index arrays of what :func:`select` returned into independent sets of points.

    Those that are scattered are to be read in place of their axes of the box, each set along the
    first of its axes. Return them, and the selection to take from what is read that way.
    """
    items, axis, axes = list(taken), 0, {}
    for i, item in enumerate(items):
        axes[i] = axis
        axis += len(box.shape) - sum(map(_axes_taken, items)) if item is ... else _axes_taken(item)
    arrays = {i: a for i, a in enumerate(items) if isinstance(a, np.ndarray) and _axes_taken(a)}
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = " ".join(str(array.shape) for array in arrays.values())
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    found = []
    for keys in _varying_together(arrays):
        together = np.broadcast_arrays(*(arrays[i] for i in keys))
        places = zip(keys, together, strict=True)
        coordinates = [array.astype(np.int64).ravel() + box.origin[axes[i]] for i, array in places]
        points = Points(tuple(axes[i] for i in keys), tuple(coordinates))
        if 0 in shape or is_scattered(points):
            found.append(points)
            for i in keys:
                items[i] = 0
            items[keys[0]] = np.arange(together[0].size).reshape(together[0].shape)
    return found, tuple(items)


@dataclass(frozen=True)
class Outer:
    """The places chosen along each axis on its own, and the axes that an integer removes."""

    axes: tuple[range | NDArray[np.int64], ...]
    dropped: tuple[int, ...] = ()

    @classmethod
    def of(cls, selection: Any, shape: Sequence[int]) -> Self:
        """Check a caller's selection against ``shape``."""
        given = selection if isinstance(selection, tuple) else (selection,)
        # NumPy makes an array of nothing float, and refuses it; here it selects nothing.
        typed = [
            i.astype(int) if getattr(i, "shape", None) == (0,) and i.dtype != bool else i
            for i in given
        ]
        items, spare = _items(tuple(typed), shape)
        at = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
        items[at : at + 1] = [slice(None)] * spare
        if any(_axes_taken(item) != 1 or np.ndim(item) > 1 for item in items):
            raise IndexError(
                "each axis takes an integer, a slice, a list of integers or a mask, "
                f"got {selection!r}"
            )
        axes: list[range | NDArray[np.int64]] = []
        dropped = []
        for axis, (item, length) in enumerate(zip(items, shape, strict=True)):
            if isinstance(item, slice):
                axes.append(range(length)[item])
            elif not np.ndim(item):
                axes.append(_bounded(int(item), length, axis)[0])
                dropped.append(axis)
            elif item.dtype.kind != "b":
                span, places = _bounded(item, length, axis)
                axes.append(places.astype(np.int64) + span.start)
            elif len(item) == length:
                axes.append(np.flatnonzero(item))
            else:
                raise IndexError(f"axis {axis} takes a mask of length {length}, got {len(item)}")
        return cls(tuple(axes), tuple(dropped))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_whole(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.axes, shape, strict=True)
        return all(isinstance(axis, range) and axis == range(length) for axis, length in pairs)
