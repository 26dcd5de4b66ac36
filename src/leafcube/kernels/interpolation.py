"""Cubic interpolation of a map projection, which is smooth and slow."""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]


@inline
def _cubic(a: float, b: float, c: float, d: float, at: float) -> float:
    return a + at * (b + at * (c + at * d))


@kernel
def places(
    terms: Floats,
    patches: Counts,
    rows: Counts,
    columns: Counts,
    side: int,
    offsets: Floats,
    out: Floats,
) -> None:
    """Fill ``out`` (2, offsets, cells) with two polynomials at some places in each cell.

    ``terms[patch, which, i, j]`` multiplies row**i * column**j, both as fractions of ``side``.
    """
    for which in range(2):
        for k in range(offsets.shape[0]):
            for c in range(patches.size):
                t = terms[patches[c], which]
                up, along = (rows[c] + offsets[k, 0]) / side, (columns[c] + offsets[k, 1]) / side
                out[which, k, c] = _cubic(
                    _cubic(t[0, 0], t[0, 1], t[0, 2], t[0, 3], along),
                    _cubic(t[1, 0], t[1, 1], t[1, 2], t[1, 3], along),
                    _cubic(t[2, 0], t[2, 1], t[2, 2], t[2, 3], along),
                    _cubic(t[3, 0], t[3, 1], t[3, 2], t[3, 3], along),
                    up,
                )


@inline
def _down(nodes: Floats, row: int, column: int, weights: Floats, base: float) -> float:
    total = 0.0
    for k in range(4):
        total += weights[k] * (nodes[row + k, column] - base)
    return total


@kernel
def refine(nodes: Floats, weights: Floats, top: int, left: int, out: Floats) -> None:
    """Fill ``out`` from ``nodes``, the values at every n-th row and column.

    ``weights`` (n, 4) are those of the four nodes around each place between two nodes.
    ``out`` starts ``top`` rows and ``left`` columns past ``nodes[1, 1]``.
    """
    step = weights.shape[0]
    for i in range(out.shape[0]):
        row, down, line = (top + i) // step, weights[(top + i) % step], out[i]
        for column in range(left // step, (left + line.size - 1) // step + 1):
            base = nodes[row + 1, column + 1]  # differences from it round far less
            a, b = _down(nodes, row, column, down, base), _down(nodes, row, column + 1, down, base)
            c = _down(nodes, row, column + 2, down, base)
            d = _down(nodes, row, column + 3, down, base)
            first = column * step - left
            run, across = line[max(first, 0) : first + step], weights[max(-first, 0) :]
            for j in range(run.size):
                run[j] = base + (
                    across[j, 0] * a + across[j, 1] * b + across[j, 2] * c + across[j, 3] * d
                )
