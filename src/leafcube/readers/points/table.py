"""Points from CSV and its relatives, as people save them."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, TextIO

from leafcube.errors import FormatError
from leafcube.formats import text
from leafcube.readers.points import Points, columns
from leafcube.readers.points.header import Header, find_header, split_line, whole_lines
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.source import Input
from leafcube.readers.points.tabular import NOT_A_TIME, Tabular

if TYPE_CHECKING:
    from leafcube.readers.points.rows import Parsed

HEAD_LINES = 200
"""How far down a file its header is looked for."""

_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?\b|\d{4}-\d\d-\d\dT")
_BINARY = (b"LASF", b"PAR1", b"\x89HDF", b"PK\x03\x04")


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    return opener(path, "rb")


def _open_text(path: Path, encoding: str) -> TextIO:
    return io.TextIOWrapper(_open_bytes(path), encoding, errors="replace")


def _encoding(path: Path, sample_bytes: int) -> str:
    with _open_bytes(path) as file:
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
        self.encoding = _encoding(file.path, self.sample_bytes)
        with _open_text(file.path, self.encoding) as opened:
            self.header = find_header(_head(opened), self.chosen, self.is_projected)

    def _time_column(self, header: Header, sample: Sequence[str]) -> int | None:
        """Return the column chosen, or else one that is named for times and holds dates."""
        if not self.reads_times:
            return None
        if self.options.time is not None:
            return columns.one_column("time", header.names, self.options.time, False)
        rows = [split_line(line, header.separator) for line in sample]
        named = [
            i for i in columns.time_candidates(header.names) if i not in header.columns.values()
        ]
        for at in named:
            cells = (row[at] for row in rows if at < len(row))
            if columns.is_delta_time(header.names[at]) or any(map(_ISO_DATE.match, cells)):
                return at
        if named:
            problem = f"what stands under {header.names[named[0]]!r} {NOT_A_TIME}"
            if self.needs_times:
                raise UsageError(problem)
            self.tally.remark(f"no times, as {problem}")
        return None

    def blocks(self, *, with_cells: bool = False) -> Iterator["Parsed"]:
        """Yield the rows, a block of lines at a time."""
        from leafcube.readers.points import rows  # only tables need pandas

        header, options = self.header, self.options
        with _open_text(self.file.path, self.encoding) as file:
            sample = _head(file)[header.lines :]
            time = self._time_column(header, sample)
            places = header.columns | ({} if time is None else {"time": time})
            dialect = rows.Dialect(
                options.decimal,
                self.limits,
                time,
                self.needs_times,
                options.is_fill,
                options.threads,
                with_cells,
            )
            reader = rows.Rows(self.file.name, header, sample, dialect)
            for number, block in enumerate(reader.read("".join(sample), file)):
                if not number:
                    self.begin({role: header.names[i] for role, i in places.items()}, reader.units)
                yield block
        if reader.totals:
            self.tally.remark(f"rows of totals passed over: {reader.totals:,}")

    def _read(self) -> Iterator[Points]:
        for values, times, _ in self.blocks():
            yield self.points(values, times)
