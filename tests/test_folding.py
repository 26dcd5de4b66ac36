"""Building and merging digests with their words, against a plain NumPy twin."""

import dataclasses
import itertools
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.tdigest import folding

pytestmark = pytest.mark.kernels


def enclosing(words):
    ids = [text.removesuffix("p") for text in lc.morton.to_decimal(words)]
    shared = os.path.commonprefix(ids)  # noqa: RUF071
    return words[0] if len(ids) == 1 else lc.morton.from_decimal(shared)


def naive_compress(pairs, locations, times, delta):
    means, weights = pairs.astype(float).T
    running = np.cumsum(weights)
    scale = delta * (np.arcsin(2 * np.clip(running / running[-1], 0, 1) - 1) / np.pi + 0.5)
    edges = [0]
    while (first := edges[-1]) < len(means):
        limit = (scale[first - 1] if first else 0) + 1
        edges.append(max(first + 1, np.searchsorted(scale, limit, "right")))
    mass = np.add.reduceat(weights, edges[:-1])
    merged = np.float32([np.add.reduceat(means * weights, edges[:-1]) / mass, mass]).T
    groups = [slice(*ends) for ends in itertools.pairwise(edges)]
    areas = [int(enclosing(locations[group])) for group in groups]
    return merged.tolist(), areas, [lc.times.join(times[group]) for group in groups]


def random_runs(seed, longest, weights, decimals):
    rng = np.random.default_rng(seed)
    cells = np.sort(rng.integers(0, 64, rng.integers(1, 12)))
    offsets = np.cumsum([0, *rng.integers(1, longest + 1, cells.size)])
    n = offsets[-1]
    mass = {"unit": np.ones(n), "counts": rng.integers(1, 4, n), "flux": rng.random(n) + 1e-3}
    pairs = np.float32([rng.normal(0, 9, n).round(decimals), mass[weights]]).T
    spread = 10.0 ** rng.integers(-8, 0)
    places = lc.morton.from_lonlat(-76.5 + spread * rng.random(n), 38.9 + spread * rng.random(n))
    places = np.where(rng.random(n) < 0.1, lc.morton.ancestor(places, 28 - seed % 4), places)
    times = lc.times.from_delta_time(rng.integers(0, 3, n) * 1e7)
    return folding.Runs(cells, offsets, pairs, places, times)


def digest(runs, rows):
    return runs.pairs[rows], runs.locations[rows], runs.times[rows]


def listed(runs):
    spans = itertools.starmap(slice, itertools.pairwise(runs.offsets))
    return [tuple(part.tolist() for part in digest(runs, rows)) for rows in spans]


RUNS = st.builds(
    random_runs,
    st.integers(0, 999),
    st.sampled_from([2, 20, 400]),
    st.sampled_from(["unit", "counts", "flux"]),
    st.sampled_from([0, 6]),
)
DELTAS = st.sampled_from([0.5, 2, 3, 12, 40.5])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(RUNS, DELTAS)
def test_build(runs, delta):
    wanted = []
    for start, stop in itertools.pairwise(runs.offsets):
        order = start + np.lexsort(runs.pairs[start:stop].T[::-1])
        wanted.append(naive_compress(*digest(runs, order), delta))
    assert listed(folding.build(runs, delta)) == wanted


@settings(max_examples=20, deadline=None, derandomize=True)
@given(RUNS, DELTAS)
def test_float64_observations_are_sorted_by_height_alone(runs, delta):
    nudges = np.random.default_rng(0).integers(0, 3, runs.pairs.shape) * 1e-9
    runs, wanted = dataclasses.replace(runs, pairs=runs.pairs + nudges), []
    for start, stop in itertools.pairwise(runs.offsets):
        order = start + np.argsort(runs.pairs[start:stop, 0], kind="stable")
        wanted.append(naive_compress(*digest(runs, order), delta))
    assert listed(folding.build(runs, delta)) == wanted


@settings(max_examples=40, deadline=None, derandomize=True)
@given(RUNS, DELTAS)
def test_every_level_is_merged_in_one_step(runs, delta):
    depths = [1, 3, 0]
    for depth, level in zip(depths, folding.merge_levels(runs, depths, delta), strict=True):
        cells, wanted = runs.cells >> 2 * depth, []
        for cell in np.unique(cells):
            own = np.flatnonzero(cells == cell)
            pairs, places, times = digest(runs, slice(*runs.offsets[[own[0], own[-1] + 1]]))
            order = np.lexsort([times, places, *pairs.T[::-1]])
            merged = naive_compress(pairs[order], places[order], times[order], delta)
            copied = pairs.tolist(), places.tolist(), times.tolist()
            wanted.append(merged if own.size > 1 else copied)
        assert level.cells.tolist() == np.unique(cells).tolist()
        assert listed(level) == wanted


def test_joined_runs_ascend_and_bad_ones_are_refused():
    parts = [random_runs(seed, 5, "flux", 3) for seed in (1, 2)]
    labelled = [pair for part in parts for pair in zip(part.cells, listed(part), strict=True)]
    wanted = [run for _, run in sorted(labelled, key=lambda pair: pair[0])]
    assert listed(folding.Runs.joined(parts)) == wanted
    parts[0].pairs[0, 1] = -1
    with pytest.raises(ValueError, match="positive"):
        folding.merge(parts[0], 8)


def test_dense_folds():
    values, offsets = np.float32([np.nan, 3, -9, 1, -9, np.nan]), np.array([0, 4, 4, 6])
    for method, first in {"sum": 4, "min": 1, "max": 3}.items():
        assert folding.fold_dense(method, values, offsets, -9).tolist() == [first, -9, -9]
    many = np.random.default_rng(0).random(1024, np.float32)
    sums = folding.fold_dense("sum", many, np.array([0, 512, 1024]), np.nan)
    assert sums.tolist() == [many[:512].sum(), many[512:].sum()]
    words, totals = np.uint64([0x01FF, 0xFF << 56, 7]), np.array([1, 999, 0])
    folded = folding.fold_dense("composition_kway", words, np.array([0, 2, 3]), 0, totals)
    assert folded.tolist() == [0xFF00000000000101, 0]
