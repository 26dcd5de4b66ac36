"""Which of a cell's photons are signal. The terms are those of `layers`."""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Records = NDArray[np.record]


@kernel
def ceilings(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    layers: Records,
    points: Floats,
    slopes: Floats,
    bottoms: Floats,
    bareness: Floats,
    sites: Counts,
    starts: Counts,
    near: Counts,
    c: np.record,
    metres: Floats,
    out: Floats,
    highests: Floats,
    fringes: Floats,
) -> None:
    """Fill ``out`` with the height up to which a site's neighbours bear out its photons.

    They are pooled along its slope, into ``metres`` above its layer's middle. Noise that is too
    rare to measure is still there, so a lone photon far over many others is none of the layer.
    ``highests`` gets the height over which nothing can be a plant, and ``fringes`` the rate of the
    photons just under ``bottoms``. ``bareness`` is the chance that a site is bare.
    """
    used = metres.size
    for n in range(sites.size):
        site, layer, pooled, fringe, sources = sites[n], layers[sites[n]], 0.0, 0.0, 0
        bottom = bottoms[n] - layer.middle
        room = min(layer.roof - layer.middle + 1, metres.size)
        metres[:used], used, aloft = 0, 0, 0.0
        for j in near[starts[n] : starts[n + 1]]:
            level, under = layer.middle, 0.0
            for axis in range(3):
                level += slopes[n, axis] * (points[j, axis] - points[site, axis])
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                above, pooled = means[i] - level, pooled + weights[i]
                under += weights[i] * (bottom - c.fringe_depth < above < bottom)
                if 0 <= above < room:
                    metres[U(int(above))] += weights[i]
                    used, aloft = max(used, int(above) + 1), aloft + weights[i]
            if layers[j].middle > level + bottom + c.fringe_gap / 2:  # else it is lower land
                fringe, sources = fringe + min(under, c.fringe_photons), sources + (under > 0)
        fringe *= sources > 1  # in one site alone they are a hollow, and no noise
        fringes[n] = fringe / c.fringe_depth / (starts[n + 1] - starts[n])
        sparse = min(c.sparse_share * pooled, c.sparse_rate)
        noise = c.noise_factor * layer.pooled * (starts[n + 1] - starts[n])
        noise = max(noise, c.rare_noise * sparse)
        extra = max(sparse, c.canopy_contrast * noise)
        if layer.pooled > 0:  # over a bare surface, a stray is likelier noise than a plant
            extra *= 1 + c.bare_contrast * bareness[n]
        gain, score, best, reach = math.log1p(extra / noise), 0.0, 0.0, 0
        highests[n], empty = layer.top, 0
        for m in range(used):
            # A confidence filter keeps chance clusters of noise, which are as dense as a crown.
            empty, aloft = 0 if metres[m] > 0 else empty + 1, aloft - metres[m]
            if empty >= c.tallest_trunk and aloft < c.aloft_share * pooled:
                highests[n] = layer.middle + m
                break
            score = max(score, best - c.ceiling_gap_cost - c.ceiling_depth_cost * (m - reach))
            score = score + metres[m] * gain - extra
            if score > best:
                best, reach = score, m
        out[n] = min(layer.middle + reach + c.ceiling_margin, layer.roof)


@kernel
def denoise(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    limits: Floats,
    sites: Counts,
    starts: Counts,
    tops: Floats,
    odds: NDArray[np.float32],
    c: np.record,
    signal_offsets: Counts,
    signal: Floats,
) -> None:
    """Copy each cell's signal, which may be nothing, to the rows of ``signal``.

    Those are means, weights and running weights. The rows of ``limits`` are each cell's rate of
    noise, the height that its signal stays above, a height that is in the signal, its top if none
    of ``tops`` is, and its ceiling. ``tops`` are from `profiles.treetops`, with the log odds that
    each is signal if none above it is.
    """
    filled = signal_offsets[0] = 0
    for d in range(offsets.size - 1):
        # The top is the mean of the middle of its distribution, so a doubtful photon is lowered.
        top, highest, chance, passed = 0.0, -math.inf, 0.0, 0.0
        trust = c.clean_odds if limits[0, d] == 0 else 0.0
        for k in range(starts[sites[d]], starts[sites[d] + 1]):
            if limits[0, d] > 0 and tops[k] > limits[4, d] + c.top_margin:
                continue
            chance += (1 - chance) / (1 + math.exp(-odds[k] - trust))
            part = min(max((chance - c.top_from) / c.top_range, 0.0), 1.0)
            highest = max(highest, tops[k]) if part > 0 else highest
            top, passed = top + (part - passed) * tops[k], part
        top, highest = top + (1 - passed) * limits[3, d], max(highest, limits[3, d])
        noise, start, stop, total, owed = limits[0, d], offsets[d], offsets[d + 1], 0.0, 0.0
        while start < stop and not means[start] >= limits[1, d]:
            start += 1
        while stop > start and means[stop - 1] > highest:
            stop -= 1
        if noise > 0 and start < stop:
            # Downwards, the signal ends with the last photon of those that are denser than noise.
            seed, extra, score, best = start, c.own_contrast * noise + c.own_rate, 0.0, 0.0
            while seed < stop - 1 and means[seed] + means[seed + 1] < 2 * limits[2, d]:
                seed += 1
            lowest, start, gain = start, seed, math.log1p(extra / noise)
            for i in range(seed - 1, lowest - 1, -1):
                score = max(score - extra * (means[i + 1] - means[i]), best - c.own_gap_cost)
                score += weights[i] * gain
                if score > best:
                    best, start = score, i
        for i in range(start, stop):
            # Each photon pays for the noise that was due in the gap under it.
            owed = min(owed + noise * (means[i] - means[max(i - 1, start)]), max(1.0, noise))
            paid = 0.0 if i == stop - 1 else min(owed, weights[i])
            owed -= paid
            if weights[i] > paid:
                total += weights[i] - paid
                signal[0, filled], signal[1, filled] = min(means[i], top), weights[i] - paid
                signal[2, filled] = total
                filled += 1
        signal_offsets[d + 1] = filled
