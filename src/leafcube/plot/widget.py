"""The interactive map's widgets. This module needs the ``explore`` extra.

The browser gets one picture of what is on the screen, drawn anew after each move. So neither its
work nor the notebook's size grows with the data, and it loads nothing but the basemap.
"""

import dataclasses
import html
import io
import math
import warnings
from collections.abc import Callable
from typing import Any

import ipyleaflet as leaflet
import ipywidgets as widgets
import numpy as np
import traitlets
from IPython import display as outputs
from PIL import Image

from leafcube._redaction import redacted
from leafcube.plot import common as common
from leafcube.plot import markup
from leafcube.plot.pen import Pen
from leafcube.plot.scenes import Pick, Scene, Shown
from leafcube.plot.screen import MOST_ZOOM, Screen, plane_for

_ASSUMED_WIDTH = 560
"""Of the part of the map that the column leaves free, until the browser tells."""
_COVERED = markup.WIDTH + 10
"""From the map's right edge."""
_TOOLS, _CLEARANCE = 45, 20
"""In the screen's points: the width of the zoom buttons, and the room round a marker."""
_CELLS_ACROSS = 8


_display: Any = outputs.display


def _tiles(basemap: Any) -> Any:
    """Return a layer whose finest tiles are enlarged beyond their own zoom."""
    if isinstance(basemap, str) and "{z}" in basemap:
        basemap = {"url": basemap}
    elif isinstance(basemap, str):
        basemap = leaflet.basemaps.query_name(basemap)
    elif not isinstance(basemap, dict):
        raise TypeError(f"basemap must be a name, a URL, a tile provider or None, got {basemap!r}")
    layer = leaflet.basemap_to_tiles(basemap)
    layer.max_native_zoom, layer.max_zoom, layer.min_zoom = layer.max_zoom, MOST_ZOOM, 0
    layer.base = True
    return layer


def _classed(widget: Any, *names: str) -> Any:
    for name in names:
        widget.add_class(f"leafcube-{name}")
    return widget


class LeafcubeMap(leaflet.Map):  # type: ignore[misc]
    """An ``ipyleaflet.Map`` with two more traits, which can be observed like any other."""

    area = traitlets.Any(None, read_only=True, help="What was drawn, in degrees, or None.")
    picked = traitlets.Any(None, read_only=True, help="The row that was clicked, or None.")
    _show_still: Callable[[], None]

    def _ipython_display_(self) -> None:
        _display(self._repr_mimebundle_() | {"text/plain": ""}, raw=True)
        self._show_still()


