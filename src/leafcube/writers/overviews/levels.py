"""The routes by which a column or an overview is folded, and what its attributes then say."""

from collections.abc import Sequence
from typing import NamedTuple

from leafcube import pool
from leafcube.formats.hive import derived
from leafcube.formats.hive.checksums import CRC_KEY, OWN_KEY, crc32c
from leafcube.formats.hive.hashes import combined_hash
from leafcube.formats.hive.leaf_documents import now
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.formats.hive.pyramid import COMPOSITION, DIGEST, EXACT
from leafcube.formats.hive.stamp import STAMP_KEY
from leafcube.formats.zarr.nodes import DOCUMENT, Document
from leafcube.readers.hive.visit import Piece
from leafcube.writers.overviews import slabs
from leafcube.writers.overviews.encoding import Encoded, Traits, encode
from leafcube.writers.overviews.places import Place, SlabReader, shared_traits
from leafcube.writers.overviews.recipe import Recipe
from leafcube.writers.overviews.slabs import Slab

_PIECES_AHEAD = 4


class Made(NamedTuple):
    """A column or an overview that is ready to be stored."""

    objects: dict[str, bytes]
    attributes: Document


def _stored_fields(recipe: Recipe, role: str) -> Document:
    more = {
        DIGEST: ("delta", "overview_delta", "dtype", "inner_shape"),
        COMPOSITION: ("dtype", "of"),
    }
    fields = {}
    for name, fold in recipe.folds.items():
        record = {**fold.record, "overview_delta": fold.delta}
        keys = "class", "method", "nan_policy", *more.get(str(fold.method), ()) * (role == "column")
        fields[name] = {key: record[key] for key in keys if key in record}
    return fields


def _column_orders(recipe: Recipe) -> range:
    return range(recipe.orders[0], recipe.manifest.shard_order - 1, -1)


def overview_order(recipe: Recipe, node: str) -> int:
    return recipe.order_of(node) + recipe.orders[-1] - recipe.manifest.shard_order


def follows(recipe: Recipe, place: Place) -> bool:
    """Whether a stamped column or overview has the groups and fields that are declared."""
    made = derived.derivation(place.attributes or {})
    if recipe.order_of(place.node) < recipe.manifest.shard_order:
        same_order = made.get("cell_order") == overview_order(recipe, place.node)
        return same_order and made.get("fields") == _stored_fields(recipe, "overview")
    same_orders = set(made.get("groups", ())) == set(map(str, _column_orders(recipe)))
    return same_orders and made.get("fields") == _stored_fields(recipe, "column")


def _stamp(encoded: Encoded, window: str | None, sources: Sequence[Place]) -> Document:
    stamps = [source.stamp for source in sources]
    documents = {key: data for key, data in encoded.objects.items() if key.endswith(DOCUMENT)}
    # A clock that is behind another writer's must not make this look older than its sources.
    written = max([now(), *(stamp.get("written_at") for stamp in stamps)], key=derived.moment)
    stamp: Document = {
        "spec": "morton-hive/1" if window is None else "morton-hive/2",
        "complete": True,
        "cells_with_data": encoded.cells_with_data,
        "granule_count": sum(stamp.get("granule_count") or 0 for stamp in stamps),
        "written_at": written,
        "content_hashes": {
            "arrays": encoded.hashes,
            "combined": combined_hash(encoded.hashes.values()),
        },
        OWN_KEY: {
            derived.SOURCE_KEY: derived.fingerprint([s.attributes or {} for s in sources]),
            CRC_KEY: {key: crc32c(data) for key, data in documents.items()},
        },
    }
    if window is not None:
        stamp["window"] = window
    if all(stamp.get("time_range") for stamp in stamps):
        ends = [end for stamp in stamps for end in stamp["time_range"]]
        stamp["time_range"] = [min(ends, key=derived.moment), max(ends, key=derived.moment)]
    return stamp


