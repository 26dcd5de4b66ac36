"""A click's profile is of the very cells, period, fields and datum behind the values."""

import numpy as np
import pytest
import shapely

import leafcube as lc
from tests.plot.browser import Browser
from tests.plot.scenes import EAST, FIELD, WEST, felled, in_year, photons, write_felled
from tests.support import needs

needs.peer("ipyleaflet")
NAMES = ["weight", "p50"]
CUT = (10.0004, 50.0003, 10.0026, 50.00105)
"""Its edges pass through the zones that are clicked."""
ROUND = shapely.Point(WEST[0], 50.0003).buffer(0.0008)


def clicked(result, hive, place=WEST):
    browser = Browser(result, hive=hive)
    browser.click(*place)
    return browser


@pytest.mark.parametrize("how", ["when", "window", "by", "pass", "variable", "table"])
def test_a_felled_cell_has_the_photons_of_its_own_period(how, stairs):
    hive, root, every = felled(), {}, photons()
    if how == "window":
        write_felled(root, schedule="yearly")
    result = {
        "when": lambda: in_year(hive, 2023).pixel_metrics(FIELD, NAMES),
        "window": lambda: lc.open_hive(root, window="2023").pixel_metrics(FIELD, NAMES),
        "by": lambda: hive.pixel_metrics(FIELD, NAMES, by="year").sel(time="2023"),
        "pass": lambda: hive.cell_metrics(FIELD, NAMES, by="pass").query("time > '2023-08'"),
        "variable": lambda: in_year(hive, 2023).pixel_metrics(FIELD, NAMES).p50,
        "table": lambda: in_year(hive, 2023).cell_metrics(FIELD, NAMES),
    }[how]()
    browser = clicked(result, lc.open_hive(root, window="all") if root else in_year(hive, 2019))
    cells = lc.morton.from_lonlat(every.lon, every.lat, 19)
    own = every[cells == lc.morton.from_lonlat(*WEST, 19)]
    own = own[own.time > ("2023-08" if how == "pass" else "2023")]
    assert (stairs[-1].weights.tolist(), stairs[-1].edges.tolist()) == ([len(own)], [100, 100.5])
    assert f"{FIELD}, 2023" in browser.panel


@pytest.mark.parametrize(
    "make",
    [
        lambda hive: hive.pixel_metrics(FIELD, NAMES, pixel_size=5),
        lambda hive: hive.pixel_metrics(FIELD, NAMES, crs="auto"),
        lambda hive: hive.pixel_metrics(FIELD, NAMES, CUT, pixel_size=60),
        lambda hive: hive.pixel_metrics(FIELD, NAMES, like=hive.cube(pixel_size=30).mask),
        lambda hive: hive.pixel_metrics(FIELD, NAMES, pixel_size=90, max_ground_error=5),
        lambda hive: hive.pixel_metrics(
            FIELD, NAMES, pixel_size=90, max_ground_error=5, ground=100
        ),
        lambda hive: hive.select(order=17).pixel_metrics(FIELD, NAMES),
        lambda hive: hive.point_metrics(FIELD, *zip(WEST, EAST, strict=True), NAMES),
        lambda hive: hive.select(CUT).point_metrics(FIELD, *WEST, NAMES, radius=25),
        lambda hive: hive.point_metrics(
            FIELD, *zip(EAST, WEST, strict=True), NAMES, radius=[40, 9]
        ),
        lambda hive: hive.polygon_metrics(FIELD, [ROUND], NAMES),
    ],
)
def test_a_zones_profile_has_its_weight(make, stairs):
    hive = felled()
    browser = clicked(make(in_year(hive, 2021)), hive)
    assert stairs[-1].weights.sum() == pytest.approx(browser.map.picked["weight"], rel=1e-6)
    assert browser.map.picked["weight"] > 0


