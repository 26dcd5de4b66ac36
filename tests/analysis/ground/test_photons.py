"""The photon finder on ice, water, slopes and noise, made up and real."""

import numpy as np
import pandas as pd
import pytest

import leafcube as lc
from benchmarks import made_up_sites as made_up
from benchmarks import photon_sites as real
from leafcube.analysis.ground import choice, photons
from leafcube.kernels import as_input
from tests.support import needs

pytestmark = pytest.mark.kernels
METRICS = ["ground", "ground_error", "canopy_height", "cover"]


@pytest.fixture(scope="module")
def _lidar():
    needs.data("lidar")
    for module in ("h5py", "laspy", "rasterio", "scipy"):
        needs.peer(module)


def off(cells):
    return (cells.ground - cells.true_ground).dropna()


def rmse(cells):
    return np.sqrt((off(cells) ** 2).mean())


def held(cells):
    return (abs(off(cells)) <= cells.ground_error.dropna()).mean()


@pytest.mark.parametrize("bearing", [0, 90])
@pytest.mark.parametrize("degrees", [10, 20, 30])
def test_a_bare_slope_is_bare(rng, degrees, bearing):
    cells = made_up.bare_slope(rng, degrees, bearing).cells(METRICS)
    assert cells.ground.notna().mean() > 0.95
    assert abs(off(cells).mean()) < 0.3
    assert cells.cover.mean() < 0.1
    assert held(cells) > 0.75


def test_low_plants_are_no_bare_slope(rng):
    scenes = (made_up.track(rng, trees=5, cover=0.6, signal=s, noise=n) for s, n in made_up.BEAMS)
    cells = real.side_by_side(made_up.turned(scene, 0.2) for scene in scenes).cells(METRICS)
    assert abs(off(cells).median()) < 0.4
    assert abs((cells.canopy_height - cells.true_height).median()) < 1


@pytest.mark.parametrize("trees", [0, 20])
def test_cropped_noise_is_no_part_of_a_forest(rng, trees):
    cropped = made_up.track(rng, trees=trees, signal=2, noise=1.5, window=80)
    cells = real.side_by_side([cropped]).cells(METRICS)
    assert rmse(cells) < 1
    assert cells.canopy_height.median() == pytest.approx(trees, abs=1.5)


def test_noise_that_was_cropped_close_to_a_forest_is_mostly_found(rng):
    cropped = made_up.track(rng, trees=25, signal=2.7, noise=1, window=55, length=4000)
    cells = real.side_by_side([cropped]).cells(METRICS)
    assert (cells.canopy_height > 29).mean() < 0.25


def test_an_even_forest_around_dense_crowns_is_no_noise(rng):
    scene = made_up.track(rng, length=4000)
    parts = 0, rng.uniform(0, 30, scene.z.size), rng.normal(17, 1.5, scene.z.size)
    plants = np.choose(rng.choice(3, scene.z.size, p=[0.12, 0.6, 0.28]), parts)
    scene = scene._replace(z=scene.z + plants, above=scene.above + plants)
    cells = real.side_by_side([scene]).cells(METRICS)
    assert (cells.canopy_height < cells.true_height - 3).mean() < 0.02


def test_a_cell_with_only_a_surfaces_tail_is_bare(rng):
    ice = made_up.track(rng, made_up.plane(0, 0), signal=3, length=2000)
    is_dark = ice.y % 200 < 28
    kept = ~is_dark | (rng.random(ice.y.size) < 0.05)
    ice = ice._replace(z=ice.z - 1.5 * is_dark)
    site = real.side_by_side([real.Scene(*(own[kept] for own in ice[:4]), ice.ground_at)])
    lc.write_hive(store := {}, site.lon, site.lat, site.z)
    hive, names = lc.open_hive(store), ["canopy_height", "rh50", "ground"]
    for found in (hive.cell_metrics(names=names), hive.pixel_metrics(names=names, pixel_size=10)):
        assert found.rh50.min() < -0.5
        assert found.canopy_height.min() == 0
    assert hive.cell_metrics(names=names, ground=302).canopy_height.max() < -1


@pytest.mark.parametrize(("depth", "bed"), [(1, 0.3), (2, 1), (5, 0.5)])
def test_one_pass_gives_a_lakes_level(rng, depth, bed):
    cells = real.side_by_side([made_up.lake(rng, noise=1, depth=depth, bed=bed)]).cells(METRICS)
    assert (abs(off(cells)) < 0.15).mean() > 0.9
    assert cells.ground.median() == pytest.approx(100, abs=0.03)
    assert cells.cover.mean() < 0.02


