"""Planes of ground through neighbouring sites.

``near[starts[n]:starts[n + 1]]`` are the neighbours of the n-th centre. ``local`` has a row for
each of them, and two more. ``c`` is the record of `PhotonConstants`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Records = NDArray[np.record]
Sums = NDArray[np.int32]

PLANE = np.dtype(
    [("height", "f8"), ("slope", "f8", 3), ("doubt", "f8"), ("depth", "f8"), ("across", "f8")]
)
"""The height at its own centre, the slope as a vector in space, the height's deviation, how far the
treetops stand above it, and 1 if its sites show the slope across their line too."""
LOCAL = 6
_X, _Y, _WEIGHT, _BASE, _Z, _TRUST = range(LOCAL)
_FULL = 16
"""A site's full weight, as sums of scores are whole numbers."""
_SWEEPS = ((0, 0, 0), (2, 0, 6), (0, 2, 5), (2, 2, 2), (2, -2, 2), (1, 0, 2), (0, 1, 2))
"""Strides along and across the sites, and how many to try each way. First come three guesses."""


@inline
def _rise(plane: np.record, start: Floats, end: Floats) -> float:
    rise = 0.0
    for axis in range(3):
        rise += plane.slope[axis] * (end[axis] - start[axis])
    return rise


@inline
def _square(start: Floats, end: Floats) -> float:
    return float((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2 + (end[2] - start[2]) ** 2)


@inline
def _set_slope(plane: np.record, x: float, y: float, local: Floats) -> None:
    for axis in range(3):
        plane.slope[axis] = x * local[-2, axis] + y * local[-1, axis]


@kernel
def _lay_out(points: Floats, rows: Counts, centre: Floats, size: float, local: Floats) -> bool:
    """Give each neighbour x along their line and y across it, and keep the two axes last.

    Returns whether they spread across it. The cells of one track zigzag, but their photons don't.
    """
    flat = math.sqrt(centre[0] ** 2 + centre[1] ** 2)
    whole = math.sqrt(flat**2 + centre[2] ** 2)
    cosine, sine = (centre[0] / flat, centre[1] / flat) if flat > 0 else (1.0, 0.0)
    east = -sine, cosine, 0.0
    north = -centre[2] / whole * cosine, -centre[2] / whole * sine, flat / whole
    sx = sy = xx = xy = yy = 0.0
    for k in range(rows.size):
        x = y = 0.0
        for axis in range(3):
            x += east[axis] * (points[rows[k], axis] - centre[axis])
            y += north[axis] * (points[rows[k], axis] - centre[axis])
        local[k, _X], local[k, _Y] = x, y
        sx, sy, xx, xy, yy = sx + x, sy + y, xx + x * x, xy + x * y, yy + y * y
    xx, xy, yy = xx - sx * sx / rows.size, xy - sx * sy / rows.size, yy - sy * sy / rows.size
    contrast = math.sqrt((xx - yy) ** 2 + 4 * xy * xy)
    double = min(max((xx - yy) / contrast, -1.0), 1.0) if contrast > 0 else 1.0  # cos(2 angle)
    cosine, sine = math.sqrt((1 + double) / 2), math.copysign(math.sqrt((1 - double) / 2), xy)
    for k in range(rows.size):
        x, y = local[k, _X], local[k, _Y]
        local[k, _X], local[k, _Y] = cosine * x + sine * y, cosine * y - sine * x
    for axis in range(3):
        local[-2, axis] = cosine * east[axis] + sine * north[axis]
        local[-1, axis] = cosine * north[axis] - sine * east[axis]
    return bool((xx + yy - contrast) / 2 / rows.size > (0.6 * size) ** 2)


@kernel
def _median(local: Floats, count: int) -> float:
    """Return the neighbour's z that is nearest to all others, by their trust."""
    least, found = math.inf, math.nan
    for j in range(count):
        distance = 0.0
        for k in range(count):
            distance += local[k, _TRUST] * abs(local[k, _Z] - local[j, _Z])
        if distance < least and local[j, _TRUST] > 0:
            least, found = distance, local[j, _Z]
    return found


@kernel
def _fit(local: Floats, count: int, across: bool) -> tuple[float, float, float]:
    """Return the height and slopes of a plane through the neighbours' z that ignores outliers."""
    height, slope_x, slope_y = _median(local, count), 0.0, 0.0
    for scale in (16.0, 8.0, 4.0, 2.0):
        total = sx = sy = sz = xx = xy = yy = xz = yz = 0.0
        for k in range(count):
            x, y, z = local[k, _X], local[k, _Y], local[k, _Z] - height
            w = local[k, _TRUST] / (1 + ((z - slope_x * x - slope_y * y) / scale) ** 2)
            total, sx, sy, sz = total + w, sx + w * x, sy + w * y, sz + w * z
            xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
            xz, yz = xz + w * x * z, yz + w * y * z
        xx, yy = xx - sx * sx / total + total, yy - sy * sy / total + total
        xy, xz, yz = xy - sx * sy / total, xz - sx * sz / total, yz - sy * sz / total
        slope_y = (yz * xx - xz * xy) / (xx * yy - xy * xy) if across else 0.0
        slope_x = (xz - slope_y * xy) / xx
        height += (sz - slope_x * sx - slope_y * sy) / total
    return height, slope_x, slope_y


@kernel
def trends(
    points: Floats,
    heights: Floats,
    trust: Floats,
    size: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    local: Floats,
    fitted: Floats,
    slopes: Floats,
) -> None:
    """Fit a plane at each centre. ``heights``, ``trust`` and ``fitted`` are as long as ``near``."""
    for n in range(len(centres)):
        first, count = starts[n], starts[n + 1] - starts[n]
        across = _lay_out(points, near[first : first + count], centres[n], size, local)
        for k in range(count):
            local[k, _Z], local[k, _TRUST] = heights[first + k], trust[first + k]
        height, x, y = _fit(local, count, across)
        slopes[n] = math.sqrt(x * x + y * y)
        for k in range(count):
            fitted[first + k] = height + x * local[k, _X] + y * local[k, _Y]


@kernel
def _add_up(
    gains: NDArray[np.uint8],
    rows: Counts,
    local: Floats,
    x: float,
    y: float,
    cost: float,
    work: Sums,
) -> int:
    """Sum the prior and the scores along a slope, in bins a metre. Keep each height's best."""
    size, toll = U(work.shape[1]), np.int32(cost)
    for b in range(size):
        work[1, b] = work[0, b] - toll
    for k in range(rows.size):
        place = local[k, _BASE] + x * local[k, _X] + y * local[k, _Y]
        if 0 <= place < gains.shape[1] - work.shape[1]:
            weight, site, first = (
                np.int32(local[k, _WEIGHT] * _FULL + 0.5),
                U(rows[k]),
                U(int(place)),
            )
            for b in range(size):
                work[1, b] += np.int32(weight * np.int32(gains[site, first + b]))
    most = work[1, 0]
    for b in range(size):
        most, work[2, b] = max(most, work[1, b]), max(work[2, b], work[1, b])
    return int(most)


@kernel
def _expect(scores: Sums, best: int, warmth: float) -> tuple[float, float]:
    """Return the likely bin and its deviation, if the scores are its log-likelihood.

    The mean is of the bins near the best, since halfway to a rival lies nothing.
    """
    peak = 0
    while scores[peak] < best:
        peak += 1
    total = square = close = moment = 0.0
    for b in range(scores.size):
        if scores[b] > best - 8 * warmth:
            chance = math.exp((scores[b] - best) / warmth)
            total, square = total + chance, square + chance * (b - peak) ** 2
            if abs(b - peak) <= 8:
                close, moment = close + chance, moment + chance * (b - peak)
    return peak + moment / close, math.sqrt(max(square / total - (moment / close) ** 2, 0.0))


@kernel
def search(
    points: Floats,
    gains: NDArray[np.uint8],
    summaries: Records,
    size: float,
    spread: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    c: np.record,
    local: Floats,
    work: Sums,
    planes: Records,
) -> None:
    """Find the planes that best suit the sites' scores, weighted over ``spread`` metres.

    A plane that is there already is the prior. Without one, the slope of the photons' layer is.
    ``work`` is (3, the heights to try).
    """
    heights, step, unit = work.shape[1], c.score_step, c.score_parts * _FULL
    for n in range(len(centres)):
        rows, plane, trust = near[starts[n] : starts[n + 1]], planes[n], 0.0
        across = _lay_out(points, rows, centres[n], size, local)
        for k, j in enumerate(rows):
            weight = math.exp(-(local[k, _X] ** 2 + local[k, _Y] ** 2) / (2 * spread**2))
            local[k, _WEIGHT] = local[k, _TRUST] = weight * (summaries[j].crest > summaries[j].base)
            local[k, _Z], trust = summaries[j].middle, trust + local[k, _TRUST]
        if trust == 0:
            plane.height = np.nan
            continue
        layer, layer_x, layer_y = _fit(local, rows.size, across)
        for k, j in enumerate(rows):
            local[k, _Z] = summaries[j].peak
        height, peaks_x, peaks_y = _fit(local, rows.size, across)
        has_prior, usual_x, usual_y = not math.isnan(plane.height), 0.0, 0.0
        origin = (np.floor(height / step) - heights * 5 // 8) * step
        for b in range(U(heights)):
            work[0, b], work[2, b] = 0, -(2**30)
        if has_prior:
            for axis in range(3):
                usual_x += plane.slope[axis] * local[-2, axis]
                usual_y += plane.slope[axis] * local[-1, axis]
            room = (heights - 16) * step / 2
            # The heights to try lie between the prior and the sites' own best, which may be noise.
            # They leave the prior out only where the layer does not stand on it, as at a cliff.
            near_end, far_end = plane.height, height
            if not -c.step_height < layer - plane.height < c.most_depth:
                near_end, far_end = far_end, near_end
            middle = near_end + min(max((far_end - near_end) / 2, -room), room)
            origin = (np.floor(middle / step) - heights // 2) * step
            at = (plane.height - origin) / step
            firmness = c.prior_cost * step / (1 + c.prior_slack * plane.doubt)
            near_cost, far_share = c.far_prior_cost, c.far_prior_share
            for b in range(U(heights)):
                # Its hold weakens with distance, since a coarse plane may cut through a ridge.
                cost = abs(np.int32(b) - at) * firmness
                work[0, b] = np.int32(-min(cost, near_cost + far_share * cost, 1e3) * unit)
        for k, j in enumerate(rows):
            local[k, _BASE] = (origin - summaries[j].base) / step + 0.5
        guesses = (usual_x, usual_y), (peaks_x, peaks_y), (layer_x, layer_y)

        hopeless = (c.fine_drop if has_prior else c.coarse_drop) * unit
        enough = (trust * (c.most_objection - c.good_fit)) * unit
        best, best_x, best_y = -(2**30), usual_x, usual_y
        for along, aside, count in _SWEEPS:
            if (aside and not across) or (count and (rows.size == 1 or best > enough)):
                continue
            from_x, from_y, ended = best_x, best_y, 0
            for trial in range(2 * count if count else len(guesses)):
                if ended & 1 << (trial & 1):
                    continue
                stride = (trial // 2 + 1) * (1 - 2 * (trial & 1)) * step / spread
                x, y = from_x + stride * along, from_y + stride * aside
                if count == 0:
                    x, y = guesses[trial][0], guesses[trial][1] if across else usual_y
                change = math.sqrt((x - usual_x) ** 2 + (y - usual_y) ** 2)
                from_layer = math.sqrt((x - layer_x) ** 2 + (y - layer_y) ** 2)
                cost = c.fine_slope_cost * change
                if not has_prior:
                    cost = c.coarse_slope_cost * min(change, from_layer)
                most = _add_up(gains, rows, local, x / step, y / step, min(cost, 1e3) * unit, work)
                if most > best:
                    best, best_x, best_y = most, x, y
                elif count and most < best - hopeless:
                    ended |= 1 << (trial & 1)
        mean, deviation = _expect(
            work[2], best, (c.fine_warmth if has_prior else c.coarse_warmth) * unit
        )
        plane.height, plane.doubt = origin + mean * step, deviation * step
        _set_slope(plane, best_x, best_y, local)
        plane.depth, plane.across = -plane.height, across
        for k, j in enumerate(rows):
            crest = summaries[j].crest - best_x * local[k, _X] - best_y * local[k, _Y]
            plane.depth += local[k, _WEIGHT] / trust * crest


@kernel
def blend(
    sources: Floats,
    planes: Records,
    spread: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    c: np.record,
    local: Floats,
    out: Records,
) -> None:
    """Fill ``out`` with the plane that most of those near each centre agree on, or NaN.

    Its doubt is theirs and their disagreement.
    """
    for n in range(len(centres)):
        rows = near[starts[n] : starts[n + 1]]
        for k in range(rows.size):
            plane, source = planes[rows[k]], sources[rows[k]]
            local[k, _Z] = plane.height + _rise(plane, source, centres[n])
            local[k, _WEIGHT] = math.exp(-_square(source, centres[n]) / (2 * spread**2))
            local[k, _TRUST] = local[k, _WEIGHT] / (c.least_doubt + plane.doubt)
            if math.isnan(plane.height):
                local[k, _Z] = local[k, _TRUST] = 0
        middle, total, everyone = _median(local, rows.size), 0.0, 0.0
        blended = out[n]
        blended.height = blended.doubt = blended.depth = blended.across = 0.0
        for axis in range(3):
            blended.slope[axis] = 0
        for k in range(rows.size):
            if local[k, _TRUST] > 0:
                plane, off = planes[rows[k]], local[k, _Z] - middle
                weight = local[k, _TRUST] / (1 + (off / c.blend_height) ** 2) ** 2
                total, everyone = total + weight, everyone + local[k, _WEIGHT]
                blended.height += weight * off
                blended.doubt += local[k, _WEIGHT] * (plane.doubt**2 + off**2)
                blended.depth += weight * plane.depth
                blended.across += weight * plane.across
                for axis in range(3):
                    blended.slope[axis] += weight * plane.slope[axis]
        for axis in range(3):
            blended.slope[axis] /= total
        blended.height = middle + blended.height / total
        blended.depth, blended.across = blended.depth / total, blended.across / total
        blended.doubt = math.sqrt(blended.doubt / everyone)
