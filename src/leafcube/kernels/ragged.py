"""Zarr's vlen framing: a count, then a length and the bytes of each element."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U = np.uint64
Bytes = NDArray[np.uint8]
Counts = NDArray[np.int64]


@inline
def _length(frame: Bytes, at: Any) -> Any:
    low = U(frame[at]) | U(frame[at + U(1)]) << U(8)
    return low | U(frame[at + U(2)]) << U(16) | U(frame[at + U(3)]) << U(24)


@kernel
def split(frame: Bytes, starts: Counts, lengths: Counts) -> tuple[int, int]:
    """Locate each element after the count. Return how many fitted, and the bytes they took."""
    size, at = U(frame.size), U(4)
    for i in range(starts.size):
        if at + U(4) > size:
            return i, int(np.int64(at))
        length = _length(frame, at)
        at += U(4)
        starts[i] = at
        lengths[i] = length
        at += length
        if at > size:
            return i, int(np.int64(at))
    return starts.size, int(np.int64(at))


@kernel
def join(payload: Bytes, lengths: Counts, width: int, frame: Bytes) -> None:
    """Put each element of ``payload`` after its length, in a zeroed ``frame`` of the right size.

    A length takes ``width`` bytes.
    """
    source, target = 0, 0
    for length in lengths:
        if length:
            for byte in range(width):
                frame[target + byte] = length >> 8 * byte & 0xFF
            element = payload[source : source + length]
            place = frame[target + width : target + width + length]
            for i in range(element.size):
                place[i] = element[i]
        source += length
        target += width + length


@kernel
def gather(frame: Bytes, row_bytes: int, offsets: Counts, payload: Bytes) -> bool:
    """Copy the elements back to back, and give each the number of its first row.

    False means that they do not fill the frame and ``payload`` exactly, in whole rows.
    """
    at, filled, rows, width = U(4), U(0), U(0), U(row_bytes)
    offsets[0] = 0
    for i in range(1, offsets.size):
        if at + U(4) > U(frame.size):
            return False
        length = _length(frame, at)
        at += U(4)
        if length:
            if length % width or at + length > U(frame.size) or filled + length > U(payload.size):
                return False
            for byte in range(length):
                payload[filled + byte] = frame[at + byte]
            at, filled, rows = at + length, filled + length, rows + length // width
        offsets[i] = rows
    return bool(at == U(frame.size) and filled == U(payload.size))
