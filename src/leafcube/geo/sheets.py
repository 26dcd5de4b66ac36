"""One file or array of a raster: where its pixels are, and their numbers, read by blocks."""

import math
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube._redaction import redacted
from leafcube.cells import Indices
from leafcube.formats.hive import datum
from leafcube.geo import gdal
from leafcube.geo.crs import DEGREES, Floats
from leafcube.geo.declared import Band
from leafcube.geo.grid import EAST, NORTH, crs_of

Window = tuple[slice, slice]

_BYTES_AT_ONCE = 8 * 2**20
"""GDAL keeps what it has read until the file is closed, so it is closed after this much."""
_SIDE, _LONGEST_SIDE = 256, 1024
_GDAL_APPLIES = ("scale_factor", "add_offset")
"""GDAL gives these as a band's scale and offset."""


def _groups(keys: Indices) -> Iterator[Indices]:
    """Yield the positions of each key."""
    small = keys - keys.min()
    order = np.argsort(small.astype(np.uint16) if small.max() < 2**16 else small, kind="stable")
    yield from np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sheet:
    label: str
    """For messages."""
    crs: str
    """As stated, with any vertical part."""
    datum: str | None
    """As its attributes name it."""
    shape: tuple[int, int]
    block: tuple[int, int]
    bounds: tuple[float, float, float, float]
    names: tuple[str, ...]
    bands: tuple[Band, ...]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Names its blocks in the cache, in every process that it is sent to."""

    def place(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return rows and columns as real numbers. Pixels' centres lie at whole ones."""
        raise NotImplementedError

    def read(self, windows: Sequence[Window]) -> list[NDArray[Any]]:
        """Return each window's numbers, as (bands, rows, columns)."""
        raise NotImplementedError

    def numbers(self, rows: Indices, columns: Indices) -> NDArray[Any]:
        """Return (bands, n) numbers of some pixels, reading only the blocks that hold them."""
        (height, width), dtype = self.block, np.result_type(*(band.dtype for band in self.bands))
        down, across = rows // height, columns // width
        out = np.empty((len(self.bands), rows.size), np.result_type(dtype, np.float32))

        def fill(at: Indices, block: NDArray[Any], top: int, left: int) -> None:
            places = (rows[at] - top) * block.shape[2] + (columns[at] - left)
            out[:, at] = block.reshape(len(block), -1).take(places, axis=1)

        absent = []
        for at in _groups((down - down.min()) * (np.ptp(across) + 1) + across):
            corner = int(down[at[0]]) * height, int(across[at[0]]) * width
            if (block := gdal.cache().get((self.key, corner))) is None:
                absent.append((at, corner))
            else:
                fill(at, block, *corner)
        step = max(_BYTES_AT_ONCE // (height * width * len(self.bands) * dtype.itemsize), 1)
        for start in range(0, len(absent), step):
            due = absent[start : start + step]
            windows = [
                np.s_[
                    top : min(top + height, self.shape[0]), left : min(left + width, self.shape[1])
                ]
                for _, (top, left) in due
            ]
            for (at, corner), block in zip(due, self.read(windows), strict=True):
                fill(at, gdal.cache().put((self.key, corner), block, block.nbytes), *corner)
        return out


def _block(stored: tuple[int, int], width: int, bands: int) -> tuple[int, int]:
    """Return the shape that is read at once: whole blocks of the file, unless they are huge."""
    if stored[1] >= width > _LONGEST_SIDE:  # strips
        return max(min(stored[0], _SIDE), _SIDE**2 // width, 1), width
    least = 2 * _SIDE if bands == 1 else _SIDE
    down, across = (min(side * math.ceil(least / side), _LONGEST_SIDE) for side in stored)
    return down, across


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSheet(Sheet):
    """A path or URL of anything that GDAL reads."""

    path: str
    argument: str
    indexes: tuple[int, ...]
    inverse: tuple[float, ...]
    is_masked: bool

    @classmethod
    def open(cls, source: str | os.PathLike[str], name: str) -> Self:
        path = os.fspath(source)
        if os.path.exists(local := Path(path).expanduser()):  # noqa: PTH110 (a URL may be too long)
            path = str(local.absolute())  # workers may run elsewhere
        key = uuid.uuid4().hex
        return gdal.with_file(path, name, lambda file: cls._of(file, path, name, key), key)

    @classmethod
    def _of(cls, file: Any, path: str, name: str, key: str) -> Self:
        label = f"{name} ({redacted(path)})"
        if not file.count:
            choices = redacted(", ".join(file.subdatasets[:8]))
            raise ValueError(f"{label} holds several maps; give one of {choices}")
        if not file.crs or file.transform.is_identity:
            raise ValueError(
                f"{label} does not say where it lies. Open it with rioxarray, give it a reference "
                "system with rio.write_crs, and pass the DataArray"
            )
        kept = [at for at, use in enumerate(file.colorinterp) if use.name != "alpha"]
        own = {"scales": file.scales, "offsets": file.offsets}
        tags = [file.tags(at + 1) for at in kept]
        bands = []
        for at, attrs in zip(kept, tags, strict=True):
            stated = {key: value for key, value in attrs.items() if key not in _GDAL_APPLIES}
            stated |= own | {"nodata": file.nodatavals[at]}
            stated |= {"units": file.units[at]} if file.units[at] else {}
            bands.append(Band.of(label, np.dtype(file.dtypes[at]), at, stated, {}))
        a, b, c, d, e, f = file.transform[:6]
        corners = [(i, j) for i in (0, file.width) for j in (0, file.height)]
        x, y = zip(*((a * i + b * j + c, d * i + e * j + f) for i, j in corners), strict=True)
        return cls(
            label=label,
            crs=file.crs.to_wkt(version="WKT2_2019"),
            datum=datum.stored(file.tags() | tags[0]),
            shape=file.shape,
            block=_block(file.block_shapes[0], file.width, len(kept)),
            bounds=(min(x), min(y), max(x), max(y)),
            names=tuple(file.descriptions[at] or str(at + 1) for at in kept),
            bands=tuple(bands),
            key=key,
            path=path,
            argument=name,
            indexes=tuple(at + 1 for at in kept),
            inverse=tuple((~file.transform)[:6]),
            is_masked=any(flag.name == "per_dataset" for flag in file.mask_flag_enums[0]),
        )

    def place(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        a, b, c, d, e, f = self.inverse
        return d * x + e * y + (f - 0.5), a * x + b * y + (c - 0.5)

    def read(self, windows: Sequence[Window]) -> list[NDArray[Any]]:
        def one(file: Any, window: Window) -> NDArray[Any]:
            bounds = tuple((side.start, side.stop) for side in window)
            if len(set(file.dtypes)) == 1:
                block: NDArray[Any] = file.read(self.indexes, window=bounds)
            else:
                block = np.stack([file.read(at, window=bounds) for at in self.indexes])
            if not self.is_masked:
                return block
            is_known = file.read_masks(self.indexes[0], window=bounds) > 0
            return np.where(is_known, block.astype(np.result_type(block, np.float32)), np.nan)

        return gdal.with_file(
            self.path, self.argument, lambda file: [one(file, w) for w in windows], self.key
        )


def coordinate(array: xr.DataArray, names: tuple[str, ...]) -> xr.DataArray | None:
    return next((array[name] for name in names if name in array.coords), None)


def declared_by(array: xr.DataArray, name: str) -> tuple[Band, ...]:
    """Return what an array declares of each of its bands, if it has that dimension, or of all."""
    numbers = np.ravel(array["band"]) if "band" in array.coords else np.ones(1, int)
    bands = numbers - 1 if numbers.dtype.kind in "iu" else np.arange(numbers.size)
    found = [Band.of(name, array.dtype, int(at), array.attrs, array.encoding) for at in bands]
    # Arithmetic keeps the attributes and drops the encoding.
    if found[0].packing != (1, 0) and not array.encoding and array.dtype.kind == "f":
        sample = array.variable[tuple(slice(None, None, n // 64 + 1) for n in array.shape)]
        if np.any(sample.to_numpy() % 1 > 0):
            raise ValueError(
                f"{name} declares a scale_factor or an add_offset, but its values seem unpacked "
                "already. Delete those attributes, having applied them if they are not"
            )
    return tuple(found)


def _edges(axis: Floats) -> Floats:
    """Return the centres with an outer edge at each end."""
    first, last = 1.5 * axis[[0, -1]] - 0.5 * axis[[1, -2]]
    return np.concatenate([[first], axis, [last]])


@dataclass(frozen=True, eq=False, kw_only=True)
class ArraySheet(Sheet):
    """A ``DataArray`` whose axes need not be evenly spaced. A large lazy one stays lazy."""

    values: Any
    """A NumPy array, or a lazy ``xarray.Variable``."""
    axes: tuple[Floats, Floats]
    process: int | None = field(default_factory=os.getpid)
    """The only one that may read a lazy array, unless any may."""

    @classmethod
    def of(cls, array: xr.DataArray, name: str) -> Self | None:
        """Return None if the array is a list of points, or a map on the native grid."""
        crs = crs_of(array)
        x, y = coordinate(array, ("x", *EAST)), coordinate(array, ("y", *NORTH))
        if not crs or x is None or y is None or x.dims == y.dims:
            x, y, crs = coordinate(array, EAST), coordinate(array, NORTH), DEGREES
        if x is None or y is None:
            raise ValueError(
                f"{name} must have the coordinates lon and lat, or x and y with a reference "
                f"system; it has {', '.join(map(str, array.coords)) or 'none'}"
            )
        if x.dims == y.dims:
            return None
        others = [dim for dim in array.dims if dim not in (*y.dims, *x.dims)]
        array = array.squeeze([dim for dim in others if array.sizes[dim] == 1])
        others = [dim for dim in others if dim in array.dims]
        if len(others) > 1 or not x.ndim == y.ndim == 1 or min(x.size, y.size) < 2:
            raise ValueError(f"{name} must be one map of 2 x 2 or more, got {dict(array.sizes)}")
        for axis in (y, x):
            if abs(np.sign(np.diff(axis)).sum()) < axis.size - 1:
                array = array.sortby(axis.name)
        axes = [_edges(array[axis.name].to_numpy().astype(float)) for axis in (y, x)]
        values: Any = array.variable.transpose(*others, *y.dims, *x.dims)
        if values.nbytes <= gdal.CACHE_BYTES or getattr(values, "_in_memory", False):
            values = values.to_numpy()
        labels = array[others[0]].to_numpy() if others else [array.name or 1]
        bands = declared_by(array, name)
        return cls(
            label=name,
            crs=crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs),
            datum=datum.stored(array.attrs),
            shape=(y.size, x.size),
            block=(2 * _SIDE, 2 * _SIDE),
            bounds=(axes[1].min(), axes[0].min(), axes[1].max(), axes[0].max()),
            names=tuple(map(str, labels)),
            bands=bands if len(bands) == len(labels) else bands[:1] * len(labels),
            values=values,
            axes=(axes[0], axes[1]),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, process=state["process"] and os.getpid())

    def place(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        def along(axis: Floats, at: Floats) -> Floats:
            steps = np.clip(np.arange(-1.0, axis.size - 1), -0.5, axis.size - 2.5)
            sign = np.sign(axis[-1] - axis[0])
            beyond = (at - at.clip(axis.min(), axis.max())) * sign
            pixel = 2 * np.abs(np.where(beyond < 0, axis[1] - axis[0], axis[-1] - axis[-2]))
            return np.asarray(np.interp(sign * at, sign * axis, steps) + beyond / pixel)

        return along(self.axes[0], y), along(self.axes[1], x)

    def numbers(self, rows: Indices, columns: Indices) -> NDArray[Any]:
        if isinstance(self.values, np.ndarray):
            return np.atleast_2d(self.values[..., rows, columns])
        return super().numbers(rows, columns)

    def read(self, windows: Sequence[Window]) -> list[NDArray[Any]]:
        if self.process not in (None, os.getpid()):
            raise ValueError(
                f"{self.label} is a large lazy DataArray, whose open file a forked process cannot "
                "share. Give the file's path instead, or load the array"
            )
        blocks = (np.array(self.values[..., rows, columns], order="C") for rows, columns in windows)
        return [block.reshape(-1, *block.shape[-2:]) for block in blocks]
