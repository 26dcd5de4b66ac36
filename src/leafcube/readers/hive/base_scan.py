"""What a scan of a hive and a scan of one leaf share: opening nodes, and fetching ahead."""

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from leafcube import morton, pool
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.errors import ObjectChangedError
from leafcube.readers.hive import visit
from leafcube.readers.hive.batch import Doubt
from leafcube.readers.hive.decoding import Contents, PieceDecoder
from leafcube.readers.hive.levels import Holdings
from leafcube.readers.hive.shelf import Shelf
from leafcube.readers.hive.visit import Piece, Visit
from leafcube.store import Store
from leafcube.tdigest.batch import Digests

R = TypeVar("R")

_OPENINGS = 4
"""A node that is replaced while it is being opened is opened again, up to this often."""


class BaseScan(abc.ABC):
    """What to read. A *node* is the cell that one stored object covers."""

    fields: tuple[str, ...]
    """The t-digest fields that are pooled into one digest for each cell."""

    @property
    @abc.abstractmethod
    def store(self) -> Store: ...

    @property
    @abc.abstractmethod
    def decoder(self) -> PieceDecoder: ...

    @property
    def is_pooled(self) -> bool:
        """Whether its cells are coarser than the leaves' own."""
        return False

    @property
    def _nodes_ahead(self) -> int | None:
        """How many nodes are opened at once where requests wait; None for the pool's limit."""
        return None

    @abc.abstractmethod
    def nodes(self) -> Indices:
        """Return the selected nodes that may hold data, ascending. No stamp is read."""

    @abc.abstractmethod
    def node_word(self, node: int) -> int | None:
        """Return a node's morton word, unless it is known only by its path."""

    @abc.abstractmethod
    def wanted(self, node: int) -> Ranges | None:
        """Return a node's selected cells, or None if all are."""

    @abc.abstractmethod
    def holdings(self, node: int) -> Holdings:
        """Read the stamps that tell what holds a node's cells."""

    @abc.abstractmethod
    def open(self, holdings: Holdings) -> Visit | None:
        """Open what holds a node, or return None if nothing does."""

    @abc.abstractmethod
    def warn_empty(self) -> None:
        """Tell the caller that nothing was found."""

    def node_name(self, node: int) -> str:
        """Return a node's decimal id, or a lone leaf's path."""
        word = self.node_word(node)
        return self.store.name if word is None else str(morton.to_decimal(word))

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
        if self.store.waits and len(due) > 1:
            opened = pool.ordered(open_node, due, waits=True, ahead=self._nodes_ahead)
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
        return visit.fetched(started, waits=self.store.waits)

    def digests(self, contents: Contents) -> Digests:
        """Return one digest for each cell, its fields and windows pooled."""
        found = [d for path in self.fields for d in contents.digests.get(path, ())]
        return self.decoder.pooled(found)

    def doubt(self, contents: Contents) -> Doubt | None:
        """Return the weight of the scan's fields that straddles a bound of the period, if any."""
        return Doubt.summed([d for path in self.fields for d in contents.doubt.get(path, ())])
