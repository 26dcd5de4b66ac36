"""The leaves, columns and overviews that are folded: their stamps, and their cells as slabs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import datum
from leafcube.formats.hive.derived import Attributes
from leafcube.formats.hive.pyramid import DIGEST, Fold
from leafcube.formats.hive.stamp import STAMP_KEY
from leafcube.formats.zarr.nodes import Document
from leafcube.readers.hive import visit
from leafcube.readers.hive.cell_array import CellArray
from leafcube.readers.hive.commit import Commit, Pointer
from leafcube.readers.hive.fields import DenseArray, RaggedArray
from leafcube.readers.hive.latitude import SPHERICAL, declared_latitude
from leafcube.readers.hive.leaf_scan import LeafScan
from leafcube.readers.hive.rows import rows_of
from leafcube.readers.hive.visit import Bodies, Piece
from leafcube.store import Store
from leafcube.tdigest.batch import centroid_fault
from leafcube.tdigest.folding import Runs
from leafcube.writers.overviews import encoding, slabs
from leafcube.writers.overviews.encoding import Traits
from leafcube.writers.overviews.slabs import DenseValues, Folds, Slab

_PIECE_BYTES = 2**20


class Place(NamedTuple):
    """Where a leaf, column or overview belongs, and what its ``zarr.json`` said when read."""

    pointer: Pointer | None
    """None if that was damaged."""
    store: Store
    node: str
    """A decimal id."""
    window: str | None
    attributes: Attributes | None
    """None unless it is stamped."""

    @classmethod
    def read(cls, store: Store, node: str, window: str | None) -> "Place":
        pointer = Pointer(store)
        stamped = pointer.content if pointer.stamp and not pointer.incompleteness() else None
        attributes = parse_json(stamped, store.name)["attributes"] if stamped else None
        return cls(pointer, store, node, window, attributes)

    @property
    def exists(self) -> bool:
        return self.pointer is None or self.pointer.content is not None

    @property
    def stamp(self) -> Document:
        assert self.attributes is not None
        stamp: Document = self.attributes[STAMP_KEY]
        return stamp

    def commit(self) -> Commit:
        if (commit := Commit(self.pointer or self.store)).stamp is None:
            raise FormatError(commit.absence) if commit.absence else commit.uncommitted()
        return commit


def _suits(array: CellArray, fold: Fold) -> bool:
    if not isinstance(array, RaggedArray):
        return bool(np.can_cast(array.meta.dtype, slabs.no_values(fold).values.dtype))
    element, weights = array.element, fold.record.get("weights", "counts")
    return (element.dtype.name, element.inner, element.weights) == ("float32", (2,), weights)


class SlabReader:
    """The folded fields of one order of a place, opened. Several threads may read one."""

    def __init__(self, place: Place, order: int, folds: Folds) -> None:
        paths, commit = {name: f"{order}/{name}" for name in folds}, place.commit()
        ragged = tuple(paths[name] for name, fold in folds.items() if fold.method == DIGEST)
        dense = tuple(path for path in paths.values() if path not in ragged)
        scan = LeafScan(place.store, ragged, dense, as_rows=True, level=order, optional=folds)
        self._visit = scan.open_version(commit, morton.from_decimal(place.node))
        (leaf,), self._folds = self._visit.leaves, folds
        self._arrays = {name: leaf.named[p] for name, p in paths.items() if p in leaf.named}
        self._siblings: dict[str, dict[str, RaggedArray]] = {}
        self.traits: Traits = {
            encoding.LATITUDE: declared_latitude(commit, str(order)) or SPHERICAL
        }
        for name, array in self._arrays.items():
            if not _suits(array, fold := folds[name]):
                raise FormatError(f"{array.name} is not what the pyramid declares: {fold.record}")
            if not isinstance(array, RaggedArray):
                continue
            if (
                lacking := (kinds := encoding.sibling_names(name, fold)).keys()
                - array.element.siblings
            ):
                raise FormatError(
                    f"{array.name} has no {min(lacking)}, but the pyramid declares them"
                )
            self._siblings[name] = {kind: leaf.add_sibling(array, kind) for kind in kinds}
            stated = {datum.ATTRIBUTE: array.element.datum} | array.element.meaning.attributes()
            self.traits |= {
                (key, name): value for key, value in stated.items() if value is not None
            }

    def parts(self, cells: int) -> list[list[Piece]]:
        """Cut the cells into moderate parts, at multiples of ``cells`` and of each chunk."""
        step = int(np.lcm.reduce([cells, *(array.chunk_size for array in self._arrays.values())]))
        pieces = self._visit.plan(self._visit.everything, step)
        return list(visit.bundles([pieces], waits=False, nbytes=_PIECE_BYTES)) or [[]]

    def _digests(self, name: str, bodies: Bodies) -> Runs:
        if not isinstance(array := self._arrays.get(name), RaggedArray):
            return slabs.no_digests(self._folds[name])
        cells, offsets, pairs, words = rows_of(array, self._siblings[name], bodies)
        first = self._visit.first
        runs = Runs(cells + first, offsets, pairs, words.get("locations"), words.get("times"))
        if not runs.is_sound():
            raise FormatError(f"{array.name}: {centroid_fault(pairs)}")
        return runs

    def _values(self, name: str, bodies: Bodies) -> DenseValues:
        array, empty = self._arrays.get(name), slabs.no_values(self._folds[name])
        own = [(number, body) for (owner, number), body in bodies.items() if owner is array]
        if not isinstance(array, DenseArray) or not own:
            return empty
        cells, values = array.filled(own)
        return DenseValues(cells + self._visit.first, values.astype(empty.values.dtype, copy=False))

    def read(self, part: Sequence[Piece]) -> Slab:
        """Return one of its `parts`."""
        slab, bodies = Slab({}, {}), visit.bodies_of([c for piece in part for c in piece.chunks])
        for name, fold in self._folds.items():
            if fold.method == DIGEST:
                slab.digests[name] = self._digests(name, bodies)
            else:
                slab.dense[name] = self._values(name, bodies)
        return slab

    def whole(self) -> Slab:
        return self.read(self._visit.plan(self._visit.everything, self._visit.length))


def shared_traits(places: Sequence[Place], traits: Sequence[Traits]) -> Traits:
    """Return what all sources say of their latitudes and datums; they must not disagree."""
    shared: Traits = {}
    for place, own in zip(places, traits, strict=True):
        for key, value in own.items():
            if shared.setdefault(key, value) != value:
                raise FormatError(
                    f"{place.store.name} has the {key[0]} {value!r}, and others have "
                    f"{shared[key]!r}, so they cannot share an overview"
                )
    return shared
