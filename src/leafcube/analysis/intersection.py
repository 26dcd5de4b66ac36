"""Which cells two hives both observed, from their coverage alone."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.latitude import check_latitude
from leafcube.readers.hive.levels import Holding, find_holdings
from leafcube.readers.hive.occupancy import Occupancy, read_occupancy

DEGRADES = ("conservative", "skip", "raise")
MOST_WORDS = 2**28


def common_order(first: Catalog, second: Catalog) -> int:
    """Return the order at which two hives' cells can be compared, or say why there is none."""
    if first.first_leaf and second.first_leaf and first.latitude != second.latitude:
        raise ValueError(
            f"{first.store.name} has the latitude convention {first.latitude} and "
            f"{second.store.name} has {second.latitude}, so the same cell lies up to 14 km apart "
            "in them. If one is mislabelled, open it with latitude="
        )
    order = min(first.order, second.order)
    for catalog in (first, second):
        if catalog.manifest.shard_order > order and first.given_order is second.given_order is None:
            raise ValueError(
                f"the leaves of {catalog.store.name}, of order {catalog.manifest.shard_order}, "
                f"are finer than the other hive's cells, of order {order}"
            )
    return order


def _observed(catalog: Catalog, holding: Holding, order: int) -> Occupancy:
    assert holding.word is not None
    if not catalog.given_latitude:
        check_latitude(holding.commit, catalog.manifest.cell_order, catalog.latitude)
    found = read_occupancy(holding.commit, holding.word, order)
    return replace(found, exact=found.exact and not holding.needs_sifting)


def _side(
    catalog: Catalog, selection: Selection, shards: Indices, degrade: str
) -> tuple[Ranges, list[str]]:
    """Return the selected cells that one hive observed, and its leaves that cannot tell."""
    order, shard_order = selection.cell_order, catalog.manifest.shard_order
    leaves = catalog.leaf_level

    def read(shard: int) -> tuple[list[Ranges], list[str], list[str]]:
        holdings, found, vague = find_holdings(catalog, leaves, shard, shard_order, ()), [], []
        for holding in holdings.found:
            observed, name = _observed(catalog, holding, order), holding.commit.root.name
            if not observed.exact and degrade == "raise":
                raise ValueError(
                    f"{name} does not record exactly which cells it observed; "
                    "pass degrade='conservative' or 'skip'"
                )
            vague += [] if observed.exact else [name]
            found += [observed.ranges()] if observed.exact or degrade == "conservative" else []
        if order >= shard_order and (wanted := selection.ranges(shard, shard_order)) is not None:
            found = [ranges.intersection(cells, wanted) for cells in found]
        return found, vague, holdings.absences

    results = catalog.store.overlap(read, shards.tolist())
    for absence in (absence for *_, absences in results for absence in absences):
        warn(absence)
    cells = np.concatenate([ranges.NOTHING, *(part for found, *_ in results for part in found)])
    return ranges.merged(*cells.T), [name for _, names, _ in results for name in names]


def common_selection(first: Catalog, second: Catalog, area: tuple[Any, Any, Any]) -> Selection:
    """Return the cells of a caller's area that lie within what both hives are narrowed to."""
    own = first.select(*area, order=common_order(first, second))
    return replace(own, areas=own.areas + second.areas)


def intersection(
    first: Catalog, second: Catalog, area: tuple[Any, Any, Any], *, degrade: str, compact: bool
) -> NDArray[np.uint64]:
    """Do the work of `Hive.intersection`."""
    _checks.choice("degrade", degrade, DEGRADES)
    selection = common_selection(first, second, area)
    order, finest = selection.cell_order, max(c.manifest.cell_order for c in (first, second))
    shards = [catalog.shards(selection) for catalog in (first, second)]
    spans = []
    for catalog, own in zip((first, second), shards, strict=True):
        finer = max(catalog.manifest.shard_order - order, 0)
        shift = 2 * (finest - catalog.manifest.shard_order + finer)
        spans.append((own >> 2 * finer << shift, (own >> 2 * finer) + 1 << shift))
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
