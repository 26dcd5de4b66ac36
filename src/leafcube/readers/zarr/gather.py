"""Carrying out the plan of a Zarr read: fetch its chunks, decode them, and place their pieces."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from leafcube import pool
from leafcube._cache import Cache
from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.chain import Chain
from leafcube.formats.zarr.layout import Shape
from leafcube.formats.zarr.pick_plan import PickPlan
from leafcube.formats.zarr.read_plan import ReadPlan
from leafcube.readers.zarr.batches import JOB_BYTES, ChunkBatch, Hold, at_most, jobs
from leafcube.readers.zarr.checksums import Checksums
from leafcube.readers.zarr.placing import Placer, zstd_chunks
from leafcube.readers.zarr.shards import StoredChunks, Whereabouts
from leafcube.store import Store
from leafcube.tiles.zstd_chunks import ChunkRun, ZstdChunks

Plan = ReadPlan | PickPlan

INDEX_CACHE_BYTES = 2**26
READ_AHEAD_BYTES = 2**29
# All that follow count decoded bytes.
_REMOTE_BATCH_BYTES = 2**27
_LONE_BYTES = 2**19
"""A read this small is over before another thread wakes."""
_THREADED_CHUNK_BYTES = 2**14
"""Smaller chunks spend their time under the GIL, where threads only get in each other's way."""

_Fetch = Callable[[ChunkBatch], ChunkBatch]
_Work = Callable[[list[ChunkBatch]], None]


def _place_at_once(zstd: ZstdChunks, chain: Chain, batch: ChunkBatch) -> bool:
    """Decode and place a batch in one kernel call, if all its chunks are there and sound."""
    present = [body for body in batch.bodies if not isinstance(body, int)]
    if (outer := chain.around_zstd) is None or len(present) < len(batch.bodies):
        return False
    try:
        frames = list(map(outer.decode, present)) if outer.codecs else present
    except FormatError:
        return False  # taken one by one, the damaged chunk is named
    return zstd.copy_from_memory(batch.first, frames)


