"""Profiles of the photons around a plane, and what the networks are shown of them.

The terms are those of `layers` and `planes`. A profile counts photons in bins of height.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Counts = NDArray[np.int64]
Records = NDArray[np.record]

_NEAR = np.array([0.2, 0.5, 0.9, 1.4, 2.1, 3, 4.5])
_BELOW = np.r_[-50, -30, -20, -14, -10, -7, -_NEAR[::-1]]
EDGES = np.r_[_BELOW, _NEAR, 6:41:2, 43, 46, 50, 55, 61, 68, 78, 92, 112]
"""Of a profile's bins, in metres."""
_BINS, _DEPTHS = EDGES.size - 1, np.diff(EDGES)
_BIN_OF = (EDGES.searchsorted(np.arange(-49.95, 112.1, 0.1)) - 1).clip(0, _BINS - 1).astype("u1")
"""The bin of each tenth of a metre."""
PROFILE = _BINS + 2
"""A profile ends with the photons of signal and the rate of noise that it was made from."""
_MERGED = EDGES.searchsorted(np.r_[_BELOW, _NEAR, 6, 8, 10, 14, 20, 30, 50])
"""The edges that are left in the ground's network, which needs less detail among the crowns."""
SHARES = _MERGED.size + 1
"""That network's inputs for each profile."""
UNDER_PLANE = int(_BELOW.searchsorted(-0.9))
"""So many of them lie more than 0.9 m under the plane."""

MOST_TOPS, TOP_INPUTS = 24, 40
"""The photons of a site that are tried as its highest signal, and the inputs for each."""
APART, NOISE, SUPPORT, NEAR_SHARE, WIDE_SHARE = 3, 4, 13, 22, 32
"""Among the inputs: the depth under a photon in which no other is tried, the noise, the deviations
by which the 3 m under it pass that, and ten times each profile's share of signal around it."""
_OWN_DEPTHS = np.array([1.0, 3.0, 7.0, 15.0])
_OWN_RANKS = np.array([1, 2, 4, 8])
_WINDOWS = np.array([-7.0, -2.5, 0.0, 2.5, 7.0, 16.0])
"""A photon is judged by its site's photons within these depths and at these ranks under it, and by
each profile between these heights over it."""


@inline
def _say(square: float, spread: float) -> float:
    """Return the weight of a neighbour at this squared distance."""
    return 1 / (1 + square / (4 * spread**2)) ** 2


@kernel
def pool(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    points: Floats,
    layers: Records,
    found: Records,
    centres: Floats,
    starts: Counts,
    near: Counts,
    spread: float,
    out: Singles,
) -> None:
    """Fill the zeroed ``out`` with a profile around each centre's plane in ``found``."""
    for n in range(len(centres)):
        profile = out[n]
        for j in near[starts[n] : starts[n + 1]]:
            level, square = found[n].height, 0.0
            for axis in range(3):
                step = points[j, axis] - centres[n, axis]
                level, square = level + found[n].slope[axis] * step, square + step * step
            say = _say(square, spread)
            room = min(layers[j].top - level + 0.1, EDGES[-1])
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                above = means[i] - level
                if EDGES[0] < above < room:
                    place = _BIN_OF[U(np.int64((above - EDGES[0]) * 10))]
                    profile[place] += np.float32(say * weights[i])
            profile[_BINS] += say * layers[j].signal
            profile[_BINS + 1] += say * layers[j].noise


@kernel
def mix(
    profiles: Singles,
    rows: Counts,
    sources: Floats,
    centres: Floats,
    starts: Counts,
    near: Counts,
    spread: float,
    out: Singles,
) -> None:
    """Add to ``out`` the profiles of the sources near each centre. ``rows`` has each one's."""
    for n in range(len(centres)):
        for j in near[starts[n] : starts[n + 1]]:
            square, row = 0.0, rows[j]
            for axis in range(3):
                square += (sources[j, axis] - centres[n, axis]) ** 2
            say = np.float32(_say(square, spread))
            for b in range(U(PROFILE)):
                out[U(n), b] += say * profiles[U(row), b]


