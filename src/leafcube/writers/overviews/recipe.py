"""What a hive's pyramid is to hold: reading its declaration, and making one."""

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leafcube.errors import ConflictError, FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import composition
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.manifest import MANIFEST, Manifest, parse_manifest
from leafcube.formats.hive.pyramid import (
    COMPOSITION,
    DIGEST,
    Fold,
    Pyramid,
    column_name,
    overview_name,
    parse_pyramid,
)
from leafcube.formats.zarr.nodes import Document, dumped
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.schema import Field, fields_of_leaf
from leafcube.store import Store
from leafcube.writers import racing

MAX_DEPTH = 12
"""A level has at most 4**12 cells in one node, since each of its arrays is held whole."""

_DELTAS = {"counts": 128, "flux": 512}
_LEAF_DELTA = 4096
_ENDINGS = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}


def ladder(orders: Sequence[int], shard_order: int) -> dict[int, int]:
    """Return the levels of a ``zagg-pyramid/2`` whose columns have the descending ``orders``."""
    above = {node + orders[-1] - shard_order: node for node in reversed(range(shard_order))}
    return dict.fromkeys(orders, shard_order) | above


def check_orders(orders: Sequence[int], manifest: Manifest) -> None:
    """Raise ``ValueError`` unless a hive's columns can have these descending cell orders."""
    shard, cell = manifest.shard_order, manifest.cell_order
    if cell - shard < 2:
        raise ValueError(f"no order lies between this hive's shards ({shard}) and cells ({cell})")
    finest, base = min(cell - 1, shard + MAX_DEPTH), 2 * shard + 1
    if not orders or list(orders) != list(range(orders[0], orders[-1] - 1, -1)):
        raise ValueError(f"orders must be one or more consecutive orders, got {list(orders)}")
    if orders[0] > finest or orders[-1] <= shard:
        raise ValueError(f"orders must lie in {shard + 1}..{finest}, got {list(orders)}")
    if orders[-1] > base:
        raise ValueError(f"the coarsest of orders must be at most {base}, got {orders[-1]}")


@dataclass(frozen=True)
class Recipe:
    """A hive's manifest, as it was when it was read."""

    store: Store
    manifest: Manifest
    document: Document
    pyramid: Pyramid | None

    @classmethod
    def parse(cls, store: Store, data: bytes | None) -> Self:
        name = store.object(MANIFEST).name
        if data is None:
            raise FileNotFoundError(f"{store.name} is no hive: it has no {MANIFEST}")
        manifest, document = parse_manifest(data, name), parse_json(data, name)
        return cls(store, manifest, document, parse_pyramid(document, name))

    @classmethod
    def read(cls, store: Store) -> Self:
        return cls.parse(store, store.read(MANIFEST))

    @functools.cached_property
    def orders(self) -> list[int]:
        """The declared cell orders of a column, finest first."""
        levels = self.pyramid.levels if self.pyramid else {}
        return [order for order, node in levels.items() if node == self.manifest.shard_order]

    @functools.cached_property
    def folds(self) -> dict[str, Fold]:
        """The fields that the levels hold."""
        fields = self.pyramid.fields if self.pyramid else {}
        return {name: fold for name, fold in fields.items() if fold.method}

    @property
    def closes(self) -> bool:
        """Whether each node has an overview of all windows together."""
        return bool(self.pyramid and self.pyramid.all_time and self.manifest.schedule)

    def obstacle(self) -> str | None:
        """Say why the pyramid cannot be built as it is declared, if it cannot."""
        if self.pyramid is None or self.pyramid.revision != 2:
            return "it declares no zagg-pyramid/2"
        if self.manifest.path_grouping != 1:
            return "overviews have no agreed place where path_grouping is above 1"
        try:
            check_orders(self.orders, self.manifest)
        except ValueError as error:
            return str(error)
        if self.pyramid.levels != ladder(self.orders, self.manifest.shard_order):
            return "its levels are not one for each order of nodes"
        for name, fold in self.folds.items():
            if fold.of and self.folds.get(fold.of, Fold()).method != DIGEST:
                return f"{name} is weighed by {fold.of}, which is not among the folded digests"
            if fold.dtype not in np.sctypeDict or (
                fold.method == DIGEST and fold.dtype != "float32"
            ):
                return f"{name} cannot be folded as {fold.dtype}"
        return None if self.folds else "it has no field that can be folded"

    def gives_same(self, other: "Recipe") -> bool:
        """Whether both would make the same objects."""
        records = [{name: fold.record for name, fold in r.folds.items()} for r in (self, other)]
        return (self.orders, self.closes, records[0]) == (other.orders, other.closes, records[1])

    def own(self, key: str) -> Document:
        """Return one of the tables by field that our own writer keeps in the manifest."""
        own = self.document.get(OWN_KEY)
        table = own.get(key) if isinstance(own, dict) else None
        return table if isinstance(table, dict) else {}

    def order_of(self, node: str) -> int:
        return len(node.lstrip("-")) - 1

    def leaf(self, shard: str, window: str | None) -> Store:
        return self.store.child(self.manifest.leaf_path(shard, window))

    def derived(self, node: str, window: str | None) -> Store:
        """Return a shard's column, or a coarser node's overview."""
        is_column = self.order_of(node) == self.manifest.shard_order
        name = column_name(window) if is_column else overview_name(window)
        return self.store.child(f"{self.manifest.folder(node)}/{name}")

    def with_block(self, block: Document) -> "Recipe":
        """Return the manifest with another ``pyramid``, and without the mirror of the old one."""
        kept = {key: value for key, value in self.document.items() if key != "multiscales"}
        return Recipe.parse(self.store, dumped(kept | {"pyramid": block}))


