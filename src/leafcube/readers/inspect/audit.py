"""Validation of whatever lies at a path: a document, an array, a group or a hive."""

import dataclasses
import re
import warnings
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from leafcube.errors import FormatError, NoListingError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.hashes import combined_hash
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.stamp import STAMP_KEY, Stamp, parse_stamp
from leafcube.formats.zarr.array import ZARR_2, ArrayMetadata, unknown_parts
from leafcube.formats.zarr.fill import fill_problems
from leafcube.formats.zarr.problems import Problem, show
from leafcube.formats.zarr.validation import group_problems, read_array
from leafcube.readers.zarr.documents import read_metadata
from leafcube.store import Store

DOCUMENT = "zarr.json"
_NODES_AT_ONCE = 64
_HASHES = ("attributes", STAMP_KEY, "content_hashes")


class Finding(NamedTuple):
    """A problem of one object. A warning says what could not be checked, and is no fault."""

    name: str
    problem: Problem
    is_warning: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {'warning: ' * self.is_warning}{self.problem}"


def _from_error(name: str, error: Exception, kind: str) -> Finding:
    """Split an error, which starts with the name of the object at fault, at the end of that."""
    parts = re.fullmatch(rf"({re.escape(name)}[^\s:,]*)[:,]? (.*)", str(error), re.S)
    name, message = parts.groups() if parts else (name, str(error))
    return Finding(name, Problem((), message, kind))


def _warning(name: str, message: str) -> Finding:
    return Finding(name, Problem((), message, "unchecked"), is_warning=True)


def _recorded_hashes(stamp: Stamp) -> Any:
    hashes = stamp.record.get("content_hashes")
    return hashes.get("arrays") if isinstance(hashes, dict) else hashes


