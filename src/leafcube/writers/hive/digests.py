"""One field of one leaf: its new points, with or without those that it had."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube.formats import compression
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.tdigest import folding
from leafcube.tdigest.batch import offsets_of
from leafcube.tdigest.folding import Runs
from leafcube.writers.cell_arrays import ArrayBuilder, ArrayFormat, Chunk, EncodedArray
from leafcube.writers.hive.points import CellPoints, Counts, boundaries, nested
from leafcube.writers.hive.root import Field
from leafcube.writers.hive.staging import Incoming
from leafcube.writers.hive.stored import StoredArray

_STORED_BYTES_A_POINT = 4
_CELLS_WORTH_A_POINT = 16
_POINTS_IN_HAND = 2**22


class Tally(NamedTuple):
    """What some of a leaf's cells, by their ranks, add to ``count``."""

    ranks: Counts
    counts: Counts

    @classmethod
    def joined(cls, parts: Sequence["Tally"]) -> Self:
        empty = np.empty(0, np.int64)
        return cls(*(np.concatenate([empty, *(part[i] for part in parts)]) for i in (0, 1)))

    @classmethod
    def of(cls, runs: Runs, field: Field) -> Self:
        """Count a digest's total weight if that is a count, and else its centroids."""
        is_weight = field.weight_kind == "counts" and runs.cells.size
        return cls(
            runs.cells, runs.totals().astype(np.int64) if is_weight else np.diff(runs.offsets)
        )

    @classmethod
    def decoded(cls, data: bytes, orders: Orders) -> Self:
        raw = compression.decompress("zstd", data, 16 * orders.leaf_cells)
        steps, counts = np.frombuffer(raw, "<i8").reshape(2, -1)
        return cls(steps.cumsum(), counts)

    def encoded(self) -> bytes:
        both = np.stack([np.diff(self.ranks, prepend=0), self.counts]).astype("<i8")
        return compression.compress("zstd", both.tobytes())

    def summed(self) -> "Tally":
        """Return each cell once, ascending."""
        order = np.argsort(self.ranks, kind="stable")
        starts = boundaries(self.ranks[order])[:-1]
        return Tally(self.ranks[order[starts]], np.add.reduceat(self.counts[order], starts))


def _picked(runs: Runs, chosen: NDArray[np.bool_]) -> Runs:
    sizes = np.diff(runs.offsets)
    rows = np.repeat(chosen, sizes)
    times = None if runs.times is None else runs.times[rows]
    pairs = runs.pairs.compress(rows, axis=0)
    return Runs(runs.cells[chosen], offsets_of(sizes[chosen]), pairs, None, times)


def _pooled(runs: Runs) -> Runs:
    """Make one run of those that share a cell."""
    edges = boundaries(runs.cells)
    return dataclasses.replace(runs, cells=runs.cells[edges[:-1]], offsets=runs.offsets[edges])


def stored_runs(arrays: Sequence[StoredArray], slots: Sequence[int]) -> Runs:
    """Return one or more chunks of a field's digests and times, by the cells' ranks in the leaf."""
    parts, chunk_cells = [], arrays[0].form.chunk_cells
    for slot in slots:
        rows, sizes = arrays[0].rows(slot)
        times = arrays[1].rows(slot)[0] if len(arrays) > 1 else None
        ranks, pairs = np.flatnonzero(sizes), rows.view("<f4").reshape(-1, 2)
        parts.append(Runs(ranks + slot * chunk_cells, offsets_of(sizes[ranks]), pairs, None, times))
    return Runs.joined(parts)


