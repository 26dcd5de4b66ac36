"""Which pixels of a tile will get no more cells, as the nodes come in ascending order."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube.analysis.targets.grid.grid import Plane
from leafcube.cells import Indices
from leafcube.kernels.grid import Box
from leafcube.readers.hive.visit import Visit

_BLOCK_DEPTH = 4
"""What is left of a node is bounded by blocks this many orders below it."""


class Frontier:
    """``boxes`` has each node's pixels, and ``tile`` is a box of the same north-up plane."""

    def __init__(self, plane: Plane, tile: Box, boxes: Mapping[int, Box], node_order: int) -> None:
        self._plane, self._corner = plane, np.array(tile[:2] * 2)
        self._order = min(node_order + _BLOCK_DEPTH, plane.order)
        self._last_nodes, self._marks = np.full((2, tile[2] - tile[0], tile[3] - tile[1]), -1)
        self._paint(self._last_nodes, np.array(list(boxes.values())), list(boxes))

    def _paint(self, out: Indices, boxes: Indices, values: list[int]) -> None:
        within = np.maximum(boxes - self._corner, 0).tolist()
        for (top, left, bottom, right), value in zip(within, values, strict=True):
            out[top:bottom, left:right] = value

    def past(self, visit: Visit, cell: int) -> Callable[[Indices], NDArray[np.bool_]]:
        """Return what tells the complete places, once the cells up to ``cell`` have been put."""
        depth = self._plane.order - self._order
        blocks = ranges.expanded(ranges.coarsened(visit.cells, depth))
        blocks = blocks[blocks >= cell + 1 >> 2 * depth]
        if blocks.size:
            self._paint(self._marks, self._plane.boxes(blocks, self._order), [cell] * blocks.size)

        def is_complete(places: Indices) -> NDArray[np.bool_]:
            pixels = places % self._marks.size  # a map may have a layer of them for each time
            is_last = self._last_nodes.reshape(-1)[pixels] <= visit.node
            return np.asarray(is_last & (self._marks.reshape(-1)[pixels] != cell))

        return is_complete
