"""Projecting a few places exactly, and the many between them by cubic interpolation.

Each patch is tried against exact values, and one that fails (at a pole, on a map's cut or off the
globe) is projected in full. Patches are fixed to the globe or the plane, and so do not depend on
the area or the tiling.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.cells import Indices
from leafcube.kernels import as_input
from leafcube.kernels import interpolation as kernels
from leafcube.kernels.morton import deinterleave
from leafcube.tdigest.batch import Floats

PATCH_ORDER = 11
"""A cell of this order, 3 km across, is one patch."""
_DEPTH = 29 - PATCH_ORDER
_LATTICE = np.minimum(np.array([0, 1, 2, 4, 6, 7, 8]) << _DEPTH - 3, 2**_DEPTH - 1)
"""Rows and columns of a patch's finest cells: every other is a node, and the rest are probes."""
_POWERS = np.vander((_LATTICE + 0.5) / 2**_DEPTH, 4, increasing=True)
_FIT = np.linalg.inv(_POWERS[::2])

_STEP = 32
_DEGREES = 1e-11
"""About a micrometre: how far an interpolated longitude or latitude may be off."""
_PROBE = _STEP // 2, _STEP // 3
_WEIGHTS = np.vander(np.arange(_STEP) / _STEP, 4) @ np.linalg.inv(np.vander(np.arange(-1.0, 3)))


def fitted(patch: int, project: Callable[[NDArray[np.uint64]], Floats], within: float) -> Floats:
    """Return the (2, 4, 4) terms that give ``project(words)`` in a patch; NaN if they miss it."""
    rows, columns = np.meshgrid(_LATTICE, _LATTICE, indexing="ij")
    ranks = morton.rowcol_to_rank(rows.ravel(), columns.ravel(), _DEPTH)
    exact = project(morton.from_nested(ranks + np.uint64(patch << 2 * _DEPTH), 29))
    exact = exact.reshape(2, *rows.shape)
    if not np.isfinite(exact).all():
        return np.full((2, 4, 4), np.nan)
    terms = _FIT @ (exact - exact[:, :1, :1])[:, ::2, ::2] @ _FIT.T
    terms[:, 0, 0] += exact[:, 0, 0]
    fits = np.abs(_POWERS @ terms @ _POWERS.T - exact).max() <= within
    return np.asarray(terms if fits else terms * np.nan)


def places(cells: Indices, order: int, offsets: Floats, terms: Callable[[int], Floats]) -> Floats:
    """Return (2, offsets, cells): some places in each cell, by the `fitted` terms of its patch."""
    depth = order - PATCH_ORDER
    above = cells >> 2 * depth
    begins = np.ones(cells.size, bool)
    begins[1:] = above[1:] != above[:-1]
    patches, owners = above[begins], begins.cumsum() - 1
    rows, columns = np.empty((2, cells.size), np.int64)
    ranks = as_input((cells & 4**depth - 1).view(np.uint64), np.uint64)
    deinterleave(ranks, rows.view(np.uint64), columns.view(np.uint64))
    out = np.empty((2, len(offsets), cells.size))
    table = np.array([terms(patch) for patch in patches.tolist()]).reshape(-1, 2, 4, 4)
    kernels.places(table, owners, rows, columns, 2**depth, offsets, out)
    return out


def locate(
    exact: Callable[[Indices, Indices], Floats], rows: Indices, columns: Indices, *outs: Floats
) -> None:
    """Fill ``outs`` with the degrees that ``exact`` gives for consecutive rows and columns."""
    down, across = (
        np.arange(a[0] // _STEP - 1, a[-1] // _STEP + 3) * _STEP for a in (rows, columns)
    )
    nodes = exact(down[:, None], across)
    probes = exact(down[1:-2, None] + _PROBE[0], across[1:-2] + _PROBE[1])
    around = np.lib.stride_tricks.sliding_window_view(nodes, (4, 4), axis=(1, 2))
    guesses = np.einsum("...ij,i,j", around, _WEIGHTS[_PROBE[0]], _WEIGHTS[_PROBE[1]])
    missed = ~(np.abs(guesses - probes) <= _DEGREES).all(axis=0)
    # Rounding must not carry a longitude over the antimeridian.
    missed |= np.abs(around[0]).max(axis=(2, 3)) > 180 - _DEGREES
    for own, out in zip(nodes, outs, strict=True):
        kernels.refine(own, _WEIGHTS, int(rows[0] % _STEP), int(columns[0] % _STEP), out)
    if missed.any():
        i, j = missed[np.ix_((rows - down[1]) // _STEP, (columns - across[1]) // _STEP)].nonzero()
        for own, out in zip(exact(rows[i], columns[j]), outs, strict=True):
            out[i, j] = own
