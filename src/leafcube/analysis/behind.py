"""The heights behind one value of a result: the same cells, shares, fields, period and datum."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from leafcube import cells as ranges
from leafcube.analysis import origin as origins
from leafcube.analysis import requests
from leafcube.analysis.ground.source import described
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.measures.height_axis import HeightAxis, Spread
from leafcube.analysis.origin import Origin
from leafcube.analysis.passes import TimeAxis, instants_in
from leafcube.analysis.requests import Request
from leafcube.analysis.targets.grid.projected import ProjectedPlane
from leafcube.analysis.targets.table.rows import cover_of, cover_of_polygons, sample_order
from leafcube.analysis.targets.table.zones import Circles, Cover, geocentric
from leafcube.cells import Indices, Ranges, cell_size
from leafcube.formats.geojson import Ring
from leafcube.geo.crs import transformed
from leafcube.geo.grid import Placement
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.batch import Batch
from leafcube.readers.hive.catalog import Catalog
from leafcube.tdigest.batch import Digests, Floats

_MOST_CENTROIDS = 2**24
_STEP, _MOST_BINS, _BINS_OF_VALUES = 0.5, 4000, 40
_CELLS_AT_ONCE = 1024
_HALF_AN_ORBIT = np.timedelta64(45, "m")

Shares = tuple[Ranges, Callable[[Indices], Floats]]
"""At least a zone's cells, and what gives the share of each of some ascending cells in it."""


def _shares_in(cover: Cover) -> Shares:
    def shares(cells: Indices) -> Floats:
        found = np.zeros(cells.size)
        for positions, _, hits in cover.runs(cells).links():
            found[positions] = hits / cover.samples
        return found

    return cover.cells, shares


class Circle(NamedTuple):
    lon: float
    lat: float
    radius: float | None = None
    """In metres. None is the one cell at the centre."""

    def shares(self, request: Request) -> Shares:
        order = request.scan.order if self.radius is None else sample_order(request)
        lon, lat, radius = np.array([[self.lon], [self.lat], [self.radius or 0]], np.float64)
        circles = Circles(lon, lat, radius, order, request.scan.latitude)
        is_cell = self.radius is None
        return _shares_in(Cover.of_points(circles) if is_cell else cover_of(request, circles))


class Polygon(NamedTuple):
    rings: list[Ring]

    def shares(self, request: Request) -> Shares:
        return _shares_in(cover_of_polygons(request, [self.rings]))


class Pixel(NamedTuple):
    """The first pixel of a north-up grid."""

    wkt: str
    placement: Placement

    def shares(self, request: Request) -> Shares:
        scan, itself, around = request.scan, (0, 0, 1, 1), (-1, -1, 2, 2)
        plane = ProjectedPlane.of_raster(
            scan.order, scan.latitude, self.wkt, self.placement, itself
        )
        plane = replace(plane, whole_cells=request.summary.whole_cells)

        def shares(cells: Indices) -> Floats:
            positions, _, found = plane.land(cells, around, itself)[0].shares()
            return np.bincount(positions, found, cells.size).astype(np.float64)

        left, top, across, down = self.placement
        x, y = left + across * np.array([0.5, 0, 0, 1, 1]), top + down * np.array([0.5, 0, 1, 0, 1])
        lon, lat = transformed(self.wkt, x, y, "INVERSE")
        places = geocentric(lon, lat)
        reach = np.nanmax(np.linalg.norm(places - places[:, :1], axis=0))
        circle = Circle(lon[0], lat[0], 1.1 * reach + 2 * cell_size(scan.order))
        return circle.shares(request)[0], shares


Zone = Circle | Polygon | Pixel


