"""Waveforms from a GEDI L1B granule, as a point for each sample that stands above the noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import Points, gedi, hdf5
from leafcube.readers.points.area import Mask, is_placed
from leafcube.readers.points.chunks import Hdf5File
from leafcube.readers.points.granule import (
    Arrays,
    Check,
    Granule,
    Piece,
    apply_checks,
    cloud_check,
)
from leafcube.readers.points.hdf5 import Beam
from leafcube.readers.points.options import GEDI_BEAMS, ReadOptions, UsageError
from leafcube.readers.points.source import Input, naming
from leafcube.readers.points.tally import Tally

DEFAULT_SIGMA = 3.0
ZAGG_SIGMA = 4.492301303
"""One false alarm in a thousand shots, each of 284 independent samples."""

_ZAGG_DEM_METRES = 200
_MOST_SLANT = 0.001
"""In degrees, about 100 m: how far a lowest mode can lie from its first sample."""
_BATCH_SAMPLES = 2**21
_GAP_SAMPLES = 2**16
_NUMBERS, _STARTS, _COUNTS = "shot_number", "rx_sample_start_index", "rx_sample_count"
_NOISE = "noise_mean_corrected", "noise_stddev_corrected"
_ENDS = "geolocation/elevation_bin0", "geolocation/elevation_lastbin"
_FIRST_BIN = "geolocation/longitude_bin0", "geolocation/latitude_bin0"
_LAST_BIN = "geolocation/longitude_lastbin", "geolocation/latitude_lastbin"
_DEGRADE, _STALE, _DEM = "geolocation/degrade", "stale_return_flag", f"geolocation/{gedi.DEM}"
_CLIPPED = "rx_clipbin_count", "rx_assess/rx_clipbin_count"
_WAVEFORMS, _LISTED = "rxwaveform", "listed in L2A"

Floats = NDArray[np.float64]


class _Shots(NamedTuple):
    start: NDArray[np.int64]
    """From 0."""
    samples: NDArray[np.int64]
    noise: Floats
    deviation: Floats
    top: Floats
    bottom: Floats
    lon: Floats
    lat: Floats
    eastward: Floats
    """In degrees, from ``lon`` to the last sample; 0 where ``lon`` is already the lowest mode's."""
    northward: Floats

    def at(self, rows: Any) -> "_Shots":
        return _Shots._make(column[rows] for column in self)


@dataclass(frozen=True, slots=True)
class _Numbers:
    """The lowest and highest shot number in one beam of a granule."""

    file: Input
    beam: str
    first: int
    last: int

    def meets(self, other: "_Numbers") -> bool:
        return self.beam == other.beam and self.first <= other.last and self.last >= other.first


def _eastward(start: Floats, stop: Floats) -> Floats:
    return (stop - start + 180) % 360 - 180


def _shot_numbers(beam: Beam, values: NDArray[Any]) -> NDArray[np.uint64]:
    if values.dtype.kind == "f":
        path = beam.column(_NUMBERS).path
        raise FormatError(f"{path} holds floats, which cannot tell one shot from the next")
    return values.astype(np.uint64, copy=False)


def _numbers_in(file: Input) -> list[_Numbers]:
    with naming(file.name, *hdf5.DAMAGE), Hdf5File(file, 1) as granule:
        beams = [b for b in hdf5.open_beams(granule, GEDI_BEAMS, [_NUMBERS]) if b.rows([_NUMBERS])]
        found = hdf5.read_beams([(beam, {_NUMBERS: slice(None)}) for beam in beams])
        return [
            _Numbers(file, beam.name, int(numbers.min()), int(numbers.max()))
            for beam, arrays in zip(beams, found, strict=True)
            for numbers in [_shot_numbers(beam, arrays[_NUMBERS])]
        ]


