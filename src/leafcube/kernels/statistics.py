"""Measurements that choose and check an encoding: column ranges and round-trip errors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.floating[Any]]
Doubles = NDArray[np.float64]


@kernel
def widen_ranges(
    values: Floats, low: Floats, high: Floats, above_zero: Floats, below_zero: Floats
) -> bool:
    """Widen each lane's extremes, and its values nearest zero; return whether a value is NaN.

    Lane ``j`` takes elements ``j``, ``j + low.size``, ...: unlike a single running minimum, that
    vectorises without ``fastmath``.
    """
    undefined = False
    for start in range(0, values.size, low.size):
        run = values[start : start + low.size]
        for j in range(run.size):
            value = run[j]
            undefined |= value != value
            low[j] = value if value < low[j] else low[j]
            high[j] = value if value > high[j] else high[j]
            above_zero[j] = value if (value > 0) & (value < above_zero[j]) else above_zero[j]
            below_zero[j] = value if (value < 0) & (value > below_zero[j]) else below_zero[j]
    return undefined


@kernel
def worst_errors(values: Floats, restored: Floats) -> tuple[float, float]:
    """Return the largest absolute and relative error. A zero that moves has an infinite one."""
    # Floats that are not negative sort as their bits do, and integer maxima vectorise.
    absolute = relative = np.int64(0)
    for i in range(values.size):
        value = np.float64(values[i])
        error = abs(np.float64(restored[i]) - value)
        ratio = error / abs(value) if error != 0 else 0.0
        absolute = max(absolute, np.float64(error).view(np.int64))
        relative = max(relative, np.float64(ratio).view(np.int64))
    return np.int64(absolute).view(np.float64), np.int64(relative).view(np.float64)


@inline
def _covariance(diag: Doubles, offdiag: Doubles, n: int, i: int, j: int) -> float:
    """Return entry ``(i, j)``, ``j <= i``, of factor ``n`` times its transpose."""
    row_i, row_j = i * (i - 1) // 2, j * (j - 1) // 2
    total = 0.0
    for k in range(j):
        total += offdiag[n, row_i + k] * offdiag[n, row_j + k]
    last = max(diag[n, j], 0.0)
    return float(total + last * (last if i == j else offdiag[n, row_i + j]))


@kernel
def covariance_errors(
    diag: Doubles, offdiag: Doubles, new_diag: Doubles, new_offdiag: Doubles, out: Doubles
) -> None:
    """Fill ``out`` with how far each covariance moved, relative to it, in the Frobenius norm.

    A row holds one Cholesky factor: its diagonal, and its strict lower triangle row by row.
    """
    for n in range(out.size):
        size = change = 0.0
        for i in range(diag.shape[1]):
            for j in range(i + 1):
                old = _covariance(diag, offdiag, n, i, j)
                moved = _covariance(new_diag, new_offdiag, n, i, j) - old
                copies = 1.0 if i == j else 2.0
                size += copies * old * old
                change += copies * moved * moved
        out[n] = np.sqrt(change) / max(np.sqrt(size), 1e-30)
