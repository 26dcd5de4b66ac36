"""Which of a zone's pooled photons are signal. docs/metrics.md describes the method.

Photons from 1 m up are counted in slices. Each slice has the known rate of noise, and an unknown
rate of signal, for which there are two accounts. One is the profile of the surroundings. The other
is a hidden Markov chain, which climbs through the slices at one of `LEVELS` rates until it ends.
A likelihood is always relative to that of noise alone. ``c`` is the record of `SignalConstants`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

LEVELS, SLICES = 8, 192
"""Slices are 1 m deep, unless so many would not hold the photons."""
RATE, FLOOR, CEILING, PLANTS, PROFILE = range(5)
"""The columns of ``zones``: the noise in each metre, and the height that it starts from; the cells'
mean ceiling; the share of plants in the surroundings' signal, or NaN; and the heights that have
``c.shares_above`` of those plants above them."""
COUNT, EXPECTED, SHARE, CHAIN = range(4)
"""The columns of ``slices``: the photons, the signal that the surroundings suggest, the share that
is signal; and for each level, the likelihood of the slice with all above it, and without it."""
ONWARD, COLUMNS = CHAIN + LEVELS, CHAIN + 2 * LEVELS
_NEGLIGIBLE, _SURE = -20.0, 1e-6


@kernel
def count_by_metre(
    offsets: Counts,
    heights: NDArray[np.float32],
    weights: NDArray[np.float32],
    rows: Counts,
    out: Floats,
) -> None:
    """Add each digest to its row of ``out``, whose first column takes all that is under 1 m."""
    for d in range(rows.size):
        for i in range(offsets[d], offsets[d + 1]):
            if heights[i] < out.shape[1]:
                out[rows[d], int(heights[i]) if heights[i] > 0 else 0] += weights[i]


@kernel
def _surest_excess(slices: Floats, used: int, photons: float, due: float, noise: float) -> float:
    """Return the photons of signal: their excess up to where it least could be chance.

    ``photons`` lie under the slices, where noise would give ``due``.
    """
    signal, surest = photons - due, photons - due - math.sqrt(due)
    for b in range(used):
        photons, due = photons + slices[b, COUNT], due + noise
        if photons - due - math.sqrt(due) > surest:
            signal, surest = photons - due, photons - due - math.sqrt(due)
    return signal


@kernel
def _descend(
    slices: Floats, used: int, noise: float, enough: float, rates: Floats, moves: Floats
) -> tuple[int, float, float]:
    """Fill in the slices' likelihoods, from the top. They are scaled, to stay within range.

    It stops early once the chance that all so far is noise is under ``enough``. Returns the last
    slice, the log of its scale, and that chance. The first row of ``rates`` is each level's signal,
    and the others are room to work.
    """
    scale, product, ended = 0.0, 1.0, 1.0
    for k in range(LEVELS):
        rates[1, k], slices[used, CHAIN + k] = math.log1p(rates[0, k] / noise), 0.0
    b = used
    while b > 0 and ended >= enough:
        b -= 1
        photons, best = slices[b, COUNT], 0.0
        for k in range(LEVELS):
            score = photons * rates[1, k] - rates[0, k]
            best = score if score > best else best
        total = 0.0
        for k in range(LEVELS):
            score, onward = photons * rates[1, k] - rates[0, k] - best, 0.0
            if score > _NEGLIGIBLE:
                onward = moves[k, LEVELS] * ended
                for to in range(LEVELS):
                    onward += moves[k, to] * slices[b + 1, CHAIN + to]
                slices[b, ONWARD + k] = onward
                onward *= math.exp(score)
            slices[b, CHAIN + k] = onward
            total += onward
        ended *= math.exp(-best) if ended > 0 and best > 0 else 1.0
        total += ended
        for k in range(LEVELS):
            slices[b, CHAIN + k] *= 1 / total
        scale, product, ended = scale + best, product * total, ended / total
        if product < 1e-100:
            scale, product = scale + math.log(product), 1.0
    return b, scale + math.log(product), ended


@kernel
def _ascend(
    slices: Floats, used: int, noise: float, bare: float, rates: Floats, moves: Floats, c: np.record
) -> float:
    """Fill in each slice's share of signal by the chain. Return the likelihood, less its scale."""
    likelihood: float = moves[LEVELS, LEVELS] * bare
    for k in range(LEVELS):
        rates[1, k] = rates[0, k] / (rates[0, k] + noise) if noise > 0 else 1.0
        rates[2, k] = moves[LEVELS, k] * slices[0, CHAIN + k]
        likelihood += rates[2, k]
    for b in range(used):
        share = alive = 0.0
        for k in range(LEVELS):
            alive += rates[2, k]
            share, rates[3, k] = share + rates[2, k] * rates[1, k], 0.0
        # A high percentile follows the least weight aloft, so a doubtful slice counts for less.
        slices[b, SHARE] = share / likelihood * (1 - c.caution * (1 - alive / likelihood))
        for k in range(LEVELS):
            if rates[2, k] > 1e-9 * likelihood:
                chance = rates[2, k] / slices[b, ONWARD + k]
                for to in range(LEVELS):
                    rates[3, to] += chance * moves[k, to]
        for k in range(LEVELS):
            rates[2, k] = rates[3, k] * slices[b + 1, CHAIN + k]
    return likelihood


