"""The last step to a site's ground: several heights are put forward, and a network chooses.

The terms are those of `layers` and `planes`. A profile counts photons, less the expected noise,
in bins of height around a plane.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Counts = NDArray[np.int64]
Records = NDArray[np.record]

_UPPER = np.array([0.2, 0.5, 0.9, 1.4, 2.1, 3, 4.5, 7, 10, 14, 20, 30, 50])
_EDGES = np.concatenate([-_UPPER[::-1], _UPPER])
"""Of a profile's bins, in metres."""
_BINS, _DEPTHS = _EDGES.size - 1, np.diff(_EDGES)
_BIN_OF = (_EDGES.searchsorted(np.arange(-49.95, 50.1, 0.1)) - 1).clip(0, _BINS - 1).astype("u1")
"""The bin of each tenth of a metre."""
PROFILE = _BINS + 2
"""A profile ends with the photons of signal and the rate of noise that it was made from."""
_SCALARS, _PROFILES = 41, 5
INPUTS = _SCALARS + _PROFILES * PROFILE
LARGEST = 60.0
"""Inputs are clipped to this, and then the network takes about their square roots."""
_SIZE, _WIDTH, _IS_SCANT, _ACROSS, _EVEN = 9, 10, 11, 21, 38
"""Among the inputs: a site's size over 12 m, a thin layer's variance, 1 among few photons, 1 where
sites cover an area, and that variance as far as the layer is even."""
_RISE, _SAY = 0, 1
"""Columns of ``local``: a neighbour's height on the plane, over the site's, and its weight."""
CANDIDATES, THINNEST, _MIDDLE = 6, 2, 5
"""The settled plane, the coarse one, the site's cores from the thinnest, and its layer's middle."""
SHIFT, RELIEF, ERROR, ANSWER = range(CANDIDATES, CANDIDATES + 4)
"""An answer of the network is a score for each candidate, a shift, the relief and a log error."""
BARE, ABSENT = 2 * ANSWER, 2 * ANSWER + 1
"""After its answers for any land and for bare land come the log odds of that, and of no ground."""
UNITS = (INPUTS, 64, 32, 20)
"""In each layer of the network."""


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
    out: Floats,
) -> None:
    """Fill the zeroed ``out`` with a profile around each centre's plane in ``found``."""
    for n in range(len(centres)):
        profile = out[n]
        for j in near[starts[n] : starts[n + 1]]:
            level, square = found[n].height, 0.0
            for axis in range(3):
                step = points[j, axis] - centres[n, axis]
                level, square = level + found[n].slope[axis] * step, square + step * step
            say = 1 / (1 + square / (4 * spread**2)) ** 2
            room = min(layers[j].top - level + 0.1, _EDGES[-1])
            for i in range(U(offsets[j]), U(offsets[j + 1])):
                above = means[i] - level
                if _EDGES[0] < above < room:
                    profile[_BIN_OF[U(np.int64((above - _EDGES[0]) * 10))]] += say * weights[i]
            out[n, _BINS] += say * layers[j].signal
            out[n, _BINS + 1] += say * layers[j].noise


@kernel
def mix(
    profiles: Floats,
    rows: Counts,
    sources: Floats,
    centres: Floats,
    starts: Counts,
    near: Counts,
    spread: float,
    out: Floats,
) -> None:
    """Add to ``out`` the profiles of the sources near each centre. ``rows`` has each one's."""
    for n in range(len(centres)):
        for j in near[starts[n] : starts[n + 1]]:
            square, row = 0.0, rows[j]
            for axis in range(3):
                square += (sources[j, axis] - centres[n, axis]) ** 2
            say = 1 / (1 + square / (4 * spread**2)) ** 2
            for b in range(U(PROFILE)):
                out[U(n), b] += say * profiles[U(row), b]


