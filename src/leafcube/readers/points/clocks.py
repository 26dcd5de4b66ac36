"""The times of points, as UTC ``datetime64[ns]``. One that cannot be right is NaT."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.formats.hive import time_words

Times = NDArray[np.datetime64]

_GPS_SECOND_OF_2018 = 1_198_800_018
_LAS_ADJUSTMENT = 10**9
_CENTURY_SECONDS = 100 * 365 * 86400
_FIRST_DAY, _LAST_DAY = np.datetime64("1850-01-01"), np.datetime64("2142-01-01")
_NAT = np.datetime64("NaT", "ns")


def from_delta_time(seconds: ArrayLike) -> Times:
    """Convert ICESat-2's and GEDI's seconds from 2018."""
    given = np.asarray(seconds, np.float64)
    is_sound = np.abs(given) < _CENTURY_SECONDS
    times = time_words.from_internal(
        time_words.delta_time_to_internal(np.where(is_sound, given, 0))
    )
    times[~is_sound] = _NAT
    return times


def from_adjusted_gps(seconds: ArrayLike) -> Times:
    """Convert LAS's GPS seconds less 10^9. Writers that have no time put 0."""
    given = np.asarray(seconds, np.float64)
    return from_delta_time(np.where(given, given + (_LAS_ADJUSTMENT - _GPS_SECOND_OF_2018), np.nan))


def from_column(column: Any) -> Times:
    """Convert a pandas column of timestamps or ISO 8601 text. Without a zone they are UTC."""
    import pandas as pd

    stamps = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    times = stamps.dt.tz_localize(None).to_numpy()
    days = times.astype("datetime64[D]")
    is_sound = (days >= _FIRST_DAY) & (days < _LAST_DAY)
    return np.where(is_sound, times.astype("datetime64[ns]"), _NAT)