@pytest.mark.parametrize(("trees", "limit"), [(0, 0.6), (25, 2)])
def test_by_day_strays_are_no_treetops(rng, trees, limit):
    scene = made_up.track(rng, trees=trees, signal=2.7, noise=6, length=5000)
    cells = real.side_by_side([scene]).cells(METRICS)
    assert np.sqrt(((cells.canopy_height - cells.true_height) ** 2).mean()) < limit
    assert (cells.canopy_height > trees + 4).mean() < 0.015


@pytest.mark.parametrize("noise", [0, 3])
def test_a_lone_tree_is_kept(rng, noise):
    scene = made_up.track(rng, signal=2.7, noise=noise)
    is_tree = (abs(scene.y) < 6) & np.isfinite(scene.above) & (rng.random(scene.y.size) < 0.6)
    crown = is_tree * rng.uniform(12, 20, is_tree.size)
    scene = scene._replace(z=scene.z + crown, above=scene.above + crown)
    heights = real.side_by_side([scene]).cells(METRICS).canopy_height
    assert heights.max() == pytest.approx(19, abs=2)
    assert (heights > 3).sum() <= 3


@pytest.mark.parametrize(("trees", "aloft"), [(0, 60), (0, 100), (20, 80)])
def test_a_cluster_of_noise_far_aloft_is_no_tree(rng, trees, aloft):
    """ATL03's confidence is high wherever photons bunch, as noise does by chance."""
    scene = made_up.track(rng, trees=trees, length=2000)
    at = np.flatnonzero((scene.y % 200 < 20) & (rng.random(scene.y.size) < 0.5))
    strays = scene.ground_at(scene.x[at], scene.y[at]) + aloft + rng.uniform(0, 3, at.size)
    site = real.side_by_side([made_up.with_points(scene, at, strays)])
    lc.write_hive(store := {}, site.lon, site.lat, site.z)
    for ground in ("auto", site.ground_at):
        hive, options = lc.open_hive(store), {"names": "canopy_height", "ground": ground}
        for found in (hive.cell_metrics(**options), hive.pixel_metrics(pixel_size=60, **options)):
            assert found.canopy_height.max() == pytest.approx(trees, abs=3)


