"""What a Zarr array or a group holds."""

import warnings
from collections.abc import Iterator
from typing import Any

from leafcube.errors import FormatError, NoListingError
from leafcube.formats.zarr import v2
from leafcube.readers.inspect.groups import arrays_under
from leafcube.readers.inspect.summary import Description
from leafcube.readers.zarr.documents import parse_array
from leafcube.store import Store

_MOST_ARRAYS = 200


def _codec_names(codecs: Any) -> Iterator[str]:
    for codec in codecs:
        name = codec if isinstance(codec, str) else codec["name"]
        if name == "sharding_indexed":
            name += f"({', '.join(_codec_names(codec['configuration']['codecs']))})"
        yield name


def _facts(document: Any, name: str) -> dict[str, str]:
    meta = parse_array(document, name)
    document, is_v2 = meta.document, v2.is_v2(meta.document)
    if is_v2:
        entries = filter(None, [*(document["filters"] or ()), document["compressor"]])
        codecs, data_type = [entry["id"] for entry in entries], document["dtype"]
    else:
        codecs, data_type = list(_codec_names(document["codecs"])), document["data_type"]
    if isinstance(data_type, dict):
        data_type = meta.dtype if data_type.get("configuration") else data_type["name"]
    facts = {
        "format": f"Zarr 2, in {document['order']} order" if is_v2 else None,
        "shape": meta.shape,
        "dimensions": meta.dimension_names and list(meta.dimension_names),
        "data type": data_type,
        "fill value": "null" if document["fill_value"] is None else document["fill_value"],
        "chunks": "irregular" if meta.inner_shape is None else meta.inner_shape,
        "shards": meta.chunk_shape if meta.inner_shape != meta.chunk_shape else None,
        "codecs": ", ".join(codecs) or "none",
        "attributes": ", ".join(meta.attributes) or None,
    }
    return {label: str(fact) for label, fact in facts.items() if fact is not None}


def array_summary(store: Store, document: Any) -> Description:
    return Description(f"Zarr array {store.name}", _facts(document, store.name))


def _row(path: str, document: Any) -> tuple[str, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            facts = _facts(document, "it")
    except FormatError as error:
        shape = document.get("shape") if isinstance(document, dict) else None
        return path, "", str(tuple(shape)) if isinstance(shape, list) else "", "", str(error)
    return path, facts["data type"], facts["shape"], facts["chunks"], facts["codecs"]


def group_summary(store: Store, document: dict[str, Any]) -> Description:
    """Describe a group, and the arrays at any depth under it."""
    facts = {"format": "Zarr 2"} if v2.is_v2(document) else {}
    if isinstance(attributes := document.get("attributes"), dict) and attributes:
        facts["attributes"] = ", ".join(attributes)
    try:
        arrays = list(arrays_under(store, _MOST_ARRAYS).items())
        many = len(arrays) > _MOST_ARRAYS
        facts["arrays"] = f"more than the {_MOST_ARRAYS} shown" if many else str(len(arrays))
    except NoListingError:
        arrays, facts["arrays"] = [], "cannot be listed, and the metadata is not consolidated"
    rows = [_row(*array) for array in arrays[:_MOST_ARRAYS]]
    headings = ("array", "data type", "shape", "chunks", "codecs")
    return Description(f"Zarr group {store.name}", facts, rows=[headings, *rows] if rows else [])
