"""T-digests: checking, quantiles, the CDF, and sorting and merging centroids.

Digest ``d`` of a batch is centroids ``offsets[d]:offsets[d + 1]``. Arithmetic is float64 in the
reference's own order, which is what makes the results identical. Hot loops index with uint64,
which spares Numba's test for negative indices.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

STACK = 64
"""The length of the ``stack`` scratch array that pairwise sums need."""


@kernel
def _lane_sum(values: Reals, start: int, count: int) -> float:
    total, done = -0.0, 0
    if count >= 8:
        a = b = c = d = e = f = g = h = -0.0
        done = count & ~7
        for at in range(start, start + done, 8):
            a += np.float64(values[at])
            b += np.float64(values[at + 1])
            c += np.float64(values[at + 2])
            d += np.float64(values[at + 3])
            e += np.float64(values[at + 4])
            f += np.float64(values[at + 5])
            g += np.float64(values[at + 6])
            h += np.float64(values[at + 7])
        total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for at in range(start + done, start + count):
        total += np.float64(values[at])
    return total


@kernel
def _pairwise_sum(values: Reals, start: int, count: int, stack: Floats) -> float:
    """Add in NumPy's order. Iterative, because Numba cannot cache a recursive function."""
    turns = 0  # bit k is set while the walk is in the right half at depth k
    while True:
        at, size, depth = start, count, 0
        while size > 128:
            half = size // 2 & ~7
            at, size = (at + half, size - half) if turns >> depth & 1 else (at, half)
            depth += 1
        total = _lane_sum(values, at, size)
        while depth > 0 and turns >> (depth - 1) & 1:
            depth -= 1
            total = stack[depth] + total
            turns ^= 1 << depth
        if depth == 0:
            return total
        stack[depth - 1] = total
        turns |= 1 << (depth - 1)


@inline
def _take(
    pairs: Reals,
    source: Any,
    size: Any,
    begin: Any,
    means: Reals,
    weights: Reals,
    running: Floats,
    stack: Floats,
) -> float:
    """Copy one digest to ``begin``, and return its total weight; NaN if it is faulty."""
    filled, total, falls = begin, 0.0, 0
    previous, lightest = pairs[source], pairs[source + U(1)]
    for _ in range(size):
        mean, weight = pairs[source], pairs[source + U(1)]
        falls += not mean >= previous
        lightest = weight if weight < lightest else lightest
        total += weight
        means[filled], weights[filled], running[filled] = mean, weight, total
        previous = mean
        source += U(2)
        filled += U(1)
    # Sorted means are finite if the outer two are, and a NaN weight reaches the total.
    finite = math.isfinite(means[begin]) and math.isfinite(previous) and math.isfinite(total)
    if falls or not (finite and lightest > 0):
        total = math.nan
    # Float32 weights this close in size add up exactly, so in any order.
    elif pairs.itemsize != 4 or total >= lightest * 2.0**29:
        total = _pairwise_sum(weights, int(np.int64(begin)), int(np.int64(size)), stack)
    return total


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
        total = _take(pairs, source, size, filled, means, weights, running, stack)
        if math.isnan(total):
            return count, run
        cells[count], totals[count] = first_cell + run, total
        count += 1
        filled += size
        offsets[count] = filled
    return count, -1


