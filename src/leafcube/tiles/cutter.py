"""Tile after tile of one shape out of one buffer, with all that they share worked out once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import tiles as kernels
from leafcube.tiles import copy


class Cutter:
    """Cuts tiles of ``shape`` out of an array of real numbers, and converts them to ``dtype``."""

    def __init__(
        self,
        data: memoryview,
        stored: np.dtype[Any],
        view: tuple[int, tuple[int, ...], tuple[int, ...]],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        """``view`` is the array's offset, shape and strides in ``data``."""
        self._source, self._offset = np.frombuffer(data, np.uint8), view[0]
        self._source.setflags(write=False)
        # NumPy refuses an array that reaches outside its buffer, which the kernels would not.
        array: NDArray[Any] = np.ndarray(view[1], stored, data, view[0], view[2])
        self._shape, self._dtype = shape, dtype
        lasts = [whole - length for whole, length in zip(array.shape, shape, strict=True)]
        self._axes = list(zip(lasts, array.strides, strict=True))
        target_strides = np.empty(shape, dtype).strides
        self._plan = np.array([(0, 0, *shape, *array.strides, *target_strides)], np.int64)
        self._cast = None if array.dtype == dtype else copy._cast(array.dtype, dtype)

    def cut(self, origin: Sequence[Any] | NDArray[Any]) -> NDArray[Any] | None:
        """Return the tile at ``origin``, or None if it is not inside or a value does not fit."""
        if len(origin) != len(self._axes):
            return None
        offset = self._offset
        for start, (last, stride) in zip(origin, self._axes, strict=False):
            if type(start) is not int:
                if not isinstance(start, np.integer):
                    return None
                start = int(start)
            if not 0 <= start <= last:
                return None
            offset += start * stride
        plan, tile = self._plan.copy(), np.empty(self._shape, self._dtype)
        plan[0, 0] = offset
        target = np.frombuffer(tile, np.uint8)
        if self._cast is None:
            kernels.copy_tiles(self._source, target, plan, tile.itemsize)
        elif kernels.convert_tiles(self._source, target, plan, *self._cast) >= 0:
            return None
        return tile
