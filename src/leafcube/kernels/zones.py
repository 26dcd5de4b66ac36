"""Zones' heights: taking the ground off, leaving a pass out, and telling signal from noise."""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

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
    filled = offsets[0] = 0
    for j in range(len(bounds)):
        first, last, total = left_out[j, 0], left_out[j, 1], 0.0
        for i in range(bounds[j, 0], bounds[j, 1]):
            if minutes.size and first <= minutes[i] <= last:
                continue
            if filled == offsets[j] or out[0, filled - 1] != heights[i]:
                out[0, filled], out[1, filled] = heights[i], 0.0
                filled += 1
            total += weights[i]
            out[1, filled - 1] += weights[i] / units[j]
            out[2, filled - 1] = total / units[j]
        offsets[j + 1] = filled


@kernel
def denoise(
    offsets: Counts, rows: Floats, rates: Floats, floors: Floats, ceilings: Floats, c: np.record
) -> None:
    """Cut each profile of `select` at the top of its signal, and take the noise off, in place.

    Noise has ``rates`` photons a metre, upwards from ``floors``. The top is the height up to
    which the photons are likeliest to be denser than that. Passing ``ceilings``, which the cells'
    neighbours bore out, takes some evidence.
    """
    heights, weights, running = rows[0], rows[1], rows[2]
    filled = start = 0
    for j in range(rates.size):
        stop, rate, floor = offsets[j + 1], rates[j], floors[j]
        signal = 0.0
        for i in range(start, stop):
            signal = max(signal, running[i] - rate * max(heights[i] - floor, 0.0))
        noise = max(rate, c.stray_share * signal)
        extra = max(c.faint_share * signal, math.sqrt(noise / c.layer_depth), c.contrast * noise)
        gain, best, top = math.log1p(extra / noise), -math.inf, start - 1
        for i in range(start, stop if signal > 0 else start):
            score = gain * running[i] - extra * heights[i]
            score -= min(c.ceiling_cost * max(heights[i] - ceilings[j], 0.0), c.most_ceiling_cost)
            if score > best and running[i] - rate * (heights[i] - floor) >= 0.5 * signal:
                best, top = score, i
        total = 0.0
        for i in range(start, top + 1):
            # A photon pays for the noise under it that those before it could not.
            due = running[i] - rate * max(heights[i] - floor, 0.0)
            if due > total:
                heights[filled], weights[filled], running[filled] = heights[i], due - total, due
                filled, total = filled + 1, due
        offsets[j + 1], start = filled, stop
