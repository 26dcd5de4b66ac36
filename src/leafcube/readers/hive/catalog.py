"""The catalog of a hive: its manifest, and which leaves it holds where."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError, NoListingError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.manifest import MANIFEST, Manifest, is_product_name, parse_manifest
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, parse_root_coverage
from leafcube.readers.hive.area import Bounds, Outline, Selection, bounds, format_bounds, select
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.hive.sweep import Source
from leafcube.store import StorageOptions, Store, StoreLike, open_store

R = TypeVar("R")

AUTHALIC, SPHERICAL = "authalic-wgs84", "geodetic-spherical"
LATITUDES = {"authalic": AUTHALIC, AUTHALIC: AUTHALIC, SPHERICAL: SPHERICAL}
"""The spellings of each latitude convention."""

_BATCH = 4096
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


@dataclass(frozen=True, eq=False)
class Catalog:
    """One product and time window of a hive. It pickles, with what it has found out so far."""

    store: Store
    manifest: Manifest
    window: str | None
    listed: Ranges | None
    """The shards in the root coverage, or None to find leaves by listing folders."""
    given_latitude: str | None = None

    def leaves_at(self, shards: Indices) -> list[HiveLeaf]:
        """Return where these shards' leaves would be. Nothing is read."""
        words = morton.from_nested(shards, self.manifest.shard_order)
        ids = morton.to_decimal(words).tolist()
        paths = (self.manifest.leaf_path(shard, self.window) for shard in ids)
        return [
            HiveLeaf(shard, word, path, self.store)
            for shard, word, path in zip(ids, words.tolist(), paths, strict=True)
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
            touched = selection.touches(indices, order)
            if order == self.manifest.shard_order:
                yield indices[touched]
            else:
                yield from self._walk(list(itertools.compress(children, touched)), selection, batch)

    def _shard_batches(self, selection: Selection, batch: int) -> Iterator[Indices]:
        if self.listed is not None:
            yield from ranges.batches(
                selection.among(self.listed, self.manifest.shard_order), batch
            )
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

    def _committed(self, shards: Indices) -> list[HiveLeaf]:
        leaves = self.leaves_at(shards)
        stamps = self.store.overlap(lambda leaf: Commit(leaf.store).stamp, leaves)
        return list(itertools.compress(leaves, (stamp and not stamp.role for stamp in stamps)))

    def leaves(self, selection: Selection) -> list[HiveLeaf]:
        """Return the committed leaves that hold a selected cell, ascending."""
        batches = self._shard_batches(selection, _BATCH)
        return [leaf for shards in batches for leaf in self._committed(shards)]

    def sources(
        self, selection: Selection, shards: Indices | None = None, *, on_map: bool = False
    ) -> Iterator[Source]:
        """Yield what a sweep reads of ``shards``, or of all that are selected, a leaf at a time.

        Where cells are selected by their coordinates, or will be given some (``on_map``), a
        request more confirms that each leaf shares the hive's latitude convention.
        """
        placed = (on_map or isinstance(selection.area, Outline)) and not self.given_latitude
        latitude = self.latitude if placed else None
        check = functools.partial(_check_leaf, self.manifest.cell_order, latitude)
        shards = self.shards(selection) if shards is None else shards
        for at in range(0, shards.size, _BATCH):
            some = shards[at : at + _BATCH]
            for shard, leaf in zip(some.tolist(), self.leaves_at(some), strict=True):
                cells = selection.ranges(shard, self.manifest.shard_order)
                yield Source(leaf.store, cells, leaf.word, may_be_debris=True, check=check)

    def field_path(self, field: str) -> str:
        """Put the cell order before a bare name, which a leaf could not always work out."""
        name = checked_name(field)
        return name if "/" in name else f"{self.manifest.cell_order}/{name}"

    @property
    def everything(self) -> Selection:
        return Selection(self.manifest.cell_order)

    @functools.cached_property
    def first_leaf(self) -> HiveLeaf | None:
        """The leaf that speaks for the hive's fields and latitude convention."""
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
        arrays = Commit(self.first_leaf.store).store
        return declared_latitude(arrays.child(str(self.manifest.cell_order)))

    @property
    def latitude(self) -> str:
        """The convention in force, as `morton.to_lonlat` takes it."""
        return self.given_latitude or self.declared_latitude or SPHERICAL

    def select(
        self, bbox: Any = None, geometry: Any = None, ids: Any = None, order: int | None = None
    ) -> Selection:
        """Check a caller's area. It selects the hive's cells, or coarser ones of ``order``."""
        order = self.manifest.cell_order if order is None else order
        latitude = SPHERICAL if bbox is None and geometry is None else self.latitude
        return select(order, latitude, bbox=bbox, geometry=geometry, ids=ids)

    @functools.cached_property
    def survey(self) -> tuple[Ranges, bool]:
        """The hive's shards, and whether they were few enough to check that each is committed."""
        shards = self.listed
        if shards is None:
            found = self.shards(self.everything)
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
        """The labels that the manifest declares, or else those seen in a spread of shards."""
        if self.manifest.windows or self.manifest.schedule is None:
            return tuple(window.label for window in self.manifest.windows)

        def paths(leaf: HiveLeaf) -> list[str]:
            folder = self.manifest.folder(leaf.id)
            return [f"{folder}/{name}" for name in self.store.list(folder)]

        try:
            shards = self.shards(self.everything)
            sample = self.leaves_at(shards[:: shards.size // _MOST_TO_SURVEY + 1])
            seen = itertools.chain.from_iterable(self.store.overlap(paths, sample))
        except NoListingError:
            return ()
        parsed = filter(None, map(self.manifest.parse_leaf_path, seen))
        return tuple(sorted({window for _, window in parsed if window}))

    def warn_empty(self) -> None:
        """Tell the caller that their area gave nothing, and where the data is."""
        during = f" in window {self.window}" if self.window else ""
        if (extent := self.extent) is None:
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


def declared_latitude(group: Store) -> str | None:
    """Return the convention in the ``dggs`` attribute of a leaf's group of arrays, if any."""
    name, data = f"{group.name}/zarr.json", group.read("zarr.json")
    value = None if data is None else parse_json(data, name)
    for key in ("attributes", "dggs", "latitude"):
        value = value.get(key) if isinstance(value, dict) else None
    if value is not None and value not in tuple(LATITUDES):
        raise FormatError(f"{name}: dggs.latitude must be {AUTHALIC} or {SPHERICAL}, got {value!r}")
    return None if value is None else LATITUDES[value]


def check_latitude(commit: Commit, cell_order: int, latitude: str) -> None:
    """Refuse a leaf whose convention is not its hive's ``latitude``."""
    own = declared_latitude(commit.store.child(str(cell_order))) or SPHERICAL
    if own != latitude:
        raise FormatError(
            f"{commit.root.name} has {own} latitudes, but the hive's first leaf has {latitude}; "
            "they differ by up to 14 km, so pass latitude= to say how this area should be read"
        )


def _check_leaf(cell_order: int, latitude: str | None, leaf: Leaf) -> None:
    if leaf.cell_order != cell_order:
        raise FormatError(
            f"{leaf.name} has cells of order {leaf.cell_order}, but the manifest says {cell_order}"
        )
    if latitude is not None:
        try:
            check_latitude(leaf.commit, cell_order, latitude)
        except FormatError:
            leaf.confirm()  # a leaf that was replaced meanwhile is the likelier cause
            raise


def list_products(root: Store) -> list[str]:
    """Return the sorted names of the hives directly under ``root``; none if it cannot be listed."""
    try:
        names = [name for name, folder in root.list().items() if folder and is_product_name(name)]
    except NoListingError:
        return []
    manifests = root.overlap(lambda name: root.read(f"{name}/{MANIFEST}"), names)
    return [name for name, data in zip(names, manifests, strict=True) if data is not None]


def _no_hive(root: Store, product: str | None) -> Exception:
    if product is not None and root.read(MANIFEST) is not None:
        return ValueError(
            f"{root.name} is one hive and has no products, but product is {product!r}"
        )
    if products := list_products(root):
        problem = "holds several hives" if product is None else f"has no product {product!r}"
        return ValueError(f"{root.name} {problem}; product must be one of {', '.join(products)}")
    if root.read("zarr.json") is not None:
        return ValueError(
            f"{root.name} is a leaf or another Zarr node, not the folder that holds {MANIFEST}; "
            "read_tensors reads one leaf"
        )
    return FileNotFoundError(f"{root.child(product or '').name} is no hive: it has no {MANIFEST}")


def read_catalog(
    root: Store, product: str | None = None, *, latitude: str | None = None, listing: bool = False
) -> Catalog:
    """Return a hive's catalog with no window chosen, which is enough to describe its windows."""
    if latitude is not None:
        latitude = LATITUDES[_checks.choice("latitude", latitude, LATITUDES)]
    if product is not None and not isinstance(product, str):
        raise TypeError(f"product must be a string, got {product!r}")
    if product is not None and not is_product_name(product):
        raise ValueError(
            f"product must be a name in lower-case letters, digits, '_' and '-', got {product!r}"
        )
    store = root.child(product or "")
    described, covered = store.overlap(store.read, [MANIFEST, ROOT_COVERAGE])
    if described is None:
        raise _no_hive(root, product)
    manifest, listed = parse_manifest(described, store.child(MANIFEST).name), None
    if covered is not None and not listing:
        listed = parse_root_coverage(covered, manifest.shard_order, store.child(ROOT_COVERAGE).name)
    return Catalog(store, manifest, None, listed, latitude)


def open_catalog(
    root: StoreLike,
    product: str | None = None,
    window: str | int | None = None,
    *,
    latitude: str | None = None,
    listing: bool = False,
    storage_options: StorageOptions = None,
) -> Catalog:
    """Check the arguments of `open_hive`, and return the catalog that they name."""
    if window is not None and not isinstance(window, str):
        window = str(_checks.integer("window", window))
    store = open_store(root, storage_options)
    whole = read_catalog(store, product, latitude=latitude, listing=listing)
    try:
        whole.manifest.check_window(window)
        if whole.manifest.windows and window not in whole.windows:
            raise ValueError(f"this hive has no window {window!r}")
    except ValueError as error:
        known = f"; its windows are {', '.join(whole.windows)}" if whole.windows else ""
        raise ValueError(f"{whole.store.name}: {error}{known}") from None
    return Catalog(whole.store, whole.manifest, window, whole.listed, whole.given_latitude)
