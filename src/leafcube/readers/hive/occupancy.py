"""Which cells a leaf observed: the one reading of its coverage."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton
from leafcube.cells import Indices, Ranges
from leafcube.formats.hive.stamp import decode_bitmap
from leafcube.readers.hive.commit import Commit
from leafcube.store import StorageOptions, StoreLike, open_store


@dataclass(eq=False)
class Occupancy:
    """Some of the ``length`` cells from the NESTED index ``first``, as a bitmap or as ranges."""

    first: int
    length: int
    exact: bool
    """Each was observed. Otherwise they are those that may have been."""
    spans: Ranges | None = None
    sidecar: tuple[bytes, str] | None = None
    """The bitmap as it is stored, and its name. With no ``spans`` either, all cells count."""

    @classmethod
    def of(cls, commit: Commit, sidecar: bytes | None, first: int, length: int) -> "Occupancy":
        """Read a leaf's coverage, given the bytes of its sidecar if it has one."""
        coverage = commit.coverage
        if coverage is None or coverage.sidecar is None or sidecar is None:
            return cls(first, length, coverage is not None and coverage.encoding == "full")
        return cls(first, length, True, None, (sidecar, commit.store.object(coverage.sidecar).name))

    @classmethod
    def union(
        cls, parts: Sequence[tuple["Occupancy", int]], first: int, length: int
    ) -> "Occupancy":
        """Pool several, each with the number of orders by which its cells are finer."""
        found = [ranges.coarsened(part.ranges(), levels) for part, levels in parts]
        for part, _ in parts:
            part.rest()
        spans = ranges.merged(*np.concatenate([ranges.NOTHING, *found]).T)
        return cls(first, length, all(part.exact for part, _ in parts), spans)

    @functools.cached_property
    def bitmap(self) -> NDArray[np.uint8] | None:
        """A bit for each cell, the most significant first, where that is how they are stored."""
        if self.sidecar is None or self.spans is not None:
            return None
        return decode_bitmap(self.sidecar[0], self.length, self.sidecar[1]).copy()

    def shrink(self) -> None:
        """Hold ranges in place of the bitmap, if they are much smaller."""
        if self.bitmap is not None and 4 * (spans := self.ranges()).nbytes < self.bitmap.nbytes:
            self.spans = spans
            self.rest()

    @property
    def nbytes(self) -> int:
        """The most that it holds."""
        return self.spans.nbytes if self.spans is not None else self.length // 8

    def rest(self) -> None:
        """Give back the memory that can be filled again without a request."""
        vars(self).pop("bitmap", None)

    def ranges(self) -> Ranges:
        whole = np.array([[0, self.length]])
        if self.bitmap is not None:
            spans = ranges.set_bits(self.bitmap)
            return (ranges.intersection(spans, whole) if self.length % 8 else spans) + self.first
        return whole + self.first if self.spans is None else self.spans

    def contains(self, cells: Indices) -> NDArray[np.bool_]:
        """Tell for each of some of its cells whether it is, or may be, observed."""
        if self.bitmap is None:
            return ranges.overlaps(self.ranges(), cells, cells + 1)
        ranks = cells - self.first
        return np.asarray(self.bitmap[ranks >> 3] & 128 >> (ranks & 7), bool)

    def observed(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Tell for each cell of a run whether it is known to have been observed."""
        if not self.exact or self.bitmap is None:
            return self.contains(np.arange(start, stop)) & self.exact
        low, high = start - self.first, stop - self.first
        bits = np.unpackbits(self.bitmap[low // 8 : -(-high // 8)])
        return bits[low % 8 :][: high - low].view(bool)

    def bits(self, start: int, size: int) -> tuple[NDArray[np.uint8], int]:
        """Return packed bits that are set where `observed` is, and the place of ``start``'s."""
        if self.exact and self.bitmap is not None:
            return self.bitmap, start - self.first
        if self.exact and self.spans is not None:
            return np.packbits(self.observed(start, start + size)), 0
        return np.full(-(-size // 8), 255 * self.exact, np.uint8), 0

    def discard(self, cells: Indices) -> None:
        """Take cells out of a bitmap, until it next rests."""
        assert self.bitmap is not None
        ranks = cells - self.first
        np.bitwise_and.at(self.bitmap, ranks >> 3, ~(128 >> (ranks & 7)).astype("u1"))


def read_occupancy(commit: Commit, word: int, order: int) -> Occupancy:
    """Return what the leaf of shard ``word`` observed, at any order, without opening an array."""
    shard, shard_order = morton.to_nested(np.asarray(word, np.uint64))
    first, stop = ranges.at_order(np.array([[shard, shard + 1]]), shard_order, order)[0].tolist()
    whole, coverage = Occupancy.of(commit, None, first, stop - first), commit.coverage
    if order <= shard_order or coverage is None or whole.exact:
        return replace(whole, exact=whole.exact or order <= shard_order)
    if coverage.sidecar and shard_order < (own := coverage.cell_order or 0) <= 29:
        sidecar, count = commit.read(coverage.sidecar), 4 ** (own - shard_order)
        commit.confirm()
        if sidecar is not None:
            cells = Occupancy.of(commit, sidecar, shard * count, count).ranges()
            return replace(whole, exact=own >= order, spans=ranges.at_order(cells, own, order))
    if not coverage.box:
        return whole
    box = ranges.of_words(morton.from_decimal(coverage.box), order)
    return replace(whole, spans=ranges.intersection(box, whole.ranges()))


def has_exact_occupancy(store: StoreLike, *, storage_options: StorageOptions = None) -> bool:
    """Tell whether a leaf records exactly which of its cells were observed.

    If it does, a 0 in a mask means "never observed" and a 1 "observed, but empty in this field".
    If not, there are no 1s. A store that does not exist is a ``FileNotFoundError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("occupancy", [-76.56], [38.89], [12.0])
    >>> lc.has_exact_occupancy(lc.open_hive("occupancy").leaves()[0])
    True
    """
    commit = Commit(open_store(store, storage_options))
    commit.refuse_if_no_leaf()
    coverage = commit.coverage
    if coverage is None or coverage.sidecar is None:
        return coverage is not None and coverage.encoding == "full"
    try:
        commit.store.object(coverage.sidecar).read_upto(0, 1)
    except FileNotFoundError:
        return False
    return True
