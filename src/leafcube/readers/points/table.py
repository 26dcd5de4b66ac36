"""Points from CSV and its relatives, as people save them."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import Points
from leafcube.readers.points.header import UNIT, Header, find_header, split_line
from leafcube.readers.points.numbers import parse_number

HEAD_LINES = 200
"""How far down a file its header is looked for."""

_BLOCK_LINES = 4096
_LIMITS = {"lon": 360, "lat": 90}
_NOT_TABLES = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"LASF": "a LAS point cloud",
    b"PAR1": "a Parquet file",
}
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_NOT_METRES = re.compile(r"(^|[\W_])(ft|feet|foot|km|cm|mm)($|\W)", re.IGNORECASE)


def _encoding(start: bytes) -> str:
    if kind := _NOT_TABLES.get(start[:4]):
        raise FormatError(f"this is {kind}; save its points as CSV")
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def _open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(path, "rb") as file:
        encoding = _encoding(file.read(2**16))
    return io.TextIOWrapper(opener(path, "rb"), encoding, errors="replace")


class _Rows:
    """Reads the wanted columns from the lines below a header."""

    def __init__(self, header: Header, first_lines: list[str], decimal: str | None) -> None:
        self.header = header
        self.wanted = list(header.columns.values())
        self.stated = decimal is not None
        self.decimal = decimal or self._mark_of_coordinates(first_lines)
        self.line = header.lines
        self.units: list[str] = []
        self.has_begun = False

    def _mark_of_coordinates(self, lines: list[str]) -> str:
        """Degrees stay under 1000, so a mark in them is the decimal mark."""
        rows = (split_line(line, self.header.separator) for line in lines)
        text = "".join(row[i] for row in rows for i in self.wanted[:2] if i < len(row))
        return "," if text.count(",") > text.count(".") else "."

    def _quickly(self, block: list[str]) -> NDArray[np.float64] | None:
        """Hand lines of plain numbers to NumPy; return None if they need more care."""
        text, separator = "".join(block), self.header.separator
        if '"' in text or text.isspace() or (self.decimal == "," and "." in text):
            return None
        if _TOTAL.match(text.rstrip().rpartition("\n")[2]):  # a spreadsheet's last row
            return None
        if self.decimal == "," != separator:
            block = text.replace(",", ".").split("\n")
        # Every column is declared, so that a row with one too many or too few is noticed.
        kinds = ["f8" if i in self.wanted else "U1" for i in range(len(self.header.names))]
        try:
            rows = np.loadtxt(
                block,
                ",".join(kinds),
                comments=None,
                delimiter=separator.strip(" ") or None,
                ndmin=1,
            )
        except ValueError:
            return None
        values = np.stack([rows[f"f{i}"] for i in self.wanted], axis=1)
        if (np.abs(values[:, :2]) > list(_LIMITS.values())).any():
            return None
        self.line += text.count("\n")
        self.has_begun = True
        return values

    def _value(self, role: str, cell: str) -> float:
        limit = _LIMITS.get(role)
        try:
            value = parse_number(cell, self.decimal, stated=self.stated, small=limit is not None)
            if limit is not None and limit < abs(value) < np.inf:
                raise ValueError(
                    f"is beyond {limit} degrees; are the columns swapped or projected?"
                )
        except ValueError as error:
            name = self.header.names[self.header.columns[role]]
            raise ValueError(f"{cell.strip()!r} under {name!r} {error}") from None
        return value

    def _row(self, fields: list[str]) -> list[float] | None:
        """Return a row's values, or None if it holds no point."""
        names = self.header.names
        text = "".join(fields).strip(" \t\x1a")
        if not text or (text.startswith(("#", "```")) and len(fields) != len(names)):
            return None
        if _TOTAL.fullmatch(fields[0].strip()) or not (self.has_begun or text.strip("-: ")):
            return None  # sums below the table, or a rule below its header
        if len(fields) < len(names) or any(field.strip() for field in fields[len(names) :]):
            hint = "; are decimal commas unquoted?" * (
                self.header.separator == "," and len(fields) > len(names)
            )
            raise ValueError(f"it has {len(fields)} fields, but the table {len(names)}{hint}")
        cells = [fields[i] for i in self.wanted]
        try:
            values = list(map(self._value, self.header.columns, cells))
        except ValueError:
            if not self.has_begun and not re.search(r"\d", "".join(cells)):
                self.units.append(cells[2])
            elif [cell.strip(" \ufeff") for cell in cells] != [names[i] for i in self.wanted]:
                raise  # a second header only means that files were joined
            return None
        self.has_begun = True
        return values

    def _carefully(self, block: list[str], rest: Iterator[str]) -> NDArray[np.float64]:
        # A quoted field may run on past the block's last line.
        lines = itertools.chain(block, rest)
        reader = csv.reader(lines, delimiter=self.header.separator, skipinitialspace=True)
        rows = []
        while (done := reader.line_num) < len(block):
            try:
                fields = next(reader)
                if reader.line_num > done + 1 and _swallowed_rows(fields, self.header):
                    raise ValueError("a quote is opened and not closed")
                if (row := self._row(fields)) is not None:
                    rows.append(row)
            except (ValueError, csv.Error) as error:
                raise FormatError(f"line {self.line + done + 1}: {error}") from None
        self.line += reader.line_num
        return np.array(rows, np.float64).reshape(-1, len(self.wanted))

    def read(self, lines: Iterator[str]) -> NDArray[np.float64]:
        """Return (points, wanted columns) values."""
        parts = [np.empty((0, len(self.wanted)))]
        while block := list(itertools.islice(lines, _BLOCK_LINES)):
            quick = self._quickly(block)
            parts.append(self._carefully(block, lines) if quick is None else quick)
        return np.concatenate(parts)


def _swallowed_rows(fields: list[str], header: Header) -> bool:
    """Tell rows of data, taken into one field by a stray quote, from a note of several lines."""
    inner = (line for field in fields for line in field.split("\n")[1:])
    rows = (split_line(line, header.separator) for line in inner)
    first = header.columns["lon"]
    return any(len(row) > first and re.fullmatch(r"[-+]?\d*[.,]\d+", row[first]) for row in rows)


def read_table(
    path: Path,
    *,
    lon: str | None = None,
    lat: str | None = None,
    z: str | None = None,
    weights: str | None = None,
    decimal: str | None = None,
) -> Points:
    """Return a table's points. Columns go by name or by number from 1, or else by usual names.

    Whatever cannot be read one way only is a ``FormatError`` that names the line and the cure.
    """
    chosen = {"lon": lon, "lat": lat, "z": z} | ({} if weights is None else {"weights": weights})
    try:
        with _open_text(path) as file:
            head = list(itertools.islice(file, HEAD_LINES))
            if not any(line.strip() for line in head):
                raise FormatError("the file is empty")
            header = find_header(head, chosen)
            rows = _Rows(header, head[header.lines :], decimal)
            values = rows.read(itertools.chain(head[header.lines :], file))
    except (FormatError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{path}: {error}") from None
    names = {role: header.names[i] for role, i in header.columns.items()}
    for unit in (*rows.units, *(match[0] for match in UNIT.finditer(names["z"]))):
        if _NOT_METRES.search(unit):
            message = f"{path}: heights in {unit.strip(' _()[]')} are stored unconverted, as metres"
            warn(message)
    return Points(values[:, 0], values[:, 1], values[:, 2], values[:, 3] if weights else None)
