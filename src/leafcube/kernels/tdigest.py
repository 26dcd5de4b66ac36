"""T-digests: checking, quantiles, the CDF, and merging centroids.

Digest ``d`` of a batch is centroids ``offsets[d]:offsets[d + 1]``. Arithmetic is float64 in the
reference's own order, which is what makes the results identical. Hot loops index with uint64,
which spares Numba's test for negative indices. They share one file since unpacking and merging call
the same sums, and Numba's cache watches only a kernel's own file.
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

STACK = 64
"""The length of the ``stack`` scratch array that pairwise sums need."""
_SURE = 1e-12
"""A share of the weight this far from a group's limit is beyond any rounding of the scale."""


@inline
def _term(pairs: Reals, i: Any, moment: bool) -> Any:
    weight = np.float64(pairs[U(2) * U(i) + U(1)])
    return np.float64(pairs[U(2) * U(i)]) * weight if moment else weight


@inline
def _lane_sum(pairs: Reals, start: int, count: int, moment: bool) -> float:
    total, done = -0.0, 0
    if count >= 8:
        a = b = c = d = e = f = g = h = -0.0
        done = count & ~7
        for at in range(start, start + done, 8):
            a += _term(pairs, at, moment)
            b += _term(pairs, at + 1, moment)
            c += _term(pairs, at + 2, moment)
            d += _term(pairs, at + 3, moment)
            e += _term(pairs, at + 4, moment)
            f += _term(pairs, at + 5, moment)
            g += _term(pairs, at + 6, moment)
            h += _term(pairs, at + 7, moment)
        total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for at in range(start + done, start + count):
        total += _term(pairs, at, moment)
    return total


@kernel
def _pairwise_sum(pairs: Reals, start: int, count: int, moment: bool, stack: Floats) -> float:
    """Add weights, or means times weights, in NumPy's order.

    It is iterative, because Numba cannot cache a recursive function.
    """
    turns = 0  # bit k is set while the walk is in the right half at depth k
    while True:
        at, size, depth = start, count, 0
        while size > 128:
            half = size // 2 & ~7
            at, size = (at + half, size - half) if turns >> depth & 1 else (at, half)
            depth += 1
        total = _lane_sum(pairs, at, size, moment)
        while depth > 0 and turns >> (depth - 1) & 1:
            depth -= 1
            total = stack[depth] + total
            turns ^= 1 << depth
        if depth == 0:
            return total
        stack[depth - 1] = total
        turns |= 1 << (depth - 1)


@rolled_kernel
def total_weight(weights: Floats, pairs: Floats, stack: Floats) -> float:
    """Add as ``np.add.reduce`` does. ``pairs`` is scratch of twice the length."""
    for i in range(U(weights.size)):
        pairs[U(2) * i + U(1)] = weights[i]
    return 0.0 + _pairwise_sum(pairs, 0, weights.size, False, stack)


@inline
def _take_ones(
    pairs: Reals, source: Any, size: Any, begin: Any, means: Reals, weights: Reals, running: Floats
) -> bool:
    """Do as `_take` for a sound digest whose weights are all 1, as photons' are; else say False.

    No sum waits for the one before, so this vectorizes. It runs past the digest to a round count.
    A digest in a vlen frame has under 2**29 centroids, so an int32 can count them.
    """
    count, last = size + U(15) & ~U(15), pairs[source + U(2) * size - U(2)]
    has_room = source + U(2) * count <= U(pairs.size) and begin + count <= U(means.size)
    if pairs[source + U(1)] != 1 or not has_room:
        return False
    is_other, previous, length = False, pairs[source], np.int32(size)
    for i in range(count):
        mean, weight = pairs[source + U(2) * i], pairs[source + U(2) * i + U(1)]
        is_other |= (np.int32(i) < length) & ((weight != np.float32(1)) | (not mean >= previous))
        means[begin + i], weights[begin + i], running[begin + i] = mean, weight, np.int32(i + U(1))
        previous = mean
    return not is_other and math.isfinite(pairs[source]) and math.isfinite(last)


