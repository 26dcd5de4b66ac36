"""Fit the photon finder's networks, and write them into the package.

    python -m benchmarks.train_photons

It learns from made-up scenes and from the sites in `SOURCES`, which it reads in the outside test
data. The seeds are fixed. It takes about half an hour.
"""

import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

import leafcube as lc
from benchmarks import photon_sites, training_scenes
from leafcube.analysis.ground import choice, photons, sites
from leafcube.analysis.ground.choice import ABSENT, ANSWER, BARE, BLUNDER, ERROR, RELIEF, SHIFT
from leafcube.kernels import as_input
from leafcube.kernels.network import LARGEST
from leafcube.kernels.profiles import APART
from leafcube.kernels.surfaces import CANDIDATES, THINNEST
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest.batch import Digests

FORESTS = ("bcts_1", "Megaplot", "Topography", "autzen_trim", "Wellington")
SURVEYS = (*FORESTS, "ISPRS 53")
SOURCES = (*SURVEYS, "Wyoming", "Amery 1", "Amery 3")
ROUNDS, SCENES, EPOCHS, STEP = 768, 200, 38, 1024
"""Hives of made-up scenes, the scenes in each, passes over all cells, and the cells in a step."""
USED = 0.4
"""The share of a made-up scene's cells that is learnt from, since neighbours are much alike."""
BLUNDER_METRES = 16
NETWORKS = choice.GROUND, choice.TREETOPS, choice.CLOUD


class Cells(NamedTuple):
    """Examples for the ground's network. Heights are measured from the first candidate."""

    inputs: np.ndarray
    heights: np.ndarray
    ground: np.ndarray
    relief: np.ndarray
    is_bare: np.ndarray
    absent: np.ndarray
    """1 where the cell and its neighbours have no signal, or its plane lies in cloud or noise."""
    likeness: np.ndarray


class Questions(NamedTuple):
    """Examples for a network that answers yes or no."""

    inputs: np.ndarray
    answers: np.ndarray


def joined(parts):
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def _taken(examples, chosen):
    return type(examples)(*(values.take(chosen, axis=0) for values in examples))


def squashed(inputs):
    """Return the inputs as `network.forward` squashes them."""
    x = np.nan_to_num(inputs.clip(-LARGEST, LARGEST))
    return x / np.sqrt(abs(x) + np.float32(0.01))


def _tops(finder, highest, is_used, *, on_planes):
    """Ask whether photons with no signal above them are signal. ``highest`` is each cell's."""
    starts, heights, _, inputs = finder.treetops(on_planes=on_planes)
    highest, is_used = (np.repeat(values, np.diff(starts)) for values in (highest, is_used))
    # A photon stands for those under it that were not tried.
    is_signal = highest >= heights - inputs[:, APART] - 0.001
    is_asked = is_used & (highest < heights + 0.001)
    return Questions(squashed(inputs[is_asked]), is_signal[is_asked].astype("f4"))


def by_cell(site, order):
    """Return a site's cells, its points' ``z`` and ``above`` by cell, and each cell's first."""
    words = lc.morton.from_lonlat(site.lon, site.lat, order)
    ordered = np.lexsort((site.z, words))
    words, z, above = words[ordered], site.z[ordered], site.above[ordered]
    firsts = np.flatnonzero(np.r_[True, words[1:] != words[:-1]])
    digests = Digests.from_runs(np.c_[z, np.ones(z.size)].astype("f4"), np.r_[firsts, z.size])
    digests.cells = np.asarray(lc.morton.to_nested(words[firsts])[0], np.int64)
    batch = Batch(order, "authalic-wgs84", "counts", digests.cells, digests, digests)
    return batch, z, above, firsts


