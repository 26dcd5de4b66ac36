"""The ground in each cell's waveform, with its error, and the smoothed signal."""

import functools
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground.constants import WAVEFORMS, as_record
from leafcube.analysis.ground.photons import signal_digests
from leafcube.analysis.ground.sites import Found
from leafcube.kernels import as_input
from leafcube.kernels import waveform_network as network
from leafcube.kernels import waveforms as kernels
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests, Floats

NETWORK = resources.files("leafcube.analysis.ground") / "waveforms.npy"
"""Each unit's weights and then its bias, layer by layer. `benchmarks.train_waveforms` makes it."""
_BLOCK = 128
"""Shots are worked on so many at a time, which bounds the memory and keeps it in the cache."""

Shots = NDArray[Any]
"""An array of `kernels.SHOT`."""


@functools.cache
def _weights() -> NDArray[np.float32]:
    with NETWORK.open("rb") as file:
        return as_input(np.load(file), np.float32)


def smoothed(
    offsets: NDArray[np.int64], means: kernels.Reals, weights: kernels.Reals, *, clipped: bool
) -> tuple[Shots, Floats]:
    """Return what is known of each of a few digests, and their smoothed bins end to end."""
    shots = np.zeros(offsets.size - 1, kernels.SHOT)
    work, bins = np.empty(kernels.BINS), np.empty(shots.size * kernels.BINS)
    kernels.smooth_digests(
        offsets, means, weights, clipped, as_record(WAVEFORMS), work, shots, bins
    )
    return shots, bins[: shots["stop"][-1]]


def described(shots: Shots, bins: Floats) -> NDArray[np.float32]:
    """Set the shots' candidates. Return their arrays of (feature, candidate), end to end."""
    most = bins.size // 2 + shots.size * network.BEYOND
    features = np.empty(most * network.LAYERS[0], np.float32)
    network.describe(shots, bins, np.empty((network.ROWS, network.WIDTH), np.float32), features)
    return features


def _choose_grounds(shots: Shots, bins: Floats) -> None:
    features = described(shots, bins)
    scores = np.empty(shots["candidates"].sum() * network.LAYERS[-1], np.float32)
    rows = np.zeros((network.ROWS, network.WIDTH), np.float32)
    network.score(shots, features, _weights(), rows, scores)
    network.choose(shots, scores, kernels.STEP, as_record(WAVEFORMS), np.empty(network.WIDTH))


def analysed(batch: Batch, given: Floats | None = None) -> tuple[Found, Digests]:
    """Return the ground and the signal.

    With a ``given`` ground the signal reaches down to that, and none is sought: all are NaN.
    """
    digests, count, step = batch.digests, len(batch), kernels.STEP
    spans = (
        digests.means[digests.offsets[1:] - 1].astype(float) - digests.means[digests.offsets[:-1]]
    )
    sizes = np.minimum(spans / step + 2 * kernels.TAPS + 4, kernels.BINS).astype(np.int64)
    room = np.minimum(sizes, digests.sizes * (2 * kernels.TAPS + 2)).sum()
    room += 2 * kernels.TAPS * count  # for a ground pulse that the clip hid
    offsets, signal = np.zeros(count + 1, np.int64), np.empty((3, room))
    every, clipped = np.empty(count, kernels.SHOT), batch.weights == "flux"
    for start in range(0, count, _BLOCK):
        block, edges = slice(start, start + _BLOCK), slice(start, start + _BLOCK + 1)
        shots, bins = smoothed(
            digests.offsets[edges], digests.means, digests.weights, clipped=clipped
        )
        if given is None:
            _choose_grounds(shots, bins)
        else:
            shots["ground"] = np.fmin(shots["lowest"], (given[block] - shots["origin"]) / step)
        kernels.cut_signals(
            shots, bins, given is None, as_record(WAVEFORMS), offsets[edges], signal
        )
        every[block] = shots

    ground, error = every["origin"] + every["ground"] * step, every["error"] * step
    is_lost = every["is_noise"] | every["is_sampled"] & (error > WAVEFORMS.largest_error)
    is_lost |= given is not None
    ground[is_lost] = error[is_lost] = np.nan
    return Found(ground, error, np.zeros(count)), signal_digests(digests.cells, offsets, signal)
