"""How well each height suits a site as its ground, as the logarithm of a Poisson likelihood.

Under the ground is noise. On it are a few photons more. Over it are sparse plants, and perhaps a
gap. The model is the same everywhere, so that faint evidence adds up over many sites.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Records = NDArray[np.record]

BINS, _BELOW = 224, 168
"""Heights are scored in so many bins, of which so many lie under the layer's middle."""
PADDING = 128
"""Bins of zeros at each end of a site's scores, so that a search reads whole windows."""
SUMMARY = np.dtype([("base", "f8"), ("middle", "f8"), ("peak", "f8"), ("crest", "f8")])
"""The heights of a site's first bin, of its layer, of its best ground and of its treetops."""
_ABOVE, _MARGIN = 8, 32
"""The plants reach at least so many bins over the middle, and photons count so many bins away."""
_SLAB, _THICKEST = 2, 26
"""The bins that the ground's photons fill on the level, and on the steepest slope."""


@kernel
def score_heights(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    layers: Records,
    sites: Counts,
    size: float,
    c: np.record,
    work: Floats,
    gains: NDArray[np.uint8],
    out: Records,
) -> None:
    """Fill the zeroed ``gains[site]`` with the scores of a ground in each bin, and ``out[site]``.

    A site without signal is left as it is. ``work`` is (2, BINS).
    """
    step = c.score_step
    counts, score = work[0], work[1]
    for site in sites:
        layer = layers[site]
        if math.isnan(layer.middle):
            continue
        scale = min(1.0, c.most_signal / layer.signal)
        base = (np.floor(layer.middle / step) - _BELOW) * step
        for b in range(BINS):
            counts[b] = 0
        lowest = highest = _BELOW + _ABOVE
        for i in range(U(offsets[site]), U(offsets[site + 1])):
            place = (means[i] - base) * (1 / step)
            if 0 <= place < BINS and means[i] <= layer.top:
                counts[U(int(place))] += weights[i] * scale
                lowest, highest = min(lowest, int(place)), max(highest, int(place))
        signal = max(layer.signal * scale, 0.0 if layer.noise > 0 else c.least_signal)
        usual, thinness = min(signal, c.usual_signal), layer.thinness

        # A confidence filter hides the rate of noise, but leaves some of it close to a thin layer.
        hidden = min(c.hidden_noise * (2 * thinness) ** c.hidden_power, c.most_hidden_noise) * usual
        noise = max(c.noise_factor * layer.noise * scale, hidden, c.least_noise) * step
        plants = c.plant_share + c.low_plant_share * max(thinness - c.low_plants_from, 0.0)
        plants *= signal * step
        by_plants = math.log1p(plants / noise)
        # A slope spreads the ground's photons, so that no thin slab of a crown can pass for them.
        slab = _SLAB + int(size * max(layer.slope - c.level_slope, 0.0) / step)
        slab = min(slab, _THICKEST)
        by_ground = math.log1p(c.ground_share * signal / slab / (noise + plants))
        # More photons than this make a slab no likelier, or a dense crown would pass for ground.
        enough = c.enough_share * usual + c.enough_photons
        # Far from all photons the scores are plain, so only those near some are worked out.
        first, stop = max(lowest - slab - _MARGIN, 0), min(highest + _MARGIN, BINS - slab)
        gap_cost, depth_cost, undergrowth = c.gap_cost, c.gap_depth_cost * step, c.undergrowth_cost
        filled, gap, held, crest = 0.0, -math.inf, 0.0, _BELOW
        for b in range(stop, stop + slab):
            held += counts[U(b)]
        for b in range(stop + slab - 1, first + slab - 1, -1):
            gap = max(gap - depth_cost, filled - gap_cost)
            filled = max(filled + counts[U(b)] * by_plants - plants, gap - undergrowth)
            if b > _BELOW + _ABOVE:
                crest = _BELOW if filled <= 0 else max(crest, b)
                filled, gap = max(filled, 0.0), -math.inf
            held += counts[U(b - slab)] - counts[U(b)]
            score[U(b - slab)] = max(filled, gap) + held * by_plants + min(held, enough) * by_ground

        # The terrain is no plane, so a good score reaches a little way up and down.
        fall, reach, best, peak = c.roughness_cost * step, -math.inf, -math.inf, 0
        for b in range(first, stop):
            if score[U(b)] > best:
                best, peak = score[U(b)], b
            reach = score[U(b)] = max(score[U(b)], reach - fall)
        floor, parts, reach, gain = best - c.most_objection, c.score_parts, -math.inf, gains[site]
        for b in range(stop - 1, first - 1, -1):
            reach = max(score[U(b)], reach - fall)
            gain[U(PADDING + b)] = np.int32(max(reach - floor, 0.0) * parts)
        for b in range(U(PADDING + stop), U(PADDING + BINS - slab)):
            gain[b] = np.int32(max(-floor, 0.0) * parts)
        lowest_gain = gap - floor - depth_cost * first
        for b in range(U(first)):
            gain[U(PADDING) + b] = np.int32(
                max(lowest_gain + depth_cost * np.int32(b), 0.0) * parts
            )
        summary = out[site]
        summary.base, summary.middle = base + (slab / 2 - PADDING) * step, layer.middle
        summary.peak, summary.crest = base + (slab / 2 + peak) * step, base + crest * step
