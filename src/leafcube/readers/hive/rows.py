"""The rows of a ragged field and of its siblings, as they are stored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube.cells import Indices
from leafcube.errors import FormatError
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.visit import Bodies
from leafcube.tdigest.batch import offsets_of


class RaggedRows(NamedTuple):
    """Cell ``cells[i]`` of the array has the rows ``offsets[i]:offsets[i + 1]``; never none."""

    cells: Indices
    offsets: Indices
    values: NDArray[Any]
    siblings: dict[str, NDArray[Any]]
    """A word for each row, by kind."""


def _decoded(
    array: RaggedArray, numbers: list[int], bodies: Bodies
) -> tuple[Indices, NDArray[Any]]:
    """Return the number of rows in each cell of some chunks, and all their rows."""
    # NumPy lets go of the GIL at each call, so it is called once for all the chunks.
    found = [array.rows(number, bodies.get((array, number))) for number in numbers]
    edges = np.array([offsets for offsets, _ in found])
    rows = found[0][1] if len(found) == 1 else np.concatenate([rows for _, rows in found])
    return (edges[:, 1:] - edges[:, :-1]).reshape(-1), rows


def rows_of(field: RaggedArray, siblings: Mapping[str, RaggedArray], bodies: Bodies) -> RaggedRows:
    """Decode the chunks of a field that are among ``bodies``."""
    arrays = {field, *siblings.values()}
    numbers = sorted({number for array, number in bodies if array in arrays}) or [0]

    def cells_at(places: Any) -> Any:
        turns, ranks = np.divmod(places, field.chunk_size)
        return np.array(numbers)[turns] * field.chunk_size + ranks

    (sizes, values), words = _decoded(field, numbers, bodies), {}
    for kind, sibling in siblings.items():
        own, words[kind] = _decoded(sibling, numbers, bodies)
        if (differs := own != sizes).any():
            at = differs.argmax()
            raise FormatError(
                f"{sibling.name}, cell {cells_at(at)}: {own[at]} words "
                f"for the field's {sizes[at]} rows"
            )
    filled = np.flatnonzero(sizes != 0)
    return RaggedRows(cells_at(filled), offsets_of(sizes[filled]), values, words)
