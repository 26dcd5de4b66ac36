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


def join(payload: Buffer, lengths: ArrayLike) -> bytes:
    """Frame the elements that lie back to back in ``payload``, ``lengths`` bytes each."""
    elements, sizes = _bytes(payload), as_input(lengths, np.int64)
    if sizes.size > _LARGEST or (sizes.size and not 0 <= sizes.min() <= sizes.max() <= _LARGEST):
        raise ValueError(f"vlen counts and lengths must be in 0..{_LARGEST}")
    if sizes.sum() != elements.size:
        raise ValueError(f"the lengths add up to {sizes.sum()}, not to {elements.size} bytes")
    frame = np.empty(4 + 4 * sizes.size + elements.size, np.uint8)
    ragged.join(elements, sizes, frame)
    return frame.tobytes()


def payload(buffer: Buffer, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[Any]:
    """Return the bytes of the elements that `split` located, back to back and aligned."""
    joined = np.empty(lengths.sum(), np.uint8)
    ragged.gather(_bytes(buffer), starts, lengths, joined)
    return joined
