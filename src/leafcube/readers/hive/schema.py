"""What a hive holds: its fields, and their kinds, units, datums and times."""

import copy
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from leafcube.errors import FormatError
from leafcube.formats.hive import composition, datum
from leafcube.formats.hive.fields import FieldRecord
from leafcube.formats.hive.manifest import Manifest
from leafcube.formats.hive.meaning import Meaning
from leafcube.formats.hive.pyramid import COMPOSITION
from leafcube.formats.hive.ragged import Element, parse_element
from leafcube.formats.zarr.array import ArrayMetadata
from leafcube.geo.vertical import Shift
from leafcube.readers.hive import naming
from leafcube.readers.hive.cell_array import parse_array_document
from leafcube.readers.hive.commit import Commit, in_one_version
from leafcube.readers.hive.fields import DenseArray, RaggedArray
from leafcube.readers.hive.leaf import find_arrays
from leafcube.readers.hive.root import RootDocuments
from leafcube.store import Store

Kind = Literal["counts", "flux", "dense", "other"]

_DENSE_HEIGHTS = re.compile(r"h_(min|max|mean|median|q\d+)")
"""zagg's dense arrays of heights, which say so only by their names."""


@dataclass(frozen=True, slots=True)
class Field:
    """One array of a hive."""

    path: str
    kind: Kind
    """A t-digest of ``"counts"`` or ``"flux"``, a number for each cell, or anything else."""
    description: str = "t-digest"
    units: str | None = None
    datum: str | None = None
    """The vertical datum of its heights, where it is known."""
    stored_datum: str | None = None
    """The datum that they are converted from, after `Hive.to_datum`."""
    has_times: bool = False
    holds_heights: bool = False
    """False for other values, such as biomass."""
    whole_shots: bool = False
    """Each point is a GEDI shot."""
    ground: str | None = None
    """The field that holds its default ground."""
    reference: str | None = None
    """The surface that was subtracted from every point."""
    dtype: np.dtype[Any] | None = None
    fill: Any = None
    fold: str | None = None
    """How several cells of a dense array make one, if that is known."""
    weighted_by: str | None = None
    """For a composition: the digest field whose weight its lanes are shares of."""
    element: Element | None = field(default=None, compare=False)
    """The rows of a ragged array."""
    fault: str | None = None
    """Why its document cannot be read."""
    shape: tuple[int, ...] = ()
    chunk_cells: int | None = None
    document: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_vertical(self) -> bool:
        """Whether a change of datum moves it. Values that have a datum are elevations."""
        return self.holds_heights or self.datum is not None

    @property
    def is_digest(self) -> bool:
        return self.kind in ("counts", "flux")

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.document.get("attributes") or {}

    @property
    def holds_time_words(self) -> bool:
        return "temporal" in self.attributes

    def _meaning(self, meaning: Meaning) -> Self:
        return replace(
            self,
            units=meaning.units,
            holds_heights=meaning.is_height,
            whole_shots=meaning.is_shot,
            ground=meaning.ground,
            reference=meaning.reference,
        )

    @classmethod
    def of_record(cls, path: str, record: FieldRecord) -> Self:
        kind: Kind = "flux" if record.weight_kind == "flux" else "counts"
        return cls(path, kind, datum=record.datum, has_times=record.timed)._meaning(record.meaning)

    @classmethod
    def of_document(cls, path: str, document: dict[str, Any], name: str) -> Self:
        """Describe an array; ``name`` is for the ``FormatError`` if its document is wrong."""
        meta = ArrayMetadata(document, name=name)
        attributes, chunk = meta.attributes, meta.inner_shape[-1] if meta.inner_shape else None
        array = cls(path, "other", shape=meta.shape, chunk_cells=chunk, document=document)
        if "ragged" in attributes:
            array = replace(array, element=(element := parse_element(attributes, name)))
            if not element.is_digest:
                return replace(array, description=f"ragged {element}")
            kind: Kind = "flux" if element.weights == "flux" else "counts"
            timed = "times" in element.siblings
            array = replace(array, kind=kind, datum=element.datum, has_times=timed)
            return array._meaning(element.meaning)
        if len(meta.shape) != 1 or meta.dtype.kind not in "biuf":
            more = f", shape {meta.shape}" if len(meta.shape) != 1 else ""
            return replace(array, description=f"{meta.dtype.name}{more}")
        lanes = composition.check(attributes, meta.dtype, meta.fill_value, name)
        units, stated = attributes.get("units"), datum.stored(attributes)
        return replace(
            array,
            kind="dense",
            description=meta.dtype.name,
            units=units if isinstance(units, str) else None,
            datum=stated,
            holds_heights=bool(stated or _DENSE_HEIGHTS.fullmatch(array.name)),
            dtype=meta.dtype.newbyteorder("="),
            fill=meta.fill_value,
            fold=COMPOSITION if lanes else "sum" if array.name == "count" else None,
            weighted_by=lanes.of if lanes else None,
        )


