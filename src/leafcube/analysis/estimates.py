"""Standard errors and intervals, with overflights as the clusters."""

import numpy as np
from numpy.typing import ArrayLike

from leafcube.cells import Indices
from leafcube.tdigest.batch import Floats


def jackknife(cases: Floats, owners: Indices, count: int) -> Floats:
    """Return (quantities, zones) standard errors from (quantities, cases) values.

    The first ``count`` cases are whole zones. Each other is the zone in ``owners``, less one pass.
    """
    zones, partial = owners[count:], cases[:, count:]
    passes = np.bincount(zones, minlength=count)
    means = np.stack([np.bincount(zones, own, count) for own in partial]) / np.maximum(passes, 1)
    squares = (partial - means[:, zones]) ** 2
    factor = (passes - 1) / np.where(passes > 1, passes, np.nan)
    sums = np.stack([np.bincount(zones, own, count) for own in squares])
    return np.asarray(np.sqrt(sums * factor))


def half_width(level: float, errors: ArrayLike, freedom: ArrayLike) -> Floats:
    """Return Student's t times the standard errors; NaN with no degree of freedom."""
    from scipy.special import stdtrit  # slow to import

    degrees, inverse = np.unique(np.asarray(freedom, np.float64), return_inverse=True)
    factors = stdtrit(np.where(degrees > 0, degrees, np.nan), 0.5 + level / 2)
    return np.asarray(factors[inverse].reshape(np.shape(freedom)) * errors)
