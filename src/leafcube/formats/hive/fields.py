"""The fields of a hive that leafcube wrote, as its manifest records them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leafcube.errors import FormatError
from leafcube.formats.hive import datum
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.meaning import Meaning

WEIGHT_KINDS = ("counts", "flux")
DEFAULT_DELTA = 4096.0
UNKNOWN = ""
"""Stands for a product or a version that is not known."""


@dataclass(frozen=True, slots=True)
class FieldRecord:
    """A digest field, as it is in every leaf."""

    name: str
    weight_kind: str
    timed: bool = False
    datum: str | None = None
    delta: float = DEFAULT_DELTA
    meaning: Meaning = field(default_factory=Meaning)
    products: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """The versions of each product that it was ever given."""

    @property
    def product(self) -> str | None:
        """The product that all of its points come from, such as ``ATL03``, if there is one."""
        return next(iter(self.products)) or None if len(self.products) == 1 else None

    @property
    def times(self) -> str | None:
        """The name of its array of time words."""
        return f"{self.name}_times" if self.timed else None

    @property
    def arrays(self) -> list[str]:
        return [self.name, *filter(None, [self.times])]


def _record(own: Mapping[str, Any], name: str, dataset: str | None) -> FieldRecord:
    def entry(table: str, default: Any = None) -> Any:
        return own.get(table, {}).get(name, default)

    products = entry("products", {dataset or UNKNOWN: []})
    if own["fields"][name] not in WEIGHT_KINDS:
        raise ValueError(f"{name} holds neither counts nor flux")
    if not 0 < (delta := float(entry("deltas", DEFAULT_DELTA))) < float("inf"):
        raise ValueError(f"{name} has the delta {delta}")
    return FieldRecord(
        name,
        own["fields"][name],
        name in own.get("timed", ()),
        datum.named(entry("datums")) or datum.of_dataset(dataset),
        delta,
        Meaning.parse(entry("meanings", {}), name),
        {product: tuple(map(str, versions)) for product, versions in products.items()},
    )


def own_fields(manifest: Mapping[str, Any], name: str = MANIFEST) -> dict[str, FieldRecord]:
    """Return the fields in a manifest's JSON, or none if another program wrote the hive."""
    own = manifest.get(OWN_KEY)
    if not isinstance(own, dict):
        return {}
    try:
        # Formats 1 and 2 named one dataset for the hive, in the call that wrote its first field.
        dataset = (manifest.get("dataset") or {}).get("short_name") if own["format"] < 3 else None
        return {
            key: _record(own, key, None if number else dataset)
            for number, key in enumerate(own["fields"].keys())
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{name}: {OWN_KEY}.fields is damaged: {error}") from None


def spelled(fields: Mapping[str, FieldRecord]) -> dict[str, Any]:
    """Invert `own_fields`: return the tables to keep under our key of the manifest."""
    records = fields.items()
    return {
        "fields": {name: record.weight_kind for name, record in records},
        "timed": [name for name, record in records if record.timed],
        "datums": {name: record.datum for name, record in records if record.datum},
        "deltas": {name: record.delta for name, record in records},
        "meanings": {name: said for name, r in records if (said := r.meaning.attributes())},
        "products": {
            name: {product: list(versions) for product, versions in record.products.items()}
            for name, record in records
        },
    }