@kernel
def unframe(
    words: NDArray[np.uint32],
    runs: int,
    first_cell: int,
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

    Returns how many digests were filled in, or -1 for any fault, which the slower way names.
    """
    pairs, faulty = words.view(np.float32), (-1, math.nan, math.nan)
    end, at, count, filled = U(words.size), U(1), 0, U(0)
    offsets[0] = 0
    if words.size == 0 or words[0] != runs:
        return faulty
    for cell in range(runs):
        if at >= end:
            return faulty
        nbytes = U(words[at])
        at += U(1)
        if nbytes == U(0):
            continue
        size = nbytes >> U(3)
        if nbytes & U(7) or at + U(2) * size > end:
            return faulty
        total = _take(pairs, at, size, filled, means, weights, running, stack)
        if math.isnan(total):
            return faulty
        cells[count], totals[count] = first_cell + cell, total
        count += 1
        at += U(2) * size
        filled += size
        offsets[count] = filled
    if at != end:
        return faulty
    low, high = bounds(offsets, means, running, totals[: count * (top == top)], bottom, top)
    return count, low, high


@kernel
def _quantile(
    means: Reals, running: Floats, start: int, stop: int, total: float, q: float, clamp: bool
) -> float:
    target = q * (total - 1.0)
    i = start + int(q * (stop - 1 - start))  # next to the answer where weights are equal
    while i > start and target <= running[i - 1] - 1.0:
        i -= 1
    while i < stop and target > running[i] - 1.0:
        i += 1
    if i == stop or (clamp and total < 1.0):  # below 1, the target would fall as q grows
        return float(np.float64(means[stop - 1]))
    mean = float(np.float64(means[i]))
    low, high = running[i - 1] if i > start else 0.0, running[i] - 1.0
    if high <= low:
        return mean
    left = (means[i - 1] + mean) / 2 if i > start else mean
    right = (mean + means[i + 1]) / 2 if i + 1 < stop else mean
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


@kernel
def bounds(
    offsets: Counts, means: Reals, running: Floats, totals: Floats, bottom: float, top: float
) -> tuple[float, float]:
    """Return the least ``bottom`` and the greatest ``top`` quantile, of digests with both."""
    least, greatest, clamp = math.inf, -math.inf, np.bool_(False)
    for d in range(totals.size):
        start, stop, total = offsets[d], offsets[d + 1], totals[d]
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
def ties_are_sorted(offsets: Counts, means: Reals, weights: Reals) -> bool:
    """Whether no weight is less than the one before it while their means are equal."""
    heights, masses = means[offsets[0] : offsets[-1]], weights[offsets[0] : offsets[-1]]
    falls = 0
    for i in range(heights.size - 1):
        falls += (heights[i + 1] == heights[i]) & (masses[i + 1] < masses[i])
    return falls == 0


@inline
def _before(one: Reals, i: int, other: Reals, j: int) -> Any:
    return one[i, 0] < other[j, 0] or (one[i, 0] == other[j, 0] and one[i, 1] < other[j, 1])


@kernel
def _merge_runs(pairs: Reals, start: int, middle: int, stop: int, spare: Reals) -> None:
    size = middle - start
    for i in range(size):
        spare[i, 0], spare[i, 1] = pairs[start + i, 0], pairs[start + i, 1]
    left, right = 0, middle
    while left < size:
        at = left + right - size
        if right < stop and _before(pairs, right, spare, left):
            pairs[at, 0], pairs[at, 1] = pairs[right, 0], pairs[right, 1]
            right += 1
        else:
            pairs[at, 0], pairs[at, 1] = spare[left, 0], spare[left, 1]
            left += 1


@kernel
def sort(pairs: Reals, offsets: Counts, spare: Reals) -> None:
    """Sort each digest's (n, 2) pairs stably by mean, then weight.

    ``spare`` holds the longest digest. Stretches that are in order already cost one comparison.
    """
    short = 16
    for d in range(offsets.size - 1):
        start, stop = offsets[d], offsets[d + 1]
        for piece in range(start, stop, short):
            for i in range(piece + 1, min(piece + short, stop)):
                spare[0, 0], spare[0, 1] = pairs[i, 0], pairs[i, 1]
                j = i
                while j > piece and _before(spare, 0, pairs, j - 1):
                    pairs[j, 0], pairs[j, 1] = pairs[j - 1, 0], pairs[j - 1, 1]
                    j -= 1
                pairs[j, 0], pairs[j, 1] = spare[0, 0], spare[0, 1]
        width = short
        while width < stop - start:
            for middle in range(start + width, stop, 2 * width):
                if _before(pairs, middle, pairs, middle - 1):
                    _merge_runs(pairs, middle - width, middle, min(middle + width, stop), spare)
            width *= 2


@kernel
def _merge_two(source: Reals, start: Any, middle: Any, stop: Any, target: Reals) -> None:
    """Merge two sorted runs of flat pairs by mean, from both ends at once and with no branch."""
    left, right, at, one, two = start, middle, start, U(1), U(2)
    left_end, right_end, end = middle, stop, stop
    for _ in range(min(middle - start, stop - middle) // two):
        later = U(source[right] < source[left])
        chosen = right if later else left
        target[at], target[at + one] = source[chosen], source[chosen + one]
        left, right, at = left + two - two * later, right + two * later, at + two
        earlier = U(source[right_end - two] < source[left_end - two])
        chosen = left_end if earlier else right_end
        target[end - two], target[end - one] = source[chosen - two], source[chosen - one]
        left_end, right_end = left_end - two * earlier, right_end - two + two * earlier
        end -= two
    while at < end:
        later = U(left == left_end or (right < right_end and source[right] < source[left]))
        chosen = right if later else left
        target[at], target[at + one] = source[chosen], source[chosen + one]
        left, right, at = left + two - two * later, right + two * later, at + two


@kernel
def interleave(pairs: Reals, edges: Counts, groups: Counts, spare: Reals) -> None:
    """Merge runs ``groups[g]:groups[g + 1]`` of flat ``pairs`` into one, stably by mean alone.

    Run ``r`` is the centroids ``edges[r]:edges[r + 1]``, sorted. ``spare`` is as long as ``pairs``.
    """
    for g in range(groups.size - 1):
        first, last, width, in_spare = groups[g], groups[g + 1], 1, False
        while width < last - first:
            for run in range(first, last, 2 * width):
                start, middle = U(2 * edges[run]), U(2 * edges[min(run + width, last)])
                stop = U(2 * edges[min(run + 2 * width, last)])
                if in_spare:
                    _merge_two(spare, start, middle, stop, pairs)
                else:
                    _merge_two(pairs, start, middle, stop, spare)
            width, in_spare = 2 * width, not in_spare
        for i in range(U(2 * edges[first]), U(2 * edges[last if in_spare else first])):
            pairs[i] = spare[i]


@inline
def _scale(share: float, delta: float) -> float:
    return delta * (math.asin(2.0 * min(max(share, 0.0), 1.0) - 1.0) / math.pi + 0.5)


@kernel
def compress(
    pairs: Reals,
    offsets: Counts,
    delta: float,
    merged: NDArray[np.float32],
    merged_offsets: Counts,
    spare: Floats,
    stack: Floats,
) -> None:
    """Merge neighbours in each sorted digest while they span one unit of the arcsine scale.

    ``spare`` is (2, longest digest).
    """
    masses, moments = spare[0], spare[1]
    filled = 0
    merged_offsets[0] = 0
    for d in range(offsets.size - 1):
        size, total = offsets[d + 1] - offsets[d], 0.0
        for i in range(size):
            masses[i] = pairs[offsets[d] + i, 1]
            moments[i] = pairs[offsets[d] + i, 0] * masses[i]
            total += masses[i]
        first, below, reached = 0, 0.0, 0.0
        while first < size:
            limit = reached + 1.0
            below += masses[first]
            reached = _scale(below / total, delta)
            stop = first + 1
            while stop < size and reached <= limit:
                further = _scale((below + masses[stop]) / total, delta)
                if further > limit:
                    break
                below, reached, stop = below + masses[stop], further, stop + 1
            mass, moment = masses[first], moments[first]
            if stop > first + 1:
                mass += _pairwise_sum(masses, first + 1, stop - first - 1, stack)
                moment += _pairwise_sum(moments, first + 1, stop - first - 1, stack)
            merged[filled, 0], merged[filled, 1] = moment / mass, mass
            filled += 1
            first = stop
        merged_offsets[d + 1] = filled


@kernel
def gather(
    means: Reals, weights: Reals, sources: Counts, sizes: Counts, targets: Counts, pairs: Reals
) -> None:
    """Copy run ``d`` of ``sizes[d]`` centroids from ``sources[d]`` to ``pairs[targets[d]:]``."""
    for d in range(sizes.size):
        source, target = U(sources[d]), U(targets[d])
        for i in range(U(sizes[d])):
            pairs[target + i, 0], pairs[target + i, 1] = means[source + i], weights[source + i]
