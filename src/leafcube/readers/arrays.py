"""``open_array``: from a path to the array that it means, which in a leaf is the current one."""

import contextlib
import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leafcube import pool
from leafcube._checks import integer
from leafcube.errors import FormatError, NoListingError, ObjectChangedError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import checksums
from leafcube.formats.hive.stamp import Stamp
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES
from leafcube.readers.hive.commit import Commit
from leafcube.readers.zarr.array import ZarrArray
from leafcube.readers.zarr.documents import DOCUMENT, parse_array, read_copy, read_v2
from leafcube.readers.zarr.shards import exists, keys_under
from leafcube.store import StorageOptions, Store, StoreLike, open_store

__all__ = ["open_array"]

_ORDER = re.compile("[12]?[0-9]")
_LEAF_OR_VERSION = re.compile(r"-?[1-6][1-4]*(_.+)?\.zarr|run-[0-9a-f-]{8,}")
_MARKS = (b'"cells"', f'"{checksums.OWN_KEY}"'.encode())
"""A leaf's array has one of these in its document, even if a bit of that is flipped."""
_TRIES = 5
_FEW_OBJECTS = 16


def _stores_nothing(folder: Store, meta: ArrayMetadata) -> bool:
    counts = [axis.count for axis in layout_of(meta).grid]
    if math.prod(counts) <= _FEW_OBJECTS:
        keys = map(meta.chunk_key, np.ndindex(*counts))
        return not any(folder.overlap(lambda key: exists(folder, key), keys))
    try:
        return all(key == DOCUMENT for key in keys_under(folder, "", len(counts)))
    except NoListingError:
        return False


def has_lost_its_data(stamp: Stamp, path: str, folder: Store, meta: ArrayMetadata) -> bool:
    """Say whether an array of a leaf has no chunk, though the leaf's stamp says it has data."""
    if not _stores_nothing(folder, meta):
        return False
    fill = layout_of(meta).fills[0]
    blank = (
        bytes(8) if fill.dtype.hasobject else fill.astype(fill.dtype.newbyteorder("<")).tobytes()
    )
    return stamp.says_filled(path, math.prod(meta.shape), blank)


def _vouch(leaf: Store, version: str, path: str, meta: ArrayMetadata) -> None:
    """Raise unless an absent object of a leaf's array may be taken for fill values."""
    commit = Commit(leaf)
    if commit.stamp is None or commit.version != version:  # its writer then removes the chunks
        raise ObjectChangedError(f"the leaf {leaf.name} was replaced; open its array again")
    if has_lost_its_data(commit.stamp, path, folder := commit.store.child(path), meta):
        raise FormatError(f"{folder.name} has no chunk, but its leaf's stamp says it holds data")


class Found(NamedTuple):
    folder: Store
    meta: ArrayMetadata
    vouch: Callable[[], None] | None = None


def _in_leaf(leaf: Store, path: str) -> Found | None:
    """Return an array of the current version, or None if ``leaf`` is no committed leaf."""
    commit = Commit(leaf)
    if commit.absence is not None:
        raise FormatError(commit.absence)
    if commit.stamp is None:
        return None
    folder, data = commit.store.child(path), commit.read(f"{path}/{DOCUMENT}")
    if data is None:
        commit.confirm()
        raise FileNotFoundError(f"no Zarr array at {folder.name}: it has no {DOCUMENT}")
    meta = _parsed(folder, data)
    return Found(folder, meta, functools.partial(_vouch, leaf, commit.version, path, meta))


def _parsed(folder: Store, data: bytes) -> ArrayMetadata:
    name = folder.object(DOCUMENT).name
    return parse_array(parse_json(data, name), name)


def _followed(leaf: Store, path: str) -> Found | None:
    for _ in range(_TRIES):
        with contextlib.suppress(ObjectChangedError):
            return _in_leaf(leaf, path)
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
    if data is None and (meta := read_v2(folder)) is not None:
        return Found(folder, meta)
    suspected = data is None or any(mark in data for mark in _MARKS)
    if in_level and suspected and not is_named and (found := _followed(leaf, f"{order}/{name}")):
        return found
    return Found(folder, read_copy(folder, root) if data is None else _parsed(folder, data))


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
