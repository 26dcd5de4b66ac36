"""Which patches a dataset has: those that each of its sensors observed, in its area and split."""

import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.visit import Visit, fetch
from leafcube.readers.tensors.options import TensorOptions
from leafcube.tdigest.folding import boundaries

SPLITS = ("train", "validation", "test")
_SPLIT_DEPTH = 3
"""By default a leaf is cut into 4**3 areas, so that even one leaf gives three splits."""
_NONE: Indices = np.empty(0, np.int64)


class Census(NamedTuple):
    """The ascending patches in which every sensor observed something."""

    patches: Indices
    shared: Indices
    """How many of a patch's pixels all of them observed."""
    nodes: list[Indices]
    """For each sensor, the committed nodes that those lie in."""


def _distinct(ascending: Indices) -> Indices:
    return ascending[boundaries(ascending)[:-1]]


class _Sensor:
    """Finds the pixels that one field observed, from coverage where that is exact."""

    def __init__(self, scan: Scan, order: int, depth: int, options: TensorOptions) -> None:
        self.scan, self._finer, self._options = scan, scan.order - order, options
        self._patch_cells = 4 ** (depth + self._finer)
        self.committed: list[int] = []
        self.lacking = 0

    def _observed(self, visit: Visit) -> tuple[int, Indices, bool]:
        scan, exact = self.scan, visit.occupancy.exact
        self._options.dtype_for(visit)
        size = max(min(self._patch_cells, visit.length), 4**visit.chunk_depth)
        pieces = visit.plan(visit.everything, size)
        if exact:
            starts = np.array([piece.start for piece in pieces], np.int64)
            runs = ranges.merged(starts, starts + size).tolist()
            found = [a + np.flatnonzero(visit.occupancy.observed(a, b)) for a, b in runs]
        else:
            found = [scan.digests(scan.decoder.contents(fetch([p])[0])).cells for p in pieces]
        cells = np.concatenate([_NONE, *found])
        # A column or an overview never has a coverage, and no coverage says when.
        expected = exact or not pieces or scan.is_pooled or scan.catalog.period is not None
        return visit.node, _distinct(cells >> 2 * self._finer) if self._finer else cells, expected

    def regions(self, nodes: Indices, order: int) -> Iterator[tuple[int, Indices]]:
        """Yield each cell of ``order`` above some committed ``nodes``, with its observed pixels."""
        shift = 2 * (self.scan.node_order - order)
        found = self.scan.planned(self._observed, nodes)
        for region, group in itertools.groupby(found, lambda own: own[0] >> shift):
            committed, pixels, expected = zip(*group, strict=True)
            self.committed += committed
            self.lacking += expected.count(False)
            yield region, np.concatenate(pixels) if shift == 0 else _distinct(np.hstack(pixels))


def _in_step(streams: Sequence[Iterator[tuple[int, Indices]]]) -> Iterator[list[Indices]]:
    """Yield the values of each key that all of some ascending streams have."""
    heads = [next(stream, None) for stream in streams]
    while len(present := [head for head in heads if head]) == len(streams):
        least = min(key for key, _ in present)
        if all(key == least for key, _ in present):
            yield [value for _, value in present]
        heads = [
            next(stream, None) if head[0] == least else head
            for head, stream in zip(present, streams, strict=True)
        ]


