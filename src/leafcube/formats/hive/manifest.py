"""A hive's manifest, and the tree of folders that it lays the leaves out in."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json

MANIFEST = "morton_hive.json"
ALL_TIME = "all"
"""Stands in for a window's label where a leaf or an overview spans all time."""

_MAX_ORDER = 29
_REVISIONS = {f"morton-hive/{revision}": revision for revision in (1, 2, 3)}
_BASE = re.compile(r"-?[1-6]")
_DIGITS = re.compile(r"[1-4]+")
_LABEL = re.compile(r"[0-9A-Za-z-]{1,32}")
_PRODUCT = re.compile(r"[a-z0-9_-]{1,192}")
_DATE_FORMS = {"yearly": "YYYY", "monthly": "YYYYMM", "daily": "YYYYMMDD"}


class Window(NamedTuple):
    """A span of UTC time, its end excluded. A manifest need not state the two ends."""

    label: str
    start: str | None = None
    end: str | None = None


@dataclass(frozen=True, slots=True)
class Manifest:
    """What reading and placing leaves needs to know of a hive."""

    shard_order: int
    cell_order: int
    revision: int = 1
    path_grouping: int = 1
    schedule: str | None = None
    """How time is cut into windows, or None where each shard has one leaf."""
    windows: tuple[Window, ...] = ()
    """The windows that the manifest declares, which may be none even with a schedule."""
    dataset: str | None = None
    """The source's short name, such as ``ATL03``."""
    dataset_version: str | None = None

    def check_window(self, window: str | None) -> None:
        """Raise ``ValueError`` unless ``window`` can name this hive's leaves."""
        if window is None:
            if self.schedule is not None:
                raise ValueError("this hive is cut into time windows, so window is required")
        elif self.schedule is None:
            raise ValueError(f"this hive has no time windows, but window is {window!r}")
        elif window == ALL_TIME or not _LABEL.fullmatch(window):
            raise ValueError(
                f"window must be 1 to 32 letters, digits or hyphens, and not 'all', got {window!r}"
            )
        elif (form := _DATE_FORMS.get(self.schedule)) and not (
            window.isdigit() and len(window) == len(form)
        ):
            raise ValueError(f"a {self.schedule} window is written {form}, got {window!r}")

    def folder(self, cell: str) -> str:
        """Return the folder of the decimal id ``cell``: ``4/111/21`` with a grouping of 3."""
        first, step = 1 + cell.startswith("-"), self.path_grouping
        if step == 1:
            return "/".join((cell[:first], *cell[first:]))
        pieces = (cell[at : at + step] for at in range(first, len(cell), step))
        return "/".join((cell[:first], *pieces))

    def leaf_name(self, shard: str, window: str | None = None) -> str:
        """Return the name of the leaf within the folder of the decimal id ``shard``."""
        if self.revision == 3:
            return f"{window or ALL_TIME}.zarr"
        return f"{shard}.zarr" if window is None else f"{shard}_{window}.zarr"

    def leaf_path(self, shard: str, window: str | None = None) -> str:
        """Return a leaf's key below the hive's root."""
        return f"{self.folder(shard)}/{self.leaf_name(shard, window)}"

    def parse_leaf_path(self, path: str) -> tuple[str, str | None] | None:
        """Invert `leaf_path`. Columns, overviews and anything else give None."""
        folder, _, name = path.rpartition("/")
        shard = folder.replace("/", "")
        base = _BASE.match(shard)
        if not base or not re.fullmatch(f"[1-4]{{{self.shard_order}}}", shard[base.end() :]):
            return None
        stem = name.removesuffix(".zarr")
        label = stem if self.revision == 3 else stem.partition("_")[2]
        window = None if self.schedule is None else label
        if window is not None and (window == ALL_TIME or not _LABEL.fullmatch(window)):
            return None
        return (shard, window) if path == self.leaf_path(shard, window) else None

    def is_branch(self, parent: str, name: str) -> bool:
        """Whether the folder ``name`` leads from the cell ``parent`` (or ``""``) to leaves."""
        if not parent:
            return bool(_BASE.fullmatch(name))
        digits_left = self.shard_order - (len(parent.lstrip("-")) - 1)
        return len(name) == min(self.path_grouping, digits_left) and bool(_DIGITS.fullmatch(name))


