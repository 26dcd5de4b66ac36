"""The native plane: HEALPix's own cells as pixels, with the base cells unfolded side by side."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from leafcube import morton
from leafcube.analysis.targets.landing import Unshared
from leafcube.cells import Indices, Ranges
from leafcube.kernels import as_input
from leafcube.kernels import grid as kernels
from leafcube.kernels.grid import Box
from leafcube.tdigest.batch import Floats

# Going east round a pole: where each polar base cell lies from the first, and its quarter turns.
_NORTH_CAP = ((0, 0, 0), (0, 1, 1), (1, 1, 2), (1, 0, 3))
_SOUTH_CAP = ((0, 0, 0), (-1, 0, 3), (-1, -1, 2), (0, -1, 1))


@functools.cache
def _layout(anchor: int) -> Indices:
    """Return each base cell's row, column and turns, such that ``anchor`` meets its neighbours."""
    belt, steps = np.arange(12) // 4, (np.arange(12) - anchor) % 4
    east = (steps + 1) % 4 - 1
    layout = np.stack([-east - (belt == 2), east + (belt == 0), 0 * east], axis=1)
    layout -= layout[anchor]
    if anchor // 4 != 1:
        cap = belt == anchor // 4
        layout[cap] = np.array(_NORTH_CAP if anchor < 4 else _SOUTH_CAP)[steps[cap]]
    return layout


def _span(values: Indices, low: int, size: int) -> slice:
    return slice(*values.searchsorted([low, low + size]))


@dataclass(frozen=True, slots=True)
class NativePlane:
    """Rows and columns count cells from the south corner of the base cell ``anchor``."""

    order: int
    latitude: str
    anchor: int

    pixels_are_cells: ClassVar[bool] = True
    stretch: ClassVar[float] = 1.0

    @classmethod
    def around(cls, cells: Indices, order: int, latitude: str) -> Self:
        """Return the unfolding that keeps ``cells`` closest together."""

        def spread(plane: Self) -> int:
            return sum(int(np.ptp(axis)) for axis in plane._unfolded(cells, order))

        planes = [cls(order, latitude, base) for base in np.unique(cells >> 2 * order).tolist()]
        return min(planes, key=spread, default=cls(order, latitude, 0))

    def _unfolded(self, cells: Indices, order: int) -> tuple[Indices, Indices]:
        rows, columns = np.empty(cells.size, np.int64), np.empty(cells.size, np.int64)
        kernels.unfold(as_input(cells, np.int64), order, _layout(self.anchor), rows, columns)
        return rows, columns

    def boxes(self, cells: Indices, order: int) -> Indices:
        """Return (top, left, bottom, right) of the pixels under each cell of any order."""
        rows, columns = self._unfolded(cells, order)
        boxes = np.stack([rows, columns, rows + 1, columns + 1], axis=1)
        return np.asarray(boxes << self.order - order)

    def box_around(self, cells: Ranges) -> Box:
        return kernels.enclose(as_input(cells, np.int64), self.order, _layout(self.anchor))

    def land(self, cells: Indices, bounds: Box, tile: Box) -> tuple[Unshared, Any]:
        """Return where the cells inside ``tile`` fall, and which those are unless all are."""
        pixels, layout = np.empty(cells.size, np.int64), _layout(self.anchor)
        if not kernels.place(as_input(cells, np.int64), self.order, layout, tile, pixels):
            return Unshared(pixels), None
        return Unshared(pixels[inside := pixels >= 0]), inside

    def locate(self, rows: Indices, columns: Indices, lon: Floats, lat: Floats) -> None:
        """Fill in the centres of consecutive rows and columns; NaN where no base cell lies."""
        side, parts = 2**self.order, []
        for base, (row, column, turns) in enumerate(_layout(self.anchor).tolist()):
            part = _span(rows, row * side, side), _span(columns, column * side, side)
            if lon[part].size:
                parts.append((base, turns, part))
        if sum(lon[part].size for *_, part in parts) < lon.size:
            lon[:] = lat[:] = np.nan
        for base, turns, part in parts:
            top, left = int(rows[part[0].start]) % side, int(columns[part[1].start]) % side
            east, north = lon[part], lat[part]
            for _ in range(turns):
                top, left = side - left - east.shape[1], top
                east, north = np.rot90(east), np.rot90(north)
            self._locate_in(base, top, left, east, north)

    def _locate_in(self, base: int, top: int, left: int, lon: Floats, lat: Floats) -> None:
        steps = np.arange(sum(lon.shape) - 1)
        down = np.minimum(steps, len(lon) - 1)
        ranks = morton.rowcol_to_rank(top + down, left + steps - down, self.order)
        words = morton.from_nested(ranks + np.uint64(base << 2 * self.order), self.order)
        by_ring = morton.to_lonlat(words, latitude=self.latitude, threads=1)[1]
        kernels.centres(base, 2**self.order, top, left, by_ring, lon, lat)

    def coordinates(self, rows: Indices, columns: Indices) -> dict[str, Any]:
        grid = {"cell_order": self.order, "base_cell": self.anchor, "latitude": self.latitude}
        return {
            "healpix": ((), 0, grid),
            "y": ("y", rows, {"long_name": "HEALPix row, growing to the north-west"}),
            "x": ("x", columns, {"long_name": "HEALPix column, growing to the north-east"}),
        }

    @property
    def attributes(self) -> dict[str, Any]:
        return {"grid": "native", "base_cell": self.anchor}
