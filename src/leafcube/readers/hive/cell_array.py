"""An array along a leaf's cells: which of its chunks are stored, and fetching and checking them."""

import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges, in_units
from leafcube.errors import FormatError, NoListingError, ObjectChangedError
from leafcube.formats.compression import Buffer
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import checksums
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.readers.zarr.shards import StoredChunks
from leafcube.store import Store

_FEW_OBJECTS = 16
"""Up to this many objects are asked for by name; more are found by listing."""
_MOST_PROBES = 2**16
_GUESSED_CELL_BYTES = 64


def array_document(store: Store) -> dict[str, Any] | None:
    """Return the ``zarr.json`` at ``store``, or None if there is none or it is a group's."""
    return parse_array_document(store.read("zarr.json"), store)


def parse_array_document(data: bytes | None, store: Store) -> dict[str, Any] | None:
    if data is None:
        return None
    name = store.object("zarr.json").name
    document = parse_json(data, name)
    if not isinstance(document, dict):
        raise FormatError(f"{name}: not a JSON object")
    return None if document.get("node_type") == "group" else document


@functools.lru_cache(64)
def shared_metadata(text: str) -> ArrayMetadata:
    return ArrayMetadata(json.loads(text))


def _shared_text(document: dict[str, Any]) -> str:
    """Return a document without its checksums, so that it is parsed once for all the leaves."""
    if (
        isinstance(attributes := document.get("attributes"), dict)
        and checksums.OWN_KEY in attributes
    ):
        document = document | {"attributes": attributes | {checksums.OWN_KEY: None}}
    return json.dumps(document)