def _joined(numbers: NDArray[np.uint64], l2a: Sequence[_Numbers], names: Sequence[str]) -> Arrays:
    """Return those of L2A's columns ``names`` that it has, and which shots it lists."""
    joined: Arrays = {_LISTED: np.zeros(numbers.size, bool)}
    for own in l2a:
        with naming(own.file.name, *hdf5.DAMAGE), Hdf5File(own.file, 1) as granule:
            (beam,) = hdf5.open_beams(granule, [own.beam], [_NUMBERS, *names])
            theirs = _shot_numbers(beam, beam.read({_NUMBERS: slice(None)})[_NUMBERS])
            order = np.argsort(theirs, kind="stable")
            rows = order[np.searchsorted(theirs, numbers, sorter=order).clip(max=theirs.size - 1)]
            shared = theirs[rows] == numbers
            rows = rows[shared] if shared.any() else rows[:0]
            part = slice(rows.min(), rows.max() + 1) if rows.size else slice(0, 0)
            arrays = beam.read(
                {n: part for n in names if n in beam and beam.column(n, theirs.size)}
            )
        joined[_LISTED] |= shared
        for name, values in arrays.items():
            column = joined.setdefault(name, np.full(numbers.size, np.nan))
            column[shared] = values[rows - part.start]
    return joined


def _samples(
    values: NDArray[Any], shots: _Shots, sigma: float
) -> tuple[Points, NDArray[np.intp], tuple[Floats, Floats]]:
    """Return the samples above the noise, the shot of each, and where the shots lie.

    ``shots`` are in the order of their samples, and ``values`` begin with the first one's.
    """
    starts = shots.start - shots.start[0]
    thresholds = np.repeat(
        shots.noise + sigma * shots.deviation, np.diff(starts, append=values.size)
    )
    above = values > thresholds
    # A shot with nothing above the noise is still counted, by one point of no weight.
    found = np.flatnonzero(above)
    is_silent = np.searchsorted(found, starts) == np.searchsorted(found, starts + shots.samples)
    found = np.insert(found, np.searchsorted(found, starts[is_silent]), starts[is_silent])
    shot = np.repeat(
        np.arange(starts.size), np.diff(np.searchsorted(found, starts), append=found.size)
    )
    is_sample = found - starts[shot] < shots.samples[shot]  # and not padding
    found, shot = found[is_sample], shot[is_sample]

    share = (found - starts[shot]) / np.maximum(shots.samples - 1, 1)[shot]
    z = shots.top[shot] + (shots.bottom - shots.top)[shot] * share
    weights = np.where(above[found], values[found] - shots.noise[shot], 0.0)
    counts, firsts = np.zeros(found.size, np.int64), np.searchsorted(found, starts)
    counts[firsts] = shots.samples
    # The lowest peak is the last sample that rises above the one before it.
    rises = (np.diff(weights, prepend=0) > 0) | (np.diff(found, prepend=-2) > 1) | (counts > 0)
    lowest = np.maximum.reduceat(share * rises, firsts)
    lon = shots.lon + shots.eastward * lowest
    lat = shots.lat + shots.northward * lowest
    return Points(lon[shot], lat[shot], z, weights, None, counts), shot, (lon, lat)


