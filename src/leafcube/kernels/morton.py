"""Morton words: 4 bits of base cell, 27 base-4 digits, and a 6-bit suffix.

The suffix holds the order up to 27, and beyond that the last two digits and the point flag.
Every constant that meets a word is a uint64, since Numba mixes uint64 and int64 as float64.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import brief_kernel, inline, kernel

U = np.uint64
Words = NDArray[np.uint64]
Orders = NDArray[np.int64]
Floats = NDArray[np.float64]
Text = NDArray[np.uint32]

POINT = 30
"""Stands for an order in `from_lonlat`, to ask for point words."""

_MINUS, _ONE, _P = b"-1p"
_BODY = U((1 << 54) - 1)
_ODD_BITS = U(0xAAAAAAAAAAAAAAAA)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(256, 8)
_TWO_ROWS = _BITS.take([0, 1, 4, 5, 2, 3, 6, 7], axis=1).view("<u8").ravel()
"""For each byte of a bitmap, a byte for each of its eight cells, which are two rows of four."""
# Hives are laid out with this rounding of sqrt(6); the true root moves 1% of order-29 words.
_ROOT_SIX = 2.449489743
_TO_AUTHALIC = (
    -2.239209838675227e-3,
    2.1308606485739e-6,
    -2.5592563372e-9,
    3.3697738e-12,
    -4.5889e-15,
)
_TO_GEODETIC = (2.239208996351212e-3, 2.8831978016452e-6, 5.086218198e-9, 1.0200517e-11, 2.1564e-14)


@inline
def _even_bits(value: Any) -> Any:
    a = value & U(0x5555555555555555)
    b = (a | a >> U(1)) & U(0x3333333333333333)
    c = (b | b >> U(2)) & U(0x0F0F0F0F0F0F0F0F)
    d = (c | c >> U(4)) & U(0x00FF00FF00FF00FF)
    e = (d | d >> U(8)) & U(0x0000FFFF0000FFFF)
    return (e | e >> U(16)) & U(0x00000000FFFFFFFF)


@inline
def _spread_bits(value: Any) -> Any:
    a = (value | value << U(16)) & U(0x0000FFFF0000FFFF)
    b = (a | a << U(8)) & U(0x00FF00FF00FF00FF)
    c = (b | b << U(4)) & U(0x0F0F0F0F0F0F0F0F)
    d = (c | c << U(2)) & U(0x3333333333333333)
    return (d | d << U(1)) & U(0x5555555555555555)


@kernel
def _unpack(word: Any) -> tuple[Any, Any]:
    """Return a word's rank within its base cell, and its order."""
    suffix = word & U(63)
    order, last_two = suffix, U(0)
    if suffix >= U(48):
        order, last_two = U(29), suffix - U(48)
    elif suffix >= U(28):
        digit = (suffix - U(28)) * U(13) >> U(6)  # divides 0..19 by five, and vectorizes
        rest = suffix - U(28) - U(5) * digit
        order = U(28) if rest == U(0) else U(29)
        last_two = digit << U(2) | (U(0) if rest == U(0) else rest - U(1))
    digits = (word >> U(6) & _BODY) << U(4) | last_two
    return digits >> U(2) * (U(29) - order), order


@kernel
def _pack(base: Any, rank: Any, order: Any, is_point: bool) -> Any:
    digits = rank << U(2) * (U(29) - order)
    suffix = order
    if is_point:
        suffix = U(48) + (digits & U(15))
    elif order == U(29):
        suffix = U(29) + U(5) * (digits >> U(2) & U(3)) + (digits & U(3))
    elif order == U(28):
        suffix = U(28) + U(5) * (digits >> U(2) & U(3))
    return (base + U(1)) << U(60) | digits >> U(4) << U(6) | suffix


@kernel
def first_invalid(words: Words, allow_fill: bool) -> int:
    """Return the position of a word with no base cell or with digits below its order, or -1."""
    for i in range(words.size):
        word = words[i]
        suffix = word & U(63)
        unused = word >> U(6) & _BODY >> U(2) * min(suffix, U(27))
        if (unused or not U(1) <= word >> U(60) <= U(12)) and not (allow_fill and word == U(0)):
            return i
    return -1


@kernel
def deinterleave(ranks: Words, rows: Words, columns: Words) -> None:
    for i in range(ranks.size):
        rows[i] = _even_bits(ranks[i] >> U(1))
        columns[i] = _even_bits(ranks[i])


