"""Which cells two hives both observed, from their coverage alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.formats.hive.stamp import decode_bitmap
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog, check_latitude
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.sweep import Source

DEGRADES = ("conservative", "skip", "raise")
MOST_WORDS = 2**28
_NOTHING = np.empty((0, 2), np.int64)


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


def _observed(catalog: Catalog, source: Source, order: int) -> tuple[Ranges, bool]:
    """Return the cells that a leaf may have observed, and whether it surely did."""
    commit = Commit(source.store)
    if commit.stamp is None or commit.stamp.role:
        return _NOTHING, True
    if not catalog.given_latitude:
        check_latitude(commit, catalog.manifest.cell_order, catalog.latitude)
    shard, shard_order = morton.to_nested(np.asarray(source.word, np.uint64))
    whole = ranges.at_order(np.array([[shard, shard + 1]]), shard_order, order)
    coverage = commit.coverage
    if order == shard_order or (coverage and coverage.encoding == "full"):
        return whole, True
    if coverage and coverage.sidecar and shard_order < (own := coverage.cell_order or 0) <= 29:
        data, count = commit.store.read(coverage.sidecar), 4 ** (own - shard_order)
        commit.confirm()
        if data is not None:
            bits = ranges.set_bits(
                decode_bitmap(data, count, commit.store.object(coverage.sidecar).name)
            )
            cells = ranges.intersection(bits, np.array([[0, count]])) + shard * count
            return ranges.at_order(cells, own, order), own >= order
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
        return ranges.compacted(cells, order)
    if ranges.size(cells) > MOST_WORDS:
        raise ValueError(
            f"the hives share {ranges.size(cells):,} cells, more than the limit of "
            f"{MOST_WORDS:,}; select a smaller area, or pass compact=True"
        )
    words: NDArray[np.uint64] = morton.from_nested(ranges.expanded(cells), order)
    return words
