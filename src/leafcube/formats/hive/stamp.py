"""A leaf's commit stamp, and the coverage that it declares."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats import compression
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.checksums import CRC_KEY, OWN_KEY

STAMP_KEY = "morton_hive_commit"
COVERAGE_SPEC = "morton-moc/1"
SIDECAR = "coverage.moc"
MAX_BITMAP_CELLS = 4**16
_STAMP_KEYS = ("complete", "content_hashes", "coverage", "current", "time_range", "window", OWN_KEY)
_COVERAGE_KEYS = ("spec", "cell_order", "box", "encoding", "sidecar")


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
    derivation: dict[str, Any] = field(default_factory=dict)
    """What a column or an overview says that it was made from."""

    @property
    def own(self) -> dict[str, Any]:
        """What leafcube's writer keeps in it."""
        own = self.record.get(OWN_KEY)
        return own if isinstance(own, dict) else {}

    @property
    def hashes(self) -> dict[str, Any]:
        """The content hash of each array, by its path."""
        hashes = self.record.get("content_hashes")
        arrays = hashes.get("arrays") if isinstance(hashes, dict) else None
        return arrays if isinstance(arrays, dict) else {}

    def agrees_with(self, version: "Stamp") -> bool:
        """Whether a pointer repeats its version's stamp, as one with checksums must."""
        if CRC_KEY not in self.own and CRC_KEY not in version.own:
            return True
        return self.role == version.role and self.record == version.record | {
            "current": self.current
        }

    def says_filled(self, path: str, length: int, blank: bytes) -> bool:
        """Whether the array at ``path`` has data. A hash takes an empty cell as ``blank``."""
        filled = self.own.get("filled") or self.own.get("batches")  # format 3, or older
        if isinstance(filled, list | dict) and path.rpartition("/")[2] in filled:
            return True
        return path in self.hashes and self.hashes[path] != _hash_of_nothing(blank, length)


@functools.lru_cache(32)
def _hash_of_nothing(blank: bytes, length: int) -> str:
    digest, step = hashlib.sha256(), 2**16
    for start in range(0, length, step):
        digest.update(blank * min(step, length - start))
    return digest.hexdigest()


@functools.lru_cache(64)
def _near_miss(present: tuple[str, ...], keys: tuple[str, ...]) -> tuple[str, str] | None:
    for key in keys:
        for found in () if key in present else present:
            if len(found) == len(key) and sum(map(str.__ne__, found, key)) == 1:
                return found, key
    return None


def _refuse_near_misses(record: dict[str, Any], keys: Iterable[str], name: str) -> None:
    """A key that is one letter off, as a flipped bit leaves it, would otherwise read as absent."""
    if miss := _near_miss(tuple(record), tuple(keys)):
        raise FormatError(f"{name}: the key {miss[0]!r} is a damaged {miss[1]!r}")


def _is_one_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip(".")) and not set(value) & set("/\\\0")


def _coverage(record: Any, name: str) -> Coverage | None:
    if not isinstance(record, dict):
        return None
    _refuse_near_misses(record, _COVERAGE_KEYS, name)
    if record.get("spec") != COVERAGE_SPEC:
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
    _refuse_near_misses(document, ["attributes"], name)
    _refuse_near_misses(attributes, [STAMP_KEY], name)
    record = attributes.get(STAMP_KEY)
    if not isinstance(record, dict):
        return None
    _refuse_near_misses(record, _STAMP_KEYS, name)
    current, role = record.get("current"), attributes.get("role")
    if current is not None and not (_is_one_name(current) and current.startswith("run-")):
        raise FormatError(f"{name}: current must be one folder name run-..., got {current!r}")
    coverage = _coverage(record.get("coverage"), name)
    derivation = attributes.get(f"zagg_{role}")
    derivation = derivation if isinstance(derivation, dict) else {}
    return Stamp(record, None if role is None else str(role), current, coverage, derivation)


def decode_bitmap(data: bytes, cells: int, name: str) -> NDArray[np.uint8]:
    """Return a sidecar's packed bits, one for each of ``cells``, most significant first."""
    if cells > MAX_BITMAP_CELLS:
        raise FormatError(f"{name}: a bitmap of {cells} cells is past the limit of 4**16")
    try:
        return np.frombuffer(compression.decompress("zstd", data, -(-cells // 8), exact=True), "u1")
    except FormatError as error:
        raise FormatError(f"{name}: not a coverage bitmap of {cells} cells: {error}") from None
