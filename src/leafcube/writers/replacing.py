"""Putting a map or a table in the place of an older file."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from leafcube.store import Store, open_store
from leafcube.writers.tables import LAYER

_GEOPACKAGES_OWN = ("gpkg_", "rtree_", "sqlite_")
_SQLITE = b"SQLite format 3\0"


def _tables_in(path: Path) -> list[str]:
    # Unless it is immutable, opening a database may leave files beside it.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as database:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
        return [name for (name,) in database.execute(query)]


def refuse_other_layers(output: Store) -> None:
    """Raise if ``output`` is a GeoPackage that holds more than leafcube's own layer."""
    stored = output.object()
    try:
        if stored.read_upto(0, len(_SQLITE)) != _SQLITE:
            return
    except FileNotFoundError:
        return
    with tempfile.TemporaryDirectory(prefix="leafcube-") as scratch:
        path = Path(output.name).resolve() if output.is_local else Path(scratch, "old.gpkg")
        if not output.is_local:
            path.write_bytes(stored.read())
        try:
            tables = _tables_in(path)
        except sqlite3.Error as error:
            raise FileExistsError(
                f"{output.name} may hold other layers, and they cannot be listed ({error}); "
                "choose another output, or remove it first"
            ) from None
    if others := [t for t in tables if t != LAYER and not t.startswith(_GEOPACKAGES_OWN)]:
        raise FileExistsError(
            f"{output.name} holds layers that would be erased ({', '.join(others)}); "
            "choose another output"
        )


def remove_sidecars(output: Store, endings: tuple[str, ...]) -> None:
    """Remove the overviews, statistics or journal that other programs kept beside an old file."""
    if output.is_local:
        for path in {output.name, Path(output.name).resolve().as_posix()}:
            folder, name = open_store(path).split()
            for ending in endings:
                folder.delete(name + ending)
        return
    folder, name = output.split()
    with contextlib.suppress(PermissionError):  # one may be allowed to put and nothing else
        folder.overlap(folder.delete, [name + ending for ending in endings])
