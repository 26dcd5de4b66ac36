"""The root of a hive that is being written: its manifest and its list of leaves."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from leafcube import cells as ranges
from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import datum, fields, root_coverage
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.leaf_documents import OWN_FORMAT, Orders, now
from leafcube.formats.hive.manifest import (
    MANIFEST,
    Manifest,
    build_manifest,
    is_product_name,
    parse_manifest,
)
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, parse_root_coverage
from leafcube.formats.hive.stamp import parse_stamp
from leafcube.formats.hive.timeline import Timeline
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped
from leafcube.readers.hive.latitude import LATITUDES
from leafcube.store import Store
from leafcube.writers import racing
from leafcube.writers.hive.options import WriteOptions
from leafcube.writers.hive.placing import LeafKey

_NO_PYRAMID = {"spec": "zagg-pyramid/1", "overview": {"orders": []}}
_CLOCK = {
    "time_field": "delta_time",
    "epoch": "2018-01-01T00:00:00+00:00",
    "scale": "utc",
    "units": "seconds",
    "calendar": "proleptic_gregorian",
    "append_policy": "new-window",
}


@dataclass(frozen=True, slots=True)
class Root:
    """A hive as its manifest stood when it was read, or as it will be made."""

    store: Store
    options: WriteOptions
    """With the hive's own orders, latitude and schedule."""
    manifest: Manifest
    document: Document
    fields: dict[str, FieldRecord]
    exists: bool

    @classmethod
    def open(cls, store: Store, options: WriteOptions) -> Self:
        """Return the hive at ``store`` if it suits ``options``, or a new one. Nothing changes."""
        store.require_writable()
        data = store.read(MANIFEST)
        fault = _other_use(store, options.grid) if data is None else None
        # Another writer may have made the hive since it was first looked for.
        if fault is not None and (data := store.read(MANIFEST)) is None:
            raise FileExistsError(f"{store.name} {fault}")
        return cls._parse(store, options, data)

    @classmethod
    def _parse(cls, store: Store, options: WriteOptions, data: bytes | None) -> Self:
        name, text = store.object(MANIFEST).name, data or _new_manifest(options)
        if data == b"":
            raise FormatError(f"{name} is empty")
        manifest, document = parse_manifest(text, name), parse_json(text, name)
        own = document.get(OWN_KEY)
        if not isinstance(own, dict):
            raise FileExistsError(
                f"{store.name} is a hive that another program wrote, whose overviews and "
                "statistics would go stale; write to a root of your own, and join them with pair"
            )
        if own.get("format") not in range(1, OWN_FORMAT + 1):
            raise FormatError(
                f"{name}: a later release of leafcube wrote this hive; upgrade to change it"
            )
        orders: Any = (manifest.shard_order, own.get("chunk_order"), manifest.cell_order)
        latitude = next((k for k, stored in LATITUDES.items() if stored == own.get("latitude")), "")
        try:
            found = replace(options, orders=orders, latitude=latitude, schedule=manifest.schedule)
        except (TypeError, ValueError) as error:
            raise FormatError(f"{name}: {error}") from None
        for what in ("orders", "latitude", "schedule"):
            has, asked = getattr(found, what), getattr(options, what)
            if asked is not None and has != asked:
                has, asked = (tuple(v) if what == "orders" else v for v in (has, asked))
                raise ValueError(
                    f"the hive at {store.name} has {what} {has}, not {asked}; "
                    "give the same, or write to another root"
                )
        return cls(store, found, manifest, document, fields.own_fields(document, name), bool(data))

    @property
    def orders(self) -> Orders:
        return self.options.grid

    @property
    def format(self) -> int:
        return int(self.document[OWN_KEY]["format"])

    def unfinished(self, task: str) -> list[str]:
        """Return the work that was begun on all leaves, and that some may still wait for.

        ``task`` is ``"spreading"`` for new fields, ``"converting"`` for older formats, or
        ``"removing"`` for sources.
        """
        return list(self.document[OWN_KEY].get(task, ()))

    def _with(self, records: dict[str, FieldRecord], **begun: Collection[str]) -> Self:
        """Return the manifest in the current format, with these fields and further tasks."""
        begun["converting"] = [str(self.format)] * (self.format < OWN_FORMAT)
        tasks = {task: sorted({*self.unfinished(task), *names}) for task, names in begun.items()}
        own = self.document[OWN_KEY] | {"format": OWN_FORMAT} | fields.spelled(records) | tasks
        own = {key: value for key, value in own.items() if value or key == "fields"}
        return replace(self, document=self.document | {OWN_KEY: own}, fields=records)

    def with_removal(self, names: Collection[str]) -> Self:
        return self._with(self.fields, removing=names)

    def with_field(self, wanted: FieldRecord, *, any_weights: bool) -> Self:
        """Add a field, or check that the hive's own suits the points. Nothing is stored."""
        name = wanted.name
        if (field := self.fields.get(name)) is not None:
            self._check(field, wanted, any_weights)
            products = dict(field.products)
            for product, versions in wanted.products.items():
                products[product] = tuple(sorted({*products.get(product, ()), *versions}))
            field = replace(field, products=products, delta=self.options.delta or field.delta)
            return self._with(self.fields | {name: field})
        taken = {array.casefold(): array for f in self.fields.values() for array in f.arrays}
        for array in wanted.arrays:
            if (other := taken.get(array.casefold())) == array:
                raise ValueError(f"field {name!r} needs the array {array!r}, which the hive has")
            if other is not None:
                raise ValueError(f"field {array!r} differs from the hive's {other!r} only in case")
        wanted = replace(wanted, products=wanted.products or {fields.UNKNOWN: ()})
        return self._with(self.fields | {name: wanted}, spreading=[name] * bool(self.fields))

    def _check(self, field: FieldRecord, wanted: FieldRecord, any_weights: bool) -> None:
        def refuse(has: str, theirs: str) -> NoReturn:
            raise ValueError(
                f"field {field.name!r} of {self.store.name} {has}, and these points {theirs}; "
                "write them to a field of another name"
            )

        if field.weight_kind != wanted.weight_kind and not any_weights:
            refuse(f"holds {field.weight_kind}", f"carry {wanted.weight_kind}")
        if datum.known_to_differ(field.datum, wanted.datum):  # another writer has just made it
            refuse(f"has the vertical datum {field.datum}", f"have {wanted.datum}")
        if self.options.needs_times and wanted.timed and not field.timed:
            refuse("has no times", "have")
        if self.options.meaning is not None and str(field.meaning) != str(wanted.meaning):
            refuse(f"holds {field.meaning}", f"are {wanted.meaning}")

    def change(self, change: Callable[[Self], Self]) -> Self:
        """Store a change to the manifest as it stands now, and return the result."""

        def changed(data: bytes | None) -> bytes | None:
            found = self._parse(self.store, self.options, data)
            after = change(found)
            return (
                data
                if found.exists and after.document == found.document
                else dumped(after.document)
            )

        return self._parse(self.store, self.options, racing.update(self.store, MANIFEST, changed))

    def create(self) -> None:
        """Begin a new hive's list of leaves, which precedes its manifest."""
        if not self.exists:
            empty = root_coverage.build_root_coverage([], self.orders.shard, now())
            racing.update(self.store, ROOT_COVERAGE, lambda data: data or empty)

    def mark_finished(self, done: Mapping[str, Collection[str]]) -> None:
        """Store that some of what `unfinished` gave is done."""

        def finished(root: Self) -> Self:
            own = {key: value for key, value in root.document[OWN_KEY].items() if key not in done}
            for task, names in done.items():
                if left := [name for name in root.unfinished(task) if name not in names]:
                    own[task] = left
            return replace(root, document=root.document | {OWN_KEY: own})

        if any(done.values()):
            self.change(finished)

    def reread(self) -> Self:
        return self._parse(self.store, self.options, self.store.read(MANIFEST))

    def shard_id(self, shard: int) -> str:
        """Return the decimal id of the shard with this NESTED index."""
        return str(morton.to_decimal(morton.from_nested(shard, self.orders.shard)))

    def leaf(self, key: LeafKey) -> Store:
        return self.store.child(self.manifest.leaf_path(self.shard_id(key.shard), key.window))

    def listed(self) -> set[LeafKey] | None:
        """Return the leaves that the root lists, or None if readers must list its folders.

        Each listed shard is there with no window too.
        """
        order, name = self.orders.shard, self.store.object(ROOT_COVERAGE).name
        record = root_coverage.coverage_record(self.store.read(ROOT_COVERAGE))
        if (shards := root_coverage.listed_shards(record, order, name)) is None:
            return None
        windows = root_coverage.listed_windows(record, order, name) or {}
        return {
            LeafKey(shard, window)
            for window, own in [(None, shards), *windows.items()]
            for shard in ranges.expanded(own).tolist()
        }

    def leaves(self) -> list[LeafKey]:
        """Return every place that may have a leaf, listed at the root or not."""
        manifest = self.manifest

        def children(node: str) -> list[str]:
            names = self.store.list(manifest.folder(node) if node else "")
            return [node + name for name in names if manifest.is_branch(node, name)]

        def keys(node: str) -> list[LeafKey]:
            shard = int(morton.to_nested(morton.from_decimal(node))[0])
            if manifest.schedule is None:
                return [LeafKey(shard, None)]
            folder = manifest.folder(node)
            found = (manifest.parse_leaf_path(f"{folder}/{n}") for n in self.store.list(folder))
            return [LeafKey(shard, leaf[1]) for leaf in found if leaf is not None]

        nodes = children("")
        while nodes and len(nodes[0].lstrip("-")) - 1 < self.orders.shard:
            nodes = [node for own in self.store.overlap(children, nodes) for node in own]
        return sorted(key for own in self.store.overlap(keys, nodes) for key in own)

    def is_committed(self, key: LeafKey) -> bool:
        leaf = self.leaf(key)
        data = leaf.read(DOCUMENT)
        return data is not None and parse_stamp(data, leaf.object(DOCUMENT).name) is not None

    def _change_coverage(self, change: Callable[[bytes, str], bytes]) -> None:
        """A hive without a list is not given one, which would hide the leaves that it has."""
        name = self.store.object(ROOT_COVERAGE).name

        def changed(data: bytes | None) -> bytes | None:
            if data is None or parse_root_coverage(data, self.orders.shard, name) is None:
                return data
            return change(data, name)

        racing.update(self.store, ROOT_COVERAGE, changed)

    def announce_times(self, field: str, shards: Mapping[int, Timeline]) -> None:
        """Widen the shards' times. This precedes their commits, lest a time filter miss one."""
        words = {shard: timeline.word for shard, timeline in shards.items()}
        whole = Timeline.joined(*shards.values()) if self.manifest.schedule else None
        span = None if whole is None else whole.time_range
        self._change_coverage(
            lambda data, name: root_coverage.with_times(data, name, field, words, span, now())
        )

    def set_listed(self, leaves: Mapping[LeafKey, bool]) -> None:
        """List leaves or unlist them. Readers take a listed leaf that has no stamp for damaged."""
        pairs = {(key.shard, key.window): is_listed for key, is_listed in leaves.items()}
        self._change_coverage(
            lambda data, name: root_coverage.with_leaves(data, name, pairs, now())
        )

    def relist(self, leaves: Mapping[LeafKey, bool]) -> None:
        """Do as `set_listed`, and then follow any leaf that was made or removed meanwhile."""
        while True:
            self.set_listed(leaves)
            found = zip(leaves, self.store.overlap(self.is_committed, leaves), strict=True)
            if not (leaves := {key: exists for key, exists in found if exists != leaves[key]}):
                return


