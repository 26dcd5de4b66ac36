"""The ground in waveforms: against known truths, NASA's answers, airborne lidar and NumPy."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.analysis.ground.constants import WAVEFORMS
from leafcube.analysis.ground.waveforms import NETWORK, smoothed
from leafcube.kernels import as_input
from leafcube.kernels.waveform_network import LAYERS
from leafcube.writers.demo import demo_surfaces
from tests.support import needs

pytestmark = pytest.mark.kernels
NAMES = ["ground", "ground_error", "ground_quality", "canopy_height", "cover", "pai"]
GROUND = 100.0


def measured(*digests, names=NAMES, **options):
    """Return the metrics of (heights, weights) digests, each in a cell of its own, in order."""
    heights, weights = zip(*digests, strict=True)
    lat = np.repeat(0.001 * np.arange(len(heights)), [len(own) for own in heights])
    flux = None if weights[0] is None else np.concatenate(weights)
    lc.write_hive(store := {}, 0 * lat + 20, lat + 10, np.concatenate(heights), flux, field="h")
    cells = lc.open_hive(store).cell_metrics("h", names, **options).sort_values("lat")
    return cells.reset_index()


def shot(ground=20.0, crown=12.0, trees=22.0, width=1.0, clip=3.0, seed=0, spacing=0.15):
    """Return the samples over ``clip`` of two pulses with these peaks, in deviations of noise."""
    rng = np.random.default_rng(seed)
    above = np.arange(-40, 70, spacing) + rng.uniform(0, spacing)
    flux = ground * np.exp(-0.5 * (above / width) ** 2)
    flux += crown * np.exp(-0.5 * ((above - trees) / 4) ** 2)
    flux += 0.25 * np.convolve(rng.normal(size=above.size), np.ones(5), "same")
    return GROUND + above[flux > clip], flux[flux > clip]


def plain_features(smooth, level, lowest):
    """Return the candidates' bins, and a row of features for each."""
    most = smooth.max()
    strong = np.cumsum(np.where(smooth > 0.6 * min(level, most), smooth, 0))
    marks = strong.searchsorted(strong[-1] * np.array([0.005, 0.1, 0.5, 0.98]))
    first = min(marks[0] - 180, max(marks[0] - 360, 0), int(lowest))
    bins = first + 2 * np.arange((max(marks[-1], int(lowest)) + 16 - first) // 2)
    fine = np.pad(smooth / level, 400)[400 + first - 96 : 400 + bins[-1] + 97 : 2]
    below, total = fine.cumsum() - fine / 2, smooth.sum() / level / 2
    i = 48 + np.arange(bins.size)[:, None]
    apart, far = bins[:, None] - np.r_[marks, lowest], i + np.array([-26, -14, 0, 14, 26, 40])

    def squashed(values):
        return (1 + abs(values)) ** 0.25 - 1

    whole = np.log([total, most / level, (marks[-1] - marks[0] + 6) / 72]) - [4.5, 1.5, 0]
    return bins, np.hstack(
        [
            apart / np.sqrt(24 * abs(apart) + 100),
            squashed(8 * fine[i + np.array([-6, -4, -2, -1, 0, 1, 2, 4, 6, 9])]),
            squashed(below[far + 6] - below[far - 6]),
            squashed(4 * below[i - np.array([3, 9, 24])]),
            squashed(total - below[i + 4]),
            2 * below[i] / total,
            fine[i] * level / most,
            2 * (fine[i + 1] - fine[i - 1]) / (fine[i] + 0.5),
            (2 * fine[i] - fine[i + 3] - fine[i - 3]) / (fine[i] + 0.5),
            np.tile(whole, (bins.size, 1)),
        ]
    )


def plain_ground(heights, weights):
    """Return the ground, its error and the rule that placed it, from the smoothed waveform on."""
    c, digest = WAVEFORMS, (as_input(heights, "f4"), as_input(weights, "f4"))
    (cell,), smooth = smoothed(as_input([0, heights.size], "i8"), *digest, clipped=True)
    origin, level, lowest = cell["origin"], cell["clip"], cell["lowest"]
    (bins, values), network = plain_features(smooth, level, lowest), np.load(NETWORK)
    for inputs, units in itertools.pairwise(LAYERS):
        layer, network = np.split(network, [units * (inputs + 1)])
        scores = np.c_[values, np.ones(bins.size)] @ layer.reshape(units, -1).T
        values = scores.clip(0)
    assert not network.size
    odds = np.exp(scores - scores.max(0))
    chances = odds / odds.sum(0) @ [1 - c.second_weight, c.second_weight]
    edges, summed = origin + np.r_[bins - 1, bins[-1] + 1] / 4, np.r_[0, chances.cumsum()]

    def near(height, reach):
        return np.interp(height + reach, edges, summed) - np.interp(height - reach, edges, summed)

    candidates, mode = origin + bins / 4, origin + lowest / 4
    # Around a sharp summit many stretches tie, and the climb from each ends at the same place.
    ground, rule = candidates[near(candidates, c.search_reach + 0.25).argmax()], "likeliest"
    for reach in (4, 3, 2, 2, 2):
        closeness = (1 - ((candidates - ground) / reach) ** 2).clip(0) ** 2
        ground = np.average(candidates, weights=chances * closeness)
    is_open = smooth[int(lowest)] >= c.open_level * level
    is_open &= smooth[np.arange(smooth.size) < lowest].sum() >= c.open_share * smooth.sum()
    is_lone = smooth[int(lowest) + 12] < c.lone_share * smooth[int(lowest)]
    if is_open and near(mode, c.placing_reach) >= c.fair_chance:
        ground, rule = mode, "open land"
    elif abs(ground - mode) < (c.lone_reach if is_lone else c.peak_reach):
        ground, rule = mode, "lowest mode"
    reaches = np.arange(0, 100, 0.002)
    return ground, reaches[near(ground, reaches).searchsorted(0.9)], rule


def test_the_kernel_matches_numpy():
    rng = np.random.default_rng(0)
    kinds = rng.uniform([0, 8, 3, 0.9], [8, 30, 40, 3], (150, 4))  # more than one block
    kinds[::10, :2] = 70, 3
    shots = [shot(*kind, seed=seed) for seed, kind in enumerate(kinds)]
    plain = pd.DataFrame([plain_ground(*own) for own in shots], columns=["ground", "error", "rule"])
    assert set(plain.rule) == {"lowest mode", "open land", "likeliest"}
    plain.loc[plain.error > WAVEFORMS.largest_error, ["ground", "error"]] = np.nan
    found = measured(*shots)
    np.testing.assert_allclose(found.ground, plain.ground, atol=0.01)
    np.testing.assert_allclose(found.ground_error, plain.error, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("clip", [3, 4.49])
def test_a_clear_ground_is_placed_by_its_peak_and_a_slope_widens_its_error(clip):
    found = measured(shot(clip=clip), shot(80, 0, clip=clip), shot(60, 0, width=3.3, clip=clip))
    np.testing.assert_allclose(found.ground, GROUND, atol=0.15)
    assert found.ground_error[:2].max() < 2
    assert found.ground_error[2] > 3


def test_a_lone_pulse_places_the_ground_under_any_crown():
    kinds = np.random.default_rng(0).uniform([10, 5, 15, 0.8], [60, 30, 40, 1.2], (100, 4))
    found = measured(*(shot(*kind, seed=seed) for seed, kind in enumerate(kinds)))
    np.testing.assert_allclose(found.ground, GROUND, atol=0.15)


def test_undergrowth_that_merges_with_the_ground_does_not_lift_it():
    above = np.arange(-10, 40, 0.15)
    parts = (9, 0, 1), (9, 1.8, 1.2), (4, 4, 1.5), (12, 22, 4)
    flux = sum(peak * np.exp(-0.5 * ((above - at) / width) ** 2) for peak, at, width in parts)
    assert above[flux[above < 10].argmax()] > 0.6
    assert abs(measured((GROUND + above[flux > 3], flux[flux > 3])).ground.item() - GROUND) < 0.4


def test_a_ground_that_the_clip_hid_is_sought_under_the_crowns_and_doubted():
    above = np.arange(0, 30, 0.15)
    flux = 25 * np.exp(-0.5 * ((above - 24) / np.where(above < 24, 5, 2)) ** 2)
    found = measured((GROUND + above[flux > 3], flux[flux > 3]))
    assert found.ground.max() < GROUND + 24 - 7
    assert found.ground_error.min() > 4
    assert found.cover.between(0.8, 0.99).all()


@pytest.mark.parametrize("count", [2, 4, 30])
def test_shots_that_share_a_cell_read_like_one(count):
    shots = [shot(ground=7, seed=seed) for seed in range(count)]
    found = measured(shots[0], [np.concatenate(column) for column in zip(*shots, strict=True)])
    np.testing.assert_allclose(found.ground, GROUND, atol=0.3)
    assert found.ground_error[1] == pytest.approx(found.ground_error[0], rel=0.5)
    assert found.cover[1] == pytest.approx(found.cover[0], abs=0.03)


@pytest.mark.parametrize("ground", ["auto", GROUND])
def test_noise_alone_has_no_heights(ground):
    noise = [shot(0, 0, clip=1.35, seed=seed) for seed in range(100)]
    noise = [(z, flux) for z, flux in noise if (np.diff(z) < 0.2).any()]
    assert len(noise) > 50
    assert measured(*noise, ground=ground).canopy_height.isna().all()


def test_other_digests_take_their_lowest_mode():
    coarse = measured(shot(spacing=0.6), shot(spacing=1.5), ([GROUND], [5.0]))
    np.testing.assert_allclose(coarse.ground, GROUND, atol=0.4)
    assert coarse.ground_error.notna().all()
    rng = np.random.default_rng(0)
    weighted = measured((rng.normal(GROUND, 0.1, 15), np.full(15, 2.0)))
    assert weighted.ground.item() == pytest.approx(GROUND, abs=0.1)
    points = np.r_[rng.normal(GROUND, 0.2, 100), rng.normal(GROUND + 20, 3, 300)]
    counts = measured((points, None), ground="waveform")
    assert abs(counts.ground - GROUND).item() < 0.1 < counts.ground_error.item() < 3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(-2000, 9000), st.floats(1e-6, 1e6)), min_size=1, max_size=8),
    st.sampled_from([1e-9, 1.0, 1e9]),
)
def test_any_digest_is_measured_and_leaves_its_neighbour_alone(centroids, unit):
    strays, (z, flux) = np.array(centroids).T, shot()
    odd = [(strays[0], strays[1] * unit), (np.r_[z, strays[0]], np.r_[flux, strays[1]] * unit)]
    found = measured(*odd, (z, flux), (z, flux * unit))
    assert (found.ground.isna() == found.ground_error.isna()).all()
    assert not np.isinf(found[NAMES]).any(axis=None)
    assert found[NAMES].iloc[2].tolist() == measured((z, flux))[NAMES].iloc[0].tolist()
    np.testing.assert_allclose(found[NAMES].iloc[3], found[NAMES].iloc[2], atol=1e-3)


