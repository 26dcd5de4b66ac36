"""Making one tile of a laid-out result. An eager result is one tile; a lazy one is many."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from leafcube import cells as ranges
from leafcube.analysis.measures import Values
from leafcube.analysis.summary import DOUBT
from leafcube.analysis.targets.canvas import Arrays, Canvas, computed
from leafcube.analysis.targets.grid.grid import cells_near, overlapping
from leafcube.analysis.targets.grid.layout import FILLED, OBSERVED, Layout, Survey
from leafcube.analysis.targets.landing import Landing, Placed
from leafcube.cells import Indices
from leafcube.kernels.grid import Box
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.shelf import Shelf
from leafcube.readers.hive.visit import Visit

_CELLS_AT_ONCE = 4096


class Opened(NamedTuple):
    """A scan's nodes, and the shelf that they were opened through if it needs a halo."""

    visits: Iterable[Visit]
    shelf: Shelf | None


def make_tile(
    layout: Layout, tile: Box, threads: int, opened: Sequence[Opened] | None = None
) -> Arrays:
    """Make every variable of a tile, from nodes that are ``opened`` or else are opened now."""
    arrays: Arrays = {}
    for number, survey in enumerate(layout.surveys):
        height, width = tile[2] - tile[0], tile[3] - tile[1]
        canvas = Canvas(survey.variables, height, width, survey.request.summary)
        painter = _Painter(layout, survey, tile, canvas)
        painter.paint(opened[number] if opened else painter.open(), threads)
        arrays |= {name + survey.suffix: array for name, array in canvas.finished().items()}
    masks = [arrays["mask" + survey.suffix] for survey in layout.surveys]
    return arrays | {"mask": functools.reduce(np.minimum, masks)}


class _Stroke(NamedTuple):
    """What one batch adds to a tile."""

    node: int
    cells: Indices
    due: list[tuple[Landing, Values]]
    """What has to be put in its turn, because the order affects rounding."""


class _Painter:
    """Paints one scan into one tile."""

    def __init__(self, layout: Layout, survey: Survey, tile: Box, canvas: Canvas) -> None:
        self._plane, self._measure = layout.grid.plane, survey.request.measure
        self._survey, self._scan, self._canvas = survey, survey.scan, canvas
        self._mask = canvas.arrays["mask"].reshape(-1)
        tiles = layout.grid.shifts(survey.boxes) + tile
        near = overlapping(survey.boxes, tiles)
        boxes = zip(survey.boxes[near].tolist(), tiles[near].tolist(), strict=True)
        self._views: dict[int, tuple[Box, Box]] = {
            node: (tuple(box), tuple(view))
            for node, (box, view) in zip(survey.nodes[near].tolist(), boxes, strict=True)
        }
        """For each node that reaches the tile: its own box, and the tile, in the plane."""

    def open(self) -> Opened:
        def near(visit: Visit) -> Visit:
            view = self._views[visit.node][1]
            return visit.narrowed(
                cells_near(self._plane, visit.selected, self._scan.node_order, view)
            )

        shelf = self._scan.shelf() if self._scan.needs.halo else None
        nodes = np.array(list(self._views), np.int64)
        return Opened(map(near, self._survey.revisit(nodes, shelf)), shelf)

    def _land(self, node: int, cells: Indices) -> tuple[Landing, Any]:
        return self._plane.land(cells, *self._views[node])

    def _measured(self, landing: Landing, batch: Batch) -> Values:
        if isinstance(landing, Placed):
            into = functools.partial(
                self._measure.compute_into, self._canvas.arrays, landing.pixels
            )
            return computed(into, batch)
        return computed(self._measure.compute, batch)

    def _put(self, landing: Landing, values: Values) -> None:
        if DOUBT not in values:
            landing.mark(self._mask, FILLED)
        self._canvas.put(landing, values)

    def _stroke(self, batch: Batch) -> _Stroke:
        due: list[tuple[Landing, Values]] = []
        if len(batch):
            landing, inside = self._land(batch.node, batch.cells)
            if len(own := batch if inside is None else batch.take(inside)):
                due.append((landing, self._measured(landing, own)))
        if batch.doubt is not None:
            landing, inside = self._land(batch.node, batch.doubt.cells)
            weights = batch.doubt.weights if inside is None else batch.doubt.weights[inside]
            due.append((landing, {DOUBT: weights}))
        while due and self._plane.pixels_are_cells:
            self._put(*due.pop())
        return _Stroke(batch.node, batch.cells, due)

    def _finish(self, visit: Visit, filled: list[Indices]) -> None:
        """Mark the node's cells that were observed but have no data."""
        if visit.occupancy.exact and sum(map(len, filled)) < ranges.size(visit.cells):
            known = np.concatenate([*filled, [np.iinfo(np.int64).max]])
            for cells in ranges.batches(visit.cells, _CELLS_AT_ONCE):
                empty = cells[known[known.searchsorted(cells)] != cells]
                self._land(visit.node, empty)[0].mark(self._mask, OBSERVED)
        visit.rest()

    def paint(self, opened: Opened, threads: int) -> None:
        under_way: collections.deque[Visit] = collections.deque()

        def noted() -> Iterator[Visit]:
            for visit in opened.visits:
                if visit.node in self._views:
                    under_way.append(visit)
                    yield visit

        filled: list[Indices] = []
        for stroke in self._scan.map(self._stroke, noted(), threads=threads, shelf=opened.shelf):
            while under_way[0].node != stroke.node:
                self._finish(under_way.popleft(), filled)
                filled = []
            filled.append(stroke.cells)
            for work in stroke.due:
                self._put(*work)
        for visit in under_way:
            self._finish(visit, filled)
            filled = []
