"""The working arrays of the digests' kernels. A thread keeps one set, which stays in its cache."""

import threading
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leafcube.kernels.tdigest import STACK

KEPT_CELLS, KEPT_CENTROIDS, KEPT_BINS = 2**14, 2**17 + 40, 2**10
"""Larger jobs take new memory. The 40 keeps arrays from competing for the same lines of cache."""

BlockRoom = tuple[tuple[NDArray[Any], ...], tuple[NDArray[Any], ...]]
"""A frame, each digest's row and clipped weight, and an `Unpacking`; then a `Binning`."""


class Unpacking(NamedTuple):
    """Room for the arrays of `Digests`, in their order, and for a pairwise sum."""

    cells: NDArray[np.int64]
    offsets: NDArray[np.int64]
    totals: NDArray[np.float64]
    means: NDArray[np.floating[Any]]
    weights: NDArray[np.floating[Any]]
    running: NDArray[np.float64]
    stack: NDArray[np.float64]

    @classmethod
    def new(cls, cells: int, centroids: int, dtype: DTypeLike = np.float32) -> Self:
        by_cell = np.empty(cells, np.int64), np.empty(cells + 1, np.int64), np.empty(cells)
        by_centroid = np.empty(centroids, dtype), np.empty(centroids, dtype), np.empty(centroids)
        return cls(*by_cell, *by_centroid, np.empty(STACK))


class Binning(NamedTuple):
    """What `kernels.raster` needs. Only as much as the longest digest is ever touched."""

    places: NDArray[np.int32]
    lines: NDArray[np.float64]
    edges: NDArray[np.float64]
    marks: NDArray[np.uint64]

    @classmethod
    def new(cls, centroids: int, bins: int) -> Self:
        by_edge = np.empty(bins + 2), np.empty(bins + 2, np.uint64)
        return cls(np.empty(centroids, np.int32), np.empty((3, centroids)), *by_edge)


def _block_room(cells: int, centroids: int, bins: int) -> BlockRoom:
    centroids = max(centroids, 2 * cells)  # the running weights are used again, to add pairs
    words = np.empty(2 * centroids, np.float32)  # no frame that fits has too many centroids
    words.flags.writeable = False  # zstd fills it by its address; `unframe` then has one variant
    arrays = words, np.empty(cells, np.int64), np.empty(cells), *Unpacking.new(cells, centroids)
    return arrays, tuple(binning(centroids, bins))


class _Kept(threading.local):
    block: BlockRoom | None = None
    binning: Binning | None = None


_kept = _Kept()


def block(cells: int, centroids: int, bins: int) -> BlockRoom:
    """Return room for `kernels.blocks`, which this thread's next call may give out again."""
    if cells > KEPT_CELLS or centroids > KEPT_CENTROIDS or bins > KEPT_BINS:
        return _block_room(cells, centroids, bins)
    if (kept := _kept.block) is None:
        kept = _kept.block = _block_room(KEPT_CELLS, KEPT_CENTROIDS, KEPT_BINS)
    return kept


def binning(centroids: int, bins: int) -> Binning:
    """Return room for one call of a raster kernel."""
    if centroids > KEPT_CENTROIDS or bins > KEPT_BINS:
        return Binning.new(centroids, bins)
    if (kept := _kept.binning) is None:
        kept = _kept.binning = Binning.new(KEPT_CENTROIDS, KEPT_BINS)
    return kept
