"""Sets of cells of one order, as sorted, disjoint, half-open ranges of NESTED index."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import morton
from leafcube.kernels import morton as kernels

Indices = NDArray[np.int64]
Ranges = NDArray[np.int64]
"""Shape (n, 2): each row is (start, stop)."""
NOTHING: Ranges = np.empty((0, 2), np.int64)

_NARROWEST = 0.6
"""No cell is narrower than this share of `cell_size`, in any direction."""
_MOST_RINGS = 4
_EARTH_AREA = 4 * math.pi * 6_371_007.181**2
"""Of the WGS84 ellipsoid, in square metres."""


def merged(starts: Indices, stops: Indices) -> Ranges:
    """Return the union of non-empty ranges, which may come in any order, touch and overlap."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    begins = np.ones(starts.size, bool)
    begins[1:] = starts[1:] > reach[:-1]
    return np.stack([starts[begins], reach[np.roll(begins, -1)]], axis=1)


def size(ranges: Ranges) -> int:
    """Return the number of cells."""
    return int((ranges[:, 1] - ranges[:, 0]).sum())


def expanded(ranges: Ranges) -> Indices:
    """Return every index, ascending."""
    lengths = ranges[:, 1] - ranges[:, 0]
    shifts = np.repeat(ranges[:, 1] - np.cumsum(lengths), lengths)
    return np.asarray(shifts + np.arange(shifts.size))


def batches(ranges: Ranges, most: int) -> Iterator[Indices]:
    """Yield every index, ascending, in arrays of at most ``most``."""
    ends = np.cumsum(ranges[:, 1] - ranges[:, 0])
    total = size(ranges)
    for start in range(0, total, most):
        positions = np.arange(start, min(start + most, total))
        rows = np.searchsorted(ends, positions, "right")
        yield ranges[rows, 1] - ends[rows] + positions


def overlaps(ranges: Ranges, starts: Indices, stops: Indices) -> NDArray[np.bool_]:
    """Return whether each range ``starts[i]:stops[i]`` shares a cell with the set."""
    passed = np.searchsorted(ranges[:, 1], starts, "right")
    return np.asarray(passed < np.searchsorted(ranges[:, 0], stops))


def intersection(first: Ranges, second: Ranges) -> Ranges:
    """Return the cells that are in both sets."""
    lows = np.searchsorted(second[:, 1], first[:, 0], "right")
    highs = np.searchsorted(second[:, 0], first[:, 1])
    left = np.repeat(first, highs - lows, axis=0)
    right = second[expanded(np.stack([lows, highs], axis=1))]
    starts, stops = np.maximum(left[:, 0], right[:, 0]), np.minimum(left[:, 1], right[:, 1])
    return np.stack([starts, stops], axis=1)


def coarsened(ranges: Ranges, levels: int) -> Ranges:
    """Return the ancestors ``levels`` orders up that hold any of the cells."""
    return merged(ranges[:, 0] >> 2 * levels, (ranges[:, 1] - 1 >> 2 * levels) + 1)


def depth_of(cells: int) -> int | None:
    """Return d if ``cells`` is 4**d."""
    depth = cells.bit_length() // 2
    return depth if cells == 4**depth else None