def take_census(
    scans: Sequence[Scan], selection: Selection, depth: int, options: TensorOptions
) -> Census:
    """Survey the nodes around ``selection``, whose cells are patches of ``4**depth`` pixels."""
    sensors = [_Sensor(scan, selection.cell_order + depth, depth, options) for scan in scans]
    order = min(selection.cell_order, *(scan.node_order for scan in scans))
    nodes = [_nodes(scan, selection) for scan in scans]
    above = [own >> 2 * (scan.node_order - order) for scan, own in zip(scans, nodes, strict=True)]
    wanted = functools.reduce(np.intersect1d, above)
    streams = [
        sensor.regions(own[np.isin(regions, wanted)], order)
        for sensor, own, regions in zip(sensors, nodes, above, strict=True)
    ]
    common = functools.partial(functools.reduce, lambda a, b: np.intersect1d(a, b, True))
    patches, shared = [_NONE], [_NONE]
    for pixels in _in_step(streams):
        patches.append(common([_distinct(own >> 2 * depth) for own in pixels]))
        edges = np.stack([patches[-1], patches[-1] + 1]) << 2 * depth
        first, stop = common(pixels).searchsorted(edges)
        shared.append(stop - first)
    for sensor in sensors:
        if sensor.lacking:
            warn(
                f"{sensor.lacking} of {len(sensor.committed)} leaves have no exact coverage, so "
                "their digests were read to find their patches"
            )
    found = np.concatenate(patches)
    selected = selection.touches(found, selection.cell_order)
    committed = [np.array(sensor.committed, np.int64) for sensor in sensors]
    return Census(found[selected], np.concatenate(shared)[selected], committed)


def _nodes(scan: Scan, selection: Selection) -> Indices:
    """Return the nodes that have a part in a selected patch."""
    catalog, levels = scan.catalog, scan.node_order - selection.cell_order
    if catalog.manifest.shard_order <= selection.cell_order:
        return catalog.nodes(selection, scan.node_order)
    nodes = scan.nodes()
    if levels <= 0:
        return nodes[selection.touches(nodes, scan.node_order)]
    return nodes[selection.touches(nodes >> 2 * levels, selection.cell_order)]


def _draws(areas: Indices, seed: int) -> NDArray[np.float64]:
    """Return a number in [0, 1) that depends on nothing but the area and the seed."""
    key = hashlib.sha256(str(seed).encode()).digest()
    mixed = areas.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.frombuffer(key, "<u8", 1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((mixed >> np.uint64(11)) / 2**53)


@dataclass(frozen=True, slots=True)
class Choice:
    """The arguments that choose among the patches of an area, checked."""

    min_fill: float
    split: str | None
    edges: NDArray[np.float64]
    """The draws at which one split ends and the next begins."""
    seed: int
    split_order: int | None

    @classmethod
    def checked(
        cls,
        min_fill: float,
        split: str | None,
        fractions: Sequence[float],
        seed: int,
        split_order: int | None,
    ) -> Self:
        if not 0 <= (min_fill := _checks.finite("min_fill", min_fill)) <= 1:
            raise ValueError(f"min_fill is a share of a patch's cells in 0..1, got {min_fill:g}")
        if split is not None:
            _checks.choice("split", split, SPLITS)
        if np.shape(fractions) != (3,):
            raise ValueError(f"fractions must be (train, validation, test), got {fractions!r}")
        shares = np.array([_checks.finite("fractions", share) for share in fractions])
        if shares.min() < 0 or abs(shares.sum() - 1) > 1e-6:
            raise ValueError(f"fractions must be at least 0 and add up to 1, got {fractions!r}")
        running = shares.cumsum()
        edges = running[:2] / running[2]
        return cls(min_fill, split, edges, _checks.integer("seed", seed), split_order)

    def area_order(self, patch_order: int, shard_order: int) -> int:
        """Return the order of the areas that are drawn."""
        if self.split_order is None:
            return min(patch_order, shard_order + _SPLIT_DEPTH)
        return _checks.integer("split_order", self.split_order, 0, patch_order)

    def among(self, census: Census, depth: int, order: int, area_order: int) -> Indices:
        """Return the chosen ones of some patches of ``order``, warning if there are none."""
        patches: Indices = census.patches[census.shared >= self.min_fill * 4**depth]
        if not patches.size:
            fullest = census.shared.max() / 4**depth
            warn(f"no patch reaches min_fill={self.min_fill:g}; the fullest has {fullest:.3g}")
        elif self.split is not None:
            draws = _draws(patches >> 2 * (order - area_order), self.seed)
            patches = patches[self.edges.searchsorted(draws, "right") == SPLITS.index(self.split)]
            if not patches.size:
                warn(
                    f"the {self.split} split drew none of the {np.unique(draws).size} areas of "
                    f"order {area_order}; try a finer split_order, other fractions or another seed"
                )
        return patches
