"""Reading any one square patch of a hive, in any order, through bounded caches."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures import Values, Variable
from leafcube.analysis.measures.cube import above
from leafcube.analysis.requests import Request
from leafcube.analysis.summary import DOUBT, Summary
from leafcube.analysis.targets.canvas import Canvas, Measured
from leafcube.analysis.targets.landing import Landing, Shared, Unshared
from leafcube.cells import Indices
from leafcube.errors import ObjectChangedError
from leafcube.kernels.morton import mark_block
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.decoding import Contents
from leafcube.readers.hive.scan import Scan
from leafcube.readers.tensors import recycling
from leafcube.readers.tensors.options import TensorOptions, binning_for
from leafcube.tdigest.batch import BadDigestError, Digests, Floats
from leafcube.tdigest.folding import boundaries
from leafcube.tdigest.window import WindowRule

Patch = dict[str, Any]


class Measuring(NamedTuple):
    """What a patch's pixels are, and what is measured in them."""

    catalog: Catalog
    fields: tuple[str, ...]
    order: int
    """Of a pixel. It is coarser than the hive's cells in a pair with a coarser hive."""
    ground: Ground | None
    """What the bins are heights above."""
    targets: Request | None

    def scan(self, *, on_map: bool = False) -> Scan:
        """Return the scan of a whole hive. Cells are pooled only if none is measured alone."""
        if self.ground is None and self.targets is None:
            plain = Selection(self.order)
            return Scan.of_hive(self.catalog, self.fields, plain, as_stored=True, on_map=on_map)
        needs = self.ground.needs if self.ground else Needs()
        needs |= self.targets.scan.needs if self.targets else Needs()
        return Scan.of_hive(self.catalog, self.fields, Selection(self.catalog.order), needs)


class Cells(NamedTuple):
    """A patch's cells, read but not yet binned."""

    batch: Batch
    observed: NDArray[np.bool_]
    """For each pixel, by rank."""
    dtype: np.dtype[Any]
    digests: Digests
    """Those that have heights to bin: above the ground, if there is to be one."""
    ground: Floats | None


def _fullest_start(sides: Sequence[Digests], bins: int, dz: float) -> float:
    """Return the multiple of ``dz`` from which ``bins`` bins hold the most weight."""
    means, weights = zip(*(digests.centroids for digests in sides), strict=True)
    if len(sides) > 1:  # photons and flux have no common unit, so each sensor counts alike
        weights = tuple(own / own.sum(dtype=np.float64) for own in weights)
    floors = np.floor(np.concatenate(means, dtype=np.float64) / dz)
    starts, steps = np.unique(floors, return_inverse=True)
    below = np.append(0.0, np.bincount(steps, np.concatenate(weights)).cumsum())
    held = below[np.searchsorted(starts, starts + bins)] - below[:-1]
    return float(starts[held.argmax()] * dz)


def window_start(sides: Sequence[Cells], rule: WindowRule) -> float:
    """Start where `read_tensors` would if that fits, so that only strays move a window."""
    filled = [cells.digests for cells in sides if len(cells.digests)]
    if rule.z0 is not None or not filled:
        return rule.z0 or 0.0
    lows, highs = zip(*(digests.bounds(rule.bottom, rule.top) for digests in filled), strict=True)
    try:
        return rule.place(min(lows), max(highs))[0]
    except ValueError:
        return _fullest_start(filled, rule.n_bins, rule.resolution)


