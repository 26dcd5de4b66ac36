"""Low cloud is no forest, on any ground, and a forest as tall is no cloud."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import made_up_sites as made_up
from benchmarks import photon_sites
from benchmarks.photon_sites import side_by_side
from leafcube.analysis.ground import fog
from leafcube.kernels import bands
from tests.support import needs

pytestmark = pytest.mark.kernels
METRICS = ["ground", "canopy_height"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("base", "depth"), [(40, 20), (40, 50), (60, 50), (80, 20), (20, 150)])
def test_fog_is_no_forest_and_no_ground(rng, base, depth):
    hive = (site := made_up.foggy(rng, base, depth)).hive()
    for ground in (site.ground_at, "auto"):
        cells = hive.cell_metrics(names=METRICS, ground=ground)
        assert (cells.canopy_height > 33).mean() < 0.02
        pixels = hive.pixel_metrics(
            names=["canopy_height", "weight"], pixel_size=100, ground=ground
        )
        assert (pixels.canopy_height > 33).sum() < 0.05 * (pixels.weight > 0).sum()
    off = cells.ground - site.ground_at(cells.lon.to_numpy(), cells.lat.to_numpy())
    assert (abs(off) < 3).mean() > 0.25
    assert (off > 30).mean() < 0.002


def test_the_land_beside_fog_keeps_its_trees(rng):
    clear = made_up.track(rng, trees=25, signal=2.7, length=4000)
    site = side_by_side([made_up.under_cloud(rng, clear, base=45, depth=30, photons=2, reach=600)])
    cells = site.cells(METRICS)
    is_beside = abs(cells.lat - photon_sites.CENTRE[1]) * 111_200 > 750
    assert cells.canopy_height[is_beside].between(15, 28).mean() > 0.98
    assert (cells.canopy_height[~is_beside] > 33).mean() < 0.05


def test_fog_on_one_pass_of_three_is_no_forest(rng):
    first, *others = (made_up.track(rng, trees=20, length=3000) for _ in range(3))
    passes = [made_up.under_cloud(rng, first, base=50, depth=30, photons=2), *others]
    points = (np.concatenate([scene[k] for scene in passes]) for k in range(4))
    cells = side_by_side([photon_sites.Scene(*points, made_up.rolling)]).measured(METRICS)
    assert cells.ground.notna().mean() > 0.95
    assert (cells.canopy_height > 28).mean() < 0.02


@pytest.mark.parametrize(("base", "depth"), [(40, 20), (60, 50), (500, 30), (500, 1000)])
def test_opaque_cloud_is_no_forest_on_a_given_ground(rng, base, depth):
    site = made_up.foggy(rng, base, depth, passing=0)
    assert (site.measured(METRICS, ground=site.ground_at).canopy_height > 33).mean() < 0.02


@pytest.mark.parametrize("trees", [0, 25])
def test_land_far_above_a_given_ground_is_no_cloud(rng, trees):
    cells = side_by_side([made_up.track(rng, trees=trees, signal=2.7)]).cells(METRICS, ground=0)
    assert (abs(cells.canopy_height - cells.true_ground - cells.true_height) < 4).mean() > 0.95


@pytest.mark.parametrize("noise", [0, 5])
def test_an_even_forest_of_45_m_is_never_fog(rng, noise):
    scene = made_up.track(rng, made_up.plane(0, 0), trees=45, signal=2.7, noise=noise, length=3000)
    cells = side_by_side([scene]).cells(METRICS)
    assert cells.canopy_height.notna().sum() == cells.ground.notna().sum() > 0.95 * len(cells)


def test_nor_are_the_tall_treetops_of_a_sparse_table(rng):
    y = np.arange(-2500.0, 2500, 25)
    above = rng.uniform(30, 75, y.size) * (rng.random(y.size) < 0.4)
    scene = photon_sites.Scene(0 * y, y, made_up.rolling(0, y) + above, above, made_up.rolling)
    cells = side_by_side([scene]).cells(METRICS)
    assert cells.canopy_height.count() == cells.ground.count() > 50


@pytest.mark.exhaustive
@pytest.mark.parametrize("height", [60, 90])
@pytest.mark.parametrize("name", ["bcts_2", "Megaplot"])
def test_real_crowns_as_tall_as_fog_are_kept(rng, name, height):
    needs.data("lidar")
    for module in ("laspy", "scipy"):
        needs.peer(module)
    cells = made_up.giants(rng, photon_sites.survey(name), height).cells(METRICS)
    assert cells.canopy_height.count() > 0.85 * cells.ground.count()


@pytest.mark.parametrize("ground", ["auto", 300])
def test_doubtful_fog_is_judged_alike_in_any_area(rng, ground):
    scene = made_up.track(rng, made_up.plane(0, 0), length=4000)
    crowns = (rng.normal(0, 1, 400) * np.linspace(0, 9, 400))[(scene.y // 10).astype(int)]
    above = (60 + crowns) * rng.beta(4, 1.5, crowns.size) * (rng.random(crowns.size) < 0.7)
    hive = (site := side_by_side([scene._replace(z=scene.z + above)])).hive()
    whole = hive.cell_metrics(names=METRICS, ground=ground).set_index("id")
    assert 0.1 < whole.canopy_height.notna().mean() < 0.9
    for south in np.linspace(site.lat.min(), site.lat.max(), 40, endpoint=False):
        area = hive.select(bbox=(site.lon[0] - 0.01, south, site.lon[0] + 0.01, south + 0.0009))
        part = area.cell_metrics(names=METRICS, ground=ground).set_index("id")
        pd.testing.assert_frame_equal(part, whole.loc[part.index], check_exact=True)


@pytest.mark.exhaustive
def test_training_learns_fog(rng, monkeypatch):
    from benchmarks import train_fog

    weights = train_fog.network([train_fog.questions(seed) for seed in range(8)], epochs=100)
    monkeypatch.setattr(fog.NETWORK, "weights", weights)
    cells = made_up.foggy(rng, 50, 30).measured(METRICS)
    assert cells.ground.notna().mean() > 0.5
    assert (cells.canopy_height > 33).mean() < 0.2


@given(st.integers(0, 2**32), st.integers(1, 20), st.sampled_from([1, 10, 100]))
def test_bands_are_those_of_a_plain_comparison(seed, sites, spread):
    rng = np.random.default_rng(seed)
    cells, sizes = np.sort(rng.choice(64, sites, replace=False)), rng.integers(1, 9, sites)
    means, weights = rng.normal(0, spread, sizes.sum()), 1.0 * rng.integers(1, 4, sizes.sum())
    points, slopes = rng.normal(0, 30, (sites, 3)), rng.normal(0, 0.3, (3, 3))
    photons = np.r_[0, sizes.cumsum()], means, weights, cells, points
    planes = np.zeros((3, 3)), np.array([np.nan, 9, 0]), slopes
    near = sites * np.arange(4), np.tile(np.arange(sites), 3)
    found = np.zeros((3, bands.BANDS, bands.COLUMNS))
    bands.tally(*photons, *planes, *near, np.zeros((3, 3, bands.BANDS + 1)), found)

    band = (means - (points @ slopes[2]).repeat(sizes) - bands.LOWEST) // bands.DEPTH
    inside, owners = weights * np.equal.outer(np.arange(bands.BANDS), band), cells.repeat(sizes)

    def compared(together, among):
        """Return the excess and the due of the pairs that are together, among some photons."""
        some, others = inside * among, ~np.eye(band.size, dtype=bool)
        own, everyone = (
            np.sum(some @ pairs * some, axis=1) for pairs in (together & others, others)
        )
        total = some.sum(axis=0)
        share = total @ (together & others) @ total / max(total @ others @ total, 1)
        return np.array([own - share * everyone, share * everyone * (1 - share)])

    site, group = (np.equal.outer(keys, keys) for keys in (owners, owners >> 4))
    in_groups = sum(compared(site, owners >> 4 == key) for key in range(4))
    expected = np.vstack([inside.sum(axis=1), in_groups, compared(group, True)])
    np.testing.assert_allclose(found[2], expected.T, atol=1e-8)
    assert not found[0].any()
