"""The catalog of a hive: its manifest, and which leaves it holds where."""

import functools
import itertools
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError, NoListingError, ObjectChangedError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.manifest import (
    ALL_TIME,
    MANIFEST,
    Manifest,
)
from leafcube.formats.hive.pyramid import COMPOSITION, Fold, Pyramid, column_name, overview_name
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, coverage_record
from leafcube.readers.hive.area import (
    Area,
    Bounds,
    Selection,
    bounds,
    format_bounds,
    select,
)
from leafcube.readers.hive.commit import Commit, Pointer
from leafcube.readers.hive.fields import DenseArray
from leafcube.readers.hive.leaf import find_arrays
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.hive.period import Period, window_labels, window_span
from leafcube.readers.hive.root import RootDocuments
from leafcube.store import Store

R = TypeVar("R")

AUTHALIC, SPHERICAL = "authalic-wgs84", "geodetic-spherical"
LATITUDES = {"authalic": AUTHALIC, AUTHALIC: AUTHALIC, SPHERICAL: SPHERICAL}
"""The spellings of each latitude convention."""

_BATCH = 4096
_FEW_TO_PROBE = 16
_TRIES = 4
_MOST_TO_SURVEY = 256
"""A description looks at no more shards than this, so that it stays quick in any hive."""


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

    @property
    def store(self) -> Store:
        """What `read_tensors`, `read_ragged` and the other readers of one leaf take."""
        return self._root.child(self.path)


def _nested(ids: list[str]) -> Indices:
    indices: Indices = morton.to_nested(morton.from_decimal(np.array(ids, str)))[0]
    return indices.astype(np.int64)