class PatchReader:
    """Reads patches of ``4**depth`` pixels from the nodes at ``shards``, which ascend.

    Any thread may use it. Its caches belong to a process: a pickled or forked copy starts empty.
    """

    def __init__(
        self,
        measuring: Measuring,
        shards: Indices,
        depth: int,
        options: TensorOptions,
        cache_bytes: int,
    ) -> None:
        self._arguments = measuring, shards, depth, options, cache_bytes
        self._measuring, self._scan = measuring, (scan := measuring.scan())
        self._shards, self._node_depth = shards, scan.order - scan.node_order
        self._depth, self._finer = depth, scan.order - measuring.order
        self.options, self._cache_bytes = options, cache_bytes
        self._start_caches()

    def __reduce__(self) -> tuple[Any, ...]:
        return PatchReader, self._arguments

    def _start_caches(self) -> None:
        nodes = self._shards.size * (9 if self._scan.needs.halo else 1)  # with their neighbours
        self._shelf, self._process = self._scan.shelf(self._cache_bytes, nodes), os.getpid()

    def _gathered(self, patch: int) -> tuple[Batch, NDArray[np.bool_], np.dtype[Any]]:
        """Return a patch's cells from each node that has a part in it, and which were observed."""
        scan, depth = self._scan, self._depth + self._finer
        first, share = patch << 2 * depth, min(depth, self._node_depth)
        ends = first >> 2 * self._node_depth, first + 4**depth - 1 >> 2 * self._node_depth
        low, high = self._shards.searchsorted([ends[0], ends[1] + 1])
        contents, observed, size = Contents(), np.zeros(4**depth, bool), 4**share
        for node in self._shards[low:high].tolist():
            if (visit := self._shelf.visit(node)) is None:
                name = f"{scan.node_name(node)} of {scan.catalog.store.name}"
                raise ObjectChangedError(f"the leaf {name} is no longer committed")
            start = max(first, visit.first)
            contents.add(self._shelf.read(np.array([[start, start + size]]), visit))
            observed[start - first :][:size] = visit.occupancy.observed(start, start + size)
        assert visit is not None
        around = None
        if scan.needs.halo:
            around = self._shelf.read(scan.reach(np.array([[first, first + 4**depth]])), visit)
        return scan.batch(visit, contents, around), observed, self.options.dtype_for(visit)

    def cells(self, patch: int) -> Cells:
        """Read the patch with this NESTED index."""
        if self._process != os.getpid():  # another thread may have held a lock at the fork
            self._start_caches()
        batch, observed, dtype = self._gathered(patch)
        if self._finer:
            seen, observed = observed.nonzero()[0], np.zeros(4**self._depth, bool)
            observed[seen >> 2 * self._finer] = True
        return Cells(batch, observed, dtype, *above(self._measuring.ground, batch))

    def _places(
        self, cells: Indices, mask: NDArray[np.uint8], observed: NDArray[np.bool_]
    ) -> tuple[Indices, Indices]:
        """Return the flat place of each pixel that has any of ``cells``, and its first cell.

        ``mask`` is filled as a block's is.
        """
        pixels, starts = cells, np.arange(cells.size)
        if self._finer:
            starts = boundaries(cells >> 2 * self._finer)[:-1]
            pixels = cells[starts] >> 2 * self._finer
        places = np.empty(pixels.size, np.int64)
        mark_block(np.packbits(observed), 0, self._depth, pixels, mask, places)
        return places, starts

    def _rasterize(
        self, cells: Cells, places: Indices, starts: Indices, z0: float
    ) -> tuple[NDArray[Any], float]:
        """Return the bins of each pixel, and the weight outside them."""
        digests, rule, side = cells.digests, self.options.rule, 2**self._depth
        weight, unclean = recycling.array((side, side, rule.n_bins), cells.dtype)
        binning = binning_for(self.options.binning, cells.batch.weights)
        rows, axis = weight.reshape(-1, rule.n_bins), (z0, rule.resolution, binning)
        try:
            if not self._finer:
                clipped = digests.rasterize(rows, places, *axis, unclean)
            else:
                unclean.fill(0)
                each = np.zeros((len(digests), rule.n_bins))
                clipped = digests.rasterize(each, np.arange(len(digests)), *axis)
                sums = np.add.reduceat(each, starts) if starts.size else each
                if cells.dtype.kind == "u" and sums.max(initial=0) > np.iinfo(cells.dtype).max:
                    fault = f"a bin's weight is too large for dtype {cells.dtype}"
                    raise BadDigestError(int(digests.cells[starts[sums.max(1).argmax()]]), fault)
                rows[places] = np.rint(sums) if cells.dtype.kind == "u" else sums
        except BadDigestError as error:
            cell = morton.to_decimal(morton.from_nested(error.cell, self._scan.order))
            name = f"{cells.batch.source}, {self._scan.name}"
            raise ValueError(f"{name}, cell {cell}: {error.fault}") from None
        return weight, float(np.add.reduce(clipped))

    def _maps(self, canvas: Canvas, landing: Landing, reading: Measured) -> Values:
        """Return float32 (side, side), or (length, side, side), from what cells hold."""
        canvas.put(landing, reading)
        return {name: array.astype(np.float32) for name, array in canvas.finished().items()}

    def patch(self, cells: Cells, z0: float, *, z_first: bool) -> Patch:
        """Return what a dataset gives of these cells, as fresh arrays."""
        batch, targets = cells.batch, self._measuring.targets
        mask = np.empty((2**self._depth,) * 2, np.uint8)
        places, starts = binned = self._places(batch.cells, mask, cells.observed)
        if len(cells.digests) < len(batch):
            binned = self._places(cells.digests.cells, np.empty_like(mask), cells.observed)
        weight, clipped = self._rasterize(cells, *binned, z0)
        weight = np.ascontiguousarray(weight.transpose(2, 0, 1)) if z_first else weight
        patch: Patch = {"weight": weight, "mask": mask, "clipped_weight": clipped}
        landing: Landing = Unshared(places)
        if self._finer:
            landing = Shared.singly(places.repeat(np.diff(starts, append=len(batch))))
        if cells.ground is not None:
            canvas = Canvas({"ground": Variable({})}, mask.shape, Summary())
            patch |= self._maps(canvas, landing, Measured({"ground": cells.ground}))
            patch["clipped_weight"] += float(batch.digests.totals[np.isnan(cells.ground)].sum())
        if targets is not None:
            measure, reading = targets.measure, Measured({})
            if len(batch):
                reading = (
                    Measured(*measure.sample(batch))
                    if self._finer
                    else Measured(measure.compute(batch))
                )
            canvas = Canvas(measure.variables(batch.weights), mask.shape, Summary(), measure)
            maps = self._maps(canvas, landing, reading)
            patch["targets"] = {
                name: np.moveaxis(own, 0, -1).copy() if own.ndim == 3 and not z_first else own
                for name, own in maps.items()
            }
        if self._scan.catalog.period is not None:
            patch[DOUBT] = float(batch.doubt.weights.sum()) if batch.doubt else 0.0
        return patch
