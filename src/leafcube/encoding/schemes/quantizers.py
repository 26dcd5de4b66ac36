"""The quantized encodings: evenly spaced codes on a linear or logarithmic scale.

All arithmetic is float64, in the order that the format fixes, so codes and values are luxar's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array, floats, lanes
from leafcube.encoding.schemes.lut import as_bits
from leafcube.encoding.schemes.scheme import Inverse, Scheme, cast_error, restore
from leafcube.encoding.statistics import Doubles, Ranges, channels
from leafcube.kernels import quantize as kernels
from leafcube.kernels.lut import take_by_column

_LARGEST_TABLE = 1 << 19  # entries; beyond a core's cache, computing beats looking up
_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)


def _store(values: Doubles, out: Array) -> None:
    """Cast decoded values to the type of ``out``."""
    if out.dtype.kind == "f":
        # A float32 anchor can put the type's largest value just past its range.
        largest = float(np.finfo(out.dtype).max)
        if max(-values.min(), values.max()) > largest:
            np.clip(values, -largest, largest, out=values, where=abs(values) <= largest * 1.0001)
    else:
        limits = np.iinfo(out.dtype) if out.dtype.kind != "b" else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        below_overflow = float(high) if float(high) == high else np.nextafter(float(high), 0)
        np.rint(np.clip(values, float(low), below_overflow, out=values), out=values)
    np.copyto(out, values, casting="unsafe")


@dataclass(frozen=True)
class Quantizer(Scheme):
    """Codes spread evenly from ``low`` to ``high``, the anchors: one pair, or a pair per column.

    Subclasses name the anchors' keys, and may put a logarithm in front of the scale.
    """

    low: Doubles
    high: Doubles
    bits: int
    dtype: np.dtype[Any]
    truncate: bool = False
    zero_level: bool = False
    """Whether code 0 is kept for exact zeros."""

    stem: ClassVar[str]
    """The encoding's name, short of its 8 or 16."""
    anchor_keys: ClassVar[tuple[str, str]] = ("col_lo", "col_hi")
    per_channel: ClassVar[bool] = True
    linear: ClassVar[bool] = False
    least_span: ClassVar[float] = 1e-30

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        low, high = (
            attributes.numbers(key, channels(attributes.array))
            if cls.per_channel
            else attributes.number(key)
            for key in cls.anchor_keys
        )
        scheme = cls(low, high, attributes.integer("bits", 1, 16), attributes.original_dtype())
        if not scheme.is_sound:
            raise attributes.wrong(cls.anchor_keys[1], f"a finite way above {cls.anchor_keys[0]}")
        return scheme

    def attributes(self) -> dict[str, Any]:
        anchors = [
            anchor.tolist() if self.per_channel else anchor.item()
            for anchor in (self.low, self.high)
        ]
        return {
            "name": f"{self.stem}{self.bits}",
            **dict(zip(self.anchor_keys, anchors, strict=True)),
            "bits": self.bits,
            **({"zero_level": True} if self.zero_level and self.per_channel else {}),
            "original_dtype": str(self.dtype),
        }

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.bits <= 8 else np.uint16)

    @property
    def columns(self) -> int:
        return self.low.size

    @property
    def code_count(self) -> int:
        return 1 << self.bits

    @property
    def steps(self) -> float:
        return float(max(1, self.code_count - 1 - self.zero_level))

    @cached_property
    def span(self) -> Doubles:
        with np.errstate(over="ignore"):
            return np.maximum(self.high - self.low, self.least_span)

    @property
    def is_sound(self) -> bool:
        """Whether the anchors make a scale."""
        return bool(((self.low <= self.high) & (self.span > 0) & (self.span < np.inf)).all())

    @cached_property
    def _lanes(self) -> tuple[Doubles, Doubles, Doubles]:
        return lanes(self.low), lanes(self.high), lanes(self.span)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether a code's place on the scale is its value, and the kernel can store it."""
        if not self.linear or self.dtype.name not in ("float32", "float64"):
            return False
        return bool(max(-self.low.min(), self.high.max()) <= np.finfo(self.dtype).max)

    def _to_scale(self, values: Array) -> Array:
        return values

    def _from_scale(self, places: Doubles) -> Doubles:
        return places

    def _scale_error(self, magnitude: Array, slip: Doubles) -> Array:
        """Return how far a value can move when its place on the scale moves by ``slip``."""
        return slip

    def forward(self, piece: Array, codes: Array) -> None:
        places = floats(self._to_scale(floats(piece)))
        kernels.quantize(places, *self._lanes, self.steps, self.truncate, codes)

    def inverse(self, codes: Array, out: Array) -> None:
        low, _, span = self._lanes
        places = out if self._is_plain else np.empty(codes.size)
        kernels.dequantize(codes, float(self.zero_level), low, span, self.steps, places)
        if self._is_plain:
            return
        with np.errstate(over="ignore", under="ignore"):
            values = self._from_scale(places)
            if self.zero_level:
                np.putmask(values, codes == 0, 0.0)
            _store(values, out)

    @property
    def slip(self) -> Doubles:
        """The most that a value's place on the scale can move."""
        return self.span / (self.steps if self.truncate else 2 * self.steps)

    def error_bound(self, magnitude: Array) -> Array:
        arithmetic = 8 * cast_error(np.maximum(abs(self.low), abs(self.high)), _FLOAT64)
        with np.errstate(over="ignore"):
            moved = self._scale_error(magnitude, self.slip + arithmetic)
            return np.asarray(moved + cast_error(magnitude + moved, self.dtype))

    def take_columns(self, columns: Array) -> Self:
        if self.columns == 1:
            return self
        return replace(self, low=self.low[columns], high=self.high[columns])

    def inverse_for(self, count: int) -> Inverse:
        """Decode every code once and look the values up, if that is less work."""
        entries = self.code_count * self.columns
        if self._is_plain or entries > min(count // 4, _LARGEST_TABLE):
            return self.inverse
        every_code = np.arange(self.code_count, dtype=self.stored_dtype).repeat(self.columns)
        table = as_bits(restore(self, every_code).astype(self.dtype.newbyteorder("="), copy=False))
        columns = lanes(np.arange(self.columns, dtype=np.uint32))
        return lambda codes, out: take_by_column(codes, table, self.columns, columns, as_bits(out))


class LinearPerChannel(Quantizer):
    """A linear scale from each column's minimum to its maximum."""

    stem = "linear_perchannel_u"
    linear = True

    @classmethod
    def fit(cls, ranges: Ranges, bits: int, dtype: np.dtype[Any]) -> Self:
        return cls(ranges.low, ranges.high, bits, dtype)


@dataclass(frozen=True)
class BoundedScalar(Quantizer):
    """One linear scale for the whole array."""

    bounds: tuple[float, float] | None = None
    """The anchors as they are to be written: a caller's integers stay integers."""

    stem = "bounded_scalar_uint"
    anchor_keys = ("min", "max")
    linear = True
    per_channel = False
    least_span = 0.0

    @classmethod
    def between(
        cls, bounds: tuple[float, float], bits: int, dtype: np.dtype[Any], truncate: bool = False
    ) -> Self:
        low, high = np.array(bounds, np.float64).reshape(2, 1)
        return cls(low, high, bits, dtype, truncate, bounds=bounds)

    @classmethod
    def fit(cls, ranges: Ranges, bits: int, dtype: np.dtype[Any]) -> Self:
        return cls.between((float(ranges.smallest), float(ranges.largest)), bits, dtype)

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | dict(zip(self.anchor_keys, self.bounds or (), strict=False))


class Rgb(BoundedScalar):
    """The linear scale from 0 to 1."""

    stem = "rgb_uint"

    @classmethod
    def fit(cls, ranges: Ranges, bits: int, dtype: np.dtype[Any]) -> Self:
        return cls.between((0, 1), bits, dtype)

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        stored = attributes.array.dtype
        if stored.kind != "u" or stored.itemsize > 2:
            raise attributes.damaged(f"{attributes.name} needs uint8 or uint16, not {stored}")
        return cls.between((0, 1), 8 * stored.itemsize, attributes.original_dtype())

    def attributes(self) -> dict[str, Any]:
        return {"name": f"{self.stem}{self.bits}", "original_dtype": str(self.dtype)}


class LogScalar(Quantizer):
    """One ``log1p`` scale from zero to the array's maximum."""

    stem = "log_scalar_uint"
    anchor_keys = ("min_log", "max_log")
    per_channel = False
    least_span = 0.0

    @classmethod
    def fit(cls, ranges: Ranges, bits: int, dtype: np.dtype[Any]) -> Self:
        return cls(np.zeros(1), np.log1p([float(max(0, ranges.largest))]), bits, dtype)

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        high, bits = attributes.number("max_log"), attributes.integer("bits", 1, 16)
        if high <= 0:
            raise attributes.wrong("max_log", "above 0")
        return cls(np.zeros(1), high, bits, attributes.original_dtype())

    def attributes(self) -> dict[str, Any]:
        return {key: value for key, value in super().attributes().items() if key != "min_log"}

    def _to_scale(self, values: Array) -> Array:
        return np.asarray(np.log1p(values, dtype=np.float64))

    def _from_scale(self, places: Doubles) -> Doubles:
        return np.expm1(places, out=places)

    def _scale_error(self, magnitude: Array, slip: Doubles) -> Array:
        return np.asarray((1 + magnitude) * (slip if self.truncate else np.expm1(slip)))


class LogPerChannel(Quantizer):
    """Exact zeros, and a ``log1p`` scale over each column's positive values."""

    stem = "log_perchannel_u"
    signed: ClassVar[bool] = False
    logarithm: ClassVar[np.ufunc] = np.log1p

    @classmethod
    def fit(cls, ranges: Ranges, bits: int, dtype: np.dtype[Any]) -> Self:
        least, most = ranges.above_zero, ranges.high
        if cls.signed:
            least = np.where(ranges.low < 0, ranges.low, least)
            most = np.where(most > 0, most, ranges.below_zero)
        if not cls.per_channel:
            least, most = least.min(keepdims=True), most.max(keepdims=True)
        live = least < np.inf
        ends = np.where(live, [least, most], 1.0)
        anchors = np.where(live, np.sign(ends) * cls.logarithm(abs(ends)), 0).astype(np.float32)
        low, high = anchors.astype(np.float64)
        scheme = cls(low, high, bits, dtype, zero_level=True)
        if dtype.kind != "f":
            return scheme
        # Rounding an anchor outward can carry the type's largest value to infinity.
        with np.errstate(over="ignore", under="ignore"):
            overflows = np.isinf(scheme._from_scale(anchors.astype(np.float64)).astype(dtype))
        low, high = np.where(overflows, np.nextafter(anchors, 0), anchors).astype(np.float64)
        return replace(scheme, low=low, high=high)

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        # An older form has no code for zero.
        zero_level = attributes.document.get("zero_level", False)
        if zero_level not in (True, False, None):
            raise attributes.wrong("zero_level", "true or false")
        return replace(super().parse(attributes), zero_level=bool(zero_level))

    def forward(self, piece: Array, codes: Array) -> None:
        values, logs = floats(piece), np.empty(piece.size)
        kernels.magnitudes(values, logs)
        self.logarithm(logs, out=logs)
        kernels.quantize_logarithms(values, logs, self.signed, *self._lanes, self.steps, codes)

    def _from_scale(self, places: Doubles) -> Doubles:
        return np.expm1(places, out=places)

    @property
    def slip(self) -> Doubles:
        anchor_step = 2 * cast_error(np.maximum(abs(self.low), abs(self.high)), _FLOAT32)
        return np.asarray(np.maximum(super().slip, anchor_step))

    def _scale_error(self, magnitude: Array, slip: Doubles) -> Array:
        return np.asarray((1 + magnitude) * np.expm1(slip))


class SignedLogPerChannel(LogPerChannel):
    """Exact zeros, and a ``sign(x) log1p(abs(x))`` scale over each column's other values."""

    stem = "signed_log_perchannel_u"
    signed = True

    def _from_scale(self, places: Doubles) -> Doubles:
        np.copysign(np.expm1(abs(places)), places, out=places)
        return places


class GeologPerChannel(LogPerChannel):
    """Exact zeros, and a ``log`` scale over each column's positive values: even relative error."""

    stem = "geolog_perchannel_u"
    logarithm = np.log

    @classmethod
    def parse(cls, attributes: Attributes) -> Self:
        return replace(super().parse(attributes), zero_level=True)

    def _from_scale(self, places: Doubles) -> Doubles:
        return np.exp(places, out=places)

    def _scale_error(self, magnitude: Array, slip: Doubles) -> Array:
        return np.asarray(magnitude * np.expm1(slip))


class GeologScalar(GeologPerChannel):
    """The same with one scale for the whole array."""

    stem = "geolog_scalar_uint"
    anchor_keys = ("min_log", "max_log")
    per_channel = False


QUANTIZERS = (
    BoundedScalar,
    Rgb,
    GeologScalar,
    LogScalar,
    LinearPerChannel,
    GeologPerChannel,
    LogPerChannel,
    SignedLogPerChannel,
)
"""Every quantizer, those with the least to store in their attributes first."""
