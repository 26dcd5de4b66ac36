"""Results that were made with by=: the slider, and a zone's series."""

import matplotlib as mpl
import numpy as np
import pytest
import shapely

import leafcube as lc
from tests.plot.browser import Browser
from tests.plot.scenes import EAST, FIELD, WEST, YEARS, felled, hive_of, says_no_data
from tests.support import needs

needs.peer("ipyleaflet")
NAME, OPTIONS = "canopy_height", {"ground": 100, "by": "year", "interval": 0.95}
BOXES = [shapely.Point(place).buffer(4e-4, cap_style="square") for place in (EAST, WEST)]


@pytest.fixture(scope="module", params=["map", "cells", "circles", "polygons"])
def yearly(request):
    """A result, and the rows of its zone at `WEST`."""
    hive, kind = felled(), request.param
    if kind == "map":
        maps = hive.pixel_metrics(FIELD, NAME, pixel_size=40, **OPTIONS)
        apart = np.hypot((maps.lon - WEST[0]) * 0.643, maps.lat - WEST[1])
        return maps, maps.isel(apart.argmin(...)).to_dataframe().reset_index()
    if kind == "cells":
        table = hive.cell_metrics(FIELD, NAME, **OPTIONS)
        return table, table[table.id == lc.morton.to_decimal(lc.morton.from_lonlat(*WEST, 19))]
    if kind == "circles":
        table = hive.point_metrics(FIELD, *zip(EAST, WEST, strict=True), NAME, radius=30, **OPTIONS)
    else:
        table = hive.polygon_metrics(FIELD, BOXES, NAME, **OPTIONS)
    return table, table.loc[1]


def test_a_series_has_its_values_and_intervals(yearly):
    result, rows = yearly
    ax = lc.plot.series(result, WEST)
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), rows.time)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), rows[NAME])
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_array_equal(bars, rows[[f"{NAME}_low", f"{NAME}_high"]])
    assert (ax.get_ylabel(), ax.get_legend().get_texts()[0].get_text()) == (
        "Canopy height (m)",
        "95% interval",
    )
    assert len(lc.plot.series(result).lines[0].get_ydata()) == 3
    with pytest.raises(ValueError, match="has 3 times: choose one"):
        lc.plot.map(result)


def test_the_slider_moves_the_picture_and_the_panel_on_one_scale(yearly, stairs):
    result, rows = yearly
    browser = Browser(result, hive=felled(), vmin=0)
    browser.look(*WEST, 17)
    assert browser.slider.options == YEARS
    browser.click(*WEST)
    highest = np.nanpercentile(result[NAME], 99, method="nearest")
    for step in (2, 1):
        browser.slider.index, height = step, rows[NAME].iloc[step]
        colour = mpl.colormaps["viridis"](height / highest, bytes=True)
        np.testing.assert_array_equal(browser.colours_at(*WEST), colour)
        assert (browser.map.picked[NAME], browser.map.picked["time"]) == (
            height,
            rows.time.iloc[step],
        )
        assert (YEARS[step] in browser.legend, 'alt="Series"' in browser.panel) == (True, True)
        assert (stairs[-1].edges[-1] > 110) == (step == 1)


def test_a_zone_without_a_row_at_this_time_keeps_its_series():
    times = ["2019-07-01", "2020-07-01", "2020-07-01"]
    hive = hive_of([10, 10.01, 10], [50] * 3, [1.0, 2.0, 3.0], times=times)
    table = hive.cell_metrics(names="p50", by="pass", interval=0.9)
    browser = Browser(table, hive=hive)
    browser.look(10.01, 50, 18)
    assert browser.click(10.01, 50)["p50"] == "no value"
    assert (browser.map.picked, browser.panel.count("<img")) == (None, 1)
    assert lc.plot.series(table).get_legend().get_texts()[-1].get_text() == "No interval"
    with pytest.warns(lc.LeafcubeWarning, match="no data at"):
        assert says_no_data(lc.plot.series(table, (11, 50)))


def test_layers_one_zone_and_no_times():
    canopy = felled().canopy(**OPTIONS)
    browser = Browser(canopy, "rh50")
    browser.click(*EAST)
    assert 'alt="Series"' in browser.panel
    mean = canopy[NAME].mean(("y", "x"))
    np.testing.assert_array_equal(lc.plot.series(mean).lines[0].get_ydata(), mean)
    assert lc.plot.series(canopy.sel(percentile=50), EAST, "rh").collections
    for arguments, message in [
        ((canopy, None, "rh"), "one percentile"),
        ((felled().cell_metrics(names="p50"),), "needs times"),
        ((mean, WEST), "one zone already"),
    ]:
        with pytest.raises(ValueError, match=message):
            lc.plot.series(*arguments)


@pytest.mark.parametrize("method", ["pixel_metrics", "cell_metrics"])
def test_an_empty_result_says_so(method):
    with pytest.warns(lc.LeafcubeWarning, match="no data"):
        empty = getattr(felled(), method)(FIELD, "p50", (0, 0, 1, 1), by="year")
    assert says_no_data(lc.plot.series(empty))
    assert says_no_data(lc.plot.map(empty))
    assert "no data" in Browser(empty, hive=felled()).legend
