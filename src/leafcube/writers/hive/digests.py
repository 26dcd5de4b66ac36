"""One field of one leaf: carrying out its plan, a few chunks at a time."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube.formats.hive import owners, time_words
from leafcube.formats.hive.fields import DEFAULT_DELTA, FieldRecord
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.hive.owners import MIXED
from leafcube.formats.hive.sources import UNNAMED, Entry
from leafcube.formats.hive.timeline import Timeline
from leafcube.tdigest.folding import Runs
from leafcube.writers.cell_arrays import ArrayBuilder, Chunk, EncodedArray
from leafcube.writers.hive import owned, repeats
from leafcube.writers.hive.arrays import field_formats
from leafcube.writers.hive.options import Area
from leafcube.writers.hive.owned import InseparableError, Mask, Owned, Rows
from leafcube.writers.hive.plan import Plan, outside
from leafcube.writers.hive.points import Counts, boundaries, nested
from leafcube.writers.hive.staging import Incoming
from leafcube.writers.hive.stored import StoredField

_STORED_BYTES_A_POINT = 4
_CELLS_WORTH_A_POINT = 16
_POINTS_IN_HAND = 2**22


class CellCounts(NamedTuple):
    """What some of a leaf's cells, by their ranks, add to ``count``."""

    ranks: Counts
    counts: Counts

    @classmethod
    def joined(cls, parts: Sequence["CellCounts"]) -> Self:
        empty = np.empty(0, np.int64)
        return cls(*(np.concatenate([empty, *(part[i] for part in parts)]) for i in (0, 1)))

    @classmethod
    def _of_digests(cls, runs: Runs, field: FieldRecord) -> Self:
        """Count a digest's total weight if that is a count, and else its centroids."""
        is_weight = field.weight_kind == "counts" and runs.cells.size
        return cls(
            runs.cells, runs.totals().astype(np.int64) if is_weight else np.diff(runs.offsets)
        )

    @classmethod
    def of(cls, held: Owned, field: FieldRecord) -> "CellCounts":
        """Shots say what they add to ``count``, and other points add what their digests show."""
        shots = held.receipts[held.receipts["count"] > 0]
        if not shots.size:
            return cls._of_digests(held.runs, field)
        rows = Rows.of(held.runs)
        is_shot = np.isin(rows.owners, shots["owner"])
        is_shot |= (rows.owners == MIXED) & np.isin(rows.cells, shots["cell"])
        others = cls._of_digests(rows.at(~is_shot).runs(), field)
        return cls.joined([others, cls(shots["cell"], shots["count"])]).summed()

    @classmethod
    def stored(cls, stored: StoredField, field: FieldRecord) -> "CellCounts":
        chunks = (stored.read([slot]) for slot in sorted(stored.sizes()))
        return cls.joined([cls.of(held, field) for held in chunks if held is not None])

    def negated(self) -> "CellCounts":
        return CellCounts(self.ranks, -self.counts)

    def common(self, other: "CellCounts") -> "CellCounts":
        """Return the lesser count of each cell that is in both."""
        ranks, own, theirs = np.intersect1d(self.ranks, other.ranks, return_indices=True)
        return CellCounts(ranks, np.minimum(self.counts[own], other.counts[theirs]))

    def summed(self) -> "CellCounts":
        """Return each cell whose sum is above 0, once and ascending."""
        order = np.argsort(self.ranks, kind="stable")
        starts = boundaries(self.ranks[order])[:-1]
        counts = np.add.reduceat(self.counts[order], starts) if starts.size else self.counts
        return CellCounts(self.ranks[order[starts]][counts > 0], counts[counts > 0])


class _Amount(NamedTuple):
    """Some of an entry's points."""

    number: int
    points: int
    timeline: Timeline | None


