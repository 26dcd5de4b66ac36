"""Zones' heights: taking the ground off, and leaving a pass out."""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Singles = NDArray[np.float32]


@kernel
def above(
    offsets: Counts, means: Floats, cells: Floats, out_offsets: Counts, out: Singles, rows: Counts
) -> None:
    """Copy each digest's heights between two limits, above its ground and as `stand.flattened`.

    The rows of ``cells`` are the ground, the relief and the limits; NaN copies nothing. ``rows``
    tells where each height came from.
    """
    filled = out_offsets[0] = 0
    for d in range(offsets.size - 1):
        ground, relief, low, high = cells[0, d], cells[1, d], cells[2, d], cells[3, d]
        for i in range(offsets[d], offsets[d if math.isnan(ground) else d + 1]):
            height = means[i] - ground
            out[filled] = height - relief * relief / height if abs(height) > relief else 0.0
            rows[filled] = i
            filled += (low <= means[i]) & (means[i] <= high)
        out_offsets[d + 1] = filled


@kernel
def tally(
    offsets: Counts, means: Floats, weights: Floats, owners: Counts, cells: Floats, out: Floats
) -> None:
    """Add the weights between two limits, and their moments about a base, to their ``owners``.

    The rows of ``cells`` are each digest's limits and base; NaN adds nothing.
    """
    for d in range(offsets.size - 1):
        low, high, base = cells[0, d], cells[1, d], cells[2, d]
        for i in range(U(offsets[d]), U(offsets[d + 1])):
            if low <= means[i] <= high:
                out[0, U(owners[i])] += weights[i]
                out[1, U(owners[i])] += weights[i] * (means[i] - base)


@kernel
def select(
    bounds: Counts,
    heights: Singles,
    weights: Singles,
    minutes: Counts,
    left_out: Counts,
    units: Floats,
    offsets: Counts,
    out: Floats,
) -> None:
    """Copy each run ``bounds[j]`` of centroids, without those of the minutes ``left_out[j]``.

    That is a first and a last minute; ``minutes`` is empty if nothing is left out. The rows of
    ``out`` are heights, weights in ``units[j]``, and running weights. Equal heights are merged.
    """
    filled, one = U(0), U(1)
    offsets[0] = 0
    for j in range(len(bounds)):
        first, last, scale = left_out[j, 0], left_out[j, 1], 1 / units[j]
        total, before, previous = 0.0, 0.0, np.float32(math.nan)
        for i in range(U(bounds[j, 0]), U(bounds[j, 1])):
            # Passes are mixed at random, so a branch on them would often be mispredicted.
            is_kept = minutes.size == 0 or not U(minutes[i] - first) <= U(last - first)
            is_new = is_kept & (heights[i] != previous)
            before, previous = (total, heights[i]) if is_new else (before, previous)
            total += weights[i] * is_kept
            filled += U(is_new)
            if total > 0:
                out[0, filled - one], out[1, filled - one] = previous, (total - before) * scale
                out[2, filled - one] = total * scale
        offsets[j + 1] = filled