@inline
def _take(
    pairs: Reals, source: Any, size: Any, begin: Any, means: Reals, weights: Reals, running: Floats
) -> tuple[float, bool]:
    """Copy one digest to ``begin``. Return its total weight, NaN if it is faulty, and whether that
    has to be added again in NumPy's order. A call from here would cost counts of references."""
    falls, lightest, total = False, pairs[source + U(1)], 0.0
    previous = pairs[source]
    for i in range(size):
        mean, weight = pairs[source + U(2) * i], pairs[source + U(2) * i + U(1)]
        falls |= not mean >= previous
        lightest = weight if weight < lightest else lightest
        total += weight
        means[begin + i], weights[begin + i], running[begin + i] = mean, weight, total
        previous = mean
    # Sorted means are finite if the outer two are, and a NaN weight reaches the total.
    finite = math.isfinite(means[begin]) & math.isfinite(previous) & math.isfinite(total)
    is_sound = finite & (lightest > 0) & (not falls)
    # Float32 weights this close in size add up exactly, so in any order.
    is_rounded = (pairs.itemsize != 4) | (total >= lightest * 2.0**29)
    return total if is_sound else math.nan, is_sound & is_rounded


@kernel
def unpack(
    pairs: Reals,
    starts: Counts,
    lengths: Counts,
    first_cell: int,
    cells: Counts,
    offsets: Counts,
    totals: Floats,
    means: Reals,
    weights: Reals,
    running: Floats,
    stack: Floats,
) -> tuple[int, int]:
    """Check and split each non-empty run of (mean, weight) pairs, given in bytes.

    Returns how many digests were filled in, and the position of a faulty run or -1.
    """
    width = 4 if pairs.itemsize == 4 else 8
    count, filled = 0, U(0)
    offsets[0] = 0
    for run in range(lengths.size):
        if lengths[run] == 0:
            continue
        source, size = U(starts[run]) // U(width), U(lengths[run]) // U(2 * width)
        if lengths[run] % (2 * width) or source + U(2) * size > U(pairs.size):
            return count, run
        total, is_rounded = _take(pairs, source, size, filled, means, weights, running)
        if is_rounded:
            total = _pairwise_sum(pairs[source:], 0, int(np.int64(size)), False, stack)
        if math.isnan(total):
            return count, run
        cells[count], totals[count] = first_cell + run, total
        count += 1
        filled += size
        offsets[count] = filled
    return count, -1


@inline
def _as_count(word: Any) -> Any:
    """Read a frame's count or length from among its floats. An array's view is slow to compile."""
    return U(np.float32(word).view(np.uint32))


@rolled_kernel
def unframe(
    pairs: NDArray[np.float32],
    runs: int,
    first_cell: int,
    held: int,
    bottom: float,
    top: float,
    cells: Counts,
    offsets: Counts,
    totals: Floats,
    means: NDArray[np.float32],
    weights: NDArray[np.float32],
    running: Floats,
    stack: Floats,
) -> tuple[int, float, float]:
    """Do as `unpack` straight from a vlen frame of ``runs`` cells, then as `bounds` unless NaN.

    The digests follow the ``held`` ones of earlier calls, which are left out of the bounds. Returns
    how many there are in all, or -1 for any fault, which the slower way names.
    """
    faulty = -1, math.nan, math.nan
    offsets[0] = 0
    end, at, count, filled = U(pairs.size), U(1), held, U(offsets[held])
    if pairs.size == 0 or _as_count(pairs[0]) != U(runs):
        return faulty
    for cell in range(runs):
        if at >= end:
            return faulty
        nbytes = _as_count(pairs[at])
        at += U(1)
        if nbytes == U(0):
            continue
        size = nbytes >> U(3)
        if nbytes & U(7) or at + U(2) * size > end:
            return faulty
        total, is_rounded = float(size), False
        if not _take_ones(pairs, at, size, filled, means, weights, running):
            total, is_rounded = _take(pairs, at, size, filled, means, weights, running)
        if is_rounded:
            total = _pairwise_sum(pairs[at:], 0, int(np.int64(size)), False, stack)
        if math.isnan(total):
            return faulty
        cells[count], totals[count] = first_cell + cell, total
        count += 1
        at += U(2) * size
        filled += size
        offsets[count] = filled
    if at != end:
        return faulty
    low, high = bounds(
        offsets[held:], means, running, totals[held : count * (top == top)], bottom, top
    )
    return count, low, high


