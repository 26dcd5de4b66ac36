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
    offsets: Counts,
    means: Reals,
    running: Floats,
    fractions: Floats,
    is_hazen: bool,
    smoothing: float,
    out: Floats,
) -> None:
    """Fill ``out[k, d]`` as NumPy would from each mean repeated by its weight.

    That is the average height of one unit of weight, so it serves fractional weights too. The
    unit is widened either way by ``smoothing`` times the standard error of its rank. Hazen's rule
    centres the unit on the fraction, where NumPy's default leans towards the median.
    """
    for d in range(offsets.size - 1):
        start, stop = offsets[d], offsets[d + 1]
        last = max(running[stop - 1] - 1.0, 0.0)
        for k in range(fractions.size):
            rank = last * fractions[k] + is_hazen * (fractions[k] - 0.5)
            rank = min(max(rank, 0.0), last)
            wider = min(smoothing * math.sqrt(rank * (1 - fractions[k])), rank, last - rank)
            rank, unit = rank - wider, min(running[stop - 1], 1.0) + 2 * wider
            i = _first_over(running, start, stop, rank)
            height = np.float64(means[i])
            while i < stop - 1 and running[i] < rank + unit:
                rise = np.float64(means[i + 1]) - np.float64(means[i])
                height += rise * ((rank + unit - running[i]) / unit)
                i += 1
            out[k, d] = min(height, np.float64(means[i]))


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
