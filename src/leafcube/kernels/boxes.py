"""Boxes of an array, cut into the pieces that lie in one chunk each."""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import brief_kernel

Integers = NDArray[np.int64]


@brief_kernel
def lay_out(
    cuts: Integers, spans: Integers, tiles: Integers, keys: Integers, reaches: Integers
) -> None:
    """Describe each piece of boxes that are laid out back to back, each in C order.

    Along an axis, a box has ``spans[box, axis, 1]`` rows of ``cuts`` from ``spans[box, axis, 0]``
    on, as ``read_plan.cut`` yields them. A piece gets a row of ``tiles``, counted in items; a
    column of ``keys``: its chunk's position, then its object's index from the last axis back; and
    one of ``reaches``: the first and the last item of its chunk that it takes.
    """
    ndim, piece, before = spans.shape[1], 0, 0
    for box in range(spans.shape[0]):
        pieces, in_box = 1, 1
        for axis in range(ndim):
            pieces *= spans[box, axis, 1]
        for number in range(pieces):
            rest, position, source, target, back, forth = number, 0, 0, before, 0, 0
            in_object, in_chunk, in_box = 1, 1, 1
            for axis in range(ndim - 1, -1, -1):
                row = spans[box, axis, 0] + rest % spans[box, axis, 1]
                rest //= spans[box, axis, 1]
                position += cuts[row, 0] * in_object
                source += cuts[row, 1] * in_chunk
                target += cuts[row, 2] * in_box
                count, stride = cuts[row, 7], cuts[row, 8] * in_chunk
                tiles[piece, 2 + axis], tiles[piece, 2 + ndim + axis] = count, stride
                tiles[piece, 2 + 2 * ndim + axis], keys[ndim - axis, piece] = in_box, cuts[row, 6]
                back += min((count - 1) * stride, 0)
                forth += max((count - 1) * stride, 0)
                in_object *= cuts[row, 3]
                in_chunk *= cuts[row, 4]
                in_box *= cuts[row, 5]
            tiles[piece, 0], tiles[piece, 1], keys[0, piece] = source, target, position
            reaches[0, piece], reaches[1, piece] = source + back, source + forth
            piece += 1
        before += in_box


@brief_kernel
def find_runs(
    keys: Integers, order: Integers, edges: Integers, positions: Integers, objects: Integers
) -> tuple[int, int]:
    """Count the chunks and the objects of pieces, whose ``keys`` ``order`` sorts.

    A chunk gets its position and the edge where its pieces start; an object gets a row of its
    index and its first chunk. One more edge, and one more first chunk, mark the ends.
    """
    ndim, chunks, found = len(keys) - 1, 0, 0
    for turn, piece in enumerate(order):
        previous, is_new_object = order[turn - 1], turn == 0
        for row in range(1, ndim + 1):
            is_new_object |= keys[row, piece] != keys[row, previous]
        if is_new_object:
            for axis in range(ndim):
                objects[found, axis] = keys[ndim - axis, piece]
            objects[found, ndim] = chunks
            found += 1
        if is_new_object or keys[0, piece] != keys[0, previous]:
            edges[chunks], positions[chunks] = turn, keys[0, piece]
            chunks += 1
    edges[chunks], objects[found, ndim] = order.size, chunks
    return chunks, found


@brief_kernel
def arrange(
    tiles: Integers,
    reaches: Integers,
    order: Integers,
    edges: Integers,
    ordered: Integers,
    spans: Integers,
) -> None:
    """Put ``tiles`` in order, and give each chunk the span of items that holds all its pieces."""
    for chunk in range(len(spans)):
        first = last = reaches[0, order[edges[chunk]]]
        for turn in range(edges[chunk], edges[chunk + 1]):
            piece = order[turn]
            first, last = min(first, reaches[0, piece]), max(last, reaches[1, piece])
            for column in range(tiles.shape[1]):
                ordered[turn, column] = tiles[piece, column]
        spans[chunk, 0], spans[chunk, 1] = first, last + 1
