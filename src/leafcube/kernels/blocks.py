"""A whole block in one call, from its chunk's stored bytes to its tensor and its mask.

Clearing a tensor empties the core's cache, so Python is slow between two kernels, and each
return to it may wait for the GIL.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, rolled_kernel
from leafcube.kernels.morton import mark_block
from leafcube.kernels.raster import cdf_differences, histogram
from leafcube.kernels.tdigest import total_weight, unframe
from leafcube.kernels.tiles import unzstd

Bytes = NDArray[np.uint8]
Arrays = tuple[NDArray[Any], ...]


@inline
def fit_window(
    low: float, high: float, bins: int, z0: float, dz: float, widens: bool
) -> tuple[float, float, float, bool]:
    """Return z0, dz, how far up the heights reach, and whether they fit. Python calls it too.

    A ``z0`` of NaN is chosen here, and the reach is then measured from it.
    """
    base, reach = z0, high
    if math.isnan(z0):
        z0 = float(np.floor(low)) + 0.0  # never -0.0
        base, reach = 0.0, float(np.ceil(high)) - z0
    while widens and reach > base + bins * dz:
        dz *= 2
    return z0, dz, reach, low >= z0 and reach <= base + bins * dz


@rolled_kernel
def fill_block(
    chunk: Bytes,
    source: tuple[int, int, int, int],
    held: tuple[int, float, float],
    rule: tuple[float, float, float, float, bool, float],
    bits: Bytes,
    first_bit: int,
    depth: int,
    mask: Bytes,
    tensor: NDArray[Any],
    unclean: Bytes,
    room: Arrays,
    cdf_room: Arrays | None,
    places: NDArray[np.int32] | None,
) -> tuple[float, float, float]:
    """Return a block's z0, dz and the weight outside its window; all NaN if anything is amiss.

    ``source`` is zstd's function and context, and the number of cells in ``chunk`` and its first.
    If ``chunk`` is empty, the digests are already unpacked: ``held`` is their number and bounds.
    ``rule`` is the two quantiles, the last three arguments of `fit_window`, and a bin's limit.
    ``room`` is for the frame, each digest's row, its clipped weight, and for `unframe`.
    ``cdf_room`` is for `cdf_differences` and ``places`` for `histogram`. One is None, and that
    binning is not compiled.
    """
    bottom, top, z0, dz, widens, limit = rule
    words, rows, clipped, unpacked = room[0], room[1], room[2], room[3:]
    cells, offsets, totals, means, weights, running, stack = unpacked
    count, low, high = held
    faulty = math.nan, math.nan, math.nan
    for i in range(unclean.size):  # first, or it would push the digests out of the cache
        unclean[i] = 0
    if chunk.size:
        nbytes = unzstd(source[0], source[1], chunk, words)
        if nbytes <= 0 or nbytes & 3:
            return faulty
        frame = words[: nbytes >> 2]
        count, low, high = unframe(frame, source[2], source[3], count, bottom, top, *unpacked)
    if count < 0 or not (math.isfinite(low) and math.isfinite(high)):
        return faulty
    z0, dz, _, fits = fit_window(low, high, tensor.shape[2], z0, dz, widens)
    if not fits:
        return faulty
    rows, clipped, bad = rows[:count], clipped[:count], 0
    mark_block(bits, first_bit, depth, cells[:count], mask, rows)
    out = tensor.reshape((mask.size, tensor.shape[2]))
    offsets, totals, unclean = offsets[: count + 1], totals[:count], unclean[:0]
    if cdf_room is not None:
        bad = cdf_differences(
            offsets, means, weights, running, totals, z0, dz, limit, rows, out, unclean, clipped,
            *cdf_room,
        )  # fmt: skip
    if places is not None:
        bad = histogram(offsets, means, weights, z0, dz, limit, rows, out, unclean, clipped, places)
    return faulty if bad >= 0 else (z0, dz, total_weight(clipped, running, stack))
