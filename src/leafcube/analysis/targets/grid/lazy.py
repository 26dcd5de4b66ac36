"""A layout as lazy arrays. Each task makes one tile, on one thread, from the hive's address."""

import itertools
import math
import operator
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from leafcube import _checks
from leafcube.analysis.measures import Variable
from leafcube.analysis.targets.canvas import Arrays
from leafcube.analysis.targets.grid.labels import labelled
from leafcube.analysis.targets.grid.layout import POSITIONS, MapLayout, format_size
from leafcube.analysis.targets.grid.tile import make_tile
from leafcube.cells import Indices
from leafcube.kernels.grid import Box

MOST_TILES = 10**6
_TILE_BYTES = 128 * 2**20
_DIMENSIONS = ("y", "x", "z", "quantile", "percentile", "layer", "lane", "time")


def _dask(module: str) -> Any:
    return _checks.optional_module(module, "dask", "chunks=")


def _tile_side(layout: MapLayout, max_bytes: int) -> int:
    """Return the power of two that makes a square tile of a comfortable size and reach."""
    side = math.sqrt(min(_TILE_BYTES, max_bytes) / layout.pixel_bytes)
    return 1 << int(math.log2(max(min(side, 4096 * layout.grid.plane.stretch), 1)))


def _box(rows: Indices, columns: Indices) -> Box:
    if not rows.size:
        return 0, 0, 0, 0
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def _values(layout: MapLayout, rows: Indices, columns: Indices) -> Arrays:
    return make_tile(layout, _box(rows, columns), 1)


def _positions(layout: MapLayout, rows: Indices, columns: Indices) -> Arrays:
    return layout.grid.locate(_box(rows, columns), 1)


def _length(value: Any) -> int | None:
    if value is None or (isinstance(value, str) and value == "auto"):
        return None
    try:
        length = _checks.integer("chunks", value)
    except TypeError:
        raise TypeError(
            f"chunks must be 'auto', a size in pixels, (y, x) or a dict by dimension, got {value!r}"
        ) from None
    if length < 1 and length != -1:
        raise ValueError(f"chunks must be at least 1, or -1 for a whole dimension, got {length}")
    return length


