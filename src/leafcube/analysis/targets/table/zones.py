"""Which cells belong to which row of a table, for rows that may overlap.

A *zone* is the area of one row. All zones descend the quadtree together, along their edges and only
where the hive has shards. The last steps are left until it is known which cells have data.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from leafcube import cells as ranges
from leafcube import morton
from leafcube.cells import Indices, Ranges, cell_size
from leafcube.formats.geojson import Ring
from leafcube.kernels.outline import CROSSED, INSIDE, OUTSIDE, place_boxes_in_their_own
from leafcube.readers.hive.area import Outline, Places, centre_boxes
from leafcube.tdigest.batch import Floats

_AXIS, _SQUARED_ECCENTRICITY, _MEAN_RADIUS = 6_378_137.0, 6.69437999014e-3, 6_371_008.8
_REACH = 1.1
"""No part of a cell is farther from its centre than this many times `cell_size`."""
_LAST_STEPS = 2
_AT_ONCE = 2**16


class Zones(Protocol):
    def __len__(self) -> int: ...

    def place(self, cells: Indices, order: int, owners: Indices) -> Places:
        """Return how much of each cell of ``order`` is in the zone of its owner."""


class Polygons:
    """A cell is in a polygon if its centre is."""

    def __init__(self, rows: Sequence[list[Ring]], order: int, latitude: str) -> None:
        outlines = [Outline.of(rings, latitude) for rings in rows]
        edges, trees = [one.edges for one in outlines], [one.tree for one in outlines]
        self._edges, self._trees = (np.concatenate([np.empty((0, 4)), *p]) for p in (edges, trees))
        self._starts = np.cumsum([[0, *map(len, edges)], [0, *map(len, trees)]], axis=1)
        self._order, self._latitude = order, latitude

    def __len__(self) -> int:
        return int(self._starts.shape[1]) - 1

    def place(self, cells: Indices, order: int, owners: Indices) -> Places:
        boxes = centre_boxes(cells, self._order - order, self._order, self._latitude)
        places = np.empty(cells.size, np.int8)
        place_boxes_in_their_own(boxes, owners, self._starts, self._edges, self._trees, places)
        if order == self._order:
            places[places == CROSSED] = INSIDE
        return places


def _geocentric(lon: Floats, lat: Floats) -> Floats:
    east, north = np.radians(lon), np.radians(lat)
    normal = _AXIS / np.sqrt(1 - _SQUARED_ECCENTRICITY * np.sin(north) ** 2)
    out, up = normal * np.cos(north), normal * (1 - _SQUARED_ECCENTRICITY) * np.sin(north)
    return np.stack([out * np.cos(east), out * np.sin(east), up])


class Circles:
    """The cell of each point, and those whose centres lie within its radius on the ellipsoid."""

    def __init__(self, lon: Floats, lat: Floats, radii: Floats, order: int, latitude: str) -> None:
        words = morton.from_lonlat(lon, lat, order, latitude=latitude)
        known = words != 0
        self.cells = np.full(lon.size, -1)
        """The cell of each point; -1 for one without a position."""
        self.cells[known] = morton.to_nested(words[known])[0]
        self._centres = _geocentric(*np.where(known, [lon, lat], np.nan))
        self._chords = 2 * _MEAN_RADIUS * np.sin(np.minimum(radii / _MEAN_RADIUS, np.pi) / 2)
        self._order, self._latitude = order, latitude

    def __len__(self) -> int:
        return self.cells.size

    def place(self, cells: Indices, order: int, owners: Indices) -> Places:
        lon, lat = morton.to_lonlat(morton.from_nested(cells, order), latitude=self._latitude)
        apart = _geocentric(lon, lat) - self._centres[:, owners]
        beyond = np.sqrt(np.einsum("ij,ij->j", apart, apart)) - self._chords[owners]
        is_home = self.cells[owners] >> 2 * (self._order - order) == cells
        if order == self._order:
            return np.where(is_home | (beyond <= 0), INSIDE, OUTSIDE).astype(np.int8)
        reach = _REACH * cell_size(order)
        places = np.where(is_home | (beyond <= reach), CROSSED, OUTSIDE)
        return np.where(beyond <= -reach, INSIDE, places).astype(np.int8)


class _Tier(NamedTuple):
    """Cells of one order, each with the zone that it belongs to."""

    order: int
    cells: Indices
    owners: Indices

    def take(self, chosen: np.ndarray) -> "_Tier":
        return _Tier(self.order, self.cells[chosen], self.owners[chosen])

    def within(self, cells: Indices, order: int) -> "Runs":
        """Return the run of the ascending ``cells`` that lies in each of its own, if sorted."""
        shift = 2 * (order - self.order)
        low, high = self.cells.searchsorted([cells[0] >> shift, (cells[-1] >> shift) + 1])
        own = self.cells[low:high]
        bounds = cells.searchsorted(np.stack([own, own + 1], axis=1) << shift)
        return Runs(bounds, self.owners[low:high])


class Runs(NamedTuple):
    """Ranges of positions in a batch, each with the zone that those cells belong to."""

    bounds: Ranges
    owners: Indices

    def pairs(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield positions and their zones, a bounded number at a time."""
        if not self.owners.size:
            return
        lengths = self.bounds[:, 1] - self.bounds[:, 0]
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths) // _AT_ONCE)) + 1
        for bounds, owners, counts in zip(
            *(np.split(a, cuts) for a in (*self, lengths)), strict=True
        ):
            yield ranges.expanded(bounds), owners.repeat(counts)


