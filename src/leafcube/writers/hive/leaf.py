"""Reading back and committing one leaf.

Every write makes a new version folder and then points the leaf's stamp at it. Until that one
object is stored the old version is whole and is the one that readers see.
"""

import uuid
from dataclasses import dataclass
from typing import Self

import numpy as np

from leafcube import morton
from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats import compression
from leafcube.formats.hive import leaf_documents
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.hashes import combined_hash
from leafcube.formats.hive.leaf_documents import OWN_FORMAT
from leafcube.formats.hive.stamp import SIDECAR, STAMP_KEY
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped, group
from leafcube.readers.hive import sweep
from leafcube.readers.hive.commit import Commit
from leafcube.store import Store
from leafcube.tdigest.batch import Digests
from leafcube.writers.hive.arrays import EncodedArray, FieldPoints, empty_array, encode_arrays
from leafcube.writers.hive.points import CellPoints
from leafcube.writers.hive.root import Root

_STATISTICS = "stats.json"
"""Beside the leaf. moczarr's ``verify_arrays`` takes the content hashes from here."""


@dataclass(frozen=True, slots=True)
class Version:
    """What is to be stored in a leaf's version folder."""

    objects: dict[str, bytes]
    record: Document
    """Its stamp."""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.objects.values()))

    def with_arrays(self, arrays: dict[str, EncodedArray], cell_order: int) -> "Version":
        objects = dict(self.objects)
        hashes = dict(self.record.get("content_hashes", {}).get("arrays", {}))
        for name, array in arrays.items():
            path = f"{cell_order}/{name}"
            hashes[path], objects[f"{path}/{DOCUMENT}"] = (
                array.content_hash,
                dumped(array.document),
            )
            if array.shard:
                objects[f"{path}/c/0"] = array.shard
        both = {"arrays": dict(sorted(hashes.items())), "combined": combined_hash(hashes.values())}
        return Version(objects, self.record | {"content_hashes": both})


def _record(store: Store) -> Document | None:
    stamp = Commit(store).stamp
    return None if stamp is None else stamp.record


def _centroids(piece: sweep.Piece, batches: list[list[Digests]]) -> CellPoints:
    digests = batches[0][0]
    used = slice(digests.offsets[0], digests.offsets[-1])
    pairs = np.stack([digests.means[used], digests.weights[used]], axis=1, dtype=np.float32)
    words = morton.from_nested(piece.leaf.first_index + digests.cells, piece.leaf.cell_order or 0)
    return CellPoints(np.repeat(words, digests.sizes), pairs)


