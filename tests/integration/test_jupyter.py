"""The interactive map in a real JupyterLab and browser, with no host but the loopback's."""

import matplotlib as mpl
import numpy as np
import pytest

import leafcube as lc
from tests.support import jupyter, needs
from tests.support.webserver import WebServer

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore:canopy takes a low")]
GEDI = needs.data("hive", "real", "gedi_cerrado")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter.lab(tmp_path_factory.mktemp("lab")) as opened:
        opened.run(f"import leafcube as lc\nhive = lc.open_hive({str(GEDI)!r})")
        yield opened
        assert not [url for url in opened.requests if not url.startswith("http://127.0.0.1:")]


def on_screen(lab, lon, lat, centre, zoom):
    """Return the x and y of a place, by the definition of web maps."""
    lon, lat, box = np.array([lon, centre[0]]), np.array([lat, centre[1]]), lab.map.bounding_box()
    x, y = lon / 360, -np.log(np.tan(np.radians(45 + lat / 2))) / (2 * np.pi)
    side = 256 * 2**zoom
    return box["width"] / 2 + (x[0] - x[1]) * side, box["height"] / 2 + (y[0] - y[1]) * side


def test_the_real_gedi_hive_is_drawn_and_a_click_shows_that_cell(lab, tmp_path):
    canopy = lc.open_hive(GEDI).canopy("rx_flux")
    shots = canopy.stack(at=("y", "x")).dropna("at", subset=["top"])
    centre = shots.lon.values[150].item(), shots.lat.values[150].item()
    with WebServer(tmp_path) as no_tiles:  # as a basemap is when offline
        lab.show(
            f"view = lc.plot.explore(hive.canopy('rx_flux'), hive=hive, vmin=0, vmax=15, "
            f"basemap='{no_tiles.url}/{{z}}/{{x}}/{{y}}.png')\n"
            f"view.center, view.zoom = {centre[::-1]}, 16\nview"
        )
        assert "Canopy height (m)" in lab.legend.inner_text()
        pixels, clicked = lab.screenshot(), 0
        for shot in (shots.isel(at=at) for at in range(300)):
            x, y = on_screen(lab, shot.lon.item(), shot.lat.item(), centre, 16)
            if not (280 < x < pixels.shape[1] - 300 and 10 < y < pixels.shape[0] - 30):
                continue
            colour = mpl.colormaps["viridis"](shot.canopy_height.item() / 15, bytes=True)[:3]
            assert np.abs(pixels[int(y), int(x)] - colour).max() < 3
            if (clicked := clicked + 1) % 10 == 0:
                lab.map.click(position={"x": x, "y": y})
                lab.panel.get_by_text(f"{shot.top.item():,.2f} m").wait_for()
                assert f"ground\t{shot.ground.item():,.2f} m" in lab.panel.inner_text()
                assert lab.panel.locator("img").is_visible()
        assert clicked > 20

        with lab.redrawing():
            lab.map.locator("select").select_option("ground")
        lab.legend.get_by_text("Height of the ground").wait_for()
        for zoom in (15, 14):
            with lab.redrawing():
                lab.map.locator(".leaflet-control-zoom-out").click()
            x, y = on_screen(lab, shots.lon.values[153], shots.lat.values[153], centre, zoom)
            assert np.ptp(lab.screenshot()[int(y), int(x)]) > 40


def test_names_stay_text(lab):
    name = "<i id=made>$x^2$</i>"
    lab.show(
        f"top = hive.canopy('rx_flux').top.assign_attrs(long_name={name!r})\n"
        f"lc.plot.explore(top.rename({name!r}), basemap=None)"
    )
    assert name in lab.legend.inner_text()
    assert lab.map.locator("option").inner_text().replace("\xa0", " ") == name
    assert not lab.page.locator("#made, .leaflet-container mjx-container").count()


def test_a_hive_near_a_pole_is_drawn_and_answers_a_click(lab):
    lab.show(
        "lc.write_hive(root := {}, [100, 100.01, 100.01], [87.3] * 3, [1.0, 2.0, 3.0])\n"
        "lc.plot.explore(lc.open_hive(root), basemap=None)"
    )
    rows, columns = np.nonzero((lab.screenshot()[:, 260:-260] == (0x2C, 0x7F, 0xB8)).all(axis=2))
    # Going east at 100°E is going up the screen.
    upper = rows < (rows.min() + rows.max()) / 2
    for half, weight in ((upper, 2), (~upper, 1)):
        lab.map.click(position={"x": 260 + columns[half].mean(), "y": rows[half].mean()})
        lab.panel.get_by_role("row", name=f"weight {weight}").wait_for()