def _new_manifest(options: WriteOptions) -> bytes:
    orders, schedule = options.grid, options.schedule
    revision = 1 if schedule is None else 2
    manifest = Manifest(
        orders.shard, orders.cell, revision, schedule=schedule, dataset=options.dataset
    )
    document = parse_json(build_manifest(manifest, now()), MANIFEST) | {"pyramid": _NO_PYRAMID}
    if schedule is not None:
        document["temporal"] |= _CLOCK
    own = {"chunk_order": orders.chunk, "latitude": LATITUDES[options.convention], "fields": {}}
    return dumped(document | {OWN_KEY: {"format": OWN_FORMAT, **own}})


def _other_use(store: Store, orders: Orders) -> str | None:
    """Say why a manifest in this folder would hide or mix up other data, if it would."""
    manifest = Manifest(orders.shard, orders.cell)
    for name, is_folder in store.list().items():
        if name in ("zarr.json", ".zgroup", ".zarray"):
            return "is a Zarr store, not a hive"
        if is_folder and manifest.is_branch("", name):
            return f"has a hive's folder {name!r} but no {MANIFEST}"
        if is_folder and is_product_name(name) and store.read(f"{name}/{MANIFEST}") is not None:
            return (
                f"holds the hive {name!r}, which a hive here would hide; "
                "write to a folder beside it"
            )
    return None