def examples(site, order=19):
    batch, z, above, firsts = by_cell(site, order)
    digests = batch.digests
    _, heights, inputs, *_ = (finder := photons.Photons(batch)).evidence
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
    ground = truth - heights[:, 0]
    # A cell that lacks only signal of its own teaches nothing, and is left out.
    absent = np.where(count > 0, abs(ground) > LARGEST, np.where(around > 0, np.nan, 1))
    found = heights - heights[:, :1], ground, relief, is_bare, absent
    likeness = squashed(finder.likeness_of(np.arange(count.size)).inputs)
    cells = Cells(squashed(inputs), *(values.astype("f4") for values in found), likeness)

    highest = np.maximum.reduceat(np.where(np.isnan(above), -np.inf, z), firsts)
    is_used, turn = (around > 0) & (abs(cells.ground) < LARGEST), np.arange(count.size) % 8
    tops = [
        _tops(finder, highest, is_used & (turn < 4), on_planes=True),
        _tops(finder, highest, is_used & (turn == 4), on_planes=False),
    ]
    return _taken(cells, np.flatnonzero(np.isfinite(cells.ground + cells.absent))), joined(tops)


def many_scenes(rng, seed, scene):
    """Return a site of scenes, and its order. One in six has larger cells than order 19's."""
    order = {3: 18, 8: 17, 14: 16, 21: 15}.get(seed % 24, 19)
    scenes = [scene(rng, scale=2 ** ((19 - order) / 2)) for _ in range(SCENES)]
    centre = rng.uniform(-170, 170), rng.uniform(-70, 70)
    return photon_sites.side_by_side((s for s in scenes if s.z.size), centre), order


def made_up(seed, canopy=None):
    """Return the examples of a hive of scenes."""
    rng = np.random.default_rng(seed)
    site, order = many_scenes(rng, seed, functools.partial(training_scenes.scene, canopy=canopy))
    found = examples(site, order)

    def used(own):
        rows = np.arange(len(own.inputs)).repeat(20 - order)  # larger cells are fewer
        return _taken(own, rows[rng.random(rows.size) < USED])

    return tuple(map(used, found))


def real(survey):
    """Yield the cells of tracks, drawn with other seeds than the accuracy's, and of the whole."""
    known = np.isfinite(survey.above)
    survey = photon_sites.Scene(*(values[known] for values in survey[:4]), survey.ground_at)
    draws = round(24_000 * 150 / (np.ptp(survey.x) * np.ptp(survey.y))) + 1
    for noisy in (False, True):
        seeds = range(1000 + 100 * noisy, 1000 + 100 * noisy + draws)
        yield examples(photon_sites.tracks([survey], seeds, noisy=noisy))
    for n, share in enumerate((1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.03)):
        kept = np.random.default_rng(n).random(survey.z.size) < share
        thinned = photon_sites.Scene(*(values[kept] for values in survey[:4]), survey.ground_at)
        yield examples(photon_sites.side_by_side([thinned], (10, 6 * n)))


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
    """Return the gradient of one answer's loss, and how far off it is.

    Its error is fitted where the answer is used.
    """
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
    # That loss hardly moves a far candidate that has no chance yet, so their likelihood counts too.
    likely = chances / (1 + (batch.heights - batch.ground[:, None]) ** 2 / 4) ** 2
    likely /= likely.sum(axis=1, keepdims=True)
    found[:, :CANDIDATES] += weights[:, None] * (chances - likely) + 0.001 * scores
    found[:, SHIFT] = pull + 0.02 * out[:, SHIFT]
    found[:, RELIEF] = weights * np.nan_to_num((out[:, RELIEF] - batch.relief).clip(-1, 1))
    found[:, ERROR] = 3 * np.maximum(is_used, 0.1 * weights) * (0.1 - (abs(off) > error))
    return found, abs(off)


def ground_gradients(out, batch):
    """Return the loss's gradient by the outputs."""
    is_there, is_taken = batch.absent == 0, out[:, BARE] > 0
    worst = 0
    found, chances = np.zeros_like(out), 1 / (1 + np.exp(-out[:, BARE:].clip(-20, 20)))
    for own, weights, is_used in (
        (slice(ANSWER), 1 - np.float32(0.8) * is_taken, ~is_taken),
        (slice(ANSWER, BARE), np.maximum(batch.is_bare, np.float32(0.1) * is_taken), is_taken),
    ):
        found[:, own], off = _answer_gradients(
            out[:, own], batch, weights * is_there, is_used & is_there
        )
        worst = worst + off * is_used
    found[:, BARE] = 3 * is_there * (chances[:, 0] - batch.is_bare)
    found[:, ABSENT] = 8 * (chances[:, 1] - batch.absent)
    found[:, BLUNDER] = 5 * is_there * (chances[:, 2] - (worst > BLUNDER_METRES))
    return found


