"""A leaf's committed version, read back for its successor. Any damage is an error.

Readers want values. A writer wants the stored bytes too, so as to keep them unchanged.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import shard
from leafcube.errors import FormatError
from leafcube.formats import vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.hive import checksums
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.zarr.nodes import Document, dumped
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.stored import stored_chunks
from leafcube.writers.cell_arrays import ArrayFormat, EncodedArray
from leafcube.writers.hive.points import Counts


@dataclass(frozen=True, slots=True)
class StoredArray:
    name: str
    """For messages."""
    form: ArrayFormat
    encoded: EncodedArray
    bodies: dict[int, Buffer]
    """The chunks that it has, by slot."""

    def values(self, slot: int) -> NDArray[Any]:
        """Return a chunk of a dense array."""
        try:
            return self.form.chain.decode(self.bodies[slot])
        except FormatError as error:
            raise FormatError(f"{self.name}, chunk {slot}: {error}") from None

    def rows(self, slot: int) -> tuple[NDArray[np.uint64], Counts]:
        """Return a ragged chunk's rows, of eight bytes each, and how many each cell has."""
        try:
            if slot not in self.bodies:
                raise FormatError("it is missing")
            frame = self.form.chain.bytes.decode(self.bodies[slot])
            offsets, joined = vlen.rows(frame, self.form.chunk_cells, 8)
        except FormatError as error:
            raise FormatError(f"{self.name}, chunk {slot}: {error}") from None
        return joined.view("<u8"), np.diff(offsets)


@dataclass(frozen=True, slots=True)
class StoredVersion:
    commit: Commit
    """Of the version's own folder, which is never altered."""
    record: Document
    """Its stamp."""
    order: int

    @property
    def batches(self) -> dict[str, list[str]]:
        """For each field with data here, the fingerprint of every source in it."""
        return dict(self.record[OWN_KEY]["batches"])

    @property
    def hashes(self) -> dict[str, str]:
        return dict(self.record["content_hashes"]["arrays"])

    @property
    def names(self) -> set[str]:
        """The names of its arrays."""
        return {path.partition("/")[2] for path in self.hashes}

    def lists(self, key: str) -> bool:
        """Whether the stamp vouches for an object that not every leaf has."""
        own = self.record[OWN_KEY]
        return key in own.get(checksums.CRC_KEY, ())

    def read(self, key: str) -> bytes:
        if (data := self.commit.read(key)) is None:
            raise FormatError(f"{self.commit.store.object(key).name} is missing")
        return data

    def array(self, name: str, form: ArrayFormat) -> StoredArray:
        """Fetch a whole array, and check each chunk."""
        path = f"{self.order}/{name}"
        label = self.commit.store.object(path).name
        unlike = FormatError(f"{label} is not laid out as the hive's manifest and stamp say")
        if path not in self.hashes:
            raise unlike
        found, bodies = stored_chunks(self.commit, self.order, name, is_ragged=form.is_ragged)
        keys = "shape", "data_type", "chunk_grid", "codecs"
        if any(found.document.get(key) != form.meta.document[key] for key in keys):
            raise unlike
        if not bodies:
            raise FormatError(f"{label}/c/0 is missing")
        packed = shard.pack(form.meta, list(map(bodies.get, range(form.chunks))))
        encoded = EncodedArray(dumped(found.document), packed, self.hashes[path])
        array = StoredArray(label, form, encoded, dict(bodies))
        for slot in () if form.has_checksums else bodies:  # format 1 has zstd's own checksum
            array.rows(slot) if form.is_ragged else array.values(slot)
        return array
