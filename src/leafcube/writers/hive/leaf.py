"""Committing one leaf, among other writers.

Every write makes a new version folder and then points the leaf's stamp at it, on condition that
the stamp is still the one that it started from. Until then the old version is whole, and is the
one that readers see. The new one is on the disk before the stamp moves, and the stamp before the
old one is removed.

A version's name holds its *generation*, one more than that of the version that it succeeds. So
once a generation is committed, no other folder of that or an earlier one can ever be, and they can
be removed with no lock.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from leafcube import morton
from leafcube.errors import ConflictError, FormatError, ObjectChangedError
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.leaf_documents import OWN_FORMAT, placeholder
from leafcube.formats.hive.sources import Entry
from leafcube.formats.hive.stamp import STAMP_KEY, parse_stamp
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped, group
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.sources import read_entries
from leafcube.store import Store
from leafcube.writers import racing
from leafcube.writers.hive.links import refuse_shared_folders
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.root import Root
from leafcube.writers.hive.stored import StoredVersion
from leafcube.writers.hive.version import Version
from leafcube.writers.overviews import upkeep

T = TypeVar("T")

_VERSION = re.compile(r"run-[0-9a-f]{32}-([0-9a-f]{6})[0-9a-f]{2}")
_PLACEHOLDER = placeholder()
_WAY_OUT = (
    "restore it, or remove the leaf's folder and write all of its points again with "
    'if_exists="replace"'
)


def _generation(name: str | None) -> int:
    found = _VERSION.fullmatch(name or "")
    return int(found[1], 16) if found else 0


def _stamp(store: Store, data: bytes | None) -> Document | None:
    stamp = None if data is None else parse_stamp(data, store.object(DOCUMENT).name)
    return None if stamp is None else stamp.record


def _is_sound(record: Any) -> bool:
    hashes = record.get("content_hashes")
    has_hashes = isinstance(hashes, dict) and isinstance(hashes.get("arrays"), dict)
    return has_hashes and record[OWN_KEY].get("format") in range(1, OWN_FORMAT + 1)


@dataclass(frozen=True, slots=True)
class LeafSite:
    """The place of one leaf, and what was committed there when it was looked at."""

    root: Root
    key: LeafKey
    store: Store
    pointer: str | None
    """The store's version of the leaf's own document, or None if it has none."""
    current: str | None = None
    """The name of its version, or of the last that it had before all its points were removed."""
    committed: StoredVersion | None = None

    @classmethod
    def examine(cls, root: Root, key: LeafKey, use: Callable[[Self], T]) -> T:
        """Return ``use`` of a leaf as it stands. One that is damaged or is not ours is refused."""
        store = root.leaf(key)
        refuse_shared_folders(root.store, store)
        for _ in racing.attempts(store):
            data, pointer = store.read_versioned(DOCUMENT)
            site = cls(root, key, store, pointer)
            try:
                return use(site._as_found(data))
            except (FormatError, ObjectChangedError):
                if not site.is_overtaken():  # and its version removed
                    raise
        raise AssertionError

    def is_overtaken(self) -> bool:
        return self.store.read_versioned(DOCUMENT)[1] != self.pointer

    def _as_found(self, data: bytes | None) -> Self:
        name = self.store.object(DOCUMENT).name
        if data is None:
            self._refuse_orphans(name)
        if data is None or data == _PLACEHOLDER:
            return self
        if (stamp := _stamp(self.store, data)) is None:
            last = re.search(r"run-[\w-]+", data.decode(errors="replace"))
            if last is None or data != placeholder(last[0]):
                raise FormatError(f"{name} has lost its commit stamp; {_WAY_OUT}")
            return replace(self, current=last[0])
        record = {key: value for key, value in stamp.items() if key != "current"}
        if not isinstance(record.get(OWN_KEY), dict) or "current" not in stamp:
            raise FileExistsError(
                f"{self.store.name} was written by another program, or is damaged"
            )
        folder = self.store.child(stamp["current"])
        version, root = Commit(folder), self.root
        if (own := None if version.stamp is None else version.stamp.record) is None:
            raise FormatError(f"{folder.object(DOCUMENT).name} is missing or unstamped; {_WAY_OUT}")
        if record[OWN_KEY].get("format") == 1:  # it added fields in place, to the version first
            record["content_hashes"] = own.get("content_hashes")
        if own != record or not _is_sound(own):
            raise FormatError(f"{name}: the stamp is damaged, here or in its version; {_WAY_OUT}")
        committed = StoredVersion(version, own, root.orders, read_entries(version, root.fields))
        known = {"count", "morton", *(a for field in root.fields.values() for a in field.arrays)}
        if not committed.names <= known:
            root = root.reread()  # another writer has added a field
            if lost := committed.entries.keys() - root.fields.keys():
                raise FormatError(
                    f"{name} has the field {min(lost)!r}, which the manifest has lost"
                )
        return replace(self, root=root, current=stamp["current"], committed=committed)

    def _refuse_orphans(self, name: str) -> None:
        """Refuse versions with no document above them, unless they were never committed."""
        was_committed = self._node.read(self._statistics_key) is not None
        # Format 1 had no placeholder or generations, but stored the statistics before the pointer.
        if any(
            was_committed or _generation(v) or self.store.read(f"{v}/{DOCUMENT}") is not None
            for v in self._versions()
        ):
            raise FormatError(f"{name} is missing, though the leaf has data; {_WAY_OUT}")
        if was_committed:
            self.refuse_loss()

    def refuse_loss(self) -> None:
        """Refuse to start a leaf anew that is known to have had data, unless asked to."""
        if self.pointer is None and self.root.options.if_exists != "replace":
            raise FormatError(f"{self.store.name} had data, and is missing; {_WAY_OUT}")

    @property
    def entries(self) -> dict[str, list[Entry]]:
        return {} if self.committed is None else self.committed.entries

    def updated(self) -> Version | None:
        """Return the leaf in the hive's format and with all its fields, or None if it is so."""
        if (old := self.committed) is None or self.root.format < OWN_FORMAT:
            return None
        is_behind = old.is_older or not self.root.fields.keys() <= old.names
        return Version(self.root, self.key, old, {}) if is_behind else None

    @property
    def _node(self) -> Store:
        return self.store.split()[0]

    @property
    def _statistics_key(self) -> str:
        """Beside the leaf. moczarr's ``verify_arrays`` takes the content hashes from there."""
        return "stats.json" if self.key.window is None else f"stats_{self.key.window}.json"

    def _versions(self) -> list[str]:
        return [name for name in self.store.list() if name.startswith("run-")]

    def invalidate(self) -> None:
        upkeep.invalidate(self.root.store, self.root.shard_id(self.key.shard), self.key.window)

    def _store_version(self, name: str, objects: dict[str, bytes], record: Document) -> None:
        folder = self.store.child(name)
        try:
            folder.write_all(objects)
            folder.write(DOCUMENT, dumped(group({STAMP_KEY: record})))
        except BaseException:
            with contextlib.suppress(OSError):
                self._remove(name)
            raise

    def commit(self, version: Version, run: str, attempt: int) -> bool:
        """Store ``version`` and make it current. Return False if another writer came first."""
        if not version.entries:
            return self._erase()
        name = f"run-{run}-{_generation(self.current) + 1:06x}{attempt:02x}"
        objects, record = version.finished()
        pointer = self.pointer
        try:
            if pointer is None:
                racing.write_if(self.store, DOCUMENT, _PLACEHOLDER, None)
                data, pointer = self.store.read_versioned(DOCUMENT)
                if data != _PLACEHOLDER:
                    return False
            self._store_version(name, objects, record)
            self.invalidate()
            if self.committed is not None:  # they must never describe another version
                self._node.delete(self._statistics_key)
            stamp = dumped(group({STAMP_KEY: record | {"current": name}}))
            racing.write_if(self.store, DOCUMENT, stamp, pointer)
        except ConflictError:
            # If a reply was lost, the writer that came first was this one.
            if (_stamp(self.store, self.store.read(DOCUMENT)) or {}).get("current") != name:
                self._remove(name)
                return False
        self.invalidate()  # again, for overviews that were built meanwhile
        self._write_statistics(record)
        self._remove_versions(name)
        return True

    def _erase(self) -> bool:
        """Take away a leaf that has no point left. Return False if another writer came first."""
        self.root.set_listed({self.key: False})
        self.invalidate()
        self._node.delete(self._statistics_key)
        try:
            racing.write_if(self.store, DOCUMENT, placeholder(self.current), self.pointer)
        except ConflictError:
            self.root.relist({self.key: self.root.is_committed(self.key)})
            return False
        replace(self, committed=None).tidy()
        return True

    def tidy(self) -> None:
        """Do what follows a commit, of which a killed run may have left some undone."""
        if self.current is None:
            return
        if self.committed is None:
            self.root.relist({self.key: False})
            self.invalidate()
            self._remove_versions(self.current, keeps_it=False)
            # Elsewhere the placeholder stays, lest a slow writer take the leaf for a new one.
            if self.store.exclusion == "lock":
                self.store.write(DOCUMENT, placeholder(self.current))  # syncs the versions' removal
                self.store.delete("")
            return
        stored = self._node.read(self._statistics_key) or b""
        combined = str(self.committed.record["content_hashes"].get("combined"))
        if combined.encode() not in stored:
            self.invalidate()
            self._write_statistics(self.committed.record)
        self._remove_versions(self.current)

    def _remove(self, name: str) -> None:
        # A reader of that version must find it gone, and not merely empty.
        self.store.delete(f"{name}/{DOCUMENT}", durable=False)
        self.store.delete(name, durable=False)

    def _remove_versions(self, current: str, *, keeps_it: bool = True) -> None:
        """Remove each version that no writer can commit any more."""
        exclusion, live = self.store.exclusion, current if keeps_it else None
        if exclusion == "none":  # where any other may yet become current
            dead = [self.current] if self.current not in (None, live) else []
        else:
            racing.clear_drafts(self.store, DOCUMENT)
            racing.clear_drafts(self._node, self._statistics_key)
            dead = [
                name
                for name in self._versions()
                if name != live
                and (exclusion == "lock" or _generation(name) <= _generation(current))
            ]
        for name in dead:
            self._remove(str(name))

    def _write_statistics(self, record: Document) -> None:
        word = int(morton.from_nested(self.key.shard, self.root.orders.shard))
        while True:
            shared = {key: record.get(key) for key in ("cells_with_data", "content_hashes")}
            head = {"schema_version": 1, "shard_key": word, "window": self.key.window}
            self._node.write(self._statistics_key, dumped(head | shared))
            if self.store.exclusion == "lock":
                return
            # They may have landed on those of a later commit.
            record = _stamp(self.store, self.store.read(DOCUMENT)) or record
            if record.get("content_hashes") == shared["content_hashes"]:
                return


def change_leaf(
    root: Root, key: LeafKey, run: str, plan: Callable[[LeafSite], Version | None]
) -> bool:
    """Commit the version that ``plan`` makes of a leaf, starting anew after each lost race.

    If it makes none, only tidy up. Returns whether the leaf now has a version.
    """

    def planned(site: LeafSite) -> tuple[LeafSite, Version | None]:
        try:
            return site, plan(site)
        except FileExistsError:
            site.tidy()  # a lost race may have cost the winner its statistics
            raise

    node, name = root.leaf(key).split()
    with racing.turn(node, name):
        for attempt in racing.attempts(node.child(name)):
            site, version = LeafSite.examine(root, key, planned)
            if version is None:
                site.tidy()
                return site.committed is not None
            if site.commit(version, run, attempt):
                return bool(version.entries)
    raise AssertionError
