"""Reading any one square patch of a hive, in any order, through bounded caches."""

import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.cells import Indices
from leafcube.errors import ObjectChangedError
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.visit import Visit
from leafcube.readers.tensors.blocks import BlockMaker
from leafcube.readers.tensors.options import TensorOptions
from leafcube.tdigest.batch import Digests
from leafcube.tdigest.window import WindowRule


class Patch(NamedTuple):
    tensor: NDArray[Any]
    mask: NDArray[np.uint8]
    z0: float
    clipped_weight: float


class _Share(NamedTuple):
    """The part of a patch that lies in one leaf: the whole patch, or else the whole leaf."""

    visit: Visit
    start: int
    batches: list[Digests]


class _FixedRule(WindowRule):
    """Keeps its window whatever the heights."""

    def place(self, low: float, high: float) -> tuple[float, int, float]:
        return self.z0 or 0.0, self.n_bins, self.resolution


def _fullest_start(batches: list[Digests], bins: int, dz: float) -> float:
    """Return the multiple of ``dz`` from which ``bins`` bins hold the most weight."""
    used = [(batch, slice(batch.offsets[0], batch.offsets[-1])) for batch in batches]
    means = np.concatenate([batch.means[part] for batch, part in used], dtype=np.float64)
    weights = np.concatenate([batch.weights[part] for batch, part in used])
    starts, steps = np.unique(np.floor(means / dz), return_inverse=True)
    below = np.append(0.0, np.bincount(steps, weights).cumsum())
    held = below[np.searchsorted(starts, starts + bins)] - below[:-1]
    return float(starts[held.argmax()] * dz)


def _window_start(batches: list[Digests], rule: WindowRule) -> float:
    """Start where `read_tensors` would if that fits, so that only strays move a window."""
    if rule.z0 is not None or not batches:
        return rule.z0 or 0.0
    lows, highs = zip(*(batch.bounds(rule.bottom, rule.top) for batch in batches), strict=True)
    try:
        return rule.place(min(lows), max(highs))[0]
    except ValueError:
        return _fullest_start(batches, rule.n_bins, rule.resolution)


class PatchReader:
    """Reads patches of ``4**depth`` cells from the leaves at ``shards``, which ascend.

    Any thread may use it. Its caches belong to a process: a pickled or forked copy starts empty.
    """

    def __init__(
        self,
        catalog: Catalog,
        field: str,
        shards: Indices,
        depth: int,
        options: TensorOptions,
        cache_bytes: int,
    ) -> None:
        self._arguments = catalog, field, shards, depth, options, cache_bytes
        self._scan = Scan.of_hive(
            catalog, field, Selection(catalog.order), as_stored=True, on_map=False
        )
        self._shards, self._leaf_depth = shards, catalog.order - self._scan.node_order
        self._depth, self._share_depth = depth, min(depth, self._leaf_depth)
        self._options = dataclasses.replace(options, block_order=catalog.order - self._share_depth)
        self._cache_bytes = cache_bytes
        self._start_caches()

    def __reduce__(self) -> tuple[Any, ...]:
        return PatchReader, self._arguments

    def _start_caches(self) -> None:
        self._shelf, self._process = self._scan.shelf(self._cache_bytes), os.getpid()

    def _shares(self, patch: int) -> Iterator[_Share]:
        first, size = patch << 2 * self._depth, 4**self._share_depth
        ends = first >> 2 * self._leaf_depth, first + 4**self._depth - 1 >> 2 * self._leaf_depth
        low, high = self._shards.searchsorted([ends[0], ends[1] + 1])
        for node in self._shards[low:high].tolist():
            if (visit := self._shelf.visit(node)) is None:
                name = f"{self._scan.node_name(node)} of {self._scan.catalog.store.name}"
                raise ObjectChangedError(f"the leaf {name} is no longer committed")
            start = max(first, visit.first)
            contents = self._shelf.read(np.array([[start, start + size]]), visit)
            yield _Share(visit, start, list(filter(None, [self._scan.digests(contents)])))

    def read(self, patch: int) -> Patch:
        """Return the patch with this NESTED index, as fresh arrays."""
        if self._process != os.getpid():  # another thread may have held a lock at the fork
            self._start_caches()
        shares, rule = list(self._shares(patch)), self._options.rule
        z0 = _window_start([batch for share in shares for batch in share.batches], rule)
        fixed = _FixedRule(rule.n_bins, rule.resolution, rule.bottom, rule.top, rule.fit, z0)
        maker = BlockMaker(self._scan, dataclasses.replace(self._options, rule=fixed))
        blocks = (
            maker.block(visit, start, self._share_depth, batches or [Digests.from_arrays([])])
            for visit, start, batches in shares
        )
        if self._share_depth == self._depth:
            (block,) = blocks
            return Patch(block.tensor, block.mask, z0, block.clipped_weight)

        side, step, clipped = 2**self._depth, 2**self._share_depth, []
        tensor = np.zeros((side, side, rule.n_bins), self._options.dtype_for(shares[0].visit))
        mask = np.zeros((side, side), np.uint8)
        for share, block in zip(shares, blocks, strict=True):
            row, col = morton.rank_to_rowcol(share.start % side**2, self._depth)
            place = slice(row, row + step), slice(col, col + step)
            tensor[place], mask[place] = block.tensor, block.mask
            clipped.append(block.clipped_weight)
        return Patch(tensor, mask, z0, math.fsum(clipped))
