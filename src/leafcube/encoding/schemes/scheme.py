"""What every element-wise encoding provides, and the loops that run one over an array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array, Block, floats, in_runs
from leafcube.encoding.statistics import EXACT_INTEGERS
from leafcube.kernels import as_input
from leafcube.kernels.statistics import worst_errors

Inverse = Callable[[Array, Array], None]


class Errors(NamedTuple):
    """The largest absolute and relative errors: measured, or allowed."""

    absolute: float = 0.0
    relative: float = 0.0

    def within(self, limit: "Errors") -> bool:
        return self.absolute <= limit.absolute and self.relative <= limit.relative


NO_ERROR = Errors()
ANY_ERROR = Errors(np.inf, np.inf)


def worst(errors: Iterable[Errors]) -> Errors:
    """Return the largest error of each kind."""
    return Errors(*map(max, zip(NO_ERROR, NO_ERROR, *errors, strict=True)))


def _split(values: Array) -> tuple[Array, Array]:
    """Return two float64 parts that add up to each value exactly, even to a 64-bit integer."""
    fine = values % 2048 if values.dtype.kind in "iu" and values.itemsize == 8 else 0 * values
    return (values - fine).astype(np.float64), fine.astype(np.float64)


def compare(values: Array, restored: Array) -> Errors:
    """Return how far one block's ``restored`` values lie from its ``values``."""
    seen = floats(values)
    if values.dtype.kind != "f" and values.itemsize == 8 and abs(seen).max() >= EXACT_INTEGERS:
        (coarse, fine), (new_coarse, new_fine) = _split(values.ravel()), _split(restored.ravel())
        errors = abs((new_coarse - coarse) + (new_fine - fine))
        with np.errstate(divide="ignore", invalid="ignore"):
            return Errors(float(errors.max()), float(np.nanmax(errors / abs(seen))))
    return Errors(*worst_errors(seen, floats(restored)))


class Scheme(ABC):
    """One encoding with its parameters: its attributes, forward step, inverse and error bound."""

    dtype: np.dtype[Any]
    """The type of the decoded values."""

    @property
    @abstractmethod
    def stored_dtype(self) -> np.dtype[Any]: ...

    @property
    def columns(self) -> int:
        """The length of the rows that ``forward`` and ``inverse`` must be given whole."""
        return 1

    @property
    def row_length(self) -> int | None:
        """How many values a code stands for, if it stands for the whole last axis."""
        return None

    @property
    def code_count(self) -> int | None:
        """How many codes have a meaning, or None if values are stored rather than codes."""
        return None

    @classmethod
    @abstractmethod
    def parse(cls, attributes: Attributes) -> Self:
        """Return the scheme that a stored array describes."""

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """Return the ``encoding`` object that ``parse`` reads."""

    @abstractmethod
    def forward(self, piece: Array, codes: Array) -> None:
        """Fill the flat ``codes`` from one block of values."""

    @abstractmethod
    def inverse(self, codes: Array, out: Array) -> None:
        """Fill the flat ``out`` from one flat block of codes, all below ``code_count``."""

    @abstractmethod
    def error_bound(self, magnitude: Array) -> Array:
        """Return the most that a value in range, and no larger than ``magnitude``, can move."""

    def is_exact(self, dtype: np.dtype[Any]) -> bool:
        """Say whether every value of ``dtype`` that the scheme takes comes back as it was."""
        return False

    def take_columns(self, columns: Array) -> Self:
        """Return the scheme for some places along the last axis."""
        return self

    def inverse_for(self, count: int) -> Inverse:
        """Return the quickest form of ``inverse`` for ``count`` codes."""
        return self.inverse

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.row_length is None else shape[:-1]

    def decoded_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.row_length is None else (*shape, self.row_length)


def cast_error(magnitude: Array, dtype: np.dtype[Any]) -> Array:
    """Return the most that rounding to ``dtype`` moves a value no larger than ``magnitude``."""
    if dtype.kind != "f":
        return np.full(np.shape(magnitude), 0.5)
    limits = np.finfo(dtype)
    exponent = np.frexp(np.maximum(magnitude, float(limits.smallest_normal)))[1]
    return np.ldexp(float(limits.eps) / 4, exponent)


class Coder:
    """Runs a scheme forward over an array, or slabs of it, and measures what is lost."""

    def __init__(self, scheme: Scheme, data: Array) -> None:
        self.scheme, self.data = scheme, data
        self.inverse = None if scheme.is_exact(data.dtype) else scheme.inverse_for(data.size)

    def _code(self, piece: Array, codes: Array) -> Errors:
        if self.inverse is None:
            self.scheme.forward(piece, codes)
            return NO_ERROR
        piece = as_input(piece, piece.dtype.newbyteorder("="))
        self.scheme.forward(piece, codes)
        restored = np.empty(piece.size, self.scheme.dtype.newbyteorder("="))
        self.inverse(as_input(codes, codes.dtype), restored)
        return compare(piece, restored)

    def encode(self, rows: slice = slice(None)) -> tuple[Array, Errors]:
        """Return the codes of some rows, and their worst errors."""
        slab, per_code = self.data[rows], self.scheme.row_length or 1
        codes = np.empty(self.scheme.stored_shape(slab.shape), self.scheme.stored_dtype)
        out = codes.reshape(-1)

        def code(blocks: list[Block]) -> Errors:
            return worst(
                self._code(piece, out[at.start // per_code : at.stop // per_code])
                for at, piece in blocks
            )

        return codes, worst(in_runs(code, slab, self.scheme.columns))

    def errors(self, limit: Errors = ANY_ERROR) -> Errors:
        """Return the worst errors of the whole array, or the first found beyond ``limit``."""
        found: list[Errors] = []
        exceeded: list[Errors] = []

        def check(blocks: list[Block]) -> None:
            for _, piece in blocks:
                if exceeded:
                    return
                errors = self._code(piece, np.empty(piece.size, self.scheme.stored_dtype))
                (found if errors.within(limit) else exceeded).append(errors)

        if self.inverse is not None:
            in_runs(check, self.data, self.scheme.columns)
        return worst(found + exceeded)


def restore(scheme: Scheme, codes: Array) -> Array:
    """Return the values that ``codes`` stand for."""
    values = np.empty(scheme.decoded_shape(codes.shape), scheme.dtype.newbyteorder("="))
    out, per_code = values.reshape(-1), scheme.row_length or 1
    inverse = scheme.inverse_for(codes.size)
    code_type = np.uint8 if codes.itemsize == 1 else np.uint16

    def decode(blocks: list[Block]) -> None:
        for at, piece in blocks:
            inverse(as_input(piece, code_type), out[at.start * per_code : at.stop * per_code])

    if values.size:
        in_runs(decode, codes, scheme.columns // per_code)
    return values.astype(scheme.dtype, copy=False)


@dataclass(frozen=True)
class EncodingPlan:
    """One array to be stored: ``data`` through ``scheme``, described by ``encoding``."""

    data: Array
    scheme: Scheme
    encoding: dict[str, Any]
    errors: Errors = NO_ERROR
    """What was lost before ``data``: a broadcast stores one row, and a reference none."""
    may_filter: bool = False
    warning: str | None = None
    other_attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def stands_in(self) -> bool:
        """Whether the stored array only stands for the data, and so has no chunking to speak of."""
        return self.encoding["name"] in ("broadcasted", "array_ref")