@dataclass(slots=True)
class _Done:
    """What became of one group of chunks."""

    before: CellCounts
    after: CellCounts = dataclasses.field(init=False)
    chunks: dict[int, list[Chunk]] = dataclasses.field(default_factory=dict)
    owners: dict[int, bytes] = dataclasses.field(default_factory=dict)
    has_receipts: bool = False
    has_lost: bool = False
    amounts: list[_Amount] = dataclasses.field(default_factory=list)
    """What it now holds of each entry that was cut or sifted."""
    spared: int = 0
    recurring: Counter[int] = dataclasses.field(default_factory=Counter)
    met: set[int] = dataclasses.field(default_factory=set)
    cleared: set[int] = dataclasses.field(default_factory=set)


class FieldWritten(NamedTuple):
    arrays: dict[str, EncodedArray]
    owners: bytes | None
    entries: list[Entry]
    before: CellCounts
    after: CellCounts
    has_changed: bool
    spared: int
    """How many of the offered points gave way to others of the same call, or to a newer release."""


class FieldWrite:
    """The work of encoding one field of one leaf."""

    def __init__(
        self,
        field: FieldRecord,
        plan: Plan,
        incoming: Incoming,
        old: StoredField | None,
        where: str,
    ) -> None:
        self.field, self.plan, self.incoming, self.old = field, plan, incoming, old
        self.where = where
        """Names the field and the leaf, for messages."""
        self.orders: Orders = incoming.orders
        self.formats = field_formats(self.orders, field)
        self.added = {entry.number: entry for _, entry in plan.added}
        self.entries = self.added | {e.number: e for e in (old.entries if old else ())}
        self.sifted = (plan.families.keys() | plan.outdated.keys()) & self.added.keys()

    def _in_area(self, area: Area, ranks: Counts) -> Mask:
        cells, which = np.unique(ranks, return_inverse=True)
        words = morton.from_nested(cells + self.incoming.first_cell, self.orders.cell)
        lon, lat = morton.to_lonlat(words, latitude=self.incoming.latitude)
        return area(lon, lat)[which]

    def _reduced(self, old: Owned, done: _Done) -> tuple[Owned, Counts]:
        cuts = {
            number: [(c.spans, c.area and functools.partial(self._in_area, c.area)) for c in own]
            for number, own in self.plan.cuts.items()
        }
        old, cells = owned.without(old, self.plan.dropped, cuts)
        done.has_lost, rows = bool(cells.size), Rows.of(old.runs)
        for number in cuts:
            receipts = old.receipts[old.receipts["owner"] == number]
            own = rows.at(rows.owners == number)
            own = own.at(~np.isin(own.cells, receipts["cell"]))
            others = receipts["first"].repeat(np.maximum(receipts["points"] - 1, 0))
            instants = np.concatenate([own.instants, others, receipts["last"]])
            if instants.size:
                line = Timeline.of(time_words.instants(instants[instants != 0]))
                points = own.cells.size + int(receipts["points"].sum())
                done.amounts.append(_Amount(number, points, line))
        return old, cells

    def _offered(self, slots: range, old: Owned, done: _Done) -> Owned:
        """Return the new points of these chunks that are to be added, with their receipts."""
        points, orders = self.incoming.read(slots), self.orders
        offsets = boundaries(points.words)
        ranks = nested(points.words[offsets[:-1]], orders.cell) % orders.leaf_cells
        runs = Runs(ranks, offsets, points.pairs, points.owners, points.times)
        is_compared = self.sifted or self.plan.doubtful or self.plan.earlier_readings
        if not ranks.size or (points.counts is None and not is_compared):
            return Owned(runs)
        rows, counts = Rows.of(runs), points.counts
        if self.plan.earlier_readings:
            done.recurring = repeats.recurring(self.plan, self.entries, old, rows)
        if self.plan.doubtful:
            done.met, done.cleared = repeats.evidence(self.plan, self.entries, old, rows)
        has_weight, kept = rows.pairs[:, 1] > 0, np.ones(len(points), bool)
        opens = kept.copy() if counts is None else counts > 0
        opens[boundaries(owned.tagged(rows.cells, rows.owners))[:-1]] = True
        firsts, observation = rows.at(opens), opens.cumsum() - 1
        is_shot = np.isin(firsts.owners, [n for n, e in self.added.items() if e.is_counted])
        # A shot is known by its time, since its samples depend on the threshold of the noise.
        instants = firsts.instants
        keys = np.where(is_shot & (instants != 0), owned.hashed(instants) | 1, firsts.keys())
        if self.sifted:
            found = repeats.sifted(self.plan, self.entries, old, repeats.Offered(firsts, keys))
            kept, is_spared = (mask[observation] for mask in found)
            done.spared = int(np.count_nonzero(is_spared & has_weight))
            for number in self.sifted & set(
                np.flatnonzero(np.bincount(rows.owners[kept])).tolist()
            ):
                own = kept & (rows.owners == number)
                line = None if rows.times is None else Timeline.of(rows.times[own])
                done.amounts.append(_Amount(number, int(np.count_nonzero(has_weight[own])), line))
        receipts = owners.NO_RECEIPTS
        if counts is not None:
            at = np.flatnonzero(kept & is_shot[observation])
            weighed = has_weight[at].astype(np.int64)
            receipts = owned.receipts_for(rows.at(at), keys[observation[at]], weighed, counts[at])
            receipts["count"] = np.maximum(receipts["count"], 1)
        return Owned(rows.at(kept & has_weight).runs(), receipts)

    def _delta(self, old: Owned) -> float:
        """Format 1 recorded no delta, but an unusually large digest shows a greater one."""
        if all(entry.older_format != 1 for entry in self.entries.values()):
            return self.field.delta
        largest = int(np.diff(old.runs.offsets).max(initial=0))
        is_unknown = self.field.delta == DEFAULT_DELTA and largest > 1.5 * DEFAULT_DELTA
        return 2.0 * largest if is_unknown else self.field.delta

    def _encode(self, slots: range) -> _Done:
        plan, size = self.plan, self.orders.chunk_cells
        old = (self.old and self.old.read(slots)) or StoredField.nothing(self.field)
        done, changed = _Done(CellCounts.of(old, self.field)), set[int]()
        if self.old is not None and (plan.dropped or plan.cuts):
            old, cells = self._reduced(old, done)
            changed = set(np.unique(cells // size).tolist())
        new = self._offered(slots, old, done)
        held = owned.with_points(old, new, self.entries, self.added, self._delta(old))
        runs, receipts = held.runs, held.receipts[np.argsort(held.receipts["cell"], kind="stable")]
        done.after, done.has_receipts = CellCounts.of(held, self.field), bool(receipts.size)
        columns: list[NDArray[Any]] = [runs.pairs.astype(np.float32, copy=False)]
        columns += [] if runs.times is None else [runs.times]
        edges = np.arange(slots.start, slots.stop + 1) * size
        starts, marks = runs.cells.searchsorted(edges), receipts["cell"].searchsorted(edges)
        sizes, lists_owners = np.diff(runs.offsets), len(self.entries) > 1 or done.has_receipts
        for at in np.flatnonzero(np.diff(starts) + np.diff(marks)).tolist():
            slot, cells_here = slots[at], slice(starts[at], starts[at + 1])
            rows = slice(runs.offsets[starts[at]], runs.offsets[starts[at + 1]])
            if lists_owners:
                own = owned.owners_of(runs)[rows], receipts[marks[at] : marks[at + 1]]
                done.owners[slot] = owners.encode_chunk(*own)
            if rows.stop > rows.start:
                in_cells = np.zeros(size, np.int64)
                in_cells[runs.cells[cells_here] - edges[at]] = sizes[cells_here]
                bodies: list[Any] = [None] * len(columns)
                if self.old is not None and not (self.incoming.sizes[slot] or slot in changed):
                    bodies = [array.bodies[slot] for array in self.old.arrays]
                each = zip(self.formats.values(), columns, bodies, strict=True)
                done.chunks[slot] = [form.ragged(c[rows], in_cells, body) for form, c, body in each]
        return done

    def _entries(self, amounts: Iterable[_Amount]) -> list[Entry]:
        """Return the field's entries once the plan is carried out."""
        plan, parts = self.plan, dict[int, list[_Amount]]()
        for amount in amounts:
            parts.setdefault(amount.number, []).append(amount)
        result: dict[int, Entry] = {}
        stored = self.old.entries if self.old else ()
        for entry in [*stored, *(entry for _, entry in plan.added)]:
            number = entry.number
            if number in plan.cuts or number in self.sifted:
                if number not in parts:
                    continue
                points = sum(part.points for part in parts[number])
                if points != entry.points:
                    line = Timeline.joined(*(part.timeline for part in parts[number]))
                    entry = dataclasses.replace(
                        entry, fingerprints=(), points=points, timeline=line
                    )
                    cut = [c.spans for c in plan.cuts.get(number, ()) if c.spans is not None]
                    gone = np.concatenate([plan.outdated.get(number, ranges.NOTHING), *cut])
                    if (left := outside(entry.spans, ranges.merged(*gone.T))).size:
                        entry = dataclasses.replace(entry, spans=left)
            elif (earlier := result.get(number)) is not None:  # unnamed points are one source
                entry = dataclasses.replace(
                    earlier,
                    product=earlier.product if entry.product in (None, earlier.product) else None,
                    fingerprints=earlier.fingerprints + entry.fingerprints,
                    points=earlier.points + entry.points,
                    timeline=Timeline.joined(earlier.timeline, entry.timeline),
                )
            if number not in plan.dropped:
                result[number] = entry
        return list(result.values())

    def _groups(self, threads: int) -> Iterable[_Done]:
        load = self.incoming.sizes.copy()
        for slot, nbytes in self.old.sizes().items() if self.old else ():
            load[slot] += 1 + nbytes // _STORED_BYTES_A_POINT
        load[load > 0] += self.orders.chunk_cells // _CELLS_WORTH_A_POINT
        return pool.ordered(
            self._encode,
            self.incoming.groups(load),
            threads=threads,
            cost=lambda slots: int(load[slots.start : slots.stop].sum()),
            budget=_POINTS_IN_HAND,
        )

    def _refuse_repeats(self, groups: Sequence[_Done]) -> None:
        """Refuse points that may be stored already, but cannot be matched one by one."""
        for number, reading in self.plan.earlier_readings.items():
            if sum(done.recurring[number] for done in groups) > reading.tolerance:
                raise ValueError(
                    f"{self.where} has points of {self.entries[number].name}, as it was before or "
                    'with other options, and some would count twice; give if_exists="replace" to '
                    "have this reading in their place"
                )
        met = {number for done in groups for number in done.met}
        if unclear := met.difference(*(done.cleared for done in groups)):
            raise ValueError(
                f"{self.where} has points from before hives recorded their sources, and those of "
                f"{self.entries[min(unclear)].name} may be among them; write to another field= or "
                f"hive, or remove the source {UNNAMED!r} and ingest all its files again"
            )

    def run(self, threads: int) -> FieldWritten:
        """Encode the field. A plan that cannot be kept is a ``ValueError``."""
        builders, groups = [ArrayBuilder(form) for form in self.formats.values()], []
        try:
            for done in self._groups(threads):
                for slot, chunks in done.chunks.items():
                    for builder, chunk in zip(builders, chunks, strict=True):
                        builder.add(slot, chunk)
                done.chunks = {}
                groups.append(done)
        except InseparableError as error:
            raise ValueError(
                f"points of {self.entries[error.args[0]].name} were merged with others in "
                f"{self.where}, in a cell that had more than its digest keeps, and cannot be told "
                "apart; remove all of those sources together, or write the field anew with a "
                "larger delta="
            ) from None
        self._refuse_repeats(groups)
        entries = self._entries(amount for done in groups for amount in done.amounts)
        elements = {slot: data for done in groups for slot, data in done.owners.items()}
        is_listed = len(entries) > 1 or any(done.has_receipts for done in groups)
        return FieldWritten(
            {name: builder.finish() for name, builder in zip(self.formats, builders, strict=True)},
            owners.build_owners(elements, self.orders.leaf_chunks) if is_listed else None,
            entries,
            CellCounts.joined([done.before for done in groups]),
            CellCounts.joined([done.after for done in groups]),
            bool(self.plan.dropped)
            or any(done.has_lost for done in groups)
            or any(entry.number in self.added for entry in entries),
            self.plan.spared + sum(done.spared for done in groups),
        )
