"""The list of shards at a hive's root, which lets a reader find leaves without listing folders."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import cells as ranges
from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import time_words
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.stamp import COVERAGE_SPEC

ROOT_COVERAGE = "coverage.moc"
TEMPORAL_SPEC = "zagg-coverage-toc/1"
MAX_SHARDS = 2**26


def coverage_record(data: bytes | None) -> dict[str, Any]:
    """Return the document's members. It is only a cache, so one in an unknown form has none."""
    try:
        record = parse_json(data or b"", ROOT_COVERAGE)
    except FormatError:
        return {}
    return record if isinstance(record, dict) else {}


def parse_root_coverage(data: bytes, shard_order: int, name: str) -> NDArray[np.int64] | None:
    """Return the `listed_shards` of a stored document."""
    return listed_shards(coverage_record(data), shard_order, name)


def listed_shards(record: dict[str, Any], shard_order: int, name: str) -> NDArray[np.int64] | None:
    """Return the listed shards as ranges of NESTED index, or None if ``record`` is no such list.

    A list that contradicts itself or ``shard_order`` is a ``FormatError``.
    """
    if (record.get("spec"), record.get("encoding")) != (COVERAGE_SPEC, "ranges"):
        return None
    if record.get("order") != shard_order:
        raise FormatError(
            f"{name}: order is {record.get('order')!r}, but the hive's shards are of order "
            f"{shard_order}"
        )
    pairs = record.get("ranges")
    if type(pairs) is not list or {*map(type, pairs)} - {list} or {*map(len, pairs)} - {2}:
        raise FormatError(f"{name}: ranges must be a list of [first, last] pairs")
    ids = list(itertools.chain.from_iterable(pairs))
    # A long string would set the width of every id in the array.
    if {*map(type, ids)} - {str} or (width := max(map(len, ids), default=1)) > 31:
        odd = next(end for end in ids if type(end) is not str or len(end) > 31)
        raise FormatError(f"{name}: ranges must hold decimal ids, got {odd!r:.40}")
    try:
        indices, orders = morton.to_nested(morton.from_decimal(np.array(ids, f"U{width}")))
    except ValueError as error:
        raise FormatError(f"{name}: {error}") from None
    first, last = indices.astype(np.int64).reshape(-1, 2).T
    for problem, found in (
        (f"is not of order {shard_order}", (orders != shard_order).reshape(-1, 2).any(axis=1)),
        ("crosses base cells", first >> 2 * shard_order != last >> 2 * shard_order),
        ("is reversed", first > last),
    ):
        if found.any():
            raise FormatError(f"{name}: the range {pairs[found.argmax()]} {problem}")
    shards = ranges.merged(first, last + 1)
    if ranges.size(shards) > MAX_SHARDS:
        raise FormatError(f"{name}: its {ranges.size(shards)} shards are past the limit of 2**26")
    return shards


def listed_windows(
    record: dict[str, Any], shard_order: int, name: str
) -> dict[str, NDArray[np.int64]] | None:
    """Return the shards that are listed with a leaf for each window, or None if there are none."""
    own = record.get(OWN_KEY)
    windows = own.get("windows") if isinstance(own, dict) else None
    if not isinstance(windows, dict):
        return None
    each = {
        label: listed_shards(record | {"ranges": pairs}, shard_order, name)
        for label, pairs in windows.items()
    }
    return {label: shards for label, shards in each.items() if shards is not None} or None


def _ids(shards: ArrayLike, order: int) -> Any:
    return morton.to_decimal(morton.from_nested(np.asarray(shards, np.int64), order)).tolist()


def _spelled_ranges(shards: ArrayLike, order: int) -> Any:
    indices = np.unique(np.asarray(shards, np.int64))
    begins = np.ones(indices.size, bool)
    begins[1:] = (np.diff(indices) > 1) | (indices[1:] % 4**order == 0)
    return _ids(np.stack([indices[begins], indices[np.roll(begins, -1)]], axis=1), order)


def build_root_coverage(shards: ArrayLike, shard_order: int, generated_at: str) -> bytes:
    """Return the bytes that list ``shards``, NESTED indices in any order, repeats allowed."""
    record = {
        "spec": COVERAGE_SPEC,
        "encoding": "ranges",
        "order": shard_order,
        "source": "leafcube",
        "generated_at": generated_at,
        "ranges": _spelled_ranges(shards, shard_order),
    }
    return json.dumps(record).encode()


def _opened(data: bytes, name: str) -> tuple[dict[str, Any], set[int]]:
    record = parse_json(data, name)
    listed = parse_root_coverage(data, record["order"], name)
    assert listed is not None
    return record, set(ranges.expanded(listed).tolist())


def with_leaves(
    data: bytes, name: str, leaves: Mapping[tuple[int, str | None], bool], generated_at: str
) -> bytes:
    """Return a usable root coverage that lists each (shard, window) or not, as ``leaves`` say.

    If it does so already, the same bytes are returned.
    """
    record, listed = _opened(data, name)
    order = record["order"]
    known = listed_windows(record, order, name) or {}
    windows = {label: set(ranges.expanded(shards).tolist()) for label, shards in known.items()}
    for (shard, window), is_listed in leaves.items():
        own = listed if window is None else windows.setdefault(window, set())
        (own.add if is_listed else own.discard)(shard)
    for shard in {shard for shard, window in leaves if window is not None}:
        (listed.add if any(shard in own for own in windows.values()) else listed.discard)(shard)
    changes: dict[str, Any] = {"ranges": _spelled_ranges([*listed], order)}
    if windows:
        each = {label: _spelled_ranges([*own], order) for label, own in windows.items() if own}
        changes[OWN_KEY] = {"windows": dict(sorted(each.items()))}
    if record | changes == record:
        return data
    return json.dumps(record | changes | {"generated_at": generated_at}).encode()


def with_times(
    data: bytes,
    name: str,
    field: str,
    words: Mapping[int, int],
    time_range: list[str] | None,
    generated_at: str,
) -> bytes:
    """Return a usable root coverage with each shard's time word joined to the one that it had.

    A listed shard that has no word stays without, since its earlier times are not known. Counts
    of observations, which another program may have added, are left out rather than left stale.
    """
    record, listed = _opened(data, name)
    section = record.get("temporal")
    if not isinstance(section, dict) or section.get("spec") != TEMPORAL_SPEC:
        section = {}
    try:
        shards, fields = dict(section.get("shards", {})), {field, *section.get("fields", ())}
        for (shard, word), id_ in zip(words.items(), _ids([*words], record["order"]), strict=True):
            if id_ in shards or shard not in listed:
                both = np.array([word, int(shards.get(id_, 0))], np.uint64)
                shards[id_] = str(time_words.join(both))
        if time_range is not None and ("time_range" in record or not listed):
            ends = [*time_range, *record.get("time_range", ())]
            record["time_range"] = [min(ends), max(ends)]
    except (TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"{name}: its times are damaged: {error}") from None
    record["temporal"] = {
        "spec": TEMPORAL_SPEC,
        "source": "leafcube",
        "generated_at": generated_at,
        "fields": sorted(fields),
        "shards": dict(sorted(shards.items())),
    }
    return json.dumps(record).encode()
