"""Cells onto pixels.

A cell overlaps a few pixels. Its *links* are ``offsets[c]:offsets[c + 1]`` of two arrays: the flat
pixel, or -1 outside the tile, and how many of the cell's sample points hit it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import brief_kernel, inline, kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Box = tuple[int, int, int, int]

SUM, LEAST, GREATEST = 0, 1, 2
RECENT = 64
"""The side of the scratch table in which `link` remembers the pixels of the current cell."""


@inline
def _even_bits(value: int) -> int:
    a = value & 0x5555555555555555
    b = (a | a >> 1) & 0x3333333333333333
    c = (b | b >> 2) & 0x0F0F0F0F0F0F0F0F
    d = (c | c >> 4) & 0x00FF00FF00FF00FF
    e = (d | d >> 8) & 0x0000FFFF0000FFFF
    return (e | e >> 16) & 0xFFFFFFFF


@kernel
def _unfolded(cell: int, order: int, layout: Counts) -> tuple[int, int]:
    base, side = cell >> 2 * order, 1 << order
    rank = cell - (base << 2 * order)
    row, column = _even_bits(rank >> 1), _even_bits(rank)
    for _ in range(layout[base, 2]):
        row, column = column, side - 1 - row
    return row + layout[base, 0] * side, column + layout[base, 1] * side


@kernel
def unfold(cells: Counts, order: int, layout: Counts, rows: Counts, columns: Counts) -> None:
    """Fill the row and column of each NESTED cell in the unfolded plane.

    Row ``b`` of ``layout`` is the row and column of base cell ``b``, and its quarter turns.
    """
    for i in range(cells.size):
        rows[i], columns[i] = _unfolded(cells[i], order, layout)


@brief_kernel
def place(cells: Counts, order: int, layout: Counts, tile: Box, pixels: Counts) -> int:
    """Fill each cell's flat pixel in a tile of the unfolded plane, or -1; count those outside."""
    outside = 0
    for i in range(cells.size):
        row, column = _unfolded(cells[i], order, layout)
        pixels[i] = _flat(row, column, tile, tile[3] - tile[1])
        outside += pixels[i] < 0
    return outside


@brief_kernel
def enclose(edges: Counts, order: int, layout: Counts) -> Box:
    """Return the box of the unfolded plane around some ranges, given as start, stop, start..."""
    top = left = 2**62
    bottom = right = -(2**62)
    for i in range(0, edges.size, 2):
        cell, stop = edges[i], edges[i + 1]
        while cell < stop:
            depth = 0  # of the largest square that starts here
            while (
                depth < order
                and not cell & (4 << 2 * depth) - 1
                and cell + (4 << 2 * depth) <= stop
            ):
                depth += 1
            row, column = _unfolded(cell >> 2 * depth, order - depth, layout)
            top, bottom = min(top, row << depth), max(bottom, row + 1 << depth)
            left, right = min(left, column << depth), max(right, column + 1 << depth)
            cell += 1 << 2 * depth
    return top, left, bottom, right


@kernel
def centres(
    base: int, side: int, top: int, left: int, by_ring: Floats, lon: Floats, lat: Floats
) -> None:
    """Fill the positions of the rectangle of a base cell that starts at (``top``, ``left``).

    ``by_ring`` holds the latitude of each diagonal, which leaves no trigonometry per cell.
    """
    belt = base >> 2
    meridian = 2 * (base & 3) + (belt != 1)
    for i in range(lon.shape[0]):
        for j in range(lon.shape[1]):
            north = (top + i + left + j + 1) / side - belt
            east = (left + j - top - i) / side / min(2.0 - abs(north), 1.0)
            degrees = 45.0 * (meridian + east)
            lon[i, j] = degrees - 360.0 if degrees >= 180.0 else degrees
            lat[i, j] = by_ring[i + j]


@inline
def _span(corners: Floats, c: int) -> tuple[float, float]:
    four = corners[0, c], corners[1, c], corners[2, c], corners[3, c]
    return min(four), max(four)


