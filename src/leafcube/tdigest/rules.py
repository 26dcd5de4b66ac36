"""The rules by which a digest gives a quantile."""

import numpy as np
from numpy.typing import ArrayLike

from leafcube.kernels import rules as kernels
from leafcube.tdigest.batch import Digests, Floats, checked_fractions

RULES = ("linear", "reference")


def quantiles(
    digests: Digests, q: ArrayLike, weights: str, rule: str = "linear", smoothing: float = 0
) -> Floats:
    """Return (len(q), digests) heights at fractions in 0..1 of ``"counts"`` or ``"flux"``.

    The reference rule takes a weight of 1 for one photon. So does the linear rule for counts; flux
    has no such unit, so there it inverts the digest's CDF. With ``smoothing``, counts give the
    mean height over that many standard errors of the rank, either way. Besides `RULES` there is
    ``"hazen"``, which is the linear rule with NumPy's method of that name.
    """
    if rule == "reference":
        return digests.quantiles(q, clamp=False)
    fractions = checked_fractions(q)
    out = np.empty((fractions.size, len(digests)))
    given = digests.offsets, digests.means, digests.running, fractions
    if weights == "flux":
        kernels.by_share(*given, out)
    else:
        kernels.between_ranks(*given, rule == "hazen", float(smoothing), out)
    return out
