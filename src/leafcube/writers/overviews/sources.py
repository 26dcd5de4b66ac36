"""Reading what is to be folded: the stamp of a leaf, column or overview, and one of its groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.cells import Indices
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.hive import datum
from leafcube.formats.hive.derived import Attributes
from leafcube.formats.hive.pyramid import DIGEST, Fold
from leafcube.formats.hive.stamp import STAMP_KEY
from leafcube.formats.zarr.nodes import DOCUMENT, Document
from leafcube.readers.hive.commit import Commit, Pointer
from leafcube.readers.hive.fields import CellArray, DenseArray, RaggedArray
from leafcube.readers.hive.latitude import SPHERICAL, declared_latitude
from leafcube.readers.hive.leaf import hold_to_stamp
from leafcube.store import Store
from leafcube.tdigest.batch import centroid_fault, offsets_of
from leafcube.tdigest.folding import Runs
from leafcube.writers.overviews import encoding, slabs
from leafcube.writers.overviews.encoding import Traits
from leafcube.writers.overviews.slabs import Folds, Slab, Values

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
        stamped = pointer.content if pointer.stamp else None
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


class Group:
    """One order's arrays in a stamped place."""

    def __init__(self, place: Place, order: int) -> None:
        self.order, self._commit = order, Commit(place.pointer or place.store)
        if self._commit.stamp is None:
            raise self._commit.uncommitted()
        self._hashes = self._commit.stamp.hashes
        index, node_order = morton.to_nested(morton.from_decimal(place.node))
        self.length = 4 ** (order - int(node_order))
        self.first = int(index) * self.length

    def latitude(self) -> str:
        return declared_latitude(self._commit, str(self.order)) or SPHERICAL

    def names(self) -> list[str]:
        listed = self._commit.store.list(str(self.order))
        return [name for name, is_folder in listed.items() if is_folder]

    def document(self, name: str) -> Document | None:
        """Return the document of one of its arrays, or None if it never had it."""
        path = f"{self.order}/{name}"
        data, where = self._commit.read(f"{path}/{DOCUMENT}"), self._commit.store.child(path).name
        if data is None and path in self._hashes:
            raise FormatError(f"{where}/{DOCUMENT} is missing")
        if not isinstance(
            document := None if data is None else parse_json(data, where), dict | None
        ):
            raise FormatError(f"{where}/{DOCUMENT}: not a JSON object")
        return document

    def array(self, name: str, document: Document) -> RaggedArray | DenseArray:
        path, is_ragged = f"{self.order}/{name}", "ragged" in (document.get("attributes") or ())
        array = (RaggedArray if is_ragged else DenseArray)(self._commit.store.child(path), document)
        if array.length != self.length:
            raise FormatError(f"{array.name} has {array.length} cells, not {self.length}")
        hold_to_stamp(self._commit, array, path, allow_uncommitted=False)
        return array


