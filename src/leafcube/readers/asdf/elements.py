"""The stored elements of one ndarray node, without its mask: from a box of indices to bytes."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.asdf import datatypes, ndarray
from leafcube.formats.asdf.layout import Buffer
from leafcube.formats.asdf.ndarray import View, c_strides
from leafcube.readers.asdf.block import Block, place_from_memory
from leafcube.readers.asdf.document import Document
from leafcube.tiles.copy import convert_tiles
from leafcube.tiles.cutter import Cutter
from leafcube.tiles.indexing import Cutout
from leafcube.tiles.slabs import CopyPlan

_FIELDS = ("source", "data", "datatype", "byteorder", "shape", "offset", "strides")
_LISTS = (tuple, list, np.ndarray)
_CUT_BYTES = 2**19
"""A larger tile is worth sharing among threads."""


class Elements:
    """Checks the node when made, and looks for its block only when that is needed."""

    def __init__(self, document: Document, node: Any) -> None:
        self.document = document
        self._last_kind: tuple[tuple[int, ...], object] | None = None
        if isinstance(node, dict):
            node = {key: node[key] for key in _FIELDS if key in node}
        self.description = ndarray.describe(
            document.resolved(node), document.settings.max_decoded_bytes
        )

    def block(self) -> Block | None:
        self.document.opened()
        source = self.description.source
        return None if source is None else self.document.block(source)

    @functools.cached_property
    def view(self) -> View:
        """The view, known to lie in its block."""
        block = self.block()
        return self.description.view_in(block.header.data_size) if block else self.description.view

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.view if self.description.open_ended else self.description.view).shape

    def check_size(self, count: int) -> None:
        """Refuse to make far more of a block than its file holds, before memory is taken."""
        itemsize, limit = self.description.dtype.itemsize, self.document.settings.max_decoded_bytes
        nbytes = min(count, math.prod(self.view.shape)) * (itemsize or 1)
        if nbytes > limit and (block := self.block()) and nbytes > block.header.used_size:
            raise FormatError(
                f"this read would decode {nbytes:,} bytes, past the limit of {limit:,} "
                "(max_decoded_bytes); read tiles, or raise the limit"
            )

    def read(self, box: Cutout, out: NDArray[Any], clamp: bool, view: View | None = None) -> None:
        """Fill the C-ordered ``out``, through ``view`` if another than the node's own is given."""
        stored, block = self.description.dtype, self.block()
        if out.nbytes == 0:
            return
        plan = plan_for(view or self.view, box, out.itemsize)
        nbytes = out.size * max(out.itemsize, stored.itemsize)

        def put(data: Buffer, tiles: CopyPlan) -> None:
            convert_tiles(data, stored, out, out.dtype, tiles, clamp=clamp)

        if block is not None:
            try:
                block.place(plan, stored.itemsize, nbytes, put)
            finally:
                block.check_unchanged()
            if stored.kind in "UV":
                datatypes.check_text(out)
        else:
            threads = self.document.settings.threads
            place_from_memory(self.inline_bytes, plan, stored.itemsize, nbytes, put, threads)

    def expect_more(self, tile: NDArray[Any], dtype: object) -> None:
        """Note that ``tile`` was read as ``dtype``. A second one like it readies a cutter."""
        kind, stored = (self, tile.shape, dtype), self.description.dtype
        previous, self._last_kind = self._last_kind, kind[1:]
        is_real = stored.kind in "iuf" and tile.dtype.kind in "iuf"
        if previous != kind[1:] or not is_real or not 0 < tile.nbytes <= _CUT_BYTES:
            return
        if (block := self.block()) and (data := block.in_memory()) is not None:
            block.cutter = kind, Cutter(data, stored, self.view, tile.shape, tile.dtype)

    def cut_again(self, origin: Any, shape: Any, dtype: object) -> NDArray[Any] | None:
        """Return a tile like the last ones at little cost, or None to have it read as usual."""
        if self._last_kind is None or not isinstance(origin, _LISTS):
            return None
        if not isinstance(shape, _LISTS) or (block := self.block()) is None:
            return None
        kind, cutter = block.cutter
        if cutter is None or kind != (self, tuple(shape), dtype):
            return None
        block.check_length()
        tile = cutter.cut(origin)
        block.check_unchanged()
        return tile

    @functools.cached_property
    def inline_bytes(self) -> bytes:
        return np.asarray(self.description.values).tobytes()


@functools.lru_cache(64)
def _plan_at_zero(
    strides: tuple[int, ...], shape: tuple[int, ...], steps: tuple[int, ...], target_itemsize: int
) -> CopyPlan:
    """Cached, since a caller who reads tile after tile mostly keeps to one shape."""
    stepped = map(operator.mul, strides, steps)
    return np.array([(0, 0, *shape, *stepped, *c_strides(shape, target_itemsize))], np.int64)


def plan_for(view: View, box: Cutout, target_itemsize: int) -> CopyPlan:
    """Return the plan that packs ``box``, or each box of a batch in turn, in C order."""
    row = _plan_at_zero(view.strides, box.shape, box.steps, target_itemsize)
    if isinstance(box.origin, tuple):
        plan = row.copy()
        plan[0, 0] = sum(map(operator.mul, box.origin, view.strides), view.offset)
        return plan
    plan = row.repeat(len(box.origin), axis=0)
    plan[:, 0] = view.offset + box.origin @ np.array(view.strides, np.int64)
    plan[:, 1] = np.arange(len(plan)) * (math.prod(box.shape) * target_itemsize)
    return plan
