"""Pooling digests without merging them: their centroids gathered, and put in one order.

The runs here are sorted already, and are only interleaved. `folding` has the one sort.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import brief_kernel, kernel

U = np.uint64
Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

_LONGEST_TIE = 16


@kernel
def gather(
    means: Reals, weights: Reals, sources: Counts, sizes: Counts, targets: Counts, pairs: Reals
) -> None:
    """Copy run ``d`` of ``sizes[d]`` centroids from ``sources[d]`` to ``pairs[targets[d]:]``."""
    for d in range(sizes.size):
        source, target = U(sources[d]), U(targets[d])
        for i in range(U(sizes[d])):
            pairs[target + i, 0], pairs[target + i, 1] = means[source + i], weights[source + i]


@brief_kernel
def ties_are_sorted(offsets: Counts, means: Reals, weights: Reals) -> bool:
    """Whether no weight is less than the one before it while their means are equal."""
    heights, masses = means[offsets[0] : offsets[-1]], weights[offsets[0] : offsets[-1]]
    falls = 0
    for i in range(heights.size - 1):
        falls += (heights[i + 1] == heights[i]) & (masses[i + 1] < masses[i])
    return falls == 0


@kernel
def sort_ties(
    offsets: Counts, means: Reals, weights: Reals, running: Floats, times: NDArray[np.uint64]
) -> bool:
    """Put float32 centroids of equal means in order of weight, with any ``times``, in place.

    False asks for the full sort: a tie is long or has zeros of either sign, or a total may change.
    """
    for d in range(offsets.size - 1):
        start, stop, is_moved = U(offsets[d]), U(offsets[d + 1]), False
        for i in range(start + U(1), stop):
            at, before = U(i), U(i) - U(1)
            while at > start and means[at] == means[before] and weights[at] < weights[before]:
                if i - at > U(_LONGEST_TIE) or means[at] == 0:
                    return False
                weights[at], weights[before] = weights[before], weights[at]
                if times.size:
                    times[at], times[before] = times[before], times[at]
                at, before, is_moved = before, before - U(1), True
        if is_moved:
            total, lightest = 0.0, weights[start]
            for i in range(start, stop):
                total += weights[i]
                running[i], lightest = total, weights[i] if weights[i] < lightest else lightest
            if total >= lightest * 2.0**29:  # otherwise they add up exactly, so in any order
                return False
    return True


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
