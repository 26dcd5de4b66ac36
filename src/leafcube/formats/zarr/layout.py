"""Where an array's innermost chunks lie: in which object, under which shards, coded how."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.zarr.array_codecs import Transpose
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES, ByteChain, Chain, loose_bound
from leafcube.formats.zarr.codecs import ArrayToArrayCodec, BytesToBytesCodec, Chunk, Codec, Stage
from leafcube.formats.zarr.data_types import DataType
from leafcube.formats.zarr.grids import Axis
from leafcube.formats.zarr.sharding import ShardIndex, Sharding

Shape = tuple[int, ...]


class ShardLevel:
    """One level of sharding. Shapes are in the array's axes, whatever transposes came before."""

    def __init__(self, codec: Sharding, axes: Shape, after: list[BytesToBytesCodec]) -> None:
        self.axes = axes
        """The array axis that each axis of the shard stands for."""
        self.inner_shape = tuple(codec.chunk_shape[axes.index(a)] for a in range(len(axes)))
        self.after = after
        """Codecs that encode the shard as a whole."""
        self._codec = codec
        self._indexes: dict[Shape, ShardIndex] = {}

    def index(self, shard_shape: Shape) -> ShardIndex:
        if shard_shape not in self._indexes:
            handed = [shard_shape[axis] for axis in self.axes]
            self._indexes[shard_shape] = ShardIndex(self._codec, handed)
        return self._indexes[shard_shape]

    def slot(self, index: ShardIndex, position: Sequence[int]) -> int:
        """Return the slot of the inner chunk at ``position`` within its shard."""
        slot = 0
        for axis, count in zip(self.axes, index.counts, strict=True):
            slot = slot * count + position[axis]
        return slot


class Layout:
    """The sound pipeline of an array, split into its shard levels and the codecs of one chunk.

    Array-to-array codecs ahead of a shard act on each value or axis alone, so they are moved
    down to the innermost chunk.
    """

    def __init__(
        self, shape: Shape, data_type: DataType, grid: tuple[Axis, ...], stages: tuple[Stage, ...]
    ) -> None:
        self.grid = grid
        """The axes of the grid of stored objects."""
        self.levels: list[ShardLevel] = []
        self.fills: list[NDArray[Any]] = []
        """What an absent object reads as, and then an absent slot at each level."""
        self._data_type = data_type
        self._codecs: list[Codec] = []
        self._chains: dict[tuple[Shape, int], Chain] = {}
        self._descend(stages, tuple(range(len(shape))))
        self.inner_grid = grid
        """The axes of the array-wide grid of innermost chunks."""
        if self.levels:
            self.inner_grid = tuple(map(Axis.regular, shape, self.levels[-1].inner_shape))

    def _descend(self, stages: tuple[Stage, ...], axes: Shape) -> None:
        codecs = [stage.codec for stage in stages]
        at = next(i for i, codec in enumerate(codecs) if codec.kind == "array_to_bytes")
        shard = codecs[at]
        if not isinstance(shard, Sharding):
            self._codecs += codecs
            return
        for codec in codecs[:at]:
            if isinstance(codec, Transpose):
                axes = tuple(axes[axis] for axis in codec.order)
            elif not (isinstance(codec, ArrayToArrayCodec) and codec.elementwise):
                raise FormatError(
                    f"{codec.name} ahead of a shard ties its inner chunks together, which "
                    "leafcube does not read; it belongs among the shard's own codecs"
                )
        self._codecs += codecs[:at]
        after = [codec for codec in codecs if isinstance(codec, BytesToBytesCodec)]
        self.levels.append(ShardLevel(shard, axes, after))
        self._descend(stages[at].inner["codecs"], axes)

    def object_shape(self, index: Sequence[int]) -> Shape:
        """Return the shape of the stored chunk at ``index`` of the grid."""
        return tuple([axis.span(i)[1] for axis, i in zip(self.grid, index, strict=True)])

    def chain(self, shape: Shape, limit: int = MAX_CHUNK_BYTES) -> Chain:
        """Return the codecs for an innermost chunk of ``shape``."""
        chain = self._chains.get((shape, limit))
        if chain is None:
            chain = Chain(self._codecs, Chunk(shape, self._data_type), limit)
            self._chains[shape, limit] = chain
        return chain

    def wrapping(self, depth: int, shard_shape: Shape, limit: int) -> ByteChain:
        """Return the codecs that encode a whole shard, bounded by what it could hold."""
        inner_shape = self.levels[-1].inner_shape
        chunks = math.prod(shard_shape) // math.prod(inner_shape)
        most = chunks * loose_bound(self.chain(inner_shape, limit).bytes.encoded_limit)
        return ByteChain(self.levels[depth].after, None, min(most, limit))
