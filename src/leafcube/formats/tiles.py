"""Checked entry points to the strided tile kernels.

A *plan* has one row per tile: ``source offset, target offset, *shape, *source strides, *target
strides``. Offsets and strides are in bytes. Strides may be negative, and a source stride of zero
repeats an item, which is how a region is filled.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.kernels import tiles as kernels

Memory = bytes | bytearray | memoryview | NDArray[Any]
"""Any C-contiguous buffer. Only its bytes matter."""


def _checked(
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
    if min(source_itemsize, target_itemsize) < 1:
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

    Example
    -------
    >>> import numpy as np
    >>> chunk, out = np.arange(6, dtype="u2").reshape(2, 3), np.zeros((2, 4), "u2")
    >>> copy_tiles(chunk, out, (2, 4, 2, 2, *chunk.strides, *out.strides), 2)
    >>> out.tolist()
    [[0, 0, 1, 2], [0, 0, 4, 5]]
    """
    kernels.copy_tiles(*_checked(source, itemsize, target, itemsize, plan), itemsize)
