"""The rules by which a digest gives a quantile."""

import numpy as np
from numpy.typing import ArrayLike

from leafcube.kernels import rules as kernels
from leafcube.tdigest.batch import Digests, Floats, checked_fractions

RULES = ("linear", "reference")


def quantiles(digests: Digests, q: ArrayLike, weights: str, rule: str = "linear") -> Floats:
    """Return (len(q), digests) heights at fractions in 0..1 of ``"counts"`` or ``"flux"``.

    The reference rule takes a weight of 1 for one photon. So does the linear rule for counts; flux
    has no such unit, so there it inverts the digest's CDF.
    """
    if rule == "reference":
        return digests.quantiles(q, clamp=False)
    fractions = checked_fractions(q)
    out = np.empty((fractions.size, len(digests)))
    fill = kernels.by_share if weights == "flux" else kernels.between_ranks
    fill(digests.offsets, digests.means, digests.running, fractions, out)
    return out
