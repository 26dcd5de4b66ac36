"""Waveforms from a GEDI L1B granule, as a point for each sample that stands above the noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.hive.datum import ELLIPSOID
from leafcube.readers.points import Points, hdf5
from leafcube.readers.points.options import GEDI_BEAMS, GEDI_WEAK_BEAMS, ReadOptions, UsageError
from leafcube.readers.points.source import Input, Mask, PointSource, naming

DEFAULT_SIGMA, DEFAULT_SENSITIVITY = 3.0, 0.9
ZAGG_SIGMA = 4.492301303
"""One false alarm in a thousand shots, each of 284 independent samples."""

_ZAGG_DEM_METRES = 200
_BATCH_SAMPLES = 2**21
_SHOT_COLUMNS = (
    "shot_number",
    "rx_sample_start_index",
    "rx_sample_count",
    "noise_mean_corrected",
    "noise_stddev_corrected",
    "geolocation/longitude_bin0",
    "geolocation/latitude_bin0",
    "geolocation/elevation_bin0",
    "geolocation/elevation_lastbin",
)
_L2A_COLUMNS = ("quality_flag", "degrade_flag", "sensitivity")
_ZAGG_L2A_COLUMNS = ("digital_elevation_model", "rx_assess/rx_clipbin_count")

Floats = NDArray[np.float64]


class _Shots(NamedTuple):
    start: NDArray[np.int64]
    """From 0."""
    samples: NDArray[np.int64]
    noise: Floats
    deviation: Floats
    lon: Floats
    lat: Floats
    top: Floats
    bottom: Floats

    def at(self, rows: Any) -> "_Shots":
        return _Shots._make(column[rows] for column in self)


@dataclass(frozen=True, slots=True)
class _Span:
    """The lowest and highest shot number in one beam of a granule."""

    file: Input
    beam: str
    first: int
    last: int

    def meets(self, other: "_Span") -> bool:
        return self.beam == other.beam and self.first <= other.last and self.last >= other.first


def _shot_numbers(array: Any) -> NDArray[np.uint64]:
    if array.dtype.kind == "f":
        raise FormatError(f"{array.name} holds floats, which cannot tell one shot from the next")
    return np.asarray(array[:], np.uint64)


def _spans(file: Input) -> list[_Span]:
    spans = []
    with naming(file.name, *hdf5.DAMAGE), hdf5.open_granule(file.path) as granule:
        for beam in GEDI_BEAMS:
            for array in hdf5.columns(hdf5.group(granule, beam), ["shot_number"]):
                numbers = _shot_numbers(array)
                spans.append(_Span(file, beam, int(numbers.min()), int(numbers.max())))
    return spans


def _joined(
    numbers: NDArray[np.uint64], spans: Sequence[_Span], names: Sequence[str]
) -> tuple[Mask, dict[str, Floats]]:
    """Tell which shots L2A lists, and return those of its columns ``names`` that it has."""
    listed, values = np.zeros(numbers.size, bool), dict[str, Floats]()
    for span in spans:
        with naming(span.file.name, *hdf5.DAMAGE), hdf5.open_granule(span.file.path) as granule:
            beam = granule[span.beam]
            theirs = _shot_numbers(beam["shot_number"])
            order = np.argsort(theirs, kind="stable")
            rows = order[np.searchsorted(theirs, numbers, sorter=order).clip(max=theirs.size - 1)]
            shared = theirs[rows] == numbers
            listed |= shared
            for name in names:
                if name in beam:
                    column = values.setdefault(name, np.full(numbers.size, np.nan))
                    column[shared] = hdf5.dataset(beam, name, theirs.size)[:][rows[shared]]
    return listed, values


def _strength(granule: Any, beam: str) -> str:
    return "weak" if beam in GEDI_WEAK_BEAMS else "strong"


def _samples(
    waveforms: Any, shots: _Shots, sigma: float, times: NDArray[np.datetime64] | None
) -> Points:
    """Return the samples above the noise. ``shots`` are in the order of their samples."""
    starts = shots.start - shots.start[0]
    values = waveforms[shots.start[0] : shots.start[-1] + shots.samples[-1]]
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
    counts = np.zeros(found.size, np.int64)
    counts[np.searchsorted(found, starts)] = shots.samples
    when = None if times is None else times[shot]
    return Points(shots.lon[shot], shots.lat[shot], z, weights, when, counts)


class GediL1b(PointSource):
    noun = "shots"
    takes = ("beam", "clip_sigma", "sensitivity", "keep_degraded", "keep_flagged")
    companion = "GEDI L2A"
    damage = hdf5.DAMAGE
    dataset = "GEDI01_B"
    field = "rx_flux"
    orders = (9, 12, 18)
    is_waveform = True
    datum = ELLIPSOID

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.is_zagg = options.clip_sigma == "zagg"
        given = DEFAULT_SIGMA if options.clip_sigma is None else options.clip_sigma
        self.sigma = ZAGG_SIGMA if given == "zagg" else float(given)
        self.l2a: list[_Span] | None = None

    @classmethod
    def open_all(
        cls, files: Sequence[Input], companions: Sequence[Input], options: ReadOptions
    ) -> Sequence[Self]:
        sources = super().open_all(files, companions, options)
        if not companions:
            if options.sensitivity is not None:
                raise UsageError("sensitivity= needs the L2A granules of these shots as inputs too")
            return sources
        spans = [span for file in companions for span in _spans(file)]
        for source in sources:
            own = _spans(source.file)
            source.l2a = [span for span in spans if any(map(span.meets, own))]
            if own and not source.l2a:
                raise UsageError(
                    f"{source.file.name}: none of the L2A granules has its shots; add the one of "
                    f"orbit {own[0].first // 10**13}, or give none and go without their filters"
                )
        used = {span.file for source in sources for span in source.l2a or ()}
        for file in companions:
            if file not in used:
                warn(f"{file.name} adds nothing, as no L1B granule among the inputs has its shots")
        return sources

    def _read(self) -> Iterator[Points]:
        self.tally.remark(f"samples over {self.sigma:.3g} deviations of the noise")
        if self.l2a is None:
            self.tally.remark("no L2A granule was given, so its filters were not applied")
        with hdf5.open_granule(self.file.path) as granule:
            for name in hdf5.chosen_beams(granule, GEDI_BEAMS, self.options.beam, _strength):
                if arrays := hdf5.columns(granule[name], _SHOT_COLUMNS):
                    yield from self._beam(granule[name], arrays)
                else:
                    self.tally.remark(f"{name} is empty, and skipped")

    def _beam(self, beam: Any, arrays: list[Any]) -> Iterator[Points]:
        numbers = _shot_numbers(arrays[0])
        start, samples = (array[:].astype(np.int64) for array in arrays[1:3])
        measures = (hdf5.floats(array).astype(np.float64) for array in arrays[3:])
        shots = _Shots(start - 1, samples, *measures)
        rows = np.flatnonzero(self._kept(beam, numbers, shots))
        if not rows.size:
            return
        rows = rows[np.argsort(start[rows], kind="stable")]
        shots, waveforms = shots.at(rows), hdf5.dataset(beam, "rxwaveform")
        room = np.diff(shots.start, append=waveforms.size)
        wrong = (shots.start < 0) | (shots.samples > np.minimum(room, np.iinfo(np.uint16).max))
        if waveforms.ndim != 1 or wrong.any():
            raise FormatError(
                f"the samples of shot {numbers[rows[wrong.argmax()]]} lie outside "
                f"{waveforms.name}, or among the next shot's"
            )
        times = hdf5.times(beam, numbers.size, slice(None), rows) if self.reads_times else None
        cuts = np.flatnonzero(np.diff(shots.start // _BATCH_SAMPLES)) + 1
        for part in map(slice, [0, *cuts], [*cuts, None]):
            yield _samples(
                waveforms, shots.at(part), self.sigma, times if times is None else times[part]
            )

    def _kept(self, beam: Any, numbers: NDArray[np.uint64], shots: _Shots) -> Mask:
        tally, options = self.tally, self.options
        kept = tally.start(numbers.size)
        is_whole = np.isfinite(shots.noise + shots.deviation + shots.top + shots.bottom)
        is_placed = (np.abs(shots.lon) <= 360) & (np.abs(shots.lat) <= 90)
        is_whole &= (shots.samples > 0) & (shots.deviation >= 0)
        tally.apply(kept, is_whole & is_placed, "without a position or a waveform", "")
        own = (
            {"geolocation/degrade": ("degraded", "keep_degraded=True")}
            if not options.keep_degraded
            else {}
        )
        if not (options.keep_flagged or self.is_zagg):
            own["stale_return_flag"] = "stale", "keep_flagged=True"
        for name, (fault, flag) in own.items():
            if name in beam:
                tally.apply(kept, hdf5.dataset(beam, name, kept.size)[:] == 0, fault, flag)
        if self.l2a is not None:
            spans = [span for span in self.l2a if span.beam == beam.name[1:]]
            listed, l2a = _joined(numbers, spans, _L2A_COLUMNS + _ZAGG_L2A_COLUMNS * self.is_zagg)
            tally.apply(kept, listed, "not in L2A", "")
            for name, passes, fault, flag in self._l2a_tests(shots) if spans else ():
                if name in l2a:
                    tally.apply(kept, passes(l2a[name]), fault, flag)
                elif name == "quality_flag":
                    raise FormatError(f"its L2A has no {name}; {flag} goes without")
                else:
                    tally.lacks(f"{name} in L2A", fault, flag)
        return kept

    def _l2a_tests(self, shots: _Shots) -> Iterator[tuple[str, Any, str, str]]:
        """Yield a column of L2A, a test of it, what fails the test, and the flag that lifts it."""
        options, least = self.options, self.options.sensitivity
        if self.is_zagg:
            middle = (shots.top + shots.bottom) / 2
            dem, clipped = _ZAGG_L2A_COLUMNS
            if not options.keep_flagged:
                yield clipped, lambda bins: bins <= 0, "saturated", "keep_flagged=True"
                fault = f"over {_ZAGG_DEM_METRES} m from the DEM"
                yield dem, lambda z: abs(middle - z) <= _ZAGG_DEM_METRES, fault, "keep_flagged=True"
        else:
            if not options.keep_degraded:
                yield "degrade_flag", lambda flags: flags == 0, "degraded", "keep_degraded=True"
            if not options.keep_flagged:
                yield (
                    "quality_flag",
                    lambda flags: flags == 1,
                    "flagged as poor",
                    "keep_flagged=True",
                )
                least = DEFAULT_SENSITIVITY if least is None else least
        if least:
            # L2A holds float32, in which 0.95 is a little less than 0.95.
            floor, fault = float(np.float32(least)), f"below sensitivity {least:g}"
            yield "sensitivity", lambda s: s >= min(floor, least), fault, "sensitivity="
