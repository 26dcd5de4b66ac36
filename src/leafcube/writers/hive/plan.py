"""What a write does to one field of one leaf, decided from the leaf's list of sources alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from leafcube import cells as ranges
from leafcube.cells import Ranges
from leafcube.formats.hive import sources, time_words
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.sources import UNNAMED, Entry
from leafcube.writers.hive.options import Area, Source
from leafcube.writers.hive.staging import Share

_DRIFT, _DRIFT_PART = 5_000_000, 0.02
"""How far, in ns and as a part of its length, a stretch's ends may move between releases."""


class Cut(NamedTuple):
    """Some of an entry's points: those at certain times, in certain cells, or both."""

    spans: Ranges | None
    area: Area | None = None


class EarlierReading(NamedTuple):
    """The stored entries that came from an added entry's file, and may share points with it."""

    numbers: list[int]
    tolerance: int
    """How many points may be alike by chance."""


@dataclass(slots=True)
class Plan:
    """Entries are referred to by their numbers."""

    stored: Sequence[Entry]
    dropped: set[int] = field(default_factory=set)
    """The stored entries that go."""
    cuts: dict[int, list[Cut]] = field(default_factory=dict)
    """What goes of other stored entries."""
    added: list[tuple[Share, Entry]] = field(default_factory=list)
    outdated: dict[int, Ranges] = field(default_factory=dict)
    """The times at which an added entry's points give way to a newer release."""
    families: dict[int, int] = field(default_factory=dict)
    """Entries of one family may have the same points, which must count once."""
    doubtful: set[int] = field(default_factory=set)
    """The added entries whose points an older hive format may have stored without their name."""
    earlier_readings: dict[int, EarlierReading] = field(default_factory=dict)
    replaces: bool = False
    spared: int = 0
    """The points that were not added because a newer release has them."""

    @property
    def is_idle(self) -> bool:
        return not (self.dropped or self.cuts or self.added)

    @property
    def starts_afresh(self) -> bool:
        return len(self.dropped) == len(self.stored)

    @property
    def needs_centroids(self) -> bool:
        """Whether only the stored digests can tell what it changes, and if it can be done."""
        sifts = self.dropped, self.cuts, self.outdated, self.families, self.doubtful
        return any((*sifts, self.earlier_readings)) and not self.starts_afresh


def entry_of(source: Source) -> Entry:
    """Return how a source that has been read is recorded, but for what differs between leaves."""
    utc = np.array(source.spans or (), "datetime64[ns]").reshape(-1, 2)
    first, last = time_words.to_internal(utc).astype(np.int64).T
    content = source.content and sources.token(source.content)
    if source.beam is not None and not first.size:  # a granule with no times is a mere file
        content = sources.token(source.beam, source.location)
    return Entry(
        name=source.name or UNNAMED,
        product=source.product,
        version=source.version,
        beam=source.beam,
        spans=ranges.merged(first, last + 1),
        location=source.location and sources.token(source.location),
        content=content,
        filters=sources.token(source.filters) if source.filters else None,
        is_cut=source.area is not None,
    )


def outside(spans: Ranges, others: Ranges) -> Ranges:
    """Return the times of ``spans`` that are not in ``others``."""
    gaps = np.concatenate([[-1], others.ravel(), [2**63 - 1]]).reshape(-1, 2)
    return ranges.intersection(spans, gaps) if spans.size else spans


def _meets(spans: Ranges, first: int, stop: int) -> bool:
    return bool(((spans[:, 0] < stop) & (spans[:, 1] > first)).any())


def _covers(spans: Ranges, entry: Entry) -> bool:
    """Tell whether ``spans`` hold all that was read of an entry, but for a drift of the ends."""
    lengths = np.diff(outside(entry.spans, spans), axis=1)
    drift = min(_DRIFT, _DRIFT_PART * ranges.size(entry.spans))
    return bool((lengths <= drift).all() and lengths.sum() < ranges.size(entry.spans) / 2)


def _is_newer(entry: Entry, other: Entry) -> bool:
    return sources.release(entry.version) > sources.release(other.version)


def _union(entries: Iterable[Entry]) -> Ranges:
    return ranges.merged(*np.concatenate([ranges.NOTHING, *(e.spans for e in entries)]).T)


def _spelled(fingerprint: int) -> str:
    return f"{fingerprint % 2**64:016x}"


