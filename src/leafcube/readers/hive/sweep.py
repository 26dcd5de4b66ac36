"""The writer's former way to its own digests."""

import types
from collections.abc import Iterator
from typing import Any

from leafcube.readers.hive.scan import LoneLeaf as Source
from leafcube.readers.hive.scan import Scan

Piece = Any
__all__ = ["Piece", "Source", "map_digests"]


def map_digests(sources: Any, fields: Any, work: Any, *, threads: Any = None) -> Iterator[Any]:
    def run(batch: Any) -> Any:
        leaf = types.SimpleNamespace(first_index=0, cell_order=batch.order)
        return work(types.SimpleNamespace(leaf=leaf), [[batch.digests]])

    return Scan.of_leaf(sources[0].store, fields, word=sources[0].word).map(run, threads=threads)
