"""Telling a spreadsheet's row of sums from a site that is named ``Total`` or ``Sum``."""

import re
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points.tabular import Floats

LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
# A site lies within so much of another, in degrees or in a projection's units.
_SURVEY_DEGREES, _SURVEY_UNITS = 1, 1e5

RowError = Callable[[int, str], FormatError]


class Totals:
    """It is shown a file's blocks in order, and keeps the sums of their positions."""

    def __init__(self, name: str, *, in_degrees: bool) -> None:
        self._name, self._reach = name, _SURVEY_DEGREES if in_degrees else _SURVEY_UNITS
        self._site_names: set[str] = set()
        self._sums, self._sums_at_total = np.zeros(2), np.zeros(2)

    def _is_last_total(self, error: RowError, row: int, label: str, places: Floats) -> bool:
        """Judge a last row that has such a label and a valid position, but not the sums."""
        if "total" not in label.lower():
            warn(f"{self._name}: {error(row, repr(label))} holds no sums, so it is a point")
            return False
        is_near = (abs(places[:, :-1] - places[:, -1:]) < self._reach).all(axis=0)
        if is_near.any() or places.shape[1] < 2:
            raise error(row, f"{label!r} could be a site or a summary; rename or delete it")
        return True

    def drop(
        self,
        error: RowError,
        labels: Mapping[int, str],
        values: dict[str, Floats],
        kept: NDArray[np.bool_],
        is_last: bool,
    ) -> None:
        """Take out of ``kept`` those of the labelled rows that hold sums."""
        places = np.stack([values["lon"], values["lat"]])
        places = np.where(kept & np.isfinite(places), places, 0)
        last_row = np.flatnonzero(kept).max(initial=-1) if is_last else -1
        done, sums = 0, self._sums
        for row, label in labels.items():
            if not kept[row]:
                continue
            sums, done = sums + places[:, done:row].sum(axis=1), row
            spans = (sums, sums - self._sums_at_total)
            is_sum = any(span.any() and np.allclose(places[:, row], span, 1e-7) for span in spans)
            if row == last_row and not is_sum and label not in self._site_names:
                is_sum = self._is_last_total(error, row, label, places[:, kept])
            if is_sum:
                kept[row], done, self._sums_at_total = False, row + 1, sums
            else:
                self._site_names.add(label)
        self._sums = sums + places[:, done:].sum(axis=1)
