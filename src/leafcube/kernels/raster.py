"""Digests into rows of height bins, written straight into the tensor.

Walking centroids and bin edges side by side mispredicts a branch at every other step. Instead, a
vectorized pass over a tile of many digests finds each centroid's edge, and what follows is
free of branches that depend on the heights.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel, rolled_kernel

U = np.uint64
Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

TILE = 512
"""Centroids prepared at once, so that the scratch stays in the first-level cache."""


@kernel
def _clear(memory: NDArray[np.uint8]) -> None:
    for i in range(memory.size):
        memory[i] = 0


@kernel
def _tile_end(offsets: Counts, first: int, room: int) -> int:
    stop = first + 1
    while stop < offsets.size - 1 and offsets[U(stop + 1)] - offsets[first] <= room:
        stop += 1
    return stop


@kernel
def _is_exact(means: Reals, z0: float, dz: float) -> bool:
    """Whether no edge is rounded, nor any mean over ``dz``: so with the default bins."""
    is_power_of_two = math.frexp(dz)[0] == 0.5 and 2.0**-64 < dz < 2.0**64
    is_on_an_edge = np.floor(z0 / dz) * dz == z0 and abs(z0 / dz) < 2.0**50
    return bool(means.itemsize == 4 and is_power_of_two and is_on_an_edge)


@kernel
def _count_edges(
    means: Reals,
    z0: float,
    dz: float,
    bins: int,
    inclusive: bool,
    is_exact: bool,
    places: NDArray[np.int32],
) -> None:
    """Count the edges ``z0 + dz * i`` that lie below each mean, or at or below it."""
    per_metre, edges = 1.0 / dz, float(bins + 1)
    if is_exact:
        skipped = z0 * per_metre
        for i in range(means.size):
            steps = np.float64(means[i]) * per_metre
            count = (np.floor(steps) + 1.0 if inclusive else np.ceil(steps)) - skipped
            count = count if count > 0.0 else 0.0
            places[i] = np.int32(count if count < edges else edges)
        return
    doubtful = 0
    for i in range(means.size):
        mean = np.float64(means[i])
        steps = (mean - z0) * per_metre
        guess = np.floor(steps) + 1.0 if inclusive else np.ceil(steps)
        guess = guess if guess > 0.0 else 0.0
        guess = guess if guess < edges else edges
        under, over = z0 + dz * (guess - 1.0), z0 + dz * guess
        high_enough = (over > mean if inclusive else over >= mean) | (guess == edges)
        low_enough = (under <= mean if inclusive else under < mean) | (guess == 0.0)
        doubtful += not (high_enough & low_enough)
        places[i] = np.int32(guess)
    if doubtful:  # rounding put a guess on the wrong side of an edge
        for i in range(means.size):
            low, high = 0, bins + 1
            while low < high:
                middle = (low + high) // 2
                edge = z0 + dz * middle
                if edge <= means[i] if inclusive else edge < means[i]:
                    low = middle + 1
                else:
                    high = middle
            places[i] = low


@kernel
def _segments(
    means: Reals, weights: Reals, running: Floats, heights: Floats, knots: Floats, slopes: Floats
) -> None:
    """Fill each mean, the CDF's value there and its slope to the next; junk between two digests."""
    last = means.size - 1
    for i in range(last):  # one loop, whose other work is hidden behind the division
        height, knot = np.float64(means[i]), running[i] - np.float64(weights[i]) / 2
        rise = running[i + 1] - np.float64(weights[i + 1]) / 2 - knot
        heights[i], knots[i], slopes[i] = height, knot, rise / (np.float64(means[i + 1]) - height)
    heights[last], knots[last] = means[last], running[last] - np.float64(weights[last]) / 2


@kernel
def _store(profile: NDArray[Any], at: Any, weight: float) -> None:
    """Write a weight that is not negative; into an integer, rounded half to even."""
    if isinstance(profile[at], (np.float32, np.float64)):  # Numba decides this as it compiles
        profile[at] = weight
    else:  # the sum's low bits are the rounded weight, which spares two conversions
        profile[at] = np.float64(weight + 2.0**52).view(np.uint64)


@inline
def _or_zero(value: float, is_kept: bool) -> Any:
    """A branch would be mispredicted, and a product would make the next centroid wait longer."""
    return U(np.float64(value).view(U) & (U(0) - U(is_kept))).view(np.float64)


