"""Zeroed arrays whose memory is used again once nothing refers to it.

The allocator hands a freed tensor back to the system, and faulting its pages in again costs
several times more than clearing them.
"""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIZES = range(2**17, 2**22 + 1)
"""The allocator keeps smaller arrays itself, and gives larger ones huge pages."""
_idle: deque[tuple[NDArray[np.uint8], int]] = deque(maxlen=16)


class _Lease:
    """The base of one array and of all its views, so it outlives the last of them."""

    __slots__ = ("__array_interface__", "_give_back", "_held")

    def __init__(
        self, held: tuple[NDArray[np.uint8], int], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._held, self._give_back = held, _idle.append
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (held[1], False),
        }

    def __del__(self) -> None:
        self._give_back(self._held)


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return what ``np.zeros(shape, dtype)`` would."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes not in _SIZES:
        return np.zeros(shape, dtype)
    try:
        held = _idle.pop()  # the latest is the likeliest to be in a cache
    except IndexError:
        held = None
    if held is not None and held[0].size == nbytes:
        held[0].fill(0)
    else:
        memory = np.zeros(nbytes, np.uint8)
        held = memory, memory.ctypes.data
    return np.asarray(_Lease(held, shape, dtype))
