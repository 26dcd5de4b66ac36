"""All of a write's points, read once and kept by leaf until each leaf's turn comes."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.hive.timeline import Timeline
from leafcube.readers.points import Points
from leafcube.writers.hive import placing
from leafcube.writers.hive.options import Source, WriteOptions
from leafcube.writers.hive.placing import LeafKey, LeafPoints, Placed, Slice
from leafcube.writers.hive.points import CellPoints, Fingerprints
from leafcube.writers.hive.spill import Column, Spill

_PLACED_AHEAD = 2**21
"""Points that may be on their way to the spill."""
_LEAST_GROUP, _LARGEST_GROUP, _WORTH_A_READ = 2**17, 2**21, 2**12
_OF_NO_POINTS = Fingerprints(0, 0)


class Piece(NamedTuple):
    """Points of one leaf that lie together in the spill, in the order of their chunks."""

    columns: tuple[Column | None, ...]
    chunks: NDArray[np.uint16]
    offsets: NDArray[np.int32]


@dataclass(slots=True)
class Share:
    """What one source gives to one leaf."""

    source: int
    pieces: list[Piece] = field(default_factory=list)
    points: int = 0
    fingerprints: Fingerprints = _OF_NO_POINTS
    timeline: Timeline | None = None

    def add(self, more: LeafPoints, spill: Spill) -> None:
        columns = tuple(None if c is None else spill.keep(c) for c in more.points.columns)
        self.pieces.append(Piece(columns, more.chunks, more.offsets))
        self.points += len(more.points)
        sums = zip(self.fingerprints, more.fingerprints, strict=True)
        self.fingerprints = Fingerprints(*((one + other) % 2**64 for one, other in sums))
        self.timeline = Timeline.joined(self.timeline, more.timeline)


class Staged:
    """The sources' points by leaf, and what was learnt of them on the way."""

    def __init__(self, spill: Spill, options: WriteOptions, threads: int) -> None:
        self.spill, self.options, self._threads = spill, options, threads
        self.sources: list[Source] = []
        """Without their batches."""
        self.leaves: dict[LeafKey, dict[int, Share]] = defaultdict(dict)
        """Each leaf's shares, by the number of their source."""
        self.released: dict[LeafKey, Counter[int]] = defaultdict(Counter)
        """Likewise the fingerprints that format 1 first gave them, where those were asked for."""
        self.kept: Counter[int] = Counter()
        self.dropped: Counter[str] = Counter()
        self.untimed = 0
        self.has_times = False
        self.weights: set[str] = set()

    def _slices(self, number: int, batches: Iterable[Points]) -> Iterator[tuple[int, Slice]]:
        first = 0
        for batch in batches:
            for part in placing.slices(batch, first):
                first = part.first + part.points.z.size
                yield number, part

    def _numbered(self, sources: Iterable[Source]) -> Iterator[tuple[int, Slice]]:
        for source in sources:
            self.sources.append(dataclasses.replace(source, batches=()))
            yield from self._slices(len(self.sources) - 1, source.batches)

    def _placed(
        self, parts: Iterable[tuple[int, Slice]], place: Callable[[int, Slice], Any]
    ) -> Iterator[tuple[int, Any]]:
        def work(item: tuple[int, Slice]) -> tuple[int, Any]:
            try:
                return item[0], place(*item)
            except ValueError as error:
                name = self.sources[item[0]].name
                raise ValueError(f"{name}: {error}" if name else str(error)) from None

        return pool.ordered(
            work,
            parts,
            threads=self._threads,
            cost=lambda item: item[1].points.z.size,
            budget=_PLACED_AHEAD,
        )

    def _as_released(self, part: Slice) -> Placed:
        """Format 1 first took fill values for heights."""
        untimed = part._replace(points=dataclasses.replace(part.points, times=None))
        try:
            return placing.place(untimed, dataclasses.replace(self.options, nodata=None))
        except ValueError:  # it refused these points, so no leaf has them
            return Placed({}, 0, Counter(), 0, "none")

    def _note_released(self, number: int, placed: Placed) -> None:
        for key, own in placed.leaves.items():
            self.released[key][number] += own.fingerprints.plain

    def read(
        self, sources: Iterable[Source], done: Callable[[int], object], *, as_released: bool
    ) -> None:
        """Take in all of ``sources``, telling ``done`` each number of points."""

        def place(number: int, part: Slice) -> tuple[Placed, Placed | None]:
            placed = placing.place(part, self.options)
            if not as_released or self.sources[number].as_released is not None:
                return placed, None
            return placed, self._as_released(part) if placed.dropped[placing.FILLED] else placed

        for number, (placed, released) in self._placed(self._numbered(sources), place):
            for key, own in placed.leaves.items():
                self.leaves[key].setdefault(number, Share(number)).add(own, self.spill)
                self.has_times |= own.timeline is not None
            if released is not None:
                self._note_released(number, released)
            self.kept[number] += placed.kept
            self.dropped += placed.dropped
            self.untimed += placed.untimed
            self.weights.add(placed.weights)
            done(placed.kept + placed.dropped.total())
        again = itertools.chain.from_iterable(
            self._slices(number, source.as_released())
            for number, source in enumerate(self.sources)
            if as_released and source.as_released is not None
        )
        for number, placed in self._placed(again, lambda _, part: self._as_released(part)):
            self._note_released(number, placed)


class Incoming:
    """The points that a leaf is to take, read a few chunks at a time."""

    def __init__(self, staged: Staged, shares: Sequence[Share], *, timed: bool) -> None:
        self._spill, self._timed = staged.spill, timed
        self._dtype = np.float64 if staged.options.precise else np.float32
        self._orders: Orders = staged.options.grid
        self._pieces = [piece for share in shares for piece in share.pieces]
        self.is_counted = any(piece.columns[3] is not None for piece in self._pieces)
        """Whether points say what they add to ``count``."""
        self.timeline = Timeline.joined(*(share.timeline for share in shares)) if timed else None
        self.sizes = np.zeros(self._orders.leaf_chunks, np.int64)
        """The points in each chunk."""
        for piece in self._pieces:
            self.sizes[piece.chunks] += np.diff(piece.offsets)

    def groups(self, load: NDArray[np.int64]) -> list[range]:
        """Cut the chunks that have any ``load`` into ranges, each a fair piece of work."""
        size = min(max(_LEAST_GROUP, _WORTH_A_READ * len(self._pieces)), _LARGEST_GROUP)
        chunks = np.flatnonzero(load)
        before = np.cumsum(load[chunks]) - load[chunks]
        parts = np.split(chunks, np.flatnonzero(np.diff(before // size)) + 1)
        return [range(int(part[0]), int(part[-1]) + 1) for part in parts]

    def read(self, chunks: range) -> CellPoints:
        """Return the points of these chunks by cell. Those of one cell keep their order."""
        size, filled = int(self.sizes[chunks.start : chunks.stop].sum()), 0
        points = CellPoints(
            np.empty(size, np.uint64),
            np.empty((size, 2), self._dtype),
            np.zeros(size, np.uint64) if self._timed else None,
            np.ones(size, np.int64) if self.is_counted else None,
        )
        for piece in self._pieces if size else ():
            start, stop = piece.offsets[
                piece.chunks.searchsorted((chunks.start, chunks.stop))
            ].tolist()
            for column, out in zip(piece.columns, points.columns, strict=True):
                if column is not None and out is not None and stop > start:
                    self._spill.read(column, start, out[filled : filled + stop - start])
            filled += stop - start
        return points.sorted(self._orders.cell)
