"""Reading a granule: its index of positions picks the rows, which are then fetched ahead."""

import abc
import contextlib
import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube.errors import FormatError
from leafcube.formats.hive.datum import ELLIPSOID
from leafcube.readers.points import Points, clocks, hdf5
from leafcube.readers.points.area import Area, Degrees, Mask, bounds_of, is_placed, tiles_near
from leafcube.readers.points.chunks import Hdf5File
from leafcube.readers.points.hdf5 import Beam
from leafcube.readers.points.options import ICESAT2_BEAMS, ReadOptions, UsageError
from leafcube.readers.points.source import (
    BATCH_POINTS,
    Input,
    PointSource,
    Stream,
    TimeSpan,
    naming,
)
from leafcube.readers.points.tally import Tally

Arrays = dict[str, NDArray[Any]]

CLOUD_METRES = 150
"""What lies farther above a granule's own DEM is cloud. No tree is as tall."""
CLOUD = f"cloud, over {CLOUD_METRES} m above its DEM"

_ROWS_AHEAD = 2**21
_LEAST_GAP = 1000
"""Fewer unwanted rows than this are read rather than stepped over."""
_SAME_SPAN = 0.003
"""In seconds, about 20 m of track: stretches closer than this count as one."""


class Index(NamedTuple):
    """Where a beam's rows lie."""

    positions: tuple[Degrees, Degrees] | None
    """Longitudes and latitudes, if they were asked for and are there."""
    offsets: NDArray[np.integer] | None = None
    """Where the rows of each position begin, and the last end. Without it each has one row."""


class Piece(NamedTuple):
    """Rows of a beam that are read together."""

    beam: str
    rows: slice
    segments: slice | None = None
    """The positions of the index that those belong to, if it has `Index.offsets`."""
    offsets: NDArray[np.integer] | None = None
    """Their `Index.offsets`."""

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)


class Check(NamedTuple):
    """A filter on a column, which goes by the first of its ``names`` that a granule has."""

    names: tuple[str, ...]
    passes: Callable[[NDArray[Any]], Mask]
    fault: str
    keyword: str
    if_missing: Literal["refuse", "warn", "note"] = "refuse"


def apply_checks(tally: Tally, kept: Mask, checks: Iterable[Check], arrays: Arrays) -> None:
    """Narrow ``kept`` in place. A check without its column never lapses silently."""
    for names, passes, fault, keyword, if_missing in checks:
        found, name = next((n for n in names if n in arrays), None), names[0].rpartition("/")[2]
        if found is not None:
            tally.apply(kept, passes(arrays[found]), fault, keyword)
        elif if_missing == "refuse":
            raise FormatError(
                f"it has no {' or '.join(names)} to tell the {tally.noun} that are {fault}; "
                f"{keyword} reads them all"
            )
        elif if_missing == "warn":
            tally.lacks(name, fault, keyword)
        else:
            tally.remark(f"it has no {name} to filter by")


def cloud_check(dem: Sequence[str], heights: NDArray[Any]) -> Check:
    def passes(ground: NDArray[Any]) -> Mask:
        is_known = ground > -9000  # GEDI's fill is -999999
        return np.asarray(~(is_known & (heights > ground + CLOUD_METRES)))

    return Check(tuple(dem), passes, CLOUD, "keep_cloud=True", "note")


