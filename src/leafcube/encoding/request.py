"""The arguments of ``encode``, checked, and the data checked against what it is said to be."""

import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leafcube._checks import choice, finite, integer
from leafcube.encoding.attributes import is_numeric
from leafcube.encoding.blocks import Array
from leafcube.encoding.kinds import EncodingMode, SemanticType
from leafcube.encoding.schemes import broadcast
from leafcube.encoding.schemes.direct import CASTS, Direct
from leafcube.encoding.schemes.quantizers import BoundedScalar, LogScalar, Rgb
from leafcube.encoding.schemes.scheme import Errors
from leafcube.encoding.statistics import Ranges, channels, measure

CUSTOM_QUANTIZERS = {
    f"{kind.stem}{bits}": (kind, bits)
    for kind in (BoundedScalar, Rgb, LogScalar)
    for bits in (8, 16)
}
_NEVER_NEGATIVE = (SemanticType.COLOR, SemanticType.POSITIVE_SCALAR, SemanticType.INDEX)
_PER_CHANNEL = (SemanticType.COORDINATE, SemanticType.CHOLESKY_DIAG, SemanticType.CHOLESKY_OFFDIAG)
_FEWEST_ROWS_PER_ANCHOR = 64  # a column's two anchors take about that many bytes


def not_negative(name: str, value: Any) -> float:
    """Return ``value`` as a finite float from zero up."""
    if (number := finite(name, value)) < 0:
        raise ValueError(f"{name} must be at least 0, got {value!r}")
    return number


def numeric_array(name: str, value: Any) -> Array:
    """Return ``value`` as a plain array of real numbers, without copying it."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values, which cannot be stored; fill them first")
    data = np.asarray(value)
    if not is_numeric(data.dtype):
        raise TypeError(f"{name} must hold bools, integers or floats to 64 bits, got {data.dtype}")
    return data


def as_semantic_type(value: Any) -> SemanticType:
    return SemanticType(choice("semantic_type", value, [kind.value for kind in SemanticType]))


def as_mode(value: Any) -> EncodingMode:
    return EncodingMode(choice("mode", value, [mode.value for mode in EncodingMode]))


def _as_bounds(bounds: Any) -> tuple[float, float]:
    if isinstance(bounds, str) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"bounds must be (minimum, maximum), got {bounds!r}")
    low, high = (
        int(bound) if isinstance(bound, numbers.Integral) else finite("bounds", bound)
        for bound in bounds
    )
    if not 0 <= float(high) - float(low) < np.inf:
        raise ValueError(f"bounds must rise over a finite range, got {bounds!r}")
    return low, high


@dataclass(frozen=True)
class EncoderSettings:
    """An encoder's own arguments."""

    broadcast_rtol: float
    broadcast_atol: float
    float16_allowed: bool
    lut_json_max_bytes: int


@dataclass(frozen=True)
class Options:
    """The arguments of one call that bear on the stored values."""

    semantic_type: SemanticType
    mode: EncodingMode
    bounds: tuple[float, float] | None
    positive_scalar_encoding: str
    positive_scalar_bits: int | None
    custom_encoder: str | None
    color_mode: str | None
    allow_lut: bool
    limit: Errors | None

    @classmethod
    def checked(
        cls,
        semantic_type: Any,
        mode: Any,
        *,
        bounds: Any = None,
        positive_scalar_encoding: Any = "linear",
        positive_scalar_bits: Any = None,
        custom_encoder: Any = None,
        color_mode: Any = None,
        allow_lut: Any = True,
        max_abs_error: Any = None,
        max_rel_error: Any = None,
    ) -> Self:
        kind, mode = as_semantic_type(semantic_type), as_mode(mode)
        bounds = None if bounds is None else _as_bounds(bounds)
        choice("positive_scalar_encoding", positive_scalar_encoding, ("linear", "log"))
        if positive_scalar_bits not in (None, 8, 16):
            raise ValueError(f"positive_scalar_bits must be 8 or 16, got {positive_scalar_bits!r}")
        if positive_scalar_bits is not None and kind is not SemanticType.POSITIVE_SCALAR:
            raise ValueError(f"positive_scalar_bits is for POSITIVE_SCALAR, not {kind.name}")
        if kind is SemanticType.COLOR and color_mode is not None:
            choice("color_mode", color_mode, ("sdr", "hdr"))
        limit = None
        if max_abs_error is not None or max_rel_error is not None:
            limit = Errors(
                np.inf if max_abs_error is None else not_negative("max_abs_error", max_abs_error),
                np.inf if max_rel_error is None else not_negative("max_rel_error", max_rel_error),
            )
        if mode is EncodingMode.CUSTOM:
            choice("custom_encoder", custom_encoder, (*CASTS, *CUSTOM_QUANTIZERS))
            if limit is not None:
                raise ValueError("an error bound chooses the encoding, so mode cannot be CUSTOM")
            rising = bounds is not None and float(bounds[0]) < float(bounds[1])
            if custom_encoder.startswith(BoundedScalar.stem) and not rising:
                raise ValueError(f"{custom_encoder} needs two different bounds, got {bounds}")
        return cls(
            kind,
            mode,
            bounds,
            positive_scalar_encoding,
            positive_scalar_bits,
            custom_encoder if mode is EncodingMode.CUSTOM else None,
            color_mode if kind is SemanticType.COLOR else None,
            bool(allow_lut),
            limit,
        )


