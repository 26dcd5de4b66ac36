"""The rate of the ground, on made-up repeat tracks whose rate is known."""

import numpy as np
import pytest
import shapely
import xarray as xr

import leafcube as lc
from benchmarks import accuracy_trends as made_up
from benchmarks.accuracy_trends import RATE
from benchmarks.accuracy_zones import CRS, degrees

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::leafcube.LeafcubeWarning")]


@pytest.mark.parametrize(("photons", "slope", "limit"), [(False, 1, 0.02), (True, 5, 0.08)])
def test_the_rate_survives_slope_seasons_outliers_and_cloud(photons, slope, limit):
    found = made_up.trends(
        made_up.repeats(slope, photons=photons, length=2000 if photons else 6000)
    )
    assert found.trend.notna().all()
    assert np.sqrt(((found.trend - RATE) ** 2).mean()) < limit
    assert ((found.trend_low < RATE) & (found.trend_high > RATE)).mean() >= 0.9


def test_tracks_that_moved_across_a_slope_show_no_change():
    found = made_up.trends(made_up.repeats(10, photons=False, beams=(70,), shift=60, rate=0))
    assert not ((found.trend_low > 0) | (found.trend_high < 0)).any()


def surveys(days, rate=0.25):
    """Dense clouds of one rough hill, which rises at ``rate``."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 150, (2, 3000 * len(days)))
    lon, lat, days = *degrees(x, y), np.repeat(days, 3000)
    times = np.datetime64("2020-01-01") + days.astype("m8[D]")
    lc.write_hive(store := {}, lon, lat, hill(lon, lat) + rate * days / 365.25, times=times)
    return lc.open_hive(store)


def hill(lon, lat):
    return 3 * np.sin(lon * 1500) + 2 * np.cos(lat * 2000)


def test_every_target_gives_it_with_or_without_a_reference():
    hive, asked = surveys([0, 400, 730, 1100]), {"names": "trend", "interval": 0.95}
    stand = shapely.buffer(shapely.Point(*degrees(75, 75)), 5e-4)
    for options in ({}, {"reference": hill}):
        found = hive.polygon_metrics(stand, **asked, **options).iloc[0]
        assert found.trend == pytest.approx(0.25, abs=0.01)
        assert (found.n_passes, "trend_sd" in found, "dh" in found) == (4, False, False)
    assert hive.cell_metrics(**asked).trend.median() == pytest.approx(0.25, abs=0.02)
    patch = lc.CubeDataset(hive, side=4, targets="trend", min_fill=1)[0]
    assert np.median(patch["targets"]["trend"]) == pytest.approx(0.25, abs=0.05)
    maps = hive.pixel_metrics(**asked, crs=CRS, pixel_size=50)
    xr.testing.assert_identical(hive.pixel_metrics(**asked, like=maps, chunks=3).compute(), maps)


@pytest.mark.parametrize("days", [[0], [0, 30, 60, 200]])
def test_less_than_a_year_has_no_rate(days):
    assert surveys(days).pixel_metrics(names="trend", pixel_size=100).trend.isnull().all()


def test_a_ground_that_cannot_move_is_refused():
    with pytest.raises(ValueError, match="trend.*reference="):
        surveys([0, 400]).cell_metrics(names="trend", ground=hill)


def test_a_lakes_level_in_each_pass_survives_noise_afterpulses_and_cloud():
    assert made_up.lake(6).ground.abs().max(skipna=False) < 0.03
