"""Circles and polygons on the maps, and the areas that are drawn on the interactive one."""

import geopandas as gpd
import matplotlib as mpl
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from tests.plot.browser import Browser
from tests.plot.scenes import EAST, FIELD, GEOD, WEST, disc, felled, hive_of, in_year, shown_at
from tests.support import needs

needs.peer("ipyleaflet")


@pytest.fixture(scope="module")
def stands():
    holed = shapely.box(10, 50, 10.001, 50.002) - shapely.box(10.0002, 50.0002, 10.0008, 50.0006)
    shapes = [
        holed,
        shapely.box(10.002, 50, 10.003, 50.002),
        shapely.box(10.004, 50, 10.005, 50.001),
    ]
    own = {"name": ["<b>west", "east", "far"], "id": [2**60 + 1, 2, 3], "x": [0.5, 1.5, 2.5]}
    frame = gpd.GeoDataFrame(own, ["w", "e", "f"], geometry=shapes, crs=4326).to_crs(32632)
    return in_year(felled(), 2023).polygon_metrics(FIELD, frame, ["p90", "weight"])


def test_polygons_are_drawn_with_their_own_columns(stands):
    places = np.array([WEST, EAST, (10.0005, 50.0004), (10.0015, 50.001), (10.0045, 50.0005)]).T
    expected = [*stands.p90[:2], np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(shown_at(lc.plot.map(stands), *places), expected)
    assert shown_at(lc.plot.map(stands, "x (column)"), 10.0045, 50.0005) == 2.5

    browser = Browser(stands, vmin=100, vmax=120)
    browser.look(10.0025, 50.001, 16)
    colours = mpl.colormaps["viridis"]((np.array(expected) - 100) / 20, bytes=True)
    np.testing.assert_array_equal(browser.colours_at(*places), colours)
    values = browser.click(*WEST)
    assert (values["name"], values["id"]) == ("&lt;b&gt;west", str(2**60 + 1))
    assert browser.map.picked.equals(stands.loc["w"])
    assert browser.click(10.0045, 50.0005)["p90"] == "no value"


@pytest.mark.parametrize("place", [(10, 50), (180, -17), (30, 89.9995)])
def test_a_circle_has_its_own_radius(place):
    far = GEOD.fwd(*place, 200, 200)[:2]
    table = disc(*place).point_metrics(
        FIELD, *zip(place, far, strict=True), "p50", radius=[100, 30]
    )
    browser = Browser(table)
    if place[1] > 85:
        assert np.ptp(np.nonzero(browser.picture[..., 3]), axis=1).min() > 100
        assert lc.plot.map(table).images[0].get_array().count() > 10**5
        return
    browser.look(*place, 16)
    ax = lc.plot.map(table)
    for centre, radius in ((place, 100), (far, 30)):
        for reach, is_inside in ((0.85, True), (1.15, False)):
            ring = np.broadcast_arrays(*centre, [45, 135, 225, 315], reach * radius)
            lon, lat, _ = GEOD.fwd(*ring)
            assert (browser.colours_at(lon % 360, lat)[:, 3] > 0).tolist() == [is_inside] * 4
            if centre == place or is_inside:
                assert np.isfinite(shown_at(ax, lon % 360, lat)).tolist() == [is_inside] * 4


def test_a_drawn_box_selects_and_ingests(tmp_path):
    browser, box = Browser(felled()), shapely.box(10.0004, 50.0003, 10.0026, 50.00105)
    assert browser.map.area is None
    browser.draw(shapely.get_coordinates(box)[:-1].tolist())
    assert shapely.hausdorff_distance(browser.map.area, box) < 1e-8
    ours, theirs = (
        felled().select(geometry=own).cell_metrics(names="p50") for own in (browser.map.area, box)
    )
    assert ours.equals(theirs)
    (tmp_path / "points.csv").write_text("lon,lat,z\n10.001,50.0007,1\n10.001,50.002,2\n")
    assert lc.ingest(tmp_path / "points.csv", {}, geometry=browser.map.area).points == 1
    browser.press("Clear")
    assert browser.map.area is None


def test_drawing_is_no_click():
    browser = Browser(felled())
    for tool in ("Box", "Polygon"):
        browser.press(tool)
        assert not browser.click(*WEST)
    browser.draw([WEST, EAST, (10, 50)])
    assert browser.click(*WEST)


def test_a_box_across_the_antimeridian_and_a_bow_tie():
    browser = Browser(hive_of([180.0], [-17.0], [1.0]))
    browser.draw([[179, -18], [181, -18], [181, -16], [179, -16]])
    halves = shapely.box(179, -18, 180, -16) | shapely.box(-180, -18, -179, -16)
    assert (browser.map.area ^ halves).area < 1e-8
    browser.draw([[0, 0], [0.02, 0.02], [0.02, 0], [0, 0.02]])
    assert browser.map.area.area == pytest.approx(2e-4, rel=1e-3)


@pytest.fixture(scope="module", params=[1, -1])
def polar(request):
    lon, lat = np.random.default_rng(0).uniform((-180, 88), (180, 90), (400, 2)).T
    hive = hive_of(lon, request.param * lat, lat, orders=(0, 6, 12))
    return request.param, hive, Browser(hive), hive.cell_metrics(names="weight")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(*[st.floats(0.05, 1.2)] * 2, *[st.floats(-0.6, 0.6)] * 2)
def test_a_box_near_a_pole_holds_what_it_holds_on_the_screen(polar, wide, high, right, up):
    sign, hive, browser, cells = polar
    box = shapely.box(right - wide, up - high, right + wide, up + high)
    browser.draw(shapely.get_coordinates(box)[:-1].tolist())
    reach, angle = (90 - sign * cells.lat) * 256 / 360, np.radians(cells.lon)
    inside = shapely.contains_xy(box, reach * np.sin(angle), -sign * reach * np.cos(angle))
    assert browser.map.area.is_valid
    if inside.any():
        found = hive.select(geometry=browser.map.area).cell_metrics(names="weight")
        assert found.id.tolist() == cells.id[inside].tolist()
