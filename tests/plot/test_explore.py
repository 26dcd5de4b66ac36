"""The interactive map's pictures and values."""

import base64
import html
import io
import re
import sys
import types

import matplotlib as mpl
import numpy as np
import pytest
from PIL import Image

import leafcube as lc
from tests.plot.browser import HEIGHT, WIDTH, Browser
from tests.plot.scenes import BBOX, FIELD, disc, hive_of
from tests.support import needs
from tests.support.webserver import WebServer

needs.peer("ipyleaflet")


@pytest.mark.parametrize("crs", [None, "auto"])
def test_each_pixel_has_its_own_colour_and_its_own_values(forest, crs):
    canopy = forest.canopy(FIELD, (-76.556, 38.908, -76.554, 38.909), crs=crs)
    browser = Browser(canopy, vmin=0, vmax=40)
    browser.look(-76.555, 38.9085, 17)
    filled = canopy.stack(at=("y", "x")).dropna("at", subset=["canopy_height"])
    expected = mpl.colormaps["viridis"](filled.canopy_height.values / 40, bytes=True)
    np.testing.assert_array_equal(
        browser.colours_at(filled.lon.values, filled.lat.values), expected
    )
    assert not browser.picture[0].any()

    cell = filled.isel(at=17)
    values = browser.click(float(cell.lon) + 2e-5, float(cell.lat))
    assert values["ground"] == f"{cell.ground:.2f} m"
    assert values["rh50"] == f"{cell.rh.sel(percentile=50):.2f} m"
    assert float(values["total_weight"]) == pytest.approx(cell.total_weight.item(), abs=0.005)
    assert values["mask"] == "has data"
    assert "<img" in browser.panel
    assert browser.map.layers[-1].location == pytest.approx(
        [cell.lat.item(), cell.lon.item()], abs=1e-9
    )
    assert not browser.click(-76.5, 38.9)
    assert "No data at 76.5000°W" in browser.panel


def test_the_menu_switches_the_picture_and_the_legend(forest):
    browser = Browser(forest.canopy(FIELD, BBOX), "ground")
    assert browser.menu.value == "ground"
    pictures = set()
    for name, label in [("rh25", "RH25 (m)"), ("mask", "has\ndata"), ("ground", "the ground (m)")]:
        browser.menu.value = name
        assert label in browser.legend
        pictures.add(browser.picture.tobytes())
    assert len(pictures) == 3


@pytest.mark.parametrize("chunks", [None, 32])
def test_a_cube_shows_its_median_and_its_total(chunks):
    hive = hive_of([10.0] * 5 + [10.001], [50.0] * 6, [1.1, 2.1, 3.1, 40.1, 41.1, 9.1])
    browser = Browser(hive.cube(FIELD, chunks=chunks))
    assert re.search("Median height.*3.25.*9.25", browser.legend)
    assert browser.click(10.0, 50.0)["weight"] == "5"
    assert "<img" in browser.panel
    browser.menu.value = "weight (total)"
    assert re.search("Total weight.*1.00.*5.00", browser.legend)


@pytest.mark.parametrize("zoom", [0, 4, 9, 13, 16, 20])
def test_a_lone_cell_is_seen_and_hit_at_every_zoom(zoom):
    medians = hive_of([10.0], [50.0], [7.0]).quantiles(FIELD, 0.5)
    browser, lon, lat = Browser(medians), medians.lon.item(), medians.lat.item()
    browser.look(lon, lat, zoom)
    assert browser.colours_at(lon, lat)[3] == 255
    assert 20 <= np.count_nonzero(browser.picture[..., 3]) < 0.2 * WIDTH * HEIGHT
    assert browser.click(lon + 2 * 360 / 256 / 2**zoom, lat)["height"] == "7 m"


def test_an_empty_cell_among_small_ones_stays_blank():
    medians = disc(10, 0).quantiles(FIELD, 0.5).height
    middle = tuple(side // 2 for side in medians.shape)
    medians[middle] = np.nan
    browser, place = Browser(medians), (medians.lon[middle].item(), medians.lat[middle].item())
    browser.look(*place, 15)
    assert browser.colours_at(*place)[3] == 0


def test_across_the_antimeridian_in_either_copy_of_the_world():
    browser = Browser(disc(180, -17).quantiles(FIELD, 0.5), cmap="bwr")
    assert (browser.map.center[1] % 360, browser.map.zoom) == (pytest.approx(180, abs=1e-3), 16)
    for lon, zoom in [(180, 16), (-180, 16), (-180, 13)]:
        browser.look(lon, -17, zoom)
        colours = browser.colours_at(lon + np.array([1e-3, -1e-3]), [-16.999] * 2)
        assert colours.tolist() == [[255, 0, 0, 255], [0, 0, 255, 255]]
        assert browser.click(lon + 1e-3, -16.999)["height"] == "20 m"


@pytest.mark.parametrize("lat", [87.3, -89.9])
def test_beyond_the_web_maps_end_it_is_drawn_round_the_pole(lat):
    browser = Browser(
        disc(0, lat).quantiles(FIELD, 0.5), cmap="bwr", basemap="http://127.0.0.1/{z}"
    )
    assert (browser.map.crs["name"], len(browser.map.layers)) == ("Simple", 1)
    rows, columns = np.nonzero(browser.picture[..., 3])
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), rel=0.06)
    up, right = np.add(browser.map.center, 40 / 2**browser.map.zoom)
    assert browser.click(right, up)["height"] == "20 m"