def fields_of_leaf(commit: Commit, group: str | None = None) -> list[Field]:
    """Return a leaf's arrays but ``morton``, or those of one group; the t-digests first."""

    def read(path: str) -> Field | None:
        store = commit.store.child(path)
        try:
            document = parse_array_document(commit.read(f"{path}/zarr.json"), store)
            if document is None and commit.stamp and path in commit.stamp.hashes:
                raise FormatError(f"{store.name}/zarr.json is missing")
            return None if document is None else Field.of_document(path, document, store.name)
        except FormatError as error:
            return Field(path, "other", f"unreadable: {error}", fault=str(error))

    paths = [p for p in naming.likely_arrays(commit, group) if posixpath.basename(p) != "morton"]
    found = filter(None, commit.store.overlap(read, paths))
    commit.confirm()
    return sorted(found, key=lambda array: not array.is_digest)


def shift_of(
    array: Field, target: str | None, hive: str, folders: tuple[str, ...] = ()
) -> Shift | None:
    """Return what takes a field to a datum, or None if it is there or holds no heights."""
    if not array.is_vertical:
        return None
    try:
        if array.reference is not None:
            raise ValueError(f"its heights are measured from {array.reference}")
        shift = Shift.between(array.stored_datum or array.datum, target, folders)
        if shift and array.dtype is not None and (array.dtype.kind != "f" or array.fold == "sum"):
            raise ValueError("it holds whole numbers or sums")
    except ValueError as error:
        raise ValueError(
            f"{array.name} of {hive} cannot be converted to {target}: {error}"
        ) from None
    return shift


def one_kind(weights: Collection[str], subject: str) -> str | None:
    """Return the kind of some weights, which must all be alike."""
    if len(set(weights)) > 1:
        raise ValueError(
            f"{subject}: some weights are counts and some are flux, and the two cannot be added up"
        )
    return min(weights, default=None)


