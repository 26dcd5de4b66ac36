"""``open_array``: from a path to the array that it means, which in a leaf is the current one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from leafcube import pool
from leafcube._checks import integer
from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import checksums
from leafcube.formats.zarr.array import ArrayMetadata
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES
from leafcube.readers.hive.commit import Commit
from leafcube.readers.zarr.array import ZarrArray
from leafcube.readers.zarr.documents import DOCUMENT, parse_array, read_metadata, read_v2
from leafcube.store import StorageOptions, Store, StoreLike, open_store

__all__ = ["open_array"]

_ORDER = re.compile("[12]?[0-9]")
_LEAF_OR_VERSION = re.compile(r"-?[1-6][1-4]*(_.+)?\.zarr|run-[0-9a-f-]{8,}")
_MARKS = (b'"cells"', f'"{checksums.OWN_KEY}"'.encode())
"""A leaf's array has one of these in its document, even if a bit of that is flipped."""
_TRIES = 5


@dataclass(frozen=True)
class _Version:
    """The version of a leaf that an array was opened in."""

    leaf: Store
    stamp: dict[str, Any]

    def __call__(self) -> None:
        """Raise if it has been replaced, since its writer then removes its chunks."""
        stamp = Commit(self.leaf).stamp
        if stamp is None or repr(stamp.record) != repr(self.stamp):
            raise ObjectChangedError(f"the leaf {self.leaf.name} was replaced; open it again")


class Found(NamedTuple):
    folder: Store
    meta: ArrayMetadata
    vouch: Callable[[], None] | None = None
    """Raises unless an absent object may be taken for fill values."""


def _in_leaf(leaf: Store, path: str) -> Found | None:
    """Return an array of the current version, or None if ``leaf`` is no committed leaf."""
    commit = Commit(leaf)
    if commit.stamp is None:
        if commit.store is not commit.root:
            raise FormatError(f"{leaf.name}: its current version {commit.store.name} has no stamp")
        return None
    folder, version = commit.store.child(path), _Version(leaf, commit.stamp.record)
    name, data = folder.object(DOCUMENT).name, folder.read(DOCUMENT)
    if data is None:
        version()
    checksums.check_object(commit.stamp.record, f"{path}/{DOCUMENT}", data, name)
    if data is None:
        raise FileNotFoundError(f"no Zarr array at {folder.name}: it has no {DOCUMENT}")
    return Found(folder, parse_array(parse_json(data, name), name), version)


def _followed(leaf: Store, path: str) -> Found | None:
    for _ in range(_TRIES):
        try:
            return _in_leaf(leaf, path)
        except ObjectChangedError:
            continue
    return _in_leaf(leaf, path)


def find_array(root: Store, path: str) -> Found:
    """Return the array at ``path``. Only what looks like part of a leaf costs further requests."""
    folder = root.child(path)
    group, name = folder.split()
    leaf, order = group.split()
    in_level = bool(_ORDER.fullmatch(order)) and not name.isdecimal()
    is_named = in_level and bool(_LEAF_OR_VERSION.fullmatch(leaf.split()[1]))
    if is_named and (found := _followed(leaf, f"{order}/{name}")):
        return found
    data = folder.read(DOCUMENT)
    meta = None
    if data is None and not is_named:
        meta = read_v2(folder)
    suspected = meta is None if data is None else any(mark in data for mark in _MARKS)
    if in_level and suspected and not is_named and (found := _followed(leaf, f"{order}/{name}")):
        return found
    if data is not None:
        label = folder.object(DOCUMENT).name
        return Found(folder, parse_array(parse_json(data, label), label))
    return Found(folder, meta or read_metadata(folder, root))


def open_array(
    store: StoreLike,
    path: str = "",
    *,
    storage_options: StorageOptions = None,
    threads: int | None = None,
    max_chunk_bytes: int = MAX_CHUNK_BYTES,
) -> ZarrArray:
    """Open the Zarr array at ``path`` in ``store``, of format 2 or 3, reading only its document.

    A read fetches the shard indexes and byte ranges that it needs, keeps the indexes, and verifies
    every checksum on its way. No chunk is decoded to more than ``max_chunk_bytes``. An array of
    a hive's leaf, such as ``"19/count"``, is that of the leaf's current version.

    Raises
    ------
    FileNotFoundError
        There is no array.
    FormatError
        The array is invalid, or uses an unknown codec; on a read, a chunk is damaged.

    Examples
    --------
    >>> import leafcube as lc
    >>> import numpy as np
    >>> import zarr
    >>> values = np.arange(64, dtype="uint16").reshape(8, 8)
    >>> _ = zarr.create_array("image.zarr", data=values, shards=(4, 8), chunks=(2, 2))
    >>> image = lc.open_array("image.zarr")
    >>> image[5, ::-3]
    array([47, 44, 41], dtype=uint16)
    >>> image.read_tiles([(0, 0), (3, 3)], (1, 2)).tolist()
    [[[0, 1]], [[27, 28]]]
    """
    if not isinstance(path, str):
        raise TypeError(f"path must be a string, got {type(path).__name__}")
    pool.thread_count(threads)
    limit = integer("max_chunk_bytes", max_chunk_bytes, 1)
    folder, meta, vouch = find_array(open_store(store, storage_options), path)
    return ZarrArray(folder, meta, threads, limit, vouch)