def _runs(chosen: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _joined(starts: Any, stops: Any, gap: float) -> list[tuple[Any, Any]]:
    """Return ascending ranges, with those that are less than ``gap`` apart as one."""
    if not len(starts):
        return []
    apart = starts[1:] - stops[:-1] >= gap
    return list(zip(starts[np.append(True, apart)], stops[np.append(apart, True)], strict=True))


def _time_spans(seconds: NDArray[Any], held: Mask) -> NDArray[np.float64]:
    """Return (n, 2): the first and last time of each run of ``held`` rows. NaN is passed over."""
    starts, inside = _runs(held)[0], seconds if held.all() else np.where(held, seconds, np.nan)
    ends = np.array([np.fmin.reduceat(inside, starts), np.fmax.reduceat(inside, starts)], float)
    ends = ends[:, ~np.isnan(ends[0])]
    first, last = ends[:, np.argsort(ends[0])]
    return np.reshape(_joined(first, np.maximum.accumulate(last), _SAME_SPAN), (-1, 2))


class Granule(PointSource, abc.ABC):
    """A NASA granule, which is one stream for each beam."""

    damage = hdf5.DAMAGE
    datum: str | None = ELLIPSOID
    beam_names: ClassVar[Sequence[str]] = ICESAT2_BEAMS

    required: Sequence[str]
    """The paths under a beam of arrays with a value for each row: longitude, latitude, others."""
    time: str
    optional: Sequence[str] = ()
    """Every other array that may be wanted."""

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.pieces: list[Piece] | None = None
        self._beams: dict[str, Beam] = {}
        self._granule: Hdf5File | None = None
        self._spans: list[TimeSpan] = []

    def _index_paths(self, *, with_positions: bool) -> Sequence[str]:
        """Return the arrays that `_index` is made from."""
        return self.required[:2] if with_positions else ()

    def _index(self, beam: Beam, arrays: Arrays) -> Index:
        return Index((arrays[self.required[0]], arrays[self.required[1]]) if arrays else None)

    @abc.abstractmethod
    def _load(self, beam: Beam, piece: Piece) -> Arrays:
        """Read a piece. This runs on any thread, and must not touch the tally."""

    @abc.abstractmethod
    def _points(self, beam: Beam, piece: Piece, arrays: Arrays) -> Iterator[Points]:
        """Yield the points of a piece that lie in the area and pass the filters."""

    def _open(self) -> None:
        self._granule = Hdf5File(self.file, self.options.threads)
        paths = [*self.required, self.time, *self.optional]
        beams = hdf5.open_beams(self._granule, self.beam_names, paths, self.options.beam)
        self._beams = {beam.name: beam for beam in beams if beam.rows(self.required)}
        if self._beams:
            self.tally.remark(f"from {', '.join(self._beams)}")
        if empty := [beam.name for beam in beams if beam.name not in self._beams]:
            self.tally.remark(f"empty, and skipped: {', '.join(empty)}")
        root, group = self._granule.root, self.required[0].partition("/")[0]
        if not self._beams and not any(f"{beam.name}/{group}" in root for beam in beams):
            self.tally.remark(
                f"no beam has {group}, as {self.file.kind} granules have; "
                f"it holds {', '.join(root) or 'nothing'}"
            )

    def close(self) -> None:
        if self._granule is not None:
            self._granule.root.close()
        self._granule, self._beams = None, {}

    @contextlib.contextmanager
    def _opened(self, *, close: bool) -> Iterator[None]:
        try:
            with naming(self.file.name, *self.damage):
                if self._granule is None:
                    self._open()
                yield
        except BaseException:
            self.close()
            raise
        if close:
            self.close()

    def _indexes(self, *, with_positions: bool) -> Iterator[tuple[Beam, Index]]:
        paths, beams = self._index_paths(with_positions=with_positions), self._beams.values()
        wanted = [(beam, {path: slice(None) for path in paths if path in beam}) for beam in beams]
        for beam, arrays in zip(beams, hdf5.read_beams(wanted), strict=True):
            yield beam, self._index(beam, arrays)

    def _rows(self, beam: Beam) -> int:
        return len(beam.column(self.required[0]))

    def _parts(self, beam: Beam, piece: Piece, paths: Iterable[str]) -> dict[str, slice]:
        """Return what to read of those arrays that are there, which have a value for each row."""
        return {p: piece.rows for p in paths if p in beam and beam.column(p, self._rows(beam))}

    def _pieces(self, beam: Beam, index: Index, chosen: Mask | None) -> Iterator[Piece]:
        """Cut the rows of the chosen positions, or else all rows, along the file's chunks."""
        column, offsets = beam.column(self.required[-1]), index.offsets
        chunk = min(column.chunks[0] if column.chunks else 1, self._batch_rows)
        ranges, step = [(0, len(column))], self._batch_rows - self._batch_rows % chunk
        if chosen is not None:
            starts, stops = (at if offsets is None else offsets[at] for at in _runs(chosen))
            ranges = _joined(starts, stops, max(chunk, _LEAST_GAP))
        for start, stop in ((int(start), int(stop)) for start, stop in ranges if stop > start):
            cuts = [start, *range(start - start % step + step, stop, step), stop]
            for rows in itertools.starmap(slice, itertools.pairwise(cuts)):
                if offsets is None:
                    yield Piece(beam.name, rows)
                else:
                    first, last = offsets.searchsorted(
                        [rows.start, rows.stop - 1], "right"
                    ).tolist()
                    own = offsets[first - 1 : last + 1].copy()
                    yield Piece(beam.name, rows, slice(first - 1, last), own)

    @property
    def _batch_rows(self) -> int:
        return BATCH_POINTS

    def prepare(self) -> Self:
        with self._opened(close=False):
            if self.pieces is None:
                self.pieces, area = [], self.area
                for beam, index in self._indexes(with_positions=area is not None):
                    chosen = area.near(*index.positions) if area and index.positions else None
                    self.pieces += (own := list(self._pieces(beam, index, chosen)))
                    bounds = bounds_of(*index.positions) if index.positions and not own else None
                    self.tally.skip(self._rows(beam) - sum(piece.size for piece in own), bounds)
        return self

    def fresh(self) -> Self:
        """Return a copy that reads the same pieces, and has counted nothing yet."""
        other = copy.copy(self)
        other.tally = Tally(self.noun)
        return other

    def meets_area(self) -> bool:
        """Tell by the index whether any of its rows may lie in the area."""
        with contextlib.closing(self.fresh()) as trial:
            return self.area is None or bool(trial.prepare().pieces)

    def split(self, tile_order: int, order: int, latitude: str) -> dict[int, Self]:
        """Return a source for each cell of ``tile_order`` that it crosses, by the cell's word.

        Its own tally counts every row as outside the area until it absorbs theirs.
        """
        tiles: dict[int, list[Piece]] = defaultdict(list)
        with self._opened(close=True):
            for beam, index in self._indexes(with_positions=True):
                if index.positions is None:
                    raise UsageError(f"scheduler= needs the positions of {beam.name}'s segments")
                lon, lat = index.positions
                self.tally.skip(self._rows(beam), bounds_of(lon, lat))
                near = self.area.near(lon, lat) if self.area else is_placed(lon, lat)
                words = tiles_near(lon[near], lat[near], tile_order, latitude)
                for tile in np.unique(words).tolist():
                    chosen = near.copy()
                    chosen[near] = (words == tile).any(axis=0)
                    tiles[tile] += self._pieces(beam, index, chosen)
        whole, parts = self.area or Area(None, order, latitude), {}
        for tile, pieces in tiles.items():
            parts[tile] = part = self.fresh()
            part.options = replace(self.options, area=replace(whole, tile=tile))
            part.file = replace(self.file, metadata={})
            part.pieces = pieces
        return parts

    def streams(self) -> Iterator[Stream]:
        self.prepare()
        with self._opened(close=True):
            loaded = pool.ordered(
                lambda piece: (piece, self._load(self._beams[piece.beam], piece)),
                self.pieces or (),
                threads=1,
                waits=self.file.stored.waits,
                cost=lambda piece: piece.size * BATCH_POINTS // self._batch_rows,
                budget=_ROWS_AHEAD,
            )
            with contextlib.closing(loaded):
                for name, own in itertools.groupby(loaded, lambda item: item[0].beam):
                    beam, self._spans = self._beams[name], []
                    if self.time not in beam and self.options.times:
                        beam.column(self.time)
                    spans = self._spans if self.time in beam else None
                    yield Stream(self._beam_batches(beam, own), name, spans)

    def _beam_batches(self, beam: Beam, loaded: Iterable[tuple[Piece, Arrays]]) -> Iterator[Points]:
        with self._opened(close=False):
            for piece, arrays in loaded:
                yield from (p for p in self._points(beam, piece, arrays) if p.z.size)

    def _held(self, lon: Degrees, lat: Degrees, arrays: Arrays) -> Mask:
        """Count a piece's rows, tell those that lie in the area, and note when those were flown."""
        held = self.tally.start(lon.size)
        if self.area is not None:
            held = self.area.holds(lon, lat)
            bounds = None if held.any() else bounds_of(lon, lat)
            self.tally.exclude(held.size - int(np.count_nonzero(held)), bounds)
        if self.time in arrays:
            spans = _time_spans(arrays[self.time], held)
            instants = clocks.from_delta_time(spans)
            if not (wrong := np.isnat(instants)).any():
                self._spans += map(tuple, instants)
            elif self.reads_times:
                raise FormatError(
                    f"its delta_time of {spans[wrong][0]:,.0f} s is no date of the mission, which "
                    "counts seconds from 2018; times=False reads it without times"
                )
        return held

    def _times(self, arrays: Arrays, rows: Any) -> clocks.Times | None:
        is_timed = self.reads_times and self.time in arrays
        return clocks.from_delta_time(arrays[self.time][rows]) if is_timed else None