@inline
def _bilinear(a: float, b: float, c: float, d: float, up: float, along: float) -> float:
    near, far = a + along * (b - a), c + along * (d - c)
    return near + up * (far - near)


@inline
def _is_close(place: float, margin: float) -> bool:
    return bool(abs(place - np.rint(place)) < margin)


@inline
def _counter(row: float, column: float) -> int:
    """Return the first bit of the counter for one of three by three pixels."""
    return int(np.int32(min(21.0 * row + 7.0 * column, 56.0))) & 63


@kernel
def _flat(row: int, column: int, tile: Box, width: int) -> int:
    inside = (tile[0] <= row) & (row < tile[2]) & (tile[1] <= column) & (column < tile[3])
    return (row - tile[0]) * width + column - tile[1] if inside else -1


@kernel
def link(
    corners: Floats,
    samples: Floats,
    margin: float,
    bounds: Box,
    tile: Box,
    offsets: Counts,
    pixels: Counts,
    hits: Counts,
    close: NDArray[np.bool_],
    places: Floats,
    recent: Counts,
    keys: Counts,
) -> None:
    """Find the pixels that ``samples`` (2, m), fractions of a cell's sides, hit in each cell.

    ``corners`` is (2, 4, cells): the row and column of the south, east, west and north corners.
    ``close`` marks the cells whose links might change if they moved by ``margin``.
    A sample never leaves ``bounds``. Boxes are (top, left, bottom, right). ``pixels`` and
    ``hits`` have room for m links a cell, ``keys`` for m, ``places`` is like ``samples``, and
    ``recent`` starts zeroed. A cell's links come in the order in which they are first hit.
    """
    count = offsets[0] = 0
    y, x, ups, alongs = corners[0], corners[1], samples[0], samples[1]
    rows, columns, width = places[0], places[1], tile[3] - tile[1]
    for c in range(offsets.size - 1):
        first = count
        (north, south), (west, east) = _span(y, c), _span(x, c)
        top, left = math.floor(north - margin), math.floor(west - margin)
        bottom, right = math.floor(south + margin), math.floor(east + margin)
        taken = 1 if top == bottom and left == right else ups.size
        y0, y1, y2, y3 = y[0, c], y[1, c], y[2, c], y[3, c]
        x0, x1, x2, x3 = x[0, c], x[1, c], x[2, c], x[3, c]
        # Nine counters of seven bits in one word, so that this loop becomes vector instructions.
        tally = doubts = 0
        for s in range(taken):
            down = _bilinear(y0, y1, y2, y3, ups[s], alongs[s])
            across = _bilinear(x0, x1, x2, x3, ups[s], alongs[s])
            doubts += _is_close(down, margin) | _is_close(across, margin)
            rows[s], columns[s] = np.floor(down) - top, np.floor(across) - left
            tally += 1 << _counter(rows[s], columns[s])
        close[c] = doubts > 0
        is_small = bottom - top < 3 and right - left < 3 and 1 < taken < 128
        is_inner = (
            bounds[0] <= top and bounds[1] <= left and bottom < bounds[2] and right < bounds[3]
        )
        if is_small and is_inner:
            for s in range(taken):
                shift = _counter(rows[s], columns[s])
                found = tally >> shift & 127
                if found:
                    pixels[count] = _flat(top + int(rows[s]), left + int(columns[s]), tile, width)
                    hits[count] = found
                    count += 1
                    tally -= found << shift
                    if not tally:
                        break
        else:
            for s in range(taken):
                row = min(max(top + int(rows[s]), bounds[0]), bounds[2] - 1)
                column = min(max(left + int(columns[s]), bounds[1]), bounds[3] - 1)
                key = (row - bounds[0]) * (bounds[3] - bounds[1]) + column - bounds[1]
                known = recent[row & RECENT - 1, column & RECENT - 1]
                if known >= count - first or keys[known] != key:
                    known = recent[row & RECENT - 1, column & RECENT - 1] = count - first
                    keys[known], hits[count] = key, 0
                    pixels[count] = _flat(row, column, tile, width)
                    count += 1
                hits[first + known] += ups.size if taken == 1 else 1
        offsets[c + 1] = count


