"""How unevenly sites share the photons of each band of height. The terms are those of `layers`.

A crown puts a band's photons into one site, and a slope into one group of sites. Fog does neither.
"""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

BANDS, DEPTH, LOWEST = 28, 8.0, -96.0
"""There are so many bands, of this depth in metres, from this height above a node's plane."""
COUNT, SITE_EXCESS, SITE_DUE, GROUP_EXCESS, GROUP_DUE = range(COLUMNS := 5)
"""A band's photons. How many more of its pairs share a site than would if each group's photons
were shuffled, and half the variance of that. And the same of groups, if all were shuffled."""
_GROUP_BITS = 4
"""The cells of a group differ only in so many low bits."""


@kernel
def _compare(together: Floats, counts: Floats, alone: Floats, column: int, out: Floats) -> None:
    """Compare the pairs that are ``together`` with all pairs. Each ends with all bands as one."""
    pairs = counts[BANDS] ** 2 - alone[BANDS]
    share = together[BANDS] / pairs if pairs > 0 else 0.0
    for b in range(BANDS):
        due = share * (counts[b] ** 2 - alone[b])
        out[b, column] += together[b] - due
        out[b, column + 1] += due * (1 - share)


@kernel
def _merge(part: Floats, whole: Floats) -> None:
    """Move a part's counts into the whole. The rows are counts, squared weights, and pairs."""
    for b in range(BANDS + 1):
        whole[0, b], whole[1, b] = whole[0, b] + part[0, b], whole[1, b] + part[1, b]
        # A centroid is no pair with itself, however many photons were merged into it.
        whole[2, b] += part[0, b] ** 2 - part[1, b]
        part[0, b] = part[1, b] = part[2, b] = 0


@kernel
def tally(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    cells: Counts,
    points: Floats,
    centres: Floats,
    heights: Floats,
    slopes: Floats,
    starts: Counts,
    near: Counts,
    work: Floats,
    out: Floats,
) -> None:
    """Fill the zeroed ``out[node, band, column]``. Each node's sites must be in ascending order.

    Its plane has a height at its centre, and a slope in space. ``work`` is (3, 3, BANDS + 1) zeros.
    """
    site, group, everyone = work[0], work[1], work[2]
    for n in range(heights.size):
        rows = near[starts[n] : starts[n + 1]]
        for k, j in enumerate(rows):
            low = heights[n] + LOWEST
            for axis in range(3):
                low += slopes[n, axis] * (points[j, axis] - centres[n, axis])
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                place = (means[i] - low) * (1 / DEPTH)
                if 0 <= place < BANDS:
                    for band in (U(int(place)), U(BANDS)):
                        site[0, band] += weights[i]
                        site[1, band] += weights[i] ** 2
            _merge(site, group)
            if k + 1 == rows.size or (cells[j] ^ cells[rows[k + 1]]) >> _GROUP_BITS:
                _compare(group[2], group[0], group[1], SITE_EXCESS, out[n])
                _merge(group, everyone)
        _compare(everyone[2], everyone[0], everyone[1], GROUP_EXCESS, out[n])
        for b in range(BANDS):
            out[n, b, COUNT] = everyone[0, b]
        for b in range(BANDS + 1):
            everyone[0, b] = everyone[1, b] = everyone[2, b] = 0
