"""Which version of a leaf is committed, and whether it still is."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from leafcube.errors import FormatError, NoListingError, ObjectChangedError
from leafcube.formats.hive.checksums import CRC_KEY, check_object
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.stamp import Coverage, Stamp, parse_stamp
from leafcube.store import Store

R = TypeVar("R")

_FOLLOWINGS = 8


class MissingObjectError(FormatError):
    """A committed leaf lacks one of its objects, as in a copy that was interrupted."""


class Pointer:
    """The ``zarr.json`` of a leaf, a column or an overview, as it stood. It costs one request."""

    def __init__(self, root: Store) -> None:
        self.root = root
        self._document = root.object("zarr.json")
        self.stamp: Stamp | None = None
        try:
            self.content: bytes | None = bytes(self._document.read())
        except FileNotFoundError:
            self.content = None
        else:
            self.stamp = parse_stamp(self.content, self._document.name)

    def stamp_as(self, role: str | None) -> Stamp | None:
        """Return the stamp of a complete ``"column"``, ``"overview"`` or (None) leaf."""
        is_it = self.stamp is not None and self.stamp.role == role and not self.incompleteness()
        return self.stamp if is_it else None

    def incompleteness(self) -> str | None:
        """Say so if the stamp admits that its writer did not finish."""
        if self.stamp is None or self.stamp.record.get("complete") is not False:
            return None
        return f"the commit stamp of the leaf {self.root.name} says that it is not complete"

    def has_changed(self) -> bool:
        try:
            return bytes(self._document.read()) != self.content
        except ObjectChangedError:
            return True

    def orphaned_versions(self) -> str | None:
        """Say so if a leaf has versions but no ``zarr.json``, which in format 2 comes first."""
        try:
            names = self.root.list()
        except NoListingError:
            return None
        if "zarr.json" in names or not any(name.startswith("run-") for name in names):
            return None
        return f"the leaf {self.root.name} has lost its zarr.json"

    def listed_absence(self) -> str:
        """Say that the hive lists this leaf, and that it is not there."""
        lacks = "zarr.json" if self.content is None else "commit stamp"
        return f"the leaf {self.root.name} is missing: the hive lists it, but it has no {lacks}"


class Commit:
    """A leaf's stamp as it stood when it was read. Making one costs a request, or two."""

    def __init__(self, leaf: Store | Pointer) -> None:
        pointer = leaf if isinstance(leaf, Pointer) else Pointer(leaf)
        self.root = pointer.root
        for _ in range(_FOLLOWINGS):
            self._follow(pointer)
            if self.absence is None or not pointer.has_changed():
                return
            pointer = Pointer(self.root)  # a writer moved it on, and removed that version
        raise self._replaced()

    def _follow(self, pointer: Pointer) -> None:
        self.pointer = pointer
        self.store = self.root
        """The folder of the arrays: the root, or the version that its stamp points to."""
        self.stamp: Stamp | None = pointer.stamp
        """None if the leaf is absent or uncommitted, or the store is flat."""
        self.absence: str | None = None
        """What is wrong, if the leaf points to a version that is not committed."""
        if pointer.stamp is None or pointer.stamp.current is None:
            return
        self.store = self.root.child(pointer.stamp.current)
        version = Pointer(self.store)
        self.stamp = version.stamp
        if version.stamp is None:
            problem = "is missing" if version.content is None else "has no commit stamp"
            self.absence = (
                f"the leaf {self.root.name} points to the version {pointer.stamp.current}, whose "
                f"zarr.json {problem}"
            )
        elif not pointer.stamp.agrees_with(version.stamp):
            raise FormatError(
                f"{self.root.name}: its stamp and that of {pointer.stamp.current} differ, so one "
                "of them is damaged"
            )
        elif CRC_KEY in version.stamp.own:  # the two are equal, so keep one copy in memory
            shared = {key: pointer.stamp.record[key] for key in version.stamp.record}
            self.stamp = replace(pointer.stamp, record=shared, current=None)

    @property
    def coverage(self) -> Coverage | None:
        return self.stamp.coverage if self.stamp else None

    @property
    def version(self) -> str:
        """The one name of this version of the leaf. Exports store it, so it must not change."""
        record = self.stamp and self.stamp.record
        return json.dumps(record, sort_keys=True)

    def read(self, key: str) -> bytes | None:
        """Return a document or a sidecar of this version, held against the stamp's checksum."""
        data = self.store.read(key)
        if self.stamp is not None:
            try:
                check_object(self.stamp.record, key, data, self.store.object(key).name)
            except FormatError as error:
                self.confirm()
                if data is None:
                    raise MissingObjectError(*error.args) from None
                raise
        return data

    def _replaced(self) -> ObjectChangedError:
        return ObjectChangedError(f"the leaf {self.root.name} was replaced while it was read")

    def confirm(self) -> None:
        """Raise unless the stamp is as it was, so that all read since belongs to one version."""
        if self.stamp is not None and self.pointer.has_changed():
            raise self._replaced()

    def refuse_if_no_leaf(self) -> None:
        """Raise if the store is plainly something else, or nothing."""
        if self.pointer.content is not None:
            return
        if self.root.read(MANIFEST) is not None:
            raise ValueError(f"{self.root.name} is a hive's root, not a leaf; use open_hive")
        if any(self.root.read(key) is not None for key in (".zarray", ".zgroup")):
            raise FormatError(f"{self.root.name} is in Zarr format 2, and a leaf is Zarr 3")
        try:
            empty = not self.root.list()
        except NoListingError:
            empty = True
        if empty:
            raise FileNotFoundError(f"no leaf at {self.root.name}: it has no zarr.json")

    def uncommitted(self) -> FormatError:
        """Return the error for reading this leaf without a stamp."""
        return FormatError(
            f"{self.store.name} is an uncommitted leaf: it has no commit stamp, so its writer may "
            "not have finished; pass allow_uncommitted=True to read it anyway"
        )


def in_one_version(leaf: Store, read: Callable[[Commit], R]) -> R:
    """Return ``read`` of a leaf's current version, starting again if a writer replaces it."""
    for _ in range(_FOLLOWINGS - 1):
        with contextlib.suppress(ObjectChangedError):
            return read(Commit(leaf))
    return read(Commit(leaf))
