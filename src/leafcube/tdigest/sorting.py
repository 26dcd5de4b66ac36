"""Putting runs of centroids in order, for building, merging and pooling digests alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import as_input
from leafcube.kernels import folding as kernels

Reals = NDArray[np.floating[Any]]
Counts = NDArray[np.int64]
Words = NDArray[np.uint64]

MAX_CENTROIDS = 2**32 - 1
NO_WORDS = as_input([], np.uint64)


def sorted_items(pairs: Words, offsets: Counts, locations: Words, times: Words) -> Words:
    """Return the order of each run by mean, weight, location and time, for `taken`.

    Each word of ``pairs`` is a float32 mean and its weight. Ties keep their order.
    """
    if pairs.size > MAX_CENTROIDS:
        raise ValueError(
            f"cannot sort {pairs.size} centroids at once; the limit is {MAX_CENTROIDS}"
        )
    items = np.empty(pairs.size, np.uint64)
    spare = np.empty((offsets[1:] - offsets[:-1]).max(initial=0), np.uint64)
    places = np.empty(2**kernels.DIGIT_BITS, np.uint32)
    kernels.sort(pairs.view(np.uint32), offsets, locations, times, items, spare, places)
    return items


def wide_items(pairs: Reals, offsets: Counts, *, by_weight: bool) -> Words:
    """Return the order of each run of (n, 2) float64 ``pairs`` by mean, and perhaps weight."""
    # Rounded means do most of the sorting, and the exact ones break ties as a location would.
    rounded, bits = np.ones(pairs.shape, np.float32), (pairs[:, 0] + 0.0).view(np.int64)
    with np.errstate(over="ignore"):
        rounded[:, 0] = pairs[:, 0]
    exact = as_input((bits ^ (bits >> 63 | -(2**63))).view(np.uint64), np.uint64)
    weights = as_input(pairs[:, 1], np.float64).view(np.uint64) if by_weight else NO_WORDS
    return sorted_items(as_input(rounded, np.float32).view(np.uint64), offsets, exact, weights)


def taken(items: Words, values: NDArray[Any]) -> NDArray[Any]:
    """Return ``values``, one for each centroid or none at all, in the order of ``items``."""
    out = np.empty(values.size, values.dtype)
    if values.size:
        kernels.take(items, values, out)
    return out


def sorted_runs(pairs: Reals, offsets: Counts) -> Reals:
    """Return (n, 2) float32 or float64 ``pairs`` with each run sorted by mean and then weight."""
    if pairs.dtype != np.float32:
        return pairs.take(wide_items(pairs, offsets, by_weight=True).astype(np.uint32), axis=0)
    words = as_input(pairs, np.float32).view(np.uint64)
    items = sorted_items(words, offsets, NO_WORDS, NO_WORDS)
    return taken(items, words).view(np.float32).reshape(-1, 2)
