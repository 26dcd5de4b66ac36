"""The framing of ``vlen-bytes`` and ``vlen-utf8`` chunks."""

import struct
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.errors import FormatError
from leafcube.kernels import as_input, ragged

Buffer = bytes | bytearray | memoryview | NDArray[Any]
_LARGEST = 2**32 - 1
_COUNT = struct.Struct("<I")


class PartialRowError(FormatError):
    """An element is not a whole number of rows."""

    def __init__(self, cell: int, nbytes: int) -> None:
        super().__init__(cell, nbytes)
        self.cell, self.nbytes = cell, nbytes

    def __str__(self) -> str:
        return f"the {self.nbytes} bytes of cell {self.cell} are not a whole number of rows"


def _bytes(buffer: Buffer) -> NDArray[np.uint8]:
    view = buffer.data if isinstance(buffer, np.ndarray) else memoryview(buffer)
    return np.frombuffer(view.toreadonly(), np.uint8)


def split(buffer: Buffer, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return where each of a frame's ``count`` elements starts, and its length in bytes.

    Raises ``FormatError`` if the frame's count or lengths disagree with its bytes.
    """
    frame = _bytes(buffer)
    if frame.size < 4:
        raise FormatError(f"a vlen frame of {frame.size} bytes is too short to hold its count")
    declared = _COUNT.unpack_from(frame.data)[0]
    if declared != count:
        raise FormatError(f"the vlen frame counts {declared} elements in a chunk of {count}")
    if frame.size < 4 + 4 * count:
        raise FormatError(f"a vlen frame of {frame.size} bytes cannot hold {count} elements")
    starts, lengths = np.empty(count, np.int64), np.empty(count, np.int64)
    fitted, used = ragged.split(frame, starts, lengths)
    if fitted < count:
        raise FormatError(
            f"the length of cell {fitted} runs past the end of a vlen frame of {frame.size} bytes"
        )
    if used != frame.size:
        raise FormatError(f"the vlen frame has {frame.size - used} bytes after its last element")
    return starts, lengths


def prefixed(payload: Buffer, lengths: ArrayLike, width: int, start: int = 0) -> NDArray[np.uint8]:
    """Return ``start`` zeros, and then each element after its length of ``width`` bytes."""
    elements, sizes = _bytes(payload), as_input(lengths, np.int64)
    if sizes.size > _LARGEST or (sizes.size and not 0 <= sizes.min() <= sizes.max() <= _LARGEST):
        raise ValueError(f"vlen counts and lengths must be in 0..{_LARGEST}")
    if sizes.sum() != elements.size:
        raise ValueError(f"the lengths add up to {sizes.sum()}, not to {elements.size} bytes")
    frame = np.zeros(start + width * sizes.size + elements.size, np.uint8)
    ragged.join(elements, sizes, width, frame[start:])
    return frame


def join(payload: Buffer, lengths: ArrayLike) -> bytes:
    """Frame the elements that lie back to back in ``payload``, ``lengths`` bytes each."""
    frame = prefixed(payload, lengths, _COUNT.size, _COUNT.size)
    _COUNT.pack_into(frame.data, 0, np.size(lengths))
    return frame.tobytes()


def rows(buffer: Buffer, count: int, row_bytes: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the row at which each of ``count`` elements starts (and one more), and their bytes.

    Those are back to back and aligned. Raises as `split` does, or else `PartialRowError`.
    """
    frame, row_bytes = _bytes(buffer), min(row_bytes, _LARGEST + 1)
    if frame.size >= 4 + 4 * count and _COUNT.unpack_from(frame.data)[0] == count:
        offsets, joined = np.empty(count + 1, np.int64), np.empty(frame.size - 4 - 4 * count, "u1")
        if ragged.gather(frame, row_bytes, offsets, joined):
            return offsets, joined
    lengths = split(frame, count)[1]
    cell = int(np.flatnonzero(lengths % row_bytes)[0])
    raise PartialRowError(cell, int(lengths[cell]))
