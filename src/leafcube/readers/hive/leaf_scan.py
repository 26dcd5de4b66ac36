"""A scan of one leaf, flat store, column or overview that was given by its own path."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from leafcube._warnings import warn
from leafcube.cells import Indices
from leafcube.readers.hive.base_scan import BaseScan
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.decoding import PieceDecoder
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.levels import Holding, Holdings
from leafcube.readers.hive.visit import Visit
from leafcube.store import Store

_AS_STORED = PieceDecoder(None, True, {})


@dataclass(frozen=True, eq=False)
class LeafScan(BaseScan):
    """Reads arrays as they are stored: with no halo, no period and no other order."""

    leaf: Store
    fields: tuple[str, ...]
    dense: tuple[str, ...] = ()
    subtree: int | None = None
    """The word of the part to read."""
    allow_uncommitted: bool = False
    as_rows: bool = False
    """The fields may hold any rows, not only digests. The leaf's coverage is then not read."""
    level: int | None = None
    """The order of the arrays, where the caller knows it. No ``morton`` array is then read."""
    optional: Collection[str] = ()
    """The arrays that are empty if the leaf never had them."""

    @property
    def store(self) -> Store:
        return self.leaf

    @property
    def decoder(self) -> PieceDecoder:
        return _AS_STORED

    def nodes(self) -> Indices:
        return np.zeros(1, np.int64)

    def node_word(self, node: int) -> None:
        return None

    def wanted(self, node: int) -> None:
        return None

    def holdings(self, node: int) -> Holdings:
        return Holdings(node, [Holding(Commit(self.leaf), None)], [])

    def open(self, holdings: Holdings) -> Visit:
        (holding,) = holdings.found
        return self.open_version(holding.commit, holding.word)

    def open_version(self, commit: Commit | None = None, word: int | None = None) -> Visit:
        """Open the current version, or that of ``commit``. ``word`` is the node it must hold."""
        leaf = Leaf(
            commit or Commit(self.leaf),
            self.fields,
            dense=self.dense,
            allow_uncommitted=self.allow_uncommitted,
            coverage=not self.as_rows,
            word=word,
            level=self.level,
            optional=self.optional,
        )
        for array in () if self.as_rows else leaf.ragged:
            array.require_digests()
        wanted = None if self.subtree is None else leaf.subtree(self.subtree)
        return Visit(0, leaf.cell_order or 0, leaf.first_index, leaf.length, [leaf], wanted)

    def warn_empty(self) -> None:
        warn(f"{self.leaf.name} has no digest in {', '.join(self.fields)}")
