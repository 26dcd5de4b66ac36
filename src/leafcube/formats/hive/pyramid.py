"""The pyramid that a manifest declares: its levels, and how each field is folded into them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leafcube.errors import FormatError

SPECS = {"zagg-pyramid/1": 1, "zagg-pyramid/2": 2}
DIGEST, COMPOSITION = "tdigest_kway", "composition_kway"
EXACT = ("sum", "min", "max")
_METHODS = {"exact": EXACT, "approximate": (DIGEST,), "packed": (COMPOSITION,)}
_DEFAULT_DELTA = 512


@dataclass(frozen=True, slots=True)
class Fold:
    """How several cells of one field become one."""

    method: str | None = None
    """One of `EXACT`, `DIGEST` or `COMPOSITION`; None for a field that no level holds."""
    dtype: str | None = None
    fill: int | float = 0
    of: str | None = None
    """The digest field that weighs a composition."""
    delta: float = _DEFAULT_DELTA
    """The compression of a folded digest."""
    locations: bool = False
    times: bool = False
    record: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The declaration as stored."""


@dataclass(frozen=True, slots=True)
class Pyramid:
    """The coarser copies that a hive may have. Any of them may be unbuilt or stale."""

    revision: int
    levels: Mapping[int, int]
    """Each stored cell order, finest first, and the order of the nodes that hold it."""
    all_time: bool
    """Whether a windowed hive also has overviews of all its windows together."""
    fields: Mapping[str, Fold]


def column_name(window: str | None) -> str:
    """Return the name of a leaf's column, which lies in the same folder."""
    return f"{window or 'all'}.pyramid.zarr"


def overview_name(window: str | None) -> str:
    """Return the name of an overview within its node's folder; None means all time."""
    return f"{window or 'all'}.zarr"


def _fill(record: Mapping[str, Any], name: str) -> int | float:
    value = record.get("fill_value", 0)
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    if not isinstance(value, int | float):
        raise FormatError(f"{name}.fill_value must be a number, got {value!r}")
    return value


def parse_fold(record: Any, name: str) -> Fold:
    """Return one field's declaration. An unknown class or method counts as none."""
    if not isinstance(record, dict):
        raise FormatError(f"{name} must be an object, got {record!r}")
    method = record.get("method")
    if method not in _METHODS.get(str(record.get("class")), ()):
        return Fold(record=record)
    dtype, of = record.get("dtype"), record.get("of")
    if method == COMPOSITION and not isinstance(of, str):
        raise FormatError(f"{name}.of must name a digest field, got {of!r}")
    stated = record.get("overview_delta")
    delta = record.get("delta") or _DEFAULT_DELTA if stated is None else stated
    if type(delta) not in (int, float) or not 0 < delta < np.inf:
        raise FormatError(f"{name}: a delta must be a positive number, got {delta!r}")
    return Fold(
        method,
        dtype if isinstance(dtype, str) else None,
        0 if method == DIGEST else _fill(record, name),
        of if method == COMPOSITION else None,
        min(delta, _DEFAULT_DELTA) if stated is None else delta,
        record.get("location") is not None,
        record.get("temporal") is not None,
        record,
    )


def _orders(value: Any, low: int, high: int, name: str) -> list[int]:
    if not isinstance(value, list) or not all(type(k) is int and low <= k <= high for k in value):
        raise FormatError(f"{name} must list orders in {low}..{high}, got {value!r}")
    return value


def _listed_levels(entries: Any, shard_order: int, cell_order: int, name: str) -> dict[int, int]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise FormatError(f"{name} must be a list of objects, got {entries!r}")
    levels: dict[int, int] = {}
    for entry in entries:
        (node,) = _orders([entry.get("node")], 0, shard_order, f"{name}: node")
        for order in _orders(entry.get("cells"), node, cell_order - 1, f"{name}: cells"):
            levels.setdefault(order, node)
    return levels


def parse_pyramid(manifest: Mapping[str, Any], name: str) -> Pyramid | None:
    """Return the pyramid of a manifest's JSON, whose orders are checked already, or None."""
    block, where = manifest.get("pyramid"), f"{name}: pyramid"
    if block is None or (
        isinstance(block, dict) and not (block.get("spec") or block.get("orders"))
    ):
        return None
    spec = block.get("spec") if isinstance(block, dict) else None
    if not isinstance(spec, str) or spec not in SPECS:
        raise FormatError(f"{where}.spec must be one of {', '.join(SPECS)}, got {spec!r}")
    overview = block.get("overview") or {}
    fields = overview.get("fields") or {} if isinstance(overview, dict) else None
    if not isinstance(fields, dict):
        raise FormatError(f"{where}.overview and its fields must be objects")
    shard_order, cell_order = manifest["shard_order"], manifest["cell_order"]
    if SPECS[spec] == 2:
        levels = _listed_levels(
            block.get("overviews"), shard_order, cell_order, f"{where}.overviews"
        )
    else:
        nodes = _orders(overview.get("orders") or [], 0, shard_order - 1, f"{where} orders")
        levels = {cell_order - shard_order + node: node for node in nodes}
    if not levels:
        return None
    return Pyramid(
        SPECS[spec],
        dict(sorted(levels.items(), reverse=True)),
        overview.get("all_time") is True,
        {key: parse_fold(record, f"{where} field {key}") for key, record in fields.items()},
    )
