"""Look-up tables: finding the distinct rows of an array, and turning codes back into rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Unsigned = NDArray[np.unsignedinteger[Any]]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
# Round numbers differ only in their top bits, so each column is turned to bits of its own.
_TURN, _TURN_BACK = np.uint64(17), np.uint64(47)


@inline
def _bits(value: Any) -> np.uint64:
    """Return the value's float64 bits. Adding zero makes -0.0 and 0.0 one key."""
    return np.float64(np.float64(value) + 0.0).view(np.uint64)


@kernel
def number_rows(
    values: NDArray[np.floating[Any]],
    row: tuple[int, ...],
    slots: NDArray[np.uint32],
    keys: NDArray[np.uint64],
    count: int,
    codes: NDArray[np.uint16],
) -> int:
    """Number the distinct rows of ``values`` as they are met; return how many there now are.

    ``row`` has one item per value of a row: its length is part of its type, so the loops over a
    row are unrolled. ``keys`` holds the float64 bits of the ``count`` rows met so far, and
    ``slots`` is a hash table of their numbers plus one, a power of two long and never full.
    The first row for which ``keys`` has no room ends the search with -1.
    """
    width = len(row)
    mask = np.uint64(slots.size - 1)
    for i in range(codes.size):
        at = np.uint64(i * width)
        mixed = np.uint64(0)
        for c in range(width):
            mixed = (mixed >> _TURN | mixed << _TURN_BACK) + _bits(values[at + np.uint64(c)])
        slot = ((mixed ^ mixed >> _HALF) * _GOLDEN >> _HALF) & mask
        while True:
            entry = np.int64(slots[slot]) - 1
            if entry < 0:
                if (count + 1) * width > keys.size:
                    return -1
                for c in range(width):
                    keys[count * width + c] = _bits(values[at + np.uint64(c)])
                entry = np.int64(count)
                count += 1
                slots[slot] = count
                break
            difference = np.uint64(0)
            for c in range(width):
                key = keys[np.uint64(entry * width + c)]
                difference |= key ^ _bits(values[at + np.uint64(c)])
            if difference == 0:
                break
            slot = (slot + np.uint64(1)) & mask
        codes[i] = entry
    return count


@kernel
def take_rows(codes: Unsigned, table: Unsigned, row: tuple[int, ...], out: Unsigned) -> None:
    """Fill ``out`` with row ``code`` of the table for each code, or the last row past its end.

    ``row`` gives the row's length as in ``number_rows``.
    """
    width = len(row)
    last = np.uint64(table.size // width - 1)
    for i in range(codes.size):
        at = min(np.uint64(codes[i]), last) * np.uint64(width)
        for c in range(width):
            out[np.uint64(i * width + c)] = table[at + np.uint64(c)]


@kernel
def take_by_column(
    codes: Unsigned, table: Unsigned, width: int, columns: NDArray[np.uint32], out: Unsigned
) -> None:
    """Fill ``out`` from a table with a row of ``width`` values per code; past it, its last value.

    Element ``j`` and every ``columns.size``-th after it take the row's value ``columns[j]``.
    """
    last, stride = np.uint64(table.size - 1), np.uint32(width)
    for start in range(0, codes.size, columns.size):
        run, values = codes[start : start + columns.size], out[start : start + columns.size]
        for j in range(run.size):
            values[j] = table[min(np.uint64(run[j]) * stride + columns[j], last)]