def in_units(cells: Ranges, size: int) -> Ranges:
    """Return the runs of ``size`` cells, by number, that hold any of ``cells``."""
    return merged(cells[:, 0] // size, (cells[:, 1] - 1) // size + 1)


def cell_size(order: int) -> float:
    """Return the side, in metres, of a square with the area of a cell of ``order``."""
    return math.sqrt(_EARTH_AREA / 12) / 2.0**order


def set_bits(bitmap: NDArray[np.uint8]) -> Ranges:
    """Return the runs of set bits in a bitmap, the most significant bit of each byte first."""
    flips = np.asarray(bitmap ^ bitmap >> 1, np.uint8)
    flips[1:] ^= bitmap[:-1] << 7
    busy = np.flatnonzero(flips)
    bits = np.flatnonzero(np.unpackbits(flips[busy]).view(bool))
    edges = busy[bits >> 3] * 8 + (bits & 7)
    return np.append(edges, np.full(edges.size % 2, 8 * bitmap.size)).reshape(-1, 2)


def at_order(cells: Ranges, own: int, order: int) -> Ranges:
    return coarsened(cells, own - order) if own >= order else cells << 2 * (order - own)


def compacted(cells: Ranges, order: int) -> NDArray[np.uint64]:
    """Return the fewest words that cover exactly ``cells``."""
    cells, words = merged(*cells.T), []
    for level in range(order, 0, -1):
        starts, stops = cells.T
        inner_starts = np.minimum(starts + 3 & ~3, stops)
        inner_stops = np.maximum(stops & ~3, inner_starts)
        ends = np.stack([starts, inner_starts, inner_stops, stops], axis=1).reshape(-1, 2)
        words.append(morton.from_nested(expanded(ends), level))
        cells = np.stack([inner_starts, inner_stops], axis=1)[inner_starts < inner_stops] >> 2
    return np.sort(np.concatenate([*words, morton.from_nested(expanded(cells), 0)]))


@functools.lru_cache(4096)
def word_and_id(cell: int, order: int) -> tuple[int, str]:
    """Return one cell's word and decimal id."""
    word = int(morton.from_nested(cell, order))
    return word, str(morton.to_decimal(word))


def of_words(words: ArrayLike, order: int) -> Ranges:
    """Return the cells of ``order`` that lie in, or around, some words of any orders."""
    indices, orders = morton.to_nested(
        morton.ancestor(np.ravel(np.asarray(words, np.uint64)), order)
    )
    cells, shifts = indices.astype(np.int64), 2 * (order - orders)
    return merged(cells << shifts, cells + 1 << shifts)


def _across_x(base: Indices, x: Indices, y: Indices, side: int) -> tuple[Indices, Indices, Indices]:
    """Carry positions that are past a north-east or south-west edge into the next base cell."""
    (belt, turn), east, west = np.divmod(base, 4), x >= side, x < 0
    round_north, round_south = east & (belt == 0), west & (belt == 2)
    turn = turn + (east & (belt != 1)) - (west & (belt != 0))
    base = 4 * np.clip(belt - east + west, 0, 2) + turn % 4
    turned = round_north | round_south
    along = np.where(round_north, 2 * side - 1 - x, np.where(round_south, -1 - x, y))
    return base, np.where(turned, y, x - side * east + side * west), along


def _across_y(base: Indices, x: Indices, y: Indices, side: int) -> tuple[Indices, Indices, Indices]:
    """The same for the other two edges, which a mirror in the prime meridian makes of these."""

    def mirrored(base: Indices) -> Indices:
        return np.asarray(base // 4 * 4 + (-base - (base // 4 != 1)) % 4)

    base, y, x = _across_x(mirrored(base), y, x, side)
    return mirrored(base), x, y


def dilated(cells: Ranges, order: int, metres: float) -> Ranges:
    """Return ``cells``, all whose centre is within ``metres`` of one of theirs, and a few more."""
    coarse = order
    while coarse and _MOST_RINGS * _NARROWEST * cell_size(coarse) < metres:
        coarse -= 1
    rings, side = math.ceil(metres / (_NARROWEST * cell_size(coarse))), 2**coarse
    bases, ranks = np.divmod(expanded(coarsened(cells, order - coarse)), side * side)
    rows, columns = (np.asarray(a, np.int64) for a in morton.rank_to_rowcol(ranks, coarse))
    steps, width = np.arange(-rings, rings + 1), side + 2 * rings
    places = (bases * width + rows + rings) * width + columns + rings
    for stride in (1, width):
        places = np.sort(places[:, None] + stride * steps, axis=None)
        places = places[np.diff(places, prepend=-1) > 0]
    base, y, x = places // width**2, places // width % width - rings, places % width - rings
    found = [np.empty(0, np.int64)]
    while base.size:
        inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < side)
        ranks = np.asarray(morton.rowcol_to_rank(y[inside], x[inside], coarse), np.int64)
        found.append(base[inside] * side * side + ranks)
        if inside.all():
            break
        # Where three base cells meet, the two ways round a corner end in different ones.
        moved = [
            across(base[past], x[past], y[past], side)
            for across, past in ((_across_x, x // side != 0), (_across_y, y // side != 0))
        ]
        base, x, y = (np.concatenate(axis) for axis in zip(*moved, strict=True))
    nodes = np.concatenate(found)
    return merged(nodes, nodes + 1) << 2 * (order - coarse)


def id_and_centre(cell: int, order: int, latitude: str) -> tuple[str, float, float]:
    """Return the decimal id, lon and lat of a cell that is known to exist.

    The checks of `morton`'s functions would take ten times as long as the work.
    """
    word = np.frombuffer(np.uint64(kernels.word_at(cell, order)).tobytes(), np.uint64)
    text, lon, lat = np.zeros((1, 32), np.uint32), np.empty(1), np.empty(1)
    kernels.to_decimal(word, text)
    kernels.to_lonlat(word, 0.5, 0.5, latitude != "geodetic-spherical", lon, lat)
    return text.view("U32").item(), lon.item(), lat.item()
