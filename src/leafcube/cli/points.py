"""``--points``: metrics at the points of a file, after the file's own columns."""

from typing import TYPE_CHECKING, Any

from leafcube.hive import Hive

if TYPE_CHECKING:
    import pandas as pd


def _points(path: str) -> tuple["pd.DataFrame", Any, Any]:
    """Return a file's points with their attributes, and their longitudes and latitudes."""
    from leafcube.geo.vector import read_frame
    from leafcube.readers.points.places import read_places

    if path.lower().endswith((".csv", ".tsv", ".txt")):
        return read_places(path)
    frame = read_frame(path)
    if others := set(frame.geom_type.dropna()) - {"Point"}:
        raise ValueError(f"--points must hold single points, and has a {min(others)}")
    places = frame.geometry.to_crs("EPSG:4326") if frame.crs else frame.geometry
    return frame, places.x, places.y


def point_metrics(hive: Hive, field: Any, *, points: str, **choices: Any) -> "pd.DataFrame":
    rows, lon, lat = _points(points)
    found = hive.point_metrics(field, lon, lat, **choices)
    table = rows.join(found, lsuffix="_given")
    table.attrs = found.attrs
    return table
