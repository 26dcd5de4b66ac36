"""One leaf, opened: its fields, where its cells lie on the sphere, and which were observed."""

import functools
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges, depth_of
from leafcube.errors import FormatError
from leafcube.formats.hive.ragged import check_sibling
from leafcube.kernels.morton import word_at
from leafcube.readers.hive import naming
from leafcube.readers.hive.cell_array import CellArray, parse_array_document
from leafcube.readers.hive.commit import Commit, MissingObjectError
from leafcube.readers.hive.fields import DenseArray, RaggedArray, WordArray
from leafcube.readers.hive.occupancy import Occupancy
from leafcube.tdigest.batch import Digests

_WORDS_AT_ONCE = 2**20


def check_zarr_format(zarr_format: Any) -> None:
    if zarr_format != 3:
        raise ValueError(
            f"zarr_format must be 3, got {zarr_format!r}: "
            "morton-hive leaves are Zarr 3 by their specification"
        )


def _document(commit: Commit, path: str) -> dict[str, Any] | None:
    return parse_array_document(commit.read(f"{path}/zarr.json"), commit.store.child(path))


def find_arrays(
    commit: Commit, names: Sequence[str], *, beside: str | None = None
) -> tuple[list[tuple[str, dict[str, Any]]], dict[str, Any] | None]:
    """Return each array's path and document, and the document of the one ``beside`` the first."""

    def documents(paths: list[str]) -> list[dict[str, Any] | None]:
        paths = paths + ([naming.sibling_path(paths[0], beside)] if beside else [])
        return commit.store.overlap(functools.partial(_document, commit), paths)

    paths = [naming.likely_path(commit, naming.checked_name(name)) for name in names]
    found = documents(paths)
    if None in found[: len(paths)]:
        paths = [
            path if document is not None else naming.search(commit, name)[0]
            for name, path, document in zip(names, paths, found, strict=False)
        ]
        found = documents(paths)
    arrays = [(path, document or {}) for path, document in zip(paths, found, strict=False)]
    return arrays, found[-1] if beside else None


def hold_to_stamp(commit: Commit, array: CellArray, path: str, *, allow_uncommitted: bool) -> None:
    """Refuse an array of an uncommitted leaf, and have it refuse to lose what the stamp lists."""
    stamp = commit.stamp
    if stamp is None:
        # A flat store has 12 base cells and never a stamp.
        is_leaf = depth_of(array.length) is not None or commit.store is not commit.root
        if is_leaf and not allow_uncommitted:
            raise commit.uncommitted()
        return
    if (incomplete := commit.pointer.incompleteness()) and not allow_uncommitted:
        raise FormatError(f"{incomplete}; pass allow_uncommitted=True to read it anyway")
    length, blank = array.length, array.blank

    def refuse_loss(name: str) -> None:
        if stamp.says_filled(path, length, blank):
            commit.confirm()
            raise MissingObjectError(
                f"{name} is missing, but its leaf's stamp says that it holds data"
            )

    array.if_unstored = refuse_loss


