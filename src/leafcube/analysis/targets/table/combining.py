"""The values of a table: each cell is measured once, and goes to its own row or its zones'."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.passes import TimeAxis, instants_in
from leafcube.analysis.requests import Request
from leafcube.analysis.summary import CELLS, DOUBT, PASSES
from leafcube.analysis.targets.canvas import Arrays, Canvas, Measured, computed
from leafcube.analysis.targets.grid.layout import format_size
from leafcube.analysis.targets.landing import Landing, Shared, Unshared
from leafcube.analysis.targets.sweeps import Opened
from leafcube.analysis.targets.table.zones import Cover, ZoneRuns
from leafcube.cells import Indices
from leafcube.readers.hive.batch import Batch

_ID_BYTES = 100
"""What a row takes for its id, longitude and latitude."""


class TableRows(NamedTuple):
    owners: Indices
    """The cell or the zone of each row."""
    times: NDArray[np.datetime64] | None
    arrays: Arrays
    doubt: float
    """The doubtful weight of all the cells, each counted once."""


def _opened(request: Request) -> Opened:
    opened = Opened.of(request.scan, lambda shelf: request.scan.visits(None, shelf))
    return opened.held() if request.summary.by else opened


def of_cells(request: Request, max_bytes: int, threads: int) -> TableRows:
    """Return a row for each cell with data, ascending; with ``by=``, for each of its times."""
    opened, variables = _opened(request), request.variables
    if by := request.summary.by:
        instants = opened.map(lambda batch: instants_in(batch.digests), threads)
        request = request._replace(timeline=TimeAxis.of(by, instants))
    row_bytes = _ID_BYTES + sum(v.length * np.dtype(v.dtype).itemsize for v in variables.values())

    def rows_of(batch: Batch, parts: list[tuple[int, Batch]]) -> Arrays:
        cells = np.concatenate([batch.cells[:0], *(part.cells for _, part in parts)])
        periods = np.repeat([period for period, _ in parts], [len(part) for _, part in parts])
        order = cells.argsort(kind="stable")
        places, canvas = order.argsort(), Canvas(variables, cells.shape, request.summary)
        for _, part in parts:
            canvas.put(Unshared(places[: len(part)]), Measured(request.measure.compute(part)))
            places = places[len(part) :]
        if batch.doubt is not None and DOUBT in variables:
            _, own, theirs = np.intersect1d(cells, batch.doubt.cells, True, return_indices=True)
            canvas.put(Unshared(own, theirs), Measured({DOUBT: batch.doubt.weights}))
        return canvas.finished() | {"id": cells[order], "time": periods[order].astype(np.int64)}

    def work(batch: Batch) -> tuple[Arrays, float]:
        doubt = float(batch.doubt.weights.sum()) if batch.doubt else 0.0
        return rows_of(batch, list(request.split(batch))), doubt

    blank = Canvas(variables, (0,), request.summary).finished()
    parts = {name: [own] for name, own in blank.items()}
    parts |= {name: [np.empty(0, np.int64)] for name in ("id", "time")}
    count, doubtful = 0, 0.0
    for found, doubt in opened.map(functools.partial(computed, work), threads):
        count, doubtful = count + found["id"].size, doubtful + doubt
        if count * row_bytes > max_bytes:
            raise ValueError(
                f"the table would have at least {count:,} rows, and take more than max_bytes of "
                f"{format_size(max_bytes)}. Ask for a smaller area or fewer names, or raise it"
            )
        for name, own in found.items():
            parts[name].append(own)
    if not count:
        request.scan.catalog.warn_empty()
    arrays = {name: np.concatenate(parts.pop(name), axis=-1) for name in list(parts)}
    cells, periods = arrays.pop("id"), arrays.pop("time")
    times = None if request.timeline is None else request.timeline.labels[periods]
    return TableRows(cells, times, arrays, doubtful)


def _narrowed(runs: ZoneRuns, size: int) -> tuple[ZoneRuns, NDArray[np.bool_]]:
    """Return the runs among just the cells that are in one, and which of ``size`` those are."""
    starts, stops = (np.bincount(ends, minlength=size + 1) for ends in runs.bounds.T)
    wanted = np.cumsum(starts - stops)[:-1] > 0
    return runs._replace(bounds=np.append(0, np.cumsum(wanted))[runs.bounds]), wanted


def _among(runs: ZoneRuns, cells: Indices, some: Indices) -> ZoneRuns:
    """Return runs among ``cells`` as runs among ``some`` of them."""
    bounds = cells.searchsorted(some).searchsorted(runs.bounds)
    kept = bounds[:, 0] < bounds[:, 1]
    return ZoneRuns(bounds[kept], runs.owners[kept], runs.hits[kept])


def _sightings(by: str, cover: Cover, batch: Batch) -> tuple[Any, Indices, Any]:
    """Return a batch's times for the timeline; and zones, each with a time at which it has data."""
    if not len(batch):
        return np.empty(0, np.uint64), batch.cells, np.empty(0, np.uint64)
    own, runs = TimeAxis.of(by, [instants := instants_in(batch.digests)]), cover.runs(batch.cells)
    periods, cells = own.periods_of(batch.digests), batch.cells.repeat(batch.digests.sizes)
    zones = [
        np.unique(_among(runs, batch.cells, cells[periods == period]).owners)
        for period in range(len(own))
    ]
    times = instants[instants.searchsorted(own.starts)].repeat(list(map(len, zones)))
    return instants, np.concatenate([cells[:0], *zones]), times


