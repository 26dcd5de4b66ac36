"""Files of points into a hive."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from leafcube._redaction import redacting
from leafcube.readers.points import inputs, locations
from leafcube.readers.points.area import Area
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.store import StorageOptions, StoreLike, open_store
from leafcube.store.inputs import Scratch
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.times import TimesLike
from leafcube.writers.hive import HiveWritten, WriteOptions, settled_options
from leafcube.writers.hive.options import Nodata
from leafcube.writers.hive.placing import is_fill
from leafcube.writers.ingest.cluster import write_on_cluster
from leafcube.writers.ingest.job import Job
from leafcube.writers.ingest.notes import Notes

if TYPE_CHECKING:
    from leafcube.geo.surface import SurfaceLike
    from leafcube.geo.vector import Geometry

__all__ = ["Ingested", "ingest"]


@dataclasses.dataclass(frozen=True, slots=True)
class Ingested(HiveWritten):
    """What `ingest` did: all that `write_hive` reports, and what came of each file."""

    notes: tuple[str, ...] = ()
    """A line for each file: how much of it was kept, and what left the rest out."""


def _options_for_inputs(root: StoreLike, options: StorageOptions) -> locations.OptionsByUrl:
    """Keys for the hive's storage go to no input in another kind of storage."""
    scheme = root.partition("://")[0] if isinstance(root, str) and "://" in root else None
    return lambda url: options if scheme in (None, url.partition("://")[0]) else None


