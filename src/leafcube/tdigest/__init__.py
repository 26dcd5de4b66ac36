"""T-digests: (n, 2) arrays of centroid means, ascending, and their weights.

Values follow moczarr's and zagg's bit for bit. A mean that is not finite, means out of order,
and a weight that is not positive and finite are each a ``ValueError``.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import _checks
from leafcube.kernels import as_input
from leafcube.kernels import tdigest as _kernels
from leafcube.tdigest import batch as _batch
from leafcube.tdigest import rules as _rules
from leafcube.tdigest import sorting as _sorting
from leafcube.tdigest import window as _window

__all__ = ["build", "cdf", "chunk_z_range", "merge", "quantile", "rasterize_cell"]


def quantile(
    digest: ArrayLike, q: ArrayLike, *, clamp: bool = False, weights: str = "counts"
) -> Any:
    """Return the height at each fraction ``q`` of the digest's weight, shaped like ``q``.

    An empty digest gives NaN, and ``q`` outside 0..1 is a ``ValueError``. The reference rule can
    leave the data's range and fall as ``q`` grows; with ``clamp=True`` it does neither. Both take
    a weight of 1 for one photon, so for a waveform pass ``clamp=True, weights="flux"``, which does
    not depend on the unit.

    Examples
    --------
    >>> import leafcube as lc
    >>> digest = [(10, 1), (11, 2), (13, 4), (14, 1)]
    >>> lc.tdigest.quantile(digest, [0.05, 0.5])
    array([ 9.525, 12.25 ])
    >>> lc.tdigest.quantile(digest, 0.05, clamp=True)
    10.5
    """
    _checks.choice("weights", weights, ("counts", "flux"))
    one, is_flux = _batch.Digests.from_array(digest), clamp and weights == "flux"
    found = _rules.quantiles(one, q, weights) if is_flux else one.quantiles(q, clamp=clamp)
    heights = found[:, 0] if found.shape[1] else np.full(len(found), np.nan)
    return heights.reshape(np.shape(q)) if np.ndim(q) else heights.item()


def cdf(digest: ArrayLike, x: ArrayLike) -> Any:
    """Return the weight at or below each height ``x``, shaped like ``x``; NaN if empty.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.tdigest.cdf([(10, 1), (11, 2), (13, 4), (14, 1)], [9, 12, 14.5])
    array([0. , 3.5, 8. ])
    """
    one, heights = _batch.Digests.from_array(digest), as_input(x, np.float64)
    below = np.full(heights.size, np.nan)
    if len(one):
        _kernels.cdf(one.means, one.weights, one.running, one.totals[0], heights, below)
    return below.reshape(np.shape(x)) if np.ndim(x) else below.item()


def _compressed(pairs: NDArray[Any], delta: float | None) -> NDArray[np.float32]:
    if fault := _batch.centroid_fault(pairs):
        raise ValueError(fault)
    if delta is not None:
        offsets = _batch.offsets_of([len(pairs)])
        pairs = _batch.compress_runs(_sorting.sorted_runs(pairs, offsets), offsets, delta)[0]
    with np.errstate(over="ignore"):
        digest = pairs.astype(np.float32)
    if fault := _batch.centroid_fault(digest):
        raise ValueError(f"the digest does not fit float32: {fault}")
    return digest


def merge(digests: Iterable[ArrayLike], delta: float = 512) -> NDArray[np.float32]:
    """Return one (n, 2) float32 digest of them all, with at most about ``delta`` centroids.

    Empty digests are dropped, and a lone one comes back uncompressed. Merge only digests whose
    weights mean the same thing.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.tdigest.merge([[(10, 1), (13, 4)], [(12, 3)]]).tolist()
    [[10.0, 1.0], [12.0, 3.0], [13.0, 4.0]]
    """
    delta = _checks.positive("delta", delta)
    arrays = [pairs for pairs in map(_batch.as_pairs, digests) if len(pairs)]
    pairs = np.ascontiguousarray(np.concatenate([np.empty((0, 2), np.float32), *arrays]))
    return _compressed(pairs, delta if len(arrays) > 1 else None)


def build(
    values: ArrayLike, weights: ArrayLike | None = None, *, delta: float = 512
) -> NDArray[np.float32]:
    """Return the (n, 2) float32 digest of finite ``values``, each of weight 1 unless given.

    With fewer than about ``delta`` equal weights, it is simply the sorted values.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.tdigest.build([3.0, 1.0, 2.0]).tolist()
    [[1.0, 1.0], [2.0, 1.0], [3.0, 1.0]]
    """
    delta = _checks.positive("delta", delta)
    if weights is not None and np.shape(weights) != np.shape(values):
        raise ValueError(f"weights has shape {np.shape(weights)}, but values {np.shape(values)}")
    pairs = np.empty((np.size(values), 2))
    pairs[:, 0], pairs[:, 1] = np.ravel(values), 1.0 if weights is None else np.ravel(weights)
    return _compressed(pairs, delta)


def chunk_z_range(
    digests: Iterable[ArrayLike],
    *,
    n_bins: int = 128,
    resolution: float = 0.5,
    bottom: float = 0.05,
    top: float = 0.95,
    fit: str = "raise",
) -> tuple[float, int, float]:
    """Return the window (z0, bins, dz) that `read_tensors` derives for a block of these digests.

    The arguments are those of `read_tensors`. It is a ``ValueError`` if every digest is empty, or
    if the heights do not fit and ``fit`` is not ``"degrade_resolution"``.

    Examples
    --------
    >>> import leafcube as lc
    >>> digest = [(10, 1), (11, 2), (13, 4), (14, 1)]
    >>> lc.chunk_z_range([digest], n_bins=2, resolution=1, fit="degrade_resolution")
    (9.0, 2, 4.0)
    """
    rule = _window.WindowRule.checked(n_bins, resolution, bottom, top, fit)
    return rule.place(*_batch.Digests.from_arrays(digests).bounds(rule.bottom, rule.top))


def rasterize_cell(
    digest: ArrayLike, z_lo: float, resolution: float, n_bins: int, *, binning: str = "cdf"
) -> NDArray[np.float64]:
    """Return a digest's weight in ``n_bins`` bins of height ``resolution`` from ``z_lo`` up.

    Weight outside them is dropped. ``binning`` is as in `read_tensors`.

    Examples
    --------
    >>> import leafcube as lc
    >>> digest = [(10, 1), (11, 2), (13, 4), (14, 1)]
    >>> lc.rasterize_cell(digest, 9, 1, 8)
    array([0.5, 1.5, 1.5, 1.5, 2.5, 0.5, 0. , 0. ])
    >>> lc.rasterize_cell(digest, 9, 1, 8, binning="histogram")
    array([0., 1., 2., 0., 4., 1., 0., 0.])
    """
    z0, dz = _checks.finite("z_lo", z_lo), _checks.positive("resolution", resolution)
    out = np.zeros((1, _checks.integer("n_bins", n_bins, 1, _batch.MAX_BINS)))
    _checks.choice("binning", binning, _batch.BINNINGS)
    one = _batch.Digests.from_array(digest)
    one.rasterize(out, one.cells, z0, dz, binning)
    profile: NDArray[np.float64] = out[0]
    return profile
