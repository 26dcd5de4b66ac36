"""Digests with their locations and times: built from observations, and folded into coarser cells.

Also the exact folds of dense values. Results are zagg's, bit for bit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import as_input
from leafcube.kernels import folding as kernels
from leafcube.tdigest.batch import Counts, Reals, compress_runs, offsets_of
from leafcube.tdigest.sorting import NO_WORDS, Words, sorted_items, taken, wide_items


@dataclass(frozen=True, slots=True)
class Runs:
    """Non-empty runs of centroids, back to back. Run ``i`` is ``offsets[i]:offsets[i + 1]``.

    Means are finite, and weights positive and finite.
    """

    cells: Counts
    """The cell of each run, ascending. A cell may have several, such as one for each window."""
    offsets: Counts
    """From 0 to the number of centroids."""
    pairs: Reals
    """(centroids, 2) means and weights: float32, but `build` also takes float64."""
    locations: Words | None = None
    times: Words | None = None

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> Self:
        """Return the runs of one or more parts, ascending by cell; ties keep the parts' order."""
        cells = np.concatenate([part.cells for part in parts])
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        offsets, rows = offsets_of(sizes), None
        if (cells[1:] < cells[:-1]).any():
            order = np.argsort(cells, kind="stable")
            sources, cells, offsets = offsets[order], cells[order], offsets_of(sizes[order])
            rows = np.repeat(sources - offsets[:-1], sizes[order]) + np.arange(offsets[-1])

        def column(name: str) -> Any:
            pieces = [getattr(part, name) for part in parts]
            if any(piece is None for piece in pieces):
                return None
            whole = np.concatenate(pieces)
            return whole if rows is None else whole.take(rows, axis=0)

        return cls(cells, offsets, column("pairs"), column("locations"), column("times"))

    def is_sound(self) -> bool:
        """Whether its means and weights are as they must be."""
        return bool(kernels.survey(as_input(self.pairs, np.float32).view(np.uint32))[0])

    def totals(self) -> NDArray[np.float64]:
        """Return the weight of each run."""
        return np.add.reduceat(self.pairs[:, 1], self.offsets[:-1], dtype=np.float64)


def _columns(runs: Runs) -> list[Words]:
    """Return the pairs, locations and times as one word a centroid; empty where there are none."""
    size = len(runs.pairs)
    siblings = runs.locations, runs.times
    if (
        runs.offsets.size != runs.cells.size + 1
        or (runs.offsets[0], runs.offsets[-1]) != (0, size)
        or (runs.offsets[1:] <= runs.offsets[:-1]).any()
        or any(words is not None and len(words) != size for words in siblings)
    ):
        raise ValueError("runs must be non-empty, back to back, with one word for each centroid")
    pairs = as_input(runs.pairs, np.float32).view(np.uint64)
    return [pairs, *(NO_WORDS if w is None else as_input(w, np.uint64) for w in siblings)]


def _all_unit(pairs: Words) -> bool:
    """Return whether every weight is 1, and refuse any that the kernels could not bear."""
    sound, unit = kernels.survey(pairs.view(np.uint32))
    if not sound:
        raise ValueError("means must be finite, and weights positive and finite")
    return bool(unit)


def _compressed(
    like: Runs,
    cells: Counts,
    offsets: Counts,
    columns: Sequence[NDArray[Any]],
    copied: NDArray[np.bool_],
    delta: float,
    unit: bool,
) -> Runs:
    pairs, locations, times = columns
    pairs = pairs if pairs.dtype.kind == "f" else pairs.view(np.float32)
    merged, edges, ends = compress_runs(pairs, offsets, delta, copied, unit=unit)
    areas, spans = None, None
    if like.locations is not None:
        kernels.enclose(locations, ends, areas := np.empty(ends.size, np.uint64))
    if like.times is not None:
        kernels.join(times, ends, spans := np.empty(ends.size, np.uint64))
    return Runs(cells, edges, merged, areas, spans)


def build(observations: Runs, delta: float) -> Runs:
    """Return each run of unsorted observations as a digest of about ``delta`` centroids at most.

    Float32 pairs are sorted stably by height and then weight. Float64 ones, as a waveform's, are
    sorted by height alone, and are rounded only once they are merged.
    """
    columns, offsets = _columns(observations), np.array(observations.offsets, np.int64)
    unit, copied = _all_unit(columns[0]), np.zeros(offsets.size - 1, bool)
    pairs: Reals
    if observations.pairs.dtype == np.float32:
        items = sorted_items(columns[0], offsets, NO_WORDS, NO_WORDS)
        pairs = taken(items, columns[0]).view(np.float32)
    else:
        wide = observations.pairs.astype(np.float64, copy=False)
        items = wide_items(wide, offsets, by_weight=False)
        pairs, unit = wide.take(items.astype(np.uint32), axis=0).reshape(-1), False
    ordered = [pairs, *(taken(items, column) for column in columns[1:])]
    return _compressed(observations, observations.cells, offsets, ordered, copied, delta, unit)


