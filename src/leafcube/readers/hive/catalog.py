"""A hive as the caller opened and narrowed it: its windows, area, period and order."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError, NoListingError
from leafcube.formats.hive.manifest import ALL_TIME, Manifest
from leafcube.formats.hive.pyramid import Pyramid
from leafcube.geo.geoids import grid_folders
from leafcube.readers.hive.area import Area, Bounds, Selection, bounds, format_bounds, select
from leafcube.readers.hive.commit import Commit, MissingObjectError, Pointer, in_one_version
from leafcube.readers.hive.directory import (
    BATCH,
    MOST_TO_SURVEY,
    Directory,
    HiveLeaf,
    nested_indices,
)
from leafcube.readers.hive.latitude import SPHERICAL, declared_latitude
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.hive.period import Period, window_span
from leafcube.readers.hive.root import RootDocuments
from leafcube.readers.hive.schema import Schema
from leafcube.store import Store

R = TypeVar("R")
Missing = Literal["raise", "skip"]
MISSING = ("raise", "skip")

_FEW_TO_PROBE = 16


class Level(NamedTuple):
    """One stored resolution of a hive."""

    cell_order: int
    node_order: int
    role: str
    """What holds its cells: each ``"leaf"``, ``"column"`` or ``"overview"``."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """One product of a hive, perhaps narrowed. It pickles, with what it has found out so far."""

    directory: Directory
    window: str | None
    """A label, several with commas between them, or ``"all"``."""
    missing: Missing = "raise"
    given_latitude: str | None = None
    areas: tuple[Area, ...] = ()
    period: Period | None = None
    given_order: int | None = None
    datum: str | None = None
    """The vertical datum that heights are converted to."""
    grid_folders: tuple[str, ...] = ()
    """Where the caller keeps the geoids' grids, which a worker may not have been told."""

    @property
    def store(self) -> Store:
        return self.directory.store

    @property
    def manifest(self) -> Manifest:
        return self.directory.manifest

    @property
    def root(self) -> RootDocuments:
        return self.directory.root

    @property
    def windows(self) -> tuple[str, ...]:
        return self.directory.windows

    def changed(self, **changes: Any) -> "Catalog":
        """Return a copy with other fields, which keeps what is cached and still holds."""
        if changes.get("datum"):
            changes["grid_folders"] = grid_folders()
        copy = replace(self, **changes)
        kept = () if "window" in changes else ("first_leaf", "declared_latitude", "_stored_schema")
        vars(copy).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return copy

    def in_every_window(self) -> "Catalog":
        """Return the same area over all time."""
        return self.changed(window=self.manifest.schedule and ALL_TIME, period=None)

    def narrowed(self, area: Selection, period: Period | None, order: Any) -> "Catalog":
        """Return the part in an area and a period, with cells of ``order``."""
        if order is not None:
            order = _checks.integer("order", order, 0, self.manifest.cell_order)
        return self.changed(
            areas=area.areas,
            period=period.within(self.period) if period else self.period,
            given_order=self.given_order if order is None else order,
        )

    @property
    def order(self) -> int:
        """The order of the cells that a read gives."""
        return self.manifest.cell_order if self.given_order is None else self.given_order

    @property
    def pyramid(self) -> Pyramid | None:
        return self.root.pyramid

    @property
    def leaf_level(self) -> Level:
        return Level(self.manifest.cell_order, self.manifest.shard_order, "leaf")

    @property
    def levels(self) -> list[Level]:
        """The leaves and the declared levels, finest first. Any of those may be unbuilt."""
        manifest, declared = self.manifest, self.pyramid.levels if self.pyramid else {}
        return [self.leaf_level] + [
            Level(order, node, "column" if node == manifest.shard_order else "overview")
            for order, node in declared.items()
            if node == manifest.shard_order or manifest.path_grouping == 1
        ]

    def built_levels(self) -> tuple[int, ...]:
        """Return the cell orders of the levels that a spread of shards shows to be there."""
        shards, shard_order = self.shards(self.everything), self.manifest.shard_order
        words = morton.from_nested(shards[:: shards.size // _FEW_TO_PROBE + 1], shard_order)

        def is_built(level: Level) -> bool:
            nodes = morton.to_decimal(morton.ancestor(words, level.node_order)).tolist()
            places = dict.fromkeys(
                (node, window)
                for node, shard in zip(nodes, morton.to_decimal(words).tolist(), strict=True)
                for window in self.windows_of(shard)
            )
            stores = (self.directory.derived(*at, level.role) for at in places)
            return any(Pointer(store).stamp_as(level.role) for store in stores)

        leaves, *declared = self.levels
        built = itertools.compress(declared, self.store.overlap(is_built, declared))
        return tuple(level.cell_order for level in (leaves, *built))

    @property
    def pools_windows(self) -> bool:
        """Whether more than one window may have a part in a cell."""
        if self.window == ALL_TIME and self.period is None:
            return len(self.windows) != 1
        labels = self.windows if self.window == ALL_TIME else self._labels
        return len(self._in_period(labels)) > 1

    @property
    def _labels(self) -> tuple[str, ...]:
        return tuple(self.window.split(",")) if self.window else ()

    def _in_period(self, labels: Sequence[str]) -> list[str]:
        period, manifest = self.period, self.manifest
        return [one for one in labels if not period or period.overlap(window_span(manifest, one))]

    def windows_of(self, shard: str) -> Sequence[str | None]:
        """Return the chosen windows that the shard with this decimal id may have."""
        if self.manifest.schedule is None:
            return [None]
        labels: Sequence[str] = self._labels
        if self.window in (ALL_TIME, None):
            exact = not self.manifest.windows and self.directory.can_list
            labels = self.directory.windows_in(shard) if exact else self.windows
            if not (labels or exact):
                raise NoListingError(
                    f"{self.store.name} cannot be listed and does not say which windows it has; "
                    "give them as a list, such as window=['2019', '2020']"
                )
        return self._in_period(labels)

    def leaves_at(self, shards: Indices) -> list[HiveLeaf]:
        """Return where these shards' leaves would be, in each chosen window. No stamp is read."""
        words = morton.from_nested(shards, self.manifest.shard_order)
        ids = morton.to_decimal(words).tolist()
        listings = self.window == ALL_TIME
        windows = (
            self.store.overlap(self.windows_of, ids) if listings else map(self.windows_of, ids)
        )
        return [
            HiveLeaf(shard, word, self.manifest.leaf_path(shard, window), self.store, window)
            for shard, word, own in zip(ids, words.tolist(), windows, strict=True)
            for window in own
        ]

    def shards(self, selection: Selection) -> Indices:
        return self.directory.shards(selection)

    def shards_under(self, node: int, order: int) -> Indices:
        return self.directory.shards_under(node, order)

    def _in_time(self, shards: Indices, arrays: Sequence[str] | None) -> Indices:
        """Drop the shards whose times, in the root coverage, miss the period."""
        if self.period is None or not shards.size:
            return shards
        # The listed times are those of the timed fields alone.
        if self.manifest.schedule if arrays is None else set(arrays) - {*self.root.timed_fields}:
            return shards
        return np.compress(
            self.period.may_hold(self.root.shard_times(shards, self.manifest.shard_order)), shards
        )

    def nodes(
        self, selection: Selection, order: int, arrays: Sequence[str] | None = None
    ) -> Indices:
        """Return the selected cells of ``order`` that have a shard, which may hold ``arrays``."""
        shards = self._in_time(self.shards(selection), arrays)
        return np.unique(shards >> 2 * (self.manifest.shard_order - order))

    def absences(self, shard: str, leaves: Mapping[str | None, Pointer]) -> list[str]:
        """Say what should be there, and is not, given a shard's leaf in each chosen window."""
        found = list(filter(None, (leaf.incompleteness() for leaf in leaves.values())))
        # Another program may list a leaf before it commits it. Ours lists only committed ones.
        is_own, directory = self.root.own_format >= 2, self.directory
        absent = {w: x for w, x in leaves.items() if (x.stamp if is_own else x.content) is None}
        if leaves and not absent:
            return found
        has_every_window = not self.manifest.schedule or (
            self.window == ALL_TIME and not self.period
        )
        is_lost = directory.listed is not None and has_every_window and len(absent) == len(leaves)
        if is_own and (is_lost or directory.listed_windows_of(shard)):
            directory = directory.reread()  # `remove` may have taken leaves out since
            is_lost = is_lost and directory.lists(shard)
        lost = [x for w, x in absent.items() if is_lost or directory.had_leaf(shard, w)]
        if is_lost and not leaves:
            folder = self.store.child(self.manifest.folder(shard)).name
            found.append(
                f"the root coverage lists the shard {shard}, which has no leaf in {folder}"
            )
        found += [leaf.listed_absence() for leaf in (lost[:1] if is_lost else lost)]
        if is_own and not lost:
            gone = [leaf for leaf in absent.values() if leaf.content is None]
            found += filter(None, self.store.overlap(Pointer.orphaned_versions, gone))
        return found

    def refuse_missing(self, absences: Sequence[str]) -> None:
        """Raise for the first of some absences, unless the caller chose to skip them."""
        if absences and self.missing == "raise":
            raise FormatError(
                f"{absences[0]}. Restore it from a copy, or write it again, or pass "
                'missing="skip" to read the rest'
            )

    def _committed(self, shards: Indices, *, tell: bool = False) -> list[HiveLeaf]:
        leaves = self.leaves_at(shards)
        commits = self.store.overlap(lambda leaf: Commit(leaf.store), leaves)
        if tell:
            words = morton.from_nested(shards, self.manifest.shard_order)
            by_shard = {
                shard: dict[str | None, Pointer]() for shard in morton.to_decimal(words).tolist()
            }
            for leaf, commit in zip(leaves, commits, strict=True):
                by_shard[leaf.id][leaf.window] = commit.pointer
            found = self.store.overlap(lambda pair: self.absences(*pair), by_shard.items())
            absences = [*itertools.chain(*found), *filter(None, (c.absence for c in commits))]
            self.refuse_missing(absences)
            for absence in absences:
                warn(f"{absence}; it is left out")
        return [
            leaf
            for leaf, commit in zip(leaves, commits, strict=True)
            if commit.stamp and commit.pointer.stamp_as(None)
        ]

    def leaves(self, selection: Selection) -> list[HiveLeaf]:
        """Return the committed leaves that hold a selected cell, ascending."""
        batches = self.directory.shard_batches(selection, BATCH)
        in_time = (self._in_time(shards, None) for shards in batches)
        return [leaf for shards in in_time for leaf in self._committed(shards, tell=True)]

    def field_path(self, field: str) -> str:
        """Put the cell order before a bare name, which a leaf could not always work out."""
        name = checked_name(field).removeprefix(f"{self.order}/")
        return name if "/" in name else f"{self.manifest.cell_order}/{name}"

    @property
    def everything(self) -> Selection:
        return Selection(self.manifest.cell_order)

    @functools.cached_property
    def first_leaf(self) -> HiveLeaf | None:
        """The leaf from which the hive's schema and latitude convention are read."""
        if self.period is not None:
            return self.changed(period=None).first_leaf
        waiting, wanted = np.empty(0, np.int64), 1
        # In a window that few shards have, the search widens so that its requests overlap.
        for shards in self.directory.shard_batches(self.everything, 1):
            if (waiting := np.append(waiting, shards)).size >= wanted:
                if found := next(filter(self._is_usable, self._committed(waiting)), None):
                    return found
                waiting, wanted = waiting[:0], min(4 * wanted, BATCH)
        return next(filter(self._is_usable, self._committed(waiting)), None)

    def _is_usable(self, leaf: HiveLeaf) -> bool:
        """Pass over a leaf that has lost a document, if the caller chose to skip such leaves."""

        def has_documents(commit: Commit) -> bool:
            listed = [f"{path}/zarr.json" for path in commit.stamp.hashes] if commit.stamp else []
            commit.read(f"{self.manifest.cell_order}/zarr.json")
            return None not in self.store.overlap(commit.read, listed)

        try:
            return self.missing == "raise" or in_one_version(leaf.store, has_documents)
        except MissingObjectError:
            return False

    @functools.cached_property
    def _stored_schema(self) -> Schema:
        first = self.first_leaf.store if self.first_leaf else None
        return Schema(self.store.name, self.manifest, self.root, first)

    @property
    def schema(self) -> Schema:
        """What a read of the hive gives."""
        stored = self._stored_schema
        return stored if self.datum is None else stored.in_datum(self.datum)

    @functools.cached_property
    def declared_latitude(self) -> str | None:
        """The convention that the first leaf states, if it states one."""
        if self.first_leaf is None:
            return None
        group = str(self.manifest.cell_order)
        try:
            return in_one_version(self.first_leaf.store, lambda x: declared_latitude(x, group))
        except MissingObjectError as error:
            self.refuse_missing([str(error)])
            raise

    @property
    def latitude(self) -> str:
        """The convention in force, as `morton.to_lonlat` takes it."""
        return self.given_latitude or self.declared_latitude or SPHERICAL

    def select(
        self, bbox: Any = None, geometry: Any = None, ids: Any = None, order: int | None = None
    ) -> Selection:
        """Check a caller's area, within the hive's own. It selects cells of `order`, or coarser."""
        order = self.order if order is None else order
        latitude = SPHERICAL if bbox is None and geometry is None else self.latitude
        area = select(order, latitude, bbox=bbox, geometry=geometry, ids=ids)
        return Selection(order, self.areas + area.areas)

    @functools.cached_property
    def survey(self) -> tuple[Ranges, bool]:
        """The hive's shards, and whether they were few enough to check that each is committed."""
        shards = self.directory.listed
        if shards is None or self.areas:
            found = self.shards(self.select())
            shards = ranges.merged(found, found + 1)
        if ranges.size(shards) > MOST_TO_SURVEY:
            return shards, False
        found = nested_indices([leaf.id for leaf in self._committed(ranges.expanded(shards))])
        return ranges.merged(found, found + 1), True

    @property
    def extent(self) -> Bounds | None:
        """The box around the hive's shards, or None if it has none."""
        return bounds(self.survey[0], self.manifest.shard_order, self.latitude)

    def warn_empty(self) -> None:
        """Tell the caller that their area gave nothing, and where the data is."""
        during = f" in window {self.window}" if self.window else ""
        during += f" during {self.period}" if self.period else ""
        whole = self.changed(areas=(), period=None) if self.areas or self.period else self
        if (extent := whole.extent) is None:
            message = f"{self.store.name} has no committed leaves{during}, and so no extent"
        else:
            message = (
                f"the selection holds no data{during}; the extent of {self.store.name} is "
                f"(west, south, east, north) = {format_bounds(extent)}"
            )
        warn(message)

    def warning_if_empty(self, results: Iterator[R]) -> Iterator[R]:
        """Yield ``results``, and `warn_empty` if there are none."""
        try:
            yield next(results)
        except StopIteration:
            self.warn_empty()
        yield from results
