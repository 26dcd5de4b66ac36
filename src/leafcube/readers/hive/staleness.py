"""Whether a column or an overview still stands for the leaves below it."""

import datetime
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from leafcube import cells as ranges
from leafcube import morton
from leafcube.formats.hive import derived
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.formats.hive.stamp import STAMP_KEY, Stamp
from leafcube.readers.hive.catalog import Catalog, Level
from leafcube.readers.hive.commit import Pointer
from leafcube.store import Store


def _written(stamp: Stamp) -> datetime.datetime:
    return derived.moment(stamp.record.get("written_at"))


def _attributes(stamp: Stamp) -> derived.Attributes:
    return {"role": stamp.role, STAMP_KEY: stamp.record}


def stale_column(column: Stamp, leaf: Stamp | None) -> str | None:
    """Say why a column no longer stands for its leaf, if it does not."""
    if leaf is None:  # another program's pyramid may be published without its leaves
        return "its leaf is gone" if derived.SOURCE_KEY in column.own else None
    if derived.is_fresh(_attributes(column), [_attributes(leaf)]):
        return None
    return "its leaf has changed since it was made"


class Shard:
    """The stamps of one shard's leaf and column in one window, each read when first needed."""

    def __init__(self, catalog: Catalog, word: int, name: str, window: str | None) -> None:
        self.word, self.window, self._catalog, self.name = word, window, catalog, name

    @functools.cached_property
    def leaf(self) -> Pointer:
        path = self._catalog.manifest.leaf_path(self.name, self.window)
        return Pointer(self._catalog.store.child(path))

    @functools.cached_property
    def column(self) -> Pointer:
        return Pointer(self._catalog.directory.derived(self.name, self.window, "column"))

    @property
    def leaf_stamp(self) -> Stamp | None:
        return self.leaf.stamp_as(None)

    @property
    def column_stamp(self) -> Stamp | None:
        pyramid = self._catalog.pyramid
        return self.column.stamp_as("column") if pyramid and pyramid.revision >= 2 else None


def _stale_by_generation(overview: Stamp, below: Sequence[Shard]) -> str | None:
    """Check an overview that has no fingerprint, by what zagg records of its sources."""
    sources: list[Stamp] = []
    for shard in below:
        column, leaf = shard.column_stamp, shard.leaf_stamp
        if column is not None and stale_column(column, leaf):
            return f"the column {shard.column.root.name} is stale"
        sources += filter(None, [column or leaf])
    if not sources:
        return None
    generation = overview.derivation.get("generation")
    generation = generation if isinstance(generation, dict) else {}
    if generation.get("n_leaves", len(sources)) != len(sources):
        return f"it was made of {generation['n_leaves']!r} leaves, and there are {len(sources)}"
    newest = derived.moment(generation.get("max_leaf_timestamp", overview.record.get("written_at")))
    if max(map(_written, sources)) > newest:
        return "a leaf or a column below it is newer than any that it was made of"
    if (
        "max_leaf_timestamp" in generation
        and all(s.role for s in sources)
        and max(map(_written, sources)) < newest
    ):
        return "the columns below it are all older than one that it was made of"
    counts = [stamp.record.get("granule_count") for stamp in (overview, *sources)]
    whole = [count for count in counts if isinstance(count, int)]
    if whole == counts and whole[0] != sum(whole[1:]):
        return "its granule_count is not the sum of its leaves'"
    return None


