"""The CRC32Cs that hive format 2 keeps under leafcube's own key.

An array's attributes list one for each innermost chunk, as it is stored. The stamp lists one for
each document and sidecar in its version folder. A reader has both in hand already, so checking
costs no request.
"""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError, blaming

OWN_KEY = "leafcube"
"""Holds what is leafcube's alone: in the manifest, in each stamp, and in an array's attributes."""
CRC_KEY = "crc32c"

Stored = bytes | bytearray | memoryview


def crc32c(data: Stored | None) -> int:
    """Return the checksum of some bytes; 0 for an absent object or chunk."""
    return 0 if data is None else int(google_crc32c.value(bytes(data)))


def spell_chunk_checksums(chunks: Iterable[Stored | None]) -> str:
    """Return what an array keeps at ``attributes[OWN_KEY][CRC_KEY]``, given all its chunks."""
    return base64.b64encode(np.array(list(map(crc32c, chunks)), "<u4").tobytes()).decode()


def _own(record: Mapping[str, Any]) -> Any:
    own = record.get(OWN_KEY)
    return own.get(CRC_KEY) if isinstance(own, dict) else None


def chunk_checksums(
    attributes: Mapping[str, Any], chunks: int, name: str
) -> NDArray[np.uint32] | None:
    """Return the checksum of each of an array's ``chunks``, or None if it lists none."""
    if (text := _own(attributes)) is None:
        return None
    try:
        return np.frombuffer(base64.b64decode(text, validate=True), "<u4").reshape(chunks)
    except (TypeError, ValueError):
        raise FormatError(f"{name}: {OWN_KEY}.{CRC_KEY} is not {chunks} checksums") from None


def check(data: Stored | None, expected: Any) -> None:
    """Raise a ``FormatError``, for the caller to name, unless ``data`` has this checksum."""
    if crc32c(data) != expected:
        raise FormatError("it is missing" if data is None else "it fails its CRC32C checksum")


def check_object(stamp: Mapping[str, Any], key: str, data: Stored | None, name: str) -> None:
    """Hold a document or a sidecar against the stamp's checksum for its ``key``, if it has one."""
    listed = _own(stamp)
    if isinstance(listed, dict) and key in listed:
        with blaming(name):
            check(data, listed[key])