@kernel
def interleave(rows: Words, columns: Words, ranks: Words) -> None:
    for i in range(ranks.size):
        ranks[i] = _spread_bits(rows[i]) << U(1) | _spread_bits(columns[i])


@kernel
def block_rank(words: Words, block_order: int, ranks: Words, orders: Orders) -> int:
    """Fill each word's rank below ``block_order``; count the words that are 0 or coarser."""
    coarsest = U(block_order)
    refused = 0
    for i in range(words.size):
        rank, order = _unpack(words[i])
        refused += (words[i] == U(0)) | (order < coarsest)
        ranks[i] = rank & (U(1) << (U(2) * (order - coarsest) & U(63))) - U(1)
        orders[i] = order
    return refused


@kernel
def to_nested(words: Words, indices: Words, orders: Orders) -> None:
    for i in range(words.size):
        rank, order = _unpack(words[i])
        indices[i] = (words[i] >> U(60)) - U(1) << U(2) * order | rank
        orders[i] = order


@brief_kernel
def word_at(index: int, order: int) -> Any:
    """Return the word of a NESTED index that is known to exist at ``order``."""
    base = index >> 2 * order
    return _pack(U(base), U(index - (base << 2 * order)), U(order), False)


@kernel
def from_nested(indices: Words, orders: Orders, words: Words) -> int:
    """Fill ``words``; return the position of an index too large for its order, or -1."""
    for i in range(words.size):
        if indices[i] >> U(2 * orders[i]) >= U(12):
            return i
        words[i] = word_at(int(np.int64(indices[i])), orders[i])
    return -1


@kernel
def ancestors(words: Words, wanted: int, out: Words) -> None:
    for i in range(words.size):
        rank, order = _unpack(words[i])
        if order <= U(wanted):
            out[i] = words[i]
        else:
            base = (words[i] >> U(60)) - U(1)
            out[i] = _pack(base, rank >> U(2) * (order - U(wanted)), U(wanted), False)


@kernel
def to_decimal(words: Words, text: Text) -> None:
    """Spell each word into a zeroed row of 32 code points."""
    for i in range(words.size):
        rank, order = _unpack(words[i])
        base = np.int64(words[i] >> U(60)) - 1
        at = 0
        if base >= 6:
            text[i, 0] = _MINUS
            at = 1
        text[i, at] = _ONE + base % 6
        for level in range(np.int64(order) - 1, -1, -1):
            at += 1
            text[i, at] = U(_ONE) + (rank >> U(2 * level) & U(3))
        if words[i] & U(63) >= U(48):
            text[i, at + 1] = _P


@kernel
def from_decimal(text: Text, width: int, words: Words) -> int:
    """Parse NUL-padded rows of ``width`` code points; return a malformed one's position, or -1."""
    for i in range(words.size):
        start, stop = i * width, (i + 1) * width
        while stop > start and text[stop - 1] == 0:
            stop -= 1
        is_point = stop > start and text[stop - 1] == _P
        is_south = stop > start and text[start] == _MINUS
        start += is_south
        stop -= is_point
        order = stop - start - 1
        if not 0 <= order <= 29 or (is_point and order != 29):
            return i
        base = np.int64(text[start]) - _ONE
        if not 0 <= base < 6:
            return i
        rank = U(0)
        for at in range(start + 1, stop):
            digit = np.int64(text[at]) - _ONE
            if not 0 <= digit < 4:
                return i
            rank = rank << U(2) | U(digit)
        words[i] = _pack(U(base + 6 * is_south), rank, U(order), is_point)
    return -1


@kernel
def _shifted_latitude(angle: float, terms: tuple[float, ...]) -> float:
    """Add the sum of ``terms[i] * sin(2 (i + 1) angle)``, by Clenshaw's recurrence."""
    twice_cosine = 2.0 * math.cos(2.0 * angle)
    newer, older = 0.0, 0.0
    for i in range(len(terms) - 1, -1, -1):
        newer, older = terms[i] + twice_cosine * newer - older, newer
    return angle + newer * math.sin(2.0 * angle)


