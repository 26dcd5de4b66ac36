"""Rows of HDF5 arrays, local or remote: h5py finds the chunks, and the pool inflates them.

h5py makes one request at a time, under a lock that all threads share. So here a read that finds
its bytes missing fails at once. What several such reads lacked is fetched together, outside the
lock, and they are tried again. The number of round trips is then the depth of the file's trees.
"""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, pool
from leafcube.errors import FormatError
from leafcube.readers.points.source import Input
from leafcube.store.inputs import Seekable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

R = TypeVar("R")
Blocks = dict[int, memoryview]

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_BLOCK = 2**16
_START = -1, -1
"""Where `first_bytes` leaves its blocks in `Input.metadata`."""
_FIRST_BLOCKS = 8
_METADATA_BLOCKS = 4
_LARGEST_METADATA = 2**13
_DEFLATE, _SHUFFLE = 1, 2
_MOST_DEFLATION = 1032
_BYTES_A_JOB = 2**18
_PURPOSE = "hdf5", "Reading ICESat-2 and GEDI granules"


class _NotFetchedError(Exception):
    pass


class _BlockFile(Seekable):
    """What h5py reads a remote file through. Outside `together` it waits for what it lacks."""

    def __init__(self, file: Input) -> None:
        super().__init__(file.stored)
        self._metadata = file.metadata
        self._blocks: Blocks = {}
        start = memoryview(file.metadata.pop(_START, b""))
        self._blocks |= {
            at // _BLOCK: start[at : at + _BLOCK] for at in range(0, len(start), _BLOCK)
        }
        self._attempt = threading.local()

    def _fetch(self, numbers: Iterable[int], blocks: Blocks) -> None:
        size = self.stored.size()
        if blocks is self._blocks:  # what HDF5 asks for next mostly lies close behind
            numbers = {
                n + step for n in numbers for step in range(_METADATA_BLOCKS)
            } - blocks.keys()
        starts = [number * _BLOCK for number in sorted(numbers) if number * _BLOCK < size]
        ranges = [(start, min(_BLOCK, size - start)) for start in starts]
        for start, data in zip(starts, self.stored.read_ranges(ranges, gap=_BLOCK), strict=True):
            blocks[start // _BLOCK] = data

    def readinto(self, buffer: "WriteableBuffer") -> int:
        out, start = memoryview(buffer).cast("B"), self.position
        stop = max(min(start + len(out), self.stored.size()), start)
        if (data := self._metadata.get((start, stop))) is None:
            data = self._joined(start, stop)
        out[: len(data)] = data
        self.position = stop
        return len(data)

    def _joined(self, start: int, stop: int) -> bytes:
        missed, blocks = getattr(self._attempt, "state", None) or (None, self._blocks)
        numbers = range(start // _BLOCK, -(-stop // _BLOCK)) if stop > start else range(0)
        if lacking := [n for n in numbers if n not in blocks and n not in self._blocks]:
            if missed is not None:
                missed += lacking
                raise _NotFetchedError
            self._fetch(lacking, blocks)
        data = b"".join(
            (blocks.get(n) or self._blocks[n])[max(start - n * _BLOCK, 0) : stop - n * _BLOCK]
            for n in numbers
        )
        if blocks is self._blocks and len(data) <= _LARGEST_METADATA:
            self._metadata[start, stop] = data
        return data

    def together(self, tasks: Sequence[Callable[[], R]], *, keep: bool) -> list[R]:
        results: dict[int, R] = {}
        missed: list[int] = []
        blocks = self._blocks if keep else {}
        self._attempt.state = missed, blocks
        try:
            while pending := [n for n in range(len(tasks)) if n not in results]:
                for number in pending:
                    before = len(missed)
                    # HDF5 may turn a miss into any error, or into a wrong answer.
                    try:
                        result = tasks[number]()
                    except Exception:
                        if len(missed) == before:
                            raise
                    else:
                        if len(missed) == before:
                            results[number] = result
                self._fetch(set(missed), blocks)
                missed.clear()
        finally:
            self._attempt.state = None
        return [results[number] for number in range(len(tasks))]


def first_bytes(file: Input) -> bytes:
    """Return a file's start, which a remote granule then need not fetch again."""
    is_likely = file.stored.waits and file.name.endswith(".h5")
    start = bytes(file.stored.read_upto(0, _BLOCK * (_FIRST_BLOCKS if is_likely else 1)))
    if file.stored.waits and start.startswith(SIGNATURE):
        file.metadata[_START] = start
    return start[:_BLOCK]


def text_attribute(node: Any, name: str) -> str:
    value = next(iter(np.ravel(node.attrs.get(name, ""))), "")
    return (value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)).strip()


@dataclass(frozen=True, slots=True)
class Column:
    """An array of numbers, unread."""

    dataset: Any
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fills: tuple[Any, ...]
    chunks: tuple[int, ...] | None
    is_deflated: bool
    """Whether its chunks are stored as NASA stores them. Any others are left to h5py."""
    is_shuffled: bool

    @classmethod
    def at(cls, root: Any, path: str) -> Self | None:
        found = root.get(path)
        if not getattr(found, "shape", None) or found.dtype.kind not in "fiu":
            return None
        layout, dtype = found.id.get_create_plist(), found.dtype
        filters = [layout.get_filter(n)[0] for n in range(layout.get_nfilters())]
        is_plain = found.id.get_type() == _h5py().h5t.py_create(dtype)
        is_usual = is_plain and filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE])
        fills = tuple(np.ravel(found.attrs.get("_FillValue", ())))
        storage = found.chunks, is_usual, _SHUFFLE in filters
        return cls(found, f"/{path}", found.shape, dtype, fills, *storage)

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(slots=True)
class _Part:
    """What one chunk gives to a read; without a ``corner``, what h5py is to read."""

    column: Column
    corner: tuple[int, ...] | None
    region: tuple[slice, ...]
    out: NDArray[Any]
    stored: bytes | None = None

    def fetch(self) -> None:
        dataset, self.stored = self.column.dataset, None
        if self.corner is not None:
            try:
                skipped_filters, stored = dataset.id.read_direct_chunk(self.corner)
            except RuntimeError:  # it was never written
                skipped_filters = True
            if not skipped_filters:
                self.stored = stored
                return
        self.out[...] = dataset[self.region]

    def inflate(self, igzip: Any) -> None:
        column, stored = self.column, self.stored
        if stored is None or self.corner is None or column.chunks is None:
            return
        width = column.dtype.itemsize
        size = math.prod(column.chunks) * width
        stream = igzip.IgzipDecompressor(flag=igzip.DECOMP_ZLIB)
        try:
            data = np.frombuffer(stream.decompress(stored, size + 1), np.uint8)
        except igzip.IsalError:
            data = np.empty(0, np.uint8)
        if data.size != size or not stream.eof:
            raise FormatError(f"the chunk of {column.path} at row {self.corner[0]:,} is damaged")
        if column.is_shuffled and width > 1:
            data = np.stack(list(data.reshape(width, -1)), axis=1)
        inner = zip(self.region, self.corner, strict=True)
        region = tuple(slice(part.start - at, part.stop - at) for part, at in inner)
        self.out[...] = data.view(column.dtype).reshape(column.chunks)[region]
        self.stored = None


