"""Whole ASDF files: a tree and its blocks, stored completely or not at all."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

import yaml

from leafcube import __version__, pool
from leafcube._cache import Cache
from leafcube.errors import FormatError, blaming
from leafcube.formats.asdf import edit, emit, layout, limits, paths
from leafcube.formats.asdf.layout import Buffer
from leafcube.formats.asdf.tree import ASDF_TAG, TaggedDict, is_ndarray_tag
from leafcube.readers.asdf.block import Block, ReadSettings
from leafcube.readers.asdf.document import Document
from leafcube.store import StorageOptions, Store, StoreLike, open_store
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.writers.asdf.arrays import EMPTY_BLOCK, ArrayNodes, NewBlock, check_options

_STANDARD = (1, 6, 0)
_COMMENTS = b"#ASDF 1.0.0\n#ASDF_STANDARD 1.6.0\n"


class _Draft:
    """The blocks of a file that is about to be written, and the other files that it needs."""

    def __init__(self, location: Store) -> None:
        self._location = location
        self.folder, self.name = location.split()
        self.blocks: list[NewBlock | Block] = []
        self.external: dict[str, NewBlock] = {}
        # Python asdf parses a path as a URL, so a part gets a name that reads alike both ways.
        self._stem = re.sub(r"[#?;%\\\t\r\n]", "_", self.name.removesuffix(".asdf"))
        self._numbers = itertools.count()

    def add(self, block: NewBlock, external: bool) -> int | str:
        if external:
            # Never a name in use: until the new file is in place, the old one needs its parts.
            names = (f"{self._stem}{number:04}.asdf" for number in self._numbers)
            name = next(name for name in names if not self._exists(name))
            self.external[name] = block
            return quote(name)
        self.blocks.append(block)
        return len(self.blocks) - 1

    def rearrange(self, old_count: int, freed: set[int]) -> dict[int, int]:
        """Move new blocks into the places of freed ones, and a stream to the end.

        No other block moves, since unknown tags may hold its number. Returns the new numbers.
        """
        kept, new = self.blocks[:old_count], self.blocks[old_count:]
        stream = [kept.pop()] if kept and _is_stream(kept[-1]) else []
        numbers = {old_count - 1: -1} if stream else {}
        places = sorted(number for number in freed if 0 <= number < len(kept))
        for place in places:
            kept[place] = EMPTY_BLOCK
        for number, block in enumerate(new, old_count):
            place = numbers[number] = places.pop(0) if places else len(kept)
            kept[place : place + 1] = [block]
        self.blocks = kept if old_count - 1 in freed else kept + stream
        return numbers

    def _exists(self, name: str) -> bool:
        try:
            self.folder.object(name).read_upto(0, 1)
        except FileNotFoundError:
            return False
        return True

    def parts_named_in(self, root: yaml.Node) -> set[str]:
        """Return the external files of a tree that bear this file's name and a number."""
        stems = "|".join(map(re.escape, (self._stem, self.name.removesuffix(".asdf"))))
        own = re.compile(rf"(?:{stems})[0-9]{{4,}}\.asdf").fullmatch
        names = {unquote(uri) for _, uri in edit.sources(root) if isinstance(uri, str)}
        return set(filter(own, names))

    @unwinding_on_sigterm()
    def commit(self, comments: bytes, root: yaml.Node, superseded: Iterable[str]) -> None:
        front = comments + emit.to_text(root)
        empty = _COMMENTS + emit.to_text(yaml.MappingNode(emit.ROOT_TAG, []))
        written = []
        try:
            for name, block in self.external.items():
                written.append(name)
                self.folder.write(name, _file_parts(empty, [block]))
            self._location.write("", _file_parts(front, self.blocks))
        except Exception:
            self._discard(written)
            raise
        self._discard(superseded)

    def _discard(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):  # a file left over harms no reader
                self.folder.delete(name, durable=False)


def _copied(block: Block) -> Iterator[Buffer]:
    """Yield an old block's bytes as stored, under a checksum of those bytes.

    A checksum that was wrong stays as it was, so that copying never hides damage.
    """
    header, checksum = block.header, block.header.checksum
    if not header.streamed and (checksum is None or header.compression):
        current = layout.checksum_of(block.stored_parts())
        with contextlib.suppress(FormatError):
            if checksum in (None, current) or checksum == layout.checksum_of(block.decoded_parts()):
                checksum = current
    sizes = header.used_size, header.data_size
    yield layout.pack_header(header.compression, *sizes, checksum, header.flags)
    yield from block.stored_parts()


def _file_parts(front: bytes, blocks: list[NewBlock | Block]) -> Iterator[Buffer]:
    yield front
    offsets, position = [], len(front)
    for block in blocks:
        offsets.append(position)
        for part in block.parts() if isinstance(block, NewBlock) else _copied(block):
            position += len(part)
            yield part
    if blocks and not _is_stream(blocks[-1]):
        yield layout.pack_index(offsets)


def _is_stream(block: NewBlock | Block) -> bool:
    return isinstance(block, Block) and block.header.streamed


def _open(location: Store, threads: int | None) -> Document:
    """Open a file that is about to be replaced, which Windows refuses while it is mapped."""
    settings = ReadSettings(Cache(0), limits.DECODED_BYTES, False, threads, memmap=False)
    return Document(location, settings)


