"""How the arrays of a leaf are stored."""

import functools

from leafcube.formats.hive import leaf_documents
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.writers.cell_arrays import ArrayFormat


@functools.lru_cache(maxsize=16)
def dense_format(orders: Orders, name: str) -> ArrayFormat:
    """Return the format of ``morton`` or ``count``."""
    data_type = "uint64" if name == "morton" else "int64"
    cells = orders.leaf_cells, orders.chunk_cells
    return ArrayFormat(leaf_documents.dense_array(*cells, data_type, compressed=True))


@functools.lru_cache(maxsize=64)
def field_formats(orders: Orders, field: FieldRecord) -> dict[str, ArrayFormat]:
    """Return the formats of a field's digests and then of its times, by their arrays' names."""
    digests = leaf_documents.digest_attributes(field.weight_kind, field.times, field.datum)
    attributes = digests | field.meaning.attributes(), leaf_documents.TIMES_ATTRIBUTES
    return {
        name: ArrayFormat(leaf_documents.ragged_array(orders.leaf_cells, orders.chunk_cells, own))
        for name, own in zip(field.arrays, attributes, strict=False)
    }
