"""Which encoding an array gets: luxar's rules, or the smallest that meets an error bound."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from leafcube.encoding.kinds import EncodingMode, SemanticType
from leafcube.encoding.request import CUSTOM_QUANTIZERS, EncodingRequest
from leafcube.encoding.schemes import broadcast
from leafcube.encoding.schemes.coordinates import COARSE_EXTENT, WIDEST_EXTENT, fit_coordinates
from leafcube.encoding.schemes.direct import CASTS, Direct, holds
from leafcube.encoding.schemes.lut import Lut, most_entries, worthwhile_lut
from leafcube.encoding.schemes.quantizers import (
    QUANTIZERS,
    BoundedScalar,
    GeologPerChannel,
    GeologScalar,
    LogPerChannel,
    LogScalar,
    Quantizer,
    Rgb,
    SignedLogPerChannel,
)
from leafcube.encoding.schemes.scheme import NO_ERROR, Coder, EncodingPlan, Errors, Scheme
from leafcube.encoding.statistics import channels

CHOLESKY_HALVES = {
    SemanticType.CHOLESKY_DIAG: LogPerChannel,
    SemanticType.CHOLESKY_OFFDIAG: SignedLogPerChannel,
}


def choose(request: EncodingRequest) -> EncodingPlan:
    """Return how to store the request's data, references aside."""
    data, options = request.data, request.options
    if data.size == 0:
        return plan_with(request, Direct.unchanged(data.dtype))
    if (repeated := _broadcast(request)) is not None:
        return repeated
    if (lut := lut_for(request)) is not None:
        return plan_with(request, lut)
    if options.custom_encoder is not None:
        return plan_with(request, _custom(request, options.custom_encoder))
    if options.limit is not None and options.semantic_type is not SemanticType.INDEX:
        return plan_with(request, _smallest_within(request, options.limit))
    return replace(plan_with(request, by_type(request)), warning=_extent_warning(request))


def plan_with(request: EncodingRequest, scheme: Scheme) -> EncodingPlan:
    """Return the plan that stores the request's data through ``scheme``."""
    options = request.options
    is_color = options.semantic_type is SemanticType.COLOR and request.data.dtype.kind == "u"
    smooth = isinstance(scheme, Quantizer) or (is_color and isinstance(scheme, Direct))
    may_filter = smooth and options.mode is not EncodingMode.CUSTOM
    return EncodingPlan(request.data, scheme, scheme.attributes(), may_filter=may_filter)


def lut_for(request: EncodingRequest) -> Lut | None:
    """Return the request's look-up table, if it is allowed one and one pays."""
    options = request.options
    if not options.allow_lut or options.mode is EncodingMode.PRECISION:
        return None
    return worthwhile_lut(request.data, options.semantic_type, request.settings.lut_json_max_bytes)


def _broadcast(request: EncodingRequest) -> EncodingPlan | None:
    data, options, settings = request.data, request.options, request.settings
    if options.semantic_type is SemanticType.COORDINATE or not request.is_uniform:
        return None
    dtype = _number_dtype(request) if request.from_number else data.dtype
    if len(data) == request.rows and data.nbytes > broadcast.MAX_BYTES:
        return None
    broadcast.check_size(data, request.rows, dtype)
    typed = options.semantic_type is SemanticType.COLOR
    exact = settings.broadcast_rtol == settings.broadcast_atol == 0
    plan = broadcast.plan(data, request.rows, dtype, typed=typed, exact=exact)
    return plan if options.limit is None or plan.errors.within(options.limit) else None


def _number_dtype(request: EncodingRequest) -> np.dtype[Any]:
    """Return the type in which a lone number or colour is stored: float32, where that will do."""
    options = request.options
    if options.semantic_type is SemanticType.INDEX:
        return by_type(request).dtype
    if options.limit is not None:
        fits = holds(np.float32, request.ranges)
        good = fits and _meets(request, request.cast(np.float32), options.limit)
        return np.dtype(np.float32) if good else request.data.dtype
    precise = options.mode is EncodingMode.PRECISION
    return (_precise(request) if precise else request.cast(np.float32)).dtype


def _custom(request: EncodingRequest, name: str) -> Scheme:
    if name in CASTS:
        return request.cast(name)
    kind, bits = CUSTOM_QUANTIZERS[name]
    ranges, dtype, bounds = request.ranges, request.data.dtype, request.options.bounds
    if kind is LogScalar and (ranges.smallest < 0 or ranges.largest <= 0):
        found = f"{ranges.smallest} to {ranges.largest}"
        raise ValueError(f"{name} needs values from 0 up, not all 0, got {found}")
    if kind is BoundedScalar and bounds is not None:
        return BoundedScalar.between(bounds, bits, dtype, truncate=True)
    return replace(kind.fit(ranges, bits, dtype), truncate=True)


