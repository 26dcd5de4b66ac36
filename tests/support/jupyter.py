"""JupyterLab on loopback, in a headless Chromium that can find no other host."""

import ast
import contextlib
import io
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
from PIL import Image

from tests.support import needs
from tests.support.webserver import LoopbackServer, QuietHandler

PATIENCE = 180
"""Seconds; it only keeps a broken run from hanging."""
PALE = (236, 233, 222)
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def _address(runtime):
    """Return the server's URL, once it has both noted it and begun to listen."""
    with contextlib.suppress(OSError, ValueError):
        (noted,) = (json.loads(path.read_text()) for path in runtime.glob("jpserver-*.json"))
        socket.create_connection(("127.0.0.1", noted["port"])).close()
        return noted["url"]
    return None


@contextlib.contextmanager
def _server(folder, token):
    """Yield the address of a server that has none of the user's settings, and looks for no news."""
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    homes = {name: str(folder / f".{name.lower()}") for name in names}
    command = [
        *(
            sys.executable,
            "-m",
            "jupyterlab",
            "--no-browser",
            "--allow-root",
            "--expose-app-in-browser",
        ),
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={folder}"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LanguageServerManager.autodetect=False",
    ]
    log, environment = folder / "server.log", os.environ | homes | {"JUPYTER_TOKEN": token}
    with log.open("w") as file:
        server = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (url := _address(Path(homes["JUPYTER_RUNTIME_DIR"]))):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield url
    finally:
        server.terminate()
        server.wait(PATIENCE)


@contextlib.contextmanager
def tiles():
    """Yield a tile server on loopback, whose ``template`` is a basemap of pale squares."""
    tile = Image.new("RGB", (256, 256), (200, 200, 200))
    tile.paste(PALE, (1, 1, 256, 256))
    tile.save(png := io.BytesIO(), "PNG")

    class Handler(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "image/png")
            self.send_header("Content-Length", len(png.getvalue()))
            self.end_headers()
            self.wfile.write(png.getvalue())

    with LoopbackServer(Handler) as server:
        server.template = server.url + "/{z}/{x}/{y}.png"
        yield server


class Lab:
    """One notebook, which is open in ``page``. ``requests`` holds every URL that was asked for."""

    def __init__(self, page, notebook):
        self.page, self.notebook, self.requests = page, notebook, []
        page.on("request", lambda request: self.requests.append(request.url))
        self.map = page.locator(".leaflet-container")
        self.picture = page.locator(".leaflet-image-layer")
        self.menu, self.still = (
            page.locator(".leafcube-menu select"),
            page.locator("img[class^=leafcube-still]"),
        )
        self.legend, self.panel = page.locator(".leafcube-legend"), page.locator(".leafcube-panel")

    def run(self, code):
        """Put ``code`` in the notebook's one cell, and run it to its end."""
        failure = self.page.evaluate(
            """async code => {
                const panel = jupyterapp.shell.currentWidget;
                const cell = panel.content.widgets[0].model;
                cell.sharedModel.setSource(code);
                panel.content.activeCellIndex = 0;
                await jupyterapp.commands.execute("notebook:run-cell");
                return cell.outputs.toJSON().find(output => output.output_type == "error");
            }""",
            code,
        )
        assert not failure, "\n".join(failure["traceback"])

    def command(self, name, **arguments):
        run = "async given => { await jupyterapp.commands.execute(...given) }"
        self.page.evaluate(run, [name, arguments])

    def evaluate(self, expression):
        """Return the value of an expression, which JSON must take, leaving the cell as it is."""
        reply = self.page.evaluate(
            """async value => {
                const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
                const request = {code: "import json", silent: true, user_expressions: {value}};
                return (await kernel.requestExecute(request).done).content.user_expressions.value;
            }""",
            f"json.dumps({expression})",
        )
        assert reply["status"] == "ok", reply["evalue"]
        return json.loads(ast.literal_eval(reply["data"]["text/plain"]))

    def position(self, lon, lat):
        """Return the x and y of a place on the map ``view``, by the definition of web maps."""
        (north, east), zoom = self.evaluate("[view.center, view.zoom]")
        x, y = np.array([lon, east]) / 360, np.radians(45 + np.array([lat, north]) / 2)
        y, side, box = -np.log(np.tan(y)) / (2 * np.pi), 256 * 2**zoom, self.map.bounding_box()
        return {
            "x": box["width"] / 2 + (x[0] - x[1]) * side,
            "y": box["height"] / 2 + (y[0] - y[1]) * side,
        }

    def click(self, lon, lat):
        self.map.click(position=self.position(lon, lat))

    def draw(self, tool, *corners):
        """Draw a ``"Box"`` or a ``"Polygon"`` by clicking some of the map's points."""
        box, mouse = self.map.bounding_box(), self.page.mouse
        self.map.get_by_role("button", name=tool).click()
        self.page.locator(".geoman-draw-cursor").wait_for()
        for x, y in (*corners, *corners[:1] * (tool == "Polygon")):
            mouse.move(box["x"] + x, box["y"] + y, steps=3)
            mouse.click(box["x"] + x, box["y"] + y)

    def wait_for(self, expression):
        """Return the value of an expression, once it is true."""
        deadline = time.monotonic() + PATIENCE
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, expression
            self.page.wait_for_timeout(100)
        return value

    def show(self, code):
        """Run code that ends in a map, and wait for the picture that fits the browser's view."""
        self.run(code)
        self.settle()

    def settle(self):
        self.page.wait_for_function(
            """() => {
                const [map, picture] = [".leaflet-container", ".leaflet-image-layer"].map(
                    name => document.querySelector(name));
                if (!picture?.complete || map.querySelector(".leaflet-zoom-anim")) return false;
                const [a, b] = [map, picture].map(element => element.getBoundingClientRect());
                return ["left", "right"].every(side => Math.abs(a[side] - b[side]) < 3);
            }"""
        )

    @contextlib.contextmanager
    def redrawing(self):
        """Wait, after the block, for the picture that it asked for."""
        before = self.picture.get_attribute("src")
        yield
        self.page.wait_for_function(
            "old => (document.querySelector('.leaflet-image-layer')?.src ?? old) != old", arg=before
        )
        self.settle()

    def screenshot(self):
        """Return the map's RGB pixels."""
        return np.asarray(Image.open(io.BytesIO(self.map.screenshot())).convert("RGB")).astype(int)


@contextlib.contextmanager
def lab(folder):
    playwright = needs.peer("playwright.sync_api")
    chromium = shutil.which("chromium") or needs.missing("chromium is not on the PATH")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
    nbformat.write(notebook, folder / "map.ipynb")
    token = secrets.token_hex()
    with _server(folder, token) as url, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 1000})
        page.set_default_timeout(PATIENCE * 1000)
        opened = Lab(page, folder / "map.ipynb")
        page.goto(f"{url}lab/tree/map.ipynb?token={token}")
        page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel
                ?.status == "idle" """
        )
        yield opened
        browser.close()
