"""Where some cells fall in a tile, and how their values get there.

``out`` is always the tile's array with its two pixel axes flattened.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.cells import Indices
from leafcube.kernels import grid as kernels
from leafcube.tdigest.batch import Floats

_FOLDS = {"sum": kernels.SUM, "min": kernels.LEAST, "max": kernels.GREATEST}


@dataclass(frozen=True, slots=True)
class Unshared:
    """Each cell is one pixel, so several threads may paint at once."""

    pixels: Indices
    cells: Indices | None = None
    """Which of a batch's cells land, perhaps more than once; by default each in its turn."""

    def moved(self, step: int) -> Self:
        return replace(self, pixels=self.pixels + step)

    def mark(self, out: NDArray[np.uint8], state: int) -> None:
        out[self.pixels] = state

    def put(self, out: NDArray[Any], values: NDArray[Any]) -> None:
        out[:, self.pixels] = values

    def add_bins(self, out: NDArray[Any], rows: NDArray[Any]) -> None:
        out[self.pixels] = rows


@dataclass(frozen=True, slots=True)
class Shared:
    """Each cell is shared among the pixels it overlaps. The order of painting affects rounding."""

    links: tuple[Indices, Indices, Indices]
    """Each cell's offsets into the other two: its pixels, and how many of its samples hit each."""
    samples: int
    cells: Indices | None = None
    """As in `Unshared`."""

    @classmethod
    def singly(cls, pixels: Indices, hits: Any = 1, samples: int = 1, cells: Any = None) -> Self:
        """Put each cell in one pixel, which others may share."""
        links = np.arange(pixels.size + 1), pixels, np.full(pixels.size, hits, np.int64)
        return cls(links, samples, cells)

    def moved(self, step: int) -> Self:
        offsets, pixels, hits = self.links
        return replace(self, links=(offsets, np.where(pixels >= 0, pixels + step, -1), hits))

    def shares(self) -> tuple[Indices, Indices, Floats]:
        """Return cells, pixels, and the share of the one that lies in the other."""
        offsets, pixels, hits = self.links
        cells = np.arange(offsets.size - 1) if self.cells is None else self.cells
        inside = pixels >= 0
        return cells.repeat(np.diff(offsets))[inside], pixels[inside], hits[inside] / self.samples

    def mark(self, out: NDArray[np.uint8], state: int) -> None:
        pixels = self.links[1][self.links[1] >= 0]
        out[pixels] = np.maximum(out[pixels], state)

    def count(self, out: Indices, counted: NDArray[np.bool_]) -> None:
        offsets, pixels, _ = self.links
        np.add.at(out, pixels[(pixels >= 0) & counted.repeat(np.diff(offsets))], 1)

    def fold(self, out: Floats, values: Floats, method: str) -> None:
        kernels.fold(*self.links, self.samples, _FOLDS[method], np.ascontiguousarray(values), out)

    def average(self, out: Floats, values: Floats, seen: Indices, variances: Floats) -> None:
        kernels.average(*self.links, np.ascontiguousarray(values), out, seen, variances)

    def add_bins(self, out: NDArray[Any], rows: NDArray[Any]) -> None:
        if out.dtype.kind == "f":
            kernels.share(*self.links, self.samples, rows, out)
        elif kernels.deal(*self.links, rows, out, np.empty(self.samples, np.int64)):
            raise ValueError(
                "a bin's count is too large for uint32; choose a finer pixel_size or resolution"
            )


Landing = Unshared | Shared
