"""A caller's points: checked, rid of those that cannot be used, and dealt out to leaves."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton, times
from leafcube.formats.fills import is_usual_fill
from leafcube.formats.hive import time_words
from leafcube.formats.hive.timeline import Timeline
from leafcube.readers.points import Points
from leafcube.writers.hive.options import SCHEDULE_UNITS, Nodata, WriteOptions
from leafcube.writers.hive.points import CellPoints, Fingerprints, boundaries, nested

MAX_COUNT_WEIGHT = 2**24
"""Up to here, float32 holds every whole number."""

UNUSABLE, FILLED, TIMELESS = "are not finite or have no weight", "are fill values", "have no time"

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_HEAVIEST = _FLOAT32_MAX / 2**32  # so that no cell's sum overflows
_SLICE = 2**19

Shift = Callable[[NDArray[Any], NDArray[Any]], NDArray[np.float64]]
"""Gives the metres to add at each longitude and latitude, to reach the field's datum."""


class LeafKey(NamedTuple):
    shard: int
    """The NESTED index."""
    window: str | None


class Slice(NamedTuple):
    """Some of a batch, as flat arrays."""

    points: Points
    first: int
    """The position of its first point in its source, for messages."""


class LeafPoints(NamedTuple):
    """The points that one slice gives to one leaf, in the order of its chunks."""

    points: CellPoints
    chunks: NDArray[np.uint16]
    """Each occupied chunk's number in the leaf."""
    offsets: NDArray[np.int32]
    fingerprints: Fingerprints
    timeline: Timeline | None


@dataclass(frozen=True, slots=True)
class Placed:
    """What became of one slice."""

    leaves: dict[LeafKey, LeafPoints]
    kept: int
    dropped: Counter[str]
    untimed: int
    """How many of the kept points have no time."""
    weights: str
    """``"none"``, ``"whole"`` or ``"real"``."""


def _numbers(name: str, values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, array)
    return array


