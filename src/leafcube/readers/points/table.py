"""Points from CSV and its relatives, as people save them."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, ClassVar, TextIO, cast

from leafcube.errors import FormatError
from leafcube.formats import text
from leafcube.readers.points import Points, columns
from leafcube.readers.points.header import find_header, split_line, units_below, whole_lines
from leafcube.readers.points.options import ReadOptions
from leafcube.readers.points.source import Input
from leafcube.readers.points.tabular import Tabular

if TYPE_CHECKING:
    from leafcube.readers.points.rows import Parsed

HEAD_LINES = 200
"""How far down a file its header is looked for."""

_BINARY = (b"LASF", b"PAR1", b"\x89HDF", b"PK\x03\x04")


@contextlib.contextmanager
def _open_bytes(source: Input) -> Iterator[IO[bytes]]:
    with source.open() as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if is_packed else file


@contextlib.contextmanager
def _open_text(source: Input, encoding: str) -> Iterator[TextIO]:
    with _open_bytes(source) as file, io.TextIOWrapper(file, encoding, errors="replace") as lines:
        yield lines


def _encoding(source: Input, sample_bytes: int) -> str:
    with _open_bytes(source) as file:
        start = file.read(sample_bytes)
        if start.startswith(_BINARY):
            raise FormatError("only tables are read through gzip; unpack it first")
        while not start[-4:].isascii() and len(start) < 2 * sample_bytes and (more := file.read(4)):
            start += more  # to end between two characters
    return text.encoding_of(start)


def _head(file: TextIO) -> list[str]:
    head = [whole_lines(file, 0) for _ in range(HEAD_LINES)]
    head[0] = head[0].removeprefix("\ufeff")
    if not any(line.strip() for line in head):
        raise FormatError("the file is empty")
    return head


class Table(Tabular):
    """Columns go by name or by number from 1, or else by usual names.

    Whatever cannot be read one way only is a ``FormatError`` that names the line and the cure.
    """

    damage = (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError)
    sample_bytes: ClassVar[int] = 2**16
    """How much of the file its encoding is told from."""

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.encoding = _encoding(file, self.sample_bytes)
        with _open_text(file, self.encoding) as opened:
            head = _head(opened)
        self.header = header = find_header(head, self.chosen, self.is_projected)
        names = {role: header.names[at] for role, at in header.columns.items()}
        self.settle(header.names, names, units_below(header, head))

    def blocks(self, *, with_cells: bool = False) -> Iterator["Parsed"]:
        """Yield the rows, a block of lines at a time."""
        from leafcube.readers.points import rows  # only tables need pandas

        header, options = self.header, self.options
        with _open_text(self.file, self.encoding) as file:
            sample = _head(file)[header.lines :]
            first = [split_line(line, header.separator) for line in sample]
            named = columns.time_candidates(header.names)
            time = self.find_time(
                header.names,
                [at for at in named if at not in header.columns.values()],
                lambda at: [row[at] for row in first if at < len(row)],
            )
            self.remark(time and time[1])
            dialect = rows.Dialect(
                options.decimal,
                self.limits,
                time,
                [flag.column for flag in self.flags],
                options.is_fill,
                options.threads,
                with_cells,
            )
            reader = rows.RowReader(self.file.name, header, sample, dialect)
            yield from reader.read("".join(sample), file)
        if reader.totals:
            self.tally.remark(f"rows of totals passed over: {reader.totals:,}")

    def _read(self) -> Iterator[Points]:
        for block in self.blocks():
            yield self.points(block.values, block.times, block.flags)