class CellArray:
    """An array with one element per cell. A *chunk* is an innermost one, by its number."""

    def __init__(self, store: Store, document: dict[str, Any]) -> None:
        self.store, self.document = store, document
        self.name = store.name
        try:
            self._text = _shared_text(document)
            meta = shared_metadata(self._text)
        except (FormatError, RecursionError):  # this raises again, with the array's name
            self._text, meta = "", ArrayMetadata(document, name=self.name)
        self.meta = meta
        if len(meta.shape) != 1 or meta.chunk_shape is None or meta.inner_shape is None:
            raise FormatError(f"{self.name}: not a 1-D array of cells on a regular chunk grid")
        (self.length,), (self.object_size,), (self.chunk_size,) = (
            meta.shape,
            meta.chunk_shape,
            meta.inner_shape,
        )
        self._chain = layout_of(meta).chain(meta.inner_shape)
        self._is_sharded = bool(layout_of(meta).levels)
        self._per_object = self.object_size // self.chunk_size
        self._shards: dict[int, StoredChunks] = {}
        self._listed: Indices | None = None
        self._extra = 0
        chunks = -(-self.length // self.chunk_size)
        self._checksums = checksums.chunk_checksums(
            document.get("attributes") or {}, chunks, self.name
        )
        self.if_unstored: Callable[[str], None] | None = None
        """Given the name of the array's only object if that is absent, it may raise."""

    @property
    def blank(self) -> bytes:
        """What an empty cell adds to the array's content hash."""
        return np.array(self.meta.fill_value, self.meta.dtype.newbyteorder("<")).tobytes()

    @property
    def everything(self) -> Ranges:
        return np.array([[0, self.length]][: self.length], np.int64).reshape(-1, 2)

    @property
    def is_one_shard(self) -> bool:
        return self._is_sharded and self.length <= self.object_size

    @property
    def pinned(self) -> bool:
        """Whether every later fetch is sure to come from the version that is open now."""
        return self.is_one_shard and 0 in self._shards and self._shards[0].pinned

    @property
    def tells_presence(self) -> bool:
        """Whether the chunks that `stored` gave are known to be there."""
        return self._is_sharded or self._listed is not None

    def _list_objects(self) -> Indices:
        folder, _, first = self.meta.chunk_key([0]).rpartition("/")
        numbers = []
        for name in self.store.list(folder):
            digits = name.removeprefix(first[:-1])
            if digits.isascii() and digits.isdecimal() and len(digits) < 19:
                numbers.append(int(digits))
            elif folder:
                warn(f"{self.name}: skipping the stray key {folder}/{name}")
        return np.unique(np.array(numbers, np.int64))

    def _objects(self, cells: Ranges) -> list[int]:
        """Return the numbers of the objects that may hold any of ``cells``."""
        if self.length <= self.object_size:
            return [0] if len(cells) else []
        wanted = in_units(cells, self.object_size)
        count = ranges.size(wanted)
        if count > _FEW_OBJECTS and self._listed is None:
            try:
                self._listed = self._list_objects()
            except NoListingError as error:
                if count > _MOST_PROBES:
                    message = f"{self.name}: {count} objects are too many to try by name: {error}"
                    raise NoListingError(message) from None
        if self._listed is None:
            return list(ranges.expanded(wanted).tolist())
        return list(self._listed[ranges.overlaps(wanted, self._listed, self._listed + 1)].tolist())

    def open_object(self, number: int) -> StoredChunks:
        """Return a stored object. A shard's index is fetched once."""
        if number in self._shards:
            return self._shards[number]
        stored = StoredChunks(self.store, self.meta, [number], extra=self._extra)
        if not stored.exists and self._listed is not None and number in self._listed:
            raise ObjectChangedError(f"{stored.name} was removed while it was being read")
        if not stored.exists and self.if_unstored and self.length <= self.object_size:
            self.if_unstored(stored.name)
        return self._shards.setdefault(number, stored) if self._is_sharded else stored

    def stored(self, cells: Ranges) -> dict[int, int]:
        """Map each chunk that may be stored and holds any of ``cells`` to its size, ascending."""
        numbers = self._objects(cells)
        if not self._is_sharded:
            return dict.fromkeys(numbers, self.chunk_size * _GUESSED_CELL_BYTES)
        found: dict[int, int] = {}
        shards = self.store.overlap(self.open_object, numbers)
        for number, shard in zip(numbers, shards, strict=True):
            sizes = shard.sizes()
            chunks = number * self._per_object + np.arange(sizes.size)
            starts = chunks * self.chunk_size
            kept = (sizes >= 0) & ranges.overlaps(cells, starts, starts + self.chunk_size)
            found.update(zip(chunks[kept].tolist(), sizes[kept].tolist(), strict=True))
        return found

    def fetch(self, chunks: Sequence[int], gap: int | None = None) -> list[memoryview | None]:
        """Return the encoded bytes of each chunk, or None for an absent one."""
        if chunks and max(chunks) < self._per_object:
            return self.open_object(0).fetch(list(chunks), gap=gap)

        def fetch_from(group: tuple[int, list[int]]) -> list[memoryview | None]:
            return self.open_object(group[0]).fetch(
                [chunk % self._per_object for chunk in group[1]], gap=gap
            )

        by_object = itertools.groupby(chunks, lambda chunk: chunk // self._per_object)
        groups = [(number, list(members)) for number, members in by_object]
        return list(itertools.chain.from_iterable(self.store.overlap(fetch_from, groups)))

    def check(self, chunk: int, encoded: Buffer | None) -> None:
        """Hold a chunk against its checksum, if the array lists any."""
        if self._checksums is not None:
            checksums.check(
                None if encoded is None else memoryview(encoded), self._checksums[chunk]
            )

    def check_all(self, bodies: Mapping[int, Buffer]) -> None:
        """Hold all the array's chunks, by number, against any checksums that it lists."""
        for chunk in range(0 if self._checksums is None else self._checksums.size):
            try:
                self.check(chunk, bodies.get(chunk))
            except FormatError as error:
                raise self._damaged(chunk, error) from None

    def _values(self, chunk: int, encoded: Buffer) -> NDArray[Any]:
        try:
            self.check(chunk, encoded)
            return self._chain.decode(encoded)[: self.length - chunk * self.chunk_size]
        except FormatError as error:
            raise self._damaged(chunk, error) from None

    def _damaged(self, chunk: int, error: FormatError) -> FormatError:
        stored = self.store.object(self.meta.chunk_key([chunk // self._per_object]))
        first = chunk * self.chunk_size
        last = first + self.chunk_size - 1
        return FormatError(f"{stored.name}, chunk {chunk} (cells {first}..{last}): {error}")
