"""Text files in the encodings that editors and spreadsheets save."""

import charset_normalizer

SAMPLE_BYTES = 2**16

# A table has too few letters to tell one code page from the next. Latin-1 fits any bytes.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def encoding_of(data: bytes) -> str:
    """Name the codec of a whole file, or of a start that ends between two characters."""
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100)
    # Whatever its score, text is not valid UTF-8 beyond ASCII by chance.
    wide = (m for m in matches if m.encoding == "utf_8" and not data.isascii())
    best = next(wide, matches.best())
    return best.encoding if best else "utf_8"


def decode(data: bytes) -> str:
    """Return a whole file's text, without its byte order mark."""
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
