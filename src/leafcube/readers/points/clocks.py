"""The times of points, as UTC ``datetime64[ns]``. One that cannot be right is NaT."""

import time

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.formats.hive import time_words

Times = NDArray[np.datetime64]

WEEK_SECONDS = 7 * 86400

_GPS_SECOND_OF_2018 = 1_198_800_018
_UNIX_SECOND_OF_2018 = 1_514_764_800
_GPS_SECOND_OF_1993 = 409_881_608
"""GPS came into service then, and airborne lidar with it."""


def latest_delta_time() -> float:
    """Return tomorrow, in seconds from 2018. Nothing has been measured later."""
    return time.time() - _UNIX_SECOND_OF_2018 + 86400


def _from_2018(seconds: NDArray[np.float64], earliest: float) -> Times:
    is_sound = (seconds >= earliest) & (seconds <= latest_delta_time())
    internal = time_words.delta_time_to_internal(np.where(is_sound, seconds, 0))
    times = time_words.from_internal(internal)
    times[~is_sound] = np.datetime64("NaT", "ns")
    return times


def from_delta_time(seconds: ArrayLike) -> Times:
    """Convert ICESat-2's and GEDI's seconds from 2018."""
    return _from_2018(np.asarray(seconds, np.float64), 0)


def from_gps(seconds: NDArray[np.float64], offset: int) -> Times:
    """Convert GPS seconds from which ``offset`` has been taken."""
    earliest = _GPS_SECOND_OF_1993 - _GPS_SECOND_OF_2018
    return _from_2018(seconds + (offset - _GPS_SECOND_OF_2018), earliest)
