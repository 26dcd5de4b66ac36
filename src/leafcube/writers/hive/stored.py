"""A leaf's committed version, read back for its successor. Any damage is an error.

Readers want values. A writer wants the stored bytes too, so as to keep them unchanged. What
formats 1 and 2 stored is converted here, as it is read.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError, blaming
from leafcube.formats import compression, vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.hive import checksums, owners
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.leaf_documents import OWN_FORMAT, Orders
from leafcube.formats.hive.owners import NO_RECEIPTS, RECEIPT
from leafcube.formats.hive.sources import Entry
from leafcube.formats.zarr.nodes import Document
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.stored import stored_chunks
from leafcube.tdigest.batch import offsets_of
from leafcube.tdigest.folding import Runs
from leafcube.writers.cell_arrays import ArrayBuilder, ArrayFormat, EncodedArray
from leafcube.writers.hive.arrays import field_formats
from leafcube.writers.hive.owned import Owned
from leafcube.writers.hive.points import Counts


@dataclass(frozen=True, slots=True)
class StoredArray:
    name: str
    """For messages."""
    form: ArrayFormat
    bodies: Mapping[int, Buffer]
    """The chunks that it has, by slot."""
    content_hash: str

    def values(self, slot: int) -> NDArray[Any]:
        """Return a chunk of a dense array."""
        with blaming(f"{self.name}, chunk {slot}"):
            return self.form.chain.decode(self.bodies[slot])

    def rows(self, slot: int) -> tuple[NDArray[np.uint64], Counts]:
        """Return a ragged chunk's rows, of eight bytes each, and how many each cell has."""
        with blaming(f"{self.name}, chunk {slot}"):
            if slot not in self.bodies:
                raise FormatError("it is missing")
            frame = self.form.chain.bytes.decode(self.bodies[slot])
            offsets, joined = vlen.rows(frame, self.form.chunk_cells, 8)
        return joined.view("<u8"), np.diff(offsets)

    def encoded(self) -> EncodedArray:
        return self.form.pack(
            list(map(self.bodies.get, range(self.form.chunks))), self.content_hash
        )

    def converted(self, form: ArrayFormat) -> "StoredArray":
        """Return the same cells with other codecs, or in a wider type."""
        builder, bodies = ArrayBuilder(form), {}
        for slot in sorted(self.bodies):
            if form.is_ragged:
                chunk = form.ragged(*self.rows(slot))
            else:
                chunk = form.dense(self.values(slot).astype(form.meta.dtype))
            builder.add(slot, chunk)
            if chunk.body is not None:
                bodies[slot] = chunk.body
        return StoredArray(self.name, form, bodies, builder.finish().content_hash)


@dataclass(frozen=True, slots=True)
class StoredField:
    arrays: list[StoredArray]
    """Its digests, and then any times."""
    entries: list[Entry]
    owners: dict[int, bytes]
    """By slot. A field with one entry has only those chunks here that have receipts."""

    @staticmethod
    def nothing(field: FieldRecord) -> Owned:
        none = np.empty(0, np.uint64)
        pairs, times = np.empty((0, 2), np.float32), none if field.timed else None
        return Owned(Runs(none.view(np.int64), np.zeros(1, np.int64), pairs, none, times))

    def sizes(self) -> dict[int, int]:
        """Return the stored bytes of the digests in each occupied chunk."""
        bodies = self.arrays[0].bodies
        return dict.fromkeys(self.owners, 0) | {slot: len(body) for slot, body in bodies.items()}

    def _chunk(self, slot: int) -> Owned:
        digests, size = self.arrays[0], self.arrays[0].form.chunk_cells
        columns, sizes = [np.empty(0, np.uint64)] * len(self.arrays), np.zeros(0, np.int64)
        if slot in digests.bodies:
            read = [array.rows(slot) for array in self.arrays]
            columns, sizes = [rows for rows, _ in read], read[0][1]
        if slot in self.owners or len(self.entries) > 1:
            with blaming(f"the owners of {digests.name}, chunk {slot}"):
                whose, receipts = owners.decode_chunk(self.owners.get(slot, b""), columns[0].size)
        else:
            whose, receipts = np.full(columns[0].size, self.entries[0].number, "u8"), NO_RECEIPTS
        ranks, pairs = np.flatnonzero(sizes), columns[0].view("<f4").reshape(-1, 2)
        runs = Runs(ranks + slot * size, offsets_of(sizes[ranks]), pairs, whose, *columns[1:])
        return Owned(runs, receipts)

    def read(self, slots: Iterable[int]) -> Owned | None:
        """Return some chunks, by the cells' ranks in the leaf, or None if all are empty."""
        parts = [self._chunk(s) for s in slots if s in self.arrays[0].bodies or s in self.owners]
        if len(parts) < 2:
            return parts[0] if parts else None
        receipts = np.concatenate([part.receipts for part in parts])
        return Owned(Runs.joined([part.runs for part in parts]), receipts)


