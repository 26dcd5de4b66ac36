"""The working arrays of the digests' kernels. A thread keeps one set, which stays in its cache."""

import threading
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leafcube.kernels.tdigest import STACK

KEPT_CELLS, KEPT_CENTROIDS, KEPT_BINS = 2**14, 2**17 + 40, 2**10
"""Larger jobs take new memory. The 40 keeps arrays from competing for the same lines of cache."""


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


class _Kept(threading.local):
    unpacking: Unpacking | None = None
    binning: Binning | None = None


_kept = _Kept()


def unpacking(cells: int, centroids: int) -> Unpacking:
    """Return room for float32 digests, which this thread's next call may give out again."""
    if cells > KEPT_CELLS or centroids > KEPT_CENTROIDS:
        return Unpacking.new(cells, centroids)
    if (kept := _kept.unpacking) is None:
        kept = _kept.unpacking = Unpacking.new(KEPT_CELLS, KEPT_CENTROIDS)
    return kept


def binning(centroids: int, bins: int) -> Binning:
    """Return room for one call of a raster kernel."""
    if centroids > KEPT_CENTROIDS or bins > KEPT_BINS:
        return Binning.new(centroids, bins)
    if (kept := _kept.binning) is None:
        kept = _kept.binning = Binning.new(KEPT_CENTROIDS, KEPT_BINS)
    return kept
