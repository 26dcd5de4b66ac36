"""A ragged field's rows as they are stored, cell by cell."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube import cells as ranges
from leafcube.cells import depth_of
from leafcube.errors import FormatError
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.fields import RaggedArray
from leafcube.readers.hive.leaf import (
    area_word,
    check_zarr_format,
    find_arrays,
    hold_to_stamp,
)
from leafcube.readers.hive.leaf_scan import LeafScan
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.hive.rows import rows_of
from leafcube.readers.hive.visit import Piece, bodies_of
from leafcube.store import StorageOptions, StoreLike, open_store


def _scan(
    store: StoreLike, field: str, subtree: int | None, uncommitted: bool, options: StorageOptions
) -> LeafScan:
    leaf, fields = open_store(store, options), (checked_name(field),)
    return LeafScan(leaf, fields, subtree=subtree, allow_uncommitted=uncommitted, as_rows=True)


def _cells(piece: Piece, siblings: dict[str, RaggedArray]) -> Iterator[tuple[Any, ...]]:
    (leaf,) = piece.visit.leaves
    rows = rows_of(leaf.fields[0], siblings, bodies_of(piece.chunks, piece.encoded))
    cells, starts, stops = rows.cells, rows.offsets[:-1], rows.offsets[1:]
    if piece.wanted is not None:
        kept = ranges.overlaps(piece.wanted - leaf.first_index, cells, cells + 1)
        cells, starts, stops = cells[kept], starts[kept], stops[kept]
    words = leaf.stored_words(cells)
    leaf.confirm()
    if not words.all():
        raise FormatError(
            f"{leaf.words_name}, cell {cells[words.argmin()]}: it has data but no word"
        )
    spans = list(map(slice, starts.tolist(), stops.tolist()))
    columns = (map(own.__getitem__, spans) for own in (rows.values, *rows.siblings.values()))
    return zip(words.tolist(), *columns, strict=True)


def read_ragged(
    store: StoreLike,
    field: str,
    *,
    locations: bool = False,
    times: bool = False,
    subtree: int | str | None = None,
    allow_uncommitted: bool = False,
    storage_options: StorageOptions = None,
    zarr_format: Literal[3] = 3,
) -> Iterator[tuple[Any, ...]]:
    """Stream ``(word, values[, locations][, times])`` for each non-empty cell, ascending.

    ``values`` is a read-only (n, ...) array of the field's element type; for a digest, (n, 2)
    float32. ``locations`` and ``times`` add the field's siblings, one uint64 word per row; asking
    for one that it does not declare is a ``ValueError``. The rest is as in `read_tensors`.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("rows", [-76.56] * 2, [38.89] * 2, [17.0, 2.5])
    >>> for word, digest in lc.read_ragged(lc.open_hive("rows").leaves()[0], "h_tdigest"):
    ...     print(lc.morton.to_decimal(word)[:10], digest.tolist())
    4331422233 [[2.5, 1.0], [17.0, 1.0]]
    """
    check_zarr_format(zarr_format)
    word = None if subtree is None else area_word("subtree", subtree)
    scan = _scan(store, field, word, allow_uncommitted, storage_options)
    visit = scan.open_version()
    (leaf,) = visit.leaves
    (array,), siblings = leaf.fields, {}
    for kind, wanted in (("locations", locations), ("times", times)):
        if wanted and kind not in array.element.siblings:
            raise ValueError(f"{kind}=True, but {array.name} declares no {kind}")
        if wanted:
            siblings[kind] = leaf.add_sibling(array, kind)
    pieces = visit.plan(visit.selected, array.chunk_size)
    return (cell for piece in scan.fetched([pieces]) for cell in _cells(piece, siblings))


def read_cell(
    store: StoreLike,
    field: str,
    cell: int,
    *,
    allow_uncommitted: bool = False,
    storage_options: StorageOptions = None,
    zarr_format: Literal[3] = 3,
) -> NDArray[Any]:
    """Return the read-only (n, ...) rows at index ``cell`` of a ragged field; n may be 0.

    Only that cell's chunk is fetched. A negative or too large index is an ``IndexError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("one-cell", [-76.56], [38.89], [17.0])
    >>> leaf = lc.open_hive("one-cell").leaves()[0]
    >>> rank, _ = lc.block_rank(lc.morton.from_lonlat(-76.56, 38.89, 19), 9)
    >>> lc.read_cell(leaf, "h_tdigest", rank).tolist()
    [[17.0, 1.0]]
    """
    check_zarr_format(zarr_format)
    cell = _checks.integer("cell", cell)
    commit = Commit(open_store(store, storage_options))
    ((path, document),), _ = find_arrays(commit, [field])
    array = RaggedArray(commit.store.child(path), document)
    hold_to_stamp(commit, array, path, allow_uncommitted=allow_uncommitted)
    if not 0 <= cell < array.length:
        raise IndexError(f"cell {cell} is outside the {array.length} cells of {array.name}")
    chunk, rank = divmod(cell, array.chunk_size)
    (encoded,) = array.fetch([chunk])
    commit.confirm()
    offsets, rows = array.rows(chunk, encoded)
    own = rows[offsets[rank] : offsets[rank + 1]].copy()  # so that the chunk can be freed
    own.flags.writeable = False
    return own


def cell_index(
    store: StoreLike,
    field: str,
    morton_index: int | str,
    row: int,
    col: int,
    *,
    allow_uncommitted: bool = False,
    storage_options: StorageOptions = None,
    zarr_format: Literal[3] = 3,
) -> int:
    """Return the index that `read_cell` takes for ``tensor[row, col]`` of a default block.

    ``morton_index`` is the block's word or decimal id. It is a ``ValueError`` if that is not a
    written read chunk of the field, or if ``row`` or ``col`` lies outside it.

    Examples
    --------
    >>> import leafcube as lc
    >>> import numpy as np
    >>> _ = lc.write_hive("lookup", [-76.56], [38.89], [17.0])
    >>> leaf = lc.open_hive("lookup").leaves()[0]
    >>> _, mask, _, word = next(lc.read_tensors(leaf, "h_tdigest"))
    >>> row, col = np.argwhere(mask == 2)[0]
    >>> lc.read_cell(leaf, "h_tdigest", lc.cell_index(leaf, "h_tdigest", word, row, col)).tolist()
    [[17.0, 1.0]]
    """
    check_zarr_format(zarr_format)
    word = area_word("morton_index", morton_index)
    (leaf,) = _scan(store, field, None, allow_uncommitted, storage_options).open_version().leaves
    array = leaf.fields[0]
    if (depth := depth_of(array.chunk_size)) is None:
        raise FormatError(f"{array.name}: its chunks of {array.chunk_size} cells are not square")
    rank: int = morton.rowcol_to_rank(
        _checks.integer("row", row), _checks.integer("col", col), depth
    )
    index, order = morton.to_nested(word)
    start: int = index * array.chunk_size - leaf.first_index
    stop = start + array.chunk_size
    if not (
        order + depth == leaf.cell_order
        and 0 <= start < stop <= leaf.length
        and array.open_object(start // array.object_size).exists
        and leaf.stored_words(np.arange(start, stop)).any()
    ):
        hint = "" if leaf.cell_order is None else f", which are of order {leaf.cell_order - depth}"
        raise ValueError(
            f"morton_index {morton.to_decimal(word)} is none of the stored read chunks of "
            f"{array.name}{hint}"
        )
    return start + rank
