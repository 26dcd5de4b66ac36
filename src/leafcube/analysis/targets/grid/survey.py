"""From a caller's request to a result: survey the nodes, lay out the grid, check the size."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from leafcube._warnings import warn
from leafcube.analysis.passes import TimeAxis, instants_in
from leafcube.analysis.requests import Request
from leafcube.analysis.targets.grid import periods
from leafcube.analysis.targets.grid.grid import PixelGrid, Plane, box_around
from leafcube.analysis.targets.grid.labels import labelled
from leafcube.analysis.targets.grid.layout import FILLED, MapLayout, Survey
from leafcube.analysis.targets.grid.native import NativePlane
from leafcube.analysis.targets.grid.options import GridOptions
from leafcube.analysis.targets.grid.projected import ProjectedPlane
from leafcube.analysis.targets.grid.tile import make_tile
from leafcube.analysis.targets.sweeps import HELD_BYTES, Opened
from leafcube.cells import Indices, Ranges
from leafcube.readers.hive.area import Outline, Selection
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.visit import Visit

_NODES_AT_ONCE = 64
"""The size is checked after this many. With more nodes, each drops its caches until its turn."""


def _inside(request: Request, outlines: tuple[Outline, ...]) -> Request:
    narrowed = Selection(request.scan.order, request.scan.selection.areas + outlines)
    return request._replace(scan=replace(request.scan, selection=narrowed))


class _Surveyor:
    """Opens one scan's nodes, a batch at a time, and notes what they are."""

    def __init__(self, suffix: str, request: Request, *, keep: bool) -> None:
        self._request, self._suffix, self._keep = request, suffix, keep
        self.scan = scan = request.scan
        self.shelf = scan.shelf() if scan.needs.halo else None
        self.kept: list[Visit] = []
        self._nodes = scan.nodes()
        self._unseen = scan.visits(self._nodes, self.shelf)
        self._exact = True
        self._notes: list[tuple[int, int, tuple[int, ...]]] = []
        self.batch = self._next_batch()

    def _next_batch(self) -> list[Visit]:
        return list(itertools.islice(self._unseen, _NODES_AT_ONCE))

    def landmarks(self) -> Indices:
        """Return a few cells that show where the scan lies."""
        if periods.is_part_of_time(self.scan):
            return periods.landmarks(self.scan)
        if len(self.batch) < _NODES_AT_ONCE:
            spans = (periods.few_of(visit.cells) for visit in self.batch)
            return np.concatenate([np.empty(0, np.int64), *spans])
        return self._nodes << 2 * (self.scan.order - self.scan.node_order)

    def advance(self, plane: Plane) -> None:
        for visit in self.batch:
            if len(visit.cells):
                box = box_around(plane, visit.cells, self.scan.node_order)
                self._notes.append((visit.node, visit.version, box))
                self._exact &= visit.occupancy.exact
                self.kept += [visit] * self._keep
            if self._nodes.size > _NODES_AT_ONCE:
                visit.rest()
        self.batch = self._next_batch()

    def survey(self) -> Survey:
        nodes, versions, boxes = zip(*self._notes, strict=True) if self._notes else ((), (), ())
        return Survey(
            *(self._request, self._suffix, self._exact),
            np.array(nodes, np.int64),
            np.array(versions, np.uint64),
            np.array(boxes, np.int64).reshape(-1, 4),
        )


def _with_latitude(scans: Iterable[Scan]) -> Scan:
    """Return a scan whose latitude convention comes from a leaf, if any does."""
    return max(scans, key=lambda scan: scan.catalog.first_leaf is not None)


def _plane(surveyors: list[_Surveyor], frame: list[Ranges], options: GridOptions) -> Plane:
    scan = _with_latitude(surveyor.scan for surveyor in surveyors)
    if options.template is not None:
        return options.template.plane(scan.order, scan.latitude)
    marks = map(periods.few_of, frame) if frame else (s.landmarks() for s in surveyors)
    cells = np.concatenate(list(marks))
    if options.projected:
        return ProjectedPlane.around(
            cells, scan.order, scan.latitude, options.wkt, options.pixel_size
        )
    return NativePlane.around(cells, scan.order, scan.latitude)


