"""Morton words, the uint64 names of HEALPix cells, and their other spellings.

A ``str`` is always a decimal id such as ``"-5112333"``, and an integer is always a packed word.
Scalars give Python scalars back, and arrays give arrays of the same shape.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import _checks, pool
from leafcube.kernels import as_input
from leafcube.kernels import morton as kernels

__all__ = [
    "ancestor",
    "as_words",
    "block_rank",
    "from_decimal",
    "from_lonlat",
    "from_nested",
    "rank_to_rowcol",
    "rowcol_to_rank",
    "to_decimal",
    "to_lonlat",
    "to_nested",
]

_MAX_ORDER = 29
_IS_AUTHALIC = {"authalic": True, "authalic-wgs84": True, "geodetic-spherical": False}
_WORTH_A_THREAD = 100_000


def _unsigned(name: str, values: Any, limit: int = 2**64) -> NDArray[np.uint64]:
    """Return integers in ``[0, limit)`` as uint64, never passing them through a float."""
    if type(values) is int and 0 <= values < limit:
        return np.array(values, np.uint64)
    if isinstance(values, list | tuple | range | int):
        array = np.asarray(values)
        if array.dtype.kind not in "iu":  # NumPy makes floats of mixed large and small integers
            loose = np.array(values, object)
            exact = [_checks.integer(name, value, 0, limit - 1) for value in loose.flat]
            return np.array(exact, np.uint64).reshape(loose.shape)
    else:
        array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers, got {array.dtype}")
    if array.size and array.dtype.kind == "i" and array.min() < 0:
        raise ValueError(f"{name} must not be negative, got {array.min()}")
    if array.size and limit < 2**64 and int(array.max()) >= limit:
        raise ValueError(f"{name} must be in 0..{limit - 1}, got {array.max()}")
    return array.astype(np.uint64, copy=False)


def _valid_words(words: Any, *, allow_fill: bool = False) -> NDArray[np.uint64]:
    array = _unsigned("words", words)
    flat = as_input(array, np.uint64)
    if (bad := kernels.first_invalid(flat, allow_fill)) >= 0:
        raise ValueError(
            f"{flat[bad]} is not a morton word; a decimal id must be given as a string"
        )
    return array


def _shaped(flat: NDArray[Any], shape: tuple[int, ...]) -> Any:
    return flat.reshape(shape) if shape else flat.item()


def _in_parts(size: int, work: Callable[[slice], Any], threads: int | None) -> list[Any]:
    parts = [slice(*span) for span in pool.spans(size, _WORTH_A_THREAD, threads)]
    return pool.each(work, parts, threads=threads)


def _is_authalic(latitude: str) -> bool:
    return _IS_AUTHALIC[_checks.choice("latitude", latitude, _IS_AUTHALIC)]


def rank_to_rowcol(rank: ArrayLike, depth: int) -> tuple[Any, Any]:
    """Return the (row, col) of each rank in a block of ``2**depth`` cells a side.

    (0, 0) is the south corner; col grows to the north-east and row to the north-west. Arrays
    come back as uint64. A depth outside 0..29 or a rank outside the block is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.rank_to_rowcol(6, 2)
    (1, 2)
    """
    ranks = _unsigned("rank", rank, 4 ** _checks.integer("depth", depth, 0, _MAX_ORDER))
    rows, columns = np.empty(ranks.size, np.uint64), np.empty(ranks.size, np.uint64)
    kernels.deinterleave(as_input(ranks, np.uint64), rows, columns)
    return _shaped(rows, ranks.shape), _shaped(columns, ranks.shape)


def rowcol_to_rank(row: ArrayLike, col: ArrayLike, depth: int) -> Any:
    """Invert `rank_to_rowcol`. ``row`` and ``col`` broadcast, and must lie in the block.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.rowcol_to_rank(1, 2, 2)
    6
    """
    side = 2 ** _checks.integer("depth", depth, 0, _MAX_ORDER)
    rows, columns = np.broadcast_arrays(_unsigned("row", row, side), _unsigned("col", col, side))
    ranks = np.empty(rows.size, np.uint64)
    kernels.interleave(as_input(rows, np.uint64), as_input(columns, np.uint64), ranks)
    return _shaped(ranks, rows.shape)


def block_rank(
    words: ArrayLike, block_order: int, *, threads: int | None = None
) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    """Return each word's rank within its ancestor at ``block_order``, and the word's own order.

    Both are shaped like ``words``, which may mix orders, areas and points. A negative
    ``block_order``, the fill word 0 and a word coarser than the block are each a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.block_rank([0x4A356BFA1D5E91B4], 27)
    (array([4], dtype=uint64), array([29]))
    """
    block_order = _checks.integer("block_order", block_order, 0)
    array = _unsigned("words", words)
    flat = as_input(array, np.uint64)
    ranks, orders = np.empty(flat.size, np.uint64), np.empty(flat.size, np.int64)

    def decode(part: slice) -> int:
        coarsest = min(block_order, _MAX_ORDER + 1)
        return kernels.block_rank(flat[part], coarsest, ranks[part], orders[part])

    if any(_in_parts(flat.size, decode, threads)):
        if not flat.all():
            raise ValueError(f"the word at {flat.argmin()} is 0, the fill value, and has no rank")
        raise ValueError(
            f"block_order {block_order} is finer than the word at {orders.argmin()}, "
            f"of order {orders.min()}"
        )
    return ranks.reshape(array.shape), orders.reshape(array.shape)


def from_lonlat(
    lon: ArrayLike,
    lat: ArrayLike,
    order: int | None = None,
    *,
    latitude: str = "authalic",
    threads: int | None = None,
) -> Any:
    """Return the word of the cell at ``order`` (0..29) that holds each position.

    ``lon`` and ``lat`` are WGS84 degrees, and broadcast. Without ``order`` the words are points.
    A position that is not finite gives 0, and a latitude beyond 90 is a ``ValueError``.
    ``latitude`` is the grid's convention, ``"authalic"`` or ``"geodetic-spherical"``; the two
    differ by up to 14 km.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.morton.to_decimal(lc.morton.from_lonlat(-76.56, 38.8901, 9))
    '4331422233'
    """
    depth = kernels.POINT if order is None else _checks.integer("order", order, 0, _MAX_ORDER)
    authalic = _is_authalic(latitude)
    lons, lats = np.broadcast_arrays(np.asarray(lon, np.float64), np.asarray(lat, np.float64))
    east, north = as_input(lons, np.float64), as_input(lats, np.float64)
    words = np.empty(east.size, np.uint64)

    def assign(part: slice) -> None:
        if (bad := kernels.from_lonlat(east[part], north[part], depth, authalic, words[part])) >= 0:
            raise ValueError(
                f"latitude {north[part][bad]} at {part.start + bad} is beyond 90 degrees; "
                "longitude comes first"
            )

    _in_parts(words.size, assign, threads)
    return _shaped(words, lons.shape)


def to_lonlat(
    words: ArrayLike,
    *,
    latitude: str = "authalic",
    offset: tuple[float, float] = (0.5, 0.5),
    threads: int | None = None,
) -> tuple[Any, Any]:
    """Return each cell's centre as WGS84 (lon, lat) in degrees, with lon in [-180, 180).

    ``offset`` picks another place in the cell, as fractions of its (row, col) sides: (0, 0) is
    the south corner, (0, 1) the east, (1, 1) the north and (1, 0) the west. The fill word 0
    gives NaN, and any other invalid word is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lon, lat = lc.morton.to_lonlat(lc.morton.from_decimal("4331422233"))
    >>> round(lon, 3), round(lat, 3)
    (-76.553, 38.807)
    """
    authalic = _is_authalic(latitude)
    row, column = (_checks.finite("offset", fraction) for fraction in offset)
    if not (0 <= row <= 1 and 0 <= column <= 1):
        raise ValueError(f"offset must be two fractions in 0..1, got {offset!r}")
    array = _valid_words(words, allow_fill=True)
    flat = as_input(array, np.uint64)
    lon, lat = np.empty(flat.size), np.empty(flat.size)

    def locate(part: slice) -> None:
        kernels.to_lonlat(flat[part], row, column, authalic, lon[part], lat[part])

    _in_parts(flat.size, locate, threads)
    return _shaped(lon, array.shape), _shaped(lat, array.shape)


def to_decimal(words: ArrayLike) -> Any:
    """Return each word's decimal id. An invalid word, 0 included, is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.morton.to_decimal(0xB06A000000000006)
    '-5112333'
    """
    array = _valid_words(words)
    text = np.zeros((array.size, 32), np.uint32)
    kernels.to_decimal(as_input(array, np.uint64), text)
    return _shaped(text.view("U32"), array.shape)


def from_decimal(ids: ArrayLike) -> Any:
    """Return the word of each decimal id. A malformed id is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> hex(lc.morton.from_decimal("43314"))
    '0x4a30000000000004'
    """
    array = np.asarray(ids)
    if array.dtype.kind != "U":
        if not all(isinstance(text, str) for text in array.flat):
            raise TypeError(f"decimal ids must be strings, got {array.dtype}")
        array = np.array(array.tolist(), str)
    flat = as_input(array, array.dtype.newbyteorder("="))
    words = np.empty(flat.size, np.uint64)
    if (bad := kernels.from_decimal(flat.view(np.uint32), flat.itemsize // 4, words)) >= 0:
        raise ValueError(
            f"{str(flat[bad])!r} is not a decimal morton id: that is 1..6 or -1..-6, "
            "then up to 29 digits 1..4"
        )
    return _shaped(words, array.shape)


def as_words(cells: Any) -> Any:
    """Return checked words for decimal ids, words, or a list that mixes them.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.morton.as_words(["43314", 0x4A30000000000004])
    array([5345772757688778756, 5345772757688778756], dtype=uint64)
    """
    if isinstance(cells, list | tuple) and len({isinstance(cell, str) for cell in cells}) == 2:
        return np.array([as_words(cell) for cell in cells], np.uint64)
    if np.size(cells) and isinstance(np.ravel(cells)[0], str):
        return from_decimal(cells)
    words = _valid_words(cells)
    return _shaped(words, words.shape)


def to_nested(words: ArrayLike) -> tuple[Any, Any]:
    """Return each word's HEALPix NESTED index (uint64) and order (int64).

    A point counts as the order-29 cell around it. An invalid word is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.morton.to_nested(0x4A30000000000004)
    (931, 4)
    """
    array = _valid_words(words)
    indices, orders = np.empty(array.size, np.uint64), np.empty(array.size, np.int64)
    kernels.to_nested(as_input(array, np.uint64), indices, orders)
    return _shaped(indices, array.shape), _shaped(orders, array.shape)


def from_nested(index: ArrayLike, order: ArrayLike) -> Any:
    """Return the word of each HEALPix NESTED index at ``order`` (0..29); the two broadcast.

    An index of ``12 * 4**order`` or more is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.morton.to_decimal(lc.morton.from_nested(41066, 6))
    '-5112333'
    """
    indices, orders = np.broadcast_arrays(
        _unsigned("index", index), _unsigned("order", order, _MAX_ORDER + 1)
    )
    flat, depths = as_input(indices, np.uint64), as_input(orders, np.int64)
    words = np.empty(flat.size, np.uint64)
    if (bad := kernels.from_nested(flat, depths, words)) >= 0:
        raise ValueError(f"index {flat[bad]} is past the last cell of order {depths[bad]}")
    return _shaped(words, indices.shape)


def ancestor(words: ArrayLike, order: int) -> Any:
    """Return the cell at ``order`` that holds each word. A word no finer than that is kept.

    The fill word 0 stays 0, and any other invalid word is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.morton.to_decimal(lc.morton.ancestor(lc.morton.from_decimal("43314"), 2))
    '433'
    """
    order = _checks.integer("order", order, 0, _MAX_ORDER)
    array = _valid_words(words, allow_fill=True)
    coarser = np.empty(array.size, np.uint64)
    kernels.ancestors(as_input(array, np.uint64), order, coarser)
    return _shaped(coarser, array.shape)
