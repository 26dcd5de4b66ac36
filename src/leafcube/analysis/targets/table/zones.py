"""Which cells belong to which row of a table, for rows that may overlap.

A *zone* is the area of one row. All zones descend the quadtree together, along their edges and only
where the hive has shards. The last steps are left until it is known which cells have data. A cell
that an edge cuts is shared by its *samples*: its descendants, each in or out by its centre.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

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
_LAST_STEPS = 5
SAMPLE_DEPTH = 4
_AT_ONCE, _LINKS_AT_ONCE = 2**16, 2**13


class Shapes(Protocol):
    order: int
    """That of the samples."""
    homes: Indices
    """For each zone, a sample that it holds however small it is; or -1."""

    def place(self, cells: Indices, order: int, owners: Indices) -> Places:
        """Return how much of each cell of ``order`` is in the zone of its owner."""


def _samples_at(lon: Floats, lat: Floats, order: int, latitude: str) -> Indices:
    words = morton.from_lonlat(lon, lat, order, latitude=latitude)
    found = np.full(lon.size, -1)
    found[words != 0] = morton.to_nested(words[words != 0])[0]
    return found


def _middle_if_tiny(rings: list[Ring], order: int) -> Any:
    """Return where a polygon is, if it is so small that it may fall between samples."""
    if len(rings) == 1:
        east, north = np.radians(np.ptp(rings[0], axis=0)) * _MEAN_RADIUS
        if max(east * np.cos(np.radians(rings[0][0, 1])), north) < 2 * cell_size(order):
            return rings[0][:-1].mean(axis=0)
    return np.nan, np.nan


class Polygons:
    """A sample is in a polygon if its centre is.

    With ``keep_tiny``, a polygon that may fall between the centres also has the sample under it.
    Whole cells cannot be given so: adjacent polygons would count one shot several times.
    """

    def __init__(
        self, rows: Sequence[list[Ring]], order: int, latitude: str, *, keep_tiny: bool
    ) -> None:
        outlines = [Outline.of(rings, latitude) for rings in rows]
        edges, trees = [one.edges for one in outlines], [one.tree for one in outlines]
        self._edges, self._trees = (np.concatenate([np.empty((0, 4)), *p]) for p in (edges, trees))
        self._starts = np.cumsum([[0, *map(len, edges)], [0, *map(len, trees)]], axis=1)
        self.homes = np.full(len(rows), -1)
        if keep_tiny:
            middles = np.array([_middle_if_tiny(rings, order) for rings in rows]).reshape(-1, 2)
            self.homes = _samples_at(middles[:, 0], middles[:, 1], order, latitude)
        self.order, self._latitude = order, latitude

    def place(self, cells: Indices, order: int, owners: Indices) -> Places:
        boxes = centre_boxes(cells, self.order - order, self.order, self._latitude)
        places = np.empty(cells.size, np.int8)
        place_boxes_in_their_own(boxes, owners, self._starts, self._edges, self._trees, places)
        return places


def geocentric(lon: Floats, lat: Floats) -> Floats:
    east, north = np.radians(lon), np.radians(lat)
    sine = np.sin(north)
    normal = _AXIS / np.sqrt(1 - _SQUARED_ECCENTRICITY * sine**2)
    out, up = normal * np.cos(north), normal * (1 - _SQUARED_ECCENTRICITY) * sine
    return np.stack([out * np.cos(east), out * np.sin(east), up])


class Circles:
    """The sample at each point, and those whose centres lie within its radius on the ellipsoid."""

    def __init__(self, lon: Floats, lat: Floats, radii: Floats, order: int, latitude: str) -> None:
        self.homes = _samples_at(lon, lat, order, latitude)
        self._centres = geocentric(*np.where(self.homes >= 0, [lon, lat], np.nan))
        self._chords = 2 * _MEAN_RADIUS * np.sin(np.minimum(radii / _MEAN_RADIUS, np.pi) / 2)
        self.order, self._latitude = order, latitude

    def place(self, cells: Indices, order: int, owners: Indices) -> Places:
        lon, lat = morton.to_lonlat(morton.from_nested(cells, order), latitude=self._latitude)
        apart = geocentric(lon, lat) - self._centres[:, owners]
        beyond = np.sqrt(np.einsum("ij,ij->j", apart, apart)) - self._chords[owners]
        # Only the samples' centres count, which lie half a sample inside the cell's edge.
        reach = _REACH * (cell_size(order) - cell_size(self.order))
        places = np.where(beyond <= reach, CROSSED, OUTSIDE)
        return np.where(beyond <= -reach, INSIDE, places).astype(np.int8)


class _Tier(NamedTuple):
    """Cells of one order, each with the zone that it belongs to."""

    order: int
    cells: Indices
    owners: Indices

    def take(self, chosen: np.ndarray | slice) -> "_Tier":
        return _Tier(self.order, self.cells[chosen], self.owners[chosen])

    def parts(self, size: int) -> Iterator["_Tier"]:
        return (self.take(slice(at, at + size)) for at in range(0, self.cells.size, size))

    def bounds(self, cells: Indices, order: int) -> Ranges:
        """Return the run of the ascending ``cells``, of ``order``, that lies in each of its own."""
        ends = np.stack([self.cells, self.cells + 1], axis=1)
        return np.asarray(cells.searchsorted(ends << 2 * (order - self.order)))

    def near(self, cells: Indices, order: int) -> "_Tier":
        """Return, of a sorted tier, the part between the first and the last of ``cells``."""
        shift = 2 * (order - self.order)
        return self.take(
            slice(*self.cells.searchsorted([cells[0] >> shift, (cells[-1] >> shift) + 1]))
        )

    def children(self) -> "_Tier":
        cells = (self.cells[:, None] * 4 + np.arange(4)).ravel()
        return _Tier(self.order + 1, cells, self.owners.repeat(4))


class ZoneRuns(NamedTuple):
    """Ranges of positions in a batch, each with a zone and how many samples of a cell lie in it."""

    bounds: Ranges
    owners: Indices
    hits: Indices

    def links(self) -> Iterator[tuple[Indices, Indices, Indices]]:
        """Yield positions, their zones and their hits, a bounded number at a time."""
        if not self.owners.size:
            return
        lengths = self.bounds[:, 1] - self.bounds[:, 0]
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths) // _LINKS_AT_ONCE)) + 1
        for bounds, owners, hits, counts in zip(
            *(np.split(a, cuts) for a in (*self, lengths)), strict=True
        ):
            yield ranges.expanded(bounds), owners.repeat(counts), hits.repeat(counts)


def _places(zones: Shapes, tier: _Tier) -> Places:
    """Return whether each cell is wholly in its zone, perhaps in part, or not at all."""
    found = (zones.place(part.cells, part.order, part.owners) for part in tier.parts(_AT_ONCE))
    places = np.concatenate([np.empty(0, np.int8), *found])
    is_home = zones.homes[tier.owners] >> 2 * (zones.order - tier.order) == tier.cells
    places[is_home & (places == OUTSIDE)] = CROSSED
    if tier.order == zones.order:
        places[places == CROSSED] = INSIDE
    return places


def _placed(zones: Shapes, tier: _Tier) -> tuple[_Tier, _Tier]:
    """Return the cells that are wholly in their zones, and those that may be in part."""
    places = _places(zones, tier)
    return tier.take(places == INSIDE), tier.take(places == CROSSED)


def _hits(zones: Shapes, tier: _Tier) -> Indices:
    """Count the samples of each cell that lie in its zone."""
    hits, rows = np.zeros(tier.cells.size, np.int64), np.arange(tier.cells.size)
    while rows.size:
        tier, rows = tier.children(), rows.repeat(4)
        places = _places(zones, tier)
        whole = np.bincount(rows[places == INSIDE], minlength=hits.size)
        hits += whole << 2 * (zones.order - tier.order)
        tier, rows = tier.take(places == CROSSED), rows[places == CROSSED]
    return hits


def _union(tiers: Sequence[_Tier], order: int) -> Ranges:
    spans = [np.stack([t.cells, t.cells + 1]) << 2 * (order - t.order) for t in tiers]
    return ranges.merged(*np.concatenate(spans, axis=1))


@dataclass(frozen=True, slots=True)
class Cover:
    """The cells of some zones, at ``order``."""

    zones: Shapes
    order: int
    inside: Sequence[_Tier]
    crossed: _Tier

    @classmethod
    def of(
        cls, zones: Shapes, order: int, shard_order: int, shards_in: Callable[[Ranges], Indices]
    ) -> Self:
        """Cover ``zones``. ``shards_in`` tells which shards hold any of some cells."""
        count, last = zones.homes.size, max(order - _LAST_STEPS, 0)
        roots = _Tier(0, np.tile(np.arange(12), count), np.arange(count).repeat(12))
        whole, crossed = _placed(zones, roots)
        inside = [whole]
        # Small zones go further down, so that only the cells near them are read.
        while crossed.order < last or (crossed.order < order - 2 and crossed.cells.size < _AT_ONCE):
            if crossed.order == shard_order:
                shards = shards_in(_union([crossed], order))
                crossed = crossed.take(np.isin(crossed.cells, shards))
            whole, crossed = _placed(zones, crossed.children())
            inside.append(whole)
        *inside, crossed = (t.take(t.cells.argsort(kind="stable")) for t in (*inside, crossed))
        return cls(zones, order, [tier for tier in inside if tier.cells.size], crossed)

    @classmethod
    def of_points(cls, points: Circles) -> Self:
        """Cover each point with its own cell."""
        owners = points.homes.argsort(kind="stable")
        tier = _Tier(points.order, points.homes[owners], owners)
        return cls(points, points.order, [tier.take(tier.cells >= 0)], tier.take(owners[:0]))

    @property
    def samples(self) -> int:
        """How many a cell has."""
        return 1 << 2 * (self.zones.order - self.order)

    @property
    def cells(self) -> Ranges:
        """The cells of every zone, and a few beside them."""
        return _union([*self.inside, self.crossed], self.order)

    def last_cells(self) -> Indices:
        """Return, for each zone, a cell past which it has none."""
        last = np.full(self.zones.homes.size, -1)
        for tier in (*self.inside, self.crossed):
            np.maximum.at(last, tier.owners, (tier.cells + 1 << 2 * (self.order - tier.order)) - 1)
        return last

    def _whole(self, tier: _Tier, cells: Indices) -> ZoneRuns:
        hits = np.full(tier.cells.size, self.samples)
        return ZoneRuns(tier.bounds(cells, self.order), tier.owners, hits)

    def _edges(self, crossed: _Tier, cells: Indices) -> Iterator[ZoneRuns]:
        """Follow the zones' edges down, among the cells that have data."""
        for tier in crossed.parts(_AT_ONCE // 16):
            if tier.order == self.order:
                yield self._whole(tier, cells)._replace(hits=_hits(self.zones, tier))
                continue
            bounds = (children := tier.children()).bounds(cells, self.order)
            whole, cut = _placed(self.zones, children.take(bounds[:, 0] < bounds[:, 1]))
            yield self._whole(whole, cells)
            yield from self._edges(cut, cells)

    def runs(self, cells: Indices) -> ZoneRuns:
        """Return the zones of some ascending cells: zone after zone, and each one's runs ascend."""
        parts = [ZoneRuns(ranges.NOTHING, cells[:0], cells[:0])]
        parts += [self._whole(tier.near(cells, self.order), cells) for tier in self.inside]
        parts += self._edges(self.crossed.near(cells, self.order), cells)
        bounds, owners, hits = map(np.concatenate, zip(*parts, strict=True))
        chosen = np.flatnonzero((bounds[:, 0] < bounds[:, 1]) & (hits > 0))
        chosen = chosen[np.lexsort((bounds[chosen, 0], owners[chosen]))]
        return ZoneRuns(bounds[chosen], owners[chosen], hits[chosen])
