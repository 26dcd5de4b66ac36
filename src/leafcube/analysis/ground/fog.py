"""Low, thin cloud over a ground that shows through it, which would pass for very tall trees.

Such trees have large crowns, and follow the land. Fog is even and level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground.choice import Network
from leafcube.analysis.ground.constants import PHOTONS
from leafcube.analysis.ground.evidence import Evidence, Singles
from leafcube.analysis.ground.layers import Layers
from leafcube.analysis.ground.sites import Near
from leafcube.cells import Indices
from leafcube.kernels import bands, profiles, surfaces
from leafcube.tdigest.batch import Floats

NETWORK = Network("fog.npy", (120, 48, 16, 4))
"""It gives the log odds that a site holds fog, and that its ground was found in that."""
_BOTTOMS = bands.LOWEST + bands.DEPTH * np.arange(bands.BANDS)
_IS_ALOFT = np.greater_equal(_BOTTOMS, 40)
_SPANS = _BOTTOMS.searchsorted([-96, -48, -16, 8, 24, 40, 56, 72, 96])
"""The first band of each span that is shown to the network as one."""
_CUTS = profiles.EDGES.searchsorted([-50, -20, -4.5, -0.9, 0.9, 4.5, 14, 26, 40, 50, 61, 78, 112])
"""The edges that are left of a stand's profiles."""


class Verdicts(NamedTuple):
    """Each array has a row for each site that was asked for."""

    is_above: NDArray[np.bool_]
    """Whether fog would pass for its trees."""
    holds_ground: NDArray[np.bool_]
    """Whether what was found for its ground is fog."""


def is_tall(stand: Singles) -> NDArray[np.bool_]:
    """Return whether either profile of `Evidence.stand` has signal higher than ordinary trees."""
    c, first = PHOTONS, int(profiles.EDGES.searchsorted(PHOTONS.fog_height))
    is_found, held = np.zeros(stand.shape[:2], bool), np.zeros(stand.shape[:2])
    least, noise = c.fog_share * (stand[..., -2] + 1), stand[..., -1].astype(np.float64)
    # Photons may have been cropped at any height, so each edge is tried as their end.
    for k, edge in enumerate(profiles.EDGES[first + 1 :], first):
        held, due = held + stand[..., k], noise * (edge - c.fog_height)
        is_found |= held > least + due + c.fog_deviations * np.sqrt(due)
    return np.asarray(is_found.any(axis=0))


def _shares(stand: Singles) -> Floats:
    """Return each profile between `_CUTS`, less its noise, as shares of its signal."""
    held = np.add.reduceat(stand, _CUTS, axis=-1, dtype=np.float64)[..., :-1]
    signal, noise = stand[..., -2:-1], stand[..., -1:]
    return np.asarray((held - noise * np.diff(profiles.EDGES[_CUTS])) / (signal + 1))


def suspects(seen: Layers, sites: Indices, found: Evidence) -> Indices:
    """Return the rows of ``found`` with signal far above their plane, or far under it."""
    c, plane = PHOTONS, found.heights[:, 0]
    is_high = plane - seen.layers["floor"][sites] - c.floor_margin > c.fog_height
    is_judged = ~np.isnan(plane) & (seen.sites.size < c.largest_size)  # larger cells show no crowns
    return np.flatnonzero(is_judged & (is_high | is_tall(found.stand)))


