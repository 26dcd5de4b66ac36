"""Streaming through leaves: open some ahead, plan their pieces, and fetch those ahead too."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from leafcube import pool
from leafcube.cells import Ranges, depth_of
from leafcube.errors import FormatError
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.leaf import Leaf
from leafcube.store import Store
from leafcube.tdigest.batch import Digests

R = TypeVar("R")

LEAVES_AHEAD = 8
FETCH_BUDGET = 32 * 2**20
"""Encoded bytes that may be under way or waiting to be decoded."""
_REMOTE_BATCH, _LOCAL_BATCH = 4 * 2**20, 2**20


@dataclass(frozen=True, slots=True)
class Source:
    """A leaf of a hive to be read, and which of its cells."""

    store: Store
    ranges: Ranges | None = None
    """Of NESTED index at the cell order; None for the whole leaf."""
    word: int | None = None
    """The shard that the leaf must hold."""
    may_be_debris: bool = False
    """Its stamp has not been seen, so an absent, uncommitted or derived leaf is passed over."""
    check: Callable[[Leaf], None] | None = None
    """Raises if the opened leaf is not laid out as its hive is."""


@dataclass(slots=True)
class Piece:
    """The cells ``start:stop`` of a leaf, which are whole chunks of every field."""

    leaf: Leaf
    start: int
    stop: int
    cells: Ranges | None
    """The wanted cells of the leaf, unless the whole piece is wanted."""
    chunks: list[list[int]]
    """For each field, the chunks that may be stored."""
    nbytes: int = 0
    encoded: list[list[memoryview | None]] = field(default_factory=list)
    """The bytes of ``chunks``, once they are fetched."""

    def digests(self, which: int = 0, threads: int | None = 1) -> list[Digests]:
        """Decode the wanted digests of one field, a non-empty batch per chunk."""
        array = self.leaf.fields[which]
        chunks, bodies = self.chunks[which], self.encoded[which]

        def decode(i: int) -> Digests | None:
            body = bodies[i]
            return None if body is None else array.digests(chunks[i], body, self.cells)

        return list(filter(None, pool.each(decode, range(len(chunks)), threads=threads)))


def chunk_depth(leaf: Leaf) -> int:
    """Return d, where the largest read chunk of a leaf's digest fields has 4**d cells."""
    depths = []
    for array in leaf.fields:
        array.require_digests()
        if (depth := depth_of(array.chunk_size)) is None:
            raise FormatError(
                f"{array.name}: its read chunks of {array.chunk_size} cells are not a power of "
                "four, so they are not square"
            )
        depths.append(depth)
    return max(depths)


def plan(leaf: Leaf, cells: Ranges, size: int) -> list[Piece]:
    """Return the aligned runs of ``size`` cells in which some field may store any of ``cells``."""
    pieces: dict[int, Piece] = {}
    starts, stops = cells.T
    for which, array in enumerate(leaf.fields):
        for chunk, nbytes in array.stored(cells).items():
            start = chunk * array.chunk_size // size * size
            if start not in pieces:
                at = starts.searchsorted(start, "right") - 1
                wanted = None if at >= 0 and stops[at] >= start + size else cells
                pieces[start] = Piece(leaf, start, start + size, wanted, [[] for _ in leaf.fields])
            pieces[start].chunks[which].append(chunk)
            pieces[start].nbytes += nbytes
    if pieces:
        leaf.check_first_word(min(pieces))
    else:
        leaf.confirm()
    return [pieces[start] for start in sorted(pieces)]


def fetch(batch: Sequence[Piece]) -> list[Piece]:
    """Return copies of some pieces of one leaf that hold their bytes."""
    leaf = batch[0].leaf

    def fetch_field(which: int) -> Iterator[memoryview | None]:
        return iter(leaf.fields[which].fetch([c for piece in batch for c in piece.chunks[which]]))

    bodies = leaf.store.overlap(fetch_field, range(len(leaf.fields)))
    leaf.confirm()
    return [
        Piece(
            *(leaf, piece.start, piece.stop, piece.cells, piece.chunks, piece.nbytes),
            [list(itertools.islice(b, len(c))) for b, c in zip(bodies, piece.chunks, strict=True)],
        )
        for piece in batch
    ]


