"""What the documents at a hive's root say, beyond where its leaves are."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.cells import Indices
from leafcube.errors import FormatError
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.fields import FieldRecord, own_fields
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.pyramid import Pyramid, parse_pyramid
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, listed_windows

_TIMES_SPEC = "zagg-coverage-toc/1"


def _member(record: Any, *keys: str) -> Any:
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record


class RootDocuments:
    """The manifest, and the times in the root coverage. Each part is checked when it is used."""

    def __init__(self, manifest: Any, coverage: dict[str, Any], name: str) -> None:
        self._manifest, self._name = manifest, name
        self.time_range: Any = coverage.get("time_range")
        temporal = coverage.get("temporal")
        self._temporal = temporal if _member(temporal, "spec") == _TIMES_SPEC else None
        where = name.removesuffix(MANIFEST) + ROOT_COVERAGE
        self.listed_windows = listed_windows(coverage, manifest["shard_order"], where) or {}
        """The shards that have a leaf in each window, as far as the root coverage says."""

    def with_coverage(self, coverage: dict[str, Any]) -> "RootDocuments":
        return RootDocuments(self._manifest, coverage, self._name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pyramid"}

    @functools.cached_property
    def pyramid(self) -> Pyramid | None:
        return parse_pyramid(self._manifest, self._name)

    @property
    def sound_pyramid(self) -> Pyramid | None:
        """The same, for a read of the leaves, which a damaged declaration must not stop."""
        try:
            return self.pyramid
        except FormatError:
            return None

    @property
    def own_format(self) -> int:
        """The hive format of leafcube's writer, or 0 if another program wrote it."""
        number = _member(self._manifest, OWN_KEY, "format")
        return number if isinstance(number, int) else 0

    @functools.cached_property
    def own_fields(self) -> dict[str, FieldRecord]:
        """The fields that leafcube's writer declared. An older leaf may lack the later ones."""
        return own_fields(self._manifest, self._name)

    @property
    def timed_fields(self) -> list[Any]:
        """The fields whose times `shard_times` joins."""
        fields = _member(self._temporal, "fields")
        return fields if isinstance(fields, list) else []

    def shard_times(self, shards: Indices, order: int) -> NDArray[np.uint64]:
        """Return each shard's time word, or 0 where none is listed."""
        names = morton.to_decimal(morton.from_nested(shards, order)).tolist()
        texts = (str(_member(self._temporal, "shards", name)) for name in names)
        words = (int(text) if text.isdecimal() and len(text) < 21 else 0 for text in texts)
        return np.array([word if word < 2**64 else 0 for word in words], np.uint64)
