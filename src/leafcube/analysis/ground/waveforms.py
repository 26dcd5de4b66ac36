"""The lowest mode of each cell's waveform, and its smoothed signal."""

import numpy as np

from leafcube.analysis.ground.constants import WAVEFORMS, as_record
from leafcube.analysis.ground.photons import signal_digests
from leafcube.analysis.ground.sites import Found
from leafcube.kernels import waveforms as kernels
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests, Floats


def analysed(batch: Batch, given: Floats | None = None) -> tuple[Found, Digests]:
    """Return the ground and the signal, which also reaches down to a ``given`` ground."""
    digests, count = batch.digests, len(batch)
    spans = (
        digests.means[digests.offsets[1:] - 1].astype(float) - digests.means[digests.offsets[:-1]]
    )
    bins = np.minimum(spans / kernels.STEP + 2 * kernels.TAPS + 4, kernels.BINS).astype(np.int64)
    room = np.minimum(bins, digests.sizes * (2 * kernels.TAPS + 2)).sum()
    found, offsets, rows = np.empty((2, count)), np.empty(count + 1, np.int64), np.empty((3, room))
    kernels.analyse(
        digests.offsets,
        digests.means,
        digests.weights,
        batch.weights == "flux",
        np.full(count, np.nan) if given is None else given,
        as_record(WAVEFORMS),
        np.empty((2, kernels.BINS)),
        found,
        offsets,
        rows,
    )
    error = 2 * np.sqrt(1 / found[1] - 1)
    return Found(found[0], error, np.zeros(count)), signal_digests(digests.cells, offsets, rows)
