"""One block's decoded bytes, fetched and decoded only as far as a read's tiles need."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from leafcube import pool
from leafcube._cache import Cache
from leafcube.errors import FormatError, blaming
from leafcube.formats.asdf import codecs, layout
from leafcube.formats.asdf.codecs import Chunk
from leafcube.formats.asdf.layout import BlockHeader, Buffer
from leafcube.readers.asdf.source import ByteSource, pieces
from leafcube.store.objects import LOCAL_GAP, REMOTE_GAP, REQUEST_BYTES
from leafcube.tiles import slabs
from leafcube.tiles.cutter import Cutter
from leafcube.tiles.slabs import CopyPlan, Window

T = TypeVar("T")
R = TypeVar("R")
Put = Callable[[Buffer, CopyPlan], None]
"""Moves the tiles of a plan from a buffer into the result."""

_READ_AHEAD = 64 * 2**20
_THREAD_BYTES = 2**20
"""Less than this is moved sooner than a thread wakes."""
_SLAB_BYTES = 2**18
"""A slab that lies across two chunks is copied once more, so slabs are small."""
_LEAST_GAP = 1024


class ReadSettings(NamedTuple):
    """What a file and all the files that it refers to share."""

    decoded: Cache[Buffer]
    max_decoded_bytes: int
    validate_checksums: bool
    threads: int | None
    memmap: bool


def place_from_memory(
    data: Buffer, plan: CopyPlan, itemsize: int, nbytes: int, put: Put, threads: int | None
) -> None:
    """Move tiles of ``nbytes`` in all out of one buffer."""
    if nbytes < _THREAD_BYTES:
        return put(data, plan)
    if nbytes >= _THREAD_BYTES * len(plan):
        # Slabs share out a large tile, and keep a transposed one within the processor's cache.
        plan = slabs.slabs(plan, itemsize, _THREAD_BYTES, _THREAD_BYTES)
    shares = pool.spans(len(plan), max(len(plan) * _THREAD_BYTES // (2 * nbytes), 1), threads)
    pool.each(lambda share: put(data, plan[slice(*share)]), shares, threads=threads)
    return None


class Block:
    """A compressed block is a row of chunks that decode apart; most codecs make just one."""

    def __init__(
        self, source: ByteSource, header: BlockHeader, label: str, settings: ReadSettings
    ) -> None:
        self.header = header
        self.cutter: tuple[object, Cutter | None] = None, None
        """For the latest kind of tile. Kept here, so that closing the file lets go of its map."""
        self.check_unchanged, self.check_length = source.check, source.check_length
        self._source = source
        self._label = label
        self._settings = settings
        self._chunks: list[Chunk] = []
        self._even = True
        self._lock = threading.Lock()
        self._identity = source.stored.name, source.stored.version, header.position

    def stored_parts(self) -> Iterator[memoryview]:
        """Yield the stored bytes in pieces of bounded size."""
        spans = pieces(self.header.data_position, self.header.used_size)
        return self._fetched(lambda span: self._source.read(*span), spans, lambda span: span[1])

    def decoded_parts(self) -> Iterator[Buffer]:
        """Yield the decoded bytes in pieces."""
        if self.header.compression is None:
            return self.stored_parts()
        return self._decoded(self._chunks_until(None), lambda chunk, data: data)

    def check_compression(self) -> None:
        """Check what can be without decoding: the codec, and the lengths of its chunks."""
        if self.header.compression is not None:
            self._chunks_until(None)

    def in_memory(self) -> memoryview | None:
        """Return all of a block that is not compressed, if that needs no request."""
        header = self.header
        if header.compression is not None:
            return None
        return self._source.held(header.data_position, header.used_size)

    def validate_checksum(self) -> None:
        """Accept the MD5 of the stored bytes, or of the decoded ones as older writers made it."""
        expected = self.header.checksum
        if expected is None or layout.checksum_of(self.stored_parts()) == expected:
            return
        if not self.header.compression or layout.checksum_of(self.decoded_parts()) != expected:
            raise FormatError(f"{self._label} does not match its MD5 checksum {expected.hex()}")

    def place(self, plan: CopyPlan, itemsize: int, nbytes: int, put: Put) -> None:
        """Move tiles of one shape, ``nbytes`` in all, which are known to lie in the block."""
        header, threads = self.header, self._settings.threads
        if header.compression is not None:
            return self._place_from_chunks(plan, itemsize, nbytes, put)
        if (data := self.in_memory()) is not None:
            return place_from_memory(data, plan, itemsize, nbytes, put, threads)

        def fetch(window: Window) -> tuple[memoryview, CopyPlan]:
            position = header.data_position + window.start
            return self._source.read(position, window.stop - window.start), window.plan

        gap = REMOTE_GAP if self._source.waits else LOCAL_GAP
        windows = slabs.requests(plan, itemsize, REQUEST_BYTES, gap)
        fetched = self._fetched(fetch, windows, lambda window: window.stop - window.start)
        for _ in self._computed(lambda ready: put(*ready), fetched, len(windows)):
            pass
        return None

    def _fetched(
        self, fetch: Callable[[T], R], items: list[T], cost: Callable[[T], int]
    ) -> Iterator[R]:
        if len(items) < 2 or not self._source.waits:
            return map(fetch, items)
        return pool.ordered(fetch, items, waits=True, cost=cost, budget=_READ_AHEAD)

    def _computed(self, compute: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        return pool.ordered(compute, items, threads=self._settings.threads if count > 1 else 1)

    def _chunks_until(self, stop: int | None) -> list[Chunk]:
        """Return the chunks from the first to at least decoded byte ``stop``; None means all.

        A damaged length would shift every later byte. It shows as chunks of unequal length, and
        then the rest are found too, so that their total is checked.
        """
        header, chunks = self.header, self._chunks
        with self._lock:
            while not chunks or chunks[-1].position + chunks[-1].nbytes < header.used_size:
                enough = chunks and stop is not None and chunks[-1].stop >= stop
                if enough and self._even and self._source.waits:
                    break
                with blaming(self._label):
                    chunks.append(codecs.next_chunk(header, chunks, self._source.peek))
                self._even &= chunks[-1].size == chunks[0].size
            return list(chunks)

    def _decoded(self, chunks: list[Chunk], use: Callable[[Chunk, Buffer], R]) -> Iterator[R]:
        """Yield ``use(chunk, its decoded bytes)`` in order, called on the thread that decoded."""
        cache, limit = self._settings.decoded, self._settings.max_decoded_bytes
        if (largest := max(chunk.size for chunk in chunks)) > limit:
            raise FormatError(
                f"{self._label} decodes to {largest:,} bytes in one piece, past the limit of "
                f"{limit:,} (max_decoded_bytes)"
            )

        def fetch(chunk: Chunk) -> tuple[Chunk, Buffer, bool]:
            if (data := cache.get((self._identity, chunk))) is not None:
                return chunk, data, True
            position = self.header.data_position + chunk.position
            return chunk, self._source.read(position, chunk.nbytes), False

        def decode(fetched: tuple[Chunk, Buffer, bool]) -> R:
            chunk, data, cached = fetched
            if not cached:
                with blaming(self._label):
                    data = codecs.decode(chunk, data)
                cache.put((self._identity, chunk), data, chunk.size)
            return use(chunk, data)

        fetched = self._fetched(fetch, chunks, lambda chunk: chunk.nbytes)
        return self._computed(decode, fetched, len(chunks))

    def _place_from_chunks(self, plan: CopyPlan, itemsize: int, nbytes: int, put: Put) -> None:
        chunks = self._chunks_until(int(slabs.bounds(plan, itemsize)[1].max()))
        chunks = [chunk for chunk in chunks if chunk.size]
        if len(chunks) == 1:
            [data] = self._decoded(chunks, lambda chunk, data: data)
            return place_from_memory(data, plan, itemsize, nbytes, put, self._settings.threads)

        # No slab skips as much as a chunk, so each touches every chunk between its two ends.
        plan = slabs.slabs(plan, itemsize, _SLAB_BYTES, max(chunks[0].size - 1, _LEAST_GAP))
        low, high = slabs.bounds(plan, itemsize)
        stops = np.array([chunk.stop for chunk in chunks])
        first, last = np.searchsorted(stops, [low, high - 1], side="right")
        inside: dict[Chunk, Window] = {}
        across: dict[Chunk, Window] = {}  # under the chunk in which each ends
        touched = np.zeros(len(chunks), bool)
        for group in slabs.windows(plan, low, high, 2 * last + (first == last)):
            begins, ends = np.searchsorted(stops, [group.start, group.stop - 1], side="right")
            (inside if begins == ends else across)[chunks[ends]] = group
            touched[begins : ends + 1] = True
        reach = max((window.stop - window.start for window in across.values()), default=0)

        def use(chunk: Chunk, data: Buffer) -> tuple[Chunk, memoryview]:
            if window := inside.get(chunk):
                put(memoryview(data)[window.start - chunk.start :], window.plan)
            return chunk, memoryview(data)

        recent: list[tuple[Chunk, memoryview]] = []
        for chunk, view in self._decoded([chunks[i] for i in np.flatnonzero(touched)], use):
            recent = [
                *(pair for pair in recent if pair[0].stop > chunk.start - reach),
                (chunk, view),
            ]
            if window := across.get(chunk):
                parts = (
                    held[max(window.start - piece.start, 0) : window.stop - piece.start]
                    for piece, held in recent
                )
                put(b"".join(parts), window.plan)
        return None