def test_names_stay_text(forest):
    name = '<img src=x onerror="alert(1)">$x$'
    top = forest.canopy(FIELD, BBOX).top.assign_attrs(long_name=name, units=name)
    browser = Browser(top.to_dataset(name=name).assign_attrs(field=name, dataset=name))
    assert list(browser.click(-76.555, 38.908)) == [html.escape(name)]
    assert "<img" not in browser.legend + browser.panel
    assert browser.legend.count(html.escape(name)) == 4


def test_the_basemap_is_only_an_address(forest):
    top = forest.canopy(FIELD, BBOX).top
    assert "openstreetmap" in lc.plot.explore(top).layers[0].url
    tiles = Browser(top, basemap="Esri.WorldImagery").map.layers[0]
    assert ("arcgis" in tiles.url, tiles.max_zoom) == (True, 24)
    assert len(Browser(top).map.layers) == 1


def test_empty_results_say_so(forest):
    with pytest.warns(UserWarning, match="no data"):
        empty = forest.canopy(FIELD, (0, 0, 1, 1))
    for data in (empty, forest.canopy(FIELD, BBOX, min_count=1e6)):
        browser = Browser(data)
        browser.look(-76.555, 38.908, 15)
        browser.click(-76.555, 38.908)
        assert "no data" in browser.legend
        assert not browser.picture.any()


def test_a_failed_read_is_told_in_the_panel(tmp_path):
    lc.write_hive(tmp_path, [10.0], [50.0], [7.0])
    hive = lc.open_hive(tmp_path)
    browser = Browser(hive.canopy(FIELD), hive=hive)
    browser.click(10, 50)
    assert "<img" in browser.panel
    for path in tmp_path.rglob(f"{FIELD}/c/*"):
        path.write_bytes(b"broken")
    browser.click(10, 50)
    assert "FormatError" in browser.panel


def test_bad_arguments_name_the_cause(forest, monkeypatch):
    canopy = forest.canopy(FIELD, BBOX)
    for data, options, error, message in [
        (canopy, {"variable": "hieght"}, ValueError, "got 'hieght'"),
        (canopy, {"basemap": "Nowhere"}, ValueError, "Nowhere"),
        (canopy, {"basemap": 3}, TypeError, "basemap"),
        (canopy, {"hive": "forest"}, TypeError, "hive must be"),
        (canopy.top.drop_attrs(deep=False), {"hive": forest}, ValueError, "'field'"),
        (canopy, {"height": 5}, ValueError, "height"),
        (canopy.top.drop_vars("lon"), {}, ValueError, "lacks lon"),
        (canopy.top.values, {}, TypeError, "got ndarray"),
    ]:
        with pytest.raises(error, match=message):
            lc.plot.explore(data, **options)
    monkeypatch.setitem(sys.modules, "ipyleaflet", None)
    with pytest.raises(ImportError, match="pip install ipyleaflet"):
        lc.plot.explore(canopy)


def _states(browser):
    """Return how many points show a leaf, and how many its observed cells."""
    seen = browser.picture[browser.picture[..., 3] > 0]
    return int((seen[:, 0] > 200).sum()), int((seen[:, 0] < 200).sum())


def test_a_hive_shows_its_leaves_from_afar_and_its_cells_close_up(tmp_path):
    lon, lat = np.linspace(10, 20, 20).repeat(2), np.linspace(40, 50, 20).repeat(2)
    lc.write_hive(tmp_path, lon, lat, np.arange(40.0), orders=(9, 12, 15))
    with WebServer(tmp_path) as server:
        browser = Browser(lc.open_hive(server.url))
        browser.look(15, 45, 4)
        near = np.array([-0.1, 0, 0.1])  # a point or so, since a place may be on a leaf's rim
        places = np.broadcast_arrays(lon[:, None, None] + near, lat[:, None, None] + near[:, None])
        assert browser.colours_at(*places).any(axis=(1, 2, 3)).all()
        assert _states(browser)[0] > 0 == _states(browser)[1]
        assert len({key.partition(".zarr")[0] for key, _ in server.requests if ".zarr" in key}) == 1

        for zoom in (7, 10, 14):
            browser.look(20, 50, zoom)
            assert [0x2C, 0x7F, 0xB8, 255] in browser.picture[149:151, 199:201].reshape(
                4, 4
            ).tolist()
            assert 9 < _states(browser)[1] < 3000
        assert all(size < 2000 for key, size in server.requests if f"{FIELD}/c/" in key)
        cell = lc.morton.to_decimal(lc.morton.from_lonlat(20, 50, 15))
        assert browser.click(20, 50) == {"leaf": cell[:10], "weight": "2"}
        assert cell in browser.panel
        assert "<img" in browser.panel
        browser.look(20, 50, 8)
        browser.click(20.03, 50)
        assert browser.map.picked["id"] == cell
        assert not browser.click(22, 50)


