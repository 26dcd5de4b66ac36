"""The rows below a table's header, read by pandas a block of lines at a time.

pandas pads a short row and cuts a long one without a word. So each line gets one more field, a
mark, and a row is regular if the mark follows the table's last column. The few rows that are
irregular, or hold text where a number belongs, are then passed over or refused by their line.
"""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leafcube import pool
from leafcube.errors import FormatError
from leafcube.readers.points import clocks
from leafcube.readers.points.columns import is_delta_time
from leafcube.readers.points.header import (
    LONGEST_ROW,
    Header,
    filled,
    is_units_row,
    split_line,
    whole_lines,
)
from leafcube.readers.points.numbers import (
    USUAL_GAPS,
    decimal_mark,
    parse_column,
    with_truths_as_numbers,
)
from leafcube.readers.points.options import IsFill
from leafcube.readers.points.tabular import Floats, beyond, within
from leafcube.readers.points.time_columns import TimeColumn
from leafcube.readers.points.totals import LABEL, Totals

BLOCK_CHARACTERS = 2**22

_MARK = "\x1e"
_MOST_SPARE_FIELDS = 32
_UNCLOSED = "a quote is opened and not closed"
_DEEPEST_INDENT = 32
# Before 3.1, pandas rounds the last digit unless told otherwise.
_EXACT = {"float_precision": "round_trip"} if pd.__version__.startswith(("2.", "3.0.")) else {}


@dataclass(frozen=True, slots=True)
class Dialect:
    """How to read the cells."""

    decimal: str | None
    limits: Mapping[str, int]
    """For longitude and latitude, if they are in degrees."""
    time: tuple[int, TimeColumn] | None
    flags: Sequence[int]
    """The columns of quality flags."""
    is_fill: IsFill
    threads: int | None
    with_cells: bool


class Parsed(NamedTuple):
    """The rows of one block that hold points."""

    values: dict[str, Floats]
    """By role."""
    times: clocks.Times | None
    flags: list[Floats]
    cells: Any
    """A DataFrame of every column as text, if the dialect asks for it."""


@dataclass(frozen=True, slots=True)
class _Block:
    """Whole rows in UTF-8, and pandas's reading of them."""

    data: bytes
    ends: NDArray[np.intp]
    """Where each line ends."""
    first_line: int
    frame: Any
    starts: NDArray[np.int64]
    """The line in ``data`` on which each row begins, and lastly the line after them."""

    def text(self, row: int) -> str:
        first, stop = self.starts[row], self.starts[row + 1]
        return self.data[self.ends[first - 1] + 1 if first else 0 : self.ends[stop - 1]].decode()

    def error(self, row: int, problem: str) -> FormatError:
        return FormatError(f"line {self.first_line + self.starts[row]}: {problem}")

    def first_letters(self) -> NDArray[np.bytes_]:
        """Return the first three characters of each row, in lower case and unquoted."""
        data = np.frombuffer(self.data + b"\n\n", np.uint8)
        places = np.append(0, self.ends + 1)[self.starts[:-1]]
        padded = np.arange(places.size)
        for _ in range(_DEEPEST_INDENT):
            first = data[places[padded]]
            padded = padded[(first == ord(" ")) | (first == ord('"'))]
            places[padded] += 1
        letters = np.stack([data[places + i] for i in range(3)], axis=1) | np.uint8(0x20)
        return np.asarray(letters.view("S3").ravel())


