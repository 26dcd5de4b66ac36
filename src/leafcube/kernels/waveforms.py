"""A smoothed waveform, its lowest mode, and the part of it that is signal.

Every level is a multiple of one of the digest's own weights, so the unit of flux has no say.
``c`` is the table of `WaveformConstants`, and ``shots`` is an array of `SHOT`.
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

SHOT = np.dtype(
    [
        ("start", "i8"),  # of its bins, among those of all shots
        ("stop", "i8"),
        ("origin", "f8"),  # the height of its first bin
        ("noise", "f8"),  # the level of one shot's noise
        ("clip", "f8"),  # and that of the clip, in all the shots that share the cell
        ("largest", "f8"),
        ("total", "f8"),
        ("lowest", "f8"),  # the lowest mode. This and the next two are in bins
        ("ground", "f8"),
        ("error", "f8"),
        ("first", "i8"),  # the bin of the network's first candidate
        ("candidates", "i8"),
        ("is_noise", "?"),
        ("is_sampled", "?"),  # as GEDI samples
        ("is_lone", "?"),  # no slope or undergrowth has merged with its lowest mode
        ("is_open", "?"),  # its lowest mode is strong, and is most of the waveform
    ],
    align=True,
)
"""What is known of one digest."""

STEP = 0.25
"""Of the grid that a waveform is smoothed on, in metres."""
BINS = 2048
TAPS = 24
"""The most bins that smoothing reaches to each side."""
_SAMPLE, _SLACK = 0.15, 0.003
"""GEDI's spacing of samples, and how far a tilted beam and rounding change it, in metres."""
_PULSE = 1.3
"""The deviation of a smoothed pulse from flat ground, in metres."""
_HIDDEN, _NOISE = 0.6, 0.9
"""As shares of the clip: the peak of a ground's pulse that it hid, and the most that noise reaches
once it is smoothed."""
_NEARBY, _FLANK = 48, 12
"""The bins above a mode that it is compared with, and those in which a lone pulse dies away."""


@kernel
def _smooth(
    means: Reals, weights: Reals, c: np.record, spread: Floats, smooth: Floats
) -> tuple[float, int, float, float]:
    """Fill ``smooth``.

    Returns its first bin's height, its length, the level that a run of the least sample would have
    there, and the least gap between samples.
    """
    least = most = np.float64(weights[0])
    gap, fullest = 2.0, 0
    for i in range(1, means.size):
        least, apart = min(least, weights[i]), np.float64(means[i]) - means[i - 1]
        gap = min(gap, apart) if apart > 0 else gap
        if weights[i] > most:
            most, fullest = np.float64(weights[i]), i
    spacing = max(gap, _SAMPLE)
    strength = min(max((most / least - c.faint_ratio) / (c.strong_ratio - c.faint_ratio), 0.0), 1.0)
    sigma = max(
        c.faint_smoothing + strength * (c.strong_smoothing - c.faint_smoothing), 0.7 * spacing
    )
    taps = min(math.ceil(4 * sigma / STEP), TAPS)

    room = (BINS - 4 * TAPS - 4) * STEP
    low = max(np.float64(means[0]), min(means[-1] - room, means[fullest] - room / 2))
    span = min(np.float64(means[-1]) - low, room)
    size = int(span / STEP) + 2 * taps + 3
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
    return low - (taps + 1) * STEP, size, least / most * STEP / spacing, gap


@kernel
def _largest(values: Floats) -> float:
    most = 0.0
    for value in values:
        if value > most:  # quicker than max, which looks for NaN
            most = value
    return most