@dataclass(frozen=True, slots=True)
class FieldWrite:
    """The work of encoding one field of one leaf."""

    field: Field
    formats: dict[str, ArrayFormat]
    orders: Orders
    delta: float
    incoming: Incoming
    earlier: Sequence[StoredArray]
    """The arrays to add to, or none."""

    def _runs(self, points: CellPoints) -> Runs:
        offsets = boundaries(points.words)
        ranks = nested(points.words[offsets[:-1]], self.orders.cell) % self.orders.leaf_cells
        return Runs(ranks, offsets, points.pairs, None, points.times)

    def _built(self, new: Runs, old: Runs | None) -> Runs:
        """Cells that get no point keep their digests as they are."""
        if not new.cells.size:
            return new if old is None else old
        if old is None:
            return folding.build(new, self.delta)
        touched = np.isin(old.cells, new.cells, assume_unique=True)
        built = folding.build(_pooled(Runs.joined([_picked(old, touched), new])), self.delta)
        return Runs.joined([_picked(old, ~touched), built])

    def _encode(self, slots: range) -> tuple[list[tuple[int, list[Chunk]]], Tally, Tally]:
        """Return these chunks of each array, and the field's tally before and after."""
        orders, bodies = self.orders, self.earlier[0].bodies if self.earlier else {}
        had = [slot for slot in slots if slot in bodies]
        old, points = stored_runs(self.earlier, had) if had else None, self.incoming.read(slots)
        before = Tally.joined([] if old is None else [Tally.of(old, self.field)])
        new = self._runs(points)
        if points.counts is None:
            runs = self._built(new, old)
            after = Tally.of(runs, self.field)
        else:
            after = Tally(
                new.cells, np.maximum(np.add.reduceat(points.counts, new.offsets[:-1]), 1)
            )
            runs = self._built(self._runs(points[points.pairs[:, 1] > 0]), old)
        columns: list[NDArray[Any]] = [runs.pairs.astype(np.float32, copy=False)]
        columns += [] if runs.times is None else [runs.times]
        chunks, sizes = [], np.diff(runs.offsets)
        for slot in slots:
            is_touched = bool(self.incoming.sizes[slot])
            if not is_touched and slot not in bodies:
                continue
            first = slot * orders.chunk_cells
            start, stop = runs.cells.searchsorted((first, first + orders.chunk_cells))
            in_cells = np.zeros(orders.chunk_cells, np.int64)
            in_cells[runs.cells[start:stop] - first] = sizes[start:stop]
            rows = slice(runs.offsets[start], runs.offsets[stop])
            kept = [None] * len(columns) if is_touched else [a.bodies[slot] for a in self.earlier]
            each = zip(self.formats.values(), columns, kept, strict=True)
            chunks.append((slot, [form.ragged(c[rows], in_cells, body) for form, c, body in each]))
        return chunks, before, after

    def run(self, threads: int) -> tuple[dict[str, EncodedArray], Tally, Tally]:
        """Return the arrays, and the `Tally` of the earlier digests and of the result.

        If the points bring their own counts, the second tally is of those alone.
        """
        load = self.incoming.sizes.copy()
        for slot, body in self.earlier[0].bodies.items() if self.earlier else ():
            load[slot] += 1 + len(body) // _STORED_BYTES_A_POINT
        load[load > 0] += self.orders.chunk_cells // _CELLS_WORTH_A_POINT
        builders = [ArrayBuilder(form) for form in self.formats.values()]
        tallies = []
        for chunks, *both in pool.ordered(
            self._encode,
            self.incoming.groups(load),
            threads=threads,
            cost=lambda slots: int(load[slots.start : slots.stop].sum()),
            budget=_POINTS_IN_HAND,
        ):
            tallies.append(both)
            for slot, of_arrays in chunks:
                for builder, chunk in zip(builders, of_arrays, strict=True):
                    builder.add(slot, chunk)
        arrays = {name: b.finish() for name, b in zip(self.formats, builders, strict=True)}
        before, after = (Tally.joined(parts) for parts in zip(*tallies, strict=True))
        return arrays, before, after


def stored_tally(arrays: Sequence[StoredArray], field: Field) -> Iterator[Tally]:
    """Yield what each chunk of a stored field adds to ``count``."""
    for slot in arrays[0].bodies:
        yield Tally.of(stored_runs(arrays[:1], [slot]), field)
