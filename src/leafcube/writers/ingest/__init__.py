"""Files of points into a hive."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from leafcube.formats.hive import datum
from leafcube.geo.vector import Geometry
from leafcube.readers.points import inputs, locations
from leafcube.readers.points.area import Area
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.source import PointSource
from leafcube.store import StorageOptions, StoreLike
from leafcube.store.inputs import Scratch
from leafcube.times import TimesLike
from leafcube.writers.hive import HiveWritten, WriteOptions, settled_options, write_sources
from leafcube.writers.hive.options import Nodata
from leafcube.writers.hive.placing import is_fill
from leafcube.writers.ingest.reading import Notes, hive_sources

__all__ = ["Ingested", "ingest"]


@dataclasses.dataclass(frozen=True, slots=True)
class Ingested(HiveWritten):
    """What `ingest` did: all that `write_hive` reports, and what came of each file."""

    notes: tuple[str, ...] = ()
    """A line for each file: how much of it was kept, and what left the rest out."""


def _shared_datum(sources: Sequence[PointSource]) -> str | None:
    """Return the datum that all the files have. One that is unknown leaves it unknown."""
    known = [source for source in sources if source.datum is not None]
    for other in known:
        if datum.known_to_differ(known[0].datum, other.datum):
            raise UsageError(
                f"{known[0].file.name} has heights over {known[0].datum}, and {other.file.name} "
                f"over {other.datum}; ingest them apart, each into a field= of its own"
            )
    return known[0].datum if len(known) == len(sources) else None


def _write_options(sources: Sequence[PointSource], given: dict[str, Any]) -> WriteOptions:
    """Fill in what the caller left to the product."""
    first = sources[0]
    own: dict[str, Any] = {
        "field": first.values.field if first.values else first.field,
        "default_orders": first.orders,
    }
    if len({source.dataset for source in sources}) == 1:
        own["dataset"] = first.dataset
    if first.is_waveform:
        own |= {"weight_kind": "flux", "precise": True}
    stated = {name: value for name, value in given.items() if value is not None or name not in own}
    return WriteOptions(**own | stated)


def _options_for_inputs(root: StoreLike, options: StorageOptions) -> locations.OptionsByUrl:
    """Keys for the hive's storage go to no input in another kind of storage."""
    scheme = root.partition("://")[0] if isinstance(root, str) and "://" in root else None
    return lambda url: options if scheme in (None, url.partition("://")[0]) else None


def ingest(
    paths: locations.Given | Iterable[locations.Given],
    root: StoreLike,
    *,
    bbox: Sequence[float] | None = None,
    geometry: Geometry | None = None,
    value: str | int | None = None,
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
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> Ingested:
    """Write files of points into the hive at ``root``, as ``leafcube ingest`` does.

    It reads ICESat-2 ATL03 (with ATL08) and ATL06, GEDI L1B (with L2A), LAS and LAZ, Parquet,
    GeoParquet and CSV, zipped or not, and tells them apart by content. Files are streamed, each
    counts once, and nothing is written until all have been read.

    Parameters
    ----------
    paths
        A local path, a pattern such as ``"tiles/*.laz"``, or several.
    field, orders
        By default ``"h_tdigest"`` at 9, 13, 19; for GEDI, ``"rx_flux"`` at 9, 12, 18.
    if_exists, delta, latitude, weight_kind, nodata, schedule
        As for `write_hive`.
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
        GEDI: keep samples this many deviations above the noise, 3 by default. ``"zagg"`` gives
        zagg's threshold and filters.
    sensitivity
        GEDI: the least sensitivity in L2A, 0.9 by default.
    keep_echoes, keep_degraded, keep_flagged
        Keep ATL03's instrument echoes; degraded geolocation; and what GEDI, ATL06 or LAS flags
        as poor, noise or withheld.
    crs, z_unit, vertical_datum, date
        LAS and tables: what the file does not say, or says wrongly. ``crs`` is anything that pyproj
        takes, and ``z_unit`` is ``"m"``, ``"ft"``, ``"us-ft"``, ``"cm"`` or ``"mm"``. Heights are
        converted to metres, and never from one datum to another.
    lon, lat, z, weights, time, decimal
        Tables: columns by name or by number from 1, and the decimal mark.

    Raises
    ------
    FormatError
        For a damaged file, or a row that cannot be read one way only.
    ValueError
        For a product that needs another, an option that no input uses, or no point to write.
    FileExistsError
        If the field is there and ``if_exists`` is ``"error"``.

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
    reading = ReadOptions.checked(
        {"confidence": confidence, "surface": surface, "beam": beam, "classes": classes}
        | {"clip_sigma": clip_sigma, "sensitivity": sensitivity, "keep_echoes": keep_echoes}
        | {"keep_degraded": keep_degraded, "keep_flagged": keep_flagged, "date": date}
        | {"crs": crs, "z_unit": z_unit, "vertical_datum": vertical_datum, "decimal": decimal}
        | {"value": value, "keep_cloud": keep_cloud}
        | {"lon": lon, "lat": lat, "z": z, "weights": weights, "time": time}
        | {"times": times if schedule is None else True, "threads": threads}
        | {"is_fill": functools.partial(is_fill, nodata=WriteOptions(nodata=nodata).nodata)}
    )
    with contextlib.closing(Scratch()) as scratch:
        given = locations.locate(paths, _options_for_inputs(root, storage_options), scratch)
        files = inputs.recognise(given, scratch)
        kinds = inputs.kinds_of_points(files, reading)
        for_hive = storage_options if isinstance(root, str) else None
        usual = inputs.SOURCES[kinds[0]].orders
        asked = WriteOptions(orders=orders, default_orders=usual, latitude=latitude)
        settled = settled_options(root, asked, for_hive)
        area = Area.checked(settled.grid.cell, settled.convention, bbox, geometry)
        sources = inputs.open_sources(files, kinds, dataclasses.replace(reading, area=area))
        writing = _write_options(
            sources,
            {"field": field, "if_exists": if_exists, "orders": orders, "delta": delta}
            | {"latitude": latitude, "weight_kind": weight_kind, "nodata": nodata}
            | {"schedule": schedule, "needs_times": bool(times or time or date is not None)},
        )
        notes = Notes(progress)
        with contextlib.closing(hive_sources(sources, _shared_datum(sources), notes)) as streams:
            written = write_sources(
                root,
                streams,
                writing,
                progress=progress,
                storage_options=for_hive,
                threads=threads,
            )
    facts = {item.name: getattr(written, item.name) for item in dataclasses.fields(written)}
    return Ingested(**facts, notes=tuple(notes.lines))
