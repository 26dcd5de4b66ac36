"""Carrying out the plan of a Zarr read: fetch its chunks, decode them, and place their pieces."""

import functools
import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from leafcube import pool
from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.layout import Shape
from leafcube.formats.zarr.placing import STAGE_BYTES, Placer
from leafcube.formats.zarr.planning import Piece, Wanted
from leafcube.readers.chunks import Source, StoredChunks
from leafcube.store import Store

INDEX_CACHE_BYTES = 2**26
READ_AHEAD_BYTES = 2**29
_FETCH_BYTES = 2**27
"""Decoded bytes whose requests are planned together, where requests are slow."""
_JOB_BYTES = 2**22
"""The most decoded bytes that a thread takes on at once."""
_THREADED_CHUNK_BYTES = 2**14
"""Smaller chunks spend their time under the GIL, where threads only get in each other's way."""


class _Visit:
    """One read's hold on a stored object, which the first thread to need it opens."""

    __slots__ = ("chunks", "index", "lock", "nbytes", "shape")

    def __init__(self, index: Shape, shape: Shape, itemsize: int) -> None:
        self.index = index
        self.shape = shape
        """Of its innermost chunks."""
        self.nbytes = math.prod(shape) * itemsize
        self.lock = threading.Lock()
        self.chunks: StoredChunks | None = None


class _Batch(NamedTuple):
    visit: _Visit
    positions: list[int]
    pieces: list[list[Piece]]
    bodies: list[Source] | None = None
    """Once fetched: encoded bytes, or for an absent chunk which fill value it has."""

    @property
    def nbytes(self) -> int:
        return len(self.positions) * self.visit.nbytes

    def cut(self, nbytes: int) -> Iterator["_Batch"]:
        count = max(nbytes // self.visit.nbytes, 1)
        for first in range(0, len(self.positions), count):
            part = slice(first, first + count)
            bodies = self.bodies and self.bodies[part]
            yield _Batch(self.visit, self.positions[part], self.pieces[part], bodies)


def _jobs(batches: Iterable[_Batch], job_bytes: int) -> Iterator[list[_Batch]]:
    """Regroup batches into jobs of about equal work."""
    job, nbytes = [], 0
    for batch in itertools.chain.from_iterable(batch.cut(STAGE_BYTES) for batch in batches):
        job.append(batch)
        nbytes += batch.nbytes
        if nbytes >= job_bytes:
            yield job
            job, nbytes = [], 0
    if job:
        yield job


class Gatherer:
    """Reads the chunks of one array, and keeps the shard indexes that it meets."""

    def __init__(self, store: Store, meta: ArrayMetadata, threads: int | None, limit: int) -> None:
        self._arguments = store, meta, threads, limit
        self._store, self._meta, self._threads, self._limit = self._arguments
        self._layout = layout = layout_of(meta)
        self._indexes: dict[Shape, StoredChunks] = {}
        self._keeps_indexes = bool(layout.levels) and not any(lv.after for lv in layout.levels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gatherer, self._arguments

    def gather(self, wanted: Wanted, out: NDArray[Any]) -> None:
        """Carry out a plan. If a shard was rewritten since it was indexed, start over."""
        try:
            self._gather(wanted, out)
        except ObjectChangedError:
            self._indexes.clear()
            self._gather(wanted, out)

    def _gather(self, wanted: Wanted, out: NDArray[Any]) -> None:
        batches: Iterable[_Batch] = itertools.starmap(self._batch, wanted.items())
        count = sum(map(len, wanted.values()))
        if count < 2:
            return self._work(out, batches)
        if self._store.waits:
            batches = pool.ordered(
                self._fetch,
                itertools.chain.from_iterable(batch.cut(_FETCH_BYTES) for batch in batches),
                waits=True,
                cost=lambda batch: batch.nbytes,
                budget=READ_AHEAD_BYTES,
            )
        chunk_bytes = self._batch(next(iter(wanted)), {}).visit.nbytes
        alone = chunk_bytes < _THREADED_CHUNK_BYTES or out.dtype.hasobject
        threads = 1 if alone else pool.thread_count(self._threads)
        jobs = _jobs(batches, min(count * chunk_bytes // (16 * threads), _JOB_BYTES))
        # A waiting job holds fetched bytes, unless it is local and fetches when it runs.
        ahead = None if self._store.waits else 64 * threads
        work = functools.partial(self._work, out)
        for _ in pool.ordered(work, jobs, threads=threads, ahead=ahead):
            pass
        return None

    def _batch(self, index: Shape, pieces: dict[int, list[Piece]]) -> _Batch:
        shape = self._meta.inner_shape or self._layout.object_shape(index)
        visit = _Visit(index, shape, self._meta.dtype.itemsize)
        return _Batch(visit, list(pieces), list(pieces.values()))

    def _open(self, visit: _Visit, positions: list[int]) -> tuple[StoredChunks, list[Source]]:
        with visit.lock:
            if visit.chunks is None and (kept := self._indexes.pop(visit.index, None)):
                self._indexes[visit.index] = kept  # now the last to be dropped
                sources = kept.locate(positions)
                # Only fetching a chunk shows a rewrite. Where it is cheap, look again instead.
                if self._store.waits or tuple in map(type, sources):
                    visit.chunks = kept
                    return kept, sources
            if visit.chunks is None:
                visit.chunks = StoredChunks(self._store, self._meta, visit.index, limit=self._limit)
                self._keep(visit.index, visit.chunks)
        return visit.chunks, visit.chunks.locate(positions)

    def _keep(self, index: Shape, chunks: StoredChunks) -> None:
        self._indexes.pop(index, None)
        if self._keeps_indexes and chunks.exists:
            room = max(INDEX_CACHE_BYTES // (16 * math.prod(chunks.counts) + 1024), 2)
            if len(self._indexes) >= room:
                for oldest in list(self._indexes)[: room // 2]:
                    self._indexes.pop(oldest, None)
            self._indexes[index] = chunks

    def _fetch(self, batch: _Batch) -> _Batch:
        chunks, sources = self._open(batch.visit, batch.positions)
        fetched = zip(sources, chunks.read(sources, gap=chunks.thrifty_gap(sources)), strict=True)
        bodies = [source if body is None else body for source, body in fetched]
        return _Batch(batch.visit, batch.positions, batch.pieces, bodies)

    def _work(self, out: NDArray[Any], job: Iterable[_Batch]) -> None:
        placer = Placer(out)
        for batch in job:
            visit, positions, pieces, bodies = batch if batch.bodies else self._fetch(batch)
            assert visit.chunks and bodies  # noqa: PT018
            chain = self._layout.chain(visit.shape, self._limit)
            for position, its_pieces, body in zip(positions, pieces, bodies, strict=True):
                if not isinstance(body, memoryview):
                    assert isinstance(body, int)
                    placer.fill(self._layout.fills[body], its_pieces)
                    continue
                try:
                    placer.decode(chain, body, its_pieces)
                except FormatError as error:
                    raise FormatError(f"{visit.chunks.label(position)}: {error}") from None
        placer.flush()