@kernel
def _expect(slices: Floats, heights: Floats, plants: float, depth: float, c: np.record) -> int:
    """Spread some photons of plants like the surroundings'. Return the slices that they reach.

    ``heights`` are those of ``c.shares_above``, over the bottom of the slices.
    """
    used = 0
    for k in range(heights.size - 1):
        low = (heights[k] - c.blur) / depth
        high = (heights[k + 1] + c.blur * (1 + (k == heights.size - 2))) / depth
        density = plants * (c.shares_above[k] - c.shares_above[k + 1]) / (high - low)
        for b in range(int(max(low, 0.0)), math.ceil(high) if high < SLICES else 0):
            slices[b, EXPECTED] += density * (min(high, b + 1.0) - max(low, b + 0.0))
            used = b + 1
    return used


@kernel
def _weigh(slices: Floats, used: int, alike: float, noise: float, c: np.record) -> None:
    """Join the two accounts' shares of signal. ``alike`` is the chance of the surroundings'."""
    for b in range(used):
        share, expected = slices[b, SHARE], slices[b, EXPECTED]
        if noise > 0:  # a slice with many photons can tell its rate more closely than the levels
            rate = share * (c.level_say + share * slices[b, COUNT])
            share = rate / (rate + c.level_say * (1 - share) + noise * share)
        share *= 1 - alike
        share += alike * expected / (expected + noise) if expected > 0 else 0.0
        # Where no noise was measured, a photon is either whole or a stray.
        slices[b, SHARE] = share * (share > c.least_chance) if noise > 0 else share > 0.5


@kernel
def denoise(
    offsets: Counts,
    rows: Floats,
    zones: Floats,
    moves: Floats,
    c: np.record,
    slices: Floats,
    rates: Floats,
) -> None:
    """Weigh each photon of `zones.select` by its chance of being signal, in place.

    ``zones`` has a row for each profile, with the columns from `RATE` on; it is overwritten.
    ``moves[0, k, to]`` is the chance of going from one level to another in the next slice; its last
    row is the start, and its last column the end. ``moves[1]`` is the same without noise.
    ``slices`` is (SLICES + 1, COLUMNS) and ``rates`` is (4, LEVELS), to work in.
    """
    heights, weights, running = rows[0], rows[1], rows[2]
    filled, start = U(0), U(0)
    for j in range(offsets.size - 1):
        zone, stop = zones[j], U(offsets[j + 1])
        rate, floor, bottom = zone[RATE], zone[FLOOR], max(zone[FLOOR], 1.0)
        reach = heights[stop - U(1)] - bottom if stop > start else 0.0
        depth = max(reach / (SLICES - 1), 1.0)
        per_metre, split = 1 / depth, start
        while split < stop and heights[split] < bottom:
            split += U(1)
        used = int(reach * per_metre) + 1 if split < stop else 0
        for b in range(SLICES if rate > 0 else used):
            slices[b, COUNT] = slices[b, EXPECTED] = 0.0
        for i in range(split, stop):  # a slice is given its last running weight, for now
            slices[U(int((heights[i] - bottom) * per_metre)), COUNT] = running[i]
        before = on_ground = running[split - U(1)] if split > start else 0.0
        for b in range(used):
            if slices[b, COUNT] > 0:
                slices[b, COUNT], before = slices[b, COUNT] - before, slices[b, COUNT]

        under, noise = rate * (bottom - floor), rate * depth
        signal = _surest_excess(slices, used, on_ground, under, noise)
        if not signal > 0:
            offsets[j + 1], start = filled, stop
            continue
        assumed, plants, odds = max(noise, c.stray_share * signal), signal * zone[PLANTS], c.alike
        if plants > 0 and noise > 0:
            if zone[CEILING] < zone[PROFILE + int(c.crowns)]:
                odds -= c.clearing_cost * (1 - zone[CEILING] / zone[PROFILE + int(c.crowns)])
            for k in range(PROFILE, zone.size):
                zone[k] -= bottom
            used = max(used, _expect(slices, zone[PROFILE:], plants, depth, c))
            for b in range(used):
                expected = slices[b, EXPECTED]
                odds += slices[b, COUNT] * math.log1p(expected / assumed) - expected
        due, seen = signal - plants + under + 1, on_ground + 1
        odds -= c.ground_say * (seen * math.log(seen / due) - seen + due)
        for k in range(LEVELS):
            rates[0, k] = signal * c.levels[k]
        # Without noise only the top is in doubt, so the slices far under it need no work.
        own = moves[int(noise == 0)]
        first, scale, bare = _descend(slices, used, assumed, _SURE * (noise == 0), rates, own)
        odds -= scale + math.log(_ascend(slices[first:], used - first, noise, bare, rates, own, c))
        for b in range(used if noise == 0 else 0):
            if b < first or bottom + b * depth < zone[CEILING]:
                slices[b, SHARE] = 1.0
        # No zone is quite like its surroundings, so one that shows its own top does without them.
        need = noise / (noise + (c.clear_share * signal) ** 2)
        _weigh(slices, used, need / (1 + math.exp(-odds)) if plants >= 0 else 0.0, noise, c)

        total = 0.0
        for i in range(start, stop):
            height = heights[i]
            if i < split:  # a photon pays for the noise under it that those before it could not
                weight = running[i] - rate * max(height - floor, 0.0) - total
            else:
                weight = weights[i] * slices[U(int((height - bottom) * per_metre)), SHARE]
            if weight > 0:
                total += weight
                heights[filled], weights[filled], running[filled] = height, weight, total
                filled += U(1)
        offsets[j + 1], start = filled, stop