def question_gradients(out, batch):
    found, answers = np.zeros_like(out), batch.answers.reshape(len(out), -1)
    used = slice(answers.shape[1])
    found[:, used] = 1 / (1 + np.exp(-out[:, used].clip(-20, 20))) - answers
    return found


def fitted(data, units, gradients, epochs):
    """Return weights as `network.forward` takes them, fitted by Adam. ``data`` is spoilt."""
    rng, x = np.random.default_rng(0), data.inputs
    mean, deviation = x[::7].mean(axis=0), x[::7].std(axis=0) + np.float32(0.02)
    x -= mean
    x /= deviation
    shapes = [(before + 1, after) for before, after in itertools.pairwise(units)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    network, change, first, second = np.zeros((4, ends[-1]), "f4")
    layers, changes = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, ends), shapes, strict=False)]
        for flat in (network, change)
    )
    for layer in layers:
        layer[1:] = rng.normal(0, len(layer) ** -0.5, layer[1:].shape)
    layers[-1][1:] *= 0.2
    steps = epochs * (len(x) // STEP)
    for step in range(steps):
        batch = _taken(data, rng.integers(len(x), size=STEP))
        values = [batch.inputs]
        for layer in layers:
            values.append(values[-1] @ layer[1:] + layer[0])
            if layer is not layers[-1]:
                np.maximum(values[-1], 0, out=values[-1])
        back = gradients(np.asfortranarray(values.pop()), batch) / STEP
        for layer, out, given in zip(layers[::-1], changes[::-1], values[::-1], strict=True):
            out[0], out[1:] = back.sum(axis=0), given.T @ back
            if layer is not layers[0]:
                back = back @ layer[1:].T * (given > 0)
        change /= max(np.linalg.norm(change) / 3, 1)
        first += 0.1 * (change - first)
        second += 0.01 * (change**2 - second)
        rate = 0.004 * min(step / 200, 1 - step / steps)
        network -= rate * (first / (np.sqrt(second) + 1e-7) + 0.05 * network)
    layers[0][1:] /= deviation[:, None]
    layers[0][0] -= mean @ layers[0][1:]
    blocks = (own[1:].reshape(-1, 4, own.shape[1] // 4, 4).swapaxes(1, 2) for own in layers)
    parts = [np.r_[own[0], part.ravel()] for own, part in zip(layers, blocks, strict=True)]
    return as_input(np.concatenate(parts), np.float32)


def lessons():
    """Yield the source that each lot of examples rests on, and its `Cells` and treetops."""
    for seed in range(ROUNDS):
        yield None, *made_up(seed)
    for n, name in enumerate(SURVEYS):
        survey = photon_sites.survey(name)
        yield from ((name, *lot) for lot in real(survey))
        canopy = training_scenes.Canopy(survey)
        for seed in range(12 * (name in FORESTS)):
            yield name, *made_up(ROUNDS + 12 * n + seed, canopy)
    for confidence, copies in ((-2, 480), (1, 30), (2, 165), (3, 15)):
        yield "Wyoming", *passes(photon_sites.wyoming(confidence), copies)
    for pond, confidence in itertools.product((1, 3), (-2, 2)):
        yield f"Amery {pond}", *passes(amery(pond, confidence), 20, is_level=True)


def networks(lots, without=(), epochs=EPOCHS):
    """Return the weights of each of `NETWORKS`."""
    _, cells, tops = zip(*(lot for lot in lots if lot[0] not in without), strict=True)
    ground = fitted(joined(cells), choice.GROUND.units, ground_gradients, epochs)
    treetops = fitted(joined(tops), choice.TREETOPS.units, question_gradients, epochs // 2)
    clouds = Questions(
        np.block([[own.inputs, own.likeness] for own in cells]),
        np.concatenate([own.absent for own in cells]),
    )
    return ground, treetops, fitted(clouds, choice.CLOUD.units, question_gradients, epochs // 2)


if __name__ == "__main__":
    for own, weights in zip(NETWORKS, networks(lessons()), strict=True):
        np.save(Path(choice.__file__).with_name(own.file), weights)
