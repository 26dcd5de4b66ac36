"""Selections: which places along each axis to decode, and reading just their chunks."""

import gzip
import math
import operator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array
from leafcube.encoding.storage.chunks import read_box

Axis = range | Array


def _places(index: Any, length: int, axis: int) -> Array:
    """Return the places that an integer, a list of them or a mask picks."""
    places = np.asarray(index)
    if places.dtype == bool and places.shape == (length,):
        return np.flatnonzero(places)
    if places.ndim > 1 or (places.size and places.dtype.kind not in "iu"):
        raise IndexError(
            f"axis {axis} takes an integer, a slice, a list of integers or a mask of length "
            f"{length}, got {index!r}"
        )
    for extreme in (int(places.min()), int(places.max())) if places.size else ():
        if not -length <= extreme < length:
            raise IndexError(f"index {extreme} is out of bounds for axis {axis} with size {length}")
    return np.asarray(places.astype(np.intp) % max(1, length))


def _ascending(places: range) -> slice:
    first, last = sorted((places[0], places[-1]))
    return slice(first, last + 1, abs(places.step) if len(places) > 1 else 1)


@dataclass(frozen=True)
class Selection:
    """The places chosen along each axis, and the axes that an integer index removes."""

    axes: tuple[Axis, ...]
    dropped: tuple[int, ...] = ()

    @classmethod
    def of(cls, selection: Any, shape: tuple[int, ...]) -> Self:
        """Check a caller's index against ``shape``."""
        indices = list(selection) if isinstance(selection, tuple) else [selection]
        ellipses = [at for at, index in enumerate(indices) if index is Ellipsis]
        spare = len(shape) - len(indices) + len(ellipses)
        if spare < 0 or len(ellipses) > 1:
            raise IndexError(f"too many indices for an array of shape {shape}: {selection!r}")
        at = ellipses[0] if ellipses else len(indices)
        indices[at : at + 1] = [slice(None)] * spare
        axes: list[Axis] = []
        dropped = []
        for axis, (index, length) in enumerate(zip(indices, shape, strict=True)):
            if isinstance(index, slice):
                axes.append(range(length)[index])
            elif (places := _places(index, length, axis)).ndim:
                axes.append(places)
            else:
                axes.append(range(operator.index(places), operator.index(places) + 1))
                dropped.append(axis)
        return cls(tuple(axes), tuple(dropped))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_whole(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.axes, shape, strict=True)
        return all(isinstance(axis, range) and axis == range(length) for axis, length in pairs)

    def read(self, attributes: Attributes) -> Array:
        """Return the stored elements at these places, with no axis removed."""
        array = attributes.array
        if self.size == 0:
            return np.empty(self.shape, array.dtype)
        index = tuple(_ascending(axis) if isinstance(axis, range) else axis for axis in self.axes)
        try:
            box = tuple(span for span in index if isinstance(span, slice) and span.step == 1)
            basic = len(box) == len(index)
            stored = read_box(array, box) if basic else np.asarray(array.oindex[index])
        except Exception as error:  # each codec has its own way to refuse a chunk
            if isinstance(error, OSError | MemoryError) and not isinstance(error, gzip.BadGzipFile):
                raise
            raise attributes.damaged(f"a chunk cannot be decoded: {error}") from error
        backward = [at for at, axis in enumerate(self.axes) if getattr(axis, "step", 1) < 0]
        return np.flip(stored, tuple(backward)) if backward else stored