@pytest.mark.parametrize(("scene", "limit"), [("plain", 0.1), ("rugged", 1.2)])
def test_the_demos_ground_lies_within_its_error(scene, limit):
    demo = lc.write_demo_hive(store := {}, sensor="gedi", scene=scene)
    cells = lc.open_hive(store).cell_metrics(demo.field, NAMES)
    off = abs(cells.ground - demo_surfaces(cells.lon, cells.lat, scene)[0])
    assert off.median() < limit
    assert (off <= cells.ground_error).mean() > 0.8


@pytest.fixture(scope="module")
def accuracy():
    needs.data("lidar")
    needs.peer("h5py")
    return pytest.importorskip("benchmarks.accuracy_waveforms")


@pytest.fixture(scope="module")
def sites(accuracy):
    airborne = {"NEON": accuracy.neon(), "NEON, zagg": accuracy.neon(4.4923)}
    with warnings.catch_warnings(action="ignore", category=lc.LeafcubeWarning):
        zagg = accuracy.gedi("Redwood", clip_sigma="zagg")
        return airborne | {s: accuracy.gedi(s) for s in ("Cerrado", "Redwood")} | {"zagg": zagg}


@pytest.mark.parametrize(
    ("site", "ground", "height"),
    [
        ("NEON", (1.35, 5.4), (1.8, 6.9)),
        ("NEON, zagg", (1.4, 5.9), (2.2, 7.4)),
        ("Cerrado", (0.02, 0.1), (0.12, 0.14)),
        ("Redwood", (0.165, 7.9), (0.5, 8.3)),
        ("zagg", (0.17, 11), (2.5, 18)),
    ],
)
def test_the_median_and_the_rmse_on_real_shots(accuracy, sites, site, ground, height):
    shots = sites[site]
    assert shots.canopy_height.notna().mean() > 0.9
    np.testing.assert_array_less(accuracy.errors(shots.ground, shots.true_ground)[1:], ground)
    np.testing.assert_array_less(
        accuracy.errors(shots.canopy_height, shots.true_height)[1:], height
    )


