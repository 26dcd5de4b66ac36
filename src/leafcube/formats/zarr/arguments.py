"""Checks of the arguments that the Zarr calls share."""

from collections.abc import Iterable, Sequence
from typing import Any

from leafcube._checks import integer
from leafcube.formats.compression import Buffer


class OutOfGridError(IndexError, ValueError):
    """A coordinate, slot or level that the array does not have."""


def grid_index(name: str, index: Any, counts: Sequence[int]) -> tuple[int, ...]:
    """Return a coordinate in a grid of ``counts`` chunks."""
    if not isinstance(index, Iterable):
        raise TypeError(f"{name} must be a sequence with an integer per axis, got {index!r}")
    place = tuple([integer(name, i) for i in index])
    if len(place) != len(counts) or not all(0 <= i < n for i, n in zip(place, counts, strict=True)):
        raise OutOfGridError(f"{name} {place} is not in the grid of {tuple(counts)} chunks")
    return place


def as_bytes(name: str, data: Any) -> Buffer:
    """Return any buffer as flat bytes."""
    if isinstance(data, bytes):
        return data
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(f"{name} must be bytes, got {type(data).__name__}") from None
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