@dataclass(frozen=True)
class EncodingRequest:
    """An array and how to encode it. ``data`` has ``rows`` rows, or one that stands for them."""

    data: Array
    rows: int
    options: Options
    settings: EncoderSettings
    from_number: bool = False

    @classmethod
    def checked(
        cls, value: Any, n_elements: Any, options: Options, settings: EncoderSettings
    ) -> Self:
        """Take an array, or a number or colour to repeat, and refuse what its type rules out."""
        rows = None if n_elements is None else integer("n_elements", n_elements, 0)
        from_number = isinstance(value, list | tuple) or np.ndim(value) == 0
        data = _one_row(value, rows, options) if from_number else numeric_array("data", value)
        if rows is None or data.size == 0:
            rows = len(data)
        elif len(data) not in (1, rows):
            raise ValueError(f"n_elements={rows} needs 1 or {rows} rows, got {len(data)}")
        if options.semantic_type is SemanticType.COORDINATE and len(data) != rows:
            broadcast.check_size(data, rows, data.dtype)  # never stored as one, so spelled out
            data = np.broadcast_to(data, (rows, *data.shape[1:]))
        request = cls(data, rows, options, settings, from_number)
        if data.size:
            request.check_values()
            if n_elements is not None and not request.is_uniform:
                raise ValueError("n_elements is for equal rows, and these differ; leave it out")
        return request

    @cached_property
    def ranges(self) -> Ranges:
        """The data's ranges, column by column only if a per-channel encoding may be chosen."""
        options, columns = self.options, channels(self.data)
        if options.limit is not None:
            per_channel = self.data.size >= columns * _FEWEST_ROWS_PER_ANCHOR
        else:
            per_channel = options.color_mode == "hdr" and self.data.ndim == 2
        per_channel |= options.semantic_type in _PER_CHANNEL
        return measure(self.data, columns if per_channel else 1)

    @cached_property
    def is_uniform(self) -> bool:
        rtol, atol = self.settings.broadcast_rtol, self.settings.broadcast_atol
        return broadcast.is_uniform(self.data, rtol, atol)

    def cast(self, dtype: Any) -> Direct:
        """Return the plain cast of the data to ``dtype``, unless that would overflow."""
        return Direct.cast(dtype, self.data.dtype, self.ranges)

    def check_values(self) -> None:
        kind, dtype, ranges = self.options.semantic_type, self.data.dtype, self.ranges
        if not ranges.finite:
            where = np.unravel_index(np.argmin(np.isfinite(self.data)), self.data.shape)
            found = f"{self.data[where]} at {[int(place) for place in where]}"
            raise ValueError(f"data must be finite, with no NaN or infinity, got {found}")
        if kind in _NEVER_NEGATIVE and ranges.smallest < 0:
            raise ValueError(f"{kind.name} data must not be negative, got {ranges.smallest}")
        if kind is SemanticType.INDEX and dtype.kind not in "iu":
            raise ValueError(f"INDEX data must have an integer type, got {dtype}")
        if kind is SemanticType.COLOR:
            self._check_color()
        if kind is SemanticType.BOUNDED_SCALAR and self.options.mode is not EncodingMode.CUSTOM:
            self._check_bounds()

    def _check_color(self) -> None:
        dtype, color_mode = self.data.dtype, self.options.color_mode
        if dtype.kind != "f":
            if dtype.kind != "u" or dtype.itemsize > 2:
                raise ValueError(f"integer COLOR data must be uint8 or uint16, got {dtype}")
            if color_mode == "hdr":
                raise ValueError(f"color_mode='hdr' needs floats, got {dtype}")
        elif color_mode is None:
            raise ValueError("float COLOR data needs color_mode='sdr' (0 to 1) or 'hdr'")
        elif color_mode == "sdr" and self.ranges.largest > 1:
            raise ValueError(f"color_mode='sdr' ends at 1, got {self.ranges.largest}; use 'hdr'")

    def _check_bounds(self) -> None:
        if self.options.bounds is None:
            return
        low, high = self.options.bounds
        if self.data.dtype.kind == "f":  # float32(0.1) is above 0.1, and still inside (0, 0.1)
            with np.errstate(over="ignore"):
                rounded = np.array([low, high], np.float64).astype(self.data.dtype).tolist()
            low, high = min(low, rounded[0]), max(high, rounded[1])
        if self.ranges.smallest < low or self.ranges.largest > high:
            raise ValueError(
                f"data from {self.ranges.smallest} to {self.ranges.largest} lies outside the "
                f"bounds {self.options.bounds}"
            )


def _one_row(value: Any, rows: int | None, options: Options) -> Array:
    """Return a number, or a colour's channels, as an array of one row."""
    kind = options.semantic_type
    if kind is SemanticType.COORDINATE:
        raise ValueError("COORDINATE data must be a NumPy array of at least one axis")
    if rows is None:
        raise ValueError("data must be a NumPy array, or a number or colour with n_elements")
    row = numeric_array("data", value)[np.newaxis]
    if row.ndim > 1 and (kind is not SemanticType.COLOR or row.shape[1:] not in ((3,), (4,))):
        raise ValueError(f"a list or tuple must be a COLOR of 3 or 4 channels, got {value!r}")
    whole = row.dtype.kind in "iu" and kind is not SemanticType.COLOR
    return row if whole else row.astype(np.float64)
