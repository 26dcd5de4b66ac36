"""Making one tile of a laid-out result. An eager result is one tile; a lazy one is many."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from leafcube import cells as ranges
from leafcube.analysis.summary import DOUBT
from leafcube.analysis.targets.canvas import Arrays, Canvas, Measured, computed
from leafcube.analysis.targets.grid.frontier import Frontier
from leafcube.analysis.targets.grid.grid import cells_near, overlapping
from leafcube.analysis.targets.grid.layout import FILLED, OBSERVED, MapLayout, Survey
from leafcube.analysis.targets.landing import Landing, Unshared
from leafcube.analysis.targets.sweeps import Opened
from leafcube.cells import Indices
from leafcube.kernels.grid import Box
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.visit import Visit

_CELLS_AT_ONCE = 4096


def make_tile(
    layout: MapLayout, tile: Box, threads: int, opened: Sequence[Opened] | None = None
) -> Arrays:
    """Make every variable of a tile, from nodes that are ``opened`` or else are opened now."""
    arrays: Arrays = {}
    for number, survey in enumerate(layout.surveys):
        painter = _Painter(layout, survey, tile)
        own = painter.paint(opened[number] if opened else painter.open(), threads)
        arrays |= {name + survey.suffix: array for name, array in own.items()}
    masks = [arrays["mask" + survey.suffix] for survey in layout.surveys]
    return arrays | {"mask": functools.reduce(np.minimum, masks)}


class _Stroke(NamedTuple):
    """What one batch adds to a tile."""

    node: int
    cells: Indices
    due: list[tuple[Landing, Measured]]
    """What has to be put in its turn, because the order affects rounding."""


class _Painter:
    """Paints one scan into one tile."""

    def __init__(self, layout: MapLayout, survey: Survey, tile: Box) -> None:
        self._survey, self._request, self._scan = survey, survey.request, survey.scan
        self._plane, summary = layout.grid.plane, survey.request.summary
        height, width = tile[2] - tile[0], tile[3] - tile[1]
        self._pixels, shape = height * width, (*layout.periods, height, width)
        self._canvas = Canvas(survey.variables, shape, summary, survey.request.measure)
        self._mask = self._canvas.arrays["mask"].reshape(-1)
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

        nodes = np.array(list(self._views), np.int64)
        return Opened.of(self._scan, lambda shelf: map(near, self._survey.revisit(nodes, shelf)))

    @functools.cached_property
    def _frontier(self) -> Frontier:
        boxes = {node: box for node, (box, _) in self._views.items()}
        _, tile = next(iter(self._views.values()))  # a north-up plane has no gaps, so one view
        return Frontier(self._plane, tile, boxes, self._scan.node_order)

    def _land(self, node: int, cells: Indices) -> tuple[Landing, Any]:
        return self._plane.land(cells, *self._views[node])

    def _read(self, landing: Landing, batch: Batch) -> Measured:
        measure = self._request.measure
        if isinstance(landing, Unshared):
            return Measured(measure.compute_into(self._canvas.arrays, landing.pixels, batch))
        return Measured(*measure.sample(batch))

    def _put(self, landing: Landing, reading: Measured) -> None:
        if DOUBT not in reading.values:
            landing.mark(self._mask, FILLED)
        self._canvas.put(landing, reading)

    def _stroke(self, batch: Batch) -> _Stroke:
        due: list[tuple[Landing, Measured]] = []
        for period, part in self._request.split(batch):
            landing, inside = self._land(batch.node, part.cells)
            if period:
                landing = landing.moved(period * self._pixels)
            if len(own := part if inside is None else part.take(inside)):
                due.append((landing, self._read(landing, own)))
        if batch.doubt is not None and DOUBT in self._canvas.arrays:
            landing, inside = self._land(batch.node, batch.doubt.cells)
            weights = batch.doubt.weights if inside is None else batch.doubt.weights[inside]
            due.append((landing, Measured({DOUBT: weights})))
        while due and self._plane.pixels_are_cells:
            self._put(*due.pop())
        return _Stroke(batch.node, batch.cells, due)

    def _finish(self, visit: Visit, filled: list[Indices]) -> None:
        """Mark the node's cells that were observed but have no data. No coverage says when."""
        is_known = visit.occupancy.exact and self._request.timeline is None
        if is_known and sum(map(len, filled)) < ranges.size(visit.cells):
            known = np.concatenate([*filled, [np.iinfo(np.int64).max]])
            for cells in ranges.batches(visit.cells, _CELLS_AT_ONCE):
                empty = cells[known[known.searchsorted(cells)] != cells]
                self._land(visit.node, empty)[0].mark(self._mask, OBSERVED)
        visit.rest()

    def paint(self, opened: Opened, threads: int) -> Arrays:
        under_way: collections.deque[Visit] = collections.deque()

        def noted() -> Iterator[Visit]:
            for visit in opened.visits:
                if visit.node in self._views:
                    under_way.append(visit)
                    yield visit

        filled: list[Indices] = []
        work = functools.partial(computed, self._stroke)
        for stroke in opened._replace(visits=noted()).map(work, threads):
            while under_way[0].node != stroke.node:
                self._finish(under_way.popleft(), filled)
                filled = []
            filled.append(stroke.cells)
            for landing, reading in stroke.due:
                self._put(landing, reading)
            if self._canvas.is_due:
                self._canvas.settle(self._frontier.past(under_way[0], int(stroke.cells[-1])))
        for visit in under_way:
            self._finish(visit, filled)
            filled = []
        return self._canvas.finished()
