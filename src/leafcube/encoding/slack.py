"""How far a round trip can move values, worked out without writing anything."""

import math

import numpy as np

from leafcube.encoding.blocks import Array
from leafcube.encoding.choosing import by_type, lut_for
from leafcube.encoding.kinds import EncodingMode
from leafcube.encoding.request import EncodingRequest
from leafcube.encoding.schemes import broadcast
from leafcube.encoding.schemes.coordinates import fit_coordinates
from leafcube.encoding.schemes.quantizers import GeologScalar, Quantizer
from leafcube.encoding.schemes.scheme import Coder, cast_error
from leafcube.encoding.statistics import Doubles

_EPSILON = 2.0**-23


def coordinate_slack(request: EncodingRequest) -> Doubles | None:
    """Return the most that each column can move, or None if none can."""
    data, ranges = request.data, request.ranges
    if lut_for(request) is not None:
        return None
    scheme = by_type(request)
    if scheme.is_exact(data.dtype):
        return None
    slack = np.array(scheme.error_bound(ranges.magnitudes))
    # Where at most a cast is lost, measure it: often it is nothing.
    quantized = isinstance(scheme, Quantizer)
    measured = fit_coordinates(data, ranges)[1] if quantized else np.ones(slack.size, bool)
    for column in np.flatnonzero(measured):
        coder = Coder(scheme.take_columns(np.array([column])), data[..., column])
        slack[column] = coder.errors().absolute
    return slack if slack.any() else None


def _rise_to_float32(values: Array, largest: float) -> float:
    """Return the most that a viewer's cast to float32 raises one of ``values``."""
    wide = np.asarray(values, np.float64)
    with np.errstate(over="ignore"):
        rise = float((wide.astype(np.float32) - wide).max())
    return max(0.0, rise) if rise < np.inf else largest * _EPSILON


def positive_scalar_slack(request: EncodingRequest) -> float:
    """Return the most that any value can grow."""
    data, largest = request.data, float(request.ranges.largest)
    if request.is_uniform:
        first = float(data.flat[0])
        rise = max(first - float(request.ranges.smallest), broadcast.growth(data))
        return rise + _rise_to_float32(np.array(first), largest)
    if request.options.mode is EncodingMode.PRECISION:
        return 0.0 if np.can_cast(data.dtype, np.float32) else max(largest * _EPSILON, 2.0**-149)
    if (lut := lut_for(request)) is not None:
        return _rise_to_float32(lut.table, largest)
    scheme = by_type(request)
    if not isinstance(scheme, Quantizer):
        return _rise_to_float32(np.array(largest), largest)
    limits = np.finfo(np.float16 if data.dtype.name == "float16" else np.float32)
    cast = max(largest * float(limits.eps), float(limits.smallest_subnormal))
    extent = float(scheme.high[0] - scheme.low[0])
    if isinstance(scheme, GeologScalar):
        step = largest * min(math.expm1(extent / (2 * scheme.steps)), 1.0)
        ends = np.array([request.ranges.above_zero[0], largest])
        decoded_ends = np.exp([scheme.low[0], scheme.high[0]])
        with np.errstate(over="ignore"):
            rises = decoded_ends.astype(np.float32) - ends
        anchors = max(0.0, float((rises if rises.max() < np.inf else decoded_ends - ends).max()))
    else:
        step, anchors = float(scheme.slip[0]), 1.5 * extent * _EPSILON
    slack = step + cast + anchors
    if data.dtype.kind == "f":
        return slack
    # Rounding back to integers can carry a rise to the next whole number.
    arithmetic = 64 * float(cast_error(np.array(largest), np.dtype(np.float64)))
    return max(slack, float(math.floor(step + anchors + arithmetic + 0.5)))
