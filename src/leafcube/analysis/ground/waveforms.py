"""The ground in each cell's waveform, with its error, and the smoothed signal."""

import functools
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground.constants import WAVEFORMS, as_record
from leafcube.analysis.ground.photons import signal_digests
from leafcube.analysis.ground.sites import Found
from leafcube.kernels import as_input
from leafcube.kernels import waveforms as kernels
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests, Floats

NETWORK = resources.files("leafcube.analysis.ground") / "waveforms.npy"
"""Each unit's weights and then its bias, layer by layer. `benchmarks.train_waveforms` makes it."""


@functools.cache
def _network() -> NDArray[np.float32]:
    with NETWORK.open("rb") as file:
        return as_input(np.load(file), np.float32)


def analysed(batch: Batch, given: Floats | None = None) -> tuple[Found, Digests]:
    """Return the ground and the signal.

    With a ``given`` ground the signal reaches down to that, and none is sought: all are NaN.
    """
    digests, count = batch.digests, len(batch)
    spans = (
        digests.means[digests.offsets[1:] - 1].astype(float) - digests.means[digests.offsets[:-1]]
    )
    bins = np.minimum(spans / kernels.STEP + 2 * kernels.TAPS + 4, kernels.BINS).astype(np.int64)
    room = np.minimum(bins, digests.sizes * (2 * kernels.TAPS + 2)).sum()
    room += 2 * kernels.TAPS * count  # for a ground pulse that the clip hid
    found, offsets, rows = np.empty((2, count)), np.empty(count + 1, np.int64), np.empty((3, room))
    kernels.analyse(
        digests.offsets,
        digests.means,
        digests.weights,
        batch.weights == "flux",
        as_input([] if given is None else given, np.float64),
        as_record(WAVEFORMS),
        _network(),
        np.empty((2, kernels.BINS)),
        np.empty((kernels.ROWS, kernels.WIDTH), np.float32),
        found,
        offsets,
        rows,
    )
    return Found(found[0], found[1], np.zeros(count)), signal_digests(digests.cells, offsets, rows)
