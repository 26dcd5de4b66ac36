"""Values stored as they are, or after a plain cast."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array
from leafcube.encoding.schemes.scheme import Scheme, cast_error
from leafcube.encoding.statistics import Ranges

CASTS = ("float16", "float32", "uint8", "uint16", "uint32", "uint64")


def holds(dtype: DTypeLike, ranges: Ranges) -> bool:
    """Say whether casting to ``dtype`` keeps every value in range."""
    target = np.dtype(dtype)
    if target.kind == "u":
        return ranges.smallest > -1 and ranges.largest < 2 ** (8 * target.itemsize)
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.float64(ranges.magnitude).astype(target)))


@dataclass(frozen=True)
class Direct(Scheme):
    """``none`` and the six casts. They decode as stored, not to the ``original`` type."""

    dtype: np.dtype[Any]
    original: np.dtype[Any] | None = None

    names = ("none", *CASTS)

    @classmethod
    def cast(cls, dtype: DTypeLike, original: np.dtype[Any], ranges: Ranges) -> Self:
        """Return the cast to ``dtype``, unless that would overflow."""
        if not holds(dtype, ranges):
            raise ValueError(
                f"values from {ranges.smallest} to {ranges.largest} overflow {np.dtype(dtype)}; "
                "max_abs_error=0 stores them exactly"
            )
        return cls(np.dtype(dtype), original)

    @classmethod
    def unchanged(cls, dtype: np.dtype[Any]) -> Self:
        """Return ``none``: the values in their own type."""
        return cls(dtype.newbyteorder("="))

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        return cls(attributes.array.dtype)

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return self.dtype

    def attributes(self) -> dict[str, Any]:
        if self.original is None:
            return {"name": "none"}
        return {"name": self.dtype.name, "original_dtype": str(self.original)}

    def forward(self, piece: Array, codes: Array) -> None:
        np.copyto(codes.reshape(piece.shape), piece, casting="unsafe")

    def inverse(self, codes: Array, out: Array) -> None:
        out[:] = codes

    def error_bound(self, magnitude: Array) -> Array:
        rounding = cast_error(magnitude, self.dtype)
        return rounding if self.dtype.kind == "f" else 2 * rounding  # integer casts truncate

    def is_exact(self, dtype: np.dtype[Any]) -> bool:
        return np.can_cast(dtype, self.dtype) or "f" not in (dtype.kind, self.dtype.kind)
