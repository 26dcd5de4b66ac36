"""The encoded innermost chunks of one stored object of a Zarr array."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError, blaming
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES
from leafcube.formats.zarr.layout import Shape
from leafcube.store import Store
from leafcube.store.objects import LOCAL_GAP, REMOTE_GAP

Whereabouts = tuple[int, int] | memoryview | int
"""Where a chunk is: a range of the object, bytes in hand, or for an absent one the number of
shard levels that were passed on the way to finding that out."""

MAX_CHUNKS_PER_OBJECT = 2**26
_FEW_REQUESTS = 16


def exists(store: Store, key: str) -> bool:
    try:
        store.object(key).read_upto(0, 1)
    except FileNotFoundError:
        return False
    return True


def keys_under(store: Store, folder: str, depth: int) -> Iterator[str]:
    """Yield the keys in ``folder``, which is empty or ends in a slash, to ``depth`` below it."""
    for name, is_folder in store.list(folder).items():
        if not is_folder:
            yield folder + name
        elif depth:
            yield from keys_under(store, f"{folder}{name}/", depth - 1)


class _Shard:
    """A shard whose index has been read. Its slots are kept in C order of the array's axes."""

    __slots__ = ("body", "children", "counts", "extents", "start")

    def __init__(
        self, extents: NDArray[np.int64], counts: Shape, start: int, body: memoryview | None
    ) -> None:
        self.extents = extents
        self.counts = counts
        self.start = start
        self.body = body
        """The shard's bytes if they are in hand; otherwise it begins at ``start`` of the object."""
        self.children: dict[int, _Shard] = {}

    def sources(self, slots: Sequence[int], depth: int) -> list[Whereabouts]:
        # Not `take`, which lets go of the GIL however little it has to do.
        rows = self.extents[slice(slots[0], slots[0] + 1) if len(slots) == 1 else slots].tolist()
        start, body = self.start, self.body
        if body is None:
            return [depth + 1 if size < 0 else (start + at, size) for at, size in rows]
        return [depth + 1 if size < 0 else body[at : at + size] for at, size in rows]


