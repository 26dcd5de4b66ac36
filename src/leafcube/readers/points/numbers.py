"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MISSING = {
    "",
    "-",
    "--",
    "?",
    "na",
    "n/a",
    "nan",
    "-nan",
    "+nan",
    "null",
    "none",
    "nodata",
    "<na>",
}
USUAL_GAPS = sorted({"NaN", "#N/A", *(f(m) for m in _MISSING for f in (str, str.upper, str.title))})
"""The spellings of a missing value that pandas is told of, so that they cost no time."""
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_PLAIN = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_GROUPED = re.compile(
    r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<group>[., '\N{RIGHT SINGLE QUOTATION MARK}])\d{3}"
    r"((?P=group)\d{3})*)((?!(?P=group))[.,](?P<fraction>\d*))?"
)


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(text))


def parse_number(cell: str, decimal: str, *, stated: bool = False, small: bool = False) -> float:
    """Return the number in ``cell``, or NaN if it marks a missing value.

    ``decimal`` is the file's decimal mark. Unless the user ``stated`` it, or the value is known
    to be ``small`` (under 1000), the other mark before three digits is refused as ambiguous.
    The ``ValueError`` continues a sentence that begins with the cell.
    """
    text = unicodedata.normalize("NFKC", cell).translate(_MINUS_SIGNS).strip()
    if is_missing(text):
        return math.nan
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if plain and (not grouped or small or grouped["group"] == decimal):
        return float(text.replace(",", "."))
    if not grouped:
        raise ValueError("is not a number")
    whole = grouped["whole"].replace(grouped["group"], "")
    if plain and not stated:
        raise ValueError(
            f"could be {text.replace(',', '.')} or {whole}; give the decimal mark with decimal="
        )
    return float(f"{whole}.{grouped['fraction'] or 0}")


def decimal_mark(coordinates: Iterable[str], *, small: bool) -> str:
    """Tell a table's decimal mark from some coordinates. In degrees, any mark is that one."""
    votes = {".": 0, ",": 0}
    for cell in coordinates:
        marks = re.findall("[.,]", cell)
        if marks and not small and marks.count(marks[-1]) > 1:
            votes["," if marks[-1] == "." else "."] += 1
        elif marks and (small or len(marks) > 1 or not _GROUPED.fullmatch(cell)):
            votes[marks[-1]] += 1
    return max(votes, key=votes.__getitem__)


def with_truths_as_numbers(column: Any) -> Any:
    """Return a pandas column of flags with 1 for ``True`` and 0 for ``FALSE``."""
    if column.dtype.kind in "fiu":
        return column
    return column.astype(str).str.lower().replace({"true": "1", "false": "0"})


def parse_column(
    column: Any, decimal: str, *, stated: bool, small: bool
) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Return a pandas column's numbers, and what is wrong with each row that has none."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(np.float64, na_value=np.nan), {}
    codes, cells = column.factorize()
    texts, numbers, faults = cells.astype(str), np.full(len(cells) + 1, np.nan), {}
    is_simple = np.asarray(texts.str.fullmatch(rf"-?[0-9]+(\{decimal}[0-9]+)?"), bool)
    numbers[:-1][is_simple] = texts[is_simple].str.replace(",", ".").to_numpy(object)
    for code, cell in zip(np.flatnonzero(~is_simple), texts[~is_simple], strict=True):
        try:
            numbers[code] = parse_number(cell, decimal, stated=stated, small=small)
        except ValueError as error:
            faults[code] = str(error)
    rows = np.flatnonzero(np.isin(codes, list(faults)))
    return numbers[codes], {row: faults[codes[row]] for row in rows.tolist()}
