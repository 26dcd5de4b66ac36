"""Arrays whose memory is used again once nothing refers to it.

The allocator hands a freed tensor back to the system, and faulting its pages in again costs
several times more than clearing them.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIZES = range(2**17, 2**22 + 1)
"""The allocator keeps smaller arrays itself, and gives larger ones huge pages."""
_CLEAR = np.empty(0, np.uint8)


class _Loan(weakref.ref["_Lease"]):
    """Joins the idle memory when its lease ends. Ctrl-C would be lost in a ``__del__``."""

    __slots__ = ("address", "memory")
    address: int
    memory: NDArray[np.uint8]


_idle: deque[_Loan] = deque(maxlen=16)


class _Lease:
    """The base of one array and of all its views, so it outlives the last of them."""

    __slots__ = ("__array_interface__", "__weakref__", "_loan")

    def __init__(
        self, memory: NDArray[np.uint8], address: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._loan = loan = _Loan(self, _idle.append)
        loan.memory, loan.address = memory, address
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (address, False),
        }


def array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return a new array, and those of its bytes that have yet to be cleared."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes not in _SIZES:
        return np.zeros(shape, dtype), _CLEAR
    try:
        loan = _idle.pop()  # the latest is the likeliest to be in a cache
    except IndexError:
        loan = None
    if loan is not None and loan.memory.size == nbytes:
        return np.asarray(_Lease(loan.memory, loan.address, shape, dtype)), loan.memory
    memory = np.zeros(nbytes, np.uint8)
    return np.asarray(_Lease(memory, memory.ctypes.data, shape, dtype)), _CLEAR
