"""One leaf, opened: its fields, where its cells lie on the sphere, and which were observed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import cells as ranges
from leafcube import morton
from leafcube._warnings import warn
from leafcube.cells import Indices, Ranges, depth_of
from leafcube.errors import FormatError
from leafcube.formats.hive.stamp import decode_bitmap
from leafcube.kernels.morton import word_at
from leafcube.readers.hive import naming
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.fields import RaggedArray, WordArray, array_document

_WORDS_AT_ONCE = 2**20


def check_zarr_format(zarr_format: Any) -> None:
    if zarr_format != 3:
        raise ValueError(
            f"zarr_format must be 3, got {zarr_format!r}: "
            "morton-hive leaves are Zarr 3 by their specification"
        )


def open_fields(
    commit: Commit, fields: Sequence[str], *, allow_uncommitted: bool, beside: str | None = None
) -> tuple[str, list[RaggedArray], dict[str, Any] | None]:
    """Return the first field's path, the fields, and the document of the array ``beside`` it."""
    store = commit.store

    def documents(paths: list[str]) -> list[dict[str, Any] | None]:
        paths = paths + ([naming.sibling_path(paths[0], beside)] if beside else [])
        return store.overlap(lambda path: array_document(store.child(path)), paths)

    names = [naming.checked_name(field) for field in fields]
    paths = [naming.likely_path(commit, name) for name in names]
    found = documents(paths)
    if None in found[: len(paths)]:
        paths = [
            path if document is not None else naming.search(commit, name)[0]
            for name, path, document in zip(names, paths, found, strict=False)
        ]
        found = documents(paths)
    arrays = [
        RaggedArray(store.child(path), document or {})
        for path, document in zip(paths, found, strict=False)
    ]
    # A flat store has 12 base cells and never a stamp.
    is_leaf = depth_of(arrays[0].length) is not None or store is not commit.root
    if commit.stamp is None and is_leaf and not allow_uncommitted:
        raise commit.uncommitted()
    if commit.stamp is not None and commit.stamp.record.get("complete") is False:
        warn(f"{store.name}: its commit stamp says it is not complete")
    return paths[0], arrays, found[-1] if beside else None