@unwinding_on_sigterm()
@redacting()
def ingest(
    paths: locations.Given | Iterable[locations.Given],
    root: StoreLike,
    *,
    bbox: Sequence[float] | None = None,
    geometry: "Geometry | None" = None,
    value: str | int | None = None,
    reference: "SurfaceLike | None" = None,
    field: str | None = None,
    if_exists: str = "error",
    orders: Sequence[int] | None = None,
    delta: float | None = None,
    latitude: str | None = None,
    weight_kind: str | None = None,
    nodata: Nodata = "auto",
    schedule: str | None = None,
    times: bool | None = None,
    confidence: int | None = None,
    surface: str | Sequence[str] | None = None,
    beam: str | Sequence[str] | None = None,
    classes: str | int | Sequence[str | int] | None = None,
    clip_sigma: float | Literal["zagg"] | None = None,
    sensitivity: float | None = None,
    keep_echoes: bool = False,
    keep_degraded: bool = False,
    keep_flagged: bool = False,
    keep_cloud: bool = False,
    crs: object = None,
    z_unit: str | None = None,
    vertical_datum: str | None = None,
    date: TimesLike | None = None,
    lon: str | int | None = None,
    lat: str | int | None = None,
    z: str | int | None = None,
    weights: str | int | None = None,
    time: str | int | None = None,
    decimal: str | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> Ingested:
    """Write files of points, or their part in an area, into the hive at ``root``.

    It reads ICESat-2 ATL03, ATL06 and ATL08; GEDI L1B, L2A, L2B and L4A; LAS, LAZ and COPC;
    Parquet, GeoParquet and CSV; zipped or not, and tells them apart by content. Each point counts
    once, and nothing is written until all files have been read.

    Parameters
    ----------
    paths
        A path, a pattern such as ``"tiles/*.laz"``, a URL, an open file, what
        ``earthaccess.search_data`` or ``earthaccess.open`` returns, or several of those.
    bbox, geometry
        Take only the cells whose centres lie in (west, south, east, north) in degrees, or in
        polygons. Of a granule, little else is read.
    value
        A variable or column to store in place of heights, such as ``"h_canopy"`` or ``"cover"``.
    reference
        A surface, as ``ground=`` takes them, that is subtracted from every point.
    field
        By default ``"h_tdigest"``; ``"rx_flux"`` for GEDI L1B; ``"rh"`` for L2A, with its lowest
        modes in ``"rh_ground"``; and for values, their name.
    orders
        By default the hive's own; for a new one 9, 13, 19, or 9, 12, 18 for GEDI.
    if_exists, delta, latitude, weight_kind, nodata, schedule
        As for `write_hive`. ``"replace"`` replaces only what the same pass or file gave.
    times
        False stores no times, and True requires them. By default, a file's are stored.
    confidence, surface
        ATL03: the least signal confidence, over any of these surfaces. It is 2 unless ``classes``
        chooses the photons; -2 takes every photon, echoes and all.
    beam
        Beams by name, or ``"strong"`` or ``"weak"``.
    classes
        Names or numbers of LAS classes, or of ATL08's for ATL03's photons.
    clip_sigma
        GEDI L1B: keep samples this many deviations above the noise, 3 by default. ``"zagg"`` gives
        zagg's threshold, filters and positions.
    sensitivity
        GEDI: the least sensitivity, 0.9 by default.
    keep_echoes, keep_degraded, keep_flagged, keep_cloud
        Keep ATL03's instrument echoes; degraded geolocation; what is flagged as poor, noise or
        withheld; and what lies over 150 m above a granule's own DEM.
    crs, z_unit, vertical_datum, date
        LAS and tables: what the file does not say, or says wrongly. ``crs`` is anything that pyproj
        takes, and ``z_unit`` is such as ``"ft"``, ``"us-ft"`` or ``"cm"``. Heights are stored in
        metres.
    lon, lat, z, weights, time, decimal
        Tables: columns by name or by number from 1, and the decimal mark.
    scheduler
        The address of a Dask scheduler, whose workers then read the granules and write the leaves.
        Each commits its own, and the same call resumes.
    storage_options
        For fsspec. They go with ``root``, and with inputs' URLs unless ``root`` is a URL of another
        scheme.

    Raises
    ------
    FormatError
        For a damaged file, a row that cannot be read one way only, or a missing quality flag.
    ValueError
        If all inputs miss the area, saying where they lie; for a product that needs another, an
        option that no input uses, or no point to write.
    FileExistsError
        If the field has other points there and ``if_exists`` is ``"error"``.

    Examples
    --------
    >>> import leafcube as lc
    >>> with open("trees.csv", "w") as file:
    ...     print("lon,lat,z", "-76.56,38.89,12.5", "-76.56,38.89,20", sep="\\n", file=file)
    >>> done = lc.ingest("trees.csv", "trees", vertical_datum="NAVD88")
    >>> done.points, done.notes
    (2, ("trees.csv: 2 rows; lon from 'lon', lat from 'lat', z from 'z'",))
    """
    if times is False and (schedule is not None or time is not None or date is not None):
        raise UsageError("times=False does not go with schedule=, time= or date=")
    if time is not None and date is not None:
        raise UsageError("give time= or date=, not both")
    asked = WriteOptions(
        field="h_tdigest" if field is None else field,
        orders=orders,
        delta=delta,
        if_exists=if_exists,
        weight_kind=weight_kind,
        latitude=latitude,
        nodata=nodata,
        schedule=schedule,
        meaning=None,
        needs_times=bool(times or time or date is not None),
    )
    store = open_store(root, storage_options if isinstance(root, str | os.PathLike) else None)
    reading = ReadOptions.checked(
        {"confidence": confidence, "surface": surface, "beam": beam, "classes": classes}
        | {"clip_sigma": clip_sigma, "sensitivity": sensitivity, "keep_echoes": keep_echoes}
        | {"keep_degraded": keep_degraded, "keep_flagged": keep_flagged, "date": date}
        | {"crs": crs, "z_unit": z_unit, "vertical_datum": vertical_datum, "decimal": decimal}
        | {"value": value, "keep_cloud": keep_cloud}
        | {"lon": lon, "lat": lat, "z": z, "weights": weights, "time": time}
        | {"times": times if schedule is None else True, "threads": threads}
        | {"is_fill": functools.partial(is_fill, nodata=asked.nodata)}
    )
    with contextlib.closing(Scratch()) as scratch:
        given = locations.locate(paths, _options_for_inputs(root, storage_options), scratch)
        files = inputs.recognise(given, scratch)
        kinds = inputs.kinds_of_points(files, reading)
        usual = dataclasses.replace(asked, default_orders=inputs.SOURCES[kinds[0]].orders)
        # The area takes whole cells, so it needs the grid of a hive that is already there.
        settled = settled_options(store, usual)
        area = Area.checked(settled.grid.cell, settled.convention, bbox, geometry)
        sources = inputs.open_sources(files, kinds, dataclasses.replace(reading, area=area))
        usual = dataclasses.replace(usual, orders=settled.grid, latitude=settled.convention)
        job = Job.of(sources, store, usual, reference, is_named=field is not None, threads=threads)
        notes = Notes(sources, shown=progress)
        if scheduler is None:
            (written, _), *_ = job.write(sources, notes.add, progress=progress)
        else:
            written = write_on_cluster(job, sources, notes, scheduler, progress=progress)
    facts = {item.name: getattr(written, item.name) for item in dataclasses.fields(written)}
    return Ingested(**facts, notes=tuple(notes.lines))