@kernel
def shares(profiles: Floats, place: int, inputs: Singles) -> None:
    """Put each profile among the inputs, less its noise and as shares of its signal."""
    first = _SCALARS + place * PROFILE
    for n in range(len(profiles)):
        scale, noise = 1 / (profiles[n, _BINS] + 1), profiles[n, _BINS + 1]
        for b in range(_BINS):
            inputs[n, first + b] = (profiles[n, b] - noise * _DEPTHS[b]) * scale
        inputs[n, first + _BINS], inputs[n, first + _BINS + 1] = scale, noise * scale


@kernel
def _settled(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    rows: Counts,
    local: Floats,
    start: tuple[float, float, float],
    c: np.record,
) -> tuple[float, float]:
    """Move a plane to the middle of the photons near it. Return its height, and their weight.

    ``start`` is its height, the reach of a parabolic window, and the photons that hold it back.
    """
    (height, reach, inertia), total = start, 0.0
    for _ in range(3):
        total = moment = 0.0
        for k, j in enumerate(rows):
            level, held, lean = height + local[k, _RISE], 0.0, 0.0
            at, stop, end = U(offsets[j]), U(offsets[j + 1]), U(offsets[j + 1])
            while at < stop:
                half = (at + stop) >> U(1)
                at, stop = (half + U(1), stop) if means[half] < level - reach else (at, half)
            while at < end and means[at] < level + reach:
                weight = weights[at] * (1 - ((means[at] - level) / reach) ** 2)
                held, lean, at = held + weight, lean + weight * (means[at] - level), at + U(1)
            say = local[k, _SAY] / (1 + held / c.settled_photons)
            total, moment = total + say * held, moment + say * lean
        height += moment / (total + inertia)
    return height, total


