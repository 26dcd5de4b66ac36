"""What the interactive map shows of a hive: where its leaves are, and close up, their cells."""

from typing import Any

import numpy as np
import pandas as pd

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube.analysis.coverage import Coverage
from leafcube.cells import Indices, cell_size
from leafcube.hive import Hive
from leafcube.plot.pixels import Floats, Point, cells_under
from leafcube.plot.readouts import numbers_of, texts_of
from leafcube.plot.scenes import CLICK_RADIUS, LEAST_POINTS, Legend, Pick, Picture, Shown
from leafcube.plot.screen import Screen

_MOST_OPENED = 16
"""With more leaves on the screen, none is opened."""
_STATES = {"a leaf": "#f08c00d0", "a leaf, opened": "#f08c0030", "observed cells": "#2c7fb8"}
_MOST_SEARCHED = 4
"""Of the leaves near a click."""


class CoverageScene:
    """No digest is read until a cell is clicked."""

    def __init__(self, hive: Hive, coverage: Coverage, variable: str | None) -> None:
        self._hive, self._coverage, self._nodes = hive, coverage, coverage.nodes
        self.title, self.choices = coverage.name, coverage.digests or ["coverage"]
        self.first = (
            self.choices[0]
            if variable is None
            else _checks.choice("variable", variable, self.choices)
        )
        self.metres, self.times = cell_size(coverage.order), list[str]()

    def _places(self, cells: Indices, order: int) -> tuple[Floats, Floats]:
        return morton.to_lonlat(morton.from_nested(cells, order), latitude=self._coverage.latitude)

    def extent(self) -> tuple[Floats, Floats]:
        if self._nodes.size > _MOST_OPENED:
            return self._places(self._nodes, self._coverage.node_order)
        cells = self._coverage.cells_of(self._nodes)
        some = (
            ranges.expanded(cells)
            if ranges.size(cells) < 10**6
            else np.r_[cells[:, 0], cells[:, 1] - 1]
        )
        return self._places(some, self._coverage.order)

    def legend(self, choice: str, style: dict[str, Any]) -> Legend:
        from matplotlib.colors import ListedColormap

        colours = {"cmap": ListedColormap([*_STATES.values()]), "vmin": 0.5, "vmax": 3.5}
        return Legend("Coverage" + ", at any time" * self._coverage.has_period, colours, [*_STATES])

    def _order_for(self, screen: Screen) -> int:
        """Return the finest order whose cells are large enough to see."""
        least = LEAST_POINTS * screen.metres[1]
        return max(n for n in range(self._coverage.order + 1) if n == 0 or cell_size(n) >= least)

    def _nodes_under(self, blocks: Indices, order: int) -> Indices:
        seen = ranges.at_order(ranges.merged(blocks, blocks + 1), order, self._coverage.node_order)
        return self._nodes[ranges.overlaps(seen, self._nodes, self._nodes + 1)]

    def picture(self, shown: Shown, screen: Screen) -> Picture:
        coverage, order = self._coverage, self._order_for(screen)
        under = cells_under(*screen.lonlat(), order, coverage.latitude)
        blocks, owners = np.unique(under, return_inverse=True)
        nodes = self._nodes_under(blocks, order)
        leaves = ranges.at_order(ranges.merged(nodes, nodes + 1), coverage.node_order, order)
        states = np.where(ranges.overlaps(leaves, blocks, blocks + 1), 1.0, np.nan)
        if nodes.size <= _MOST_OPENED:
            observed = ranges.at_order(self._coverage.cells_of(nodes), coverage.order, order)
            states += 1 + ranges.overlaps(observed, blocks, blocks + 1)
        return Picture(states[owners].reshape(screen.shape))

    def _id_of(self, cell: int, order: int) -> str:
        return str(morton.to_decimal(morton.from_nested(cell, order)))

    def find(self, shown: Shown, place: Point, screen: Screen) -> int | None:
        """Return the observed cell that was aimed at or, lacking one, that under the click."""
        coverage, depth = self._coverage, 2 * (self._coverage.order - self._coverage.node_order)
        shift = 2 * (coverage.order - (order := self._order_for(screen)))
        cells = cells_under(*screen.near(place, CLICK_RADIUS), coverage.order, coverage.latitude)
        if not (nodes := self._nodes_under(cells >> shift, order)).size:
            return None
        nodes = nodes[np.abs(nodes - (cells[0] >> depth)).argsort()[:_MOST_SEARCHED]]
        observed, starts = self._coverage.cells_of(np.sort(nodes)), cells >> shift << shift
        if not (hits := ranges.overlaps(observed, starts, starts + (1 << shift))).any():
            return int(np.clip(cells[0], nodes[0] << depth, (nodes[0] + 1 << depth) - 1))
        # The block that was drawn nearest to the click, and then one of its cells.
        aim, start = cells[hits.argmax()], starts[hits.argmax()]
        near = ranges.intersection(observed, np.array([[start, start + (1 << shift)]]))
        nearest = np.clip(aim, near[:, 0], near[:, 1] - 1)
        return int(nearest[np.abs(nearest - aim).argmin()])

    def pick(self, cell: int, shown: Shown) -> Pick:
        coverage = self._coverage
        node = cell >> 2 * (coverage.order - coverage.node_order)
        lon, lat = (float(own) for own in self._places(np.array(cell), coverage.order))
        names = {
            "leaf": self._id_of(node, coverage.node_order),
            "id": self._id_of(cell, coverage.order),
        }
        row = pd.Series(names | {"lon": lon, "lat": lat})
        pick = Pick((lon, lat), self.metres, row, f"Cell {names['id']}", [("leaf", names["leaf"])])
        if not ranges.overlaps(
            coverage.cells_of(np.array([node])), *np.array([[cell], [cell + 1]])
        ).any():
            pick.note = "This cell was not observed."
            return pick
        if coverage.digests:
            heights = self._heights(shown.choice, names["id"])
            values, pick.profile = heights.expand_dims(["y", "x"]).to_dataset(), heights
            pick.caption = f"Profile of {shown.choice}"
        else:
            values = self._hive.variables(ids=[names["id"]])
        if values.sizes["y"]:
            pick.values += texts_of(values)
            pick.row = pd.concat([row, pd.Series(numbers_of(values))])
        return pick

    def _heights(self, field: str, cell: str) -> Any:
        cube = self._hive.cube(field, ids=[cell])
        return cube["weight"].sum(("y", "x"), keep_attrs=True)
