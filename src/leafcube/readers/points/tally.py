"""What a file held and what each filter took away, for the user to check."""

from dataclasses import dataclass, field

import numpy as np

from leafcube._warnings import warn
from leafcube.readers.hive.area import Bounds, format_bounds
from leafcube.readers.points.area import Mask, joined_bounds

_ALMOST_NOTHING = 0.05
_TOO_FEW_TO_JUDGE = 20
_OUTSIDE = "outside the area"


@dataclass(slots=True)
class _Filter:
    keyword: str
    least_share: float
    met: int = 0
    passed: int = 0


@dataclass(slots=True)
class Tally:
    """One file's counts, in its own unit: photons, shots or rows."""

    noun: str
    total: int = 0
    outside: int = 0
    """Those of ``total`` that the area left out."""
    boxes: list[Bounds] = field(default_factory=list)
    """Where those lie."""
    filters: dict[str, _Filter] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    lapses: dict[str, str] = field(default_factory=dict)

    def start(self, count: int) -> Mask:
        """Count a batch, and return a mask that keeps it all."""
        self.total += count
        return np.ones(count, bool)

    def exclude(self, count: int, bounds: Bounds | None) -> None:
        """Note that some of what was counted lies outside the area."""
        self.outside += count
        self.boxes += [bounds] if bounds else []

    def skip(self, count: int, bounds: Bounds | None) -> None:
        """Count what lies outside the area and is not read."""
        self.total += count
        self.exclude(count, bounds)

    def apply(
        self, kept: Mask, passes: Mask, fault: str, keyword: str, *, few: float = _ALMOST_NOTHING
    ) -> None:
        """Narrow ``kept`` in place. ``fault`` describes the others, and ``keyword`` keeps them."""
        record = self.filters.setdefault(fault, _Filter(keyword, few))
        record.met += int(np.count_nonzero(kept))
        kept &= passes
        record.passed += int(np.count_nonzero(kept))

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def lacks(self, flag: str, fault: str, keyword: str) -> None:
        """Note a filter that cannot be applied, because a subset left its ``flag`` out."""
        self.remark(text := f"it has no {flag}, so any {self.noun} that are {fault} stay")
        self.lapses[text] = keyword

    def absorb(self, part: "Tally") -> None:
        """Take in the tally of a part that this one counted as outside the area."""
        self.outside -= part.total - part.outside
        for fault, theirs in part.filters.items():
            record = self.filters.setdefault(fault, _Filter(theirs.keyword, theirs.least_share))
            record.met += theirs.met
            record.passed += theirs.passed
        self.lapses |= part.lapses
        for text in part.remarks:
            self.remark(text)

    def warn_of_filters(self, name: str) -> None:
        for text, keyword in self.lapses.items():
            warn(f"{name}: {text}; {keyword} accepts that")
        for fault, record in self.filters.items():
            is_telling = record.met >= _TOO_FEW_TO_JUDGE or not record.passed
            if is_telling and record.passed < record.least_share * record.met:
                warn(
                    f"{name}: only {record.passed:,} of {record.met:,} {self.noun} are kept, as "
                    f"the rest are {fault}" + f"; see {record.keyword}" * bool(record.keyword)
                )

    @property
    def misses(self) -> bool:
        """Whether the file lies wholly outside the area."""
        return self.outside > 0 and not self._kept and not self._lost.keys() - {_OUTSIDE}

    @property
    def _lost(self) -> dict[str, int]:
        lost = {_OUTSIDE: self.outside} | {why: f.met - f.passed for why, f in self.filters.items()}
        return {why: count for why, count in lost.items() if count}

    @property
    def _kept(self) -> int:
        return self.total - sum(self._lost.values())

    def __str__(self) -> str:
        text = f"{self.total:,} {self.noun}" if self.total else f"skipped, with no {self.noun}"
        bounds = None if self._kept else joined_bounds(self.boxes)
        place = f"; it lies within {format_bounds(bounds)}" if bounds else ""
        if self.misses:
            return f"skipped, as its {text} are {_OUTSIDE}{place}"
        if self._lost:
            causes = ", ".join(f"{count:,} {why}" for why, count in self._lost.items())
            text = f"{self._kept:,} of {text} (left out: {causes}){place}"
        return "; ".join([text, *self.remarks])