def _summary(tallies: Floats, noise: Floats) -> tuple[list[Floats], Floats]:
    """Describe what `bands.tally` gave, where each node's bands hold so much noise.

    Also returns the least that crowns can add to the pairs in one site, as a share of those due.
    """
    counts = tallies[..., bands.COUNT]
    signal = np.maximum(counts - noise[:, None], 0)
    spans = np.add.reduceat(signal, _SPANS, axis=1) / (signal.sum(axis=1, keepdims=True) + 1)
    # Only pairs of signal can clump, so a band counts by their share.
    share = (signal / (counts + 1)) ** 2
    tallies = tallies * np.stack([share, share, share**2, share, share**2], axis=-1)
    # Fog may lie on real crowns, so the highest part of the signal aloft is also judged alone.
    aloft = signal * _IS_ALOFT
    over = aloft[:, ::-1].cumsum(axis=1)[:, ::-1] - aloft
    uppers = [(aloft > 0) & (over < part * aloft.sum(axis=1, keepdims=True)) for part in (0.4, 1)]
    tops = np.stack([(tallies * upper[..., None]).sum(axis=1) for upper in uppers], axis=1)
    sums = np.concatenate([np.add.reduceat(tallies, _SPANS, axis=1), tops], axis=1)
    _, excess, due, group_excess, group_due = np.moveaxis(sums, -1, 0)
    deviation = np.sqrt(2 * due + 2)
    clumping = excess / deviation, excess / (due + 4), group_excess / (group_due + 4)
    crowns = np.maximum(excess - PHOTONS.crown_deviations * deviation, 0) / (due + 4)
    return [10 * spans, *clumping, np.log1p(tops[..., bands.SITE_DUE])], crowns[:, _SPANS.size]


def measured(
    seen: Layers, sites: Indices, found: Evidence, rows: Indices
) -> tuple[Singles, Floats]:
    """Return the network's inputs, and how clearly the signal's top falls into crowns.

    The one or more ``sites`` have these ``rows`` of ``found``.
    """
    digests, points, layer = seen.sites.digests, seen.sites.points, seen.layers.take(sites)
    nodes, firsts, owners = np.unique(seen.owners[sites], return_index=True, return_inverse=True)
    coarse, centres = found.coarse.take(rows[firsts]), seen.nodes[nodes]
    near = Near.within(PHOTONS.likeness_radius, points, centres).ascending()
    totals = np.add.reduceat(seen.photons[2], seen.photons[0][:-1])
    photons = np.add.reduceat(totals[near.rows], near.starts[:-1])
    noise = seen.node_means(seen.layers["noise"], nodes) / seen.node_means(totals, nodes)
    heights, slopes = coarse["height"].copy(), np.nan_to_num(coarse["slope"])
    around = [np.log(photons), np.log(np.diff(near.starts)), 5 * np.linalg.norm(slopes, axis=1)]
    crowns = np.full(nodes.size, np.inf)
    for tilt in (slopes, 0 * slopes):  # bands that follow the land, and level ones
        tallies = np.zeros((nodes.size, bands.BANDS, bands.COLUMNS))
        given = *seen.photons, digests.cells, points, centres, heights, tilt, *near
        bands.tally(*given, np.zeros((3, 3, bands.BANDS + 1)), tallies)
        summary, least = _summary(tallies, noise * photons * bands.DEPTH)
        around, crowns = around + summary, np.minimum(crowns, least)

    # The network clips its inputs, so heights are in tens of metres.
    limits = np.stack([layer["top"], seen.cores["highest"][sites], heights[owners]])
    own = [
        *((limits - found.heights[rows, 0]) / 10),
        *(10 * _shares(found.stand[:, rows])),
        100 * layer["pooled"] / layer["signal"],
        np.full(rows.size, seen.sites.size / 12),
    ]
    inputs = np.column_stack([np.column_stack(around)[owners], *own])
    return inputs.astype(np.float32), crowns[owners]


def judged(seen: Layers, sites: Indices, found: Evidence, ground: Floats) -> Verdicts:
    """Judge the ``sites``, which have this evidence and this height of the ground."""
    c, verdicts = PHOTONS, Verdicts(*np.zeros((2, sites.size), bool))
    rows = suspects(seen, sites, found)
    # A few points may be a sparse table's, and cannot show that they lie evenly.
    if (rows := rows[found.inputs[rows, surfaces.IS_SCANT] == 0]).size:
        inputs, crowns = measured(seen, sites[rows], found, rows)
        odds = NETWORK(inputs)
        # Most layers over an empty gap are fog, so the network undervalues crowns on bare trunks.
        is_above = (odds[0] - c.crown_score * crowns > c.fog_score) & is_tall(found.stand[:, rows])
        verdicts.is_above[rows] = is_above
        # The finder may also have taken the fog for the top of a cliff.
        is_raised = (ground - found.heights[:, 0])[rows] > c.step_height
        verdicts.holds_ground[rows] = (odds[1] > c.fog_ground_score) | (is_above & is_raised)
    return verdicts
