"""A waveform's ground, and the part of it that is signal.

A small network gives every half metre of height its chance of being the ground, and the peak
that lies where it points places the ground. Every level is a multiple of one of the digest's own
weights, so the unit of flux has no say. ``c`` is the table of `WaveformConstants`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U, F = np.uint64, np.float32
Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Counts = NDArray[np.int64]

STEP = 0.25
"""Of the grid that a waveform is smoothed on, in metres. Every second bin is a candidate ground."""
BINS = 2048
TAPS = 24
"""The most bins that smoothing reaches to each side."""
_SAMPLE, _SLACK = 0.15, 0.003
"""GEDI's spacing of samples, and how far a tilted beam and rounding change it, in metres."""
_PULSE = 1.3
"""The deviation of a smoothed pulse from flat ground, in metres."""
_SPIKE, _NOISE = 0.6, 0.9
"""Once smoothed, most spikes of noise, and all, stay under these shares of the clip."""
_NEARBY = 48
"""The bins above a mode that it is compared with."""

LAYERS = (32, 32, 16, 2)
"""The network's widths, from a candidate's features to its two scores. Inputs come in eights."""
_NEAR, _FAR = (-6, -4, -2, -1, 0, 1, 2, 4, 6, 9), (-26, -14, 0, 14, 26, 40)
"""A candidate sees the waveform, and its mean over 6 m, so many candidates higher up."""
_UNDER, _MARKS = (3, 9, 24), (0.005, 0.1, 0.5, 0.98)
"""It also sees the flux from so many candidates down, and where these shares of it are reached."""
_DEPTH, _PAD = 180, 48
"""Candidates start so many bins below the signal. So many more at each end are only looked at."""
ROWS, WIDTH = sum(LAYERS) + 4, 1272
"""Of the network's scratch array: a row for each unit, and a column for each candidate."""
_HELD = 0.85
"""The chances within the error. They are cautious, so this holds nine real grounds in ten."""


