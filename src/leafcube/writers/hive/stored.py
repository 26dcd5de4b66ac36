"""A leaf's committed version, read back for its successor. Any damage is an error.

Readers want values. A writer wants the stored bytes too, so as to keep them unchanged.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats import vlen
from leafcube.formats.compression import Buffer
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import checksums
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.nodes import DOCUMENT, Document
from leafcube.store import Store
from leafcube.writers.hive.arrays import ArrayFormat, EncodedArray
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
            starts, lengths = vlen.split(frame, self.form.orders.chunk_cells)
            if (lengths & 7).any():
                raise FormatError("a cell has a partial row")
        except FormatError as error:
            raise FormatError(f"{self.name}, chunk {slot}: {error}") from None
        return vlen.payload(frame, starts, lengths).view("<u8"), lengths >> 3


@dataclass(frozen=True, slots=True)
class StoredVersion:
    folder: Store
    record: Document
    """Its stamp."""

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
        data, name = self.folder.read(key), self.folder.object(key).name
        if data is None:
            raise FormatError(f"{name} is missing")
        checksums.check_object(self.record, key, data, name)
        return data

    def array(self, name: str, form: ArrayFormat) -> StoredArray:
        """Fetch a whole array, and check each chunk."""
        path = f"{form.orders.cell}/{name}"
        label, document = self.folder.object(path).name, self.read(f"{path}/{DOCUMENT}")
        meta = ArrayMetadata(parse_json(document, f"{label}/{DOCUMENT}"), name=label)
        if path not in self.hashes or any(
            meta.document.get(key) != form.meta.document[key]
            for key in ("shape", "data_type", "chunk_grid", "codecs")
        ):
            raise FormatError(f"{label} is not laid out as the hive's manifest and stamp say")
        data = self.read(f"{path}/c/0")
        slots = form.orders.leaf_chunks
        expected = checksums.chunk_checksums(meta.attributes, slots, label)
        try:
            bodies = _bodies(data, form)
            for slot, checksum in enumerate([] if expected is None else expected.tolist()):
                checksums.check(bodies.get(slot), checksum)
        except FormatError as error:
            raise FormatError(f"{label}/c/0: {error}") from None
        array = StoredArray(label, form, EncodedArray(document, data, self.hashes[path]), bodies)
        for slot in bodies if expected is None else ():  # format 1 has zstd's own checksum
            array.rows(slot) if form.is_ragged else array.values(slot)
        return array


def _bodies(data: bytes, form: ArrayFormat) -> dict[int, Buffer]:
    index = layout_of(form.meta).levels[0].index((form.orders.leaf_cells,))
    extents, view = index.extents(data[-index.size :], len(data)), memoryview(data)
    slots = np.flatnonzero(extents[:, 0] >= 0)
    return {
        slot: view[offset : offset + nbytes]
        for slot, (offset, nbytes) in zip(slots.tolist(), extents[slots].tolist(), strict=True)
    }
