"""Points from CSV and its relatives, as people save them."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from leafcube.errors import FormatError
from leafcube.formats import text
from leafcube.readers.points import Points, columns
from leafcube.readers.points.header import Header, find_header, split_line
from leafcube.readers.points.options import UsageError
from leafcube.readers.points.tabular import NOT_A_TIME, Tabular

HEAD_LINES = 200
"""How far down a file its header is looked for."""

_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?\b|\d{4}-\d\d-\d\dT")
_BINARY = (b"LASF", b"PAR1", b"\x89HDF", b"PK\x03\x04")


def _open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(path, "rb") as file:
        start = file.read(text.SAMPLE_BYTES)
        if start.startswith(_BINARY):
            raise FormatError("only tables are read through gzip; unpack it first")
        while (
            not start[-4:].isascii()
            and len(start) < 2 * text.SAMPLE_BYTES
            and (more := file.read(4))
        ):
            start += more  # to end between two characters
    return io.TextIOWrapper(opener(path, "rb"), text.encoding_of(start), errors="replace")


class Table(Tabular):
    """Columns go by name or by number from 1, or else by usual names.

    Whatever cannot be read one way only is a ``FormatError`` that names the line and the cure.
    """

    damage = (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError)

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

    def _read(self) -> Iterator[Points]:
        from leafcube.readers.points import rows  # only tables need pandas

        with _open_text(self.file.path) as file:
            head = [rows.whole_lines(file, 0) for _ in range(HEAD_LINES)]
            head[0] = head[0].removeprefix("\ufeff")
            if not any(line.strip() for line in head):
                raise FormatError("the file is empty")
            header = find_header(head, self.chosen, self.is_projected)
            sample = head[header.lines :]
            time = self._time_column(header, sample)
            places = header.columns | ({} if time is None else {"time": time})
            dialect = rows.Dialect(
                self.options.decimal,
                self.limits,
                time,
                self.needs_times,
                self.options.is_fill,
                self.options.threads,
            )
            reader = rows.Rows(self.file.name, header, sample, dialect)
            for number, batch in enumerate(reader.read("".join(sample), file)):
                if not number:
                    self.begin({role: header.names[i] for role, i in places.items()}, reader.units)
                yield self.points(*batch)
        if reader.totals:
            self.tally.remark(f"rows of totals passed over: {reader.totals:,}")
