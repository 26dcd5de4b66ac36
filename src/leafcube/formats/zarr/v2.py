"""A Zarr 2 array's document, read as the parts of a Zarr 3 array.

The document is ``.zarray``, with ``.zattrs`` as its ``attributes``. Order F is a transpose, and
the filters and the compressor become one list of codecs. Problems are located in ``.zarray``.
"""

import base64
import codecs as text_codecs
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr import numcodecs_codecs as numeric
from leafcube.formats.zarr import v2_codecs, validation
from leafcube.formats.zarr.codecs import ArrayToBytesCodec, Chunk, Codec, Stage
from leafcube.formats.zarr.data_types import DataType, check_base64, spell_dtype
from leafcube.formats.zarr.grids import Grid, KeyEncoding
from leafcube.formats.zarr.problems import ARRAYS, Location, Problem, is_integer, show, wrong_type

ARRAY, GROUP, ATTRIBUTES, CONSOLIDATED = ".zarray", ".zgroup", ".zattrs", ".zmetadata"
_REQUIRED = ("shape", "chunks", "dtype", "compressor", "fill_value", "order", "filters")
_TYPE_STRING = re.compile(r"[<>|]([biufcSUV]\d{1,9}|[mM]8(\[\w+\])?|O)")
_OBJECT_CODECS = ("vlen-utf8", "vlen-bytes", "vlen-array", "json2", "categorize")
_MOST_FILTERS = 64


@dataclass
class Reading(validation.Reading):
    unknown: list[Problem] = field(default_factory=list)
    """The codecs that leafcube does not know."""


def is_v2(document: Any) -> bool:
    """Say whether a document claims format 2, and is laid out as one."""
    version = document.get("zarr_format") if isinstance(document, dict) else None
    return isinstance(version, int | float) and version == 2 and "node_type" not in document


class StoredType(DataType):
    """A NumPy type, with Zarr 2's spelling of a fill value. Null reads as zero, empty or NaT."""

    def __init__(self, stored: np.dtype[Any]) -> None:
        self.name, self.configuration, self.stored = str(stored), {}, stored
        self.dtype = stored if stored.hasobject else stored.newbyteorder("=")
        self.like: DataType | None = None
        """The Zarr 3 type whose fill values are spelled alike."""
        if stored.kind in "biufcmMU":
            self.like = DataType._read(spell_dtype(stored), (), [])

    def check_fill(self, value: Any) -> Iterable[Problem]:
        if value is None or self.stored.hasobject:
            return ()
        if self.like is not None:
            return self.like.check_fill(value)
        size = self.stored.itemsize
        return check_base64(value, size if self.stored.names else 0, size)

    def scalar(self, value: Any) -> NDArray[Any]:
        if self.like is not None:
            return self.like.scalar(self.like.default_fill() if value is None else value)
        if self.stored.kind == "T":  # zarr-python 2 fills every array with 0 by default
            return np.array("" if value is None else str(value), self.dtype)
        if self.stored.kind == "O":
            return v2_codecs.objects([value]).reshape(())
        data = base64.b64decode(value or "").ljust(self.stored.itemsize, b"\0")
        return np.ndarray((), self.stored, data).astype(self.dtype)


class _ByteStrings(StoredType):
    def check_fill(self, value: Any) -> Iterable[Problem]:
        return check_base64(value) if value else ()

    def scalar(self, value: Any) -> NDArray[Any]:
        return np.array(base64.b64decode(value or ""), object)


def _numpy_type(spelling: Any) -> np.dtype[Any]:
    if isinstance(spelling, str) and _TYPE_STRING.fullmatch(spelling):
        dtype = np.dtype(spelling)
        if dtype.kind != "O":
            spell_dtype(dtype)  # refuses long doubles, whose bytes differ between machines
    elif isinstance(spelling, ARRAYS) and all(isinstance(entry, ARRAYS) for entry in spelling):
        dtype = np.dtype(
            [(name, _numpy_type(kind), *map(tuple, shape)) for name, kind, *shape in spelling]
        )
    else:
        raise ValueError
    if not dtype.itemsize or (dtype.hasobject and dtype.names):
        raise ValueError
    return dtype


