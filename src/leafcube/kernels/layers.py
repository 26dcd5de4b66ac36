"""Where the layer of signal lies among photons, and how much noise is around it.

A site is a digest, and a node is a place whose neighbouring sites are pooled: those of the n-th
are ``near[starts[n]:starts[n + 1]]``. Rates are photons in each metre of one site's height. Scores
are logarithms of Poisson likelihood ratios. ``c`` is the record of `PhotonConstants`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Records = NDArray[np.record]

CORES = np.dtype(
    [("centre", "f8", 4), ("held", "f8", 4), ("lowest", "f8"), ("highest", "f8"), ("total", "f8")]
)
"""The mean height and the photons of a site's fullest window of each depth; its range and sum."""
THIN, THICK = 2, 3
"""The cores of 5 and 10 m."""
LAYER = np.dtype(
    [
        ("middle", "f8"),  # the fullest height; NaN without signal
        ("noise", "f8"),  # the site's rate of noise
        ("pooled", "f8"),  # its neighbours' mean rate
        ("signal", "f8"),  # its photons of signal
        ("thinness", "f8"),  # the share of those within 5 m
        ("floor", "f8"),  # the signal lies above this height
        ("roof", "f8"),  # and below this one
        ("top", "f8"),  # above this is cloud, or nothing was recorded
        ("slope", "f8"),  # of the layer's plane
        ("scatter", "f8"),  # the mean distance of the sites' middles from that
        ("evidence", "f8"),  # the layer's score against noise alone
        ("photons", "f8"),  # all that the node holds
        ("skew", "f8"),  # these three are from `_shape`, and 0 unless the layer is thin
        ("boxy", "f8"),
        ("width", "f8"),
    ]
)
NEIGHBOUR = np.dtype([(name, "f8") for name in ("level", "seen", "low", "high", "noise", "signal")])
"""A site in a node: the height that its slices are centred on, its photons in them, and the range
that those were recorded in, measured from that height; its rate of noise, and its signal."""
SLICES, _SLICE = 63, 5.0
"""The noise is measured in so many slices, so many metres deep, around the layer."""
_HALF = SLICES / 2 * _SLICE
_SHAPE = 0.3
"""The depth of the bins that a thin layer's shape is measured in."""
_PRIOR = 5.0
"""Photons that are added to each site's, so that a few say little about its share."""


@kernel
def cores(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    sites: Counts,
    tops: Floats,
    c: np.record,
    out: Records,
) -> None:
    """Fill the zeroed ``out`` for each site, from its photons under the height in ``tops``."""
    one = U(1)
    for n in range(sites.size):
        start, stop, core = U(offsets[sites[n]]), U(offsets[sites[n] + 1]), out[n]
        while stop > start and means[stop - one] > tops[n]:
            stop -= one
        if stop == start:
            core.highest = -math.inf
            continue
        for scale in range(THICK + 1):
            # A lake's bed may be brighter than its surface, so the thinnest core favours the top.
            depth, rival = c.core_depths[scale], c.upper_rival if scale == 0 else 1.0
            first, low, high, held, most, needed = start, start, start, 0.0, 0.0, 0.0
            for i in range(start, stop):
                held += weights[i]
                # A window that could not be the fullest need not be narrowed, which saves time.
                while held > needed and means[i] - means[first] > depth:
                    held, first = held - weights[first], first + one
                if held > needed and (held > most or means[first] > means[high] + depth):
                    low, high, most, needed = first, U(i), held, max(needed, rival * held)
            # Chance picks the fullest window among near equals, so a wider one is averaged.
            centre, reach = (means[low] + means[high]) / 2, c.core_reach * depth
            while low > start and means[low - one] > centre - reach:
                low -= one
            held = moment = 0.0
            while low < stop and means[low] <= centre + reach:
                held, moment = held + weights[low], moment + weights[low] * (means[low] - centre)
                low += one
            core.centre[scale], core.held[scale] = centre + moment / held, most
        total = 0.0
        for i in range(start, stop):
            total += weights[i]
        core.lowest, core.highest, core.total = means[start], means[stop - one], total


