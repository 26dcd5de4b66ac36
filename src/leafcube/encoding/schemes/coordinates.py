"""Coordinates: 16 bits per axis, with the steps laid on the data's grid where it has one."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube._checks import finite, positive
from leafcube.encoding.blocks import Array
from leafcube.encoding.schemes.lut import distinct_rows
from leafcube.encoding.schemes.quantizers import LinearPerChannel
from leafcube.encoding.schemes.scheme import cast_error
from leafcube.encoding.statistics import Doubles, Ranges

COORDINATE_LEVELS = 65535.0
"""The steps between the lowest and the highest code of a coordinate."""

WIDEST_EXTENT = 65536.0
COARSE_EXTENT = 4096.0
_GLANCE = 2048
_FLOAT32 = np.dtype(np.float32)


def _replayed(values: Doubles, low: float, step: float, levels: float) -> Doubles:
    """Return the values after a round trip through ``levels`` steps from ``low``."""
    high = low + step * levels
    span = high - low
    return low + np.rint((np.clip(values, low, high) - low) / span * levels) / levels * span


def _grid(column: Array, low: float, extent: float, levels: float) -> tuple[float, Doubles] | None:
    """Return the step of the column's grid and its distinct values, if it lies on one."""
    with np.errstate(all="ignore"):
        # More values only narrow the smallest gap, so a glance rules out most columns.
        gaps = np.diff(np.sort(column[:_GLANCE].astype(np.float64)))
        if extent / gaps.min(where=gaps > 0, initial=np.inf) > levels:
            return None
        rows = distinct_rows(column, 1, int(levels) + 1)
        if rows is None or len(rows) < 2:
            return None
        values = rows[:, 0]
        gap = np.diff(values).min()
        rungs = np.rint((values - low) / gap)
        climbs = rungs[0] == 0 and (np.diff(rungs) > 0).all() and rungs[-1] <= levels
        if not climbs or extent / gap > levels:
            return None
        step = float(f"{np.dot(rungs, values - low) / np.dot(rungs, rungs):.12g}")
        restored = _replayed(values, low, step, levels)
        if np.array_equal(restored.astype(np.float32), values.astype(np.float32)):
            return step, values
    return None


def gridded_axis_step(
    col: ArrayLike, lo: float, extent: float, levels: float
) -> tuple[float, int] | None:
    """Return the step and the number of distinct values of a column that lies on a grid.

    ``lo`` is the column's minimum and ``extent`` its maximum less that. The grid's step is the
    smallest gap between values; it may have holes, and at most ``levels`` steps. The result is
    None unless quantizing in such steps gives every value back, to float32.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.encoding.gridded_axis_step([0, 1, 2, 7, 8, 9], 0, 9, lc.encoding.COORDINATE_LEVELS)
    (1.0, 6)
    """
    column = np.asarray(col).reshape(-1)
    if column.dtype.kind not in "biuf":
        raise TypeError(f"col must hold real numbers, got {column.dtype}")
    grid = _grid(column, finite("lo", lo), finite("extent", extent), positive("levels", levels))
    return None if grid is None else (grid[0], grid[1].size)


def _decoded_dtype(dtype: np.dtype[Any], ranges: Ranges) -> np.dtype[Any]:
    """Return float32, unless rounding to it would lose more than quantizing does."""
    if np.can_cast(dtype, _FLOAT32) or (dtype.kind != "f" and ranges.magnitude <= 2**24):
        return _FLOAT32
    extents = ranges.extents
    half_steps = np.where(extents > 0, extents, extents.max()) / (2 * COORDINATE_LEVELS)
    fine_enough = (cast_error(ranges.magnitudes, _FLOAT32) <= half_steps).all()
    return _FLOAT32 if fine_enough else np.dtype(np.float64)


def fit_coordinates(data: Array, ranges: Ranges) -> tuple[LinearPerChannel, NDArray[np.bool_]]:
    """Return the quantizer for ``data``, and which of its columns are constant or on a grid."""
    scheme = LinearPerChannel.fit(ranges, 16, _decoded_dtype(data.dtype, ranges))
    high, on_grid = ranges.high.copy(), ranges.extents == 0
    for column in np.flatnonzero(~on_grid) if data.ndim == 2 else ():
        low, extent = ranges.low[column], ranges.extents[column]
        if (grid := _grid(data[:, column], low, extent, COORDINATE_LEVELS)) is None:
            continue
        step, values = grid
        # Far from the origin, agreeing as float32 is too weak a test for float64 results.
        moved = abs(_replayed(values, low, step, COORDINATE_LEVELS) - values).max()
        if scheme.dtype == _FLOAT32 or moved <= scheme.slip[column]:
            high[column], on_grid[column] = low + step * COORDINATE_LEVELS, True
    return replace(scheme, high=high), on_grid
