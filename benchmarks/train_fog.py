"""Fit the network that tells fog from very tall trees, and write it into the package.

    python -m benchmarks.train_fog

It learns from made-up scenes alone. The seeds are fixed. It takes about a quarter of an hour.
"""

from pathlib import Path

import numpy as np

from benchmarks import train_photons, training_scenes
from leafcube.analysis.ground import fog, photons, sites

ROUNDS, EPOCHS = 768, 19
"""Hives of made-up scenes, and passes over all cells."""
USED = 0.2
"""The share of the cells that is learnt from, since those of one scene are much alike."""


def questions(seed):
    """Ask whether cells hold fog that was not cut off, and whether their plane lies in it."""
    rng = np.random.default_rng([1, seed])
    site, order = train_photons.many_scenes(rng, seed, training_scenes.giant_or_foggy)
    batch, z, kinds, firsts = train_photons.by_cell(site, order)
    finder, points = photons.Photons(batch), sites.centres(batch.cells, order)
    seen, found = finder.seen, finder.evidence
    rows = fog.suspects(seen, np.arange(len(batch)), found)
    inputs = train_photons.squashed(fog.measured(seen, rows, found, rows)[0])

    is_fog = (kinds == 1) & (z < finder.noise(None).highest.repeat(batch.digests.sizes))
    has_fog, has_signal = np.logical_or.reduceat([is_fog, kinds == 0], firsts, axis=1)
    near = sites.Near.within(30.0, points, points)
    is_foggy = np.logical_or.reduceat(has_fog[near.rows], near.starts[:-1])
    raised = found.heights[:, 0] - site.ground_at(*batch.lonlat())
    answers = np.column_stack([is_foggy, is_foggy & (raised > train_photons.BLUNDER_METRES)])
    # A clear cell beside fog teaches nothing, nor does one that holds only noise.
    is_used = (has_fog | (has_signal & ~is_foggy))[rows] & (rng.random(rows.size) < USED)
    return train_photons.Questions(inputs[is_used], answers[rows[is_used]].astype("f4"))


def network(lots, epochs=EPOCHS):
    data, gradients = train_photons.joined(lots), train_photons.question_gradients
    return train_photons.fitted(data, fog.NETWORK.units, gradients, epochs)


if __name__ == "__main__":
    weights = network([questions(seed) for seed in range(ROUNDS)])
    np.save(Path(fog.__file__).with_name(fog.NETWORK.file), weights)
