"""What photons say site by site: where their layer is, the noise, and where the ground may be.

A site is a digest. Rates are photons for each metre of height in one site, and scores are
logarithms of Poisson likelihoods. ``near[starts[n]:starts[n + 1]]`` are the n-th one's neighbours.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

MIDDLE, NOISE, SIGNAL, EVIDENCE, THINNESS, BOTTOM, CEILING, POOLED, COLUMNS = range(9)
"""Of a layer: its fullest height, the rate of noise, its photons, its score against noise alone,
its share that lies within 5 m, the heights that it stays between, and its neighbourhood's noise."""
SLICES, _SLICE = 31, 10.0
"""The noise is measured in so many slices, so many metres deep, around the layer."""
CLEAR = 7.0
"""Noise alone seldom gives this evidence."""
BINS, _BELOW, _STEP = 224, 168, 0.5
"""A ground profile has so many bins, so many of them under the layer's middle, of this depth."""
_SLAB = 2
"""The bins that the ground's photons fill."""
_NAT, _RANGE = 16, 14.0
"""A profile counts in sixteenths, and one site can object to a ground by this score at most."""
_USUAL = 25.0
"""Rates of noise that are assumed, not measured, grow with the signal only up to this."""


@inline
def _deviance(count: float, expected: float) -> float:
    return count * math.log(count / expected) - count + expected if count > expected else 0.0


@inline
def _fullest(means: Floats, weights: Floats, depth: float) -> tuple[float, float]:
    first, held, most, middle = 0, 0.0, -1.0, 0.0
    for i in range(means.size):
        held += weights[i]
        while means[i] - means[first] > depth:
            held -= weights[first]
            first += 1
        if held > most:
            most, middle = held, (means[first] + means[i]) / 2
    return middle, most


@kernel
def fullest(offsets: Counts, means: Floats, weights: Floats, sites: Counts, out: Floats) -> None:
    """Fill a site's row: the middle and weight of its fullest 10 m, and the weight of its 5 m."""
    for site in sites:
        own = slice(offsets[site], offsets[site + 1])
        out[site, 0], out[site, 1] = _fullest(means[own], weights[own], _SLICE)
        out[site, 2] = _fullest(means[own], weights[own], _SLICE / 2)[1]


@kernel
def _background(slices: Floats) -> float:
    """Return the photons of noise in a slice; 0 unless they reach well past the layer."""
    low, high = 0, SLICES - 1
    while low < high and slices[low] == 0:
        low += 1
    while high > low and slices[high] == 0:
        high -= 1
    if high - low < 5:
        return 0.0
    limit, rate, first, last = math.inf, 0.0, low, high
    for _ in range(5):
        total, count, first, last = 0.5, 0, high, low
        for k in range(low + 1, high):
            if slices[k] <= limit:
                total, count = total + slices[k], count + 1
            else:
                first, last = min(first, k), max(last, k)
        rate = total / max(count, 1)
        limit = 1.1 * rate + 2.5 * math.sqrt(rate) + 1
    # Under a tall forest lies a gap and then the ground, where noise would be even.
    is_even = slices[low] <= limit and min(slices[low + 1], slices[low + 2]) > rate / 3
    return rate if high - low >= 13 or (is_even and low + 3 <= first <= last < high) else 0.0