def by_type(request: EncodingRequest) -> Scheme:
    """Return the scheme that the table of types and modes gives."""
    data, ranges, options = request.data, request.ranges, request.options
    kind, small = options.semantic_type, options.mode is EncodingMode.MEMORY
    if kind is SemanticType.INDEX:
        return request.cast(np.min_scalar_type(int(ranges.largest)))
    if kind is SemanticType.COLOR and data.dtype.kind == "u":
        return request.cast(data.dtype.name)
    if options.mode is EncodingMode.PRECISION:
        return _precise(request)
    if kind is SemanticType.COORDINATE and ranges.extents.max() < WIDEST_EXTENT:
        return fit_coordinates(data, ranges)[0]
    if options.color_mode == "sdr":
        return Rgb.fit(ranges, 8, data.dtype)
    if options.color_mode == "hdr" and data.ndim == 2:
        return GeologPerChannel.fit(ranges, 8 if small else 16, data.dtype)
    if kind is SemanticType.BOUNDED_SCALAR:
        half = request.settings.float16_allowed and ranges.magnitude <= 65504
        return _linear(request, options.bounds) or request.cast("float16" if half else "float32")
    if kind is SemanticType.POSITIVE_SCALAR:
        forced = options.positive_scalar_bits == 8 and not small
        linear = options.positive_scalar_encoding == "linear" and not forced
        geolog = GeologScalar.fit(ranges, 8 if small or forced else 16, data.dtype)
        return (_linear(request, None) if linear else None) or geolog
    if kind in CHOLESKY_HALVES:
        return CHOLESKY_HALVES[kind].fit(ranges, 8, data.dtype)
    half = kind is SemanticType.CHOLESKY and small and request.settings.float16_allowed
    return request.cast("float16" if half else "float32")


def _precise(request: EncodingRequest) -> Direct:
    """Return float32, unless the data are integers that it would change."""
    single, dtype = request.cast(np.float32), request.data.dtype
    if dtype.kind == "f" or request.ranges.magnitude <= 2**24 or _meets(request, single, NO_ERROR):
        return single
    return Direct.unchanged(dtype)


def _linear(request: EncodingRequest, bounds: tuple[float, float] | None) -> Scheme | None:
    """Return a linear scale as wide as the dynamic range asks, or None if 16 bits are too few."""
    ranges, dtype = request.ranges, request.data.dtype
    if ranges.dynamic_range > 65536:
        return None
    bits = 8 if ranges.dynamic_range <= 256 else 16
    if bounds is None:
        scheme = BoundedScalar.fit(ranges, bits, dtype)
    else:
        scheme = BoundedScalar.between(bounds, bits, dtype)
    return scheme if scheme.is_sound else Direct.unchanged(dtype)


def _extent_warning(request: EncodingRequest) -> str | None:
    options, extent = request.options, request.ranges.extents.max()
    quantizing = options.mode is not EncodingMode.PRECISION
    if options.semantic_type is not SemanticType.COORDINATE or not quantizing:
        return None
    if extent >= WIDEST_EXTENT:
        return f"COORDINATE extent {extent:g} is too wide for 16 bits; storing float32"
    if extent > COARSE_EXTENT:
        return (
            f"COORDINATE extent {extent:g} leaves 16 bits a step of {extent / 65535:.3g}; "
            "set max_abs_error to bound the error"
        )
    return None


def _meets(request: EncodingRequest, scheme: Scheme, limit: Errors) -> bool:
    return Coder(scheme, request.data).errors(limit).within(limit)


def _smallest_within(request: EncodingRequest, limit: Errors) -> Scheme:
    """Return the narrowest scheme whose round trip of every value stays within ``limit``."""
    dtype = request.data.dtype
    for scheme in _narrower_schemes(request):
        if _meets(request, scheme, limit):
            return scheme
    return request.cast(dtype.name) if dtype.name in CASTS else Direct.unchanged(dtype)


def _narrower_schemes(request: EncodingRequest) -> Iterator[Scheme]:
    """Yield the schemes that store fewer bytes than the data, the smallest first."""
    data, ranges, settings = request.data, request.ranges, request.settings
    if request.options.mode is not EncodingMode.PRECISION:
        if data.itemsize > 1:
            yield from _quantizers(request, 8)
        if data.itemsize > 2:
            yield from _quantizers(request, 16)
            if settings.float16_allowed and holds(np.float16, ranges):
                yield request.cast(np.float16)
            budget = min(settings.lut_json_max_bytes, 2 * data.size)  # to beat four bytes a value
            lut = request.options.allow_lut and Lut.of(data, most_entries(budget, data.dtype))
            if lut and lut.json_cost <= budget:
                yield lut
    if data.itemsize > 4:
        for name in ("float32",) if data.dtype.kind == "f" else ("uint32", "float32"):
            if holds(name, ranges):
                yield request.cast(name)


def _quantizers(request: EncodingRequest, bits: int) -> Iterator[Quantizer]:
    data, ranges = request.data, request.ranges
    has_channels = ranges.low.size == channels(data)
    for kind in QUANTIZERS:
        if (kind.per_channel and not has_channels) or (kind is LogScalar and ranges.smallest < 0):
            continue
        if (scheme := kind.fit(ranges, bits, data.dtype)).is_sound:
            yield scheme
    # Steps that fall on the data's own grid lose nothing, however tight the bound.
    low = float(ranges.smallest)
    if (counts := BoundedScalar.between((low, low + 2**bits - 1), bits, data.dtype)).is_sound:
        yield counts
    if bits == 16 and request.options.semantic_type is SemanticType.COORDINATE:
        snapped = fit_coordinates(data, ranges)[0] if ranges.extents.max() < np.inf else None
        if snapped is not None and snapped.is_sound:
            yield replace(snapped, dtype=data.dtype)
