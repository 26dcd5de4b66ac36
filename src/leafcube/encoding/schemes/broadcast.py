"""``broadcasted``: one stored row that stands for many equal ones."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import BLOCK_SIZE, Array
from leafcube.encoding.schemes.direct import Direct
from leafcube.encoding.schemes.scheme import NO_ERROR, EncodingPlan, compare, worst
from leafcube.encoding.storage.chunks import read_stored
from leafcube.tiles.indexing import Outer

MAX_BYTES = 1 << 32
"""The most that one decoded broadcast may fill: a few stored bytes can claim any size."""


def _slabs(data: Array) -> Iterator[Array]:
    """Yield the rows after the first, beginning with one: most arrays differ there already."""
    yield data[1:2]
    step = max(1, BLOCK_SIZE // data[:1].size)
    for start in range(2, len(data), step):
        yield data[start : start + step]


def _beside_first_row(data: Array) -> Iterator[tuple[Array, Array]]:
    """Yield slabs of rows, each with as many copies of the first: NumPy broadcasts slowly."""
    copies = data[:1]
    for slab in _slabs(data):
        if len(copies) < len(slab):
            copies = data[:1].repeat(len(slab), axis=0)
        if len(slab):
            yield slab, copies[: len(slab)]


def is_uniform(data: Array, rtol: float, atol: float) -> bool:
    """Say whether every row of a non-empty array is within the tolerances of the first."""
    if rtol == atol == 0:
        return all((slab == first).all() for slab, first in _beside_first_row(data))
    with np.errstate(over="ignore"):
        return all(
            (abs(slab - (wide := first.astype(np.float64))) <= atol + rtol * abs(wide)).all()
            for slab, first in _beside_first_row(data)
        )


def growth(data: Array) -> float:
    """Return the most that a value rises by when the first row replaces its own."""
    rises = (first.astype(np.float64) - slab for slab, first in _beside_first_row(data))
    return max((float(rise.max()) for rise in rises), default=0.0)


def check_size(data: Array, count: int, dtype: np.dtype[Any]) -> None:
    """Refuse to repeat a row more often than can be decoded."""
    if count * data[:1].size * dtype.itemsize > MAX_BYTES:
        raise ValueError(f"n_elements={count} would decode to over the limit of {MAX_BYTES} bytes")


def plan(
    data: Array, count: int, dtype: np.dtype[Any], *, typed: bool, exact: bool
) -> EncodingPlan:
    """Return ``count`` times the first row, stored as ``dtype``.

    ``typed`` records the type in the attributes; ``exact`` says that all rows are known equal.
    """
    row = data[:1].astype(dtype.newbyteorder("="))
    encoding = {"name": "broadcasted", "n_elements": count, "value": row.ravel().tolist()}
    if typed:
        encoding["original_dtype"] = str(dtype)
    others = NO_ERROR if exact else worst(compare(*pair) for pair in _beside_first_row(data))
    return EncodingPlan(
        row, Direct.unchanged(dtype), encoding, worst([others, compare(data[:1], row)])
    )


def decoded_shape(attributes: Attributes) -> tuple[int, ...]:
    """Return the shape that a stored broadcast stands for."""
    stored = attributes.array.shape
    if stored[:1] != (1,):
        raise attributes.damaged(f"a broadcast must store one row, but its shape is {stored}")
    return (attributes.integer("n_elements", 0, sys.maxsize), *stored[1:])


def decode(attributes: Attributes, selection: Outer) -> Array:
    """Return the selected part of a stored broadcast."""
    size = selection.size * attributes.array.dtype.itemsize
    if size > MAX_BYTES:
        raise attributes.damaged(
            f"encoding.n_elements is {attributes.document['n_elements']}: {size} bytes are beyond "
            f"the limit of {MAX_BYTES} for one decoded broadcast"
        )
    rows, *rest = selection.axes
    first = read_stored(attributes, Outer((range(min(1, len(rows))), *rest)))
    return first.repeat(len(rows), axis=0)
