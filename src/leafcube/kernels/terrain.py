"""Planes through the heights of sites that are known to be ground, with their errors.

A site's points lie at unknown places in it, so on a slope its height is uncertain, the more so the
fewer they are. Each plane weighs that against how far the ground strays from a plane with distance.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

HEIGHT, SPREAD, POINTS = range(3)
"""The columns of a site: its height, the deviation of its points, and their number."""
ERROR, SLOPE = 1, 2
"""With `HEIGHT`, the columns of a plane."""
LOCAL = 4
_X, _Y, _Z, _WEIGHT = range(LOCAL)


@kernel
def _lay_out(points: Floats, centre: Floats, rows: Counts, size: float, local: Floats) -> float:
    """Give each site x along the line that they follow and y across it, in units of ``size``.

    Returns the deviation of y.
    """
    flat = math.hypot(centre[0], centre[1])
    whole = math.hypot(flat, centre[2])
    cosine, sine = (centre[0] / flat, centre[1] / flat) if flat > 0 else (1.0, 0.0)
    sx = sy = xx = xy = yy = 0.0
    for k in range(rows.size):
        a, b = points[rows[k], 0] - centre[0], points[rows[k], 1] - centre[1]
        up = points[rows[k], 2] - centre[2]
        x = (cosine * b - sine * a) / size
        y = (flat * up - centre[2] * (cosine * a + sine * b)) / whole / size
        local[k, _X], local[k, _Y] = x, y
        sx, sy, xx, xy, yy = sx + x, sy + y, xx + x * x, xy + x * y, yy + y * y
    xx, xy, yy = xx - sx * sx / rows.size, xy - sx * sy / rows.size, yy - sy * sy / rows.size
    angle = math.atan2(2 * xy, xx - yy) / 2
    cosine, sine = math.cos(angle), math.sin(angle)
    for k in range(rows.size):
        x, y = local[k, _X], local[k, _Y]
        local[k, _X], local[k, _Y] = cosine * x + sine * y, cosine * y - sine * x
    return math.sqrt(max(xx + yy - math.hypot(xx - yy, 2 * xy), 0.0) / 2 / rows.size)


@kernel
def _fit(local: Floats, count: int, across: bool, damping: float) -> tuple[float, ...]:
    """Return a weighted plane: its height, its two rises, its height's variance, and mean y."""
    total = sx = sy = sz = xx = xy = yy = xz = yz = 0.0
    for k in range(count):
        w = local[k, _WEIGHT]
        total, sx, sy = total + w, sx + w * local[k, _X], sy + w * local[k, _Y]
        sz += w * local[k, _Z]
    sx, sy, sz = sx / total, sy / total, sz / total
    for k in range(count):
        x, y, z, w = local[k, _X] - sx, local[k, _Y] - sy, local[k, _Z] - sz, local[k, _WEIGHT]
        xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
        xz, yz = xz + w * x * z, yz + w * y * z
    xx, yy = xx + damping, yy + damping
    if not across:
        return sz - sx * xz / xx, xz / xx, 0.0, 1 / total + sx * sx / xx, sy
    whole = xx * yy - xy * xy
    rise_x, rise_y = (xz * yy - yz * xy) / whole, (yz * xx - xz * xy) / whole
    variance = 1 / total + (sx * sx * yy - 2 * sx * sy * xy + sy * sy * xx) / whole
    return sz - rise_x * sx - rise_y * sy, rise_x, rise_y, variance, sy


@kernel
def fit_planes(
    points: Floats,
    sites: Floats,
    size: float,
    centres: Floats,
    starts: Counts,
    near: Counts,
    c: np.record,
    local: Floats,
    planes: Floats,
) -> None:
    """Fit a plane at each centre. ``near[starts[n]:starts[n + 1]]`` are the n-th one's sites."""
    for n in range(len(centres)):
        rows = near[starts[n] : starts[n + 1]]
        if rows.size == 0:
            continue
        # The cells of one track zigzag, but its points do not, so they give no slope across it.
        across = _lay_out(points, centres[n], rows, size, local) > c.track_width
        total = 0.0
        for k in range(rows.size):
            local[k, _Z] = sites[rows[k], HEIGHT]
            local[k, _WEIGHT] = 1 / (1 + local[k, _X] ** 2 + local[k, _Y] ** 2) ** 2
            total += local[k, _WEIGHT]
        height, rise_x, rise_y, _, _ = _fit(local, rows.size, across, total * c.first_damping)

        roughness = spread = usual = 0.0
        several = 1e-9
        for k in range(rows.size):
            w = local[k, _WEIGHT]
            off = local[k, _Z] - height - rise_x * local[k, _X] - rise_y * local[k, _Y]
            roughness += w * off * off / total
            usual += sites[rows[k], POINTS] / rows.size
            if sites[rows[k], POINTS] > 1:
                spread, several = spread + w * sites[rows[k], SPREAD] ** 2, several + w
        sloping = (rise_x**2 + rise_y**2) / 12
        within = max(sloping, spread / several)
        for k in range(rows.size):
            square = local[k, _X] ** 2 + local[k, _Y] ** 2
            # Few points, which span less height than the slope gives a site, cover a part of it.
            spanned = sites[rows[k], SPREAD] ** 2 / (sloping + c.noise**2)
            uncovered = max(1 - max(spanned, sites[rows[k], POINTS] / usual), 0.0)
            share = 1 / sites[rows[k], POINTS] + c.clustering + c.partial * uncovered**2
            own = within * share + c.noise**2
            local[k, _WEIGHT] = 1 / (own + c.bending * (roughness + c.noise**2) * square**2)
        damping = 1 / (c.usual_slope * size) ** 2
        height, rise_x, rise_y, variance, aside = _fit(local, rows.size, across, damping)
        if not across:  # the slope across is taken to be like that along
            variance += c.across_share * (within + roughness) * (1 + c.beside * aside**2)
        planes[n, HEIGHT], planes[n, SLOPE] = height, math.hypot(rise_x, rise_y) / size
        planes[n, ERROR] = c.error_factor * math.sqrt(variance + c.unevenness**2)
