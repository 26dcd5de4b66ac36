"""Decoding chunks and copying their pieces into the output of a read."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.compression import Buffer
from leafcube.formats.tiles import copy_tiles
from leafcube.formats.zarr.chain import Chain
from leafcube.formats.zarr.planning import Piece

STAGE_BYTES = 2**19
"""Small chunks are decoded side by side into this much memory, which stays in a core's cache."""


class _Stages(threading.local):
    spare: memoryview | None = None


_stages = _Stages()


@functools.cache
def _in_bytes(ndim: int, itemsize: int) -> NDArray[np.int64]:
    """Return the factors that turn a piece's offsets and strides into bytes."""
    return np.array([itemsize] * 2 + [1] * ndim + [itemsize] * 2 * ndim)


def _positions(first: int, shape: Piece, strides: Piece) -> NDArray[np.int64]:
    positions = np.array([first])
    for length, stride in zip(shape, strides, strict=True):
        positions = np.add.outer(positions, stride * np.arange(length)).ravel()
    return positions


class Placer:
    """Fills a C-ordered output. Each call that frees the GIL may have to wait to get it back,
    so the pieces of many small chunks are placed together, at the latest by :meth:`flush`."""

    __slots__ = ("_out", "_rows", "_stage", "_used")

    def __init__(self, out: NDArray[Any]) -> None:
        self._out = out
        self._rows: list[Piece] = []
        self._used = 0
        self._stage, _stages.spare = _stages.spare or memoryview(bytearray(STAGE_BYTES)), None

    def decode(self, chain: Chain, body: Buffer, pieces: list[Piece]) -> None:
        """Decode a chunk and place its pieces."""
        if chain.nbytes > STAGE_BYTES or self._out.dtype.hasobject:
            self._copy(np.asarray(chain.decode(body), order="C"), pieces)
        else:
            chain.decode_into(body, self._reserve(chain.decoded_bytes, pieces))

    def fill(self, value: NDArray[Any], pieces: list[Piece]) -> None:
        """Set the pieces of an absent chunk to a 0-d value."""
        ndim = len(pieces[0]) // 3
        repeated = [(0, *row[1 : 2 + ndim], *[0] * ndim, *row[2 + 2 * ndim :]) for row in pieces]
        if value.nbytes > STAGE_BYTES or value.dtype.hasobject:
            self._copy(value, repeated)
        else:
            self._reserve(value.nbytes, repeated)[:] = value.tobytes()

    def _reserve(self, nbytes: int, pieces: list[Piece]) -> memoryview:
        if self._used + nbytes > STAGE_BYTES:
            self._place_staged()
        start, self._used = self._used, self._used + nbytes
        first = start // self._out.itemsize
        self._rows += [(first + row[0], *row[1:]) for row in pieces] if first else pieces
        return self._stage[start : self._used]

    def _place_staged(self) -> None:
        if self._rows:
            self._copy(self._stage, self._rows)
        self._rows, self._used = [], 0

    def flush(self) -> None:
        """Place what is left, and leave the stage to this thread's next placer."""
        self._place_staged()
        _stages.spare = self._stage

    def _copy(self, source: Any, rows: list[Piece]) -> None:
        out, ndim = self._out, len(rows[0]) // 3
        if not out.dtype.hasobject:
            return copy_tiles(
                source, out, np.multiply(rows, _in_bytes(ndim, out.itemsize)), out.itemsize
            )
        # References cannot be moved as bytes.
        for row in rows:
            shape, strides, out_strides = (row[2 + i * ndim : 2 + (i + 1) * ndim] for i in range(3))
            values = source.reshape(-1)[_positions(row[0], shape, strides)]
            out.reshape(-1)[_positions(row[1], shape, out_strides)] = values
        return None