def _read_dtype(spelling: Any, loc: Location, problems: list[Problem]) -> np.dtype[Any] | None:
    try:
        return _numpy_type(spelling)
    except (TypeError, ValueError, OverflowError):
        wanted = "a NumPy type such as '<f4', or a list of fields"
        problems.append(Problem(loc, f"expected {wanted}, got {show(spelling)}"))
        return None


def _field(kind: Any, name: str, **configuration: Any) -> Any:
    return kind._read({"name": name, "configuration": configuration}, (), [])


def _entries(document: dict[str, Any], problems: list[Problem]) -> list[tuple[Location, Any]]:
    """Return the filters and then the compressor, each with its place."""
    filters = document.get("filters")
    if filters is not None and not (isinstance(filters, ARRAYS) and len(filters) <= _MOST_FILTERS):
        problems.append(wrong_type(("filters",), f"null or up to {_MOST_FILTERS} codecs", filters))
        filters = None
    entries: list[tuple[Location, Any]] = [(("filters", i), f) for i, f in enumerate(filters or ())]
    if document.get("compressor") is not None:
        entries.append((("compressor",), document["compressor"]))
    named = []
    for loc, entry in entries:
        if isinstance(entry, dict) and isinstance(entry.get("id"), str):
            named.append((loc, entry))
        else:
            problems.append(wrong_type(loc, "an object with an id", entry))
    return named


def _object_codec(
    entry: dict[str, Any], loc: Location, stored: np.dtype[Any], problems: list[Problem]
) -> tuple[StoredType, Codec | None]:
    """Return the type of an array of strings or other objects, and what makes bytes of them."""
    name, data_type = entry["id"], StoredType(stored)
    if stored.kind != "O" and (name, stored.kind) != ("categorize", "U"):
        problems.append(Problem(loc, f"{name} stores objects, and is handed {stored}"))
    elif name == "vlen-utf8":
        return StoredType(np.dtypes.StringDType()), _field(Codec, name)
    elif name == "vlen-bytes":
        return _ByteStrings(stored), _field(Codec, name)
    elif name == "json2":
        try:
            encoding = text_codecs.lookup(entry.get("encoding", "utf-8")).name
            "".encode(encoding)
            return data_type, v2_codecs.Json(encoding)
        except (LookupError, TypeError, ValueError):
            problems.append(wrong_type((*loc, "encoding"), "a text encoding", entry["encoding"]))
    else:
        key, kinds = ("dtype", "biufcmM") if name == "vlen-array" else ("astype", "iu")
        items = _read_dtype(entry.get(key, "|u1"), (*loc, key), problems)
        labels = entry.get("labels")
        if items is not None and items.kind not in kinds:
            problems.append(Problem((*loc, key), f"{name} cannot store {items}"))
        elif items is not None and name == "vlen-array":
            return data_type, v2_codecs.VlenArray(items)
        elif not isinstance(labels, ARRAYS) or not all(isinstance(text, str) for text in labels):
            problems.append(wrong_type((*loc, "labels"), "a list of strings", labels))
        elif items is not None:
            return data_type, v2_codecs.Categories(list(labels), items)
    return data_type, None


def _buffer_codecs(
    entries: list[tuple[Location, Any]],
    shape: tuple[int, ...],
    items: np.dtype[Any] | None,
    reading: Reading,
    problems: list[Problem],
) -> Iterable[Codec]:
    """Yield the codecs that follow a chunk's bytes, which hold ``items`` if that is known."""
    for loc, entry in entries:
        name = f"numcodecs.{entry['id']}"
        if Codec._definition(name) is None:
            reading.unknown.append(Problem(loc, f"the codec {show(entry['id'])} is unknown"))
            items = None
            continue
        found: list[Problem] = []
        settings = {key: value for key, value in entry.items() if key != "id"}
        codec = Codec._read({"name": name, "configuration": settings}, (), found)
        problems += [Problem((*loc, *at[1:]), message, kind) for at, message, kind in found]
        if codec.status != "read":
            items = None
        elif isinstance(codec, numeric.BitRound):
            pass  # there is nothing to undo
        elif isinstance(codec, numeric.PackBits):
            yield v2_codecs.PackedBits(codec, np.dtype(bool), np.dtype(np.uint8))
            items = None
        elif isinstance(codec, numeric.Filter):
            encoded = codec.decoded if codec.encoded is None else codec.encoded
            yield v2_codecs.BufferFilter(codec, codec.decoded, encoded)
            flattens = isinstance(codec, numeric.Delta | numeric.FixedScaleOffset)
            shape = (math.prod(shape),) if flattens else shape
            items = encoded if items is not None and items == codec.decoded else None
        elif not isinstance(codec, ArrayToBytesCodec):
            yield codec
            items = None
        elif items is None or items.kind not in "iuf" or not items.isnative:
            reading.unknown.append(Problem(loc, f"{entry['id']} is not handed plain numbers"))
        else:
            yield v2_codecs.NumberCompressor(codec, Chunk(shape, items.name))
            items = None


