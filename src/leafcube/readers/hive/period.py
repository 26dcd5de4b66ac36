"""A span of time that a hive is narrowed to, and what can be told about it without digests."""

import datetime
import enum
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, times
from leafcube.formats.hive import time_words
from leafcube.formats.hive.manifest import Manifest
from leafcube.formats.hive.stamp import Stamp

Moment: TypeAlias = str | int | datetime.date | np.datetime64 | None
"""ISO 8601 text, a year, a date or a time, in UTC unless it says otherwise; None is no bound."""

STRADDLING = ("overlaps", "contained")
_UNITS = {"yearly": "Y", "monthly": "M", "daily": "D"}
_EARLIEST, _LATEST = np.datetime64("1900", "ns"), np.datetime64("2140", "ns")
"""Time words reach a little further both ways."""


class Overlap(enum.IntEnum):
    """How much of some data lies in a period."""

    NONE = 0
    SOME = 1
    ALL = 2


def instant(moment: Any) -> np.datetime64:
    """Return a `Moment` as UTC nanoseconds, or raise ``ValueError``."""
    is_year = isinstance(moment, int | np.integer) and not isinstance(moment, bool)
    utc = times.as_utc(str(moment) if is_year else moment)
    if utc.ndim or np.isnat(utc):
        raise ValueError(f"{moment!r} is no date")
    if not _EARLIEST.astype("M8[D]") < utc.astype("M8[D]") < _LATEST.astype("M8[D]"):
        return _EARLIEST if utc.astype("M8[Y]") < np.datetime64("2000") else _LATEST
    exact: np.datetime64 = utc.astype("M8[ns]").flat[0]
    return exact


def _stated(texts: Any) -> tuple[np.datetime64, np.datetime64] | None:
    """Return a span that a document states, if it states a sound one."""
    try:
        first, last = (datetime.datetime.fromisoformat(text) for text in texts)
    except (TypeError, ValueError):
        return None
    start, end = (
        np.datetime64(t.replace(tzinfo=None) - (t.utcoffset() or datetime.timedelta()), "us")
        for t in (first, last)
    )
    return start, end


def window_span(manifest: Manifest, label: str) -> tuple[np.datetime64, np.datetime64] | None:
    """Return the start and the excluded end of a window, where the manifest or its label tells."""
    for window in manifest.windows:
        if window.label == label and (span := _stated((window.start, window.end))):
            return span
    if manifest.schedule not in _UNITS:
        return None
    try:
        start = np.datetime64("-".join(filter(None, (label[:4], label[4:6], label[6:]))))
    except ValueError:
        return None
    return start, start + np.ones((), start.dtype.str.replace("M8", "m8"))[()]


def window_labels(manifest: Manifest, time_range: Any) -> tuple[str, ...]:
    """Return the labels of a regular schedule from the first to the last of two stated times."""
    if manifest.schedule not in _UNITS or (span := _stated(time_range)) is None:
        return ()
    first, last = np.clip(span, _EARLIEST, _LATEST).astype(f"M8[{_UNITS[manifest.schedule]}]")
    steps = np.arange(first.astype(np.int64), last.astype(np.int64) + 1).astype(first.dtype)
    return tuple(str(step).replace("-", "") for step in steps)


@dataclass(frozen=True)
class Period:
    """From ``start`` up to but excluding ``end``."""

    start: np.datetime64
    end: np.datetime64
    straddling: str
    """Which merged centroids count: any that ``"overlaps"`` it, or only those ``"contained"``."""

    @classmethod
    def checked(cls, when: Any, straddling: Any) -> Self:
        if not isinstance(when, tuple | list | np.ndarray) or len(when) != 2:
            raise ValueError(f"when must be (start, end), such as ('2020', '2021'), got {when!r}")
        try:
            start, end = (
                bound if moment is None else instant(moment)
                for moment, bound in zip(when, (_EARLIEST, _LATEST), strict=True)
            )
        except (TypeError, ValueError):
            raise ValueError(
                f"when must be two dates or times, such as '2020-06-01', got {when!r}"
            ) from None
        if start >= end:
            raise ValueError(f"when must end after it starts, and excludes its end; got {when!r}")
        return cls(start, end, _checks.choice("straddling", straddling, STRADDLING))

    def __str__(self) -> str:
        start, end = (
            ".." if t in (_EARLIEST, _LATEST) else np.datetime_as_string(t, "auto")
            for t in (self.start, self.end)
        )
        return f"{start}/{end}"

    def within(self, other: "Period | None") -> "Period":
        """Return the part that lies in an earlier selection."""
        if other is None:
            return self
        start, end = max(self.start, other.start), min(self.end, other.end)
        if start >= end:
            raise ValueError(f"when={self} lies outside {other}, which was selected before")
        return Period(start, end, self.straddling)

    def overlap(self, span: tuple[np.datetime64, np.datetime64] | None) -> Overlap:
        """Place data that lies in ``span``, its end excluded, or at unknown times."""
        if span is None:
            return Overlap.SOME
        start, end = np.clip(np.array(span, "M8[us]"), *np.array([_EARLIEST, _LATEST], "M8[us]"))
        if end <= self.start or start >= self.end:
            return Overlap.NONE
        return Overlap.ALL if self.start <= start and end <= self.end else Overlap.SOME

    def overlap_of_stamp(self, stamp: Stamp) -> Overlap:
        span = _stated(stamp.record.get("time_range"))  # its ends are cut to whole seconds
        return self.overlap(span and (span[0], span[1] + np.timedelta64(1, "s")))

    @property
    def _internal(self) -> tuple[Any, Any]:
        start, end = time_words.to_internal(np.array([self.start, self.end]))
        return start, end

    def may_hold(self, words: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Tell which shards' time words reach into the period. One that lists none, 0, may."""
        return np.asarray(time_words.overlaps(words, *self._internal) | (words == 0))

    def sift(self, words: NDArray[np.uint64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Tell which centroids count, and which straddle a bound, whether they count or not."""
        may = time_words.overlaps(words, *self._internal)  # never so for one without a time
        sure = time_words.contained(words, *self._internal)
        return may if self.straddling == "overlaps" else sure, may & ~sure