def _parts(column: Column, rows: slice, out: NDArray[Any]) -> Iterable[_Part]:
    box = [rows, *(slice(0, length) for length in column.shape[1:])]
    if column.chunks is None:
        yield _Part(column, None, tuple(box), out)
        return
    axes = [
        [(at, slice(max(at, span.start), min(at + step, span.stop))) for at in starts]
        for span, step in zip(box, column.chunks, strict=True)
        for starts in [range(span.start - span.start % step, span.stop, step)]
    ]
    for cell in itertools.product(*axes):
        corner, region = zip(*cell, strict=True)
        into = slice(region[0].start - rows.start, region[0].stop - rows.start)
        yield _Part(
            column, corner if column.is_deflated else None, region, out[(into, *region[1:])]
        )


def _h5py() -> Any:
    return _checks.optional_module("h5py", *_PURPOSE)


class Hdf5File:
    """An open granule. Any thread may read it."""

    def __init__(self, file: Input, threads: int | None = None) -> None:
        self._threads, self._size = threads, file.size
        self._remote = None if file.local else _BlockFile(file)
        source = file.local or self._remote
        (self.root,) = self.together([lambda: _h5py().File(source, "r")])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.root.close()

    def together(self, tasks: Sequence[Callable[[], R]], *, keep: bool = True) -> list[R]:
        """Return the result of each call on h5py, with their requests made side by side.

        A task may be run several times. Without ``keep`` its bytes are forgotten afterwards.
        """
        if self._remote is None:
            return [task() for task in tasks]
        return self._remote.together(tasks, keep=keep)

    def columns(self, paths: Iterable[str]) -> dict[str, Column]:
        """Return those of ``paths`` that are arrays of numbers."""
        wanted = list(dict.fromkeys(paths))
        found = self.together([functools.partial(Column.at, self.root, path) for path in wanted])
        for column in found:
            if column is not None and math.prod(column.shape) > _MOST_DEFLATION * self._size:
                raise FormatError(f"{column.path} claims more values than the file could hold")
        return {p: column for p, column in zip(wanted, found, strict=True) if column is not None}

    def read(self, wanted: Mapping[R, tuple[Column, slice]]) -> dict[R, NDArray[Any]]:
        """Return the given rows of each column, in native byte order."""
        arrays: dict[R, NDArray[Any]] = {}
        parts: list[_Part] = []
        for key, (column, part) in wanted.items():
            start, stop, _ = part.indices(len(column))
            shape = max(stop - start, 0), *column.shape[1:]
            arrays[key] = out = np.empty(shape, column.dtype.newbyteorder("="))
            parts += _parts(column, slice(start, stop), out) if out.size else ()
        self.together([part.fetch for part in parts], keep=False)
        igzip = _checks.optional_module("isal.igzip_lib", *_PURPOSE)
        ends = np.cumsum([part.out.nbytes for part in parts]) // _BYTES_A_JOB
        jobs = np.split(np.arange(len(parts)), np.flatnonzero(np.diff(ends)) + 1)

        def inflate(job: Iterable[int]) -> None:
            for number in job:
                parts[number].inflate(igzip)

        pool.each(inflate, jobs, threads=self._threads)
        return arrays
