"""``leafcube info``: what a hive, a leaf, a Zarr array or group, or an ASDF file holds."""

from collections.abc import Iterator
from typing import Any

import click

from leafcube.cli import options
from leafcube.errors import FormatError
from leafcube.formats.hive.manifest import ALL_TIME, MANIFEST
from leafcube.formats.zarr import v2
from leafcube.formats.zarr.consolidated import in_v2, is_group
from leafcube.readers.asdf import open_asdf
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.latitude import LATITUDES
from leafcube.readers.hive.opening import list_products, open_catalog, read_catalog
from leafcube.readers.hive.sources import source_table
from leafcube.readers.inspect.summary import Description, hive_summary, is_leaf, leaf_summary
from leafcube.readers.inspect.zarr_summary import array_summary, group_summary
from leafcube.readers.zarr.documents import read_json, read_node
from leafcube.store import StorageOptions, Store, open_store


def _sources(catalog: Catalog) -> Iterator[Description]:
    if not catalog.root.own_fields:
        return
    if not catalog.survey[1]:
        yield Description(
            "Sources: too many leaves to look at here; see hive.sources in Python", {}
        )
        return
    try:
        table = source_table(catalog)
    except FormatError as error:
        yield Description(f"Sources: unreadable: {error}", {})
        return
    texts = table.assign(**{end: table[end].dt.floor("s") for end in ("start", "end")}).astype(str)
    rows = texts.mask(table.isna(), "").itertuples(index=False, name=None)
    yield Description(f"Sources: {table.name.nunique():,}", {}, rows=[tuple(table.columns), *rows])


def _hive(
    store: Store, product: str | None, window: str | None, **choices: Any
) -> Iterator[Description]:
    choices["missing"] = "skip"  # a damaged hive is described too
    catalog = read_catalog(store, product, **choices) if window is None else None
    if catalog is not None and catalog.windows:
        yield hive_summary(open_catalog(store, product, catalog.windows[-1], **choices))
        catalog = open_catalog(store, product, ALL_TIME, **choices)
    else:
        yield hive_summary(catalog := catalog or open_catalog(store, product, window, **choices))
    yield from _sources(catalog)


def _node(store: Store, document: dict[str, Any], latitude: str | None) -> Description:
    if not is_group(document):
        return array_summary(store, document)
    if not v2.is_v2(document) and is_leaf(commit := Commit(store)):
        return leaf_summary(commit, latitude)
    return group_summary(store, document)


def _asdf(store: Store) -> str:
    try:
        with open_asdf(store) as file:
            return str(file)
    except (FileNotFoundError, IsADirectoryError):
        raise FileNotFoundError(
            f"{store.name} is no file, and no folder with a {MANIFEST} or a Zarr document"
        ) from None


def _describe(store: Store, choices: dict[str, Any]) -> Iterator[object]:
    if store.name.lower().endswith((".asdf", ".asdf.gz", ".fits")):
        yield _asdf(store)
    elif choices["product"] is not None or store.read(MANIFEST) is not None:
        yield from _hive(store, **choices)
    elif (document := read_node(store)) is not None:
        yield _node(store, document, LATITUDES.get(choices["latitude"]))
    elif products := list_products(store):
        yield Description(f"Products in {store.name}", {"--product": ", ".join(products)})
        for product in products:
            yield from _hive(store, **choices | {"product": product, "window": None})
    elif (document := read_json(store, v2.CONSOLIDATED)) is not None:
        yield group_summary(store, (in_v2(document) or {}).get("", {"zarr_format": 2}))
    else:
        yield _asdf(store)


@click.command()
@click.argument("store")
@options.hive_options
@options.storage_options
def command(store: str, hive_options: dict[str, Any], storage_options: StorageOptions) -> None:
    """Describe a hive, a root of products, a leaf, a Zarr array or group, or an ASDF file.

    STORE is a path or a URL. Of a hive with time windows, the last is described unless --window
    names another, and the sources of all are listed.
    """
    click.echo("\n\n".join(map(str, _describe(open_store(store, storage_options), hive_options))))
