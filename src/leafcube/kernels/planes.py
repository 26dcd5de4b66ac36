"""Planes of ground through neighbouring sites.

A plane is a row: its height at its own centre, its slope as a vector in space, and how far off it
may be. ``near[starts[n]:starts[n + 1]]`` are the neighbours of the n-th centre. ``local`` has a row
for each of them, and two more.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Sums = NDArray[np.int32]

HEIGHT, SLOPE, DOUBT, SUPPORT, FRINGE, COLUMNS = 0, 1, 4, 5, 6, 7
"""The last two are the photons on the plane, and the rate of those just under it."""
LOCAL = 6
_X, _Y, _WEIGHT, _BASE, _Z, _TRUST = range(LOCAL)
SUMS, _STEP = 256, 0.5
"""The heights that a search tries, and their spacing, which is that of the profiles."""
_FULL = 16
_NAT = 16 * _FULL
"""A score of 1 in a profile, at full weight."""
_SWEEPS = ((0, 0, 0), (2, 0, 6), (0, 2, 5), (2, 2, 2), (2, -2, 2), (1, 0, 2), (0, 1, 2))
"""Strides along and across the sites, and how many to try each way. First come three guesses."""


@inline
def _rise(plane: Floats, start: Floats, end: Floats) -> float:
    rise = 0.0
    for axis in range(3):
        rise += plane[SLOPE + axis] * (end[axis] - start[axis])
    return rise


@inline
def _square(start: Floats, end: Floats) -> float:
    return float((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2 + (end[2] - start[2]) ** 2)


@inline
def _set_slope(plane: Floats, x: float, y: float, local: Floats) -> None:
    for axis in range(3):
        plane[SLOPE + axis] = x * local[-2, axis] + y * local[-1, axis]


@kernel
def _lay_out(points: Floats, rows: Counts, centre: Floats, size: float, local: Floats) -> bool:
    """Give each neighbour x along their line and y across it, and keep the two axes last.

    Returns whether they spread across it. The cells of one track zigzag, but their photons don't.
    """
    flat = math.hypot(centre[0], centre[1])
    whole = math.hypot(flat, centre[2])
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
    angle = math.atan2(2 * xy, xx - yy) / 2
    cosine, sine = math.cos(angle), math.sin(angle)
    for k in range(rows.size):
        x, y = local[k, _X], local[k, _Y]
        local[k, _X], local[k, _Y] = cosine * x + sine * y, cosine * y - sine * x
    for axis in range(3):
        local[-2, axis] = cosine * east[axis] + sine * north[axis]
        local[-1, axis] = cosine * north[axis] - sine * east[axis]
    return bool((xx + yy - math.hypot(xx - yy, 2 * xy)) / 2 / rows.size > (0.6 * size) ** 2)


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
def through(
    points: Floats,
    heights: Floats,
    size: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    local: Floats,
    planes: Floats,
) -> None:
    """Fit planes to the heights of sites. Their doubt is the distance to the nearest site."""
    for n in range(len(centres)):
        rows, nearest = near[starts[n] : starts[n + 1]], math.inf
        if rows.size == 0:
            continue
        across = _lay_out(points, rows, centres[n], size, local)
        for k in range(rows.size):
            square = _square(centres[n], points[rows[k]])
            local[k, _Z], local[k, _TRUST] = heights[rows[k]], 1 / (1 + square / size**2) ** 2
            nearest = min(nearest, square)
        planes[n, HEIGHT], x, y = _fit(local, rows.size, across)
        planes[n, DOUBT] = math.sqrt(nearest)
        _set_slope(planes[n], x, y, local)


@kernel
def _add_up(
    gains: NDArray[np.uint8],
    spans: Counts,
    rows: Counts,
    local: Floats,
    slopes: tuple[float, float],
    cost: int,
    work: Sums,
) -> int:
    """Sum the prior and the profiles along one slope, keep each height's best, return the best."""
    prior, sums, best = work[0], work[1], work[2]
    for b in range(U(SUMS)):
        sums[b] = prior[b] - cost
    for k in range(rows.size):
        place = local[k, _BASE] - (slopes[0] * local[k, _X] + slopes[1] * local[k, _Y]) / _STEP
        if not abs(place) < 2 * SUMS:
            continue
        shift, gain = math.floor(place + 0.5), gains[rows[k]]
        low, high = max(spans[rows[k], 0], -shift), min(spans[rows[k], 1], SUMS - shift)
        weight, source, target = np.int32(local[k, _WEIGHT] * _FULL + 0.5), U(low), U(low + shift)
        for b in range(U(max(high - low, 0))):
            sums[target + b] += np.int32(weight * np.int32(gain[source + b]))
    most = sums[0]
    for b in range(U(SUMS)):
        most, best[b] = max(most, sums[b]), max(best[b], sums[b])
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
    for b in range(SUMS):
        if scores[b] > best - 8 * warmth:
            chance = math.exp((scores[b] - best) / warmth)
            total, square = total + chance, square + chance * (b - peak) ** 2
            if abs(b - peak) <= 8:
                close, moment = close + chance, moment + chance * (b - peak)
    return peak + moment / close, math.sqrt(max(square / total - (moment / close) ** 2, 0.0))