def _batches(plans: Iterable[Sequence[Piece]], limit: int) -> Iterator[list[Piece]]:
    for pieces in plans:
        batch: list[Piece] = []
        held = 0
        for piece in pieces:
            batch.append(piece)
            held += piece.nbytes
            if held >= limit:
                yield batch
                batch, held = [], 0
        if batch:
            yield batch


def fetched(plans: Iterable[Sequence[Piece]], *, waits: bool) -> Iterator[Piece]:
    """Yield each leaf's pieces with their bytes; where requests wait, fetching ahead."""
    if not waits:
        return itertools.chain.from_iterable(map(fetch, _batches(plans, _LOCAL_BATCH)))
    batches = pool.ordered(
        fetch,
        _batches(plans, _REMOTE_BATCH),
        waits=True,
        cost=lambda batch: sum(piece.nbytes for piece in batch),
        budget=FETCH_BUDGET,
    )
    return itertools.chain.from_iterable(batches)


def open_source(
    source: Source,
    fields: Sequence[str],
    commit: Commit | None = None,
    *,
    coverage: bool = True,
    allow_uncommitted: bool = False,
) -> Leaf | None:
    """Return the leaf, opened at ``commit`` if given, or None if it is debris and may be."""
    commit = commit or Commit(source.store)
    if source.may_be_debris and (commit.stamp is None or commit.stamp.role):
        return None
    leaf = Leaf(
        commit, fields, coverage=coverage, allow_uncommitted=allow_uncommitted, word=source.word
    )
    if source.check is not None:
        source.check(leaf)
    return leaf


def sweep(
    sources: Iterable[Source],
    fields: Sequence[str],
    plan_leaf: Callable[[Leaf, Ranges], Sequence[Piece]],
    *,
    coverage: bool = True,
) -> Iterator[Piece]:
    """Yield the fetched pieces that ``plan_leaf(leaf, wanted cells)`` gives, leaf after leaf.

    The first leaf is opened and planned at the call, so that a wrong field is refused at once.
    """

    def open_and_plan(source: Source) -> Sequence[Piece] | None:
        leaf = open_source(source, fields, coverage=coverage)
        return plan_leaf(leaf, leaf.cells_among(source.ranges)) if leaf else None

    sources = iter(sources)
    if (first := next(sources, None)) is None:
        return iter(())
    sources, waits = itertools.chain([first], sources), first.store.waits
    if waits:
        opened: Iterator[Sequence[Piece] | None] = pool.ordered(
            open_and_plan, sources, waits=True, ahead=LEAVES_AHEAD
        )
    else:
        opened = map(open_and_plan, sources)
    plans = (pieces for pieces in opened if pieces is not None)
    return fetched(itertools.chain([next(plans, [])], plans), waits=waits)


def map_digests(
    sources: Iterable[Source],
    fields: Sequence[str],
    work: Callable[[Piece, list[list[Digests]]], R],
    *,
    on_leaf: Callable[[Leaf, Ranges], object] | None = None,
    threads: int | None = None,
) -> Iterator[R]:
    """Yield ``work(piece, batches of each field)`` for every chunk with a wanted digest.

    The results ascend, and ``work`` runs on the pool. ``on_leaf(leaf, wanted cells)`` is called
    for every committed leaf, perhaps from several threads at once, with its coverage loaded.
    """

    def plan_leaf(leaf: Leaf, cells: Ranges) -> list[Piece]:
        pieces = plan(leaf, cells, 4 ** chunk_depth(leaf))
        if on_leaf is not None:
            on_leaf(leaf, cells)
        return pieces

    def decode(piece: Piece) -> list[R]:
        batches = [piece.digests(which) for which in range(len(fields))]
        return [work(piece, batches)] if any(batches) else []

    pieces = sweep(sources, fields, plan_leaf, coverage=on_leaf is not None)
    return itertools.chain.from_iterable(pool.ordered(decode, pieces, threads=threads))
