"""Cutting the chunks of a Zarr read into batches, and those into the threads' jobs."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from leafcube.errors import FormatError
from leafcube.formats.zarr.layout import Shape
from leafcube.readers.zarr.shards import StoredChunks

# These count decoded bytes.
_LOCAL_BATCH_BYTES = 2**22
JOB_BYTES = 2**22, 2**23
"""The least and the most that a thread takes on at once."""


class Hold:
    """One read's hold on a stored object, which the first thread to need it opens."""

    __slots__ = ("chunks", "index", "lock", "nbytes", "shape")

    def __init__(self, index: Shape, shape: Shape, itemsize: int) -> None:
        self.index = index
        self.shape = shape
        """Of its innermost chunks."""
        self.nbytes = math.prod(shape) * itemsize
        self.lock = threading.Lock()
        self.chunks: StoredChunks | None = None

    def damaged(self, position: int, error: FormatError) -> FormatError:
        assert self.chunks is not None
        return FormatError(f"{self.chunks.label(position)}: {error}")


class ChunkBatch(NamedTuple):
    """The chunks ``first..stop`` of a plan, all in one object."""

    hold: Hold
    first: int
    stop: int
    bodies: Sequence[memoryview | int] = ()
    """Once fetched: encoded bytes, or for an absent chunk which fill value it has."""

    @property
    def nbytes(self) -> int:
        return (self.stop - self.first) * self.hold.nbytes

    def cut(self, nbytes: int) -> tuple["ChunkBatch", "ChunkBatch | None"]:
        """Return about ``nbytes`` of these chunks, and the rest if there is any."""
        hold, first, stop, bodies = self
        count = max(nbytes // hold.nbytes, 1)
        if first + count >= stop:
            return self, None
        middle = first + count
        return ChunkBatch(hold, first, middle, bodies[:count]), ChunkBatch(
            hold, middle, stop, bodies[count:]
        )


def at_most(nbytes: int, batches: Iterable[ChunkBatch]) -> Iterator[ChunkBatch]:
    rest: ChunkBatch | None
    for rest in batches:
        while rest is not None:
            batch, rest = rest.cut(nbytes)
            yield batch


def jobs(batches: Iterable[ChunkBatch], left: int, threads: int) -> Iterator[list[ChunkBatch]]:
    """Regroup batches into jobs that shrink towards the end, so that the threads end together."""
    rounds = -(-left // (threads * JOB_BYTES[0]))  # a short read gives each as many equal jobs
    least, most = left // (threads * rounds), JOB_BYTES[1]
    job: list[ChunkBatch] = []
    room = 0
    rest: ChunkBatch | None
    for rest in batches:
        while rest is not None:
            room = room if job else min(max(left // (2 * threads), least), most)
            batch, rest = rest.cut(min(room, _LOCAL_BATCH_BYTES))
            job.append(batch)
            room, left = room - batch.nbytes, left - batch.nbytes
            if room < batch.hold.nbytes:
                yield job
                job = []
    if job:
        yield job