class StoredChunks:
    """The object at ``index`` of an array's grid, pinned to one version of it.

    Making one fetches the outermost index, with ``extra`` bytes more ahead of a trailing one. An
    unsharded chunk, or a shard that is encoded as a whole, is fetched entirely. A chunk's
    *position* counts through the object's innermost chunks in C order of the array's axes.
    Several threads may use one instance.
    """

    def __init__(
        self,
        store: Store,
        meta: ArrayMetadata,
        index: Sequence[int],
        *,
        extra: int = 0,
        limit: int = MAX_CHUNK_BYTES,
    ) -> None:
        self._layout = layout = layout_of(meta)
        self._object = store.object(meta.chunk_key(index))
        self._limit = limit
        self.index = tuple(index)
        self._margin = 0
        self._tail_start, self._tail = 2**63, memoryview(b"")
        self._root: _Shard | Whereabouts = 0
        shape = layout.object_shape(index)
        inner_shape = layout.levels[-1].inner_shape if layout.levels else shape
        self.counts = tuple([n // step for n, step in zip(shape, inner_shape, strict=True)])
        """The number of innermost chunks along each axis."""
        self.exists = True
        self.before_index = memoryview(b"")
        """The ``extra`` bytes, even where the store does not tell at which offset they lie."""
        if math.prod(self.counts) > MAX_CHUNKS_PER_OBJECT:
            raise FormatError(f"{self.name} has more than {MAX_CHUNKS_PER_OBJECT} inner chunks")
        try:
            self._root = self._open_root(shape, extra)
        except FileNotFoundError:
            self.exists = False

    @property
    def name(self) -> str:
        """The object's path or URL, for messages."""
        return self._object.name

    @property
    def pinned(self) -> bool:
        """Whether a later fetch would notice that the object was replaced."""
        return not self.exists or self._object.version is not None

    def label(self, position: int) -> str:
        """Name one chunk, for messages."""
        if not self._layout.levels:
            return self.name
        place = ", ".join(map(str, np.unravel_index(position, self.counts)))
        return f"{self.name}, inner chunk [{place}]"

    def _open_root(self, shape: Shape, extra: int) -> _Shard | Whereabouts:
        levels, stored = self._layout.levels, self._object
        if not levels or levels[0].after:
            body = stored.read()
            return self._open_in_hand(0, shape, body) if levels else body
        index = levels[0].index(shape)
        if not index.at_end:
            data = stored.read_upto(0, index.size)
            size = len(data) if len(data) < index.size else stored.known_size
            return self._open(0, shape, data, size)
        self._margin = index.size
        data = stored.tail(index.size + extra)
        self.before_index = data[: -index.size]
        size = len(data) if len(data) < index.size + extra else stored.known_size
        if size is not None and extra:
            self._tail_start, self._tail = size - len(data), data
        return self._open(0, shape, data[-index.size :], size)

    def _open(
        self,
        depth: int,
        shape: Shape,
        index_bytes: Buffer,
        size: int | None,
        start: int = 0,
        body: memoryview | None = None,
    ) -> _Shard:
        level = self._layout.levels[depth]
        index = level.index(shape)
        try:
            extents = index.extents(index_bytes, size)
        except FormatError as error:
            where = f", a shard of level {depth}" if depth else ""
            raise FormatError(f"{self.name}{where}: {error}") from None
        order = [*map(level.axes.index, range(len(shape))), len(shape)]
        in_array_axes = extents.reshape(*index.counts, 2).transpose(order)
        return _Shard(in_array_axes.reshape(-1, 2), in_array_axes.shape[:-1], start, body)

    def _open_in_hand(self, depth: int, shape: Shape, body: memoryview) -> _Shard:
        level = self._layout.levels[depth]
        if level.after:
            with blaming(self.name):
                body = memoryview(self._layout.wrapping(depth, shape, self._limit).decode(body))
        index = level.index(shape)
        data = body[-index.size :] if index.at_end else body[: index.size]
        return self._open(depth, shape, data, len(body), body=body)

    def _open_children(self, parents: list[tuple[_Shard, int]], depth: int) -> None:
        """Read the indexes of the sub-shards in these slots, with one round of requests."""
        level, shape = self._layout.levels[depth], self._layout.levels[depth - 1].inner_shape
        index = level.index(shape)
        wholes = [shard.sources([slot], depth)[0] for shard, slot in parents]
        wanted = list(wholes)
        for i, whole in enumerate(wholes):
            if isinstance(whole, tuple) and not level.after and whole[1] >= index.size:
                wanted[i] = whole[0] + (whole[1] - index.size) * index.at_end, index.size
        fetched = self.read(wanted, gap=0)
        for (shard, slot), whole, part, data in zip(parents, wholes, wanted, fetched, strict=True):
            assert not isinstance(data, int)
            if isinstance(whole, tuple) and part is not whole:
                shard.children[slot] = self._open(depth, shape, data, whole[1], whole[0])
            else:
                shard.children[slot] = self._open_in_hand(depth, shape, data)

    def locate(self, positions: Sequence[int]) -> list[Whereabouts]:
        """Say where each chunk is, fetching any nested index that this takes."""
        root, levels = self._root, self._layout.levels
        if not isinstance(root, _Shard):
            return [root] * len(positions)
        if len(levels) == 1:
            return root.sources(positions, 0)
        places = np.array(np.unravel_index(positions, self.counts or (1,)))[: len(self.counts)]
        found: list[_Shard | Whereabouts] = [root] * len(positions)
        for depth, level in enumerate(levels):
            spans = np.array(level.inner_shape, np.int64) // levels[-1].inner_shape
            outer, places = np.divmod(places, spans.astype(np.int64)[:, None])
            live = [(i, shard) for i, shard in enumerate(found) if isinstance(shard, _Shard)]
            slots = np.zeros(len(found), np.int64)
            for coordinates, count in zip(outer, live[0][1].counts if live else (), strict=False):
                slots = slots * count + coordinates
            self._step_down(found, live, slots.tolist(), depth)
        return [source for source in found if not isinstance(source, _Shard)]

    def _step_down(
        self,
        found: list[_Shard | Whereabouts],
        live: list[tuple[int, _Shard]],
        slots: list[int],
        depth: int,
    ) -> None:
        """Replace each shard in ``found`` by what its slot holds."""
        if depth + 1 < len(self._layout.levels):
            wanted = dict.fromkeys((shard, slots[i]) for i, shard in live)
            unread = [
                (shard, slot)
                for shard, slot in wanted
                if slot not in shard.children and shard.extents[slot, 1] >= 0
            ]
            self._open_children(unread, depth + 1)
        for shard, group in itertools.groupby(live, lambda pair: pair[1]):
            members = [i for i, _ in group]
            for i, source in zip(
                members, shard.sources([slots[i] for i in members], depth), strict=True
            ):
                found[i] = shard.children.get(slots[i], source)

    def read_one(self, source: Whereabouts) -> memoryview | int:
        """Return the bytes at a source. That of an absent chunk is returned as it is."""
        if not isinstance(source, tuple):
            return source
        if source[0] >= self._tail_start:
            return self._tail[source[0] - self._tail_start :][: source[1]]
        return self._object.read_range(*source, margin=self._margin)

    def read(
        self, sources: Sequence[Whereabouts], gap: int | None = None
    ) -> list[memoryview | int]:
        """Return :meth:`read_one` of each source. Ranges up to ``gap`` apart share a request."""
        held_from = self._tail_start
        ranges = [
            source for source in sources if isinstance(source, tuple) and source[0] < held_from
        ]
        if len(ranges) < 2:
            return list(map(self.read_one, sources))
        bodies = self._object.read_ranges(ranges, margin=self._margin, gap=gap)
        if len(ranges) == len(sources):
            return [*bodies]
        fetched = dict(zip(ranges, bodies, strict=True))
        return [
            fetched[source]
            if isinstance(source, tuple) and source[0] < held_from
            else self.read_one(source)
            for source in sources
        ]

    def extents_in_file(self, positions: Sequence[int]) -> tuple[NDArray[np.int64], int] | None:
        """Return chunks' offsets and lengths in a local shard, and where its chunks end.

        An absent one has -1. None means that only :meth:`read` can fetch them.
        """
        root, size = self._root, self._object.known_size
        if isinstance(root, _Shard) and root.body is None and self._object.is_local and size:
            return root.extents[positions], size - self._margin
        return None

    def with_file(self, read: Callable[..., bool], *more: object) -> bool:
        """Return ``read(descriptor, *more)`` of a local shard; False if it has gone."""
        return bool(self._object.with_descriptor(read, self._object.known_size or 0, *more))

    def thrifty_gap(self, sources: Sequence[Whereabouts]) -> int:
        """Return the least ``gap`` that leaves few requests: on a network, 0 for few ranges."""
        if not self._object.waits:
            return LOCAL_GAP
        if len(sources) <= _FEW_REQUESTS:
            return 0
        ranges = sorted(source for source in sources if isinstance(source, tuple))
        gaps = sorted(after[0] - sum(before) for before, after in itertools.pairwise(ranges))
        return min(max(gaps[-_FEW_REQUESTS], 0), REMOTE_GAP) if len(gaps) >= _FEW_REQUESTS else 0

    def fetch(self, positions: Sequence[int], *, gap: int | None = None) -> list[memoryview | None]:
        """Return the encoded bytes of each chunk, or None for an absent one."""
        bodies = self.read(self.locate(positions), gap)
        return [None if isinstance(body, int) else body for body in bodies]

    def sizes(self) -> NDArray[np.int64]:
        """Return the encoded length of the chunk at every position, or -1 for an absent one."""
        if isinstance(self._root, _Shard) and len(self._layout.levels) == 1:
            return self._root.extents[:, 1].copy()
        return np.array(
            list(map(source_size, self.locate(range(math.prod(self.counts))))), np.int64
        )


def source_size(source: Whereabouts) -> int:
    """Return the length of an encoded chunk, or -1 for an absent one."""
    return (
        -1 if isinstance(source, int) else source[1] if isinstance(source, tuple) else len(source)
    )