@kernel
def from_lonlat(lon: Floats, lat: Floats, order: int, authalic: bool, words: Words) -> int:
    """Fill ``words``, 0 where not finite; return the position of a latitude past 90, or -1."""
    depth = min(order, 29)
    side = 1 << depth
    for i in range(words.size):
        if abs(lat[i]) > 90.0 and math.isfinite(lat[i]):
            return i
        if not (math.isfinite(lon[i]) and math.isfinite(lat[i])):
            words[i] = 0
            continue
        angle = math.radians(lat[i])
        if authalic:
            angle = _shifted_latitude(angle, _TO_AUTHALIC)
        quarters = lon[i] % 360.0 / 90.0
        height = math.sin(angle)
        if abs(height) <= 2.0 / 3.0:
            rising = math.ceil(side * (quarters + 0.5 - 0.75 * height)) - 1
            falling = math.floor(side * (quarters + 0.5 + 0.75 * height))
            if rising >> depth == falling >> depth:
                base = 4 + (rising >> depth & 3)
            elif rising >> depth < falling >> depth:
                base = rising >> depth & 3
            else:
                base = 8 + (falling >> depth & 3)
            x, y = falling & side - 1, side - 1 - (rising & side - 1)
        else:
            base = min(math.floor(quarters), 3)
            across = quarters - base
            from_pole = max(side * _ROOT_SIX * math.sin(math.pi / 4 - abs(angle) / 2), 0.0)
            x = min(math.floor(across * from_pole), side - 1)
            y = min(math.floor((1.0 - across) * from_pole), side - 1)
            if height > 0:
                x, y = side - 1 - y, side - 1 - x
            else:
                base += 8
        rank = _spread_bits(U(y)) << U(1) | _spread_bits(U(x))
        words[i] = _pack(U(base), rank, U(depth), order == POINT)
    return -1


@kernel
def to_lonlat(
    words: Words, row: float, column: float, authalic: bool, lon: Floats, lat: Floats
) -> None:
    """Fill the position that lies the fractions ``row`` and ``column`` into each cell."""
    for i in range(words.size):
        if words[i] == U(0):
            lon[i] = lat[i] = np.nan
            continue
        rank, order = _unpack(words[i])
        side = float(U(1) << order)
        x, y = float(_even_bits(rank)) + column, float(_even_bits(rank >> U(1))) + row
        base = np.int64(words[i] >> U(60)) - 1
        belt = base >> 2
        north, east = (x + y) / side - belt, (x - y) / side
        if abs(north) <= 1.0:
            angle = math.asin(2.0 * north / 3.0)
        else:
            from_pole = 2.0 - abs(north)
            angle = math.copysign(math.pi / 2 - 2.0 * math.asin(from_pole / _ROOT_SIX), north)
            east = east / from_pole if from_pole > 0.0 else 0.0
        degrees = 45.0 * (2 * (base & 3) + (belt != 1) + east)
        lon[i] = degrees - 360.0 if degrees >= 180.0 else degrees
        lat[i] = math.degrees(_shifted_latitude(angle, _TO_GEODETIC) if authalic else angle)


@inline
def _flat_place(rank: Any, depth: int) -> Any:
    return _even_bits(rank >> U(1)) << U(depth) | _even_bits(rank)


@brief_kernel
def mark_block(
    bits: NDArray[np.uint8],
    first: int,
    depth: int,
    cells: Orders,
    square: NDArray[np.uint8],
    places: Orders,
) -> None:
    """Fill a block's mask: 2 for its ``cells``, else each cell's bit from ``first`` on.

    ``places`` is given where each of ``cells`` lies in the flattened mask.
    """
    mask, side = square.flat, U(1) << U(depth)
    if square.size < 16:  # in one cell or four, rank and place are the same
        for rank in range(square.size):
            mask[rank] = bits[first >> 3] >> (~(first + rank) & 7) & 1
    for row in range(side >> U(2)):  # two bytes are four rows of four cells
        across, top = U(0), row << U(2) << U(depth)
        start = U(first >> 3) + (_spread_bits(row) << U(2))
        for left in range(top, top + side, U(4)):
            for half in range(U(2)):
                eight, at = _TWO_ROWS[bits[start + across + half]], left + U(2) * half * side
                for column in range(U(4)):
                    mask[at + column] = np.uint8(eight >> U(8) * column)
                for column in range(U(4)):
                    mask[at + side + column] = np.uint8(eight >> U(32) + U(8) * column)
            across = (across | ~_ODD_BITS) + U(1) & _ODD_BITS  # counts in the odd bits alone
    for i in range(cells.size):
        places[i] = _flat_place(U(cells[i] & square.size - 1), depth)
    for place in places:
        mask[U(place)] = 2
