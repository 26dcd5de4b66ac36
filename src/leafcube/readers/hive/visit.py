"""One node of a scan, opened, and the pieces that it is read in."""

import functools
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xxhash

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube.cells import Ranges, depth_of
from leafcube.errors import FormatError
from leafcube.readers.hive.cell_array import CellArray
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.occupancy import Occupancy

FETCH_BUDGET = 32 * 2**20
"""Encoded bytes that may be under way or waiting to be decoded."""
LARGEST_PIECE = 64 * 2**20
"""A piece with more encoded bytes than this is fetched bit by bit, while it is decoded."""
_FEW_CHUNKS = 8
_ARRAY_BYTES = 16 * 2**10
"""What an opened array holds: its document, shard index and checksums."""
_REMOTE_BATCH, _LOCAL_BATCH = 4 * 2**20, 2 * 2**20


Bodies = dict[tuple[CellArray, int], memoryview]
"""The bytes of each stored chunk, by its array and its number."""


class PlannedChunk(NamedTuple):
    """One read chunk that may be stored."""

    leaf: Leaf
    array: CellArray
    number: int
    nbytes: int


@dataclass(slots=True)
class Piece:
    """The cells ``start:stop`` of a visit, which are whole chunks of every array."""

    visit: "Visit"
    start: int
    stop: int
    wanted: Ranges | None
    """None if all of them are."""
    chunks: list[PlannedChunk]
    nbytes: int = 0
    encoded: list[memoryview | None] | None = None
    """The bytes of ``chunks``, once they are fetched."""

    @property
    def cells(self) -> Ranges:
        return np.array([[self.start, self.stop]]) if self.wanted is None else self.wanted

    def holding(self, encoded: list[memoryview | None] | None) -> "Piece":
        return Piece(
            self.visit, self.start, self.stop, self.wanted, self.chunks, self.nbytes, encoded
        )


