"""The heights that may be the ground under photons, and what the network chooses among them by.

Each site scores the heights that its ground may have. Planes are sought through the scores of many
sites, at the nodes, and then again through those of few.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground import layers
from leafcube.analysis.ground import sites as places
from leafcube.analysis.ground.constants import PHOTONS, as_record
from leafcube.analysis.ground.sites import Near, Records, records
from leafcube.cells import Indices
from leafcube.kernels import planes, profiles, scores, surfaces
from leafcube.tdigest.batch import Floats

Singles = NDArray[np.float32]

INPUTS = surfaces.SCALARS + 5 * profiles.SHARES
"""Of the ground's network."""
_COARSE_HEIGHTS, _FINE_HEIGHTS = 128, 64
"""How many heights each search tries."""


class Evidence(NamedTuple):
    """Each array has a row for each site that was asked for."""

    slopes: Floats
    """Of the ground's plane, as a vector in space."""
    heights: Floats
    inputs: Singles
    stand: Singles
    """(2, sites, bins): the profiles of the near and of the wide neighbourhood, over the ground."""
    coarse: Records
    """The plane of each site's node."""


def halo(order: int) -> float:
    """Follow the chain from a site to its neighbours, their nodes, and those nodes' sites."""
    fine, coarse = (
        places.stretched(r, order) for r in (PHOTONS.fine_radius, PHOTONS.coarse_radius)
    )
    return fine + 2 * coarse + layers.halo(order)


def _unknown(count: int) -> Records:
    found = records(count, planes.PLANE)
    found["height"] = np.nan
    return found


def _blended(
    sources: Floats, found: Records, centres: Floats, near: Near, spread: float
) -> Records:
    out = _unknown(len(centres))
    planes.blend(sources, found, spread, centres, *near, as_record(PHOTONS), near.scratch(), out)
    return out


def _pooled(seen: layers.Layers, found: Records, at: Floats, near: Near, spread: float) -> Singles:
    """Return the profile of the photons around each plane."""
    out = np.zeros((len(at), profiles.PROFILE), np.float32)
    profiles.pool(*seen.photons, seen.sites.points, seen.layers, found, at, *near, spread, out)
    return out


def _own(seen: layers.Layers, sites: Indices, heights: Floats) -> Singles:
    """Return the profile of each site's own photons around a height."""
    level, alone = _unknown(sites.size), Near(np.arange(sites.size + 1), sites)
    level["height"] = heights
    return _pooled(seen, level, seen.sites.points[sites], alone, 1.0)


def _mixed(parts: Singles, sources: Floats, centres: Floats, near: Near, spread: float) -> Singles:
    """Sum profiles around each centre. There is one for each of ``near.everyone``."""
    out = np.zeros((len(centres), profiles.PROFILE), np.float32)
    rows = np.empty(len(sources), np.int64)
    rows[near.everyone] = np.arange(len(parts))
    profiles.mix(parts, rows, sources, centres, *near, spread, out)
    return out


def level_stand(seen: layers.Layers, wanted: Indices, around: Near) -> Singles:
    """Return `Evidence.stand` where no ground is sought: a near profile around the layer."""
    seen.describe(around.everyone)
    level, c = _unknown(wanted.size), PHOTONS
    level["height"] = seen.layers["middle"][wanted]
    stretch = places.stretched(c.fine_radius, seen.sites.order) / c.fine_radius
    spread = c.profile_spread * c.fine_spread * stretch
    near = _pooled(seen, level, seen.sites.points[wanted], around, spread)
    return np.stack([near, np.zeros_like(near)])


def gathered(seen: layers.Layers, wanted: Indices, around: Near) -> Evidence:
    """Return the evidence for the ``wanted`` sites, whose neighbours are ``around``."""
    sites, points, c = seen.sites, seen.sites.points, as_record(PHOTONS)
    far, reach = (places.stretched(r, sites.order) for r in (c.coarse_radius, c.fine_radius))
    wide, narrow = c.coarse_spread * far / c.coarse_radius, c.fine_spread * reach / c.fine_radius
    centres, close = points[wanted], around.everyone
    fine, nodes = (
        Near.within(r, of, points[close]) for r, of in ((reach, points), (far, seen.nodes))
    )
    used, own = nodes.everyone, close.searchsorted(wanted)
    coarse, lattice = seen.around_nodes.take(used), seen.nodes[used]
    everyone = np.flatnonzero(np.bincount(np.concatenate([coarse.rows, fine.rows])))
    seen.describe(everyone)
    gains = np.zeros((len(points), scores.BINS + 2 * scores.PADDING), np.uint8)
    scored, work = (gains, records(len(points), scores.SUMMARY)), np.empty((2, scores.BINS))
    scores.score_heights(*seen.photons, seen.layers, everyone, sites.size, c, work, *scored)

    def search(at: Floats, near: Near, spread: float, found: Records, heights: int) -> Records:
        work = near.scratch(), np.empty((3, heights), np.int32)
        planes.search(points, *scored, sites.size, spread, at, *near, c, *work, found)
        return found

    rough, local = _unknown(len(seen.nodes)), _unknown(len(points))
    rough[used] = search(lattice, coarse, wide, _unknown(used.size), _COARSE_HEIGHTS)
    prior = _blended(seen.nodes, rough, points[close], nodes, c.coarse_spread)
    local[close] = search(points[close], fine, narrow, prior.copy(), _FINE_HEIGHTS)
    fine, nodes = fine.take(own), nodes.take(own)
    found = _blended(points, local, centres, fine, c.fine_spread)

    heights = np.empty((wanted.size, surfaces.CANDIDATES))
    inputs = np.empty((wanted.size, INPUTS), np.float32)
    given = (
        *seen.photons,
        points,
        seen.layers,
        seen.cores,
        sites.size,
        wanted,
        fine.starts,
        fine.rows,
        found,
    )
    surfaces.candidates(*given, prior.take(own), c, fine.scratch(), heights, inputs)

    # Profiles around the sites' own cores show the layer's shape, however the terrain bends.
    used, cores, spread = nodes.everyone, seen.cores["centre"], c.profile_spread * narrow
    coarse, lattice = seen.around_nodes.take(used), seen.nodes[used]
    thin, thick = (
        _own(seen, some, cores[some, scale]) for some, scale in ((close, 1), (coarse.everyone, 2))
    )
    at_nodes = (
        _mixed(thick, points, lattice, coarse, wide),
        _pooled(seen, rough.take(used), lattice, coarse, wide),
    )
    shown = (
        _own(seen, wanted, heights[:, 0]),
        _pooled(seen, found, centres, around, spread),
        _mixed(thin, points, centres, around, spread),
        *(_mixed(profile, seen.nodes, centres, nodes, wide) for profile in at_nodes),
    )
    for place, profile in enumerate(shown):
        profiles.shares(profile, surfaces.SCALARS + place * profiles.SHARES, inputs)
    slopes, stand = np.nan_to_num(found["slope"]), np.stack([shown[1], shown[4]])
    return Evidence(slopes, heights, inputs, stand, rough.take(seen.owners[wanted]))
