"""The Zarr documents that hives and exports are made of."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leafcube._checks import integer
from leafcube.formats.zarr import validation
from leafcube.formats.zarr.data_types import DataType, spell_dtype, storage_class
from leafcube.formats.zarr.problems import Problem

Document = dict[str, Any]
DOCUMENT = "zarr.json"
CHECKED_ZSTD = {"level": 1, "checksum": True}
_DEFAULT_CHUNK_ELEMENTS = 2**22


def read_data_type(spelling: Any) -> tuple[DataType, tuple[Problem, ...]]:
    def read(problems: list[Problem]) -> DataType:
        return DataType._read(spelling, ("data_type",), problems)

    return validation.guarded(spelling, ("data_type",), read, DataType())


def _default_chunks(shape: list[int], unit: list[int]) -> list[int]:
    """Halve the longest axis, in whole units, until a chunk is of moderate size."""
    counts = [max(-(-length // step), 1) for length, step in zip(shape, unit, strict=False)]
    while math.prod(counts) > max(_DEFAULT_CHUNK_ELEMENTS // math.prod(unit), 1):
        longest = counts.index(max(counts))
        counts[longest] = (counts[longest] + 1) // 2
    return [count * step for count, step in zip(counts, unit, strict=False)]


def _spell_scalar(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, complex):
        return [_spell_scalar(value.real), _spell_scalar(value.imag)]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def default_array_metadata_v3(
    shape: Sequence[int],
    data_type: Any,
    *,
    chunk_shape: Sequence[int] | None = None,
    inner_shape: Sequence[int] | None = None,
    fill_value: Any = None,
) -> dict[str, Any]:
    """Return a valid, uncompressed array document to store as it is or to edit.

    ``data_type`` is spelled as in a document, or is a NumPy type. ``fill_value`` is a number or is
    spelled as in a document; by default it is zero, empty or NaT. A stored chunk has
    ``chunk_shape``, by default up to four million elements; with ``inner_shape`` it is a shard.
    Arguments that cannot make a valid document are a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> document = lc.metadata.default_array_metadata_v3((3, 4), "float32", fill_value="NaN")
    >>> document["chunk_grid"]["configuration"], document["codecs"]
    ({'chunk_shape': [3, 4]}, [{'name': 'bytes', 'configuration': {'endian': 'little'}}])
    """

    def field(name: str, **configuration: Any) -> dict[str, Any]:
        return {"name": name, "configuration": configuration}

    def lengths(name: str, values: Sequence[int], low: int) -> list[int]:
        return [integer(f"a length of {name}", length, low) for length in values]

    read = read_data_type(data_type)[0]
    if not isinstance(data_type, dict) and read.status != "read":
        data_type = spell_dtype(np.dtype(data_type))
        read = read_data_type(data_type)[0]
    extents = lengths("shape", shape, 0)
    codec = field("bytes", endian="little")
    if storage_class(read) == "variable_length":
        codec = field("vlen-utf8" if read.name == "string" else "vlen-bytes")
    unit = [1] * len(extents)
    if inner_shape is not None:
        unit = lengths("inner_shape", inner_shape, 1)
        index = [field("bytes", endian="little"), {"name": "crc32c"}]
        codec = field("sharding_indexed", chunk_shape=unit, codecs=[codec], index_codecs=index)
    if chunk_shape is None:
        chunk_shape = _default_chunks(extents, unit)
    if fill_value is None and read.status == "read":
        fill_value = read.default_fill()
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": extents,
        "data_type": copy.deepcopy(data_type),
        "chunk_grid": field("regular", chunk_shape=lengths("chunk_shape", chunk_shape, 1)),
        "chunk_key_encoding": field("default", separator="/"),
        "fill_value": _spell_scalar(fill_value),
        "codecs": [codec],
        "attributes": {},
    }
    if read.status == "unknown":
        raise ValueError(f"the data type {read.name!r} is unknown")
    if problems := validation.read_array(document)[1]:
        raise ValueError("; ".join(map(str, problems)))
    return document


def dumped(document: Document) -> bytes:
    return json.dumps(document).encode()


def group(attributes: Document) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def array(
    sizes: Mapping[str, int],
    data_type: str,
    chunk_shape: Sequence[int],
    inner_shape: Sequence[int] | None = None,
    *,
    zstd: Mapping[str, Any] | None = CHECKED_ZSTD,
    fill_value: Any = None,
) -> Document:
    """Return an array with these dimensions, whose chunks have this ``zstd`` setting or none."""
    document = default_array_metadata_v3(
        list(sizes.values()),
        data_type,
        chunk_shape=chunk_shape,
        inner_shape=inner_shape,
        fill_value=fill_value,
    )
    codecs = document["codecs"]
    if inner_shape is not None:
        codecs[0]["configuration"]["index_location"] = "end"
        codecs = codecs[0]["configuration"]["codecs"]
    if zstd is not None:
        codecs.append({"name": "zstd", "configuration": dict(zstd)})
    return document | {"dimension_names": list(sizes)}
