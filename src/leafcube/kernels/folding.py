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
Indices = NDArray[np.uint32]

DIGIT_BITS = 12
_INDEX = U(2**32 - 1)
_ONE, _INFINITY = np.array([1, np.inf], np.float32).view(np.uint32)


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
