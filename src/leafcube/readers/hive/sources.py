"""The sources that a hive's leaves were written from."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import sources, time_words
from leafcube.formats.hive.checksums import CRC_KEY
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.sources import SOURCES, Entry
from leafcube.formats.hive.timeline import LEAF_TIMES, parse_leaf_times
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.commit import Commit, in_one_version
from leafcube.readers.hive.directory import HiveLeaf

if TYPE_CHECKING:
    import pandas as pd

_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


def _older_entries(commit: Commit, fields: Mapping[str, FieldRecord]) -> dict[str, list[Entry]]:
    """Formats 1 and 2 have one unnamed entry for each field, whose points are not counted."""
    assert commit.stamp is not None
    own = commit.stamp.own
    batches, listed = own.get("batches"), own.get(CRC_KEY, ())
    if not isinstance(batches, dict) or not all(
        isinstance(texts, list) and all(_FINGERPRINT.fullmatch(str(text)) for text in texts)
        for texts in batches.values()
    ):
        raise FormatError(f"the stamp of {commit.store.name} is damaged")
    data = commit.read(LEAF_TIMES) if LEAF_TIMES in listed else None
    lines = {} if data is None else parse_leaf_times(parse_json(data, LEAF_TIMES))
    return {
        name: [
            Entry(
                1,
                product=fields[name].product if name in fields else None,
                is_counted=f"{name}.counts" in listed,
                older_format=own["format"],
                fingerprints=tuple(texts),
                timeline=lines.get(name),
            )
        ]
        for name, texts in batches.items()
    }


def read_entries(commit: Commit, fields: Mapping[str, FieldRecord]) -> dict[str, list[Entry]]:
    """Return the entries of each field with data in a leaf; none if another program wrote it."""
    number = None if commit.stamp is None else commit.stamp.own.get("format")
    if number is None or number in (1, 2):
        return {} if number is None else _older_entries(commit, fields)
    name = commit.store.object(SOURCES).name
    if (data := commit.read(SOURCES)) is None:
        raise FormatError(f"{name} is missing")
    return sources.parse_sources(data, name)


def source_table(catalog: Catalog) -> "pd.DataFrame":
    """Return a row for each source and field in the selected leaves, by field, time and name."""
    import pandas as pd

    fields = catalog.root.own_fields

    def read(leaf: HiveLeaf) -> dict[str, list[Entry]]:
        return in_one_version(leaf.store, lambda commit: read_entries(commit, fields))

    leaves = catalog.store.overlap(read, catalog.leaves(catalog.select()) if fields else [])
    pairs = [(name, entry) for leaf in leaves for name, own in leaf.items() for entry in own]
    groups: dict[tuple[str, str | None, str | None, str], list[Entry]] = defaultdict(list)
    for (field, entry), label in zip(pairs, sources.labels([e for _, e in pairs]), strict=True):
        groups[label, entry.product, entry.version, field].append(entry)
    table = pd.DataFrame(list(groups), columns=["name", "product", "version", "field"])
    ends = np.full((len(groups), 2), np.datetime64("NaT", "ns"))
    for row, entries in zip(ends, groups.values(), strict=True):
        if lines := [entry.timeline for entry in entries if entry.timeline is not None]:
            first, last = min(line.first for line in lines), max(line.last for line in lines)
            row[:] = time_words.from_internal([first, last])
    points = [
        None if any(e.older_format and not e.points for e in own) else sum(e.points for e in own)
        for own in groups.values()
    ]
    table = table.assign(start=ends[:, 0], end=ends[:, 1], points=pd.array(points, "Int64"))
    return table.sort_values(["field", "start", "name"], ignore_index=True)
