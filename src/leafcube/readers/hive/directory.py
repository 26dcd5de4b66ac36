"""Where a hive's leaves may be: from its root coverage, or else by listing folders."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from leafcube import cells as ranges
from leafcube import morton
from leafcube.cells import Indices, Ranges
from leafcube.errors import NoListingError
from leafcube.formats.hive.manifest import Manifest
from leafcube.formats.hive.pyramid import column_name, overview_name
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, coverage_record, listed_shards
from leafcube.readers.hive.area import Selection, select
from leafcube.readers.hive.latitude import SPHERICAL
from leafcube.readers.hive.period import window_labels
from leafcube.readers.hive.root import RootDocuments
from leafcube.store import Store

BATCH = 4096
MOST_TO_SURVEY = 256
"""A description looks at no more shards than this, so that it stays quick in any hive."""
_STATISTICS = re.compile(r"stats_(.+)\.json")


@dataclass(frozen=True, slots=True)
class HiveLeaf:
    """One leaf of a hive, as `Hive.leaves` lists it."""

    id: str
    """The decimal morton id of its shard."""
    word: int = field(repr=False)
    """The same as a packed word."""
    path: str
    """Its key below the hive's root."""
    _root: Store = field(repr=False, compare=False)
    window: str | None = field(default=None, repr=False)
    """The label of its time window, if the hive has windows."""

    @property
    def store(self) -> Store:
        """What `read_tensors`, `read_ragged` and the other readers of one leaf take."""
        return self._root.child(self.path)


