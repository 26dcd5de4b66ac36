"""Reading an array document member by member, and collecting every problem on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from leafcube.formats.zarr.codecs import Chunk, Codec, Stage, walk
from leafcube.formats.zarr.data_types import DataType
from leafcube.formats.zarr.definitions import Field
from leafcube.formats.zarr.grids import Grid, KeyEncoding
from leafcube.formats.zarr.problems import (
    ARRAYS,
    Location,
    Problem,
    TooDeepError,
    is_integer,
    json_problems,
    show,
    wrong_type,
)

T = TypeVar("T")

REQUIRED_MEMBERS = (
    "zarr_format",
    "node_type",
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
)
OPTIONAL_MEMBERS = ("attributes", "dimension_names", "storage_transformers")


class _Transformer(Field):
    _definitions = {}  # noqa: RUF012 - the specifications define none
    _may_be_waived = True


@dataclass
class Reading:
    """As much of a document as could be read."""

    shape: tuple[int, ...] | None = None
    data_type: DataType | None = None
    grid: Grid | None = None
    keys: KeyEncoding | None = None
    stages: tuple[Stage, ...] = field(default=())


def guarded(
    value: Any, loc: Location, read: Callable[[list[Problem]], T], fallback: T
) -> tuple[T, tuple[Problem, ...]]:
    """Return what ``read`` makes of a value that may not be JSON, and the problems of both."""
    try:
        not_json = json_problems(value, loc)
    except TooDeepError as error:
        return fallback, error.args
    problems: list[Problem] = []
    result = read(problems)
    if not_json:
        named = {problem.loc for problem in not_json}
        problems = not_json + [problem for problem in problems if problem.loc not in named]
    return result, tuple(problems)


def read_codecs(codecs: Any, chunk: Chunk, problems: list[Problem]) -> tuple[Stage, ...]:
    if not isinstance(codecs, ARRAYS):
        problems.append(wrong_type(("codecs",), "a list of codecs", codecs))
        return ()
    read = [Codec._read(codec, ("codecs", i), problems) for i, codec in enumerate(codecs)]
    return walk(read, chunk, ("codecs",), problems)


def _check_node(document: dict[str, Any], node_type: str, problems: list[Problem]) -> None:
    """Judge the members that arrays and groups share."""
    for key, wanted, kinds in (("zarr_format", 3, (int, float)), ("node_type", node_type, (str,))):
        value = document.get(key, wanted)
        if not isinstance(value, kinds) or isinstance(value, bool):
            problems.append(wrong_type((key,), show(wanted), value))
        elif value != wanted or isinstance(value, float):
            problems.append(Problem((key,), f"expected {show(wanted)}, got {show(value)}"))
    if not isinstance(document.get("attributes", {}), dict):
        problems.append(wrong_type(("attributes",), "an object", document["attributes"]))


def missing(document: dict[str, Any], keys: Sequence[str]) -> list[Problem]:
    return [Problem((key,), "is required", "missing_key") for key in keys if key not in document]


def read_shape(shape: Any, problems: list[Problem]) -> tuple[int, ...] | None:
    if not isinstance(shape, ARRAYS) or not all(map(is_integer, shape)):
        problems.append(wrong_type(("shape",), "a list of integers", shape))
    elif min(shape, default=0) < 0:
        problems.append(Problem(("shape",), f"a length cannot be negative, got {show(shape)}"))
    else:
        return tuple(shape)
    return None


def _check_names(names: Any, shape: tuple[int, ...] | None, problems: list[Problem]) -> None:
    loc = ("dimension_names",)
    if not isinstance(names, ARRAYS) or not all(isinstance(name, str | None) for name in names):
        problems.append(wrong_type(loc, "a list of strings or nulls", names))
    elif shape is not None and len(names) != len(shape):
        problems.append(Problem(loc, f"has {len(names)} names for {len(shape)} axes"))


def _read_members(document: Any, problems: list[Problem]) -> Reading:
    if not isinstance(document, dict):
        problems.append(wrong_type((), "an object", document))
        return Reading()

    def member(key: str, kind: Any) -> Any:
        return kind._read(document[key], (key,), problems) if key in document else None

    problems += missing(document, REQUIRED_MEMBERS)
    _check_node(document, "array", problems)
    shape = read_shape(document["shape"], problems) if "shape" in document else None
    data_type = member("data_type", DataType)
    if data_type is not None and data_type.status == "read" and "fill_value" in document:
        problems += [p.under("fill_value") for p in data_type.check_fill(document["fill_value"])]
    grid, keys = member("chunk_grid", Grid), member("chunk_key_encoding", KeyEncoding)
    lengths = None if shape is None else (None,) * len(shape)
    if shape is not None and grid is not None:
        lengths = grid.lengths(shape, ("chunk_grid",), problems)
    stages: tuple[Stage, ...] = ()
    if "codecs" in document:
        stages = read_codecs(document["codecs"], Chunk(lengths, data_type), problems)
    if "dimension_names" in document:
        _check_names(document["dimension_names"], shape, problems)
    transformers = document.get("storage_transformers", ())
    if not isinstance(transformers, ARRAYS):
        problems.append(wrong_type(("storage_transformers",), "a list", transformers))
    else:
        for i, transformer in enumerate(transformers):
            _Transformer._read(transformer, ("storage_transformers", i), problems)
    return Reading(shape, data_type, grid, keys, stages)


def read_array(document: Any) -> tuple[Reading, tuple[Problem, ...]]:
    """Return what could be read of an array document, and all of its problems."""
    return guarded(document, (), lambda problems: _read_members(document, problems), Reading())


def group_problems(document: dict[str, Any]) -> list[Problem]:
    """Return the problems of a group's own document."""
    problems = missing(document, REQUIRED_MEMBERS[:2])
    _check_node(document, "group", problems)
    return problems
