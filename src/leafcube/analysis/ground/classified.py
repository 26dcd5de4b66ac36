"""The ground from a field of points that someone else classified as ground."""

import numpy as np

from leafcube.analysis.ground import sites as places
from leafcube.analysis.ground.constants import CLASSIFIED, as_record
from leafcube.analysis.ground.sites import Found, Sites
from leafcube.cells import Indices, cell_size
from leafcube.kernels import terrain
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Digests, Floats


def halo(order: int) -> float:
    return places.halo(places.stretched(CLASSIFIED.reach, order), order)


def _summaries(digests: Digests) -> Floats:
    """Return each digest's height, deviation and weight. A few wrong points move none far."""
    low, middle, high = rules.quantiles(digests, [0.2, 0.5, 0.8], "flux")
    counts = np.maximum(digests.totals, 1)
    return np.stack([(low + 3 * middle + high) / 5, (high - low) / 2, counts], axis=1)


def _own(batch: Batch, digests: Digests) -> tuple[Indices, Digests]:
    """Return which cells of the batch have ground points, and those points."""
    _, own, theirs = np.intersect1d(batch.cells, digests.cells, True, return_indices=True)
    return own, digests.take(theirs)


def ground(batch: Batch, field: str) -> Found:
    """Return the height at each cell's centre of a plane through the ground in and around it."""
    digests = batch.fields[field]
    if not len(digests):
        return Found.given(np.full(len(batch), np.nan))
    sites, centres = Sites.of(digests, batch.order), places.centres(batch.cells, batch.order)
    near, planes = sites.near(CLASSIFIED.reach, centres), np.full((len(batch), 3), np.nan)
    scratch = np.empty((np.diff(near.starts).max(), terrain.LOCAL))
    given = sites.points, _summaries(sites.digests), sites.size, centres, *near
    terrain.fit_planes(*given, as_record(CLASSIFIED), scratch, planes)
    height, error, slope = planes.T.copy()
    if sites.levels:  # a cell that is finer than the sites knows its own ground better than they do
        own, points = _own(batch, digests)
        height[own], spread, counts = _summaries(points).T
        within = np.maximum(spread**2, (slope[own] * cell_size(batch.order)) ** 2 / 12)
        variance = within * (1 / counts + CLASSIFIED.clustering) + CLASSIFIED.unevenness**2
        error[own] = CLASSIFIED.error_factor * np.sqrt(variance)
    return Found.sloping(height, error, slope, batch.order)


def of_shots(batch: Batch, field: str) -> Found:
    """Return the mean ground of each cell's own shots. A shot's heights belong to no other's."""
    height = np.full(len(batch), np.nan)
    own, digests = _own(batch, batch.fields[field])
    if own.size:
        means, weights = (column.astype(np.float64) for column in digests.centroids)
        owners = np.arange(own.size).repeat(digests.sizes)
        height[own] = np.bincount(owners, means * weights) / np.bincount(owners, weights)
    return Found.given(height)
