"""The range of each column of an array, found in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.encoding.blocks import Array, Block, float_type, floats, in_runs, lanes
from leafcube.kernels.statistics import widen_ranges

Doubles = NDArray[np.float64]

EXACT_INTEGERS = 2**53
"""The magnitude up to which float64 holds every integer."""


@dataclass(frozen=True)
class Ranges:
    """Per column, the extremes and the values nearest zero (infinite where there is none).

    ``smallest`` and ``largest`` are the whole array's, and exact even for 64-bit integers.
    """

    low: Doubles
    high: Doubles
    above_zero: Doubles
    below_zero: Doubles
    smallest: float
    largest: float
    finite: bool

    @property
    def magnitude(self) -> float:
        return max(-self.smallest, self.largest)

    @property
    def magnitudes(self) -> Doubles:
        return np.maximum(-self.low, self.high)

    @property
    def extents(self) -> Doubles:
        with np.errstate(over="ignore"):
            return self.high - self.low

    @property
    def dynamic_range(self) -> float:
        """The largest magnitude over the smallest that is not zero; 0 if all values are zero."""
        return self.magnitude / float(min(self.above_zero.min(), -self.below_zero.max()))


def channels(data: Any) -> int:
    """Return how many columns a per-channel encoding sees: the last axis, or one for 1-D."""
    return int(data.shape[-1]) if data.ndim > 1 else 1


def measure(data: Array, columns: int = 1) -> Ranges:
    """Return the ranges of a non-empty array taken as rows of ``columns`` values."""
    widest = lanes(np.full(columns, np.inf, float_type(data.dtype)))

    def scan(blocks: list[Block]) -> tuple[Array, bool]:
        extremes = np.stack([widest, -widest, widest, -widest])
        undefined = any(widen_ranges(floats(piece), *extremes) for _, piece in blocks)
        return extremes.reshape(4, -1, columns), undefined

    runs = in_runs(scan, data, columns)
    extremes = np.concatenate([run for run, _ in runs], axis=1)
    low, above_zero = extremes[::2].min(axis=1).astype(np.float64)
    high, below_zero = extremes[1::2].max(axis=1).astype(np.float64)
    smallest, largest = float(low.min()), float(high.max())
    magnitude = max(-smallest, largest)
    finite = magnitude < np.inf and not any(undefined for _, undefined in runs)
    if data.dtype.kind in "iu" and magnitude >= EXACT_INTEGERS:
        smallest, largest = int(data.min()), int(data.max())
    return Ranges(low, high, above_zero, below_zero, smallest, largest, finite)
