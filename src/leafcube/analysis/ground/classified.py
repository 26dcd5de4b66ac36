"""The ground from a field of points that someone else classified as ground."""

import numpy as np

from leafcube.analysis.ground import sites as places
from leafcube.analysis.ground.constants import CLASSIFIED
from leafcube.analysis.ground.sites import Found, Sites
from leafcube.kernels import planes
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Digests, Floats


def halo(order: int) -> float:
    return places.halo(places.stretched(CLASSIFIED.reach, order), order)


def _medians(digests: Digests) -> Floats:
    return rules.quantiles(digests, 0.5, "flux").ravel()  # for photons this is the usual median


def ground(batch: Batch, field: str) -> Found:
    """Return the median of each cell's own points, or else a plane through those around it."""
    digests = batch.fields[field]
    if not len(digests):
        return Found.given(np.full(len(batch), np.nan))
    sites, centres = Sites.of(digests, batch.order), places.centres(batch.cells, batch.order)
    near, found = (
        sites.near(CLASSIFIED.reach, centres),
        np.full((len(batch), planes.COLUMNS), np.nan),
    )
    heights = _medians(sites.digests)
    planes.through(sites.points, heights, sites.size, centres, *near, near.scratch(), found)
    height, error = found[:, planes.HEIGHT].copy(), np.hypot(1, found[:, planes.DOUBT] / 9)
    _, own, theirs = np.intersect1d(batch.cells, digests.cells, True, return_indices=True)
    height[own], error[own] = _medians(digests)[theirs], 0
    return Found.sloping(height, error, places.slopes(found), batch.order)