class Level(NamedTuple):
    """One stored resolution of a hive."""

    cell_order: int
    node_order: int
    role: str
    """What holds its cells: each ``"leaf"``, ``"column"`` or ``"overview"``."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """One product of a hive, perhaps narrowed. It pickles, with what it has found out so far.

    Released pickles name its fields, so a new one needs a default.
    """

    store: Store
    manifest: Manifest
    window: str | None
    """A label, several with commas between them, or ``"all"``."""
    listed: Ranges | None
    """The shards in the root coverage, or None to find leaves by listing folders."""
    given_latitude: str | None = None
    areas: tuple[Area, ...] = ()
    period: Period | None = None
    given_order: int | None = None

    def changed(self, **changes: Any) -> "Catalog":
        """Return a copy with other fields, which keeps what still holds of what was found out."""
        copy, kept = replace(self, **changes), ["root", "windows", "_can_list"]
        kept += [] if "window" in changes else ["first_leaf", "declared_latitude"]
        vars(copy).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return copy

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

    @functools.cached_property
    def root(self) -> RootDocuments:
        """Opening a hive sets this. Only one from a released pickle has to read it."""
        manifest, coverage = self.store.overlap(self.store.read, [MANIFEST, ROOT_COVERAGE])
        if manifest is None:
            raise FileNotFoundError(f"{self.store.name} is no hive: it has no {MANIFEST}")
        return RootDocuments(manifest, coverage_record(coverage), self.store.child(MANIFEST).name)

    @property
    def own_fields(self) -> tuple[str, ...]:
        return self.root.own_fields

    @property
    def pyramid(self) -> Pyramid | None:
        return self.root.pyramid

    @property
    def levels(self) -> list[Level]:
        """The leaves and the declared levels, finest first. Any of those may be unbuilt."""
        manifest, declared = self.manifest, self.pyramid.levels if self.pyramid else {}
        return [Level(manifest.cell_order, manifest.shard_order, "leaf")] + [
            Level(order, node, "column" if node == manifest.shard_order else "overview")
            for order, node in declared.items()
            if node == manifest.shard_order or manifest.path_grouping == 1
        ]

    def level_with(self, arrays: Sequence[str]) -> Level:
        """Return the coarsest level that has these arrays, and is no coarser than `order`."""
        if self.order < self.manifest.cell_order and (pyramid := self.pyramid):
            folds = [pyramid.fields.get(name, Fold()) for name in arrays]
            if all(fold.method for fold in folds):
                return [level for level in self.levels if level.cell_order >= self.order][-1]
        return Level(self.manifest.cell_order, self.manifest.shard_order, "leaf")

    def below(self, level: Level) -> Level:
        """Return what an overview level is made from."""
        shard_order = self.manifest.shard_order
        if self.pyramid and self.pyramid.revision >= 2 and level.cell_order >= shard_order:
            return Level(level.cell_order, shard_order, "column")
        return [finer for finer in self.levels if finer.node_order > level.node_order][-1]

    def derived(self, node: str, window: str | None, role: str) -> Store:
        """Return where the ``"column"`` or ``"overview"`` of a decimal id would be."""
        name = column_name(window) if role == "column" else overview_name(window)
        return self.store.child(f"{self.manifest.folder(node)}/{name}")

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
            return any(Pointer(self.derived(*at, level.role)).stamp_as(level.role) for at in places)

        leaves, *declared = self.levels
        built = itertools.compress(declared, self.store.overlap(is_built, declared))
        return tuple(level.cell_order for level in (leaves, *built))

    def fold_of(self, name: str) -> tuple[str, str | None]:
        """Return how cells of a dense variable make one, and the digest field that weighs them."""
        name = posixpath.basename(name)
        fold = self.pyramid.fields.get(name) if self.pyramid else None
        if fold is not None and fold.method:
            return fold.method, fold.of
        if name == "count":
            return "sum", None
        if self.first_leaf is not None:
            ((path, document),), _ = find_arrays(
                Commit(self.first_leaf.store), [self.field_path(name)]
            )
            if (
                lanes := DenseArray(self.first_leaf.store.child(path), document).composition
            ) is not None:
                return COMPOSITION, lanes.of
        raise ValueError(
            f"{self.store.name} declares no method to fold {name!r} over windows or into coarser "
            "cells. Read it one window at a time and at the hive's own order; pixel_size= averages "
            "its cells"
        )

    @property
    def pools_windows(self) -> bool:
        """Whether more than one window may have a part in a cell."""
        if self.window == ALL_TIME and self.period is None:
            return len(self.windows) != 1
        labels = self.windows if self.window == ALL_TIME else self._labels
        return len(self._in_period(labels)) > 1

    @property
    def has_every_window(self) -> bool:
        """Whether each shard of the root coverage must have a leaf in the chosen windows."""
        return self.manifest.schedule is None or (self.window == ALL_TIME and not self.period)

    @property
    def _labels(self) -> tuple[str, ...]:
        return tuple(self.window.split(",")) if self.window else ()

    def _in_period(self, labels: Sequence[str]) -> list[str]:
        period, manifest = self.period, self.manifest
        return [one for one in labels if not period or period.overlap(window_span(manifest, one))]

    @functools.cached_property
    def _can_list(self) -> bool:
        try:
            return bool(self.store.list())
        except NoListingError:
            return False

    def _windows_in(self, shard: str) -> list[str]:
        """Return the labels of the leaves in a shard's folder."""
        folder = self.manifest.folder(shard)
        names = self.store.list(folder)
        parsed = filter(None, (self.manifest.parse_leaf_path(f"{folder}/{name}") for name in names))
        return sorted({window for _, window in parsed if window})

    def windows_of(self, shard: str) -> Sequence[str | None]:
        """Return the chosen windows that the shard with this decimal id may have."""
        if self.manifest.schedule is None:
            return [None]
        labels: Sequence[str] = self._labels
        if self.window in (ALL_TIME, None):
            exact = not self.manifest.windows and self._can_list
            labels = self._windows_in(shard) if exact else self.windows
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
            HiveLeaf(shard, word, self.manifest.leaf_path(shard, window), self.store)
            for shard, word, own in zip(ids, words.tolist(), windows, strict=True)
            for window in own
        ]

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
            order, indices = len(children[0].lstrip("-")) - 1, _nested(children)
            finer = max(order - selection.cell_order, 0)
            touched = selection.touches(indices >> 2 * finer, order - finer)
            if order == self.manifest.shard_order:
                yield indices[touched]
            else:
                yield from self._walk(list(itertools.compress(children, touched)), selection, batch)

    def _shard_batches(self, selection: Selection, batch: int) -> Iterator[Indices]:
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
        return np.concatenate([np.empty(0, np.int64), *self._shard_batches(selection, _BATCH)])

    def _in_time(self, shards: Indices, arrays: Sequence[str] | None) -> Indices:
        """Drop the shards whose times, in the root coverage, miss the period."""
        if self.period is None or not shards.size:
            return shards
        # The words speak only for the fields that they were made from.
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

    def _committed(self, shards: Indices, *, tell: bool = False) -> list[HiveLeaf]:
        leaves, must_exist = (
            self.leaves_at(shards),
            self.listed is not None and not self.manifest.schedule,
        )

        def look(leaf: HiveLeaf) -> tuple[bool, str | None]:
            commit = Commit(pointer := Pointer(leaf.store))
            lost = pointer.listed_absence() if must_exist and pointer.content is None else None
            return commit.stamp is not None and not commit.stamp.role, lost or commit.absence

        found = self.store.overlap(look, leaves)
        for _, absence in found if tell else ():
            if absence:
                warn(absence)
        return [leaf for leaf, (is_there, _) in zip(leaves, found, strict=True) if is_there]

    def leaves(self, selection: Selection) -> list[HiveLeaf]:
        """Return the committed leaves that hold a selected cell, ascending."""
        batches = (self._in_time(some, None) for some in self._shard_batches(selection, _BATCH))
        return [leaf for shards in batches for leaf in self._committed(shards, tell=True)]

    def field_path(self, field: str) -> str:
        """Put the cell order before a bare name, which a leaf could not always work out."""
        name = checked_name(field).removeprefix(f"{self.order}/")
        return name if "/" in name else f"{self.manifest.cell_order}/{name}"

    @property
    def everything(self) -> Selection:
        return Selection(self.manifest.cell_order)

    @functools.cached_property
    def first_leaf(self) -> HiveLeaf | None:
        """The leaf that speaks for the hive's fields and latitude convention."""
        if self.period is not None:
            return self.changed(period=None).first_leaf
        waiting, wanted = np.empty(0, np.int64), 1
        # In a window that few shards have, the search widens so that its requests overlap.
        for shards in self._shard_batches(self.everything, 1):
            if (waiting := np.append(waiting, shards)).size >= wanted:
                if found := self._committed(waiting):
                    return found[0]
                waiting, wanted = waiting[:0], min(4 * wanted, _BATCH)
        return next(iter(self._committed(waiting)), None)

    @functools.cached_property
    def declared_latitude(self) -> str | None:
        """The convention that the first leaf states, if it states one."""
        if self.first_leaf is None:
            return None
        for left in reversed(range(_TRIES)):
            commit = Commit(self.first_leaf.store)
            try:
                return declared_latitude(commit, str(self.manifest.cell_order))
            except ObjectChangedError:
                if not left:
                    raise
        return None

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
        shards = self.listed
        if shards is None or self.areas:
            found = self.shards(self.select())
            shards = ranges.merged(found, found + 1)
        if ranges.size(shards) > _MOST_TO_SURVEY:
            return shards, False
        found = _nested([leaf.id for leaf in self._committed(ranges.expanded(shards))])
        return ranges.merged(found, found + 1), True

    @property
    def extent(self) -> Bounds | None:
        """The box around the hive's shards, or None if it has none."""
        return bounds(self.survey[0], self.manifest.shard_order, self.latitude)

    @functools.cached_property
    def windows(self) -> tuple[str, ...]:
        """The labels that the manifest declares, or else those seen in a spread of shards.

        Where nothing can be listed, they are those in the root coverage's range of time.
        """
        if self.manifest.windows or self.manifest.schedule is None:
            return tuple(window.label for window in self.manifest.windows)

        try:
            shards = self.shards(self.everything)
            words = morton.from_nested(
                shards[:: shards.size // _MOST_TO_SURVEY + 1], self.manifest.shard_order
            )
            seen = self.store.overlap(self._windows_in, morton.to_decimal(words).tolist())
        except NoListingError:
            seen = []
        labels = tuple(sorted(set(itertools.chain.from_iterable(seen))))
        return labels or window_labels(self.manifest, self.root.time_range)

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


def declared_latitude(commit: Commit, group: str) -> str | None:
    """Return the convention in the ``dggs`` attribute of a leaf's group of arrays, if any."""
    key = posixpath.join(group, "zarr.json")
    name, data = commit.store.object(key).name, commit.read(key)
    if data is None:
        commit.confirm()
    value = None if data is None else parse_json(data, name)
    for key in ("attributes", "dggs", "latitude"):
        value = value.get(key) if isinstance(value, dict) else None
    if value is not None and value not in tuple(LATITUDES):
        raise FormatError(f"{name}: dggs.latitude must be {AUTHALIC} or {SPHERICAL}, got {value!r}")
    return None if value is None else LATITUDES[value]


def check_latitude(commit: Commit, cell_order: int, latitude: str) -> None:
    """Refuse a leaf whose convention is not its hive's ``latitude``."""
    own = declared_latitude(commit, str(cell_order)) or SPHERICAL
    if own != latitude:
        raise FormatError(
            f"{commit.root.name} has {own} latitudes, but the hive's first leaf has {latitude}; "
            "they differ by up to 14 km, so pass latitude= to say how this area should be read"
        )
