"""The photon finder on ice, water, slopes, noise and cloud, made up and real."""

import numpy as np
import pandas as pd
import pytest

import leafcube as lc
from benchmarks import made_up_sites as made_up
from benchmarks import photon_sites as real
from leafcube.analysis.ground import photons
from tests.support import needs

pytestmark = pytest.mark.kernels
METRICS = ["ground", "ground_error", "canopy_height", "cover"]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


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


@pytest.mark.parametrize("window", [60, 100, 400])
def test_noise_alone_has_no_canopy_however_it_was_cropped(rng, window):
    assert made_up.noise_alone(rng, window).measured(METRICS).canopy_height.notna().mean() < 0.02


@pytest.mark.parametrize("trees", [0, 20])
def test_cropped_noise_is_no_part_of_a_forest(rng, trees):
    cropped = made_up.track(rng, trees=trees, signal=2, noise=1.5, window=80)
    cells = real.side_by_side([cropped]).cells(METRICS)
    assert rmse(cells) < 1
    assert cells.canopy_height.median() == pytest.approx(trees, abs=1.5)


@pytest.mark.parametrize("depth", [15, 100, 1000])
def test_cloud_is_neither_ground_nor_trees(rng, depth):
    thin = made_up.cloudy(rng, depth, passing=0.5).cells(METRICS)
    assert thin.ground.notna().mean() > 0.9
    assert rmse(thin) < 1
    assert thin.canopy_height.quantile(0.98) < 30  # a stray of noise may pass for a treetop
    assert thin.canopy_height.max() < 50
    hidden = made_up.cloudy(rng, depth, passing=0).measured(METRICS)
    assert hidden.ground.notna().mean() < (0.03 if depth < 20 else 0.02)  # it may pass for plants


@pytest.mark.parametrize(("depth", "bed"), [(1, 0.3), (2, 1), (5, 0.5)])
def test_one_pass_gives_a_lakes_level(rng, depth, bed):
    cells = real.side_by_side([made_up.lake(rng, noise=1, depth=depth, bed=bed)]).cells(METRICS)
    assert (abs(off(cells)) < 0.15).mean() > 0.9
    assert cells.ground.median() == pytest.approx(100, abs=0.03)
    assert cells.cover.mean() < 0.02


def test_the_top_of_a_cliff_is_no_cloud(rng):
    def cliff(x, y):
        return 300 + 200.0 * (y > 0) + 0 * x

    cells = real.side_by_side([made_up.track(rng, cliff, signal=2, noise=2)]).cells(METRICS)
    assert (abs(cells.ground - cells.true_ground) < 0.5).mean() > 0.9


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
    water = lakes[~lakes.lat.between(*real.AMERY_LID)]
    assert (abs(water.ground - water.true_ground) < 0.15).mean() > 0.9
    assert abs(off(water).median()) < 0.03


@pytest.mark.usefixtures("_lidar")
@pytest.mark.parametrize("confidence", [-2, 2])
def test_wyoming_against_atl08(confidence):
    cells = real.wyoming(confidence).cells(METRICS)
    assert cells.ground.notna().mean() > 0.9
    assert rmse(cells) < 1.4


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
def test_training_learns_that_a_surface_is_not_its_tail(rng, monkeypatch):
    from benchmarks import train_photons, training_scenes

    canopy = training_scenes.Canopy(real.Scene(*rng.uniform(0, 20, (4, 500)), None))
    weights = train_photons.network([("made up", train_photons.made_up(canopy, 0))], epochs=40)
    weights.flags.writeable = False
    monkeypatch.setattr(photons, "_network", lambda: weights)
    cells = real.side_by_side([made_up.lake(rng)]).cells(METRICS)
    assert abs(off(cells)).median() < 0.3


def test_fine_cells_over_water_are_level(rng):
    site = real.side_by_side([made_up.lake(rng, signal=6)])
    lc.write_hive(store := {}, site.lon, site.lat, site.z, orders=(9, 15, 21))
    assert abs(lc.open_hive(store).cell_metrics().ground - 100).quantile(0.9) < 0.15
