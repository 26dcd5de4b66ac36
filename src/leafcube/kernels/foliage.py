"""Cover and plant area from a cell's signal, by GEDI L2B's definitions."""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

METRES = 150
"""Profiles have a value at each whole metre from the ground, up to this."""
_REFLECTANCE = 0.6 / 0.4
"""Of plants over that of the ground."""
_LEAST_GAP = math.exp(-5)
"""It keeps the plant area index at 10 where no ground was seen."""
_UPPER_HALF = 0.8
"""Of a ground pulse, over its lower half, which has the laser's tail."""
_LITTER = 1.0
"""Photons up to this height are the ground's."""


@inline
def _plant_area(cover: float) -> float:
    return -2 * math.log(max(1 - cover, _LEAST_GAP)) + 0.0


@kernel
def _under(means: Floats, running: Floats, height: float, step: float) -> float:
    """Return the weight up to ``height``, with each centroid spread over ``step``."""
    at, stop = 0, means.size
    while at < stop:
        middle = (at + stop) >> 1
        at, stop = (middle + 1, stop) if means[middle] + step / 2 <= height else (at, middle)
    whole = running[at - 1] if at else 0.0
    if at == means.size or means[at] - step / 2 >= height:
        return float(whole)
    return float(whole + (running[at] - whole) * ((height - means[at]) / step + 0.5))


@inline
def _between(means: Floats, running: Floats, low: float, high: float, step: float) -> float:
    return _under(means, running, high, step) - _under(means, running, low, step)


@inline
def _raised(height: float, relief: float) -> float:
    """Undo `stand.flattened`."""
    return (height + math.hypot(height, 2 * relief)) / 2


@kernel
def cover_above(
    offsets: Counts,
    means: Floats,
    running: Floats,
    ground: Floats,
    relief: Floats,
    step: float,
    out: Floats,
) -> None:
    """Fill the zeroed ``out[d, m]`` with the cover that lies over ``m`` metres above the ground.

    ``step`` is the spacing of a smoothed waveform, and 0 for photons. A ground pulse's upper
    half is taken to mirror its lower one.
    """
    for d in range(ground.size):
        heights, weight = means[offsets[d] : offsets[d + 1]], running[offsets[d] : offsets[d + 1]]
        if step:
            ground_weight = (1 + _UPPER_HALF) * _under(heights, weight, ground[d], step)
        else:
            ground_weight = _under(heights, weight, ground[d] + _raised(_LITTER, relief[d]), step)
        plants = weight[-1] - ground_weight
        if not plants > 0:
            continue
        cover, above = plants / (plants + _REFLECTANCE * ground_weight), 0.0
        for metres in range(int(min(heights[-1] - ground[d], out.shape[1] - 1.0)), -1, -1):
            low, high = float(metres), metres + 1.0 if metres < out.shape[1] - 1 else math.inf
            if not step:
                low, high = _raised(max(low, _LITTER), relief[d]), _raised(high, relief[d])
            layer = _between(heights, weight, ground[d] + low, ground[d] + high, step)
            if step:
                layer -= _UPPER_HALF * _between(
                    heights, weight, ground[d] - high, ground[d] - low, step
                )
            above = out[d, metres] = above + max(layer, 0.0)
        for metres in range(1, out.shape[1] if above > 0 else 0):
            out[d, metres] *= cover / above
        out[d, 0] = cover


@kernel
def plant_area(cover: Floats, diversity: Floats) -> None:
    """Turn profiles of cover into plant area, and fill the entropy of its 1 m layers."""
    for d in range(len(cover)):
        total = above = cover[d, 0] = _plant_area(cover[d, 0])
        diversity[d] = 0
        for metres in range(1, cover.shape[1]):
            if above == 0:
                break
            cover[d, metres] = _plant_area(cover[d, metres])
            share, above = (above - cover[d, metres]) / total, cover[d, metres]
            diversity[d] -= share * math.log(share) if share > 0 else 0.0