@dataclass(eq=False)
class Visit:
    """The leaves, columns or overviews of a node. Cells are NESTED indices at ``order``."""

    node: int
    order: int
    first: int
    length: int
    leaves: list[Leaf]
    wanted: Ranges | None
    """None if all its cells are."""

    @property
    def name(self) -> str:
        more = len(self.leaves) - 1
        return self.leaves[0].name + (f" and {more:,} more" if more else "")

    @property
    def version(self) -> int:
        """It changes when any of its leaves does."""
        return xxhash.xxh3_64_intdigest(" ".join(x.commit.version for x in self.leaves).encode())

    @property
    def waits(self) -> bool:
        return self.leaves[0].store.waits

    @property
    def nbytes(self) -> int:
        """Roughly what its opened leaves keep in memory."""
        return sum(
            min(x.occupancy.nbytes, 2**20) + _ARRAY_BYTES * (1 + len(x.arrays)) for x in self.leaves
        )

    @property
    def digest_arrays(self) -> list[RaggedArray]:
        return [array for leaf in self.leaves for array in leaf.fields]

    @property
    def weights(self) -> set[str]:
        return {array.element.weights for array in self.digest_arrays}

    def levels_above(self, leaf: Leaf) -> int:
        """Return by how many orders a leaf's cells are finer than the visit's."""
        return (leaf.cell_order or 0) - self.order

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether its cells are those of one leaf, as they are stored."""
        leaf = self.leaves[0]
        return len(self.leaves) == 1 and not self.levels_above(leaf) and not leaf.needs_sifting

    @functools.cached_property
    def occupancy(self) -> Occupancy:
        if self.is_plain:
            return self.leaves[0].occupancy
        parts = [(leaf.occupancy, self.levels_above(leaf)) for leaf in self.leaves]
        union = Occupancy.union(parts, self.first, self.length)
        # Coverage does not say when a cell was observed.
        union.exact &= not any(leaf.needs_sifting for leaf in self.leaves)
        return union

    @property
    def everything(self) -> Ranges:
        return np.array([[self.first, self.first + self.length]][: self.length]).reshape(-1, 2)

    @property
    def selected(self) -> Ranges:
        return self.everything if self.wanted is None else self.wanted

    @functools.cached_property
    def cells(self) -> Ranges:
        """The wanted cells that were observed or, without exact occupancy, that may have been."""
        seen = self.occupancy.ranges()
        if not self.occupancy.exact and not any(leaf.needs_sifting for leaf in self.leaves):
            stored = np.array([(piece.start, piece.stop) for piece in self.pieces], np.int64)
            stored = stored.reshape(-1, 2)
            seen = stored if self.is_plain else ranges.intersection(seen, stored)
        return seen if self.wanted is None else ranges.intersection(seen, self.wanted)

    @functools.cached_property
    def chunk_depth(self) -> int:
        """d, where a piece of 4**d cells is whole chunks of every array."""
        depths = [0]
        for leaf in self.leaves:
            for array in leaf.arrays:
                if (depth := depth_of(array.chunk_size)) is None:
                    raise FormatError(
                        f"{array.name}: its read chunks of {array.chunk_size} cells are not a "
                        "power of four, so they are not square"
                    )
                depths.append(depth - self.levels_above(leaf))
        return max(depths)

    @functools.cached_property
    def pieces(self) -> list[Piece]:
        return self.plan(self.selected, 4**self.chunk_depth)

    def narrowed(self, wanted: Ranges) -> "Visit":
        return replace(self, wanted=wanted)

    def rest(self) -> None:
        """Give back the memory that can be filled again without a request."""
        if sum(len(piece.chunks) for piece in vars(self).get("pieces", ())) > _FEW_CHUNKS:
            del vars(self)["pieces"]
        for name in ("cells", "occupancy"):
            vars(self).pop(name, None)
        for leaf in self.leaves:
            leaf.occupancy.rest()

    def word(self, cell: int, depth: int = 0) -> int:
        """Return the word of a cell's ancestor ``depth`` orders up."""
        if self.is_plain:
            return self.leaves[0].word(cell - self.first, depth)
        return int(morton.from_nested(cell >> 2 * depth, self.order - depth))

    def field_name(self) -> str:
        """Name what is read, for messages."""
        array = self.digest_arrays[0]
        return array.name if self.is_plain else f"{self.name}, {posixpath.basename(array.name)}"

    def plan(self, cells: Ranges, size: int) -> list[Piece]:
        """Return the aligned runs of ``size`` cells where an array may store any of ``cells``."""
        pieces: dict[int, Piece] = {}
        origin, (starts, stops) = self.first, cells.T
        for leaf in self.leaves:
            shift, first, planned = 2 * self.levels_above(leaf), leaf.first_index, []
            own = (cells << shift) - first
            if leaf.length != self.length << shift:
                own = ranges.intersection(own, leaf.everything)
            for array in leaf.arrays:
                step = array.chunk_size
                for number, nbytes in array.stored(own).items():
                    start = origin + ((first + number * step >> shift) - origin) // size * size
                    if (piece := pieces.get(start)) is None:
                        piece = pieces[start] = Piece(self, start, start + size, None, [])
                    piece.chunks.append(PlannedChunk(leaf, array, number, nbytes))
                    piece.nbytes += nbytes
                    planned.append(number * step)
            if planned:
                leaf.check_first_word(min(planned))
            else:
                leaf.confirm()
        ascending = sorted(pieces)
        if len(cells) == 1 and (
            not pieces or (starts[0] <= ascending[0] and ascending[-1] + size <= stops[0])
        ):
            return [pieces[start] for start in ascending]
        firsts = np.array(ascending, np.int64)
        lows, highs = stops.searchsorted(firsts, "right"), starts.searchsorted(firsts + size)
        is_cut = starts.take(lows, mode="clip") > firsts
        is_cut |= (highs - lows != 1) | (stops.take(lows, mode="clip") < firsts + size)
        for start, low, high in np.stack([firsts, lows, highs], axis=1)[is_cut].tolist():
            pieces[start].wanted = cells[low:high].clip(start, start + size)
        return [pieces[start] for start in ascending]