@kernel
def _separate(
    counts: Floats, exposure: Floats, is_signal: Floats, c: np.record
) -> tuple[float, float]:
    """Mark the runs of slices that stand out of the rest.

    Returns the rest's photons as a share of its exposure, and the best run's score.
    """
    rate, evidence, lowest, highest = 0.0, 0.0, SLICES, 0
    for k in range(SLICES):
        is_signal[k] = 0
    for attempt in range(5):
        held = exposed = 0.0
        for k in range(SLICES):
            held += counts[k] * (1 - is_signal[k])
            exposed += exposure[k] * (1 - is_signal[k])
        rate = (held + 0.5) / exposed
        # The best run for a denser rate is the stretch of greatest summed score.
        contrast = 1 + max(1.0, 2 / math.sqrt(rate * exposed / 8))
        gain, score, best, first, low, high = math.log(contrast), 0.0, 0.0, 0, 0, -1
        for k in range(SLICES):
            if is_signal[k] or score <= 0:
                score, first = 0.0, k + int(is_signal[k])
            score += (counts[k] * gain - (contrast - 1) * rate * exposure[k]) * (1 - is_signal[k])
            if score > best:
                best, low, high = score, first, k
        inside = share = 0.0
        for k in range(low, high + 1):
            inside, share = inside + counts[k], share + exposure[k] / exposed
        score, outside = 0.0, max(held - inside, 1e-9)
        if inside > held * share and share < 0.999:
            score = inside * math.log(inside / (held * share))
            score += outside * math.log(outside / (held * (1 - share)))
        # Among many slices of noise some are dense by chance, so a far run must be clearer.
        apart = max(low - highest, lowest - high, 0) * _SLICE
        needed = c.further_evidence + c.further_cost * apart if attempt else c.layer_evidence
        if attempt == 4 or score < needed:
            break
        evidence, lowest, highest = max(evidence, score), min(lowest, low), max(highest, high)
        for k in range(low, high + 1):
            is_signal[k] = 1
    return rate, evidence


@kernel
def _shape(bins: Floats, noise: float) -> tuple[float, float, float]:
    """Return how skewed and how flat-topped a histogram is, and its deviation.

    All are 0 if it is empty. Moments are taken under a Gaussian window, so strays have no say.
    """
    mean, deviation, third, fourth = 0.0, 2.0, 0.0, 0.0
    for _ in range(5):
        total = first = second = third = fourth = 0.0
        for b in range(bins.size):
            x = ((b + 0.5 - bins.size / 2) * _SHAPE - mean) / deviation
            if abs(x) < 4:
                weight = (bins[b] - noise) * math.exp(-x * x / 4)
                total, first, second = total + weight, first + weight * x, second + weight * x * x
                third, fourth = third + weight * x**3, fourth + weight * x**4
        if not (total > 0 and second > 0):
            return 0.0, 0.0, 0.0
        # Under this window a Gaussian keeps two thirds of its mean and of its variance.
        first, second, third, fourth = first / total, second / total, third / total, fourth / total
        mean += 1.5 * first * deviation
        deviation *= min(max(1.5 * (second - first**2), 0.3), 2.0) ** 0.7
        deviation = min(max(deviation, _SHAPE), 5.0)
        third, fourth = (third - 3 * first * second) / second**1.5, 3 - fourth / second**2
    return min(max(third, -2.0), 2.0), min(max(fourth, -3.0), 3.0), deviation


