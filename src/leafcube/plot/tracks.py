"""Finding one ground track among the cells with data, where others run beside it and across it."""

import numpy as np

from leafcube.plot.lines import normals_at
from leafcube.plot.pixels import EQUATORIAL_RADIUS, Floats, Indices, Point

_SEEDS = 12
_HEADINGS = np.radians(np.arange(0, 180, 0.5))
_VOTERS = 16, 2000
"""The fewest and the most cells that choose the heading at a seed."""
_SIGHT, _STRIDE = 60, 20
"""In cells: how far those lie from the seed, and how far the track is followed in one go."""
_MOST_STRIDES = 500


def _frame(normals: Floats, seed: Floats, half_width: float, cell: float) -> tuple[Floats, Floats]:
    """Return metres along and across the great circle through ``seed`` that meets most cells."""
    east = np.cross(np.eye(3)[np.abs(seed).argmin()], seed)
    east /= np.linalg.norm(east)
    north = np.cross(seed, east)
    distances = np.linalg.norm(normals - seed, axis=1) * EQUATORIAL_RADIUS
    count = min(int(np.clip((distances < _SIGHT * cell).sum(), *_VOTERS)), len(normals))
    voters = normals[np.argpartition(distances, count - 1)[:count]]
    # Cells too far apart for any even heading to meet them are aimed at.
    headings = np.r_[_HEADINGS, np.arctan2(voters @ north, voters @ east)[: _VOTERS[0]]]
    poles = np.outer(np.cos(headings), north) - np.outer(np.sin(headings), east)
    misses = np.abs(voters @ poles.T) * (EQUATORIAL_RADIUS / half_width)
    pole = poles[np.maximum(1 - misses**2, 0).sum(axis=0).argmax()]
    along = np.arctan2(normals @ np.cross(pole, seed), normals @ seed)
    return along * EQUATORIAL_RADIUS, normals @ pole * EQUATORIAL_RADIUS


def _followed(along: Floats, across: Floats, half_width: float, cell: float) -> Indices:
    """Return the cells on the track, by ascending ``along``, which is 0 at a cell of it."""
    order = np.argsort(along)
    along, across = along[order], across[order]
    stride = max(_STRIDE * cell, float(along[-1] - along[0]) / _MOST_STRIDES)
    on = (np.abs(along) <= _STRIDE * cell) & (np.abs(across) <= half_width)
    for _ in range(2):  # forwards, and then mirrored
        first, last = np.flatnonzero(on)[[0, -1]]
        at = int(along.searchsorted(_STRIDE * cell, "right"))
        while at < along.size:
            known = along[last] - along[first]
            stop = int(along.searchsorted(along[at] + min(stride, known / 2), "right"))
            # The longer the gap to be crossed, the longer the stretch that gives the heading.
            behind = along.searchsorted(
                along[last] - max(4 * stride, 2 * (along[at] - along[last]))
            )
            recent = behind + np.flatnonzero(on[behind : last + 1])
            x, y = along[recent].mean(), across[recent].mean()
            run = along[recent] - x
            slope = run @ (across[recent] - y) / (run @ run + (4 * cell) ** 2)
            on[at:stop] = np.abs(across[at:stop] - y - slope * (along[at:stop] - x)) <= half_width
            last = max(last, at + np.flatnonzero(on[at:stop]).max(initial=last - at))
            at = stop
        order, along, across, on = order[::-1], -along[::-1], across[::-1], on[::-1]
    return order[on]


def track_among(
    normals: Floats, cell: float, through: Point | None, width: float | None
) -> Indices:
    """Return which of the (n, 3) cells, ``cell`` metres wide, make one track, from end to end."""
    half_width = 1.5 * cell if width is None else max(width, cell) / 2
    if through is None:
        seeds = np.unique(((np.arange(_SEEDS) + 0.5) / _SEEDS * len(normals)).astype(int))
    else:
        seeds = np.array([np.linalg.norm(normals - normals_at(*through), axis=1).argmin()])
    best, seen = np.empty(0, np.int64), np.zeros(len(normals), bool)
    for seed in seeds:
        if not seen[seed]:
            track = _followed(*_frame(normals, normals[seed], half_width, cell), half_width, cell)
            seen[track] = True
            best = max(best, track, key=len)
    return best
