"""Which committed objects hold a node's cells: leaves, columns or overviews.

A pyramid is a cache. Each of its objects is checked against the stamps below it, and finer data is
read in place of one that is missing or stale.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leafcube import morton
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.formats.hive.pyramid import Fold
from leafcube.formats.hive.stamp import Stamp
from leafcube.readers.hive.catalog import Catalog, Level
from leafcube.readers.hive.commit import Commit, Pointer
from leafcube.readers.hive.period import Overlap, window_span
from leafcube.readers.hive.staleness import (
    Freshness,
    Shard,
    read_stamps,
    shards_below,
    stale_column,
)


class Holding(NamedTuple):
    """One committed object, and the cells that are read from it."""

    commit: Commit
    word: int | None
    """The node that it must cover, unless it is a leaf that was given by its own path."""
    cell_order: int | None = None
    needs_sifting: bool = False
    """It may hold data from outside the selected period."""
    window: str | None = None


@dataclass(frozen=True, slots=True)
class Holdings:
    """All that a scan reads of one node."""

    node: int
    found: list[Holding]
    absences: list[str]
    """Warnings about what should be there and is not, if the caller chose to skip that."""


def level_with(catalog: Catalog, arrays: Sequence[str], coarsest: int = 0) -> Level:
    """Return the coarsest level that has these arrays, and is no coarser than the catalog."""
    if catalog.order == catalog.manifest.cell_order or (pyramid := catalog.pyramid) is None:
        return catalog.leaf_level
    if not all(pyramid.fields.get(name, Fold()).method for name in arrays):
        return catalog.leaf_level
    order = min(max(catalog.order, coarsest), catalog.manifest.cell_order)
    return [level for level in catalog.levels if level.cell_order >= order][-1]


def _source_of(catalog: Catalog, level: Level) -> Level:
    """Return what an overview level is made from."""
    shard_order = catalog.manifest.shard_order
    if catalog.pyramid and catalog.pyramid.revision >= 2 and level.cell_order >= shard_order:
        return Level(level.cell_order, shard_order, "column")
    return [finer for finer in catalog.levels if finer.node_order > level.node_order][-1]


class _Search:
    """Looks for the coarsest sound objects that hold some arrays."""

    def __init__(self, catalog: Catalog, arrays: Sequence[str]) -> None:
        self._catalog, self._arrays = catalog, arrays
        self._freshness = Freshness(catalog)
        self.absences: list[str] = []

    def _has_arrays(self, stamp: Stamp) -> bool:
        fields = stamp.derivation.get("fields")
        return not isinstance(fields, dict) or all(name in fields for name in self._arrays)

    def _holding(self, commit: Commit, word: int, order: int, window: str | None) -> list[Holding]:
        period, overlap = self._catalog.period, Overlap.ALL
        if period is not None and commit.stamp is not None:
            overlap = period.overlap(
                window_span(self._catalog.manifest, window) if window else None
            )
            overlap = period.overlap_of_stamp(commit.stamp) if overlap is Overlap.SOME else overlap
        return [Holding(commit, word, order, overlap is Overlap.SOME, window)] if overlap else []

    def _derived(
        self, pointer: Pointer, word: int, order: int, window: str | None
    ) -> list[Holding] | None:
        """Return a column or an overview, unless the period cuts through it.

        Its centroids are merged across times, so only leaves can tell which points count.
        """
        found = self._holding(Commit(pointer), word, order, window)
        return None if any(holding.needs_sifting for holding in found) else found

    def in_shard(self, shard: Shard, order: int) -> list[Holding]:
        """Return the shard's column if it is sound and has cells of ``order``, or else its leaf."""
        cell_order = self._catalog.manifest.cell_order
        if order < cell_order and (column := shard.column_stamp) is not None:
            groups = column.derivation.get("groups")
            held = [
                k for k in range(order, cell_order) if isinstance(groups, dict) and str(k) in groups
            ]
            if held and self._has_arrays(column) and not stale_column(column, shard.leaf_stamp):
                found = self._derived(shard.column, shard.word, held[0], shard.window)
                if found is not None:
                    return found
        if shard.leaf_stamp is None:
            return []
        if (commit := Commit(shard.leaf)).stamp is None:
            self.absences += filter(None, [commit.absence])
            return []
        return self._holding(commit, shard.word, cell_order, shard.window)

    def _overview(
        self, level: Level, word: int, label: str | None, below: Sequence[Shard]
    ) -> list[Holding] | None:
        pointer = self._freshness.overview(name := str(morton.to_decimal(word)), label)
        stamp = pointer.stamp_as("overview")
        if stamp is None or not self._has_arrays(stamp):
            return None
        if stamp.derivation.get("cell_order", level.cell_order) != level.cell_order:
            return None
        found = self._derived(pointer, word, level.cell_order, label)
        return None if found is None or self._freshness.fault(stamp, name, label, below) else found

    def under(self, level: Level, below: Sequence[Shard], *, all_time: bool) -> list[Holding]:
        """Return what holds the cells of some shards, at ``level`` or as near it as can be."""
        catalog, overlap = self._catalog, self._catalog.store.overlap
        if level.role != "overview":
            found = overlap(lambda shard: self.in_shard(shard, level.cell_order), below)
            return [holding for some in found for holding in some]
        words = morton.ancestor(np.array([s.word for s in below], np.uint64), level.node_order)
        groups: dict[tuple[int, str | None], list[Shard]] = {}
        for word, shard in zip(words.tolist(), below, strict=True):
            groups.setdefault((word, ALL_TIME if all_time else shard.window), []).append(shard)

        def in_node(key: tuple[int, str | None]) -> list[Holding]:
            if (found := self._overview(level, *key, groups[key])) is not None:
                return found
            return self.under(
                level if all_time else _source_of(catalog, level), groups[key], all_time=False
            )

        return [holding for some in overlap(in_node, groups) for holding in some]


