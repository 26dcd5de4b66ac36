"""What the interactive map shows of a hive: where its leaves are, and close up, their cells."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._cache import Cache
from leafcube.cells import Ranges, cell_size
from leafcube.plot import maps
from leafcube.plot.pixels import Floats, Indices, Point, cells_under
from leafcube.plot.scenes import LEAST_POINTS, Legend, Pick, heights_in, values_of
from leafcube.plot.screen import Screen
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.scan import Scan
from leafcube.readers.inspect.summary import hive_fields

if TYPE_CHECKING:
    from leafcube.hive import Hive

_MOST_OPENED = 16
"""With more leaves on the screen, none is opened."""
_KEPT_BYTES = 256 * 2**20
_NOTHING = np.empty((0, 2), np.int64)
_STATES = ["a leaf", "observed cells"]


class CoverageScene:
    """No digest is read until a cell is clicked."""

    def __init__(self, hive: "Hive", variable: str | None) -> None:
        self._hive, catalog = hive, hive._catalog
        fields = hive_fields(catalog)
        self._digests = [field.name for field in fields if field.weights]
        self.title, self.choices = catalog.store.name, self._digests or ["coverage"]
        if variable is not None:
            _checks.choice("variable", variable, self.choices)
            self.choices = sorted(self.choices, key=lambda name: name != variable)
        dense = [f.name for f in fields if f.name != "morton" and not f.holds.startswith("ragged")]
        first = (self._digests or sorted(dense, key=lambda name: name != "count") or ["count"])[:1]
        needs = Needs(dense=() if self._digests else tuple(first))
        self._scan = Scan.of_hive(catalog, first if self._digests else [], needs=needs)
        self._nodes = self._scan.nodes()
        self._observed: Cache[Ranges] = Cache(_KEPT_BYTES)
        self.metres = cell_size(self._scan.order)

    def _cells_of(self, nodes: Indices) -> Ranges:
        """Return the observed cells of some nodes, which are opened once while they are in use."""
        known = {node: self._observed.get(node) for node in nodes.tolist()}
        unseen = [node for node, cells in known.items() if cells is None]
        opened = {
            visit.node: visit.cells for visit in self._scan.visits(np.array(unseen, np.int64))
        }
        for node in unseen:
            cells = opened.get(node, _NOTHING)
            known[node] = self._observed.put(node, cells, cells.nbytes + 1024)
        return np.concatenate([_NOTHING, *known.values()])

    def _places(self, cells: Indices, order: int) -> tuple[Floats, Floats]:
        return morton.to_lonlat(morton.from_nested(cells, order), latitude=self._scan.latitude)

    def extent(self) -> tuple[Floats, Floats]:
        if self._nodes.size > _MOST_OPENED:
            return self._places(self._nodes, self._scan.node_order)
        cells = self._cells_of(self._nodes)
        some = ranges.expanded(cells) if ranges.size(cells) < 10**6 else np.ravel(cells - [0, 1])
        return self._places(some, self._scan.order)

    def legend(self, choice: str, style: dict[str, Any]) -> Legend:
        return Legend("Coverage", maps.mask_colours({}), _STATES)

    def _order_for(self, screen: Screen) -> int:
        """Return the finest order whose cells are large enough to see."""
        least = LEAST_POINTS * screen.metres[1]
        return max(n for n in range(self._scan.order + 1) if n == 0 or cell_size(n) >= least)

    def picture(self, choice: str, screen: Screen) -> Floats:
        scan, order = self._scan, self._order_for(screen)
        under = cells_under(*screen.lonlat(), order, scan.latitude)
        cells, owners = np.unique(under, return_inverse=True)
        leaves = ranges.at_order(
            ranges.merged(self._nodes, self._nodes + 1), scan.node_order, order
        )
        states = np.where(ranges.overlaps(leaves, cells, cells + 1), 1.0, np.nan)
        seen = ranges.at_order(ranges.merged(cells, cells + 1), order, scan.node_order)
        nodes = self._nodes[ranges.overlaps(seen, self._nodes, self._nodes + 1)]
        if nodes.size <= _MOST_OPENED:
            observed = ranges.at_order(self._cells_of(nodes), scan.order, order)
            states[ranges.overlaps(observed, cells, cells + 1)] = 2
        return states[owners].reshape(screen.shape)

    def pick(self, choice: str, place: Point, screen: Screen) -> Pick | None:
        scan, depth = self._scan, 2 * (self._scan.order - self._scan.node_order)
        cell = int(
            cells_under(np.array(place[:1]), np.array(place[1:]), scan.order, scan.latitude)[0]
        )
        # Of the observed cells in the block that was drawn there, one near the click.
        size = 4 ** (scan.order - self._order_for(screen))
        start = cell // size * size
        nodes = self._nodes[(self._nodes >= start >> depth) & (self._nodes << depth < start + size)]
        if not nodes.size:
            return None
        node = nodes[np.abs(nodes - (cell >> depth)).argmin()]
        values = [("leaf", str(morton.to_decimal(morton.from_nested(node, scan.node_order))))]
        block = np.array([[start, start + size]])
        if not len(near := ranges.intersection(self._cells_of(np.array([node])), block)):
            return Pick(place, [*values, ("cell", "not observed")])
        nearest = np.clip(cell, near[:, 0], near[:, 1] - 1)
        word = morton.from_nested(nearest[np.abs(nearest - cell).argmin()], scan.order)
        lon, lat = morton.to_lonlat(word, latitude=scan.latitude)
        values.append(("cell", str(morton.to_decimal(word))))
        if not self._digests:
            return Pick((lon, lat), values + values_of(self._hive.variables(ids=[word])))
        heights = heights_in(self._hive, choice, ids=[word])
        total = values_of(heights.expand_dims(["y", "x"]).to_dataset())
        return Pick((float(lon), float(lat)), values + total, heights)
