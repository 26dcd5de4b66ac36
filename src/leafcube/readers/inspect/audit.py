"""Validation of whatever lies at a path: a document, an array, a group, a hive or an ASDF file.

What is particular to hives, chunks and ASDF is imported when it is met, since it needs Numba.
"""

import functools
import warnings
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from leafcube.errors import FormatError, NoListingError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.stamp import Stamp, parse_stamp
from leafcube.formats.zarr import consolidated, v2
from leafcube.formats.zarr.array import read_either, unknown_parts
from leafcube.formats.zarr.fill import fill_problems
from leafcube.formats.zarr.problems import Problem
from leafcube.formats.zarr.validation import group_problems
from leafcube.readers.inspect.findings import Finding, from_error, warning
from leafcube.readers.inspect.groups import stale_copies
from leafcube.readers.zarr.documents import DOCUMENT, parse_array, read_json
from leafcube.store import Store

if TYPE_CHECKING:
    from leafcube.readers.inspect.leaves import LeafAudit

_NODES_AT_ONCE = 64
_NODE_KEYS = (DOCUMENT, v2.ARRAY, v2.GROUP)


class _Node(NamedTuple):
    """A folder, and the key and the bytes of its document once one is found."""

    folder: Store
    in_hive: bool = False
    key: str | None = None
    data: bytes = b""

    def fetched(self) -> "_Node":
        for key in _NODE_KEYS[:1] if self.in_hive else _NODE_KEYS:
            if (data := self.folder.read(key)) is not None:
                return self._replace(key=key, data=data)
        return self


class Audit:
    """One run of validation. ``deep`` also reads every chunk. Failed I/O is an ``OSError``."""

    def __init__(self, *, deep: bool) -> None:
        self.deep = deep
        self.counts = dict.fromkeys(("arrays", "groups", "chunks", "hashes"), 0)
        """How much has been checked."""
        self._unlisted: NoListingError | None = None

    @functools.cached_property
    def _leaves(self) -> "LeafAudit":
        from leafcube.readers.inspect.leaves import LeafAudit

        return LeafAudit(deep=self.deep)

    def run(self, target: Store) -> Iterator[Finding]:
        """Yield what is wrong at or under ``target``; ``FileNotFoundError`` if nothing is there."""
        folder, name = target.split()
        if name == v2.CONSOLIDATED or (name in _NODE_KEYS and self.deep):
            target.object().read_upto(0, 1)
            target = folder
        elif (name in _NODE_KEYS or not _is_folder(target)) and (yield from self._file(target)):
            return
        found = False
        for finding in self._walk(target):
            found = True
            yield finding
        if self.deep and (unhashed := self._leaves.unhashed):
            message = "have no content_hashes, so changed values may go unseen"
            yield warning(target.name, f"{unhashed} of the stamps {message}")
        if not self.counts["arrays"] and self._unlisted is not None:
            raise NoListingError(f"found no array to check; name one ({self._unlisted})")
        if not found and not any(self.counts.values()) and target.read(MANIFEST) is None:
            raise FileNotFoundError(f"no Zarr array, group or hive at {target.name}")

    def _file(self, target: Store) -> Generator[Finding, None, bool]:
        """Check a lone document or an ASDF file, and say whether there was one."""
        key = target.split()[1]
        if key not in _NODE_KEYS and not key.endswith(".json"):
            from leafcube.readers.asdf import check_asdf, is_asdf

            if is_asdf(target):
                report = check_asdf(target, deep=self.deep)
                self.counts |= {"arrays": report.arrays, "blocks": report.blocks}
                yield from (Finding(target.name, problem) for problem in report.problems)
                yield from (Finding(target.name, problem, True) for problem in report.warnings)
                return True
        try:
            data = target.read("")
        except IsADirectoryError:
            return False
        if data is not None and self.deep:
            raise ValueError(f"{target.name} is only a document; name an array to read it all")
        if data is not None:
            yield from self._document(target.name, key, data)
        return data is not None

    def _walk(self, root: Store) -> Iterator[Finding]:
        pending = [_Node(root)]
        while pending:
            some, pending[-_NODES_AT_ONCE:] = pending[-_NODES_AT_ONCE:][::-1], []
            parents = []
            for node in root.overlap(_Node.fetched, some):
                document = None
                if node.key is not None:
                    name = node.folder.child(node.key).name
                    document = yield from self._document(name, node.key, node.data, node.folder)
                is_array = isinstance(document, dict) and document.get("node_type") == "array"
                if not is_array and node.key != v2.ARRAY:
                    parents.append((node, document))
            listings = root.overlap(lambda parent: self._list(parent[0].folder), parents)
            children: list[_Node] = []
            for (node, document), names in zip(parents, listings, strict=True):
                children += yield from self._children(node, document, names)
            pending += reversed(children)

    def _list(self, folder: Store) -> dict[str, bool] | None:
        try:
            return folder.list()
        except NoListingError as error:
            self._unlisted = self._unlisted or error
            return None

    def _children(
        self, node: _Node, document: Any, names: dict[str, bool] | None
    ) -> Generator[Finding, None, list[_Node]]:
        """Check a folder that is no array, and return what to visit under it."""
        folder, in_hive = node.folder, node.in_hive

        def holds(key: str) -> bool:
            return folder.read(key) is not None if names is None else key in names

        if node.key is None and in_hive and names and {v2.ARRAY, v2.GROUP} & set(names):
            return [_Node(folder)]
        above, name = folder.split()
        if node.key is None and name == "c" and names and all(map(str.isdecimal, names)):
            message = f"holds chunks, but no array's {DOCUMENT}"
            yield Finding(above.name, Problem((), message, "missing_key"))
            return []
        stamp, copies = None, None
        if node.key == DOCUMENT and isinstance(document, dict) and not group_problems(document):
            stamp = yield from self._stamp(folder, node.data)
            if (copies := consolidated.in_v3(document)) is not None:
                loc = (consolidated.V3_KEY, "metadata")
                yield from stale_copies(folder, folder.child(DOCUMENT).name, loc, copies)
        elif node.key != DOCUMENT and not in_hive and holds(v2.CONSOLIDATED):
            copies = yield from _zmetadata(folder)
        keys: list[str] = []
        if stamp is None and holds(MANIFEST):
            from leafcube.readers.inspect.hives import check_hive

            in_hive = True
            keys = yield from check_hive(folder, listable=names is not None)
        if names is not None:
            keys = [name for name, is_folder in names.items() if is_folder and name[0] != "."]
        elif not keys and (copies or isinstance(document, dict)):
            keys = yield from _named_children(folder, stamp, copies)
        return [_Node(folder.child(key), in_hive) for key in keys]

    def _document(
        self, name: str, key: str, data: bytes, folder: Store | None = None
    ) -> Generator[Finding, None, Any]:
        """Check a node's document, and in a deep run an array's chunks. Return the document."""
        try:
            document = parse_json(data, name)
        except FormatError as error:
            yield from_error(name, error, "invalid_json")
            return None
        if key in (v2.ARRAY, v2.GROUP) and isinstance(document, dict):
            if not v2.is_v2(document):
                yield Finding(name, Problem(("zarr_format",), "must be 2, with no node_type"))
                return None
            if folder is not None:
                yield from _attributes(folder)
        if key == v2.ARRAY or not consolidated.is_group(document):
            self.counts["arrays"] += 1
            yield from self._array(name, document, folder)
        else:
            self.counts["groups"] += 1
            judge = v2.group_problems if key != DOCUMENT and v2.is_v2(document) else group_problems
            yield from (Finding(name, problem) for problem in judge(document))
        return document

    def _array(self, name: str, document: Any, folder: Store | None) -> Iterator[Finding]:
        reading, problems = read_either(document)
        if not problems:
            lost = fill_problems(reading.data_type, document["fill_value"], reading.stages)
            yield from (Finding(name, problem) for problem in lost)
        yield from (Finding(name, problem) for problem in problems)
        if not self.deep or folder is None:
            for loc, message, _ in () if problems else unknown_parts(document, reading):
                yield Finding(name, Problem(loc, message, "unchecked"), is_warning=True)
            return
        from leafcube.readers.inspect.integrity import check_chunks

        try:
            with warnings.catch_warnings(action="ignore"):  # a lost fill value has been reported
                meta = parse_array(document, name)
        except FormatError as error:
            yield from () if problems else [from_error(name, error, "unreadable")]
            return
        for damage in check_chunks(folder, meta):
            if damage is None:
                self.counts["chunks"] += 1
            else:
                yield from_error(folder.name, damage, "damaged")

    def _stamp(self, folder: Store, data: bytes) -> Generator[Finding, None, Stamp | None]:
        """Check a group's stamp, if it has one."""
        name = folder.child(DOCUMENT).name
        try:
            stamp = parse_stamp(data, name)
        except FormatError as error:
            yield from_error(name, error, "invalid_value")
            return None
        if stamp is not None:
            yield from self._leaves.check(folder, stamp)
            self.counts["hashes"] = len(self._leaves.hashes)
        return stamp