def _check_reserved(key: Any, value: Any) -> None:
    """Hold the root keys that the standard reserves to the form that validators demand."""
    if key == "history":
        entries = value.get("entries", []) if isinstance(value, Mapping) else value
        if not isinstance(entries, list | tuple) or not all(
            isinstance(entry, Mapping) and isinstance(entry.get("description"), str)
            for entry in entries
        ):
            raise ValueError(
                "the root key 'history' is reserved for {'entries': [{'description': ...}, ...]}"
            )
    if key == "asdf_library" and not (
        isinstance(value, Mapping) and {"name", "version"} <= {*value}
    ):
        raise ValueError("the root key 'asdf_library' is reserved for {'name':, 'version':}")


def write_asdf(
    url: StoreLike,
    tree: Mapping[Any, Any],
    compression: str | None = None,
    storage: str | None = None,
    *,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> None:
    """Write ``tree`` as an ASDF 1.6.0 file with checksums and a block index.

    A file already there is replaced, and stays whole if the write fails.

    Parameters
    ----------
    url
        The file's path or URL.
    tree
        Mappings, lists, strings, numbers, dates and arrays: NumPy's, masked ones, those of an
        open ASDF file, or :class:`StoredAs` to give one its own options.
    compression
        ``"zlib"``, ``"bzp2"``, ``"lz4"``, ``"zstd"`` or ``"blsc"``, for arrays that set none.
        Only lz4 lets a reader decode a part of an array.
    storage
        ``"internal"`` (the default), ``"inline"`` or ``"external"``, for arrays that set none.

    Raises
    ------
    TypeError, ValueError
        If a value has no form in ASDF. The message gives its path, and nothing is written.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> lc.write_asdf("a.asdf", {"data": np.arange(4.0), "meta": {"exposure": 1.5}}, "lz4")
    >>> with lc.open_asdf("a.asdf") as file:
    ...     file.get_ndarray("data").read_all().tolist(), file.tree["meta"]
    ([0.0, 1.0, 2.0, 3.0], {'exposure': 1.5})
    """
    check_options(compression, storage)
    pool.thread_count(threads)
    if not isinstance(tree, Mapping):
        raise TypeError(f"tree must be a dict such as {{'data': array}}, got {type(tree).__name__}")
    _check_reserved("history", tree.get("history", []))
    location = open_store(url, storage_options)
    library = TaggedDict(name="leafcube", version=__version__)
    library.tag = f"{ASDF_TAG}core/software-1.0.0"
    top = TaggedDict({"asdf_library": None, **tree}, asdf_library=library)  # first, and ours
    top.tag = emit.ROOT_TAG
    draft = _Draft(location)
    arrays = ArrayNodes(_STANDARD, compression, storage, threads, draft.add)
    root = emit.to_node(top, "", arrays.expand)
    superseded: set[str] = set()
    if draft.external:
        with contextlib.suppress(FileNotFoundError, FormatError):
            superseded = draft.parts_named_in(edit.compose(_open(location, threads).front.tree))
    draft.commit(_COMMENTS, root, superseded - draft.parts_named_in(root))


def update_asdf(
    url: StoreLike,
    changes: Mapping[str, Any],
    *,
    compression: str | None = None,
    storage: str | None = None,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> None:
    """Set an array, or any other value, at each path of ``changes`` in an existing file.

    The rest of the tree is kept, unknown tags included, and so is every other block, under its
    number. Mappings that a path needs are made. The file is written anew, and stays whole if that
    fails. Paths are those of ``get_ndarray``; values and options are those of :func:`write_asdf`.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> lc.write_asdf("a.asdf", {"roman": {"data": np.ones(3)}})
    >>> lc.update_asdf("a.asdf", {"roman/dq": np.zeros(3, "u4")}, compression="zlib")
    >>> with lc.open_asdf("a.asdf") as file:
    ...     list(file.arrays)
    ['roman/data', 'roman/dq']
    """
    check_options(compression, storage)
    pool.thread_count(threads)
    if not isinstance(changes, Mapping):
        raise TypeError(f"changes must be a dict of paths and values, got {type(changes).__name__}")
    location = open_store(url, storage_options)
    with contextlib.closing(_open(location, threads)) as old:
        if packing := old.opened()[0].packing:
            raise ValueError(f"{old.name} is compressed as a whole ({packing}); unpack it first")
        draft = _Draft(location)
        with blaming(old.name):
            root = edit.compose(old.front.tree)
            count = len(old.opened()[1].headers())
            draft.blocks = [old.block(number) for number in range(count)]
        edit.renumber(root, {number - count: number for number in range(count)})
        old_parts, were_used = draft.parts_named_in(root), _blocks_used(root, ndarrays_only=True)
        standard = old.front.standard or (1, 0, 0)
        arrays = ArrayNodes(standard, compression, storage, threads, draft.add)
        for path, value in changes.items():
            if len(steps := paths.split(path)) == 1:
                _check_reserved(steps[0].text, value)
            edit.put(root, path, emit.to_node(value, path, arrays.expand, len(steps)))
        edit.renumber(root, draft.rearrange(count, were_used - _blocks_used(root)))
        comments = re.sub(rb"(?m)^[\s\0]+", b"", old.front.comments).rstrip() + b"\n"
        draft.commit(comments, root, old_parts - draft.parts_named_in(root))


def _blocks_used(root: yaml.Node, *, ndarrays_only: bool = False) -> set[int]:
    used = set()
    for node, source in edit.sources(root):
        is_ndarray = is_ndarray_tag(node.tag)
        if is_ndarray and isinstance(source, yaml.Node):
            raise FormatError("a file cannot be updated if an ndarray's source is a reference")
        if type(source) is int and (is_ndarray or not ndarrays_only):
            used.add(source)
    return used
