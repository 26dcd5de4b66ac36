"""What every kind of input offers to `leafcube.ingest`."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import Points
from leafcube.readers.points.options import ReadOptions, UsageError

BATCH_POINTS = 2**19
Mask = NDArray[np.bool_]

_ALMOST_NOTHING = 0.05
_TOO_FEW_TO_JUDGE = 20


@dataclass(frozen=True, slots=True)
class Input:
    """One file, which may have come out of an archive."""

    name: str
    """As the user knows it."""
    path: Path
    kind: str
    """Such as ``"ATL03"`` or ``"LAS"``."""


@contextlib.contextmanager
def naming(name: str, *damage: type[BaseException]) -> Iterator[None]:
    """Put a file's name before errors. ``damage`` is what its library raises for bad bytes."""
    try:
        yield
    except (FormatError, UsageError) as error:
        raise type(error)(f"{name}: {error}") from None
    except damage as error:
        raise FormatError(f"{name}: {error or type(error).__name__}") from None
    except OSError as error:
        if error.filename is not None:
            raise
        raise OSError(f"{name}: {error}") from None


@dataclass(slots=True)
class _Filter:
    keyword: str
    least_share: float
    met: int = 0
    passed: int = 0


@dataclass(slots=True)
class Tally:
    """Counts what a file holds and what each filter takes away, for the user to check."""

    noun: str
    total: int = 0
    filters: dict[str, _Filter] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    lapses: dict[str, str] = field(default_factory=dict)

    def start(self, count: int) -> Mask:
        """Count a batch, and return a mask that keeps it all."""
        self.total += count
        return np.ones(count, bool)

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

    def __str__(self) -> str:
        lost = {why: f.met - f.passed for why, f in self.filters.items() if f.met > f.passed}
        text = f"{self.total:,} {self.noun}" if self.total else f"skipped, with no {self.noun}"
        if lost:
            causes = ", ".join(f"{count:,} {why}" for why, count in lost.items())
            text = f"{self.total - sum(lost.values()):,} of {text} (left out: {causes})"
        return "; ".join([text, *self.remarks])


class PointSource(abc.ABC):
    """One file's points, as a stream of batches.

    Making one reads no more than headers, so that a call that cannot succeed fails at once.
    """

    noun: ClassVar[str] = "points"
    takes: ClassVar[tuple[str, ...]]
    """The options that it uses."""
    companion: ClassVar[str | None] = None
    """The kind of file that adds to it when given in the same call."""
    damage: ClassVar[tuple[type[BaseException], ...]] = ()

    dataset: ClassVar[str | None] = None
    field: ClassVar[str] = "h_tdigest"
    orders: ClassVar[tuple[int, int, int]] = (9, 13, 19)
    is_waveform: ClassVar[bool] = False

    datum: str | None = None
    as_released: Callable[[], Iterable[Points]] | None = None
    """The points that leafcube 0.1 took, if they were others: its hives remember those."""

    def __init__(self, file: Input, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.tally = Tally(self.noun)

    @classmethod
    def open(cls, file: Input, options: ReadOptions) -> Self:
        with naming(file.name, *cls.damage):
            return cls(file, options)

    @classmethod
    def open_all(
        cls, files: Sequence[Input], companions: Sequence[Input], options: ReadOptions
    ) -> Sequence[Self]:
        """Return a source for each of a call's files of this kind."""
        return [cls.open(file, options) for file in files]

    @abc.abstractmethod
    def _read(self) -> Iterator[Points]:
        """Yield the points that pass the filters, and count them in ``self.tally``."""

    def batches(self) -> Iterator[Points]:
        """Yield the file's points. After the last, ``self.tally`` says what was taken."""
        self.tally = Tally(self.noun)
        with naming(self.file.name, *self.damage):
            for points in self._read():
                if points.z.size:
                    yield self._dated(points)
        self.tally.warn_of_filters(self.file.name)

    def _dated(self, points: Points) -> Points:
        if "date" in self.takes and self.options.date is not None:
            return replace(points, times=np.full(points.z.size, self.options.date))
        if self.options.times and points.times is None:
            cure = "give the survey's with date=" + ", or a column with time=" * (
                "time" in self.takes
            )
            raise UsageError("its points have no dates" + f"; {cure}" * ("date" in self.takes))
        return points

    @property
    def reads_times(self) -> bool:
        is_dated = "date" in self.takes and self.options.date is not None
        return self.options.times is not False and not is_dated
