"""The one road from a hive to its cells."""

import functools
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError
from leafcube.formats.hive import datum
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.geo.vertical import Shift
from leafcube.readers.hive import visit
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.base_scan import BaseScan
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.catalog import Catalog, Level
from leafcube.readers.hive.commit import MissingObjectError
from leafcube.readers.hive.decoding import Contents, PieceDecoder, folded
from leafcube.readers.hive.fields import DenseArray
from leafcube.readers.hive.latitude import SPHERICAL, check_latitude
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.levels import Holding, Holdings, find_holdings, leaves_under, level_with
from leafcube.readers.hive.schema import one_kind, shift_of
from leafcube.readers.hive.shelf import Shelf, Slot
from leafcube.readers.hive.visit import Piece, Visit
from leafcube.store import Store

R = TypeVar("R")

_LEAVES_AHEAD = 8
_SHELF_BYTES = 768 * 2**20
_COARSEST_SHIFTED = 13
"""A geoid is level to a few centimetres over a cell of this order, 800 m, but not over more."""
_HALO_GROUPS = ((16, 2 * 2**20), (4, 8 * 2**20))
"""So many adjacent pieces share a batch and its halo, if they have at most so many bytes."""


@dataclass(frozen=True, eq=False)
class Scan(BaseScan):
    """What to read of a hive. It pickles as addresses.

    `visits` opens the nodes, `map` streams their cells in batches, and `shelf` reads them in any
    order.
    """

    catalog: Catalog
    fields: tuple[str, ...]
    selection: Selection
    """Its order is the scan's. Finer cells are pooled into their ancestors."""
    needs: Needs = field(default_factory=Needs)
    as_stored: bool = False
    """See `PieceDecoder`."""
    on_map: bool = False
    """The cells will be given coordinates, so each leaf's latitude convention is confirmed."""

    @classmethod
    def of_hive(
        cls,
        catalog: Catalog,
        fields: str | Sequence[str],
        selection: Selection | None = None,
        needs: Needs | None = None,
        *,
        as_stored: bool = False,
        on_map: bool = True,
    ) -> Self:
        """Check the names of a field, or of several to pool; none for dense arrays alone."""
        needs = needs or Needs()
        names: Sequence[Any] = fields if isinstance(fields, list | tuple) else [fields]
        paths = tuple(catalog.field_path(name) for name in names)
        if not (paths or needs.dense) or len(set(paths)) < len(paths):
            raise ValueError(f"field must be a name, or a list of different names, got {fields!r}")
        selection = selection or catalog.select()
        scan = cls(catalog, paths, selection, needs, as_stored, on_map or selection.is_placed)
        _ = scan.decoder  # refuses what cannot be folded, or converted to another datum
        return scan

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.catalog, self.fields, self.selection, self.needs, self.as_stored, self.on_map
        return type(self), parts

    @property
    def store(self) -> Store:
        return self.catalog.store

    @property
    def name(self) -> str:
        return ", ".join(map(posixpath.basename, self.fields or self.needs.dense))

    @property
    def order(self) -> int:
        return self.selection.cell_order

    @property
    def latitude(self) -> str:
        return self.catalog.latitude

    @functools.cached_property
    def level(self) -> Level:
        """The stored level that is read, as far as it is built and fresh."""
        if self.needs.times:
            return self.catalog.leaf_level
        return level_with(self.catalog, self._names, _COARSEST_SHIFTED if self._shifts else 0)

    @property
    def node_order(self) -> int:
        return min(self.level.node_order, self.order)

    @property
    def is_pooled(self) -> bool:
        return self.order < self.catalog.manifest.cell_order

    @property
    def _nodes_ahead(self) -> int | None:
        # A column is small and takes several round trips, so more of them are opened at once.
        return _LEAVES_AHEAD if self.level.role == "leaf" else None

    @property
    def weights(self) -> str:
        """``"counts"`` or ``"flux"``."""
        return self.catalog.schema.weights_of(self.fields) or "counts"

    @property
    def datum(self) -> str | None:
        """The vertical datum of the heights, where it is known."""
        return self.catalog.schema.datum_of(self.fields)

    def _one_kind(self, weights: set[str]) -> str:
        """Return the kind of some weights, which must all be alike."""
        return one_kind(weights, f"{self.name} of {self.store.name}") or "counts"

    def _path(self, name: str) -> str:
        return self.catalog.field_path(name)

    @functools.cached_property
    def _methods(self) -> dict[str, tuple[str, str | None]]:
        """For each dense array that is folded: the method, and the field that weighs it."""
        schema = self.catalog.schema if self.needs.dense else None
        if schema is None or not (self.is_pooled or self.catalog.window):
            return {}
        must_fold = self.is_pooled or self.catalog.pools_windows
        # "all" may find more windows than a sample of the shards showed.
        may_fold = self.catalog.window == ALL_TIME and self.catalog.first_leaf is not None
        names = (n for n in self.needs.dense if must_fold or (may_fold and schema.dense(n).fold))
        return {self._path(name): schema.fold_of(name) for name in names}

    @functools.cached_property
    def _weighted_by(self) -> dict[str, str]:
        return {path: self._path(of) for path, (_, of) in self._methods.items() if of}

    @functools.cached_property
    def _shifts(self) -> dict[str, Shift]:
        """What takes each array to the datum that was asked for, or else to that of `fields`."""
        catalog = self.catalog
        beside = [*map(self._path, (*self.needs.fields, *self.needs.dense))]
        if not (catalog.datum or (self.fields and beside)) or catalog.first_leaf is None:
            return {}
        shifts = {}
        for path in (*self.fields, *beside):
            array = catalog.schema.field(path)
            if catalog.datum or datum.known_to_differ(array.datum, self.datum):
                target = catalog.datum or self.datum
                shifts[path] = shift_of(array, target, self.store.name, catalog.grid_folders)
        return {path: shift for path, shift in shifts.items() if shift is not None}

    def in_datum(self, target: str | None) -> Self:
        """Return the same scan with its heights above another vertical datum."""
        scan = replace(self, catalog=self.catalog.changed(datum=target))
        _ = scan.decoder  # refuses heights that cannot be converted
        return scan

    @functools.cached_property
    def decoder(self) -> PieceDecoder:
        period, shifts = self.catalog.period, self._shifts
        latitude = self.latitude if shifts else SPHERICAL
        return PieceDecoder(
            period, self.as_stored, self._weighted_by, self.needs.times, shifts, latitude
        )

    @functools.cached_property
    def _others(self) -> tuple[str, ...]:
        paths = [*map(self._path, self.needs.fields), *self._weighted_by.values()]
        return tuple(path for path in dict.fromkeys(paths) if path not in self.fields)

    @property
    def _names(self) -> list[str]:
        """The bare names of all the arrays that are read."""
        return list(map(posixpath.basename, (*self.fields, *self._others, *self.needs.dense)))

    def nodes(self) -> Indices:
        return self.catalog.nodes(self.selection, self.node_order, self._names)

    def node_word(self, node: int) -> int:
        return int(morton.from_nested(node, self.node_order))

    def wanted(self, node: int) -> Ranges | None:
        return self.selection.ranges(node, self.node_order)

    def holdings(self, node: int) -> Holdings:
        return find_holdings(self.catalog, self.level, node, self.node_order, self._names)

    def warn_empty(self) -> None:
        self.catalog.warn_empty()

    def _open_leaf(self, holding: Holding) -> Leaf:
        commit = holding.commit
        arrays = self.fields, self._others, tuple(map(self._path, self.needs.dense))
        if commit.stamp is not None and commit.stamp.role:
            leaf = Leaf(commit, *arrays, word=holding.word, level=holding.cell_order)
        else:
            leaf = Leaf(commit, *arrays, word=holding.word, optional=self.catalog.root.own_fields)
            self._check_layout(leaf)
        for array in leaf.ragged:
            array.require_digests()
        if not self.as_stored and leaf.fields:
            kinds = {array.element.weights for array in leaf.fields}
            self._one_kind(kinds | {self.catalog.schema.weights_of(self.fields) or min(kinds)})
        if holding.needs_sifting:
            leaf.sift_by(str(self.decoder.period))
        if self.needs.times:
            leaf.read_times()
        return leaf

    def _open_what_is_left(self, holding: Holding) -> list[Leaf]:
        """Open one object. If it has lost a part, raise, or skip it as the caller chose."""
        is_leaf = holding.commit.stamp is None or not holding.commit.stamp.role
        try:
            leaf = self._open_leaf(holding)
            if self.catalog.missing == "skip":
                leaf.find_objects()
            return [leaf]
        except MissingObjectError as error:
            self.catalog.refuse_missing([str(error)])
            if is_leaf:
                warn(f"{error}; its leaf is left out")
                return []
        leaves = leaves_under(self.catalog, holding)
        return list(itertools.chain(*self.store.overlap(self._open_what_is_left, leaves)))

    def _check_layout(self, leaf: Leaf) -> None:
        catalog = self.catalog
        if leaf.cell_order != (order := catalog.manifest.cell_order):
            raise FormatError(
                f"{leaf.name} has cells of order {leaf.cell_order}, but the manifest says {order}"
            )
        if self.on_map and not catalog.given_latitude:
            check_latitude(leaf.commit, order, catalog.latitude)

    def open(self, holdings: Holdings) -> Visit | None:

        def open_one(holding: Holding) -> list[Leaf]:
            leaves = self._open_what_is_left(holding)
            for leaf in leaves if len(holdings.found) > 1 else ():
                leaf.occupancy.shrink()  # a shard may have hundreds of windows
            return leaves

        opened = self.store.overlap(open_one, holdings.found)
        if not (leaves := list(itertools.chain.from_iterable(opened))):
            return None
        node, length = holdings.node, 4 ** (self.order - self.node_order)
        return Visit(node, self.order, node * length, length, leaves, self.wanted(node))

    def shelf(self, nbytes: int = _SHELF_BYTES, nodes: int | None = None) -> Shelf:
        """Return a reader of any cells, selected or not, that keeps about ``nbytes``."""

        def open_node(node: int) -> Visit | None:
            return (
                self.visit(node) if self.catalog.shards_under(node, self.node_order).size else None
            )

        nodes = None if self.catalog.pools_windows else nodes  # their sizes are not known
        return Shelf(open_node, self.decoder, self.order - self.node_order, nbytes, nodes)

    def batch(self, opened: Visit, contents: Contents, around: Contents | None = None) -> Batch:
        """Return the cells in ``contents``, with ``around`` as their surroundings."""
        digests = self.digests(contents)
        columns = {
            name: folded(found, self._methods.get(path, [None])[0], self._array(opened, path).fill)
            for name in self.needs.dense
            if (found := contents.dense.get(path := self._path(name)))
        }
        cells = digests.cells
        if not self.fields:
            cells = np.unique(np.concatenate([cells, *(c.cells for c in columns.values())]))
        dense = {
            name: self._array(opened, self._path(name)).spread(cells, *columns.get(name, ())[:2])
            for name in self.needs.dense
        }
        others = (around or contents).digests
        return Batch(
            opened.order,
            self.latitude if self.on_map else SPHERICAL,
            self._one_kind(opened.weights),
            cells,
            digests,
            digests if around is None else self.digests(around),
            {n: self.decoder.pooled(others.get(self._path(n), ())) for n in self.needs.fields},
            dense,
            self.doubt(contents),
            opened.node,
            opened.name,
        )

    @staticmethod
    def _array(opened: Visit, path: str) -> DenseArray:
        array = opened.leaves[0].named[path]
        assert isinstance(array, DenseArray)
        return array

    def reach(self, cells: Ranges) -> Ranges:
        """Return ``cells`` and at least their halo."""
        if not self.needs.halo:
            return cells
        blocks = ranges.coarsened(cells, levels := self.needs.block_levels) << 2 * levels
        return ranges.dilated(blocks, self.order, self.needs.halo)

    def map(
        self,
        work: Callable[[Batch], R],
        visits: Iterable[Visit] | None = None,
        *,
        threads: int | None = None,
        shelf: Shelf | None = None,
    ) -> Iterator[R]:
        """Yield ``work(batch)`` for each piece with data, ascending. ``work`` runs on the pool.

        A batch has no cells only if it has `Batch.doubt`. ``visits`` are nodes that are open
        already. A halo comes from ``shelf``, so pass the one that they were opened through.
        """

        def finish(batch: Batch) -> list[R]:
            return [work(batch)] if len(batch) or batch.doubt else []

        def plain(piece: Piece) -> list[R]:
            return finish(self.batch(piece.visit, self.decoder.contents(piece)))

        def pieces_of(opened: Visit) -> list[Piece]:
            return opened.pieces

        shelf = (shelf or self.shelf()) if self.needs.halo else None
        plans = self.planned(pieces_of, None, shelf) if visits is None else map(pieces_of, visits)
        if shelf is None:
            results = pool.ordered(plain, self.fetched(plans), threads=threads)
        else:
            batches = self._with_halos(plans, shelf)
            results = pool.ordered(lambda make: finish(make()), batches, threads=threads)
        return itertools.chain.from_iterable(results)

    def _with_halos(
        self, plans: Iterable[Sequence[Piece]], shelf: Shelf
    ) -> Iterator[Callable[[], Batch]]:
        """Yield what makes each piece's batch, once the piece and its neighbours are fetched."""

        def make(opened: Visit, own: Ranges, reach: Ranges, slots: list[Slot]) -> Batch:
            around, contents = shelf.contents(slots, reach), Contents()
            contents.add(around, own)
            return self.batch(opened, contents, around)

        def prepare(pieces: list[Piece]) -> list[Callable[[], Batch]]:
            jobs = []
            for piece in pieces:
                reach = self.reach(own := piece.cells)
                jobs.append((piece.visit, own, reach, shelf.slots(reach, piece.visit)))
            shelf.fill(list(dict.fromkeys(slot for job in jobs for slot in job[3])))
            return [functools.partial(make, *job) for job in jobs]

        due = visit.bundles(
            (visit.grouped(plan, _HALO_GROUPS) for plan in plans), waits=(waits := self.store.waits)
        )
        if not waits:
            return itertools.chain.from_iterable(map(prepare, due))
        cost, budget = visit.encoded_size, visit.FETCH_BUDGET
        ahead = pool.ordered(prepare, due, waits=True, cost=cost, budget=budget)
        return itertools.chain.from_iterable(ahead)