def leaves_under(catalog: Catalog, holding: Holding) -> list[Holding]:
    """Return the leaves that a column or an overview stands for."""
    assert holding.word is not None
    node, order = morton.to_nested(holding.word)
    if holding.window not in (None, ALL_TIME):
        catalog = catalog.changed(window=holding.window)
    return find_holdings(catalog, catalog.leaf_level, node, order, ()).found


def find_holdings(
    catalog: Catalog, level: Level, node: int, node_order: int, arrays: Sequence[str]
) -> Holdings:
    """Return what holds ``arrays`` under a node of ``level``, or under a coarser one."""
    if catalog.period is not None and catalog.manifest.schedule is None and catalog.root.own_format:
        level = catalog.leaf_level  # its stamps have no times, so no column is known to fit
    by_shard = shards_below(catalog, node, node_order)
    below = [shard for own in by_shard.values() for shard in own]
    # Our own overviews are checked against the leaves alone.
    columns = level.role == "column" or (level.role == "overview" and not catalog.root.own_format)
    read_stamps(catalog.store, below, columns=columns)
    search = _Search(catalog, arrays)

    def absences(name: str) -> list[str]:
        return catalog.absences(name, {shard.window: shard.leaf for shard in by_shard[name]})

    doubtful = [
        name for name, own in by_shard.items() if not (own and all(s.leaf_stamp for s in own))
    ]
    lost = dict(zip(doubtful, catalog.store.overlap(absences, doubtful), strict=True))
    search.absences += itertools.chain.from_iterable(lost.values())
    below = [shard for shard in below if shard.leaf_stamp or not lost[shard.name]]
    # A window that a shard never had is no part of any overview.
    if catalog.manifest.schedule is not None:
        below = [s for s in below if s.leaf_stamp or (level.role != "leaf" and s.column_stamp)]
    pooled = catalog.window == ALL_TIME and catalog.period is None
    all_time = pooled and catalog.pyramid is not None and catalog.pyramid.all_time
    found = search.under(level, below, all_time=all_time)
    catalog.refuse_missing(search.absences)
    return Holdings(node, found, [f"{absence}; it is left out" for absence in search.absences])