def nested_indices(ids: list[str]) -> Indices:
    indices: Indices = morton.to_nested(morton.from_decimal(np.array(ids, str)))[0]
    return indices.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Directory:
    """The shards and windows of a whole hive. Every selection of the hive shares one."""

    store: Store
    manifest: Manifest
    root: RootDocuments
    listed: Ranges | None
    """The shards in the root coverage, or None to find leaves by listing folders."""

    @functools.cached_property
    def can_list(self) -> bool:
        try:
            return bool(self.store.list())
        except NoListingError:
            return False

    def derived(self, node: str, window: str | None, role: str) -> Store:
        """Return where the ``"column"`` or ``"overview"`` of a decimal id would be."""
        name = column_name(window) if role == "column" else overview_name(window)
        return self.store.child(f"{self.manifest.folder(node)}/{name}")

    def windows_in(self, shard: str) -> list[str]:
        """Return the labels of the leaves that a shard's folder has, or should have."""
        folder = self.manifest.folder(shard)
        names = list(self.store.list(folder))
        if self.root.own_format == 2:
            names += [f"{shard}_{m[1]}.zarr" for m in map(_STATISTICS.fullmatch, names) if m]
        parsed = filter(None, (self.manifest.parse_leaf_path(f"{folder}/{name}") for name in names))
        return sorted({window for _, window in parsed if window} | self.listed_windows_of(shard))

    @functools.cached_property
    def _windows_by_shard(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for label, shards in self.root.listed_windows.items() if self.listed is not None else ():
            words = morton.from_nested(ranges.expanded(shards), self.manifest.shard_order)
            for shard in morton.to_decimal(words).tolist():
                found.setdefault(shard, set()).add(label)
        return found

    def listed_windows_of(self, shard: str) -> set[str]:
        """Return the windows in which the root coverage says that a shard has a leaf."""
        return self._windows_by_shard.get(shard, set())

    def had_leaf(self, shard: str, window: str | None) -> bool:
        """Tell whether the hive records that a shard's leaf of one window was committed."""
        if window is None or self.listed is None:
            return False
        if self.root.own_format == 2:  # which lists no windows, but keeps this beside each leaf
            return self.store.read(f"{self.manifest.folder(shard)}/stats_{window}.json") is not None
        return window in self.listed_windows_of(shard)

    def lists(self, shard: str) -> bool:
        index = nested_indices([shard])
        return self.listed is not None and bool(ranges.overlaps(self.listed, index, index + 1)[0])

    def reread(self) -> "Directory":
        """Return the hive as its root coverage is now."""
        record = coverage_record(self.store.read(ROOT_COVERAGE))
        name = self.store.child(ROOT_COVERAGE).name
        listed = listed_shards(record, self.manifest.shard_order, name)
        return Directory(self.store, self.manifest, self.root.with_coverage(record), listed)

    @functools.cached_property
    def windows(self) -> tuple[str, ...]:
        """The labels that the manifest declares, or else those listed or seen in some shards.

        Failing all that, they are those in the root coverage's range of time.
        """
        if self.manifest.windows or self.manifest.schedule is None:
            return tuple(window.label for window in self.manifest.windows)
        try:
            shards = self.shards(Selection(self.manifest.cell_order))
            words = morton.from_nested(
                shards[:: shards.size // MOST_TO_SURVEY + 1], self.manifest.shard_order
            )
            seen = self.store.overlap(self.windows_in, morton.to_decimal(words).tolist())
        except NoListingError:
            seen = []
        labels = {*itertools.chain.from_iterable(seen), *self.root.listed_windows}
        return tuple(sorted(labels)) or window_labels(self.manifest, self.root.time_range)

    def _walk(self, cells: list[str], selection: Selection, batch: int) -> Iterator[Indices]:
        """Yield the shards that have a folder below ``cells``, entering only selected folders."""

        def branches(cell: str) -> list[str]:
            names = self.store.list(self.manifest.folder(cell))
            found = [name for name in names if names[name] and self.manifest.is_branch(cell, name)]
            return [cell + name for name in sorted(found, key=lambda name: (len(name), name))]

        for at in range(0, len(cells), batch):
            listings = self.store.overlap(branches, cells[at : at + batch])
            if not (children := list(itertools.chain.from_iterable(listings))):
                continue
            order, indices = len(children[0].lstrip("-")) - 1, nested_indices(children)
            finer = max(order - selection.cell_order, 0)
            touched = selection.touches(indices >> 2 * finer, order - finer)
            if order == self.manifest.shard_order:
                yield indices[touched]
            else:
                yield from self._walk(list(itertools.compress(children, touched)), selection, batch)

    def shard_batches(self, selection: Selection, batch: int) -> Iterator[Indices]:
        if self.listed is not None:
            finer = max(self.manifest.shard_order - selection.cell_order, 0)
            nodes = selection.among(
                ranges.coarsened(self.listed, finer), self.manifest.shard_order - finer
            )
            yield from ranges.batches(ranges.intersection(nodes << 2 * finer, self.listed), batch)
            return
        try:
            yield from self._walk([""], selection, batch)
        except NoListingError as error:
            raise NoListingError(
                f"{self.store.name}: without a usable {ROOT_COVERAGE} at the hive's root, leaves "
                f"are found by listing folders, which this storage does not do ({error})"
            ) from None

    def shards(self, selection: Selection) -> Indices:
        """Return the ascending NESTED indices of the selected shards that may have a leaf.

        This is the plan of a read. No stamp is fetched, so some may be absent or debris.
        """
        return np.concatenate([np.empty(0, np.int64), *self.shard_batches(selection, BATCH)])

    def shards_under(self, node: int, order: int) -> Indices:
        """Return all shards that may have a leaf below a node, whatever is selected."""
        if self.listed is not None and order == self.manifest.shard_order:
            at = self.listed[:, 1].searchsorted(node, "right")
            return np.array(
                [node] if at < len(self.listed) and self.listed[at, 0] <= node else [], np.int64
            )
        span = np.array([[node, node + 1]]) << 2 * (self.manifest.shard_order - order)
        if self.listed is not None:
            return ranges.expanded(ranges.intersection(span, self.listed))
        if order == self.manifest.shard_order:
            return np.array([node], np.int64)
        ids = [morton.from_nested(node, order)]
        return self.shards(select(self.manifest.cell_order, SPHERICAL, ids=ids))
