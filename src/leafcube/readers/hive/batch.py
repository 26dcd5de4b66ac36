"""What a scan hands to a measure: some cells, and what was asked for about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.cells import Indices
from leafcube.tdigest.batch import Digests, Floats


@dataclass(frozen=True, slots=True)
class Needs:
    """What a batch must hold besides the digests of its own cells."""

    halo: float = 0
    """In metres: how far from a cell's centre the centres of the neighbours that it needs lie."""
    fields: tuple[str, ...] = ()
    """Other t-digest fields of the same hive, such as a ground class."""
    dense: tuple[str, ...] = ()
    """Dense variables."""
    times: bool = False
    """Every digest carries `Digests.times`. Leaves are then read, since a pyramid blurs times."""
    block_levels: int = 0
    """The halo surrounds, and holds, the whole of each cell's ancestor so many orders up."""

    def __or__(self, other: Self) -> "Needs":
        return Needs(
            max(self.halo, other.halo),
            tuple(dict.fromkeys(self.fields + other.fields)),
            tuple(dict.fromkeys(self.dense + other.dense)),
            self.times or other.times,
            max(self.block_levels, other.block_levels),
        )


class Doubt(NamedTuple):
    """The weight of merged centroids that straddle a bound of the selected period, by cell."""

    cells: Indices
    weights: Floats

    @classmethod
    def summed(cls, parts: Sequence["Doubt"]) -> "Doubt | None":
        if not any(part.cells.size for part in parts):
            return None
        cells, owners = np.unique(np.concatenate([p.cells for p in parts]), return_inverse=True)
        sums = np.bincount(owners, np.concatenate([part.weights for part in parts]))
        return cls(cells, sums.astype(np.float64))


@dataclass(slots=True)
class Batch:
    """Wanted cells that have data. Cells are ascending NESTED indices at ``order``."""

    order: int
    latitude: str
    weights: str
    """``"counts"`` or ``"flux"``."""
    cells: Indices
    digests: Digests
    """One for each cell, its fields and windows pooled. Empty if the scan has no digest field."""
    around: Digests
    """Those, and at least all others in the halo, in or out of the area. There may be more."""
    fields: dict[str, Digests] = field(default_factory=dict)
    """Each other field that is needed, over the cells and their halo."""
    dense: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Each dense variable that is needed, a value for each cell. A float's fill is NaN."""
    doubt: Doubt | None = None
    """Its cells need not be among the batch's own, since such weight may be left out."""
    node: int = 0
    source: str = ""
    """What the cells were read from, for messages."""

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, chosen: NDArray[Any]) -> "Batch":
        """Return the cells that a mask or an index array picks, with the same surroundings."""
        return replace(
            self,
            cells=self.cells[chosen],
            digests=self.digests.take(chosen) if len(self.digests) else self.digests,
            dense={name: values[chosen] for name, values in self.dense.items()},
        )

    def in_blocks(self, levels: int) -> "Batch":
        """Return all the cells of `Needs.block_levels`. Dense variables do not come with more."""
        blocks = self.around.cells >> 2 * levels
        is_held = np.isin(blocks, self.cells >> 2 * levels)
        if is_held.sum() == len(self):
            return self
        digests = self.around.take(is_held)
        return replace(self, cells=digests.cells, digests=digests, dense={})

    def lonlat(self, cells: Indices | None = None) -> tuple[Floats, Floats]:
        """Return the centres of ``cells``, by default the batch's own, in degrees."""
        words = morton.from_nested(self.cells if cells is None else cells, self.order)
        lon, lat = morton.to_lonlat(words, latitude=self.latitude, threads=1)
        return np.asarray(lon), np.asarray(lat)