@kernel
def _count(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    rows: Counts,
    cores: Records,
    trend: Floats,
    c: np.record,
    local: Records,
    counts: Floats,
    exposure: Floats,
) -> tuple[float, float, float, float]:
    """Count a node's photons in slices, and share out among those what noise alone would give.

    Returns the lowest and highest photon, and the usual and the greatest range of one site's.
    """
    for s in range(SLICES):
        counts[s] = exposure[s] = 0
    low, high, everything, ranges, widest = _HALF, -_HALF, 0.0, 0.0, 0.0
    for k in range(rows.size):
        # Across a cliff a site's own layer is far from the plane, and no less clear for that.
        core, level, held = cores[k], trend[k], cores[k].held[THIN]
        if (
            abs(core.centre[THIN] - level) > c.step_height
            and held > c.step_share * core.held[THICK]
        ):
            due = (core.total - held + 1) * c.core_depths[THIN]
            due /= max(core.highest - core.lowest, c.noise_depth)
            if held > due and held * math.log(held / due) - held + due > c.step_evidence:
                level = core.centre[THIN]
        seen, first, last, top = 0.0, _HALF, -_HALF, min(core.highest - level, _HALF - 0.01)
        for i in range(U(offsets[rows[k]]), U(offsets[rows[k] + 1])):
            above = means[i] - level
            if -_HALF < above <= top:
                counts[U(int((above + _HALF) * (1 / _SLICE)))] += weights[i]
                seen, first, last = seen + weights[i], min(first, above), above
        local[k].level, local[k].seen, local[k].low, local[k].high = level, seen, first, last
        low, high, everything = min(low, first), max(high, last), everything + seen
        ranges, widest = ranges + max(last - first, 0.0) * (seen + 1), max(widest, last - first)

    # Photons are often cropped to a window of heights, which each site may have elsewhere.
    # Where noise is dense its last photons show the window's ends; else all share one window.
    strays = everything + 0.5
    for s in range(SLICES // 2 - 3, SLICES // 2 + 4):
        strays -= counts[s]
    gap = max(high - low - 7 * _SLICE, _SLICE) / strays * (everything + _PRIOR * rows.size)
    past = max(min((high - low) / strays, 2 * _SLICE), 0.5)  # of the last photon of all
    bounds = max(low - past, -_HALF), min(high + past, _HALF)
    for k in range(rows.size):
        site = local[k]
        margin = 2 * gap / (site.seen + _PRIOR)
        site.low = max(min(site.low, 0.0) - margin, bounds[0])
        site.high = min(max(site.high, 0.0) + margin, bounds[1])
        site.noise = (site.seen + _PRIOR) / max(site.high - site.low, _SLICE)
        for s in range(max(int((site.low + _HALF) / _SLICE), 0), SLICES):
            bottom = s * _SLICE - _HALF
            if bottom > site.high:
                break
            exposure[s] += site.noise * (min(bottom + _SLICE, site.high) - max(bottom, site.low))
    return low, high, ranges / max(everything - rows.size, 1.0), widest


@kernel
def _judge(
    extent: tuple[float, float, float, float], sites: int, c: np.record, work: Floats
) -> tuple[float, float, float, float]:
    """Return the noise as a share of the exposure, the layer's score, and its bottom and top.

    ``extent`` is what `_count` returned. The score is NaN if there is no signal.
    """
    (low, high, usual, widest), counts, exposure, is_signal = extent, work[0], work[1], work[2]
    if high - low <= 2 * c.noise_margin:
        return 0.0, math.inf if high >= low else math.nan, low, high
    rate, evidence = _separate(counts, exposure, is_signal, c)
    bottom, top, misfit, slices = math.inf, -math.inf, 0.0, 0
    held = chance = strays = 0.0
    for s in range(SLICES):
        if is_signal[s]:
            bottom, top = min(bottom, s * _SLICE - _HALF), (s + 1) * _SLICE - _HALF
            held, chance = held + counts[s], chance + rate * exposure[s]
        elif exposure[s] > 0:
            due, strays = rate * exposure[s], strays + counts[s] / sites
            misfit, slices = misfit + (counts[s] - due) ** 2 / (due + 1), slices + 1
    if widest >= c.tallest_tree:
        return rate, evidence if bottom < top else math.nan, bottom, top
    if bottom > top:  # all is even, as only noise or a shallow layer of plants can be
        is_shallow = min(usual, high - low) < c.noise_depth
        return (0.0, 0.0, low, high) if is_shallow else (rate, math.nan, bottom, top)
    # In a narrow window, the rest is noise if it is even and lies well past both sides.
    margin = max(c.noise_margin, c.noise_margin_share * (top - bottom))
    if min(bottom - low, high - top) < margin or misfit > c.most_misfit * slices:
        return 0.0, evidence, low, high
    if strays > c.dense_strays:
        # Dense noise shows its whole window in each site. Where the land only leaves the plane,
        # some sites lie higher and others lower.
        depth = top - bottom
        window = depth + (usual - depth) * (strays + 2) / strays
        is_relief = window < depth + c.stray_reach * (high - low - depth)
        # A forest may be even around its densest crowns, but they do not stand far out of it.
        if is_relief or (window < c.forest_depth and held < c.forest_contrast * chance):
            return 0.0, evidence, low, high
    return rate, evidence, bottom, top


@kernel
def describe(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    points: Floats,
    owners: Counts,
    nodes: Counts,
    starts: Counts,
    near: Counts,
    cores: Records,
    trend: Floats,
    slopes: Floats,
    clouds: Floats,
    reach: float,
    c: np.record,
    local: Records,
    work: Floats,
    out: Records,
) -> None:
    """Fill ``out`` for the sites that ``nodes`` own. ``work`` is (3, SLICES).

    ``cores`` and ``trend`` are as long as ``near``; the trend is the height of the layer's plane.
    A site's neighbours are those within ``reach``.
    """
    thin_depth, thick_depth = c.core_depths[THIN], c.core_depths[THICK]
    for n in range(nodes.size):
        own = slice(starts[n], starts[n + 1])
        rows, core, plane = near[own], cores[own], trend[own]
        extent = _count(offsets, means, weights, rows, core, plane, c, local, work[0], work[1])
        rate, evidence, bottom, top = _judge(extent, rows.size, c, work)

        scatter, say, noise, signal, thick, photons = 0.0, 1e-9, 0.0, 0.0, 0.0, 0.0
        for k in range(rows.size):
            site = local[k]
            site.noise, site.signal = rate * site.noise, site.seen
            if rate > 0:
                # Passes by day and by night have their own rates, which a site's strays tell.
                low, high, inside = max(bottom, site.low), min(top, site.high), 0.0
                for i in range(U(offsets[rows[k]]), U(offsets[rows[k] + 1])):
                    inside += weights[i] if low <= means[i] - site.level <= high else 0.0
                due = site.noise * (site.high - site.low - max(high - low, 0.0))
                site.noise *= (max(site.seen - inside, 0.0) + c.noise_prior) / (due + c.noise_prior)
                site.signal = inside - site.noise * max(high - low, 0.0)
            noise, signal, photons = noise + site.noise, signal + site.signal, photons + site.seen
            thick += core[k].held[THICK] - thick_depth * site.noise
            if abs(core[k].centre[THICK] - site.level) < c.layer_reach:
                off = min(abs(core[k].centre[THICK] - plane[k]), c.step_height)
                scatter, say = (
                    scatter + off * core[k].held[THICK] ** 2,
                    say + core[k].held[THICK] ** 2,
                )

        shape, bins = (0.0, 0.0, 0.0), work[0]
        if evidence >= 0 and thick > c.thin_share * signal:
            for s in range(SLICES):
                bins[s] = 0
            for k in range(rows.size):
                held = core[k].held[THICK] - local[k].noise * (thick_depth - thin_depth)
                centre = core[k].centre[THIN if core[k].held[THIN] > c.thin_share * held else THICK]
                for i in range(U(offsets[rows[k]]), U(offsets[rows[k] + 1])):
                    place = (means[i] - centre) * (1 / _SHAPE) + SLICES / 2
                    if 0 <= place < SLICES:
                        bins[U(int(place))] += weights[i]
            shape = _shape(bins, noise * _SHAPE)

        for k in range(rows.size):
            if owners[rows[k]] != nodes[n]:
                continue
            thin = signal = noise = shares = count = share = 0.0
            for m in range(rows.size):
                square = 0.0
                for axis in range(3):
                    square += (points[rows[m], axis] - points[rows[k], axis]) ** 2
                if square <= reach**2:
                    # A track may only clip a site, so each takes its own share of the signal.
                    other = local[m]
                    part = max(other.signal + c.share_depth * other.noise, 0.0) + _PRIOR
                    shares, share = shares + part, part if m == k else share
                    thin += core[m].held[THIN] - thin_depth * other.noise
                    signal, noise, count = signal + other.signal, noise + other.noise, count + 1
            layer, site, middle = out[rows[k]], local[k], core[k].centre[THICK]
            if not (core[k].total > 0 and abs(middle - site.level) < c.layer_reach):
                middle = site.level
            layer.middle = middle if evidence >= 0 else math.nan
            layer.noise, layer.pooled = site.noise, noise / count
            layer.signal = max(signal, 1.0) * share / shares
            layer.thinness = min(max(thin, 0.0) / (max(signal, 0.0) + 2 * count), 1.0)
            layer.floor = site.level + bottom - c.floor_margin
            layer.top = min(site.level + (site.high if rate > 0 else _HALF), clouds[n])
            layer.roof = min(site.level + top + c.roof_margin, layer.top)
            layer.slope, layer.scatter, layer.evidence = slopes[n], scatter / say, evidence
            layer.photons, (layer.skew, layer.boxy, layer.width) = photons, shape
