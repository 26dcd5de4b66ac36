"""What a leaf's next version holds. Other fields are carried over as they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from leafcube import morton, pool
from leafcube.formats import compression
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import checksums, leaf_documents
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.hashes import combined_hash
from leafcube.formats.hive.stamp import SIDECAR
from leafcube.formats.hive.timeline import LEAF_TIMES, Timeline, build_leaf_times, parse_leaf_times
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped
from leafcube.readers.hive.catalog import LATITUDES
from leafcube.writers.cell_arrays import ArrayBuilder, EncodedArray
from leafcube.writers.hive.arrays import dense_format, field_formats
from leafcube.writers.hive.digests import FieldWrite, Tally, stored_tally
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.points import boundaries
from leafcube.writers.hive.root import Field, Root
from leafcube.writers.hive.staging import Incoming
from leafcube.writers.hive.stored import StoredArray, StoredVersion


def _tally_key(name: str) -> str:
    """Kept for a field whose points brought their own counts, which its digests cannot tell."""
    return f"{name}.counts"


@dataclass(slots=True)
class Version:
    """A leaf's next version, while it is put together."""

    root: Root
    key: LeafKey
    old: StoredVersion | None
    arrays: dict[str, EncodedArray] = field(default_factory=dict)
    sidecars: dict[str, bytes] = field(default_factory=dict)
    record: Document = field(default_factory=dict)
    batches: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.batches = {} if self.old is None else self.old.batches

    @property
    def _dense_names(self) -> list[str]:
        return ["count", "morton"] if self.key.window is None else ["count"]

    def _stored(self, own: Field) -> list[StoredArray]:
        assert self.old is not None
        formats = field_formats(self.root.orders, self.root.format, own)
        return [self.old.array(name, form) for name, form in formats.items()]

    def _stored_dense(self, name: str) -> StoredArray:
        assert self.old is not None
        return self.old.array(name, dense_format(self.root.orders, self.root.format, name))

    def _sidecar(self, key: str) -> bytes | None:
        return self.old.read(key) if self.old is not None and self.old.lists(key) else None

    def _carry_sidecar(self, key: str) -> None:
        if (data := self._sidecar(key)) is not None:
            self.sidecars[key] = data

    def _carry_fields(self, fields: Sequence[Field]) -> None:
        for own in fields:
            formats = field_formats(self.root.orders, self.root.format, own)
            if own.name in self.batches:
                stored = zip(formats, self._stored(own), strict=True)
                self.arrays |= {name: array.encoded for name, array in stored}
                self._carry_sidecar(_tally_key(own.name))
            else:  # moczarr needs every leaf of a hive to have every field
                self.arrays |= {name: form.empty for name, form in formats.items()}

    def carry_over(self) -> None:
        """Keep everything, and add the hive's fields that the leaf lacks."""
        assert self.old is not None
        self._carry_fields(list(self.root.fields.values()))
        self.arrays |= {name: self._stored_dense(name).encoded for name in self._dense_names}
        self.sidecars[SIDECAR] = self.old.read(SIDECAR)
        self._carry_sidecar(LEAF_TIMES)
        self.record = self.old.record

    def take(self, incoming: Incoming, fingerprints: list[str], threads: int) -> None:
        """Put points in the field that is being written: in place of its own, or with them."""
        root, options = self.root, self.root.options
        own = root.fields[options.field]
        others = [other for other in root.fields.values() if other != own]
        self._carry_fields(others)
        had = own.name in self.batches
        adds, shares = (
            had and options.if_exists != "replace",
            bool(self.batches.keys() - {own.name}),
        )
        earlier = self._stored(own) if adds else []
        kept = self._sidecar(_tally_key(own.name)) if adds or shares else None
        formats = field_formats(root.orders, root.format, own)
        work = FieldWrite(own, formats, root.orders, options.delta, incoming, earlier)
        arrays, before, after = work.run(threads)
        self.arrays |= arrays

        if kept is not None:
            derived, before = before, Tally.decoded(kept, root.orders)
            if adds and not incoming.is_counted:
                after = Tally.joined([after, Tally(derived.ranks, -derived.counts)])
        elif had and shares and not adds:
            before = Tally.joined(list(stored_tally(self._stored(own), own)))
        if incoming.is_counted or (adds and kept is not None):
            after = Tally.joined([before, after]).summed() if adds else after
            self.sidecars[_tally_key(own.name)] = after.encoded()
        if shares:
            after = Tally.joined([self._counted(), Tally(before.ranks, -before.counts), after])
            after = after.summed()
            after = Tally(after.ranks[after.counts > 0], after.counts[after.counts > 0])

        self.batches[own.name] = [*(self.batches[own.name] if adds else ()), *fingerprints]
        self._describe(after, threads)
        self._describe_times(own.name, incoming.timeline, adds=adds, is_needed=adds or shares)

    def _counted(self) -> Tally:
        count, parts = self._stored_dense("count"), []
        for slot in count.bodies:
            values = count.values(slot)
            ranks = np.flatnonzero(values)
            parts.append(Tally(ranks + slot * values.size, values[ranks].astype(np.int64)))
        return Tally.joined(parts)

    def _dense(self, name: str, tally: Tally) -> EncodedArray:
        """Return ``count`` or ``morton``. Both are 0 across the chunks that hold no point."""
        orders, size = self.root.orders, self.root.orders.chunk_cells
        form = dense_format(orders, self.root.format, name)
        builder, edges = ArrayBuilder(form), boundaries(tally.ranks // size).tolist()
        for cells in map(slice, edges, edges[1:]):
            slot = int(tally.ranks[cells.start]) // size
            if name == "morton":
                first = self.key.shard * orders.leaf_cells + slot * size
                values = morton.from_nested(np.arange(first, first + size), orders.cell)
            else:
                values = np.zeros(size, np.int64)
                values[tally.ranks[cells] - slot * size] = tally.counts[cells]
            builder.add(slot, form.dense(values))
        return builder.finish()

    def _describe(self, tally: Tally, threads: int) -> None:
        orders, names = self.root.orders, self._dense_names
        dense = pool.each(lambda name: self._dense(name, tally), names, threads=threads)
        self.arrays |= zip(names, dense, strict=True)
        observed = np.zeros(orders.leaf_cells, bool)
        observed[tally.ranks] = True
        bits, is_checked = np.packbits(observed).tobytes(), self.root.format == 1
        bitmap = self.sidecars[SIDECAR] = compression.compress("zstd", bits, checksum=is_checked)
        cells = tally.ranks + self.key.shard * orders.leaf_cells
        self.record = {
            "spec": f"morton-hive/{self.root.manifest.revision}",
            "complete": True,
            "cells_with_data": cells.size,
            "granule_count": sum(map(len, self.batches.values())),
            "written_at": leaf_documents.now(),
            "coverage": leaf_documents.coverage(cells, orders, len(bitmap)),
        }

    def _describe_times(
        self, name: str, new: Timeline | None, *, adds: bool, is_needed: bool
    ) -> None:
        data = self._sidecar(LEAF_TIMES) if is_needed else None
        fields = {} if data is None else parse_leaf_times(parse_json(data, LEAF_TIMES))
        earlier = fields.pop(name, None)
        if (own := Timeline.joined(earlier if adds else None, new)) is not None:
            fields[name] = own
        if (whole := Timeline.joined(*fields.values())) is None:
            return
        self.sidecars[LEAF_TIMES] = dumped(build_leaf_times(fields, self.record["written_at"]))
        if self.key.window is not None:
            self.record |= {"window": self.key.window, "time_range": whole.time_range}

    def finished(self, name: str) -> tuple[dict[str, bytes], Document]:
        """Return the objects of the version folder ``name``, and the stamp that comes last."""
        order = self.root.orders.cell
        grid = leaf_documents.cell_group(order, LATITUDES[self.root.options.latitude])
        small = self.sidecars | {f"{order}/{DOCUMENT}": dumped(grid)}
        arrays = {f"{order}/{array}": self.arrays[array] for array in sorted(self.arrays)}
        small |= {f"{path}/{DOCUMENT}": array.document for path, array in arrays.items()}
        shards = {f"{path}/c/0": array.shard for path, array in arrays.items() if array.shard}
        hashes = {path: array.content_hash for path, array in arrays.items()}
        own: Document = {"format": self.root.format, "batches": self.batches}
        # Format 1 has checksums only for what its first release knew nothing of.
        checked = small if self.root.format > 1 else self.sidecars.keys() - {SIDECAR}
        if checked:
            own[checksums.CRC_KEY] = {key: checksums.crc32c(small[key]) for key in sorted(checked)}
        record = self.record | {
            "content_hashes": {"arrays": hashes, "combined": combined_hash(hashes.values())},
            OWN_KEY: own,
        }
        if self.root.format == 1:
            record["run_id"] = name.removeprefix("run-")
        return small | shards, record
