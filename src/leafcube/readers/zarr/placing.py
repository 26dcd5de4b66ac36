"""Copying the pieces of decoded chunks into the output of a read."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.read_plan import Integers, ReadPlan
from leafcube.tiles.copy import copy_tiles
from leafcube.tiles.zstd_chunks import ZstdChunks

STAGE_BYTES = 2**19
"""Small chunks are gathered in this much memory, which stays in a core's cache."""


class _Stages(threading.local):
    spare: memoryview | None = None


_stages = _Stages()


@functools.cache
def _in_bytes(ndim: int, itemsize: int) -> Integers:
    """Return the factors that turn a tile's offsets and strides from items into bytes."""
    return np.array([itemsize] * 2 + [1] * ndim + [itemsize] * 2 * ndim)


def _items(first: int, shape: Integers, strides: Integers) -> Integers:
    items = np.array([first])
    for length, stride in zip(shape, strides, strict=True):
        items = np.add.outer(items, stride * np.arange(length)).ravel()
    return items


def zstd_chunks(
    plan: ReadPlan, out: NDArray[Any], nbytes: int, fill: NDArray[Any]
) -> ZstdChunks | None:
    """Return what places a plan's chunks while they are still whole and compressed, if any can."""
    if not ZstdChunks.is_available():
        return None
    tiles = plan.tiles * _in_bytes(plan.tiles.shape[1] // 3, out.itemsize)
    return ZstdChunks(nbytes, out, tiles, plan.edges, fill.tobytes())


class Placer:
    """Takes the chunks of a plan in turn, and fills a C-ordered output.

    A call that frees the GIL may have to wait to get it back, so many small chunks are placed
    with one, at the latest by :meth:`finish`.
    """

    def __init__(self, plan: ReadPlan, out: NDArray[Any]) -> None:
        self._plan, self._first, self._out = plan, 0, out
        self._starts: list[int] = []
        self._repeated: list[bool] = []
        self._used = 0
        self._stage, _stages.spare = _stages.spare or memoryview(bytearray(STAGE_BYTES)), None

    def add(self, values: Buffer | NDArray[Any], repeated: bool = False) -> None:
        """Take a chunk's span, or one value to repeat: bytes, or a flat array of objects."""
        staged = not isinstance(values, np.ndarray) and 2 * len(values) <= STAGE_BYTES
        if not staged or self._used + len(values) > STAGE_BYTES:
            self._place(self._stage)
        start = self._used
        self._starts.append(start)
        self._repeated.append(repeated)
        if staged and not isinstance(values, np.ndarray):
            self._used += len(values)
            self._stage[start : self._used] = values
        else:
            self._place(values)

    def skip_to(self, number: int) -> None:
        """Make the chunk of this number the next one to be taken."""
        if number != self._first + len(self._starts):
            self._place(self._stage)
            self._first = number

    def finish(self) -> None:
        """Place what is left, and leave the stage to this thread's next placer."""
        self._place(self._stage)
        _stages.spare = self._stage

    def _place(self, source: Any) -> None:
        if not self._starts:
            return
        out, ndim = self._out, self._plan.tiles.shape[1] // 3
        edges = self._plan.edges[self._first : self._first + len(self._starts) + 1]
        unit = 1 if out.dtype.hasobject else out.itemsize
        tiles = self._plan.tiles[edges[0] : edges[-1]] * _in_bytes(ndim, unit)
        counts = edges[1:] - edges[:-1]
        skipped = self._plan.spans[self._first : self._first + len(counts), 0] * unit
        if any(self._repeated):
            fills = np.array(self._repeated).repeat(counts)
            tiles[fills, 0] = tiles[fills, 2 + ndim : 2 + 2 * ndim] = skipped[self._repeated] = 0
        tiles[:, 0] += (self._starts - skipped).repeat(counts)
        if out.dtype.hasobject:  # references cannot be moved as bytes
            for tile in tiles:
                shape, strides, out_strides = tile[2:].reshape(3, ndim)
                values = source[_items(tile[0], shape, strides)]
                out.reshape(-1)[_items(tile[1], shape, out_strides)] = values
        else:
            copy_tiles(source, out, tiles, out.itemsize)
        self._first += len(self._starts)
        self._starts, self._repeated, self._used = [], [], 0
