"""Look-up tables: the distinct values or rows in the attributes, and their numbers as codes."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array, Block, floats, in_runs, pieces
from leafcube.encoding.kinds import SemanticType
from leafcube.encoding.schemes.scheme import Scheme
from leafcube.encoding.statistics import EXACT_INTEGERS
from leafcube.kernels import as_input
from leafcube.kernels.lut import number_rows, take_rows

_WIDEST_ROW = 4


class _Numbering:
    """A hash table that numbers up to ``limit`` distinct rows in the order met."""

    def __init__(self, width: int, limit: int) -> None:
        self.width = width
        # Mostly empty, because every collision is a mispredicted branch.
        self.slots = np.zeros(1 << max(16, (2 * limit).bit_length()), np.uint32)
        self.keys = np.empty(limit * width, np.uint64)
        self.count = 0

    @property
    def overflowed(self) -> bool:
        return self.count < 0

    @property
    def rows(self) -> Array:
        return self.keys[: self.count * self.width].view(np.float64).reshape(-1, self.width)

    def add(self, piece: Array) -> Array:
        """Return the numbers of one block's rows, which mean nothing once it has overflowed."""
        codes = np.empty(piece.size // self.width, np.uint16)
        if not self.overflowed:
            row = (0,) * self.width
            self.count = number_rows(floats(piece), row, self.slots, self.keys, self.count, codes)
        return codes


def distinct_rows(data: Array, width: int, limit: int) -> Array | None:
    """Return the distinct rows of ``width`` values, sorted, or None if there are over ``limit``.

    They come as float64, so 64-bit integers beyond its reach may have merged.
    """
    limit = min(limit, data.size // width)
    found = _Numbering(width, limit)
    # Most arrays overflow within their first block, and need not wake the pool.
    found.add(next(pieces(data, width), data))
    if found.overflowed:
        return None
    runs: list[_Numbering] = []

    def search(blocks: list[Block]) -> None:
        runs.append(own := _Numbering(width, limit))
        for _, piece in blocks:
            if any(run.overflowed for run in runs):
                return
            own.add(piece)

    in_runs(search, data, width)
    for run in runs:
        if run.overflowed:
            return None
        found.add(run.rows)
    return None if found.overflowed else found.rows[np.lexsort(found.rows.T[::-1])]


def as_bits(values: Array) -> Array:
    """View values as unsigned integers: copying them needs one kernel per width, not per type."""
    return values.view(f"u{values.itemsize}")


@dataclass(frozen=True)
class Lut(Scheme):
    """``lut_uint8`` and ``lut_uint16``. The table is flat, or in row mode 2-D."""

    table: Array
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    names = ("lut_uint8", "lut_uint16")

    @classmethod
    def of(cls, data: Array, limit: int, *, by_row: bool = False) -> Self | None:
        """Return the table of ``data``, or None if it needs over ``limit`` entries."""
        rows = distinct_rows(data, data.shape[1] if by_row else 1, limit)
        if rows is None:
            return None
        # JSON readers take numbers as float64.
        unsure = data.dtype.kind in "iu" and abs(rows).max(initial=0) >= EXACT_INTEGERS
        if unsure and max(-int(data.min()), int(data.max())) > EXACT_INTEGERS:
            return None
        table = rows.astype(data.dtype.newbyteorder("="))
        return cls(table if by_row else table[:, 0], data.dtype, data.shape)

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        mode = attributes.document.get("lut_mode", "scalar")
        if mode not in ("scalar", "row"):
            raise attributes.wrong("lut_mode", "'scalar' or 'row'")
        dtype, entries = attributes.original_dtype(), attributes.required("lut")
        try:
            given = np.array(entries)
            with np.errstate(over="raise", invalid="raise"):
                table = np.array(entries, dtype.newbyteorder("="))
            sound = given.dtype.kind in "biuf" and (dtype.kind == "f" or (table == given).all())
        except (TypeError, ValueError, ArithmeticError):
            sound = False
        if not sound or table.ndim != 1 + (mode == "row") or not 0 < len(table) <= 1 << 16:
            kind = "equally long rows of " if mode == "row" else ""
            raise attributes.wrong("lut", f"a list of 1 to 65536 {kind}{dtype} values")
        shape = (*attributes.array.shape, *table.shape[1:])
        attributes.check_shape(shape)
        return cls(table, dtype, shape)

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if len(self.table) <= 256 else np.uint16)

    @property
    def columns(self) -> int:
        return self.row_length or 1

    @property
    def row_length(self) -> int | None:
        return self.table.shape[1] if self.table.ndim == 2 else None

    @property
    def code_count(self) -> int:
        return len(self.table)

    @property
    def json_cost(self) -> int:
        """The table's size as stored: twice its plain JSON, since zarr indents it."""
        return 2 * len(json.dumps(self.table.tolist()))

    def attributes(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "name": f"lut_{self.stored_dtype}",
            "lut": self.table.tolist(),
            "original_dtype": str(self.dtype),
        }
        if len(self.shape) > 1:
            document["lut_mode"] = "scalar" if self.row_length is None else "row"
            document["original_shape"] = list(self.shape)
        return document

    @cached_property
    def _numbering(self) -> _Numbering:
        """The table's rows in order. Being full, it is only read, so threads can share it."""
        numbering = _Numbering(self.columns, len(self.table))
        numbering.add(self.table)
        return numbering

    def forward(self, piece: Array, codes: Array) -> None:
        codes[:] = self._numbering.add(piece)
        if self._numbering.overflowed:
            raise RuntimeError("the array was changed while it was being encoded")

    def inverse(self, codes: Array, out: Array) -> None:
        if self.columns > _WIDEST_ROW:  # each width is compiled, and others are not worth it
            self.table.take(codes, axis=0, out=out.reshape(codes.size, -1))
        else:
            table = as_bits(as_input(self.table, self.table.dtype))
            take_rows(codes, table, (0,) * self.columns, as_bits(out))

    def error_bound(self, magnitude: Array) -> Array:
        return np.zeros(np.shape(magnitude))

    def is_exact(self, dtype: np.dtype[Any]) -> bool:
        return True

    def take_columns(self, columns: Array) -> Self:
        if self.row_length is None:
            return self
        return type(self)(self.table.take(columns, axis=1), self.dtype, self.shape)


def most_entries(json_cost: float, dtype: np.dtype[Any], width: int = 1) -> int:
    """Return how many entries could fit ``json_cost`` if each were as short as "0, " or "0.0, "."""
    shortest = width * (5 if dtype.kind == "f" else 3)
    return int(min(1 << 16, max(0, json_cost) // (2 * shortest)))


def worthwhile_lut(data: Array, semantic_type: SemanticType, json_max_bytes: int) -> Lut | None:
    """Return the table that the selection rule accepts for ``data``, if any."""
    if semantic_type is SemanticType.INDEX or (data.ndim == 1 and data.dtype == np.uint8):
        return None
    narrow = data.ndim == 2 and 0 < data.shape[1] <= _WIDEST_ROW
    if semantic_type is not SemanticType.COLOR or not narrow:
        return Lut.of(data, min(256, data.size // 4))
    rows, width = data.shape
    few = rows // 2 if data.dtype == np.uint8 else data.size // 4
    budget = min(json_max_bytes, (data.size - 2 * rows) / 2)
    lut = Lut.of(data, max(256, most_entries(budget, data.dtype, width)), by_row=True)
    if lut is None:
        return None
    pays = lut.code_count <= few if lut.code_count <= 256 else lut.json_cost <= budget
    return lut if pays else None
