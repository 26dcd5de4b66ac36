"""What cells hand to their zones: amounts that add up, and heights that pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from leafcube import cells as ranges
from leafcube.analysis.passes import MINUTE_BITS
from leafcube.cells import Indices
from leafcube.tdigest.batch import Digests, Floats

WEIGHT, SQUARES = "weight", "squared shares"
"""Two tallies: the weight times its cell's share of the zone, and times that share squared."""


def _rows_of(owners: Indices, cells: Indices) -> tuple[Indices, Indices]:
    """Return the rows that each of ``cells`` owns, back to back, and how many each has."""
    runs = owners.searchsorted(np.stack([cells, cells + 1], axis=1))
    return ranges.expanded(runs), runs[:, 1] - runs[:, 0]


class Sums(NamedTuple):
    """Amounts by owner and by the minute of their pass. An owner is a cell or a zone."""

    owners: Indices
    minutes: Indices
    amounts: Floats
    """(quantities, rows)."""

    @classmethod
    def summed(cls, parts: Sequence["Sums"]) -> Self:
        """Return one row for each owner and minute, ascending. Rows are added in their order."""
        owners, minutes, amounts = (
            np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)
        )
        keys, rows = np.unique(owners << MINUTE_BITS | minutes, return_inverse=True)
        sums = np.stack([np.bincount(rows, own, keys.size) for own in amounts], dtype=np.float64)
        return cls(keys >> MINUTE_BITS, keys & 2**MINUTE_BITS - 1, sums)

    def take(self, chosen: np.ndarray) -> "Sums":
        return Sums(self.owners[chosen], self.minutes[chosen], self.amounts[:, chosen])

    def shared(self, cells: Indices, zones: Indices, shares: Floats) -> "Sums":
        rows, sizes = _rows_of(self.owners, cells)
        own = self.take(rows)
        return Sums(zones.repeat(sizes), own.minutes, own.amounts * shares.repeat(sizes))


class Spots(NamedTuple):
    """Single heights, each of one cell in one pass, which a zone keeps apart for a robust fit."""

    owners: Indices
    cells: Indices
    minutes: Indices
    shares: Floats
    facts: Floats
    """(5, spots): a place in space, a time in years, and a height."""

    @classmethod
    def none(cls) -> Self:
        empty = np.empty(0, np.int64)
        return cls(empty, empty, empty, np.empty(0), np.empty((5, 0)))

    @classmethod
    def joined(cls, parts: Sequence["Spots"]) -> "Spots":
        """Return them by owner, ascending."""
        whole = cls(*(np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)))
        return whole.take(whole.owners.argsort(kind="stable"))

    def take(self, chosen: np.ndarray) -> "Spots":
        owners, cells, minutes = self.owners[chosen], self.cells[chosen], self.minutes[chosen]
        return Spots(owners, cells, minutes, self.shares[chosen], self.facts[:, chosen])

    def shared(self, cells: Indices, zones: Indices, shares: Floats) -> "Spots":
        rows, sizes = _rows_of(self.owners, cells)
        return self.take(rows)._replace(owners=zones.repeat(sizes), shares=shares.repeat(sizes))


@dataclass(slots=True)
class Sample:
    """Its owners, and its digests' cells, are positions in a batch until it is `shared`."""

    tallies: dict[str, Sums] = field(default_factory=dict)
    digests: dict[str, Digests] = field(default_factory=dict)
    spots: Spots | None = None

    def shared(self, cells: Indices, zones: Indices, shares: Floats) -> "Sample":
        """Give each of ``zones`` its share of one of ``cells``. Its digests await pooling."""
        tallies = {name: own.shared(cells, zones, shares) for name, own in self.tallies.items()}
        tallies[SQUARES] = self.tallies[WEIGHT].shared(cells, zones, shares * shares)
        found = {}
        for name, digests in self.digests.items():
            rows = digests.cells.searchsorted(cells)
            known = np.append(digests.cells, -1)[rows] == cells
            own = digests.take(rows[known])
            weights = own.centroids[1] * shares[known].astype(np.float32).repeat(own.sizes)
            found[name] = replace(own, cells=zones[known], weights=weights)
        return Sample(tallies, found, self.spots and self.spots.shared(cells, zones, shares))
