"""Zarr's vlen framing: a count, then a length and the bytes of each element."""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

Bytes = NDArray[np.uint8]
Counts = NDArray[np.int64]


@kernel
def split(frame: Bytes, starts: Counts, lengths: Counts) -> tuple[int, int]:
    """Locate each element after the count. Return how many fitted, and the bytes they took."""
    size = np.uint64(frame.size)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    at = four
    for i in range(starts.size):
        if at + four > size:
            return i, int(np.int64(at))
        length = (
            np.uint64(frame[at])
            | np.uint64(frame[at + one]) << np.uint64(8)
            | np.uint64(frame[at + two]) << np.uint64(16)
            | np.uint64(frame[at + three]) << np.uint64(24)
        )
        at += four
        starts[i] = at
        lengths[i] = length
        at += length
        if at > size:
            return i, int(np.int64(at))
    return starts.size, int(np.int64(at))


@kernel
def join(payload: Bytes, lengths: Counts, frame: Bytes) -> None:
    """Frame the elements that lie back to back in ``payload``. The wrapper checks the sizes."""
    for byte in range(4):
        frame[byte] = lengths.size >> 8 * byte & 0xFF
    source, target = 0, 4
    for length in lengths:
        for byte in range(4):
            frame[target + byte] = length >> 8 * byte & 0xFF
        element = payload[source : source + length]
        place = frame[target + 4 : target + 4 + length]
        for i in range(element.size):
            place[i] = element[i]
        source += length
        target += 4 + length


@kernel
def gather(frame: Bytes, starts: Counts, lengths: Counts, payload: Bytes) -> None:
    """Copy the elements that `split` located into ``payload``, back to back."""
    target = 0
    for i in range(starts.size):
        element = frame[starts[i] : starts[i] + lengths[i]]
        place = payload[target : target + lengths[i]]
        for byte in range(min(element.size, place.size)):
            place[byte] = element[byte]
        target += lengths[i]
