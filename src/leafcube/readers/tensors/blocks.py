"""From a leaf's fetched pieces to blocks: a tensor, its mask and its window."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton, pool
from leafcube.cells import Indices, Ranges, depth_of, in_units
from leafcube.kernels import morton as kernels
from leafcube.readers.hive.base_scan import BaseScan
from leafcube.readers.hive.batch import Doubt
from leafcube.readers.hive.decoding import Contents
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.visit import Piece, Visit
from leafcube.readers.tensors import recycling
from leafcube.readers.tensors.direct import DirectBlocks, Parts
from leafcube.readers.tensors.options import TensorOptions
from leafcube.tdigest.batch import BadDigestError, Digests

_TENSOR_BUDGET = 48 * 2**20
"""Bytes of tensors that may be made before they are asked for."""
_SMALL = 16 * 2**20
"""Threads share out tensors up to this size. A larger one is made when due, by all of them."""
_POOLED_DEPTH = 6


class TensorBlock(Parts):
    """What `read_tensors` yields. It unpacks as ``tensor, mask, (offset, gain), morton_index``.

    Attributes
    ----------
    exact_occupancy : bool
        Whether a 0 in the mask means "never observed". If not, the mask has no 1s.
    clipped_weight : float
        The weight of the block's digests that fell below or above its window.
    doubtful_weight : float
        With ``when=``, the weight of its merged centroids that straddle a bound. Otherwise 0.
    """

    exact_occupancy: bool
    clipped_weight: float
    doubtful_weight: float

    def __new__(
        cls,
        parts: Parts,
        exact_occupancy: bool,
        clipped_weight: float,
        doubtful_weight: float = 0.0,
    ) -> Self:
        block = tuple.__new__(cls, parts)
        block.exact_occupancy, block.clipped_weight = exact_occupancy, clipped_weight
        block.doubtful_weight = doubtful_weight
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            tuple(self),
            self.exact_occupancy,
            self.clipped_weight,
            self.doubtful_weight,
        )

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
        at, stored = piece.start, piece.chunks if array.tells_presence else []
        starts = (piece.visit.first + chunk.number * array.chunk_size for chunk in stored)
        for start in (*starts, piece.stop):
            gaps += [(at, start)] if start > at else []
            at = start + array.chunk_size
    return np.array(gaps, np.int64).reshape(-1, 2)


class _BlockShape(NamedTuple):
    """What a node's blocks look like under one set of options."""

    cells: Ranges
    depth: int
    dtype: np.dtype[Any]
    binning: str
    cell_bytes: int
    direct: DirectBlocks | None


