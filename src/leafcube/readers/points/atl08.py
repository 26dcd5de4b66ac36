"""The classes that ICESat-2's ATL08 gives to ATL03's photons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import pool
from leafcube.errors import FormatError
from leafcube.readers.points import hdf5
from leafcube.readers.points.chunks import Hdf5File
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

_COLUMNS = _TIMES, _SEGMENTS, _, _ = tuple(
    f"signal_photons/{name}"
    for name in ("delta_time", "ph_segment_id", "classed_pc_indx", "classed_pc_flag")
)
_SAME_PULSE = 1e-5
"""Seconds. Pulses are ten times as far apart."""
_SAME_PASS = 1.0

Rows = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Track:
    """When one beam of an ATL08 granule was flown. Segment ids alone recur in every orbit."""

    file: Input
    beam: str
    first: float
    last: float


def _tracks_of(file: Input) -> list[Track]:
    with naming(file.name, *hdf5.DAMAGE), Hdf5File(file) as granule:
        beams = hdf5.open_beams(granule, ICESAT2_BEAMS, _COLUMNS)
        full = [beam for beam in beams if beam.rows(_COLUMNS)]
        if (
            beams
            and not full
            and not any(f"{b.name}/signal_photons" in granule.root for b in beams)
        ):
            raise FormatError("this subset has no signal_photons, where ATL08 keeps the classes")
        ends = [(beam, {_TIMES: end}) for beam in full for end in (slice(1), slice(-1, None))]
        times = np.reshape([arrays[_TIMES] for arrays in hdf5.read_beams(ends)], (-1, 2))
    return [Track(file, beam.name, *sorted(own)) for beam, own in zip(full, times, strict=True)]


def tracks(files: Sequence[Input]) -> list[Track]:
    return [track for own in pool.each(_tracks_of, files, waits=True) for track in own]


class Classes:
    """Finds the classes of one ATL03 granule's photons among ATL08's tracks."""

    def __init__(self, file: Input, tracks: Sequence[Track]) -> None:
        self._release, self._tracks = hdf5.release(file), tracks
        self._runs: dict[Track, tuple[Rows, Rows]] = {}
        """The segments that a track lists, and the rows where they begin."""

    def forget(self) -> None:
        self._runs = {}

    def _listed(self, track: Track, ids: Rows) -> list[NDArray[Any]]:
        """Return a track's columns, for the stretch of the segments ``ids``."""
        with naming(track.file.name, *hdf5.DAMAGE), Hdf5File(track.file, 1) as granule:
            (beam,) = hdf5.open_beams(granule, [track.beam], _COLUMNS)
            if (runs := self._runs.get(track)) is None:
                each = beam.read({_SEGMENTS: slice(None)})[_SEGMENTS]
                starts = np.flatnonzero(np.append(True, each[1:] != each[:-1]))
                runs = self._runs[track] = each[starts], np.append(starts, each.size)
            segments, starts = runs
            shared = np.flatnonzero((segments >= ids.min()) & (segments <= ids.max()))
            rows = slice(starts[shared[0]], starts[shared[-1] + 1]) if shared.size else slice(0)
            return list(beam.read(dict.fromkeys(_COLUMNS, rows)).values())

    def of(
        self, beam: str, ids: Rows, offsets: Rows, times: NDArray[np.float64]
    ) -> NDArray[np.int8] | None:
        """Return the class of each of some photons, or None if no track covers them.

        ``offsets`` say where the segments ``ids`` begin among the photons, which have ``times``.
        """
        first, last = np.fmin.reduce(times) - _SAME_PASS, np.fmax.reduce(times) + _SAME_PASS
        mine = [t for t in self._tracks if t.beam == beam and t.first <= last and t.last >= first]
        # Each release numbers the photons anew.
        mine = [t for t in mine if hdf5.release(t.file) == self._release] or mine
        found, order = np.full(times.size, UNLISTED), np.argsort(ids, kind="stable")
        for track in sorted(mine, key=lambda track: track.file.version or ""):
            their_times, segments, places, codes = self._listed(track, ids)
            at = order[np.searchsorted(ids, segments, sorter=order).clip(max=ids.size - 1)]
            rows = offsets[at] + places.astype(np.int64) - 1
            shared = (
                (ids[at] == segments) & (rows >= 0) & (rows < offsets[at + 1].clip(max=times.size))
            )
            if not (np.abs(times[rows[shared]] - their_times[shared]) < _SAME_PULSE).all():
                raise FormatError(
                    f"the photons of {beam} do not have the times that {track.file.name} gives "
                    "them; are the two of one release, and cut by whole segments?"
                )
            found[rows[shared]] = codes[shared]
        return found if mine else None
