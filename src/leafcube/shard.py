"""Find and assemble the chunks of a Zarr shard, for callers who do their own I/O.

``place`` says which index to fetch, ``extent`` reads a byte range out of it, and ``pack`` builds a
shard. The three calls follow libzarr's. ``meta`` is an array document or its parsed form, level 0
is the outermost shard, and coordinates are always in the array's own axes.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from leafcube._checks import integer
from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.arguments import OutOfGridError, as_bytes, grid_index
from leafcube.formats.zarr.array import ArrayMetadata, layout_of, parsed
from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.layout import ShardLevel
from leafcube.formats.zarr.sharding import ABSENT_SLOT, ShardIndex

__all__ = ["Extent", "Placement", "extent", "pack", "place"]

_SHAPES_TRIED = 4096


class Placement(NamedTuple):
    """Which shard holds an inner chunk, and which of its bytes are the index."""

    shard_key: str
    """The stored object at level 0. At deeper levels it only labels the sub-shard."""
    slot: int
    index_size: int
    index_at_end: bool


class Extent(NamedTuple):
    """The bytes of an inner chunk, counted from the first byte of its own shard."""

    offset: int
    nbytes: int
    missing: bool


def _level(meta: ArrayMetadata, level: int) -> tuple[ShardLevel, Sequence[Axis]]:
    """Return a shard level, and the array-wide grid of its shards."""
    layout = layout_of(meta)
    if not layout.levels:
        raise OutOfGridError("the array is not sharded")
    if not 0 <= integer("level", level) < len(layout.levels):
        raise OutOfGridError(f"level must be in 0..{len(layout.levels) - 1}, got {level}")
    for outer in layout.levels[: level + 1]:
        if outer.after:
            raise FormatError(
                f"{outer.after[0].name} encodes the shard as a whole, so its chunks have no "
                "byte ranges; read it with open_array"
            )
    if level == 0:
        return layout.levels[0], layout.grid
    outer_shape = layout.levels[level - 1].inner_shape
    return layout.levels[level], list(map(Axis.regular, meta.shape, outer_shape))


def _locate(meta: ArrayMetadata, inner_index: Any, level: int) -> tuple[str, ShardIndex, int]:
    shards, grid = _level(meta, level)
    counts = [-(-n // step) for n, step in zip(meta.shape, shards.inner_shape, strict=True)]
    coordinate = grid_index("inner_index", inner_index, counts)
    numbers, lengths, position = [], [], []
    for axis, i, step in zip(grid, coordinate, shards.inner_shape, strict=True):
        number, start, length = axis.find(i * step)
        numbers.append(number)
        lengths.append(length)
        position.append(i - start // step)
    index = shards.index(tuple(lengths))
    return meta.chunk_key(numbers), index, shards.slot(index, position)


def _index(
    meta: ArrayMetadata, level: int, inner_index: Any, fits: Callable[[ShardIndex], bool]
) -> ShardIndex:
    """Return the index of a level. On a rectilinear grid, its size usually tells which."""
    if inner_index is not None:
        return _locate(meta, inner_index, level)[1]
    shards, grid = _level(meta, level)
    shapes = itertools.product(*(axis.lengths for axis in grid))
    indexes = [shards.index(shape) for shape in itertools.islice(shapes, _SHAPES_TRIED)]
    fitting = list(filter(fits, indexes))
    if len(indexes) == _SHAPES_TRIED or (len(fitting) > 1 and fitting[0].is_reordered):
        raise ValueError("the shards of this grid differ in shape: give inner_index")
    return (fitting or indexes)[0]


def place(
    meta: dict[str, Any] | ArrayMetadata, path: str, inner_index: Sequence[int], level: int = 0
) -> Placement:
    """Return the shard and slot of an inner chunk, and how to fetch that shard's index.

    ``inner_index`` is a coordinate in the array-wide grid of that level's inner chunks. ``path``
    is the array's own key, or ``""``. A level or coordinate that the array does not have raises an
    error that is both an ``IndexError`` and a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> meta = lc.metadata.default_array_metadata_v3(
    ...     (8, 8), "uint8", chunk_shape=(4, 4), inner_shape=(2, 2)
    ... )
    >>> lc.shard.place(meta, "image", (3, 0))
    Placement(shard_key='image/c/1/0', slot=2, index_size=68, index_at_end=True)
    """
    if not isinstance(path, str):
        raise TypeError(f"path must be a string, got {type(path).__name__}")
    key, index, slot = _locate(parsed(meta), inner_index, level)
    prefix = f"{path.removesuffix('/')}/" if path else ""
    return Placement(prefix + key, slot, index.size, index.at_end)


def extent(
    meta: dict[str, Any] | ArrayMetadata,
    index_bytes: Buffer,
    slot: int,
    level: int = 0,
    *,
    inner_index: Sequence[int] | None = None,
) -> Extent:
    """Return the byte range of one slot; ``(0, 0, True)`` if it is absent.

    An index of the wrong length, a failed checksum or a senseless entry in any slot is a
    ``FormatError``. The shard's length is not known here: check that the range lies inside the
    shard and clear of its index. ``inner_index`` names the shard by one of its chunks, which is
    needed only if a rectilinear grid has transposed indexes of one size and several shapes.

    Examples
    --------
    >>> import leafcube as lc
    >>> meta = lc.metadata.default_array_metadata_v3((4,), "uint8", inner_shape=(2,))
    >>> shard = lc.shard.pack(meta, [None, b"ab"])
    >>> lc.shard.extent(meta, shard[-36:], 1)
    Extent(offset=0, nbytes=2, missing=False)
    """
    data = as_bytes("index_bytes", index_bytes)
    index = _index(parsed(meta), level, inner_index, lambda index: index.size == len(data))
    entries = index.decode(data)
    if not 0 <= integer("slot", slot) < index.slots:
        raise OutOfGridError(f"slot must be in 0..{index.slots - 1}, got {slot}")
    offset, nbytes = entries[slot].tolist()
    return Extent(0, 0, True) if offset == ABSENT_SLOT else Extent(offset, nbytes, False)


def pack(
    meta: dict[str, Any] | ArrayMetadata,
    entries: Iterable[Buffer | None],
    level: int = 0,
    *,
    inner_index: Sequence[int] | None = None,
) -> bytes:
    """Return a shard made of one encoded chunk, or None, for each slot in order.

    If every entry is None the result is ``b""``: store nothing, or hand None to the level above.
    Another number of entries is a ``ValueError``. ``inner_index`` is as for :func:`extent`.

    Examples
    --------
    >>> import leafcube as lc
    >>> meta = lc.metadata.default_array_metadata_v3((4,), "uint8", inner_shape=(2,))
    >>> len(lc.shard.pack(meta, [b"ab", b"cd"])), lc.shard.pack(meta, [None, None])
    (40, b'')
    """
    bodies = [None if entry is None else as_bytes("an entry", entry) for entry in entries]
    index = _index(parsed(meta), level, inner_index, lambda index: index.slots == len(bodies))
    if len(bodies) != index.slots:
        raise ValueError(f"a shard has {index.slots} slots, got {len(bodies)} entries")
    return index.pack(bodies)
