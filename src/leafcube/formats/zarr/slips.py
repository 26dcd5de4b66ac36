"""The harmless slips of real writers, mended so that their arrays read.

A slip is mended only where its meaning is plain, or where decoding does not depend on it.
Validation sees the document as it is stored, and so still reports each one.
"""

import contextlib
import json
import math
import re
from typing import Any

import numpy as np

from leafcube.formats.zarr import v2
from leafcube.formats.zarr.data_types import DataType, Struct, numpy_type
from leafcube.formats.zarr.problems import TooDeepError, json_problems

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_SHARD_DEFAULTS = {"codecs": [_BYTES], "index_codecs": [_BYTES, {"name": "crc32c"}]}
_BLOSC = {"cname": "lz4", "clevel": 5, "shuffle": "noshuffle", "blocksize": 0}
_COMPRESSORS: dict[str, dict[str, Any]] = {
    "gzip": {"level": 1},
    "zstd": {"level": 0},
    "blosc": _BLOSC,
    **{f"numcodecs.{name}": {} for name in ("zlib", "gzip", "bz2", "zstd", "lz4", "blosc")},
}
"""Sound settings for the codecs that decode alike whatever theirs are."""
_HEX_FLOAT = re.compile(r"0x([0-9a-fA-F]{8}|[0-9a-fA-F]{16})")
_BOOLS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}


def _whole(value: Any) -> Any:
    """Spell 12.0 as 12, at any depth of lists."""
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _integer(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"-?\d{1,20}", value)):
        return int(value)
    return _whole(value)


def _real(value: Any) -> Any:
    """Spell nan, "nan", "+Infinity" or "1.5" as the specification does."""
    with contextlib.suppress(ValueError):
        if isinstance(value, bool | float | str):
            number = float(value)
            return number if math.isfinite(number) else json.dumps(number)
    return value


def _fill(value: Any, data_type: DataType | None) -> Any:
    dtype = numpy_type(data_type)
    if data_type is None or dtype is None:
        return value
    if not json_problems(value) and not list(data_type.check_fill(value)):
        return value
    if isinstance(data_type, Struct) and isinstance(value, dict):
        fields = data_type.fields.items()
        return {key: _fill(value.get(key, kind.default_fill()), kind) for key, kind in fields}
    if dtype.kind == "b":
        return _BOOLS.get(str(value).lower(), value)
    if dtype.kind in "iumM":
        return _integer(value)
    if dtype.kind == "f" and isinstance(value, str) and _HEX_FLOAT.fullmatch(value):
        width = len(value) // 2 - 1  # readers disagree on too few digits, but not on too many
        wide = np.array(int(value, 16), f"u{width}").view(f"f{width}")
        return _real(float(wide)) if width > dtype.itemsize else value
    if dtype.kind == "f":
        return _real(value)
    if dtype.kind == "c" and value is not None:
        return list(map(_real, value if isinstance(value, list) else [value, 0]))
    if dtype.kind in "TU" and isinstance(value, int | str):
        return str(value)[: dtype.itemsize // 4 if dtype.kind == "U" else None]
    if dtype.kind in "SV" and value in (0, "0", ""):
        return None if isinstance(data_type, v2.StoredType) else ""
    return value


def _field(value: Any, *known: str) -> Any:
    """Keep a field's name and configuration, and of that only ``known`` keys if any are given."""
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        return value
    settings = value.get("configuration")
    if isinstance(settings, dict):
        settings = {key: item for key, item in settings.items() if not known or key in known}
    return {"name": value["name"], "configuration": {} if settings is None else settings}


def _parts(field: Any) -> tuple[str, dict[str, Any]]:
    """Return the name and the configuration of what :func:`_field` returned, if it has both."""
    if isinstance(field, dict) and isinstance(field.get("configuration"), dict):
        return str(field.get("name")), field["configuration"]
    return "", {}


def _codecs(codecs: Any, rank: int) -> Any:
    if not isinstance(codecs, list):
        return codecs
    mended = [_field({"name": codec} if isinstance(codec, str) else codec) for codec in codecs]
    for name, settings in map(_parts, mended):
        if name in _COMPRESSORS or name == "crc32c":
            settings.clear()
            settings.update(_COMPRESSORS.get(name, {}))
        elif name.startswith("numcodecs."):
            settings.pop("id", None)
        elif name == "transpose" and "order" in settings:
            order, axes = settings["order"], list(range(rank))
            settings["order"] = axes if order == "C" else axes[::-1] if order == "F" else order
        elif name == "sharding_indexed":
            settings["chunk_shape"] = _whole(settings.get("chunk_shape"))
            for key, default in _SHARD_DEFAULTS.items():
                settings[key] = _codecs(settings.get(key, default), rank + (key != "codecs"))
        elif name == "cast_value" and isinstance(settings.get("scalar_map"), dict):
            ways = settings["scalar_map"].items()
            settings["scalar_map"] = {way: _pairs(pairs) for way, pairs in ways}
    return mended


def _pairs(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_pairs, value))
    return _real(value) if isinstance(value, float) or value == "+Infinity" else value