class BlockMaker:
    """Plans a node's pieces for one set of options, and turns fetched pieces into blocks."""

    def __init__(self, scan: BaseScan, options: TensorOptions, subtree: int | None = None) -> None:
        self._scan, self._options, self._subtree = scan, options, subtree
        self._shapes: WeakKeyDictionary[Visit, _BlockShape] = WeakKeyDictionary()
        self._latest: tuple[Visit, _BlockShape] | None = None

    def _shape(self, visit: Visit) -> _BlockShape:
        if (latest := self._latest) and latest[0] is visit:
            return latest[1]
        if (shape := self._shapes.get(visit)) is None:
            options, cells, size = self._options, visit.selected, None
            if self._subtree is not None:
                size = ranges.size(cells)
            natural = visit.chunk_depth
            if self._scan.is_pooled:
                # Blocks must be alike whichever level, or stand-in for one, a node is read from.
                natural = min(depth_of(visit.length) or 0, _POOLED_DEPTH)
            depth, dtype = options.depth_for(visit, natural, size), options.dtype_for(visit)
            cell_bytes = options.rule.n_bins * dtype.itemsize
            direct = self._direct(visit, depth, dtype) if 4**depth * cell_bytes <= _SMALL else None
            shape = _BlockShape(cells, depth, dtype, options.binning_in(visit), cell_bytes, direct)
            self._shapes[visit] = shape
        self._latest = visit, shape
        return shape

    def _direct(self, visit: Visit, depth: int, dtype: np.dtype[Any]) -> DirectBlocks | None:
        options, (array, *others) = self._options, visit.leaves[0].arrays
        is_unchanged = self._scan.decoder.as_stored and not self._scan.decoder.shifts
        if others or options.out is not None or not (visit.is_plain and is_unchanged):
            return None
        assert isinstance(array, RaggedArray)
        if not DirectBlocks.suits(array, depth):
            return None
        return DirectBlocks(array, options.rule, options.binning_in(visit), depth, dtype)

    def plan(self, visit: Visit) -> list[Piece]:
        """Return the pieces of the whole blocks that hold any wanted cell."""
        cells, depth, dtype, *_ = self._shape(visit)
        self._options.check_size((2**depth, 2**depth, self._options.rule.n_bins), dtype)
        size = 4**depth
        pieces = visit.plan(in_units(cells, size) * size, max(size, 4**visit.chunk_depth))
        # A chunk that has a digest has its words.
        if visit.is_plain and depth > visit.chunk_depth and pieces:
            visit.leaves[0].drop_unwritten(_unstored(visit.digest_arrays[0], pieces))
        return pieces

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[TensorBlock]:
        """Yield the blocks of fetched pieces, in order, working ahead on the pool."""
        threads, cost = self._options.threads, self._tensor_bytes
        made = pool.ordered(
            self._prepare, pieces, threads=threads, cost=cost, budget=_TENSOR_BUDGET
        )
        yield from itertools.chain.from_iterable(made)  # which holds on to no finished block

    def _tensor_bytes(self, piece: Piece) -> int:
        return (piece.stop - piece.start) * self._shape(piece.visit).cell_bytes

    def _prepare(self, piece: Piece) -> Iterable[TensorBlock]:
        """Do as much of a piece's work as may be done before its turn.

        One thread takes a piece from its bytes to its blocks, which keeps it in one core's cache.
        """
        shape = self._shape(piece.visit)
        if shape.direct and (made := shape.direct.block(piece)):
            return (TensorBlock(made[0], piece.visit.occupancy.exact, made[1]),)
        if self._tensor_bytes(piece) > _SMALL:
            return self._blocks_of(piece, shape, None)
        blocks = self._blocks_of(piece, shape, self._scan.decoder.contents(piece))
        return _made_now(blocks) if self._options.out is None else blocks

    def _blocks_of(
        self, piece: Piece, shape: _BlockShape, contents: Contents | None
    ) -> Iterator[TensorBlock]:
        scan, visit, depth = self._scan, piece.visit, shape.depth
        if contents is None:
            contents = scan.decoder.contents(piece, self._options.threads)
        if not (batches := contents.digests.get(scan.fields[0])):
            return
        batches = batches if visit.is_plain else [scan.digests(contents)]
        doubt = scan.doubt(contents) if contents.doubt else None
        if 4**depth == piece.stop - piece.start:
            yield self._block(visit, shape, piece.start, batches, doubt)
            return
        (digests,) = batches
        numbers, firsts = np.unique(digests.cells >> 2 * depth, return_index=True)
        spans = itertools.pairwise([*firsts.tolist(), len(digests)])
        for number, span in zip(numbers.tolist(), spans, strict=True):
            yield self._block(visit, shape, number << 2 * depth, [digests.part(*span)], doubt)

    def _tensor(self, shape: _BlockShape, bins: int) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """Return the array to fill, and those of its bytes that have yet to be cleared."""
        out, side = self._options.out, 2**shape.depth
        if out is None:
            return recycling.array((side, side, bins), shape.dtype)
        if bins < out.shape[2]:
            out = out.reshape(-1)[: side * side * bins].reshape(side, side, bins)
        return out, np.asarray(out).reshape(-1).view(np.uint8)

    def _block(
        self,
        visit: Visit,
        shape: _BlockShape,
        start: int,
        batches: list[Digests],
        doubt: Doubt | None,
    ) -> TensorBlock:
        """Return the block that begins at the cell ``start``, and holds these digests."""
        rule, binning, depth = self._options.rule, shape.binning, shape.depth
        word, (first, *others) = visit.word(start, depth), batches
        lows, highs = zip(*[batch.bounds(rule.bottom, rule.top) for batch in batches], strict=True)
        try:
            z0, bins, dz = rule.place(min(lows), max(highs))
        except ValueError as error:
            name = f"{visit.field_name()}, block {morton.to_decimal(word)}"
            raise ValueError(f"{name}: {error}") from None
        cells = np.concatenate([batch.cells for batch in batches]) if others else first.cells
        mask, places = np.empty((2**depth, 2**depth), np.uint8), np.empty(cells.size, np.int64)
        kernels.mark_block(*visit.occupancy.bits(start, mask.size), depth, cells, mask, places)
        tensor, unclean = self._tensor(shape, bins)
        rows = np.asarray(tensor).reshape(-1, bins)
        try:
            if others:
                unclean.fill(0)
                clipped = self._fill_together(rows, places, batches, (z0, dz, binning))
            else:
                clipped = np.add.reduce(first.rasterize(rows, places, z0, dz, binning, unclean))
        except BadDigestError as error:
            cell = error.cell - visit.first
            raise ValueError(f"{visit.field_name()}, cell {cell}: {error.fault}") from None
        doubtful = 0.0
        if doubt is not None:
            doubtful = float(doubt.weights[doubt.cells >> 2 * depth == start >> 2 * depth].sum())
        parts = tensor, mask, (z0, dz), word
        return TensorBlock(parts, visit.occupancy.exact, float(clipped), doubtful)

    def _fill_together(
        self,
        rows: NDArray[Any],
        places: Indices,
        batches: list[Digests],
        axis: tuple[float, float, str],
    ) -> float:
        """Share out the chunks of one block among the threads; return the weight outside it."""

        def fill(job: tuple[Digests, int]) -> np.float64:
            digests, stop = job
            own = places[stop - len(digests) : stop]
            return digests.rasterize(rows, own, *axis).sum()

        jobs = zip(batches, itertools.accumulate(map(len, batches)), strict=True)
        # Python's own floats would be added to another last bit from 3.12 on.
        return float(sum(pool.each(fill, jobs, threads=self._options.threads)))
