"""From a caller's request to a result: survey the nodes, lay out the grid, check the size."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from leafcube._warnings import warn
from leafcube.analysis.measures import Measure
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.measures.height_axis import Axis, Profile
from leafcube.analysis.summary import Summary
from leafcube.analysis.targets.grid import periods
from leafcube.analysis.targets.grid.grid import Grid, Plane, box_around
from leafcube.analysis.targets.grid.labels import labelled
from leafcube.analysis.targets.grid.layout import FILLED, Layout, Survey
from leafcube.analysis.targets.grid.native import NativePlane
from leafcube.analysis.targets.grid.options import GridOptions
from leafcube.analysis.targets.grid.projected import ProjectedPlane
from leafcube.analysis.targets.grid.tile import Opened, make_tile
from leafcube.cells import Indices, Ranges
from leafcube.formats.hive import datum
from leafcube.readers.hive.area import Outline, Selection
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.visit import Visit, encoded_size

_NODES_AT_ONCE = 64
"""The size is checked after this many. Of more than this, each rests until it is painted."""
_HELD_BYTES = 512 * 2**20
"""Up to this many encoded bytes are kept between deriving the height axis and filling it."""


def _inside(scan: Scan, outlines: tuple[Outline, ...]) -> Scan:
    assert scan.selection is not None
    return replace(scan, selection=Selection(scan.order, scan.selection.areas + outlines))


class _Surveyor:
    """Opens one scan's nodes, a batch at a time, and notes what they are."""

    def __init__(self, suffix: str, scan: Scan, *, keep: bool) -> None:
        self.scan, self._suffix, self._keep = scan, suffix, keep
        self.shelf = scan.shelf() if scan.needs.halo else None
        self.kept: list[Visit] = []
        self._nodes = scan.nodes()
        self._unseen = scan.visits(self._nodes, self.shelf)
        self._weights: set[str] = set()
        self._datum: str | None = None
        self._exact = True
        self._notes: list[tuple[int, int, tuple[int, ...]]] = []
        self.batch = self._next_batch()
        if not self._weights and (scan.fields or not self.batch):
            self._weights, self._datum = {scan.weights}, scan.datum

    def _next_batch(self) -> list[Visit]:
        batch = list(itertools.islice(self._unseen, _NODES_AT_ONCE))
        for visit in batch:
            self._weights |= visit.weights
            self._datum = self._datum or self.scan.datum_of(visit.digest_arrays)
        return batch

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
            *(self.scan, self._suffix, self.scan.one_kind(self._weights), self._datum, self._exact),
            np.array(nodes, np.int64),
            np.array(versions, np.uint64),
            np.array(boxes, np.int64).reshape(-1, 4),
        )


def _speaker(scans: Iterable[Scan]) -> Scan:
    """Return a scan whose latitude convention comes from a leaf, if any does."""
    return max(scans, key=lambda scan: scan.catalog.first_leaf is not None)


def _plane(surveyors: list[_Surveyor], frame: list[Ranges], options: GridOptions) -> Plane:
    scan = _speaker(surveyor.scan for surveyor in surveyors)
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
    scans: Mapping[str, Scan], measure: Measure, summary: Summary | None, options: GridOptions
) -> tuple[Layout, list[Opened] | None]:
    """Return the layout and, for an eager result, each scan's opened nodes."""
    eager, template, first = options.chunks is None, options.template, _speaker(scans.values())
    if template is not None:
        outlines = template.outlines(template.plane(first.order, first.latitude))
        scans = {suffix: _inside(scan, outlines) for suffix, scan in scans.items()}
    surveyors = [_Surveyor(suffix, scan, keep=eager) for suffix, scan in scans.items()]
    is_framed = summary is not None and template is None and periods.is_part_of_time(first)
    frame = periods.ever_observed(first) if is_framed else []
    plane = _plane(surveyors, frame, options)
    if summary is not None and isinstance(plane, ProjectedPlane):
        plane = plane.keeping_cells_whole()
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
            grid = Grid.around(plane, np.concatenate([boxes, *(s.boxes for s in surveys)]))
        else:
            grid = template.grid(plane)
        layout = Layout(grid, measure, surveys, summary or Summary())
        if eager:
            layout.check_size(grid.shape, options.max_bytes, is_whole=whole)
        if whole:
            return layout, [Opened(s.kept, s.shelf) for s in surveyors] if eager else None