class Leaf:
    """Some ragged fields of one leaf or flat store, and what is needed to place their cells.

    A *cell* is an index on the fields' axis; adding ``first_index`` gives its NESTED index.
    Several threads may read one instance.
    """

    def __init__(
        self,
        commit: Commit,
        fields: Sequence[str],
        *,
        allow_uncommitted: bool = False,
        coverage: bool = True,
        word: int | None = None,
    ) -> None:
        """Open ``fields``. ``word`` is the shard that the leaf must hold, if that is known."""
        self.commit = commit
        self.store, self.name = commit.store, commit.root.name
        self.path, self.fields, document = open_fields(
            commit, fields, allow_uncommitted=allow_uncommitted, beside="morton"
        )
        morton_store = self.store.child(naming.sibling_path(self.path, "morton"))
        if document is None:
            commit.confirm()
            raise FormatError(f"{morton_store.name} is missing, so the cells cannot be placed")
        self.morton = WordArray(morton_store, document)
        self.length = self.morton.length
        for array in self.fields:
            if array.length != self.length:
                raise FormatError(
                    f"{array.name} has {array.length} cells, and morton {self.length}"
                )
        self.cell_order: int | None = None
        """None only if no cell was ever written."""
        self.first_index = 0
        self.bitmap: NDArray[np.uint8] | None = None
        """A bit for each cell, set if it was observed."""
        self.is_full = False
        """Every cell was observed."""
        self._is_flat = self.length % 12 == 0 and depth_of(self.length // 12) is not None
        self._pinned = False

        steps: list[Callable[[], Any]] = [functools.partial(self._locate, word)]
        steps += [functools.partial(a.open_object, 0) for a in self.fields if a.is_one_shard]
        steps += [self._read_coverage] if coverage else []
        self.store.overlap(lambda step: step(), steps)
        self._check_bitmap_order()
        if all(array.pinned for array in (self.morton, *self.fields)):
            self.confirm()
            self._pinned = True

    def confirm(self) -> None:
        """Raise if what was fetched so far could be a mixture of two versions of the leaf."""
        if not self._pinned:
            self.commit.confirm()

    def add_field(self, array: RaggedArray) -> None:
        """Read one more array, of the same length, along with the others."""
        self.fields.append(array)
        self._pinned = False

    @property
    def exact_occupancy(self) -> bool:
        return self.is_full or self.bitmap is not None

    def _read_coverage(self) -> None:
        coverage = self.commit.coverage
        self.is_full = coverage is not None and coverage.encoding == "full"
        if coverage is None or coverage.sidecar is None:
            return
        name, data = self.store.object(coverage.sidecar).name, self.store.read(coverage.sidecar)
        if data is None:
            self.commit.confirm()
            warn(
                f"the coverage sidecar {name} is declared but missing, so masks cannot tell "
                "observed cells from unobserved ones"
            )
        elif not depth_of(self.length):
            raise FormatError(f"{name}: a bitmap cannot describe an axis of {self.length} cells")
        else:
            self.bitmap = decode_bitmap(data, self.length, name).copy()

    def _check_bitmap_order(self) -> None:
        declared = self.commit.coverage and self.commit.coverage.cell_order
        if self.bitmap is not None and self.cell_order not in (None, declared):
            raise FormatError(
                f"{self.name}: its coverage has cell_order {declared}, "
                f"but its cells are of order {self.cell_order}"
            )

    def _locate(self, shard: int | None) -> None:
        """Work out where the axis lies from one chunk of words; the others follow from it."""
        if self._is_flat:
            self.cell_order = depth_of(self.length // 12)
            return
        try:
            presumed = self.morton.presumed_sample()
            located = presumed is not None and self._locate_from(*presumed)
        except FormatError:
            located = False
        if not located:
            any(self._locate_from(*sample) for sample in self.morton.samples())
        if shard is not None:
            index, order = morton.to_nested(shard)
            depth = depth_of(self.length)
            place = None if depth is None else (order + depth, index * self.length)
            if place is None or (self.cell_order and (self.cell_order, self.first_index) != place):
                raise FormatError(
                    f"{self.name}: its cells are not those of shard {morton.to_decimal(shard)}"
                )
            self.cell_order, self.first_index = place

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

    def _misplaced(self, cell: int, word: Any) -> FormatError:
        return FormatError(
            f"{self.morton.name}, cell {cell}: the word {word} does not belong there"
        )

    def _order(self) -> int:
        if self.cell_order is None:
            raise FormatError(f"{self.morton.name} holds no word, so the cells cannot be placed")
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
        words = self.morton.read(cells)
        if words.any():
            self._check_words(cells, words)
        return words

    def check_first_word(self, cell: int) -> None:
        """Hold a flat store, whose place follows from its length alone, against its words."""
        if self._is_flat:
            self.stored_words(np.array([cell]))

    def _bits(self, start: int, stop: int) -> NDArray[np.bool_]:
        assert self.bitmap is not None
        bits = np.unpackbits(self.bitmap[start // 8 : -(-stop // 8)])
        return bits[start % 8 :][: stop - start].view(bool)

    def observed(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Return whether each cell is known to have been observed."""
        return (
            np.full(stop - start, self.is_full) if self.bitmap is None else self._bits(start, stop)
        )

    def drop_unwritten(self, cells: Ranges) -> None:
        """Unmark those of ``cells`` that the bitmap calls observed but that have no word."""
        if self.bitmap is None:
            return
        marked = [a + np.flatnonzero(self._bits(a, b)) for a, b in cells.tolist()]
        doubtful = np.concatenate([np.empty(0, np.int64), *marked])
        for at in range(0, doubtful.size, _WORDS_AT_ONCE):
            some = doubtful[at : at + _WORDS_AT_ONCE]
            unwritten = some[self.stored_words(some) == 0]
            np.bitwise_and.at(self.bitmap, unwritten >> 3, ~(128 >> (unwritten & 7)).astype("u1"))

    def cells_among(self, nested: Ranges | None) -> Ranges:
        """Return the cells that lie in ranges of NESTED index at the cell order; None is all."""
        if nested is None:
            return self.morton.everything
        return ranges.intersection(nested - self.first_index, self.morton.everything)

    def subtree(self, word: int | None) -> Ranges:
        """Return the cells under an area word, warning if there are none."""
        if word is None or self.cell_order is None:
            return self.morton.everything
        index, order = morton.to_nested(word)
        decimal = morton.to_decimal(word)
        if order > self.cell_order:
            raise ValueError(
                f"subtree {decimal} is finer than the cells, of order {self.cell_order}"
            )
        cells = self.cells_among(np.array([[index, index + 1]]) << 2 * (self.cell_order - order))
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
