"""Where the photons are only cloud or noise there is no ground, and what resembles them has one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import made_up_sites as made_up
from benchmarks.photon_sites import Scene, side_by_side
from leafcube.kernels import pairs

pytestmark = pytest.mark.kernels
METRICS = ["ground", "canopy_height"]


def valued(scenes):
    return side_by_side(scenes).measured(METRICS).ground.notna().mean()


@pytest.mark.parametrize("window", [60, 100, 400])
def test_noise_alone_has_no_canopy_however_it_was_cropped(rng, window):
    assert made_up.noise_alone(rng, window).measured(METRICS).canopy_height.notna().mean() < 0.02


@pytest.mark.parametrize(("noise", "window"), [(0.1, 100), (0.1, 150), (0.07, 400)])
def test_nor_has_the_faint_noise_of_a_night(rng, noise, window):
    options = {"signal": 0, "noise": noise, "window": window, "length": 3000}
    assert valued(made_up.track(rng, **options) for _ in range(9)) < 0.02


@pytest.mark.parametrize("terrain", [made_up.rolling, made_up.plane(30, 20)])
def test_points_as_sparse_as_that_keep_their_ground(rng, terrain):
    x, y = rng.uniform(-500, 500, (2, 300))
    assert valued([Scene(x, y, terrain(x, y), 0 * x, terrain)]) > 0.97
    assert valued([made_up.track(rng, terrain, signal=0.07, length=3000)]) > 0.97


def test_so_do_footprints_that_hold_only_a_ground_and_a_treetop(rng):
    y = np.arange(-1500.0, 1500, 60).repeat(2)
    above = rng.uniform(0, 30, y.size) * (np.arange(y.size) % 2)
    assert valued([Scene(0 * y, y, made_up.rolling(0, y) + above, above, made_up.rolling)]) > 0.97


@pytest.mark.parametrize("depth", [15, 30, 100, 1000])
def test_thin_cloud_is_neither_ground_nor_trees(rng, depth):
    cells = made_up.cloudy(rng, depth, passing=0.5).cells(METRICS)
    assert cells.ground.notna().mean() > 0.9
    assert np.sqrt(((cells.ground - cells.true_ground) ** 2).mean()) < 1
    assert cells.canopy_height.quantile(0.98) < 26
    assert cells.canopy_height.max() < 29  # trees of 25 m, on slopes of up to 9°


@pytest.mark.parametrize(("base", "depth"), [(60, 60), (80, 50), (80, 150)])
def test_low_cloud_makes_no_tree_taller_than_any_on_earth(rng, base, depth):
    clear = (made_up.track(rng, trees=trees, length=3000) for trees in (0, 0, 25))
    options = {"base": base, "depth": depth, "photons": 2}
    site = side_by_side(made_up.under_cloud(rng, scene, **options) for scene in clear)
    hive = site.hive()
    for found in (hive.cell_metrics(names=METRICS), hive.pixel_metrics(names=METRICS)):
        assert found.ground.count() > 0
        assert not (found.canopy_height > 116).any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("noise", [0, 8])
@pytest.mark.parametrize(("photons", "limit"), [(4, 0.005), (1, 0.04)])
@pytest.mark.parametrize("depth", [15, 30, 50, 100, 1000])
def test_opaque_cloud_has_no_ground(rng, depth, photons, limit, noise):
    site = made_up.cloudy(rng, depth, passing=0, noises=[noise] * 6, photons=photons)
    assert site.measured(METRICS).ground.notna().mean() < limit


@pytest.mark.parametrize("noise", [0, 6])
def test_a_level_closed_forest_as_deep_is_no_cloud(rng, noise):
    scene = made_up.track(rng, made_up.plane(0, 0), noise=noise, length=4000)
    crowns = rng.uniform(18, 30, 400)[(scene.y // 10).astype(int)]
    above = crowns * rng.beta(4, 1.5, crowns.size) * (rng.random(crowns.size) < 0.92)
    above *= np.isfinite(scene.above)
    assert valued([scene._replace(z=scene.z + above, above=scene.above + above)]) > 0.9


@pytest.mark.parametrize("depth", [80, 120, 1000])
def test_by_night_cloud_over_close_tracks_is_no_survey(rng, depth):
    clear = [made_up.track(rng, east=east, length=400) for east in range(0, 200, 20)]
    parts = [
        made_up.under_cloud(rng, s, base=500, depth=depth, photons=4, passing=0) for s in clear
    ]
    points = (np.concatenate([scene[k] for scene in parts]) for k in range(4))
    assert valued([Scene(*points, made_up.rolling)]) < 0.02


def test_the_top_of_a_cliff_is_no_cloud(rng):
    def cliff(x, y):
        return 300 + 200.0 * (y > 0) + 0 * x

    cells = side_by_side([made_up.track(rng, cliff, signal=2, noise=2)]).cells(METRICS)
    assert (abs(cells.ground - cells.true_ground) < 0.5).mean() > 0.9


def test_a_doubtful_layer_is_judged_alike_in_any_area(rng):
    scene = made_up.track(rng, made_up.plane(0, 0), signal=1.5, length=4000)
    crowns = rng.normal(0, 3.5, 400)[(scene.y // 10).astype(int)]
    site = side_by_side([scene._replace(z=scene.z + crowns + 20 * rng.beta(4, 1.5, crowns.size))])
    hive = site.hive()
    whole = hive.cell_metrics(names=METRICS).set_index("id")
    assert 0.1 < whole.ground.notna().mean() < 0.9
    for south in np.linspace(site.lat.min(), site.lat.max(), 40, endpoint=False):
        box = site.lon[0] - 0.01, south, site.lon[0] + 0.01, south + 0.0009
        part = hive.select(bbox=box).cell_metrics(names=METRICS).set_index("id")
        pd.testing.assert_frame_equal(part, whole.loc[part.index], check_exact=True)


@given(st.integers(0, 2**32), st.integers(1, 20), st.sampled_from([1, 10, 100]))
def test_pairs_are_those_of_a_plain_comparison(seed, sites, spread):
    rng = np.random.default_rng(seed)
    cells, sizes = np.sort(rng.choice(64, sites, replace=False)), rng.integers(1, 9, sites)
    means, weights = rng.normal(0, spread, sizes.sum()), 1.0 * rng.integers(1, 4, sizes.sum())
    found = np.zeros((2, pairs.GROUPS.size, pairs.LAGS.size))
    near = np.array([0, sites, 2 * sites]), np.tile(np.arange(sites), 2)
    work = np.zeros((pairs.GROUPS.size, pairs.BINS)), np.zeros(3 * pairs.BINS)
    levels = np.array([np.nan, 0])
    pairs.count(np.r_[0, sizes.cumsum()], means, weights, cells, levels, *near, *work, found)

    bins, owners = np.floor(means / pairs.DEPTH), cells.repeat(sizes)
    weights *= (bins >= -pairs.BINS / 2) & (bins < pairs.BINS / 2)
    products, apart = np.outer(weights, weights), abs(np.subtract.outer(bins, bins))
    np.fill_diagonal(products, 0)
    together = (np.equal.outer(owners >> bits, owners >> bits) for bits in pairs.GROUPS)
    expected = [[products[both & (apart <= lag)].sum() for lag in pairs.LAGS] for both in together]
    np.testing.assert_array_equal(found, [np.zeros_like(expected), expected])
