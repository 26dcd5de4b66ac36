"""Where some cells fall in a tile, and how their values get there.

``out`` is always the tile's array with its two pixel axes flattened.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.cells import Indices
from leafcube.kernels import grid as kernels
from leafcube.tdigest.batch import Floats

_FOLDS = {"sum": kernels.SUM, "min": kernels.LEAST, "max": kernels.GREATEST}


@dataclass(frozen=True, slots=True)
class Placed:
    """Each cell is one pixel, so several threads may paint at once."""

    pixels: Indices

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
    samples: int

    @classmethod
    def whole(cls, pixels: Indices) -> Self:
        """Put each cell wholly in one pixel, which others may share."""
        return cls((np.arange(pixels.size + 1), pixels, np.ones(pixels.size, np.int64)), 1)

    def mark(self, out: NDArray[np.uint8], state: int) -> None:
        pixels = self.links[1][self.links[1] >= 0]
        out[pixels] = np.maximum(out[pixels], state)

    def count(self, out: Indices) -> None:
        np.add.at(out, self.links[1][self.links[1] >= 0], 1)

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


Landing = Placed | Shared