@kernel
def candidates(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    points: Floats,
    layers: Records,
    cores: Records,
    size: float,
    sites: Counts,
    starts: Counts,
    near: Counts,
    found: Records,
    priors: Records,
    c: np.record,
    local: Floats,
    heights: Floats,
    inputs: Singles,
) -> None:
    """Settle each site's plane in ``found``, and fill its ``heights`` and its first ``inputs``."""
    for n, site in enumerate(sites):
        plane, prior, rows = found[n], priors[n], near[starts[n] : starts[n + 1]]
        layer, core, x = layers[site], cores[site], inputs[n]
        slope = coarse = turn = 0.0
        for axis in range(3):
            slope, coarse = slope + plane.slope[axis] ** 2, coarse + prior.slope[axis] ** 2
            turn += (plane.slope[axis] - prior.slope[axis]) ** 2

        # How the neighbours' cores lie: level as on water, along the plane, or in steps.
        others = level = smooth = bulge = rough = steep = 0.0
        for k, j in enumerate(rows):
            rise = square = 0.0
            for axis in range(3):
                step = points[j, axis] - points[site, axis]
                rise, square = rise + plane.slope[axis] * step, square + step * step
            local[k, _RISE], local[k, _SAY] = rise, 1 / (1 + square / size**2) ** 2
            if j != site and cores[j].held[0] > 0:
                say, step = local[k, _SAY], cores[j].centre[2] - core.centre[2]
                others, bulge = others + say, bulge + say * min(max(step - rise, -10.0), 10.0)
                level += say * min(abs(cores[j].centre[0] - core.centre[0]), 0.5)
                smooth += say * min(abs(cores[j].centre[1] - core.centre[1] - rise), 2.0)
                rough += say * min(abs(step - rise), 10.0)
                steep += say * min(abs(step) / math.sqrt(square), 1.5)

        skew = boxy = width = scatter = 0.0
        for j in rows:
            skew, boxy = skew + layers[j].skew / rows.size, boxy + layers[j].boxy / rows.size
            width += layers[j].width / rows.size
            scatter += layers[j].scatter / rows.size

        reach = math.hypot(c.ground_reach, c.relief_share * size * math.sqrt(slope))
        is_scant = layer.photons < c.few_photons and layer.noise == 0
        start = plane.height, reach, 0.01 if is_scant else c.inertia
        height, support = _settled(offsets, means, weights, rows, local, start, c)
        height = height if abs(layer.middle - height) < c.tallest_tree else math.nan
        away = 0.0 if math.isnan(prior.height) else prior.height - height
        heights[n, 0], heights[n, 1] = height, height + min(max(away, -LARGEST), LARGEST)
        for scale in range(CANDIDATES - THINNEST):
            # Among few photons of signal, the fullest window may be a chance cluster of noise.
            centre, held = core.centre[scale], core.held[scale] - c.core_depths[scale] * layer.noise
            is_signal = core.held[0] > 0 and abs(centre - layer.middle) < c.layer_reach
            heights[n, THINNEST + scale] = centre if is_signal else height
            x[scale] = held / (layer.signal + 1) if is_signal else -0.1
        if width > 0:  # a slope spreads a footprint evenly about the ground
            start = heights[n, _MIDDLE - 1], max(c.middle_reach * width, reach), 0.01
            heights[n, _MIDDLE] = _settled(offsets, means, weights, rows, local, start, c)[0]
        for k in range(1, CANDIDATES):
            x[3 + k] = heights[n, k] - height
        x[_SIZE], x[_WIDTH] = min(size, 200.0) / 12, width**2
        x[_IS_SCANT] = is_scant
        others, thickness = others + 0.01, width + 0.1
        # A bare plane's layer is even and thick, and its middle runs straight.
        evenness = width**2 / (1 + (skew / 0.2) ** 2 + (min(boxy, 0.0) / 0.4) ** 2) ** 2
        values = (
            others, level / others, smooth / others, bulge / others, rough / others, steep / others,
            math.sqrt(slope), math.sqrt(coarse), math.sqrt(turn), plane.across, prior.across,
            plane.doubt, prior.doubt, plane.depth, prior.depth, plane.depth - prior.depth,
            height - plane.height, support, layer.slope, layer.thinness, layer.scatter,
            layer.top - height, 1 / (1 + layer.evidence / 10) ** 2,
            skew * abs(skew), boxy * abs(boxy), skew**2, evenness,
            min(scatter / thickness, 4.0), min(rough / others / thickness, 4.0),
        )  # fmt: skip
        for i, value in enumerate(values):
            x[_IS_SCANT + 1 + i] = value
        plane.height = height


@kernel
def _peak(profiles: Singles, c: np.record) -> float:
    """Return from 0 to 1 how clearly photons peak on a site's plane, with plants above.

    ``profiles`` starts with the site's own, and then its neighbourhood's.
    """
    profile, middle, own, on, over, plants = profiles[PROFILE:], _BINS // 2, 0.0, 0.0, 0.0, 0.0
    scale = profile[_BINS]
    for b in range(middle - 2, _BINS):
        if b <= middle + 2:
            own, on = own + profiles[b], on + profile[b]
        elif b <= middle + 5:
            over += profile[b]
        plants += profile[b] if b > middle + 3 else 0.0
    # The bins on the plane are 1.8 m deep, and those just over it 2.1 m.
    variance = max(on + over + 3.9 * profile[_BINS + 1], scale) * scale
    clarity = (on - over * 1.8 / 2.1) / math.sqrt(variance) if plants > c.peak_plants else 0.0
    clarity = min(max((clarity - c.peak_from) / c.peak_range, 0.0), 1.0)
    return float(clarity * min(max(own / c.peak_own, 0.0), 1.0))  # it may be a cliff's foot


