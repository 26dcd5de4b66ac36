"""``--points``: metrics at the points of a file, after the file's own columns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from leafcube.hive import Hive

if TYPE_CHECKING:
    import pandas as pd

READING = ("lon", "lat", "decimal", "crs")
"""The options that say how to read the file."""

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xyz", ".gz")


def table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that `leafcube ingest` has for a table's positions, but for ``--crs``."""
    for option in (
        click.option(
            "--decimal", type=click.Choice([".", ","]), help="--points: its decimal mark."
        ),
        click.option("--lat", metavar="COLUMN", help="--points: its latitudes or y."),
        click.option(
            "--lon", metavar="COLUMN", help="--points: its longitudes or x, by name or number."
        ),
    ):
        command = option(command)
    return command


def _of_shapes(frame: Any, crs: str | None) -> tuple["pd.DataFrame", Any, Any]:
    from leafcube.geo.crs import DEGREES, parse
    from leafcube.readers.points.tabular import ROUNDING_DEGREES

    if others := set(frame.geom_type.dropna()) - {"Point"}:
        raise ValueError(f"--points must hold single points, and has a {min(others)}")
    # An index may repeat, as SlideRule's times do, and the metrics are joined by row.
    is_unwanted = all(name is None or name in frame for name in frame.index.names)
    frame = frame.reset_index(drop=is_unwanted)
    frame = frame if crs is None else frame.set_crs(parse(crs), allow_override=True)
    places = frame.geometry.to_crs(DEGREES) if frame.crs else frame.geometry
    lat = places.y.mask(places.y.abs().between(90, 90 + ROUNDING_DEGREES), places.y.round())
    return frame, places.x.to_numpy(), lat.to_numpy()


def _points(path: str, reading: dict[str, Any]) -> tuple["pd.DataFrame", Any, Any]:
    """Return a file's points with their attributes, and their longitudes and latitudes."""
    from leafcube.geo.vector import read_frame
    from leafcube.readers.points.header import NoHeaderError
    from leafcube.readers.points.places import read_places

    is_json = ".geojson" in path.lower() or ".json" in path.lower()
    if (path.lower().endswith(_TABLE_SUFFIXES) and not is_json) or reading.keys() - {"crs"}:
        return read_places(path, **reading)
    try:
        frame = read_frame(path, "Point")
    except (ValueError, ImportError) as no_shapes:
        try:
            return read_places(path, **reading)
        except NoHeaderError:
            raise no_shapes from None
    return _of_shapes(frame, reading.get("crs"))


def point_metrics(hive: Hive, field: Any, *, points: str, **choices: Any) -> "pd.DataFrame":
    reading = {name: choices.pop(name) for name in READING if name in choices}
    rows, lon, lat = _points(points, reading)
    found = hive.point_metrics(field, lon, lat, **choices)
    given = {}
    for name in filter(found.__contains__, rows.columns):
        given[name] = f"{name}_given"
        while given[name] in rows.columns:
            given[name] += "_given"
    # With by=, a point has a row for each time with data, and perhaps none.
    table = rows.rename(columns=given).join(found, how="inner")
    table.attrs = found.attrs
    return table
