"""All of a write's points, read once and kept by leaf until each leaf's turn comes."""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.hive.timeline import Timeline
from leafcube.geo import vertical
from leafcube.writers.hive import placing
from leafcube.writers.hive.options import Source, WriteOptions
from leafcube.writers.hive.placing import LeafKey, LeafPoints, Placed, Shift, Slice
from leafcube.writers.hive.points import CellPoints, Fingerprints
from leafcube.writers.hive.spill import Column, Spill

_PLACED_AHEAD = 2**21
"""Points that may be on their way to the spill."""
_LEAST_GROUP, _LARGEST_GROUP, _WORTH_A_READ = 2**17, 2**21, 2**12
_OF_NO_POINTS = Fingerprints(0, 0)


class Spilled(NamedTuple):
    """Points of one leaf that lie together in the spill, in the order of their chunks."""

    columns: tuple[Column | None, ...]
    chunks: NDArray[np.uint16]
    offsets: NDArray[np.int32]


@dataclass(slots=True)
class Share:
    """What one source gives to one leaf."""

    source: int
    spill: Spill
    pieces: list[Spilled] = field(default_factory=list)
    points: int = 0
    """Those that have a weight."""
    fingerprints: Fingerprints = _OF_NO_POINTS
    timeline: Timeline | None = None

    @property
    def is_counted(self) -> bool:
        """Whether its points say what they add to ``count``."""
        return any(piece.columns[3] is not None for piece in self.pieces)

    def add(self, more: LeafPoints) -> None:
        points = more.points
        columns = tuple(None if c is None else self.spill.keep(c) for c in points.columns)
        self.pieces.append(Spilled(columns, more.chunks, more.offsets))
        self.points += len(points) if points.counts is None else int((points.pairs[:, 1] > 0).sum())
        sums = zip(self.fingerprints, more.fingerprints, strict=True)
        self.fingerprints = Fingerprints(*((one + other) % 2**64 for one, other in sums))
        self.timeline = Timeline.joined(self.timeline, more.timeline)


class Staged:
    """The sources' points by leaf, and what was learnt of them on the way."""

    def __init__(self, spill: Spill, options: WriteOptions, datum: str | None) -> None:
        self.spill, self.options = spill, options
        self.datum = datum
        """What heights are converted to: the field's datum, or else the first that is known."""
        self.sources: list[Source] = []
        """Without their batches."""
        self.leaves: dict[LeafKey, dict[int, Share]] = defaultdict(dict)
        """Each leaf's shares, by the number of their source."""
        self.kept: Counter[int] = Counter()
        self.dropped: Counter[str] = Counter()
        self.untimed = 0
        self.has_times = False
        self.weights: set[str] = set()

    def _slices(self, sources: Iterable[Source]) -> Iterator[tuple[int, Slice, Shift | None]]:
        for number, source in enumerate(sources):
            self.sources.append(dataclasses.replace(source, batches=()))
            self.datum, first = self.datum or source.datum, 0
            with _naming(source):
                shift = vertical.Shift.between(source.datum, self.datum) if source.datum else None
            for batch in source.batches:
                for part in placing.slices(batch, first):
                    first = part.first + part.points.z.size
                    yield number, part, shift

    def _place(self, item: tuple[int, Slice, Shift | None]) -> tuple[int, Placed]:
        number, part, shift = item
        with _naming(self.sources[number]):
            return number, placing.place(part, self.options, shift)

    def read(
        self,
        sources: Iterable[Source],
        shards: Collection[int] | None,
        done: Callable[[int], object],
        threads: int,
    ) -> None:
        """Take in the points that lie in ``shards``, telling ``done`` each number that is read."""
        for number, placed in pool.ordered(
            self._place,
            self._slices(sources),
            threads=threads,
            cost=lambda item: item[1].points.z.size,
            budget=_PLACED_AHEAD,
        ):
            for key, own in placed.leaves.items():
                if shards is None or key.shard in shards:
                    self.leaves[key].setdefault(number, Share(number, self.spill)).add(own)
                    self.has_times |= own.timeline is not None
            self.dropped += placed.dropped
            self.untimed += placed.untimed
            self.weights.add(placed.weights)
            done(placed.kept + placed.dropped.total())
        for shares in self.leaves.values():
            self.kept.update({number: share.points for number, share in shares.items()})


@contextlib.contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source.name}: {error}" if source.name else str(error)) from None


class Incoming:
    """The points that a leaf is offered, read a few chunks at a time."""

    def __init__(
        self,
        options: WriteOptions,
        key: LeafKey,
        shares: Sequence[tuple[Share, int]],
        *,
        timed: bool,
    ) -> None:
        """Each of ``shares`` comes with the number that is to own its points."""
        self.orders: Orders = options.grid
        self.latitude, self.first_cell = options.convention, key.shard * self.orders.leaf_cells
        self._timed, self._dtype = timed, np.float64 if options.precise else np.float32
        self._pieces = [(p, share.spill, owner) for share, owner in shares for p in share.pieces]
        self._is_counted = any(share.is_counted for share, _ in shares)
        self.sizes = np.zeros(self.orders.leaf_chunks, np.int64)
        """The points in each chunk."""
        for piece, *_ in self._pieces:
            self.sizes[piece.chunks] += np.diff(piece.offsets)

    def groups(self, load: NDArray[np.int64]) -> list[range]:
        """Cut the chunks that have any ``load`` into ranges, each a fair piece of work."""
        size = min(max(_LEAST_GROUP, _WORTH_A_READ * len(self._pieces)), _LARGEST_GROUP)
        chunks = np.flatnonzero(load)
        before = np.cumsum(load[chunks]) - load[chunks]
        parts = np.split(chunks, np.flatnonzero(np.diff(before // size)) + 1)
        return [range(int(part[0]), int(part[-1]) + 1) for part in parts if part.size]

    def read(self, chunks: range) -> CellPoints:
        """Return the points of these chunks by cell. Those of one cell keep their order."""
        size, filled = int(self.sizes[chunks.start : chunks.stop].sum()), 0
        points = CellPoints(
            np.empty(size, np.uint64),
            np.empty((size, 2), self._dtype),
            np.zeros(size, np.uint64) if self._timed else None,
            np.ones(size, np.int64) if self._is_counted else None,
        )
        owners, lengths = [], []
        for piece, spill, owner in self._pieces if size else ():
            start, stop = piece.offsets[
                piece.chunks.searchsorted((chunks.start, chunks.stop))
            ].tolist()
            if stop > start:
                for column, out in zip(piece.columns, points.columns, strict=True):
                    if column is not None and out is not None:
                        spill.read(column, start, out[filled : filled + stop - start])
                filled += stop - start
                owners.append(owner)
                lengths.append(stop - start)
        if len(set(owners)) > 1:
            whose = np.repeat(np.array(owners, np.uint64), lengths)
            return dataclasses.replace(points, owners=whose).sorted(self.orders.cell)
        whose = np.full(size, max(owners, default=0), np.uint64)
        return dataclasses.replace(points.sorted(self.orders.cell), owners=whose)
