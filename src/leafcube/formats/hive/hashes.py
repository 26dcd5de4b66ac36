"""The ``content_hashes`` of a stamp: SHA-256 of decoded arrays, whatever their chunks and codecs."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class ContentHash:
    """The hash of one array, fed with consecutive parts of it in C order."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add_dense(self, values: NDArray[Any]) -> None:
        """Add fixed-size values, as little-endian bytes."""
        flat = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1)
        self._hash.update(flat.view(np.uint8).data)

    def add_ragged(self, payload: bytes | memoryview | NDArray[Any], lengths: ArrayLike) -> None:
        """Add cells that lie back to back in ``payload``, each after its byte length as uint64."""
        sizes = np.ascontiguousarray(lengths, "<u8")
        cells = np.frombuffer(payload, np.uint8).data
        if sizes.sum() != len(cells):
            raise ValueError(f"the lengths add up to {sizes.sum()}, not to {len(cells)} bytes")
        headers, filled = sizes.view(np.uint8).data, np.flatnonzero(sizes)
        header_start = start = 0
        # The lengths of a run of empty cells are hashed in one call.
        for header_end, end in zip((8 * filled + 8).tolist(), sizes[filled].cumsum().tolist(), strict=True):
            self._hash.update(headers[header_start:header_end])
            self._hash.update(cells[start:end])
            header_start, start = header_end, end
        self._hash.update(headers[header_start:])

    def hexdigest(self) -> str:
        return self._hash.hexdigest()


def combined_hash(hashes: Iterable[str]) -> str:
    """Return the hash of a whole leaf from those of its arrays."""
    return hashlib.sha256("\n".join(sorted(hashes)).encode()).hexdigest()
