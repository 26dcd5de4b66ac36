"""Cloud above the photons of each node. The terms are those of `layers`."""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

BINS, _DEPTH = 2048, 16.0
"""Photons are counted in so many bins at most, of this depth in metres."""


@kernel
def _mean(counts: Floats, first: int, stop: int) -> float:
    """Return the mean of those of ``counts[first:stop]`` that exist, with half a photon more."""
    total, first, stop = 0.5, max(first, 0), min(stop, counts.size)
    for k in range(first, stop):
        total += counts[k]
    return total / max(stop - first, 1)


@kernel
def _stands_out(counts: Floats, first: int, usual: float, c: np.record) -> bool:
    """Return whether two bins hold too many photons for a ``usual`` number in each."""
    held = _mean(counts, first, first + 2)
    return held > usual and 2 * (held * math.log(held / usual) - held + usual) > c.cloud_evidence


@kernel
def _base(counts: Floats, c: np.record) -> float:
    """Return the bin where cloud starts: a second layer, higher than trees, above a gap."""
    usual, tallest = _mean(counts, 0, counts.size), int(c.tallest_tree / _DEPTH)
    for k in range(counts.size - tallest):
        around = max(_mean(counts, k - 8, k - 1), _mean(counts, k + 3, k + 7))
        if not _stands_out(counts, k, min(usual, around), c):
            continue
        # This is the lowest layer. The emptiest height above it is the gap.
        ground = k + (counts[k + 1] > counts[k])
        gap, clear = ground, math.inf
        for at in range(ground + 2, ground + tallest):
            if _mean(counts, at, at + 2) <= clear:
                gap, clear = at + 1, _mean(counts, at, at + 2)
        if clear > c.cloud_gap * counts[ground]:  # a steep slope, or the cloud's own lower side
            return math.inf
        clear = max(clear, _mean(counts, ground - 8, ground - 1), _mean(counts, gap - 2, gap + 1))
        for at in range(max(gap, ground + tallest - 2), counts.size):
            if _stands_out(counts, at, clear, c):
                return float(gap if at < ground + tallest + 2 else ground + tallest + 1)
        break
    return math.inf


@kernel
def bases(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    starts: Counts,
    near: Counts,
    c: np.record,
    counts: Floats,
    out: Floats,
) -> None:
    """Fill ``out`` with the height above which each node has cloud, or with infinity."""
    for n in range(out.size):
        low, high, out[n] = math.inf, -math.inf, math.inf
        for j in near[starts[n] : starts[n + 1]]:
            low, high = min(low, means[offsets[j]]), max(high, means[offsets[j + 1] - 1])
        if not high - low > c.tallest_tree:
            continue
        size = int(min((high - low) / _DEPTH + 2, BINS))
        counts[:size] = 0
        for j in near[starts[n] : starts[n + 1]]:
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                counts[U(int(min((means[i] - low) * (1 / _DEPTH), size - 1.0)))] += weights[i]
        out[n] = low + _DEPTH * _base(counts[:size], c)
