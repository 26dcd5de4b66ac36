"""What every kind of input offers to `leafcube.ingest`."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, ClassVar, NamedTuple, Self

import numpy as np

from leafcube import pool
from leafcube.errors import FormatError
from leafcube.readers.points import Points
from leafcube.readers.points.area import Area, bounds_of
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.tally import Tally
from leafcube.store import StoredObject
from leafcube.store.inputs import as_file

BATCH_POINTS = 2**19

TimeSpan = tuple[np.datetime64, np.datetime64]


@dataclass(frozen=True, slots=True, eq=False)
class Input:
    """One file, which may be remote, open, or out of an archive."""

    name: str
    """As the user knows it, without credentials."""
    stored: StoredObject
    kind: str = ""
    """Such as ``"ATL03"`` or ``"LAS"``."""
    version: str | None = None
    """A granule's release and revision, such as ``"006_02"``."""
    metadata: dict[tuple[int, int], bytes] = field(default_factory=dict)
    """The ranges of a remote granule that HDF5 has read, for the next time that it is opened."""

    @property
    def local(self) -> Path | None:
        return Path(self.stored.name) if self.stored.is_local else None

    @property
    def size(self) -> int:
        return self.stored.size()

    def open(self) -> IO[bytes]:
        """Return a new seekable binary file."""
        return as_file(self.stored) if self.local is None else self.local.open("rb")


class Values(NamedTuple):
    """What a source gives in place of heights."""

    name: str
    units: str | None = None

    @property
    def field(self) -> str:
        """The name, as a field of a hive may be spelled."""
        word = re.sub(r"[^A-Za-z0-9_-]+", "_", self.name).strip("_")[:100]
        is_free = word[:1].isalpha() and word.lower() not in (
            "morton",
            "count",
            "cells",
            "cell_ids",
        )
        return word if is_free else f"value_{word}".rstrip("_")


class Stream(NamedTuple):
    """The points of a file, or of one beam of a granule."""

    batches: Iterator[Points]
    beam: str | None = None
    spans: list[TimeSpan] | None = None
    """The stretches of the beam that were read, before any filter. Complete after ``batches``."""


@contextlib.contextmanager
def naming(name: str, *damage: type[BaseException]) -> Iterator[None]:
    """Put a file's name before errors. ``damage`` is what its library raises for bad bytes."""
    try:
        yield
    except (FormatError, UsageError) as error:
        raise type(error)(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    except damage as error:
        raise FormatError(f"{name}: {error or type(error).__name__}") from None
    except OSError as error:
        if error.filename is not None or name in str(error):
            raise
        raise OSError(f"{name}: {error}") from None


class PointSource:
    """One file's points, as a stream of batches that is read once.

    Making one reads no more than headers, so that a call that cannot succeed fails at once.
    """

    noun: ClassVar[str] = "points"
    takes: ClassVar[tuple[str, ...]]
    """The options that it uses."""
    companion: ClassVar[str | None] = None
    """The kind of file that adds to it when given in the same call."""
    damage: ClassVar[tuple[type[BaseException], ...]] = ()

    dataset: ClassVar[str | None] = None
    orders: ClassVar[tuple[int, int, int]] = (9, 13, 19)
    is_shot: ClassVar[bool] = False

    field = "h_tdigest"
    is_waveform = False
    datum: str | None = None
    values: Values | None = None
    has_companion = False
    """Whether another file brings it filters."""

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
        waits = any(file.stored.waits for file in files)
        return pool.each(lambda file: cls.open(file, options), files, threads=1, waits=waits)

    @property
    def area(self) -> Area | None:
        return self.options.area

    def prepare(self) -> Self:
        """Do the waiting that can overlap with other files' reading."""
        return self

    def close(self) -> None:
        """Let go of what `prepare` opened."""

    @property
    def reads_times(self) -> bool:
        is_dated = "date" in self.takes and self.options.date is not None
        return self.options.times is not False and not is_dated

    def streams(self) -> Iterator[Stream]:
        """Yield streams to be read in turn. Then ``self.tally`` says what was taken."""
        yield Stream(self._batches())

    def _read(self) -> Iterator[Points]:
        """Yield the points of a file that is one stream, and count them in ``self.tally``."""
        raise NotImplementedError

    def _batches(self) -> Iterator[Points]:
        with naming(self.file.name, *self.damage):
            for points in map(self._in_area, self._read()):
                if points.z.size:
                    yield self._dated(points)

    def _in_area(self, points: Points) -> Points:
        if self.area is None or (held := self.area.holds(points.lon, points.lat)).all():
            return points
        bounds = None if held.any() else bounds_of(points.lon, points.lat)
        self.tally.exclude(held.size - int(np.count_nonzero(held)), bounds)
        return points.at(held)

    def _dated(self, points: Points) -> Points:
        if self.options.date is not None:
            return replace(points, times=np.full(points.z.size, self.options.date))
        if self.options.times and points.times is None:
            column = ", or a column with time=" * ("time" in self.takes)
            raise UsageError(f"its points have no dates; give the survey's with date={column}")
        return points