def _hold(scan: Scan, opened: Opened, budget: int) -> None:
    """Fetch the first nodes' pieces for keeps, so that a second pass need not fetch them again."""
    held: list[Visit] = []
    for visit in opened.visits if opened.shelf is None else ():
        if (budget := budget - encoded_size(visit.pieces)) < 0:
            break
        held.append(visit)
    pieces = scan.fetched([visit.pieces for visit in held])
    for visit, own in itertools.groupby(pieces, lambda piece: piece.visit):
        visit.pieces = list(own)


def _with_axis(layout: Layout, opened: list[Opened] | None, threads: int) -> Layout:
    """Derive a cube's height axis, from nodes that are ``opened`` or else are opened now."""
    cube = layout.measure
    if not isinstance(cube, Cube) or cube.axis is not None:
        return layout

    def profile(batch: Batch) -> Profile | None:
        return cube.profile(batch) if len(batch) else None

    def summed(number: int, survey: Survey) -> Profile | None:
        scan = survey.scan
        if opened is None:
            shelf = scan.shelf() if scan.needs.halo else None
            own = Opened(survey.revisit(survey.nodes, shelf), shelf)
        else:
            _hold(scan, own := opened[number], _HELD_BYTES // len(opened))
        profiles = scan.map(profile, own.visits, threads=threads, shelf=own.shelf)
        return Profile.summed(filter(None, profiles))

    profiles = itertools.starmap(summed, enumerate(layout.surveys))
    return replace(layout, measure=replace(cube, axis=Axis.derived(profiles, cube.step)))


def _eager(layout: Layout, opened: list[Opened] | None, options: GridOptions) -> xr.Dataset:
    layout.check_size(layout.grid.shape, options.max_bytes)
    everything = (0, 0, *layout.grid.shape)
    arrays = make_tile(layout, everything, options.threads, opened)
    empty = [s for s in layout.surveys if arrays["mask" + s.suffix].max(initial=0) < FILLED]
    for survey in empty:
        survey.scan.catalog.warn_empty()
    if not empty and arrays["mask"].max() < FILLED:
        warn("no pixel has data in both fields of the pair")
    return labelled(layout, arrays | layout.grid.locate(everything, options.threads))


def _warn_of_datums(layout: Layout, named: str | None) -> None:
    first, last = (layout.surveys[at] for at in (0, -1))
    if datum.known_to_differ(first.datum, last.datum):
        warn(
            f"the heights of {first.scan.name} are above {first.datum}, and those of "
            f"{last.scan.name} above {last.datum}. Neither is converted, so their absolute heights "
            "cannot be compared"
        )
    if named and any(
        s.datum is None or datum.known_to_differ(s.datum, named) for s in (first, last)
    ):
        own = f"above {first.datum}" if first.datum and first.datum == last.datum else "as stored"
        warn(
            f"crs names the vertical datum {named}, but heights are never converted: they stay "
            f"{own}, and the result has only the horizontal part of that crs"
        )


def result(
    scans: Mapping[str, Scan],
    measure: Measure,
    options: GridOptions,
    summary: Summary | None = None,
) -> xr.Dataset:
    """Return the Dataset, lazy if asked. ``scans`` go by the suffix of their variables.

    With a ``summary``, as metrics have, a coarse pixel takes whole cells, and every period of a
    hive gets the same grid.
    """
    scans = {suffix: replace(scan, needs=measure.needs) for suffix, scan in scans.items()}
    layout, opened = _surveyed(scans, measure, summary, options)
    _warn_of_datums(layout, options.named_datum)
    layout = _with_axis(layout, opened, options.threads)
    if options.chunks is None:
        return _eager(layout, opened, options)
    for survey in layout.surveys:
        if not survey.nodes.size:
            survey.scan.catalog.warn_empty()
    return options.chunks.dataset(layout, options.max_bytes)