@kernel
def _smooth(
    means: Reals, weights: Reals, c: np.record, work: Floats
) -> tuple[float, int, float, float]:
    """Fill ``work[1]``.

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
    return low - (taps + 1) * STEP, size, least / most * STEP / spacing, gap


@kernel
def _largest(values: Floats) -> float:
    most = 0.0
    for value in values:
        if value > most:  # quicker than max, which looks for NaN
            most = value
    return most


@kernel
def _is_peak(smooth: Floats, b: int) -> bool:
    # The margin keeps rounding from making peaks on a plateau.
    return bool(smooth[b] > smooth[b - 1] * 1.0001 and smooth[b + 1] <= smooth[b] * 1.0001)


@kernel
def _lowest_mode(smooth: Floats, noise: float, c: np.record) -> int:
    """Return the bin of the lowest peak that stands out of the noise and of what is above it."""
    for b in range(1, smooth.size - 1):
        is_clear = smooth[b] >= c.mode_level * noise and _is_peak(smooth, b)
        if is_clear and smooth[b] >= c.mode_share * _largest(smooth[b : b + _NEARBY]):
            return b
    return smooth.size // 2


@kernel
def _summit(smooth: Floats, b: int) -> float:
    """Return the top of a parabola through the peak at bin ``b``, in bins."""
    bend = smooth[b - 1] - 2 * smooth[b] + smooth[b + 1]
    shift = (smooth[b - 1] - smooth[b + 1]) / (2 * bend) if bend < 0 else 0.0
    return float(b + min(max(shift, -0.5), 0.5))


@inline
def _shots(means: Reals) -> int:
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
def survey(
    means: Reals, weights: Reals, clipped: bool, c: np.record, work: Floats
) -> tuple[float, int, float, float, int, bool]:
    """Smooth one digest into ``work[1]``.

    Returns the first bin's height, the number of bins, the level of one shot's noise, the level of
    the clip in all shots together, the lowest mode's bin, and whether there is only noise.
    """
    origin, size, least, gap = _smooth(means, weights, c, work)
    most = _largest(work[1, :size])
    # Samples under some threshold were dropped, so the least one left is the level of the noise.
    # Widely spaced centroids are no such samples, and counts have none.
    noise = least * min(_SAMPLE / gap, 1.0) if clipped else 0.0
    noise = min(max(noise, 0.01 * most), 0.4 * most)
    level = max(least * _shots(means) if clipped else 0.0, 0.02 * most)
    is_noise = abs(gap - _SAMPLE) <= _SLACK and most < _NOISE * level
    return origin, size, noise, level, _lowest_mode(work[1, :size], noise, c), is_noise


@inline
def _squashed(value: Any) -> Any:
    """Do for a level what a logarithm would, in a form that compiles to vector instructions."""
    return np.sqrt(np.sqrt(F(1) + abs(value))) - F(1)


@kernel
def features(
    smooth: Floats, level: float, lowest: int, summed: Floats, rows: Singles
) -> tuple[int, int]:
    """Fill a column of ``rows`` for each candidate. Return the first one's bin, and their number.

    ``level`` is that of the clip, and ``lowest`` is the bin of the lowest mode.
    """
    most, strong = _largest(smooth), 0.0
    for b in range(smooth.size):  # stray samples of noise must not move the marks
        strong += smooth[b] if smooth[b] > _SPIKE * min(level, most) else 0.0
        summed[b] = strong
    bottom = top = mark = 0
    for k in range(len(_MARKS)):
        while summed[mark] < _MARKS[k] * strong:
            mark += 1
        rows[k, 0], bottom, top = mark, bottom if k else mark, mark
    rows[len(_MARKS), 0] = lowest
    first = min(bottom - _DEPTH, max(bottom - 2 * _DEPTH, 0), lowest)
    count = (max(top, lowest) + 16 - first) // 2

    fine, below, near, far = rows[-1], rows[-2], rows[-3], rows[-4]
    total = 0.0
    for at in range(count + 2 * _PAD):
        b = first + 2 * (at - _PAD)
        own = smooth[b] / level if 0 <= b < smooth.size else 0.0
        fine[at], below[at] = own, total + own / 2
        total += own
    for i in range(U(count + 2 * _PAD - 12)):
        near[i + U(6)] = _squashed(F(8) * fine[i + U(6)])
        far[i + U(6)] = _squashed(below[i + U(12)] - below[i])

    size, pad, row = U(count), U(_PAD), len(_MARKS) + 1
    for k in range(row):
        start = F(first) - rows[k, 0]
        for i in range(size):
            apart = start + F(2 * np.int32(i))
            rows[k, i] = apart / np.sqrt(F(24) * abs(apart) + F(100))
    for offset in _NEAR:
        for i in range(size):
            rows[row, i] = near[i + U(_PAD + offset)]
        row += 1
    for offset in _FAR:
        for i in range(size):
            rows[row, i] = far[i + U(_PAD + offset)]
        row += 1
    for offset in _UNDER:
        for i in range(size):
            rows[row, i] = _squashed(F(4) * below[i + U(_PAD - offset)])
        row += 1
    for i in range(size):
        rows[row, i] = _squashed(F(total) - below[i + pad + U(4)]) * F(0.5)
    for i in range(size):
        rows[row + 1, i] = below[i + pad] * F(2 / total)
    for i in range(size):
        rows[row + 2, i] = fine[i + pad] * F(level / most)
    for i in range(size):
        rise = fine[i + pad + U(1)] - fine[i + pad - U(1)]
        rows[row + 3, i] = F(2) * rise / (fine[i + pad] + F(0.5))
    for i in range(size):
        bend = F(2) * fine[i + pad] - fine[i + pad + U(3)] - fine[i + pad - U(3)]
        rows[row + 4, i] = bend / (fine[i + pad] + F(0.5))
    energy, strength = math.log(total) - 4.5, math.log(most / level) - 1.5
    for value in (energy, strength, math.log((top - bottom + 6) / 72)):
        for i in range(size):
            rows[row + 5, i] = value
        row += 1
    return first, count


@inline
def _eight(values: Singles, at: Any, step: Any) -> tuple[Any, ...]:
    return (
        values[at],
        values[at + step],
        values[at + U(2) * step],
        values[at + U(3) * step],
        values[at + U(4) * step],
        values[at + U(5) * step],
        values[at + U(6) * step],
        values[at + U(7) * step],
    )


@inline
def _dot(w: tuple[Any, ...], x: tuple[Any, ...]) -> Any:
    left = (w[0] * x[0] + w[1] * x[1]) + (w[2] * x[2] + w[3] * x[3])
    return left + ((w[4] * x[4] + w[5] * x[5]) + (w[6] * x[6] + w[7] * x[7]))


@kernel
def _layer(weights: Singles, inputs: int, count: int, source: Singles, target: Singles) -> None:
    """Fill rows of the flat ``target`` with weighted sums of ``inputs`` rows of ``source``.

    A unit's weights end with its bias. Two units share each pass over eight inputs, and the order
    of the sums is fixed, so that a cell's result never depends on its neighbours in a batch.
    """
    size, width = U(count + 15 & ~15), U(WIDTH)
    for unit in range(0, weights.size // (inputs + 1), 2):
        out, own, other = U(unit * WIDTH), unit * (inputs + 1), (unit + 1) * (inputs + 1)
        one, two = weights[own + inputs], weights[other + inputs]
        for i in range(size):
            target[out + i], target[out + width + i] = one, two
        for k in range(0, inputs, 8):
            u, v, at = _eight(weights, U(own + k), U(1)), _eight(weights, U(other + k), U(1)), U(k)
            for i in range(size):
                x = _eight(source, at * width + i, width)
                target[out + i] += _dot(u, x)
                target[out + width + i] += _dot(v, x)


@kernel
def _chances(network: Singles, count: int, c: np.record, rows: Singles, summed: Floats) -> None:
    """Fill ``summed[n]`` with the chance that the ground is at one of the first n candidates."""
    flat, used, row = rows.reshape(-1), 0, 0
    for depth in range(len(LAYERS) - 1):
        inputs, units = LAYERS[depth], LAYERS[depth + 1]
        least = F(0 if depth else -math.inf)
        for k in range(row, row + inputs):
            for i in range(U(count + 15)):  # `_layer` works in sixteens
                rows[k, i] = max(rows[k, i], least) if i < U(count) else F(0)
        weights = network[used : used + units * (inputs + 1)]
        _layer(weights, inputs, count, flat[row * WIDTH :], flat[(row + inputs) * WIDTH :])
        used, row = used + weights.size, row + inputs
    summed.fill(0)
    for k, weight in ((row, 1 - c.second_weight), (row + 1, c.second_weight)):
        best, total = rows[k, 0], 0.0
        for i in range(U(count)):
            best = max(best, rows[k, i])
        for i in range(U(count)):
            rows[k, i] = math.exp(rows[k, i] - best) if rows[k, i] > best - F(16) else F(0)
            total += rows[k, i]
        running, share = 0.0, weight / total
        for i in range(U(count)):
            running += rows[k, i] * share
            summed[i + U(1)] += running


@inline
def _chance_under(summed: Floats, place: float) -> Any:
    edge = min(max(place / 2 + 0.5, 0.0), summed.size - 1.0)  # a candidate stands for two bins
    at = min(int(edge), summed.size - 2)
    return summed[at] + (edge - at) * (summed[at + 1] - summed[at])


@kernel
def _chance_near(summed: Floats, place: float, reach: float) -> float:
    """Return the chance of a ground within ``reach`` of ``place``, in bins from candidate 0."""
    return float(_chance_under(summed, place + reach) - _chance_under(summed, place - reach))


@kernel
def _error(summed: Floats, place: float) -> float:
    """Return the metres to each side of ``place`` that hold most of the chances."""
    low, high = 0.0, 2.0 * summed.size
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_near(summed, place, middle) < _HELD else (low, middle)
    return high * STEP


@kernel
def _chosen(smooth: Floats, lowest: float, summed: Floats, first: int, c: np.record) -> float:
    """Return the ground, in bins.

    It is the ``lowest`` mode if that has a fair chance. If not, it is the median of the chances,
    moved to the nearest peak if one is within reach.
    """
    at, reach = 0, c.peak_reach / STEP
    if _chance_near(summed, lowest - first, reach) >= c.fair_chance:
        return lowest
    while at < summed.size - 2 and summed[at + 1] < 0.5:
        at += 1
    ground = median = first + 2 * (at - 0.5 + (0.5 - summed[at]) / (summed[at + 1] - summed[at]))
    for b in range(max(int(median - reach), 1), min(int(median + reach) + 2, smooth.size - 1)):
        summit = _summit(smooth, b) if _is_peak(smooth, b) else math.inf
        if abs(summit - median) < reach:
            ground, reach = summit, abs(summit - median)
    return float(ground)


@kernel
def _append_signal(
    smooth: Floats,
    origin: float,
    ground: float,
    hidden: float,
    noise: float,
    c: np.record,
    signal: Floats,
    start: int,
) -> int:
    """Write the bins from under the bin ``ground`` up to the top at ``start``. Return their end.

    The ground's pulse is raised to a peak of ``hidden``, since the clip takes a faint one away
    whole, which would read as a canopy with no gaps at all.
    """
    last, total, end = smooth.size - 1, 0.0, start
    while smooth[last] < c.top_level * noise:
        last -= 1
    bottom = max(ground - c.signal_depth / STEP, min(ground - TAPS, 0.0) if hidden else 0.0)
    for b in range(math.floor(bottom), min(last + int(c.top_margin / STEP) + 1, smooth.size)):
        value = smooth[b] if b >= 0 else 0.0
        if value < hidden and abs(b - ground) < TAPS:
            value = max(value, hidden * math.exp(-0.5 * ((b - ground) * STEP / _PULSE) ** 2))
        if value > 0:
            total += value
            signal[0, end], signal[1, end], signal[2, end] = origin + b * STEP, value, total
            end += 1
    return end


@kernel
def analyse(
    offsets: Counts,
    means: Reals,
    weights: Reals,
    clipped: bool,
    given: Floats,
    c: np.record,
    network: Singles,
    work: Floats,
    rows: Singles,
    found: Floats,
    signal_offsets: Counts,
    signal: Floats,
) -> None:
    """Fill ``found`` with each ground and its error, and ``signal`` with smoothed digests.

    Unless ``given`` is empty no ground is sought, and each signal reaches under the lower of that
    and its lowest mode. ``work`` is (2, BINS) and ``rows`` is (ROWS, WIDTH). The rows of ``signal``
    are means, weights and running weights. A digest of noise alone has no signal.
    """
    signal_offsets[0] = 0
    for d in range(offsets.size - 1):
        start, stop, filled = offsets[d], offsets[d + 1], signal_offsets[d]
        origin, size, noise, level, lowest, is_noise = survey(
            means[start:stop], weights[start:stop], clipped, c, work
        )
        smooth = work[1, :size]
        found[0, d], found[1, d], signal_offsets[d + 1] = math.nan, math.nan, filled
        if is_noise:
            continue
        place, hidden = _summit(smooth, lowest), 0.0
        if not given.size:
            first, count = features(smooth, level, lowest, work[0], rows)
            summed = work[0, : count + 1]
            _chances(network, count, c, rows, summed)
            is_sampled = clipped and _is_sampled(means[start:stop])
            if is_sampled:  # the network has seen no other digests, so it does not choose in them
                place = _chosen(smooth, place, summed, first, c)
                hidden = _SPIKE * level
            error = _error(summed, place - first)
            if error <= c.largest_error or not is_sampled:
                found[0, d], found[1, d] = origin + place * STEP, error
        elif given[d] < origin + place * STEP:
            place = (given[d] - origin) / STEP
        end = _append_signal(smooth, origin, place, hidden, noise, c, signal, filled)
        signal_offsets[d + 1] = end
