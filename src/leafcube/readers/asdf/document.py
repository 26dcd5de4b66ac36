"""One parsed ASDF file, and the way from it to the nodes, blocks and files that it refers to."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from leafcube._cache import Cache
from leafcube.errors import FormatError, blaming
from leafcube.formats.asdf import limits, paths, tree
from leafcube.formats.asdf.datatypes import brief
from leafcube.readers.asdf.block import Block, ReadSettings
from leafcube.readers.asdf.locating import locate
from leafcube.readers.asdf.source import ByteSource
from leafcube.readers.asdf.table import BlockTable
from leafcube.store import Store

_OPEN_EXTERNAL_FILES = 64
"""Each local one holds a file descriptor."""


class Document:
    """``referrer`` is the file that led here, if the caller did not open this one."""

    def __init__(
        self,
        location: Store,
        settings: ReadSettings,
        allow_outside: bool = False,
        referrer: "Document | None" = None,
    ) -> None:
        self.location = location
        self.name = location.name
        self.settings = settings
        self._allow_outside = allow_outside
        self._referrer = referrer
        self._others: Cache[Document] = (
            referrer._others if referrer else Cache(_OPEN_EXTERNAL_FILES)
        )
        self._blocks: dict[int, Block] = {}
        with blaming(self.name):
            source = ByteSource(location.object(), settings.memmap, settings.max_decoded_bytes)
            self.front = front = source.front
            root = tree.load(front.tree, front.comments.count(b"\n") + 1)
            if not isinstance(root, dict) and root not in (None, ""):
                raise FormatError(f"the root of the tree must be a mapping, got {brief(root)}")
        self.root: dict[Any, Any] = root if isinstance(root, dict) else {}
        self._open: tuple[ByteSource, BlockTable] | None = source, BlockTable(source)

    def close(self) -> None:
        """Let go of the mapped file and all that was decoded; reads under way still finish."""
        self._open = None
        self._blocks.clear()
        self._others.clear()
        self.settings.decoded.clear()

    def opened(self) -> tuple[ByteSource, BlockTable]:
        if self._referrer:
            self._referrer.opened()
        if self._open is None:
            raise ValueError(f"{self.name} is closed")
        return self._open

    def block(self, source: int | str) -> Block:
        """Return the block that an ndarray's ``source`` names."""
        if isinstance(source, str):
            other = self._other(source)
            with blaming(other.name):
                other.opened()[1].header(0)
            return other.block(0)
        if (block := self._blocks.get(source)) is None:
            data, table = self.opened()
            label = f"{self.name}: block {source}" if self._referrer else f"block {source}"
            block = Block(data, table.header(source), label, self.settings)
            if self.settings.validate_checksums:
                block.validate_checksum()
            self._blocks[source] = block
        return block

    def _other(self, uri: str) -> "Document":
        self.opened()
        if (other := self._others.get((self.name, uri))) is None:
            location = locate(uri, self.location.split()[0], self._allow_outside)
            other = Document(location, self.settings, self._allow_outside, self)
            self._others.put((self.name, uri), other, 1)
        return other

    def find(
        self, node: Any, steps: list[paths.Step], *, leave: bool = True
    ) -> tuple["Document", Any]:
        """Walk from ``node`` through ``steps`` and any references; return the end and its file.

        A step that leads nowhere is a ``KeyError``, or a ``FormatError`` if a reference gave it.
        Unless it may ``leave`` this file, the walk stops at a reference to another.
        """
        document, hops = self, 0
        waiting: list[tuple[paths.Step, str | None]] = [(step, None) for step in reversed(steps)]
        while True:
            if (uri := tree.reference_of(node)) is not None:
                address, _, fragment = uri.partition("#")
                if address and not leave:
                    return document, node
                if (hops := hops + 1) > limits.REFERENCE_HOPS:
                    raise FormatError(
                        f"the reference {brief(uri)} goes round in a circle, or past the limit of "
                        f"{limits.REFERENCE_HOPS} references in a row"
                    )
                document = document._other(address) if address else document
                node = document.root
                waiting += [(step, uri) for step in reversed(paths.pointer(fragment))]
            elif not waiting:
                return document, node
            else:
                step, origin = waiting.pop()
                try:
                    node = paths.child(node, step)
                except KeyError:
                    if origin is None:
                        raise
                    raise FormatError(f"the reference {brief(origin)} leads nowhere") from None

    def _followed(self, node: Any) -> Any:
        """Return the target of a reference within this file, or else the node itself."""
        if tree.reference_of(node) is not None:
            with contextlib.suppress(FormatError):
                target = self.find(node, [], leave=False)[1]
                return node if tree.reference_of(target) is not None else target
        return node

    def resolved(self, node: Any, wrap: Callable[[Any, str], Any] | None = None) -> Any:
        """Copy ``node``, following this file's references and applying ``wrap(ndarray, path)``."""
        copies: dict[int, Any] = {}
        arrays: dict[tuple[int, str], Any] = {}

        def build(node: Any, path: str, depth: int, parent: Any = None) -> Any:
            node = self._followed(node)
            if not isinstance(node, dict | list):
                return node
            if id(node) in copies:
                return copies[id(node)]
            if wrap and depth and tree.is_ndarray(node):
                # Quantities may share their values, and differ in unit.
                unit = str(parent.get("unit")) if tree.values_key(parent) else ""
                return arrays.setdefault((id(node), unit), wrap(node, path[1:]))
            _check_depth(depth)
            copy: Any = type(node)()
            copies[id(node)] = copy
            if isinstance(node, tree.TaggedDict | tree.TaggedList):
                copy.tag = node.tag
            (copy.update if isinstance(node, dict) else copy.extend)(node)
            for key, part, item in _branches(node):
                copy[key] = build(item, f"{path}/{part}" if wrap else "", depth + 1, node)
            return copy

        return build(node, "", 0)

    def unit_of(self, node: Any) -> str | None:
        """Return the unit of a quantity or a column."""
        unit = self.find(node.get("unit"), [])[1]
        return str(unit) if isinstance(unit, str | int) else None

    def references(self) -> Iterator[tuple[str, Any]]:
        """Yield each reference in the tree, with a path to it."""
        waiting, seen = [("", self.root)], {id(self.root)}
        while waiting:
            path, node = waiting.pop()
            if tree.reference_of(node) is not None:
                yield path[1:], node
            for _, part, item in _branches(node):
                if id(item) not in seen:
                    seen.add(id(item))
                    waiting.append((f"{path}/{part}", item))

    def ndarrays(self) -> list[tuple[str, Any]]:
        """Return every path in this file that ends at an ndarray, with its node."""
        under: dict[int, list[tuple[str, Any]]] = {}
        budget = limits.LISTED_PATHS

        def search(node: Any, depth: int) -> list[tuple[str, Any]]:
            nonlocal budget
            node = self._followed(node)
            if depth and tree.is_ndarray(node):
                return [("", node)]
            if id(node) in under:
                return under[id(node)]
            _check_depth(depth)
            under[id(node)] = []  # what a cycle finds on coming back
            found: list[tuple[str, Any]] = []
            for _, part, item in _branches(node):
                below = search(item, depth + 1)
                if (budget := budget - len(below)) < 0:
                    raise FormatError(
                        f"its arrays' paths are past the limit of {limits.LISTED_PATHS:,} parts"
                    )
                found += [(f"/{part}{rest}", array) for rest, array in below]
            under[id(node)] = found
            return found

        return [(path[1:], node) for path, node in search(self.root, 0)]


def _branches(node: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yield the key, the part of a path and the value of each mapping or list in ``node``."""
    if isinstance(node, dict):
        for key, item in node.items():
            if isinstance(item, dict | list):
                yield key, paths.spell(key, node), item
    elif isinstance(node, list):
        for key, item in enumerate(node):
            if isinstance(item, dict | list):
                yield key, str(key), item


def _check_depth(depth: int) -> None:
    if depth >= limits.NESTING:
        raise FormatError(
            f"through aliases or references it nests past the limit of {limits.NESTING} levels"
        )
