"""A table's rows as they are written, with the longitude and latitude of each."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from leafcube.readers.points import columns
from leafcube.readers.points.options import ReadOptions
from leafcube.readers.points.source import Input, naming
from leafcube.readers.points.table import Table
from leafcube.readers.points.tabular import Floats
from leafcube.store import open_object

Places = tuple[pd.DataFrame, Floats, Floats]


class _Text(Table):
    has_heights = False
    sample_bytes = 2**26  # the first accent in a name may come late

    def places(self) -> Iterator[Places]:
        names = self.header.names
        labels = [
            name if name and name not in names[:at] else f"{name or 'column'} {at + 1}"
            for at, name in enumerate(names)
        ]
        for values, _, cells in self.blocks(with_cells=True):
            yield cells.set_axis(labels, axis=1), *self.degrees(values["lon"], values["lat"])


def read_places(path: str) -> Places:
    """Return a table's columns as text, less those of longitude and latitude, and then those."""
    stored = open_object(path)
    with tempfile.TemporaryDirectory() as folder, naming(stored.name, *Table.damage):
        (copy := Path(folder, "points")).write_bytes(stored.read())
        table = _Text(Input(stored.name, copy, "CSV"), ReadOptions(times=False))
        frames, lon, lat = zip(*table.places(), strict=True)
    degrees = [name for name in table.names.values() if columns.names_degrees(name)]
    rows = pd.concat(frames, ignore_index=True).drop(columns=degrees)
    return rows, np.concatenate(lon), np.concatenate(lat)
