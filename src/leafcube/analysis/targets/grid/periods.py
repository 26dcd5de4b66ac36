"""What a hive holds over all time, so that maps of two periods share a plane, or a whole grid."""

import numpy as np

from leafcube import cells as ranges
from leafcube.cells import Indices, Ranges
from leafcube.errors import NoListingError
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.levels import find_holdings
from leafcube.readers.hive.occupancy import read_occupancy
from leafcube.readers.hive.scan import Scan

_LANDMARKS = 16


def is_part_of_time(scan: Scan) -> bool:
    """Whether other windows or another period would give other cells."""
    return scan.catalog.period is not None or scan.catalog.window not in (None, ALL_TIME)


def _all_time(scan: Scan) -> tuple[Catalog, Indices]:
    """Return the hive in every window, and its selected nodes. No leaf is read."""
    window = scan.catalog.window and ALL_TIME
    catalog = scan.catalog.changed(window=window, period=None, missing="skip")
    return catalog, catalog.nodes(scan.selection, scan.node_order)


def _selected(scan: Scan, catalog: Catalog, node: int) -> Ranges:
    shards = catalog.shards_under(node, scan.node_order)
    cells = ranges.at_order(
        ranges.merged(shards, shards + 1), catalog.manifest.shard_order, scan.order
    )
    return cells if (wanted := scan.wanted(node)) is None else ranges.intersection(cells, wanted)


def few_of(cells: Ranges) -> Indices:
    """Return a spread of some cells."""
    return np.asarray(cells[:: len(cells) // 64 + 1] - [0, 1], np.int64).ravel()


def landmarks(scan: Scan) -> Indices:
    """Return a few cells that show where the selected shards lie."""
    catalog, nodes = _all_time(scan)
    if nodes.size > _LANDMARKS:
        return nodes << 2 * (scan.order - scan.node_order)
    spans = (_selected(scan, catalog, node) for node in nodes.tolist())
    return np.concatenate([nodes[:0], *map(few_of, spans)])


def ever_observed(scan: Scan) -> list[Ranges]:
    """Return each node's selected cells that any window observed, from coverage alone.

    A scan of a pyramid is not worth opening the leaves for, and gets all of each shard.
    """
    catalog, nodes = _all_time(scan)

    def observed(node: int) -> Ranges:
        cells = _selected(scan, catalog, node)
        if scan.level.role != "leaf" or scan.order <= scan.level.node_order:
            return cells
        try:
            found = find_holdings(catalog, scan.level, node, scan.node_order, ()).found
        except NoListingError:
            return cells
        seen = [read_occupancy(one.commit, one.word or 0, scan.order).ranges() for one in found]
        return ranges.intersection(ranges.merged(*np.concatenate([ranges.NOTHING, *seen]).T), cells)

    return [cells for cells in catalog.store.overlap(observed, nodes.tolist()) if len(cells)]
