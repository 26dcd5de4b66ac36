"""Consolidated metadata: a group's copies of the documents under it, which may go stale."""

import json
import math
import warnings
from typing import Any

from leafcube.errors import FormatError
from leafcube.formats.zarr import slips, v2
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.byte_codecs import Compressor

V3_KEY = "consolidated_metadata"


def _stays_inside(path: str) -> bool:
    return ".." not in path.split("/") and "\0" not in path


def in_v3(group: Any) -> dict[str, Any] | None:
    """Map paths to documents, or return None if a group's document consolidates none."""
    block = group.get(V3_KEY) if isinstance(group, dict) else None
    documents = block.get("metadata") if isinstance(block, dict) else None
    if not isinstance(documents, dict):
        return None
    return {
        path: node for path, node in documents.items() if path.strip("./") and _stays_inside(path)
    }


def in_v2(zmetadata: Any) -> dict[str, Any] | None:
    """Map paths to documents with their attributes in them; the group's own path is empty."""
    objects = zmetadata.get("metadata") if isinstance(zmetadata, dict) else None
    if not isinstance(objects, dict):
        return None
    documents = {}
    for key, document in objects.items():
        path, _, name = key.rpartition("/")
        if name in (v2.ARRAY, v2.GROUP) and isinstance(document, dict) and _stays_inside(path):
            attributes = objects.get(key.removesuffix(name) + v2.ATTRIBUTES) or {}
            documents[path] = document | {"attributes": attributes}
    return documents


def is_group(document: Any) -> bool:
    """Say whether a document of either format is a group's."""
    if not isinstance(document, dict) or "shape" in document:
        return False
    return document.get("node_type") == "group" or v2.is_v2(document)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _meaning(document: Any) -> dict[str, Any]:
    """Return what a document says, however it spells that: consolidating fills in defaults."""
    if not isinstance(document, dict):
        return {"document": document}
    attributes = {"attributes": _plain(document.get("attributes") or {})}
    if is_group(document):
        return {"node type": "group", **attributes}
    try:
        with warnings.catch_warnings(action="ignore"):
            meta = ArrayMetadata(slips.mended(document))
    except FormatError:
        return {"node type": "array", "shape": document.get("shape"), **attributes}
    layout = layout_of(meta)
    chain = layout.chain(tuple(axis.span(0)[1] for axis in layout.inner_grid))
    codecs = [*(codec for codec, _ in chain.filters), *chain.bytes.codecs]
    fill = layout.fills[0]
    return {
        "node type": "array",
        "shape": list(meta.shape),
        "data type": meta.dtype,
        "fill value": repr(fill.tolist()),
        "chunks": (meta.chunk_shape, meta.inner_shape, meta.chunk_key([0] * len(meta.shape))),
        "codecs": [
            chain.serializer.name,
            chain.is_verbatim,
            *(codec.library if isinstance(codec, Compressor) else codec.name for codec in codecs),
        ],
        "codec settings": [codec.configuration for codec in codecs],
        "dimension names": None if v2.is_v2(document) else meta.dimension_names or None,
        **attributes,
    }


def _agree(label: str, copy: Any, original: Any) -> bool:
    if label != "codec settings":
        return bool(copy == original)
    pairs = zip(copy, original, strict=False)
    return all(one[key] == other[key] for one, other in pairs for key in one.keys() & other.keys())


def differences(copy: Any, original: Any) -> list[str]:
    """Name the respects in which a consolidated copy is not its original."""
    if copy == original:
        return []
    try:
        said, true = _meaning(copy), _meaning(original)
    except RecursionError:
        return ["depth of nesting"]
    if "document" in said or "document" in true:
        return ["document"]
    return [
        label for label in true if label in said and not _agree(label, said[label], true[label])
    ]
