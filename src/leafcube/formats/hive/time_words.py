"""Time words, and the internal time that they count: ns from 1850-01-01 with no leap seconds.

A word is an instant to the nanosecond, or a range widened to about two seconds at its start and
four at its end. The word 0 means "no time".
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

U = np.uint64
Words = NDArray[np.uint64]
Internal = NDArray[np.uint64]

LATEST = 2**63 - 2**32 - 1
"""The last internal time that a range can end on, early in 2142."""

_SECOND = 10**9
_UNIX_EPOCH = 43829 * 86400
_DELTA_TIME_EPOCH = 5301590418
_INSTANT, _LOW = U(2**31), U(2**31 - 1)
_LEAPS = np.array(
    "1972-01 1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 "  # noqa: SIM905
    "1982-07 1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 "
    "1999-01 2006-01 2009-01 2012-07 2015-07 2017-01".split(),
    "datetime64[s]",
).astype(np.int64)
# Internal time less Unix time, before the first of those dates and from each of them on.
_AHEAD = (_UNIX_EPOCH + np.array([0, *range(-9, 19)], np.int64)) * _SECOND
_FIRST_DAY, _LAST_DAY = np.datetime64("1850-01-01"), np.datetime64("2142-01-01")


def to_internal(utc: ArrayLike, *, clip: bool = False) -> Internal:
    """Return the internal time of UTC ``datetime64`` values of any unit.

    NaT is a ``ValueError``. So is a time outside 1850..2141, unless ``clip`` moves it to the edge.
    """
    given = np.asarray(utc)
    if given.dtype.kind != "M":
        raise TypeError(f"times must be datetime64, got {given.dtype}")
    if np.isnat(given).any():
        raise ValueError("a time is NaT")
    # Compared as days, since a far date overflows when it is cast to nanoseconds.
    days = given.astype("datetime64[D]")
    early, late = days < _FIRST_DAY, days >= _LAST_DAY
    if not clip and (outside := early | late).any():
        raise ValueError(f"times must lie in the years 1850 to 2141, got {given[outside].flat[0]}")
    unix = given.astype("datetime64[ns]").astype(np.int64)
    with np.errstate(over="ignore"):
        internal = unix + _AHEAD[np.searchsorted(_LEAPS * _SECOND, unix, side="right")]
    return np.where(early, 0, np.where(late, LATEST, internal)).astype(U)


def from_internal(internal: ArrayLike) -> NDArray[np.datetime64]:
    """Return UTC ``datetime64[ns]``. A leap second reads as the second after it."""
    signed = np.asarray(internal, U).astype(np.int64)
    era = np.searchsorted(_LEAPS * _SECOND + _AHEAD[1:], signed, side="right")
    return np.asarray(signed - _AHEAD[era]).astype("datetime64[ns]")


def delta_time_to_internal(seconds: ArrayLike) -> Internal:
    """Return the internal time of ICESat-2's and GEDI's ``delta_time``, seconds from 2018."""
    given = np.asarray(seconds, np.float64)
    whole = np.floor(given)
    sound = (whole >= -_DELTA_TIME_EPOCH) & (whole < LATEST // _SECOND - _DELTA_TIME_EPOCH)
    if not sound.all():
        raise ValueError(f"delta_time must lie in the years 1850 to 2141, got {given[~sound][0]}")
    fraction = np.rint((given - whole) * _SECOND).astype(np.int64)
    return np.asarray((whole.astype(np.int64) + _DELTA_TIME_EPOCH) * _SECOND + fraction, U)


def instants(internal: ArrayLike) -> Words:
    """Return the word of each internal time."""
    time = np.asarray(internal, U)
    return np.asarray(time >> U(31) << U(32) | _INSTANT | time & _LOW)


def ranges(first: ArrayLike, last: ArrayLike) -> Words:
    """Return the narrowest range words that hold the internal times ``first`` to ``last``."""
    start, end = np.asarray(first, U), np.asarray(last, U)
    return np.asarray(start >> U(31) << U(32) | (end >> U(32)) + U(1))


def bounds(words: ArrayLike) -> tuple[Internal, Internal]:
    """Return each word's [lo, hi) in internal time; (0, 0) for the word 0."""
    word = np.asarray(words, U)
    start, low, instant = word >> U(32) << U(31), word & _LOW, word & _INSTANT != 0
    lo = np.where(instant, start + low, start)
    return lo, np.where(instant, lo + U(1), low << U(32))


def overlaps(words: ArrayLike, a: Any, b: Any) -> NDArray[np.bool_]:
    """Return whether any part of each word lies in the internal times [a, b)."""
    lo, hi = bounds(words)
    return np.asarray(np.maximum(lo, np.asarray(a, U)) < np.minimum(hi, np.asarray(b, U)))


def contained(words: ArrayLike, a: Any, b: Any) -> NDArray[np.bool_]:
    """Return whether all of each word lies in the internal times [a, b); never for the word 0."""
    lo, hi = bounds(words)
    return np.asarray((np.asarray(a, U) <= lo) & (hi <= np.asarray(b, U)) & (lo < hi))


def join_runs(words: Words, offsets: NDArray[np.int64]) -> Words:
    """Return the join of each run ``words[offsets[i]:offsets[i + 1]]``, leaving out zeros."""
    timed = words != 0
    edges = np.concatenate([[0], np.cumsum(timed)])[offsets]
    kept, filled = words[timed][: edges[-1]], edges[1:] > edges[:-1]
    joined = np.zeros(filled.size, U)
    if filled.any():
        starts = edges[:-1][filled]
        least, greatest = np.minimum.reduceat(kept, starts), np.maximum.reduceat(kept, starts)
        end = np.maximum.reduceat(bounds(kept)[1], starts)
        spanning = ranges(least >> U(32) << U(31), end - U(1))
        joined[filled] = np.where(least == greatest, least, spanning)
    return joined


def join(words: ArrayLike) -> int:
    """Return the one word that holds all of ``words``; 0 if none has a time."""
    flat = np.asarray(words, U).reshape(-1)
    return int(join_runs(flat, np.array([0, flat.size]))[0])
