"""From a leaf's fetched pieces to blocks: a tensor, its mask and its window."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leafcube import morton, pool
from leafcube.cells import Ranges, in_units
from leafcube.kernels import morton as kernels
from leafcube.readers.hive import sweep
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.leaf import Leaf
from leafcube.readers.hive.sweep import Piece
from leafcube.readers.tensors import recycling
from leafcube.readers.tensors.options import TensorOptions
from leafcube.tdigest.batch import BadDigestError, Digests

_TENSOR_BUDGET = 48 * 2**20
"""Bytes of tensors that may be made before they are asked for."""
_SMALL = 16 * 2**20
"""Threads share out tensors up to this size. A larger one is made when due, by all of them."""

Parts = tuple[NDArray[Any], NDArray[np.uint8], tuple[float, float], int]


class TensorBlock(Parts):
    """What `read_tensors` yields. It unpacks as ``tensor, mask, (offset, gain), morton_index``.

    Attributes
    ----------
    exact_occupancy : bool
        Whether a 0 in the mask means "never observed". If not, the mask has no 1s.
    clipped_weight : float
        The weight of the block's digests that fell below or above its window.
    """

    exact_occupancy: bool
    clipped_weight: float

    def __new__(cls, parts: Parts, exact_occupancy: bool, clipped_weight: float) -> Self:
        block = tuple.__new__(cls, parts)
        block.exact_occupancy, block.clipped_weight = exact_occupancy, clipped_weight
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self), self.exact_occupancy, self.clipped_weight)

    @property
    def tensor(self) -> NDArray[Any]:
        """(side, side, bins): the weight in each height bin of the cell at [row, col]."""
        return self[0]

    @property
    def mask(self) -> NDArray[np.uint8]:
        """(side, side): 2 has a digest, 1 was observed but has none, 0 otherwise."""
        return self[1]

    @property
    def window(self) -> tuple[float, float]:
        """(offset, gain): bin ``i`` starts at the height ``offset + gain * i``."""
        return self[2]

    @property
    def morton_index(self) -> int:
        """The word of the cell that the block covers."""
        return self[3]


def _made_now(blocks: Iterator[TensorBlock]) -> Iterable[TensorBlock]:
    """Run through ``blocks`` in this thread. An error still comes after the blocks before it."""
    made: list[TensorBlock] = []

    def replay(error: Exception) -> Iterator[TensorBlock]:
        yield from made
        raise error

    try:
        made.extend(blocks)
    except ValueError as error:
        return replay(error)
    return made


def _unstored(array: RaggedArray, pieces: list[Piece]) -> Ranges:
    """Return the cells of ``pieces`` that lie in no chunk which is known to be stored."""
    gaps = []
    for piece in pieces:
        at, stored = piece.start, piece.chunks[0] if array.tells_presence else []
        for start in (*(chunk * array.chunk_size for chunk in stored), piece.stop):
            gaps += [(at, start)] if start > at else []
            at = start + array.chunk_size
    return np.array(gaps, np.int64).reshape(-1, 2)


class _Shape(NamedTuple):
    """What a leaf's blocks look like under one set of options."""

    leaf: Leaf
    depth: int
    dtype: np.dtype[Any]
    cell_bytes: int


