"""How alike in height neighbouring photons are, which tells closed forest from cloud."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground import layers
from leafcube.analysis.ground.constants import PHOTONS
from leafcube.analysis.ground.sites import Near
from leafcube.cells import Indices
from leafcube.kernels import pairs
from leafcube.tdigest.batch import Floats

INPUTS = 68
_SPANS = (2 * pairs.LAGS[:-1] + 1) * pairs.DEPTH
"""The metres of height around a photon that each lag takes in."""


class Likeness(NamedTuple):
    """Each array has a row for each site that was asked for."""

    inputs: NDArray[np.float32]
    """(sites, `INPUTS`), for the cloud's network."""
    is_scattered: NDArray[np.bool_]
    """Whether several sites lie around, whose photons span more height than a forest's."""


def halo(order: int) -> float:
    return layers.to_node(order) + PHOTONS.likeness_radius


def _deviations(found: Floats, due: Floats, variance: Floats) -> Floats:
    """Each pair is counted twice, which doubles the variance."""
    return np.asarray((found - due) / np.sqrt(2 * np.maximum(variance, 0) + 2))


def _summary(counts: Floats) -> list[Floats]:
    """Describe the (nodes, groups, lags) of `pairs.count`, in arrays of (nodes, numbers)."""
    own, outside = np.diff(counts, axis=1, prepend=0), counts[:, -1:] - counts[:, :-1]
    # The layer's shape: the share of pairs per 60 m of height, a unit that keeps it near 1.
    density = 60 * (own[..., :-1] / (own[..., -1:] + 1) / _SPANS)
    # Crowns and slopes: a group has more close pairs than lie between one group and another.
    usual = outside[..., :-1] / (outside[..., -1:] + 1)
    due = own[:, :-1, -1:] * usual
    clumping = _deviations(own[:, :-1, :-1], due, due * (1 - usual))
    # The ground: a thin lag has more than its share of a thicker one's pairs.
    due = counts[..., 2:5] * _SPANS[:3] / _SPANS[2:5]
    peaks = _deviations(counts[..., :3], due, due)
    sizes = np.log1p(np.maximum(counts[..., -1], 0))
    return [part.reshape(len(counts), -1) for part in (density, clumping, peaks, sizes)]


def measured(seen: layers.Layers, sites: Indices) -> Likeness:
    """Measure around one or more sites that have been described."""
    c, digests, middles = PHOTONS, seen.sites.digests, seen.layers["middle"]
    nodes, owners = np.unique(seen.owners[sites], return_inverse=True)
    levels = seen.node_means(middles, nodes)
    near = Near.within(c.likeness_radius, seen.sites.points, seen.nodes[nodes]).ascending()
    counts = np.zeros((nodes.size, pairs.GROUPS.size, pairs.LAGS.size))
    work = np.zeros((pairs.GROUPS.size, pairs.BINS)), np.zeros(3 * pairs.BINS)
    pairs.count(*seen.photons, digests.cells, levels, *near, *work, counts)

    around = np.diff(near.starts)
    centroids = np.add.reduceat(digests.sizes[near.rows], near.starts[:-1])
    found = np.column_stack([np.log(around), np.log(centroids), *_summary(counts)])[owners]
    inputs = np.column_stack([found, middles[sites] - levels[owners]]).astype(np.float32)
    is_scattered = counts[:, -1, -2] < c.scattered_share * centroids * (centroids - 1)
    return Likeness(inputs, (is_scattered & (around > c.lone_sites))[owners])
