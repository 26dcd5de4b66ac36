"""An open ASDF file: its tree, its arrays and a listing of them."""

import contextlib
import functools
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import IO, Any, Self

from leafcube import pool
from leafcube._cache import Cache
from leafcube._checks import integer
from leafcube.errors import blaming
from leafcube.formats.asdf import limits, paths
from leafcube.formats.asdf.tree import is_ndarray, values_key
from leafcube.readers.asdf.array import AsdfArray, AsdfQuantity
from leafcube.readers.asdf.block import Block, ReadSettings
from leafcube.readers.asdf.document import Document
from leafcube.store import StorageOptions, Store, StoreLike, open_store
from leafcube.store.open_files import store_of_file

_ROWS_IN_REPR = 30
_HEADINGS = ("path", "shape", "dtype", "storage", "compression")


class AsdfFile:
    """What :func:`open_asdf` returns. Printing it lists its arrays. A pickle holds its address."""

    def __init__(self, location: Store, **options: Any) -> None:
        self._options = options
        settings = ReadSettings(
            Cache(options["cache_bytes"]),
            options["max_decoded_bytes"],
            options["validate_checksums"],
            options["threads"],
            options["memmap"],
        )
        self._document = Document(location, settings, options["allow_outside"])

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(AsdfFile, **self._options), (self._document.location,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the file and the cache. Results stay valid; a further read is a ``ValueError``."""
        self._document.close()

    @functools.cached_property
    def tree(self) -> dict[Any, Any]:
        """The tree as dicts, lists and scalars, with an :class:`AsdfArray` for each array.

        A tagged mapping, list or string has its full tag in ``.tag``. Aliases, and references
        within the file, are the object that they name. Changing it does not change the file.
        """
        document = self._document
        with blaming(document.name):
            root: dict[Any, Any] = document.resolved(
                document.root, lambda node, path: AsdfArray(self, path, document, node)
            )
        return root

    @functools.cached_property
    def arrays(self) -> Mapping[str, AsdfArray]:
        """Every array by its path, in the order of the tree."""
        document = self._document
        with blaming(document.name):
            found = document.ndarrays()
        return MappingProxyType(
            {path: AsdfArray(self, path, document, node) for path, node in found}
        )

    def get_ndarray(self, path: str) -> AsdfArray:
        """Return the array at ``path``, such as ``roman/data`` or ``table/columns/0/data``.

        A number indexes a list or names a key; ``[2]`` forces an index and quotes force a key.
        A quantity, or a table's column, gives its values, with their ``unit``.
        A missing path is a ``KeyError`` and a node that is no array a ``TypeError``.
        """
        start, steps = self._document, paths.split(path)
        start.opened()
        try:
            with blaming(f"{start.name}: {path}"):
                document, node = start.find(start.root, steps)
                if (key := values_key(node)) and key in node:
                    return self._quantity(path, document, node, node[key])
        except KeyError as error:
            raise KeyError(f"{start.name} has no {path!r}: {error} is not there") from None
        if not is_ndarray(node):
            kind = "string" if isinstance(node, str) else getattr(node, "tag", type(node).__name__)
            raise TypeError(f"{start.name}: {path!r} is not an ndarray but a {kind}")
        array = AsdfArray(self, path, document, node)
        _ = array.dtype  # a damaged node is reported here
        return array

    def _quantity(self, path: str, document: Document, node: Any, values: Any) -> AsdfArray:
        unit = document.unit_of(node)
        document, values = document.find(values, [])
        if not is_ndarray(values):  # a number, or a bare list
            values = {"data": values}
        array = AsdfQuantity(self, path, document, values)
        array.unit = unit
        _ = array.dtype
        return array

    def _unit_at(self, path: str) -> str | None:
        """Return the unit of the quantity or column whose values ``path`` names."""
        start, steps = self._document, paths.split(path)
        with blaming(f"{start.name}: {path}"), contextlib.suppress(KeyError):
            document, parent = start.find(start.root, steps[:-1])
            if steps and steps[-1].text == values_key(parent):
                return document.unit_of(parent)
        return None

    def validate_checksums(self) -> None:
        """Check the MD5 of every block of this file and of its external arrays.

        The first that matches neither its stored nor its decoded bytes is a ``FormatError``.
        """
        document = self._document
        source, table = document.opened()
        external = {array.source for array in self.arrays.values() if array.storage == "external"}
        with blaming(document.name):
            for number, header in enumerate(table.headers()):
                Block(source, header, f"block {number}", document.settings).validate_checksum()
            for uri in sorted(map(str, external)):
                document.block(uri).validate_checksum()

    def __str__(self) -> str:
        return self._listing(None)

    def __repr__(self) -> str:
        try:
            self._document.opened()
            return self._listing(_ROWS_IN_REPR)
        except ValueError as error:
            return f"<AsdfFile: {error}>"

    def _listing(self, most: int | None) -> str:
        self._document.opened()
        arrays, standard = list(self.arrays.values()), self._document.front.standard
        version = f", standard {'.'.join(map(str, standard))}" if standard else ""
        count = f"{len(arrays):,} array{'' if len(arrays) == 1 else 's'}"
        lines = [f"ASDF file {self._document.name}{version}, {count}"]
        rows = [_HEADINGS, *map(self._row, arrays[:most])] if arrays else []
        # The last cell of a row may be a long message, and sets no column's width.
        widths = [
            max((len(row[i]) for row in rows if i < len(row) - 1), default=0) for i in range(5)
        ]
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if most is not None and len(arrays) > most:
            lines.append(f"  ... and {len(arrays) - most:,} more; print() lists them all")
        return "\n".join(lines)

    def _row(self, array: AsdfArray) -> tuple[str, ...]:
        cells: tuple[str, ...]
        try:
            dtype, header = array.dtype, array.block_header
            kind = (
                f"record of {len(dtype.names)} fields" if dtype.names else str(dtype).lstrip("<>|")
            )
            cells = (
                str(array.shape),
                kind + (", masked" if array.masked else ""),
                array.storage + (", streamed" if header and header.streamed else ""),
                array.compression or "none",
            )
        except (ValueError, OSError) as error:
            cause = str(error).removeprefix(f"{self._document.name}: {array.path}: ")
            cells = (f"unreadable: {cause}",)
        return tuple(cell if cell.isprintable() else ascii(cell) for cell in (array.path, *cells))


def open_asdf(
    url: StoreLike | IO[bytes],
    *,
    storage_options: StorageOptions = None,
    validate_checksums: bool = False,
    allow_outside: bool = False,
    cache_bytes: int = 256 * 2**20,
    max_decoded_bytes: int = limits.DECODED_BYTES,
    threads: int | None = None,
    memmap: bool = True,
) -> AsdfFile:
    """Open an ASDF file and parse its tree. Array data is fetched only when it is read.

    Parameters
    ----------
    url
        The file's path or URL, a file object open for reading bytes, which stays the caller's to
        close, or a mapper or zarr store whose root is the file. A file in gzip, bzip2 or xz, and
        a stream that cannot seek, is read into memory now.
    storage_options
        fsspec's options for a URL.
    validate_checksums
        Check a block's MD5 before its first use, which reads the whole block.
    allow_outside
        Follow external sources and references out of the file's own folder.
    cache_bytes
        The most decoded bytes of compressed blocks to keep between reads.
    max_decoded_bytes
        The most bytes that one read may decode.
    threads
        Threads that decode and convert; by default ``LEAFCUBE_THREADS`` or the usable cores.
    memmap
        Map a local file, which is fastest. Pass False if another program may write over it during
        a read: that is then an ``OSError``, where with a map it can kill the process.

    Raises
    ------
    FormatError
        If the file is not ASDF, is damaged, or is past a limit.
    OSError
        If it cannot be read; ``FileNotFoundError`` if it is absent.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> lc.write_asdf("a.asdf", {"roman": {"data": np.eye(3), "filter": "F158"}}, compression="lz4")
    >>> with lc.open_asdf("a.asdf") as file:
    ...     print(list(file.arrays), file.tree["roman"]["filter"])
    ...     print(file.get_ndarray("roman/data")[1])
    ['roman/data'] F158
    [0. 1. 0.]
    """
    pool.thread_count(threads)
    options: dict[str, Any] = {
        "validate_checksums": bool(validate_checksums),
        "allow_outside": _flag("allow_outside", allow_outside),
        "cache_bytes": integer("cache_bytes", cache_bytes, 0),
        "max_decoded_bytes": integer("max_decoded_bytes", max_decoded_bytes, 0),
        "threads": threads,
        "memmap": _flag("memmap", memmap),
    }
    place: Any = url
    if hasattr(place, "read") and not isinstance(place, Store | os.PathLike):
        place = store_of_file(place, b"#ASDF ", options["max_decoded_bytes"])
    return AsdfFile(open_store(place, storage_options), **options)


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):  # a folder's name must not pass for "anywhere"
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)
