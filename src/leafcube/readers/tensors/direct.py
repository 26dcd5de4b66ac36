"""The short way to a block, for whole chunks of one leaf that are binned just as they are stored.

Each tensor empties the core's cache, so every step of Python between two of them is slow, and
holds up the other threads. Whatever is amiss is left to the general way, which names it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels.morton import mark_block
from leafcube.kernels.tdigest import unframe
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.visit import Piece
from leafcube.readers.tensors import recycling
from leafcube.tdigest import scratch
from leafcube.tdigest.batch import Digests
from leafcube.tdigest.window import WindowRule

Parts = tuple[NDArray[Any], NDArray[np.uint8], tuple[float, float], int]


class DirectBlocks:
    """Makes blocks of ``4**depth`` cells from an array of float32 digests."""

    def __init__(
        self, array: RaggedArray, rule: WindowRule, binning: str, depth: int, dtype: np.dtype[Any]
    ) -> None:
        self._array, self._rule, self._binning = array, rule, binning
        self._depth, self._dtype, self._side, self._cells = depth, dtype, 2**depth, 4**depth

    @staticmethod
    def suits(array: RaggedArray, depth: int) -> bool:
        is_whole = array.chunk_size <= 4**depth and array.length % array.chunk_size == 0
        return is_whole and array.element.dtype.itemsize == 4

    def block(self, piece: Piece) -> tuple[Parts, float] | None:
        """Return a piece's block and the weight outside its window; None if it is not that easy."""
        if piece.wanted is not None or piece.encoded is None:
            return None
        array, rule, visit, side = self._array, self._rule, piece.visit, self._side
        frames, nbytes = [], 0
        for chunk, body in zip(piece.chunks, piece.encoded, strict=True):
            if body is None or type(frame := array.frame(chunk.number, body)) is not bytes:
                return None
            frames.append((frame, chunk.number * array.chunk_size))
            nbytes += len(frame)
        room = scratch.unpacking(self._cells, nbytes // 8)
        ends, low, high = [0], math.inf, -math.inf
        try:
            for frame, first in frames:
                words, runs, held = np.frombuffer(frame, "<u4"), array.chunk_size, ends[-1]
                count, least, most = unframe(words, runs, first, held, rule.bottom, rule.top, *room)
                if count < 0:
                    return None
                ends.append(count)
                low, high = min(low, least), max(high, most)
            z0, bins, dz = rule.place(low, high)
            digests = Digests.in_room(room, ends[-1])
            mask, places = np.empty((side, side), np.uint8), np.empty(ends[-1], np.int64)
            bits, start = visit.occupancy.bits(piece.start, self._cells)
            mark_block(bits, start, self._depth, digests.cells, mask, places)
            tensor, unclean = recycling.array((side, side, bins), self._dtype)
            rows = tensor.reshape(-1, bins)
            outside = digests.rasterize(rows, places, z0, dz, self._binning, unclean)
        except ValueError:
            return None
        if len(frames) == 1:
            clipped = np.add.reduce(outside)
        else:  # chunk by chunk, to the same last bit as where threads share a block
            clipped = sum(map(np.add.reduce, np.split(outside, ends[1:-1])))
        word = visit.leaves[0].word(piece.start - visit.first, self._depth)
        return (tensor, mask, (z0, dz), word), float(clipped)