def _declaration(array: Field, digests: Collection[str], delta: float) -> Document:
    """Return how an array is folded, as far as it tells by its attributes or its name."""
    name, attributes = array.name, array.attributes
    if (element := array.element) is not None and name in digests:
        record: Document = {"class": "approximate", "method": DIGEST}
        record |= {"dtype": "float32", "inner_shape": [2]}
        record |= {"delta": delta, "overview_delta": min(delta, _DELTAS[element.weights])}
        if "locations" in element.siblings:
            record["location"] = "leaf_id"
        if "times" in element.siblings:
            record["temporal"] = "per-centroid"
        if element.weights == "flux":
            record |= {key: attributes[key] for key in ("weights", "gain") if key in attributes}
        return record
    if array.dtype is None:
        return {"class": "none"}
    typed = {"dtype": array.dtype.name, "fill_value": array.document["fill_value"]}
    packed = composition.check(attributes, array.dtype, array.fill, array.path)
    if packed and packed.of in digests:
        return {"class": "packed", "method": COMPOSITION, **typed, **packed._asdict()}
    if (method := _ENDINGS.get(name.rpartition("_")[2])) and array.dtype.kind in "iuf":
        if method == "sum" and array.dtype.kind in "iu" and array.dtype.itemsize < 8:
            typed["dtype"] = "int64"  # the photons of a region would overflow int32
        return {"class": "exact", "method": method, "nan_policy": "skip", **typed}
    return {"class": "none"}


def survey_fields(recipe: Recipe, leaf: Commit) -> tuple[dict[str, Document], int]:
    """Return a declaration for each field of a leaf, and the number of cells in a read chunk."""
    manifest, deltas = recipe.manifest, recipe.own("deltas")
    arrays = sorted(fields_of_leaf(leaf, str(manifest.cell_order)), key=lambda array: array.name)
    if faults := [array.fault for array in arrays if array.fault]:
        raise FormatError(faults[0])
    along = [a for a in arrays if a.shape == (4 ** (manifest.cell_order - manifest.shard_order),)]
    ragged = {array.name: array.element for array in along if array.element}
    digests = [name for name, e in ragged.items() if e.is_digest and e.dtype == np.float32]
    siblings = {name for element in ragged.values() for name in element.siblings.values()}
    fields: dict[str, Document] = {array.name: {"class": "none"} for array in arrays}
    fields |= {a.name: _declaration(a, digests, deltas.get(a.name, _LEAF_DELTA)) for a in along}
    chunk_cells = max((array.chunk_cells or 1 for array in along), default=1)
    return {name: record for name, record in fields.items() if name not in siblings}, chunk_cells


@dataclass(frozen=True, slots=True)
class Wishes:
    """What a caller wants declared. None leaves a part as it is, or at its default."""

    orders: tuple[int, ...] | None = None
    fields: tuple[str, ...] | None = None
    delta: float | None = None

    def block(self, recipe: Recipe, found: dict[str, Document], chunk_cells: int) -> Document:
        """Return the manifest's ``pyramid``, given what `survey_fields` found."""
        manifest, pyramid = recipe.manifest, recipe.pyramid
        shard = manifest.shard_order
        chunk_order = manifest.cell_order - (chunk_cells.bit_length() - 1) // 2
        usual = min(max(chunk_order, shard + 1), manifest.cell_order - 1, 2 * shard + 1)
        orders = list(self.orders or recipe.orders or [min(usual, shard + MAX_DEPTH)])
        check_orders(orders, manifest)
        declared = {name: dict(f.record) for name, f in pyramid.fields.items()} if pyramid else {}
        fields = copy.deepcopy(found | declared)
        for name in self.fields or ():
            if name not in found:
                raise ValueError(f"the hive has no field {name!r}; it has {', '.join(found)}")
            if name not in recipe.folds:
                fields[name] = dict(found[name])
            if fields[name]["class"] == "none":
                raise ValueError(f"{name} cannot be folded: only digests, sums and extremes can")
        for name, record in fields.items():
            if self.fields is not None and name not in (*self.fields, "count"):
                fields[name] = {"class": "none"}
            elif self.delta is not None and record.get("method") == DIGEST:
                record["overview_delta"] = self.delta
        above = [{"node": k, "cells": [r]} for r, k in ladder(orders, shard).items() if k < shard]
        overview: dict[str, Any] = {
            "all_time": recipe.closes if recipe.orders else manifest.schedule is not None,
            "fold_source": "cascade",
            "exact_levels": 1,
            "fields": fields,
        }
        overviews = [{"node": shard, "cells": orders}, *above]
        return {"spec": "zagg-pyramid/2", "overviews": overviews, "overview": overview}


def undeclared_fields(recipe: Recipe) -> set[str]:
    """Return the fields that were written to one of our hives after its pyramid was declared."""
    return recipe.own("fields").keys() - recipe.pyramid.fields if recipe.pyramid else set()


def redeclare(store: Store, change: Callable[[Recipe], Recipe]) -> Recipe:
    """Store ``change`` of the manifest, unless it gives the same recipe back, and return it."""
    for _ in racing.attempts(store.child(MANIFEST)):
        data, version = store.read_versioned(MANIFEST)
        old = Recipe.parse(store, data)
        if (new := change(old)) is old:
            return old
        try:
            with racing.turn(store, MANIFEST):
                racing.write_if(store, MANIFEST, dumped(new.document), version)
        except ConflictError:
            continue
        if "multiscales" in old.document:
            store.delete("multiscales")
        break
    return new
