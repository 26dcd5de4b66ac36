"""What the arrays of a leaf hold, from their chunks: words, dense variables and ragged rows."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube.cells import Indices, Ranges
from leafcube.errors import FormatError
from leafcube.formats import vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.hive import composition
from leafcube.formats.hive.ragged import Element, parse_element
from leafcube.formats.zarr.array import layout_of
from leafcube.formats.zarr.byte_codecs import Compressor
from leafcube.readers.hive.cell_array import CellArray, shared_metadata
from leafcube.store import Store
from leafcube.tdigest.batch import BadDigestError, Digests


@functools.lru_cache(64)
def _element(text: str) -> Element:
    return parse_element(shared_metadata(text).attributes, "")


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