def is_product_name(name: str) -> bool:
    """Whether a folder of this name, in a root with no manifest, may hold a hive."""
    reserved = name in ("multiscales", "icechunk") or _BASE.fullmatch(name)
    return not reserved and bool(_PRODUCT.fullmatch(name))


def _whole(record: Mapping[str, Any], key: str, low: int, high: int, name: str) -> int:
    value = record.get(key)
    if type(value) is not int or not low <= value <= high:
        raise FormatError(f"{name}: {key} must be an integer in {low}..{high}, got {value!r}")
    return value


def _text(record: Any, key: str) -> str | None:
    value = record.get(key) if isinstance(record, dict) else None
    return None if value is None else str(value)


def _temporal(temporal: Any, revision: int, name: str) -> tuple[str | None, tuple[Window, ...]]:
    if temporal is None and revision != 2:
        return None, ()
    if revision == 1:
        raise FormatError(f"{name}: morton-hive/1 has no time windows, but temporal is set")
    schedule = temporal.get("schedule") if isinstance(temporal, dict) else None
    if revision == 3 and isinstance(temporal, dict) and schedule is None:
        return None, ()
    if not isinstance(schedule, str) or not schedule:
        raise FormatError(f"{name}: temporal.schedule must name a schedule, got {schedule!r}")
    records = temporal.get("windows") or []
    if not isinstance(records, list) or not all(_text(record, "label") for record in records):
        raise FormatError(f"{name}: temporal.windows must be a list of objects with a label")
    return schedule, tuple(
        Window(str(record["label"]), _text(record, "start"), _text(record, "end"))
        for record in records
    )


def parse_manifest(data: bytes, name: str) -> Manifest:
    """Return the manifest in ``data``, or raise a ``FormatError`` that begins with ``name``."""
    record = parse_json(data, name)
    if not isinstance(record, dict):
        raise FormatError(f"{name}: a hive's manifest is a JSON object")
    spec = record.get("spec")
    if not isinstance(spec, str) or spec not in _REVISIONS:
        raise FormatError(f"{name}: spec must be one of {', '.join(_REVISIONS)}, got {spec!r}")
    shard_order = _whole(record, "shard_order", 0, _MAX_ORDER, name)
    return Manifest(
        shard_order,
        _whole(record, "cell_order", shard_order, _MAX_ORDER, name),
        _REVISIONS[spec],
        _whole({"path_grouping": 1} | record, "path_grouping", 1, 2**31, name),
        *_temporal(record.get("temporal"), _REVISIONS[spec], name),
        _text(record.get("dataset"), "short_name"),
        _text(record.get("dataset"), "version"),
    )


def build_manifest(manifest: Manifest, generated_at: str) -> bytes:
    """Return ``manifest`` as the bytes of ``morton_hive.json``; ``generated_at`` is ISO 8601."""
    record: dict[str, Any] = {
        "spec": f"morton-hive/{manifest.revision}",
        "dataset": {"short_name": manifest.dataset, "version": manifest.dataset_version},
        "cell_order": manifest.cell_order,
        "shard_order": manifest.shard_order,
        "split_schedule": [1] * manifest.shard_order,
        "path_grouping": manifest.path_grouping,
        "pyramid": {"orders": [], "aggregation": {}},
        "generated_at": generated_at,
    }
    if manifest.schedule is not None:
        record["temporal"] = {"schedule": manifest.schedule}
        if manifest.windows:
            record["temporal"]["windows"] = [window._asdict() for window in manifest.windows]
    return json.dumps(record, indent=1).encode()