@dataclass(frozen=True)
class Reread:
    """The read that made a result, ready to be made again for one zone."""

    request: Request
    knows_cells: bool
    """If not, a zone may have more cells than the result gave it, as at the edge of its area."""

    @classmethod
    def of(cls, origin: Origin, catalog: Catalog) -> "Reread | None":
        """Return None for dense variables, which have no heights. Refuse another hive."""
        areas, catalog = origins.areas_of(origin, catalog), origins.as_it_was_read(origin, catalog)
        fields = origins.fields_of(origin)
        if all(catalog.schema.field(name).kind == "dense" for name in fields):
            return None
        judged = {key: origin[key] for key in ("ground", "max_ground_error") if key in origin}
        is_repeatable = len(judged) != 1  # an outside ground is not recorded
        judged = judged if is_repeatable else {}
        selection = Selection(catalog.order, areas or ())
        request = requests.metrics(
            catalog, fields, "weight", selection, in_zones=True, by=origin.get("by"), **judged
        )
        summary = replace(request.summary, whole_cells=bool(origin.get("whole_cells")))
        return cls(request._replace(summary=summary), areas is not None and is_repeatable)

    def _in_period(self, batches: list[Batch], times: Sequence[np.datetime64]) -> Iterator[Batch]:
        """Keep the period that starts at the first of ``times``; the second is the next one's."""
        by = self.request.summary.by or ""
        timeline = TimeAxis.of(by, (instants_in(batch.digests) for batch in batches))
        labels, start = timeline.labels, times[0]
        chosen = labels == start
        if by == "pass":  # a pass over the whole result reaches this zone some time after it starts
            later = (labels >= start) & (labels < times[1] if len(times) > 1 else True)
            chosen = later & ((labels < start + _HALF_AN_ORBIT) | (later.cumsum() == 1))
        for batch in batches:
            yield from (part for period, part in timeline.split(batch) if chosen[period])

    def digests(self, zone: Zone, times: Sequence[np.datetime64] = ()) -> "Pool":
        """Return a zone's cells; with ``by=``, in the period that starts at the first time."""
        request, batches, size = self.request, [], 0
        cells, shares_of = zone.shares(request)
        scan = replace(request.scan, selection=request.scan.selection.within(cells))
        for batch in scan.map(lambda batch: batch) if ranges.size(cells) else ():
            batches += [batch] if len(batch) else []
            if (size := size + int(batch.digests.sizes.sum())) > _MOST_CENTROIDS:
                raise ValueError(f"a profile is of at most {_MOST_CENTROIDS:,} centroids")
        parts = []
        for batch in self._in_period(batches, times) if request.summary.by else batches:
            shares = shares_of(batch.cells) * (request.measure.compute(batch)["weight"] > 0)
            if shares.any():
                parts.append((batch.digests.take(shares > 0), shares[shares > 0]))
        return Pool(request, parts)


class Pool(NamedTuple):
    """The digests of a zone's cells, in parts, and each one's share in the zone."""

    request: Request
    parts: list[tuple[Digests, Floats]]

    @property
    def weight(self) -> float:
        return float(sum(digests.totals @ shares for digests, shares in self.parts))

    @property
    def cells(self) -> int:
        return np.unique(np.concatenate([[], *(own.cells for own, _ in self.parts)])).size

    def spread(self, step: float) -> Spread | None:
        weights = self.request.scan.weights
        return Spread.summed(Spread.of(digests, step, weights) for digests, _ in self.parts)

    def profile(self, axis: HeightAxis) -> xr.DataArray:
        scan, total = self.request.scan, np.zeros(axis.count)
        cube = requests.cubes({"": scan})[""].measure
        assert isinstance(cube, Cube)
        for digests, shares in self.parts:
            for start in range(0, len(digests), _CELLS_AT_ONCE):
                some = digests.part(start, min(start + _CELLS_AT_ONCE, len(digests)))
                bins = np.zeros((len(some), axis.count))
                some.rasterize(bins, np.arange(len(some)), axis.start, axis.step, cube.binning)
                total += shares[start : start + len(some)] @ bins
        cube = replace(cube, step=axis.step, axis=axis)
        attrs = cube.variables(scan.weights)["weight"].attrs
        return xr.DataArray(total, {"z": cube.coordinates()["z"]}, "z", "weight", attrs)


def profiles(pools: Sequence[Pool]) -> list[xr.DataArray]:
    """Return the weight by height of each pool, all on one axis that leaves out strays."""
    means = [digests.centroids[0] for pool in pools for digests, _ in pool.parts]
    low, high = np.percentile(np.concatenate(means or [np.zeros(1)]), [1, 99])
    if all(field.holds_heights for field in described(pools[0].request.scan)):
        step = _STEP * max(math.ceil((high - low) / _STEP / _MOST_BINS), 1)
    else:  # values, which may be of any size
        step = 2.0 ** math.ceil(math.log2((high - low or abs(high) or 1) / _BINS_OF_VALUES))
    axis = HeightAxis.derived([pool.spread(step) for pool in pools], step)
    return [pool.profile(axis) for pool in pools]
