"""The three kinds of codec, the chunk that each is handed, and the walk along a pipeline."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube._checks import integer
from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.data_types import DataType, numpy_type
from leafcube.formats.zarr.definitions import Field
from leafcube.formats.zarr.grids import Lengths
from leafcube.formats.zarr.problems import Location, Problem

_KINDS = ("array_to_array", "array_to_bytes", "bytes_to_bytes")


def _axis_lengths(axis: Any) -> frozenset[int] | None:
    if axis is None or isinstance(axis, frozenset):
        return axis
    lengths = axis if isinstance(axis, Iterable) else [axis]
    return frozenset(integer("a chunk length", length, 1) for length in lengths)


class Chunk:
    """What is known of the array that a codec is handed.

    ``lengths`` is None if even the rank is unknown. Otherwise each axis has the set of lengths
    that chunks take along it (one integer will do), or None. ``data_type`` is spelled as in a
    document, or None; one that is unknown or faulty is kept with that ``status``.

    Examples
    --------
    >>> import leafcube as lc
    >>> chunk = lc.metadata.Chunk([4, {2, 6}, None], "int16")
    >>> chunk.rank, chunk.lengths[0], chunk.data_type.storage
    (3, frozenset({4}), 'multi_byte')
    """

    def __init__(self, lengths: Iterable[Any] | None = None, data_type: Any = None) -> None:
        self.lengths: Lengths | None = None
        if lengths is not None:
            self.lengths = tuple(map(_axis_lengths, lengths))
        if data_type is not None and not isinstance(data_type, DataType):
            data_type = DataType._read(data_type, (), [])
        self.data_type: DataType | None = data_type

    def __repr__(self) -> str:
        return f"Chunk({self.lengths!r}, {self.data_type!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Chunk):
            return NotImplemented
        return (self.lengths, self.data_type) == (other.lengths, other.data_type)

    def __hash__(self) -> int:
        return hash((self.lengths, self.data_type))

    @property
    def rank(self) -> int | None:
        """The number of axes, if it is known."""
        return None if self.lengths is None else len(self.lengths)

    @property
    def known_type(self) -> DataType | None:
        """The data type if it was read, so that rules may judge it."""
        known = self.data_type is not None and self.data_type.status == "read"
        return self.data_type if known else None

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The one shape of a chunk that is being encoded or decoded."""
        if self.lengths is None or any(axis is None or len(axis) != 1 for axis in self.lengths):
            raise FormatError("a codec is handed a chunk of unknown shape")
        return tuple(length for axis in self.lengths for length in axis or ())

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of a chunk that is being encoded or decoded."""
        dtype = numpy_type(self.data_type)
        if dtype is None:
            name = "that a codec is handed" if self.data_type is None else repr(self.data_type.name)
            raise FormatError(f"the data type {name} is not one that leafcube can read")
        return dtype


class Codec(Field):
    """What all codecs share. Subclass one of the three kinds to define one."""

    _definitions: ClassVar[dict[str, type[Any]]] = {}
    _may_be_waived = True

    kind: ClassVar[str | None] = None
    """array_to_array, array_to_bytes or bytes_to_bytes; None for an unknown codec."""
    fixed_size: bool = False
    """The output's size follows from the input's, as a shard index requires."""

    def check_chunk(self, chunk: Chunk) -> Iterable[Problem]:
        """Yield the problems of being handed ``chunk``, located from the configuration."""
        return ()

    def pipelines(self, chunk: Chunk) -> Mapping[str, tuple[Sequence["Codec"], Chunk]]:
        """Map each member that holds a nested pipeline to its codecs and their first chunk."""
        return {}

    def _only_validates(self) -> FormatError:
        return FormatError(f"the codec {self.name!r} is defined for validation only")


class ArrayToArrayCodec(Codec):
    """A codec such as ``transpose``. ``chunk`` is always the decoded side."""

    kind = _KINDS[0]
    fixed_size = True
    elementwise = False
    """Each value is coded alone, so a shard after this codec can be read in parts."""

    def hands_on(self, chunk: Chunk) -> Chunk:
        """Return what the next codec is handed. Unless this is overridden, nothing is known."""
        return Chunk()

    def encode(self, array: NDArray[Any], chunk: Chunk) -> NDArray[Any]:
        raise self._only_validates()

    def decode(self, array: NDArray[Any], chunk: Chunk) -> NDArray[Any]:
        raise self._only_validates()


class ArrayToBytesCodec(Codec):
    """A codec such as ``bytes``."""

    kind = _KINDS[1]

    def encoded_size(self, chunk: Chunk) -> int | None:
        """Return the length of an encoded chunk, if it is fixed."""
        return None

    def encode(self, array: NDArray[Any], chunk: Chunk) -> Buffer:
        raise self._only_validates()

    def decode(self, data: Buffer, chunk: Chunk) -> NDArray[Any]:
        raise self._only_validates()


class BytesToBytesCodec(Codec):
    """A codec such as ``zstd`` or ``crc32c``."""

    kind = _KINDS[2]

    def encoded_size(self, size: int) -> int | None:
        """Return the length that ``size`` bytes encode to, if it is fixed."""
        return None

    def encode(self, data: Buffer) -> Buffer:
        raise self._only_validates()

    def decode(self, data: Buffer, limit: int) -> Buffer:
        """Return the decoded bytes; raise ``FormatError`` rather than make more than ``limit``."""
        raise self._only_validates()


class Stage(NamedTuple):
    """A codec at its place in a pipeline."""

    codec: Codec
    incoming: Chunk | None
    """The chunk it is handed; None if that is bytes, or not known to be an array."""
    inner: Mapping[str, tuple["Stage", ...]]
    """The stages of nested pipelines: for a shard, ``"codecs"`` and ``"index_codecs"``."""


def _check_order(codecs: Sequence[Codec], loc: Location, problems: list[Problem]) -> None:
    furthest: Codec | None = None
    for i, codec in enumerate(codecs):
        if codec.kind is None:
            continue
        # The names of the kinds sort in pipeline order.
        if furthest is None or codec.kind > str(furthest.kind):
            furthest = codec
        elif codec.kind != furthest.kind or codec.kind == "array_to_bytes":
            message = (
                f"{codec.name} ({codec.kind}) cannot follow {furthest.name} ({furthest.kind}): "
                "the order is array_to_array codecs, one array_to_bytes, then bytes_to_bytes"
            )
            problems.append(Problem((*loc, i), message))
    if not any(codec.kind in (None, "array_to_bytes") for codec in codecs):
        problems.append(Problem(loc, "needs one array_to_bytes codec, such as 'bytes'"))


def walk(
    codecs: Sequence[Codec], chunk: Chunk, loc: Location, problems: list[Problem]
) -> tuple[Stage, ...]:
    """Judge the order of ``codecs``, then each against the chunk that reaches it."""
    _check_order(codecs, loc, problems)
    stages = []
    handed: Chunk | None = chunk
    for i, codec in enumerate(codecs):
        if codec.kind in (None, "bytes_to_bytes"):
            stages.append(Stage(codec, None if codec.kind else handed, {}))
            handed = None
            continue
        incoming, inner = handed or Chunk(), {}
        if codec.status == "read":
            at = (*loc, i, "configuration")
            problems += [problem.under(*at) for problem in codec.check_chunk(incoming)]
            for key, (nested, first) in codec.pipelines(incoming).items():
                inner[key] = walk(nested, first, (*at, key), problems)
        stages.append(Stage(codec, incoming, inner))
        handed = None
        if isinstance(codec, ArrayToArrayCodec):
            handed = codec.hands_on(incoming) if codec.status == "read" else Chunk()
    return tuple(stages)
