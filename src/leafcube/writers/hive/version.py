"""What a leaf's next version holds. Fields with no plan are carried over as they are stored."""

from collections.abc import Mapping, Set

import numpy as np

from leafcube import morton, pool
from leafcube.formats import compression
from leafcube.formats.hive import checksums, leaf_documents
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.hashes import combined_hash
from leafcube.formats.hive.leaf_documents import OWN_FORMAT
from leafcube.formats.hive.owners import build_owners, owners_key
from leafcube.formats.hive.sources import SOURCES, UNNAMED, Entry, build_sources
from leafcube.formats.hive.stamp import SIDECAR
from leafcube.formats.hive.timeline import LEAF_TIMES, Timeline, build_leaf_times
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped
from leafcube.readers.hive.latitude import LATITUDES
from leafcube.writers.cell_arrays import ArrayBuilder, EncodedArray
from leafcube.writers.hive.arrays import dense_format, field_formats
from leafcube.writers.hive.digests import CellCounts, FieldWrite, FieldWritten
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.plan import Plan
from leafcube.writers.hive.points import boundaries
from leafcube.writers.hive.root import Root
from leafcube.writers.hive.staging import Incoming
from leafcube.writers.hive.stored import StoredVersion


class Version:
    """A leaf's next version, with every field of the hive."""

    def __init__(
        self,
        root: Root,
        key: LeafKey,
        old: StoredVersion | None,
        plans: Mapping[str, Plan],
        threads: int = 1,
    ) -> None:
        """Carry out a plan for some fields. One that cannot be is a ``ValueError``."""
        self.root, self.key, self._old = root, key, old
        self.entries: dict[str, list[Entry]] = {}
        self.changes_points = False
        self.spared = 0
        """How many of the offered points gave way to others."""
        self._arrays: dict[str, EncodedArray] = {}
        self._sidecars: dict[str, bytes] = {}
        had = {} if old is None else old.entries
        is_shared = bool(had.keys() - plans.keys())
        before, after = dict[str, CellCounts](), dict[str, CellCounts]()
        for field in root.fields.values():
            if field.name in plans:
                written = self._change(field, plans[field.name], threads, is_shared=is_shared)
                before[field.name], after[field.name] = written.before, written.after
            elif field.name in had:
                self._carry_over(field)
            else:  # moczarr needs every leaf of a hive to have every field
                formats = field_formats(root.orders, field)
                self._arrays |= {name: form.empty for name, form in formats.items()}
        partners = self._unchanged_partners(plans.keys())
        tallies = self._counted(after | partners)
        if is_shared:  # fields that stay have their share of ``count`` in the stored array alone
            tallies += [
                self._stored_count(),
                *map(CellCounts.negated, self._counted(before | partners)),
            ]
        self._tally = tallies[0] if len(tallies) == 1 else CellCounts.joined(tallies).summed()
        self._threads = threads

    def _change(
        self, field: FieldRecord, plan: Plan, threads: int, *, is_shared: bool
    ) -> FieldWritten:
        root, stored = self.root, None
        if self._old is not None and plan.stored and (is_shared or not plan.starts_afresh):
            stored = self._old.field(field)
        shares = [(share, entry.number) for share, entry in plan.added]
        incoming = Incoming(root.options, self.key, shares, timed=field.timed)
        where = f"field {field.name!r} of {root.leaf(self.key).name}"
        written = FieldWrite(field, plan, incoming, stored, where).run(threads)
        self._arrays |= written.arrays
        if written.entries:
            self.entries[field.name] = written.entries
        if written.owners is not None:
            self._sidecars[owners_key(field.name)] = written.owners
        self.changes_points |= written.has_changed
        self.spared += written.spared
        return written

    def _pairs(self) -> list[tuple[str, str]]:
        """Return each field that has its ground in another, as GEDI L2A's does, with that one."""
        fields = self.root.fields.values()
        return [(field.name, ground) for field in fields if (ground := field.meaning.ground)]

    def _unchanged_partners(self, changed: Set[str]) -> dict[str, CellCounts]:
        """Count the stored fields that make a pair with one of ``changed``."""
        old, fields = self._old, self.root.fields
        names = {name for pair in self._pairs() if not changed.isdisjoint(pair) for name in pair}
        if old is None:
            return {}
        stored = (names - changed) & old.entries.keys()
        return {name: CellCounts.stored(old.field(fields[name]), fields[name]) for name in stored}

    def _counted(self, tallies: Mapping[str, CellCounts]) -> list[CellCounts]:
        """Return what some fields add to ``count``. A shot and its ground count once."""
        pairs = [(a, b) for a, b in self._pairs() if a in tallies and b in tallies]
        return [*tallies.values(), *(tallies[a].common(tallies[b]).negated() for a, b in pairs)]

    def _carry_over(self, field: FieldRecord) -> None:
        assert self._old is not None
        stored, chunks = self._old.field(field), self.root.orders.leaf_chunks
        self._arrays |= zip(field.arrays, (array.encoded() for array in stored.arrays), strict=True)
        self.entries[field.name] = stored.entries
        if stored.owners:
            self._sidecars[owners_key(field.name)] = build_owners(stored.owners, chunks)

    def _stored_count(self) -> CellCounts:
        assert self._old is not None
        count, parts = self._old.array("count", dense_format(self.root.orders, "count")), []
        for slot in sorted(count.bodies):
            values = count.values(slot)
            ranks = np.flatnonzero(values)
            parts.append(CellCounts(ranks + slot * values.size, values[ranks].astype(np.int64)))
        return CellCounts.joined(parts)

    def _dense(self, name: str) -> EncodedArray:
        """Return ``count`` or ``morton``. Both are 0 across the chunks that hold no point."""
        orders, size, tally = self.root.orders, self.root.orders.chunk_cells, self._tally
        form = dense_format(orders, name)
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

    def _described(self) -> tuple[dict[str, bytes], Document]:
        """Return the sidecars that say where, when and whence its points are, and its stamp."""
        orders, ranks = self.root.orders, self._tally.ranks
        observed = np.zeros(orders.leaf_cells, bool)
        observed[ranks] = True
        bitmap = compression.compress("zstd", np.packbits(observed).tobytes())
        sidecars = {SIDECAR: bitmap, SOURCES: build_sources(self.entries)}
        files = {
            (field, source)
            for field, entries in self.entries.items()
            for entry in entries
            for source in (entry.fingerprints if entry.name == UNNAMED else [entry.name])
        }
        cells = ranks + self.key.shard * orders.leaf_cells
        record: Document = {
            "spec": f"morton-hive/{self.root.manifest.revision}",
            "complete": True,
            "cells_with_data": cells.size,
            "granule_count": len(files),
            "written_at": leaf_documents.now(),
            "coverage": leaf_documents.coverage(cells, orders, len(bitmap)),
        }
        lines = {
            name: line
            for name, entries in self.entries.items()
            if (line := Timeline.joined(*(entry.timeline for entry in entries))) is not None
        }
        if (whole := Timeline.joined(*lines.values())) is not None:
            sidecars[LEAF_TIMES] = dumped(build_leaf_times(lines, record["written_at"]))
            if self.key.window is not None:
                record |= {"window": self.key.window, "time_range": whole.time_range}
        return sidecars, record

    def finished(self) -> tuple[dict[str, bytes], Document]:
        """Return the objects of a version that has entries, and the stamp that comes last."""
        order = self.root.orders.cell
        names = ["count", "morton"] if self.key.window is None else ["count"]
        dense = zip(names, pool.each(self._dense, names, threads=self._threads), strict=True)
        arrays = {f"{order}/{name}": a for name, a in sorted((self._arrays | dict(dense)).items())}
        sidecars, record = self._described()
        grid = leaf_documents.cell_group(order, LATITUDES[self.root.options.convention])
        small = self._sidecars | sidecars | {f"{order}/{DOCUMENT}": dumped(grid)}
        small |= {f"{path}/{DOCUMENT}": array.document for path, array in arrays.items()}
        shards = {f"{path}/c/0": array.shard for path, array in arrays.items() if array.shard}
        hashes = {path: array.content_hash for path, array in arrays.items()}
        record["content_hashes"] = {"arrays": hashes, "combined": combined_hash(hashes.values())}
        record[OWN_KEY] = {
            "format": OWN_FORMAT,
            "filled": [name for name in self.entries if self._arrays[name].shard],
            checksums.CRC_KEY: {key: checksums.crc32c(small[key]) for key in sorted(small)},
        }
        return small | shards, record
