"""What an export reads: which leaves, and what blocks to make of them."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xxhash

from leafcube import cells as ranges
from leafcube import morton
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.zarr.nodes import DOCUMENT, Document
from leafcube.readers.hive import sweep
from leafcube.readers.hive.catalog import Catalog, list_products, open_catalog
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.tensors.blocks import BlockMaker
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import Store


def fingerprint(value: Any) -> str:
    """Return a short name for a JSON value."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def leaf_name(source: sweep.Source) -> str:
    """Return a hive leaf's decimal id, or a lone leaf's path."""
    return source.store.name if source.word is None else str(morton.to_decimal(source.word))


def leaf_state(source: sweep.Source, commit: Commit) -> str:
    """Return a name that changes whenever the leaf, or the part of it that is wanted, does."""
    wanted = None if source.ranges is None else source.ranges.tolist()
    return fingerprint([source.word, wanted, commit.stamp and commit.stamp.record])


@dataclass(frozen=True, slots=True)
class Job:
    """How to read each leaf. It is small, and travels to the workers of a cluster."""

    field: str
    options: TensorOptions
    subtree: int | None
    allow_uncommitted: bool
    skip_bad_leaves: bool

    def plan(self, source: sweep.Source, commit: Commit) -> tuple[BlockMaker, list[sweep.Piece]]:
        """Open a leaf, hold the options against it, and return its pieces; none for debris."""
        leaf = sweep.open_source(
            source, [self.field], commit, allow_uncommitted=self.allow_uncommitted
        )
        if leaf is None:
            return BlockMaker(self.options), []
        if self.subtree is None:
            maker, cells = BlockMaker(self.options), leaf.cells_among(source.ranges)
        else:
            cells = leaf.subtree(self.subtree)
            maker = BlockMaker(self.options, ranges.size(cells))
        return maker, maker.plan(leaf, cells)

    def settings(self) -> Document:
        """Return every option that has a bearing on the values."""
        options = self.options
        return {
            "field": self.field,
            **dataclasses.asdict(options.rule),
            "dtype": None if options.dtype is None else options.dtype.name,
            "binning": options.binning,
            "block_order": options.block_order,
            "subtree": None if self.subtree is None else morton.to_decimal(self.subtree),
        }


@dataclass(frozen=True, slots=True)
class Origin:
    """The leaves of a store that an export is of."""

    sources: list[sweep.Source]
    field: str
    description: Document
    """Which store and area they are, with no credential."""
    catalog: Catalog | None
    """None for a lone leaf."""


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in options.items() if value is not None and value is not False
    }


def _is_hive(store: Store) -> bool:
    if store.read(MANIFEST) is not None:
        return True
    return store.read(DOCUMENT) is None and bool(list_products(store))


def find_origin(
    store: Store,
    field: str,
    area: Mapping[str, Any],
    hive_options: Mapping[str, Any],
    subtree: int | None,
    allow_uncommitted: bool,
) -> Origin:
    """Return the one leaf at ``store``, or the selected leaves of the hive there."""
    area, hive_options = _given(area), _given(hive_options)
    if "product" not in hive_options and not _is_hive(store):
        Commit(store).refuse_if_no_leaf()
        if names := [*area, *hive_options]:
            raise ValueError(
                f"{names[0]} is for a hive's root, and {store.name} is one leaf; "
                "subtree selects a part of a leaf"
            )
        return Origin([sweep.Source(store)], checked_name(field), {"source": store.name}, None)
    if allow_uncommitted:
        raise ValueError(f"allow_uncommitted is for one leaf, and {store.name} is a hive's root")
    if subtree is not None and area:
        raise ValueError(f"subtree and {next(iter(area))} each select an area; give only one")
    catalog = open_catalog(store, **hive_options)
    selection = catalog.select(**(area if subtree is None else {"ids": [subtree]}))
    description = {
        "source": catalog.store.name,
        "window": catalog.window,
        "area": {name: _described(name, value) for name, value in area.items()},
    }
    sources = list(catalog.sources(selection))
    return Origin(sources, catalog.field_path(field), description, catalog)


def _described(name: str, value: Any) -> Any:
    if name == "bbox":
        return [float(side) for side in value]
    if name == "ids":
        return morton.to_decimal([morton.as_words(value)]).ravel().tolist()
    return "given"  # a polygon shows in the state of each leaf