def _instants(values: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:  # pandas, with a zone
        values = values.to_numpy("datetime64[ns]")
    array = times.as_utc(values)
    if isinstance(values, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(values), np.datetime64("NaT", "ns"), array)
    return array if array.ndim else np.broadcast_to(array, shape)


def slices(batch: Points, first: int) -> Iterator[Slice]:
    """Check a batch's types and shapes, and cut it to a size that suits the caches."""
    given: dict[str, Any] = {"lon": batch.lon, "lat": batch.lat, "z": batch.z}
    optional = {"weights": batch.weights, "counts": batch.counts}
    given |= {name: values for name, values in optional.items() if values is not None}
    arrays = {name: _numbers(name, values) for name, values in given.items()}
    if batch.times is not None:
        arrays["times"] = _instants(batch.times, arrays["z"].shape)
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the arrays must have one shape, got {shapes}")
    flat = {name: array.reshape(-1) for name, array in arrays.items()}
    for start in range(0, flat["z"].size, _SLICE):
        part = {name: array[start : start + _SLICE] for name, array in flat.items()}
        yield Slice(Points(**part), first + start)


def _within(values: NDArray[Any], low: float, high: float) -> bool:
    return bool(np.float64(values.min()) >= low and np.float64(values.max()) <= high)


def is_fill(z: NDArray[Any], nodata: Nodata) -> NDArray[np.bool_]:
    """Tell which heights ``nodata`` takes for fill values."""
    if nodata is None:
        return np.zeros(z.size, bool)
    found = is_usual_fill(z)
    if nodata != "auto":
        with np.errstate(over="ignore"):
            found |= np.isin(z.astype(np.float32), np.array(nodata, np.float32)) & np.isfinite(z)
    return found


class _Limits(NamedTuple):
    name: str
    low: float
    high: float
    fault: str


_LATITUDES = _Limits("latitude", -90, 90, "is beyond 90 degrees; longitude comes first")
_LONGITUDES = _Limits("longitude", -360, 360, "is beyond 360 degrees")
_HEIGHTS = _Limits("height", -_FLOAT32_MAX, _FLOAT32_MAX, "does not fit float32")
_WEIGHTS = _Limits("weight", 0, _HEAVIEST, f"is not in 0..{_HEAVIEST:.0e}")


def _bounded(values: NDArray[Any], limits: _Limits, first: int, nodata: Nodata) -> NDArray[Any]:
    """Refuse values outside ``limits``, unless they are fills, which become NaN."""
    name, low, high, fault = limits
    if _within(values, low, high):
        return values
    outside = np.isfinite(values) & ((values < np.float64(low)) | (values > np.float64(high)))
    refused = outside & ~is_usual_fill(values) if nodata is not None else outside
    if refused.any():
        raise ValueError(f"{name} {values[refused.argmax()]} at {first + refused.argmax()} {fault}")
    return np.where(outside, np.nan, values)


def _usable(
    part: Slice, options: WriteOptions, shift: Shift | None
) -> tuple[CellPoints, Counter[str]]:
    """Return the points that count, and how many others there are for each reason."""
    given, nodata = part.points, options.nodata
    lat = _bounded(given.lat, _LATITUDES, part.first, nodata)
    lon = _bounded(given.lon, _LONGITUDES, part.first, nodata)
    filled = is_fill(given.z, nodata)
    z = _bounded(
        np.where(filled, 0, given.z) if filled.any() else given.z, _HEIGHTS, part.first, None
    )
    words = morton.from_lonlat(lon, lat, options.grid.cell, latitude=options.convention, threads=1)
    pairs = np.empty((z.size, 2), np.float64 if options.precise else np.float32)
    if shift is not None:
        z = z + shift(np.where(filled | ~np.isfinite(z), np.nan, lon), lat)
    pairs[:, 0], usable = z, np.isfinite(z) & ~filled
    if given.weights is None:
        pairs[:, 1] = 1
    else:
        pairs[:, 1] = _bounded(given.weights, _WEIGHTS, part.first, nodata)
        usable &= np.isfinite(pairs[:, 1]) & (pairs[:, 1].astype(np.float32) > 0)
    counts = None if given.counts is None else given.counts.astype(np.int64)
    if counts is not None:
        pairs[~usable] = 0
        usable |= counts > 0
    usable &= words != 0
    fills = int(np.count_nonzero(filled & ~usable))
    dropped = Counter({UNUSABLE: z.size - int(np.count_nonzero(usable)) - fills, FILLED: fills})
    instants = None if given.times is None else times.from_datetime64(given.times)
    if options.schedule is not None:
        if instants is None:
            raise ValueError(f"the points have no times, which {options.schedule} windows need")
        dropped[TIMELESS] = int(np.count_nonzero(usable & (instants == 0)))
        usable &= instants != 0
    points = CellPoints(words, pairs, instants, counts)
    return points[usable] if dropped.total() else points, dropped


def _windows(points: CellPoints, schedule: str | None) -> Iterator[tuple[str | None, CellPoints]]:
    if schedule is None or points.times is None:
        yield None, points
        return
    unit = f"datetime64[{SCHEDULE_UNITS[schedule]}]"

    def periods(instants: Any) -> NDArray[np.datetime64]:
        return time_words.from_internal(time_words.bounds(instants)[0]).astype(unit)

    first, last = periods([points.times.min(), points.times.max()])
    if first == last:
        yield str(first).replace("-", ""), points
        return
    each = periods(points.times)
    order = np.argsort(each.view(np.int64), kind="stable")
    edges = boundaries(each[order]).tolist()
    for start, stop in itertools.pairwise(edges):
        yield str(each[order[start]]).replace("-", ""), points[order[start:stop]]


def _leaves(points: CellPoints, options: WriteOptions) -> Iterator[tuple[int, LeafPoints]]:
    orders = options.grid
    points = points.sorted(orders.chunk)
    indices = nested(points.words, orders.chunk)
    offsets = boundaries(indices)
    shards, chunks = np.divmod(indices[offsets[:-1]], orders.leaf_chunks)
    for start, stop in itertools.pairwise(boundaries(shards).tolist()):
        own = points[offsets[start] : offsets[stop]]
        yield (
            int(shards[start]),
            LeafPoints(
                own,
                chunks[start:stop].astype(np.uint16),
                (offsets[start : stop + 1] - offsets[start]).astype(np.int32),
                own.fingerprints(),
                None if own.times is None else Timeline.of(own.times),
            ),
        )


def place(part: Slice, options: WriteOptions, shift: Shift | None) -> Placed:
    """Deal a slice's usable points out to their leaves."""
    points, dropped = _usable(part, options, shift)
    weights, kind, kept = points.pairs[:, 1], "none", len(points)
    if part.points.weights is not None or not kept:
        is_whole = (
            weights.max(initial=0) <= MAX_COUNT_WEIGHT and (weights == np.rint(weights)).all()
        )
        kind = "whole" if is_whole else "real"
    if points.counts is not None:
        kept = int(np.count_nonzero(weights))
    untimed = kept if points.times is None else len(points) - int(np.count_nonzero(points.times))
    leaves = {
        LeafKey(shard, window): own
        for window, some in (_windows(points, options.schedule) if len(points) else ())
        for shard, own in _leaves(some, options)
    }
    return Placed(leaves, kept, dropped, untimed, kind)