class Explorer:
    """Keeps a map's picture, legend and panel in step. The map's callbacks keep it alive."""

    def __init__(
        self, scene: Scene, basemap: Any, height: int, label: str | None, style: dict[str, Any]
    ) -> None:
        self._scene, self._label, self._style = scene, label, style
        lon, lat = scene.extent()
        shape = height, _ASSUMED_WIDTH
        self._screen, self._whole = (
            Screen.around(plane_for(lat), lon, lat, scene.metres, shape, is_whole=is_whole)
            for is_whole in (True, False)
        )
        plane, self._shown = self._screen.plane, Shown(scene.first)
        self._found: int | None = None
        self._pick: Pick | None = None
        self._stills: list[Any] = []
        self._overlay = leaflet.ImageOverlay(name="leafcube", opacity=style["alpha"])
        self._marker = leaflet.CircleMarker(radius=7, color="red", weight=2, fill=False)
        tiles = [] if basemap is None else [_tiles(basemap)]
        u, v = self._screen.centre
        self.map = LeafcubeMap(
            layers=[*tiles * plane.has_basemap, self._overlay],
            crs=leaflet.projections.EPSG3857 if plane.has_basemap else leaflet.projections.Simple,
            center=plane.to_leaflet(u, v),
            zoom=round(-math.log2(self._screen.step)),
            min_zoom=0,
            max_zoom=MOST_ZOOM,
            scroll_wheel_zoom=True,
            layout={"height": f"{height}px"},
        )
        self._mark = f"leafcube-still-{self.map.model_id}"
        self.map._show_still = self._show_still
        self.map.add(leaflet.WidgetControl(widget=self._column(height), position="topright"))
        if plane.has_basemap:
            self.map.add(leaflet.ScaleControl(position="bottomleft", imperial=False))
        self._pen = Pen(plane, lambda area: self.map.set_trait("area", area))
        for control in self._pen.controls:
            self.map.add(control)
        self.map.observe(self._on_move, "bounds")
        self.map.on_interaction(self._on_interaction)
        self._restyle()
        self._draw()

    def _column(self, height: int) -> Any:
        """Return the menu, the slider, the legend and the panel, one above the other."""
        scene, wide = self._scene, {"width": "auto"}
        menu = widgets.Dropdown(options=scene.choices, value=scene.first, layout=wide)
        menu.observe(lambda change: self._switch(choice=change["new"]), "value")
        controls = [_classed(menu, "live", "menu")]
        if len(scene.times) > 1:
            slider = widgets.SelectionSlider(
                options=scene.times, continuous_update=False, layout=wide
            )
            slider.observe(lambda change: self._switch(step=change["new"]), "index")
            controls.append(_classed(slider, "live", "slider"))
        zoom, close = (
            widgets.Button(description=text, layout={"width": "50%", "height": "22px"})
            for text in ("Zoom to it", "Close")
        )
        for button, action in ((zoom, self._zoom_to_pick), (close, self._close)):
            button.on_click(lambda _, action=action: self._answer(action))
        self._zoom, self._legend = zoom, widgets.HTML()
        self._heading = _classed(widgets.HTML(), "heading")
        self._details = _classed(widgets.HTML(), "details")
        parts = [_classed(widgets.HBox([zoom, close]), "live"), self._heading, self._details]
        self._panel = _classed(widgets.VBox(parts, layout={"display": "none"}), "panel")
        rules = widgets.HTML(
            markup.STYLE + markup.hiding_still(self._mark), layout={"display": "none"}
        )
        size = {"width": f"{markup.WIDTH}px", "max_height": f"{height - 36}px"}
        return _classed(
            widgets.VBox([rules, *controls, self._legend, self._panel], layout=size), "column"
        )

    @property
    def _title(self) -> str:
        time = self._scene.times[self._shown.step : self._shown.step + 1]
        return ", ".join(filter(None, [self._scene.title, *time]))

    def _restyle(self) -> None:
        """The caller's limits and label are for the first variable, at every time."""
        choice = self._shown.choice
        is_first = choice.removesuffix(" (all values)") == self._scene.first
        self._key = self._scene.legend(
            choice, self._style if is_first else {"cmap": self._style["cmap"]}
        )
        if is_first and self._label is not None:
            self._key = dataclasses.replace(self._key, label=self._label)
        self._scale = markup.mappable(self._key)
        self._write_legend()

    def _write_legend(self) -> None:
        self._legend.value = markup.legend_html(self._title, self._key, self._scale)

    def _image(self, screen: Screen) -> Any:
        return markup.coloured(self._scene.picture(self._shown, screen), self._scale)

    def _draw(self) -> None:
        Image.fromarray(self._image(self._screen)).save(
            png := io.BytesIO(), "PNG", compress_level=3
        )
        with self._overlay.hold_sync():
            self._overlay.bounds = self._screen.leaflet_bounds
            self._overlay.url = markup.data_url(png.getvalue())

    def _still(self) -> dict[str, str]:
        """Return an output for wherever the widget cannot be shown. The widget hides it."""
        png = markup.still(self._image(self._whole), self._whole, self._title, self._key)
        return {
            "text/html": markup.still_html(png, self._mark, self._key.label),
            "image/png": markup.data_url(png).partition(",")[2],
            "text/plain": f"<A map of {self._key.label}>",
        }

    def _show_still(self) -> None:
        self._stills.append(_display(self._still(), raw=True, display_id=True))

    def _update_stills(self) -> None:
        handles = list(filter(None, self._stills))
        output = self._still() if handles else {}
        for handle in handles:
            handle.update(output, raw=True)

    def _answer(self, *steps: Callable[[], None]) -> None:
        """Take steps on a user's action. Jupyter would hide their errors in its log."""
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the selection holds no data")
                for step in steps:
                    step()
        except (OSError, ValueError) as error:
            self._say(redacted(f"{type(error).__name__}: {error}"))

    def _switch(self, **changes: Any) -> None:
        self._shown = self._shown._replace(**changes)
        first = self._restyle if "choice" in changes else self._write_legend
        self._answer(first, self._draw, self._describe, self._update_stills)

    def _on_move(self, change: dict[str, Any]) -> None:
        width = self.map.right - self.map.left
        if screen := Screen.of_leaflet(self._screen.plane, change["new"], width):
            self._screen = screen
            self._answer(self._draw)

    def _on_interaction(self, **event: Any) -> None:
        if event.get("type") == "click" and not self._pen.is_down:
            position = self._screen.plane.from_leaflet(*event["coordinates"])
            self._answer(lambda: self._click(*position))

    def _close(self) -> None:
        self._found = self._pick = None
        self._panel.layout.display = "none"
        self.map.layers = tuple(layer for layer in self.map.layers if layer is not self._marker)
        self.map.set_trait("picked", None)

    def _say(self, text: str) -> None:
        self._close()
        self._heading.value, self._details.value = html.escape(text), ""
        self._panel.layout.display, self._zoom.disabled = None, True

    def _click(self, u: float, v: float) -> None:
        plane = self._screen.plane
        lon, lat = map(float, plane.inverse(u, v))
        self._found = self._scene.find(self._shown, (lon, lat), self._screen)
        if self._found is None:
            self._say(f"No data at {common.place_name(lon, lat)}.")
            return
        self._describe()
        assert self._pick is not None
        # A zone is marked where it was clicked, since its middle may be far off the screen.
        u, v = (
            (u, v) if self._pick.outlines else map(float, plane.forward(*self._pick.place, near=u))
        )
        self._marker.location = plane.to_leaflet(u, v)
        if self._marker not in self.map.layers:
            self.map.layers = (*self.map.layers, self._marker)
        step, width = self._point, self.map.right - self.map.left
        if width > 0 and (u - self._screen.left) / step > width - _COVERED - _CLEARANCE:
            self._centre_free_part_on(u, self._screen.centre[1], step)

    @property
    def _point(self) -> float:
        """The side of one of the screen's points."""
        return float(2.0**-self.map.zoom)

    def _centre_free_part_on(self, u: float, v: float, step: float) -> None:
        self.map.center = self._screen.plane.to_leaflet(u + (_COVERED - _TOOLS) / 2 * step, v)

    def _describe(self) -> None:
        if self._found is None:
            return
        self._pick = pick = self._scene.pick(self._found, self._shown)
        times = self._scene.times
        now = np.datetime64(times[self._shown.step]) if times else None
        self._heading.value = markup.heading_html(pick, self._shown.choice)
        self._details.value = markup.details_html(pick, now)
        self._panel.layout.display, self._zoom.disabled = None, False
        self.map.set_trait("picked", pick.row)

    def _zoom_to_pick(self) -> None:
        if (pick := self._pick) is None:
            return
        plane, (rows, columns) = self._screen.plane, self._screen.shape
        shape = rows, max(columns - _COVERED - _TOOLS, 100)
        lon, lat = np.concatenate([[pick.place], *pick.outlines]).T
        metres = pick.metres * (0.05 if pick.outlines else _CELLS_ACROSS / 2)
        view = Screen.around(plane, lon, lat, metres, shape)
        u, v = plane.forward(*plane.inverse(*view.centre), near=self._screen.centre[0])
        with self.map.hold_sync():
            self.map.zoom = round(-math.log2(view.step))
            self._centre_free_part_on(float(u), float(v), view.step)
