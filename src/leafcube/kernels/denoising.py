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
    fringes: Floats,
) -> None:
    """Fill ``out`` with the height up to which a site's neighbours bear out its photons.

    They are pooled along its slope, into ``metres`` above its layer's middle. Noise that is too
    rare to measure is still there, so a lone photon far over many others is none of the layer.
    ``fringes`` gets the rate of the photons just under ``bottoms``. ``bareness`` is the chance
    that a site is bare.
    """
    used = metres.size
    for n in range(sites.size):
        site, layer, pooled, fringe, sources = sites[n], layers[sites[n]], 0.0, 0.0, 0
        bottom = bottoms[n] - layer.middle
        room = min(layer.roof - layer.middle + 1, metres.size)
        metres[:used], used = 0, 0
        for j in near[starts[n] : starts[n + 1]]:
            level, under = layer.middle, 0.0
            for axis in range(3):
                level += slopes[n, axis] * (points[j, axis] - points[site, axis])
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                above, pooled = means[i] - level, pooled + weights[i]
                under += weights[i] * (bottom - c.fringe_depth < above < bottom)
                if 0 <= above < room:
                    metres[U(int(above))] += weights[i]
                    used = max(used, int(above) + 1)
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
        for m in range(used):
            score = max(score, best - c.ceiling_gap_cost - c.ceiling_depth_cost * (m - reach))
            score = score + metres[m] * gain - extra
            if score > best:
                best, reach = score, m
        out[n] = min(layer.middle + reach + c.ceiling_margin, layer.roof)


@kernel
def _last_signal(
    means: Floats, weights: Floats, first: int, way: int, noise: float, c: np.record
) -> int:
    """Return the last centroid, going one way from ``first``, of those denser than noise."""
    score = best = 0.0
    last, extra = first, c.own_contrast * noise + c.own_rate
    for i in range(first + way, means.size if way > 0 else -1, way):
        score = max(score - extra * abs(means[i] - means[i - way]), best - c.gap_cost)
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
    c: np.record,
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
            low = _last_signal(heights, held, seed, -1, noise, c)
            high = _last_signal(heights, held, seed, 1, noise, c)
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