class BlockMaker:
    """Plans a leaf's pieces for one set of options, and turns fetched pieces into blocks."""

    def __init__(self, options: TensorOptions, subtree_cells: int | None = None) -> None:
        self._options = options
        self._subtree_cells = subtree_cells
        self._latest: _Shape | None = None

    def _shape(self, leaf: Leaf) -> _Shape:
        shape = self._latest
        if shape is None or shape.leaf is not leaf:
            options = self._options
            depth, dtype = options.depth_for(leaf, self._subtree_cells), options.dtype_for(leaf)
            shape = self._latest = _Shape(leaf, depth, dtype, options.rule.n_bins * dtype.itemsize)
        return shape

    def plan(self, leaf: Leaf, cells: Ranges) -> list[Piece]:
        """Return the pieces of the whole blocks that hold any of ``cells``."""
        _, depth, dtype, _ = self._shape(leaf)
        self._options.check_size((2**depth, 2**depth, self._options.rule.n_bins), dtype)
        (array,), size = leaf.fields, 4**depth
        pieces = sweep.plan(leaf, in_units(cells, size) * size, max(size, array.chunk_size))
        if size > array.chunk_size:  # a chunk that has a digest has its words
            leaf.drop_unwritten(_unstored(array, pieces))
        return pieces

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[TensorBlock]:
        """Yield the blocks of fetched pieces, in order, working ahead on the pool."""
        for blocks in pool.ordered(
            self._prepare,
            pieces,
            threads=self._options.threads,
            cost=self._tensor_bytes,
            budget=_TENSOR_BUDGET,
        ):
            yield from blocks

    def _tensor_bytes(self, piece: Piece) -> int:
        return (piece.stop - piece.start) * self._shape(piece.leaf).cell_bytes

    def _prepare(self, piece: Piece) -> Iterable[TensorBlock]:
        """Do as much of a piece's work as may be done before its turn."""
        if self._tensor_bytes(piece) > _SMALL:
            return self._blocks_of(piece, None)
        blocks = self._blocks_of(piece, piece.digests())
        return _made_now(blocks) if self._options.out is None else blocks

    def _blocks_of(self, piece: Piece, batches: list[Digests] | None) -> Iterator[TensorBlock]:
        if batches is None:
            batches = piece.digests(threads=self._options.threads)
        leaf, depth, _, _ = self._shape(piece.leaf)
        if not batches:
            return
        if 4**depth == piece.stop - piece.start:
            yield self.block(leaf, piece.start, depth, batches)
            return
        (digests,) = batches
        numbers, firsts = np.unique(digests.cells >> 2 * depth, return_index=True)
        spans = itertools.pairwise([*firsts.tolist(), len(digests)])
        for number, span in zip(numbers.tolist(), spans, strict=True):
            yield self.block(leaf, number << 2 * depth, depth, [digests.part(*span)])

    def _zeros(self, leaf: Leaf, side: int, bins: int) -> NDArray[Any]:
        out = self._options.out
        if out is None:
            return recycling.zeros((side, side, bins), self._shape(leaf).dtype)
        if bins < out.shape[2]:
            out = out.reshape(-1)[: side * side * bins].reshape(side, side, bins)
        out.view(np.uint8).fill(0)  # only a fill of bytes becomes memset
        return out

    def block(self, leaf: Leaf, start: int, depth: int, batches: list[Digests]) -> TensorBlock:
        """Return the block of the 4**depth cells from ``start``, which hold these digests."""
        options, rule, side = self._options, self._options.rule, 2**depth
        word = leaf.word(start, depth)
        lows, highs = zip(*[batch.bounds(rule.bottom, rule.top) for batch in batches], strict=True)
        try:
            z0, bins, dz = rule.place(min(lows), max(highs))
        except ValueError as error:
            name = f"{leaf.fields[0].name}, block {morton.to_decimal(word)}"
            raise ValueError(f"{name}: {error}") from None

        mask = np.empty(side * side, np.uint8)
        if leaf.bitmap is None:
            mask.fill(leaf.is_full)
        else:
            kernels.mark_observed(leaf.bitmap, start, depth, mask)

        def fill(digests: Digests) -> NDArray[np.float64]:
            places = np.empty(digests.cells.size, np.int64)
            kernels.mark_filled(digests.cells, depth, mask, places)
            return digests.rasterize(rows, places, z0, dz, options.binning)

        # Clearing megabytes empties the processor's cache, so it comes as late as it can.
        tensor = self._zeros(leaf, side, bins)
        rows = np.asarray(tensor).reshape(-1, bins)
        try:
            clipped = pool.each(fill, batches, threads=options.threads)
        except BadDigestError as error:
            raise ValueError(f"{leaf.fields[0].name}, cell {error.cell}: {error.fault}") from None
        parts = tensor, mask.reshape(side, side), (z0, dz), word
        return TensorBlock(parts, leaf.exact_occupancy, float(sum(map(np.add.reduce, clipped))))
