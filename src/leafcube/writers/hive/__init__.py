"""Points into a morton hive of t-digests."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leafcube._redaction import redacting
from leafcube.formats.hive.fields import WEIGHT_KINDS
from leafcube.geo import vertical
from leafcube.readers.points import Points
from leafcube.store import StorageOptions, StoreLike
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.times import TimesLike
from leafcube.writers.hive.options import (
    IF_EXISTS,
    SCHEDULES,
    HiveWritten,
    Nodata,
    Source,
    WriteOptions,
)
from leafcube.writers.hive.removing import Removed, remove
from leafcube.writers.hive.write import finish_parts, settled_options, write_sources

__all__ = [
    "IF_EXISTS",
    "SCHEDULES",
    "WEIGHT_KINDS",
    "HiveWritten",
    "Removed",
    "Source",
    "WriteOptions",
    "finish_parts",
    "remove",
    "settled_options",
    "write_hive",
    "write_sources",
]

_COLUMNS = ("lon", "lat", "z", "weights", "times")
_BATCH = "arrays (lon, lat, z[, weights[, times]]), or a mapping or a table with those names"


def _columns(batch: Any) -> dict[str, Any]:
    batch = batch._asdict() if hasattr(batch, "_asdict") else batch
    if hasattr(batch, "keys"):
        return {name: batch[name] for name in _COLUMNS if name in batch}
    is_row = isinstance(batch, tuple | list) and len(batch) <= len(_COLUMNS)
    return dict(zip(_COLUMNS, batch, strict=False)) if is_row else {}


def _batches(given: Any, times: Any) -> Iterator[Points]:
    if hasattr(given, "keys") or not isinstance(given, Iterable):
        raise TypeError(f"give lon, lat and z, or an iterable of batches, each {_BATCH}")
    for batch in given:
        columns = {name: values for name, values in _columns(batch).items() if values is not None}
        if not all(np.ndim(columns.get(name, 0)) for name in _COLUMNS[:3]):
            raise TypeError(f"lat and z are missing, or else a batch is not {_BATCH}")
        if times is not None and "times" in columns:
            raise TypeError("times are given twice: in a batch, and for all")
        # Other threads work on a batch while the next is made, perhaps in the same arrays.
        own_times = copy.copy(columns.pop("times", times))
        arrays: Any = {name: np.array(values, subok=True) for name, values in columns.items()}
        yield Points(**arrays, times=own_times)


@unwinding_on_sigterm()
@redacting()
def write_hive(
    root: StoreLike,
    lon: ArrayLike | Iterable[Any],
    lat: ArrayLike | None = None,
    z: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    *,
    times: TimesLike | None = None,
    field: str = "h_tdigest",
    source: str | None = None,
    orders: Sequence[int] | None = None,
    delta: float | None = None,
    if_exists: str = "error",
    weight_kind: str | None = None,
    latitude: str | None = None,
    dataset: str | None = None,
    schedule: str | None = None,
    nodata: Nodata = "auto",
    vertical_datum: Any = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> HiveWritten:
    """Write points into the hive at ``root``, as one t-digest of heights for each cell.

    The hive is made if it is not there. Otherwise its other leaves and fields are kept. Each leaf
    changes all at once or not at all, and the same call finishes a write that was interrupted.
    Several processes may write to one hive at once.

    Parameters
    ----------
    lon, lat, z, weights
        Arrays of one shape: WGS84 degrees, metres, and a weight that is 1 by default. Points that
        are masked, not finite or of weight 0 are dropped, with a warning that counts them.
        ``lon`` may instead be an iterable of batches of any total size, each a tuple
        ``(lon, lat, z[, weights[, times]])``, or a mapping or a table with those names.
    times
        Each point's UTC time, or one for all: ``datetime64``, ISO strings or datetimes.
    schedule
        ``"yearly"``, ``"monthly"`` or ``"daily"`` gives a new hive a leaf for each time window.
    nodata
        Heights that are fill values, to drop as well as the usual ones such as -9999. None keeps
        them all.
    vertical_datum
        What the heights are measured from: a name such as ``"NAVD88"``, or a CRS. They are
        converted if the field has another datum.
    source
        A name for these points, by which `Hive.sources` lists them and `remove` takes them out.
    orders
        The HEALPix orders of leaves, read chunks and cells: by default the hive's own, or
        (9, 13, 19). Order 19 is 12 m.
    delta
        Roughly the most centroids in a digest. A cell with fewer points keeps each, as float32.
        By default it is the field's own, or 4096. Another becomes the field's own.
    if_exists
        If a leaf has other points in ``field``: ``"error"``, ``"append"`` or ``"replace"``. The
        last replaces ``source`` alone, or without one the whole field in each leaf that changes.
    weight_kind
        ``"counts"`` or ``"flux"``. By default, whole weights are counts and others flux.
    latitude
        The grid's convention, ``"authalic"`` or ``"geodetic-spherical"``; by default the hive's.
    dataset
        The product that the points come from, such as ``"ATL03"``.

    Raises
    ------
    ValueError
        For a latitude beyond 90, a negative weight, no usable point, or orders, a latitude
        convention, a schedule or a kind of weight other than the hive's.
    FormatError
        If a leaf that is to change is damaged.
    FileExistsError
        If a leaf has other points in the field and ``if_exists`` is ``"error"``, or ``root``
        holds something else.

    Examples
    --------
    >>> import leafcube as lc
    >>> written = lc.write_hive("stand", [-76.56] * 3, [38.89] * 3, [12.5, 3.0, 20.0])
    >>> written.points, written.leaves
    (3, ('4331422233',))
    """
    options = WriteOptions(
        field=field,
        orders=orders,
        delta=delta,
        if_exists=if_exists,
        weight_kind=weight_kind,
        latitude=latitude,
        dataset=dataset,
        nodata=nodata,
        schedule=schedule,
        meaning=None,
        needs_times=True,
    )
    if source is not None and not (isinstance(source, str) and source.strip()):
        raise ValueError(f"source must be a name, got {source!r}")
    batches: Iterable[Points]
    if lat is None and z is None and weights is None:
        batches = _batches(lon, times)
    elif lat is None or z is None:
        raise TypeError(f"give lon, lat and z, or only an iterable of batches, each {_BATCH}")
    else:
        columns: Any = lon, lat, z, weights, times
        batches = [Points(*columns)]
    sources = [Source(source or "", batches, vertical.checked(vertical_datum), product=dataset)]
    return write_sources(
        root, sources, options, progress=progress, storage_options=storage_options, threads=threads
    )
