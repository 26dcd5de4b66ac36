"""Which committed objects hold a node's cells: leaves, columns or overviews.

A pyramid is a cache. Each object of it is held against the stamps below it, and one that is
missing or stale gives way to finer data.
"""

import datetime
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leafcube import cells as ranges
from leafcube import morton
from leafcube.formats.hive import derived
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.formats.hive.stamp import STAMP_KEY, Stamp
from leafcube.readers.hive.catalog import Catalog, Level
from leafcube.readers.hive.commit import Commit, Pointer
from leafcube.readers.hive.period import Overlap, window_span
from leafcube.store import Store


class Holding(NamedTuple):
    """One committed object, and the cells that are read from it."""

    commit: Commit
    word: int | None
    """The node that it must cover, unless it is a leaf that was given by its own path."""
    cell_order: int | None = None
    needs_sifting: bool = False
    """It may hold data from outside the selected period."""


@dataclass(frozen=True, slots=True)
class Holdings:
    """All that a scan reads of one node."""

    node: int
    found: list[Holding]
    absences: list[str]
    """What should be there, according to the store itself, and is not."""


def _written(stamp: Stamp) -> datetime.datetime:
    return derived.moment(stamp.record.get("written_at"))


def stale_column(column: Stamp, leaf: Stamp | None) -> str | None:
    """Say why a column no longer stands for its leaf, if it does not."""
    attributes = {"role": column.role, STAMP_KEY: column.record}
    if leaf is None or derived.is_fresh(attributes, [{STAMP_KEY: leaf.record}]):
        return None
    return "its leaf has changed since it was made"


class Shard:
    """The stamps of one shard's leaf and column in one window, each read when first needed."""

    def __init__(self, catalog: Catalog, word: int, name: str, window: str | None) -> None:
        self.word, self.window, self._catalog, self._name = word, window, catalog, name

    @functools.cached_property
    def leaf(self) -> Pointer:
        path = self._catalog.manifest.leaf_path(self._name, self.window)
        return Pointer(self._catalog.store.child(path))

    @functools.cached_property
    def column(self) -> Pointer:
        return Pointer(self._catalog.derived(self._name, self.window, "column"))

    @property
    def leaf_stamp(self) -> Stamp | None:
        return self.leaf.stamp_as(None)

    @property
    def column_stamp(self) -> Stamp | None:
        pyramid = self._catalog.pyramid
        return self.column.stamp_as("column") if pyramid and pyramid.revision >= 2 else None


def stale_overview(overview: Stamp, below: Sequence[Shard]) -> str | None:
    """Say why an overview no longer stands for the leaves below it, if it does not."""
    sources: list[Stamp] = []
    for shard in below:
        column, leaf = shard.column_stamp, shard.leaf_stamp
        if column is not None and stale_column(column, leaf):
            return f"the column {shard.column.root.name} is stale"
        sources += filter(None, [column or leaf])
    if not sources:
        return None
    generation = overview.derivation.get("generation")
    generation = generation if isinstance(generation, dict) else {}
    if generation.get("n_leaves", len(sources)) != len(sources):
        return f"it was made of {generation['n_leaves']!r} leaves, and there are {len(sources)}"
    newest = derived.moment(generation.get("max_leaf_timestamp", overview.record.get("written_at")))
    if max(map(_written, sources)) > newest:
        return "a leaf or a column below it is newer than any that it was made of"
    counts = [stamp.record.get("granule_count") for stamp in (overview, *sources)]
    whole = [count for count in counts if isinstance(count, int)]
    if whole == counts and whole[0] != sum(whole[1:]):
        return "its granule_count is not the sum of its leaves'"
    return None


def shards_below(catalog: Catalog, node: int, order: int) -> list[list[Shard]]:
    """Return each shard that may lie under a node, in each chosen window that it may have."""
    shards, shard_order = catalog.shards_under(node, order).tolist(), catalog.manifest.shard_order
    named = [ranges.word_and_id(shard, shard_order) for shard in shards]
    windows = catalog.store.overlap(lambda shard: catalog.windows_of(shard[1]), named)
    return [
        [Shard(catalog, word, name, window) for window in own]
        for (word, name), own in zip(named, windows, strict=True)
    ]


def _read_stamps(store: Store, shards: Sequence[Shard], *, columns: bool) -> None:
    names = ("leaf_stamp", "column_stamp") if columns else ("leaf_stamp",)
    store.overlap(lambda job: getattr(*job), [(shard, name) for shard in shards for name in names])