@kernel
def share(
    offsets: Counts, pixels: Counts, hits: Counts, samples: int, values: Any, out: Any
) -> None:
    """Add each cell's row of ``values`` to its pixels' rows of ``out``, in proportion to hits."""
    for c in range(offsets.size - 1):
        for at in range(offsets[c], offsets[c + 1]):
            if pixels[at] >= 0:
                source, target, part = values[c], out[pixels[at]], hits[at] / samples
                for i in range(source.size):
                    if source[i]:  # pages that stay zero are never taken
                        target[i] += source[i] * part


@kernel
def deal(
    offsets: Counts,
    pixels: Counts,
    hits: Counts,
    counts: NDArray[np.uint32],
    out: NDArray[np.uint32],
    seats: Counts,
) -> bool:
    """Like `share`, but deal the counts out one by one, so that they stay whole.

    ``seats`` has one entry for each sample, a power of two. Returns whether a sum overflowed.
    """
    total = seats.size
    stride = int(total * 0.618) | 1  # visits every seat, and spreads any run of turns evenly
    overflowed = False
    for c in range(offsets.size - 1):
        seat = 0
        for at in range(offsets[c], offsets[c + 1]):
            seats[seat : seat + hits[at]] = pixels[at]
            seat += hits[at]
        seat, source = 0, counts[c]
        for i in range(source.size):
            count = int(np.int64(source[i]))
            if not count:
                continue
            rounds, rest = count // total, count & total - 1
            for turn in range(min(count, total)):
                pixel = seats[seat + turn * stride & total - 1]
                if pixel >= 0:
                    held = np.int64(out[pixel, i]) + rounds + (turn < rest)
                    overflowed |= bool(held >= 2**32)
                    out[pixel, i] = held
            seat = seat + rest * stride & total - 1
    return overflowed


@kernel
def fold(
    offsets: Counts,
    pixels: Counts,
    hits: Counts,
    samples: int,
    method: int,
    values: Floats,
    out: Floats,
) -> None:
    """Fold (k, cells) ``values`` into ``out`` (k, pixels). NaN is no value, in either.

    A `SUM` is shared in proportion to hits; `LEAST` and `GREATEST` keep an extreme.
    """
    for k in range(values.shape[0]):
        for c in range(offsets.size - 1):
            value = values[k, c]
            if math.isnan(value):
                continue
            for at in range(offsets[c], offsets[c + 1]):
                if pixels[at] < 0:
                    continue
                held = out[k, pixels[at]]
                if method == SUM:
                    part = value * (hits[at] / samples)
                    if part or math.isnan(held):  # pages that stay zero are never taken
                        out[k, pixels[at]] = part if math.isnan(held) else held + part
                elif not (held <= value if method == LEAST else held >= value):
                    out[k, pixels[at]] = value


@kernel
def average(
    offsets: Counts,
    pixels: Counts,
    hits: Counts,
    values: Floats,
    out: Floats,
    seen: Counts,
    variances: Floats,
) -> None:
    """Fold (k, cells) ``values`` into the running means ``out`` (k, pixels), skipping NaN cells.

    ``seen`` counts the hits that each pixel has had. ``variances`` is like ``out``, or empty.
    """
    for c in range(offsets.size - 1):
        if math.isnan(values[0, c]):
            continue
        for at in range(offsets[c], offsets[c + 1]):
            pixel = pixels[at]
            if pixel < 0:
                continue
            before = seen[pixel]
            seen[pixel] += hits[at]
            part = hits[at] / seen[pixel]
            for k in range(variances.shape[0]):
                if before:
                    step = values[k, c] - out[k, pixel]
                    variances[k, pixel] = (1.0 - part) * (variances[k, pixel] + part * step * step)
                else:
                    variances[k, pixel] = 0.0
            for k in range(values.shape[0]):
                # In this form rounding cannot reverse the order of two rows.
                earlier = out[k, pixel] if before else 0.0
                out[k, pixel] = earlier * (1.0 - part) + values[k, c] * part