class Source:
    """The folded fields of a group, opened. Several threads may read one."""

    def __init__(self, place: Place, order: int, folds: Folds) -> None:
        self._group, self._folds = Group(place, order), folds
        self._arrays: dict[str, CellArray] = {}
        self._chunks: dict[str, dict[int, int]] = {}
        self._siblings: dict[str, dict[str, str]] = {}
        self.traits: Traits = {}
        place.store.overlap(self._open_field, [None, *folds])

    def _open(self, name: str) -> CellArray | None:
        if (document := self._group.document(name)) is None:
            return None
        self._arrays[name] = array = self._group.array(name, document)
        self._chunks[name] = array.stored(array.everything)
        return array

    def _open_field(self, name: str | None) -> None:
        if name is None:
            self.traits[encoding.LATITUDE] = self._group.latitude()
            return
        fold, array = self._folds[name], self._open(name)
        if array is None:
            return
        if not isinstance(array, RaggedArray):
            if fold.method == DIGEST or not np.can_cast(
                array.meta.dtype, slabs.no_values(fold).values.dtype
            ):
                raise FormatError(f"{array.name} is not what the pyramid declares: {fold.record}")
            return
        element = array.element
        if (
            fold.method != DIGEST
            or (element.dtype.name, element.inner) != ("float32", (2,))
            or element.weights != fold.record.get("weights", "counts")
        ):
            raise FormatError(f"{array.name} is not what the pyramid declares: {fold.record}")
        if (stated := array.meta.attributes.get(datum.ATTRIBUTE)) is not None:
            self.traits[datum.ATTRIBUTE, name] = stated
        self._siblings[name] = {}
        for kind in encoding.sibling_names(name, fold):
            sibling = self._open(element.siblings[kind]) if kind in element.siblings else None
            if not isinstance(sibling, RaggedArray) or sibling.element.dtype != np.uint64:
                raise FormatError(f"{array.name} has no {kind}, but the pyramid declares them")
            self._siblings[name][kind] = element.siblings[kind]

    def spans(self, cells: int) -> list[range]:
        """Cut the cells into moderate pieces, at multiples of ``cells`` and of every chunk."""
        step = int(np.lcm.reduce([cells, *(array.chunk_size for array in self._arrays.values())]))
        sizes: dict[int, int] = {}
        for name, array in self._arrays.items():
            for number, nbytes in self._chunks[name].items():
                unit = number * array.chunk_size // step
                sizes[unit] = sizes.get(unit, 0) + nbytes
        spans, start, held = [], 0, 0
        for unit in sorted(sizes):
            if held >= _PIECE_BYTES:
                spans.append(range(start, unit * step))
                start, held = unit * step, 0
            held += sizes[unit]
        return [*spans, range(start, self._group.length)]

    def _bodies(self, name: str, span: range) -> list[tuple[int, memoryview]]:
        array = self._arrays[name]
        numbers = [number for number in self._chunks[name] if number * array.chunk_size in span]
        fetched = zip(numbers, array.fetch(numbers), strict=True)
        return [(number, body) for number, body in fetched if body is not None]

    def _rows(self, name: str, span: range) -> tuple[Indices, Indices, NDArray[Any]]:
        """Return the non-empty cells of a ragged array, their sizes, and all their rows."""
        array = self._arrays[name]
        assert isinstance(array, RaggedArray)
        bodies = self._bodies(name, span)
        # NumPy lets go of the GIL at each call, so it is called once for all the chunks.
        found = [array.rows(*chunk) for chunk in bodies] or [array.rows(0, None)]
        edges = np.array([offsets for offsets, _ in found])
        counts = (edges[:, 1:] - edges[:, :-1]).reshape(-1)
        places = np.flatnonzero(counts != 0)
        turns, ranks = np.divmod(places, array.chunk_size)
        firsts = np.array([number for number, _ in bodies], np.int64) * array.chunk_size
        cells = firsts[turns] + ranks + self._group.first
        return cells, counts[places], np.concatenate([rows for _, rows in found])

    def _digests(self, name: str, fold: Fold, span: range) -> Runs:
        if name not in self._arrays:
            return slabs.no_digests(fold)
        cells, sizes, pairs = self._rows(name, span)
        words = {}
        for kind, sibling in self._siblings[name].items():
            own_cells, own_sizes, words[kind] = self._rows(sibling, span)
            if not (np.array_equal(cells, own_cells) and np.array_equal(sizes, own_sizes)):
                raise FormatError(
                    f"{self._arrays[sibling].name} has not one word for each centroid"
                )
        runs = Runs(cells, offsets_of(sizes), pairs, words.get("locations"), words.get("times"))
        if not runs.is_sound():
            raise FormatError(f"{self._arrays[name].name}: {centroid_fault(pairs)}")
        return runs

    def _values(self, name: str, fold: Fold, span: range) -> Values:
        array, empty = self._arrays.get(name), slabs.no_values(fold)
        if not isinstance(array, DenseArray) or not (bodies := self._bodies(name, span)):
            return empty
        cells, values = array.filled(bodies)
        return Values(cells + self._group.first, values.astype(empty.values.dtype, copy=False))

    def read(self, span: range) -> Slab:
        """Return one of its `spans`."""
        slab = Slab({}, {})

        def read_field(name: str) -> None:
            if (fold := self._folds[name]).method == DIGEST:
                slab.digests[name] = self._digests(name, fold, span)
            else:
                slab.dense[name] = self._values(name, fold, span)

        if self._arrays:
            next(iter(self._arrays.values())).store.overlap(read_field, self._folds)
            return slab
        return slabs.joined([], self._folds)

    def whole(self) -> Slab:
        return self.read(range(self._group.length))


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