class _Search:
    """Looks for the coarsest sound objects that hold some arrays."""

    def __init__(self, catalog: Catalog, arrays: Sequence[str]) -> None:
        self._catalog, self._arrays = catalog, arrays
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
        return [Holding(commit, word, order, overlap is Overlap.SOME)] if overlap else []

    def in_shard(self, shard: Shard, order: int) -> list[Holding]:
        """Return the shard's column if it is sound and has cells of ``order``, or else its leaf."""
        cell_order = self._catalog.manifest.cell_order
        if order < cell_order and (column := shard.column_stamp) is not None:
            groups = column.derivation.get("groups")
            held = [
                k for k in range(order, cell_order) if isinstance(groups, dict) and str(k) in groups
            ]
            if held and self._has_arrays(column) and not stale_column(column, shard.leaf_stamp):
                return self._holding(Commit(shard.column), shard.word, held[0], shard.window)
        if shard.leaf_stamp is None:
            return []
        if (commit := Commit(shard.leaf)).stamp is None:
            self.absences += filter(None, [commit.absence])
            return []
        return self._holding(commit, shard.word, cell_order, shard.window)

    def _overview(
        self, level: Level, word: int, label: str | None, below: Sequence[Shard]
    ) -> list[Holding] | None:
        catalog = self._catalog
        pointer = Pointer(catalog.derived(str(morton.to_decimal(word)), label, "overview"))
        stamp = pointer.stamp_as("overview")
        if stamp is None or not self._has_arrays(stamp) or stale_overview(stamp, below):
            return None
        if stamp.derivation.get("cell_order", level.cell_order) != level.cell_order:
            return None
        return self._holding(Commit(pointer), word, level.cell_order, label)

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
                level if all_time else catalog.below(level), groups[key], all_time=False
            )

        return [holding for some in overlap(in_node, groups) for holding in some]


def find_holdings(
    catalog: Catalog, level: Level, node: int, node_order: int, arrays: Sequence[str]
) -> Holdings:
    """Return what holds ``arrays`` under a node of ``level``, or under a coarser one."""
    by_shard = shards_below(catalog, node, node_order)
    below = [shard for own in by_shard for shard in own]
    _read_stamps(catalog.store, below, columns=level.role != "leaf")
    search = _Search(catalog, arrays)
    if catalog.listed is not None and catalog.has_every_window:
        search.absences += [
            own[0].leaf.listed_absence()
            for own in by_shard
            if own and all(shard.leaf.content is None for shard in own)
        ]
    elif catalog.root.own_format >= 2:
        absent = [shard.leaf for shard in below if shard.leaf.content is None]
        search.absences += filter(None, catalog.store.overlap(Pointer.orphaned_versions, absent))
    # A window that a shard never had is no part of any overview.
    if catalog.manifest.schedule is not None:
        below = [s for s in below if s.leaf_stamp or (level.role != "leaf" and s.column_stamp)]
    pooled = catalog.window == ALL_TIME and catalog.period is None
    all_time = pooled and catalog.pyramid is not None and catalog.pyramid.all_time
    return Holdings(node, search.under(level, below, all_time=all_time), search.absences)


def stale_objects(catalog: Catalog) -> Iterator[tuple[str, str]]:
    """Yield the name of each stale column and overview, in any window, and the reason."""
    overviews = [level for level in catalog.levels if level.role == "overview"]
    if len(catalog.levels) == 1:
        return
    catalog = catalog.changed(window=catalog.manifest.schedule and ALL_TIME, period=None)
    top = min(level.node_order for level in catalog.levels)
    for node in catalog.nodes(catalog.everything, top).tolist():
        below = [shard for own in shards_below(catalog, node, top) for shard in own]
        _read_stamps(catalog.store, below, columns=True)
        for shard in below:
            if shard.column_stamp and (why := stale_column(shard.column_stamp, shard.leaf_stamp)):
                yield shard.column.root.name, why
        for level in overviews:
            yield from _stale_overviews(catalog, level, below)


def _stale_overviews(
    catalog: Catalog, level: Level, below: Sequence[Shard]
) -> Iterator[tuple[str, str]]:
    words = morton.ancestor(np.array([shard.word for shard in below], np.uint64), level.node_order)
    groups: dict[tuple[str, str | None], list[Shard]] = {}
    for name, shard in zip(morton.to_decimal(words).tolist(), below, strict=True):
        for label in {shard.window, shard.window and ALL_TIME}:
            groups.setdefault((name, label), []).append(shard)
    pointers = catalog.store.overlap(lambda key: Pointer(catalog.derived(*key, "overview")), groups)
    for pointer, shards in zip(pointers, groups.values(), strict=True):
        if (stamp := pointer.stamp_as("overview")) and (why := stale_overview(stamp, shards)):
            yield pointer.root.name, why
