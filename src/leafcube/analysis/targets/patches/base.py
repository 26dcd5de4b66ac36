"""What both datasets are: a list of patches, each read from one sensor or from two."""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from leafcube import _checks, pool
from leafcube._warnings import warn
from leafcube.analysis import requests
from leafcube.analysis.arguments import Fields, GroundSource, Names, Where
from leafcube.analysis.targets.patches.census import Choice, take_census
from leafcube.analysis.targets.patches.reader import Measuring, Patch, PatchReader
from leafcube.cells import id_and_centre
from leafcube.formats.hive import datum
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan
from leafcube.readers.tensors.options import TensorOptions

_GROUND_PERCENTILE = 5
"""Never used: a dataset always has a finder, a field or a surface."""


class Sensor(NamedTuple):
    """One side of a dataset, as its caller gave it."""

    catalog: Catalog
    field: Fields
    above_ground: bool | None
    ground: GroundSource | None
    targets: Names | None

    def measuring(self, order: int) -> Measuring:
        """Check what is to be measured, for pixels of ``order``."""
        if self.above_ground not in (None, True, False):
            raise TypeError(f"above_ground must be True or False, got {self.above_ground!r}")
        source, own = "auto" if self.ground is None else self.ground, Selection(self.catalog.order)
        ground = targets = None
        if self.above_ground or (self.above_ground is None and self.ground is not None):
            scan = Scan.of_hive(self.catalog, self.field, own)
            ground = requests.ground_of([scan], _GROUND_PERCENTILE, source)
        if self.targets is not None:
            asked = self.catalog, self.field, self.targets, source, own
            targets = requests.metrics(*asked, as_floats=True).measure
        return Measuring(order, ground, targets)


class Shape(NamedTuple):
    """The arguments that say what a patch looks like, checked."""

    depth: int
    """A patch has 4**depth pixels."""
    options: TensorOptions
    z_first: bool

    @classmethod
    def checked(cls, side: int, z_axis: str, options: TensorOptions) -> "Shape":
        side = _checks.integer("side", side, 1)
        if side != 2 ** (depth := side.bit_length() - 1):
            raise ValueError(f"side must be a power of two, got {side}")
        options.check_size((side, side, options.rule.n_bins), options.dtype or np.dtype("uint32"))
        return cls(depth, options, _checks.choice("z_axis", z_axis, ("first", "last")) == "first")

    def __str__(self) -> str:
        side, rule = 2**self.depth, self.options.rule
        shape = (rule.n_bins, side, side) if self.z_first else (side, side, rule.n_bins)
        return f"{shape}, bins of {rule.resolution:g}"


def _warn_of_datums(scans: Sequence[Scan]) -> None:
    if len(scans) > 1 and datum.known_to_differ(scans[0].datum, scans[1].datum):
        first, second = (f"{scan.catalog.store.name} from {scan.datum}" for scan in scans)
        warn(
            f"heights are measured in {first}, and in {second}. Neither is converted, so their "
            "bins do not line up; pass above_ground=True"
        )


class Patches:
    """A map-style dataset. Released pickles name the attributes."""

    def _index(
        self,
        sensors: Sequence[Sensor],
        pixel_order: int,
        shape: Shape,
        where: Where,
        choice: Choice,
        cache_bytes: int,
    ) -> list[PatchReader]:
        """Find the patches, and return a reader of them for each sensor."""
        cache_bytes = _checks.integer("cache_bytes", cache_bytes, 0) // len(sensors)
        depth, catalogs = shape.depth, [sensor.catalog for sensor in sensors]
        self._order = order = pixel_order - depth
        if order < 0:
            raise ValueError(f"side must be at most {2**pixel_order}, a base cell, got {2**depth}")
        area_order = choice.area_order(order, min(c.manifest.shard_order for c in catalogs))
        self._catalog, self._z_first = catalogs[0], shape.z_first
        areas = self._catalog.select(*where, order).areas
        selection = Selection(order, areas + tuple(a for c in catalogs[1:] for a in c.areas))
        self._latitude = self._catalog.latitude

        measurings = [sensor.measuring(pixel_order) for sensor in sensors]
        sides = list(zip(sensors, measurings, strict=True))
        scans = [m.scan(sensor.catalog, sensor.field, on_map=True) for sensor, m in sides]
        if measurings[0].ground is None:
            _warn_of_datums(scans)
        census = take_census(scans, selection, depth, shape.options)
        self._patches = census.patches
        if census.patches.size:
            self._patches = choice.among(census, depth, order, area_order)
        elif len(sensors) == 1:
            self._catalog.warn_empty()
        else:
            warn("the two fields share no patch in the selection; Hive.intersection finds any")
        names = (f"{', '.join(scan.fields)} in {scan.catalog.store.name}" for scan in scans)
        self._description = f"{' and '.join(names)}, {shape}"
        return [
            PatchReader(sensor.catalog, sensor.field, nodes, depth, shape.options, cache_bytes, m)
            for (sensor, m), nodes in zip(sides, census.nodes, strict=True)
        ]

    def _read(self, patch: int) -> Patch:
        raise NotImplementedError

    @property
    def _waits(self) -> bool:
        return self._catalog.store.waits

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
        return pool.each(self._placed, patches, threads=1, waits=self._waits)

    def _placed(self, patch: int) -> Patch:
        name, lon, lat = id_and_centre(patch, self._order, self._latitude)
        return {**self._read(patch), "id": name, "lon": lon, "lat": lat}
