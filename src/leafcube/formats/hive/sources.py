"""The list of sources in a leaf of hive format 3, and the names under which a hive shows them."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from leafcube import cells as ranges
from leafcube.cells import Ranges
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.timeline import Timeline
from leafcube.formats.zarr.nodes import dumped

SOURCES = "sources.json"
UNNAMED = "(unnamed)"
"""The one source of all arrays that were written with no name, and of older formats' points."""

_SECOND = 10**9
_ORBIT = 6000 * _SECOND
# A granule's last pulses may recur in the next granule. More overlap than this is the same granule.
_SHARED_TIME, _SHARED_PART = _SECOND // 100, 0.05


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """What one reading of a file, or of one beam of a granule, gave to a field of one leaf."""

    number: int = 0
    """From 1. It marks the entry's centroids in the leaf."""
    name: str = UNNAMED
    product: str | None = None
    version: str | None = None
    beam: str | None = None
    spans: Ranges = field(default_factory=lambda: ranges.NOTHING)
    """The stretches of a beam that were read, in all leaves, as ranges of internal time."""
    location: str | None = None
    """A `token` of the file's path or URL."""
    content: str | None = None
    """A `token` of the file's bytes, unless it is known by its pass."""
    filters: str | None = None
    """A `token` of the options that chose its points."""
    is_cut: bool = False
    """Whether only an area of it was read."""
    is_counted: bool = False
    """Whether its points say what they add to ``count``, as the samples of a waveform do."""
    older_format: int = 0
    """The hive format that stored some of its points, if that is 1 or 2."""
    fingerprints: tuple[str, ...] = ()
    """Of each set of points that it holds in full."""
    points: int = 0
    timeline: Timeline | None = None

    @property
    def is_pass(self) -> bool:
        """Whether it is known by product, beam and time."""
        return bool(self.spans.size)

    @property
    def period(self) -> tuple[int, int]:
        """The start of its first span, and the end of its last."""
        return int(self.spans[0, 0]), int(self.spans[-1, 1])


def token(*parts: str | None) -> str:
    """Return a short hash, which tells files apart without publishing their paths."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def release(version: str | None) -> tuple[int, ...]:
    """Return a key by which versions sort, with an unknown one as the oldest."""
    groups = itertools.groupby(version or "", str.isdecimal)
    return tuple(int("".join(digits)) for is_number, digits in groups if is_number)


def _spelled(entry: Entry) -> dict[str, Any]:
    record = {item.name: getattr(entry, item.name) for item in fields(entry)}
    record |= {"spans": entry.spans.tolist(), "timeline": entry.timeline and entry.timeline.record}
    return {key: value for key, value in record.items() if value}


def build_sources(entries: Mapping[str, Sequence[Entry]]) -> bytes:
    """Return ``sources.json``, given the entries of each field that has any."""
    return dumped({name: list(map(_spelled, own)) for name, own in entries.items()})


def _parsed(record: dict[str, Any]) -> Entry:
    own: dict[str, Any] = {
        "spans": np.array(record.get("spans", ()), np.int64).reshape(-1, 2),
        "fingerprints": tuple(record.get("fingerprints", ())),
        "timeline": Timeline.parse(record["timeline"]) if "timeline" in record else None,
    }
    return Entry(**record | own)


def parse_sources(data: bytes, name: str) -> dict[str, list[Entry]]:
    """Invert `build_sources`; ``name`` is for the ``FormatError`` if that cannot be done."""
    document = parse_json(data, name)
    try:
        return {key: list(map(_parsed, records)) for key, records in document.items()}
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise FormatError(f"{name} is not a list of sources: {error}") from None


class _Groups:
    """Sets of entries, by their positions, which are joined a pair at a time."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries, self._parents = entries, list(range(len(entries)))

    def root(self, position: int) -> int:
        while (parent := self._parents[position]) != position:
            self._parents[position] = position = self._parents[parent]
        return position

    def join_equal(self, keys: Iterable[Hashable]) -> None:
        """Join the entries that have the same key, unless it is None."""
        firsts: dict[Hashable, int] = {}
        for position, key in enumerate(keys):
            if key is not None:
                self._parents[self.root(position)] = self.root(firsts.setdefault(key, position))

    def join_passes(self, attribute: str, *, slack: int | None) -> None:
        """Join passes of one release and ``attribute`` that are at most ``slack`` apart in time.

        None joins those that overlap by more than neighbouring granules can.
        """
        keys: list[Hashable] = [None] * len(self._entries)
        latest: dict[Hashable, tuple[int, int]] = {}
        passes = [(e.period, at, e) for at, e in enumerate(self._entries) if e.is_pass]
        for (start, stop), position, entry in sorted(passes):
            kind = entry.product, entry.version, getattr(entry, attribute)
            begun, reach = latest.get(kind, (-1, -1))
            least = min(_SHARED_TIME, _SHARED_PART * min(stop - start, reach - begun))
            if begun < 0 or reach - start < (max(least, 1) if slack is None else -slack):
                begun = start
            latest[kind] = begun, max(reach, stop)
            keys[position] = kind, begun
        self.join_equal(keys)


def families(entries: Sequence[Entry]) -> list[int]:
    """Give the same number to entries that may have been offered the same points."""
    groups = _Groups(entries)
    groups.join_passes("beam", slack=_SECOND // 100)
    cut = {entry.content for entry in entries if entry.is_cut} - {None}
    groups.join_equal((e.content, e.filters) if e.content in cut else None for e in entries)
    return list(map(groups.root, range(len(entries))))


def labels(entries: Sequence[Entry]) -> list[str]:
    """Return the name of the source that each of a hive's entries belongs to.

    Areas, subsets and copies of one granule or file are one source, which has the first of their
    names. Different sources of one name are told apart by a suffix.
    """
    groups = _Groups(entries)
    groups.join_passes("beam", slack=None)
    groups.join_passes("name", slack=_ORBIT)
    groups.join_equal(None if e.is_pass else (e.name, e.location) for e in entries)
    groups.join_equal(entry.content for entry in entries)
    roots = list(map(groups.root, range(len(entries))))
    firsts: dict[int, tuple[str, str]] = {}
    for root, entry in zip(roots, entries, strict=True):
        own = entry.name, entry.location or ""
        firsts[root] = min(firsts.get(root, own), own)
    places = defaultdict(set)
    for name, location in firsts.values():
        places[name].add(location)
    return [
        f"{name}#{location[:6]}" if len(places[name]) > 1 and location else name
        for name, location in map(firsts.__getitem__, roots)
    ]
