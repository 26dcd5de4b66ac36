"""The arrays of a leaf: one-dimensional, along its cells, and read a chunk at a time."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges, in_units
from leafcube.errors import FormatError, NoListingError, ObjectChangedError
from leafcube.formats import vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import checksums, composition
from leafcube.formats.hive.ragged import Element, parse_element
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.byte_codecs import Compressor
from leafcube.readers.zarr.shards import StoredChunks
from leafcube.store import Store
from leafcube.tdigest.batch import BadDigestError, Digests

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
def _parsed(text: str) -> ArrayMetadata:
    return ArrayMetadata(json.loads(text))


@functools.lru_cache(64)
def _element(text: str) -> Element:
    return parse_element(_parsed(text).attributes, "")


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
            meta = _parsed(self._text)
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


class WordArray(CellArray):
    """The ``morton`` array: each cell's word, or 0 where its chunk was never written."""

    def __init__(self, store: Store, document: dict[str, Any]) -> None:
        super().__init__(store, document)
        if self.meta.dtype != np.uint64 or self.meta.fill_value != 0:
            raise FormatError(f"{self.name}: morton words must be uint64 with fill value 0")
        if self.is_one_shard:  # one request then brings the index and a sample of the words
            self._extra = 8 * self.chunk_size + 64

    def _decode(self, chunk: int, encoded: Buffer | None) -> NDArray[np.uint64]:
        count = min(self.chunk_size, self.length - chunk * self.chunk_size)
        return np.zeros(count, "u8") if encoded is None else self._values(chunk, encoded)

    def read(self, cells: Indices) -> NDArray[np.uint64]:
        """Return the words of ascending ``cells``."""
        if (
            cells.size
            and (chunk := int(cells[0]) // self.chunk_size) == cells[-1] // self.chunk_size
        ):
            return self._decode(chunk, self.fetch([chunk])[0])[cells - chunk * self.chunk_size]
        chunks, firsts = np.unique(cells // self.chunk_size, return_index=True)
        groups = np.split(cells % self.chunk_size, firsts[1:])
        bodies = self.fetch(chunks.tolist())
        parts = map(self._decode, chunks.tolist(), bodies)
        picked = [words[group] for words, group in zip(parts, groups, strict=False)]
        return np.concatenate([np.empty(0, np.uint64), *picked])

    def presumed_sample(self) -> tuple[int, NDArray[np.uint64]] | None:
        """Return the first cell and the words of a chunk that costs no further request.

        They are right unless the shard has a gap before its index, so the caller checks them.
        """
        if not self.is_one_shard or len(layout_of(self.meta).levels) > 1:
            return None
        shard = self.open_object(0)
        places = enumerate(shard.locate(range(self._per_object)))
        if extents := [(place, chunk) for chunk, place in places if isinstance(place, tuple)]:
            (_, nbytes), chunk = max(extents)
            with contextlib.suppress(FormatError):
                return chunk * self.chunk_size, self._decode(chunk, shard.before_index[-nbytes:])
        return None

    def samples(self) -> Iterator[tuple[int, NDArray[np.uint64]]]:
        """Yield the first cell and the words of each stored chunk, fetching one at a time."""
        for chunk in self.stored(self.everything):
            yield chunk * self.chunk_size, self._decode(chunk, self.fetch([chunk])[0])


class DenseArray(CellArray):
    """A variable with one number for each cell."""

    def __init__(self, store: Store, document: dict[str, Any]) -> None:
        super().__init__(store, document)
        self.dtype, self.fill = self.meta.dtype.newbyteorder("="), self.meta.fill_value
        if self.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.name} is not a dense variable: it holds no number for each cell"
            )
        self.composition = composition.check(self.meta.attributes, self.dtype, self.fill, self.name)

    def filled(
        self, bodies: Sequence[tuple[int, Buffer]], cells: Ranges | None = None
    ) -> tuple[Indices, NDArray[Any]]:
        """Return the cells that have a value, or those among ``cells``, and the values.

        ``bodies`` are one or more chunks by number, ascending.
        """
        values = np.concatenate([self._values(*chunk) for chunk in bodies], dtype=self.dtype)
        places = np.flatnonzero((values != self.fill) & (values == values))
        skipped = np.array([number - turn for turn, (number, _) in enumerate(bodies)])
        found = places + skipped[places // self.chunk_size] * self.chunk_size
        kept = slice(None) if cells is None else ranges.overlaps(cells, found, found + 1)
        return found[kept], values[places[kept]]

    def spread(
        self, cells: Indices, filled: Indices | None = None, values: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Return a value for each of ``cells``: its own, or else NaN or an integer's fill."""
        out = np.full(cells.size, np.nan if self.dtype.kind == "f" else self.fill, self.dtype)
        if filled is not None and values is not None:
            _, here, there = np.intersect1d(cells, filled, True, return_indices=True)
            out[here] = values[there]
        return out


class RaggedArray(CellArray):
    """A field in which each cell holds any number of rows."""

    def __init__(self, store: Store, document: dict[str, Any]) -> None:
        super().__init__(store, document)
        if self._chain.filters or self._chain.serializer.name != "vlen-bytes":
            raise FormatError(
                f"{self.name} is not a ragged array, and so no t-digest field: "
                f"it holds one {self.meta.dtype} per cell"
            )
        try:
            self.element = _element(self._text)
        except ValueError:
            self.element = parse_element(self.meta.attributes, self.name)
        if len(self.meta.fill_value):
            raise FormatError(f"{self.name}: the fill value of a ragged array must be empty")

    @property
    def blank(self) -> bytes:
        return bytes(8)

    def require_digests(self) -> None:
        if not self.element.is_digest:
            raise FormatError(
                f"{self.name} is not a t-digest field: it holds {self.element}, "
                "not float32 rows of shape [-1, 2]"
            )

    @property
    def is_only_zstd(self) -> bool:
        """Whether each stored chunk is its vlen frame under zstd, and nothing else."""
        codecs = self._chain.bytes.codecs
        return (
            len(codecs) == 1 and isinstance(codecs[0], Compressor) and codecs[0].library == "zstd"
        )

    def frame(self, chunk: int, encoded: Buffer) -> Buffer:
        """Return a chunk's vlen frame, held against any checksum and decompressed."""
        try:
            self.check(chunk, encoded)
            return self._chain.bytes.decode(encoded)
        except FormatError as error:
            raise self._damaged(chunk, error) from None

    def _split(self, chunk: int, frame: Buffer) -> tuple[Indices, Indices]:
        try:
            return vlen.split(frame, self.chunk_size)
        except FormatError as error:
            raise self._damaged(chunk, error) from None

    def rows(self, chunk: int, encoded: Buffer | None) -> tuple[Indices, NDArray[Any]]:
        """Return the row at which each of a chunk's cells starts (and one more), and all rows."""
        dtype, shape = self.element.dtype, (-1, *self.element.inner)
        if encoded is None:
            return np.zeros(self.chunk_size + 1, np.int64), np.frombuffer(b"", dtype).reshape(shape)
        frame = self.frame(chunk, encoded)
        try:
            offsets, joined = vlen.rows(frame, self.chunk_size, self.element.row_bytes)
        except vlen.PartialRowError as error:
            raise FormatError(
                f"{self.name}, cell {chunk * self.chunk_size + error.cell}: its {error.nbytes} "
                f"bytes are not a whole number of {self.element}"
            ) from None
        except FormatError as error:
            raise self._damaged(chunk, error) from None
        joined.flags.writeable = False
        return offsets, joined.view(dtype).reshape(shape)

    def digests(
        self, chunk: int, encoded: Buffer, cells: Ranges | None, origin: int = 0
    ) -> Digests:
        """Return a chunk's checked digests, or those among ``cells``, labelled from ``origin``."""
        first = chunk * self.chunk_size
        is_whole = cells is None and first + self.chunk_size <= self.length
        if self.element.dtype.itemsize == 4:
            frame = self.frame(chunk, encoded)
            if is_whole and (found := Digests.from_frame(frame, self.chunk_size, origin + first)):
                return found
            starts, lengths = self._split(chunk, frame)
            pairs = np.frombuffer(memoryview(frame).toreadonly(), "<f4", len(frame) // 4)
            pairs = pairs if pairs.flags.aligned else np.frombuffer(pairs.tobytes(), "<f4")
        else:  # between four-byte lengths, wider numbers are not aligned
            offsets, rows = self.rows(chunk, encoded)
            edges = offsets * self.element.row_bytes
            pairs, starts, lengths = rows.reshape(-1), edges[:-1], np.diff(edges)
        if not is_whole:
            own = first + self._ranks
            wanted = ranges.overlaps(self.everything if cells is None else cells, own, own + 1)
            # A partial row shifts every later cell, so it is kept, to be refused.
            lengths *= wanted | (lengths % self.element.row_bytes != 0)
        try:
            return Digests.from_bytes(pairs, starts, lengths, origin + first)
        except BadDigestError as error:
            raise FormatError(f"{self.name}, cell {error.cell - origin}: {error.fault}") from None

    @functools.cached_property
    def _ranks(self) -> Indices:
        return np.arange(self.chunk_size)