@pytest.mark.parametrize(("trunk", "cover"), [(40, 0.2), (60, 0.5)])
def test_a_crown_on_a_tall_bare_trunk_is_kept(rng, trunk, cover):
    scene = made_up.track(rng, signal=2.7, length=2000)
    crowns = rng.uniform(trunk + 10, trunk + 30, 200)[(scene.y // 15).astype(int)]
    crowns = (crowns - rng.uniform(0, 10, crowns.size)) * (rng.random(crowns.size) < cover)
    scene = scene._replace(z=scene.z + crowns, above=scene.above + crowns)
    cells = real.side_by_side([scene]).cells(METRICS)
    assert cells.canopy_height.notna().mean() > 0.9
    assert (cells.canopy_height - cells.true_height).median() == pytest.approx(0, abs=1)


def test_by_day_the_trees_on_a_given_ground_are_whole(rng):
    site = real.side_by_side([made_up.track(rng, trees=25, signal=2.7, noise=6, length=3000)])
    cells = site.cells("canopy_height", ground=site.ground_at)
    assert abs((cells.canopy_height - cells.true_height).median()) < 1
    assert (cells.canopy_height > 29).mean() < 0.02


def test_what_a_filter_left_is_noise_on_a_given_ground_too(rng):
    site = real.side_by_side([made_up.track(rng, signal=2.7, noise=0.15, window=19, length=3000)])
    heights = site.cells("canopy_height", ground=site.ground_at).canopy_height
    assert (heights > 3).mean() < 0.15


def test_the_middle_of_a_level_even_layer_is_the_ground(rng):
    """As a slope looks once an elevation model is taken off."""
    scene = made_up.track(rng, made_up.plane(15, 90), signal=2.7, noise=0.3, window=60, length=3000)
    cells = real.side_by_side([scene._replace(ground_at=lambda x, y: 300 + 0 * y)]).cells(METRICS)
    assert abs(off(cells).mean()) < 0.15
    assert cells.cover.mean() < 0.1


def test_a_network_is_its_matrices_in_any_batch(rng):
    network, inputs = choice.Network("", (8, 12, 4)), rng.normal(0, 30, (203, 8)).astype("f4")
    inputs[0, :3] = np.nan, np.inf, -np.inf
    x, parts = np.nan_to_num(inputs.clip(-60, 60)), []
    x = x / np.sqrt(abs(x) + 0.01)
    for size in network.units[1:]:
        bias, matrix = rng.normal(0, 1, size), rng.normal(0, 1, (x.shape[1], size))
        parts += [bias, matrix.reshape(-1, 4, size // 4, 4).swapaxes(1, 2).ravel()]
        x = np.maximum(expected := x @ matrix + bias, 0)
    network.weights = as_input(np.concatenate(parts), np.float32)
    np.testing.assert_allclose(network(inputs).T, expected, atol=1e-3)
    assert network(inputs[101:]).tobytes() == network(inputs)[:, 101:].tobytes()


@pytest.mark.parametrize(("noise", "window"), [(0.5, 300), (6, 300), (1.5, 90)])
def test_the_rate_of_noise_is_unbiased(rng, monkeypatch, noise, window):
    rates, measure = [], photons.Photons._noise

    def recording(self, found):
        rates.append((result := measure(self, found)).rate.sum())
        return result

    monkeypatch.setattr(photons.Photons, "_noise", recording)
    scene = made_up.track(rng, trees=15, noise=noise, window=window, length=4000)
    real.side_by_side([scene]).measured("canopy_height")
    assert sum(rates) == pytest.approx(4000 * noise / window, rel=0.08)


@pytest.mark.usefixtures("_lidar")
@pytest.mark.parametrize("confidence", [-2, 2])
@pytest.mark.parametrize("pond", [1, 3])
def test_amerys_ice_and_lakes(pond, confidence):
    ice, lakes = (real.amery(pond, confidence, lake=lake).cells(METRICS) for lake in (False, True))
    assert rmse(ice) < 0.4
    assert ice.canopy_height.median() < 0.5
    assert (abs(lakes.ground - lakes.true_ground) < 0.3).mean() > 0.9
    water = real.amery(pond, confidence, lake=True, least_depth=real.OPEN_WATER).cells(METRICS)
    assert (abs(water.ground - water.true_ground) < 0.15).mean() > 0.95
    assert abs(off(water).median()) < 0.03


@pytest.mark.usefixtures("_lidar")
@pytest.mark.parametrize("confidence", [-2, 2])
def test_wyoming_against_atl08(confidence):
    cells = real.wyoming(confidence).cells(METRICS)
    assert cells.ground.notna().mean() > 0.9
    assert rmse(cells) < 1.4
    assert np.sqrt(((cells.canopy_height - cells.true_height) ** 2).mean()) < 3


@pytest.mark.exhaustive
@pytest.mark.usefixtures("_lidar")
def test_noisy_tracks_and_their_errors():
    sites = []
    for name, limit in {"Wellington": 6, "ISPRS 53": 3.5, "Megaplot": 2.5, "bcts_2": 1}.items():
        sites.append(cells := real.tracks([real.survey(name)], [0, 1], noisy=True).cells(METRICS))
        assert cells.canopy_height.notna().mean() > 0.9
        assert rmse(cells) < limit
        assert held(cells) > 0.75
    assert 0.85 < held(pd.concat(sites, ignore_index=True)) < 0.95


@pytest.mark.exhaustive
@pytest.mark.usefixtures("_lidar")
@pytest.mark.parametrize(("name", "limit"), [("bcts_2", 0.42), ("Wellington", 4)])
def test_a_forest_without_noise_keeps_its_treetops(name, limit):
    cells = real.tracks([real.survey(name)], range(200, 204), noisy=False).cells(METRICS)
    assert np.sqrt(((cells.canopy_height - cells.true_height) ** 2).mean()) < limit


@pytest.mark.usefixtures("_lidar")
def test_a_clear_peak_does_not_hold_the_ground_across_a_cliff():
    assert rmse(real.side_by_side([real.survey("ISPRS 53")]).cells(METRICS)) < 1.9


@pytest.mark.exhaustive
def test_training_learns_that_a_surface_is_not_its_tail(rng, monkeypatch):
    from benchmarks import train_photons

    lots = [(None, *train_photons.made_up(seed)) for seed in range(12)]
    fitted = train_photons.networks(lots, epochs=40)
    for network, weights in zip(train_photons.NETWORKS, fitted, strict=True):
        monkeypatch.setattr(network, "weights", weights)
    cells = real.side_by_side([made_up.lake(rng)]).cells(METRICS)
    assert abs(off(cells)).median() < 0.1


def test_fine_cells_over_water_are_level(rng):
    site = real.side_by_side([made_up.lake(rng, signal=6)])
    lc.write_hive(store := {}, site.lon, site.lat, site.z, orders=(9, 15, 21))
    assert abs(lc.open_hive(store).cell_metrics().ground - 100).quantile(0.9) < 0.15
