"""Copying the pieces of decoded chunks into the output of a read."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.read_plan import Integers, ReadPlan
from leafcube.tiles.copy import Frames, copy_tiles, copy_zstd_tiles

STAGE_BYTES = 2**19
"""Small chunks are gathered in this much memory, which stays in a core's cache."""
_INBOX_BYTES = 2**18
"""Stored bytes are read this many at a time, for the same reason."""


class _Stages(threading.local):
    spare: memoryview | None = None
    inbox: NDArray[np.uint8] | None = None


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


class Placer:
    """Takes the chunks of a plan in turn, from number ``first``, and fills a C-ordered output.

    A call that frees the GIL may have to wait to get it back, so many small chunks are placed
    with one, at the latest by :meth:`finish`.
    """

    def __init__(self, plan: ReadPlan, first: int, out: NDArray[Any]) -> None:
        self._plan, self._first, self._out = plan, first, out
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

    def add_zstd(self, chunks: Frames, nbytes: int) -> bool:
        """Take whole chunks of ``nbytes`` that are still compressed; on False, none was taken."""
        self._place(self._stage)
        count = len(chunks.lengths)
        tiles, edges = self._tiles(count)
        starts = self._plan.spans[self._first : self._first + count, 0]
        itemsize = self._out.itemsize
        tiles[:, 0] += (starts * itemsize).repeat(edges[1:] - edges[:-1])
        scratch = self._stage[:nbytes] if nbytes <= STAGE_BYTES else np.empty(nbytes, np.uint8)
        done = copy_zstd_tiles(chunks, scratch, self._out, tiles, edges - edges[0], itemsize)
        self._first += count * done
        return done

    def add_zstd_from(
        self, nbytes: int, descriptor: int, offsets: Integers, lengths: Integers
    ) -> bool:
        """Do as :meth:`add_zstd` with chunks that are still in an open file."""
        if _stages.inbox is None:
            _stages.inbox = np.empty(_INBOX_BYTES, np.uint8)
        inbox = _stages.inbox if (most := lengths.max()) <= _INBOX_BYTES else np.empty(most, "u1")
        return self.add_zstd(Frames(inbox, offsets, lengths, descriptor), nbytes)

    def finish(self) -> None:
        """Place what is left, and leave the stage to this thread's next placer."""
        self._place(self._stage)
        _stages.spare = self._stage

    def _tiles(self, count: int) -> tuple[Integers, Integers]:
        """Return the tiles of the next chunks, in bytes unless of objects, and their edges."""
        edges = self._plan.edges[self._first : self._first + count + 1]
        unit = 1 if self._out.dtype.hasobject else self._out.itemsize
        factors = _in_bytes(self._plan.tiles.shape[1] // 3, unit)
        return self._plan.tiles[edges[0] : edges[-1]] * factors, edges

    def _place(self, source: Any) -> None:
        if not self._starts:
            return
        out, ndim = self._out, self._plan.tiles.shape[1] // 3
        tiles, edges = self._tiles(len(self._starts))
        counts = edges[1:] - edges[:-1]
        if any(self._repeated):
            fills = np.array(self._repeated).repeat(counts)
            tiles[fills, 0] = tiles[fills, 2 + ndim : 2 + 2 * ndim] = 0
        tiles[:, 0] += np.array(self._starts).repeat(counts)
        if out.dtype.hasobject:  # references cannot be moved as bytes
            for tile in tiles:
                shape, strides, out_strides = tile[2:].reshape(3, ndim)
                values = source[_items(tile[0], shape, strides)]
                out.reshape(-1)[_items(tile[1], shape, out_strides)] = values
        else:
            copy_tiles(source, out, tiles, out.itemsize)
        self._first += len(self._starts)
        self._starts, self._repeated, self._used = [], [], 0
