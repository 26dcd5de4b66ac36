"""The short way to a block, for whole chunks of one leaf that are binned just as they are stored.

One kernel does nearly all of it. Whatever is amiss is left to the general way, which names it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import as_input
from leafcube.kernels.blocks import fill_block
from leafcube.kernels.tdigest import unframe
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.visit import Piece
from leafcube.readers.tensors import recycling
from leafcube.tdigest import scratch
from leafcube.tdigest.batch import BIN_LIMITS
from leafcube.tdigest.window import WindowRule
from leafcube.tiles import libzstd

Parts = tuple[NDArray[Any], NDArray[np.uint8], tuple[float, float], int]

_NO_CHUNK, _NO_SOURCE, _NO_DIGESTS = as_input([], np.uint8), (0, 0, 0, 0), (0, math.inf, -math.inf)


class DirectBlocks:
    """Makes blocks of ``4**depth`` cells from an array of float32 digests."""

    def __init__(
        self, array: RaggedArray, rule: WindowRule, binning: str, depth: int, dtype: np.dtype[Any]
    ) -> None:
        self._array, self._rule, self._is_cdf = array, rule, binning == "cdf"
        self._depth, self._dtype, self._side, self._cells = depth, dtype, 2**depth, 4**depth
        self._numbers = rule.bottom, rule.top, *rule.axis, BIN_LIMITS[dtype]
        self._takes_zstd = array.is_only_zstd and rule.fit != "collapse_bins"
        """Whether the kernel is given a lone chunk as it is stored."""

    @staticmethod
    def suits(array: RaggedArray, depth: int) -> bool:
        is_whole = array.chunk_size <= 4**depth and array.length % array.chunk_size == 0
        return is_whole and array.element.dtype.itemsize == 4

    def block(self, piece: Piece) -> tuple[Parts, float] | None:
        """Return a piece's block and the weight outside its window; None if it is not that easy."""
        if piece.wanted is not None or (bodies := piece.encoded) is None:
            return None
        try:
            if self._takes_zstd and len(bodies) == 1 and bodies[0] and (zstd := libzstd.decoder()):
                array, number = self._array, piece.chunks[0].number
                array.check(number, bodies[0])
                chunk = np.frombuffer(bodies[0].toreadonly(), np.uint8)
                source = zstd.function, zstd.context, array.chunk_size, number * array.chunk_size
                room = scratch.block(self._cells, scratch.KEPT_CENTROIDS, bins := self._rule.n_bins)
                if made := self._filled(piece, chunk, source, _NO_DIGESTS, bins, room):
                    return made
                self._takes_zstd = False  # the chunks may be too large for the room
            return self._from_frames(piece, bodies)
        except ValueError:
            return None

    def _from_frames(
        self, piece: Piece, bodies: list[memoryview | None]
    ) -> tuple[Parts, float] | None:
        """Unpack the chunks one by one, and leave only the rest to the kernel."""
        array, rule, frames = self._array, self._rule, []
        for chunk, body in zip(piece.chunks, bodies, strict=True):
            if body is None or type(frame := array.frame(chunk.number, body)) is not bytes:
                return None
            frames.append((np.frombuffer(frame, "<f4"), chunk.number * array.chunk_size))
        room = scratch.block(self._cells, sum(words.size for words, _ in frames) // 2, rule.n_bins)
        (_, _, clipped, *unpacked), ends, low, high = room[0], [0], math.inf, -math.inf
        for words, first in frames:
            count, least, most = unframe(
                words, array.chunk_size, first, ends[-1], rule.bottom, rule.top, *unpacked
            )
            if count < 0:
                return None
            ends.append(count)
            low, high = min(low, least), max(high, most)
        _, bins, _ = rule.place(low, high)
        made = self._filled(piece, _NO_CHUNK, _NO_SOURCE, (ends[-1], low, high), bins, room)
        if made is None or len(frames) == 1:
            return made
        # Chunk by chunk, to the same last bit as where threads share a block.
        return made[0], float(sum(map(np.add.reduce, np.split(clipped[: ends[-1]], ends[1:-1]))))

    def _filled(
        self,
        piece: Piece,
        chunk: NDArray[np.uint8],
        source: tuple[int, int, int, int],
        held: tuple[int, float, float],
        bins: int,
        room: scratch.BlockRoom,
    ) -> tuple[Parts, float] | None:
        visit, side, depth = piece.visit, self._side, self._depth
        mask = np.empty((side, side), np.uint8)
        tensor, unclean = recycling.array((side, side, bins), self._dtype)
        bits, first_bit = visit.occupancy.bits(piece.start, self._cells)
        word = visit.leaves[0].word(piece.start - visit.first, depth)
        arrays, binning = room
        cdf_room, places = (binning, None) if self._is_cdf else (None, binning[0])
        z0, dz, clipped = fill_block(
            chunk, source, held, self._numbers, bits, first_bit, depth,
            mask, tensor, unclean, arrays, cdf_room, places,
        )  # fmt: skip
        return None if math.isnan(z0) else ((tensor, mask, (z0, dz), word), clipped)
