"""Tiles copied out of zstd chunks by a kernel, which lets go of the GIL once for them all."""

import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.kernels import tiles as kernels
from leafcube.tiles import libzstd
from leafcube.tiles.copy import Memory, checked

Bytes = NDArray[np.uint8]
Counts = NDArray[np.int64]

_KEPT_BYTES = 2**18
"""What a thread keeps for stored bytes, and again for decoded ones. Both stay in its cache."""
_HELPING_BYTES = 2**17
"""Threads that share chunks take about this much, decoded, at a time."""


class _Kept(threading.local):
    def __init__(self) -> None:
        self.inbox, self.scratch = np.empty((2, _KEPT_BYTES), np.uint8)


_kept = _Kept()


def _room(kept: Bytes, nbytes: int) -> Bytes:
    return kept if nbytes <= kept.size else np.empty(nbytes, np.uint8)


@functools.cache
def _pread() -> int:
    """Return the address of C's ``pread``, or 0 where there is none."""
    if not hasattr(os, "pread"):
        return 0
    return ctypes.cast(ctypes.CDLL(None).pread, ctypes.c_void_p).value or 0


class ChunkRun(NamedTuple):
    """Some chunks, as the kernel takes them. Several threads may work through a shared one."""

    extents: Counts
    end: int
    order: Counts
    edges: Counts
    claimed: Counts
    helping: int


class ZstdChunks:
    """Chunks that each decode to ``nbytes``, and the target of their tiles.

    Chunk ``i`` is the source of ``plan[edges[i]:edges[i + 1]]``; an absent one, of length -1, is
    all items ``fill``. A copy that returns False is not done: a chunk is damaged or missized.
    """

    def __init__(
        self, nbytes: int, target: Memory, plan: ArrayLike, edges: Counts, fill: bytes
    ) -> None:
        self._nbytes, self._edges, self._fill = nbytes, edges, np.frombuffer(fill, np.uint8)
        scratch = _room(_kept.scratch, nbytes)[:nbytes]
        _, self._target, self._plan = checked(scratch, len(fill), target, len(fill), plan)

    @staticmethod
    def is_available() -> bool:
        return libzstd.decoder() is not None and bool(_pread())

    def run(self, first: int, extents: Counts, end: int, *, shared: bool = False) -> ChunkRun:
        """Describe the chunks from number ``first`` on, by rows of offset and length."""
        if len(edges := self._edges[first : first + len(extents) + 1]) <= len(extents):
            raise ValueError("chunks need an edge on either side")
        helping = -(-_HELPING_BYTES // self._nbytes) if shared else len(extents)
        return ChunkRun(
            extents, end, extents[:, 0].argsort(), edges, np.zeros(1, np.int64), helping
        )

    def copy_from_memory(
        self, first: int, chunks: Sequence[bytes | bytearray | memoryview]
    ) -> bool:
        # For chunks of the usual sizes, a copy is quicker than finding where each one is.
        frames = np.frombuffer(bytearray().join(chunks), np.uint8)
        extents = np.empty((len(chunks), 2), np.int64)
        extents[:, 1] = list(map(len, chunks))
        extents[:, 0] = extents[:, 1].cumsum() - extents[:, 1]
        return self._copy(self.run(first, extents, frames.size), -1, frames)

    def copy_from_file(self, descriptor: int, run: ChunkRun) -> bool:
        longest = self._nbytes + self._nbytes // 128 + 1024  # more than zstd makes of any data
        return self._copy(run, descriptor, _room(_kept.inbox, longest))

    def _copy(self, run: ChunkRun, descriptor: int, frames: Bytes) -> bool:
        decoder = libzstd.decoder()
        assert decoder is not None
        scratch = _room(_kept.scratch, self._nbytes)[: self._nbytes]
        sources = decoder.function, decoder.context, _pread(), descriptor, frames, scratch
        return kernels.copy_zstd_tiles(*sources, *run, self._target, self._plan, self._fill)
