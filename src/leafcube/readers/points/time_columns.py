"""A table's column of times, in the spellings that can be read one way only."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import clocks, columns
from leafcube.readers.points.numbers import parse_column

NOT_A_TIME = "is not a date such as 2020-03-01 or 2020-03-01T12:00:00, from 1850 to 2141"

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{4}}|{_MONTH} \d\d?,? \d{{4}})(?!\d)",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(T|$)")
_YEAR_LAST = re.compile(r"^(\d\d?)([-/.])(\d\d?)\2(\d{4})(?!\d)")
_CLOCK = r"(,? \d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?( ?(z|utc|gmt|[-+]\d\d:?\d\d))?)?"
_FIRST_DAY, _LAST_DAY = np.datetime64("1850-01-01"), np.datetime64("2142-01-01")
_FILLS = (-9999, -999)
_NAT = np.datetime64("NaT", "ns")


def is_day_first(cells: Sequence[Any]) -> bool | None:
    """Tell the order in dates such as ``14/03/2020`` from some cells, if they show it."""
    dates = list(filter(None, (_YEAR_LAST.match(str(cell).strip()) for cell in cells)))
    # Nobody writes the month first with points.
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    return None if day_first == any(int(date[3]) > 12 for date in dates) else day_first


def holds_times(name: str, cells: Sequence[Any]) -> bool:
    """Tell whether a column that is named for times has any, from its first ``cells``."""
    texts = [str(cell).strip() for cell in cells]
    is_clear = any(_DATE.match(text) or _COMPACT.match(text) for text in texts)
    return columns.counts_time(name) or is_clear or is_day_first(texts) is not None


def _parsed(column: Any, form: str) -> clocks.Times:
    stamps = pd.to_datetime(column, utc=True, format=form, errors="coerce")
    times = stamps.dt.tz_localize(None).to_numpy()
    days = times.astype("datetime64[D]")
    return np.where((days >= _FIRST_DAY) & (days < _LAST_DAY), times.astype("datetime64[ns]"), _NAT)


def _from_dates(column: Any, day_first: bool | None) -> clocks.Times:
    """Convert timestamps or text. Without a zone they are UTC."""
    if column.dtype.kind == "M":
        return _parsed(column, "ISO8601")
    times = _parsed(text := column.astype(str), "ISO8601")
    if (rows := np.flatnonzero(np.isnat(times) & column.notna().to_numpy())).size:
        codes, cells = text.iloc[rows].str.strip().factorize()
        if day_first is not None:
            cells = cells.str.replace(
                _YEAR_LAST, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True
            )
        is_clear = cells.str.fullmatch(_DATE.pattern.removesuffix(r"(?!\d)") + _CLOCK, case=False)
        # pandas would take a month past 12 for the day.
        is_clear &= ~cells.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)")
        times[rows] = _parsed(pd.Series(cells.where(is_clear)), "mixed")[codes]
    return times


@dataclass(frozen=True, slots=True)
class TimeColumn:
    file: str
    name: str
    is_chosen: bool
    """Whether the caller named it."""
    is_needed: bool
    day_first: bool | None

    def read(self, column: Any, decimal: str, place: Callable[[int], str]) -> clocks.Times:
        """Convert a pandas column. ``place`` says where a row is in the file."""

        def problem(rows: Any, fault: str) -> str:
            row = int(rows.argmax())
            return f"{place(row)}: {str(column.iloc[row])!r} under {self.name!r} {fault}"

        is_given = column.notna().to_numpy(bool, copy=True)
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        is_count = column.dtype.kind != "M" and columns.counts_time(self.name)
        if not is_count or any(_DATE.match(str(cell)) for cell in column[is_given][:1]):
            times = _from_dates(column, self.day_first)
        elif columns.is_delta_time(self.name):
            seconds = parse_column(column, decimal, stated=True, small=False)[0]
            is_given &= ~(np.isin(seconds, _FILLS) | (np.abs(seconds) > 1e30))
            if (is_late := is_given & (seconds > clocks.latest_delta_time())).any():
                fault = "lies in the future, as seconds from 2018; give date=, or times=False"
                raise FormatError(problem(is_late, fault))
            times = clocks.from_delta_time(seconds)
            if not self.is_chosen:  # such values count from the start of a day, a week or a run
                times[seconds < clocks.WEEK_SECONDS] = _NAT
        else:
            text = column.astype(str)
            times = text.where(text.str.fullmatch(r"1\d{18}", na=False), "0").to_numpy(np.int64)
            is_possible = (times > 0) & (times < time.time_ns())
            times = np.where(is_possible, times.astype("datetime64[ns]"), _NAT)
        if (is_unread := is_given & np.isnat(times)).any():
            if self.is_needed:
                raise FormatError(problem(is_unread, NOT_A_TIME))
            warn(f"{self.file}: {problem(is_unread, NOT_A_TIME)}; such points get no time")
        return times