def test_a_narrowed_hive_shows_only_what_was_selected(forest):
    browser = Browser(forest.select(bbox=BBOX, order=16))
    assert browser.map.center == pytest.approx([38.908, -76.555], abs=1e-3)
    browser.look(-76.555, 38.908, 14)
    assert (browser.colours_at([-76.555, -76.565], [38.908] * 2)[:, 2] == 0xB8).tolist() == [1, 0]
    browser.click(-76.555, 38.908)
    assert len(browser.map.picked["id"]) == 17


@pytest.mark.parametrize("method", ["pixel_metrics", "cell_metrics"])
def test_metrics_on_a_grid_and_in_a_table(forest, method):
    area, names = (-76.556, 38.908, -76.554, 38.909), ["cover", "ground", "top", "pavd"]
    cell = forest.cell_metrics(FIELD, names, area).iloc[20]
    browser = Browser(getattr(forest, method)(FIELD, names, area))
    assert {"cover", "pavd_5"} <= set(browser.menu.options)
    values = browser.click(cell.lon, cell.lat)
    assert (values["top"], browser.map.picked["id"]) == (f"{cell.top:.2f} m", cell.id)
    assert "<img" in browser.panel
    assert f"Cell {cell.id}" in browser.panel
    assert "pavd" not in browser.panel


def test_the_panel_follows_a_hives_field_and_names_it(stairs):
    root = {}
    for field, z in (("low", 3.1), ("high", 40.1)):
        lc.write_hive(root, [10.0], [50.0], [z], field=field, if_exists="append")
    browser = Browser(lc.open_hive(root), "low")
    browser.click(10, 50)
    assert ("Profile of low" in browser.panel, stairs[-1].median) == (True, 3.25)
    browser.menu.value = "high"
    assert ("Profile of high" in browser.panel, stairs[-1].median) == (True, 40.25)


def test_the_panel_moves_aside_zooms_and_closes(forest):
    browser = Browser(forest.pixel_metrics(FIELD, "p50", BBOX))
    browser.look(-76.555, 38.908, 15)
    browser.click(-76.553, 38.908)  # where the panel opens
    lon, lat = browser.map.picked["lon"], browser.map.picked["lat"]

    def from_the_left():
        return WIDTH / 2 + (lon - browser.map.center[1]) / 360 * 256 * 2**browser.map.zoom

    assert 45 < from_the_left() < WIDTH - 280
    browser.press("Zoom to it")
    assert browser.map.zoom >= 16
    assert 45 < from_the_left() < WIDTH - 280
    assert browser.map.center[0] == pytest.approx(lat, abs=1e-6)
    browser.press("Close")
    assert (browser.panel, browser.map.picked, len(browser.map.layers)) == ("", None, 1)


def test_it_opens_on_what_map_draws_and_takes_its_label(forest):
    for data in (
        forest.quantiles(FIELD, [0.45, 0.9, 0.98], BBOX),
        forest.pixel_metrics(FIELD, ["pavd", "p50", "weight"], BBOX),
    ):
        image, browser = lc.plot.map(data).images[0], Browser(data, label="Mine <m>", title="T")
        assert f"{image.norm.vmax:.1f}" in browser.legend
        assert browser.menu.value in ("height_0.45", "p50")
        assert "<b>Mine &lt;m&gt;</b>" in browser.legend


def test_a_saved_notebook_gets_a_picture_that_follows_the_menu(forest, monkeypatch):
    outputs = []

    def display(output, raw, display_id=False):
        outputs.append(output)
        return types.SimpleNamespace(update=lambda new, raw: outputs.append(new))

    browser = Browser(forest.canopy(FIELD, BBOX))
    monkeypatch.setattr("leafcube.plot.widget._display", display)
    browser.map._ipython_display_()
    browser.menu.value = "ground"
    widget, first, second = outputs
    assert "application/vnd.jupyter.widget-view+json" in widget
    assert ("Canopy height" in first["text/plain"], "the ground" in second["text/plain"]) == (1, 1)
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(first["image/png"]))))
    assert (np.ptp(picture[..., :3], axis=2) > 40).mean() > 0.1


@pytest.mark.parametrize(("name", "has_leaves"), [("raster_toc", True), ("pyramid", False)])
def test_a_hive_with_no_array_to_map_or_with_no_leaves(name, has_leaves):
    assert Browser(lc.open_hive(needs.data("hive", "spec", name))).picture.any() == has_leaves


def test_a_hive_of_dense_variables():
    hive = lc.open_hive(needs.data("hive", "serc_hive"))
    cell = hive.cell_metrics(None, ["count"]).iloc[5]
    values = (browser := Browser(hive)).click(cell.lon, cell.lat)
    assert (browser.map.picked["id"], values["count"]) == (cell.id, f"{cell['count']:,.0f}")
