"""The interactive map in a real JupyterLab and browser, with no host but the loopback's."""

import contextlib

import matplotlib as mpl
import nbformat
import numpy as np
import pytest
import shapely
from nbconvert import HTMLExporter

import leafcube as lc
from tests.plot.scenes import EAST, WEST
from tests.support import jupyter, needs

pytestmark = pytest.mark.exhaustive
GEDI = needs.data("hive", "real", "gedi_cerrado")
START = """\
import functools, sys
import leafcube as lc, shapely
sys.path.insert(0, {repository!r})
from tests.plot.scenes import *
explore = functools.partial(lc.plot.explore, basemap={basemap!r})
gedi, hive = lc.open_hive({gedi!r}), felled()
yearly = hive.pixel_metrics(ground=100, by="year", interval=0.95)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter.tiles() as tiles, jupyter.lab(tmp_path_factory.mktemp("lab")) as opened:
        places = {"repository": str(needs.REPOSITORY), "gedi": str(GEDI)}
        opened.run(START.format(basemap=tiles.template, **places))
        yield opened
        assert not [url for url in opened.requests if not url.startswith("http://127.0.0.1:")]


@contextlib.contextmanager
def narrow(lab):
    lab.page.set_viewport_size({"width": 900, "height": 1000})
    yield
    lab.page.set_viewport_size({"width": 1440, "height": 1000})


def colour_at(lab, place):
    position = lab.position(*place)
    return lab.screenshot()[int(position["y"]), int(position["x"])]


def test_a_real_gedi_map_lies_on_its_basemap_and_a_click_shows_that_pixel(lab):
    maps = lc.open_hive(GEDI).pixel_metrics("rx_flux", pixel_size=30)
    shots = maps.stack(at=("y", "x")).dropna("at", subset=["top"])
    shots = [shots.isel(at=at) for at in (shots.sizes["at"] // 2 + np.arange(3))]
    lab.show(
        "view = explore(gedi.pixel_metrics('rx_flux', pixel_size=30), hive=gedi, vmin=0, vmax=15)\n"
        f"view.center, view.zoom = {shots[1].lat.item(), shots[1].lon.item()}, 15\nview"
    )
    assert "Canopy height (m)" in lab.legend.inner_text()
    lab.map.locator(".leaflet-tile-loaded").first.wait_for()
    assert not lab.still.is_visible()
    for shot in shots:
        place = shot.lon.item(), shot.lat.item()
        colour = mpl.colormaps["viridis"](shot.canopy_height.item() / 15, bytes=True)[:3]
        assert np.abs(colour_at(lab, place) - colour).max() < 3
    assert (lab.screenshot() == jupyter.PALE).all(axis=2).mean() > 0.3
    lab.click(*place)
    lab.panel.get_by_text(f"{shot.top.item():,.2f} m").wait_for()
    assert f"rx_flux, {shot.n_cells.item()} cell" in lab.panel.inner_text()
    with lab.redrawing():
        lab.menu.select_option("ground")
    lab.legend.get_by_text("Height of the ground").wait_for()


def test_at_900_px_the_panel_hides_nothing_and_follows_the_slider(lab):
    with narrow(lab):
        lab.show("view = explore(yearly, hive=hive)\nview")
        place = (10.0014, 50.001)  # under where the panel opens
        with lab.redrawing():
            lab.map.click(position=lab.position(*place) | {"x": lab.position(*place)["x"] - 12})
        lab.panel.get_by_text("h_tdigest, 2019, 1 cell").wait_for()
        picked = lab.evaluate("view.picked[['lon', 'lat', 'id']].tolist()")
        assert f"Cell {picked[2]}" in lab.panel.inner_text()
        whole, panel, legend = (part.bounding_box() for part in (lab.map, lab.panel, lab.legend))
        assert whole["x"] + lab.position(*picked[:2])["x"] < panel["x"] - 10
        assert legend["y"] + legend["height"] <= panel["y"]
        for name in ("Series", "Height profile"):
            picture = lab.panel.get_by_alt_text(name).bounding_box()
            assert picture["y"] + picture["height"] < panel["y"] + panel["height"]
        assert panel["y"] + panel["height"] < whole["y"] + whole["height"]

        slider = lab.map.locator(".leafcube-slider .noUi-base")
        with lab.redrawing():
            slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 2})
        lab.panel.get_by_text("h_tdigest, 2023, 1 cell").wait_for()
        assert lab.evaluate("view.picked.canopy_height") < 0.5

        with lab.redrawing():
            lab.panel.get_by_text("Zoom to it").click()
        lab.panel.get_by_text("Close").click()
        lab.panel.wait_for(state="hidden")
        assert lab.evaluate("view.picked") is None


def test_a_change_is_red_where_it_fell_and_grey_where_it_is_not_significant(lab):
    lab.show("view = explore(lc.change(yearly.isel(time=0), yearly.isel(time=2)))\nview")
    assert "Change in canopy height" in lab.legend.inner_text()
    red, _, blue = colour_at(lab, WEST)
    assert (red > blue + 50, colour_at(lab, EAST).tolist()) == (True, [0x9A] * 3)


def test_polygons_show_their_own_columns_as_text(lab):
    name = "<i id=made>$x^2$</i>"
    lab.show(
        "stands = hive.polygon_metrics([shapely.Point(at).buffer(6e-4) for at in (WEST, EAST)])\n"
        f"stands[{name!r}], stands['owner'] = [1.5, 2.5], ['west', {name!r}]\n"
        f"view = explore(stands, {name!r}, hive=hive)\nview"
    )
    assert name in lab.legend.inner_text()
    lab.click(*EAST)
    lab.panel.get_by_role("row", name=f"owner {name}").wait_for()
    assert lab.evaluate("view.picked.equals(stands.iloc[1])")
    assert not lab.page.locator("#made, .leaflet-container mjx-container").count()


def test_a_drawn_box_and_a_polygon_round_a_pole_are_areas(lab):
    lab.show("view = explore(hive)\nview")
    box = 10.0005, 50.0005, 10.002, 50.0015
    lab.draw("Box", *(lab.position(*at).values() for at in (box[:2], box[2:])))
    assert lab.wait_for("view.area and view.area.bounds") == pytest.approx(box, abs=2e-5)
    assert lab.evaluate("view.picked") is None
    lab.map.get_by_role("button", name="Clear").click()
    lab.wait_for("view.area is None")

    lab.show(
        "polar = hive_of([0, 90, 180, -90, 45], [89.9] * 4 + [89.7], [1.0] * 5)\n"
        "view = explore(polar)\nview.center, view.zoom = (0, 0), 10\nview"
    )
    x, y = (lab.map.bounding_box()[side] / 2 for side in ("width", "height"))
    lab.draw(
        "Polygon", *((x + 120 * i, y + 120 * j) for i, j in ((1, 1), (1, -1), (-1, -1), (-1, 1)))
    )
    area = shapely.from_wkt(lab.wait_for("view.area and view.area.wkt"))
    assert area.bounds[::2] == (-180, 180)
    assert lab.evaluate("len(polar.select(geometry=view.area).cell_metrics(names='p50'))") == 4
    assert lab.evaluate("view.picked") is None
    assert not lab.panel.is_visible()
    lab.map.click(position={"x": x + 0.1 * 256 / 360 * 2**10, "y": y})
    lab.panel.get_by_text("Profile of h_tdigest").wait_for()
    assert lab.evaluate("view.picked.lon") == pytest.approx(90, abs=0.1)


def test_without_its_kernel_a_notebook_shows_a_picture_and_no_menu(lab):
    """It ends the kernel, so it comes last."""
    lab.show("explore(yearly)")
    lab.menu.select_option("cover")
    lab.page.locator("img[class^=leafcube-still][alt='Canopy cover']").wait_for(state="attached")
    lab.command("docmanager:save")
    saved = nbformat.read(lab.notebook, as_version=4)
    assert "image/png" in saved.cells[0].outputs[1].data
    assert '<img alt="Canopy cover"' in HTMLExporter().from_notebook_node(saved)[0]

    saved.metadata.sent = True  # so that its signature no longer holds, as for a recipient
    nbformat.write(saved, lab.notebook.with_name("sent.ipynb"))
    lab.command("docmanager:open", path="sent.ipynb")
    lab.still.nth(1).wait_for()
    assert lab.still.nth(1).bounding_box()["height"] > 300
    assert not lab.page.evaluate("jupyterapp.shell.currentWidget.content.widgets[0].model.trusted")
    lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    lab.command("docmanager:open", path=lab.notebook.name)
    lab.menu.wait_for()

    lab.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.menu.wait_for(state="hidden")
    assert "Canopy cover" in lab.legend.inner_text()
    lab.page.reload()
    lab.still.first.wait_for()
    error = lab.page.get_by_text("Error displaying widget").first
    error.wait_for(state="attached")
    assert not error.is_visible()
