"""Telling the signal from the noise in pooled photons. docs/metrics.md describes the method."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from leafcube.analysis.ground.constants import as_record
from leafcube.analysis.ground.photons import signal_digests
from leafcube.cells import Indices
from leafcube.kernels import pooled_signal as kernels
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Digests, Floats

BLOCK_ORDER = 15
"""A cell's *surroundings* are the cells in the same block of this order, which is 200 m wide."""
_METRES = 128


@dataclass(frozen=True)
class SignalConstants:
    """Every tuned constant of the method. A cost is the logarithm of a chance, negated."""

    # The chain. Its levels are shares of the signal in each slice, and the last is a gap.
    levels: tuple[float, ...] = (0.4, 0.16, 0.064, 0.026, 0.01, 0.004, 0.0016, 0.0)
    level_say: float = 8.0  # the photons that a level counts as, beside those of a slice
    step_cost: float = 2.2  # of each level between one slice and the next
    fading: float = 0.3  # a fainter level costs this much less, and a denser one more
    gap_cost: float = 5.2  # of the start of a gap
    gap_chance: float = 0.72  # that it goes on for another slice
    end_cost: float = 6.2  # of ending at the densest level,
    end_relief: float = 1.0  # less this for each fainter one
    crown_level: float = 2.0  # the likeliest level after a gap
    stray_share: float = 0.0001  # of the signal in each slice: the least noise that is assumed
    caution: float = 1.0  # how far a slice counts for less if the chain may have ended under it
    least_chance: float = 0.001  # a photon that is less likely to be signal is dropped

    # The surroundings. Their profile is the heights with these shares of the plants above them.
    shares_above: tuple[float, ...] = (1, 0.95, 0.8, 0.6, 0.38, 0.2, 0.1, 0.04, 0.013, 0.003)
    blur: float = 0.6  # metres by which the layers between those heights are widened
    alike: float = 2.0  # the log odds that a zone is like its surroundings, before it is seen
    ground_say: float = 0.5  # the weight of the ground's photons in judging that
    clearing_cost: float = 8.0  # if the ceiling is on the ground, and less the higher it is,
    crowns: int = 4  # up to the height in this place of the profile
    clear_share: float = 0.0025  # of the signal: with such a deviation of noise, they count half


SIGNAL: Final = SignalConstants()
_WITHOUT_NOISE: Final[dict[str, Any]] = {
    "gap_cost": 2.0,
    "gap_chance": 0.97,
    "end_cost": 3.0,
    "end_relief": 0.5,
}
"""Where no noise was measured, a few photons over a deep gap are likelier to be a crown."""


@functools.cache
def _moves(c: SignalConstants) -> Floats:
    """Return the chain's chances in noise and without it, as `kernels.denoise` takes them."""
    return np.stack([_chances(c), _chances(replace(c, **_WITHOUT_NOISE))])


def _chances(c: SignalConstants) -> Floats:
    gap, end = kernels.LEVELS - 1, kernels.LEVELS
    moves, levels = np.zeros((end + 1, end + 1)), np.arange(gap)
    steps = levels - levels[:, None]
    near = np.exp(c.fading * np.sign(steps) - c.step_cost * abs(steps))
    moves[:gap, :gap] = near / near.sum(axis=1, keepdims=True)
    moves[:gap, gap] = np.exp(-c.gap_cost)
    moves[:gap, end] = np.exp(c.end_relief * levels - c.end_cost)
    crowns = np.exp(-abs(levels - c.crown_level))
    moves[gap, :gap], moves[gap, gap] = (1 - c.gap_chance) * crowns / crowns.sum(), c.gap_chance
    # Half of all land is taken to be bare, and some plants to start over a gap.
    moves[end, :gap], moves[end, gap], moves[end, end] = 1, 3, gap + 3
    return np.asarray(moves / moves.sum(axis=1, keepdims=True))


def without_noise(offsets: Indices, rows: Floats, facts: Floats, c: SignalConstants) -> Digests:
    """Return the signal in some profiles, which are overwritten.

    ``facts`` has a column for each, and the rows that `kernels.RATE` lists.
    """
    work = np.empty((kernels.SLICES + 1, kernels.COLUMNS)), np.empty((4, kernels.LEVELS))
    kernels.denoise(offsets, rows, facts.T.copy(), _moves(c), as_record(c), *work)
    return signal_digests(np.arange(offsets.size - 1), offsets, rows)


def of_blocks(profiles: Digests, blocks: Indices, rates: Floats, floors: Floats) -> Floats:
    """Return (quantities, blocks) that `surroundings` takes, once they are summed over a zone.

    ``profiles`` are some of the cells' heights above their ground. ``blocks`` numbers each cell's
    block from 0. Its noise has ``rates`` photons a metre, from ``floors`` up.
    """
    count = int(blocks.max(initial=-1)) + 1
    rows = np.zeros((3, count, _METRES))
    means, weights = map(np.ascontiguousarray, profiles.centroids)
    kernels.count_by_metre(profiles.offsets, means, weights, blocks[profiles.cells], rows[1])
    rows[0], rows[2] = np.arange(_METRES) + 0.5, rows[1].cumsum(axis=1)
    rows[0, :, 0] = 0.999  # all the noise under 1 m is due by then
    is_held = rows[1] > 0
    offsets = np.append(0, is_held.sum(axis=1).cumsum())

    rate, moment = (np.bincount(blocks, own, count) for own in (rates, rates * floors))
    facts = np.stack([rate, moment / np.maximum(rate, 1e-30), *np.full((2, count), np.nan)])
    signal = without_noise(
        offsets, rows.reshape(3, -1).compress(is_held.ravel(), 1), facts, replace(SIGNAL, caution=0)
    )
    plants = signal.select_rows(signal.centroids[0] > 1)

    # Sums are of photons, so a block that a track only clips has little say.
    sums = np.zeros((2 + len(SIGNAL.shares_above), count))
    heights = rules.quantiles(plants, 1 - np.array(SIGNAL.shares_above), "counts")
    sums[0, signal.cells] = signal.totals
    sums[1:, plants.cells] = np.vstack([plants.totals, heights * plants.totals])
    return sums


def surroundings(sums: Floats) -> Floats:
    """Return the last rows of the facts of `without_noise`, from some sums of `of_blocks`."""
    photons = np.where(sums[:2] > 0, sums[:2], np.nan)
    return np.vstack([sums[1] / photons[0], sums[2:] / photons[1]])