class Leaf:
    """Some arrays of one leaf, flat store, column or overview, and what places their cells.

    A *cell* is an index on the arrays' axis; adding ``first_index`` gives its NESTED index.
    Several threads may read one instance.
    """

    def __init__(
        self,
        commit: Commit,
        fields: Sequence[str],
        others: Sequence[str] = (),
        dense: Sequence[str] = (),
        *,
        allow_uncommitted: bool = False,
        coverage: bool = True,
        word: int | None = None,
        level: int | None = None,
        optional: Collection[str] = (),
    ) -> None:
        """Open ragged ``fields``, ``others`` that are kept apart from them, and ``dense`` arrays.

        ``word`` is the node that it must hold, if that is known. ``level`` is the cell order to
        read of a column or an overview. An ``optional`` array is empty if the leaf never had it.
        """
        self.commit = commit
        self.store, self.name = commit.store, commit.root.name
        self.cell_order: int | None = None
        """None only if no cell was ever written."""
        self.first_index = 0
        self.needs_sifting = False
        """Its centroids are read with their times."""
        self.pinned = False
        """No later fetch can come from another version."""
        self.morton: WordArray | None = None
        self.named: dict[str, CellArray] = {}
        """The arrays that were asked for, by the names that were given."""
        self._paths: dict[CellArray, str] = {}
        self._times: dict[CellArray, RaggedArray] = {}
        self._open_arrays([*fields, *others, *dense], dense, level, optional, allow_uncommitted)
        self.names = {array: name for name, array in self.named.items()}
        self.arrays = list(self.named.values())
        """All that are fetched."""
        self.ragged = [array for array in self.arrays if isinstance(array, RaggedArray)]
        self.fields = [array for array in self.ragged if self.names[array] in fields]
        self._is_flat = self.length % 12 == 0 and depth_of(self.length // 12) is not None

        steps: list[Callable[[], Any]] = [self._sidecar if coverage else lambda: None]
        steps += [functools.partial(self._locate, word, level)]
        steps += [functools.partial(a.open_object, 0) for a in self.arrays if a.is_one_shard]
        sidecar = self.store.overlap(lambda step: step(), steps)[0]
        self.occupancy = Occupancy.of(commit, sidecar, self.first_index, self.length)
        self._check_bitmap_order()
        if all(array.pinned for array in filter(None, (self.morton, *self.arrays))):
            self.confirm()
            self.pinned = True

    def _open_arrays(
        self,
        names: list[str],
        dense: Sequence[str],
        level: int | None,
        optional: Collection[str],
        allow_uncommitted: bool,
    ) -> None:
        commit, stamp = self.commit, self.commit.stamp
        if stamp is not None:
            unlisted = [
                n for n in names if posixpath.basename(n) in optional and n not in stamp.hashes
            ]
            names = [n for n in names if n not in unlisted or _document(commit, n) is not None]
        # Even a leaf that has none of the fields tells where it lies and what it observed.
        paths = names or ["count"]
        if level is not None:
            paths = [f"{level}/{posixpath.basename(name)}" for name in paths]
        found, words = find_arrays(commit, paths, beside="morton" if level is None else None)
        for name, (path, document) in zip(names or paths, found, strict=True):
            kind = DenseArray if name in dense or not names else RaggedArray
            array = kind(self.store.child(path), document)
            hold_to_stamp(commit, array, path, allow_uncommitted=allow_uncommitted)
            self._paths[array] = path
            self.named |= {name: array} if names else {}
        first = next(iter(self._paths))
        self.length = first.length
        morton_path = naming.sibling_path(found[0][0], "morton")
        if words is not None:
            self.morton = WordArray(self.store.child(morton_path), words)
            self.length = self.morton.length
        elif level is None and not (stamp and stamp.record.get("window") is not None):
            commit.confirm()
            name = self.store.child(morton_path).name
            raise MissingObjectError(f"{name} is missing, so the cells cannot be placed")
        for each in self._paths:
            if each.length != self.length:
                other = "morton" if self.morton else first.name
                raise FormatError(f"{each.name} has {each.length} cells, and {other} {self.length}")

    def find_objects(self) -> None:
        """Open each array that is one object, so that a lost one raises now and not mid-read."""
        whole = [array for array in self.arrays if array.length <= array.object_size]
        self.store.overlap(lambda array: array.open_object(0), whole)

    def confirm(self) -> None:
        """Raise if what was fetched so far could be a mixture of two versions of the leaf."""
        if not self.pinned:
            self.commit.confirm()

    @property
    def everything(self) -> Ranges:
        return np.array([[0, self.length]][: self.length], np.int64).reshape(-1, 2)

    def add_sibling(self, field: RaggedArray, kind: str) -> RaggedArray:
        """Fetch the ``"locations"`` or ``"times"`` that a field declares along with it."""
        path = naming.sibling_path(self._paths[field], field.element.siblings[kind])
        store = self.store.child(path)
        if (document := _document(self.commit, path)) is None:
            self.commit.confirm()
            raise MissingObjectError(
                f"{field.name} declares its {kind} in {store.name}, which is missing"
            )
        sibling = RaggedArray(store, document)
        hold_to_stamp(self.commit, sibling, path, allow_uncommitted=True)
        check_sibling(kind, sibling.element, sibling.meta.attributes, sibling.name)
        ours, theirs = ((a.length, a.object_size, a.chunk_size) for a in (sibling, field))
        if ours != theirs:
            raise FormatError(
                f"{sibling.name}: its shape and chunks are {ours}, its field's {theirs}"
            )
        self.arrays.append(sibling)
        self.pinned = False
        return sibling

    def read_times(self) -> None:
        """Fetch each centroid's time along with it, in the fields that have times."""
        for array in self.ragged:
            if "times" in array.element.siblings and array not in self._times:
                self._times[array] = self.add_sibling(array, "times")

    def sift_by(self, period: str) -> None:
        """Read each centroid's time, or say why ``period`` cannot be told apart."""
        for array in self.named.values():
            if not isinstance(array, RaggedArray) or "times" not in array.element.siblings:
                raise ValueError(
                    f"when={period} cannot be answered: {array.name} may hold data from outside "
                    "it, and has no time for each centroid. Select whole windows, or a t-digest "
                    "field with times"
                )
        self.read_times()
        self.needs_sifting = True

    def times(
        self, field: RaggedArray, chunk: int, bodies: Mapping[Any, memoryview], digests: Digests
    ) -> NDArray[np.uint64]:
        """Return the time word of each centroid of some of a chunk's digests; 0 for none."""
        if (sibling := self._times.get(field)) is None:
            return np.zeros(digests.offsets[-1], np.uint64)
        offsets, words = sibling.rows(chunk, bodies.get((sibling, chunk)))
        ranks = digests.cells - (self.first_index + chunk * field.chunk_size)
        starts, stops = offsets[ranks], offsets[ranks + 1]
        if (wrong := stops - starts != digests.sizes).any():
            at = wrong.argmax()
            raise FormatError(
                f"{sibling.name}, cell {digests.cells[at] - self.first_index}: "
                f"{stops[at] - starts[at]} words for the field's {digests.sizes[at]} rows"
            )
        return np.asarray(words[ranges.expanded(np.stack([starts, stops], axis=1))])

    def _sidecar(self) -> bytes | None:
        coverage = self.commit.coverage
        if coverage is None or coverage.sidecar is None:
            return None
        name, data = self.store.object(coverage.sidecar).name, self.commit.read(coverage.sidecar)
        if data is None:
            self.commit.confirm()
            warn(
                f"the coverage sidecar {name} is declared but missing, so masks cannot tell "
                "observed cells from unobserved ones"
            )
        elif not depth_of(self.length):
            raise FormatError(f"{name}: a bitmap cannot describe an axis of {self.length} cells")
        return data

    def _check_bitmap_order(self) -> None:
        declared = self.commit.coverage and self.commit.coverage.cell_order
        if self.occupancy.bitmap is not None and self.cell_order not in (None, declared):
            raise FormatError(
                f"{self.name}: its coverage has cell_order {declared}, "
                f"but its cells are of order {self.cell_order}"
            )

    def _locate(self, node: int | None, level: int | None) -> None:
        """Work out where the axis lies from one chunk of words, or else from the stamp."""
        if self._is_flat:
            self.cell_order = depth_of(self.length // 12)
            return
        if self.morton is not None:
            try:
                presumed = self.morton.presumed_sample()
                located = presumed is not None and self._locate_from(*presumed)
            except FormatError:
                located = False
            if not located:
                any(self._locate_from(*sample) for sample in self.morton.samples())
        elif level is None:
            self._locate_from_box(needed=node is None)
        if node is not None:
            index, order = morton.to_nested(node)
            depth = depth_of(self.length)
            place = None if depth is None else (order + depth, index * self.length)
            stated = self.commit.stamp.derivation.get("node") if self.commit.stamp else None
            if (
                place is None
                or (self.cell_order and (self.cell_order, self.first_index) != place)
                or level not in (None, place[0])
                or (stated is not None and stated != morton.to_decimal(node))
            ):
                raise FormatError(
                    f"{self.name}: its cells are not those of shard {morton.to_decimal(node)}"
                )
            self.cell_order, self.first_index = place

    def _locate_from_box(self, *, needed: bool) -> None:
        """A windowed leaf has no words, but each id in its coverage's box lies in its shard."""
        coverage, depth = self.commit.coverage, depth_of(self.length)
        group = posixpath.dirname(next(iter(self._paths.values())))
        order = int(group) if group.isdecimal() else coverage.cell_order if coverage else None
        if not (coverage and coverage.box) or order is None or depth is None or depth > order:
            if needed:
                raise FormatError(
                    f"{self.name} has neither morton words nor a coverage box, so its cells can "
                    "be placed only by its path: read it through open_hive"
                )
            return
        try:
            shards = ranges.of_words(morton.from_decimal(coverage.box), order - depth)
        except ValueError as error:
            raise FormatError(f"{self.name}: coverage.box: {error}") from None
        if ranges.size(shards) != 1:
            raise FormatError(f"{self.name}: coverage.box {coverage.box} is not in one shard")
        self.cell_order, self.first_index = order, int(shards[0, 0]) * self.length

    def _locate_from(self, first: int, words: NDArray[np.uint64]) -> bool:
        self.cell_order = None
        if not words.any():
            return False
        rank = int((words != 0).argmax())
        try:
            index, order = morton.to_nested(words[rank])
        except ValueError:
            index, order = -1, 0
        start = index - first - rank
        alignment = 4 ** (((self.length & -self.length).bit_length() - 1) // 2)
        if start < 0 or start % alignment or start + self.length > 12 * 4**order:
            raise self._misplaced(first + rank, words[rank])
        self.cell_order, self.first_index = order, start
        self._check_words(first + np.arange(words.size), words)
        return True

    @property
    def words_name(self) -> str:
        return self.morton.name if self.morton else self.name

    def _misplaced(self, cell: int, word: Any) -> FormatError:
        return FormatError(f"{self.words_name}, cell {cell}: the word {word} does not belong there")

    def _order(self) -> int:
        if self.cell_order is None:
            raise FormatError(f"{self.words_name} holds no word, so the cells cannot be placed")
        return self.cell_order

    def word(self, cell: int, depth: int = 0) -> int:
        """Return the word of a cell's ancestor ``depth`` orders up."""
        return int(word_at(self.first_index + cell >> 2 * depth, self._order() - depth))

    def _check_words(self, cells: Indices, words: NDArray[np.uint64]) -> None:
        proper = morton.from_nested(self.first_index + cells, self._order())
        if (wrong := (words != 0) & (words != proper)).any():
            raise self._misplaced(cells[wrong.argmax()], words[wrong.argmax()])

    def stored_words(self, cells: Indices) -> NDArray[np.uint64]:
        """Fetch and check the words of ascending ``cells``; 0 where none was written."""
        if self.morton is None:
            return np.asarray(morton.from_nested(self.first_index + cells, self._order()))
        words = self.morton.read(cells)
        if words.any():
            self._check_words(cells, words)
        return words

    def check_first_word(self, cell: int) -> None:
        """Hold a flat store, whose place follows from its length alone, against its words."""
        if self._is_flat:
            self.stored_words(np.array([cell]))

    def drop_unwritten(self, cells: Ranges) -> None:
        """Unmark those of some NESTED ``cells`` that the bitmap calls observed but have no word."""
        if self.occupancy.bitmap is None or self.morton is None:
            return
        marked = [a + np.flatnonzero(self.occupancy.observed(a, b)) for a, b in cells.tolist()]
        doubtful = np.concatenate([np.empty(0, np.int64), *marked])
        for at in range(0, doubtful.size, _WORDS_AT_ONCE):
            some = doubtful[at : at + _WORDS_AT_ONCE]
            self.occupancy.discard(some[self.stored_words(some - self.first_index) == 0])

    def subtree(self, word: int | None) -> Ranges:
        """Return the NESTED cells under an area word, warning if there are none."""
        own = self.everything + self.first_index
        if word is None or self.cell_order is None:
            return own
        order = morton.to_nested(word)[1]
        decimal = morton.to_decimal(word)
        if order > self.cell_order:
            raise ValueError(
                f"subtree {decimal} is finer than the cells, of order {self.cell_order}"
            )
        cells = ranges.intersection(ranges.of_words(word, self.cell_order), own)
        if not cells.size:
            warn(f"subtree {decimal} lies outside {self.name}")
        return cells


def area_word(name: str, cell: Any) -> int:
    """Return the word of one area cell, given as a word or a decimal id."""
    try:
        word = morton.as_words(cell)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    if not isinstance(word, int):
        raise TypeError(f"{name} must be one word or decimal id, got {cell!r}")
    if (decimal := morton.to_decimal(word)).endswith("p"):
        raise ValueError(f"{name} must be an area, but {decimal} is a point")
    return word
