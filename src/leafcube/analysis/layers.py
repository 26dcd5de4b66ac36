"""Some fields of one hive, read as one digest for each cell of a chosen order."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xxhash

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError
from leafcube.readers.hive import sweep
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.sweep import Piece, Source
from leafcube.tdigest.batch import Digests

LEAVES_AT_ONCE = 64
"""No more of a layer's leaves than this are held open."""

Narrow = Callable[[int, Ranges], Ranges]
"""Picks among the wanted cells of a shard."""


@dataclass(frozen=True, slots=True)
class Visit:
    """An opened leaf. Its cells are NESTED indices at the layer's order."""

    shard: int
    version: int
    """A hash of the leaf's stamp."""
    leaf: Leaf
    cells: Ranges
    """The wanted cells that were observed or, without exact occupancy, that may have been."""
    pieces: list[Piece]

    @property
    def weights(self) -> set[str]:
        return {array.element.weights for array in self.leaf.fields}


def _ties_are_sorted(digests: Digests) -> bool:
    used = slice(digests.offsets[0], digests.offsets[-1])
    means, weights = digests.means[used], digests.weights[used]
    falls = weights[1:] < weights[:-1]
    return not (falls.any() and (falls & (means[1:] == means[:-1])).any())


@dataclass(frozen=True, slots=True)
class Layer:
    """What to read. It pickles as addresses, and holds nothing that was read."""

    catalog: Catalog
    fields: tuple[str, ...]
    selection: Selection
    """Its order is the layer's. Finer cells of the hive are pooled into their ancestors."""

    @classmethod
    def checked(cls, catalog: Catalog, field: Any, selection: Selection) -> Self:
        names = field if isinstance(field, list | tuple) else [field]
        paths = tuple(catalog.field_path(name) for name in names)
        if not paths or len(set(paths)) < len(paths):
            raise ValueError(f"field must be a name, or a list of different names, got {field!r}")
        return cls(catalog, paths, selection)

    @property
    def name(self) -> str:
        return ", ".join(path.rpartition("/")[2] for path in self.fields)

    @property
    def shard_order(self) -> int:
        return self.catalog.manifest.shard_order

    @property
    def _shift(self) -> int:
        return 2 * (self.catalog.manifest.cell_order - self.selection.cell_order)

    def shards(self) -> Indices:
        return self.catalog.shards(self.selection)

    def _open(self, shard: int, source: Source, narrow: Narrow | None) -> Visit | None:
        leaf = sweep.open_source(source, self.fields)
        if leaf is None:
            return None
        first, shift = leaf.first_index, self._shift
        size = 4 ** sweep.chunk_depth(leaf)
        cells = source.ranges
        if cells is None:
            cells = np.array([[first, first + leaf.length]]) >> shift
        if narrow is not None:
            cells = narrow(shard, cells)
        pieces = sweep.plan(leaf, (cells << shift) - first, max(size, 1 << shift))
        if leaf.bitmap is not None:
            seen = ranges.set_bits(leaf.bitmap)
        elif leaf.is_full:
            seen = np.array([[0, leaf.length]])
        else:
            seen = np.array([(piece.start, piece.stop) for piece in pieces], np.int64).reshape(
                -1, 2
            )
        cells = ranges.intersection(ranges.coarsened(seen + first, shift // 2), cells)
        stamp = json.dumps(leaf.commit.stamp and leaf.commit.stamp.record)
        return Visit(shard, xxhash.xxh3_64_intdigest(stamp.encode()), leaf, cells, pieces)

    def visits(self, shards: Indices, narrow: Narrow | None = None) -> Iterator[Visit]:
        """Open the committed leaves of ``shards``, in order."""
        sources = self.catalog.sources(self.selection, shards, on_map=True)
        jobs = zip(shards.tolist(), sources, strict=True)
        if self.catalog.store.waits:
            opened: Iterator[Visit | None] = pool.ordered(
                lambda job: self._open(*job, narrow), jobs, waits=True, ahead=sweep.LEAVES_AHEAD
            )
        else:
            opened = (self._open(*job, narrow) for job in jobs)
        return filter(None, opened)

    def first_weights(self) -> set[str]:
        """Return the kinds of weight in the hive's first leaf, which also checks the names."""
        first = self.catalog.first_leaf
        if first is None:
            return set()
        leaf = Leaf(Commit(first.store), self.fields, coverage=False)
        sweep.chunk_depth(leaf)
        return {array.element.weights for array in leaf.fields}

    def fetched(self, visits: Iterable[Visit]) -> Iterator[tuple[Visit, Piece]]:
        """Yield the pieces of opened leaves with their bytes, ascending."""
        under_way: deque[Visit] = deque()

        def plans() -> Iterator[list[Piece]]:
            for visit in visits:
                under_way.append(visit)
                yield visit.pieces

        for piece in sweep.fetched(plans(), waits=self.catalog.store.waits):
            while under_way[0].leaf is not piece.leaf:
                under_way.popleft()
            yield under_way[0], piece

    def digests(self, visit: Visit, piece: Piece) -> Digests | None:
        """Decode a piece into one sorted digest for each cell, labelled with its NESTED index."""
        batches = [
            self._labelled(visit.leaf, batch)
            for which in range(len(self.fields))
            for batch in piece.digests(which)
        ]
        if not batches:
            return None
        if len(batches) > 1 or self._shift or not _ties_are_sorted(batches[0]):
            return Digests.pooled(batches)
        return batches[0]

    def _labelled(self, leaf: Leaf, digests: Digests) -> Digests:
        first, last = digests.cells[[0, -1]].tolist()
        # The grid was cut to the coverage, so weight outside it would vanish unnoticed.
        if leaf.bitmap is not None:
            covered = leaf.observed(first, last + 1)[digests.cells - first]
            if not covered.all():
                cell = morton.to_decimal(leaf.word(digests.cells[covered.argmin()]))
                raise FormatError(
                    f"{leaf.name}: cell {cell} has a digest, "
                    "but the leaf's coverage says that it was never observed"
                )
        return replace(digests, cells=digests.cells + leaf.first_index >> self._shift)
