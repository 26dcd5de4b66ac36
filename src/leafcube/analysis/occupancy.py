"""Which cells two hives both observed, from their coverage alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube._warnings import warn
from leafcube.formats.hive import ranges
from leafcube.formats.hive.ranges import Indices, Ranges
from leafcube.formats.hive.stamp import decode_bitmap
from leafcube.readers.commit import Commit
from leafcube.readers.hive import Catalog, check_latitude
from leafcube.readers.selection import Selection
from leafcube.readers.sweep import Source

DEGRADES = ("conservative", "skip", "raise")
MOST_WORDS = 2**28
_NOTHING = np.empty((0, 2), np.int64)


def set_bits(bitmap: NDArray[np.uint8]) -> Ranges:
    """Return the runs of set bits in a bitmap, the most significant bit of each byte first."""
    flips = np.asarray(bitmap ^ bitmap >> 1, np.uint8)
    flips[1:] ^= bitmap[:-1] << 7
    busy = np.flatnonzero(flips)
    bits = np.flatnonzero(np.unpackbits(flips[busy]).view(bool))
    edges = busy[bits >> 3] * 8 + (bits & 7)
    return np.append(edges, np.full(edges.size % 2, 8 * bitmap.size)).reshape(-1, 2)


def common_order(first: Catalog, second: Catalog) -> int:
    """Return the order at which two hives' cells can be compared, or say why there is none."""
    if first.first_leaf and second.first_leaf and first.latitude != second.latitude:
        raise ValueError(
            f"{first.store.name} has the latitude convention {first.latitude} and "
            f"{second.store.name} has {second.latitude}, so the same cell lies up to 14 km apart "
            "in them. If one is mislabelled, open it with latitude="
        )
    order = min(first.manifest.cell_order, second.manifest.cell_order)
    for catalog in (first, second):
        if catalog.manifest.shard_order > order:
            raise ValueError(
                f"the leaves of {catalog.store.name}, of order {catalog.manifest.shard_order}, "
                f"are finer than the other hive's cells, of order {order}"
            )
    return order


def _at_order(cells: Ranges, own: int, order: int) -> Ranges:
    return ranges.coarsened(cells, own - order) if own >= order else cells << 2 * (order - own)


def _observed(catalog: Catalog, source: Source, order: int) -> tuple[Ranges, bool]:
    """Return the cells that a leaf may have observed, and whether it surely did."""
    commit = Commit(source.store)
    if commit.stamp is None or commit.stamp.role:
        return _NOTHING, True
    if not catalog.given_latitude:
        check_latitude(commit, catalog.manifest.cell_order, catalog.latitude)
    shard, shard_order = morton.to_nested(np.asarray(source.word, np.uint64))
    whole = _at_order(np.array([[shard, shard + 1]]), shard_order, order)
    coverage = commit.coverage
    if order == shard_order or (coverage and coverage.encoding == "full"):
        return whole, True
    if coverage and coverage.sidecar and shard_order < (own := coverage.cell_order or 0) <= 29:
        data, count = commit.store.read(coverage.sidecar), 4 ** (own - shard_order)
        commit.confirm()
        if data is not None:
            bits = set_bits(decode_bitmap(data, count, commit.store.object(coverage.sidecar).name))
            cells = ranges.intersection(bits, np.array([[0, count]])) + shard * count
            return _at_order(cells, own, order), own >= order
    if not coverage or not coverage.box:
        return whole, False
    indices, orders = morton.to_nested(morton.ancestor(morton.from_decimal(coverage.box), order))
    cells, shifts = indices.astype(np.int64), 2 * (order - orders)
    return ranges.intersection(ranges.merged(cells << shifts, cells + 1 << shifts), whole), False


def _side(
    catalog: Catalog, selection: Selection, shards: Indices, degrade: str
) -> tuple[Ranges, list[str]]:
    """Return the selected cells that one hive observed, and its leaves that cannot tell."""

    def read(source: Source) -> tuple[Ranges, list[str]]:
        cells, exact = _observed(catalog, source, selection.cell_order)
        if not exact and degrade == "raise":
            raise ValueError(
                f"{source.store.name} does not record exactly which cells it observed; "
                "pass degrade='conservative' or 'skip'"
            )
        if source.ranges is not None:
            cells = ranges.intersection(cells, source.ranges)
        kept = exact or degrade == "conservative"
        return cells if kept else _NOTHING, [] if exact else [source.store.name]

    found = catalog.store.overlap(read, catalog.sources(selection, shards))
    cells = np.concatenate([_NOTHING, *(cells for cells, _ in found)])
    return cells, [name for _, names in found for name in names]


def _compacted(cells: Ranges, order: int) -> NDArray[np.uint64]:
    """Return the fewest words that cover exactly ``cells``."""
    cells, words = ranges.merged(*cells.T), []
    for level in range(order, 0, -1):
        starts, stops = cells.T
        inner_starts = np.minimum(starts + 3 & ~3, stops)
        inner_stops = np.maximum(stops & ~3, inner_starts)
        ends = np.stack([starts, inner_starts, inner_stops, stops], axis=1).reshape(-1, 2)
        words.append(morton.from_nested(ranges.expanded(ends), level))
        cells = np.stack([inner_starts, inner_stops], axis=1)[inner_starts < inner_stops] >> 2
    return np.sort(np.concatenate([*words, morton.from_nested(ranges.expanded(cells), 0)]))


def intersection(
    first: Catalog, second: Catalog, area: tuple[Any, Any, Any], *, degrade: str, compact: bool
) -> NDArray[np.uint64]:
    """Do the work of `Hive.intersection`."""
    _checks.choice("degrade", degrade, DEGRADES)
    order = common_order(first, second)
    selection = first.select(*area, order=order)
    shards = [catalog.shards(selection) for catalog in (first, second)]
    shifts = [2 * (order - catalog.manifest.shard_order) for catalog in (first, second)]
    spans = [(own << shift, own + 1 << shift) for own, shift in zip(shards, shifts, strict=True)]
    shared = ranges.intersection(*(ranges.merged(*span) for span in spans))
    (one, vague), (other, more) = (
        _side(catalog, selection, own[ranges.overlaps(shared, *span)], degrade)
        for catalog, own, span in zip((first, second), shards, spans, strict=True)
    )
    if (vague := vague + more) and degrade == "conservative":
        warn(
            f"{len(vague)} of the leaves, such as {vague[0]}, do not record exactly which cells "
            "they observed, so the intersection may hold too many; see degrade="
        )
    cells = ranges.intersection(one, other)
    for catalog, own in zip((first, second), shards, strict=True):
        if not own.size:
            catalog.warn_empty()
    if compact:
        return _compacted(cells, order)
    if ranges.size(cells) > MOST_WORDS:
        raise ValueError(
            f"the hives share {ranges.size(cells):,} cells, more than the limit of "
            f"{MOST_WORDS:,}; select a smaller area, or pass compact=True"
        )
    words: NDArray[np.uint64] = morton.from_nested(ranges.expanded(cells), order)
    return words