@kernel
def shares(profiles: Singles, first: int, inputs: Singles) -> None:
    """Fill `SHARES` inputs from ``first``: each profile less its noise, as shares of its signal."""
    for n in range(len(profiles)):
        scale, noise = 1 / (profiles[n, _BINS] + 1), profiles[n, _BINS + 1]
        for k in range(SHARES - 2):
            held = 0.0
            for b in range(U(_MERGED[k]), U(_MERGED[k + 1])):
                held += profiles[n, b] - noise * _DEPTHS[b]
            inputs[n, U(first + k)] = held * scale
        inputs[n, first + SHARES - 2], inputs[n, first + SHARES - 1] = scale, noise * scale


@kernel
def _between(profile: Singles, low: float, high: float) -> float:
    """Return the photons between two heights, if those of each bin are spread evenly."""
    b, held = _BIN_OF[U(np.int64((min(max(low, EDGES[0]), EDGES[-1]) - EDGES[0]) * 10))], 0.0
    for k in range(np.int64(b), _BINS):
        if EDGES[k] >= high:
            break
        held += profile[k] * (min(EDGES[k + 1], high) - max(EDGES[k], low)) / _DEPTHS[k]
    return held


@kernel
def treetops(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    layers: Records,
    sites: Counts,
    levels: Floats,
    limits: Floats,
    profiles: Singles,
    size: float,
    starts: Counts,
    heights: Floats,
    rests: Floats,
    inputs: Singles,
) -> None:
    """List the photons that may be each site's highest signal, downwards, with their inputs.

    Those of the n-th site are ``starts[n]:starts[n + 1]``, and ``rests`` gets its top if none of
    them is. ``profiles`` is (2, sites, PROFILE): a near and a wide one around its height in
    ``levels``. The wide one may be empty. No photon over a site's height in ``limits`` is listed.
    """
    filled = starts[0] = 0
    for n in range(sites.size):
        layer, start, stop = layers[sites[n]], offsets[sites[n]], offsets[sites[n] + 1]
        # In dense noise, not every photon is tried.
        depth, rests[n] = layer.roof - levels[n], levels[n]
        apart, last = depth / 20 if layer.noise * depth > 12 else 0.0, min(layer.roof, limits[n])
        for i in range(stop - 1, start - 1, -1):
            if not means[i] <= last or math.isnan(depth):
                continue
            x, above, last = inputs[filled], means[i] - levels[n], means[i] - apart
            heights[filled], filled = means[i], filled + 1
            x[0], x[1], x[2], x[3] = above, means[i] - layer.middle, layer.roof - means[i], apart
            x[4], x[5] = 20 * layer.noise, 1 / layer.signal
            x[6], x[7] = layer.thinness, layer.slope
            x[8], x[9] = min(size, 200.0) / 12, layer.top - means[i]
            x[10] = means[i + 1] - means[i] if i + 1 < stop else math.inf
            x[11], under, held = layer.scatter, i, 0.0
            for k in range(4):
                while under >= start and means[under] > means[i] - _OWN_DEPTHS[k]:
                    held, under = held + weights[under], under - 1
                due, lower = layer.noise * _OWN_DEPTHS[k], i - _OWN_RANKS[k]
                x[12 + k] = (held - 1 - due) / math.sqrt(due + 1)
                x[16 + k] = means[i] - means[lower] if lower >= start else math.inf
            for wide in range(2):
                profile, first = profiles[wide, n], 20 + 10 * wide
                signal, noise = profile[_BINS] + 1, profile[_BINS + 1]
                x[first], x[first + 1], x[first + 2] = 10 / signal, noise, 0
                x[first + 8] = _between(profile, -20.0, -3.0)
                x[first + 9] = 10 * _between(profile, above - 20, above - 7) / signal
                for k in range(5):
                    low, high = above + _WINDOWS[k], above + _WINDOWS[k + 1]
                    due = noise * (high - low)
                    excess = _between(profile, low, high) - due
                    x[first + 3 + k] = excess / math.sqrt(due + 1)
                    x[first + 2] += 10 * excess / signal if 0 < k < 4 else 0.0
            is_crowded = x[SUPPORT] > 2.9 + 3.5 * math.sqrt(layer.noise)
            if above < 0 or is_crowded or filled - starts[n] == MOST_TOPS:
                rests[n] = max(means[i], levels[n])
                break
        starts[n + 1] = filled