def fetch_chunks(chunks: Sequence[PlannedChunk], gap: int | None = None) -> list[memoryview | None]:
    """Return the bytes of each chunk, or None for an absent one, in as few requests as may be."""
    if not chunks:
        return []
    places: dict[CellArray, list[int]] = {}
    for place, chunk in enumerate(chunks):
        places.setdefault(chunk.array, []).append(place)
    bodies: list[memoryview | None] = [None] * len(chunks)

    def fetch_from(array: CellArray) -> None:
        found = array.fetch([chunks[place].number for place in places[array]], gap)
        for place, body in zip(places[array], found, strict=True):
            bodies[place] = body

    store = chunks[0].leaf.store
    store.overlap(fetch_from, places)
    store.overlap(Leaf.confirm, {chunk.leaf for chunk in chunks if not chunk.leaf.pinned})
    return bodies


def bodies_of(
    chunks: Sequence[PlannedChunk], encoded: Sequence[memoryview | None] | None = None
) -> Bodies:
    """Return the bytes of the stored ones among some chunks, fetching them unless ``encoded``."""
    pairs = zip(chunks, fetch_chunks(chunks) if encoded is None else encoded, strict=True)
    return {(chunk.array, chunk.number): body for chunk, body in pairs if body is not None}


def fetch(pieces: Sequence[Piece], gap: int | None = None) -> list[Piece]:
    """Return copies of some pieces that hold their bytes, but for the very largest.

    Chunks at most ``gap`` bytes apart share a request; by default, as suits the storage.
    """
    due = [piece.encoded is None and piece.nbytes <= LARGEST_PIECE for piece in pieces]
    bodies = iter(fetch_chunks([c for p in itertools.compress(pieces, due) for c in p.chunks], gap))
    return [
        piece.holding(list(itertools.islice(bodies, len(piece.chunks)))) if is_due else piece
        for piece, is_due in zip(pieces, due, strict=True)
    ]


def bundles(
    plans: Iterable[Sequence[Piece]], *, waits: bool, nbytes: int | None = None
) -> Iterator[list[Piece]]:
    """Cut each visit's pieces into those that are best fetched together."""
    limit = nbytes or (_REMOTE_BATCH if waits else _LOCAL_BATCH)
    for pieces in plans:
        bundle: list[Piece] = []
        held = 0
        for piece in pieces:
            bundle.append(piece)
            held += piece.nbytes
            if held >= limit:
                yield bundle
                bundle, held = [], 0
        if bundle:
            yield bundle


def grouped(pieces: Sequence[Piece], limits: Sequence[tuple[int, int]]) -> list[Piece]:
    """Join a visit's pieces in aligned squares, by the first (pieces, bytes) limit that fits."""
    if len(pieces) < 2 or not limits:
        return list(pieces)
    (count, most), joined = limits[0], []
    size = count * (pieces[0].stop - pieces[0].start)
    for _, members in itertools.groupby(pieces, lambda piece: piece.start // size):
        group = list(members)
        if (nbytes := encoded_size(group)) > most or len(group) == 1:
            joined += grouped(group, limits[1:])
            continue
        cells = ranges.merged(*np.concatenate([piece.cells for piece in group]).T)
        chunks = [chunk for piece in group for chunk in piece.chunks]
        joined.append(Piece(group[0].visit, group[0].start, group[-1].stop, cells, chunks, nbytes))
    return joined


def encoded_size(pieces: Iterable[Piece]) -> int:
    return sum(piece.nbytes for piece in pieces)


def fetched(plans: Iterable[Sequence[Piece]], *, waits: bool) -> Iterator[Piece]:
    """Yield each visit's pieces with their bytes; where requests wait, fetching ahead."""
    due = bundles(plans, waits=waits)
    if not waits:
        return itertools.chain.from_iterable(map(fetch, due))
    ahead = pool.ordered(fetch, due, waits=True, cost=encoded_size, budget=FETCH_BUDGET)
    return itertools.chain.from_iterable(ahead)