def _earlier_readings(
    kept: Sequence[Entry], added: Sequence[Entry], families: Sequence[int]
) -> dict[int, EarlierReading]:
    """Find the stored readings of each added entry's file that its family does not account for."""
    by_content, by_path, found = defaultdict(list), defaultdict(list), {}
    for old, family in zip(kept, families, strict=False):
        by_content[old.content or family].append((old, family))
        by_path[old.location].append(old)
    for new, family in zip(added, families[len(kept) :], strict=True):
        same = [
            old.number
            for old, its in by_content[new.content or family]
            if its != family
            # Photons are matched by their times, and other options may move a shot out of its cell.
            or (new.is_pass and (old.timeline is None) != (new.timeline is None))
            or (new.is_counted and old.filters != new.filters)
        ]
        if same:
            found[new.number] = EarlierReading(same, 0)
        elif new.location and new.content:  # the file may have been edited, or have grown
            edited = [old for old in by_path[new.location] if old.content != new.content]
            if least := min(new.points, sum(old.points for old in edited)):
                found[new.number] = EarlierReading([old.number for old in edited], least // 2)
    return found


class Planner:
    """Plans each leaf of one write."""

    def __init__(
        self, given: Mapping[int, Source], record: FieldRecord, *, replaces: bool, where: str
    ) -> None:
        self._record, self._replaces, self._where = record, replaces, where
        self._areas = {number: source.area for number, source in given.items()}
        self.given = {number: entry_of(source) for number, source in given.items()}
        self._by_track: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)
        self._by_file: dict[object, list[int]] = defaultdict(list)
        for number, entry in self.given.items():
            if entry.is_pass:
                self._by_track[entry.product, entry.beam].append(number)
            for key in self._file_keys(entry):
                self._by_file[key].append(number)
        self._periods = {
            track: np.array([self.given[number].period for number in numbers]).T
            for track, numbers in self._by_track.items()
        }
        self._newer: dict[int, list[Entry]] = defaultdict(list)
        self._note_newer(self.given.values(), self._newer)

    @staticmethod
    def _file_keys(entry: Entry) -> list[object]:
        """Return what an entry shares with any other reading of its file."""
        if entry.is_pass or entry.name == UNNAMED:
            return []
        return [(entry.name, entry.location, entry.beam), *filter(None, [entry.content])]

    def _of_pass(self, entry: Entry) -> list[int]:
        """Return the sources of this write that were read from the same pass as ``entry``."""
        if not entry.is_pass or (track := (entry.product, entry.beam)) not in self._periods:
            return []
        (start, stop), (starts, stops) = entry.period, self._periods[track]
        return [
            self._by_track[track][i] for i in np.flatnonzero((starts <= stop) & (start <= stops))
        ]

    def _note_newer(self, entries: Iterable[Entry], newer: dict[int, list[Entry]]) -> None:
        for entry in entries:
            for number in self._of_pass(entry):
                if _is_newer(entry, self.given[number]):
                    newer[number].append(entry)

    def meet(self, stored: Sequence[Entry]) -> None:
        """Take note of the entries of all the hive's leaves, before any is planned."""
        if not self._replaces:
            # A reading has the same spans in most of its leaves.
            distinct = {(e.product, e.version, e.beam, e.spans.tobytes()): e for e in stored}
            self._note_newer(distinct.values(), self._newer)
            return
        known = {key for entry in stored for key in self._file_keys(entry)}
        others = {e.name for e in stored if (keys := self._file_keys(e)) and not self._files(keys)}
        for entry in self.given.values():
            if entry.name in others and (keys := self._file_keys(entry)) and known.isdisjoint(keys):
                raise ValueError(
                    f"{self._where} has a {entry.name} from another folder, which this one may or "
                    'may not be meant to replace; give if_exists="append", and remove the other '
                    "first if it is to go"
                )

    def _files(self, keys: Iterable[object]) -> set[int]:
        return {number for key in keys for number in self._by_file.get(key, ())}

    def _refuse_untimed(self, entry: Entry) -> ValueError:
        return ValueError(
            f"{self._where} keeps no times, so only a part of {entry.name} cannot give way to "
            "another reading of its pass; keep to one of the two, or write a field with times"
        )

    def _cuts(self, entry: Entry) -> list[Cut] | None:
        """Return the parts of a stored entry that this write supersedes, or None for all."""
        if not entry.is_pass:
            files = self._files(self._file_keys(entry)) if self._replaces else ()
            cuts = [Cut(None, self._areas[number]) for number in files]
            return cuts if all(cut.area for cut in cuts) else None
        cuts, later, line = [], [], entry.timeline
        for number in self._of_pass(entry):
            new, area = self.given[number], self._areas[number]
            if not (self._replaces or _is_newer(new, entry)):
                continue
            # Photons keep their cells within a release, and their times from one to the next.
            if area is not None and (new.version == entry.version or line is None):
                cuts.append(Cut(None if line is None else new.spans, area))
            else:
                later.append(new)
        if (spans := _union(later)).size:
            if _covers(spans, entry):
                return None
            if line is None and ranges.intersection(spans, entry.spans).size:
                raise self._refuse_untimed(entry)
            cuts += [] if line is None else [Cut(spans)]
        return [
            cut
            for cut in cuts
            if line is None or cut.spans is None or _meets(cut.spans, line.first, line.last + 1)
        ]

    def _fingerprint(self, share: Share) -> int:
        return share.fingerprints.timed if self._record.timed else share.fingerprints.plain

    def _unheld(self, shares: Sequence[Share], entries: Sequence[Entry]) -> list[Share]:
        """Leave out the shares whose very points are among ``entries``."""
        held = Counter(text for entry in entries for text in entry.fingerprints)
        # Format 2 had one fingerprint for all beams of a file, and format 1 for all of a call.
        sums: Counter[str | None] = Counter()
        for share in shares if any(entry.older_format for entry in entries) else ():
            sums.update(
                dict.fromkeys((None, self.given[share.source].name), self._fingerprint(share))
            )
        unheld = []
        for share in shares:
            if held[text := _spelled(self._fingerprint(share))]:
                held[text] -= 1
            elif not any(
                held[_spelled(sums[key])] for key in (None, self.given[share.source].name)
            ):
                unheld.append(share)
        return unheld

    def plan(self, stored: Sequence[Entry], shares: Sequence[Share]) -> Plan:
        """Return what to do to a leaf that has these entries, and is offered these ``shares``."""
        plan = Plan(stored, replaces=self._replaces)
        clears = self._replaces and any(self.given[s.source].name == UNNAMED for s in shares)
        for entry in stored:
            if clears or (cuts := self._cuts(entry)) is None:
                plan.dropped.add(entry.number)
            elif cuts:
                plan.cuts[entry.number] = cuts
        kept = [entry for entry in stored if entry.number not in plan.dropped]
        newer: dict[int, list[Entry]] = defaultdict(list)
        self._note_newer(() if self._replaces else kept, newer)
        number = max((entry.number for entry in stored), default=0)
        unnamed = {entry.is_counted: entry.number for entry in kept if entry.name == UNNAMED}
        for share in self._unheld(shares, [e for e in kept if e.number not in plan.cuts]):
            entry = self.given[share.source]
            later = _union([*self._newer.get(share.source, ()), *newer[share.source]])
            if later.size and _covers(later, entry):
                plan.spared += share.points
                continue
            number += 1
            own = unnamed.setdefault(share.is_counted, number) if entry.name == UNNAMED else number
            if later.size and ranges.intersection(later, entry.spans).size:
                if share.timeline is None or not self._record.timed:
                    raise self._refuse_untimed(entry)
                plan.outdated[own] = later
            entry = replace(
                entry,
                number=own,
                is_counted=share.is_counted,
                fingerprints=(_spelled(self._fingerprint(share)),),
                points=share.points,
                timeline=share.timeline if self._record.timed else None,
            )
            plan.added.append((share, entry))
        self._relate(plan, kept)
        return plan

    def _relate(self, plan: Plan, kept: list[Entry]) -> None:
        """Note which added entries may repeat points of others."""
        added = [entry for _, entry in plan.added if entry.name != UNNAMED]
        if not added:
            return
        families = sources.families(entries := kept + added)
        sizes, new = Counter(families), set(families[len(kept) :])
        for entry, family in zip(entries, families, strict=True):
            if sizes[family] > 1 and family in new:
                plan.families[entry.number] = family
        plan.earlier_readings = _earlier_readings(kept, added, families)
        for old in (entry for entry in kept if entry.older_format):
            is_summed = old.older_format == 1  # whose fingerprints may stand for several files
            plan.doubtful |= {
                entry.number
                for entry in added
                if (old.product is None or entry.product in (None, old.product))
                and (entry.beam or entry.is_cut or self._replaces or (entry.location and is_summed))
            }
