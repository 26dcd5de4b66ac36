"""The layer of signal in each site's photons, and the noise and the cloud around it."""

import numpy as np

from leafcube.analysis.ground import sites as places
from leafcube.analysis.ground.constants import PHOTONS, as_record
from leafcube.analysis.ground.sites import Near, Records, Sites, records
from leafcube.cells import Indices
from leafcube.kernels import clouds, layers, planes
from leafcube.tdigest.batch import Counts, Digests, Floats

NODE_ORDER = 17
"""Each cell of this order is a node, where the sites around are pooled."""


def to_node(order: int) -> float:
    """Return the most metres from a site to its node."""
    return max(places.length(NODE_ORDER) - places.length(min(order, places.FINEST)), 0) / 2


def halo(order: int) -> float:
    """Return the metres from a site to the furthest one that its layer depends on."""
    return to_node(order) + places.stretched(PHOTONS.coarse_radius, order)


def flat(digests: Digests, weights: str) -> tuple[Counts, Floats, Floats]:
    """Return offsets, means and photons. Flux is scaled to one photon for each centroid."""
    used = slice(digests.offsets[0], digests.offsets[-1])
    means, photons = digests.means[used].astype(float), digests.weights[used].astype(float)
    if weights == "flux":
        photons *= np.repeat(digests.sizes / digests.totals, digests.sizes)
    return digests.offsets - used.start, means, photons


class Layers:
    """``layers`` and ``cores`` have a record for each site, once `describe` has been given it.

    ``owners`` has each site's row of ``nodes``.
    """

    def __init__(self, sites: Sites, weights: str) -> None:
        self.sites, self.photons = sites, flat(sites.digests, weights)
        order = min(sites.order, NODE_ORDER)
        ancestors = sites.digests.cells >> 2 * (sites.order - order)
        nodes, self.owners = np.unique(ancestors, return_inverse=True)
        self.nodes = places.centres(nodes, order)
        self.around_nodes = sites.near(PHOTONS.coarse_radius, self.nodes)
        self.layers = records(len(ancestors), layers.LAYER)
        self.cores = records(len(ancestors), layers.CORES)
        self._is_described = np.zeros(len(nodes), bool)

    def node_means(self, values: Floats, nodes: Indices) -> Floats:
        """Return the mean of the sites' values, over the own sites of each of these nodes."""
        return np.asarray(np.bincount(self.owners, values)[nodes] / np.bincount(self.owners)[nodes])

    def _cores(self, sites: Indices, tops: Floats) -> Records:
        out = records(sites.size, layers.CORES)
        layers.cores(*self.photons, sites, tops, as_record(PHOTONS), out)
        return out

    def _cores_under(self, near: Near, tops: Floats) -> Records:
        """Return the cores of each node's neighbours, without what lies above its top."""
        everyone, tops = near.everyone, np.repeat(tops, np.diff(near.starts))
        rows = np.empty(len(self.cores), np.int64)
        rows[everyone] = np.arange(everyone.size)
        cores = self._cores(everyone, np.full(everyone.size, np.inf)).take(rows[near.rows])
        cloudy = np.flatnonzero(cores["highest"] > tops)
        # A thin layer up there is no cloud, but the top of a cliff.
        held, total = cores["held"][cloudy, layers.THIN], cores["total"][cloudy]
        cloudy = cloudy[held <= PHOTONS.thin_share * total]
        cores[cloudy] = self._cores(near.rows[cloudy], tops[cloudy])
        return cores

    def describe(self, chosen: Indices) -> None:
        is_due = np.zeros_like(self._is_described)
        is_due[self.owners[chosen]] = True
        if not (nodes := np.flatnonzero(is_due & ~self._is_described)).size:
            return
        self._is_described[nodes] = True
        sites, near, c = self.sites, self.around_nodes.take(nodes), as_record(PHOTONS)
        tops, slopes = np.empty((2, nodes.size))
        clouds.bases(*self.photons, *near, c, np.empty(clouds.BINS), tops)
        cores, trend, local = (
            self._cores_under(near, tops),
            np.empty(near.rows.size),
            near.scratch(),
        )
        middles = cores["centre"][:, layers.THICK].copy(), cores["held"][:, layers.THICK] ** 2
        planes.trends(
            sites.points, *middles, sites.size, self.nodes[nodes], *near, local, trend, slopes
        )
        reach = places.stretched(PHOTONS.signal_radius, sites.order)
        given = (
            *self.photons,
            sites.points,
            self.owners,
            nodes,
            near.starts,
            near.rows,
            cores,
            trend,
            slopes,
        )
        work = records(len(local), layers.NEIGHBOUR), np.empty((3, layers.SLICES))
        layers.describe(*given, tops, reach, c, *work, self.layers)
        own = np.flatnonzero(self.owners[near.rows] == np.repeat(nodes, np.diff(near.starts)))
        self.cores[near.rows[own]] = cores.take(own)
