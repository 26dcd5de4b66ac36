"""Photons from an ICESat-2 ATL03 granule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.hive.datum import ELLIPSOID
from leafcube.readers.points import Points, atl08, hdf5
from leafcube.readers.points.options import (
    EVERY_PHOTON,
    LOW_SIGNAL,
    SURFACES,
    ReadOptions,
    UsageError,
    class_codes,
)
from leafcube.readers.points.source import Input, Mask, PointSource

_COORDINATES = ("lon_ph", "lat_ph", "h_ph")


def _confidences(heights: Any, photons: int) -> Any:
    hint = f"; confidence={EVERY_PHOTON} takes every photon without it"
    flags = hdf5.dataset(heights, "signal_conf_ph", hint=hint)
    if flags.shape != (photons, len(SURFACES)):
        raise FormatError(f"{flags.name} has shape {flags.shape}, not ({photons}, 5){hint}")
    return flags


def _well_located(geolocation: Any, photons: int) -> Mask:
    """Tell the photons whose 20 m segment has nominal geolocation."""
    is_degraded = hdf5.dataset(geolocation, "podppd_flag")[:] != 0
    if not is_degraded.any():
        return np.ones(photons, bool)
    hint = "; keep_degraded=True reads the photons without it"
    counts = hdf5.dataset(geolocation, "segment_ph_cnt", is_degraded.size, hint)[:].astype(np.int64)
    # The counts are trusted before the index, which some clips have off by one.
    if counts.min() >= 0 and counts.max() <= photons and counts.sum() == photons:
        return np.repeat(~is_degraded, counts)
    firsts = hdf5.dataset(geolocation, "ph_index_beg", counts.size, hint)[:].astype(np.int64) - 1
    firsts, is_degraded = firsts[firsts >= 0], is_degraded[firsts >= 0]
    lengths = np.diff(firsts, append=photons)
    if not firsts.size or firsts[0] or lengths.min() < 0:
        raise FormatError(f"the segments of {geolocation.name} do not match its photons{hint}")
    return np.repeat(~is_degraded, lengths)


class Atl03(PointSource):
    noun = "photons"
    takes = ("confidence", "surface", "beam", "classes", "keep_echoes", "keep_degraded")
    companion = "ATL08"
    damage = hdf5.DAMAGE
    dataset = "ATL03"
    datum = ELLIPSOID

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.codes = class_codes(options.classes, atl08.CLASSES, "ATL08")
        self.tracks: Sequence[atl08.Track] = ()
        self.confidence = options.confidence
        # ATL08 has a signal finder of its own, and classes photons that ATL03 calls noise.
        if self.confidence is None and (options.surface or not options.classes):
            self.confidence = LOW_SIGNAL
        self.as_released = None if options.classes else self._as_released

    @classmethod
    def open_all(
        cls, files: Sequence[Input], companions: Sequence[Input], options: ReadOptions
    ) -> Sequence[Self]:
        if options.classes and not companions:
            raise UsageError("classes= needs the ATL08 granules of these ATL03 ones as inputs too")
        if companions and not options.classes:
            warn("the ATL08 granules change nothing without classes=, such as classes='ground'")
        sources = super().open_all(files, companions, options)
        tracks = [track for file in companions if options.classes for track in atl08.tracks(file)]
        for source in sources:
            source.tracks = tracks
        return sources

    def _as_released(self) -> Iterator[Points]:
        unfiltered = replace(self.options, keep_echoes=True, keep_degraded=True, times=False)
        return Atl03(self.file, replace(unfiltered, surface=unfiltered.surface[-1:]))._read()

    def _read(self) -> Iterator[Points]:
        with hdf5.open_granule(self.file.path) as granule:
            wanted = self.options.beam
            for beam, arrays in hdf5.icesat2_beams(
                granule, wanted, "heights", _COORDINATES, self.tally
            ):
                yield from self._beam(granule[beam], arrays)

    def _classes(self, beam: Any, photons: int) -> NDArray[np.int8]:
        classes = atl08.classes(beam, photons, self.tracks)
        if classes is None:
            self.tally.remark(f"no ATL08 granule covers {beam.name[1:]}")
            return np.full(photons, atl08.UNLISTED)
        return classes

    def _filters(self, beam: Any, photons: int) -> tuple[Any, Mask | None]:
        """Return ``quality_ph`` and the well located photons, where they are wanted and there."""
        quality = located = None
        if self.confidence == EVERY_PHOTON:
            return None, None
        if not self.options.keep_echoes:
            if "quality_ph" in beam["heights"]:
                quality = hdf5.dataset(beam["heights"], "quality_ph", photons)
            else:
                self.tally.lacks("quality_ph", "instrument echoes", "keep_echoes=True")
        if not self.options.keep_degraded:
            if "geolocation/podppd_flag" in beam:
                located = _well_located(beam["geolocation"], photons)
            else:
                self.tally.lacks("podppd_flag", "poorly geolocated", "keep_degraded=True")
        return quality, located

    def _beam(self, beam: Any, coordinates: list[Any]) -> Iterator[Points]:
        heights, photons, tally = beam["heights"], len(coordinates[0]), self.tally
        takes_any = self.confidence in (None, EVERY_PHOTON)
        confidences = None if takes_any else _confidences(heights, photons)
        surfaces = self.options.surface or SURFACES
        over = f" over {' or '.join(surfaces)}" * bool(self.options.surface)
        classes = self._classes(beam, photons) if self.codes else None
        quality, located = self._filters(beam, photons)
        for part in hdf5.parts(photons):
            kept = tally.start(part.stop - part.start)
            if confidences is not None:
                passes = (confidences[part] >= self.confidence).T
                anywhere = np.logical_or.reduce([passes[SURFACES.index(s)] for s in surfaces])
                fault = f"below confidence {self.confidence}{over}"
                tally.apply(kept, anywhere, fault, "confidence=")
            if classes is not None:
                chosen = np.isin(classes[part], self.codes)
                tally.apply(kept, chosen, "of another class or none", "classes=", few=0.005)
            if quality is not None:
                # The tens tell of saturation, which alone spoils no photon.
                tally.apply(kept, quality[part] % 10 == 0, "instrument echoes", "keep_echoes=True")
            if located is not None:
                tally.apply(kept, located[part], "poorly geolocated", "keep_degraded=True")
            if kept.any():
                lon, lat, z = (hdf5.floats(array, part)[kept] for array in coordinates)
                times = hdf5.times(heights, photons, part, kept) if self.reads_times else None
                yield Points(lon, lat, z, times=times)
