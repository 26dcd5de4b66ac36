"""Where a hive has leaves and observed cells, from its coverage alone. No digest is read."""

import numpy as np

from leafcube._cache import Cache
from leafcube.cells import NOTHING, Indices, Ranges
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan

_KEPT_BYTES = 256 * 2**20


class Coverage:
    """A *node* is a leaf or, where a pyramid's level is read, an overview."""

    def __init__(self, catalog: Catalog) -> None:
        fields = catalog.schema.fields.values()
        self.name, self.has_period = catalog.store.name, catalog.period is not None
        self.digests = sorted(catalog.schema.digests, key=lambda name: "noise" in name)
        # Coverage is the leaf's, but a scan needs some array with one value to a cell.
        # Beside arrays with a time axis, one of a single axis may run along that instead.
        flat = [field.name for field in fields if field.kind == "dense"]
        has_time_axis = any(len(field.shape) > 1 for field in fields)
        dense = () if self.digests else ("morton" if has_time_axis or not flat else flat[0],)
        self._scan = scan = Scan.of_hive(catalog, self.digests[:1], needs=Needs(dense=dense))
        self.order, self.node_order, self.nodes = scan.order, scan.node_order, scan.nodes()
        self.latitude = scan.latitude
        self._observed: Cache[Ranges] = Cache(_KEPT_BYTES)

    def cells_of(self, nodes: Indices) -> Ranges:
        """Return the observed cells of some nodes, which are opened once while they are in use."""
        known = {node: self._observed.get(node) for node in nodes.tolist()}
        unseen = np.array([node for node, cells in known.items() if cells is None], np.int64)
        opened = {visit.node: visit.cells for visit in self._scan.visits(unseen)}
        for node in unseen.tolist():
            cells = opened.get(node, NOTHING)
            known[node] = self._observed.put(node, cells, cells.nbytes + 1024)
        return np.concatenate([NOTHING, *known.values()])
