"""Fit the photon finder's network, and write it into the package.

    python -m benchmarks.train_photons

It learns from made-up scenes and from the sites in `SOURCES`, which it reads in the outside test
data. The seeds are fixed. It takes about three minutes.
"""

import itertools
from typing import NamedTuple

import numpy as np

import leafcube as lc
from benchmarks import photon_sites, training_scenes
from leafcube.analysis.ground import photons, sites
from leafcube.kernels import surfaces
from leafcube.kernels.surfaces import (
    ABSENT,
    ANSWER,
    BARE,
    CANDIDATES,
    ERROR,
    LARGEST,
    RELIEF,
    SHIFT,
    THINNEST,
)
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests

FORESTS = ("bcts_1", "Megaplot", "Topography", "autzen_trim", "Wellington")
SURVEYS = (*FORESTS, "ISPRS 53")
SOURCES = (*SURVEYS, "Wyoming", "Amery 1", "Amery 3")
ROUNDS, SCENES, EPOCHS, STEP = 72, 200, 36, 512
"""Hives of made-up scenes, the scenes in each, passes over all cells, and the cells in a step."""


class Examples(NamedTuple):
    """Cells. Heights are measured from the first candidate."""

    inputs: np.ndarray
    heights: np.ndarray
    ground: np.ndarray
    relief: np.ndarray
    is_bare: np.ndarray
    absent: np.ndarray
    """1 where the cell and its neighbours have no signal, and NaN where only the cell has none."""

    @classmethod
    def joined(cls, parts):
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen):
        return Examples(*(values.take(chosen, axis=0) for values in self))


