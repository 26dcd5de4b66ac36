"""Holding a leaf, a column or an overview against what its stamp says."""

import warnings
from collections.abc import Iterator
from typing import Any

from leafcube.errors import FormatError
from leafcube.formats.hive.checksums import CRC_KEY, OWN_KEY, check_object
from leafcube.formats.hive.hashes import combined_hash
from leafcube.formats.hive.stamp import STAMP_KEY, Stamp
from leafcube.formats.zarr.problems import Problem, show
from leafcube.readers.arrays import has_lost_its_data
from leafcube.readers.hive.commit import Commit
from leafcube.readers.inspect.findings import Finding, from_error
from leafcube.readers.inspect.integrity import content_hash
from leafcube.readers.zarr.documents import DOCUMENT, read_metadata
from leafcube.readers.zarr.shards import exists
from leafcube.store import Store

_STAMP = ("attributes", STAMP_KEY)
_HASHES = (*_STAMP, "content_hashes")


def recorded_hashes(stamp: Stamp) -> Any:
    hashes = stamp.record.get("content_hashes")
    return hashes.get("arrays") if isinstance(hashes, dict) else hashes


def _expected_arrays(stamp: Stamp) -> list[str]:
    paths, order = list(stamp.hashes), stamp.coverage and stamp.coverage.cell_order
    if order is not None and not paths and not stamp.role and stamp.record.get("window") is None:
        return [f"{order}/morton"]
    return paths


def _absence(folder: Store, stamp: Stamp, path: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            meta = read_metadata(array := folder.child(path))
    except FileNotFoundError:
        return f"the array is missing: it has no {DOCUMENT}"
    except ValueError:
        return None  # the array's own check says what is wrong with it
    if has_lost_its_data(stamp, path, array, meta):
        return "the array holds data according to the stamp, but none of its chunks is there"
    return None


def _failed_checksum(folder: Store, stamp: Stamp, key: str) -> Finding | None:
    try:
        check_object(stamp.record, key, folder.read(key), folder.object(key).name)
    except FormatError as error:
        return from_error(folder.name, error, "damaged")
    except ValueError as error:
        problem = Problem((*_STAMP, OWN_KEY, CRC_KEY), str(error))
        return Finding(folder.object(DOCUMENT).name, problem)
    return None


class LeafAudit:
    """Checks stamps. A deep one also compares their content hashes, reading each array once."""

    def __init__(self, *, deep: bool) -> None:
        self.deep = deep
        self.hashes: dict[str, str] = {}
        self.unhashed = 0
        """How many stamps had no hashes to compare."""

    def check(self, folder: Store, stamp: Stamp) -> Iterator[Finding]:
        name = folder.object(DOCUMENT).name
        if stamp.current is None:
            yield from self._contents(folder, stamp)
        else:
            try:
                absence = Commit(folder).absence
            except FormatError as error:
                yield from_error(folder.name, error, "damaged")
                return
            if absence is not None:
                yield Finding(name, Problem((*_STAMP, "current"), absence, "missing"))
                return
        if self.deep and recorded_hashes(stamp) is not None:
            problems = self._compare(folder.child(stamp.current or ""), stamp)
            yield from (Finding(name, problem.under(*_HASHES)) for problem in problems)
        elif self.deep and not stamp.current:
            self.unhashed += 1

    def _contents(self, folder: Store, stamp: Stamp) -> Iterator[Finding]:
        """Find what the stamp lists and is absent, and the documents that fail its checksums."""
        name, paths = folder.object(DOCUMENT).name, _expected_arrays(stamp)
        absences = folder.overlap(lambda path: _absence(folder, stamp, path), paths)
        for path, absence in zip(paths, absences, strict=True):
            if absence is not None and stamp.hashes:
                yield Finding(name, Problem((*_HASHES, "arrays", path), absence, "missing"))
            elif absence is not None:
                yield Finding(folder.child(path).name, Problem((), absence, "missing"))
        listed = stamp.own.get(CRC_KEY)
        keys = list(listed) if isinstance(listed, dict) else []
        yield from filter(None, folder.overlap(lambda k: _failed_checksum(folder, stamp, k), keys))
        sidecar = stamp.coverage and stamp.coverage.sidecar
        if sidecar and sidecar not in keys and not exists(folder, sidecar):
            message = f"the bitmap {show(sidecar)} is missing"
            yield Finding(name, Problem((*_STAMP, "coverage"), message, "missing"))

    def _compare(self, arrays: Store, stamp: Stamp) -> Iterator[Problem]:
        recorded = recorded_hashes(stamp)
        if not isinstance(recorded, dict) or not all(isinstance(h, str) for h in recorded.values()):
            yield Problem(("arrays",), "expected a hash for each array's path", "invalid_type")
            return
        for path, expected in recorded.items():
            try:
                actual = self._hash(arrays.child(path))
            except (ValueError, FileNotFoundError) as error:
                yield Problem(("arrays", path), f"cannot be compared: {error}", "unreadable")
                continue
            if actual != expected:
                message = f"the array's values hash to {actual}, not to {show(expected)}"
                yield Problem(("arrays", path), message, "damaged")
        combined = stamp.record["content_hashes"].get("combined")
        if combined is not None and combined != combined_hash(recorded.values()):
            yield Problem(("combined",), "is not the hash of the arrays' hashes", "damaged")

    def _hash(self, array: Store) -> str:
        """Hash an array once, though a versioned leaf has two stamps."""
        if array.name not in self.hashes:
            with warnings.catch_warnings(action="ignore"):
                self.hashes[array.name] = content_hash(array, read_metadata(array))
        return self.hashes[array.name]
