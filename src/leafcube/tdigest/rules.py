"""The rules by which a digest gives a quantile."""

import numpy as np
from numpy.typing import ArrayLike

from leafcube.kernels import rules as kernels
from leafcube.tdigest.batch import Digests, Floats, checked_fractions

RULES = ("clamped", "linear", "reference")


def quantiles(digests: Digests, q: ArrayLike, weights: str, rule: str = "clamped") -> Floats:
    """Return (len(q), digests) heights at fractions in 0..1 of ``"counts"`` or ``"flux"``.

    The reference rule takes a weight of 1 for one photon. Flux has no such unit, so its other two
    rules both invert the digest's CDF.
    """
    if rule == "reference" or (rule == "clamped" and weights != "flux"):
        return digests.quantiles(q, clamp=rule == "clamped")
    fractions = checked_fractions(q)
    out = np.empty((fractions.size, len(digests)))
    fill = kernels.by_share if weights == "flux" else kernels.between_ranks
    fill(digests.offsets, digests.means, digests.running, fractions, out)
    return out
