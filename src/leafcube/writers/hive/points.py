"""Points that have been given their cells, and put in the order of the cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.kernels import as_input
from leafcube.kernels import points as kernels

Words = NDArray[np.uint64]
Counts = NDArray[np.int64]


def boundaries(labels: NDArray[Any]) -> Counts:
    """Return where each run of equal labels begins, and lastly their number."""
    if not labels.size:
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1, [labels.size]])


def nested(words: Words, order: int) -> Counts:
    """Return the NESTED index of each word's ancestor at ``order``."""
    if order > 27:  # the last two digits are in the suffix
        indices, orders = morton.to_nested(words)
        return np.asarray(indices.astype(np.int64) >> 2 * (orders.astype(np.int64) - order))
    return (words >> np.uint64(60 - 2 * order)).view(np.int64) - (1 << 2 * order)


class Fingerprints(NamedTuple):
    """Name a set of points, whatever their order. Those of two sets add up, modulo 2**64."""

    plain: int
    timed: int


@dataclass(frozen=True, slots=True)
class CellPoints:
    """Points with the words of their cells."""

    words: Words
    pairs: NDArray[np.floating[Any]]
    """(n, 2) heights and weights. A weight is 0 only where the point just adds to ``count``."""
    times: Words | None = None
    counts: Counts | None = None
    owners: Words | None = None
    """The number of each point's entry in its leaf's list of sources."""

    def __len__(self) -> int:
        return len(self.words)

    @property
    def columns(self) -> tuple[NDArray[Any] | None, ...]:
        return self.words, self.pairs, self.times, self.counts, self.owners

    def __getitem__(self, rows: slice | NDArray[Any]) -> "CellPoints":
        """Return a view of a slice, or a copy of the rows that a mask or indices pick."""

        def picked(column: Any) -> Any:
            if column is None or isinstance(rows, slice):
                return None if column is None else column[rows]
            return column.compress(rows, 0) if rows.dtype == bool else column.take(rows, 0)

        return CellPoints(*map(picked, self.columns))

    def sorted(self, order: int) -> "CellPoints":
        """Sort stably by the ancestors at ``order``, by radix. The arrays are used as scratch."""
        unsorted = int(kernels.differing_bits(self.words))
        if order <= 27:
            unsorted &= -1 << 60 - 2 * order
        if not unsorted:
            return self
        is_narrow = all(column is None for column in self.columns[2:]) and self.pairs.itemsize == 4
        load = self.pairs.view(np.uint64).ravel() if is_narrow else np.arange(len(self), dtype="u8")
        source, target = (self.words, load), (np.empty_like(load), np.empty_like(load))
        places = np.empty(2**kernels.DIGIT_BITS, np.uint64)
        while unsorted:
            shift = (unsorted & -unsorted).bit_length() - 1
            kernels.sort_pass(*source, shift, places, *target)
            source, target = target, source
            unsorted &= -places.size << shift
        words, load = source
        if is_narrow:
            return CellPoints(words, load.view(np.float32).reshape(-1, 2))
        rows = load.view(np.int64)
        rest: list[Any] = [None if c is None else c.take(rows, 0) for c in self.columns[1:]]
        return CellPoints(words, *rest)

    def fingerprints(self) -> Fingerprints:
        pairs = as_input(self.pairs, np.float32).view(np.uint64)
        times = as_input([] if self.times is None else self.times, np.uint64)
        sums = kernels.fingerprint(as_input(self.words, np.uint64), pairs, times)
        return Fingerprints(*map(int, sums))
