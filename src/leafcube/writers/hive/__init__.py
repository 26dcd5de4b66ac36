"""Points into a morton hive of t-digests."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from leafcube import _checks, pool
from leafcube._warnings import warn
from leafcube.formats.hive.leaf_documents import Orders
from leafcube.readers.hive.catalog import LATITUDES
from leafcube.store import StorageOptions, StoreLike, open_store
from leafcube.writers.hive.arrays import DENSE_ARRAYS, FieldPoints, empty_array
from leafcube.writers.hive.leaf import LeafSite, Version
from leafcube.writers.hive.points import CellPoints, place_points
from leafcube.writers.hive.root import Root
from leafcube.writers.progress import counted, progress_bar

__all__ = ["HiveWritten", "write_hive"]

IF_EXISTS = ("error", "replace", "append")
WEIGHT_KINDS = ("counts", "flux")
MAX_LEAF_DEPTH = 12
MAX_CHUNK_DEPTH = 8
"""How many orders chunks may lie below their leaf."""

_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,127}")
# The last two are coordinates in moczarr's datasets.
_RESERVED_NAMES = (*DENSE_ARRAYS, "cells", "cell_ids")
_WORTH_ALL_THREADS = 500_000
_MANY_LEAVES, _FEW_POINTS_A_LEAF = 1000, 100
_UPLOAD_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class HiveWritten:
    """What `write_hive` did. Its ``str`` is a sentence that says so."""

    root: str
    field: str
    points: int
    """How many of the given points the hive now holds."""
    dropped: int
    """How many were not finite, or had a weight of 0."""
    leaves: tuple[str, ...]
    """The decimal ids of the leaves that hold the points, ascending."""
    unchanged: int
    """How many of those leaves held these very points already."""

    def __str__(self) -> str:
        text = f"{self.root}: {counted(self.points, 'point')} of field {self.field}"
        text += f" in {counted(len(self.leaves), 'leaf')}"
        text += f", of which {self.unchanged:,} had them already" * bool(self.unchanged)
        return text + f"; {counted(self.dropped, 'point')} dropped" * bool(self.dropped)


class _Job(NamedTuple):
    site: LeafSite
    points: CellPoints
    fingerprint: str

    def is_in(self, field: str) -> bool:
        return self.fingerprint in self.site.batches.get(field, ())


def _checked_orders(orders: Any) -> Orders:
    if isinstance(orders, str) or not hasattr(orders, "__len__") or len(orders) != 3:
        raise ValueError(f"orders must be three integers (leaf, chunk, cell), got {orders!r}")
    shard, chunk, cell = (_checks.integer("orders", order, 0, 29) for order in orders)
    if not shard <= chunk <= cell or shard == cell:
        raise ValueError(f"orders must rise from leaf to chunk to cell, got {orders!r}")
    if cell - shard > MAX_LEAF_DEPTH or chunk - shard > MAX_CHUNK_DEPTH:
        raise ValueError(
            f"orders may put cells at most {MAX_LEAF_DEPTH} below their leaf and chunks at most "
            f"{MAX_CHUNK_DEPTH}, got {orders!r}"
        )
    return Orders(shard, chunk, cell)


def _checked_field(field: Any, orders: Orders) -> str:
    if not isinstance(field, str):
        raise TypeError(f"field must be a string, got {field!r}")
    name = field.removeprefix(f"{orders.cell}/")
    if not _FIELD_NAME.fullmatch(name) or name.lower() in _RESERVED_NAMES:
        raise ValueError(
            "field must be a letter and then letters, digits, _ or -, and none of "
            f"{', '.join(_RESERVED_NAMES)}; got {field!r}"
        )
    return name


def _occupied(root: Root, field: str, jobs: list[_Job], which: str) -> FileExistsError:
    others = f" and {len(jobs) - 1:,} more" * (len(jobs) > 1)
    return FileExistsError(
        f"{root.store.name} already has {which} points in field {field!r} of leaf "
        f"{root.shard_id(jobs[0].site.shard)}{others}; set if_exists (--if-exists) to replace or "
        "append, or name another field"
    )


def _unwritten(jobs: list[_Job], root: Root, field: str, if_exists: str) -> list[_Job]:
    """Return the jobs that no earlier run has done, or refuse the write."""
    if if_exists == "replace":
        return jobs
    done = [job for job in jobs if job.is_in(field)]
    unwritten = [job for job in jobs if not job.is_in(field)]
    taken = [job for job in unwritten if field in job.site.batches]
    if taken and if_exists == "error":
        raise _occupied(root, field, taken, "other")
    was_cut_off = any(root.store.overlap(lambda job: job.site.tidy(), done))
    if not unwritten and not was_cut_off:
        if if_exists == "error":
            raise _occupied(root, field, done, "these")
        warn(f"{root.store.name} already has these points; they were not added again")
    return unwritten


def _declare(root: Root, name: str, shards: set[int]) -> None:
    """Add a field, empty, to leaves elsewhere. Until the manifest has it, a rerun does so again."""
    sites = root.store.overlap(lambda shard: LeafSite.survey(root, shard), shards)
    if sites:
        empty = empty_array(root.orders, root.weight_kinds[name])
        root.store.overlap(lambda site: site.declare(name, empty), sites)


def _write_leaves(
    jobs: list[_Job], root: Root, name: str, delta: float, append: bool, threads: int
) -> Iterator[int]:
    """Encode and commit each leaf, and yield its number of points."""

    def encode(job: _Job) -> tuple[_Job, Version]:
        field = FieldPoints(job.points, root.weight_kinds[name], delta)
        return job, job.site.encode(name, field, job.fingerprint, append=append, threads=threads)

    def commit(encoded: tuple[_Job, Version]) -> int:
        job, version = encoded
        job.site.commit(version)
        return len(job.points)

    # Small leaves share the threads; a large one has them all, for its chunks.
    small = [job for job in jobs if len(job.points) < _WORTH_ALL_THREADS and len(jobs) > 1]
    large = [job for job in jobs if len(job.points) >= _WORTH_ALL_THREADS or len(jobs) == 1]
    encoded = itertools.chain(pool.ordered(encode, small, threads=threads), map(encode, large))
    if not root.store.waits:
        return map(commit, encoded)
    return pool.ordered(
        commit, encoded, waits=True, ahead=8, cost=lambda pair: pair[1].nbytes, budget=_UPLOAD_BYTES
    )


def write_hive(
    root: StoreLike,
    lon: ArrayLike,
    lat: ArrayLike,
    z: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    field: str = "h_tdigest",
    orders: Sequence[int] = (9, 13, 19),
    delta: float = 4096,
    if_exists: str = "error",
    weight_kind: str | None = None,
    latitude: str = "authalic",
    dataset: str | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> HiveWritten:
    """Write points into the hive at ``root``, as one t-digest of heights for each cell.

    The hive is made if it is not there. Otherwise its other leaves and fields are kept. Each leaf
    changes all at once or not at all, and the same call finishes a write that was interrupted.

    Parameters
    ----------
    lon, lat, z, weights
        Arrays of one shape: WGS84 degrees, metres, and a weight that is 1 by default. Points that
        are masked, not finite or of weight 0 are dropped, with a warning that counts them.
    orders
        The HEALPix orders of leaves, read chunks and cells. Order 19 is 12 m.
    delta
        Roughly the most centroids in a digest. A cell with fewer points keeps each, as float32.
    if_exists
        For a leaf that has ``field`` already: ``"error"``, ``"replace"`` or ``"append"``.
    weight_kind
        ``"counts"`` or ``"flux"``. By default, whole weights are counts and others flux.
    latitude
        The grid's convention, ``"authalic"`` or ``"geodetic-spherical"``.
    dataset
        The source's short name, such as ``"ATL03"``, for a new hive's manifest.

    Raises
    ------
    ValueError
        For a latitude beyond 90, a negative weight, no usable point, or orders, a latitude
        convention or a kind of weight other than the hive's.
    FileExistsError
        If the field is there and ``if_exists`` is ``"error"``, or ``root`` holds something else.

    Examples
    --------
    >>> import leafcube as lc
    >>> written = lc.write_hive("stand", [-76.56] * 3, [38.89] * 3, [12.5, 3.0, 20.0])
    >>> written.points, written.leaves
    (3, ('4331422233',))
    """
    grid = _checked_orders(orders)
    name, delta = _checked_field(field, grid), _checks.positive("delta", delta)
    _checks.choice("if_exists", if_exists, IF_EXISTS)
    if weight_kind is not None:
        _checks.choice("weight_kind", weight_kind, WEIGHT_KINDS)
    if dataset is not None and not isinstance(dataset, str):
        raise TypeError(f"dataset must be a string, got {dataset!r}")
    latitude, threads = _checks.choice("latitude", latitude, LATITUDES), pool.thread_count(threads)
    hive = Root.open(open_store(root, storage_options), grid, LATITUDES[latitude], dataset)

    given = {"lon": lon, "lat": lat, "z": z} | ({} if weights is None else {"weights": weights})
    points, dropped = place_points(given, grid.cell, latitude, threads)
    are_whole = weights is None or points.has_whole_weights()
    if weight_kind == "counts" and not are_whole:
        raise ValueError("weight_kind='counts' needs whole weights of at most 2**24")
    is_new_field = name not in hive.weight_kinds
    # Whole weights suit either kind, but points with no weight are no flux unless so declared.
    needed = weight_kind or ("counts" if weights is None else None if are_whole else "flux")
    hive = hive.with_field(name, needed)
    by_leaf = points.split(grid.shard)
    if len(by_leaf) > max(_MANY_LEAVES, len(points) / _FEW_POINTS_A_LEAF):
        warn(
            f"{len(points):,} points are scattered over {len(by_leaf):,} leaves, and each is slow "
            "to write however little it holds; coarser orders make fewer"
        )
    sites = hive.store.overlap(lambda shard: LeafSite.survey(hive, shard), by_leaf)
    jobs = [_Job(s, by_leaf[s.shard], by_leaf[s.shard].fingerprint()) for s in sites]
    unwritten = _unwritten(jobs, hive, name, if_exists)
    if dropped:
        total = dropped + len(points)
        message = f"dropped {dropped:,} of {total:,} points that are not finite or have no weight"
        warn(message)

    if is_new_field:
        _declare(hive, name, set(hive.listed() or ()) - by_leaf.keys())
    hive.announce(by_leaf)
    to_go = sum(len(job.points) for job in unwritten)
    with progress_bar("Writing", to_go, "points", shown=progress) as done:
        for count in _write_leaves(unwritten, hive, name, delta, if_exists == "append", threads):
            done(count)
    hive.cover(by_leaf)  # again, in case a writer of another area stored its list over ours
    leaves = tuple(map(hive.shard_id, by_leaf))
    return HiveWritten(
        hive.store.name, name, len(points), dropped, leaves, len(jobs) - len(unwritten)
    )
