"""Pairs of photons, by how far apart they are. The terms are those of `layers`.

Crowns, slopes and the ground make neighbouring photons alike in height. Cloud does not.
"""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

BINS, DEPTH = 192, 0.5
"""Photons are counted in so many bins of this depth in metres, around their node's level."""
LAGS = np.array([0, 1, 3, 7, 15, 31, 63, BINS])
"""A pair is counted for each of these that its two bins are no further apart than."""
GROUPS = np.array([0, 2, 4, 62])
"""And for each group that holds both photons: a site, its parent, its grandparent, and all. The
cells of a group differ only in so many low bits."""


@kernel
def _add_pairs(counts: Floats, sums: Floats, out: Floats) -> None:
    """Add a histogram's pairs for each lag. ``sums`` has three times its bins, the first zeros."""
    total = 0.0
    for b in range(U(BINS)):
        total += counts[b]
        sums[U(BINS) + b] = total
    for b in range(U(2 * BINS), U(3 * BINS)):
        sums[b] = total
    for b in range(BINS):
        if counts[U(b)] > 0:
            for k in range(LAGS.size):
                lag = min(LAGS[k], BINS - 1)
                out[k] += counts[U(b)] * (sums[U(BINS + b + lag)] - sums[U(BINS + b - lag - 1)])


@kernel
def count(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    cells: Counts,
    levels: Floats,
    starts: Counts,
    near: Counts,
    counts: Floats,
    sums: Floats,
    out: Floats,
) -> None:
    """Fill the zeroed ``out[node, group, lag]``. Each node's sites must be in ascending order.

    ``counts`` is (groups, BINS) zeros, and ``sums`` is 3 * BINS zeros.
    """
    for n in range(levels.size):
        rows, low, alone = near[starts[n] : starts[n + 1]], levels[n] - DEPTH * BINS / 2, 0.0
        for k, j in enumerate(rows):
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                place = (means[i] - low) * (1 / DEPTH)
                if 0 <= place < BINS:
                    counts[0, U(int(place))] += weights[i]
                    alone += weights[i] ** 2
            for group in range(GROUPS.size):
                if k + 1 < rows.size and (cells[j] ^ cells[rows[k + 1]]) >> GROUPS[group] == 0:
                    break
                _add_pairs(counts[group], sums, out[n, group])
                for b in range(U(BINS)):
                    if group + 1 < GROUPS.size:
                        counts[group + 1, b] += counts[group, b]
                    counts[group, b] = 0
        # A centroid is no pair with itself, however many photons were merged into it.
        for group in range(GROUPS.size):
            for k in range(LAGS.size):
                out[n, group, k] -= alone
