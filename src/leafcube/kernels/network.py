"""A small dense network. Unlike a matrix library's, its answers are the same in any batch."""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import kernel

U = np.uint64
Singles = NDArray[np.float32]
Counts = NDArray[np.int64]

LANES = 80
"""Cases are worked on side by side, so many at a time."""
LARGEST = 60.0
"""Inputs are clipped to this, and then the network takes about their square roots."""
_ONE, _TWO, _THREE = U(LANES), U(2 * LANES), U(3 * LANES)


@kernel
def add_block(work: Singles, source: np.uint64, target: np.uint64, w: Singles) -> None:
    """Add four rows of ``work``, times 4 x 4 weights, to four others.

    It is public so that it is vectorised alone. Within its caller's loops LLVM cannot tell that the
    rows are apart, and it takes four times as long.
    """
    a0, a1, a2, a3, b0, b1, b2, b3 = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
    c0, c1, c2, c3, d0, d1, d2, d3 = w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15]
    for lane in range(_ONE):
        i, o = source + lane, target + lane
        a, b, c, d = work[i], work[i + _ONE], work[i + _TWO], work[i + _THREE]
        work[o] += (a * a0 + b * b0) + (c * c0 + d * d0)
        work[o + _ONE] += (a * a1 + b * b1) + (c * c1 + d * d1)
        work[o + _TWO] += (a * a2 + b * b2) + (c * c2 + d * d2)
        work[o + _THREE] += (a * a3 + b * b3) + (c * c3 + d * d3)


@kernel
def forward(inputs: Singles, weights: Singles, units: Counts, work: Singles, out: Singles) -> None:
    """Fill ``out[unit, case]`` from ``inputs[case]``. Hidden units are cut off at 0.

    Each of ``units`` is a multiple of 4. For each layer, ``weights`` has the biases, and then the
    (inputs, outputs) matrix in blocks of 4 x 4. ``work`` has `LANES` zeros for every unit.
    """
    for first in range(0, len(inputs), LANES):
        cases, source, at = min(len(inputs) - first, LANES), 0, 0
        for lane in range(cases):
            for i in range(units[0]):
                work[U(i * LANES + lane)] = inputs[U(first + lane), U(i)]
        for k in range(U(units[0] * LANES)):
            value = work[k] if work[k] == work[k] else np.float32(0)
            value = min(max(value, np.float32(-LARGEST)), np.float32(LARGEST))
            work[k] = value / np.sqrt(np.abs(value) + np.float32(0.01))
        for layer in range(1, units.size):
            target = source + units[layer - 1] * LANES
            stop = target + units[layer] * LANES
            for row in range(target, stop, LANES):
                bias, at = weights[at], at + 1
                for k in range(U(row), U(row + LANES)):
                    work[k] = bias
            for before in range(source, target, 4 * LANES):
                for row in range(target, stop, 4 * LANES):
                    add_block(work, U(before), U(row), weights[at:])
                    at += 16
            for k in range(U(target), U(stop if layer < units.size - 1 else target)):
                work[k] = max(work[k], np.float32(0))
            source = target
        for unit in range(len(out)):
            for lane in range(cases):
                out[unit, U(first + lane)] = work[U(source + unit * LANES + lane)]