def _timed(by: str, cover: Cover, opened: Opened, threads: int) -> tuple[TimeAxis, Indices]:
    """Return the timeline, and the ascending keys (zone * periods + period) that have data."""
    found = list(opened.map(functools.partial(_sightings, by, cover), threads))
    timeline = TimeAxis.of(by, (instants for instants, _, _ in found))
    keys = (zones * len(timeline) + timeline.periods_at(times) for _, zones, times in found)
    return timeline, np.unique(np.concatenate([np.empty(0, np.int64), *keys]))


def of_zones(request: Request, cover: Cover, threads: int) -> TableRows:
    """Return a row for each zone; with ``by=``, for each time at which it has data."""
    scan, measure, is_shared = request.scan, request.measure, request.summary.combine is not None
    request = request._replace(scan=replace(scan, selection=scan.selection.within(cover.cells)))
    opened, keys, count = _opened(request), np.arange(cover.zones.homes.size), 1
    if request.summary.by:
        timeline, keys = _timed(request.summary.by, cover, opened, threads)
        request, count = request._replace(timeline=timeline), max(len(timeline), 1)
    canvas = Canvas(request.variables, keys.shape, request.summary, measure)

    def work(batch: Batch) -> tuple[list[tuple[int, ZoneRuns, Measured]], float, int]:
        due, doubtful = [], 0.0
        everywhere = cover.runs(batch.cells) if len(batch) else None
        for period, part in request.split(batch):
            assert everywhere is not None
            runs, wanted = _narrowed(_among(everywhere, batch.cells, part.cells), len(part))
            if wanted.any():
                own = part if wanted.all() else part.take(wanted)
                reading = (
                    Measured(*measure.sample(own)) if is_shared else Measured(measure.compute(own))
                )
                due.append((period, runs, reading))
        if batch.doubt is not None and DOUBT in canvas.arrays:
            runs, wanted = _narrowed(cover.runs(batch.doubt.cells), batch.doubt.cells.size)
            due.append((0, runs, Measured({DOUBT: batch.doubt.weights[wanted]})))
            doubtful = float(batch.doubt.weights[wanted].sum())
        return due, doubtful, int(batch.cells[0]) if len(batch) else -1

    def landings(period: int, runs: ZoneRuns) -> Iterator[tuple[Indices, Landing]]:
        for cells, zones, hits in runs.links():
            rows = keys.searchsorted(zones * count + period)
            yield (
                rows,
                Shared.singly(rows, hits, cover.samples, cells)
                if is_shared
                else Unshared(rows, cells),
            )

    def is_complete(first: int, rows: Indices) -> NDArray[np.bool_]:
        return np.asarray(is_closed[rows] | (last_cells[rows] < first))

    filled, is_closed = np.zeros((2, keys.size), bool)
    doubtful, last_cells = 0.0, cover.last_cells()[keys // count]
    # The next batch's first cell tells which zones end in this one, so they need not wait for it.
    batches = opened.map(functools.partial(computed, work), threads)
    ending: list[Any] = [([], 0.0, np.iinfo(np.int64).max)]
    for (due, doubt, first), (*_, upcoming) in itertools.pairwise(itertools.chain(batches, ending)):
        for period, runs, reading in due:
            for rows, landing in landings(period, runs):
                filled[rows] |= DOUBT not in reading.values
                canvas.put(landing, reading)
                passed = rows[rows != rows[-1:]]  # the last zone may have more runs
                is_closed[passed] = last_cells[passed] < upcoming
                if canvas.is_due:
                    canvas.settle(functools.partial(is_complete, first))
        doubtful += doubt
    if cover.zones.homes.size and not filled.any():
        scan.catalog.warn_empty()
    arrays = canvas.finished()
    for name in arrays.keys() - {CELLS, PASSES, DOUBT}:
        arrays[name][..., ~filled] = np.nan
    times = None if request.timeline is None else request.timeline.labels[keys % count]
    return TableRows(keys // count, times, arrays, doubtful)
