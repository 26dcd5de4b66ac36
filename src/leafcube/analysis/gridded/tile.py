"""A result that is laid out but not yet made, and how to make any tile of it.

An eager result is one tile; a lazy one is many.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube.analysis.gridded.canvas import Arrays, Canvas, dimensions
from leafcube.analysis.grids.grid import Grid, cells_near, overlapping
from leafcube.analysis.grids.landing import Landing, Placed
from leafcube.analysis.layers import LEAVES_AT_ONCE, Layer, Narrow, Visit
from leafcube.analysis.measures import Measure, Variable
from leafcube.analysis.measures.cube import Cube
from leafcube.cells import Indices, Ranges
from leafcube.errors import ObjectChangedError
from leafcube.kernels.grid import Box
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.sweep import Piece
from leafcube.tdigest.batch import BadDigestError, Digests

Opened = tuple[Sequence[Visit], Iterable[tuple[Visit, Piece]]]
"""Some leaves, and their fetched pieces."""

OBSERVED, FILLED = 1, 2
_CELLS_AT_ONCE = 4096
_MASK = Variable(
    {
        "long_name": "coverage",
        "flag_values": np.arange(3, dtype=np.uint8),
        "flag_meanings": "not_observed observed_but_empty has_data",
    },
    "max",
    dtype=np.uint8,
)
POSITIONS = {
    "lon": Variable({"long_name": "longitude", "units": "degrees_east"}),
    "lat": Variable({"long_name": "latitude", "units": "degrees_north"}),
}


def format_size(nbytes: float) -> str:
    power = min(int(math.log2(max(nbytes, 1)) // 10), 5)
    return f"{nbytes / 1024**power:,.1f} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


@dataclass(frozen=True, slots=True)
class Survey:
    """What a layer's leaves were found to be. Only those with a wanted cell are listed."""

    layer: Layer
    suffix: str
    """What sets the layer's variables apart in a pair."""
    weights: str
    exact_occupancy: bool
    shards: Indices
    versions: NDArray[np.uint64]
    boxes: Indices
    """The pixels of the plane that each leaf reaches."""

    def revisit(self, shards: Indices, narrow: Narrow | None = None) -> Iterator[Visit]:
        """Open some of the leaves again, which must be as they were."""
        versions = self.versions[self.shards.searchsorted(shards)].tolist()
        visits = self.layer.visits(shards, narrow)
        for shard, version in zip(shards.tolist(), versions, strict=True):
            visit = next(visits, None)
            if visit is None or (visit.shard, visit.version) != (shard, version):
                (leaf,) = self.layer.catalog.leaves_at(np.array([shard]))
                raise ObjectChangedError(
                    f"the leaf {leaf.store.name} was replaced after this result was laid out; "
                    "ask for the result again"
                )
            yield visit

    @property
    def attributes(self) -> dict[str, Any]:
        dataset = self.layer.catalog.manifest.dataset or ""
        from_orbit = re.match(r"ATL\d\d|GEDI|ICESAT", dataset.upper())
        found = {
            "field": self.layer.name,
            "dataset": dataset,
            "window": self.layer.catalog.window or "",
            "weights": self.weights,
            "height_reference": "above the WGS84 ellipsoid" if from_orbit else "as stored",
            "occupancy": "exact" if self.exact_occupancy else "not recorded in every leaf",
        }
        return {name + self.suffix: value for name, value in found.items() if value}


@dataclass(frozen=True, slots=True)
class Plan:
    """It pickles as addresses and a few numbers for each leaf."""

    grid: Grid
    measure: Measure
    surveys: tuple[Survey, ...]

    def _own(self, survey: Survey) -> dict[str, Variable]:
        return self.measure.variables(survey.weights) | {"mask": _MASK}

    @property
    def variables(self) -> dict[str, Variable]:
        found = {
            name + survey.suffix: variable
            for survey in self.surveys
            for name, variable in self._own(survey).items()
        }
        return found | {"mask": _MASK}

    @property
    def pixel_bytes(self) -> int:
        variables = (self.variables | POSITIONS).values()
        return sum(variable.length * np.dtype(variable.dtype).itemsize for variable in variables)

    def check_size(
        self, shape: tuple[int, int], limit: int, *, is_chunk: bool = False, is_whole: bool = True
    ) -> None:
        """Refuse ``shape`` pixels if they take too much. Unless ``is_whole``, more may come."""
        if (nbytes := math.prod(shape) * self.pixel_bytes) <= limit:
            return
        extent = f"{shape[0]:,} x {shape[1]:,} pixels"
        ways = ["a smaller area", "larger pixels (pixel_size=)", "a lazy result (chunks='auto')"]
        ways = ["smaller chunks"] if is_chunk else ways
        if isinstance(self.measure, Cube):
            ways.append("fewer bins (z_range=, resolution=, above_ground=True)")
            extent += f" x {self.measure.axis.count:,} bins" if self.measure.axis else ""
            is_whole &= self.measure.axis is not None
        raise ValueError(
            f"{'one chunk' if is_chunk else 'the result'} would take "
            f"{'' if is_whole else 'at least '}{format_size(nbytes)} ({extent}), more than "
            f"max_bytes of {format_size(limit)}. Ask for {' or '.join(ways)}, or raise max_bytes"
        )

    def dataset(self, arrays: Mapping[str, Any]) -> xr.Dataset:
        """Label the arrays of the whole grid, which may be lazy."""
        plane = self.grid.plane
        mapping = {} if plane.pixels_are_cells else {"grid_mapping": "spatial_ref"}
        coordinates = self.grid.coordinates() | self.measure.coordinates()
        coordinates |= {
            name: (dimensions(v), arrays[name], v.attrs) for name, v in POSITIONS.items()
        }
        attributes = {k: v for survey in self.surveys for k, v in survey.attributes.items()}
        attributes |= {"definition": self.measure.definition} | plane.attributes
        return xr.Dataset(
            {
                name: (dimensions(v), arrays[name], v.attrs | mapping)
                for name, v in self.variables.items()
            },
            coordinates,
            attributes | {"cell_order": plane.order, "latitude": plane.latitude},
        )

    def tile(self, tile: Box, threads: int, opened: Sequence[Opened] | None = None) -> Arrays:
        """Make every variable of a tile, from leaves that are ``opened`` or else are opened now."""
        height, width = tile[2] - tile[0], tile[3] - tile[1]
        arrays: Arrays = {}
        for number, survey in enumerate(self.surveys):
            canvas = Canvas(self._own(survey), height, width)
            painter = _Painter(self, survey, tile, canvas)
            for leaves in [opened[number]] if opened else painter.open():
                painter.paint(leaves, threads)
            arrays |= {name + survey.suffix: array for name, array in canvas.arrays.items()}
        masks = [arrays["mask" + survey.suffix] for survey in self.surveys]
        return arrays | {"mask": functools.reduce(np.minimum, masks)}


