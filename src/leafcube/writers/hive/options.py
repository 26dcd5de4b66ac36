"""What a write is given, checked, and what it reports."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.formats.hive.fields import WEIGHT_KINDS
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.hive.meaning import Meaning
from leafcube.readers.hive.latitude import LATITUDES
from leafcube.readers.points import Points
from leafcube.writers.progress import counted

IF_EXISTS = ("error", "replace", "append")
SCHEDULE_UNITS = {"yearly": "Y", "monthly": "M", "daily": "D"}
SCHEDULES = tuple(SCHEDULE_UNITS)
MAX_LEAF_DEPTH = 12
MAX_CHUNK_DEPTH = 8
"""How many orders chunks may lie below their leaf."""

Nodata = float | Sequence[float] | Literal["auto"] | None
Area = Callable[[NDArray[np.float64], NDArray[np.float64]], NDArray[np.bool_]]
"""Takes longitudes and latitudes."""

_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,127}")
# The last two are coordinates in moczarr's datasets.
_RESERVED_NAMES = ("morton", "count", "cells", "cell_ids")


@dataclass(frozen=True, slots=True)
class Source:
    """The points of one file, or of one beam of a granule, and how a hive knows them again."""

    name: str
    """The file's name without its folder; empty for a caller's unnamed arrays."""
    batches: Iterable[Points]
    """Consumed once. A batch's arrays must not change after it is given."""
    datum: str | None = None
    _: KW_ONLY
    product: str | None = None
    version: str | None = None
    """Versions are ordered by their numbers, as in ``007_01``."""
    beam: str | None = None
    spans: Sequence[tuple[np.datetime64, np.datetime64]] | None = None
    """The first and last UTC time of each stretch of the beam that was read, before any filter.

    It is looked at only once ``batches`` is exhausted.
    """
    location: str | None = None
    """The file's full path or URL, of which only a hash is stored."""
    content: str | None = None
    """A hash of the bytes of a file that is not a granule."""
    filters: str | None = None
    """Spells out the options, other than the area, that chose its points."""
    area: Area | None = None
    """Tells the positions that were kept, if not all were. It must take or leave whole cells."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteOptions:
    """The options of `write_hive`, and a few that only files need.

    None leaves a setting as the hive or the field has it, or else at its default.
    """

    field: str = "h_tdigest"
    orders: Sequence[int] | None = None
    default_orders: Sequence[int] = (9, 13, 19)
    delta: float | None = None
    if_exists: str = "error"
    weight_kind: str | None = None
    latitude: str | None = None
    dataset: str | None = None
    nodata: Nodata = "auto"
    schedule: str | None = None
    meaning: Meaning | None = dataclasses.field(default_factory=Meaning)
    precise: bool = False
    """Keep heights and weights float64 until they are grouped, as zagg does with waveforms."""
    needs_times: bool = False
    """Refuse a field that has no times, rather than leave the points' times out."""

    def __post_init__(self) -> None:
        if self.orders is not None:
            object.__setattr__(self, "orders", _checked_orders(self.orders))
        object.__setattr__(self, "field", _checked_field(self.field, self.orders))
        if self.delta is not None:
            object.__setattr__(self, "delta", _checks.positive("delta", self.delta))
        object.__setattr__(self, "nodata", _checked_nodata(self.nodata))
        _checks.choice("if_exists", self.if_exists, IF_EXISTS)
        choices = {"latitude": LATITUDES, "weight_kind": WEIGHT_KINDS, "schedule": SCHEDULES}
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                _checks.choice(name, getattr(self, name), allowed)
        if self.dataset is not None and not isinstance(self.dataset, str):
            raise TypeError(f"dataset must be a string, got {self.dataset!r}")

    @property
    def grid(self) -> Orders:
        return Orders(*(self.orders or self.default_orders))

    @property
    def convention(self) -> str:
        """The grid's latitude convention."""
        return self.latitude or "authalic"


@dataclass(frozen=True, slots=True)
class HiveWritten:
    """What `write_hive` did. Its ``str`` is a sentence that says so."""

    root: str
    field: str
    points: int
    """How many of the given points the hive now holds."""
    dropped: int
    """How many were not finite, were fill values, had a weight of 0, or lacked a needed time."""
    leaves: tuple[str, ...]
    """The decimal ids of the leaves that hold the points, ascending, once for all windows."""
    unchanged: int
    """How many of those leaves held these very points already."""
    windows: tuple[str, ...] = ()
    """The labels of the time windows that hold the points, ascending."""

    def __str__(self) -> str:
        text = f"{self.root}: {counted(self.points, 'point')} of field {self.field}"
        text += f" in {counted(len(self.leaves), 'leaf')}"
        text += f", of which {self.unchanged:,} had them already" * bool(self.unchanged)
        text += f", over {counted(len(self.windows), 'window')}" * bool(self.windows)
        return text + f"; {counted(self.dropped, 'point')} dropped" * bool(self.dropped)


def _checked_orders(orders: Any) -> Orders:
    if isinstance(orders, str) or not hasattr(orders, "__len__") or len(orders) != 3:
        raise ValueError(f"orders must be three integers (leaf, chunk, cell), got {orders!r}")
    shard, chunk, cell = (_checks.integer("orders", order, 0, 29) for order in orders)
    if not shard <= chunk <= cell or shard == cell:
        raise ValueError(f"orders must rise from leaf to chunk to cell, got {orders!r}")
    if cell - shard > MAX_LEAF_DEPTH or chunk - shard > MAX_CHUNK_DEPTH:
        raise ValueError(
            f"orders may put cells at most {MAX_LEAF_DEPTH} below their leaf and chunks at most "
            f"{MAX_CHUNK_DEPTH}, got {orders!r}"
        )
    return Orders(shard, chunk, cell)


def _checked_field(field: Any, orders: Sequence[int] | None) -> str:
    if not isinstance(field, str):
        raise TypeError(f"field must be a string, got {field!r}")
    name = re.sub(r"^\d+/" if orders is None else f"^{orders[-1]}/", "", field)
    if not _FIELD_NAME.fullmatch(name) or name.lower() in _RESERVED_NAMES:
        raise ValueError(
            "field must be a letter and then letters, digits, _ or -, and none of "
            f"{', '.join(_RESERVED_NAMES)}; got {field!r}"
        )
    return name


def _checked_nodata(nodata: Any) -> Nodata:
    if nodata is None or (isinstance(nodata, str) and nodata == "auto"):
        return None if nodata is None else "auto"
    values = np.asarray(nodata)
    if values.dtype.kind not in "fiu":
        raise TypeError(f"nodata must be 'auto', None, or one or more numbers, got {nodata!r}")
    return tuple(values.reshape(-1).tolist()) or None