class RowReader:
    """Reads the wanted columns. ``sample`` is some of the first lines below the header."""

    def __init__(self, name: str, header: Header, sample: Sequence[str], dialect: Dialect) -> None:
        self.header, self.dialect = header, dialect
        self.width = len(header.names)
        rows = [self._split(line) for line in sample]
        places = header.columns["lon"], header.columns["lat"]
        coordinates = (row[i] for row in rows for i in places if i < len(row))
        self.decimal = dialect.decimal or decimal_mark(coordinates, small=bool(dialect.limits))
        spare = max((len(row) for row in rows), default=0) - self.width
        self.mark_columns = range(
            self.width, self.width + min(max(spare, 0), _MOST_SPARE_FIELDS) + 1
        )
        self.totals = 0
        """How many rows were passed over as a spreadsheet's sums."""
        self._roles = {at: role for role, at in header.columns.items()}
        self._has_begun = False
        self._sums = Totals(name, in_degrees=bool(dialect.limits))

    def _split(self, line: str) -> list[str]:
        return split_line(line, self.header.separator)

    def _parse(self, data: bytes, width: int, used: Sequence[int], **options: Any) -> Any:
        separator = self.header.separator
        names = separator.join(map(str, range(width)))
        return pd.read_csv(
            io.BytesIO(f"{names}\n".encode() + data),
            sep=r"\s+" if separator == " " else separator,
            header=0,
            names=range(width),
            usecols=used,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            low_memory=False,
            **options,
        )

    def _frame(self, data: bytes) -> Any:
        cells = {*self.header.columns.values(), *self.dialect.flags}
        kinds = dict.fromkeys(self.mark_columns, "category")
        if self.dialect.time is not None:
            cells.add(at := self.dialect.time[0])
            kinds |= {} if is_delta_time(self.header.names[at]) else {at: "object"}
        return self._parse(
            data.replace(b"\n", f"{self.header.separator}{_MARK}\n".encode()),
            self.mark_columns.stop,
            sorted({*cells, *self.mark_columns}),
            dtype=kinds,
            na_values=dict.fromkeys(cells, (*USUAL_GAPS, _MARK)),
            decimal=self.decimal,
            **_EXACT,
        )

    def _ahead(self, text: tuple[str, bool]) -> tuple[bytes, bool, Any]:
        """Parse a block before its turn, on the guess that no quote runs into it or out of it."""
        data = text[0].encode()
        try:
            return data, text[1], self._frame(data)
        except pd.errors.ParserError:
            return data, text[1], None

    def _block(
        self, data: bytes, first_line: int, is_last: bool, frame: Any
    ) -> tuple[_Block, bytes]:
        """Return the whole rows of ``data``, and the lines of one that runs on."""
        ends, closing = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), b""
        try:
            try:
                frame = self._frame(data) if frame is None else frame
            except pd.errors.ParserError:  # it ends inside a quote
                frame = self._frame(data + (closing := b'"\n'))
        except pd.errors.ParserError as error:
            raise FormatError(f"from line {first_line} on: {error}") from None
        if len(frame) == ends.size and not closing:
            return _Block(data, ends, first_line, frame, np.arange(ends.size + 1)), b""
        # Some cell has several lines. With a number before each, pandas says where rows begin.
        lines, separator = data.split(b"\n")[:-1], self.header.separator.encode()
        numbered = b"".join(b"%d%b%b\n" % (i, separator, line) for i, line in enumerate(lines))
        starts = np.append(self._parse(numbered + closing, 2, [0])[0].to_numpy(np.int64), ends.size)
        block = _Block(data, ends, first_line, frame, starts)
        for row in np.flatnonzero(np.diff(starts) > 1).tolist():
            if self._swallows_rows(block.text(row).split("\n")):
                raise block.error(row, _UNCLOSED)
        if is_last or not closing:
            return block, b""
        rest = block.text(len(frame) - 1).encode() + b"\n"
        if len(rest) > LONGEST_ROW:
            raise block.error(len(frame) - 1, _UNCLOSED)
        return _Block(data, ends, first_line, frame[:-1], starts[:-1]), rest

    def _swallows_rows(self, lines: list[str]) -> bool:
        """Tell rows of data, taken into one cell by a stray quote, from a note of several lines."""
        at = self.header.columns["lon"]
        # What follows the quote's end on the last line is the row's own.
        inner = [*lines[1:-1], lines[-1].replace('""', "").partition('"')[0]]
        number = r"[-+]?\d*[.,]\d+"
        return any(len(r) > at and re.fullmatch(number, r[at]) for r in map(self._split, inner))

    def _regular(self, frame: Any) -> NDArray[np.bool_]:
        is_regular, is_blank = np.zeros(len(frame), bool), np.ones(len(frame), bool)
        for column in self.mark_columns:
            is_regular |= is_blank & (frame[column] == _MARK).to_numpy(bool)
            is_blank &= (frame[column] == "").to_numpy(bool)
        return is_regular

    def _numbers(self, frame: Any) -> tuple[dict[str, Floats], dict[int, tuple[int, str]]]:
        """Return each role's values, and for a row with a bad cell, its column and its fault."""
        values, faults = {}, dict[int, tuple[int, str]]()
        stated = self.dialect.decimal is not None
        for role, at in reversed(self.header.columns.items()):
            limit = self.dialect.limits.get(role)
            values[role], bad = parse_column(
                frame[at], self.decimal, stated=stated, small=bool(limit)
            )
            if limit:
                values[role], rows = within(values[role], limit, self.dialect.is_fill)
                bad |= dict.fromkeys(rows, beyond(limit))
            faults |= {row: (at, fault) for row, fault in bad.items()}
        return values, faults

    def _fits(self, fields: list[str]) -> bool:
        return len(filled(fields)) <= self.width <= len(fields)

    def _holds_point(
        self, block: _Block, row: int, fault: tuple[int, str] | None, has_begun: bool
    ) -> bool:
        """Judge a row that is irregular, has a bad cell or has no number at all."""
        line, names = block.text(row), self.header.names
        if not line.strip(f' \t"\x1a{self.header.separator}'):
            return False
        fields = self._split(line)
        text = "".join(fields)
        is_sound = self._fits(fields) and fault is None
        if text.startswith(("#", "```")) and len(fields) != self.width and not is_sound:
            return False
        if not (has_begun or text.strip("-: ")):
            return False  # a rule below the header
        if not self._fits(fields):
            is_split = self.header.separator == "," and len(fields) > self.width
            hint = "; are decimal commas unquoted?" * is_split
            raise block.error(row, f"it has {len(fields)} fields, but the table {self.width}{hint}")
        if fault is None:
            return True
        cells = [fields[i].strip("\ufeff") for i in self.header.columns.values()]
        is_header = cells == [names[i] for i in self.header.columns.values()]  # of joined files
        if not is_header and (has_begun or not is_units_row(cells)):
            at, problem = fault
            raise block.error(row, f"{fields[at]!r} under {names[at]!r} {problem}")
        return False

    def _totals(self, block: _Block) -> dict[int, str]:
        """Return the rows whose first cell is a word such as ``Total``."""
        letters = block.first_letters()
        rows = np.flatnonzero((letters == b"tot") | (letters == b"sum") | (letters == b"gra"))
        cells = {row: self._split(block.text(row))[:1] for row in rows.tolist()}
        return {row: cell[0] for row, cell in cells.items() if cell and LABEL.fullmatch(cell[0])}

    def _kept(self, block: _Block, is_last: bool) -> tuple[dict[str, Floats], NDArray[np.bool_]]:
        values, faults = self._numbers(block.frame)
        kept = self._regular(block.frame)
        kept &= ~np.logical_and.reduce([np.isnan(column) for column in values.values()])
        kept[list(faults)] = False
        totals = self._totals(block) if 0 not in self.header.columns.values() or faults else {}
        for row in totals:
            has_place = np.isfinite([values["lon"][row], values["lat"][row]]).any()
            fits = kept[row] or self._fits(self._split(block.text(row)))
            kept[row] = has_place and fits and row not in faults
            at, fault = faults.get(row, (0, ""))
            if at and has_place and np.isnan(values[self._roles[at]][row]):
                raise block.error(row, f"the cell under {self.header.names[at]!r} {fault}")
        first = -1 if self._has_begun else int(kept.argmax()) if kept.any() else kept.size
        for row in np.flatnonzero(~kept).tolist():
            if row not in totals and self._holds_point(block, row, faults.get(row), row > first):
                kept[row], first = True, min(first, row)
        self._has_begun |= bool(kept.any())
        if 0 not in self.header.columns.values():
            self._sums.drop(block.error, totals, values, kept, is_last)
        self.totals += sum(not kept[row] for row in totals)
        return values, kept

    def _times(self, block: _Block, kept: NDArray[np.bool_]) -> clocks.Times | None:
        if self.dialect.time is None:
            return None
        at, column = self.dialect.time
        lines = block.first_line + block.starts[:-1][kept]
        return column.read(block.frame[at][kept], self.decimal, lambda row: f"line {lines[row]}")

    def _flags(self, block: _Block, at: int, kept: NDArray[np.bool_]) -> Floats:
        column = with_truths_as_numbers(block.frame[at])
        flags, faults = parse_column(column, self.decimal, stated=True, small=True)
        for row in (row for row in faults if kept[row]):
            cell, name = str(block.frame[at].iloc[row]), self.header.names[at]
            raise block.error(row, f"{cell!r} under {name!r} {faults[row]}")
        return flags[kept]

    def _cells(self, block: _Block, kept: NDArray[np.bool_]) -> Any:
        if not self.dialect.with_cells:
            return None
        rows = block.data[: block.ends[block.starts[-1] - 1] + 1 if block.starts[-1] else 0]
        cells = self._parse(rows, self.width, range(self.width), dtype=str, na_filter=False)
        return cells[kept]

    def read(self, start: str, file: TextIO) -> Iterator[Parsed]:
        """Yield the rows of ``start`` and then of ``file``."""
        line, rest = self.header.lines + 1, b""
        parsed = pool.ordered(
            self._ahead, _texts(start, file), threads=self.dialect.threads, ahead=3
        )
        for data, is_last, frame in parsed:
            block, rest = self._block(rest + data, line, is_last, None if rest else frame)
            values, kept = self._kept(block, is_last)
            line += block.starts[-1]
            chosen = slice(None) if kept.all() else kept
            yield Parsed(
                {role: column[chosen] for role, column in values.items()},
                self._times(block, kept),
                [self._flags(block, at, kept) for at in self.dialect.flags],
                self._cells(block, kept),
            )


def _texts(start: str, file: TextIO) -> Iterator[tuple[str, bool]]:
    """Yield blocks of lines, and whether each is the last. That one is never just a few lines."""
    text = start
    while True:
        ahead = whole_lines(file, BLOCK_CHARACTERS)
        if is_last := len(ahead) < BLOCK_CHARACTERS // 16:
            text += ahead
        # pandas would end a cell at a NUL, and read the digits before it as the number.
        text = text.replace("\0", "\ufffd")
        yield text if text.endswith("\n") else text + "\n", is_last
        if is_last:
            return
        text = ahead