def boundaries(cells: Counts) -> Counts:
    """Return the offsets of the runs of equal ``cells``."""
    return np.append(np.flatnonzero(np.diff(cells, prepend=-1)), cells.size)


def merge_levels(digests: Runs, depths: Sequence[int], delta: float) -> list[Runs]:
    """Return, for each of ``depths``, the digests merged into cells that many orders coarser.

    Each result is merged from ``digests`` in one step. A cell's lone digest is copied.
    """
    columns, offsets = _columns(digests), np.array(digests.offsets, np.int64)
    coarsest = offsets[boundaries(digests.cells >> 2 * max(depths))]
    items = sorted_items(columns[0], coarsest, *columns[1:])
    ordered, unit = [taken(items, c) for c in columns], _all_unit(columns[0])
    if len(depths) > 1:
        runs = np.arange(digests.cells.size, dtype=np.uint32)
        owners = taken(items, np.repeat(runs, np.diff(offsets)))
        dealt = [items, *(np.empty_like(column) for column in ordered[1:])]
    levels = {}
    for depth in sorted(set(depths)):
        cells = digests.cells >> 2 * depth
        opens = boundaries(cells)
        edges, parts = offsets[opens], np.diff(opens)
        arranged, copied = ordered if depth == max(depths) else dealt, parts == 1
        for given, values, out in zip(columns, ordered, arranged, strict=True):
            if given.size and out is not values:
                targets = np.repeat(np.arange(parts.size, dtype=np.uint32), parts)
                kernels.deal(values, owners, targets, edges.astype(np.uint32), out)
            if given.size:
                kernels.restore(given, edges, copied, out)
        levels[depth] = _compressed(
            digests, cells[opens[:-1]], edges, arranged, copied, delta, unit
        )
    return [levels[depth] for depth in depths]


def merge(digests: Runs, delta: float, depth: int = 0) -> Runs:
    """Return one digest for each cell ``depth`` orders coarser. A cell's lone digest is copied."""
    return merge_levels(digests, [depth], delta)[0]


def _sums(values: NDArray[Any], offsets: Counts) -> NDArray[Any]:
    """Add each run as ``numpy.sum`` would, which ``reduceat`` does not for floats."""
    sizes = np.diff(offsets)
    sums = np.zeros(sizes.size, values.dtype)
    for size in np.unique(sizes):
        own = sizes == size
        if own.all():
            rows = values[offsets[0] : offsets[-1]].reshape(sizes.size, size)
        else:
            rows = values[offsets[:-1][own, None] + np.arange(size)]
        sums[own] = rows.sum(axis=1, dtype=values.dtype)
    return sums


def _compositions(words: Words, offsets: Counts, weights: NDArray[Any]) -> Words:
    """Average each of the eight bytes of the words, and never round a present one to 0."""
    parts = np.flatnonzero(weights[: offsets[-1]] > 0)
    edges = np.searchsorted(parts, offsets)
    filled = edges[1:] > edges[:-1]
    folded = np.zeros((filled.size, 8), np.uint8)
    if filled.any():
        starts, shares = edges[:-1][filled], weights[parts, None].astype(np.float64)
        lanes = words[parts].astype("<u8").view(np.uint8).reshape(-1, 8)
        sums = np.add.reduceat(lanes * shares, starts)
        folded[filled] = np.maximum(np.rint(sums / np.add.reduceat(shares, starts)), sums > 0)
    return folded.reshape(-1).view("<u8")


def fold_dense(
    method: str,
    values: NDArray[Any],
    offsets: Counts,
    fill: Any,
    weights: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Return one value for each run of ``values``, in their dtype.

    ``"sum"``, ``"min"`` and ``"max"`` skip NaN and ``fill``, and give ``fill`` if nothing is left.
    ``"composition_kway"`` needs ``weights``, the total weight of each value's digest.
    """
    if method == "composition_kway":
        if weights is None:
            raise ValueError("a composition is folded with its digests' weights")
        return _compositions(values, offsets, weights)
    blank = values.dtype.type(fill)
    kept = (values == values) & (values != blank)
    edges = np.searchsorted(np.flatnonzero(kept), offsets)
    filled = edges[1:] > edges[:-1]
    folded = np.full(filled.size, blank)
    if method == "sum" and values.dtype.kind in "fc":
        folded[filled] = _sums(np.where(kept, values, values.dtype.type(0)), offsets)[filled]
    elif filled.any():
        reducer = {"sum": np.add, "min": np.minimum, "max": np.maximum}[method]
        present = values[kept][: edges[-1]]
        folded[filled] = reducer.reduceat(present, edges[:-1][filled], dtype=values.dtype)
    return folded
