"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata

_MISSING = {"", "-", "--", "?", "na", "n/a", "nan", "null", "none", "nodata"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_PLAIN = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_GROUPED = re.compile(
    r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<group>[., '\N{RIGHT SINGLE QUOTATION MARK}])\d{3}"
    r"((?P=group)\d{3})*)((?!(?P=group))[.,](?P<fraction>\d*))?"
)


def parse_number(cell: str, decimal: str, *, stated: bool = False, small: bool = False) -> float:
    """Return the number in ``cell``, or NaN if it marks a missing value.

    ``decimal`` is the file's decimal mark. Unless the user ``stated`` it, or the value is known
    to be ``small`` (under 1000), the other mark before three digits is refused as ambiguous.
    The ``ValueError`` continues a sentence that begins with the cell.
    """
    text = unicodedata.normalize("NFKC", cell).translate(_MINUS_SIGNS).strip()
    if text.casefold() in _MISSING or _SPREADSHEET_ERROR.fullmatch(text):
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
            f"could be {text.replace(',', '.')} or {whole}; give the decimal mark with --decimal"
        )
    return float(f"{whole}.{grouped['fraction'] or 0}")
