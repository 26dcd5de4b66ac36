"""The last step to a site's ground: several heights are put forward for a network to choose among.

The terms are those of `layers` and `planes`.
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

SCALARS = 52
"""The network's inputs that `candidates` fills."""
FULLEST, SIZE, WIDTH, IS_SCANT, SLOPE, ACROSS = 2, 10, 11, 12, 19, 22
DEPTH, THINNESS, EVEN = 27, 32, 39
"""Among them: the share of a site's signal in its fullest 5 m, its size over 12 m, a thin layer's
variance, 1 among few photons, the plane's slope, 1 where sites cover an area (by the fine plane,
and then by the coarse one), the layer's height over the coarse plane, its thinness, and that
variance as far as the layer is even."""
_RISE, _SAY = 0, 1
"""Columns of ``local``: a neighbour's height on the plane, over the site's, and its weight."""
CANDIDATES, THINNEST, MIDDLE = 7, 2, 5
"""The settled plane, the coarse one, the site's cores from the thinnest, its layer's middle, and
the mean of the cores around, which lies between the sides of a cliff."""
_FURTHEST = 60.0
"""Metres from the first candidate to the coarse plane's, at most."""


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
        heights[n, 0], heights[n, 1] = height, height + min(max(away, -_FURTHEST), _FURTHEST)
        for scale in range(4):
            # Among few photons of signal, the fullest window may be a chance cluster of noise.
            centre, held = core.centre[scale], core.held[scale] - c.core_depths[scale] * layer.noise
            is_signal = core.held[0] > 0 and abs(centre - layer.middle) < c.layer_reach
            heights[n, THINNEST + scale] = centre if is_signal else height
            x[scale] = held / (layer.signal + 1) if is_signal else -0.1
        if width > 0:  # a slope spreads a footprint evenly about the ground
            start = heights[n, MIDDLE - 1], max(c.middle_reach * width, reach), 0.01
            heights[n, MIDDLE] = _settled(offsets, means, weights, rows, local, start, c)[0]

        # A cliff shows as a step between dense cores. Without noise, the lowest photons tell much.
        up = down = mean = lowest = least = aside = signal = uneven = 0.0
        solid = everyone = 1e-9
        for k, j in enumerate(rows):
            say, held = local[k, _SAY], cores[j].held[2] - c.core_depths[2] * layers[j].noise
            step = cores[j].centre[2] - local[k, _RISE] - height
            if held > 2.5 + 0.2 * layers[j].signal and abs(step) < _FURTHEST:
                mean, solid = mean + say * step, solid + say
                up, down = max(up, step), min(down, step)
            step = min(max(cores[j].lowest - local[k, _RISE] - height, -10.0), 10.0)
            lowest, least, everyone = lowest + say * step, min(least, step), everyone + say
            aside, signal = aside + say * local[k, _RISE], signal + say * layers[j].signal
            uneven += say * abs(cores[j].held[2] / (cores[j].held[3] + 1) - x[2])
        heights[n, MIDDLE + 1] = height + mean / solid
        for k in range(1, CANDIDATES):
            x[3 + k] = heights[n, k] - height
        x[SIZE], x[WIDTH] = min(size, 200.0) / 12, width**2
        x[IS_SCANT] = is_scant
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
            up, down, solid / everyone, lowest / everyone, least, aside / everyone,
            layer.signal * everyone / (signal + 1), uneven / everyone,
            core.lowest - height, core.highest - height,
        )  # fmt: skip
        for i, value in enumerate(values):
            x[IS_SCANT + 1 + i] = value
        plane.height = height
