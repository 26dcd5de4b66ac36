"""The interactive map's tools for drawing an area. This module needs the ``explore`` extra."""

from collections.abc import Callable
from typing import Any

import ipyleaflet as leaflet
import ipywidgets as widgets

from leafcube.geo import shapes
from leafcube.plot.screen import Plane, in_crs

_TOOLS = {
    "Box": ("Rectangle", "Click two opposite corners"),
    "Polygon": ("Polygon", "Click each corner, and then the first again"),
}
_STYLE = {"color": "#d6008f", "weight": 3, "opacity": 1, "fillOpacity": 0.05}


class Pen:
    """Its buttons are widgets, since Leaflet's own would not tell the kernel that they are on."""

    def __init__(self, plane: Plane, on_area: Callable[[Any], None]) -> None:
        options = {"pathOptions": _STYLE, "snappable": False}
        self._plane, self._on_area = plane, on_area
        self._drawing = leaflet.GeomanDrawControl(
            hide_controls=True, polygon=options, rectangle=options
        )
        size = {"width": "auto", "height": "24px"}
        self._tools = [
            widgets.ToggleButton(description=name, tooltip=hint, layout=size)
            for name, (_, hint) in _TOOLS.items()
        ]
        clear = widgets.Button(description="Clear", tooltip="Remove what was drawn", layout=size)
        buttons = widgets.HBox([*self._tools, clear])
        buttons.add_class("leafcube-pen").add_class("leafcube-live")
        self.controls = self._drawing, leaflet.WidgetControl(widget=buttons, position="bottomleft")
        for tool in self._tools:
            tool.observe(self._on_tool, "value")
        clear.on_click(self._clear)
        self._drawing.observe(self._on_shapes, "data")

    @property
    def is_down(self) -> bool:
        return any(tool.value for tool in self._tools)

    def _lift(self, but: Any = None) -> None:
        for tool in self._tools:
            tool.value = tool is but

    def _on_tool(self, change: dict[str, Any]) -> None:
        if change["new"]:
            self._lift(but=change["owner"])
        mode = f"draw:{_TOOLS[change['owner'].description][0]}"
        self._drawing.current_mode = mode if change["new"] else None

    def _clear(self, _: Any) -> None:
        self._lift()
        self._drawing.data = []

    def _on_shapes(self, change: dict[str, Any]) -> None:
        self._lift()
        plane, drawn = self._plane, [feature["geometry"] for feature in change["new"]]
        rings = [in_crs(plane, shape["coordinates"][0]) for shape in drawn]
        self._on_area(shapes.drawn(rings, plane.crs))
