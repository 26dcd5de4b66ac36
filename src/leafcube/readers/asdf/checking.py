"""Validation of an ASDF file: everything that a reader of it could run into."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from leafcube.errors import FormatError
from leafcube.formats.asdf import layout, limits
from leafcube.formats.zarr.problems import Problem
from leafcube.readers.asdf.array import AsdfArray
from leafcube.readers.asdf.block import Block
from leafcube.readers.asdf.document import Document
from leafcube.readers.asdf.file import AsdfFile, open_asdf
from leafcube.store import Store

_TEXT_BYTES_AT_ONCE = 2**26


class AsdfReport(NamedTuple):
    problems: list[Problem]
    warnings: list[Problem]
    """What was not checked, or is amiss and harms no reader."""
    arrays: int
    blocks: int


def is_asdf(location: Store) -> bool:
    """Whether ``location`` is a file for :func:`check_asdf`, by its name or its first bytes."""
    named = location.name.lower().endswith((".asdf", ".asdf.gz"))
    try:
        start = bytes(location.object().read_upto(0, 16))
    except (FileNotFoundError, IsADirectoryError):
        return False
    except OSError:
        return named  # servers answer for a folder in all sorts of ways
    is_packed = layout.packing_of(start) is not None
    return named or is_packed or start.lstrip(b"\xef\xbb\xbf").startswith((b"#ASDF", layout.FITS))


def check_asdf(location: Store, *, deep: bool) -> AsdfReport:
    """Check the tree, every array's node and every block's header, but no schema.

    ``deep`` also checks each block's MD5, decodes it, and checks text. Failed I/O is an
    ``OSError``.
    """
    try:
        file = open_asdf(location, cache_bytes=0, memmap=False)
    except FormatError as error:
        return AsdfReport([_problem((), error, location.name)], [], 0, 0)
    with file:
        return _Check(file, file._document, deep).run()


def _problem(loc: tuple[str, ...], error: Exception, name: str) -> Problem:
    message = str(error).removeprefix(f"{name}: ")
    return Problem(loc, message.removeprefix(f"{loc[0]}: ") if loc else message)


class _Check:
    def __init__(self, file: AsdfFile, document: Document, deep: bool) -> None:
        self._file, self._document, self._deep = file, document, deep
        self._problems: list[Problem] = []
        self._warnings: list[Problem] = []
        self._external: set[str] = set()
        self._blocks = self._unsummed = 0

    @contextlib.contextmanager
    def _noting(self, *loc: str) -> Iterator[None]:
        try:
            yield
        except (FormatError, FileNotFoundError, IsADirectoryError) as error:
            problem = _problem(loc, error, self._document.name)
            if "allow_outside" in problem.message or "max_decoded_bytes" in problem.message:
                self._warnings.append(problem._replace(kind="unchecked"))
            else:
                self._problems.append(problem)

    def run(self) -> AsdfReport:
        document, arrays = self._document, {}
        with self._noting():
            for number in range(len(document.opened()[1].headers())):
                with self._noting():
                    self._block(document.block(number))
        with self._noting():
            arrays = dict(self._file.arrays)
        for path, array in arrays.items():
            with self._noting(path):
                self._array(array)
        for path, reference in document.references():
            with self._noting(path):
                document.find(reference, [])
        if self._unsummed:
            message = f"{self._unsummed} of the blocks have no checksum, so changes may go unseen"
            self._warnings.append(Problem((), message, "unchecked"))
        return AsdfReport(self._problems, self._warnings, len(arrays), self._blocks)

    def _block(self, block: Block) -> None:
        self._blocks += 1
        block.check_compression()
        if self._deep:
            self._unsummed += block.header.checksum is None
            block.validate_checksum()
            if block.header.compression:
                for _ in block.decoded_parts():
                    pass

    def _array(self, array: AsdfArray) -> None:
        array.read_tile([0] * array.ndim, [0] * array.ndim)  # its node, its mask and its bounds
        if isinstance(uri := array.source, str) and uri not in self._external:
            self._external.add(uri)
            self._block(self._document.block(uri))
        is_text = array.dtype.kind in "UV" and array.ndim
        if self._deep and is_text and 0 < array.nbytes <= limits.DECODED_BYTES:
            rows = math.ceil(_TEXT_BYTES_AT_ONCE * len(array) / array.nbytes)
            for row in range(0, len(array), rows):
                array[row : row + rows]