def _placed(zones: Zones, tier: _Tier) -> tuple[_Tier, _Tier]:
    """Return the cells that are wholly in their zones, and those that may be in part."""
    places = np.empty(tier.cells.size, np.int8)
    for at in range(0, places.size, _AT_ONCE):
        part = slice(at, at + _AT_ONCE)
        places[part] = zones.place(tier.cells[part], tier.order, tier.owners[part])
    return tier.take(places == INSIDE), tier.take(places == CROSSED)


def _children(tier: _Tier) -> _Tier:
    cells = (tier.cells[:, None] * 4 + np.arange(4)).ravel()
    return _Tier(tier.order + 1, cells, tier.owners.repeat(4))


def _union(tiers: Sequence[_Tier], order: int) -> Ranges:
    spans = [np.stack([t.cells, t.cells + 1]) << 2 * (order - t.order) for t in tiers]
    return ranges.merged(*np.concatenate(spans, axis=1))


@dataclass(frozen=True, slots=True)
class Cover:
    """The cells of some zones, at ``order``."""

    zones: Zones
    order: int
    inside: Sequence[_Tier]
    crossed: _Tier

    @classmethod
    def of(
        cls, zones: Zones, order: int, shard_order: int, shards_in: Callable[[Ranges], Indices]
    ) -> Self:
        """Cover ``zones``. ``shards_in`` tells which shards hold any of some cells."""
        count, last = len(zones), max(order - _LAST_STEPS, 0)
        roots = _Tier(0, np.tile(np.arange(12), count), np.arange(count).repeat(12))
        whole, crossed = _placed(zones, roots)
        inside = [whole]
        while crossed.order < last:
            if crossed.order == shard_order:
                shards = shards_in(_union([crossed], order))
                crossed = crossed.take(np.isin(crossed.cells, shards))
            whole, crossed = _placed(zones, _children(crossed))
            inside.append(whole)
        *inside, crossed = (t.take(t.cells.argsort(kind="stable")) for t in (*inside, crossed))
        return cls(zones, order, [tier for tier in inside if tier.cells.size], crossed)

    @classmethod
    def of_points(cls, points: Circles, order: int) -> Self:
        """Cover each point with its own cell."""
        owners = points.cells.argsort(kind="stable")
        tier = _Tier(order, points.cells[owners], owners)
        return cls(points, order, [tier.take(tier.cells >= 0)], tier.take(owners[:0]))

    @property
    def cells(self) -> Ranges:
        """The cells of every zone, and a few beside them."""
        return _union([*self.inside, self.crossed], self.order)

    def runs(self, cells: Indices) -> Runs:
        """Return the zones of some ascending cells. Each zone's runs ascend."""
        parts = [Runs(ranges.NOTHING, cells[:0])]
        parts += [tier.within(cells, self.order) for tier in self.inside]
        for at, owners in self.crossed.within(cells, self.order).pairs():
            kept = self.zones.place(cells[at], self.order, owners) == INSIDE
            parts.append(Runs(np.stack([at, at + 1], axis=1)[kept], owners[kept]))
        bounds, owners = map(np.concatenate, zip(*parts, strict=True))
        chosen = np.flatnonzero(bounds[:, 0] < bounds[:, 1])
        chosen = chosen[bounds[chosen, 0].argsort(kind="stable")]
        return Runs(bounds[chosen], owners[chosen])
