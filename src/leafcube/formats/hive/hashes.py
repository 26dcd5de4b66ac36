"""The ``content_hashes`` of a stamp: SHA-256 of decoded arrays, whatever their codecs."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.formats import vlen

_ZEROS = bytes(2**19)


@functools.lru_cache(maxsize=256)
def _after_zeros(blocks: int) -> Any:
    """Return the hash of so many `_ZEROS`, with which the arrays of most sparse leaves begin."""
    if not blocks:
        return hashlib.sha256()
    state = _after_zeros(blocks - 1).copy()
    state.update(_ZEROS)
    return state


def framed(payload: bytes | memoryview | NDArray[Any], lengths: ArrayLike) -> NDArray[Any]:
    """Return ragged cells as they are hashed: each after its byte length as uint64."""
    return vlen.prefixed(payload, lengths, 8)


class ContentHash:
    """The hash of one array, fed with consecutive parts of it in C order."""

    def __init__(self) -> None:
        self._hash, self._is_new = hashlib.sha256(), True

    def add_zeros(self, nbytes: int) -> None:
        """Add empty ragged cells, or values that are 0."""
        if self._is_new:
            blocks = min(nbytes // len(_ZEROS), 255)
            self._hash, nbytes = _after_zeros(blocks).copy(), nbytes - blocks * len(_ZEROS)
        self._is_new = False
        for start in range(0, nbytes, len(_ZEROS)):
            self._hash.update(memoryview(_ZEROS)[: nbytes - start])

    def add_dense(self, values: NDArray[Any]) -> None:
        """Add fixed-size values, as little-endian bytes."""
        flat = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1)
        self._hash.update(flat.view(np.uint8).data)
        self._is_new = False

    def add_ragged(self, payload: bytes | memoryview | NDArray[Any], lengths: ArrayLike) -> None:
        """Add cells that lie back to back in ``payload``."""
        self.add_dense(framed(payload, lengths))

    def hexdigest(self) -> str:
        return self._hash.hexdigest()


def combined_hash(hashes: Iterable[str]) -> str:
    """Return the hash of a whole leaf from those of its arrays."""
    return hashlib.sha256("\n".join(sorted(hashes)).encode()).hexdigest()
