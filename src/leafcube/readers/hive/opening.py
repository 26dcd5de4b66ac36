"""From a caller's root, product and window to a hive's catalog."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from leafcube import _checks
from leafcube.errors import NoListingError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.manifest import ALL_TIME, MANIFEST, is_product_name, parse_manifest
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, coverage_record, listed_shards
from leafcube.readers.hive.catalog import MISSING, Catalog, Missing
from leafcube.readers.hive.directory import Directory
from leafcube.readers.hive.latitude import LATITUDES
from leafcube.readers.hive.root import RootDocuments
from leafcube.store import StorageOptions, Store, StoreLike, open_store

Windows: TypeAlias = str | int | Iterable[str | int] | None
"""The label of one time window, several labels, or ``"all"``."""


def list_products(root: Store) -> list[str]:
    """Return the sorted names of the hives directly under ``root``; none if it cannot be listed."""
    try:
        names = [name for name, folder in root.list().items() if folder and is_product_name(name)]
    except NoListingError:
        return []
    manifests = root.overlap(lambda name: root.read(f"{name}/{MANIFEST}"), names)
    return [name for name, data in zip(names, manifests, strict=True) if data is not None]


def _no_hive(root: Store, product: str | None) -> Exception:
    if product is not None and root.read(MANIFEST) is not None:
        return ValueError(
            f"{root.name} is one hive and has no products, but product is {product!r}"
        )
    if products := list_products(root):
        problem = "holds several hives" if product is None else f"has no product {product!r}"
        return ValueError(f"{root.name} {problem}; product must be one of {', '.join(products)}")
    if root.read("zarr.json") is not None:
        return ValueError(
            f"{root.name} is a leaf or another Zarr node, not the folder that holds {MANIFEST}; "
            "read_tensors reads one leaf"
        )
    return FileNotFoundError(f"{root.child(product or '').name} is no hive: it has no {MANIFEST}")


def read_catalog(
    root: Store,
    product: str | None = None,
    *,
    latitude: str | None = None,
    listing: bool = False,
    missing: Missing = "raise",
) -> Catalog:
    """Return a hive's catalog with no window chosen, which is enough to describe its windows."""
    _checks.choice("missing", missing, MISSING)
    if latitude is not None:
        latitude = LATITUDES[_checks.choice("latitude", latitude, LATITUDES)]
    if product is not None and not isinstance(product, str):
        raise TypeError(f"product must be a string, got {product!r}")
    if product is not None and not is_product_name(product):
        raise ValueError(
            f"product must be a name in lower-case letters, digits, '_' and '-', got {product!r}"
        )
    store = root.child(product or "")
    described, covered = store.overlap(store.read, [MANIFEST, ROOT_COVERAGE])
    if described is None:
        raise _no_hive(root, product)
    manifest, listed = parse_manifest(described, name := store.child(MANIFEST).name), None
    record = coverage_record(covered)
    if not listing:
        listed = listed_shards(record, manifest.shard_order, store.child(ROOT_COVERAGE).name)
    documents = RootDocuments(parse_json(described, name), record, name)
    return Catalog(Directory(store, manifest, documents, listed), None, missing, latitude)


def open_catalog(
    root: StoreLike,
    product: str | None = None,
    window: Windows = None,
    *,
    latitude: str | None = None,
    listing: bool = False,
    missing: Missing = "raise",
    storage_options: StorageOptions = None,
) -> Catalog:
    """Check the arguments of `open_hive`, and return the catalog that they name."""
    labels = _window_labels(window)
    store = open_store(root, storage_options)
    whole = read_catalog(store, product, latitude=latitude, listing=listing, missing=missing)
    if labels == [ALL_TIME]:
        return whole.changed(window=whole.manifest.schedule and ALL_TIME)
    try:
        for label in (*labels,) or (None,):
            whole.manifest.check_window(label)
            if whole.manifest.windows and label not in whole.windows:
                raise ValueError(f"this hive has no window {label!r}")
    except ValueError as error:
        known = f"; its windows are {', '.join(whole.windows)}" if whole.windows else ""
        raise ValueError(f"{whole.store.name}: {error}{known}") from None
    return whole.changed(window=",".join(labels) or None)


def _window_labels(window: Any) -> list[str]:
    if window is None:
        return []
    several = isinstance(window, Iterable) and not isinstance(window, str | bytes)
    given = window.split(",") if isinstance(window, str) else list(window) if several else [window]
    if not given:
        raise ValueError("window is an empty list")
    texts = (w.strip() if isinstance(w, str) else str(_checks.integer("window", w)) for w in given)
    return sorted(set(texts))