def _surveyed(
    requests: Mapping[str, Request], options: GridOptions, *, is_framed: bool
) -> tuple[MapLayout, list[Opened] | None]:
    """Return the layout and, for an eager result, each scan's opened nodes."""
    eager, template = options.chunks is None, options.template
    first = _with_latitude(request.scan for request in requests.values())
    if template is not None:
        outlines = template.outlines(template.plane(first.order, first.latitude))
        requests = {suffix: _inside(own, outlines) for suffix, own in requests.items()}
    surveyors = [_Surveyor(suffix, own, keep=eager) for suffix, own in requests.items()]
    is_framed = is_framed and template is None and periods.is_part_of_time(first)
    frame = periods.ever_observed(first) if is_framed else []
    plane = _plane(surveyors, frame, options)
    if isinstance(plane, ProjectedPlane):
        plane = replace(plane, whole_cells=any(r.summary.whole_cells for r in requests.values()))
    framed = [box_around(plane, cells, first.node_order) for cells in frame]
    boxes = np.array(framed, np.int64).reshape(-1, 4)
    while True:
        for surveyor in surveyors:
            surveyor.advance(plane)
        whole = not any(surveyor.batch for surveyor in surveyors)
        if not (whole or eager):
            continue
        surveys = tuple(surveyor.survey() for surveyor in surveyors)
        if template is None:
            grid = PixelGrid.around(plane, np.concatenate([boxes, *(s.boxes for s in surveys)]))
        else:
            grid = template.grid(plane)
        layout = MapLayout(grid, surveys)
        if eager:
            layout.check_size(grid.shape, options.max_bytes, is_whole=whole)
        if whole:
            return layout, [Opened(s.scan, s.kept, s.shelf) for s in surveyors] if eager else None


def _fitted(layout: MapLayout, opened: list[Opened] | None, threads: int) -> MapLayout:
    """Derive the axes of heights and times, from nodes that are ``opened`` or are opened now."""

    def sweep(number: int, work: Callable[[Batch], Any]) -> Iterable[Any]:
        survey = layout.surveys[number]
        if opened is None:
            own = Opened.of(survey.scan, functools.partial(survey.revisit, survey.nodes))
            return own.map(work, threads)
        return opened[number].held(HELD_BYTES // len(opened)).map(work, threads)

    requests = [survey.request for survey in layout.surveys]
    if not requests[0].measure.is_fitted:
        found = [r.measure.summary_of(functools.partial(sweep, n)) for n, r in enumerate(requests)]
        requests = [own._replace(measure=own.measure.fitted(found)) for own in requests]
    if (by := requests[0].summary.by) is not None:
        timeline = TimeAxis.of(by, sweep(0, lambda batch: instants_in(batch.digests)))
        requests = [own._replace(timeline=timeline) for own in requests]
    surveys = (replace(s, request=own) for s, own in zip(layout.surveys, requests, strict=True))
    return replace(layout, surveys=tuple(surveys))


def _eager(layout: MapLayout, opened: list[Opened] | None, options: GridOptions) -> xr.Dataset:
    layout.check_size(layout.grid.shape, options.max_bytes)
    everything = (0, 0, *layout.grid.shape)
    arrays = make_tile(layout, everything, options.threads, opened)
    empty = [s for s in layout.surveys if arrays["mask" + s.suffix].max(initial=0) < FILLED]
    for survey in empty:
        survey.scan.catalog.warn_empty()
    if not empty and arrays["mask"].max() < FILLED:
        warn("no pixel has data in both fields of the pair")
    return labelled(layout, arrays | layout.grid.locate(everything, options.threads))


def result(
    requests: Mapping[str, Request], options: GridOptions, *, is_framed: bool = False
) -> xr.Dataset:
    """Return the Dataset, lazy if asked. ``requests`` go by the suffix of their variables.

    If it ``is_framed``, every period of a hive gets the same grid.
    """
    layout, opened = _surveyed(requests, options, is_framed=is_framed)
    layout = _fitted(layout, opened, options.threads)
    if options.chunks is None:
        return _eager(layout, opened, options)
    for survey in layout.surveys:
        if not survey.nodes.size:
            survey.scan.catalog.warn_empty()
    return options.chunks.dataset(layout, options.max_bytes)