def _is_folder(target: Store) -> bool:
    if ".asdf" not in target.split()[1].lower():
        for key in (DOCUMENT, MANIFEST, v2.ARRAY, v2.GROUP):
            if target.read(key) is not None:
                return True
    try:
        return bool(target.list())
    except NoListingError:
        return False


def _attributes(folder: Store) -> Iterator[Finding]:
    try:
        read_json(folder, v2.ATTRIBUTES)
    except FormatError as error:
        yield from_error(folder.name, error, "invalid_json")


def _zmetadata(group: Store) -> Generator[Finding, None, dict[str, Any] | None]:
    """Check the consolidated metadata of Zarr 2, and return the documents in it."""
    name = group.child(v2.CONSOLIDATED).name
    try:
        copies = consolidated.in_v2(read_json(group, v2.CONSOLIDATED))
    except FormatError as error:
        yield from_error(name, error, "invalid_json")
        return None
    if copies is None:
        yield Finding(name, Problem(("metadata",), "must be an object", "invalid_type"))
    else:
        yield from stale_copies(group, name, ("metadata",), copies)
    return copies


def _named_children(
    group: Store, stamp: Stamp | None, copies: dict[str, Any] | None
) -> Generator[Finding, None, list[str]]:
    """Return the arrays that a group's document names, where its folder cannot be listed."""
    if stamp is not None and stamp.current:
        return [stamp.current]
    paths = list(stamp.hashes) if stamp else []
    if not paths and copies is not None:
        paths = [path for path, node in copies.items() if not consolidated.is_group(node)]
    elif not paths:
        yield warning(group.name, "cannot be listed, so arrays under it may go unchecked")
        order = stamp and stamp.coverage and stamp.coverage.cell_order
        return [] if order is None else [f"{order}/morton", f"{order}/count"]
    return [path for path in paths if path.strip("./") and ".." not in path and "\0" not in path]
