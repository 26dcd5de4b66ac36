"""A leaf's commit stamp, and the coverage that it declares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats import compression
from leafcube.formats.documents import parse_json

STAMP_KEY = "morton_hive_commit"
COVERAGE_SPEC = "morton-moc/1"
SIDECAR = "coverage.moc"
MAX_BITMAP_CELLS = 4**16


@dataclass(frozen=True, slots=True)
class Coverage:
    """Which of a leaf's cells were observed."""

    cell_order: int | None
    box: tuple[str, ...]
    """Decimal ids that together enclose the data."""
    encoding: str | None
    """``"full"``, ``"bitmap"``, or None where only the box is known."""
    sidecar: str | None
    """The key of the bitmap."""


@dataclass(frozen=True, slots=True)
class Stamp:
    """The mark that a writer sets on a leaf as its last act."""

    record: dict[str, Any]
    """The stamp as stored."""
    role: str | None
    """``"column"`` or ``"overview"`` for a derived copy, None for a source leaf."""
    current: str | None
    """The folder that holds the arrays of a versioned leaf."""
    coverage: Coverage | None


def _is_one_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip(".")) and not set(value) & set("/\\\0")


def _coverage(record: Any, name: str) -> Coverage | None:
    if not isinstance(record, dict) or record.get("spec") != COVERAGE_SPEC:
        return None
    order, box, encoding = record.get("cell_order"), record.get("box"), record.get("encoding")
    sidecar = record.get("sidecar") or SIDECAR if encoding == "bitmap" else None
    if sidecar is not None and not _is_one_name(sidecar):
        raise FormatError(f"{name}: coverage.sidecar must name a file in the leaf, got {sidecar!r}")
    return Coverage(
        order if type(order) is int else None,
        tuple(cell for cell in box if isinstance(cell, str)) if isinstance(box, list) else (),
        encoding if encoding in ("full", "bitmap") else None,
        sidecar,
    )


def parse_stamp(data: bytes, name: str) -> Stamp | None:
    """Return the stamp in a group's ``zarr.json``, or None if it has none."""
    document = parse_json(data, name)
    attributes = document.get("attributes") or {} if isinstance(document, dict) else None
    if not isinstance(attributes, dict):
        raise FormatError(f"{name}: not the document of a Zarr group")
    record = attributes.get(STAMP_KEY)
    if not isinstance(record, dict):
        return None
    current, role = record.get("current"), attributes.get("role")
    if current is not None and not (_is_one_name(current) and current.startswith("run-")):
        raise FormatError(f"{name}: current must be one folder name run-..., got {current!r}")
    coverage = _coverage(record.get("coverage"), name)
    return Stamp(record, None if role is None else str(role), current, coverage)


def decode_bitmap(data: bytes, cells: int, name: str) -> NDArray[np.uint8]:
    """Return a sidecar's packed bits, one for each of ``cells``, most significant first."""
    if cells > MAX_BITMAP_CELLS:
        raise FormatError(f"{name}: a bitmap of {cells} cells is past the limit of 4**16")
    try:
        return np.frombuffer(compression.decompress("zstd", data, -(-cells // 8), exact=True), "u1")
    except FormatError as error:
        raise FormatError(f"{name}: not a coverage bitmap of {cells} cells: {error}") from None
