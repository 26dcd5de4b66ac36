"""From a caller's request to a result: survey the leaves, lay out the grid, check the size."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from leafcube import _checks, pool
from leafcube._warnings import warn
from leafcube.analysis import lazy
from leafcube.analysis.axis import Axis, Profile
from leafcube.analysis.grid import Grid, Plane, box_around
from leafcube.analysis.layers import Layer, Visit
from leafcube.analysis.measures import Cube, Measure
from leafcube.analysis.native import NativePlane
from leafcube.analysis.plan import FILLED, Opened, Plan, Survey
from leafcube.analysis.projected import ProjectedPlane, checked_crs
from leafcube.formats.hive.ranges import Indices
from leafcube.readers.sweep import Piece

_LEAVES_AT_ONCE = 64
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

    def __init__(self, suffix: str, layer: Layer, *, keep: bool) -> None:
        self.layer, self._suffix, self._keep = layer, suffix, keep
        self._shards = layer.shards()
        self._unseen = layer.visits(self._shards)
        self._weights: set[str] = set()
        self._exact = True
        self._notes: list[tuple[int, int, tuple[int, ...]]] = []
        self.visits: list[Visit] = []
        self.batch = self._next_batch()
        self._weights = self._weights or layer.first_weights()

    def _next_batch(self) -> list[Visit]:
        batch = list(itertools.islice(self._unseen, _LEAVES_AT_ONCE))
        self._weights.update(*(visit.weights for visit in batch))
        return batch

    def landmarks(self) -> Indices:
        """Return a few cells that show where the layer lies."""
        if len(self.batch) < _LEAVES_AT_ONCE:
            spans = [visit.cells[:: len(visit.cells) // 64 + 1] for visit in self.batch]
            return np.concatenate([np.empty(0, np.int64), *(np.ravel(s - [0, 1]) for s in spans)])
        return self._shards << 2 * (self.layer.selection.cell_order - self.layer.shard_order)

    def advance(self, plane: Plane) -> None:
        for visit in self.batch:
            if len(visit.cells):
                box = box_around(plane, visit.cells, self.layer.shard_order)
                self._notes.append((visit.shard, visit.version, box))
                self._exact &= visit.leaf.exact_occupancy
                self.visits += [visit] if self._keep else []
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
    layers: Mapping[str, Layer], measure: Measure, options: Options, *, eager: bool
) -> tuple[Plan, list[list[Visit]]]:
    surveyors = [_Surveyor(suffix, layer, keep=eager) for suffix, layer in layers.items()]
    plane = _plane(surveyors, options)
    while True:
        for surveyor in surveyors:
            surveyor.advance(plane)
        whole = not any(surveyor.batch for surveyor in surveyors)
        if not (whole or eager):
            continue
        surveys = tuple(surveyor.survey() for surveyor in surveyors)
        grid = Grid.around(plane, np.concatenate([survey.boxes for survey in surveys]))
        plan = Plan(grid, measure, surveys)
        if eager:
            plan.check_size(grid.shape, options.max_bytes, is_whole=whole)
        if whole:
            return plan, [surveyor.visits for surveyor in surveyors]


def _with_axis(plan: Plan, pieces: Iterable[Iterable[tuple[Visit, Piece]]], threads: int) -> Plan:
    """Derive a cube's height axis from each layer's fetched pieces."""
    cube = plan.measure
    assert isinstance(cube, Cube)

    def summed(layer: Layer, own: Iterable[tuple[Visit, Piece]]) -> Profile | None:
        def profile(job: tuple[Visit, Piece]) -> Profile | None:
            digests = layer.digests(*job)
            return None if digests is None else cube.profile(digests)

        return Profile.summed(filter(None, pool.ordered(profile, own, threads=threads)))

    profiles = map(summed, (survey.layer for survey in plan.surveys), pieces)
    return replace(plan, measure=replace(cube, axis=Axis.derived(profiles, cube.step)))


def _lacks_axis(plan: Plan) -> bool:
    return isinstance(plan.measure, Cube) and plan.measure.axis is None


def _lazy_plan(layers: Mapping[str, Layer], measure: Measure, options: Options) -> Plan:
    """Lay out a result, holding on to no leaf."""
    plan, _ = _surveyed(layers, measure, options, eager=False)
    for survey in plan.surveys:
        if not survey.shards.size:
            survey.layer.catalog.warn_empty()
    if _lacks_axis(plan):
        pieces = (s.layer.fetched(s.revisit(s.shards)) for s in plan.surveys)
        plan = _with_axis(plan, pieces, options.threads)
    return plan


def _eager(layers: Mapping[str, Layer], measure: Measure, options: Options) -> xr.Dataset:
    plan, visits = _surveyed(layers, measure, options, eager=True)

    def fetched() -> Iterator[Iterable[tuple[Visit, Piece]]]:
        return map(Layer.fetched, layers.values(), visits)

    pieces = list(fetched())
    if _lacks_axis(plan):
        nbytes = sum(piece.nbytes for own in visits for visit in own for piece in visit.pieces)
        if held := nbytes <= _HELD_BYTES:
            pieces = [list(own) for own in pieces]
        plan = _with_axis(plan, pieces if held else fetched(), options.threads)
        plan.check_size(plan.grid.shape, options.max_bytes)
    opened: list[Opened] = list(zip(visits, pieces, strict=True))
    everything = (0, 0, *plan.grid.shape)
    arrays = plan.tile(everything, options.threads, opened)
    empty = [s for s in layers if arrays["mask" + s].max(initial=0) < FILLED]
    for suffix in empty:
        layers[suffix].catalog.warn_empty()
    if not empty and arrays["mask"].max() < FILLED:
        warn("no pixel has data in both fields of the pair")
    return plan.dataset(arrays | plan.grid.locate(everything, options.threads))


def result(layers: Mapping[str, Layer], measure: Measure, options: Options) -> xr.Dataset:
    """Return the Dataset, lazy if asked. ``layers`` go by the suffix of their variables."""
    if options.chunks is None:
        return _eager(layers, measure, options)
    return options.chunks.dataset(_lazy_plan(layers, measure, options), options.max_bytes)
