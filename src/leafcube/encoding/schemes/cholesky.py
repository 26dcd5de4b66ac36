"""Cholesky factors stored as two arrays, with as few bits as keep their covariances."""

from dataclasses import replace
from typing import Any

import numpy as np

from leafcube import pool
from leafcube.encoding.blocks import BLOCK_SIZE, Array
from leafcube.encoding.choosing import CHOLESKY_HALVES, choose, plan_with
from leafcube.encoding.kinds import EncodingMode
from leafcube.encoding.request import EncodingRequest
from leafcube.encoding.schemes.quantizers import Quantizer
from leafcube.encoding.schemes.scheme import EncodingPlan
from leafcube.kernels import as_input
from leafcube.kernels.statistics import covariance_errors

_SAMPLE = 1 << 18


def _quantizer(half: EncodingRequest, bits: int, dtype: np.dtype[Any]) -> Quantizer:
    return CHOLESKY_HALVES[half.options.semantic_type].fit(half.ranges, bits, dtype)


def _certified_error(halves: list[EncodingRequest], bits: int) -> float:
    """Return the 95th percentile of the covariances' relative errors, over a sample of rows."""
    count, ndim = halves[0].data.shape
    rows = np.linspace(0, count - 1, _SAMPLE).astype(np.intp) if count > _SAMPLE else range(count)
    schemes = [_quantizer(half, bits, np.dtype(np.float64)) for half in halves]
    inverses = [scheme.inverse_for(len(rows) * scheme.columns) for scheme in schemes]
    errors = np.empty(len(rows))
    step = max(1, BLOCK_SIZE // ndim**2)

    def measure(start: int) -> None:
        chosen = rows[start : start + step]
        before: list[Array] = [np.empty((len(chosen), 0))] * 2
        after = before.copy()
        for at, (half, scheme, inverse) in enumerate(zip(halves, schemes, inverses, strict=True)):
            contiguous = half.data.flags.c_contiguous  # otherwise take() copies the whole array
            sample = half.data.take(chosen, axis=0) if contiguous else half.data[chosen]
            before[at] = np.ascontiguousarray(sample, np.float64)
            after[at] = np.empty_like(before[at])
            codes = np.empty(sample.size, scheme.stored_dtype)
            scheme.forward(sample, codes)
            inverse(as_input(codes, codes.dtype), after[at].reshape(-1))
        covariance_errors(before[0], before[1], after[0], after[1], errors[start : start + step])

    pool.each(measure, range(0, len(rows), step))
    with np.errstate(invalid="ignore"):
        return float(f"{np.percentile(errors, 95, overwrite_input=True):.4g}")


def plan_split(halves: list[EncodingRequest], threshold: float) -> list[EncodingPlan]:
    """Return the plans for the diagonal and, beyond one dimension, the off-diagonal."""
    diag = halves[0]
    automatic = diag.options.mode is EncodingMode.AUTO
    if not automatic or diag.data.size == 0 or all(half.is_uniform for half in halves):
        return [choose(half) for half in halves]
    warning = None
    for bits in (8, 16):
        value = _certified_error(halves, bits)
        if value <= threshold:
            tier = f"u{bits}"
            plans = [_quantized(half, bits) for half in halves]
            break
        warning = f"{bits}-bit Cholesky factors move covariances by {value:g}, above {threshold:g}"
    else:
        tier, value, precision = "float32", 0.0, EncodingMode.PRECISION
        plans = [
            choose(replace(half, options=replace(half.options, mode=precision))) for half in halves
        ]
    certificate = {"metric": "cov_relf_p95", "value": value, "threshold": threshold, "tier": tier}
    if len(diag.data) > _SAMPLE:
        certificate["sample"] = _SAMPLE
    plans = [
        plan
        if plan.stands_in or "lut" in plan.encoding
        else replace(plan, encoding={**plan.encoding, "certificate": certificate})
        for plan in plans
    ]
    return [replace(plans[0], warning=warning and f"{warning}; storing {tier}"), *plans[1:]]


def _quantized(half: EncodingRequest, bits: int) -> EncodingPlan:
    """Return the half's usual plan, with ``bits`` if that is to quantize it."""
    plan = choose(half)
    if isinstance(plan.scheme, Quantizer):
        return plan_with(half, _quantizer(half, bits, half.data.dtype))
    return plan