class GediL1b(Granule):
    noun = "shots"
    takes = ("beam", "clip_sigma", "sensitivity", "keep_degraded", "keep_flagged", "keep_cloud")
    companion = "GEDI L2A"
    dataset = "GEDI01_B"
    field = "rx_flux"
    orders = (9, 12, 18)
    is_waveform = is_shot = True
    beam_names = GEDI_BEAMS
    required = (*_FIRST_BIN, _NUMBERS, _STARTS, _COUNTS, *_NOISE, *_ENDS)
    time = "delta_time"
    optional = (_WAVEFORMS, *_LAST_BIN, _DEGRADE, _STALE, _DEM, _CLIPPED[0])

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.is_zagg = options.clip_sigma == "zagg"
        given = DEFAULT_SIGMA if options.clip_sigma is None else options.clip_sigma
        self.sigma = ZAGG_SIGMA if given == "zagg" else float(given)
        self.l2a: list[_Numbers] | None = None
        self.tally.remark(f"samples over {self.sigma:.3g} deviations of the noise")

    @classmethod
    def open_all(
        cls, files: Sequence[Input], companions: Sequence[Input], options: ReadOptions
    ) -> Sequence[Self]:
        sources = super().open_all(files, companions, options)
        if not companions:
            if options.sensitivity is not None:
                raise UsageError("sensitivity= needs the L2A granules of these shots as inputs too")
            for source in sources:
                source.tally.remark("no L2A granule was given, so its filters were not applied")
            return sources
        oldest_first = sorted(companions, key=lambda file: file.version or "")
        found = pool.each(_numbers_in, [*files, *oldest_first], waits=True)
        theirs = [numbers for own in found[len(files) :] for numbers in own]
        for source, own in zip(sources, found, strict=False):
            shared, release = (
                [n for n in theirs if any(map(n.meets, own))],
                hdf5.release(source.file),
            )
            source.has_companion = True
            source.l2a = [n for n in shared if hdf5.release(n.file) == release] or shared
            # One that lies outside the area needs none, and a search would not have found it.
            if own and not shared and source.meets_area():
                raise UsageError(
                    f"{source.file.name}: none of the L2A granules has its shots; add the one of "
                    f"orbit {own[0].first // 10**13}, or give none and go without their filters"
                )
        used = {numbers.file for source in sources for numbers in source.l2a or ()}
        for file in companions:
            if file not in used:
                warn(f"{file.name} adds nothing, as no L1B granule among the inputs needs it")
        return sources

    def _checks(self, arrays: Arrays) -> list[Check]:
        options, flagged = self.options, "keep_flagged=True"
        nothing = np.array(np.nan)
        top, bottom = (arrays.get(path, nothing) for path in _ENDS)
        checks = [Check((_DEGRADE,), lambda flags: flags == 0, "degraded", "keep_degraded=True")]
        if options.keep_degraded or (_DEGRADE not in arrays and "degrade_flag" in arrays):
            checks = []
        if self.is_zagg:
            if self.l2a is not None and not options.keep_flagged:
                middle, far = (top + bottom) / 2, f"over {_ZAGG_DEM_METRES} m from the DEM"
                zaggs = (
                    Check(_CLIPPED[::-1], lambda bins: bins <= 0, "saturated", flagged),
                    Check((gedi.DEM,), lambda z: abs(middle - z) <= _ZAGG_DEM_METRES, far, flagged),
                )
                checks += [check._replace(if_missing="warn") for check in zaggs]
            if options.sensitivity:
                checks += gedi.shot_checks(options, (), "")[-1:]
            return checks
        # L2A's quality flag also marks stale shots. They have no return above the noise.
        if not options.keep_flagged and (_STALE in arrays or self.l2a is None):
            checks.append(Check((_STALE,), lambda flags: flags == 0, "stale", flagged, "warn"))
        if self.l2a is not None:
            theirs = gedi.shot_checks(options, gedi.L2A_FLAGS, "degrade_flag")
            is_covered = _DEGRADE in arrays and "degrade_flag" not in arrays
            checks += [c for c in theirs if not (is_covered and c.fault == "degraded")]
        if not options.keep_cloud:
            dem = [gedi.DEM, _DEM] if gedi.GROUND in arrays else [_DEM]
            checks.append(cloud_check(dem, arrays.get(gedi.GROUND, bottom)))
        return checks

    def _load(self, beam: Beam, piece: Piece) -> Arrays:
        paths = [*self.required, self.time, *self.optional[1:]]
        arrays = beam.read(self._parts(beam, piece, paths))
        numbers = _shot_numbers(beam, arrays[_NUMBERS])
        if self.l2a is None:
            return arrays
        names = [*gedi.L2A_FLAGS, "degrade_flag", "sensitivity", gedi.DEM]
        names += [_CLIPPED[1]] if self.is_zagg else [gedi.GROUND, *gedi.GediL2a.positions]
        return arrays | _joined(numbers, [n for n in self.l2a if n.beam == beam.name], names)

    def _shots(self, arrays: Arrays) -> _Shots:
        start, samples = (arrays[path].astype(np.int64) for path in (_STARTS, _COUNTS))
        *measures, lon, lat = (
            arrays[path].astype(float) for path in (*_NOISE, *_ENDS, *_FIRST_BIN)
        )
        eastward = northward = np.zeros(lon.size)
        if not self.is_zagg:
            last_lon, last_lat = (arrays.get(path, np.nan * lon) for path in _LAST_BIN)
            mode_lon, mode_lat = (arrays.get(path, np.nan * lon) for path in gedi.GediL2a.positions)
            # A shot that L2A could not process may have any position there.
            aside = _eastward(lon, mode_lon) * np.cos(np.radians(lat)), mode_lat - lat
            has_mode = is_placed(mode_lon, mode_lat) & (np.hypot(*aside) < _MOST_SLANT)
            slants = is_placed(last_lon, last_lat) & ~has_mode
            if not (has_mode.any() or slants.any()):
                self.tally.remark(
                    "it has no position of a last sample, so shots lie at their first"
                )
            eastward = np.where(slants, _eastward(lon, last_lon), 0)
            northward = np.where(slants, last_lat - lat, 0)
            lon, lat = np.where(has_mode, mode_lon, lon), np.where(has_mode, mode_lat, lat)
        return _Shots(start - 1, samples, *measures, lon, lat, eastward, northward)  # type: ignore[call-arg]

    def _filter(self, tally: Tally, kept: Mask, shots: _Shots, arrays: Arrays) -> None:
        is_whole = np.isfinite(shots.noise + shots.deviation + shots.top + shots.bottom)
        is_whole &= (shots.samples > 0) & (shots.deviation >= 0) & is_placed(shots.lon, shots.lat)
        tally.apply(kept, is_whole, "without a position or a waveform", "")
        if _LISTED in arrays:
            tally.apply(kept, arrays[_LISTED], "not in L2A", "")
        if kept.any():
            apply_checks(tally, kept, self._checks(arrays), arrays)

    def _waveforms(
        self, beam: Beam, shots: _Shots, numbers: NDArray[Any]
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yield runs of ``shots``, which are in the order of their samples, with those samples."""
        waveforms, ends = beam.column(_WAVEFORMS), shots.start + shots.samples
        room = np.diff(shots.start, append=len(waveforms))
        wrong = (shots.start < 0) | (shots.samples > np.minimum(room, np.iinfo(np.uint16).max))
        if len(waveforms.shape) != 1 or wrong.any():
            raise FormatError(
                f"the samples of shot {numbers[wrong.argmax()]} lie outside {waveforms.path}, "
                "or among the next shot's"
            )

        def read(part: slice) -> tuple[slice, NDArray[Any]]:
            rows = slice(int(shots.start[part][0]), int(ends[part][-1]))
            return part, beam.read({_WAVEFORMS: rows})[_WAVEFORMS]

        is_cut = np.diff(shots.start // _BATCH_SAMPLES) > 0
        cuts = np.flatnonzero(is_cut | (shots.start[1:] - ends[:-1] > _GAP_SAMPLES)) + 1
        parts = map(slice, [0, *cuts], [*cuts, None])
        return pool.ordered(read, parts, threads=1, waits=self.file.stored.waits, ahead=4)

    def _points(self, beam: Beam, piece: Piece, arrays: Arrays) -> Iterator[Points]:
        # Without L2A only its waveform says where a shot lies, so the area's count comes last.
        shots, area = self._shots(arrays), self.area
        wanted = np.ones(piece.size, bool) if area is None else area.near(shots.lon, shots.lat)
        self._filter(Tally(self.noun), wanted, shots, arrays)
        rows = np.flatnonzero(wanted)
        rows = rows[np.argsort(shots.start[rows], kind="stable")]
        times, chosen = self._times(arrays, rows), shots.at(rows)
        runs = self._waveforms(beam, chosen, arrays[_NUMBERS][rows]) if rows.size else ()
        for part, values in runs:
            points, shot, places = _samples(values, chosen.at(part), self.sigma)
            shots.lon[rows[part]], shots.lat[rows[part]] = places
            points = points if times is None else replace(points, times=times[part][shot])
            yield points if area is None else points.at(area.holds(*places)[shot])
        self._filter(self.tally, self._held(shots.lon, shots.lat, arrays), shots, arrays)
