"""The root of a hive that is being written: its manifest and its list of leaves."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from leafcube import cells as ranges
from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import datum, root_coverage
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.leaf_documents import OWN_FORMAT, Orders, now
from leafcube.formats.hive.manifest import (
    MANIFEST,
    Manifest,
    build_manifest,
    is_product_name,
    parse_manifest,
)
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, parse_root_coverage
from leafcube.formats.hive.timeline import Timeline
from leafcube.formats.zarr.nodes import Document, dumped
from leafcube.readers.hive.catalog import LATITUDES
from leafcube.store import Store
from leafcube.writers.hive import racing
from leafcube.writers.hive.options import SCHEDULES, WEIGHT_KINDS, WriteOptions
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
class Field:
    """A digest field, as it is in every leaf."""

    name: str
    weight_kind: str
    timed: bool = False
    datum: str | None = None

    @property
    def times(self) -> str | None:
        """The name of its array of time words."""
        return f"{self.name}_times" if self.timed else None

    @property
    def arrays(self) -> list[str]:
        return [self.name, *filter(None, [self.times])]


@dataclass(frozen=True, slots=True)
class Root:
    """A hive as its manifest stood when it was read, or as it will be made."""

    store: Store
    options: WriteOptions
    manifest: Manifest
    document: Document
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
        root = cls(store, options, parse_manifest(text, name), parse_json(text, name), bool(data))
        own = root.document.get(OWN_KEY)
        if not isinstance(own, dict):
            raise FileExistsError(
                f"{store.name} is a hive that another program wrote, whose overviews and "
                "statistics would go stale; write to a root of your own, and join them with pair"
            )
        if own.get("format") not in range(1, OWN_FORMAT + 1):
            raise FormatError(
                f"{name}: a later release of leafcube wrote this hive; upgrade to add"
            )
        kinds = own.get("fields")
        if not isinstance(kinds, dict) or any(kind not in WEIGHT_KINDS for kind in kinds.values()):
            raise FormatError(f"{name}: {OWN_KEY}.fields must be an object of counts or flux")
        manifest = root.manifest
        found = (manifest.shard_order, own.get("chunk_order"), manifest.cell_order)
        kept = manifest.schedule if manifest.schedule in SCHEDULES else None
        for what, has, asked in (
            ("orders", found, tuple(options.orders)),
            ("latitude", own.get("latitude"), LATITUDES[options.latitude]),
            ("schedule", manifest.schedule, options.schedule or kept),
        ):
            if has != asked:
                raise ValueError(
                    f"the hive at {store.name} has {what} {has}, not {asked}; "
                    "give the same, or write to another root"
                )
        return root

    @property
    def orders(self) -> Orders:
        return self.options.grid

    @property
    def format(self) -> int:
        return int(self.document[OWN_KEY]["format"])

    @property
    def fields(self) -> dict[str, Field]:
        own = self.document[OWN_KEY]
        return {
            name: Field(name, kind, name in own.get("timed", ()), own.get("datums", {}).get(name))
            for name, kind in own["fields"].items()
        }

    @property
    def spreading(self) -> list[str]:
        """The fields that some leaf may still lack."""
        return list(self.document[OWN_KEY].get("spreading", ()))

    def _with_own(self, **changes: Any) -> Self:
        own = self.document[OWN_KEY] | changes
        own = {key: value for key, value in own.items() if value or key == "fields"}
        return replace(self, document=self.document | {OWN_KEY: own})

    def with_field(self, wanted: Field, *, any_weights: bool) -> Self:
        """Add a field, or check that the hive's own suits the points. Nothing is stored."""
        name, own = wanted.name, self.document[OWN_KEY]
        if (field := self.fields.get(name)) is not None:
            self._check(field, wanted, any_weights)
            return self
        if self.format == 1:  # whose first release would lose the times when it adds to a leaf
            self._check(replace(wanted, timed=False), wanted, any_weights)
            wanted = replace(wanted, timed=False)
        taken = {array.casefold(): array for f in self.fields.values() for array in f.arrays}
        for array in wanted.arrays:
            if (other := taken.get(array.casefold())) == array:
                raise ValueError(f"field {name!r} needs the array {array!r}, which the hive has")
            if other is not None:
                raise ValueError(f"field {array!r} differs from the hive's {other!r} only in case")
        return self._with_own(
            fields=own["fields"] | {name: wanted.weight_kind},
            timed=[*own.get("timed", ()), *[name] * wanted.timed],
            datums=own.get("datums", {}) | ({name: wanted.datum} if wanted.datum else {}),
            deltas=own.get("deltas", {}) | {name: self.options.delta},
            spreading=[*self.spreading, *[name] * bool(own["fields"])],
        )

    def _check(self, field: Field, wanted: Field, any_weights: bool) -> None:
        subject = f"field {field.name!r} of {self.store.name}"
        way_out = "write them to a field of another name"
        if field.weight_kind != wanted.weight_kind and not any_weights:
            raise ValueError(
                f"{subject} holds {field.weight_kind}, and these points carry "
                f"{wanted.weight_kind}; {way_out}"
            )
        if datum.known_to_differ(field.datum, wanted.datum):
            raise ValueError(
                f"{subject} has the vertical datum {field.datum}, and these points have "
                f"{wanted.datum}; {way_out}"
            )
        if self.options.needs_times and wanted.timed and not field.timed:
            way_out = way_out if self.format > 1 else "hive format 1 has none, so write a new hive"
            raise ValueError(f"{subject} has no times, and these points have; {way_out}")

    def _change(self, change: Callable[[Self], Self]) -> Self:
        """Store a change to the manifest as it stands now, and return the result."""

        def changed(data: bytes | None) -> bytes | None:
            found = self._parse(self.store, self.options, data)
            after = change(found)
            return data if found.exists and after == found else dumped(after.document)

        return self._parse(self.store, self.options, racing.update(self.store, MANIFEST, changed))

    def register(self, wanted: Field, *, any_weights: bool) -> Self:
        """Make the hive if need be, and store a field in its manifest. This precedes any leaf."""
        if not self.exists:
            empty = root_coverage.build_root_coverage([], self.orders.shard, now())
            racing.update(self.store, ROOT_COVERAGE, lambda data: data or empty)
        return self._change(lambda root: root.with_field(wanted, any_weights=any_weights))

    def mark_spread(self, names: Collection[str]) -> None:
        self._change(lambda r: r._with_own(spreading=[n for n in r.spreading if n not in names]))

    def reread(self) -> Self:
        return self._parse(self.store, self.options, self.store.read(MANIFEST))

    def shard_id(self, shard: int) -> str:
        """Return the decimal id of the shard with this NESTED index."""
        return str(morton.to_decimal(morton.from_nested(shard, self.orders.shard)))

    def leaf(self, key: LeafKey) -> Store:
        return self.store.child(self.manifest.leaf_path(self.shard_id(key.shard), key.window))

    def listed(self) -> set[int] | None:
        """Return the shards that the root lists, or None if readers must list its folders."""
        data, name = self.store.read(ROOT_COVERAGE), self.store.object(ROOT_COVERAGE).name
        listed = None if data is None else parse_root_coverage(data, self.orders.shard, name)
        return None if listed is None else set(ranges.expanded(listed).tolist())

    def _folders(self, parent: str = "") -> Iterator[str]:
        if parent and len(parent.lstrip("-")) - 1 == self.orders.shard:
            yield parent
            return
        for name in self.store.list(self.manifest.folder(parent) if parent else ""):
            if self.manifest.is_branch(parent, name):
                yield from self._folders(parent + name)

    def leaves(self) -> list[LeafKey]:
        """Return every leaf that readers may find."""
        shards = self.listed()
        if shards is None:
            shards = {int(morton.to_nested(morton.from_decimal(id_))[0]) for id_ in self._folders()}
        if self.manifest.schedule is None:
            return [LeafKey(shard, None) for shard in sorted(shards)]

        def windows(shard: int) -> list[LeafKey]:
            folder = self.manifest.folder(self.shard_id(shard))
            found = (
                self.manifest.parse_leaf_path(f"{folder}/{n}") for n in self.store.list(folder)
            )
            return [LeafKey(shard, leaf[1]) for leaf in found if leaf is not None]

        return [key for keys in self.store.overlap(windows, sorted(shards)) for key in keys]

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

    def cover(self, shards: Collection[int]) -> None:
        """List committed ``shards``. Readers take a listed leaf that has no stamp for damaged."""
        self._change_coverage(
            lambda data, name: root_coverage.with_shards(data, name, shards, now())
        )


def _new_manifest(options: WriteOptions) -> bytes:
    orders, schedule = options.grid, options.schedule
    revision = 1 if schedule is None else 2
    manifest = Manifest(
        orders.shard, orders.cell, revision, schedule=schedule, dataset=options.dataset
    )
    document = parse_json(build_manifest(manifest, now()), MANIFEST) | {"pyramid": _NO_PYRAMID}
    if schedule is not None:
        document["temporal"] |= _CLOCK
    own = {"chunk_order": orders.chunk, "latitude": LATITUDES[options.latitude], "fields": {}}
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
