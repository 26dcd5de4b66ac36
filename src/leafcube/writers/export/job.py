"""What an export reads: which leaves, and what blocks to make of them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import xxhash

from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.zarr.nodes import DOCUMENT, Document
from leafcube.geo import vertical
from leafcube.readers.hive.base_scan import BaseScan
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.leaf_scan import LeafScan
from leafcube.readers.hive.levels import Holdings
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.hive.opening import list_products, open_catalog
from leafcube.readers.hive.period import Period
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.visit import Piece
from leafcube.readers.tensors.blocks import BlockMaker
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import Store

_RULE = ("n_bins", "resolution", "bottom", "top", "fit", "z0")
"""The window's settings, as a stored export names them."""


def fingerprint(value: Any) -> str:
    """Return a short name for a JSON value."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


@dataclass(frozen=True, slots=True)
class Job:
    """How to read each node. It is small, and travels to the workers of a cluster."""

    scan: BaseScan
    options: TensorOptions
    subtree: int | None
    skip_bad_leaves: bool

    @property
    def field(self) -> str:
        return self.scan.fields[0]

    def state(self, holdings: Holdings) -> str:
        """Return a name that changes whenever a node, or the part of it that is wanted, does.

        Exports store it, so the name of a single leaf must stay as it is.
        """
        scan, node = self.scan, holdings.node
        wanted = None if (cells := scan.wanted(node)) is None else cells.tolist()
        versions = [json.loads(holding.commit.version) for holding in holdings.found]
        return fingerprint([scan.node_word(node), wanted, *(versions or [None])])

    def plan(self, holdings: Holdings) -> tuple[BlockMaker, list[Piece]]:
        """Open a node, check the options against it, and return its pieces, if it is committed."""
        maker, visit = BlockMaker(self.scan, self.options, self.subtree), self.scan.open(holdings)
        return maker, [] if visit is None else maker.plan(visit)

    def settled(self, nodes: list[int]) -> "Job":
        """Try the first readable leaf, and return the job with the binning that suits it.

        A wrong field or option is thus met before the output is touched.
        """
        for node in nodes:
            try:
                if (visit := self.scan.open(self.scan.holdings(node))) is None:
                    continue
                BlockMaker(self.scan, self.options, self.subtree).plan(visit)
            except (FormatError, OSError):
                if not self.skip_bad_leaves:
                    raise
                continue
            binning = self.options.binning_in(visit)
            return replace(self, options=replace(self.options, binning=binning))
        return self

    def settings(self) -> Document:
        """Return every option that has a bearing on the values."""
        options = self.options
        return {
            "field": self.field,
            **{name: getattr(options.rule, name) for name in _RULE},
            "dtype": None if options.dtype is None else options.dtype.name,
            "binning": options.binning,
            "block_order": options.block_order,
            "subtree": None if self.subtree is None else morton.to_decimal(self.subtree),
        }


@dataclass(frozen=True, slots=True)
class Origin:
    """The leaves of a store that an export is of."""

    scan: BaseScan
    nodes: list[int]
    description: Document
    """Which store and area they are, with no credential."""


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {k: value for k, value in options.items() if value is not None and value is not False}
    return {k: value for k, value in given.items() if k != "missing" or value != "raise"}


def _is_hive(store: Store) -> bool:
    if store.read(MANIFEST) is not None:
        return True
    return store.read(DOCUMENT) is None and bool(list_products(store))


def find_origin(
    store: Store | Catalog,
    field: str,
    area: Mapping[str, Any],
    hive_options: Mapping[str, Any],
    subtree: int | None,
    allow_uncommitted: bool,
) -> Origin:
    """Return the one leaf at ``store``, or the selected leaves of the hive there."""
    area, hive_options = _given(area), _given(hive_options)
    when, order = area.pop("when", None), area.pop("order", None)
    straddling, datum = area.pop("straddling", "overlaps"), area.pop("to_datum", None)
    if isinstance(store, Catalog):
        if hive_options:
            name = next(iter(hive_options))
            raise ValueError(f"{name} goes to open_hive; the hive given here is already open")
    elif "product" not in hive_options and not _is_hive(store):
        Commit(store).refuse_if_no_leaf()
        narrowing = _given({"when": when, "order": order, "to_datum": datum})
        if names := [*area, *narrowing, *hive_options]:
            raise ValueError(
                f"{names[0]} is for a hive's root, and {store.name} is one leaf; "
                "subtree selects a part of a leaf"
            )
        leaf = LeafScan(store, (checked_name(field),), (), subtree, allow_uncommitted)
        return Origin(leaf, [0], {"source": store.name})
    catalog = store if isinstance(store, Catalog) else open_catalog(store, **hive_options)
    if allow_uncommitted:
        name = catalog.store.name
        raise ValueError(f"allow_uncommitted is for one leaf, and {name} is a hive's root")
    if subtree is not None and area:
        raise ValueError(f"subtree and {next(iter(area))} each select an area; give only one")
    period = None if when is None else Period.checked(when, straddling)
    catalog = catalog.narrowed(catalog.select(), period, order)
    if datum is not None:
        catalog = catalog.changed(datum=vertical.checked(datum))
    selection = catalog.select(**(area if subtree is None else {"ids": [subtree]}))
    description: Document = {
        "source": catalog.store.name,
        "window": catalog.window,
        "area": {name: _described(name, value) for name, value in area.items()},
    }
    if catalog.period is not None:
        description |= {"when": str(catalog.period), "straddling": catalog.period.straddling}
    if catalog.datum is not None:
        description["vertical_datum"] = catalog.datum
    if catalog.order < catalog.manifest.cell_order:
        description["order"] = catalog.order
    scan = Scan.of_hive(catalog, checked_name(field), selection, as_stored=True, on_map=False)
    return Origin(scan, scan.nodes().tolist(), description)


def _described(name: str, value: Any) -> Any:
    if name == "bbox":
        return [float(side) for side in value]
    if name == "ids":
        return morton.to_decimal([morton.as_words(value)]).ravel().tolist()
    return "given"  # a polygon shows in the state of each leaf