class Audit:
    """One run of validation. ``deep`` also reads every chunk. Failed I/O is an ``OSError``."""

    def __init__(self, *, deep: bool) -> None:
        self.deep = deep
        self.counts = dict.fromkeys(("arrays", "groups", "chunks", "hashes"), 0)
        """How much has been checked."""
        self._hashes: dict[str, str] = {}
        self._unhashed = 0
        self._unlisted: NoListingError | None = None

    def run(self, target: Store) -> Iterator[Finding]:
        """Yield what is wrong at or under ``target``; ``FileNotFoundError`` if nothing is there."""
        folder, name = target.split()
        if name == DOCUMENT and self.deep:
            target.object().read_upto(0, 1)
            target = folder
        elif (data := self._lone_document(target, name)) is not None:
            if self.deep:
                raise ValueError(f"{target.name} is only a document; name an array to read it all")
            yield from self._document(target.name, data)
            return
        found = False
        for finding in self._walk(target):
            found = True
            yield finding
        if self._unhashed:
            message = "have no content_hashes, so changed values may go unseen"
            yield _warning(target.name, f"{self._unhashed} of the stamps {message}")
        if not self.counts["arrays"] and self._unlisted is not None:
            raise NoListingError(f"found no array to check; name one ({self._unlisted})")
        if not found and not any(self.counts.values()) and target.read(MANIFEST) is None:
            raise FileNotFoundError(f"no Zarr array, group or hive at {target.name}")

    @staticmethod
    def _lone_document(target: Store, name: str) -> bytes | None:
        if name != DOCUMENT:
            if target.read(DOCUMENT) is not None or target.read(MANIFEST) is not None:
                return None
            try:
                if target.list():
                    return None
            except NoListingError:
                pass
        try:
            return target.read("")
        except IsADirectoryError:
            return None

    def _walk(self, root: Store) -> Iterator[Finding]:
        pending = [root]
        while pending:
            folders, pending[-_NODES_AT_ONCE:] = pending[-_NODES_AT_ONCE:][::-1], []
            documents = root.overlap(lambda folder: folder.read(DOCUMENT), folders)
            parents = []
            for folder, data in zip(folders, documents, strict=True):
                document = None
                if data is not None:
                    document = yield from self._document(folder.child(DOCUMENT).name, data, folder)
                is_array = isinstance(document, dict) and document.get("node_type") == "array"
                if not is_array:
                    parents.append((folder, data, document))
            listings = root.overlap(lambda parent: self._list(parent[0]), parents)
            children: list[Store] = []
            for (folder, data, document), names in zip(parents, listings, strict=True):
                keys = yield from self._children(folder, data, document, names)
                children += map(folder.child, keys)
            pending += reversed(children)

    def _list(self, folder: Store) -> dict[str, bool] | None:
        try:
            return folder.list()
        except NoListingError as error:
            self._unlisted = self._unlisted or error
            return None

    def _children(
        self, folder: Store, data: bytes | None, document: Any, names: dict[str, bool] | None
    ) -> Generator[Finding, None, list[str]]:
        """Return the keys to visit under a folder that is no array."""

        def holds(key: str) -> bool:
            return folder.read(key) is not None if names is None else key in names

        if data is None and (holds(".zarray") or holds(".zgroup")):
            yield Finding(folder.name, Problem((), ZARR_2))
            return []
        above, name = folder.split()
        if data is None and name == "c" and names and all(map(str.isdecimal, names)):
            message = f"holds chunks, but no array's {DOCUMENT}"
            yield Finding(above.name, Problem((), message, "missing_key"))
            return []
        stamp = None
        if isinstance(document, dict) and data is not None and not group_problems(document):
            stamp = yield from self._leaf(folder, data)
        leaves: list[str] = []
        if stamp is None and holds(MANIFEST):
            leaves = yield from self._hive(folder, listable=names is not None)
        if names is not None:
            return [name for name, is_folder in names.items() if is_folder and name[0] != "."]
        return leaves or (yield from _named_children(folder, document, stamp))

    def _hive(self, root: Store, *, listable: bool) -> Generator[Finding, None, list[str]]:
        """Check a manifest and root coverage; return the leaves, if they cannot be listed."""
        from leafcube.readers.hive.catalog import (
            read_catalog,  # it needs Numba, and documents do not
        )

        try:
            catalog = read_catalog(root)
        except FormatError as error:
            yield _from_error(root.name, error, "invalid_value")
            return []
        if listable:
            return []
        shards = catalog.shards(catalog.everything)
        windows = catalog.windows if catalog.manifest.schedule else (None,)
        in_windows = (dataclasses.replace(catalog, window=window) for window in windows)
        return [leaf.path for each in in_windows for leaf in each.leaves_at(shards)]

    def _document(
        self, name: str, data: bytes, folder: Store | None = None
    ) -> Generator[Finding, None, Any]:
        """Check a node's document, and in a deep run an array's chunks. Return the document."""
        try:
            document = parse_json(data, name)
        except FormatError as error:
            yield _from_error(name, error, "invalid_json")
            return None
        members = document if isinstance(document, dict) else {}
        if members.get("zarr_format") == 2 and "node_type" not in members:
            yield Finding(name, Problem((), ZARR_2))
        elif members.get("node_type") == "group" and "shape" not in members:
            self.counts["groups"] += 1
            yield from (Finding(name, problem) for problem in group_problems(members))
        else:
            self.counts["arrays"] += 1
            yield from self._array(name, document, folder)
        return document

    def _array(self, name: str, document: Any, folder: Store | None) -> Iterator[Finding]:
        reading, problems = read_array(document)
        yield from (Finding(name, problem) for problem in problems)
        if problems:
            return
        for problem in fill_problems(reading.data_type, document["fill_value"], reading.stages):
            yield Finding(name, problem)
        if not self.deep or folder is None:
            for loc, message, _ in unknown_parts(document, reading):
                yield Finding(name, Problem(loc, message, "unchecked"), is_warning=True)
            return
        from leafcube.readers.inspect.integrity import check_chunks

        try:
            meta = _parse(document, name)
        except FormatError as error:
            yield _from_error(name, error, "unreadable")
            return
        for damage in check_chunks(folder, meta):
            if damage is None:
                self.counts["chunks"] += 1
            else:
                yield _from_error(folder.name, damage, "damaged")

    def _leaf(self, folder: Store, data: bytes) -> Generator[Finding, None, Stamp | None]:
        """Check a group's stamp if it has one, and in a deep run the hashes in it."""
        name = folder.child(DOCUMENT).name
        try:
            stamp = parse_stamp(data, name)
        except FormatError as error:
            yield _from_error(name, error, "invalid_value")
            return None
        if stamp is None:
            return None
        arrays = folder.child(stamp.current or "")
        if stamp.current and arrays.read(DOCUMENT) is None:
            loc = (*_HASHES[:2], "current")
            yield Finding(name, Problem(loc, f"there is no version {show(stamp.current)}"))
        elif self.deep and _recorded_hashes(stamp) is not None:
            yield from (Finding(name, p.under(*_HASHES)) for p in self._compare(arrays, stamp))
        elif self.deep and not stamp.current:
            self._unhashed += 1
        return stamp

    def _compare(self, arrays: Store, stamp: Stamp) -> Iterator[Problem]:
        recorded = _recorded_hashes(stamp)
        if not isinstance(recorded, dict) or not all(isinstance(h, str) for h in recorded.values()):
            yield Problem(("arrays",), "expected a hash for each array's path", "invalid_type")
            return
        for path, expected in recorded.items():
            try:
                actual = self._hash(arrays.child(path))
            except (ValueError, FileNotFoundError) as error:
                yield Problem(("arrays", path), f"cannot be compared: {error}", "unreadable")
                continue
            if actual != expected:
                message = f"the array's values hash to {actual}, not to {show(expected)}"
                yield Problem(("arrays", path), message, "damaged")
        combined = stamp.record["content_hashes"].get("combined")
        if combined is not None and combined != combined_hash(recorded.values()):
            yield Problem(("combined",), "is not the hash of the arrays' hashes", "damaged")

    def _hash(self, array: Store) -> str:
        """Hash an array once, though a versioned leaf has two stamps."""
        from leafcube.readers.inspect.integrity import content_hash

        if array.name not in self._hashes:
            with warnings.catch_warnings(action="ignore"):
                self._hashes[array.name] = content_hash(array, read_metadata(array))
            self.counts["hashes"] += 1
        return self._hashes[array.name]


def _parse(document: Any, name: str) -> ArrayMetadata:
    with warnings.catch_warnings(action="ignore"):  # a lost fill value has been reported
        return ArrayMetadata(document, name=name)


def _named_children(
    group: Store, document: Any, stamp: Stamp | None
) -> Generator[Finding, None, list[str]]:
    """Return the arrays that a group's document names, where its folder cannot be listed."""
    if not isinstance(document, dict):
        return []
    if stamp is not None and stamp.current:
        return [stamp.current]
    consolidated = document.get("consolidated_metadata")
    nodes = consolidated.get("metadata") if isinstance(consolidated, dict) else None
    paths = _recorded_hashes(stamp) if stamp else None
    if not isinstance(paths, dict) and isinstance(nodes, dict):
        paths = [
            path
            for path, node in nodes.items()
            if not isinstance(node, dict) or node.get("node_type") != "group"
        ]
    if not isinstance(paths, dict | list):
        yield _warning(group.name, "cannot be listed, so arrays under it may go unchecked")
        order = stamp and stamp.coverage and stamp.coverage.cell_order
        return [] if order is None else [f"{order}/morton", f"{order}/count"]
    return [path for path in paths if path.strip("./") and ".." not in path and "\0" not in path]