def _chunks(chunks: Any, shape: Any) -> Any:
    """An empty axis has no chunks, so their length there does not matter."""
    chunks = _whole(chunks)
    if not isinstance(chunks, list) or not isinstance(shape, list) or len(chunks) != len(shape):
        return chunks
    return [1 if length == n == 0 else length for length, n in zip(chunks, shape, strict=True)]


def _data_type(value: Any, fill: Any) -> Any:
    field = _field(value)
    name, settings = _parts(field)
    if name == "struct" and isinstance(fields := settings.get("fields"), list):
        if isinstance(fill, str) or any(isinstance(entry, list) for entry in fields):
            field["name"] = "structured"  # zarr-python's older spelling, under the newer name
    elif re.fullmatch(r"bool|(u?int|float|complex)\d+", name):
        return name
    return field


def _mend_v3(document: dict[str, Any]) -> None:
    shape = document.get("shape")
    for key in ("dimension_names", "storage_transformers"):
        if document.get(key) in (None, {}):
            document.pop(key, None)
    if "chunk_key_encoding" in document:
        document["chunk_key_encoding"] = _field(document["chunk_key_encoding"])
    if "chunk_grid" in document:
        grid = _field(document["chunk_grid"], "chunk_shape", "chunk_shapes", "kind")
        if "chunk_shape" in (settings := _parts(grid)[1]):
            settings["chunk_shape"] = _chunks(settings["chunk_shape"], shape)
        document["chunk_grid"] = grid
    if "codecs" in document:
        rank = len(shape) if isinstance(shape, list) else 0
        document["codecs"] = _codecs(document["codecs"], rank)
    if "data_type" in document and "fill_value" in document:
        spelling = document["data_type"] = _data_type(document["data_type"], document["fill_value"])
        document["fill_value"] = _fill(document["fill_value"], DataType._read(spelling, (), []))


def _v2_codec(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    if f"numcodecs.{entry.get('id')}" in _COMPRESSORS:
        return {"id": entry["id"]}
    if entry.get("id") == "lzma" and entry.get("format", 1) in (1, 2):
        return {"id": "lzma"}
    if entry.get("id") == "shuffle":  # netCDF writes every number as a string
        return {key: _integer(value) for key, value in entry.items()}
    return entry


def _mend_v2(document: dict[str, Any]) -> None:
    if document.get("dimension_separator") is None:
        document.pop("dimension_separator", None)
    if "chunks" in document:
        document["chunks"] = _chunks(document["chunks"], document.get("shape"))
    if isinstance(spelling := document.get("dtype"), str) and re.fullmatch(r"[biu]1|O", spelling):
        document["dtype"] = f"|{spelling}"
    filters = document.get("filters")
    document["filters"] = list(map(_v2_codec, filters)) if isinstance(filters, list) else filters
    if "compressor" in document:
        document["compressor"] = _v2_codec(document["compressor"])
    document["fill_value"] = _fill(document.get("fill_value"), v2.read_array(document)[0].data_type)


def mended(document: Any) -> Any:
    """Return a copy of an array's document, as parsed from JSON, without its slips."""
    try:
        json_problems(document)
    except TooDeepError:
        return document
    if not isinstance(document, dict):
        return document
    document = dict(document)
    if document.get("attributes") in (None, []):
        document.pop("attributes", None)
    for key in {"zarr_format", "shape"} & set(document):
        document[key] = _whole(document[key])
    (_mend_v2 if v2.is_v2(document) else _mend_v3)(document)
    return document
