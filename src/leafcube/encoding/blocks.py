"""Walking an array of any layout in blocks that fit a core's cache, on the thread pool."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube.kernels import as_input

R = TypeVar("R")
Array = NDArray[Any]
Block = tuple[slice, Array]
"""A piece of an array, after its place among the array's elements in C order."""

BLOCK_SIZE = 1 << 17
_BLOCKS_PER_THREAD = 4
_LANES = 768


def pieces(data: Array, columns: int = 1) -> Iterator[Array]:
    """Yield views that cover ``data`` in C order, each some whole rows of ``columns`` values."""
    if data.size == 0:
        return
    if data.flags.c_contiguous or data.ndim == 1:
        data = data.reshape(-1, columns)
    row_size = data.size // len(data)
    if row_size > max(BLOCK_SIZE, columns):
        for row in data:
            yield from pieces(row, columns)
        return
    step = max(1, BLOCK_SIZE // row_size)
    for start in range(0, len(data), step):
        yield data[start : start + step]


def in_runs(work: Callable[[list[Block]], R], data: Array, columns: int = 1) -> list[R]:
    """Cut ``data`` into blocks and give each thread one run of them."""
    blocks, offset = [], 0
    for piece in pieces(data, columns):
        blocks.append((slice(offset, offset + piece.size), piece))
        offset += piece.size
    spans = pool.spans(len(blocks), _BLOCKS_PER_THREAD)
    return pool.each(work, [blocks[start:stop] for start, stop in spans])


def float_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """Return the type in which kernels see values of ``dtype``."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def floats(piece: Array) -> Array:
    """Return ``piece`` flat, as float32 if that holds its every value and else as float64."""
    return as_input(piece, float_type(piece.dtype))


def lanes(per_column: Array) -> Array:
    """Repeat one value per column to a length at which the kernels' inner loops vectorise."""
    return np.tile(per_column, max(1, _LANES // (32 * per_column.size) * 32))
