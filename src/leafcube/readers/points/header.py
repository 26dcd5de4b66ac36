"""Finding a table in a text file: its separator, its header and the columns that matter."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from leafcube.errors import FormatError
from leafcube.readers.points.columns import Chosen, candidates, distinct, find_columns
from leafcube.readers.points.numbers import is_missing, parse_number

SEPARATORS = (",", ";", "\t", "|", " ")
LONGEST_ROW = 2**20


class NoHeaderError(FormatError):
    """The file may well be no table at all."""


@dataclass(frozen=True, slots=True)
class Header:
    separator: str
    lines: int
    """How many lines lie above the first row of data."""
    names: list[str]
    """One for each column; its number, if the table has no header."""
    columns: dict[str, int]
    """Where lon, lat and then each other role is."""


def whole_lines(file: TextIO, characters: int) -> str:
    """Read about so much, to the end of a line."""
    text = file.read(characters)
    end = file.readline(LONGEST_ROW)
    if len(end) == LONGEST_ROW:
        raise FormatError(f"a line has over {LONGEST_ROW:,} characters; this is no table")
    return text + end


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's fields, stripped. A space as ``separator`` stands for tabs too."""
    line = line.replace("\t", " ") if separator == " " else line
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]


def filled(fields: list[str]) -> list[str]:
    """Return fields without the empty ones at their end."""
    return fields[: max((i + 1 for i, field in enumerate(fields) if field), default=0)]


def _is_number(field: str) -> bool:
    try:
        parse_number(field, ".", stated=True)
    except ValueError:
        return False
    return any(character.isdigit() for character in field)


def _names(line: str, separator: str) -> list[str]:
    # GMT and CloudCompare write the header as a comment. A lone # names a column of numbers.
    line = line.strip(" \r\n")
    is_name = separator != " " and line.startswith(f"#{separator}")
    return filled(split_line(line if is_name else line.lstrip("#/ "), separator))


def _above(lines: Sequence[str], first: int, separator: str, columns: dict[str, int]) -> Header:
    """Return the header of a table whose data begin on the line ``first``, if it has one."""
    row = split_line(lines[first].strip(" \r\n"), separator)
    rows = [filled(split_line(line.strip(" \r\n"), separator)) for line in lines[first:]]
    # The names may have a row of units below them.
    above = [at for at in range(first) if lines[at].strip()][-2:]
    for number in above[-1:] if above and re.search(r"\d", lines[above[-1]]) else above:
        names = _names(lines[number], separator)
        if len(rows[0]) <= len(names) <= len(row) and not any(
            _is_number(names[at]) or is_missing(names[at]) for at in columns.values()
        ):
            return Header(separator, number + 1, names, columns)
    # pandas saves columns that have no names as 0, 1, 2, perhaps after its index.
    numbered = row[not row[0] :]
    is_counting = numbered == [str(at) for at in range(len(numbered))]
    first += is_counting and any(not cell.isdecimal() for below in rows[1:2] for cell in below)
    width = min(len(row), max(map(len, rows)))
    return Header(separator, first, [f"column {at + 1}" for at in range(width)], columns)


def _by_position(lines: Sequence[str], columns: dict[str, int]) -> Header:
    """Find the first line that has numbers in these columns."""
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            row = split_line(line.strip(" \r\n"), separator)
            cells = [row[at] for at in columns.values() if at < len(row)]
            is_data = len(cells) == len(columns) and all(map(_is_number, cells[:2]))
            if is_data and not line.lstrip().startswith("#"):
                return _above(lines, number, separator, columns)
    numbers = ", ".join(str(at + 1) for at in columns.values())
    raise NoHeaderError(f"none of its first lines has numbers in the columns {numbers}")


def find_header(lines: Sequence[str], chosen: Chosen, projected: bool) -> Header:
    """Locate the table among a file's first ``lines``.

    The header is the line that names the most roles, under the separator that makes it so. If
    every column is chosen by number, each number is a position, whatever the cells say.
    """
    if all(name and name.isdecimal() and int(name) for name in chosen.values()):
        return _by_position(lines, distinct({r: int(n or 0) - 1 for r, n in chosen.items()}))
    best: tuple[int, str, int, list[str]] = (0, "", 0, [])
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            names = _names(line, separator)
            found = [candidates(role, names, name, projected) for role, name in chosen.items()]
            # Cut at spaces, a title such as "Height by lon and lat" would pass for a header.
            is_prose = separator == " " and not _heads_numbers(names, lines[number + 1 :])
            score = 0 if is_prose else sum(map(bool, found))
            if score > best[0]:
                best = score, separator, number, names
        if best[0] == len(chosen):
            break
    score, separator, number, names = best
    if not score:
        roles = "longitude, latitude and height" if "z" in chosen else "longitude and latitude"
        keywords = ", ".join(f"{role}=" for role in chosen)
        raise NoHeaderError(
            f"no line names columns of {roles}; give their names, or their numbers from 1, with "
            f"{keywords}"
        )
    return Header(separator, number + 1, names, find_columns(names, chosen, projected))


def is_units_row(cells: Sequence[str]) -> bool:
    """Judge the cells of lon, lat and the other roles, in a row above the first point."""
    has_position = re.search(r"\d", cells[0] + cells[1])
    return not has_position and not any(re.match(r"\W*\d", cell) for cell in cells[2:])


def units_below(header: Header, lines: Sequence[str]) -> dict[str, str]:
    """Return what a row of units, between the header and the data, says of each role."""
    for line in lines[header.lines :]:
        row = split_line(line.strip(" \r\n"), header.separator)
        cells = [row[at] for at in header.columns.values() if at < len(row)]
        if len(cells) == len(header.columns) and any(cell.strip("-: ") for cell in cells):
            if not is_units_row(cells):
                break
            if len(filled(row)) <= len(header.names) <= len(row):
                units = zip(header.columns, cells, strict=True)
                return {role: cell for role, cell in units if not is_missing(cell)}
    return {}


def _heads_numbers(names: list[str], below: Sequence[str]) -> bool:
    rows = (filled(split_line(line, " ")) for line in below[:5])
    return any(len(row) == len(names) and any(map(_is_number, row)) for row in rows)