@dataclass(frozen=True, slots=True)
class LeafSite:
    """The place of one leaf, and what was committed there when the write began."""

    root: Root
    shard: int
    """The leaf's NESTED index."""
    store: Store
    record: Document | None
    batches: dict[str, list[str]]
    """For each field with data here, the fingerprint of every set of points in it."""

    @classmethod
    def survey(cls, root: Root, shard: int) -> Self:
        store = root.leaf(shard)
        if root.stored is None or (record := _record(store)) is None:
            return cls(root, shard, store, None, {})
        own = record.get(OWN_KEY)
        if not isinstance(own, dict) or own.get("format") != OWN_FORMAT:
            raise FileExistsError(f"{store.name} was written by another program or a later release")
        batches = own.get("batches")
        if not (
            isinstance(batches, dict)
            and batches.keys() <= root.weight_kinds.keys()
            and all(isinstance(prints, list) for prints in batches.values())
            and isinstance(record.get("run_id"), str)
        ):
            raise FormatError(f"{store.name}: run_id or {OWN_KEY}.batches is damaged in its stamp")
        return cls(root, shard, store, record, batches)

    @property
    def _word(self) -> int:
        return int(morton.from_nested(self.shard, self.root.orders.shard))

    @property
    def _node(self) -> Store:
        return self.store.split()[0]

    def _stored(self, field: str, threads: int) -> list[CellPoints]:
        source = sweep.Source(self.store, word=self._word)
        parts = list(sweep.map_digests([source], [field], _centroids, threads=threads))
        if not parts:
            raise FormatError(f"{self.store.name}: the digests of field {field!r} are missing")
        return parts

    def encode(
        self, name: str, new: FieldPoints, fingerprint: str, *, append: bool, threads: int
    ) -> Version:
        """Return the leaf with ``new`` in place of the field ``name``, or appended to it."""
        orders, kinds = self.root.orders, self.root.weight_kinds
        if earlier := self.batches.get(name, []) if append else []:
            new = new._replace(points=CellPoints.joined([*self._stored(name, threads), new.points]))
        fields = {
            other: FieldPoints(CellPoints.joined(self._stored(other, threads)), kinds[other], None)
            for other in self.batches.keys() - {name}
        }
        arrays, observed = encode_arrays(fields | {name: new}, orders, threads)
        arrays |= {other: empty_array(orders, kinds[other]) for other in kinds.keys() - arrays}

        bitmap = compression.compress("zstd", np.packbits(observed).tobytes(), checksum=True)
        grid = leaf_documents.cell_group(orders.cell, self.root.latitude)
        cells = np.flatnonzero(observed) + self.shard * orders.leaf_cells
        batches = self.batches | {name: [*earlier, fingerprint]}
        record = {
            "spec": "morton-hive/1",
            "complete": True,
            "cells_with_data": cells.size,
            "granule_count": sum(map(len, batches.values())),
            "written_at": leaf_documents.now(),
            "run_id": uuid.uuid4().hex[:16],
            "coverage": leaf_documents.coverage(cells, orders, len(bitmap)),
            OWN_KEY: {"format": OWN_FORMAT, "batches": batches},
        }
        objects = {SIDECAR: bitmap, f"{orders.cell}/{DOCUMENT}": dumped(grid)}
        return Version(objects, record).with_arrays(arrays, orders.cell)

    def declare(self, name: str, empty: EncodedArray) -> None:
        """Give the committed version an empty field. No stored value changes."""
        if self.record is not None:
            self.commit(Version({}, self.record).with_arrays({name: empty}, self.root.orders.cell))

    def commit(self, version: Version) -> None:
        """Store ``version`` and make it the leaf's current one."""
        record, current = version.record, f"run-{version.record['run_id']}"
        folder = self.store.child(current)
        folder.overlap(lambda key: folder.write(key, version.objects[key]), version.objects)
        if _record(self.store) != self.record:
            raise ObjectChangedError(
                f"another writer changed {self.store.name} meanwhile; write to it one at a time"
            )
        folder.write(DOCUMENT, dumped(group({STAMP_KEY: record})))
        # The statistics must never describe a version other than the committed one.
        if self.record is None:
            self._write_statistics(record)
        else:
            self._node.delete(_STATISTICS)
        pointer = group({STAMP_KEY: record | {"current": current}})
        self.store.write(DOCUMENT, dumped(pointer))
        if self.record is not None:
            self._write_statistics(record)
        self._remove_other_versions(record)

    def tidy(self) -> bool:
        """Do what follows a commit, and tell whether a killed run had left any of it undone."""
        assert self.record is not None
        if lacks_statistics := self._node.read(_STATISTICS) is None:
            self._write_statistics(self.record)
        return self._remove_other_versions(self.record) or lacks_statistics

    def _remove_other_versions(self, record: Document) -> bool:
        current = f"run-{record['run_id']}"
        others = [name for name in self.store.list() if name.startswith("run-") and name != current]
        for name in others:
            # A reader of that version must find it gone, and not merely empty.
            self.store.delete(f"{name}/{DOCUMENT}")
            self.store.delete(name)
        return bool(others)

    def _write_statistics(self, record: Document) -> None:
        shared = {key: record.get(key) for key in ("run_id", "cells_with_data", "content_hashes")}
        statistics = {"schema_version": 1, "shard_key": self._word, "window": None, **shared}
        self._node.write(_STATISTICS, dumped(statistics))
