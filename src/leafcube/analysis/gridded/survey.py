"""From a caller's request to a result: survey the leaves, lay out the grid, check the size."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from leafcube import _checks, pool
from leafcube._warnings import warn
from leafcube.analysis.gridded import lazy
from leafcube.analysis.gridded.tile import FILLED, Opened, Plan, Survey
from leafcube.analysis.grids.grid import Grid, Plane, box_around
from leafcube.analysis.grids.native import NativePlane
from leafcube.analysis.grids.projected import ProjectedPlane, checked_crs
from leafcube.analysis.layers import LEAVES_AT_ONCE, Layer, Visit
from leafcube.analysis.measures import Measure
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.measures.height_axis import Axis, Profile
from leafcube.cells import Indices
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.sweep import Piece

_HELD_BYTES = 512 * 2**20
"""Up to this many encoded bytes are kept between deriving the height axis and filling it."""


@dataclass(frozen=True, slots=True)
class Options:
    """The arguments that every gridded result takes, checked."""

    projected: bool
    wkt: str | None
    pixel_size: float | None
    chunks: lazy.Chunks | None
    max_bytes: int
    threads: int

    @classmethod
    def checked(cls, crs: Any, pixel_size: Any, chunks: Any, max_bytes: Any, threads: Any) -> Self:
        chosen = crs is not None and not (isinstance(crs, str) and crs.lower() == "auto")
        return cls(
            crs is not None or pixel_size is not None,
            checked_crs(crs) if chosen else None,
            None if pixel_size is None else _checks.positive("pixel_size", pixel_size),
            None if chunks is None else lazy.Chunks.checked(chunks),
            int(_checks.positive("max_bytes", max_bytes)),
            pool.thread_count(threads),
        )


class _Surveyor:
    """Opens one layer's leaves, a batch at a time, and notes what they are."""

    def __init__(self, suffix: str, layer: Layer) -> None:
        self.layer, self._suffix = layer, suffix
        self._shards = layer.shards()
        self._unseen = layer.visits(self._shards)
        self._weights: set[str] = set()
        self._exact = True
        self._notes: list[tuple[int, int, tuple[int, ...]]] = []
        self.batch = self._next_batch()
        self._weights = self._weights or layer.first_weights()

    def _next_batch(self) -> list[Visit]:
        batch = list(itertools.islice(self._unseen, LEAVES_AT_ONCE))
        self._weights.update(*(visit.weights for visit in batch))
        return batch

    def landmarks(self) -> Indices:
        """Return a few cells that show where the layer lies."""
        if len(self.batch) < LEAVES_AT_ONCE:
            spans = [visit.cells[:: len(visit.cells) // 64 + 1] for visit in self.batch]
            return np.concatenate([np.empty(0, np.int64), *(np.ravel(s - [0, 1]) for s in spans)])
        return self._shards << 2 * (self.layer.selection.cell_order - self.layer.shard_order)

    def advance(self, plane: Plane) -> None:
        for visit in self.batch:
            if len(visit.cells):
                box = box_around(plane, visit.cells, self.layer.shard_order)
                self._notes.append((visit.shard, visit.version, box))
                self._exact &= visit.leaf.exact_occupancy
        self.batch = self._next_batch()

    def survey(self) -> Survey:
        if len(self._weights) > 1:
            raise ValueError(
                f"{self.layer.name} of {self.layer.catalog.store.name}: some weights are counts "
                "and some are flux, and the two cannot be added up"
            )
        shards, versions, boxes = zip(*self._notes, strict=True) if self._notes else ((), (), ())
        return Survey(
            *(self.layer, self._suffix, min(self._weights, default="counts"), self._exact),
            np.array(shards, np.int64),
            np.array(versions, np.uint64),
            np.array(boxes, np.int64).reshape(-1, 4),
        )


def _plane(surveyors: list[_Surveyor], options: Options) -> Plane:
    layer = max((s.layer for s in surveyors), key=lambda one: one.catalog.first_leaf is not None)
    cells = np.concatenate([surveyor.landmarks() for surveyor in surveyors])
    order, latitude = layer.selection.cell_order, layer.catalog.latitude
    if options.projected:
        return ProjectedPlane.around(cells, order, latitude, options.wkt, options.pixel_size)
    return NativePlane.around(cells, order, latitude)


def _surveyed(
    layers: Mapping[str, Layer], measure: Measure, options: Options
) -> tuple[Plan, list[list[Visit]] | None]:
    """Return the plan and, if they are few enough to hold, each layer's opened leaves."""
    surveyors = [_Surveyor(suffix, layer) for suffix, layer in layers.items()]
    plane, eager = _plane(surveyors, options), options.chunks is None
    visits: list[list[Visit]] | None = [
        [visit for visit in surveyor.batch if len(visit.cells)] for surveyor in surveyors
    ]
    while True:
        for surveyor in surveyors:
            surveyor.advance(plane)
        whole = not any(surveyor.batch for surveyor in surveyors)
        visits = visits if whole else None
        if not (whole or eager):
            continue
        surveys = tuple(surveyor.survey() for surveyor in surveyors)
        grid = Grid.around(plane, np.concatenate([survey.boxes for survey in surveys]))
        plan = Plan(grid, measure, surveys)
        if eager:
            plan.check_size(grid.shape, options.max_bytes, is_whole=whole)
        if whole:
            return plan, visits


def _with_axis(plan: Plan, opened: list[Opened] | None, threads: int) -> Plan:
    """Derive a cube's height axis, from leaves that are ``opened`` or else are opened now."""
    cube = plan.measure
    if not isinstance(cube, Cube) or cube.axis is not None:
        return plan

    def summed(number: int, survey: Survey) -> Profile | None:
        def profile(job: tuple[Visit, Piece]) -> Profile | None:
            digests = survey.layer.digests(*job)
            return (
                None
                if digests is None
                else cube.profile(
                    Batch(
                        plan.grid.plane.order,
                        plan.grid.plane.latitude,
                        survey.weights,
                        digests.cells,
                        digests,
                        digests,
                    )
                )
            )

        if opened is None:
            pieces: Iterable[tuple[Visit, Piece]] = survey.layer.fetched(
                survey.revisit(survey.shards)
            )
        else:
            pieces = opened[number][1]
        return Profile.summed(filter(None, pool.ordered(profile, pieces, threads=threads)))

    profiles = itertools.starmap(summed, enumerate(plan.surveys))
    return replace(plan, measure=replace(cube, axis=Axis.derived(profiles, cube.step)))


def _opened(plan: Plan, visits: list[list[Visit]] | None) -> list[Opened] | None:
    """Pair held leaves with their pieces, such that each is fetched once however it is used."""
    if visits is None:
        return None
    opened = [(own, s.layer.fetched(own)) for s, own in zip(plan.surveys, visits, strict=True)]
    if not isinstance(plan.measure, Cube) or plan.measure.axis is not None:
        return list(opened)
    nbytes = sum(piece.nbytes for own in visits for visit in own for piece in visit.pieces)
    return [(own, list(pieces)) for own, pieces in opened] if nbytes <= _HELD_BYTES else None


def _eager(plan: Plan, opened: list[Opened] | None, options: Options) -> xr.Dataset:
    plan.check_size(plan.grid.shape, options.max_bytes)
    everything = (0, 0, *plan.grid.shape)
    arrays = plan.tile(everything, options.threads, opened)
    empty = [s for s in plan.surveys if arrays["mask" + s.suffix].max(initial=0) < FILLED]
    for survey in empty:
        survey.layer.catalog.warn_empty()
    if not empty and arrays["mask"].max() < FILLED:
        warn("no pixel has data in both fields of the pair")
    return plan.dataset(arrays | plan.grid.locate(everything, options.threads))


def result(layers: Mapping[str, Layer], measure: Measure, options: Options) -> xr.Dataset:
    """Return the Dataset, lazy if asked. ``layers`` go by the suffix of their variables."""
    plan, visits = _surveyed(layers, measure, options)
    if options.chunks is None:
        opened = _opened(plan, visits)
        return _eager(_with_axis(plan, opened, options.threads), opened, options)
    for survey in plan.surveys:
        if not survey.shards.size:
            survey.layer.catalog.warn_empty()
    return options.chunks.dataset(_with_axis(plan, None, options.threads), options.max_bytes)
