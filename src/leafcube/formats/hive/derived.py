"""The attributes of a column or an overview, and whether they still stand for their sources.

Every ``Attributes`` here is that of a stamped group. The sources of a column are its leaf; of an
overview, the stamped objects of its four children, ascending; and of an all-time overview, its
node's overview of each window, by label.
"""

import datetime
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.stamp import STAMP_KEY

Attributes = Mapping[str, Any]
SOURCE_KEY, LEAVES_KEY = "source", "leaves"
"""In our part of a stamp: the `fingerprint` of its sources, and an overview's `of_leaves`."""
_NEVER = datetime.datetime.min.replace(tzinfo=datetime.UTC)
_IDENTITY = ("written_at", "granule_count", "current", "run_id", "content_hashes")


def _part(record: Mapping[str, Any], key: str) -> dict[str, Any]:
    part = record.get(key)
    return part if isinstance(part, dict) else {}


def derivation(attributes: Attributes) -> dict[str, Any]:
    """Return how a column or an overview says that it was made; nothing for a leaf."""
    return _part(attributes, f"zagg_{attributes.get('role')}")


def moment(text: Any) -> datetime.datetime:
    """Return a stamp's ISO 8601 time, or the earliest there is if it is none."""
    try:
        time = datetime.datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return _NEVER
    return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)


def fingerprint(sources: Sequence[Attributes]) -> str:
    """Return a hash that any new version of a source changes, even within the same second."""
    stamps = [[source[STAMP_KEY].get(key) for key in _IDENTITY] for source in sources]
    return hashlib.sha256(json.dumps(stamps, sort_keys=True).encode()).hexdigest()[:32]


def combined(fingerprints: Iterable[str]) -> str:
    """Return one fingerprint for several. It is their sum, so they may be grouped in any way."""
    return f"{sum(int(one, 16) for one in fingerprints) % 2**128:032x}"


def of_leaves(sources: Sequence[Attributes]) -> str | None:
    """Return the `combined` fingerprints of all leaves below some sources, if each tells them."""
    keys = (SOURCE_KEY if source.get("role") == "column" else LEAVES_KEY for source in sources)
    found = [_part(s[STAMP_KEY], OWN_KEY).get(key) for s, key in zip(sources, keys, strict=True)]
    return combined(map(str, found)) if all(found) else None


def generation(sources: Sequence[Attributes]) -> dict[str, Any]:
    """Return zagg's account of all that lies below an overview."""
    leaves, newest, runs = 0, [], set()
    for source in sources:
        stamp, below = source[STAMP_KEY], _part(derivation(source), "generation")
        leaves += below.get("n_leaves", 1)
        newest.append(below.get("max_leaf_timestamp", stamp.get("written_at")))
        runs |= {*below.get("run_ids", ()), stamp.get("run_id")}
    return {
        "n_leaves": leaves,
        "max_leaf_timestamp": max(newest, key=moment, default=None),
        "run_ids": sorted(run for run in runs if isinstance(run, str)),
    }


def is_fresh(attributes: Attributes, sources: Sequence[Attributes]) -> bool:
    """Whether a column or an overview was made of just these versions of its ``sources``."""
    stamp = attributes[STAMP_KEY]
    if (own := _part(stamp, OWN_KEY).get(SOURCE_KEY)) is not None:
        return bool(own == fingerprint(sources))
    if attributes.get("role") != "column":
        return derivation(attributes).get("generation") == generation(sources)
    return len(sources) == 1 and all(
        moment(stamp.get("written_at")) >= moment(leaf[STAMP_KEY].get("written_at"))
        and stamp.get("granule_count") == leaf[STAMP_KEY].get("granule_count")
        for leaf in sources
    )
