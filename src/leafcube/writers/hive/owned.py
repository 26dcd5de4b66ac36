"""Digests that know which source each centroid came from: adding points, and taking them out."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.cells import Ranges
from leafcube.formats.hive import time_words
from leafcube.formats.hive.owners import MIXED, NO_RECEIPTS, RECEIPT, Receipts
from leafcube.formats.hive.sources import UNNAMED, Entry
from leafcube.tdigest import folding, sorting
from leafcube.tdigest.batch import offsets_of
from leafcube.tdigest.folding import Runs
from leafcube.writers.hive.points import Counts, Words, boundaries

Mask = NDArray[np.bool_]

_EDGE = 2_000_000
"""In ns: a subset of a granule may hold only a part of the pulses this near to its ends."""


class InseparableError(Exception):
    """Points of the entry ``args[0]`` were merged with others, and cannot be told from them."""


class Rows(NamedTuple):
    """Centroids or points, ascending by their cells' ranks in the leaf."""

    cells: Counts
    owners: Counts
    pairs: NDArray[np.floating[Any]]
    times: Words | None

    def at(self, chosen: NDArray[Any]) -> "Rows":
        """Return the rows that a mask or indices pick."""
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        picked: list[Any] = [None if c is None else c.take(rows, axis=0) for c in self]
        return Rows(*picked)

    @classmethod
    def of(cls, runs: Runs) -> Self:
        cells = np.repeat(runs.cells, np.diff(runs.offsets))
        return cls(cells, owners_of(runs), runs.pairs, runs.times)

    def runs(self, offsets: Counts | None = None) -> Runs:
        offsets = boundaries(self.cells) if offsets is None else offsets
        owners = self.owners.view(np.uint64)
        return Runs(self.cells[offsets[:-1]], offsets, self.pairs, owners, self.times)

    @property
    def instants(self) -> Counts:
        """Each row's internal time, or 0."""
        if self.times is None:
            return np.zeros(self.cells.size, np.int64)
        return time_words.bounds(self.times)[0].view(np.int64)

    def keys(self) -> Counts:
        """Return what tells each photon from the others of its beam and cell. It is never 0."""
        bits = np.ascontiguousarray(self.pairs, np.float32).view(np.int64).ravel()
        return hashed(bits, self.instants) | 1


class Owned(NamedTuple):
    """Some chunks of a field."""

    runs: Runs
    """Their ``locations`` are the centroids' owners."""
    receipts: Receipts = NO_RECEIPTS


def owners_of(runs: Runs) -> Counts:
    assert runs.locations is not None
    return runs.locations.view(np.int64)


def hashed(*columns: Counts) -> Counts:
    """Return one well-mixed word for each row of some columns."""
    word = np.zeros(columns[0].size, np.uint64)
    for column in columns:
        word = (word ^ column.view(np.uint64)) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ word >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
        word ^= word >> np.uint64(32)
    return word.view(np.int64)


def tagged(cells: Counts, owners: Counts) -> Counts:
    """Return one number for each pair of a cell and an owner."""
    return cells << 32 | owners


def _edges_passed(spans: Ranges, instants: Counts) -> Counts:
    return np.asarray(spans.ravel().searchsorted(instants, "right"), np.int64)


def within(spans: Ranges, instants: Counts) -> Mask:
    return (_edges_passed(spans, instants) & 1).astype(bool)


def receipts_for(
    rows: Rows, keys: Counts, points: Counts, counts: Counts | None = None
) -> Receipts:
    """Return a receipt for each run of rows that have one cell, owner and key."""
    starts = boundaries(hashed(rows.cells, rows.owners, keys))[:-1]
    receipts = np.zeros(starts.size, RECEIPT)
    if starts.size:
        instants = rows.instants
        receipts["cell"], receipts["owner"] = rows.cells[starts], rows.owners[starts]
        receipts["key"], receipts["points"] = keys[starts], np.add.reduceat(points, starts)
        receipts["first"] = np.minimum.reduceat(instants, starts)
        receipts["last"] = np.maximum.reduceat(instants, starts)
        receipts["count"] = 0 if counts is None else np.add.reduceat(counts, starts)
    return receipts


