"""Which latitudes a leaf's cells are laid out in."""

import posixpath

from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.readers.hive.commit import Commit

AUTHALIC, SPHERICAL = "authalic-wgs84", "geodetic-spherical"
LATITUDES = {"authalic": AUTHALIC, AUTHALIC: AUTHALIC, SPHERICAL: SPHERICAL}
"""The spellings of each latitude convention."""


def declared_latitude(commit: Commit, group: str) -> str | None:
    """Return the convention in the ``dggs`` attribute of a leaf's group of arrays, if any."""
    key = posixpath.join(group, "zarr.json")
    name, data = commit.store.object(key).name, commit.read(key)
    if data is None:
        commit.confirm()
    value = None if data is None else parse_json(data, name)
    for key in ("attributes", "dggs", "latitude"):
        value = value.get(key) if isinstance(value, dict) else None
    if value is not None and value not in tuple(LATITUDES):
        raise FormatError(f"{name}: dggs.latitude must be {AUTHALIC} or {SPHERICAL}, got {value!r}")
    return None if value is None else LATITUDES[value]


def check_latitude(commit: Commit, cell_order: int, latitude: str) -> None:
    """Refuse a leaf whose convention is not its hive's ``latitude``."""
    own = declared_latitude(commit, str(cell_order)) or SPHERICAL
    if own != latitude:
        raise FormatError(
            f"{commit.root.name} has {own} latitudes, but the hive's first leaf has {latitude}; "
            "they differ by up to 14 km, so pass latitude= to say how this area should be read"
        )
