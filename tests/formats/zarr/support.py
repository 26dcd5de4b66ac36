"""Builders of documents and arrays, and a seeded way to spoil a document."""

import copy
import json
import math

import numpy as np

import leafcube as lc
from tests.support import needs


def field(name, **configuration):
    return {"name": name, "configuration": configuration}


LITTLE, BIG = field("bytes", endian="little"), field("bytes", endian="big")
ZSTD, CRC = field("zstd", level=3, checksum=False), {"name": "crc32c"}


def transpose(*order):
    return field("transpose", order=list(order))


def sharded(shape, codecs=(LITTLE,), index=(LITTLE, CRC), location="end"):
    lists = {"chunk_shape": list(shape), "codecs": list(codecs), "index_codecs": list(index)}
    return field("sharding_indexed", **lists, index_location=location)


def document(shape, data_type, codecs=None, chunks=None, fill=None):
    result = lc.metadata.default_array_metadata_v3(
        shape, data_type, chunk_shape=chunks, fill_value=fill
    )
    return result if codecs is None else result | {"codecs": list(codecs)}


def rectilinear(*entries):
    return {"chunk_grid": field("rectilinear", kind="inline", chunk_shapes=list(entries))}


def save(folder, meta, objects=()):
    for key, data in {"zarr.json": json.dumps(meta).encode(), **dict(objects)}.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(data)
    return folder


def numbered(shape, dtype="uint16"):
    return np.arange(1, math.prod(shape) + 1).astype(dtype).reshape(shape)


def records(name):
    lines = needs.data("zarr", name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def located(problems):
    return {(tuple(problem.loc), problem.kind) for problem in problems}


VALUES = [
    *(None, True, False, 0, 1, 2, 3, 4, 8, -1, 300, 2**64, 0.5, 2.0, "", "x", "NaN", "little"),
    *("start", "wrap", "uint8", "int32", "float32", "bool", "complex64", "r8", "r16", "string"),
    *("bytes", "crc32c", "gzip", "scale_offset", "example.unknown", [], [0], [1, 0], [2, 2], {}),
    *(LITTLE, ZSTD, transpose(1, 0), field("cast_value", data_type="uint8"), sharded([1, 2])),
]


def _slots(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


def spoiled(original, random, values=VALUES):
    """Return a copy with one member replaced, removed, or joined by another."""
    result = copy.deepcopy(original)
    slots = list(_slots(result))
    if not slots:
        return result
    parent, key = random.choice(slots)
    action, value = random.randrange(5), copy.deepcopy(random.choice(values))
    if action == 0:
        del parent[key]
    elif action == 1 and isinstance(parent, list):
        parent.insert(key, value)
    else:
        parent["stray" if action == 1 else key] = value
    return result