def _picked(runs: Runs, chosen: Mask) -> Runs:
    if chosen.all():
        return runs
    sizes = np.diff(runs.offsets)
    rows = np.flatnonzero(np.repeat(chosen, sizes))
    columns = runs.pairs, runs.locations, runs.times
    picked: list[Any] = [None if c is None else c.take(rows, axis=0) for c in columns]
    return Runs(runs.cells[chosen], offsets_of(sizes[chosen]), *picked)


def _joined(*parts: Runs) -> Runs:
    """Return one run for each cell of ``parts``, in their order and so not sorted."""
    filled = [part for part in parts if part.cells.size] or [parts[0]]
    runs = filled[0] if len(filled) == 1 else Runs.joined(filled)
    edges = boundaries(runs.cells)
    return dataclasses.replace(runs, cells=runs.cells[edges[:-1]], offsets=runs.offsets[edges])


def _built(runs: Runs, delta: float) -> tuple[Runs, Mask]:
    """Return a digest of each run, and whether it merged any points."""
    owners, starts = owners_of(runs), runs.offsets[:-1]
    if not owners.size:
        return runs, np.zeros(0, bool)
    if owners.min() == owners.max():
        built = folding.build(dataclasses.replace(runs, locations=None), delta)
        built = dataclasses.replace(built, locations=owners[: len(built.pairs)].view(np.uint64))
        return built, np.diff(built.offsets) < np.diff(runs.offsets)
    built = folding.build(runs, delta)
    sizes, least = np.diff(built.offsets), np.minimum.reduceat(owners, starts)
    is_merged = (sizes < np.diff(runs.offsets)) | (least == MIXED)
    if is_merged.any():
        sole = np.where(least == np.maximum.reduceat(owners, starts), least, MIXED)
        owners_of(built)[np.repeat(is_merged, sizes)] = np.repeat(sole[is_merged], sizes[is_merged])
    return built, is_merged


def _built_apart(runs: Runs, growing: Collection[int], delta: float) -> tuple[Runs, Counts]:
    """Digest each owner's points in a cell on their own. Also return where any were merged."""
    rows = Rows.of(runs)
    tags = tagged(rows.cells, rows.owners)
    order = np.argsort(tags, kind="stable")
    each = rows.at(order).runs(boundaries(tags[order]))
    grows = np.isin(owners_of(each)[each.offsets[:-1]], list(growing))
    built, is_merged = _built(_picked(each, grows), delta)
    both = _joined(_picked(each, ~grows), built)
    pairs = np.ascontiguousarray(both.pairs, np.float32)
    words = pairs.view(np.uint64).ravel()
    items = sorting.sorted_items(words, both.offsets, sorting.NO_WORDS, sorting.NO_WORDS)
    ordered = Rows.of(both)._replace(pairs=pairs).at(items.astype(np.uint32))
    return ordered.runs(both.offsets), built.cells[is_merged]


def _receipts_of_merged(
    before: Runs, mixed: Counts, known: Receipts, entries: Mapping[int, Entry]
) -> Receipts:
    """Account for the points in cells that were just merged, of which some are now ``mixed``."""
    rows = Rows.of(before)
    tags = tagged(rows.cells, rows.owners)
    named = [number for number, entry in entries.items() if entry.name != UNNAMED]
    wanted = np.isin(rows.owners, named) | np.isin(rows.cells, mixed) & (rows.owners != MIXED)
    wanted &= ~np.isin(tags, tagged(known["cell"], known["owner"]))
    rows = rows.at(np.flatnonzero(wanted)[np.argsort(tags[wanted], kind="stable")])
    is_edge, instants = np.zeros(rows.cells.size, bool), rows.instants
    for number in np.unique(rows.owners).tolist():
        if (spans := entries[number].spans).size:
            own = (rows.owners == number) & (instants != 0)
            earlier, later = (_edges_passed(spans, instants[own] + d) for d in (-_EDGE, _EDGE))
            is_edge[own] = earlier != later
    edge, inner = rows.at(is_edge), rows.at(~is_edge)
    ones = np.ones(rows.cells.size, np.int64)
    return np.concatenate(
        [
            receipts_for(edge, edge.keys(), ones[is_edge]),
            receipts_for(inner, 0 * ones[~is_edge], ones[~is_edge]),
        ]
    )