def test_the_error_holds_nine_real_grounds_in_ten_and_ranks_them(accuracy, sites):
    assert min(map(accuracy.held, sites.values())) > 0.75
    # These grounds are the footprint's own, while the error also allows for the cell's centre.
    assert 0.85 < accuracy.held(sites["NEON"]) < 0.97
    shots = sites["NEON"].sort_values("ground_error")
    best, worst = (accuracy.errors(s.ground, s.true_ground)[2] for s in (shots[:50], shots[-50:]))
    assert worst > 4 * best
    assert shots.ground_error.median() < 8.5


def test_the_error_holds_the_ground_at_a_cells_centre_on_the_level_and_on_mountains(accuracy):
    for module in ("laspy", "pyproj", "rasterio", "scipy"):
        needs.peer(module)
    assert 0.85 < accuracy.held(accuracy.simulated("bcts_1")) < 0.95
    assert accuracy.held(accuracy.simulated("Wellington")) > 0.75


def test_redwood_has_no_bias_where_nothing_lies_under_nasas_ground(accuracy, sites):
    shots = accuracy.nothing_below("Redwood", sites["Redwood"])
    assert 200 < len(shots) < 240
    assert abs(accuracy.errors(shots.ground, shots.true_ground)[0]) < 0.2
    assert abs(accuracy.errors(shots.canopy_height, shots.true_height)[0]) < 0.2


def test_cover_and_plant_area_against_l2b(accuracy, sites):
    for site, cover, area in (("Cerrado", 0.03, 0.06), ("Redwood", 0.14, 1.3), ("zagg", 0.2, 1.5)):
        assert accuracy.errors(sites[site].cover, sites[site].true_cover)[2] < cover
        assert accuracy.errors(sites[site].pai, sites[site].true_pai)[2] < area


def test_training_learns_where_a_ground_is(accuracy, monkeypatch):
    for module in ("laspy", "pyproj", "scipy"):
        needs.peer(module)
    training = accuracy.train_waveforms
    for name, value in {"SIMULATED": 2400, "EPOCHS": 8}.items():
        monkeypatch.setattr(training, name, value)
    weights = training.network(["Megaplot"])
    weights.flags.writeable = False
    monkeypatch.setattr(accuracy.waveforms, "_weights", lambda: weights)
    found = measured(shot(ground=30))
    assert abs(found.ground - GROUND).item() < 0.5 < found.ground_error.item() < 6
