"""Finding a table in a text file: its separator, its header and the columns that matter."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from leafcube.errors import FormatError
from leafcube.readers.points.columns import Chosen, candidates, find_columns
from leafcube.readers.points.numbers import parse_number

SEPARATORS = (",", ";", "\t", "|", " ")
LONGEST_ROW = 2**20


@dataclass(frozen=True, slots=True)
class Header:
    separator: str
    lines: int
    """How many lines lie above the first row of data."""
    names: list[str]
    """One for each column; its number, if the table has no header."""
    columns: dict[str, int]
    """Where lon, lat, z and perhaps weights are, in that order."""


def whole_lines(file: TextIO, characters: int) -> str:
    """Read about so much, to the end of a line."""
    text = file.read(characters)
    end = file.readline(LONGEST_ROW)
    if len(end) == LONGEST_ROW:
        raise FormatError(f"a line has over {LONGEST_ROW:,} characters; this is no table")
    return text + end


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's fields, stripped."""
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


def find_header(lines: Sequence[str], chosen: Chosen, projected: bool) -> Header:
    """Locate the table among a file's first ``lines``.

    The header is the line that names the most roles, under the separator that makes it so.
    """
    numbered = all(name and name.isdecimal() for name in chosen.values())
    best: tuple[int, str, int, list[str]] = (0, "", 0, [])
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            # GMT and CloudCompare write the header as a comment.
            names = filled(split_line(line.strip(" \r\n").lstrip("#/ "), separator))
            found = {r: candidates(r, names, name, projected) for r, name in chosen.items()}
            if numbered:
                if all(at and _is_number(names[at[0]]) for at in found.values()):
                    names = [f"column {i + 1}" for i in range(len(names))]
                    return Header(separator, number, names, {r: at[0] for r, at in found.items()})
                continue
            # Cut at spaces, a title such as "Height by lon and lat" would pass for a header.
            is_prose = separator == " " and not _heads_numbers(names, lines[number + 1 :])
            score = 0 if is_prose else sum(map(bool, found.values()))
            if score > best[0]:
                best = score, separator, number, names
        if best[0] == len(chosen):
            break
    score, separator, number, names = best
    if not score:
        raise FormatError(
            "no line names columns of longitude, latitude and height; give their names, or "
            "their numbers from 1, with lon=, lat= and z="
        )
    return Header(separator, number + 1, names, find_columns(names, chosen, projected))


def _heads_numbers(names: list[str], below: Sequence[str]) -> bool:
    rows = (filled(split_line(line, " ")) for line in below[:5])
    return any(len(row) == len(names) and any(map(_is_number, row)) for row in rows)
