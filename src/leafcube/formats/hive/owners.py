"""The sidecar that tells which source each centroid of a field came from.

It is a vlen frame with an element for each read chunk: empty, or a zstd stream of a header, the
owner of each centroid, and the columns of the chunk's receipts.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats import compression, vlen
from leafcube.formats.compression import Buffer

Receipts = NDArray[np.void]

MIXED = 0
"""The owner of every centroid in a cell where points of several sources were merged."""
RECEIPT = np.dtype(
    [(name, "<i8") for name in ("cell", "owner", "key", "first", "last", "points", "count")]
)
"""A record of some of one owner's points in a cell, whose centroids no longer show them.

``cell`` is a rank in the leaf. ``key`` names one photon or shot, and is 0 for all of the owner's
other points there. ``first`` and ``last`` are internal times, or 0. ``count`` is what a shot
adds to the array of that name.
"""
NO_RECEIPTS: Receipts = np.empty(0, RECEIPT)

_HEADER = struct.Struct("<IIB")
_COLUMNS = RECEIPT.itemsize // 8
_MAX_CHUNK_BYTES = 2**31


def owners_key(field: str) -> str:
    """A field with one source and no receipts has no such object."""
    return f"{field}.owners"


def encode_chunk(owners: NDArray[Any], receipts: Receipts) -> bytes:
    """Return one chunk's element, given the entry number of each of its centroids."""
    if not owners.size and not receipts.size:
        return b""
    narrow = owners.astype(np.min_scalar_type(owners.max(initial=0)).newbyteorder("<"))
    columns = np.ascontiguousarray(receipts).view("<i8").reshape(-1, _COLUMNS).T
    header = _HEADER.pack(owners.size, receipts.size, narrow.itemsize)
    return compression.compress("zstd", header + narrow.tobytes() + columns.tobytes(), level=1)


def decode_chunk(element: Buffer, centroids: int) -> tuple[NDArray[np.uint64], Receipts]:
    """Invert `encode_chunk`, for a chunk that is known to have so many ``centroids``."""
    if not len(element) and not centroids:
        return np.empty(0, np.uint64), NO_RECEIPTS
    data = compression.decompress("zstd", element, _MAX_CHUNK_BYTES)
    rows, count, width = _HEADER.unpack_from(data) if len(data) >= _HEADER.size else (0, 0, 0)
    start = _HEADER.size + rows * width
    is_sound = width in (1, 2, 4) and len(data) == start + count * RECEIPT.itemsize
    if not is_sound or rows != centroids:
        raise FormatError(f"it does not give the owners of {centroids} centroids")
    columns = np.frombuffer(data, "<i8", offset=start).reshape(_COLUMNS, count)
    receipts = np.ascontiguousarray(columns.T).reshape(-1).view(RECEIPT)
    return np.frombuffer(data, f"<u{width}", rows, _HEADER.size).astype(np.uint64), receipts


def build_owners(elements: dict[int, bytes], chunks: int) -> bytes:
    """Return the sidecar, given the element of each occupied chunk, ascending."""
    lengths = np.zeros(chunks, np.int64)
    lengths[list(elements)] = list(map(len, elements.values()))
    return vlen.join(b"".join(elements.values()), lengths)


def parse_owners(data: bytes, chunks: int) -> dict[int, bytes]:
    """Invert `build_owners`."""
    starts, lengths = vlen.split(data, chunks)
    stops = starts + lengths
    return {slot: data[starts[slot] : stops[slot]] for slot in np.flatnonzero(lengths).tolist()}
