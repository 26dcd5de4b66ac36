"""Points on their way into a hive: a cell's word, and a (height, weight) pair in 64 bits."""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Words = NDArray[np.uint64]

DIGIT_BITS = 11
"""One pass of the sort spreads points over this many bits' worth of places."""


@kernel
def differing_bits(words: Words) -> np.uint64:
    """Return a mask of the bits that are not the same in every word."""
    differing = U(0)
    for i in range(words.size):
        differing |= words[i] ^ words[0]
    return differing


@kernel
def sort_pass(
    words: Words, pairs: Words, shift: int, places: Words, out_words: Words, out_pairs: Words
) -> None:
    """Order the points stably by the digit at ``shift``. ``places`` has room for every digit."""
    low, mask = U(shift), U(places.size - 1)
    for digit in range(places.size):
        places[digit] = 0
    for i in range(words.size):
        places[words[i] >> low & mask] += U(1)
    start = U(0)
    for digit in range(places.size):
        start, places[digit] = start + places[digit], start
    for i in range(words.size):
        own = words[i] >> low & mask
        out_words[places[own]], out_pairs[places[own]] = words[i], pairs[i]
        places[own] += U(1)


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64."""
    value = (value ^ value >> U(30)) * U(0xBF58476D1CE4E5B9)
    value = (value ^ value >> U(27)) * U(0x94D049BB133111EB)
    return value ^ value >> U(31)


@kernel
def fingerprint(words: Words, pairs: Words, times: Words) -> tuple[np.uint64, np.uint64]:
    """Return hashes of the points, without and with their ``times``, which may be empty.

    Stamps store them. Each is a sum, so it depends neither on the order nor on the batches.
    """
    plain, timed = U(0), U(0)
    for i in range(words.size):
        point = _mix(_mix(words[i]) ^ pairs[i])
        plain += point
        timed += _mix(point ^ times[i]) if times.size and times[i] else point
    return plain, timed
