"""The root of a hive that is being written: its manifest and its list of leaves."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

from leafcube import cells as ranges
from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.leaf_documents import OWN_FORMAT, Orders, now
from leafcube.formats.hive.manifest import (
    MANIFEST,
    Manifest,
    build_manifest,
    is_product_name,
    parse_manifest,
)
from leafcube.formats.hive.root_coverage import (
    ROOT_COVERAGE,
    build_root_coverage,
    parse_root_coverage,
)
from leafcube.formats.zarr.nodes import Document, dumped
from leafcube.store import Store


@dataclass(frozen=True, slots=True)
class Root:
    """A hive as it will be once the write is done. Opening it changes nothing."""

    store: Store
    manifest: Manifest
    orders: Orders
    latitude: str
    weight_kinds: dict[str, str] = field(default_factory=dict)
    """``"counts"`` or ``"flux"``, for each digest field."""
    stored: Document | None = None
    """The manifest's document, if the hive was there before."""

    @classmethod
    def open(cls, store: Store, orders: Orders, latitude: str, dataset: str | None) -> Self:
        """Return the hive at ``store`` if it has this grid, or a new one if there is none."""
        store.require_writable()
        wanted = Manifest(orders.shard, orders.cell, dataset=dataset)
        data = store.read(MANIFEST)
        if data is None:
            _refuse_other_uses(store, wanted)
            return cls(store, wanted, orders, latitude)
        name = store.object(MANIFEST).name
        manifest, stored = parse_manifest(data, name), parse_json(data, name)
        own = stored.get(OWN_KEY)
        if not isinstance(own, dict):
            raise FileExistsError(
                f"{store.name} is a hive that another program wrote, whose overviews and "
                "statistics would go stale; write to a root of your own, and join them with pair"
            )
        if own.get("format") != OWN_FORMAT:
            raise FormatError(
                f"{name}: a later release of leafcube wrote this hive; upgrade to add"
            )
        if not isinstance(own.get("fields"), dict):
            raise FormatError(f"{name}: {OWN_KEY}.fields must be an object")
        found = (manifest.shard_order, own.get("chunk_order"), manifest.cell_order)
        for what, has, asked in (
            ("orders", found, tuple(orders)),
            ("latitude", own.get("latitude"), latitude),
        ):
            if has != asked:
                raise ValueError(
                    f"the hive at {store.name} has {what} {has}, not {asked}; "
                    "give the same, or write to another root"
                )
        return cls(store, manifest, orders, latitude, own["fields"], stored)

    def with_field(self, name: str, needed: str | None) -> Self:
        """Register a field for points that need this kind of weight, or None if either will do."""
        for other in self.weight_kinds:
            if other != name and other.casefold() == name.casefold():
                raise ValueError(f"field {name!r} differs from the hive's {other!r} only in case")
        kind = self.weight_kinds.get(name, needed or "counts")
        if needed not in (kind, None):
            raise ValueError(
                f"field {name!r} of {self.store.name} holds {kind}, and these points carry "
                f"{needed}; write them to a field of another name"
            )
        return replace(self, weight_kinds=self.weight_kinds | {name: kind})

    def shard_id(self, shard: int) -> str:
        """Return the decimal id of the shard with this NESTED index."""
        return str(morton.to_decimal(morton.from_nested(shard, self.orders.shard)))

    def leaf(self, shard: int) -> Store:
        return self.store.child(self.manifest.leaf_path(self.shard_id(shard)))

    def announce(self, shards: Collection[int]) -> None:
        """List ``shards`` at the root, and store the manifest.

        This comes before any leaf. Readers pass over a listed leaf that is not there yet, but
        would never find a committed one that is not listed.
        """
        self.cover(shards)
        document = self.stored or parse_json(build_manifest(self.manifest, now()), MANIFEST)
        own = {
            "format": OWN_FORMAT,
            "chunk_order": self.orders.chunk,
            "latitude": self.latitude,
            "fields": self.weight_kinds,
        }
        if (updated := document | {OWN_KEY: document.get(OWN_KEY, {}) | own}) != self.stored:
            self.store.write(MANIFEST, dumped(updated))

    def listed(self) -> list[int] | None:
        """Return the shards that the root lists, or None if readers must list its folders."""
        data, name = self.store.read(ROOT_COVERAGE), self.store.object(ROOT_COVERAGE).name
        listed = None if data is None else parse_root_coverage(data, self.orders.shard, name)
        return None if listed is None else list(ranges.expanded(listed).tolist())

    def cover(self, shards: Collection[int]) -> None:
        """Add ``shards`` to the root's list, unless leaves were there without one."""
        known = self.listed()
        if known is None and self.stored is not None:
            return
        if not set(shards) <= set(known or ()):
            every = [*shards, *(known or ())]
            self.store.write(ROOT_COVERAGE, build_root_coverage(every, self.orders.shard, now()))


def _refuse_other_uses(store: Store, manifest: Manifest) -> None:
    """Refuse a folder without a manifest where adding one would hide or mix up other data."""
    for name, is_folder in store.list().items():
        if name in ("zarr.json", ".zgroup", ".zarray"):
            raise FileExistsError(f"{store.name} is a Zarr store, not a hive")
        if is_folder and manifest.is_branch("", name):
            raise FileExistsError(f"{store.name} has a hive's folder {name!r} but no {MANIFEST}")
        if is_folder and is_product_name(name) and store.read(f"{name}/{MANIFEST}") is not None:
            raise FileExistsError(
                f"{store.name} holds the hive {name!r}, which a hive here would hide; "
                "write to a folder beside it"
            )