def column(recipe: Recipe, leaf: Place, threads: int) -> Made:
    """Fold a leaf, a piece at a time, into every order of its column."""
    shard, cell, folds = recipe.manifest.shard_order, recipe.manifest.cell_order, recipe.folds
    orders, source = _column_orders(recipe), SlabReader(leaf, cell, folds)
    direct = [order for order in orders if order >= shard + 2] or list(orders)
    exact = {name: fold for name, fold in folds.items() if fold.method in EXACT}
    others = {name: fold for name, fold in folds.items() if name not in exact}

    def fold_piece(part: list[Piece]) -> tuple[Slab, list[Slab]]:
        slab = source.read(part)
        return Slab({}, slab.dense), slabs.folded(slab, others, [cell - r for r in direct])

    parts = source.parts(4 ** (cell - direct[-1]))
    if leaf.store.waits:
        pieces = list(pool.ordered(fold_piece, parts, waits=True, ahead=_PIECES_AHEAD))
    else:
        pieces = pool.each(fold_piece, parts, threads=threads)
    by_order = zip(*(folded for _, folded in pieces), strict=True)
    levels = [slabs.joined(found, others) for found in by_order]
    levels += slabs.folded(levels[-1], others, [direct[-1] - r for r in orders[len(direct) :]])
    dense = slabs.joined([values for values, _ in pieces], exact)
    for level, own in zip(
        levels, slabs.folded(dense, exact, [cell - r for r in orders]), strict=True
    ):
        level.dense.update(own.dense)
    groups = dict(zip(orders, levels, strict=True))
    encoded = encode(leaf.node, groups, folds, source.traits, role="column", threads=threads)
    stamp = _stamp(encoded, leaf.window, [leaf])
    made = {
        "spec": "zagg-column/1",
        "node": leaf.node,
        "order": shard,
        "source_cell_order": cell,
        "window": leaf.window or ALL_TIME,
        "fields": _stored_fields(recipe, "column"),
        "groups": {
            str(order): {
                "regime": "leaf-column",
                "merges_from_raw": 1 if order in direct else 2,
                "n_cells": 4 ** (order - shard),
            }
            for order in orders
        },
        "cells_with_data_order": orders[0],
        "generated_at": stamp["written_at"],
    }
    return Made(encoded.objects, {"role": "column", "zagg_column": made, STAMP_KEY: stamp})


def _merges(place: Place, order: int) -> int:
    made = derived.derivation(place.attributes or {})
    return int(made.get("groups", {}).get(str(order), made).get("merges_from_raw", 1))


def _counters(folded: int) -> Document:
    """A source that is missing is built first, and one that cannot be read is an error."""
    return {"folded": folded, "missing": 0, "unreadable": 0}


def overview(
    recipe: Recipe,
    place: Place,
    sources: Sequence[Place],
    columns: Sequence[Place],
    run_id: str,
    threads: int,
) -> Made:
    """Put ``columns`` side by side if there are any, or else merge the ``sources``."""
    order, folds, parts = overview_order(recipe, place.node), recipe.folds, columns or sources
    depth = 0 if columns or place.window == ALL_TIME else 1

    def read(part: Place) -> tuple[Slab, Traits]:
        source = SlabReader(part, order + depth, folds)
        return source.whole(), source.traits

    found, traits = zip(*recipe.store.overlap(read, parts), strict=True)
    if columns:
        slab = slabs.joined(found, folds)
    else:
        together = slabs.joined([slabs.weighed(slab, folds) for slab in found], folds)
        (slab,) = slabs.folded(together, folds, [depth])
    shared = shared_traits(parts, traits)
    encoded = encode(place.node, {order: slab}, folds, shared, role="overview", threads=threads)
    stamp: Document = _stamp(encoded, place.window, sources) | {"run_id": run_id}
    below = [source.attributes or {} for source in sources]
    if (leaves := derived.of_leaves(below)) is not None:
        stamp[OWN_KEY][derived.LEAVES_KEY] = leaves
    made = {
        "spec": "zagg-overview/2",
        "node": place.node,
        "order": recipe.order_of(place.node),
        "cell_order": order,
        "source_shard_order": recipe.manifest.shard_order,
        "source_cell_order": recipe.manifest.cell_order,
        "window": place.window or ALL_TIME,
        "fields": _stored_fields(recipe, "overview"),
        "regime": "stage-gather" if columns else "stage-merge",
        "merges_from_raw": max(_merges(part, order + depth) for part in parts) + (not columns),
        "source_children": _counters(len(sources)),
        "generation": derived.generation(below),
        "run_id": run_id,
        "generated_at": stamp["written_at"],
    }
    if place.window == ALL_TIME:
        children = [derived.derivation(own).get("source_children", {}) for own in below]
        made["source_children"] = _counters(sum(own.get("folded", 0) for own in children))
        made["source_windows"] = _counters(len(sources))
    return Made(encoded.objects, {"role": "overview", "zagg_overview": made, STAMP_KEY: stamp})
