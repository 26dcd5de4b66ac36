"""The delta filter: differences down each column, zigzagged, one column after another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

Codes = NDArray[np.unsignedinteger[Any]]


@kernel
def to_differences(codes: Codes, columns: int, out: Codes) -> None:
    """Filter flat rows of ``columns`` codes into ``out``, of the same size and type."""
    rows, bits = codes.size // columns, 8 * codes.itemsize
    for column in range(columns):
        previous = np.int64(0)
        for row in range(rows):
            code = np.int64(codes[np.uint64(row * columns + column)])
            step = code - previous
            out[np.uint64(column * rows + row)] = (step << 1) ^ -((step >> (bits - 1)) & 1)
            previous = code


@kernel
def from_differences(differences: Codes, columns: int, out: Codes) -> None:
    """Undo ``to_differences``. The running sum wraps as it is stored."""
    rows = differences.size // columns
    for column in range(columns):
        code = np.int64(0)
        for row in range(rows):
            zigzag = np.int64(differences[np.uint64(column * rows + row)])
            code += (zigzag >> 1) ^ -(zigzag & 1)
            out[np.uint64(row * columns + column)] = code
