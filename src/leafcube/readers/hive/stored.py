"""A scan that stops before decoding, for a writer that carries chunks over unchanged."""

from leafcube.readers.hive import visit
from leafcube.readers.hive.cell_array import CellArray
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.leaf_scan import LeafScan


def stored_chunks(
    commit: Commit, order: int, name: str, *, is_ragged: bool
) -> tuple[CellArray, dict[int, memoryview]]:
    """Return one array of a version, and its checked chunks as they are stored, by number."""
    paths = (f"{order}/{name}",)
    fields, dense = (paths, ()) if is_ragged else ((), paths)
    opened = LeafScan(commit.root, fields, dense, as_rows=True, level=order).open_version(commit)
    (array,), chunks = opened.leaves[0].arrays, [c for p in opened.pieces for c in p.chunks]
    bodies = {number: body for (_, number), body in visit.bodies_of(chunks).items()}
    array.check_all(bodies)
    return array, bodies