@kernel
def _extent(slices: Floats, rate: float, way: int) -> int:
    """Return how many slices past the middle one the layer reaches, up or down."""
    score = best = 0.0
    reach, extra = 0, 2.5 * math.sqrt(rate) + 1
    for k in range(1, SLICES // 2 + 1):
        if rate == 0:
            return SLICES // 2
        score = max(score, best - 9) + slices[SLICES // 2 + way * k] * math.log1p(extra / rate)
        score -= extra
        if score > best:
            best, reach = score, k
    return reach


@kernel
def _agreed_middle(fullest: Floats, site: int, others: Counts) -> float:
    middle, most = 0.0, -1.0
    for j in others:
        support = 0.5 * fullest[j, 1] * (j == site)
        for k in others:
            support += fullest[k, 1] ** 2 * (abs(fullest[k, 0] - fullest[j, 0]) < 25)
        if support > most:
            middle, most = fullest[j, 0], support
    return middle


@kernel
def describe(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    fullest: Floats,
    sites: Counts,
    starts: Counts,
    near: Counts,
    slices: Floats,
    out: Floats,
) -> None:
    """Fill each site's row of ``out`` from the pooled photons of its neighbours."""
    half = SLICES // 2
    for n in range(sites.size):
        site, others = sites[n], near[starts[n] : starts[n + 1]]
        middle = _agreed_middle(fullest, site, others)
        slices[:] = 0
        thin = inner = everything = own_inner = own = 0.0
        for j in others:
            close = seen = 0.0
            for i in range(np.uint64(offsets[j]), np.uint64(offsets[j + 1])):
                place = (means[i] - middle) * (1 / _SLICE)
                if abs(place) < half + 0.499:
                    slices[np.uint64(np.int64(place + SLICES / 2))] += weights[i]
                    seen += weights[i]
                    close += weights[i] if abs(place) < 4 else 0.0
            inner, everything, thin = inner + close, everything + seen, thin + fullest[j, 2]
            if j == site:
                own_inner, own = close, seen
        rate, signal, evidence = _background(slices), 0.0, 0.0
        for k in range(half - 8, half + 9):
            signal += slices[k] - rate if slices[k] > rate + math.sqrt(rate) else 0.0
        for first in range(half - 2, half + 1):
            held = 0.0
            for k in range(first, first + 3):
                held += slices[k]
                evidence = max(evidence, _deviance(held, rate * (k - first + 1)))
        layer = out[site]
        layer[MIDDLE] = fullest[site, 0] if abs(fullest[site, 0] - middle) < 25 else middle
        # A track may only clip a site's corner, so each takes its own share of what was pooled.
        layer[NOISE] = rate / _SLICE * (own + 5) / (everything + 5 * others.size)
        layer[SIGNAL] = max(signal, 1.0) * (own_inner + 5) / (inner + 5 * others.size)
        layer[EVIDENCE], layer[POOLED] = evidence, rate / _SLICE
        layer[THINNESS] = min(
            max(thin - rate / 2, 0.0) / (max(inner - 8 * rate, signal) + 2 * others.size), 1.0
        )
        layer[BOTTOM] = middle - (_extent(slices, 1.1 * rate, -1) + 1) * _SLICE
        layer[CEILING] = middle + (_extent(slices, 1.1 * rate, 1) + 1) * _SLICE


@kernel
def _score(counts: Floats, layer: Floats, signal: float, noise: float, score: Floats) -> None:
    """Fill ``score[b]`` for a ground in the slab that starts at bin ``b``.

    Under it is noise. In it are a few photons more. Over it are sparse plants, and perhaps a gap.
    The model is the same everywhere, so that faint evidence adds up over many sites.
    """
    thinness = layer[THINNESS]
    # A confidence filter hides the rate of noise, but leaves some of it close to a thin layer.
    hidden = min(0.0005 * (2 * thinness) ** 11, 0.001 * (2 * thinness) ** 5, 0.017)
    hidden *= min(signal, _USUAL)
    noise = max(1.05 * noise, hidden, 1e-4) * _STEP
    plants = (0.008 + 0.4 * max(thinness - 0.7, 0.0)) * signal * _STEP
    by_plants = math.log1p(plants / noise)
    by_ground = math.log1p(0.055 * signal / _SLAB / (noise + plants))
    # More photons than this make a slab no likelier, or a dense crown would pass for the ground.
    enough = 0.2 * min(signal, _USUAL) + 0.7
    filled, gap = 0.0, -math.inf
    for b in range(BINS - 1, _SLAB - 1, -1):
        gap = max(gap - 0.01, filled - 4.0)
        filled = max(filled + counts[b] * by_plants - plants, gap - 2.0)
        if b > _BELOW + 8:
            filled, gap = max(filled, 0.0), -math.inf
        held = counts[b - 1] + counts[b - 2]
        score[b - _SLAB] = max(filled, gap) + held * by_plants + min(held, enough) * by_ground


@kernel
def profiles(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    layers: Floats,
    sites: Counts,
    work: Floats,
    bases: Floats,
    gains: NDArray[np.uint8],
    spans: Counts,
) -> None:
    """Fill ``gains[site, b]`` with the score of a ground at ``bases[site]`` plus ``b`` steps.

    ``spans`` gets the first and last bin past those that are 0, and the best bin. A site without
    signal keeps its zeros. ``work`` is (2, BINS).
    """
    counts, score, size = work[0], work[1], BINS - _SLAB
    for site in sites:
        layer, gain = layers[site], gains[site]
        if not layer[EVIDENCE] >= CLEAR:
            continue
        scale = min(1.0, 60 / layer[SIGNAL])  # the points of a dense cloud are not independent
        base = (np.floor(layer[MIDDLE] / _STEP) - _BELOW) * _STEP
        counts[:] = 0
        for i in range(offsets[site], offsets[site + 1]):
            place = (means[i] - base) / _STEP
            if 0 <= place < BINS:
                counts[int(place)] += weights[i] * scale
        signal = max(layer[SIGNAL] * scale, 0.0 if layer[NOISE] > 0 else 8.0)
        _score(counts, layer, signal, layer[NOISE] * scale, score)

        # The terrain is no plane, so a good score reaches a little way up and down.
        fall, reach, peak = 3.0 * _STEP, -math.inf, 0
        for b in range(size):
            peak = b if score[b] > score[peak] else peak
            reach = score[b] = max(score[b], reach - fall)
        floor, reach, low, high = score[peak] - _RANGE, -math.inf, 0, 0
        for b in range(size - 1, -1, -1):
            reach = max(score[b], reach - fall)
            gain[b] = int((reach - floor) * _NAT) if reach > floor else 0
            if reach > floor:
                low, high = b, max(high, b + 1)
        bases[site] = base + _SLAB / 2 * _STEP
        spans[site, 0], spans[site, 1], spans[site, 2] = low, high, peak


@kernel
def ceilings(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    layers: Floats,
    points: Floats,
    slopes: Floats,
    sites: Counts,
    starts: Counts,
    near: Counts,
    metres: Floats,
    out: Floats,
) -> None:
    """Fill ``out`` with the height up to which a site's neighbours bear out its photons.

    They are pooled along its slope, into ``metres`` above its layer's middle. Noise that is too
    rare to measure is still there, so a lone photon far over many others is none of the layer.
    """
    for n in range(sites.size):
        site, pooled = sites[n], 0.0
        metres[:] = 0
        for j in near[starts[n] : starts[n + 1]]:
            level = layers[site, MIDDLE]
            for axis in range(3):
                level += slopes[n, axis] * (points[j, axis] - points[site, axis])
            for i in range(offsets[j], offsets[j + 1]):
                above, pooled = means[i] - level, pooled + weights[i]
                if 0 <= above < metres.size:
                    metres[int(above)] += weights[i]
        sparse = 0.003 * min(pooled, 130.0)
        noise = max(1.1 * layers[site, POOLED], sparse / 50)
        extra = max(sparse, 0.7 * noise)
        if layers[site, POOLED] > 0:  # over a bare surface, a stray is likelier noise than a plant
            extra *= 1 + 20 * min(max(layers[site, THINNESS] - 0.7, 0.0), 0.15)
        gain, score, best, reach = math.log1p(extra / noise), 0.0, 0.0, 0
        for m in range(metres.size):
            score = max(score, best - 9) + metres[m] * gain - extra
            if score > best:
                best, reach = score, m
        out[n] = min(layers[site, MIDDLE] + reach + 2, layers[site, CEILING])


@kernel
def _last_signal(means: Floats, weights: Floats, first: int, way: int, noise: float) -> int:
    """Return the last centroid, going one way from ``first``, of those denser than noise."""
    score = best = 0.0
    last, extra = first, 2.0 * noise + 0.15
    for i in range(first + way, means.size if way > 0 else -1, way):
        score = max(score - extra * abs(means[i] - means[i - way]), best - 4.0)
        score += weights[i] * math.log1p(extra / noise)
        if score > best:
            best, last = score, i
    return last


@kernel
def denoise(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    limits: Floats,
    signal_offsets: Counts,
    signal: Floats,
) -> None:
    """Copy each cell's signal, which may be nothing, to the rows of ``signal``.

    Those are means, weights and running weights. The rows of ``limits`` are each cell's rate of
    noise, the heights that its signal stays between, and a height that is in the signal.
    """
    filled = signal_offsets[0] = 0
    for d in range(offsets.size - 1):
        noise, start, stop, total, owed = limits[0, d], offsets[d], offsets[d + 1], 0.0, 0.0
        while start < stop and not means[start] >= limits[1, d]:
            start += 1
        while stop > start and not means[stop - 1] <= limits[2, d]:
            stop -= 1
        heights, held = means[start:stop], weights[start:stop]
        low, high, seed = 0, heights.size - 1, 0
        if noise > 0 and heights.size:
            for i in range(heights.size):
                seed = (
                    i
                    if abs(heights[i] - limits[3, d]) < abs(heights[seed] - limits[3, d])
                    else seed
                )
            low = _last_signal(heights, held, seed, -1, noise)
            high = _last_signal(heights, held, seed, 1, noise)
        for i in range(low, high + 1):
            # Each photon pays for the noise that was due in the gap under it.
            owed = min(owed + noise * (heights[i] - heights[max(i - 1, low)]), max(1.0, noise))
            paid = 0.0 if i == high else min(owed, held[i])
            owed -= paid
            if held[i] > paid:
                total += held[i] - paid
                signal[0, filled], signal[1, filled] = heights[i], held[i] - paid
                signal[2, filled] = total
                filled += 1
        signal_offsets[d + 1] = filled