def _read_chunks(chunks: Any, rank: int | None, problems: list[Problem]) -> tuple[int, ...] | None:
    if not isinstance(chunks, ARRAYS) or not all(map(is_integer, chunks)):
        problems.append(wrong_type(("chunks",), "a list of integers", chunks))
    elif min(chunks, default=1) < 1:
        problems.append(Problem(("chunks",), f"a length must be at least 1, got {show(chunks)}"))
    elif rank not in (None, len(chunks)):
        problems.append(Problem(("chunks",), f"has {len(chunks)} axes, and the array has {rank}"))
    else:
        return tuple(chunks)
    return None


def _read_members(document: dict[str, Any], problems: list[Problem]) -> Reading:
    problems += validation.missing(document, _REQUIRED)
    problems += group_problems(document)
    reading = Reading()
    if "shape" in document:
        reading.shape = validation.read_shape(document["shape"], problems)
    rank = None if reading.shape is None else len(reading.shape)
    chunks = _read_chunks(document["chunks"], rank, problems) if "chunks" in document else None
    for key, choices in (("order", ("C", "F")), ("dimension_separator", (".", "/"))):
        if (value := document.get(key, choices[0])) not in choices:
            wanted = " or ".join(map(repr, choices))
            problems.append(Problem((key,), f"expected {wanted}, got {show(value)}"))
    entries = _entries(document, problems)
    stored = _read_dtype(document["dtype"], ("dtype",), problems) if "dtype" in document else None
    if stored is None:
        return reading

    data_type, serializer = StoredType(stored), None
    if entries and entries[0][1]["id"] in _OBJECT_CODECS:
        loc, entry = entries.pop(0)
        data_type, serializer = _object_codec(entry, loc, stored, problems)
    elif stored.kind != "O":
        serializer = v2_codecs.StoredItems(stored)
    elif not entries or Codec._definition(f"numcodecs.{entries[0][1]['id']}"):
        problems.append(Problem(("filters",), "must start with a codec for objects"))
    problems += [p.under("fill_value") for p in data_type.check_fill(document.get("fill_value"))]
    codecs: list[Codec] = [] if serializer is None else [serializer]
    if document.get("order") == "F" and chunks and not isinstance(serializer, v2_codecs.Json):
        codecs.insert(0, _field(Codec, "transpose", order=list(range(len(chunks)))[::-1]))
    items = stored if isinstance(serializer, v2_codecs.StoredItems) else None
    codecs += _buffer_codecs(entries, chunks or (), items, reading, problems)

    reading.data_type = data_type
    reading.grid = _field(Grid, "regular", chunk_shape=chunks)
    reading.keys = _field(KeyEncoding, "v2", separator=document.get("dimension_separator", "."))
    reading.stages = tuple(Stage(codec, None, {}) for codec in codecs)
    return reading


def read_array(document: dict[str, Any]) -> tuple[Reading, tuple[Problem, ...]]:
    """Return what could be read of an array's document, and all of its problems."""
    return validation.guarded(document, (), lambda found: _read_members(document, found), Reading())


def group_problems(document: dict[str, Any]) -> list[Problem]:
    """Return the problems of the members that arrays and groups share."""
    problems = validation.missing(document, ["zarr_format"])
    version = document.get("zarr_format", 2)
    if not is_integer(version) or version != 2:
        problems.append(Problem(("zarr_format",), f"expected 2, got {show(version)}"))
    if not isinstance(document.get("attributes", {}), dict):
        problems.append(wrong_type(("attributes",), "an object", document["attributes"]))
    return problems


def dimension_names(attributes: dict[str, Any], rank: int) -> list[str] | None:
    """Return the names of the axes, as xarray records them."""
    names = attributes.get("_ARRAY_DIMENSIONS")
    sound = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if sound and len(names or ()) == rank else None
