"""Quantile rules besides the reference's. Digests are laid out as in `kernels.tdigest`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]


@inline
def _first_over(running: Floats, start: int, stop: int, weight: float) -> int:
    """Return the first centroid that takes the running weight past ``weight``, or the last."""
    last = stop - 1
    while start < last:
        middle = (start + last) >> 1
        start, last = (start, middle) if running[middle] > weight else (middle + 1, last)
    return start


@kernel
def between_ranks(
    offsets: Counts, means: Reals, running: Floats, fractions: Floats, out: Floats
) -> None:
    """Fill ``out[k, d]`` as NumPy would from each mean repeated by its weight."""
    for d in range(offsets.size - 1):
        start, stop = offsets[d], offsets[d + 1]
        for k in range(fractions.size):
            rank = max(running[stop - 1] - 1.0, 0.0) * fractions[k]
            part = rank - np.floor(rank)
            i = _first_over(running, start, stop, rank - part)
            low = np.float64(means[i])
            high = np.float64(means[_first_over(running, i, stop, rank - part + 1.0)])
            out[k, d] = (
                low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)
            )


@kernel
def by_share(
    offsets: Counts, means: Reals, running: Floats, fractions: Floats, out: Floats
) -> None:
    """Fill ``out[k, d]`` from the CDF that is linear between the middles of the centroids."""
    for d in range(offsets.size - 1):
        start, stop = offsets[d], offsets[d + 1]
        for k in range(fractions.size):
            target = fractions[k] * running[stop - 1]
            i = _first_over(running, start, stop, target)
            if target < (running[i] + (running[i - 1] if i > start else 0.0)) / 2:
                i -= 1
            if i < start or i == stop - 1:
                out[k, d] = means[max(i, start)]
                continue
            below = (running[i] + (running[i - 1] if i > start else 0.0)) / 2
            part = (target - below) / ((running[i] + running[i + 1]) / 2 - below)
            low, high = np.float64(means[i]), np.float64(means[i + 1])
            out[k, d] = high if math.isnan(part) else min(low + part * (high - low), high)