@kernel
def search(
    points: Floats,
    bases: Floats,
    gains: NDArray[np.uint8],
    spans: Counts,
    size: float,
    spread: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    local: Floats,
    work: Sums,
    planes: Floats,
) -> None:
    """Find the planes that best suit the sites' ground profiles, weighted over ``spread`` metres.

    A plane that is there already is the prior. Without one, the slope of the photons' layer is.
    ``work`` is (3, SUMS).
    """
    for n in range(len(centres)):
        rows, plane, trust = near[starts[n] : starts[n + 1]], planes[n], 0.0
        across = _lay_out(points, rows, centres[n], size, local)
        for k in range(rows.size):
            weight = math.exp(-(local[k, _X] ** 2 + local[k, _Y] ** 2) / (2 * spread**2))
            local[k, _WEIGHT] = local[k, _TRUST] = weight * (spans[rows[k], 1] > 0)
            local[k, _Z], trust = bases[rows[k]], trust + local[k, _TRUST]
        if trust == 0:
            plane[HEIGHT] = np.nan
            continue
        _, layer_x, layer_y = _fit(local, rows.size, across)
        for k in range(rows.size):
            local[k, _Z] += spans[rows[k], 2] * _STEP
        height, peaks_x, peaks_y = _fit(local, rows.size, across)
        origin = (np.floor(height / _STEP) - SUMS * 5 // 8) * _STEP
        for k in range(rows.size):
            local[k, _BASE] = (bases[rows[k]] - origin) / _STEP

        has_prior, usual_x, usual_y = not math.isnan(plane[HEIGHT]), 0.0, 0.0
        work[0, :], work[2, :] = 0, -(2**30)
        if has_prior:
            for axis in range(3):
                usual_x += plane[SLOPE + axis] * local[-2, axis]
                usual_y += plane[SLOPE + axis] * local[-1, axis]
            at, firmness = (plane[HEIGHT] - origin) / _STEP, _STEP / (1 + 0.05 * plane[DOUBT])
            for b in range(SUMS):
                # Its hold weakens with distance, since a coarse plane may cut through a ridge.
                cost = 0.7 * abs(b - at) * firmness
                work[0, b] = -min(cost, 4.5 + 0.3 * cost) * _NAT
        guesses = (usual_x, usual_y), (peaks_x, peaks_y), (layer_x, layer_y)

        best, best_x, best_y = -(2**30), usual_x, usual_y
        for along, aside, count in _SWEEPS:
            if (aside and not across) or (count and rows.size == 1):
                continue
            from_x, from_y = best_x, best_y
            for trial in range(2 * count if count else len(guesses)):
                stride = (trial // 2 + 1) * (1 - 2 * (trial & 1)) * _STEP / spread
                x, y = from_x + stride * along, from_y + stride * aside
                if count == 0:
                    x, y = guesses[trial][0], guesses[trial][1] if across else usual_y
                change = math.sqrt((x - usual_x) ** 2 + (y - usual_y) ** 2)
                from_layer = math.sqrt((x - layer_x) ** 2 + (y - layer_y) ** 2)
                cost = 8.5 * change if has_prior else 40.0 * min(change, from_layer)
                most = _add_up(gains, spans, rows, local, (x, y), int(min(cost, 1e3) * _NAT), work)
                if most > best:
                    best, best_x, best_y = most, x, y
        mean, deviation = _expect(work[2], best, (0.5 if has_prior else 1.0) * _NAT)
        plane[HEIGHT], plane[DOUBT] = origin + mean * _STEP, deviation * _STEP
        _set_slope(plane, best_x, best_y, local)


@kernel
def blend(
    sources: Floats,
    planes: Floats,
    spread: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    local: Floats,
    out: Floats,
) -> None:
    """Fill ``out`` with the plane that most of those near each centre agree on, or NaN.

    Its doubt is theirs and their disagreement.
    """
    for n in range(len(centres)):
        rows = near[starts[n] : starts[n + 1]]
        for k in range(rows.size):
            plane, source = planes[rows[k]], sources[rows[k]]
            local[k, _Z] = plane[HEIGHT] + _rise(plane, source, centres[n])
            local[k, _WEIGHT] = math.exp(-_square(source, centres[n]) / (2 * spread**2))
            local[k, _TRUST] = local[k, _WEIGHT] / (0.33 + plane[DOUBT])
            if math.isnan(plane[HEIGHT]):
                local[k, _Z] = local[k, _TRUST] = 0
        middle, total, everyone = _median(local, rows.size), 0.0, 0.0
        out[n, :] = 0
        for k in range(rows.size):
            if local[k, _TRUST] > 0:
                plane, off = planes[rows[k]], local[k, _Z] - middle
                weight = local[k, _TRUST] / (1 + (off / 7.5) ** 2) ** 2
                total, everyone = total + weight, everyone + local[k, _WEIGHT]
                out[n, HEIGHT] += weight * off
                out[n, DOUBT] += local[k, _WEIGHT] * (plane[DOUBT] ** 2 + off**2)
                for axis in range(3):
                    out[n, SLOPE + axis] += weight * plane[SLOPE + axis]
        for column in range(DOUBT):
            out[n, column] /= total
        out[n, HEIGHT] += middle
        out[n, DOUBT] = math.sqrt(out[n, DOUBT] / everyone)


@inline
def _first_from(means: Floats, at: int, stop: int, height: float) -> int:
    while at < stop:
        middle = (at + stop) >> 1
        at, stop = (middle + 1, stop) if means[middle] < height else (at, middle)
    return at


@kernel
def settle(
    offsets: Counts,
    means: Floats,
    weights: Floats,
    points: Floats,
    size: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    planes: Floats,
) -> None:
    """Move each plane to the middle of the photons that lie on it."""
    for n in range(len(centres)):
        plane, rows = planes[n], near[starts[n] : starts[n + 1]]
        slope = math.sqrt(plane[SLOPE] ** 2 + plane[SLOPE + 1] ** 2 + plane[SLOPE + 2] ** 2)
        # A search finds the lower edge on a slope, and on the level takes in some undergrowth.
        plane[HEIGHT] += 0.4 * size * max(slope - 0.1, 0.0) - 0.12
        reach = math.hypot(0.6, 0.6 * size * slope)
        inertia = 0.0  # of the search, which is worth less where it had few photons
        for j in rows:
            inertia += (
                0.5 * min(offsets[j + 1] - offsets[j], 20) * min(rows.size, 3) / 3 / rows.size
            )
        for _ in range(3):
            total = moment = 0.0
            for j in rows:
                height, held, lean = plane[HEIGHT] + _rise(plane, centres[n], points[j]), 0.0, 0.0
                i = _first_from(means, offsets[j], offsets[j + 1], height - reach)
                while i < offsets[j + 1] and means[i] < height + reach:
                    weight = weights[i] * (1 - ((means[i] - height) / reach) ** 2)
                    held, lean, i = held + weight, lean + weight * (means[i] - height), i + 1
                say = 1 / (1 + _square(centres[n], points[j]) / size**2) ** 2
                say /= 1 + held / 15
                total, moment = total + say * held, moment + say * lean
            plane[HEIGHT] += moment / (total + inertia)
            plane[SUPPORT] = total
        plane[FRINGE] = 0
        for j in rows:
            height = plane[HEIGHT] + _rise(plane, centres[n], points[j]) - reach - 1.5
            i = _first_from(means, offsets[j], offsets[j + 1], height - 8)
            while i < offsets[j + 1] and means[i] < height:
                plane[FRINGE] += weights[i] / (8 * rows.size)
                i += 1