class Gatherer:
    """Reads the chunks of one array, and keeps the shard indexes that it meets.

    A read that finds a shard rewritten since it was indexed starts over, once. One that
    finds an object absent calls ``vouch``, which raises if the object should be there.
    """

    def __init__(
        self,
        store: Store,
        meta: ArrayMetadata,
        threads: int | None,
        limit: int,
        vouch: Callable[[], None] | None = None,
    ) -> None:
        self._arguments = store, meta, threads, limit, vouch
        self._store, self._meta, self._threads, self._limit, self._vouch = self._arguments
        self._checksums = Checksums.of(meta, store.name)
        self._layout = layout = layout_of(meta)
        self._is_local = store.object(meta.chunk_key([0] * len(meta.shape))).is_local
        self._indexes: Cache[StoredChunks] = Cache(INDEX_CACHE_BYTES)
        self._keeps_indexes = bool(layout.levels) and not any(lv.after for lv in layout.levels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gatherer, self._arguments

    def chunk(self, index: Shape, position: int, shape: Shape) -> NDArray[Any]:
        """Return a new innermost chunk of ``shape``, or if it is absent the 0-d fill value."""
        try:
            chunks, (source,) = self._open(index, [position])
            body = chunks.read_one(source)
        except ObjectChangedError:
            self._indexes.clear()
            chunks, (source,) = self._open(index, [position])
            body = chunks.read_one(source)
        if not chunks.exists and self._vouch is not None:
            self._vouch()
        if self._checksums is not None:
            self._checksums.check(chunks, [position], [body])
        if isinstance(body, int):
            return self._layout.fills[body]
        try:
            return self._layout.chain(shape, self._limit).decode_new(body)
        except FormatError as error:
            raise FormatError(f"{chunks.label(position)}: {error}") from None

    def gather(self, plan: Plan, out: NDArray[Any]) -> None:
        """Carry out a plan."""
        try:
            self._gather(plan, out)
        except ObjectChangedError:
            self._indexes.clear()
            self._gather(plan, out)

    def _gather(self, plan: Plan, out: NDArray[Any]) -> None:
        absent: list[Shape] = []
        try:
            self._run(plan, out, absent)
        except FormatError:
            if absent and self._vouch is not None:
                self._vouch()
            raise
        if absent and self._vouch is not None:
            self._vouch()

    def _run(self, plan: Plan, out: NDArray[Any], absent: list[Shape]) -> None:
        # Made as they are due, because each keeps the bytes that it has fetched.
        batches = (
            ChunkBatch(self._hold(index), first, stop) for index, first, stop in plan.objects
        )
        fetch = functools.partial(self._fetch, plan, absent)
        sample = self._hold(plan.objects[0][0])
        total = sample.nbytes * len(plan.positions)
        threads = 1 if out.dtype.hasobject else self._thread_count(total, sample.nbytes)
        if isinstance(plan, PickPlan):
            pick = functools.partial(self._pick, plan, out, fetch)
            return self._share(pick, batches, fetch, total, threads)
        chain, zstd = self._layout.chain(sample.shape, self._limit), None
        if chain.around_zstd is not None and self._meta.inner_shape is not None:
            zstd = zstd_chunks(plan, out, chain.nbytes, self._layout.fills[-1])
        place = functools.partial(self._place, plan, out, fetch, zstd)
        if zstd is not None and self._is_bare_on_disk(chain):
            return self._place_from_files(plan, zstd, batches, place, total)
        return self._share(place, batches, fetch, total, threads)

    def _is_bare_on_disk(self, chain: Chain) -> bool:
        is_bare = chain.around_zstd is not None and not chain.around_zstd.codecs
        is_sharded = self._keeps_indexes and len(self._layout.levels) == 1
        return is_bare and is_sharded and self._checksums is None and self._is_local

    def _thread_count(self, total: int, between_calls: int) -> int:
        """``between_calls`` is how many bytes are decoded each time that the GIL is let go."""
        is_alone = between_calls < _THREADED_CHUNK_BYTES or total <= _LONE_BYTES
        return 1 if is_alone else pool.thread_count(self._threads)

    def _share(
        self, work: _Work, batches: Iterable[ChunkBatch], fetch: _Fetch, total: int, threads: int
    ) -> None:
        """Give batches to ``work`` job by job, on the pool's threads."""
        if self._store.waits:
            batches = pool.ordered(
                fetch,
                at_most(_REMOTE_BATCH_BYTES, batches),
                waits=True,
                cost=lambda batch: batch.nbytes,
                budget=READ_AHEAD_BYTES,
            )
        # A waiting job holds fetched bytes, unless it is local and fetches when it runs.
        ahead = None if self._store.waits else 16 * threads
        for _ in pool.ordered(work, jobs(batches, total, threads), threads=threads, ahead=ahead):
            pass

    def _hold(self, index: Shape) -> Hold:
        shape = self._meta.inner_shape or self._layout.object_shape(index)
        return Hold(index, shape, self._meta.dtype.itemsize)

    def _open(self, index: Shape, positions: list[int]) -> tuple[StoredChunks, list[Whereabouts]]:
        chunks = self._indexes.get(index)
        if chunks is not None:
            sources = chunks.locate(positions)
            # Only fetching a chunk shows a rewrite. Where it is cheap, look again instead.
            if tuple in map(type, sources) or self._store.waits:
                return chunks, sources
        chunks = StoredChunks(self._store, self._meta, index, limit=self._limit)
        if self._keeps_indexes and chunks.exists:
            self._indexes.put(index, chunks, 16 * math.prod(chunks.counts) + 1024)
        return chunks, chunks.locate(positions)

    def _fetch(self, plan: Plan, absent: list[Shape], batch: ChunkBatch) -> ChunkBatch:
        hold, first, stop, bodies = batch
        if bodies:
            return batch
        positions, sources = plan.positions[first:stop], None
        with hold.lock:
            if hold.chunks is None:
                hold.chunks, sources = self._open(hold.index, positions)
        sources = sources or hold.chunks.locate(positions)
        bodies = hold.chunks.read(sources, hold.chunks.thrifty_gap(sources))
        if not hold.chunks.exists:
            absent.append(hold.index)
        if self._checksums is not None:
            self._checksums.check(hold.chunks, positions, bodies)
        return ChunkBatch(hold, first, stop, bodies)

    def _pick(
        self, plan: PickPlan, out: NDArray[Any], fetch: _Fetch, job: list[ChunkBatch]
    ) -> None:
        for hold, first, _, bodies in map(fetch, job):
            chain, fills = self._layout.chain(hold.shape, self._limit), self._layout.fills
            for number, body in enumerate(bodies, first):
                try:
                    chunk = fills[body] if isinstance(body, int) else chain.decode(body)
                except FormatError as error:
                    raise hold.damaged(plan.positions[number], error) from None
                plan.place(number, chunk, out)

    def _place_from_files(
        self,
        plan: ReadPlan,
        zstd: ZstdChunks,
        batches: Iterable[ChunkBatch],
        place: _Work,
        total: int,
    ) -> None:
        """Have the kernel read local shards itself. What it cannot is left to ``place``."""
        threads = self._thread_count(total, total // len(plan.objects))

        def runs(left: int) -> Iterator[tuple[ChunkBatch, ChunkRun | None]]:
            for batch in at_most(JOB_BYTES[1], batches):
                hold, positions = batch.hold, plan.positions[batch.first : batch.stop]
                hold.chunks = hold.chunks or self._open(hold.index, positions[:1])[0]
                # Towards the end several threads work through each batch, so they end together.
                sharers = min(-(-2 * threads * batch.nbytes // left), threads, len(positions))
                left -= batch.nbytes
                found = hold.chunks.extents_in_file(positions)
                run = zstd.run(batch.first, *found, shared=sharers > 1) if found else None
                yield from [(batch, run)] * (sharers if found else 1)

        def work(job: tuple[ChunkBatch, ChunkRun | None]) -> None:
            batch, run = job
            chunks = batch.hold.chunks
            if not (run and chunks and chunks.with_file(zstd.copy_from_file, run)):
                place([batch])

        for _ in pool.ordered(work, runs(total), threads=threads, ahead=4 * threads):
            pass

    def _place(
        self,
        plan: ReadPlan,
        out: NDArray[Any],
        fetch: _Fetch,
        zstd: ZstdChunks | None,
        job: list[ChunkBatch],
    ) -> None:
        placer = Placer(plan, out)
        for batch in job:
            chain = self._layout.chain(batch.hold.shape, self._limit)
            batch = fetch(batch)
            if zstd is None or not _place_at_once(zstd, chain, batch):
                placer.skip_to(batch.first)
                self._place_each(placer, chain, plan, batch)
        placer.finish()

    def _place_each(self, placer: Placer, chain: Chain, plan: ReadPlan, batch: ChunkBatch) -> None:
        hold, first, stop, bodies = batch
        references = chain.dtype.hasobject
        fills = [fill.ravel() if references else fill.tobytes() for fill in self._layout.fills]
        spans = (plan.spans[first:stop] * (1 if references else chain.dtype.itemsize)).tolist()
        for number, (body, (start, end)) in enumerate(zip(bodies, spans, strict=True), first):
            if isinstance(body, int):
                placer.add(fills[body], repeated=True)
                continue
            try:
                placer.add(chain.decode_flat(body)[start:end])
            except FormatError as error:
                raise hold.damaged(plan.positions[number], error) from None