class _Painter:
    """Paints one layer into one tile."""

    def __init__(self, plan: Plan, survey: Survey, tile: Box, canvas: Canvas) -> None:
        self._plane, self._measure = plan.grid.plane, plan.measure
        self._survey, self._layer, self._canvas = survey, survey.layer, canvas
        self._mask = canvas.arrays["mask"].reshape(-1)
        tiles = plan.grid.shifts(survey.boxes) + tile
        near = overlapping(survey.boxes, tiles)
        boxes = zip(survey.boxes[near].tolist(), tiles[near].tolist(), strict=True)
        self._views: dict[int, tuple[Box, Box]] = {
            shard: (tuple(box), tuple(view))
            for shard, (box, view) in zip(survey.shards[near].tolist(), boxes, strict=True)
        }
        """For each leaf that reaches the tile: its own box, and the tile, in the plane."""

    def open(self) -> Iterator[Opened]:
        def near(shard: int, cells: Ranges) -> Ranges:
            return cells_near(self._plane, cells, self._layer.shard_order, self._views[shard][1])

        unseen = self._survey.revisit(np.array(list(self._views), np.int64), near)
        while visits := list(itertools.islice(unseen, LEAVES_AT_ONCE)):
            yield visits, self._layer.fetched(visits)

    def _land(self, visit: Visit, cells: Indices) -> tuple[Landing, Any]:
        return self._plane.land(cells, *self._views[visit.shard])

    def _apply(self, visit: Visit, landing: Landing, digests: Digests) -> None:
        landing.mark(self._mask, FILLED)
        try:
            plane, canvas = self._plane, self._canvas
            batch = Batch(
                plane.order, plane.latitude, self._survey.weights, digests.cells, digests, digests
            )
            if isinstance(self._measure, Cube) and isinstance(landing, Placed):
                out = canvas.arrays["weight"].reshape(canvas.pixels, -1)
                canvas.put(landing, self._measure.bin_into(out, landing.pixels, batch))
            elif len(batch):
                canvas.put(landing, self._measure.compute(batch))
        except BadDigestError as error:
            cell = morton.to_decimal(morton.from_nested(error.cell, self._plane.order))
            raise ValueError(f"{visit.leaf.name}, cell {cell}: {error.fault}") from None

    def _mark_observed(self, visit: Visit, filled: list[Indices]) -> None:
        if not visit.leaf.exact_occupancy or sum(map(len, filled)) == ranges.size(visit.cells):
            return
        known = np.concatenate([*filled, [np.iinfo(np.int64).max]])
        for cells in ranges.batches(visit.cells, _CELLS_AT_ONCE):
            empty = cells[known[known.searchsorted(cells)] != cells]
            self._land(visit, empty)[0].mark(self._mask, OBSERVED)

    def paint(self, opened: Opened, threads: int) -> None:
        visits, pieces = opened
        in_any_order = self._plane.pixels_are_cells

        def prepare(job: tuple[Visit, Piece]) -> tuple[Visit, Indices, Any]:
            visit = job[0]
            if (digests := self._layer.digests(*job)) is None:
                return visit, np.empty(0, np.int64), None
            landing, inside = self._land(visit, digests.cells)
            work = landing, digests if inside is None else digests.take(inside)
            if in_any_order and len(work[1]):
                self._apply(visit, *work)
            return visit, digests.cells, None if in_any_order else work

        results = pool.ordered(prepare, pieces, threads=threads)
        unmarked = {visit.shard: visit for visit in visits}
        for shard, group in itertools.groupby(results, lambda result: result[0].shard):
            filled = []
            for visit, cells, work in group:
                filled.append(cells)
                if work is not None:
                    self._apply(visit, *work)
            self._mark_observed(unmarked.pop(shard), filled)
        for visit in unmarked.values():
            self._mark_observed(visit, [])
