"""The classes that ICESat-2's ATL08 gives to ATL03's photons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.readers.points import hdf5
from leafcube.readers.points.options import ICESAT2_BEAMS
from leafcube.readers.points.source import Input, naming

CLASSES = {
    "noise": (0,),
    "ground": (1,),
    "canopy": (2,),
    "top": (3,),
    "top-of-canopy": (3,),
    "vegetation": (2, 3),
}
UNLISTED = np.int8(-1)

_COLUMNS = ("delta_time", "ph_segment_id", "classed_pc_indx", "classed_pc_flag")
_SAME_PULSE = 1e-5
"""Seconds. Pulses are ten times as far apart."""

Rows = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Track:
    """When one beam of an ATL08 granule was flown. Segment ids alone recur in every orbit."""

    file: Input
    beam: str
    first: float
    last: float


def tracks(file: Input) -> list[Track]:
    found = []
    with naming(file.name, *hdf5.DAMAGE), hdf5.open_granule(file.path) as granule:
        beams = [beam for beam in ICESAT2_BEAMS if hdf5.group(granule, beam) is not None]
        for beam in beams:
            if arrays := hdf5.columns(hdf5.group(granule[beam], "signal_photons"), _COLUMNS):
                found.append(Track(file, beam, *sorted([arrays[0][0], arrays[0][-1]])))
        if beams and not any("signal_photons" in granule[beam] for beam in beams):
            raise FormatError("this subset has no signal_photons, where ATL08 keeps the classes")
    return found


def _first_rows(geolocation: Any, counts: Rows) -> Iterator[Rows]:
    """Yield each account of where the segments' photons begin. Clips get one or the other wrong."""
    yield np.cumsum(counts) - counts
    if "ph_index_beg" in geolocation:
        yield hdf5.dataset(geolocation, "ph_index_beg", counts.size)[:].astype(np.int64) - 1


def _have_times(photon_times: Any, rows: Rows, times: NDArray[np.float64]) -> bool:
    if rows.size and not 0 <= rows.min() <= rows.max() < len(photon_times):
        return False
    order = np.argsort(rows, kind="stable")
    rows, times = rows[order], times[order]
    for part in hdf5.parts(len(photon_times)):
        here = slice(*np.searchsorted(rows, [part.start, part.stop]))
        if here.start < here.stop:
            gaps = photon_times[part][rows[here] - part.start] - times[here]
            if not (np.abs(gaps) < _SAME_PULSE).all():
                return False
    return True


def _joined(beam: Any, photon_times: Any, track: Track) -> tuple[Rows, NDArray[Any]]:
    """Return the rows of the ATL03 photons that a track lists, and their classes."""
    with naming(track.file.name, *hdf5.DAMAGE), hdf5.open_granule(track.file.path) as granule:
        listed = hdf5.columns(granule[f"{track.beam}/signal_photons"], _COLUMNS)
        times, segments, places, codes = (array[:] for array in listed)
    ids = hdf5.dataset(beam, "geolocation/segment_id")[:]
    counts = hdf5.dataset(beam, "geolocation/segment_ph_cnt", ids.size)[:].astype(np.int64)
    if not ids.size:
        raise FormatError(f"{beam.name}/geolocation has no segments to join ATL08 by")
    order = np.argsort(ids, kind="stable")
    at = order[np.searchsorted(ids, segments, sorter=order).clip(max=ids.size - 1)]
    shared = (ids[at] == segments) & (places <= counts[at])
    for firsts in _first_rows(beam["geolocation"], counts):
        rows = firsts[at[shared]] + places[shared].astype(np.int64) - 1
        if _have_times(photon_times, rows, times[shared]):
            return rows, codes[shared]
    raise FormatError(
        f"the photons of {track.beam} do not have the times that {track.file.name} gives them; "
        "are the two of one release, and cut by whole segments?"
    )


def classes(beam: Any, photons: int, tracks: Sequence[Track]) -> NDArray[np.int8] | None:
    """Return the class of each photon of an ATL03 beam, or None if no track covers it."""
    times = hdf5.dataset(beam["heights"], "delta_time", photons, ", which joins ATL08 to it")
    first, last = sorted([times[0], times[-1]])
    mine = [t for t in tracks if t.beam == beam.name[1:] and t.first <= last and t.last >= first]
    if not mine:
        return None
    found = np.full(photons, UNLISTED)
    for track in mine:
        rows, codes = _joined(beam, times, track)
        found[rows] = codes
    return found
