"""Validate Zarr v3 array documents, and define codecs and data types of your own.

Codecs are read as a pipeline: each is judged against the chunk that it is handed. All problems
come back at once, and no JSON value makes a check raise. The names and the problems' locations
follow zarr-metadata's.
"""

from collections.abc import Sequence
from typing import Any

from leafcube._checks import integer
from leafcube.formats.zarr import validation
from leafcube.formats.zarr.array import ArrayMetadata
from leafcube.formats.zarr.codecs import (
    ArrayToArrayCodec,
    ArrayToBytesCodec,
    BytesToBytesCodec,
    Chunk,
    Codec,
    Stage,
)
from leafcube.formats.zarr.data_types import DataType, storage_class
from leafcube.formats.zarr.definitions import Configuration, register, unregister
from leafcube.formats.zarr.fill import fill_problems
from leafcube.formats.zarr.grids import Grid, Lengths
from leafcube.formats.zarr.nodes import default_array_metadata_v3, read_data_type
from leafcube.formats.zarr.problems import Problem

__all__ = [
    "ArrayMetadata",
    "ArrayToArrayCodec",
    "ArrayToBytesCodec",
    "BytesToBytesCodec",
    "Chunk",
    "Codec",
    "Configuration",
    "DataType",
    "Problem",
    "Stage",
    "check_fill_round_trip",
    "chunk_grid_lengths",
    "default_array_metadata_v3",
    "read_pipeline",
    "register",
    "storage_of",
    "unregister",
    "validate_array_metadata_v3",
]


def validate_array_metadata_v3(document: Any) -> tuple[Problem, ...]:
    """Return every problem of an array document, as parsed from JSON; none if it is valid.

    A name without a definition is no problem, and nothing is assumed about what it hands on.

    Examples
    --------
    >>> import leafcube as lc
    >>> document = lc.metadata.default_array_metadata_v3((12, 20), "int16")
    >>> document["codecs"] = [{"name": "transpose", "configuration": {"order": [0]}}, "bytes"]
    >>> for problem in lc.metadata.validate_array_metadata_v3(document):
    ...     print(problem)
    codecs.0.configuration.order: has 1 axes, and the chunk it is handed has 2
    codecs.1.configuration.endian: is required for int16
    """
    return () if isinstance(document, ArrayMetadata) else validation.read_array(document)[1]


def check_fill_round_trip(document: Any) -> tuple[Problem, ...]:
    """Return the codecs at which the fill value cannot be encoded, or comes back changed.

    This is apart from validation because zarr-python writes such arrays; reading one warns. A
    document that is not valid is not judged.

    Examples
    --------
    >>> import leafcube as lc
    >>> document = lc.metadata.default_array_metadata_v3((4,), "float32", fill_value=0.5)
    >>> cast = {"name": "cast_value", "configuration": {"data_type": "uint8"}}
    >>> document["codecs"] = [cast, "bytes"]
    >>> print(*lc.metadata.check_fill_round_trip(document))
    codecs.0.configuration: the fill value 0.5 is stored as 0 and comes back as 0.0
    """
    document = document.document if isinstance(document, ArrayMetadata) else document
    reading, problems = validation.read_array(document)
    if problems:
        return ()
    return tuple(fill_problems(reading.data_type, document["fill_value"], reading.stages))


def read_pipeline(
    codecs: Any, chunk: Chunk | None = None
) -> tuple[tuple[Stage, ...], tuple[Problem, ...]]:
    """Return the stages of a document's ``codecs`` when handed ``chunk``, and their problems.

    Locations start at ``"codecs"``, as they would in the document.

    Examples
    --------
    >>> import leafcube as lc
    >>> codecs = [{"name": "transpose", "configuration": {"order": [1, 0]}}, "bytes", "crc32c"]
    >>> stages, problems = lc.metadata.read_pipeline(codecs, lc.metadata.Chunk([2, 5], "uint8"))
    >>> stages[1].incoming.shape, stages[2].incoming, problems
    ((5, 2), None, ())
    """
    if not isinstance(chunk, Chunk | None):
        raise TypeError(f"chunk must be a Chunk, got {type(chunk).__name__}")

    def read(problems: list[Problem]) -> tuple[Stage, ...]:
        return validation.read_codecs(codecs, chunk or Chunk(), problems)

    return validation.guarded(codecs, ("codecs",), read, ())


def chunk_grid_lengths(grid: Any, shape: Sequence[int]) -> tuple[Lengths, tuple[Problem, ...]]:
    """Return the set of chunk lengths along each axis of ``shape``, and the grid's problems.

    Every axis is None if the grid is unknown, faulty, or does not fit the shape.

    Examples
    --------
    >>> import leafcube as lc
    >>> settings = {"kind": "inline", "chunk_shapes": [5, [[4, 3], 8]]}
    >>> grid = {"name": "rectilinear", "configuration": settings}
    >>> lengths, problems = lc.metadata.chunk_grid_lengths(grid, (12, 20))
    >>> [sorted(axis) for axis in lengths], problems
    ([[5], [4, 8]], ())
    """
    extents, loc = [integer("a length of shape", n, 0) for n in shape], ("chunk_grid",)

    def read(problems: list[Problem]) -> Lengths:
        return Grid._read(grid, loc, problems).lengths(extents, loc, problems)

    return validation.guarded(grid, loc, read, (None,) * len(extents))


def storage_of(data_type: Any) -> str | None:
    """Return ``"single_byte"``, ``"multi_byte"`` or ``"variable_length"``; None if unknown.

    Examples
    --------
    >>> import leafcube as lc
    >>> [lc.metadata.storage_of(name) for name in ("bool", "float32", "string", "r16")]
    ['single_byte', 'multi_byte', 'variable_length', None]
    """
    return storage_class(
        data_type if isinstance(data_type, DataType) else read_data_type(data_type)[0]
    )