@kernel
def choose(
    inputs: Singles, heights: Floats, network: Singles, c: np.record, work: Singles, out: Floats
) -> None:
    """Fill the rows of ``out`` with a site's ground, error, relief and chance of being bare.

    For each layer, ``network`` has the biases and then each input's weights. ``work`` is
    (2, INPUTS).
    """
    for n in range(len(inputs)):
        out[0, n], out[1, n], out[2, n], out[3, n] = math.nan, math.nan, 0.0, 0.0
        if math.isnan(heights[n, 0]):
            continue
        x, y, at = work[0], work[1], U(0)
        for i in range(INPUTS):
            value = inputs[n, i] if math.isfinite(inputs[n, i]) else np.float32(0)
            value = min(max(value, np.float32(-LARGEST)), np.float32(LARGEST))
            x[i] = value / np.sqrt(np.abs(value) + np.float32(0.01))
        for layer in range(1, len(UNITS)):
            units = U(UNITS[layer])
            for unit in range(units):
                y[unit] = network[at + unit]
            at += units
            for i in range(0, UNITS[layer - 1], 4):  # four at a time, to store the sums less often
                first, second, third, fourth = x[i], x[i + 1], x[i + 2], x[i + 3]
                two, three, four = at + units, at + U(2) * units, at + U(3) * units
                for unit in range(units):
                    y[unit] += (first * network[at + unit] + second * network[two + unit]) + (
                        third * network[three + unit] + fourth * network[four + unit]
                    )
                at = four + units
            for unit in range(units if layer < len(UNITS) - 1 else U(0)):
                y[unit] = max(y[unit], np.float32(0))
            x, y = y, x

        # Halfway between a bare slope's middle and the foot of low plants lies neither.
        # A bare surface far above the planes may be a terrace, but also a bridge or a flat crown.
        is_raised = heights[n, _MIDDLE] - max(heights[n, 0], heights[n, 1]) > c.raised_height
        evenness = inputs[n, _EVEN] / (inputs[n, _WIDTH] + c.ground_reach**2)
        is_bare = x[BARE] > (
            c.raised_score if is_raised else c.bare_score - c.even_score * evenness
        )
        is_absent, out[3, n] = x[ABSENT] > c.absent_score, 1 / (1 + math.exp(-x[BARE]))
        x = x[ANSWER:] if is_bare else x
        most = total = moment = 0.0
        for k in range(CANDIDATES):
            most = x[k] if k == 0 else max(most, x[k])
        for k in range(CANDIDATES):
            chance = math.exp(x[k] - most)
            total, moment = total + chance, moment + chance * (heights[n, k] - heights[n, 0])
        height, relief = heights[n, 0] + moment / total + x[SHIFT], max(x[RELIEF], 0.0)
        error, least = c.error_factor * math.exp(min(x[ERROR], 6.0)), c.least_error

        # The photons place a bare surface more finely than the network, and without its bias.
        is_thinnest = math.exp(x[THINNEST] - most) > c.snap_chance * total
        size = max(inputs[n, _SIZE], 1.0)
        # Points that cover an area and have no noise are a survey's, and no cloud.
        is_track = inputs[n, _ACROSS] < 0.5 and inputs[n, _ACROSS + 1] < 0.95  # by both planes
        is_track |= inputs[n, _SCALARS + PROFILE - 1] > 0
        if inputs[n, _IS_SCANT]:
            height, relief = heights[n, 0], 0.0
        elif size > c.largest_size / 12:
            height, error = heights[n, 0], error + abs(height - heights[n, 0])
        elif error > c.most_error * size or (
            is_track and (is_absent or error > (c.level_error + c.relief_error * relief) * size)
        ):
            continue
        elif is_thinnest and abs(height - heights[n, THINNEST]) < c.snap_height:
            height, least = heights[n, THINNEST], c.least_surface_error
        elif is_bare and (height - heights[n, _MIDDLE]) ** 2 < c.snap_widths**2 * inputs[n, _WIDTH]:
            height = heights[n, _MIDDLE]
        if not (is_bare and is_thinnest):  # and they place a ground that shows clearly under plants
            height += _peak(inputs[n, _SCALARS:], c) * (heights[n, 0] - height)
        out[0, n], out[1, n], out[2, n] = height, math.hypot(error, least), relief
