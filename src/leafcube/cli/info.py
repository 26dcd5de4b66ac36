"""``leafcube info``: what a hive, a leaf, a Zarr array or an ASDF file holds."""

from collections.abc import Iterator
from typing import Any

import click

from leafcube.cli import options
from leafcube.errors import FormatError
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.zarr.array import ZARR_2
from leafcube.readers.asdf import open_asdf
from leafcube.readers.hive.catalog import LATITUDES, list_products, open_catalog, read_catalog
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.fields import array_document
from leafcube.readers.inspect.summary import Summary, hive_summary, leaf_summary
from leafcube.readers.zarr.documents import read_metadata
from leafcube.readers.zarr.shards import is_zarr_2
from leafcube.store import StorageOptions, Store, open_store


def _hive(store: Store, product: str | None, window: str | None, **choices: Any) -> Summary:
    if window is None:
        catalog = read_catalog(store, product, **choices)
        if not catalog.windows:
            return hive_summary(catalog)
        window = catalog.windows[-1]
    return hive_summary(open_catalog(store, product, window, **choices))


def _array(store: Store) -> Summary:
    meta = read_metadata(store)
    document = meta.document
    sharded = meta.inner_shape != meta.chunk_shape
    facts = {
        "shape": meta.shape,
        "dimensions": document.get("dimension_names"),
        "data type": document["data_type"],
        "fill value": document["fill_value"],
        "chunks": meta.inner_shape or "irregular",
        "shards": meta.chunk_shape if sharded else None,
        "codecs": ", ".join(_codec_names(document["codecs"])),
        "attributes": ", ".join(meta.attributes) or None,
    }
    shown = {label: str(fact) for label, fact in facts.items() if fact is not None}
    return Summary(f"Zarr array {store.name}", shown)


def _codec_names(codecs: Any) -> Iterator[str]:
    for codec in codecs:
        name = codec if isinstance(codec, str) else codec["name"]
        if name == "sharding_indexed":
            name += f"({', '.join(_codec_names(codec['configuration']['codecs']))})"
        yield name


def _asdf(store: Store) -> str:
    try:
        with open_asdf(store) as file:
            return str(file)
    except (FileNotFoundError, IsADirectoryError):
        raise FileNotFoundError(
            f"{store.name} is no file, and no folder with a {MANIFEST} or a zarr.json"
        ) from None


def _describe(store: Store, choices: dict[str, Any]) -> Iterator[object]:
    if store.name.lower().endswith(".asdf"):
        yield _asdf(store)
    elif choices["product"] is not None or store.read(MANIFEST) is not None:
        yield _hive(store, **choices)
    elif store.read("zarr.json") is not None:
        if array_document(store) is not None:
            yield _array(store)
        else:
            yield leaf_summary(Commit(store), LATITUDES.get(choices["latitude"]))
    elif products := list_products(store):
        yield Summary(f"Products in {store.name}", {"--product": ", ".join(products)})
        for product in products:
            yield _hive(store, **choices | {"product": product, "window": None})
    elif is_zarr_2(store):
        raise FormatError(f"{store.name} {ZARR_2}")
    else:
        yield _asdf(store)


@click.command()
@click.argument("store")
@options.hive_options
@options.storage_options
def command(store: str, hive_options: dict[str, Any], storage_options: StorageOptions) -> None:
    """Describe a hive, a root of products, a leaf, a Zarr array or an ASDF file.

    STORE is a path or a URL. Of a hive with time windows, the last is described unless --window
    names another.
    """
    click.echo("\n\n".join(map(str, _describe(open_store(store, storage_options), hive_options))))
