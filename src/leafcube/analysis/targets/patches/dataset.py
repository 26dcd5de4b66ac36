"""A list of square patches, each read from one sensor or from several."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from leafcube import _checks, morton, pool
from leafcube._warnings import warn
from leafcube.analysis import requests
from leafcube.analysis.arguments import (
    BoundingBox,
    Fields,
    GroundSource,
    Ids,
    Names,
    Rasters,
    Resampling,
)
from leafcube.analysis.datums import in_one_datum
from leafcube.analysis.targets.imagery import Imagery, centres
from leafcube.analysis.targets.patches.census import Choice, take_census
from leafcube.analysis.targets.patches.reader import Measuring, Patch, PatchReader, window_start
from leafcube.cells import Indices, id_and_centre
from leafcube.geo import gdal
from leafcube.geo.vector import Geometry
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan
from leafcube.readers.tensors.options import TensorOptions


class Sensor(NamedTuple):
    """One side of a dataset, as its caller gave it."""

    catalog: Catalog
    field: Fields | None
    above_ground: bool | None = None
    ground: GroundSource | None = None
    targets: Names | None = None
    reference: Any = None

    @property
    def is_above_ground(self) -> bool:
        if self.above_ground not in (None, True, False):
            raise TypeError(f"above_ground must be True or False, got {self.above_ground!r}")
        return bool(self.ground is not None if self.above_ground is None else self.above_ground)

    def scan(self) -> Scan:
        return requests.scan_of(self.catalog, self.field, Selection(self.catalog.order))

    def measuring(self, order: int) -> Measuring:
        """Check what is to be measured, for pixels of ``order``."""
        scan, ground, targets = self.scan(), None, None
        if self.is_above_ground:
            ground = requests.ground_under(scan, self.ground, self.catalog.manifest.cell_order)
        if self.targets is not None or self.reference is not None:
            names = "dh" if self.targets is None else self.targets
            asked = self.catalog, scan.fields, names, scan.selection
            surfaces = {"ground": self.ground, "reference": self.reference}
            targets = requests.metrics(*asked, **surfaces, as_floats=True)
        return Measuring(self.catalog, scan.fields, order, ground, targets)


@functools.lru_cache(4)
def _ranks(depth: int) -> Indices:
    """Return the rank of the cell at each row and column of a patch."""
    rows, columns = np.indices((2**depth, 2**depth))
    return np.asarray(morton.rowcol_to_rank(rows, columns, depth), np.int64)


class Patches:
    """A map-style dataset. ``sensors`` go by the ending of their keys in a patch."""

    def __init__(
        self,
        sensors: Mapping[str, Sensor],
        pixel_order: int,
        side: int,
        *,
        z_axis: str = "last",
        min_fill: float = 0.0,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        ids: Ids | None = None,
        split: str | None = None,
        fractions: Sequence[float] = (0.8, 0.1, 0.1),
        seed: int = 0,
        split_order: int | None = None,
        rasters: Rasters | None = None,
        resampling: Resampling | None = None,
        positions: bool = False,
        cache_bytes: int = 256 * 2**20,
        dtype: DTypeLike = "float32",
        **bins: Any,
    ) -> None:
        # A loader's workers already share out the cores.
        options = TensorOptions.checked(**bins, dtype=dtype, threads=1)
        choice = Choice.checked(min_fill, split, fractions, seed, split_order)
        cache_bytes = _checks.integer("cache_bytes", cache_bytes, 0)
        self._raster_bytes = cache_bytes // 2 if rasters else 0
        cache_bytes = (cache_bytes - self._raster_bytes) // len(sensors)
        side, n_bins = _checks.integer("side", side, 1), options.rule.n_bins
        if side != 2 ** (depth := side.bit_length() - 1):
            raise ValueError(f"side must be a power of two, got {side}")
        options.check_size((side, side, n_bins), options.dtype or np.dtype("uint32"))
        if depth > pixel_order:
            raise ValueError(f"side must be at most {2**pixel_order}, a base cell, got {side}")
        self._z_first = _checks.choice("z_axis", z_axis, ("first", "last")) == "first"

        first, *others = catalogs = [sensor.catalog for sensor in sensors.values()]
        self._order = order = pixel_order - depth
        self._latitude, self._waits = first.latitude, any(c.store.waits for c in catalogs)
        if positions not in (True, False):
            raise TypeError(f"positions must be True or False, got {positions!r}")
        self._depth, self._has_positions = depth, positions
        self._imagery = Imagery.checked(pixel_order, self._latitude, rasters, resampling)
        if self._imagery is not None:
            options.check_size((side, side, self._imagery.band_count), np.dtype("float32"))
            self._waits |= self._imagery.waits
        area_order = choice.area_order(order, min(c.manifest.shard_order for c in catalogs))
        areas = first.select(bbox, geometry, ids, order).areas
        selection = Selection(order, areas + tuple(a for c in others for a in c.areas))

        given = list(sensors.values())
        plain = in_one_datum([one.scan() for one in given], above_ground=given[0].is_above_ground)
        measurings = [
            sensor._replace(catalog=scan.catalog).measuring(pixel_order)
            for sensor, scan in zip(given, plain, strict=True)
        ]
        scans = [measuring.scan(on_map=True) for measuring in measurings]
        self.vertical_datum = scans[0].datum
        """What the first field's heights are above, if that is known."""
        census = take_census(scans, selection, depth, options)
        self._patches = census.patches
        if census.patches.size:
            self._patches = choice.among(census, depth, order, area_order)
        elif others:
            warn("the two fields share no patch in the selection; Hive.intersection finds any")
        else:
            first.warn_empty()
        self._readers = {
            ending: PatchReader(measuring, nodes, depth, options, cache_bytes)
            for ending, measuring, nodes in zip(sensors, measurings, census.nodes, strict=True)
        }
        self._rule = options.rule
        shape = (n_bins, side, side) if self._z_first else (side, side, n_bins)
        names = " and ".join(f"{', '.join(s.fields)} in {s.catalog.store.name}" for s in scans)
        self._description = f"{names}, {shape}, bins of {options.rule.resolution:g}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} patches of {self._description}>"

    def __len__(self) -> int:
        return self._patches.size

    def __iter__(self) -> Iterator[Patch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Patch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Patch]:
        """Return a batch, with its requests overlapped. ``DataLoader`` calls this."""
        positions = list(map(operator.index, indices))
        if outside := [at for at in positions if not -len(self) <= at < len(self)]:
            raise IndexError(f"index {outside[0]} is outside a dataset of {len(self)} patches")
        patches = list(map(self._patches.item, positions))
        return pool.each(self._read, patches, threads=1, waits=self._waits)

    def _read(self, patch: int) -> Patch:
        sides = [reader.cells(patch) for reader in self._readers.values()]
        name, lon, lat = id_and_centre(patch, self._order, self._latitude)
        found: Patch = {}
        z0 = window_start(sides, self._rule)
        for (ending, reader), cells in zip(self._readers.items(), sides, strict=True):
            own = reader.patch(cells, z0, z_first=self._z_first)
            found |= {key + ending: value for key, value in own.items()}
        found |= {"z0": z0, "id": name, "lon": lon, "lat": lat}
        return found | self._by_place(patch) if self._imagery or self._has_positions else found

    def _by_place(self, patch: int) -> Patch:
        """Return what depends only on where a patch's cells lie."""
        cells = (patch << 2 * self._depth) + _ranks(self._depth)
        lon, lat = centres(cells, self._order + self._depth, self._latitude)
        found: Patch = {"cell_lon": lon, "cell_lat": lat} if self._has_positions else {}
        if self._imagery is not None:
            gdal.cache().grow(self._raster_bytes)  # here, since each worker has its own
            found["rasters"] = {
                name: bands if self._z_first else np.moveaxis(bands, 0, -1).copy()
                for name, bands in self._imagery.on(cells, lon, lat).items()
            }
        return found