@rolled_kernel
def cdf_differences(
    offsets: Counts,
    means: Reals,
    weights: Reals,
    running: Floats,
    totals: Floats,
    z0: float,
    dz: float,
    limit: float,
    rows: Counts,
    out: NDArray[Any],
    unclean: NDArray[np.uint8],
    clipped: Floats,
    places: NDArray[np.int32],
    lines: Floats,
    edges: Floats,
    marks: NDArray[np.uint64],
) -> int:
    """Write the rise of digest ``d``'s CDF across each bin into ``out[rows[d]]``.

    ``out`` is zeros but for its bytes ``unclean``, which are cleared first. Returns a digest with a
    bin at or above ``limit`` or a row outside ``out``, else -1. The scratch is at least: ``places``
    (centroids), ``lines`` (3, centroids), ``edges`` and ``marks`` (bins + 2).
    """
    _clear(unclean)
    bins, one, is_exact = U(out.shape[1]), U(1), _is_exact(means, z0, dz)
    heights, knots, slopes = lines[0], lines[1], lines[2]
    for i in range(out.shape[1] + 2):
        edges[i] = z0 + dz * i
    first = 0
    while first < totals.size:
        stop = _tile_end(offsets, first, TILE)
        tile = slice(offsets[first], offsets[stop])
        origin = U(offsets[first])
        _count_edges(means[tile], z0, dz, out.shape[1], False, is_exact, places)
        _segments(means[tile], weights[tile], running[tile], heights, knots, slopes)
        for i in range(out.shape[1] + 2):
            marks[i] = 0
        for d in range(U(first), U(stop)):
            row, total = U(rows[d]), totals[d]
            if row >= U(out.shape[0]):
                return int(np.int64(d))
            lowest, highest = U(offsets[d]) - origin, U(offsets[d + one]) - origin - one
            # Each edge gets the last centroid at or below it by a running maximum of the marks.
            # Earlier digests left only smaller ones, so the marks last for a whole tile.
            for i in range(lowest, highest):
                marks[U(places[i])] = i
            begin, end = U(places[lowest]), U(places[highest])
            j, below, underneath, peak = lowest, 0.0, 0.0, 0.0
            if begin == U(0) and end > U(0):
                j = max(j, marks[0])
                below = underneath = slopes[j] * (z0 - heights[j]) + knots[j]
            profile = out[row]
            for edge in range(max(begin, one), end):
                j = max(j, marks[edge])
                here = slopes[j] * (edges[edge] - heights[j]) + knots[j]
                rise = here - below
                rise = rise if rise > 0.0 else 0.0
                peak = peak if peak > rise else rise
                _store(profile, edge - one, rise)
                below = here
            # At the top mean itself the CDF is still half a centroid short of the total.
            for edge in range(end, bins + one):
                at_top = edges[edge] == heights[highest] and highest > lowest
                here = knots[highest] if at_top else total
                if edge == U(0):
                    underneath = here
                else:
                    rise = max(here - below, 0.0)
                    peak = max(peak, rise)
                    _store(profile, edge - one, rise)
                below = here
                if not at_top:
                    break
            if peak >= limit:
                return int(np.int64(d))
            clipped[d] = underneath + (total - below)
        first = stop
    return -1


@rolled_kernel
def histogram(
    offsets: Counts,
    means: Reals,
    weights: Reals,
    z0: float,
    dz: float,
    limit: float,
    rows: Counts,
    out: NDArray[Any],
    unclean: NDArray[np.uint8],
    clipped: Floats,
    places: NDArray[np.int32],
) -> int:
    """Put each centroid's weight in the bin that holds its mean; else as `cdf_differences`."""
    _clear(unclean)
    bins, one, is_exact = U(out.shape[1]), U(1), _is_exact(means, z0, dz)
    first = 0
    while first < rows.size:
        stop = _tile_end(offsets, first, TILE)
        origin = U(offsets[first])
        tile = means[offsets[first] : offsets[stop]]
        _count_edges(tile, z0, dz, out.shape[1], True, is_exact, places)
        for d in range(first, stop):
            if not 0 <= rows[d] < out.shape[0]:
                return d
            profile, current = out[U(rows[d])], U(0)
            held, outside, peak = 0.0, 0.0, 0.0
            for i in range(U(offsets[d]), U(offsets[d + 1])):
                target = U(places[i - origin]) - one  # wraps to a huge number below the window
                if target >= bins:
                    outside += weights[i]
                    continue
                held = _or_zero(held, target == current) + weights[i]
                peak = held if held > peak else peak
                _store(profile, target, held)
                current = target
            if peak >= limit:
                return d
            clipped[d] = outside
        first = stop
    return -1