@dataclass(frozen=True, slots=True)
class StoredVersion:
    commit: Commit
    """Of the version's own folder, which is never altered."""
    record: Document
    """Its stamp."""
    orders: Orders
    entries: dict[str, list[Entry]]
    """Of each field that has data here."""

    @property
    def is_older(self) -> bool:
        return bool(self.record[OWN_KEY]["format"] < OWN_FORMAT)

    @property
    def hashes(self) -> dict[str, str]:
        return dict(self.record["content_hashes"]["arrays"])

    @property
    def names(self) -> set[str]:
        """The names of its arrays."""
        return {path.partition("/")[2] for path in self.hashes}

    def read(self, key: str) -> bytes:
        if (data := self.commit.read(key)) is None:
            raise FormatError(f"{self.commit.store.object(key).name} is missing")
        return data

    def sidecar(self, key: str) -> bytes | None:
        """Return an object that not every leaf has, if the stamp lists it."""
        return self.read(key) if key in self.record[OWN_KEY].get(checksums.CRC_KEY, ()) else None

    def array(self, name: str, form: ArrayFormat) -> StoredArray:
        """Fetch a whole array, check each chunk, and return it in ``form``."""
        path = f"{self.orders.cell}/{name}"
        label = self.commit.store.object(path).name
        unlike = FormatError(f"{label} is not laid out as the hive's manifest and stamp say")
        if path not in self.hashes:
            raise unlike
        found, bodies = stored_chunks(self.commit, self.orders.cell, name, is_ragged=form.is_ragged)
        keys = "shape", "chunk_grid", "data_type", "codecs"
        differing = {key for key in keys if found.document.get(key) != form.meta.document[key]}
        own = ArrayFormat(found.document) if differing and self.is_older else form
        if (differing and own is form) or (own.chunks, own.chunk_cells) != (
            form.chunks,
            form.chunk_cells,
        ):
            raise unlike
        if not bodies and self.hashes[path] != form.empty.content_hash:
            raise FormatError(f"{label}/c/0 is missing")
        array = StoredArray(label, own, bodies, self.hashes[path])
        return array if own is form else array.converted(form)

    def field(self, record: FieldRecord) -> StoredField:
        """Fetch all of a field that has data here."""
        formats, key = field_formats(self.orders, record), owners.owners_key(record.name)
        arrays = [self.array(name, form) for name, form in formats.items()]
        with blaming(self.commit.store.object(key).name):
            data = self.sidecar(key)
            elements = {} if data is None else owners.parse_owners(data, self.orders.leaf_chunks)
        field = StoredField(arrays, self.entries[record.name], elements)
        return self._converted(field, record) if self.is_older else field

    def entries_of(self, record: FieldRecord) -> list[Entry]:
        """Return a field's entries with their points counted, for which an older one is read."""
        if self.is_older and record.name in self.entries:
            return self.field(record).entries
        return self.entries.get(record.name, [])

    def _converted(self, field: StoredField, record: FieldRecord) -> StoredField:
        """Count the points of an older field's one entry, and give its waveforms receipts."""
        (entry,), shots, points, elements = field.entries, NO_RECEIPTS, 0, {}
        if (data := self.sidecar(f"{record.name}.counts")) is not None:
            raw = compression.decompress("zstd", data, 16 * self.orders.leaf_cells)
            steps, counts = np.frombuffer(raw, "<i8").reshape(2, -1)
            shots = np.zeros(steps.size, RECEIPT)
            shots["cell"], shots["owner"], shots["count"] = steps.cumsum(), entry.number, counts
        slots = shots["cell"] // self.orders.chunk_cells
        for slot in sorted({*field.arrays[0].bodies, *slots.tolist()}):
            runs = (field.read([slot]) or field.nothing(record)).runs
            is_counts = record.weight_kind == "counts"
            points += round(runs.pairs[:, 1].sum(dtype=float)) if is_counts else len(runs.pairs)
            if shots.size:
                whose = np.full(len(runs.pairs), entry.number)
                elements[slot] = owners.encode_chunk(whose, shots[slots == slot])
        return StoredField(field.arrays, [dataclasses.replace(entry, points=points)], elements)
