"""Text files in the encodings that editors and spreadsheets save."""

import charset_normalizer

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def encoding_of(data: bytes) -> str:
    """Name the codec of a whole file, or of a start that ends between two characters."""
    # A table has too few letters to tell one code page from the next.
    best = charset_normalizer.from_bytes(data, cp_isolation=_UNICODE).best()
    return best.encoding if best else "cp1252"


def decode(data: bytes) -> str:
    """Return a whole file's text, without its byte order mark."""
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
