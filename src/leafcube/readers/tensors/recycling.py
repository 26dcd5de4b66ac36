"""Arrays whose memory is used again once nothing refers to it.

The allocator hands a freed tensor back to the system, and faulting its pages in again costs
several times more than clearing them.
"""

import ctypes
import functools
import math
import os
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIZES = range(2**17, 2**22 + 1)
"""The allocator keeps smaller arrays itself, and gives larger ones huge pages."""
_CLEAR = np.empty(0, np.uint8)


class _Loan(weakref.ref[Any]):
    """Joins the idle memory when its lease ends. Ctrl-C would be lost in a ``__del__``."""

    __slots__ = ("address", "memory")
    address: int
    memory: NDArray[np.uint8]


class _Idle(threading.local):
    """Memory goes back to the thread that filled it: another core would clear it half as fast."""

    def __init__(self) -> None:
        self.loans: deque[_Loan] = deque(maxlen=max(2, 16 // (os.cpu_count() or 1)))


_idle = _Idle()


@functools.lru_cache(16)
def _lease_type(nbytes: int) -> Any:
    """A *lease* is the base of one array and of all its views, so it outlives the last of them."""
    return ctypes.c_uint8 * nbytes


def array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return a new array, and those of its bytes that have yet to be cleared."""
    nbytes, idle = math.prod(shape) * dtype.itemsize, _idle.loans
    if nbytes not in _SIZES:
        return np.zeros(shape, dtype), _CLEAR
    # The latest is the likeliest to be in a cache.
    if idle and (last := idle.pop()).memory.size == nbytes:
        memory, address, unclean = last.memory, last.address, last.memory
    else:
        memory = np.zeros(nbytes, np.uint8)
        address, unclean = memory.ctypes.data, _CLEAR
    lease = _lease_type(nbytes).from_address(address)
    lease.loan = loan = _Loan(lease, idle.append)
    loan.memory, loan.address = memory, address
    return np.ndarray(shape, dtype, lease), unclean