class Freshness:
    """Checks overviews against what lies below them. Each one's stamp is read once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._pointers = catalog, dict[tuple[str, str | None], Pointer]()

    def overview(self, node: str, window: str | None) -> Pointer:
        if (node, window) not in self._pointers:
            store = self._catalog.directory.derived(node, window, "overview")
            self._pointers[node, window] = Pointer(store)
        return self._pointers[node, window]

    def fault(
        self, overview: Stamp, node: str, window: str | None, below: Sequence[Shard]
    ) -> str | None:
        """Say why an overview no longer stands for the leaves below it, if it does not."""
        if (recorded := overview.own.get(derived.LEAVES_KEY)) is not None:
            leaves = filter(None, (shard.leaf_stamp for shard in below))
            found = derived.combined(derived.fingerprint([_attributes(x)]) for x in leaves)
            return None if found == recorded else "the leaves below it are not those it was made of"
        read_stamps(self._catalog.store, below, columns=True)
        if derived.SOURCE_KEY not in overview.own:
            return _stale_by_generation(overview, below)
        below = [shard for shard in below if shard.leaf_stamp]
        self._catalog.store.overlap(lambda key: self.overview(*key), self._between(node, below))
        return self._broken_link(overview, node, window, below)

    @staticmethod
    def _between(node: str, below: Sequence[Shard]) -> set[tuple[str, str | None]]:
        return {(s.name[:end], s.window) for s in below for end in range(len(node), len(s.name))}

    def _broken_link(
        self, overview: Stamp, node: str, window: str | None, below: Sequence[Shard]
    ) -> str | None:
        """Follow fingerprints down to the leaves, from an overview that has only its children's."""
        children: dict[tuple[str, str | None], list[Shard]] = {}
        for shard in below:
            name = shard.name[: len(node) + (window != ALL_TIME)]
            children.setdefault((name, shard.window), []).append(shard)
        sources = []
        for (name, label), shards in sorted(children.items(), key=lambda pair: pair[0]):
            is_column = name == shards[0].name
            pointer = shards[0].column if is_column else self.overview(name, label)
            if (stamp := pointer.stamp_as("column" if is_column else "overview")) is None:
                return f"{pointer.root.name}, which it was made of, is missing"
            if is_column:
                why = stale_column(stamp, shards[0].leaf_stamp)
            elif derived.SOURCE_KEY in stamp.own:
                why = self._broken_link(stamp, name, label, shards)
            else:
                why = _stale_by_generation(stamp, shards)
            if why:
                return f"{pointer.root.name}, which it was made of, is stale"
            sources.append(_attributes(stamp))
        is_fresh = derived.is_fresh(_attributes(overview), sources)
        return None if is_fresh else "what lies below it has changed since it was made"


def shards_below(catalog: Catalog, node: int, order: int) -> dict[str, list[Shard]]:
    """Return each shard that may lie under a node, in each chosen window that it may have."""
    shards, shard_order = catalog.shards_under(node, order).tolist(), catalog.manifest.shard_order
    named = [ranges.word_and_id(shard, shard_order) for shard in shards]
    windows = catalog.store.overlap(lambda shard: catalog.windows_of(shard[1]), named)
    return {
        name: [Shard(catalog, word, name, window) for window in own]
        for (word, name), own in zip(named, windows, strict=True)
    }


def read_stamps(store: Store, shards: Sequence[Shard], *, columns: bool) -> None:
    names = ("leaf_stamp", "column_stamp") if columns else ("leaf_stamp",)
    store.overlap(lambda job: getattr(*job), [(shard, name) for shard in shards for name in names])


def stale_objects(catalog: Catalog) -> Iterator[tuple[str, str]]:
    """Yield the name of each stale column and overview, in any window, and the reason."""
    overviews = [level for level in catalog.levels if level.role == "overview"]
    if len(catalog.levels) == 1:
        return
    catalog = catalog.in_every_window()
    top = min(level.node_order for level in catalog.levels)
    for node in catalog.nodes(catalog.everything, top).tolist():
        below = [shard for own in shards_below(catalog, node, top).values() for shard in own]
        read_stamps(catalog.store, below, columns=True)
        for shard in below:
            if shard.column_stamp and (why := stale_column(shard.column_stamp, shard.leaf_stamp)):
                yield shard.column.root.name, why
        freshness = Freshness(catalog)
        for level in overviews:
            yield from _stale_overviews(catalog, freshness, level, below)


def _stale_overviews(
    catalog: Catalog, freshness: Freshness, level: Level, below: Sequence[Shard]
) -> Iterator[tuple[str, str]]:
    words = morton.ancestor(np.array([shard.word for shard in below], np.uint64), level.node_order)
    groups: dict[tuple[str, str | None], list[Shard]] = {}
    for name, shard in zip(morton.to_decimal(words).tolist(), below, strict=True):
        for label in {shard.window, shard.window and ALL_TIME}:
            groups.setdefault((name, label), []).append(shard)
    pointers = catalog.store.overlap(lambda key: freshness.overview(*key), groups)
    for pointer, (key, shards) in zip(pointers, groups.items(), strict=True):
        if (stamp := pointer.stamp_as("overview")) and (
            why := freshness.fault(stamp, *key, shards)
        ):
            yield pointer.root.name, why
