"""Which cells an area holds, found by descending the quadtree along the area's boundary."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube.cells import Indices, Ranges
from leafcube.formats import geojson
from leafcube.geo import vector
from leafcube.kernels.outline import CROSSED, INSIDE, OUTSIDE, place_boxes

Places = NDArray[np.int8]
"""For each cell: whether none (OUTSIDE), perhaps some (CROSSED) or all (INSIDE) of it is in."""

Bounds = tuple[float, float, float, float]
"""(west, south, east, north) in degrees."""

_NOWHERE = (np.inf, np.inf, -np.inf, -np.inf)
_MOST_CELLS_TO_BOUND = 250_000
_FINEST = 29


def centre_boxes(cells: Indices, depth: int, order: int, latitude: str) -> NDArray[np.float64]:
    """Return the `Bounds` of the centres of each cell's descendants, which are of ``order``."""
    # The descendants in a cell's west, south, east and north corners bound all their centres.
    last = 4**depth - 1
    corners = np.array([last // 3 * 2, 0, last // 3, last] if depth else [0])
    words = morton.from_nested((cells << 2 * depth)[:, None] + corners, order)
    lon, lat = morton.to_lonlat(words, latitude=latitude)
    return np.asarray(np.where([True, False, True, False], lon, lat))


def _place_in_rectangle(boxes: NDArray[np.float64], rectangle: Bounds) -> Places:
    """Do as `place_boxes`. A box whose west is past its east spans the antimeridian."""
    (left, bottom, right, top), (west, south, east, north) = boxes.T, rectangle
    wraps, starts_before, ends_after = left > right, left <= east, right >= west
    meets = np.where(wraps, starts_before | ends_after, starts_before & ends_after)
    meets &= (bottom <= north) & (top >= south)
    is_inside = ~wraps & (left > west) & (right < east) & (bottom > south) & (top < north)
    return np.asarray(meets, np.int8) + np.asarray(is_inside, np.int8)  # OUTSIDE, CROSSED or INSIDE


@dataclass(frozen=True, eq=False)
class Outline:
    """Polygons in longitude and latitude. A centre on an edge is inside."""

    edges: NDArray[np.float64]
    latitude: str

    @classmethod
    def of(cls, rings: Iterable[geojson.Ring], latitude: str) -> "Outline":
        return cls(_edges(rings), latitude)

    def __reduce__(self) -> tuple[Any, ...]:
        return Outline, (self.edges, self.latitude)  # the tree is quicker built than sent

    @functools.cached_property
    def tree(self) -> NDArray[np.float64]:
        """The boxes around its edges, as `place_boxes` takes them."""
        count, level = len(self.edges), 1 << max(len(self.edges) - 1, 0).bit_length()
        tree = np.full((2 * level, 4), _NOWHERE)
        pairs = self.edges.reshape(-1, 2, 2)
        tree[level : level + count] = np.hstack([pairs.min(axis=1), pairs.max(axis=1)])
        while level := level // 2:
            left, right = tree[2 * level : 4 * level : 2], tree[2 * level + 1 : 4 * level : 2]
            np.minimum(left[:, :2], right[:, :2], out=tree[level : 2 * level, :2])
            np.maximum(left[:, 2:], right[:, 2:], out=tree[level : 2 * level, 2:])
        return tree

    @functools.cached_property
    def _rectangle(self) -> Bounds | None:
        """Its bounds if it is one plain box, which needs no kernel to be compiled."""
        if len(self.edges) != 4:
            return None
        west, south, east, north = self.edges[::2, :2].ravel().tolist()
        corners = [[west, south], [east, south], [east, north], [west, north]]
        is_box = west < east and south < north and self.edges[:, :2].tolist() == corners
        return (west, south, east, north) if is_box else None

    def place(self, cells: Indices, depth: int, cell_order: int) -> Places:
        boxes = centre_boxes(cells, depth, cell_order, self.latitude)
        if self._rectangle is None:
            place_boxes(boxes, self.edges, self.tree, places := np.empty(cells.size, np.int8))
        else:
            places = _place_in_rectangle(boxes, self._rectangle)
        if not depth:
            places[places == CROSSED] = INSIDE
        return places


@dataclass(frozen=True, eq=False)
class Members:
    """Cells that were named outright."""

    cells: Ranges
    """At the finest order, so that they serve cells of any. A cell counts if a part of it does."""

    def place(self, cells: Indices, depth: int, cell_order: int) -> Places:
        shift = 2 * (_FINEST - cell_order + depth)
        starts, stops = cells << shift, cells + 1 << shift
        places = np.full(cells.size, OUTSIDE, np.int8)
        touched = ranges.overlaps(self.cells, starts, stops)
        first = self.cells[np.searchsorted(self.cells[:, 1], starts[touched], "right")]
        whole = (first[:, 0] <= starts[touched]) & (stops[touched] <= first[:, 1])
        places[touched] = np.where(whole | (depth == 0), INSIDE, CROSSED)
        return places


Area = Outline | Members


def _children(cells: Indices) -> Indices:
    return (cells[:, None] * 4 + np.arange(4)).ravel()


@dataclass(frozen=True, eq=False)
class Selection:
    """A set of cells at ``cell_order``, held as the area that defines it. It pickles as small.

    Cells, leaves included, are given to its methods as NESTED indices with their order.
    """

    cell_order: int
    areas: tuple[Area, ...] = ()
    """A cell must lie in all of them."""

    @property
    def is_placed(self) -> bool:
        """Whether its cells depend on the latitude convention."""
        return any(isinstance(area, Outline) for area in self.areas)

    def within(self, cells: Ranges) -> "Selection":
        """Return the part among some cells of its own order."""
        members = Members(cells << 2 * (_FINEST - self.cell_order))
        return Selection(self.cell_order, (*self.areas, members))

    def _place(self, cells: Indices, order: int) -> Places:
        places = np.full(cells.size, INSIDE, np.int8)
        for area in self.areas:  # OUTSIDE < CROSSED < INSIDE
            places = np.minimum(places, area.place(cells, self.cell_order - order, self.cell_order))
        return places

    def ranges(self, cell: int, order: int) -> Ranges | None:
        """Return the selected cells within ``cell``, perhaps none, or None if all of them are."""
        if not self.areas:
            return None
        whole = 4 ** (self.cell_order - order)
        crossed, starts, stops = np.array([cell], np.int64), [], []
        while crossed.size:
            places = self._place(crossed, order)
            inside, shift = crossed[places == INSIDE], 2 * (self.cell_order - order)
            starts.append(inside << shift)
            stops.append(inside + 1 << shift)
            crossed, order = _children(crossed[places == CROSSED]), order + 1
        found = ranges.merged(np.concatenate(starts), np.concatenate(stops))
        return None if ranges.size(found) == whole else found

    def touches(self, cells: Indices, order: int) -> NDArray[np.bool_]:
        """Return whether each cell holds a selected one, searching each only until it does."""
        touched = np.zeros(cells.size, bool)
        owners = np.arange(cells.size)
        while cells.size:
            places = self._place(cells, order)
            touched[owners[places == INSIDE]] = True
            unsure = (places == CROSSED) & ~touched[owners]
            cells, owners, order = _children(cells[unsure]), owners[unsure].repeat(4), order + 1
        return touched

    def among(self, shards: Ranges, shard_order: int) -> Ranges:
        """Return those of ``shards`` that hold a selected cell."""
        cells, starts, stops = np.arange(12), [], []
        for order in range(shard_order + 1):
            shift = 2 * (shard_order - order)
            cells = cells[ranges.overlaps(shards, cells << shift, cells + 1 << shift)]
            if shift:
                places = self._place(cells, order)
                inside, cells = cells[places == INSIDE], _children(cells[places == CROSSED])
            else:
                inside = cells[self.touches(cells, order)]
            starts.append(inside << shift)
            stops.append(inside + 1 << shift)
        selected = ranges.merged(np.concatenate(starts), np.concatenate(stops))
        return ranges.intersection(selected, shards)


def _edges(rings: Iterable[geojson.Ring]) -> NDArray[np.float64]:
    """Return the rings' edges, with a copy a turn away of each ring that reaches past 180."""
    parts = [np.empty((0, 4))]
    for ring in rings:
        west, east = ring[:, 0].min(), ring[:, 0].max()
        for turn in (-360, 0, 360):
            if west + turn < 180 and east + turn >= -180:
                parts.append(np.hstack([ring[:-1], ring[1:]]) + np.array([turn, 0, turn, 0]))
    return np.concatenate(parts)


def _box_rings(bbox: Any) -> list[geojson.Ring]:
    if isinstance(bbox, str | bytes | dict | set) or not hasattr(bbox, "__len__"):
        raise TypeError(f"bbox must be (west, south, east, north) in degrees, got {bbox!r:.60}")
    if len(bbox) != 4:
        raise ValueError(f"bbox must be (west, south, east, north), got {len(bbox)} values")
    west, south, east, north = box = tuple(_checks.finite("bbox", side) for side in bbox)
    if max(abs(south), abs(north)) > 90 or max(abs(west), abs(east)) > 360:
        raise ValueError(f"bbox must be (west, south, east, north) in degrees, got {box}")
    if south > north:
        raise ValueError(f"bbox is (west, south, east, north), but {box} has south above north")
    spans = [(west, east)]
    if west > east:
        west, east = (side - 360 * round(side / 360) for side in (west, east))
        spans = [(west, 180.0), (-180.0, east)] if west > east else [(west, east)]
    return [
        np.array([(w, south), (e, south), (e, north), (w, north), (w, south)]) for w, e in spans
    ]


def _members(ids: Any) -> Members:
    if isinstance(ids, Iterable) and not isinstance(ids, str | np.ndarray):
        ids = list(ids)
    return Members(ranges.of_words(morton.as_words(ids), _FINEST))


def select(
    cell_order: int, latitude: str, *, bbox: Any = None, geometry: Any = None, ids: Any = None
) -> Selection:
    """Check a caller's area. An id finer than ``cell_order`` stands for the cell around it."""
    given = {"bbox": bbox, "geometry": geometry, "ids": ids}
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise ValueError(f"give one of bbox, geometry and ids, not {' and '.join(names)}")
    if not names:
        return Selection(cell_order)
    if ids is not None:
        return Selection(cell_order, (_members(ids),))
    rings = vector.read_rings(geometry) if bbox is None else _box_rings(bbox)
    return Selection(cell_order, (Outline.of(rings, latitude),))


def bounds(cells: Ranges, order: int, latitude: str) -> Bounds | None:
    """Return the least box around ``cells``, or None if there are none.

    West is past east where the box crosses the antimeridian.
    """
    while ranges.size(cells) > _MOST_CELLS_TO_BOUND:
        cells, order = ranges.coarsened(cells, 1), order - 1
    if not len(cells):
        return None
    words = morton.from_nested(ranges.expanded(cells), order)
    (west, _), (_, south), (east, _), (_, north) = (
        morton.to_lonlat(words, latitude=latitude, offset=corner)
        for corner in ((1, 0), (0, 0), (0, 1), (1, 1))
    )
    # Going east round the globe, the box is all but the widest gap between cells.
    by_west = np.argsort(west)
    starts, reach = west[by_west], np.maximum.accumulate((east + 360 * (east < west))[by_west])
    reach = np.maximum(reach, reach[-1] - 360)
    gaps = np.append(starts[1:], starts[0] + 360) - reach
    first, last = -180.0, 180.0
    if gaps[widest := gaps.argmax()] > 0:
        first, last = starts[(widest + 1) % starts.size], reach[widest]
    last -= 360 * (last > 180)
    return float(first), float(south.min()), float(last), float(north.max())


def format_bounds(box: Bounds) -> str:
    return f"({', '.join(f'{side:.4f}' for side in box)})"
