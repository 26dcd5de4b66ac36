"""Time words: the uint64 that a hive keeps for each centroid, to and from ``datetime64``.

A word is an instant, exact to the nanosecond, or a range, as a merged centroid has. The word 0
means "no time". Times are UTC, in the years 1850 to 2141, and may be given as ``datetime64``,
``datetime``, ``date`` or ISO 8601 text. Every function takes arrays of any shape.
"""

import datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.formats.hive import time_words as _words

__all__ = [
    "bounds",
    "contained",
    "from_datetime64",
    "from_delta_time",
    "join",
    "overlaps",
    "to_datetime64",
]

Words = NDArray[np.uint64]
Times = NDArray[np.datetime64]
TimesLike = ArrayLike | datetime.date

_NAT = np.datetime64("NaT", "ns")


def _one_time(value: object) -> np.datetime64:
    if isinstance(value, str) and (value.endswith("Z") or {"+", "-"} & set(value[10:])):
        value = datetime.datetime.fromisoformat(value)
    if value is None or value != value:
        return _NAT
    if isinstance(value, datetime.datetime):
        if value.tzinfo is not None:
            value = value.astimezone(datetime.UTC).replace(tzinfo=None)
        value = value.isoformat()  # keeps the nanoseconds of a pandas Timestamp
    if not isinstance(value, str | datetime.date | np.datetime64):
        raise TypeError(f"a time must be a datetime64, a date or ISO 8601 text, got {value!r}")
    return np.datetime64(value)


def as_utc(times: TimesLike) -> Times:
    """Return a caller's times as ``datetime64`` with no zone. Numbers are a ``TypeError``."""
    given = np.asarray(times)
    if given.dtype.kind == "M":
        return given
    each = [_one_time(value) for value in given.reshape(-1).tolist()]
    return np.array(each, "datetime64" if each else "datetime64[ns]").reshape(given.shape)


def _as_words(words: ArrayLike) -> Words:
    # NumPy would make floats of a list of ints on both sides of 2**63.
    given = np.asarray(words, None if hasattr(words, "dtype") else object)
    whole = given.dtype.kind in "iu" or all(isinstance(w, int | np.integer) for w in given.flat)
    if not whole:
        raise TypeError(f"time words must be integers, got {given.flat[0]!r}")
    if given.dtype.kind != "u" and ((given < 0) | (given >= 2**64)).any():
        raise ValueError("time words must be in 0..2**64 - 1; keep them as uint64")
    return given.astype(np.uint64, copy=False)


def _period(start: TimesLike, end: TimesLike) -> tuple[Any, Any]:
    a, b = (_words.to_internal(as_utc(edge), clip=True) for edge in (start, end))
    if (a > b).any():
        raise ValueError(f"start must not be after end, got {start!r} and {end!r}")
    return a, b


def from_datetime64(times: TimesLike, last: TimesLike | None = None) -> Words:
    """Return the word of each instant, or with ``last`` of each range ``times`` to ``last``.

    NaT gives 0. A time outside 1850 to 2141, or a range that runs backwards, is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> int(lc.times.from_datetime64("2020-01-01"))
    10729324836993577984
    """
    first = as_utc(times)
    first, final = np.broadcast_arrays(first, first if last is None else as_utc(last))
    timed = ~(np.isnat(first) | np.isnat(final))
    words, start = np.zeros(first.shape, np.uint64), _words.to_internal(first[timed])
    if last is None:
        words[timed] = _words.instants(start)
        return words
    end = _words.to_internal(final[timed])
    if (start > end).any():
        raise ValueError("a range must not end before it starts")
    words[timed] = _words.ranges(start, end)
    return words


def from_delta_time(delta_time: ArrayLike) -> Words:
    """Return the word of each ICESat-2 or GEDI ``delta_time``, in seconds from 2018; 0 for NaN.

    Examples
    --------
    >>> import leafcube as lc
    >>> print(lc.times.to_datetime64(lc.times.from_delta_time(86400.5)))
    2018-01-02T00:00:00.500000000
    """
    seconds = np.asarray(delta_time, np.float64)
    words, timed = np.zeros(seconds.shape, np.uint64), ~np.isnan(seconds)
    words[timed] = _words.instants(_words.delta_time_to_internal(seconds[timed]))
    return words


def bounds(words: ArrayLike) -> tuple[Times, Times]:
    """Return each word's start and its excluded end as ``datetime64[ns]``; NaT for the word 0.

    An instant ends one nanosecond after it starts. A range is up to 4.3 s wider on either side
    than the times that went into it.

    Examples
    --------
    >>> import leafcube as lc
    >>> print(*lc.times.bounds(10729324834941246479))
    2019-12-31T23:59:58.846094336 2020-01-01T00:00:13.878479872
    """
    checked = _as_words(words)
    lo, hi = (_words.from_internal(edge) for edge in _words.bounds(checked))
    return np.where(checked == 0, _NAT, lo), np.where(checked == 0, _NAT, hi)


def to_datetime64(words: ArrayLike) -> Times:
    """Return each instant, or the middle of each range, as ``datetime64[ns]``; NaT for 0.

    A range can span years: `bounds` tells.

    Examples
    --------
    >>> import leafcube as lc
    >>> print(lc.times.to_datetime64(10729324836993577984))
    2020-01-01T00:00:00.000000000
    """
    start, end = bounds(words)
    return np.asarray(start + (end - start) // 2)


def join(words: ArrayLike) -> int:
    """Return the narrowest word that holds all of ``words``. Zeros are left out.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.times.join(lc.times.from_datetime64(["2020-01-01", "2020-01-01T00:00:10"]))
    10729324834941246479
    """
    return _words.join(_as_words(words))


def overlaps(words: ArrayLike, start: TimesLike, end: TimesLike) -> NDArray[np.bool_]:
    """Return whether any part of each word lies from ``start`` up to, but not at, ``end``.

    Examples
    --------
    >>> import leafcube as lc
    >>> words = lc.times.from_datetime64(["2019-06", "2020-02"], ["2020-06", "2020-03"])
    >>> lc.times.overlaps(words, "2020", "2021").tolist()
    [True, True]
    """
    return _words.overlaps(_as_words(words), *_period(start, end))


def contained(words: ArrayLike, start: TimesLike, end: TimesLike) -> NDArray[np.bool_]:
    """Return whether all of each word lies from ``start`` up to, but not at, ``end``.

    Examples
    --------
    >>> import leafcube as lc
    >>> words = lc.times.from_datetime64(["2019-06", "2020-02"], ["2020-06", "2020-03"])
    >>> lc.times.contained(words, "2020", "2021").tolist()
    [False, True]
    """
    return _words.contained(_as_words(words), *_period(start, end))
