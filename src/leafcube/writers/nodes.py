"""The Zarr documents that hives and exports are made of."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from leafcube.metadata import default_array_metadata_v3

Document = dict[str, Any]
DOCUMENT = "zarr.json"


def dumped(document: Document) -> bytes:
    return json.dumps(document).encode()


def group(attributes: Document) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def array(
    sizes: Mapping[str, int],
    data_type: str,
    chunk_shape: Sequence[int],
    inner_shape: Sequence[int] | None = None,
) -> Document:
    """Return an array with these dimensions, whose chunks are zstd frames with a checksum."""
    document = default_array_metadata_v3(
        list(sizes.values()), data_type, chunk_shape=chunk_shape, inner_shape=inner_shape
    )
    codecs = document["codecs"]
    if inner_shape is not None:
        codecs[0]["configuration"]["index_location"] = "end"
        codecs = codecs[0]["configuration"]["codecs"]
    codecs.append({"name": "zstd", "configuration": {"level": 1, "checksum": True}})
    return document | {"dimension_names": list(sizes)}
