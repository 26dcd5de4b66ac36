"""``--points``: metrics at the points of a file, after the file's own columns."""

import io
from typing import TYPE_CHECKING, Any

from leafcube.hive import Hive
from leafcube.store import open_object

if TYPE_CHECKING:
    import pandas as pd

_POSITIONS = (("lon", "longitude", "long", "lng"), ("lat", "latitude"))


def _listed_points(path: str) -> tuple["pd.DataFrame", Any, Any]:
    """Return a CSV's rows as they are written, and their positions."""
    import pandas as pd

    from leafcube.formats.text import decode

    source = open_object(path)
    text = decode(bytes(source.read()))
    separator = max(",;\t", key=text.partition("\n")[0].count)
    rows = pd.read_csv(
        io.StringIO(text), sep=separator, dtype=str, na_filter=False, index_col=False
    )
    columns, positions = {name.strip().lower(): name for name in rows}, []
    for spellings in _POSITIONS:
        if (name := next((columns[word] for word in spellings if word in columns), None)) is None:
            raise ValueError(f"{source.name} has no column {' or '.join(spellings)}")
        written = rows[name].str.strip().str.replace(",", ".")
        positions.append(degrees := pd.to_numeric(written, errors="coerce"))
        if (bad := degrees.isna() & (written != "")).any():
            row = int(bad.argmax())
            raise ValueError(f"{source.name}, row {row + 1}: {name} is {rows[name][row]!r:.40}")
        rows = rows.drop(columns=name)
    return rows, positions[0], positions[1]


def _points(path: str) -> tuple["pd.DataFrame", Any, Any]:
    """Return a file's points with their attributes, and their longitudes and latitudes."""
    from leafcube.geo.vector import read_frame

    if path.lower().endswith((".csv", ".tsv", ".txt")):
        return _listed_points(path)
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