@inline
def _quantile(
    means: Reals, running: Floats, start: int, stop: int, total: float, q: float, clamp: bool
) -> float:
    target = q * (total - 1.0)
    i = start + np.int64(q * (stop - 1 - start))  # next to the answer where weights are equal
    while i > start and target <= running[U(i - 1)] - 1.0:
        i -= 1
    while i < stop and target > running[U(i)] - 1.0:
        i += 1
    if i == stop or (clamp and total < 1.0):  # below 1, the target would fall as q grows
        return float(np.float64(means[U(stop - 1)]))
    mean = float(np.float64(means[U(i)]))
    low, high = running[U(i - 1)] if i > start else 0.0, running[U(i)] - 1.0
    if high <= low:
        return mean
    left = (means[U(i - 1)] + mean) / 2 if i > start else mean
    right = (mean + means[U(i + 1)]) / 2 if i + 1 < stop else mean
    ratio = (target - low) / (high - low)
    if clamp:
        return float(min(left + max(ratio, 0.0) * (right - left), right))
    return float(left + ratio * (right - left))


@kernel
def quantiles(
    offsets: Counts,
    means: Reals,
    running: Floats,
    totals: Floats,
    fractions: Floats,
    clamp: bool,
    out: Floats,
) -> None:
    """Fill ``out[k, d]`` with quantile ``fractions[k]``, in 0..1, of digest ``d``."""
    for d in range(totals.size):
        for k in range(fractions.size):
            out[k, d] = _quantile(
                means, running, offsets[d], offsets[d + 1], totals[d], fractions[k], clamp
            )


@rolled_kernel
def bounds(
    offsets: Counts, means: Reals, running: Floats, totals: Floats, bottom: float, top: float
) -> tuple[float, float]:
    """Return the least ``bottom`` and the greatest ``top`` quantile, of digests with both."""
    least, greatest, clamp = math.inf, -math.inf, np.bool_(False)
    for d in range(U(totals.size)):
        start, stop, total = offsets[d], offsets[d + U(1)], totals[d]
        # Few digests can move a bound. No float32 mean makes a quantile overflow, none lies above
        # the last mean, and none that falls in the first centroid lies below the first mean.
        is_single = means.itemsize == 4
        low, high = least, greatest
        if not (
            is_single
            and means[U(start)] >= least
            and 0.0 <= bottom * (total - 1.0) <= running[U(start)] - 1.0
        ):
            low = _quantile(means, running, start, stop, total, bottom, bool(clamp))
        last = np.float64(means[U(stop - 1)])
        if not (is_single and last + 1e-9 * (abs(last) + abs(means[U(start)])) < greatest):
            high = _quantile(means, running, start, stop, total, top, bool(clamp))
        if math.isfinite(low) and math.isfinite(high):
            least, greatest = min(least, low), max(greatest, high)
    return least, greatest