@dataclass(frozen=True, slots=True)
class Chunks:
    """A caller's ``chunks``: a length by dimension, -1 for all of it and None to choose."""

    lengths: Mapping[str, int | None]

    @classmethod
    def checked(cls, chunks: Any) -> Self:
        if isinstance(chunks, cls):
            return chunks
        _dask("dask.array")
        if isinstance(chunks, tuple | list):
            if len(chunks) not in (2, 3):
                raise ValueError(f"chunks must be (y, x) or (y, x, z), got {chunks!r}")
            chunks = dict(zip("yxz", chunks, strict=False))
        elif not isinstance(chunks, Mapping):
            chunks = dict.fromkeys("yx", chunks)
        for dim in chunks:
            _checks.choice("a dimension in chunks", dim, _DIMENSIONS)
        return cls({dim: _length(value) for dim, value in chunks.items()})

    def _tile_shape(self, layout: MapLayout, max_bytes: int) -> tuple[int, int]:
        height, width = (
            whole
            if (length := self.lengths.get(dim)) == -1
            else min(length or _tile_side(layout, max_bytes), whole)
            for dim, whole in zip("yx", layout.grid.shape, strict=True)
        )
        return height, width

    def dataset(self, layout: MapLayout, max_bytes: int) -> xr.Dataset:
        array, shape = _dask("dask.array"), layout.grid.shape
        tile = self._tile_shape(layout, max_bytes)
        layout.check_size(tile, max_bytes, is_chunk=True)
        counts = [-(-whole // max(part, 1)) for whole, part in zip(shape, tile, strict=True)]
        if math.prod(counts) > MOST_TILES:
            raise ValueError(
                f"{shape[0]:,} x {shape[1]:,} pixels make {math.prod(counts):,} chunks, more than "
                f"the limit of {MOST_TILES:,}; ask for larger chunks or pixels, or a smaller area"
            )
        # A random name: a hash of the layout would be a hash of its credentials too.
        token = uuid.uuid4().hex
        shared = _dask("dask").delayed(layout, name=f"leafcube-layout-{token}", traverse=False)
        rows, columns = (
            array.arange(whole, chunks=max(part, 1))
            for whole, part in zip(shape, tile, strict=True)
        )

        def split(make: Any, variables: Mapping[str, Variable]) -> dict[str, Any]:
            tiles = array.blockwise(
                *(make, ("y", "x"), shared, None, rows, ("y",), columns, ("x",)),
                name=f"leafcube{make.__name__.replace('_', '-')}-{token}",
                meta=np.empty((0, 0), object),
            )
            return {
                name: array.blockwise(
                    *(operator.getitem, tuple(layout.sizes(name)), tiles, ("y", "x"), name, None),
                    new_axes={d: n for d, n in layout.sizes(name).items() if d not in ("y", "x")},
                    name=f"leafcube-{name}-{token}",
                    meta=np.empty((0,) * len(layout.sizes(name)), variable.dtype),
                )
                for name, variable in variables.items()
            }

        dataset = labelled(layout, split(_values, layout.variables) | split(_positions, POSITIONS))
        third = {d: n for d, n in self.lengths.items() if n and d in dataset.dims and d not in "yx"}
        return dataset.chunk(third) if third else dataset


class _TiledArray(BackendArray):
    """One variable of a layout. Indexing it makes just the tiles that are needed, one at a time."""

    def __init__(self, layout: MapLayout, name: str, variable: Variable, max_bytes: int) -> None:
        self._layout, self._name, self._max_bytes = layout, name, max_bytes
        self._dims = tuple(sizes := layout.sizes(name))
        self.shape, self.dtype = tuple(sizes.values()), np.dtype(variable.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        picks = [np.arange(length)[part] for length, part in zip(self.shape, key, strict=True)]
        lines = dict(zip(self._dims, map(np.atleast_1d, picks), strict=True))
        shape = [line.size for line in lines.values()]
        if (nbytes := math.prod(shape) * self.dtype.itemsize) > self._max_bytes:
            raise ValueError(
                f"{self._name} of shape {tuple(shape)} would take {format_size(nbytes)}, more than "
                f"max_bytes of {format_size(self._max_bytes)}. Index it first, open the hive with "
                "chunks={}, or raise max_bytes"
            )
        out = np.empty(shape, self.dtype)
        make = _positions if self._name in POSITIONS else _values
        side = _tile_side(self._layout, self._max_bytes)
        groups = (
            np.split(np.arange(line.size), np.flatnonzero(np.diff(line // side)) + 1)
            for line in (lines["y"], lines["x"])
        )
        for down, across in itertools.product(*groups) if out.size else ():
            rows, columns = lines["y"][down], lines["x"][across]
            tile = make(self._layout, rows, columns)[self._name]
            source = lines | {"y": rows - rows[0], "x": columns - columns[0]}
            target = {dim: np.arange(line.size) for dim, line in lines.items()}
            target |= {"y": down, "x": across}
            out[np.ix_(*target.values())] = tile[np.ix_(*source.values())]
        return out.reshape([pick.size for pick in picks if pick.ndim])


class _FreshlyNamed(xr.Variable):  # type: ignore[type-arg]
    """A variable whose Dask chunks get a name that no other opening has.

    xarray names them by the path and its modification time, which a URL lacks and an append need
    not change. A cluster or a cache would then answer with the values from before the append.
    """

    __slots__ = ()

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        given = options.get("from_array_kwargs") or {}
        if isinstance(name := given.get("name"), str):
            options["from_array_kwargs"] = given | {"name": f"{name}-{uuid.uuid4().hex}"}
        return self.to_base_variable().chunk(*arguments, **options)


class OnDemand(Chunks):
    """Stands for ``chunks`` to ask for xarray's own lazy arrays, which need no Dask."""

    def dataset(self, layout: MapLayout, max_bytes: int) -> xr.Dataset:
        arrays = {
            name: indexing.LazilyIndexedArray(_TiledArray(layout, name, variable, max_bytes))
            for name, variable in (layout.variables | POSITIONS).items()
        }
        dataset = labelled(layout, arrays)
        tile = {"preferred_chunks": dict.fromkeys("yx", _tile_side(layout, max_bytes))}
        for name, array in arrays.items():
            own = dataset.variables[name]
            dataset[name] = _FreshlyNamed(own.dims, array, own.attrs, own.encoding | tile)
        return dataset
