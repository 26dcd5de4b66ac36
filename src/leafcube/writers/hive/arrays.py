"""How the arrays of a leaf are stored."""

import functools
from typing import Any

from leafcube.formats.hive import leaf_documents
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.formats.zarr import nodes
from leafcube.writers.cell_arrays import ArrayFormat
from leafcube.writers.hive.root import Field


def _format(orders: Orders, revision: int, data_type: str, attributes: Any) -> ArrayFormat:
    cells, inner = orders.leaf_cells, orders.chunk_cells
    if revision == 1:
        document = nodes.array({"cells": cells}, data_type, [cells], [inner])
        document["attributes"] = attributes
    elif data_type == leaf_documents.RAGGED_TYPE:
        document = leaf_documents.ragged_array(cells, inner, attributes)
    else:
        document = leaf_documents.dense_array(cells, inner, data_type)
    return ArrayFormat(document, has_checksums=revision > 1)


@functools.lru_cache(maxsize=16)
def dense_format(orders: Orders, revision: int, name: str) -> ArrayFormat:
    """Return the format of ``morton`` or ``count``."""
    data_type = "uint64" if name == "morton" else "int32" if revision == 1 else "int64"
    return _format(orders, revision, data_type, {})


@functools.lru_cache(maxsize=64)
def field_formats(orders: Orders, revision: int, field: Field) -> dict[str, ArrayFormat]:
    """Return the formats of a field's digests and then of its times, by their arrays' names."""
    digests = leaf_documents.digest_attributes(field.weight_kind, field.times, field.datum)
    return {
        name: _format(orders, revision, leaf_documents.RAGGED_TYPE, attributes)
        for name, attributes in zip(
            field.arrays, (digests, leaf_documents.TIMES_ATTRIBUTES), strict=False
        )
    }