@kernel
def _lowest_mode(smooth: Floats, noise: float, c: np.record) -> float:
    """Return the lowest peak that stands out of the noise and of what is above it, in bins."""
    for b in range(1, smooth.size - 1):
        under, own, over = smooth[b - 1], smooth[b], smooth[b + 1]
        # The margin keeps rounding from making peaks on a plateau.
        is_clear = own >= c.mode_level * noise and own > under * 1.0001 and over <= own * 1.0001
        if is_clear and own >= c.mode_share * _largest(smooth[b : b + _NEARBY]):
            bend = under - 2 * own + over
            shift = (under - over) / (2 * bend) if bend < 0 else 0.0  # to the top of a parabola
            return float(b + min(max(shift, -0.5), 0.5))
    return float(smooth.size // 2)


@inline
def _pooled(means: Reals) -> int:
    """Return how many shots were pooled: each has ten samples in 1.5 m."""
    shots = 1
    for i in range(means.size):
        while i + 10 * shots + 4 < means.size and means[i + 10 * shots + 4] - means[i] < 1.5:
            shots += 1
    return shots


@kernel
def _is_sampled(means: Reals) -> bool:
    """Whether these are GEDI's samples: a quarter or more have another one sample higher up."""
    paired = above = 0
    for i in range(means.size):
        while above < means.size - 1 and means[above] - means[i] < _SAMPLE - _SLACK:
            above += 1
        paired += abs(means[above] - means[i] - _SAMPLE) <= _SLACK
        if 4 * paired >= means.size:
            return True
    return False


@kernel
def smooth_digests(
    offsets: Counts,
    means: Reals,
    weights: Reals,
    clipped: bool,
    c: np.record,
    work: Floats,
    shots: NDArray[Any],
    bins: Floats,
) -> None:
    """Smooth each digest into ``bins``, which has room for `BINS` of each, and fill ``shots``.

    The ground is set to the lowest mode. ``work`` has `BINS` values.
    """
    start = 0
    for d in range(shots.size):
        shot, own = shots[d], slice(offsets[d], offsets[d + 1])
        origin, size, least, gap = _smooth(means[own], weights[own], c, work, bins[start:])
        smooth = bins[start : start + size]
        shot["start"], shot["stop"], shot["origin"] = start, start + size, origin
        start += size

        most = shot["largest"] = _largest(smooth)
        # Samples under some threshold were dropped, so the least one left is the noise's level.
        # Widely spaced centroids are no such samples, and counts have none.
        noise = least * min(_SAMPLE / gap, 1.0) if clipped else 0.0
        noise = shot["noise"] = min(max(noise, 0.01 * most), 0.4 * most)
        clip = shot["clip"] = max(least * _pooled(means[own]) if clipped else 0.0, 0.02 * most)
        shot["is_noise"] = abs(gap - _SAMPLE) <= _SLACK and most < _NOISE * clip
        shot["is_sampled"] = clipped and _is_sampled(means[own])

        lowest = shot["lowest"] = shot["ground"] = _lowest_mode(smooth, noise, c)
        total = under = 0.0
        for b in range(size):
            total += smooth[b]
            under = total if b < lowest else under
        peak, flank = smooth[int(lowest)], smooth[min(int(lowest) + _FLANK, size - 1)]
        shot["total"], shot["is_lone"] = total, flank < c.lone_share * peak
        shot["is_open"] = peak >= c.open_level * clip and under >= c.open_share * total


@kernel
def cut_signals(
    shots: NDArray[Any], bins: Floats, is_found: bool, c: np.record, offsets: Counts, signal: Floats
) -> None:
    """Write each shot's bins from under its ground up to its top, and the offset of their end.

    They begin at ``offsets[0]``. The rows of ``signal`` are means, weights and running weights.
    Where the network found the ground, its pulse is raised to what the clip could have hidden. The
    clip takes a faint one away whole, which would read as a canopy with no gaps at all.
    """
    end = offsets[0]
    for d in range(shots.size):
        shot, total = shots[d], 0.0
        smooth, ground = bins[shot["start"] : shot["stop"]], shot["ground"]
        hidden = _HIDDEN * shot["clip"] if is_found and shot["is_sampled"] else 0.0
        last = smooth.size - 1
        while smooth[last] < c.top_level * shot["noise"]:
            last -= 1
        bottom = max(ground - c.signal_depth / STEP, min(ground - TAPS, 0.0) if hidden else 0.0)
        top = min(last + int(c.top_margin / STEP) + 1, smooth.size)
        for b in range(top if shot["is_noise"] else math.floor(bottom), top):
            value = smooth[b] if b >= 0 else 0.0
            if value < hidden and abs(b - ground) < TAPS:
                value = max(value, hidden * math.exp(-0.5 * ((b - ground) * STEP / _PULSE) ** 2))
            if value > 0:
                total += value
                signal[0, end] = shot["origin"] + b * STEP
                signal[1, end], signal[2, end] = value, total
                end += 1
        offsets[d + 1] = end