def examples(site, order=19):
    words = lc.morton.from_lonlat(site.lon, site.lat, order)
    ordered = np.lexsort((site.z, words))
    words, z, above = words[ordered], site.z[ordered], site.above[ordered]
    firsts = np.flatnonzero(np.r_[True, words[1:] != words[:-1]])
    digests = Digests.from_runs(np.c_[z, np.ones(z.size)].astype("f4"), np.r_[firsts, z.size])
    digests.cells = np.asarray(lc.morton.to_nested(words[firsts])[0], np.int64)
    batch = Batch(order, "authalic-wgs84", "counts", digests.cells, digests, digests)
    _, heights, inputs = photons.Photons(batch).evidence
    truth = site.ground_at(*batch.lonlat())

    land = np.nan_to_num(z - above - np.repeat(truth, digests.sizes))
    count, total, square = (
        np.add.reduceat(v, firsts) for v in (np.isfinite(above) + 0.0, land, land**2)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        relief = np.where(
            count > 2, 1.7 * np.sqrt(abs(square - total**2 / count) / (count - 1)), np.nan
        )
    points = sites.centres(digests.cells, order)
    near = sites.Near.within(20.0, points, points)
    around = np.add.reduceat(count[near.rows], near.starts[:-1])
    plants = np.add.reduceat(above > 1, firsts, dtype=float)
    is_bare = np.add.reduceat(plants[near.rows], near.starts[:-1]) <= 0.02 * around
    absent = np.where(count > 0, 0, np.where(around > 0, np.nan, 1))
    found = inputs, heights - heights[:, :1], truth - heights[:, 0], relief, is_bare, absent
    found = Examples(*(values.astype("f4") for values in found))
    return found.take(np.flatnonzero(np.isfinite(found.ground + found.absent)))


def made_up(canopy, seed):
    """Return the cells of a hive of scenes. One hive in six has larger cells than order 19's."""
    rng, order = np.random.default_rng(seed), {3: 18, 8: 17, 14: 16, 21: 15}.get(seed % 24, 19)
    scenes = [training_scenes.scene(rng, canopy, 2 ** ((19 - order) / 2)) for _ in range(SCENES)]
    centre = rng.uniform(-170, 170), rng.uniform(-70, 70)
    cells = examples(photon_sites.side_by_side((s for s in scenes if s.z.size), centre), order)
    return Examples.joined([cells] * (20 - order))  # larger cells are fewer


def real(survey):
    """Yield the cells of tracks, drawn with other seeds than the accuracy's, and of the whole."""
    draws = round(8000 * 150 / (np.ptp(survey.x) * np.ptp(survey.y))) + 1
    for noisy in (False, True):
        seeds = range(1000 + 100 * noisy, 1000 + 100 * noisy + draws)
        yield examples(photon_sites.tracks([survey], seeds, noisy=noisy))
    for n, share in enumerate((1, 0.5, 0.3, 0.2, 0.1, 0.03)):
        kept = np.random.default_rng(n).random(survey.z.size) < share
        thinned = photon_sites.Scene(*(values[kept] for values in survey[:4]), survey.ground_at)
        yield examples(photon_sites.side_by_side([thinned], (10, 12 * n)))


def passes(site, copies, *, is_level=False):
    """Return the cells of varied copies of a real track that runs about north."""
    rng, middle = np.random.default_rng(site.z.size), site.lat.mean()
    y = (site.lat - middle) * 111_200
    track = photon_sites.Scene(
        0 * y, y, site.z, site.above, lambda _, y: site.ground_at(0, middle + y / 111_200)
    )
    varied = (training_scenes.varied(rng, track, is_level=is_level) for _ in range(copies))
    return examples(photon_sites.side_by_side(varied))


def amery(pond, confidence):
    """Return a track whose truth is the highest dense layer in each 10 m: water, or ice on it."""
    site = photon_sites.amery(pond, confidence, lake=False)
    steps, is_signal = (site.lat * 11_120).round(), np.isfinite(site.above)
    line = []
    for step in np.unique(steps[is_signal]):
        z = np.sort(site.z[is_signal & (steps == step)])
        held = z.searchsorted(z + 0.4) - np.arange(z.size)
        top = z[np.flatnonzero(held >= 0.6 * held.max())[-1]]
        line.append((step / 11_120, np.median(z[abs(z - top) < 0.6])))
    line = np.transpose(line)
    above = site.z - np.interp(site.lat, *line)
    above = np.where(is_signal & (abs(above) < 0.4), above, np.nan)
    return site._replace(above=above, ground_at=lambda _, lat: np.interp(lat, *line))


def _answer_gradients(out, batch, weights, is_used):
    """Return the gradient of one answer's loss. Its error is fitted where the answer is used."""
    scores = out[:, :CANDIDATES]
    chances = np.exp(scores.clip(-15, 15))
    chances /= chances.sum(axis=1, keepdims=True)
    mean = (chances * batch.heights).sum(axis=1)
    off, error = mean + out[:, SHIFT] - batch.ground, np.exp(out[:, ERROR].clip(-6, 6))
    # The absolute error, with a little of the square against outliers. It counts for more where
    # the error is small, so that centimetres are had where they can be.
    pull = (off / np.hypot(off, 0.05 * error) + 0.2 * off.clip(-15, 15)) * weights
    pull *= (error + 0.1) ** -0.35
    found = np.empty_like(out)
    found[:, :CANDIDATES] = (pull[:, None] * chances * (batch.heights - mean[:, None])).clip(-8, 8)
    # Where the thinnest core is right to centimetres, it must be the one that is chosen.
    is_exact = (abs(batch.heights[:, THINNEST] - batch.ground) < 0.08) & (batch.relief < 0.15)
    wanted = np.eye(CANDIDATES, dtype="f4")[THINNEST]
    found[:, :CANDIDATES] += 0.3 * (weights * is_exact)[:, None] * (chances - wanted)
    found[:, :CANDIDATES] += 0.001 * scores
    found[:, SHIFT] = pull + 0.02 * out[:, SHIFT]
    found[:, RELIEF] = weights * np.nan_to_num((out[:, RELIEF] - batch.relief).clip(-1, 1))
    found[:, ERROR] = 3 * np.maximum(is_used, 0.1 * weights) * (0.1 - (abs(off) > error))
    return found


def gradients(out, batch):
    """Return the loss's gradient by the outputs."""
    # A plane that far from the truth lies in cloud or in noise.
    absent = np.maximum(batch.absent, abs(batch.ground) > LARGEST)
    is_there, is_taken = absent == 0, out[:, BARE] > 0
    found, chances = np.empty_like(out), 1 / (1 + np.exp(-out[:, BARE:].clip(-20, 20)))
    for own, weights, is_used in (
        (slice(ANSWER), 1 - np.float32(0.8) * is_taken, ~is_taken),
        (slice(ANSWER, BARE), np.maximum(batch.is_bare, np.float32(0.1) * is_taken), is_taken),
    ):
        found[:, own] = _answer_gradients(
            out[:, own], batch, weights * is_there, is_used & is_there
        )
    found[:, BARE] = 3 * is_there * (chances[:, 0] - batch.is_bare)
    found[:, ABSENT] = 5 * (chances[:, 1] - absent)
    return found / len(out)


def fitted(data, epochs):
    """Return the network as `surfaces.choose` takes it, fitted by Adam."""
    rng, x = np.random.default_rng(0), np.nan_to_num(data.inputs, posinf=0, neginf=0)
    x = x.clip(-LARGEST, LARGEST)
    x /= np.sqrt(abs(x) + np.float32(0.01))
    mean, deviation = x[::7].mean(axis=0), x[::7].std(axis=0) + np.float32(0.02)
    data = data._replace(inputs=(x - mean) / deviation)
    shapes = [(before + 1, after) for before, after in itertools.pairwise(surfaces.UNITS)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    network, change, first, second = np.zeros((4, ends[-1]), "f4")
    layers, changes = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, ends), shapes, strict=False)]
        for flat in (network, change)
    )
    for layer in layers:
        layer[1:] = rng.normal(0, len(layer) ** -0.5, layer[1:].shape)
    layers[-1][0, [0, ANSWER]], steps = 2, epochs * (len(x) // STEP)
    for step in range(steps):
        batch = data.take(rng.integers(len(x), size=STEP))
        values = [batch.inputs]
        for layer in layers:
            values.append(values[-1] @ layer[1:] + layer[0])
            if layer is not layers[-1]:
                np.maximum(values[-1], 0, out=values[-1])
        back = gradients(np.asfortranarray(values.pop()), batch)
        for layer, out, given in zip(layers[::-1], changes[::-1], values[::-1], strict=True):
            out[0], out[1:] = back.sum(axis=0), given.T @ back
            if layer is not layers[0]:
                back = back @ layer[1:].T * (given > 0)
        change /= max(np.linalg.norm(change) / 3, 1)
        first += 0.1 * (change - first)
        second += 0.01 * (change**2 - second)
        rate = 0.003 * min(step / 200, 1 - step / steps)
        network -= rate * (first / (np.sqrt(second) + 1e-7) + 0.05 * network)
    layers[0][1:] /= deviation[:, None]
    layers[0][0] -= mean @ layers[0][1:]
    return network


def lessons():
    """Yield lots of cells, each with the source that it rests on."""
    surveys = {name: photon_sites.survey(name) for name in SURVEYS}
    canopies = {name: training_scenes.Canopy(surveys[name]) for name in FORESTS}
    for seed, name in zip(range(ROUNDS), itertools.cycle(FORESTS)):
        yield name, made_up(canopies[name], seed)
    for name, survey in surveys.items():
        yield name, Examples.joined(real(survey))
    for confidence, copies in ((-2, 300), (1, 40), (2, 90), (3, 20)):
        yield "Wyoming", passes(photon_sites.wyoming(confidence), copies)
    for pond, confidence in itertools.product((1, 3), (-2, 2)):
        yield f"Amery {pond}", passes(amery(pond, confidence), 12, is_level=True)


def network(lots, without=None, epochs=EPOCHS):
    return fitted(Examples.joined(cells for name, cells in lots if name != without), epochs)


if __name__ == "__main__":
    np.save(photons.NETWORK, network(lessons()))
