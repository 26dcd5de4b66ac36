"""Zones: pooled heights, edges, intervals, times and change, against known truths."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import leafcube as lc
from benchmarks import accuracy_zones as zones
from benchmarks.accuracy_zones import CRS, FORESTS, NIGHT, ORIGIN, STRONG, WEAK
from leafcube.cli import main
from tests.support import needs

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::leafcube.LeafcubeWarning")]
geopandas = needs.peer("geopandas")
FOREST = FORESTS["broadleaf"]
GRID = {"crs": CRS, "pixel_size": 200}


def write(x, y, z, weights=None, store=None, **options):
    store = {} if store is None else store
    lc.write_hive(store, *zones.degrees(x, y), z, weights, **options)
    return lc.open_hive(store)


def boxes(*bounds):
    shapes = shapely.box(*(np.add(own, ORIGIN[at % 2]) for at, own in enumerate(bounds)))
    return geopandas.GeoSeries(np.atleast_1d(shapes), crs=CRS)


def days(numbers):
    return np.datetime64("2020-01-01T06:00:00") + np.asarray(numbers) * np.timedelta64(1, "D")


@pytest.fixture(scope="module")
def seasons(tmp_path_factory):
    """Four passes in each of two years, with 5 m lost between them."""
    early = zones.passes(FOREST, 4, zones=(2, 3))
    late = zones.passes(FOREST, 4, zones=(2, 3), loss=5, year=2022, seed=1)
    root = tmp_path_factory.mktemp("seasons")
    zones.hive_of(early[0] + late[0], np.append(early[1], late[1]), root)
    return root


@pytest.mark.parametrize(("signal", "noise"), [(STRONG, NIGHT), (WEAK, NIGHT), (WEAK, zones.DAY)])
def test_heights_do_not_depend_on_the_beam(signal, noise):
    height, area, *_ = zones.beams(FOREST, signal, noise, width=200, length=600)
    true_height, true_area = FOREST.truth()
    assert height == pytest.approx(true_height, abs=0.5)
    assert area == pytest.approx(true_area, abs=0.3)


@pytest.mark.parametrize("name", ["uneven conifers", "two storeys"])
def test_the_beams_agree_by_day_in_small_pixels_of_sparse_crowns(name):
    strong, weak = (
        zones.beams(FORESTS[name], signal, zones.DAY, width=300, length=600)[2]
        for signal in (STRONG, WEAK)
    )
    assert weak == pytest.approx(strong, abs=1.2)


def test_a_clearing_does_not_take_the_height_of_the_forest_around_it():
    trees, clearings = zones.strips(WEAK, zones.DAY)
    assert trees.mean() == pytest.approx(FOREST.truth()[0], abs=1)
    assert np.median(clearings) < 0.7
    assert (clearings > 5).mean() <= 0.1


@pytest.mark.parametrize(("bare", "crowns"), [(0, [45]), (1, [20]), (5, [20]), (20, [24, 25])])
def test_a_few_clean_photons_keep_their_crown(bare, crowns):
    z = np.append(np.zeros(bare), crowns)
    found = write(0 * z, 0 * z, z).polygon_metrics(boxes(-30, -30, 30, 30), ground=0)
    assert found.canopy_height.item() == pytest.approx(np.percentile(z, 98, method="hazen"))


def test_a_grove_of_tall_trees_keeps_its_top_in_a_dense_survey():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 200, (2, 80_000))
    z = FOREST.heights(rng, x, y) * np.where(np.hypot(x - 100, y - 100) < 20, 1.6, 1)
    found = write(x, y, z).polygon_metrics(boxes(-30, -30, 230, 230), names="rh99.5", ground=0)
    assert found["rh99.5"].item() == pytest.approx(np.percentile(z, 99.5), abs=1)


@pytest.mark.parametrize("ground", [None, 200, "p20"])
def test_a_noisy_plot_is_the_same_whatever_else_is_asked_for(ground):
    rng = np.random.default_rng(0)
    hive = zones.hive_of([zones.track(rng, FOREST, x, 500, WEAK, zones.DAY) for x in (10, 50, 90)])
    plots = boxes([35, -300], [200, -300], [65, 400], [230, 800])
    both, alone = (hive.polygon_metrics(own, ground=ground) for own in (plots, plots[:1]))
    assert alone.canopy_height.notna().all()
    pd.testing.assert_frame_equal(both[:1], alone, check_exact=True)


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.integers(100, 600), st.integers(0, 100))
def test_relative_heights_without_noise_are_hazens_percentiles(seed, count, percent):
    x, y, z = np.random.default_rng(seed).uniform(0, 1, (3, count)).astype("f4").astype(float)
    found = write(30 * x, 30 * y, 8 * z).polygon_metrics(
        boxes(-30, -30, 60, 60), names=f"rh{percent}", ground=0
    )
    expected = np.percentile(8 * z, percent, method="hazen")
    assert found[f"rh{percent}"].item() == pytest.approx(expected, abs=1e-5)


def test_the_mean_of_cells_is_there_on_request():
    rng = np.random.default_rng(0)
    hive = zones.hive_of([zones.track(rng, FOREST, 50, 400, WEAK, NIGHT)])
    stand = boxes(-100, -100, 200, 500)
    pooled, mean = (hive.polygon_metrics(stand, combine=way) for way in (None, "mean"))
    assert mean.canopy_height.item() == pytest.approx(hive.cell_metrics().canopy_height.mean())
    assert pooled.canopy_height.item() > mean.canopy_height.item() + 1
    assert pooled.top.item() == pytest.approx(
        (pooled.ground + pooled.canopy_height).item(), abs=0.1
    )


def test_a_bare_slope_has_no_trees_in_a_zone():
    x, y = np.random.default_rng(0).uniform(0, 200, (2, 20_000))
    found = write(x, y, 0.5 * x).polygon_metrics(boxes(20, 20, 180, 180))
    assert found.canopy_height.item() < 1.5
    assert found.cover.item() < 0.05


def test_cloud_does_not_move_a_lakes_median():
    rng = np.random.default_rng(0)
    y = rng.uniform(0, 1000, 5000)
    z = np.where(y < 70, rng.uniform(300, 500, y.size), rng.normal(100, 0.05, y.size))
    lake = write(0 * y, y, z).polygon_metrics(boxes(-50, -50, 50, 1050), names="p50")
    assert lake.p50.item() == pytest.approx(100, abs=0.01)


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.integers(1, 400), st.integers(0, 100))
def test_percentiles_and_means_are_numpys_over_the_zone(seed, count, percent):
    x, y, z = np.random.default_rng(seed).uniform(0, 100, (3, count)).astype("f4").astype(float)
    found = write(x, y, z).polygon_metrics(boxes(-30, -30, 130, 130), names=[f"p{percent}", "mean"])
    assert found[f"p{percent}"].item() == pytest.approx(np.percentile(z, percent), abs=1e-9)
    assert found["mean"].item() == pytest.approx(z.mean())


def test_a_large_zone_is_the_same_alone_and_among_others():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 2000, (2, 700_000))
    hive = write(x, y, z := 4000 + 20 * rng.beta(2, 5, x.size) * (rng.random(x.size) < 0.7))
    stands, asked = (
        boxes([-50, 0], -50, [2050, 900], 2050),
        {"names": ["p75", "rh90"], "ground": 4000},
    )
    both, alone = hive.polygon_metrics(stands, **asked), hive.polygon_metrics(stands[1:], **asked)
    pd.testing.assert_frame_equal(both[1:], alone, check_exact=True)
    assert both.p75[0] == pytest.approx(np.percentile(z, 75), abs=0.02)
    assert both.rh90[0] == pytest.approx(np.percentile(z, 90) - 4000, abs=0.05)
    maps = hive.pixel_metrics(**asked, **GRID)
    xr.testing.assert_identical(hive.pixel_metrics(**asked, **GRID, chunks=4).compute(), maps)


def test_cut_cells_take_part_by_their_share():
    x, y = (axis.ravel() + 0.5 for axis in np.mgrid[:200, :200])
    hive = write(x, y, 0 * x)
    pixels = hive.pixel_metrics(names="weight", crs=CRS, pixel_size=25).weight
    assert pixels.sum() == x.size
    assert abs(pixels[2:-2, 2:-2] / 625 - 1).max() < 0.06
    west, south = np.random.default_rng(0).uniform(20, 170, (2, 200))
    plots = hive.polygon_metrics(boxes(west, south, west + 10, south + 10), names="weight")
    assert abs(plots.weight / 100 - 1).max(skipna=False) < 0.1
    strips = boxes(np.arange(-20, 220, 7), -20, np.arange(-13, 227, 7), 220)
    assert hive.polygon_metrics(strips, names="weight").weight.sum() == x.size
    circles = hive.point_metrics(..., *zones.degrees(west, south), "weight", radius=8)
    assert abs(circles.weight / (64 * np.pi) - 1).max(skipna=False) < 0.1


def shots(x, y, grounds, times=None):
    z = np.arange(-3, 3, 0.15)
    flux = np.tile(50 * np.exp(-z * z), len(x))
    times = None if times is None else np.repeat(times, z.size)
    heights = np.add.outer(grounds, z).ravel()
    return write(*np.repeat([x, y], z.size, 1), heights, flux, times=times, orders=(9, 12, 18))


def test_a_shot_belongs_to_one_pixel_and_min_count_counts_shots():
    x = np.array([30, 80, 130, 130, 310])
    hive = shots(x, 0 * x + 100, [5, 7, 9, 9, 20], days([0, 0, 0, 1, 0]))
    assert hive.pixel_metrics(crs="auto").ground.count() == 4
    maps = hive.pixel_metrics(names="ground", min_count=4, **GRID)
    assert maps.n_shots.values.tolist() == [[4, 1]]
    np.testing.assert_allclose(maps.ground, [[7, np.nan]], atol=0.1)
    pooled = hive.pixel_metrics(names="p100", combine="pool", **GRID)
    assert pooled.p100[0, 0] == pytest.approx(9 + 2.85, abs=0.01)


def test_shots_that_share_a_cell_are_told_apart_for_its_interval():
    cell = shots([0, 0], [0, 0], [5, 6], days([0, 9])).cell_metrics(names="ground", interval=0.9)
    assert (cell.n_passes.item(), cell.ground_se.item()) == (2, pytest.approx(0.5, abs=0.05))


def test_an_interval_is_the_jackknife_over_passes():
    rng = np.random.default_rng(0)
    number, (x, y) = rng.integers(0, 5, 900), rng.uniform(0, 100, (2, 900))
    z = (rng.normal(0, 2, 5)[number] + rng.normal(50, 3, 900)).astype("f4").astype(float)
    # A pass lasts some minutes, and the next is an orbit later.
    times = days(0) + (number * 5700 + rng.integers(0, 400, 900)).astype("m8[s]")
    hive, stand = write(x, y, z, times=times), boxes(-30, -30, 130, 130)
    found = hive.polygon_metrics(stand, names=["mean", "p75"], interval=0.9).iloc[0]
    assert found.n_passes == 5

    def jackknife(estimate):
        others = np.array([estimate(z[number != left_out]) for left_out in range(5)])
        return np.sqrt(4 * others.var())

    def smoothed(own):
        rank = 0.75 * (own.size - 1)
        ranks = rank + 2 * np.sqrt(rank / 4) * np.linspace(-1, 1, 999)
        return np.percentile(own, 100 * ranks / (own.size - 1)).mean()

    plain = jackknife(lambda own: np.percentile(own, 75))
    errors = jackknife(np.mean), max(plain, 1.15 * jackknife(smoothed))
    for name, value, error in zip(
        ("mean", "p75"), (z.mean(), np.percentile(z, 75)), errors, strict=True
    ):
        expected = [error, *stats.t.interval(0.9, 4, value, error)]
        assert found[[f"{name}_se", f"{name}_low", f"{name}_high"]].tolist() == pytest.approx(
            expected, rel=1e-3
        )


def test_passes_over_the_same_cells_show_their_biases_in_the_ground():
    rng = np.random.default_rng(0)
    biases, number, y = (
        np.array([-0.3, 0, 0.1, 0.4]),
        rng.integers(0, 4, 4000),
        rng.uniform(0, 300, 4000),
    )
    hive = write(0 * y, y, 10 + biases[number] + rng.normal(0, 0.1, y.size), times=days(number))
    found = hive.polygon_metrics(boxes(-50, -50, 50, 350), names="ground", interval=0.95)
    assert found.ground_se.item() == pytest.approx(stats.sem(biases), rel=0.2)


@pytest.mark.parametrize("count", [3, 6])
def test_intervals_hold_the_truth(count):
    assert min(zones.coverage(FOREST, count, STRONG, zones=(4, 10))) >= 0.85


def test_every_metric_of_every_target_has_an_interval(seasons):
    hive, names = lc.open_hive(seasons), ["ground", "top", "rh50", "p50", "mean", "cover", "fhd"]
    asked, place = {"names": [*names, "pavd"], "interval": 0.95}, zones.degrees([100], [100])
    cells = hive.cell_metrics(**asked)
    shared = cells[cells.n_passes > 1]
    points = hive.point_metrics(..., shared.lon, shared.lat, **asked)
    pd.testing.assert_frame_equal(points, shared.drop(columns="id"), check_exact=True)
    assert cells.rh50_se[cells.n_passes < 2].isna().all()
    assert hive.pixel_metrics(**asked).p50_se.count() == cells.p50_se.count() > 0
    for found in (
        hive.pixel_metrics(**asked, **GRID).where(lambda maps: maps.n_passes > 3).to_dataframe(),
        hive.point_metrics(..., *place, radius=90, **asked),
        hive.polygon_metrics(boxes(0, 0, 200, 200), **asked),
        hive.polygon_metrics(boxes(0, 0, 200, 200), combine="mean", **asked),
    ):
        known = found.dropna(subset="cover")
        for name in names:
            assert (known[f"{name}_low"] < known[name]).all()
            assert (known[f"{name}_high"] > known[name]).all()
        assert len(known)
        assert known.cover_high.max() <= 1
        assert "pavd_se" in found or "pavd_15_se" in found


def test_each_time_is_what_selecting_it_gives(seasons):
    hive, stands = lc.open_hive(seasons), boxes([0, 5000], 0, [400, 5100], 300).set_axis(["a", "b"])
    for grid in ({}, GRID):
        yearly = hive.pixel_metrics(by="year", interval=0.9, **grid)
        late = hive.select(when=(2022, 2023)).pixel_metrics(interval=0.9, **grid)
        xr.testing.assert_equal(
            yearly.sel(time="2022").squeeze("time", drop=True).drop_vars("mask"),
            late.drop_vars(["doubtful_weight", "mask"]),
        )
    lazy = hive.pixel_metrics(by="year", interval=0.9, chunks=2, **GRID)
    xr.testing.assert_identical(lazy.compute(), yearly)
    table = hive.polygon_metrics(stands, by="pass")
    assert table.index.tolist() == ["a"] * 8
    assert table.time.dt.strftime("%y-%j").tolist() == [
        f"{y}-{d:03}" for y in (19, 22) for d in (1, 10, 19, 28)
    ]
    second = hive.select(when=("2019-01-10", "2019-01-11")).polygon_metrics(stands)
    assert table.canopy_height.iloc[1] == second.canopy_height["a"]
    cells = hive.cell_metrics(by="month")
    assert (
        cells.groupby("id").weight.sum().to_dict()
        == hive.cell_metrics().set_index("id").weight.to_dict()
    )
    assert cells.time.dt.strftime("%Y-%m").unique().size == 2


def test_a_change_of_maps_and_of_tables(seasons):
    hive, stands = lc.open_hive(seasons), boxes([0, 200], 0, [200, 400], 600)
    early, late = (hive.select(when=(year, year + 1)) for year in (2019, 2022))
    before, after = (own.polygon_metrics(stands, interval=0.95) for own in (early, late))
    found = lc.change(before, after)
    endings = ("", "_se", "_low", "_high", "_significant")
    assert list(found) == [
        "geometry",
        *(n + e for n in ("canopy_height", "cover") for e in endings),
    ]
    assert found.canopy_height.tolist() == pytest.approx([-5, -5], abs=0.8)
    welch = stats.ttest_ind_from_stats(
        *(v for t in (after, before) for v in (t.canopy_height, 2 * t.canopy_height_se, 4)),
        equal_var=False,
    )
    half = (found.canopy_height_high - found.canopy_height) / found.canopy_height_se
    assert found.canopy_height_significant.all()
    assert (welch.pvalue < 0.05).all()
    assert (stats.t.isf(0.025, 6) <= half).all()
    assert (half <= stats.t.isf(0.025, 3)).all()
    assert (found.canopy_height / found.canopy_height_se).tolist() == pytest.approx(welch.statistic)

    yearly = hive.polygon_metrics(stands, interval=0.95, by="year")
    picked = lc.change(*(yearly[yearly.time == year] for year in ("2019", "2022")))
    pd.testing.assert_frame_equal(picked, found)
    maps = hive.pixel_metrics(interval=0.95, by="year", chunks=2, **GRID)
    lazy = lc.change(maps.sel(time="2019"), maps.sel(time="2022"))
    assert lazy.canopy_height_significant.chunks
    eager = lc.change(*(own.pixel_metrics(interval=0.95, **GRID) for own in (early, late)))
    xr.testing.assert_equal(lazy.compute(), eager)
    cells = lc.change(early.cell_metrics(), late.cell_metrics())
    assert set(cells.id) == set(early.cell_metrics().id) & set(late.cell_metrics().id)


def test_a_change_of_beam_is_no_change():
    mean, share = zones.significant(FOREST, 4, 0, zones=(4, 10))
    assert abs(mean) < 0.4
    assert share <= 0.1


def test_results_that_cannot_be_compared_are_refused(seasons):
    hive, place = lc.open_hive(seasons), zones.degrees([100], [100])
    maps, table = hive.pixel_metrics(**GRID), hive.polygon_metrics(boxes(0, 0, 200, 200))
    heights = hive.pixel_metrics(names=["weight", "ground", "p50"], **GRID)
    for before, after, message in (
        (maps, maps.isel(x=slice(1, None)), "different grids"),
        (maps, hive.pixel_metrics(crs=CRS, pixel_size=100), "different grids"),
        (maps, hive.pixel_metrics(ground="p5", **GRID), "different definitions"),
        (maps, hive.pixel_metrics(combine="mean", **GRID), "different definitions"),
        (maps, maps.assign_attrs(vertical_datum="NAVD88"), "different vertical datums"),
        (maps, hive.pixel_metrics(by="year", **GRID), "2 times"),
        (heights, heights, r"\(ground, p50\).*dh.*trend"),
        (table, hive.polygon_metrics(boxes(0, 0, 200, 201)), "different zones"),
        (*(hive.point_metrics(..., *place, radius=r) for r in (50, 60)), "different zones"),
    ):
        with pytest.raises(ValueError, match=message):
            lc.change(before, after)
    with pytest.raises(TypeError, match="two tables"):
        lc.change(maps, table)


def test_what_has_no_passes_is_refused():
    x = np.zeros(2000)
    z = np.random.default_rng(0).random(x.size)
    untimed, merged = write(x, x, z), write(x, x, z, times=days(np.arange(x.size) % 500), delta=20)
    for options in ({"interval": 0.95}, {"by": "year"}, {"names": "n_passes"}):
        with pytest.raises(ValueError, match="time.*has none"):
            untimed.cell_metrics(**options)
        with pytest.raises(ValueError, match="merged across.*delta="):
            merged.cell_metrics(**options)
    for options in ({"interval": 95}, {"by": "week"}, {"combine": "median"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            merged.cell_metrics(**options)
    with pytest.raises(ValueError, match="cannot split count"):
        merged.cell_metrics(names=["p50", "count"], by="year")


def test_cells_with_a_doubtful_ground_are_left_out_before_pooling(seasons):
    hive, stand = lc.open_hive(seasons), boxes(-100, -100, 500, 700)
    cells = hive.cell_metrics()
    kept = cells[cells.ground_error <= (limit := cells.ground_error.median())]
    found = hive.polygon_metrics(stand, max_ground_error=limit).iloc[0]
    assert (found.n_cells, found.weight) == (len(kept), kept.weight.sum())
    assert found.ground == pytest.approx(kept.ground.mean())
    assert hive.cell_metrics(max_ground_error=limit).canopy_height.count() <= len(kept)


def test_the_command_line_gives_intervals_by_time(seasons, tmp_path):
    (stands := boxes(0, 0, 400, 600)).to_file(tmp_path / "stands.gpkg")
    words = f"metrics {seasons} -o {tmp_path}/out.csv --polygons {tmp_path}/stands.gpkg"
    result = CliRunner().invoke(main, f"{words} --interval 0.9 --by year --combine mean".split())
    assert result.exit_code == 0, result.output
    expected = lc.open_hive(seasons).polygon_metrics(
        stands, interval=0.9, by="year", combine="mean"
    )
    saved = pd.read_csv(tmp_path / "out.csv", parse_dates=["time"])
    assert saved.time.dt.year.tolist() == [2019, 2022]
    np.testing.assert_allclose(saved.canopy_height_low, expected.canopy_height_low, rtol=1e-6)


@pytest.mark.parametrize("suffix", ["nc", "tif", "png"])
def test_the_canopy_command_gives_them_too(seasons, tmp_path, suffix):
    words = f"canopy {seasons} -o {tmp_path}/out.{suffix} --crs EPSG:{CRS} --pixel-size 200"
    result = CliRunner().invoke(main, f"{words} --interval 0.9 --by year".split())
    assert result.exit_code == 0, result.output
    if suffix == "nc":
        expected = lc.open_hive(seasons).canopy(**GRID, interval=0.9, by="year")
        with xr.open_dataset(tmp_path / "out.nc") as saved:
            np.testing.assert_allclose(saved.canopy_height_se, expected.canopy_height_se, rtol=1e-6)


@pytest.mark.exhaustive
def test_real_plots_and_atl08():
    needs.data("lidar")
    cloud = zones.photon_sites.survey("Megaplot")
    assert abs(zones.plots(cloud).mean()) < 0.5
    assert abs(zones.plots(cloud, 8).mean()) < 1
    for confidence in (-2, 2):
        ours, theirs = zones.wyoming(confidence).mean()
        assert ours == pytest.approx(theirs, abs=1.2)
