"""What the interactive map shows of a hive: where its leaves are, and close up, their cells."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._cache import Cache
from leafcube.cells import Ranges, cell_size
from leafcube.plot.pixels import Floats, Indices, Point, cells_under
from leafcube.plot.scenes import CLICK_RADIUS, LEAST_POINTS, Legend, Pick, heights_in, values_of
from leafcube.plot.screen import Screen
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.scan import Scan

if TYPE_CHECKING:
    from leafcube.hive import Hive

_MOST_OPENED = 16
"""With more leaves on the screen, none is opened."""
_KEPT_BYTES = 256 * 2**20
_NOTHING = np.empty((0, 2), np.int64)
_STATES = {"a leaf": "#f08c00d0", "a leaf, opened": "#f08c0030", "observed cells": "#2c7fb8"}
_MOST_SEARCHED = 4
"""Of the leaves near a click."""


class CoverageScene:
    """No digest is read until a cell is clicked."""

    def __init__(self, hive: "Hive", variable: str | None) -> None:
        self._hive, catalog = hive, hive._catalog
        fields = catalog.schema.fields.values()
        self._digests = sorted(catalog.schema.digests, key=lambda n: "noise" in n)
        self.title, self.choices = catalog.store.name, self._digests or ["coverage"]
        if variable is not None:
            _checks.choice("variable", variable, self.choices)
            self.choices = sorted(self.choices, key=lambda name: name != variable)
        # Coverage is the leaf's, but a scan needs some array with one value to a cell.
        # Beside arrays with a time axis, one of a single axis may run along that instead.
        flat = [field.name for field in fields if field.kind == "dense"]
        has_time_axis = any(len(field.shape) > 1 for field in fields)
        dense = () if self._digests else ("morton" if has_time_axis or not flat else flat[0],)
        self._scan = Scan.of_hive(catalog, self._digests[:1], needs=Needs(dense=dense))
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
        some = (
            ranges.expanded(cells)
            if ranges.size(cells) < 10**6
            else np.r_[cells[:, 0], cells[:, 1] - 1]
        )
        return self._places(some, self._scan.order)

    def legend(self, choice: str, style: dict[str, Any]) -> Legend:
        from matplotlib.colors import ListedColormap

        colours = {"cmap": ListedColormap([*_STATES.values()]), "vmin": 0.5, "vmax": 3.5}
        return Legend("Coverage", colours, [*_STATES])

    def _order_for(self, screen: Screen) -> int:
        """Return the finest order whose cells are large enough to see."""
        least = LEAST_POINTS * screen.metres[1]
        return max(n for n in range(self._scan.order + 1) if n == 0 or cell_size(n) >= least)

    def _nodes_under(self, blocks: Indices, order: int) -> Indices:
        seen = ranges.at_order(ranges.merged(blocks, blocks + 1), order, self._scan.node_order)
        return self._nodes[ranges.overlaps(seen, self._nodes, self._nodes + 1)]

    def picture(self, choice: str, screen: Screen) -> Floats:
        scan, order = self._scan, self._order_for(screen)
        under = cells_under(*screen.lonlat(), order, scan.latitude)
        blocks, owners = np.unique(under, return_inverse=True)
        nodes = self._nodes_under(blocks, order)
        leaves = ranges.at_order(ranges.merged(nodes, nodes + 1), scan.node_order, order)
        states = np.where(ranges.overlaps(leaves, blocks, blocks + 1), 1.0, np.nan)
        if nodes.size <= _MOST_OPENED:
            observed = ranges.at_order(self._cells_of(nodes), scan.order, order)
            states += 1 + ranges.overlaps(observed, blocks, blocks + 1)
        return states[owners].reshape(screen.shape)

    def _id_of(self, node: int) -> str:
        return str(morton.to_decimal(morton.from_nested(node, self._scan.node_order)))

    def pick(self, choice: str, place: Point, screen: Screen) -> Pick | None:
        scan, depth = self._scan, 2 * (self._scan.order - self._scan.node_order)
        shift = 2 * (scan.order - (order := self._order_for(screen)))
        cells = cells_under(*screen.near(place, CLICK_RADIUS), scan.order, scan.latitude)
        if not (nodes := self._nodes_under(cells >> shift, order)).size:
            return None
        nodes = nodes[np.abs(nodes - (cells[0] >> depth)).argsort()[:_MOST_SEARCHED]]
        observed, starts = self._cells_of(np.sort(nodes)), cells >> shift << shift
        if not (hits := ranges.overlaps(observed, starts, starts + (1 << shift))).any():
            return Pick(place, [("leaf", self._id_of(nodes[0])), ("cell", "not observed")])
        # The block that was drawn nearest to the click, and then one of its cells.
        aim, start = cells[hits.argmax()], starts[hits.argmax()]
        near = ranges.intersection(observed, np.array([[start, start + (1 << shift)]]))
        nearest = np.clip(aim, near[:, 0], near[:, 1] - 1)
        word = morton.from_nested(cell := nearest[np.abs(nearest - aim).argmin()], scan.order)
        lon, lat = morton.to_lonlat(word, latitude=scan.latitude)
        values = [("leaf", self._id_of(cell >> depth)), ("cell", str(morton.to_decimal(word)))]
        if not self._digests:
            return Pick((lon, lat), values + values_of(self._hive.variables(ids=[word])))
        heights = heights_in(self._hive, choice, ids=[word])
        total = values_of(heights.expand_dims(["y", "x"]).to_dataset())
        return Pick((float(lon), float(lat)), values + total, heights)
