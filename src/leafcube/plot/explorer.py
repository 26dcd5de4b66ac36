"""An interactive map for Jupyter.

The browser gets one picture of what is on the screen, drawn anew after each move. So neither its
work nor the notebook's size grows with the data, and it loads nothing but the basemap.
"""

import base64
import html
import io
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafcube import _checks
from leafcube.plot import common as common
from leafcube.plot.profiles import profile
from leafcube.plot.scenes import Legend, Pick, ResultScene, Scene
from leafcube.plot.screen import MOST_ZOOM, Screen, plane_for
from leafcube.plot.transects import CANOPY

if TYPE_CHECKING:
    from leafcube.hive import Hive

_ASSUMED_WIDTH = 560
"""Of the part of the map that no panel covers, until the browser tells."""
_BOX = "color:#222;background:#fff;font-size:12px;line-height:1.4;padding:4px 6px"


def _data_url(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _colours(legend: Legend) -> Any:
    from matplotlib.cm import ScalarMappable

    colours = ScalarMappable(legend.style.get("norm"), legend.style.get("cmap"))
    colours.set_clim(legend.style.get("vmin"), legend.style.get("vmax"))
    return colours


def _legend_html(title: str, legend: Legend, colours: Any) -> str:
    from matplotlib.colors import to_hex

    body = "".join(
        f'<div><span style="color:{to_hex(colours.to_rgba(value), keep_alpha=True)}">■</span> '
        f"{html.escape(name)}</div>"
        for value, name in enumerate(legend.states, 1)
    )
    if not legend.states and colours.norm.scaled():
        low, high = colours.get_clim()
        stops = ",".join(
            map(to_hex, colours.cmap(np.linspace(0, 1, 32 if high > low else 1).repeat(2)))
        )
        ticks = [low, float(colours.norm.inverse(0.5)), high] if high > low else [low]
        decimals = max(2 - math.floor(math.log10(high - low or abs(low) or 1)), 0)
        texts = [f"{tick:z,.{decimals}f}" for tick in ticks]
        texts[0] = "≤ " * (legend.extend in ("min", "both")) + texts[0]
        texts[-1] = "≥ " * (legend.extend in ("max", "both")) + texts[-1]
        body = (
            f'<div style="height:12px;background:linear-gradient(to right,{stops})"></div>'
            '<div style="display:flex;justify-content:space-between">'
            f"<span>{'</span><span>'.join(texts)}</span></div>"
        )
    return (
        f'<div class="leafcube-legend" style="{_BOX};width:220px;overflow-wrap:anywhere">'
        f"<b>{html.escape(legend.label)}</b>{body}<small>{html.escape(title)}</small></div>"
    )


def _profile_html(pick: Pick) -> str:
    from matplotlib.figure import Figure

    figure = Figure((3.2, 2.9), dpi=130, layout="constrained")
    ax = figure.subplots()
    if pick.profile is None:
        ax.set(xticks=[], ylabel="Height (m)", ymargin=0.2)
    else:
        profile(pick.profile, ax=ax, title="")
    lines = [ax.axhline(height, color=CANOPY[name]) for name, height in pick.marks.items()]
    if lines:
        common.add_legend(ax, lines, list(pick.marks))
    if pick.profile is None and len(lines) == 2:
        ax.axhspan(*pick.marks.values(), color="#d9f0d3")
    figure.savefig(png := io.BytesIO(), format="png")
    return f'<img alt="Height profile" width="230" src="{_data_url(png)}">'


def _pick_html(pick: Pick) -> str:
    rows = "".join(
        f'<tr><td>{html.escape(name)}</td><td align="right">{html.escape(text)}</td></tr>'
        for name, text in pick.values
    )
    picture = _profile_html(pick) if pick.profile is not None or pick.marks else ""
    place = common.place_name(*pick.place, decimals=5)
    return f'<b>{place}</b><table style="width:100%">{rows}</table>{picture}'


class _Explorer:
    """Keeps a map's picture, legend and panel in step. The map's callbacks keep it alive."""

    def __init__(self, scene: Scene, basemap: Any, height: int, style: dict[str, Any]) -> None:
        leaflet, widgets = (
            _checks.optional_module(name, "explore", "lc.plot.explore")
            for name in ("ipyleaflet", "ipywidgets")
        )
        self._scene, self._style, self._height = scene, style, height
        lon, lat = scene.extent()
        self._screen = Screen.around(
            plane_for(lat), lon, lat, scene.metres, (height, _ASSUMED_WIDTH)
        )
        plane, self._choice = self._screen.plane, scene.choices[0]
        self._legend, self._panel = widgets.HTML(), widgets.HTML()
        self._overlay = leaflet.ImageOverlay(name="leafcube", opacity=style.get("alpha", 1))
        self._marker = leaflet.CircleMarker(radius=7, color="red", weight=2, fill=False)
        self._restyle()
        self._draw()
        self._say("Click a cell for its values.")
        tiles = [] if basemap is None else [_tiles(leaflet, basemap)]
        self.map = leaflet.Map(
            layers=[*tiles * plane.has_basemap, self._overlay],
            crs=leaflet.projections.EPSG3857 if plane.has_basemap else leaflet.projections.Simple,
            center=plane.to_leaflet(*self._screen.centre),
            zoom=round(-math.log2(self._screen.step)),
            min_zoom=0,
            max_zoom=MOST_ZOOM,
            scroll_wheel_zoom=True,
            layout={"height": f"{height}px"},
        )
        chooser = widgets.Dropdown(options=scene.choices, layout={"width": "232px"})
        for parts, position in (
            ([chooser, self._legend], "bottomleft"),
            ([self._panel], "topright"),
        ):
            self.map.add(leaflet.WidgetControl(widget=widgets.VBox(parts), position=position))
        if plane.has_basemap:
            self.map.add(leaflet.ScaleControl(position="topleft", imperial=False))
        chooser.observe(self._on_choice, "value")
        self.map.observe(self._on_move, "bounds")
        self.map.on_interaction(self._on_interaction)

    def _say(self, text: str = "", markup: str = "") -> None:
        style = f"{_BOX};max-width:250px;max-height:{self._height - 60}px;overflow:auto"
        self._panel.value = (
            f'<div class="leafcube-panel" style="{style}">{html.escape(text)}{markup}</div>'
        )

    def _restyle(self) -> None:
        is_first = self._choice == self._scene.choices[0]
        style = self._style if is_first else {"cmap": self._style.get("cmap")}
        legend = self._scene.legend(self._choice, style)
        self._colours = _colours(legend)
        self._legend.value = _legend_html(self._scene.title, legend, self._colours)

    def _draw(self) -> None:
        from PIL import Image

        values = self._scene.picture(self._choice, self._screen)
        image, known = np.zeros((*values.shape, 4), np.uint8), np.isfinite(values)
        if known.any():
            image[known] = self._colours.to_rgba(values[known], bytes=True)
        Image.fromarray(image).save(png := io.BytesIO(), "PNG", compress_level=3)
        with self._overlay.hold_sync():
            self._overlay.bounds = self._screen.leaflet_bounds
            self._overlay.url = _data_url(png)

    def _answer(self, *steps: Any) -> None:
        """Take steps on a user's action. Jupyter would hide their errors in its log."""
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the selection holds no data")
                for step in steps:
                    step()
        except (OSError, ValueError) as error:
            self._say(f"{type(error).__name__}: {error}")

    def _on_choice(self, change: dict[str, Any]) -> None:
        self._choice = change["new"]
        self._answer(self._restyle, self._draw)

    def _on_move(self, change: dict[str, Any]) -> None:
        width = self.map.right - self.map.left
        if screen := Screen.of_leaflet(self._screen.plane, change["new"], width):
            self._screen = screen
            self._answer(self._draw)

    def _on_interaction(self, **event: Any) -> None:
        if event.get("type") == "click":
            self._answer(lambda: self._show(event["coordinates"]))

    def _show(self, coordinates: tuple[float, float]) -> None:
        plane = self._screen.plane
        u, v = plane.from_leaflet(*coordinates)
        lon, lat = map(float, plane.inverse(u, v))
        pick = self._scene.pick(self._choice, (lon, lat), self._screen)
        others = tuple(layer for layer in self.map.layers if layer is not self._marker)
        if pick is None:
            self.map.layers = others
            self._say(f"No data at {common.place_name(lon, lat)}.")
        else:
            self._marker.location = plane.to_leaflet(*plane.forward(*pick.place, near=u))
            self.map.layers = (*others, self._marker)
            self._say(markup=_pick_html(pick))


def _tiles(leaflet: Any, basemap: Any) -> Any:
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


def _is_hive(thing: Any) -> bool:
    return hasattr(type(thing), "read_tensors")


def _scene(data: Any, variable: str | None, hive: Any) -> Scene:
    if hive is not None and not _is_hive(hive):
        raise TypeError(f"hive must be a hive from open_hive, got {type(hive).__name__}")
    if _is_hive(data):
        from leafcube.plot.coverage import CoverageScene

        return CoverageScene(data, variable)
    data = common.gridded(data)
    common.third_dimension(common.chosen(data, None)[0])
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "value")
    return ResultScene(data, variable, hive)