def with_points(
    old: Owned, new: Owned, entries: Mapping[int, Entry], growing: Collection[int], delta: float
) -> Owned:
    """Add the unsorted points of the ``growing`` entries. Other cells stay as they are.

    Points of different sources are merged only in a cell that has ``delta`` of them or more.
    """
    receipts = np.concatenate([old.receipts, new.receipts])
    if not new.runs.cells.size:
        return Owned(old.runs, receipts)
    touched = np.isin(old.runs.cells, new.runs.cells, assume_unique=True)
    pooled = _joined(_picked(old.runs, touched), new.runs)
    parts, merged, together = [_picked(old.runs, ~touched)], [], pooled
    if len(entries) > 1 and (pooled.pairs[:, 1] != 1).any():  # else so few never merge
        owners, starts = owners_of(pooled), pooled.offsets[:-1]
        least, greatest = np.minimum.reduceat(owners, starts), np.maximum.reduceat(owners, starts)
        is_apart = (least != MIXED) & (least != greatest) & (np.diff(pooled.offsets) < delta)
        if is_apart.any():
            apart, cells = _built_apart(_picked(pooled, is_apart), growing, delta)
            parts, merged, together = [*parts, apart], [cells], _picked(pooled, ~is_apart)
    built, is_merged = _built(together, delta)
    cells = np.concatenate([*merged, built.cells[is_merged]])
    if cells.size and (len(entries) > 1 or any(e.name != UNNAMED for e in entries.values())):
        before = _picked(pooled, np.isin(pooled.cells, cells))
        mixed = built.cells[owners_of(built)[built.offsets[:-1]] == MIXED]
        receipts = np.concatenate([receipts, _receipts_of_merged(before, mixed, receipts, entries)])
    return Owned(_joined(*parts, built), receipts)


Selection = tuple[Ranges | None, Callable[[Counts], Mask] | None]
"""Times, and a test of cells. None is all."""


def without(
    old: Owned, dropped: Collection[int], cuts: Mapping[int, Sequence[Selection]]
) -> tuple[Owned, Counts]:
    """Take out whole entries and parts of others. Also return the cells that lost anything."""
    rows, receipts = Rows.of(old.runs), old.receipts
    goes, is_spent = np.isin(rows.owners, list(dropped)), np.isin(receipts["owner"], list(dropped))
    for number, selections in cuts.items():
        at, among = (
            np.flatnonzero(rows.owners == number),
            np.flatnonzero(receipts["owner"] == number),
        )
        points, records = rows.at(at), receipts[among]
        for spans, holds in selections if at.size or among.size else ():
            hit, spent = np.ones(at.size, bool), np.ones(among.size, bool)
            if holds is not None:
                hit, spent = holds(points.cells), holds(records["cell"])
            if spans is not None:
                first, last = (_edges_passed(spans, records[end]) for end in ("first", "last"))
                if (spent & (first != last)).any():
                    raise InseparableError(number)
                hit, spent = hit & within(spans, points.instants), spent & (first & 1 == 1)
            goes[at] |= hit
            is_spent[among] |= spent
    if receipts.size:
        # Merged centroids go with all of their receipts, or stay with all of them.
        is_mixed = np.isin(receipts["cell"], rows.cells[rows.owners == MIXED])
        groups = tagged(receipts["cell"], np.where(is_mixed, MIXED, receipts["owner"]))
        if (is_split := is_spent & np.isin(groups, groups[~is_spent])).any():
            raise InseparableError(int(receipts["owner"][is_split][0]))
        tags = tagged(rows.cells, rows.owners)
        goes = goes & ~np.isin(tags, groups) | np.isin(tags, groups[is_spent])
    cells = np.concatenate([rows.cells[goes], receipts["cell"][is_spent]])
    return Owned(rows.at(~goes).runs(), receipts[~is_spent]), cells
