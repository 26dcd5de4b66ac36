"""A waveform's lowest mode, and the part of it that is signal.

Every threshold is a multiple of one of the digest's own weights, so the unit of flux has no say.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

STEP = 0.25
"""Of the grid that a waveform is smoothed on, in metres."""
BINS = 2048
TAPS = 24
"""The most bins that smoothing reaches to each side."""
_SAMPLE = 0.15
"""GEDI's spacing of samples."""
_NEARBY = 48
"""The bins above a mode that it is compared with."""


@kernel
def _smooth(
    means: Reals, weights: Reals, clipped: bool, c: np.record, work: Floats
) -> tuple[float, int, float]:
    """Fill ``work[1]``. Return its first bin's height, its length, and the level of its noise."""
    least = most = np.float64(weights[0])
    spacing, fullest = 2.0, 0
    for i in range(1, means.size):
        least, apart = min(least, weights[i]), np.float64(means[i]) - means[i - 1]
        spacing = min(spacing, apart) if apart > 0 else spacing
        if weights[i] > most:
            most, fullest = np.float64(weights[i]), i
    spacing = max(spacing, _SAMPLE)
    strength = min(max((most / least - c.faint_ratio) / (c.strong_ratio - c.faint_ratio), 0.0), 1.0)
    sigma = max(
        c.faint_smoothing + strength * (c.strong_smoothing - c.faint_smoothing), 0.7 * spacing
    )
    taps = min(math.ceil(4 * sigma / STEP), TAPS)

    room = (BINS - 4 * TAPS - 4) * STEP
    low = max(np.float64(means[0]), min(means[-1] - room, means[fullest] - room / 2))
    span = min(np.float64(means[-1]) - low, room)
    size = int(span / STEP) + 2 * taps + 3
    spread, smooth = work[0], work[1]
    spread[: size + 2 * taps] = 0
    for i in range(means.size):
        if 0 <= means[i] - low <= span:
            place = (means[i] - low) / STEP
            at, part = int(place) + 2 * taps + 1, place - int(place)
            spread[at] += weights[i] / most * (1 - part)
            spread[at + 1] += weights[i] / most * part
    smooth[:size] = 0
    for tap in range(taps + 1):
        share = math.exp(-0.5 * (tap * STEP / sigma) ** 2) * STEP / (sigma * 2.5066)
        share, left, right = share if tap else share / 2, U(taps - tap), U(taps + tap)
        for b in range(U(size)):
            smooth[b] += share * (spread[left + b] + spread[right + b])
    # Samples under some threshold were dropped, so the least one left is the level of the noise.
    # Widely spaced centroids are no such samples.
    noise = least / most * STEP / spacing * (_SAMPLE / spacing) if clipped else 0.0
    return low - (taps + 1) * STEP, size, noise


@inline
def _largest(values: Floats) -> float:
    most = 0.0
    for value in values:
        most = max(most, value)
    return most


@kernel
def _lowest_mode(smooth: Floats, least: float, c: np.record) -> tuple[int, float]:
    """Return the bin of the lowest mode that reaches ``least``, and the largest mode under it."""
    rival, is_rising = 0.0, True
    for b in range(1, smooth.size - 1):
        # The margin keeps rounding from making modes on a plateau.
        was_rising, is_rising = is_rising, smooth[b + 1] > smooth[b] * 1.0001
        if (
            was_rising
            and not is_rising
            and smooth[b] >= c.mode_share * _largest(smooth[b : b + _NEARBY])
        ):
            if smooth[b] >= least:
                return b, rival
            rival = max(rival, smooth[b])
    return smooth.size // 2, least


@kernel
def _trust(smooth: Floats, mode: int, rival: float, noise: float) -> float:
    """Doubt a mode that is faint, has a near miss under it, or is broad, as on a slope."""
    low = high = mode
    while low > 0 and smooth[low - 1] > smooth[mode] / 2:
        low -= 1
    while high < smooth.size - 1 and smooth[high + 1] > smooth[mode] / 2:
        high += 1
    excess = max((high - low + 1) * STEP - 5, 0.0) / 2.5
    clear = 1 / (1 + (noise / smooth[mode]) ** 4) * (1 - 0.5 * min(rival / noise, 1.0) ** 2)
    return float(clear / (1 + excess**2))


@kernel
def analyse(
    offsets: Counts,
    means: Reals,
    weights: Reals,
    clipped: bool,
    given: Floats,
    c: np.record,
    work: Floats,
    found: Floats,
    signal_offsets: Counts,
    signal: Floats,
) -> None:
    """Fill ``found`` with each ground and its quality, and ``signal`` with smoothed digests.

    ``given`` is a ground that the signal must reach down to as well, or NaN. ``work`` is
    (2, BINS). The rows of ``signal`` are means, weights and running weights.
    """
    filled = signal_offsets[0] = 0
    for d in range(offsets.size - 1):
        start, stop = offsets[d], offsets[d + 1]
        origin, size, noise = _smooth(means[start:stop], weights[start:stop], clipped, c, work)
        smooth = work[1, :size]
        most = _largest(smooth)
        noise = min(max(noise, 0.01 * most), 0.4 * most)
        mode, rival = _lowest_mode(smooth, c.mode_level * noise, c)
        bend = smooth[mode - 1] - 2 * smooth[mode] + smooth[mode + 1]
        shift = (smooth[mode - 1] - smooth[mode + 1]) / (2 * bend) if bend < 0 else 0.0
        ground = origin + (mode + min(max(shift, -0.5), 0.5)) * STEP
        found[0, d], found[1, d] = ground, _trust(smooth, mode, rival, noise)

        last, total = size - 1, 0.0
        while smooth[last] < c.top_level * noise:
            last -= 1
        bottom = ((given[d] if given[d] < ground else ground) - c.signal_depth - origin) / STEP
        for b in range(int(max(bottom, 0.0)), min(last + int(c.top_margin / STEP) + 1, size)):
            if smooth[b] > 0:
                total += smooth[b]
                signal[0, filled], signal[1, filled] = origin + b * STEP, smooth[b]
                signal[2, filled] = total
                filled += 1
        signal_offsets[d + 1] = filled
