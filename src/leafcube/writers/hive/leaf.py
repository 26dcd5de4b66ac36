"""Committing one leaf, among other writers.

Every write makes a new version folder and then points the leaf's stamp at it, on condition that
the stamp is still the one that it started from. Until then the old version is whole, and is the
one that readers see. A version's name holds its *generation*, one more than that of the version
that it succeeds. So once a generation is committed, no other folder of that or an earlier one can
ever be, and they can be removed with no lock.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from leafcube import morton
from leafcube.errors import ConflictError, FormatError, ObjectChangedError
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.leaf_documents import PLACEHOLDER
from leafcube.formats.hive.stamp import STAMP_KEY, parse_stamp
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped, group
from leafcube.readers.hive.commit import Commit
from leafcube.store import Store
from leafcube.writers.hive import racing
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.root import Root
from leafcube.writers.hive.stored import StoredVersion
from leafcube.writers.hive.version import Version
from leafcube.writers.overviews import upkeep

_VERSION = re.compile(r"run-[0-9a-f]{32}-([0-9a-f]{6})[0-9a-f]{2}")
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")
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
    batches, hashes = record[OWN_KEY].get("batches"), record.get("content_hashes")
    return (
        isinstance(batches, dict)
        and all(isinstance(prints, list) for prints in batches.values())
        and all(_FINGERPRINT.fullmatch(str(text)) for prints in batches.values() for text in prints)
        and isinstance(hashes, dict)
        and isinstance(hashes.get("arrays"), dict)
    )


@dataclass(frozen=True, slots=True)
class LeafSite:
    """The place of one leaf, and what was committed there when it was looked at."""

    root: Root
    key: LeafKey
    store: Store
    pointer: str | None
    """The store's version of the leaf's own document, or None if it has none."""
    current: str | None = None
    committed: StoredVersion | None = None

    @classmethod
    def survey(cls, root: Root, key: LeafKey) -> Self:
        """Look at a leaf, and refuse one that is damaged or is not ours."""
        store = root.leaf(key)
        for _ in racing.attempts(store):
            data, pointer = store.read_versioned(DOCUMENT)
            site = cls(root, key, store, pointer)
            try:
                return site._as_found(data)
            except (FormatError, ObjectChangedError):
                if not site.is_overtaken():
                    raise
        raise AssertionError

    def is_overtaken(self) -> bool:
        return self.store.read_versioned(DOCUMENT)[1] != self.pointer

    def _as_found(self, data: bytes | None) -> Self:
        name = self.store.object(DOCUMENT).name
        if data is None:
            self._refuse_orphans(name)
        if data is None or data == PLACEHOLDER:
            return self
        if (stamp := _stamp(self.store, data)) is None:
            raise FormatError(f"{name} has lost its commit stamp; {_WAY_OUT}")
        record = {key: value for key, value in stamp.items() if key != "current"}
        if not isinstance(record.get(OWN_KEY), dict) or "current" not in stamp:
            raise FileExistsError(
                f"{self.store.name} was written by another program, or is damaged"
            )
        folder = self.store.child(stamp["current"])
        version = Commit(folder)
        if (own := None if version.stamp is None else version.stamp.record) is None:
            raise FormatError(f"{folder.object(DOCUMENT).name} is missing or unstamped; {_WAY_OUT}")
        if self.root.format == 1:  # its first release added fields in place, the version first
            record["content_hashes"] = own.get("content_hashes")
        if own != record or not _is_sound(own) or own[OWN_KEY].get("format") != self.root.format:
            raise FormatError(f"{name}: the stamp is damaged, here or in its version; {_WAY_OUT}")
        committed, root = StoredVersion(version, own, self.root.orders.cell), self.root
        known = {"count", "morton", *(a for field in root.fields.values() for a in field.arrays)}
        if not committed.names <= known:
            root = root.reread()  # another writer has added a field
            if lost := committed.batches.keys() - root.fields.keys():
                raise FormatError(
                    f"{name} has the field {min(lost)!r}, which the manifest has lost"
                )
        return type(self)(root, self.key, self.store, self.pointer, stamp["current"], committed)

    def _refuse_orphans(self, name: str) -> None:
        """Refuse versions with no document above them, unless they were never committed."""
        versions = self._versions()
        was_committed = self._node.read(self._statistics_key) is not None
        if self.root.format == 1 and not was_committed:
            # Its first release had no placeholder, but stored the statistics before the pointer.
            versions = [v for v in versions if self.store.read(f"{v}/{DOCUMENT}") is not None]
        if versions:
            raise FormatError(f"{name} is missing, though the leaf has data; {_WAY_OUT}")
        if was_committed:
            self.refuse_loss()

    def refuse_loss(self) -> None:
        """Refuse to start a leaf anew that is known to have had data, unless asked to."""
        if self.pointer is None and self.root.options.if_exists != "replace":
            raise FormatError(f"{self.store.name} had data, and is missing; {_WAY_OUT}")

    @property
    def batches(self) -> dict[str, list[str]]:
        return {} if self.committed is None else self.committed.batches

    @property
    def lacks_fields(self) -> bool:
        return self.committed is not None and not self.root.fields.keys() <= self.committed.names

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
            folder.overlap(lambda key: folder.write(key, objects[key]), objects)
            folder.write(DOCUMENT, dumped(group({STAMP_KEY: record})))
        except BaseException:
            with contextlib.suppress(OSError):
                self._remove(name)
            raise

    def commit(self, version: Version, run: str, attempt: int) -> bool:
        """Store ``version`` and make it current. Return False if another writer came first."""
        name = f"run-{run}-{_generation(self.current) + 1:06x}{attempt:02x}"
        objects, record = version.finished(name)
        pointer = self.pointer
        changes_data = self.committed is None or version.record is not self.committed.record
        try:
            if pointer is None:
                self.store.write(DOCUMENT, PLACEHOLDER, if_version=None)
                data, pointer = self.store.read_versioned(DOCUMENT)
                if data != PLACEHOLDER:
                    return False
            self._store_version(name, objects, record)
            if changes_data:
                self.invalidate()
            if self.committed is not None:  # they must never describe another version
                self._node.delete(self._statistics_key)
            stamp = dumped(group({STAMP_KEY: record | {"current": name}}))
            self.store.write(DOCUMENT, stamp, if_version=pointer)
        except ConflictError:
            # If a reply was lost, the writer that came first was this one.
            if (_stamp(self.store, self.store.read(DOCUMENT)) or {}).get("current") != name:
                self._remove(name)
                return False
        if changes_data:
            self.invalidate()  # again, for overviews that were built meanwhile
        self._write_statistics(record)
        self._remove_versions(name)
        return True

    def tidy(self) -> bool:
        """Do what follows a commit, and tell whether a killed run had left any of it undone."""
        if self.committed is None or self.current is None:
            return False
        stored = self._node.read(self._statistics_key) or b""
        combined = str(self.committed.record["content_hashes"].get("combined"))
        if lacks_statistics := combined.encode() not in stored:
            self.invalidate()
            self._write_statistics(self.committed.record)
        return self._remove_versions(self.current) or lacks_statistics

    def _remove(self, name: str) -> None:
        # A reader of that version must find it gone, and not merely empty.
        self.store.delete(f"{name}/{DOCUMENT}")
        self.store.delete(name)

    def _remove_versions(self, current: str) -> bool:
        """Remove each version that no writer can commit any more, and tell if there was one."""
        exclusion = self.store.exclusion
        if exclusion == "none":  # where any other may yet become current
            dead = [self.current] if self.current not in (None, current) else []
        else:
            racing.clear_drafts(self.store, DOCUMENT)
            racing.clear_drafts(self._node, self._statistics_key)
            dead = [
                name
                for name in self._versions()
                if name != current
                and (exclusion == "lock" or _generation(name) <= _generation(current))
            ]
        for name in dead:
            self._remove(str(name))
        return bool(dead)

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

    If it makes none, only tidy up. Returns whether anything changed.
    """
    node, name = root.leaf(key).split()
    with racing.turn(node, name):
        for attempt in racing.attempts(node.child(name)):
            site = LeafSite.survey(root, key)
            try:
                version = plan(site)
            except (FormatError, ObjectChangedError):
                if site.is_overtaken():  # and its version removed
                    continue
                raise
            except FileExistsError:
                site.tidy()  # a lost race may have cost the winner its statistics
                raise
            if version is None:
                return site.tidy() or attempt > 0
            if site.commit(version, run, attempt):
                break
    return True
