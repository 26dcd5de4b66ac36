"""A change says so, diverges from zero, and shows what is not significant."""

import matplotlib as mpl
import numpy as np
import pytest

import leafcube as lc
from tests.plot.browser import Browser
from tests.plot.scenes import EAST, FIELD, WEST, felled, hive_of, in_year, rendered, shown_at
from tests.support import needs

needs.peer("ipyleaflet")
GREY = [0x9A] * 3
NAMES = ["canopy_height", "cover", "weight"]


@pytest.fixture(scope="module")
def yearly():
    return felled().pixel_metrics(FIELD, NAMES, ground=100, by="year", interval=0.95)


@pytest.fixture(scope="module")
def both():
    return [in_year(felled(), y).pixel_metrics(FIELD, NAMES, ground=100) for y in (2019, 2023)]


def label_and_limits(data, **style):
    image = lc.plot.map(data, **style).images[0]
    return image.colorbar.ax.get_ylabel(), image.norm.vmin, image.norm.vmax


def test_every_spelling_of_a_difference_is_a_change(yearly, both):
    (before, after), first, last = both, yearly.isel(time=0), yearly.isel(time=2)
    for data in (
        lc.change(before, after),
        lc.change(before, after).canopy_height,
        after - before,
        after.canopy_height - before.canopy_height,
        last - first,
        last.canopy_height - first.canopy_height,
        yearly.diff("time").isel(time=1),
    ):
        label, low, high = label_and_limits(data)
        assert (label, low) == ("Change in canopy height (m)", -high)
        assert 19 < high < 20
        browser = Browser(data)
        browser.look(*WEST, 17)
        red, _, blue, _ = browser.colours_at(*WEST).astype(int)
        assert red > blue + 50
        assert "Change in canopy height" in browser.legend
        assert "significant" not in browser.legend


def test_zero_stays_in_the_middle_whatever_the_limits(both):
    change = lc.change(*both)
    for style in ({"cmap": "PuOr"}, {"vmin": -5}, {"vmax": 5}, {"vmin": -20, "vmax": 2}):
        assert lc.plot.map(change, **style).images[0].norm(0) == 0.5


def test_what_is_no_change_is_not_called_one(yearly, both):
    before, after = both
    low = hive_of([10, 10.001], [50, 50], [-30.0, -20.0]).pixel_metrics(FIELD, "p50")
    times = ["2019-07-01"] * 2
    shore = hive_of([10, 10.001], [50, 50], [-3.0, 2.0], times=times).pixel_metrics(
        names="p50", by="year"
    )
    assert label_and_limits(shore.isel(time=0, drop=True)) == (
        "Percentile 50 of the heights (m)",
        -3,
        2,
    )
    for data in (after, (after + before) / 2, yearly.mean("time"), after.fillna(3), low, low.p50):
        label, lowest, highest = label_and_limits(data)
        assert ("hange" in label, lowest == -highest) == (False, False)


def test_results_of_two_hives_subtract_to_a_change():
    before, after = (
        hive_of([10, 10.001], [50, 50], z).pixel_metrics(FIELD, "canopy_height", ground=0)
        for z in ([20.0, 5.0], [1.0, 6.0])
    )
    assert label_and_limits(after - before) == ("Change in canopy height (m)", -19, 19)
    assert label_and_limits((after - before).canopy_height)[1:] == (-19, 19)


@pytest.mark.parametrize("binning", ["histogram", "cdf"])
def test_a_difference_of_cubes_shows_its_negative_totals(binning):
    before, after = (
        in_year(felled(), year).cube(z_range=(90, 130), binning=binning) for year in (2019, 2023)
    )
    totals = (after.weight.sum("z").astype(float) - before.weight.sum("z")).values
    known = (before.mask == 2).values & (after.mask == 2).values & (np.abs(totals) > 0.5)
    for data in (after - before, after.weight - before.weight):
        ax = lc.plot.map(data)
        shown = shown_at(ax, after.lon.values[known], after.lat.values[known])
        np.testing.assert_allclose(shown, totals[known], atol=1e-3)
        assert shown.min() < 0
        assert "Change in total weight" in Browser(data).legend
        assert lc.plot.profile(data, WEST).patches[0].get_data().values.min() < 0
        assert lc.plot.transect(data, WEST, EAST).collections[0].norm(0) == 0.5
    summed = (after.weight - before.weight).sum("z")
    assert label_and_limits(summed)[0].startswith("Change in")
    assert label_and_limits(summed)[2] < np.abs(totals).max() + 1e-3


def test_what_is_not_significant_is_grey(yearly):
    change = lc.change(yearly.isel(time=0), yearly.isel(time=2))
    cells = change.stack(at=("y", "x")).dropna("at", subset=["canopy_height"])
    places, is_grey = (cells.lon.values, cells.lat.values), ~cells.canopy_height_significant.values
    assert 0.3 < is_grey.mean() < 0.7

    browser = Browser(change)
    browser.look(10.0015, 50.001, 17)
    np.testing.assert_array_equal((browser.colours_at(*places)[:, :3] == GREY).all(axis=1), is_grey)
    assert "Not significant" in browser.legend
    assert "2019 to 2023" in browser.legend
    assert browser.click(*WEST)["canopy_height_significant"] == "yes"
    browser.menu.value = "canopy_height (all values)"
    assert not (browser.picture[..., :3] == GREY).all(axis=2).any()

    ax = lc.plot.map(change)
    pixels = rendered(ax)
    share = (pixels == GREY).all(axis=2).sum() / (pixels < 250).any(axis=2).sum()
    assert share == pytest.approx(is_grey.mean(), abs=0.08)
    assert ax.get_legend().get_texts()[0].get_text() == "Not significant"


def test_a_change_of_tables_and_a_column_that_was_subtracted(stairs):
    lon, lat = zip(WEST, EAST, strict=True)
    options = {"radius": [20, 30], "ground": 100, "by": "year", "interval": 0.95}
    table = felled().point_metrics(FIELD, lon, lat, NAMES, **options)
    browser = Browser(
        lc.change(table[table.time == "2019"], table[table.time == "2023"]), hive=felled()
    )
    assert "Change in canopy height" in browser.legend
    assert browser.click(*WEST)["canopy_height_significant"] == "yes"
    assert [own.weights[10:].any() for own in stairs] == [True, False]

    before, after = (
        in_year(felled(), y).point_metrics(FIELD, lon, lat, NAMES, ground=100) for y in (2019, 2023)
    )
    after["canopy_height"] -= before["canopy_height"]
    label, low, high = label_and_limits(after)
    assert ("change" in label, low) == (True, -high)


def test_dh_is_signed_even_where_it_is_all_gain():
    dh = hive_of([10, 10.001], [50, 50], [1.0, 2.0]).pixel_metrics(
        names="dh", ground="p0", reference=0
    )
    image = lc.plot.map(dh).images[0]
    assert (image.norm.vmin, image.norm.vmax, image.cmap) == (-2, 2, mpl.colormaps["RdBu"])
