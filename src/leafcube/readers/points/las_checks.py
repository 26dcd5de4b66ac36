"""Checks on a LAS file's counts and offsets, which laspy would take on trust."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from leafcube.errors import FormatError
from leafcube.readers.hive.area import Bounds


def bytes_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def check_record_counts(file: IO[bytes], size: int) -> None:
    """laspy makes as many variable-length records as the header claims, even past the end."""
    header = bytes_at(file, 0, 247)
    plain = int.from_bytes(header[100:104], "little")
    extended = int.from_bytes(header[243:247], "little") if header[25:26] >= b"\4" else 0
    if 54 * plain + 60 * extended > size:
        raise FormatError(f"its LAS header is damaged: it claims {plain + extended:,} records")


def extent(file: IO[bytes], header: Any) -> Bounds | None:
    """Return the header's box, unless the first point shows it to be stale.

    LAZ too stores that point uncompressed, after the place of its table of chunks.
    """
    margin = np.abs(header.scales[:2])
    low, high = header.mins[:2] - margin, header.maxs[:2] + margin
    raw = bytes_at(file, header.offset_to_point_data + 8 * header.are_points_compressed, 8)
    if len(raw) == 8:
        first = np.frombuffer(raw, "<i4") * header.scales[:2] + header.offsets[:2]
        if not ((low <= first) & (first <= high)).all():
            return None
    return float(low[0]), float(low[1]), float(high[0]), float(high[1])


@contextlib.contextmanager
def decoding(problem: str) -> Iterator[None]:
    """laspy passes on whatever bad bytes provoke, and lazrs's panics are no ``Exception``."""
    try:
        yield
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"
        if isinstance(error, OSError | ImportError) or not (
            is_panic or isinstance(error, Exception)
        ):
            raise
        raise FormatError(f"{problem} ({error or type(error).__name__})") from None