def test_every_pixel_of_a_gedi_map_has_its_shots(stairs):
    hive = lc.open_hive(needs.data("hive", "real", "gedi_cerrado"))
    result = hive.pixel_metrics("rx_flux", ["weight"], pixel_size=30, crs="auto")
    browser, pixels = Browser(result, hive=hive), result.stack(at=("y", "x"))
    pixels = pixels.isel(at=np.flatnonzero(pixels.mask == 2)[::40])
    for lon, lat, weight in zip(pixels.lon, pixels.lat, pixels.weight.values, strict=True):
        browser.click(lon, lat)
        assert stairs.pop().weights.sum() == pytest.approx(weight, rel=1e-3)


def test_the_profile_is_in_the_results_datum_and_pools_its_fields(stairs):
    root = {}
    for field, z in (("a", 10.0), ("b", 20.0), ("c", 30.0)):
        own = {"field": field, "if_exists": "append", "vertical_datum": "ellipsoid"}
        lc.write_hive(root, [-76.56], [38.89], [z], **own)
    hive = lc.open_hive(root)
    result = hive.to_datum("EPSG:6319").pixel_metrics(["a", "c"], "p0")
    assert "a, c, 1 cell, above NAD83" in clicked(result, hive, (-76.56, 38.89)).panel
    assert stairs[-1].edges[[0, -1]].tolist() == [11, 31.5]  # 1.29 m higher
    assert stairs[-1].weights.sum() == 2
    with pytest.raises(ValueError, match="'a'|/a"):
        lc.plot.explore(result, hive=felled())


def test_a_change_has_both_profiles(stairs):
    hive = felled()
    yearly = hive.pixel_metrics(FIELD, "canopy_height", ground=100, by="year")
    change = lc.change(yearly.sel(time="2019"), yearly.sel(time="2023"))
    for data in (change, change.canopy_height):
        assert "before: h_tdigest, 2019" in clicked(data, hive).panel
        before, after = stairs[-2:]
        assert (before.weights[10:].sum() > 0.4, after.weights[10:].sum()) == (True, 0)


def test_it_says_why_where_the_cells_cannot_be_known(stairs):
    hive = felled()
    before, after = (in_year(hive, year).pixel_metrics(FIELD, NAMES) for year in (2019, 2023))
    cut = hive.pixel_metrics(FIELD, NAMES, geometry=ROUND, pixel_size=100)
    for result, reason in [
        (after - before, "several results"),
        ((after.p50 + before.p50) / 2, "several results"),
        (cut, "select that area"),
        (
            hive.pixel_metrics(FIELD, "p50", crs="auto")
            .p50.coarsen(x=2, y=2, boundary="trim")
            .mean(),
            "coarsened",
        ),
    ]:
        assert reason in clicked(result, hive).panel
    assert not stairs
    browser = clicked(cut, hive.select(geometry=ROUND))
    assert stairs[-1].weights.sum() == pytest.approx(browser.map.picked["weight"])


def test_a_profile_of_one_bin_is_a_thin_bar():
    ax = lc.plot.profile(in_year(felled(), 2023).cube(), WEST)
    assert np.ptp(ax.patches[0].get_data().edges) < 0.06 * np.ptp(ax.get_ylim())


def test_a_field_of_small_values_gets_bins_that_suit_it(tmp_path, stairs):
    rows = "".join(f"{WEST[0]},{WEST[1]},{share}\n" for share in np.linspace(0.1, 0.2, 200))
    (tmp_path / "shares.csv").write_text("lon,lat,share\n" + rows)
    lc.ingest(tmp_path / "shares.csv", root := {}, value="share")
    clicked((hive := lc.open_hive(root)).pixel_metrics(), hive)
    assert (stairs[-1].weights.sum(), 20 <= stairs[-1].weights.size <= 45) == (200, True)


def test_a_result_without_a_record_is_read_by_its_own_attributes(stairs):
    older = in_year(felled(), 2023).pixel_metrics(FIELD, NAMES)
    for array in older.values():
        del array.attrs["source"], array.attrs["selection"]
    browser = clicked(older, felled())
    assert stairs[-1].weights.tolist() == [browser.map.picked["weight"]]
