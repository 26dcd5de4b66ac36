"""Cells of one order with all their fields, and their folding into coarser ones. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.cells import Indices
from leafcube.formats.hive.pyramid import COMPOSITION, DIGEST, EXACT, Fold
from leafcube.tdigest import folding
from leafcube.tdigest.folding import Runs, boundaries

Folds = Mapping[str, Fold]


class DenseValues(NamedTuple):
    """A dense field's ascending cells that are not fill, and their values."""

    cells: Indices
    values: NDArray[Any]
    weights: NDArray[np.float64] | None = None
    """For a composition that is about to be folded, the weight of each cell's digest."""


class Slab(NamedTuple):
    """Cells are NESTED indices. One comes several times where windows are put together."""

    digests: dict[str, Runs]
    dense: dict[str, DenseValues]


def no_digests(fold: Fold) -> Runs:
    words = np.empty(0, np.uint64)
    empty = np.empty(0, np.int64), np.zeros(1, np.int64), np.empty((0, 2), np.float32)
    return Runs(*empty, words if fold.locations else None, words if fold.times else None)


def no_values(fold: Fold) -> DenseValues:
    """Narrow integers are folded as int64, so that a sum that outgrows them can be told."""
    dtype = np.dtype(fold.dtype)
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 8
    return DenseValues(np.empty(0, np.int64), np.empty(0, np.int64 if is_narrow else dtype))


def joined_values(parts: Sequence[DenseValues]) -> DenseValues:
    cells = np.concatenate([part.cells for part in parts])
    order = np.argsort(cells, kind="stable") if (cells[1:] < cells[:-1]).any() else slice(None)
    weights = [part.weights for part in parts if part.weights is not None]
    return DenseValues(
        cells[order],
        np.concatenate([part.values for part in parts])[order],
        np.concatenate(weights)[order] if weights else None,
    )


def joined(slabs: Sequence[Slab], folds: Folds) -> Slab:
    """Return the cells of any number of slabs, ascending."""
    whole = Slab({}, {})
    for name, fold in folds.items():
        if fold.method == DIGEST:
            runs = [slab.digests[name] for slab in slabs]
            whole.digests[name] = Runs.joined(runs or [no_digests(fold)])
        else:
            values = [slab.dense[name] for slab in slabs]
            whole.dense[name] = joined_values(values or [no_values(fold)])
    return whole


def weighed(slab: Slab, folds: Folds) -> Slab:
    """Give each composition a value and a weight for just the cells of its digest field."""
    dense = dict(slab.dense)
    for name, fold in folds.items():
        if fold.method == COMPOSITION and fold.of and dense[name].weights is None:
            runs, (cells, words, _) = slab.digests[fold.of], dense[name]
            values = np.zeros(runs.cells.size, np.uint64)
            values[np.isin(runs.cells, cells)] = words[np.isin(cells, runs.cells)]
            dense[name] = DenseValues(runs.cells, values, np.rint(runs.totals()))
    return Slab(slab.digests, dense)


def _rounds(fold: Fold) -> bool:
    return fold.method == "sum" and np.dtype(fold.dtype).kind == "f"


def _folded_values(fine: DenseValues, fold: Fold, depth: int) -> DenseValues:
    assert fold.method is not None
    parents, values = fine.cells >> 2 * depth, fine.values
    offsets = boundaries(parents)
    cells = parents[offsets[:-1]]
    if _rounds(fold) and depth:  # a pairwise sum depends on the place of each value
        rows = np.full((cells.size, 4**depth), fold.fill, values.dtype)
        rows[np.searchsorted(cells, parents), fine.cells & 4**depth - 1] = values
        values, offsets = rows.reshape(-1), np.arange(cells.size + 1) * 4**depth
    return DenseValues(
        cells, folding.fold_dense(fold.method, values, offsets, fold.fill, fine.weights)
    )


def folded_dense(fine: DenseValues, fold: Fold, depths: Sequence[int]) -> list[DenseValues]:
    """Return a dense field ascending ``depths`` orders coarser, each as if folded in one step."""
    in_steps = (
        fold.method in EXACT and not _rounds(fold) and (fold.method != "sum" or not fold.fill)
    )
    levels, done = [], 0
    for depth in depths:
        levels.append(_folded_values(fine, fold, depth - done))
        if in_steps:
            fine, done = levels[-1], depth
    return levels


def folded(slab: Slab, folds: Folds, depths: Sequence[int]) -> list[Slab]:
    """Return the fields of ``folds`` ascending ``depths`` orders coarser, each in one step."""
    levels, dense = [Slab({}, {}) for _ in depths], weighed(slab, folds).dense
    for name, fold in folds.items() if depths else ():
        if fold.method == DIGEST:
            merged = folding.merge_levels(slab.digests[name], depths, fold.delta)
            for level, runs in zip(levels, merged, strict=True):
                level.digests[name] = runs
        else:
            for level, values in zip(levels, folded_dense(dense[name], fold, depths), strict=True):
                level.dense[name] = values
    return levels
