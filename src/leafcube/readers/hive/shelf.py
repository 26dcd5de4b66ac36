"""Random access to a scan's cells, for halos and patches, through bounded caches."""

import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from leafcube import cells as ranges
from leafcube._cache import Cache
from leafcube.cells import Indices, Ranges
from leafcube.readers.hive.decoding import Contents, PieceDecoder
from leafcube.readers.hive.visit import Piece, Visit, fetch

_OVERHEAD = 2048
"""Bytes of Python objects that a cached item is taken to hold besides its arrays."""


class Slot:
    """A whole piece, which the first thread that needs it fetches for all."""

    __slots__ = ("busy", "key", "piece")

    def __init__(self, piece: Piece, key: object) -> None:
        self.piece, self.key, self.busy = piece, key, threading.Lock()


class _Node:
    """A node's visit and all its pieces, which the first thread that needs them opens for all."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.is_open = False
        self.visit: Visit | None = None
        self.pieces: list[Piece] = []
        self.starts: Indices = np.empty(0, np.int64)
        self.token = object()
        """Part of its pieces' keys, since the node may be another version when it is reopened."""


class Shelf:
    """Keeps opened nodes, fetched pieces and decoded ones. Any thread of one process may use it."""

    def __init__(
        self,
        open_node: Callable[[int], Visit | None],
        decoder: PieceDecoder,
        depth: int,
        nbytes: int,
        nodes: int | None,
    ) -> None:
        """A node has 4**``depth`` cells, and about ``nbytes`` are kept in all.

        ``nodes`` is how many will be read at random; None for a reader that passes through them.
        """
        self._open_node, self._decoder, self._depth = open_node, decoder, depth
        self._node_bytes = min(4**depth // 4 + 32 * _OVERHEAD, 2**20)
        # Nodes have a cache of their own, so that chunks that are used once do not evict them.
        # They cost the most to open again, so a small budget goes to one node first.
        share = nbytes // 2 if nodes is None else min(nodes * self._node_bytes, nbytes * 3 // 4)
        for_nodes = max(share, min(self._node_bytes, nbytes))
        self._nodes: Cache[_Node] = Cache(for_nodes)
        self._slots: Cache[Slot] = Cache((nbytes - for_nodes) // 2)
        self._decoded: Cache[Contents] = Cache((nbytes - for_nodes) // 2)

    def _node(self, node: int, known: Visit | None = None) -> _Node:
        entry = self._nodes.get(node) or self._nodes.put(node, _Node(), self._node_bytes)
        with entry.busy:
            if not entry.is_open:
                if (visit := known or self._open_node(node)) is not None:
                    entry.pieces = visit.plan(visit.everything, 4**visit.chunk_depth)
                    entry.starts = np.array([piece.start for piece in entry.pieces], np.int64)
                    if len(visit.leaves) > 1:
                        self._nodes.reprice(node, self._node_bytes + visit.nbytes)
                entry.visit, entry.is_open = visit, True
        return entry

    def visit(self, node: int) -> Visit | None:
        """Return a node, opened once for all who ask; None if nothing is committed there."""
        return self._node(node).visit

    def slots(self, cells: Ranges, known: Visit | None = None) -> list[Slot]:
        """Return the pieces that hold any of ``cells``. ``known`` is an open node."""
        found = []
        is_run, shift = len(cells) == 1, 2 * self._depth  # a patch is one range: the fast path
        low, high = cells[0].tolist() if is_run else (0, 0)
        nodes: Iterable[int] = range(low >> shift, (high - 1 >> shift) + 1)
        for node in (
            nodes if is_run else ranges.expanded(ranges.coarsened(cells, self._depth)).tolist()
        ):
            entry = self._node(node, known if known is not None and known.node == node else None)
            size = entry.pieces[0].stop - entry.pieces[0].start if entry.pieces else 0
            places: Iterable[int] = range(*entry.starts.searchsorted([low - size + 1, high]))
            if not is_run:
                places = np.flatnonzero(
                    ranges.overlaps(cells, entry.starts, entry.starts + size)
                ).tolist()
            for at in places:
                piece, key = entry.pieces[at], (entry.token, at)
                found.append(self._slots.put(key, Slot(piece, key), piece.nbytes + _OVERHEAD))
        return found

    @staticmethod
    def fill(slots: Sequence[Slot]) -> None:
        """Fetch together those that no other thread is fetching, and wait for the rest."""
        slots, mine = [slot for slot in slots if slot.piece.encoded is None], list[Slot]()
        if not slots:
            return
        try:
            mine.extend(s for s in slots if s.piece.encoded is None and s.busy.acquire(False))
            # Bridging a gap would fetch chunks that a later halo has to fetch again.
            for slot, piece in zip(mine, fetch([slot.piece for slot in mine], gap=0), strict=True):
                slot.piece = piece
        finally:
            for slot in mine:
                slot.busy.release()
        for slot in slots:
            # After Ctrl-C a lock may never be released, and fetching twice is harmless.
            if slot.piece.encoded is None and slot.busy.acquire(timeout=5):
                slot.busy.release()
            if slot.piece.encoded is None:
                (slot.piece,) = fetch([slot.piece])

    def contents(self, slots: Sequence[Slot], cells: Ranges) -> Contents:
        """Return what some filled slots hold of ``cells``."""
        found = Contents()
        for slot in slots:
            if (whole := self._decoded.get(slot.key)) is None:
                whole = self._decoder.contents(slot.piece)
                for name, batches in whole.digests.items():
                    if len(batches) > 1:  # once, and not again for each halo that it lies in
                        whole.digests[name] = [self._decoder.pooled(batches)]
                self._decoded.put(slot.key, whole, whole.nbytes)
            found.add(whole, cells)
        return found

    def read(self, cells: Ranges, known: Visit | None = None) -> Contents:
        """Return what any ``cells`` hold."""
        self.fill(slots := self.slots(cells, known))
        return self.contents(slots, cells)