def explore(
    data: "common.Result | Hive",
    variable: str | None = None,
    *,
    hive: "Hive | None" = None,
    basemap: Any = "OpenStreetMap.Mapnik",
    height: int = 560,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    alpha: float = 1.0,
) -> Any:
    """Return an interactive map for JupyterLab, as an ``ipyleaflet.Map``.

    A result is drawn with a legend and a menu of its variables, and a click shows a cell's values
    and height profile. Cells too small to see become dots, so tracks show at every zoom. It needs
    the ``explore`` extra, and a running kernel to draw each view.

    Parameters
    ----------
    data
        Whatever `map` takes. Or a hive, to see where its data is: its leaves, and their observed
        cells once at most 16 leaves are in view.
    variable
        What to show first, by default as in `map`. For a hive, the field whose profile is shown.
    hive
        The hive that a result came from. A click then reads the cell's whole profile from it, and
        rules the result's ``ground`` and ``top`` across that.
    basemap
        A name from xyzservices, such as ``"Esri.WorldImagery"``, a tile provider, or a URL with
        ``{z}``, ``{x}`` and ``{y}``. None fetches nothing. Data beyond 85° is drawn round its
        pole, without one.
    height
        Of the map, in the screen's points.
    cmap, vmin, vmax, alpha
        As for `map`. The limits are for the first variable.

    Raises
    ------
    ValueError, TypeError
        An unknown ``variable`` or ``basemap``, or data that has lost its coordinates.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("wood", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> view = lc.plot.explore(lc.open_hive("wood").canopy("h_tdigest"), basemap=None)
    >>> [round(degrees, 3) for degrees in view.center]
    [38.89, -76.56]
    """
    _checks.optional_module("matplotlib", "explore", "lc.plot.explore")
    height = _checks.integer("height", height, 200, 4000)
    style = {"cmap": cmap, "vmin": vmin, "vmax": vmax, "alpha": _checks.finite("alpha", alpha)}
    return _Explorer(_scene(data, variable, hive), basemap, height, style).map
