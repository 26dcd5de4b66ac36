"""Cells onto pixels.

A cell overlaps a few pixels. Its *links* are ``offsets[c]:offsets[c + 1]`` of two arrays: the flat
pixel, or -1 outside the tile, and how many of the cell's sample points hit it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Box = tuple[int, int, int, int]

RECENT = 64
"""The side of the scratch table in which `link` remembers the pixels of the current cell."""


@kernel
def unfold(bases: Counts, rows: Counts, columns: Counts, side: int, layout: Counts) -> None:
    """Move each (row, column) from its base cell to the unfolded plane, in place.

    Row ``b`` of ``layout`` is the row and column of base cell ``b``, and its quarter turns.
    """
    for i in range(bases.size):
        row, column = rows[i], columns[i]
        for _ in range(layout[bases[i], 2]):
            row, column = column, side - 1 - row
        rows[i], columns[i] = row + layout[bases[i], 0] * side, column + layout[bases[i], 1] * side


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
def _in_one_pixel(corners: Floats, c: int) -> bool:
    four = corners[0, c], corners[1, c], corners[2, c], corners[3, c]
    return bool(math.floor(min(four)) == math.floor(max(four)))


@inline
def _pixel_at(corners: Floats, c: int, up: float, along: float) -> int:
    near = corners[0, c] + along * (corners[1, c] - corners[0, c])
    far = corners[2, c] + along * (corners[3, c] - corners[2, c])
    return math.floor(float(near + up * (far - near)))


@kernel
def link(
    corners: Floats,
    samples: Floats,
    bounds: Box,
    tile: Box,
    offsets: Counts,
    pixels: Counts,
    hits: Counts,
    recent: Counts,
    keys: Counts,
) -> None:
    """Find the pixels that ``samples`` (m, 2), fractions of a cell's sides, hit in each cell.

    ``corners`` is (2, 4, cells): the row and column of the south, east, west and north corners.
    A sample never leaves ``bounds``. Boxes are (top, left, bottom, right). ``pixels`` and
    ``hits`` have room for m links a cell, ``keys`` for m, and ``recent`` starts zeroed.
    """
    count = offsets[0] = 0
    y, x = corners[0], corners[1]
    for c in range(offsets.size - 1):
        first = count
        whole = _in_one_pixel(y, c) and _in_one_pixel(x, c)
        for s in range(1 if whole else samples.shape[0]):
            up, along = samples[s, 0], samples[s, 1]
            row = min(max(_pixel_at(y, c, up, along), bounds[0]), bounds[2] - 1)
            column = min(max(_pixel_at(x, c, up, along), bounds[1]), bounds[3] - 1)
            key = (row - bounds[0]) * (bounds[3] - bounds[1]) + column - bounds[1]
            known = recent[row & RECENT - 1, column & RECENT - 1]
            if known >= count - first or keys[known] != key:
                known = recent[row & RECENT - 1, column & RECENT - 1] = count - first
                inside = tile[0] <= row < tile[2] and tile[1] <= column < tile[3]
                pixel = (row - tile[0]) * (tile[3] - tile[1]) + column - tile[1]
                keys[known], pixels[count], hits[count] = key, pixel if inside else -1, 0
                count += 1
            hits[first + known] += samples.shape[0] if whole else 1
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
def average(
    offsets: Counts, pixels: Counts, hits: Counts, values: Floats, out: Floats, seen: Counts
) -> None:
    """Fold (k, cells) ``values`` into the running means ``out`` (k, pixels), skipping NaN cells.

    ``seen`` counts the hits that each pixel has had.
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
            for k in range(values.shape[0]):
                # In this form rounding cannot reverse the order of two rows.
                earlier = out[k, pixel] if before else 0.0
                out[k, pixel] = earlier * (1.0 - part) + values[k, c] * part
