"""A table's rows as they are written, with the longitude and latitude of each."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from leafcube.formats.fills import is_usual_fill
from leafcube.readers.points import columns, inputs, locations
from leafcube.readers.points.header import NoHeaderError
from leafcube.readers.points.options import ReadOptions
from leafcube.readers.points.parquet import Parquet
from leafcube.readers.points.source import naming
from leafcube.readers.points.table import Table
from leafcube.readers.points.tabular import Floats, Tabular
from leafcube.store.inputs import Scratch

Places = tuple[pd.DataFrame, Floats, Floats]


def _replaced(table: Tabular) -> list[str]:
    """Return the columns of positions that ``lon`` and ``lat`` would only repeat."""
    names = table.names.values() if table.projection is None else ()
    return [name for name in names if columns.names_degrees(name)]


class _Text(Table):
    has_heights = False
    sample_bytes = 2**26  # the first accent in a name may come late

    def places(self) -> Iterator[Places]:
        names = self.header.names
        labels = [
            name if name and name not in names[:at] else f"{name or 'column'} {at + 1}"
            for at, name in enumerate(names)
        ]
        for block in self.blocks(with_cells=True):
            rows = block.cells.set_axis(labels, axis=1).drop(columns=_replaced(self))
            yield rows, *self.degrees(block.values["lon"], block.values["lat"])


def _nullable(kind: Any) -> Any:
    """With a null among them, pandas would round whole numbers to floats."""
    name = str(kind).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
    is_whole = name == "boolean" or name.rstrip("0123456789") in ("Int", "UInt")
    return pd.api.types.pandas_dtype(name) if is_whole else None


class _Columnar(Parquet):
    has_heights = False

    def places(self) -> Iterator[Places]:
        with self.opened() as file:
            table = file.read()
        whole = {name: table[name].combine_chunks() for name in self.names.values()}
        values = self.values_of(whole, 1)
        rows = table.to_pandas(ignore_metadata=True, types_mapper=_nullable)
        unwanted = [*_replaced(self), self.geometry, "__index_level_0__"]
        yield (
            rows.drop(columns=unwanted, errors="ignore"),
            *self.degrees(values["lon"], values["lat"]),
        )


def read_places(path: str, **choices: Any) -> Places:
    """Return the rows of any table that `ingest` reads, and their positions in WGS84 degrees.

    ``choices`` are its ``lon``, ``lat``, ``crs`` and ``decimal``. Cells of a text file stay text.
    """
    options, parts = (
        ReadOptions.checked(choices | {"times": False, "is_fill": is_usual_fill}),
        list[Places](),
    )
    with contextlib.closing(Scratch()) as scratch:
        for file in inputs.recognise(locations.locate(path, lambda url: None, scratch), scratch):
            if file.kind not in ("CSV", "Parquet"):
                raise NoHeaderError(f"{file.name} is {file.kind}, and no table")
            table = (_Text if file.kind == "CSV" else _Columnar).open(file, options)
            with naming(file.name, *table.damage):
                parts += table.places()
    frames, east, north = zip(*parts, strict=True)
    lon, lat = np.concatenate(east), np.concatenate(north)
    lon[np.abs(lon) > 360], lat[np.abs(lat) > 90] = np.nan, np.nan  # fills
    return pd.concat(frames, ignore_index=True), lon, lat
