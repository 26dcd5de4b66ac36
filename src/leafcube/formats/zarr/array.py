"""The parsed form of an array document that leafcube can read."""

from collections.abc import Iterable, Iterator
from typing import Any

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.zarr import v2
from leafcube.formats.zarr.codecs import Chunk, Stage
from leafcube.formats.zarr.fill import follow_fill
from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import Layout
from leafcube.formats.zarr.problems import Location, Problem, show
from leafcube.formats.zarr.validation import (
    OPTIONAL_MEMBERS,
    REQUIRED_MEMBERS,
    Reading,
    read_array,
)

MAX_RANK = 32
MAX_ITEM_BYTES = 2**24
MAX_LENGTH = 2**62
_PROBLEMS_SHOWN = 5


def _unknown_codecs(stages: tuple[Stage, ...], loc: Location) -> Iterator[Problem]:
    for i, stage in enumerate(stages):
        if stage.codec.status == "unknown":
            yield Problem((*loc, i), f"the codec {show(stage.codec.name)} is unknown")
        for key, nested in stage.inner.items():
            yield from _unknown_codecs(nested, (*loc, i, "configuration", key))


def unknown_parts(document: dict[str, Any], reading: Reading) -> Iterator[Problem]:
    """Yield what a valid document asks a reader to understand, and leafcube does not."""
    if isinstance(reading, v2.Reading):
        yield from reading.unknown
        return
    fields = reading.data_type, reading.grid, reading.keys
    for key, field in zip(("data_type", "chunk_grid", "chunk_key_encoding"), fields, strict=True):
        if field is not None and field.status == "unknown":
            yield Problem((key,), f"{show(field.name)} is unknown")
    yield from _unknown_codecs(reading.stages, ("codecs",))
    if document.get("storage_transformers"):
        yield Problem(("storage_transformers",), "no storage transformer is supported")
    for key, value in document.items():
        waived = isinstance(value, dict) and value.get("must_understand") is False
        if key not in REQUIRED_MEMBERS and key not in OPTIONAL_MEMBERS and not waived:
            yield Problem((key,), 'is unknown, and not marked "must_understand": false')


def _listing(problems: Iterable[Problem]) -> str:
    lines = list(map(str, problems))
    more = len(lines) - _PROBLEMS_SHOWN
    return "; ".join(lines[:_PROBLEMS_SHOWN] + [f"and {more} more"] * (more > 0))


def _uniform(axes: tuple[Axis, ...]) -> tuple[int, ...] | None:
    steps = tuple(axis.step for axis in axes if axis.step is not None)
    return steps if len(steps) == len(axes) else None


def read_either(document: Any) -> tuple[Reading, tuple[Problem, ...]]:
    """Return what could be read of an array document of either format, and all its problems."""
    return v2.read_array(document) if v2.is_v2(document) else read_array(document)


def _read_soundly(document: Any, name: str) -> Reading:
    kind = document.get("node_type") if isinstance(document, dict) else None
    if isinstance(kind, str) and kind == "group":
        raise FormatError(f"{name} describes a group, not an array")
    reading, problems = read_either(document)
    if problems:
        raise FormatError(f"{name} is not valid: {_listing(problems)}")
    if unknown := _listing(unknown_parts(document, reading)):
        raise FormatError(f"{name} cannot be read: {unknown}")
    return reading


class ArrayMetadata:
    """An array document, parsed once for the many calls that take one. It pickles.

    A document that is invalid, or uses what leafcube cannot read, is a ``FormatError`` that starts
    with ``name``. A fill value that does not survive the array's casts is a warning. For
    Zarr 2, the document is ``.zarray``, with ``.zattrs`` as its ``attributes``.

    Attributes
    ----------
    document, attributes, dimension_names
        As given.
    shape, dtype, fill_value
        NumPy's, in native byte order. A null fill value is None.
    chunk_shape, inner_shape
        The shape of a stored object and of an innermost chunk, in the array's axes. They are
        equal without sharding, and None where a rectilinear grid makes them vary.

    Examples
    --------
    >>> import leafcube as lc
    >>> document = lc.metadata.default_array_metadata_v3((100, 50), "int16", chunk_shape=(10, 25))
    >>> meta = lc.metadata.ArrayMetadata(document)
    >>> meta.dtype, meta.chunk_shape, meta.chunk_key((3, 1))
    (dtype('int16'), (10, 25), 'c/3/1')
    """

    def __init__(self, document: Any, *, name: str = "the array document") -> None:
        reading = _read_soundly(document, name)
        shape, data_type, grid, keys = reading.shape, reading.data_type, reading.grid, reading.keys
        assert shape is not None and data_type and grid and keys  # noqa: PT018
        self.document: dict[str, Any] = document
        self.attributes: dict[str, Any] = document.get("attributes", {})
        names = document.get("dimension_names")
        if isinstance(reading, v2.Reading):
            names = v2.dimension_names(self.attributes, len(shape))
        self.dimension_names: tuple[str | None, ...] | None = (
            None if names is None else tuple(names)
        )
        self.shape: tuple[int, ...] = shape
        self._keys = keys
        try:
            self.dtype = Chunk((), data_type).dtype
            axes = grid.axes(shape)
            self._check_limits(axes)
            fill = data_type.scalar(document["fill_value"])
            self._layout = layout = Layout(shape, data_type, axes, reading.stages)
            layout.chain(tuple(axis.span(0)[1] for axis in layout.inner_grid))
        except ValueError as error:
            raise FormatError(f"{name} cannot be read: {error}") from None
        self.fill_value: Any = None if document["fill_value"] is None else fill[()]
        self.chunk_shape = _uniform(layout.grid)
        self.inner_shape = _uniform(layout.inner_grid)
        slot_fills, losses = follow_fill(fill, reading.stages)
        layout.fills = [fill, *slot_fills, *[fill] * (len(layout.levels) - len(slot_fills))]
        if losses:
            warn(f"{name}: {_listing(losses)}")

    def _check_limits(self, axes: tuple[Axis, ...]) -> None:
        if len(self.shape) > MAX_RANK:
            raise FormatError(f"it has more than {MAX_RANK} axes")
        if self.dtype.itemsize > MAX_ITEM_BYTES:
            raise FormatError(f"one element takes more than {MAX_ITEM_BYTES} bytes")
        if max([*self.shape, *(axis.lengths[-1] for axis in axes)], default=0) > MAX_LENGTH:
            raise FormatError("an axis or a chunk is longer than 2**62")

    def __repr__(self) -> str:
        return f"<ArrayMetadata {self.dtype} {self.shape}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArrayMetadata):
            return NotImplemented
        return self.document == other.document

    def __hash__(self) -> int:
        return hash(self.shape)

    def chunk_key(self, index: Iterable[int]) -> str:
        """Return the key, under the array's own path, of the stored object at ``index``."""
        return self._keys.key(index)


def parsed(meta: Any) -> ArrayMetadata:
    """Return a ``meta`` argument in its parsed form."""
    if isinstance(meta, ArrayMetadata):
        return meta
    if not isinstance(meta, dict):
        raise TypeError(f"meta must be an array document or its parsed form, got {show(meta)}")
    return ArrayMetadata(meta)


def layout_of(meta: ArrayMetadata) -> Layout:
    """Return the part of the parsed form that is leafcube's own business."""
    return meta._layout
