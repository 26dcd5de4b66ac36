"""Photons from an ICESat-2 ATL03 granule."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import Points, atl08
from leafcube.readers.points.area import is_placed
from leafcube.readers.points.granule import (
    Arrays,
    Check,
    Granule,
    Index,
    Piece,
    apply_checks,
    cloud_check,
)
from leafcube.readers.points.hdf5 import Beam
from leafcube.readers.points.options import (
    EVERY_PHOTON,
    LOW_SIGNAL,
    SURFACES,
    ReadOptions,
    UsageError,
    class_codes,
)
from leafcube.readers.points.source import Input

_CONFIDENCE, _QUALITY = "heights/signal_conf_ph", "heights/quality_ph"
_COUNTS, _FIRSTS = "geolocation/segment_ph_cnt", "geolocation/ph_index_beg"
_POSITIONS = "geolocation/reference_photon_lon", "geolocation/reference_photon_lat"
_IDS, _DEGRADED, _DEM = "geolocation/segment_id", "geolocation/podppd_flag", "geophys_corr/dem_h"
_CLASSES = "classes"
_DEM_REACH = 5
"""The DEM under a photon is the highest of this many segments each way, as it blurs cliffs."""
_MOST_UNPLACED = 1000

# Early releases and many subsets have neither flag, and are read with a warning.
# The tens of quality_ph tell of saturation, which alone spoils no photon.
_NO_ECHO = Check(
    (_QUALITY,), lambda q: q % 10 == 0, "instrument echoes", "keep_echoes=True", "warn"
)
_WELL_LOCATED = Check(
    (_DEGRADED,), lambda f: f == 0, "poorly geolocated", "keep_degraded=True", "warn"
)


def _offsets(beam: Beam, counts: NDArray[Any], photons: int) -> NDArray[np.integer] | None:
    """Return where each 20 m segment's photons begin, or None if the file's accounts fail."""
    counts, small = counts.astype(np.int64), np.min_scalar_type(photons)
    # The counts are trusted before the index, which some clips have off by one.
    if counts.size and counts.min() >= 0 and counts.max() <= photons and counts.sum() == photons:
        return np.append(0, np.cumsum(counts)).astype(small)
    if _FIRSTS not in beam or beam.column(_FIRSTS).shape != counts.shape:
        return None
    firsts = np.append(beam.read({_FIRSTS: slice(None)})[_FIRSTS].astype(np.int64) - 1, photons)
    given = firsts[firsts >= 0]
    if given[0] or np.diff(given).min() < 0:
        return None
    return np.minimum.accumulate(np.where(firsts < 0, photons, firsts)[::-1])[::-1].astype(small)


class Atl03(Granule):
    noun = "photons"
    takes = (
        *("confidence", "surface", "beam", "classes"),
        *("keep_echoes", "keep_degraded", "keep_cloud"),
    )
    companion = "ATL08"
    dataset = "ATL03"
    required = ("heights/lon_ph", "heights/lat_ph", "heights/h_ph")
    time = "heights/delta_time"

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.codes = class_codes(options.classes, atl08.CLASSES, "ATL08")
        self.classes: atl08.Classes | None = None
        self.confidence = options.confidence
        # ATL08 has a signal finder of its own, and classes photons that ATL03 calls noise.
        if self.confidence is None and (options.surface or not options.classes):
            self.confidence = LOW_SIGNAL
        is_filtered = self.confidence != EVERY_PHOTON
        wanted = {
            _CONFIDENCE: is_filtered and self.confidence is not None,
            _QUALITY: is_filtered and not options.keep_echoes,
            _DEGRADED: is_filtered and not options.keep_degraded,
            _DEM: is_filtered and not options.keep_cloud,
            _IDS: bool(self.codes),
        }
        self.optional = [_COUNTS, _FIRSTS, *_POSITIONS, *filter(wanted.get, wanted)]

    @classmethod
    def open_all(
        cls, files: Sequence[Input], companions: Sequence[Input], options: ReadOptions
    ) -> Sequence[Self]:
        if options.classes and not companions:
            raise UsageError("classes= needs the ATL08 granules of these ATL03 ones as inputs too")
        if companions and not options.classes:
            warn("the ATL08 granules change nothing without classes=, such as classes='ground'")
        sources = super().open_all(files, companions, options)
        if options.classes:
            tracks = atl08.tracks(companions)
            for source in sources:
                source.classes = atl08.Classes(source.file, tracks)
        return sources

    def close(self) -> None:
        super().close()
        if self.classes is not None:
            self.classes.forget()

    def _index_paths(self, *, with_positions: bool) -> Sequence[str]:
        return (_COUNTS, *_POSITIONS) if with_positions else (_COUNTS,)

    def _index(self, beam: Beam, arrays: Arrays) -> Index:
        counts = arrays.get(_COUNTS)
        is_flat = counts is not None and counts.ndim == 1
        if not is_flat or (offsets := _offsets(beam, arrays[_COUNTS], self._rows(beam))) is None:
            return Index(None)
        if not all(np.shape(arrays.get(path, ())) == arrays[_COUNTS].shape for path in _POSITIONS):
            return Index(None, offsets)
        lon, lat = (arrays[path] for path in _POSITIONS)
        is_empty = offsets[1:] == offsets[:-1]
        lon[is_empty] = np.nan
        unplaced = np.flatnonzero(~is_placed(lon, lat) & ~is_empty).tolist()
        if len(unplaced) > _MOST_UNPLACED:
            return Index(None, offsets)
        for segment in unplaced:
            rows = slice(int(offsets[segment]), int(offsets[segment + 1]))
            own = beam.read(dict.fromkeys(self.required[:2], rows)).values()
            lon[segment], lat[segment] = (np.fmax.reduce(values) for values in own)
        return Index((lon, lat), offsets)

    def _load(self, beam: Beam, piece: Piece) -> Arrays:
        photons, segments = self._rows(beam), piece.segments
        parts = self._parts(beam, piece, (*self.required, self.time, _QUALITY))
        if _CONFIDENCE in self.optional:
            hint = f"; confidence={EVERY_PHOTON} takes every photon without it"
            if (flags := beam.column(_CONFIDENCE, hint=hint)).shape != (photons, len(SURFACES)):
                raise FormatError(f"{flags.path} has shape {flags.shape}, not ({photons}, 5){hint}")
            parts[_CONFIDENCE] = piece.rows
        if segments is None or piece.offsets is None:
            return self._load_unsegmented(beam, piece, parts)
        count = len(beam.column(_COUNTS))
        parts |= {p: segments for p in (_DEGRADED, _IDS) if p in beam and beam.column(p, count)}
        before = min(segments.start, _DEM_REACH)
        if _DEM in beam and beam.column(_DEM).shape == (count,):
            parts[_DEM] = slice(segments.start - before, segments.stop + _DEM_REACH)
        arrays, offsets = beam.read(parts), piece.offsets.astype(np.int64) - piece.rows.start
        if _DEM in arrays:
            padded = np.pad(arrays[_DEM].astype("f4"), _DEM_REACH, constant_values=np.nan)
            highest = np.fmax.reduce(sliding_window_view(padded, 2 * _DEM_REACH + 1), axis=1)
            arrays[_DEM] = highest[before : before + offsets.size - 1]
        for path in arrays.keys() & {_DEGRADED, _DEM}:
            arrays[path] = np.repeat(arrays[path], np.diff(offsets.clip(0, piece.size)))
        if self.classes is not None:
            for path in (_IDS, self.time):
                beam.column(path, hint=", which joins ATL08 to it")
            found = self.classes.of(beam.name, arrays[_IDS], offsets, arrays[self.time])
            arrays |= {} if found is None else {_CLASSES: found}
        return arrays

    def _load_unsegmented(self, beam: Beam, piece: Piece, parts: dict[str, slice]) -> Arrays:
        """Read photons whose segments are missing or do not add up."""
        mismatch = f"the segments of /{beam.name}/geolocation do not match its photons"
        if self.codes:
            raise FormatError(f"{mismatch}, so ATL08 cannot be joined to them")
        arrays = beam.read(parts | ({_DEGRADED: slice(None)} if _DEGRADED in beam else {}))
        if _DEGRADED in arrays:
            if arrays[_DEGRADED].any():
                raise FormatError(f"{mismatch}; keep_degraded=True reads the photons without them")
            arrays[_DEGRADED] = np.zeros(piece.size, np.int8)
        return arrays

    def _points(self, beam: Beam, piece: Piece, arrays: Arrays) -> Iterator[Points]:
        lon, lat, z = (arrays[path] for path in self.required)
        kept, tally = self._held(lon, lat, arrays), self.tally
        if _CONFIDENCE in arrays:
            passes, surfaces = (arrays[_CONFIDENCE] >= self.confidence).T, self.options.surface
            anywhere = np.logical_or.reduce(
                [passes[SURFACES.index(s)] for s in surfaces or SURFACES]
            )
            over = f" over {' or '.join(surfaces)}" * bool(surfaces)
            tally.apply(kept, anywhere, f"below confidence {self.confidence}{over}", "confidence=")
        if self.codes:
            if _CLASSES not in arrays:
                tally.remark(f"no ATL08 granule covers all of {beam.name}")
            chosen = np.isin(arrays.get(_CLASSES, atl08.UNLISTED), self.codes)
            tally.apply(kept, chosen, "of another class or none", "classes=", few=0.005)
        checks = _NO_ECHO, _WELL_LOCATED, cloud_check([_DEM], z)
        apply_checks(tally, kept, [c for c in checks if c.names[0] in self.optional], arrays)
        yield Points(lon[kept], lat[kept], z[kept], times=self._times(arrays, kept))