class Schema:
    """A hive's fields, from its manifest and its first leaf.

    Each document is read once, when it is first needed, and is pickled with the schema.
    """

    def __init__(
        self, name: str, manifest: Manifest, root: RootDocuments, first_leaf: Store | None
    ) -> None:
        self._name, self._manifest, self._root, self._leaf = name, manifest, root, first_leaf
        self._known: dict[str, Field] = {}
        self._listed: dict[str, Field] = {}
        self._datum: str | None = None

    def in_datum(self, target: str) -> "Schema":
        """Return the schema of the converted hive. The two share what either has read."""
        schema = copy.copy(self)
        schema._datum = target
        return schema

    def _converted(self, array: Field) -> Field:
        if self._datum is None or array.datum is None:
            return array
        return replace(array, datum=self._datum, stored_datum=array.datum)

    def _path(self, name: str) -> str:
        return name if "/" in name else f"{self._manifest.cell_order}/{name}"

    def _completed(self, array: Field) -> Field:
        """Add what the manifest says of an array."""
        if array.holds_heights and array.datum is None and array.reference is None:
            record = self._root.own_fields.get(array.name)
            implied = record.datum if record else datum.of_dataset(self._manifest.dataset)
            array = replace(array, datum=implied)
        pyramid = self._root.sound_pyramid if array.kind == "dense" else None
        if pyramid and (fold := pyramid.fields.get(array.name)) and fold.method:
            array = replace(array, fold=fold.method, weighted_by=fold.of)
        return array

    def _declared(self, path: str) -> Field | None:
        """Describe a field that leafcube's writer declared, and that a leaf may lack."""
        record = self._root.own_fields.get(posixpath.basename(path))
        return Field.of_record(path, record) if record and path == self._path(record.name) else None

    @property
    def fields(self) -> Mapping[str, Field]:
        """Every field by its bare name, the t-digests first.

        Where a leaf can be neither listed nor known by its stamp, `field` may still find more.
        """
        if not self._listed:
            self._listed.update(self._list_fields())
        return {name: self._converted(array) for name, array in self._listed.items()}

    def _list_fields(self) -> dict[str, Field]:
        group, found = str(self._manifest.cell_order), list[Field]()
        if self._leaf is not None:
            found = in_one_version(self._leaf, lambda leaf: fields_of_leaf(leaf, group))
        named = {array.name: self._completed(array) for array in found}
        for name, record in self._root.own_fields.items():
            named[name] = self._with_record(
                named.get(name), Field.of_record(self._path(name), record)
            )
        self._known |= {array.path: array for array in named.values() if array.kind != "other"}
        return dict(sorted(named.items(), key=lambda pair: not pair[1].is_digest))

    @staticmethod
    def _with_record(stored: Field | None, declared: Field) -> Field:
        if stored is None or not (stored.is_digest or stored.fault):
            return stored or declared
        kept = ("element", "shape", "chunk_cells", "document", "description", "fault")
        return replace(declared, **{name: getattr(stored, name) for name in kept})

    @property
    def digests(self) -> dict[str, Field]:
        return {name: array for name, array in self.fields.items() if array.is_digest}

    def field(self, name: str) -> Field:
        """Return a field by its name or its path. An unknown one is a ``ValueError``."""
        return self._converted(self._stored(name))

    def _stored(self, name: str) -> Field:
        path = self._path(naming.checked_name(name))
        if (known := self._known.get(path) or self._declared(path)) is not None:
            return known
        if self._leaf is None:
            raise ValueError(f"{self._name} has no committed leaves to describe {name!r}")

        def read(leaf: Commit) -> Field:
            ((found, document),), _ = find_arrays(leaf, [path])
            return Field.of_document(found, document, leaf.store.child(found).name)

        return self._known.setdefault(path, self._completed(in_one_version(self._leaf, read)))

    def digest(self, name: str) -> Field:
        """Return a t-digest field, or say what it is instead."""
        if not (array := self.field(name)).is_digest and self._leaf is not None:
            RaggedArray(self._leaf.child(array.path), dict(array.document)).require_digests()
        return array

    def dense(self, name: str) -> Field:
        """Return a dense variable, or say what it is instead."""
        if (array := self.field(name)).kind != "dense":
            if array.document and self._leaf is not None:
                DenseArray(self._leaf.child(array.path), dict(array.document))
            raise ValueError(f"{array.name} of {self._name} is a t-digest, not a dense variable")
        return array

    def only_digest_field(self) -> str:
        """Return the name of the one t-digest field, not counting another's default ground."""
        for array in self.fields.values():
            if array.fault and not array.is_digest:  # it may well be one
                raise FormatError(array.fault)
        grounds = {array.ground for array in self.digests.values()}
        names = [name for name in self.digests if name not in grounds]
        if len(names) != 1:
            raise ValueError(
                f"pass field= to say what to read; the t-digest fields of {self._name} "
                f"are: {', '.join(self.digests) or 'none that could be listed'}"
            )
        return names[0]

    def _digests(self, names: Iterable[str]) -> list[Field]:
        """A hive without leaves describes only what it declares, and any name reads as empty."""
        known = (n for n in names if self._leaf is not None or self._declared(self._path(n)))
        return [self.digest(name) for name in known]

    def weights_of(self, names: Collection[str]) -> str | None:
        """Return ``"counts"`` or ``"flux"`` for fields that are pooled; None if nothing tells."""
        subject = f"{', '.join(map(posixpath.basename, names))} of {self._name}"
        return one_kind([array.kind for array in self._digests(names)], subject)

    def datum_of(self, names: Collection[str]) -> str | None:
        """Return the vertical datum of fields that are pooled, or with none, of dense heights."""
        if not (arrays := self._digests(names)):
            implied = None if self._root.own_fields else datum.of_dataset(self._manifest.dataset)
            return self._datum or implied
        known = next((array for array in arrays if array.datum), arrays[0])
        for array in arrays:
            if len({(a.units, a.holds_heights, a.reference) for a in (known, array)}) > 1:
                raise ValueError(
                    f"{known.name} and {array.name} of {self._name} differ in their units or in "
                    "what they are measured from, so they cannot be pooled"
                )
            if datum.known_to_differ(known.datum, array.datum):
                raise ValueError(
                    f"{known.name} of {self._name} has the vertical datum {known.datum} and "
                    f"{array.name} has {array.datum}, so they cannot be pooled; call to_datum first"
                )
        return known.datum

    def fold_of(self, name: str) -> tuple[str, str | None]:
        """Return how cells of a dense variable make one, and the digest field that weighs them."""
        if posixpath.basename(name) == "count" and self._leaf is None:
            return "sum", None
        if (array := self.dense(name)).fold is not None:
            return array.fold, array.weighted_by
        raise ValueError(
            f"{self._name} declares no method to fold {array.name!r} over windows or into coarser "
            "cells. Read it one window at a time and at the hive's own order; pixel_size= averages "
            "its cells"
        )
