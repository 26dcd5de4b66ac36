"""From a piece's bytes to its cells: decoded, sifted by time, and pooled to the scan's order."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError
from leafcube.geo.vertical import Shift
from leafcube.readers.hive.batch import Doubt
from leafcube.readers.hive.fields import DenseArray, RaggedArray
from leafcube.readers.hive.latitude import SPHERICAL
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.period import Period
from leafcube.readers.hive.visit import (
    FETCH_BUDGET,
    Bodies,
    Piece,
    PlannedChunk,
    bodies_of,
    fetch_chunks,
)
from leafcube.tdigest.batch import Digests, Floats, offsets_of
from leafcube.tdigest.folding import fold_dense

_MOST_CENTROIDS, _DELTA = 2**23, 4096
"""A piece that pools more centroids than this is merged as it goes, at a leaf's own accuracy."""


class DenseCells(NamedTuple):
    """The cells of a dense array that do not hold its fill value."""

    cells: Indices
    values: NDArray[Any]
    weights: Floats | None = None
    """What each counts for when they are folded."""


@dataclass(slots=True)
class Contents:
    """What a piece holds, by array. Cells are at the scan's order, and may come more than once."""

    digests: dict[str, list[Digests]] = field(default_factory=dict)
    dense: dict[str, list[DenseCells]] = field(default_factory=dict)
    doubt: dict[str, list[Doubt]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """Roughly what it keeps in memory."""
        digests = itertools.chain.from_iterable(self.digests.values())
        columns = itertools.chain.from_iterable(self.dense.values())
        held = sum(
            (3 if d.times is None else 4) * d.running.nbytes + 3 * np.asarray(d.cells.base).nbytes
            for d in digests
        )
        return held + sum(3 * column.cells.nbytes for column in columns) + 2048

    def add(self, other: "Contents", cells: Ranges | None = None) -> None:
        """Take in another's cells, or those of them that lie in ``cells``."""

        def among(found: Indices) -> Any:
            return slice(None) if cells is None else ranges.overlaps(cells, found, found + 1)

        def picked(batch: Digests) -> Digests:
            if cells is not None and len(cells) == 1:
                return batch.part(*batch.cells.searchsorted(cells[0]))
            return batch if cells is None else batch.picked(among(batch.cells))

        for name, batches in other.digests.items():
            self.digests.setdefault(name, []).extend(filter(None, map(picked, batches)))
        for name, columns in other.dense.items():
            for found, values, weights in columns:
                kept = among(found)
                column = DenseCells(
                    found[kept], values[kept], None if weights is None else weights[kept]
                )
                self.dense.setdefault(name, []).append(column)
        for name, doubts in other.doubt.items():
            for found, weights in doubts:
                kept = among(found)
                self.doubt.setdefault(name, []).append(Doubt(found[kept], weights[kept]))


@dataclass(frozen=True, slots=True)
class PieceDecoder:
    period: Period | None
    as_stored: bool
    """Give the rows as moczarr does: tied means in their stored order, and even for a cell that
    the coverage says was never observed. Otherwise such a cell is an error, since a grid that is
    cut to the coverage would silently lose its weight."""
    weighted_by: Mapping[str, str]
    """The digest field whose totals weigh each dense array that needs them to be folded."""
    keeps_times: bool = False
    shifts: Mapping[str, Shift] = field(default_factory=dict)
    """What takes each array's heights to another vertical datum."""
    latitude: str = SPHERICAL

    def contents(self, piece: Piece, threads: int | None = 1) -> Contents:
        """Decode the wanted cells of a fetched piece."""
        if piece.encoded is not None and len(piece.chunks) == 1:
            (only,), (body,) = piece.chunks, piece.encoded
            return self._chunk(
                piece, only, {} if body is None else {(only.array, only.number): body}
            )
        contents = Contents()
        for chunks, encoded in _portions(piece):
            bodies = bodies_of(chunks, encoded)

            def decode(chunk: PlannedChunk, bodies: Bodies = bodies) -> Contents:
                return self._chunk(piece, chunk, bodies)

            for found in pool.each(decode, chunks, threads=threads):
                contents.add(found)
            if piece.encoded is None:
                for name, batches in contents.digests.items():
                    if sum(len(batch.centroids[0]) for batch in batches) > _MOST_CENTROIDS:
                        contents.digests[name] = [Digests.pooled(batches).compressed(_DELTA)]
        return contents

    def _chunk(self, piece: Piece, chunk: PlannedChunk, bodies: Bodies) -> Contents:
        leaf, array, number, _ = chunk
        contents, body = Contents(), bodies.get((array, number))
        if (name := leaf.names.get(array)) is None or body is None:
            return contents  # times are read with their field
        shift, first = 2 * piece.visit.levels_above(leaf), leaf.first_index
        wanted = None if piece.wanted is None else (piece.wanted << shift) - first
        if isinstance(array, DenseArray):
            cells, values = array.filled([(number, body)], wanted)
            if name in self.shifts and cells.size:
                values = (values + self._shift(name, leaf, cells + first)).astype(values.dtype)
            weights = self._totals(leaf, name, cells, bodies) if name in self.weighted_by else None
            contents.dense[name] = [DenseCells(cells + first >> shift, values, weights)]
            return contents
        assert isinstance(array, RaggedArray)
        if not (digests := array.digests(number, body, wanted, first)):
            return contents
        if not self.as_stored:
            _check_covered(leaf, digests.cells)
        if name in self.shifts:
            means, _ = digests.centroids
            means += np.repeat(self._shift(name, leaf, digests.cells), digests.sizes)
        if self.keeps_times:
            digests.times = leaf.times(array, number, bodies, digests)
        if leaf.needs_sifting and self.period is not None:
            words = digests.times
            kept, straddles = self.period.sift(
                leaf.times(array, number, bodies, digests) if words is None else words
            )
            if straddles.any():
                weights = np.add.reduceat(
                    digests.centroids[1] * straddles, digests.offsets[:-1], dtype=np.float64
                )
                doubt = Doubt(digests.cells[weights > 0] >> shift, weights[weights > 0])
                contents.doubt[name] = [doubt]
            digests = digests.select_rows(kept)
        if digests and len(piece.visit.leaves) > 1 and 8 * len(digests) < array.chunk_size:
            digests = Digests.joined([digests])  # a copy, without the room for a whole chunk
        if digests:
            contents.digests[name] = [
                replace(digests, cells=digests.cells >> shift) if shift else digests
            ]
        return contents

    def _shift(self, name: str, leaf: Leaf, cells: Indices) -> Floats:
        """Return the metres to add to an array's heights at the centres of a leaf's cells."""
        words = morton.from_nested(cells, leaf.cell_order or 0)
        return self.shifts[name](*morton.to_lonlat(words, latitude=self.latitude, threads=1))

    def _totals(self, leaf: Leaf, name: str, cells: Indices, bodies: Bodies) -> Floats:
        totals, array = np.zeros(cells.size), leaf.named.get(self.weighted_by[name])
        if isinstance(array, RaggedArray):
            for number in np.unique(cells // array.chunk_size).tolist():
                if (body := bodies.get((array, number))) is not None:
                    digests = array.digests(number, body, None)
                    totals[np.isin(cells, digests.cells)] = digests.totals[
                        np.isin(digests.cells, cells)
                    ]
        return totals

    def pooled(self, batches: Sequence[Digests]) -> Digests:
        """Return one digest for each cell, sorted by mean and then by weight."""
        if not batches:
            times = np.empty(0, np.uint64) if self.keeps_times else None
            return replace(Digests.from_arrays([]), times=times)
        cells = (
            batches[0].cells if len(batches) == 1 else np.concatenate([b.cells for b in batches])
        )
        if (cells[1:] <= cells[:-1]).any():
            return Digests.pooled(batches)
        whole = batches[0] if len(batches) == 1 else Digests.joined(batches)
        return whole if self.as_stored else whole.with_sorted_ties()


def _portions(piece: Piece) -> Iterator[tuple[list[PlannedChunk], list[memoryview | None]]]:
    """Yield a piece's chunks with their bytes: all at once, unless it is too large to hold."""
    if piece.encoded is not None:
        yield piece.chunks, piece.encoded
        return
    together: dict[tuple[Leaf, int], list[PlannedChunk]] = {}
    for chunk in piece.chunks:
        widest = max(array.chunk_size for array in chunk.leaf.arrays)
        key = chunk.leaf, chunk.number * chunk.array.chunk_size // widest
        together.setdefault(key, []).append(chunk)
    portion: list[PlannedChunk] = []
    held = 0
    for chunks in together.values():
        portion += chunks
        held += sum(chunk.nbytes for chunk in chunks)
        if held >= FETCH_BUDGET:
            yield portion, fetch_chunks(portion)
            portion, held = [], 0
    yield portion, fetch_chunks(portion)


def _check_covered(leaf: Leaf, cells: Indices) -> None:
    if leaf.occupancy.sidecar is not None and not (covered := leaf.occupancy.contains(cells)).all():
        cell = morton.to_decimal(leaf.word(int(cells[covered.argmin()]) - leaf.first_index))
        raise FormatError(
            f"{leaf.name}: cell {cell} has a digest, "
            "but the leaf's coverage says that it was never observed"
        )


def folded(columns: Sequence[DenseCells], method: str | None, fill: Any) -> DenseCells:
    """Return one value for each cell of some columns."""
    cells = np.concatenate([column.cells for column in columns])
    order = np.argsort(cells, kind="stable")
    values = np.concatenate([column.values for column in columns])[order]
    distinct, sizes = np.unique(cells, return_counts=True)
    if distinct.size == cells.size:
        return DenseCells(distinct, values)
    if method is None:
        raise ValueError("a dense variable has values in several windows; choose one with window=")
    known = [column.weights for column in columns if column.weights is not None]
    weights = np.concatenate(known)[order] if known else None
    return DenseCells(distinct, fold_dense(method, values, offsets_of(sizes), fill, weights))
