"""Finding a table in a text file: its separator, its header and the columns that matter."""

import csv
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from leafcube.errors import FormatError
from leafcube.readers.points.numbers import parse_number

SEPARATORS = (",", ";", "\t", "|", " ")
UNIT = re.compile(r"[(\[].*[)\]]|[\s_](m|met(er|re)s|ft|feet|dd|deg|degrees)$", re.IGNORECASE)

# For each role, names by falling preference. Two columns of one rank are ambiguous.
_NAMES = {
    "lon": ("lon long lng longitude lonph lonlowestmode decimallongitude", "x"),
    "lat": ("lat latitude latph latlowestmode decimallatitude", "y"),
    "z": ("z h hph height elev elevation elevlowestmode alt altitude",),
}
_MEANINGS = {"lon": "longitude", "lat": "latitude", "z": "height", "weights": "weight"}


@dataclass(frozen=True, slots=True)
class Header:
    separator: str
    lines: int
    """How many lines lie above the first row of data."""
    names: list[str]
    """One for each column; its number, if the table has no header."""
    columns: dict[str, int]
    """Where lon, lat, z and perhaps weights are, in that order."""


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's fields, without the empty ones at its end."""
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    while fields and not fields[-1].strip():
        fields.pop()
    return [field.strip() for field in fields]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _candidates(role: str, names: Sequence[str], chosen: str | None) -> list[int]:
    bare = [_key(UNIT.sub("", name)) for name in names]
    if chosen is None:
        ranks = [[i for i, key in enumerate(bare) if key in rank.split()] for rank in _NAMES[role]]
    else:
        ranks = [
            [i for i, name in enumerate(names) if name == chosen],
            [i for i, name in enumerate(names) if _key(chosen) in (_key(name), bare[i])],
            [i for i in range(len(names)) if str(i + 1) == chosen],
        ]
    return next(filter(None, ranks), [])


def _is_number(field: str) -> bool:
    try:
        parse_number(field, ".", stated=True)
    except ValueError:
        return False
    return any(character.isdigit() for character in field)


def _one_column(role: str, found: list[int], names: list[str], chosen: str | None) -> int:
    if len(found) == 1:
        return found[0]
    if found:
        rivals = " and ".join(f"{names[i]!r} (column {i + 1})" for i in found)
        problem = f"{rivals} could each be the {_MEANINGS[role]}"
    else:
        wanted = f"for the {_MEANINGS[role]}" if chosen is None else repr(chosen)
        problem = f"there is no column {wanted} among {', '.join(map(repr, names))}"
    raise FormatError(f"{problem}; choose one by name or number with --{role}")


def find_header(lines: Sequence[str], chosen: Mapping[str, str | None]) -> Header:
    """Locate the table among a file's first ``lines``.

    ``chosen`` maps each role to the user's name or number for its column, or to None. The header
    is the line that names the most roles, under the separator that makes it so.
    """
    numbered = all(name and name.isdecimal() for name in chosen.values())
    best: tuple[int, str, int, list[str], dict[str, list[int]]] = (0, "", 0, [], {})
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            # GMT and CloudCompare write the header as a comment.
            names = split_line(line.strip(" \r\n").lstrip("#/ "), separator)
            found = {role: _candidates(role, names, name) for role, name in chosen.items()}
            if numbered:
                if all(at and _is_number(names[at[0]]) for at in found.values()):
                    names = [f"column {i + 1}" for i in range(len(names))]
                    return Header(separator, number, names, {r: at[0] for r, at in found.items()})
                continue
            # Cut at spaces, a title such as "Height by lon and lat" would pass for a header.
            is_prose = separator == " " and not _heads_numbers(names, lines[number + 1 :])
            score = 0 if is_prose else sum(map(bool, found.values()))
            if score > best[0]:
                best = score, separator, number, names, found
        if best[0] == len(chosen):
            break
    score, separator, number, names, found = best
    if not score:
        raise FormatError(
            "no line names columns of longitude, latitude and height; give their names, or "
            "their numbers from 1, with --lon, --lat and --z"
        )
    columns = {role: _one_column(role, found[role], names, chosen[role]) for role in chosen}
    if len(set(columns.values())) < len(columns):
        raise ValueError(f"--{', --'.join(columns)} must each name a column of its own")
    return Header(separator, number + 1, names, columns)


def _heads_numbers(names: list[str], below: Sequence[str]) -> bool:
    rows = (split_line(line, " ") for line in below[:5])
    return any(len(row) == len(names) and any(map(_is_number, row)) for row in rows)
