"""The ground finders and the metrics, on scenes whose answers are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.writers.demo import demo_surfaces
from tests.support import needs

pytestmark = pytest.mark.kernels
FIELD = "h_tdigest"
ALL = ["ground", "ground_quality", "top", "rh50", "canopy_height", "cover", "pai", "fhd", "p5"]
CORNER = (-76.5527, 38.9032)  # where four leaves meet


def projection(centre=CORNER):
    return needs.peer("pyproj").Proj(proj="aeqd", lon_0=centre[0], lat_0=centre[1], ellps="WGS84")


def rolling(x, y):
    return 300 + 8 * np.sin(x / 70) + 5 * np.cos(y / 50)


def photons(terrain=rolling, trees=20, noise=0, headings=(0.3,), length=500):
    """Return x, y and z of 2 photons a metre, and noise; of a cloud if there are no headings."""
    rng, count = np.random.default_rng(0), 2 * length * len(headings) or 30_000
    total = count + int(count * noise / 2)
    if headings:
        along, heading = length * (rng.random(total) - 0.5), rng.choice(headings, total)
        x, y = along * np.cos(heading), along * np.sin(heading)
    else:
        x, y = rng.uniform(-80, 80, (2, total))
    above = trees * rng.beta(6, 1, total) * (rng.random(total) < 0.7) + rng.normal(0, 0.15, total)
    above[count:] = rng.uniform(-200, 200, total - count)
    return x, y, terrain(x, y) + above


def hive_of(x, y, z, weights=None, centre=CORNER, store=None, **options):
    store = {} if store is None else store
    lc.write_hive(store, *projection(centre)(x, y, inverse=True), z, weights, **options)
    return lc.open_hive(store)


def one_cell(z, weights=None):
    return hive_of(np.zeros(len(z)), np.zeros(len(z)), z, weights)


def ground_errors(cells, terrain=rolling, centre=CORNER):
    return cells.ground - terrain(*projection(centre)(cells.lon.to_numpy(), cells.lat.to_numpy()))


def waveform(ground=100.0, trees=22.0, share=0.4, width=1.0):
    z = np.arange(ground - 15, ground + 45, 0.15)
    flux = share * np.exp(-0.5 * ((z - ground) / width) ** 2) / width
    flux += (1 - share) * np.exp(-0.5 * ((z - ground - trees) / 3) ** 2) / 3
    kept = flux > 0.02 * flux.max()
    return z[kept], flux[kept] / flux[kept].sum()


@pytest.mark.parametrize(
    ("scene", "order", "limit"),
    [
        ({}, 19, 0.7),
        ({"noise": 8}, 19, 0.7),
        ({"noise": 30}, 19, 1),
        ({"noise": 8, "trees": 60}, 19, 1),
        ({"noise": 8, "headings": (0.3, 1.4)}, 19, 0.7),
        ({"headings": ()}, 19, 0.5),
        ({"noise": 8}, 17, 2.5),
        ({"noise": 8}, 21, 0.6),
    ],
)
def test_the_ground_and_the_trees_are_found(scene, order, limit):
    cells = hive_of(*photons(**scene), orders=(9, order - 4, order)).cell_metrics(FIELD)
    assert cells.ground.notna().mean() > 0.95
    assert np.sqrt((ground_errors(cells) ** 2).mean()) < limit
    assert cells.canopy_height.median() == pytest.approx(scene.get("trees", 20), rel=0.12)
    assert cells.cover.mean() == pytest.approx(0.7 / (0.7 + 1.5 * 0.3), abs=0.2)
    np.testing.assert_allclose(cells.top - cells.ground, cells.canopy_height, atol=1e-9)


@pytest.mark.parametrize("centre", [(180, -17), (0, 90), (33, -90), (45, 41.9378)])
def test_poles_and_seams_are_like_anywhere(centre):
    cells = hive_of(*photons(noise=8, headings=(0.3, 1.4)), centre=centre).cell_metrics(FIELD)
    assert np.sqrt((ground_errors(cells, centre=centre) ** 2).mean(skipna=False)) < 0.8


@pytest.mark.parametrize("order", [15, 17, 19, 21])
def test_a_cell_does_not_depend_on_the_area_or_the_chunks(order):
    scene = photons(noise=6, headings=(0.3, 1.4, 2.2), length=1200)
    small, large = (hive_of(*scene, orders=(n, order - d, order)) for n, d in ((12, 3), (9, 6)))
    whole = large.cell_metrics(FIELD, ALL).set_index("id")
    pd.testing.assert_frame_equal(
        small.cell_metrics(FIELD, ALL, threads=1).set_index("id"), whole, check_exact=True
    )
    for cell in whole.index[:: len(whole) // 8]:
        alone = small.cell_metrics(FIELD, ALL, ids=[cell]).set_index("id")
        pd.testing.assert_frame_equal(alone, whole.loc[[cell]], check_exact=True)


@pytest.mark.parametrize("headings", [(), (0.0,)])
def test_a_bare_slope_has_no_trees_and_knows_its_error(headings):
    def steep(x, y):
        return np.tan(np.radians(30)) * x

    hive = hive_of(*photons(steep, trees=0, headings=headings))
    cells = hive.cell_metrics(FIELD).query("weight > 10")
    assert hive.canopy(FIELD, ground="p5").canopy_height.median() > 2.5
    assert cells.canopy_height.quantile(0.95) < 1.5
    assert abs(ground_errors(cells, steep).median()) < 0.5
    assert (abs(ground_errors(cells, steep)) <= cells.ground_error).mean() > 0.75
    broad = one_cell(*waveform(share=1, width=3.3)).cell_metrics(FIELD)
    assert broad.ground_quality.item() < 0.5


@pytest.mark.parametrize("noise", [0.01, 0.04, 0.2, 2])
@pytest.mark.parametrize("ground", ["auto", 40])
def test_noise_makes_no_trees_on_bare_ground(noise, ground):
    x, y, z = photons(lambda x, y: 40, trees=0, noise=noise, headings=())
    heights = hive_of(2.5 * x, 2.5 * y, z).cell_metrics(FIELD, ground=ground).canopy_height
    assert (heights > 3).mean() < 0.02
    assert heights.max() < 30  # two strays that happen to meet pass for a tree, but only nearby


def test_noise_alone_has_no_heights():
    x, y, z = photons(noise=8)
    cells = hive_of(x[1000:], y[1000:], z[1000:]).cell_metrics(FIELD, ALL)
    assert cells.drop(columns="p5").loc[:, "ground":].notna().mean().max() < 0.1


@pytest.mark.parametrize("z", [[10], [10, 14, 30], [10, 10, 40, 40, 40], [10, 10, 10, 900]])
def test_a_lone_cell_has_its_lowest_photons_for_the_ground(z):
    assert one_cell(z).cell_metrics(FIELD).ground.item() == pytest.approx(10, abs=0.05)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.floats(-500, 9000, width=32), min_size=1, max_size=60), st.integers(0, 100))
def test_percentiles_of_counts_are_numpys(z, percent):
    hive, expected = one_cell(z), np.quantile(z, percent / 100)
    found = hive.cell_metrics(FIELD, [f"p{percent}", "cover"])[f"p{percent}"].item()
    assert found == pytest.approx(expected, abs=1e-9)
    assert hive.quantiles(FIELD, percent / 100).height.item() == found


def test_the_median_of_two_photons_lies_between_them():
    assert one_cell([10, 30]).quantiles(q=0.5).height.item() == 20


@pytest.mark.parametrize("total", [1e-9, 1, 2, 5])
def test_nothing_depends_on_the_unit_of_flux(total):
    z, flux = waveform()
    z, flux = np.append(z, 600), np.append(flux, 0.03)
    scaled, usual = one_cell(z, flux * total), one_cell(z, flux * 1e4)
    for ask in (
        lambda hive: hive.canopy(FIELD, top_percentile=90).drop_vars("total_weight"),
        lambda hive: hive.quantiles(FIELD).height,
        lambda hive: hive.cube(FIELD, above_ground=True)[["z", "ground"]],
        lambda hive: hive.pixel_metrics(FIELD, [*ALL, "pavd"]),
        lambda hive: hive.pixel_metrics(FIELD, ALL, ground="photons"),
    ):
        xr.testing.assert_allclose(ask(scaled), ask(usual), atol=1e-3)


def test_a_waveform_gives_its_modes_and_l2bs_relations():
    found = one_cell(*waveform()).pixel_metrics(FIELD, [*ALL, "pavd"]).squeeze()
    assert found.ground == pytest.approx(100, abs=0.02)
    assert found.canopy_height == pytest.approx(22 + 1.83 * np.hypot(3, 0.9), abs=0.5)
    assert found.ground_quality > 0.7
    assert found.cover == pytest.approx(0.64 / (0.64 + 1.5 * 0.36), abs=0.02)
    assert found.pai == pytest.approx(-2 * np.log(1 - found.cover.item()))
    assert found.pavd.idxmax() == 20
    assert 5 * (found.pavd.sum() - found.pavd[0] / 2) == pytest.approx(found.pai.item())


def test_plant_area_of_photons_by_its_definition():
    found = one_cell([0, 0.2, 7.5, 7.6, 12.5, 12.6]).pixel_metrics(FIELD, [*ALL, "pavd"], ground=0)
    above = -2 * np.log(1 - np.array([4, 4, 2] + [0] * 27) / 7)
    shares = np.array([above[0] - above[2], above[2]]) / above[0]
    np.testing.assert_allclose(found.pavd.values.ravel(), -np.gradient(above, 5), atol=1e-12)
    assert found.fhd.item() == pytest.approx(-(shares * np.log(shares)).sum())
    assert found.rh50.item() == pytest.approx(7.55)
    assert np.isnan(found.ground_quality.item())


def test_the_ground_may_be_another_field_whose_gaps_are_filled():
    x, y, z = photons(headings=())
    hive_of(x, y, z, store=(store := {}))
    low = (z - rolling(x, y) < 0.5) & (np.hypot(x, y) > 20)
    hive = hive_of(x[low], y[low], z[low], store=store, field="terrain", if_exists="append")
    cells = hive.cell_metrics(FIELD, ground="terrain")
    assert abs(ground_errors(cells)).max(skipna=False) < 1.5
    assert cells.ground_quality.min() < 0.9 < cells.ground_quality.median() < 1
    canopy, cube = hive.canopy(FIELD, ground="terrain"), hive.cube(FIELD, ground="terrain")
    xr.testing.assert_equal(canopy.ground, cube.ground)
    with pytest.raises(ValueError, match=r"'photons'.*'terrain'.*got 'terain'"):
        hive.canopy(FIELD, ground="terain")


def test_cubes_pairs_and_canopy_take_the_finders():
    hive = pickle.loads(pickle.dumps(hive_of(*photons(noise=8))))
    expected = hive.pixel_metrics(FIELD, "ground").ground.values
    for found in (
        hive.canopy(FIELD, ground="auto").ground,
        hive.cube(FIELD, ground="photons").ground,
        lc.pair(hive, FIELD, hive, FIELD, ground="auto").ground_b,
    ):
        np.testing.assert_array_equal(found, expected)


def test_a_percentile_is_the_ground_only_when_it_is_named():
    hive = hive_of(*photons(noise=4))
    found = hive.cell_metrics(names=["ground", "p7.5"], ground="p7.5")
    assert found.ground.equals(found["p7.5"])
    assert "percentile 7.5" in found.attrs["definition"]
    with pytest.raises(TypeError, match="no option 'ground_percentile'.*ground,"):
        hive.canopy(ground_percentile=5)


def test_the_field_may_be_left_out_only_if_there_is_one():
    hive = hive_of(*(scene := photons()), store=(store := {}))
    xr.testing.assert_identical(hive.pixel_metrics(), hive.pixel_metrics(FIELD))
    with pytest.raises(ValueError, match="names="):
        hive.pixel_metrics(["ground", "cover"])
    hive = hive_of(*scene, store=store, field="other", if_exists="append")
    with pytest.raises(ValueError, match=f"{FIELD}.*other|other.*{FIELD}"):
        hive.pixel_metrics()
    assert list(hive.cell_metrics(names="count")) == ["id", "lon", "lat", "count"]


@pytest.mark.parametrize("name", ["p101", "rh", "p-5", "P50", "height"])
def test_a_wrong_name_is_refused_with_the_right_ones(name):
    with pytest.raises(ValueError, match="canopy_height"):
        one_cell([1.0]).cell_metrics(FIELD, name)


def test_the_rugged_demo_defeats_the_percentile_but_not_the_finder():
    demo = lc.write_demo_hive(store := {}, scene="rugged")
    cells = lc.open_hive(store).cell_metrics(demo.field, ALL, (-76.56, 38.905, -76.55, 38.915))
    ground = demo_surfaces(cells.lon, cells.lat, "rugged")[0]
    assert abs(cells.p5 - ground).mean() > 30
    assert abs(cells.ground - ground).median() < 1.5
