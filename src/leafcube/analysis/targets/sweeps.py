"""Going over a scan's cells more than once, as an axis of heights or times needs, in one read."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.shelf import Shelf
from leafcube.readers.hive.visit import Visit, encoded_size

R = TypeVar("R")

HELD_BYTES = 512 * 2**20
"""Up to this many encoded bytes are kept from one sweep to the next."""


class Opened(NamedTuple):
    """A scan's nodes, and the shelf that they were opened through if it needs a halo."""

    scan: Scan
    visits: Iterable[Visit]
    shelf: Shelf | None

    @classmethod
    def of(cls, scan: Scan, open_nodes: Callable[[Shelf | None], Iterable[Visit]]) -> "Opened":
        shelf = scan.shelf() if scan.needs.halo else None
        return cls(scan, open_nodes(shelf), shelf)

    def held(self, budget: int = HELD_BYTES) -> "Opened":
        """Keep the nodes, and the bytes of the first ones. A shelf keeps its own."""
        visits, first = list(self.visits), []
        for visit in visits if self.shelf is None else ():
            if (budget := budget - encoded_size(visit.pieces)) < 0:
                break
            first.append(visit)
        pieces = self.scan.fetched([visit.pieces for visit in first])
        for visit, own in itertools.groupby(pieces, lambda piece: piece.visit):
            visit.pieces = list(own)
        return self._replace(visits=visits)

    def map(self, work: Callable[[Batch], R], threads: int | None) -> Iterator[R]:
        return self.scan.map(work, self.visits, threads=threads, shelf=self.shelf)
