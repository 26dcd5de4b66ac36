"""Linear and logarithmic quantization, and the way back.

Values are flat, in C order. Per-column parameters come as lanes: the columns' values repeated to
a few hundred, so that lane ``j`` serves elements ``j``, ``j + lanes``, ... and the inner loops
vectorise however few the columns are. The logarithms are NumPy's, taken between two kernels:
Numba's differ in the last place, which would move codes that lie on an edge.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.floating[Any]]
Doubles = NDArray[np.float64]
Codes = NDArray[np.unsignedinteger[Any]]


@inline
def _position(value: Any, low: float, high: float, span: float, steps: float) -> float:
    """Return how many steps above ``low`` the clipped value lies."""
    wide = np.float64(value)
    clipped = low if wide < low else high if wide > high else wide
    return (clipped - low) / span * steps


@kernel
def quantize(
    values: Floats,
    low: Doubles,
    high: Doubles,
    span: Doubles,
    steps: float,
    truncate: bool,
    codes: Codes,
) -> None:
    """Spread codes ``0..steps`` evenly from ``low`` to ``high``."""
    for start in range(0, values.size, low.size):
        run, out = values[start : start + low.size], codes[start : start + low.size]
        for j in range(run.size):
            position = _position(run[j], low[j], high[j], span[j], steps)
            out[j] = np.int32(position if truncate else np.rint(position))


@kernel
def magnitudes(values: Floats, out: Doubles) -> None:
    """Fill ``out`` with ``abs(values)``, and 1 for 0, whose logarithm is slow and not needed."""
    for i in range(values.size):
        out[i] = abs(values[i]) if values[i] != 0 else 1


@kernel
def quantize_logarithms(
    values: Floats,
    logarithms: Doubles,
    signed: bool,
    low: Doubles,
    high: Doubles,
    span: Doubles,
    steps: float,
    codes: Codes,
) -> None:
    """Spread codes ``1..steps + 1`` over the ``logarithms`` of the values' magnitudes.

    Zero gets code 0. So does a negative value, unless its logarithm is to be ``signed``.
    """
    for start in range(0, values.size, low.size):
        stop = start + low.size
        run, logs, out = values[start:stop], logarithms[start:stop], codes[start:stop]
        for j in range(run.size):
            negative = run[j] < 0
            position = _position(-logs[j] if negative else logs[j], low[j], high[j], span[j], steps)
            live = (run[j] > 0) | (signed & negative)
            out[j] = np.int32(np.rint(position) + 1 if live else 0.0)


@kernel
def dequantize(
    codes: Codes, first: float, low: Doubles, span: Doubles, steps: float, out: Floats
) -> None:
    """Fill ``out`` with each code's place on the scale, code ``first`` being at ``low``."""
    for start in range(0, codes.size, low.size):
        run, places = codes[start : start + low.size], out[start : start + low.size]
        for j in range(run.size):
            places[j] = low[j] + (run[j] - first) / steps * span[j]
