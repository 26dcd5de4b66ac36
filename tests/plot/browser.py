"""The interactive map, driven by the messages that a browser sends."""

import base64
import io
import re

import numpy as np
import pyproj
from PIL import Image

import leafcube as lc

MERCATOR = pyproj.Transformer.from_crs(
    4326, "+proj=webmerc +datum=WGS84 +over", always_xy=True, force_over=True
)
WIDTH, HEIGHT = 400, 300


def _family(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _family(child)


class Browser:
    def __init__(self, data, *arguments, **options):
        self.map = lc.plot.explore(data, *arguments, **{"basemap": None} | options)
        boxes = [control.widget for control in self.map.controls if hasattr(control, "widget")]
        (self._pen,) = (control for control in self.map.controls if hasattr(control, "on_draw"))
        self._parts = [part for box in boxes for part in _family(box)]
        self.menu, self.slider = self._part("menu"), self._part("slider")
        (self._legend,) = (w for w in self._parts if "-legend" in str(getattr(w, "value", "")))
        (self._overlay,) = (layer for layer in self.map.layers if layer.name == "leafcube")

    def _part(self, name):
        return next((w for w in self._parts if f"leafcube-{name}" in w._dom_classes), None)

    def press(self, text):
        button = next(w for w in self._parts if getattr(w, "description", None) == text)
        button.click() if hasattr(button, "click") else button.set_state(
            {"value": not button.value}
        )

    def draw(self, *rings):
        shapes = ({"type": "Polygon", "coordinates": [[*ring, ring[0]]]} for ring in rings)
        self._pen.set_state({"data": [{"type": "Feature", "geometry": own} for own in shapes]})

    def look(self, lon, lat, zoom):
        x, y = MERCATOR.transform(lon, lat)
        half = np.array([-0.5, 0.5]) * 40_075_016.686 / 256 / 2**zoom
        (west, east), (south, north) = MERCATOR.transform(
            x + WIDTH * half, y + HEIGHT * half, direction="INVERSE"
        )
        sides = {"west": west, "east": east, "south": south, "north": north}
        self.map.set_state({"zoom": zoom, "left": 0, "right": WIDTH, **sides})

    def click(self, lon, lat):
        event = {"event": "interaction", "type": "click", "coordinates": [float(lat), float(lon)]}
        message = {"content": {"data": {"method": "custom", "content": event}}, "buffers": []}
        self.map.comm.handle_msg(message)
        return dict(re.findall(r"<td>(.*?)</td><td.*?>(.*?)</td>", self.panel))

    @property
    def panel(self):
        if self._part("panel").layout.display == "none":
            return ""
        return self._part("heading").value + self._part("details").value

    @property
    def legend(self):
        return self._legend.value

    @property
    def picture(self):
        png = base64.b64decode(self._overlay.url.partition(",")[2])
        return np.asarray(Image.open(io.BytesIO(png)))

    def colours_at(self, lon, lat):
        (south, west), (north, east) = self._overlay.bounds
        (left, right), (bottom, top) = MERCATOR.transform([west, east], [south, north])
        (x, y), picture = MERCATOR.transform(lon, lat), self.picture
        rows = (top - np.asarray(y)) / (top - bottom) * picture.shape[0]
        columns = (np.asarray(x) - left) / (right - left) * picture.shape[1]
        return picture[rows.astype(int), columns.astype(int)]
