"""Folding digests into coarser cells, with each centroid's location and time.

Centroids are sorted once, for the coarsest cells. Dealing them out in that order then leaves
every finer cell sorted too. An *item* is a centroid's sort key above its index, in 64 bits.
``locations`` and ``times`` are empty where a field has none.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Words = NDArray[np.uint64]
Counts = NDArray[np.int64]
Floats = NDArray[np.float64]
Reals = NDArray[np.floating[Any]]
Indices = NDArray[np.uint32]

DIGIT_BITS = 12
STACK = 64
_INDEX = U(2**32 - 1)
_ONE, _INFINITY = np.array([1, np.inf], np.float32).view(np.uint32)
_SURE = 1e-12
"""A share of the weight this far from a group's limit is beyond any rounding of the scale."""


@kernel
def survey(bits: Indices) -> tuple[bool, bool]:
    """Return whether the flat float32 pairs are all sound, and whether every weight is 1."""
    faulty, unlike = False, False
    for i in range(bits.size // 2):
        mean, weight = bits[2 * i], bits[2 * i + 1]
        faulty |= (mean & _INFINITY == _INFINITY) | (weight == 0) | (weight >= _INFINITY)
        unlike |= weight != _ONE
    return not faulty, not unlike


@inline
def _before(one: Any, other: Any, bits: Indices, locations: Words, times: Words) -> Any:
    if (one ^ other) >> U(32):
        return one < other
    i, j = one & _INDEX, other & _INDEX
    if bits[U(2) * i + U(1)] != bits[U(2) * j + U(1)]:  # positive floats order as their bits do
        return bits[U(2) * i + U(1)] < bits[U(2) * j + U(1)]
    if locations.size and locations[i] != locations[j]:
        return locations[i] < locations[j]
    if times.size and times[i] != times[j]:
        return times[i] < times[j]
    return i < j


@kernel
def _shell_sort(
    items: Words, start: int, stop: int, bits: Indices, locations: Words, times: Words
) -> None:
    gap = 1
    while gap < (stop - start) // 9:
        gap = 3 * gap + 1
    while gap:
        for i in range(start + gap, stop):
            item, j = items[U(i)], i
            while j - gap >= start and _before(item, items[U(j - gap)], bits, locations, times):
                items[U(j)] = items[U(j - gap)]
                j -= gap
            items[U(j)] = item
        gap //= 3


@kernel
def _radix_pass(
    source: Words, target: Words, least: np.uint64, shift: int, width: int, places: Indices
) -> None:
    low, mask = U(shift), U((1 << width) - 1)
    for digit in range(1 << width):
        places[digit] = 0
    for i in range(source.size):
        places[(source[i] - least) >> low & mask] += np.uint32(1)
    start = np.uint32(0)
    for digit in range(1 << width):
        start, places[digit] = np.uint32(start + places[digit]), start
    for i in range(source.size):
        own = (source[i] - least) >> low & mask
        target[places[own]] = source[i]
        places[own] += np.uint32(1)


@inline
def _bit_length(value: Any) -> int:
    length = 0
    while value >> U(length):
        length += 1
    return length


@kernel
def sort(
    bits: Indices,
    offsets: Counts,
    locations: Words,
    times: Words,
    items: Words,
    spare: Words,
    places: Indices,
) -> None:
    """Fill ``items`` so that each run ascends by mean, weight, location, time and index.

    ``bits`` is the float32 pairs, flat. ``spare`` holds the longest run.
    """
    for run in range(offsets.size - 1):
        start, stop = offsets[run], offsets[run + 1]
        least, greatest, unlike = _INDEX, U(0), U(locations.size + times.size)
        for i in range(U(start), U(stop)):
            mean = U(bits[U(2) * i])
            key = U(2**32) - mean if mean >> U(31) else mean + U(2**31)  # -0.0 is 0.0
            least, greatest = min(least, key), max(greatest, key)
            unlike |= U(bits[U(2) * i + U(1)] ^ bits[U(2 * start + 1)])
            items[i] = key << U(32) | i
        if stop - start <= 24:
            _shell_sort(items, start, stop, bits, locations, times)
            continue
        length = _bit_length(greatest - least)
        widest = min(DIGIT_BITS, _bit_length(U(stop - start)))
        passes = (length + widest - 1) // widest
        source, target = items[start:stop], spare[: stop - start]
        for done in range(passes):
            width = (length + passes - 1) // passes
            _radix_pass(source, target, least << U(32), 32 + done * width, width, places)
            source, target = target, source
        if passes & 1:
            for at in range(source.size):
                target[at] = source[at]
        first = start
        while unlike and first < stop:
            after = first + 1
            while after < stop and not (items[U(after)] ^ items[U(first)]) >> U(32):
                after += 1
            if after > first + 1:
                _shell_sort(items, first, after, bits, locations, times)
            first = after


@kernel
def take(items: Words, values: NDArray[Any], out: NDArray[Any]) -> None:
    """Fill ``out`` with the value of each item's centroid."""
    for i in range(items.size):
        out[i] = values[items[i] & _INDEX]


@kernel
def deal(values: Words, owners: Indices, cells: Indices, places: Indices, out: Words) -> None:
    """Append each value to cell ``cells[owners[i]]``, which starts at ``places[cell]``."""
    for i in range(values.size):
        cell = cells[owners[i]]
        out[places[cell]] = values[i]
        places[cell] += np.uint32(1)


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
    """Add weights, or means times weights, in NumPy's order."""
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
    ends: Indices,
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


@inline
def _path(word: Any) -> tuple[Any, Any]:
    """Return a morton word's base and 29 digits as 62 bits, and its order."""
    suffix, head = word & U(63), word >> U(6) << U(4)
    if suffix >= U(48):
        return head | (suffix - U(48)), U(29)
    if suffix < U(28):
        return head, suffix
    digit, last = (suffix - U(28)) // U(5), (suffix - U(28)) % U(5)
    if last:
        return head | digit << U(2) | (last - U(1)), U(29)
    return head | digit << U(2), U(28)


@kernel
def enclose(words: Words, ends: Indices, out: Words) -> None:
    """Fill ``out`` with each group's lone word, or the smallest area that holds all of them."""
    first = U(0)
    for k in range(ends.size):
        after, word = U(ends[k]), words[first]
        if after > first + U(1):
            path, order = _path(word)
            differing = U(0)
            for i in range(first + U(1), after):
                other, depth = _path(words[i])
                differing, order = differing | (path ^ other), min(order, depth)
            unlike = (math.frexp(float(differing & ~(differing >> U(1))))[1] + 1) // 2
            order = min(order, U(max(29 - unlike, 0)))
            path = path >> (U(58) - U(2) * order) << (U(58) - U(2) * order)
            suffix = order
            if order >= U(28):
                suffix += U(5) * (path >> U(2) & U(3)) + (path & U(3))
            word = U(0) if unlike > 29 else path >> U(4) << U(6) | suffix
        out[k], first = word, after


@kernel
def join(words: Words, ends: Indices, out: Words) -> None:
    """Fill ``out`` with each group's time word if all are the same, or else a range over them."""
    first = U(0)
    for k in range(ends.size):
        least, greatest, end = words[first], words[first], U(0)
        for i in range(first, U(ends[k])):
            word = words[i]
            least, greatest = min(least, word), max(greatest, word)
            end = max(end, (word >> U(33)) + U(1) if word & U(2**31) else word & U(2**31 - 1))
        out[k], first = least if least == greatest else least >> U(32) << U(32) | end, U(ends[k])


@kernel
def restore(values: Words, offsets: Counts, copied: NDArray[np.bool_], out: Words) -> None:
    """Put the runs marked ``copied`` back in the order that they have in ``values``."""
    for run in range(copied.size):
        if copied[run]:
            for i in range(U(offsets[run]), U(offsets[run + 1])):
                out[i] = values[i]
