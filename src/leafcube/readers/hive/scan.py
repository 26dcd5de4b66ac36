"""The one road from a hive, or from one leaf, to its cells."""

import functools
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats.hive import datum
from leafcube.readers.hive import naming, visit
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.batch import Batch, Doubt, Needs
from leafcube.readers.hive.catalog import SPHERICAL, Catalog, Level, check_latitude
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.decoding import Contents, Decoder, folded
from leafcube.readers.hive.fields import DenseArray, RaggedArray
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.levels import Holding, Holdings, find_holdings
from leafcube.readers.hive.shelf import Shelf, Slot
from leafcube.readers.hive.visit import Piece, Visit
from leafcube.store import Store
from leafcube.tdigest.batch import Digests

R = TypeVar("R")

_LEAVES_AHEAD = 8
_SHELF_BYTES = 768 * 2**20
_OPENINGS = 4
"""A node that is replaced while it is being opened is opened again, up to this often."""


@dataclass(frozen=True, slots=True)
class LoneLeaf:
    """A leaf or a flat store that was given by its own path."""

    store: Store
    word: int | None = None
    """The shard that it must hold."""
    allow_uncommitted: bool = False
    level: int | None = None
    """The order of its cells, to read arrays of any rows with no word or coverage to place them."""


@dataclass(frozen=True, eq=False)
class Scan:
    """What to read. It pickles as addresses.

    A *node* is the cell that one stored object covers. `visits` opens the nodes, `map` streams
    their cells in batches, and `shelf` reads them in any order.
    """

    origin: Catalog | LoneLeaf
    fields: tuple[str, ...]
    """The t-digest fields that are pooled into one digest for each cell."""
    selection: Selection | None = None
    """Its order is the scan's. Finer cells are pooled into their ancestors."""
    needs: Needs = field(default_factory=Needs)
    as_stored: bool = False
    """See `Decoder`."""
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
        _ = scan._methods  # refuses a variable that cannot be folded
        return scan

    @classmethod
    def of_leaf(
        cls,
        store: Store,
        fields: Sequence[str],
        *,
        word: int | None = None,
        needs: Needs | None = None,
        allow_uncommitted: bool = False,
    ) -> Self:
        """Read one leaf as it is stored. It has no halo, no period and no other order."""
        names = tuple(map(naming.checked_name, fields))
        return cls(LoneLeaf(store, word, allow_uncommitted), names, None, needs or Needs(), True)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.origin, self.fields, self.selection, self.needs, self.as_stored, self.on_map
        return type(self), parts

    @property
    def catalog(self) -> Catalog:
        assert isinstance(self.origin, Catalog)
        return self.origin

    @property
    def name(self) -> str:
        return ", ".join(map(posixpath.basename, self.fields or self.needs.dense))

    @property
    def order(self) -> int:
        assert self.selection is not None
        return self.selection.cell_order

    @property
    def latitude(self) -> str:
        return self.catalog.latitude

    @functools.cached_property
    def level(self) -> Level:
        """The stored level that is read, as far as it is built and fresh."""
        if self.needs.times:
            return self.catalog.levels[0]
        return self.catalog.level_with([posixpath.basename(path) for path in self._arrays])

    @property
    def node_order(self) -> int:
        return min(self.level.node_order, self.order)

    @property
    def is_pooled(self) -> bool:
        """Whether its cells are coarser than the leaves' own."""
        return self.order < self.catalog.manifest.cell_order

    @functools.cached_property
    def sample(self) -> Leaf | None:
        """The hive's first leaf, with the scan's arrays. Opening it also checks their names."""
        if (first := self.catalog.first_leaf) is None:
            return None
        order = self.catalog.manifest.cell_order
        return self._open_leaf(Holding(Commit(first.store), first.word, order), coverage=False)

    @property
    def weights(self) -> str:
        """``"counts"`` or ``"flux"``, as in the first leaf."""
        fields = self.sample.fields if self.sample else []
        return self.one_kind({array.element.weights for array in fields})

    @property
    def datum(self) -> str | None:
        """The vertical datum of the fields, where the first leaf or the dataset's name tells."""
        return self.datum_of(self.sample.fields if self.sample else [])

    def datum_of(self, arrays: Iterable[RaggedArray]) -> str | None:
        stored = next(filter(None, (array.element.datum for array in arrays)), None)
        return stored or datum.of_dataset(self.catalog.manifest.dataset)

    def one_kind(self, weights: set[str]) -> str:
        """Return the kind of some weights, which must all be alike."""
        if len(weights) > 1:
            raise ValueError(
                f"{self.name} of {self.origin.store.name}: some weights are counts and some are "
                "flux, and the two cannot be added up"
            )
        return min(weights, default="counts")

    def _path(self, name: str) -> str:
        return self.origin.field_path(name) if isinstance(self.origin, Catalog) else name

    @functools.cached_property
    def _methods(self) -> dict[str, tuple[str, str | None]]:
        """For each dense array that is folded: the method, and the field that weighs it."""
        if not isinstance(self.origin, Catalog) or not (
            self.is_pooled or self.origin.pools_windows
        ):
            return {}
        return {self._path(name): self.origin.fold_of(name) for name in self.needs.dense}

    @functools.cached_property
    def decoder(self) -> Decoder:
        weighted = {path: self._path(of) for path, (_, of) in self._methods.items() if of}
        period = self.origin.period if isinstance(self.origin, Catalog) else None
        return Decoder(period, self.as_stored, weighted, self.needs.times)

    @functools.cached_property
    def _others(self) -> tuple[str, ...]:
        paths = [*map(self._path, self.needs.fields), *self.decoder.weighted_by.values()]
        return tuple(path for path in dict.fromkeys(paths) if path not in self.fields)

    @property
    def _arrays(self) -> tuple[str, ...]:
        return *self.fields, *self._others, *map(self._path, self.needs.dense)

    def nodes(self) -> Indices:
        """Return the selected nodes that may hold data, ascending. No stamp is read."""
        if isinstance(self.origin, LoneLeaf):
            return np.zeros(1, np.int64)
        assert self.selection is not None
        names = [posixpath.basename(path) for path in self._arrays]
        return self.origin.nodes(self.selection, self.node_order, names)

    def wanted(self, node: int) -> Ranges | None:
        """Return a node's selected cells, or None if all are."""
        return None if self.selection is None else self.selection.ranges(node, self.node_order)

    def holdings(self, node: int) -> Holdings:
        """Read the stamps that tell what holds a node's cells."""
        if isinstance(self.origin, LoneLeaf):
            return Holdings(node, [Holding(Commit(self.origin.store), self.origin.word)], [])
        names = [posixpath.basename(path) for path in self._arrays]
        return find_holdings(self.origin, self.level, node, self.node_order, names)

    def _open_leaf(self, holding: Holding, *, coverage: bool = True) -> Leaf:
        origin, commit = self.origin, holding.commit
        arrays = self.fields, self._others, tuple(map(self._path, self.needs.dense))
        if isinstance(origin, LoneLeaf) and origin.level is not None:
            return Leaf(commit, *arrays, word=holding.word, level=origin.level, coverage=False)
        if isinstance(origin, LoneLeaf):
            leaf = Leaf(
                commit, *arrays, word=holding.word, allow_uncommitted=origin.allow_uncommitted
            )
        elif commit.stamp is not None and commit.stamp.role:
            leaf = Leaf(commit, *arrays, word=holding.word, level=holding.cell_order)
        else:
            declared = origin.own_fields
            leaf = Leaf(commit, *arrays, word=holding.word, coverage=coverage, declared=declared)
            self._check_layout(leaf)
        for array in leaf.ragged:
            array.require_digests()
        if holding.needs_sifting:
            leaf.sift_by(str(self.decoder.period))
        if self.needs.times:
            leaf.read_times()
        return leaf

    def _check_layout(self, leaf: Leaf) -> None:
        catalog = self.catalog
        if leaf.cell_order != (order := catalog.manifest.cell_order):
            raise FormatError(
                f"{leaf.name} has cells of order {leaf.cell_order}, but the manifest says {order}"
            )
        if self.on_map and not catalog.given_latitude:
            check_latitude(leaf.commit, order, catalog.latitude)

    def open(self, holdings: Holdings) -> Visit | None:
        """Open what holds a node, or return None if nothing does."""
        if not (leaves := self.origin.store.overlap(self._open_leaf, holdings.found)):
            return None
        if isinstance(self.origin, LoneLeaf):
            return Visit.of_leaf(leaves[0])
        node, length = holdings.node, 4 ** (self.order - self.node_order)
        return Visit(node, self.order, node * length, length, leaves, self.wanted(node))

    def visit(self, node: int, tell: Callable[[str], object] = warn) -> Visit | None:
        """Open one node. ``tell`` is given a sentence for each leaf that should be there."""
        for left in reversed(range(_OPENINGS)):
            holdings = self.holdings(node)
            try:
                opened = self.open(holdings)
                break
            except ObjectChangedError:
                if not left:
                    raise
        for absence in holdings.absences:
            tell(absence)
        return opened

    def planned(
        self, plan: Callable[[Visit], R], nodes: Indices | None = None, shelf: Shelf | None = None
    ) -> Iterator[R]:
        """Yield ``plan(visit)`` for each committed node, in order, opening the next ones ahead."""

        def open_node(node: int) -> tuple[list[R], list[str]]:
            absences: list[str] = []
            opened = shelf.visit(node) if shelf else self.visit(node, absences.append)
            return [] if opened is None else [plan(opened)], absences

        due = (self.nodes() if nodes is None else nodes).tolist()
        opened: Iterator[tuple[list[R], list[str]]] = map(open_node, due)
        if self.origin.store.waits and len(due) > 1:
            # A column is small and takes several round trips, so more of them are opened at once.
            ahead = _LEAVES_AHEAD if self.level.role == "leaf" else None
            opened = pool.ordered(open_node, due, waits=True, ahead=ahead)
        for plans, absences in opened:
            for absence in absences:
                warn(absence)
            yield from plans

    def visits(self, nodes: Indices | None = None, shelf: Shelf | None = None) -> Iterator[Visit]:
        """Open the committed ones of ``nodes``, by default of all that are selected."""
        return self.planned(lambda opened: opened, nodes, shelf)

    def fetched(self, plans: Iterable[Sequence[Piece]]) -> Iterator[Piece]:
        """Yield pieces with their bytes. The first node is opened at the call, to meet errors."""
        plans = iter(plans)
        started = itertools.chain([next(plans, [])], plans)
        return visit.fetched(started, waits=self.origin.store.waits)

    def shelf(self, nbytes: int = _SHELF_BYTES, nodes: int | None = None) -> Shelf:
        """Return a reader of any cells, selected or not, that keeps about ``nbytes``."""

        def open_node(node: int) -> Visit | None:
            return (
                self.visit(node) if self.catalog.shards_under(node, self.node_order).size else None
            )

        return Shelf(open_node, self.decoder, self.order - self.node_order, nbytes, nodes)

    def digests(self, contents: Contents, fields: Sequence[str] | None = None) -> Digests:
        """Return one digest for each cell: the scan's fields, or others, pooled."""
        paths = self.fields if fields is None else map(self._path, fields)
        return self.decoder.pooled([d for path in paths for d in contents.digests.get(path, ())])

    def doubt(self, contents: Contents) -> Doubt | None:
        """Return the weight of the scan's fields that straddles a bound of the period, if any."""
        return Doubt.summed([d for path in self.fields for d in contents.doubt.get(path, ())])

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
        return Batch(
            opened.order,
            self.latitude if self.on_map else SPHERICAL,
            self.one_kind(opened.weights),
            cells,
            digests,
            digests if around is None else self.digests(around),
            {name: self.digests(around or contents, [name]) for name in self.needs.fields},
            dense,
            self.doubt(contents),
            opened.node,
            opened.name,
        )

    def dense_array(self, name: str) -> DenseArray | None:
        """Return one of the needed dense arrays of the first leaf, for its type and attributes."""
        array = self.sample and self.sample.named[self._path(name)]
        return array if isinstance(array, DenseArray) else None

    @staticmethod
    def _array(opened: Visit, path: str) -> DenseArray:
        array = opened.leaves[0].named[path]
        assert isinstance(array, DenseArray)
        return array

    def reach(self, cells: Ranges) -> Ranges:
        """Return ``cells`` and at least their halo."""
        return ranges.dilated(cells, self.order, self.needs.halo) if self.needs.halo else cells

    def read(self, shelf: Shelf, cells: Ranges) -> Batch | None:
        """Return any cells as one batch, with their halo; None if no committed node has a part."""
        nodes = ranges.expanded(ranges.coarsened(cells, self.order - self.node_order))
        if (opened := next(filter(None, map(shelf.visit, nodes.tolist())), None)) is None:
            return None
        around = shelf.read(self.reach(cells)) if self.needs.halo else None
        return self.batch(opened, shelf.read(cells), around)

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
                whole = np.array([[piece.start, piece.stop]])
                own = whole if piece.wanted is None else piece.wanted
                reach = self.reach(own)
                jobs.append((piece.visit, own, reach, shelf.slots(reach, piece.visit)))
            shelf.fill(list(dict.fromkeys(slot for job in jobs for slot in job[3])))
            return [functools.partial(make, *job) for job in jobs]

        due = visit.bundles(plans, waits=(waits := self.origin.store.waits))
        if not waits:
            return itertools.chain.from_iterable(map(prepare, due))
        cost, budget = visit.encoded_size, visit.FETCH_BUDGET
        ahead = pool.ordered(prepare, due, waits=True, cost=cost, budget=budget)
        return itertools.chain.from_iterable(ahead)

    def node_name(self, node: int) -> str:
        """Return a node's decimal id, or a lone leaf's path."""
        if isinstance(self.origin, LoneLeaf):
            return self.origin.store.name
        return str(morton.to_decimal(morton.from_nested(node, self.node_order)))