@kernel
def cdf(
    means: Reals, weights: Reals, running: Floats, total: float, heights: Floats, out: Floats
) -> None:
    """Fill ``out`` with one non-empty digest's weight at or below each height."""
    last = means.size - 1
    mean, following, knot, slope = math.inf, -math.inf, 0.0, 0.0
    for i in range(heights.size):
        x = heights[i]
        if mean < x < following:  # ordered heights mostly stay between the same two means
            out[i] = slope * (x - mean) + knot
            continue
        if last == 0 or x < means[0] or x > means[last]:
            out[i] = total if x >= means[0] else 0.0
            continue
        j, span = 0, last + 1
        while span > 1:
            half = span >> 1
            j += half * (means[U(j + half)] <= x)
            span -= half
        mean, knot = np.float64(means[j]), running[j] - np.float64(weights[j]) / 2
        if j == last:
            following, out[i] = -math.inf, knot
            continue
        following = np.float64(means[j + 1])
        slope = (running[j + 1] - np.float64(weights[j + 1]) / 2 - knot) / (following - mean)
        out[i] = knot if x == mean else slope * (x - mean) + knot


@kernel
def _fits(below: float, reached: float, total: float, delta: float) -> bool:
    """The reference's own test: whether two running weights are within one unit of the scale."""
    low = delta * (math.asin(2.0 * min(below / total, 1.0) - 1.0) / math.pi + 0.5)
    return delta * (math.asin(2.0 * min(reached / total, 1.0) - 1.0) / math.pi + 0.5) <= low + 1.0


@kernel
def compress(
    pairs: Reals,
    offsets: Counts,
    copied: NDArray[np.bool_],
    delta: float,
    unit: bool,
    merged: NDArray[np.float32],
    merged_offsets: Counts,
    ends: NDArray[np.uint32],
    stack: Floats,
) -> None:
    """Merge neighbours in each sorted run while they span one unit of the arcsine scale.

    Runs marked ``copied`` stay as they are. ``unit`` promises that every weight is 1. Merged
    centroid ``k`` is made of those from ``ends[k - 1]`` up to ``ends[k]``.
    """
    # The sine of a sum gives each group's limit as a weight, with no arcsine to take.
    step = min(math.pi / delta, math.pi)
    cosine, sine, filled = math.cos(step), math.sin(step), U(0)
    merged_offsets[0] = 0
    for run in range(offsets.size - 1):
        first, stop = offsets[run], offsets[run + 1]
        total, below = float(stop - first), 0.0
        if copied[run]:
            for i in range(U(first), U(stop)):
                merged[U(2) * filled] = pairs[U(2) * i]
                merged[U(2) * filled + U(1)] = pairs[U(2) * i + U(1)]
                ends[filled] = i + U(1)
                filled += U(1)
            first = stop
        elif not unit:
            total = 0.0
            for at in range(first, stop):
                total += _term(pairs, at, False)
        while first < stop:
            x = 2.0 * min(below / total, 1.0) - 1.0
            limit = 1.0 if x >= cosine else x * cosine + math.sqrt((1.0 - x) * (1.0 + x)) * sine
            surely, never = (
                (limit * 0.5 + (0.5 - _SURE)) * total,
                (limit * 0.5 + (0.5 + _SURE)) * total,
            )
            size = max(1, int(surely - below)) if unit else 1
            after, reached = first + size, below + (size if unit else _term(pairs, first, False))
            while after < stop:
                further = reached + (1.0 if unit else _term(pairs, after, False))
                if further > surely and (
                    further > never or not _fits(below, further, total, delta)
                ):
                    break
                after, reached = after + 1, further
            mass, moment, rest = (
                _term(pairs, first, False),
                _term(pairs, first, True),
                after - first - 1,
            )
            if rest > 128:
                moment += _pairwise_sum(pairs, first + 1, rest, True, stack)
                mass += rest if unit else _pairwise_sum(pairs, first + 1, rest, False, stack)
            else:
                moment += _lane_sum(pairs, first + 1, rest, True)
                mass += rest if unit else _lane_sum(pairs, first + 1, rest, False)
            merged[U(2) * filled], merged[U(2) * filled + U(1)] = moment / mass, mass
            ends[filled] = after
            filled += U(1)
            first, below = after, reached
        merged_offsets[run + 1] = filled
