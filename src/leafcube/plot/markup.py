"""The HTML and the pictures of the interactive map's legend and panel, and its still picture."""

import base64
import html
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.plot import colours, histories
from leafcube.plot import common as common
from leafcube.plot.pixels import wrapped
from leafcube.plot.profiles import profile
from leafcube.plot.scenes import Legend, Pick, Picture
from leafcube.plot.screen import Screen
from leafcube.plot.transects import CANOPY

WIDTH = 250
"""Of the column that holds the menu, the legend and the panel."""
_BORDER = (60, 60, 60, 255)
_PICTURE_WIDTH = WIDTH - 24

STYLE = """<style>
.leafcube-column {color:#222; background:#fff; font-size:12px; overflow:hidden}
.leafcube-column > * {flex:0 0 auto; margin:2px 4px}
.leafcube-column .widget-html, .leafcube-column .widget-html-content
  {color:inherit; font-size:inherit; line-height:1.35; overflow-wrap:anywhere; min-width:0}
.leafcube-column .widget-readout {color:inherit; font-size:inherit; min-width:0; max-width:none}
.leafcube-column > .leafcube-panel {flex:0 1 auto; min-height:0; border-top:1px solid #ccc}
.leafcube-panel .jupyter-button, .leafcube-pen .jupyter-button {font-size:12px; line-height:1}
.leafcube-panel > * {flex:0 0 auto}
.leafcube-panel > .leafcube-details {flex:0 1 auto; min-height:0; overflow-y:auto; display:block}
.leafcube-details table {width:100%; border-collapse:collapse}
.leafcube-details tr:nth-child(odd) {background:#f2f2f2}
.leafcube-details td {overflow-wrap:break-word; max-width:140px}
.leafcube-column .jupyter-widgets-disconnected::before {display:none}
.leafcube-live.jupyter-widgets-disconnected {display:none}
</style>"""
"""Without a kernel a menu could not change the picture, so it is hidden."""


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def mappable(legend: Legend) -> Any:
    from matplotlib.cm import ScalarMappable

    found = ScalarMappable(legend.style.get("norm"), legend.style.get("cmap"))
    found.set_clim(legend.style.get("vmin"), legend.style.get("vmax"))
    return found


def coloured(picture: Picture, scale: Any) -> NDArray[np.uint8]:
    """Return the RGBA points of a picture."""
    from matplotlib.colors import to_rgba_array

    image, known = np.zeros((*picture.values.shape, 4), np.uint8), np.isfinite(picture.values)
    if known.any():
        image[known] = scale.to_rgba(picture.values[known], bytes=True)
    if picture.grey is not None:
        image[picture.grey] = np.round(255 * to_rgba_array(colours.GREY))
    if picture.borders is not None:
        image[picture.borders] = _BORDER
    return image


def _keys(legend: Legend, scale: Any) -> dict[str, str]:
    """Return the colours that have names."""
    from matplotlib.colors import to_hex

    states = enumerate(legend.states, 1)
    keys = {name: to_hex(scale.to_rgba(value), keep_alpha=True) for value, name in states}
    return keys | ({colours.NOT_SIGNIFICANT: colours.GREY} if legend.has_grey else {})


def _bar(legend: Legend, scale: Any) -> str:
    from matplotlib.colors import to_hex

    low, high = scale.get_clim()
    stops = ",".join(map(to_hex, scale.cmap(np.linspace(0, 1, 33 if high > low else 1).repeat(2))))
    ticks = [low, float(scale.norm.inverse(0.5)), high] if high > low else [low]
    decimals = max(2 - math.floor(math.log10(high - low or abs(low) or 1)), 0)
    texts = [f"{tick:z,.{decimals}f}" for tick in ticks]
    texts[0] = "≤ " * (legend.extend in ("min", "both")) + texts[0]
    texts[-1] = "≥ " * (legend.extend in ("max", "both")) + texts[-1]
    sides = ("left", "center", "right")
    spans = (
        f'<span style="flex:1;text-align:{s}">{t}</span>'
        for s, t in zip(sides, texts, strict=False)
    )
    return (
        f'<div style="height:12px;background:linear-gradient(to right,{stops})"></div>'
        f'<div style="display:flex">{"".join(spans)}</div>'
    )


def legend_html(title: str, legend: Legend, scale: Any) -> str:
    body = _bar(legend, scale) if not legend.states and scale.norm.scaled() else ""
    body += "".join(
        f'<div><span style="color:{colour}">■</span> {html.escape(name)}</div>'
        for name, colour in _keys(legend, scale).items()
    )
    return (
        f'<div class="leafcube-legend"><b>{html.escape(legend.label)}</b>{body}'
        f"<div><small>{html.escape(title)}</small></div></div>"
    )


def _small_axes(height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((3.2, height), dpi=130, layout="constrained").subplots()


def _png(figure: Any) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def _img(name: str, ax: Any) -> str:
    return f'<img alt="{name}" width="{_PICTURE_WIDTH}" src="{data_url(_png(ax.figure))}">'


def _profile_html(pick: Pick) -> str:
    ax = _small_axes(2.0 if pick.history else 2.8)
    if pick.profile is None:
        ax.set(xticks=[], ylabel="Height (m)", ymargin=0.2)
    else:
        profile(pick.profile, ax=ax, title="")
    lines = [ax.axhline(height, color=CANOPY[name]) for name, height in pick.marks.items()]
    if lines:
        common.add_legend(ax, lines, list(pick.marks))
    if pick.profile is None and len(lines) == 2:
        ax.axhspan(*pick.marks.values(), color="#d9f0d3")
    return _img("Height profile", ax) + f"<div><small>{html.escape(pick.caption)}</small></div>"


def _series_html(pick: Pick, now: Any) -> str:
    assert pick.history is not None
    history, name = pick.history
    histories.draw(ax := _small_axes(1.6), history, name, {"markersize": 4})
    if ax.has_data():
        ax.axvline(now, color="red", linewidth=0.8, zorder=1)
    common.write_labels(ax, None, "", common.unit_of(history[name].attrs))
    return _img("Series", ax)


def heading_html(pick: Pick, choice: str) -> str:
    """Return what was clicked, where it is, and its value of the variable that is shown."""
    values = dict(pick.values)
    value = values.get(name := choice if choice in values else choice.partition(" (")[0])
    shown = f"<br>{html.escape(name)}: <b>{html.escape(value)}</b>" if value else ""
    place = common.place_name(*pick.place, decimals=5)
    return f"<b>{html.escape(pick.heading)}</b><br>{place}{shown}"


def details_html(pick: Pick, now: Any) -> str:
    """Return the pictures and then the values, so that a long table hides no picture."""
    rows = "".join(
        f'<tr><td>{html.escape(name)}</td><td align="right">{html.escape(text)}</td></tr>'
        for name, text in pick.values
    )
    parts = [
        _series_html(pick, now) if pick.history else "",
        _profile_html(pick) if pick.profile is not None or pick.marks else "",
        f"<div><i>{html.escape(pick.note)}</i></div>" * bool(pick.note),
    ]
    return f"{''.join(parts)}<table>{rows}</table>"


def _label_axes(ax: Any, screen: Screen) -> None:
    """Mark longitudes and latitudes; round a pole they follow no axis, so name the middle."""
    from matplotlib.ticker import MaxNLocator

    plane, (left, right), (bottom, top) = screen.plane, ax.get_xlim(), ax.get_ylim()
    if not plane.has_basemap:
        east, north = map(float, plane.inverse(*screen.centre))
        middle = common.place_name(east, north)
        across = (right - left) * float(plane.metres(0)) / 1000
        ax.set(
            xticks=[], yticks=[], xlabel=f"{across:,.4g} km across, round {middle}; 90°E is right"
        )
        return
    lon, lat = plane.inverse(np.array([left, right]), np.array([bottom, top]))
    meridians, parallels = (
        [at for at in MaxNLocator(4).tick_values(*ends) if ends[0] <= at <= ends[1]]
        for ends in (lon, lat)
    )
    ax.set_xticks(
        [plane.forward(at, 0)[0] for at in meridians], [f"{wrapped(at):z.9g}" for at in meridians]
    )
    ax.set_yticks([plane.forward(0, at)[1] for at in parallels], [f"{at:z.9g}" for at in parallels])
    ax.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)")


def still(image: NDArray[np.uint8], screen: Screen, title: str, legend: Legend) -> bytes:
    """Return a PNG file of a screen's picture, with its legend and without a basemap."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    ax = Figure((7, 5.6), dpi=100, layout="compressed").subplots()
    (rows, columns), step, scale = screen.shape, screen.step, mappable(legend)
    extent = screen.left, screen.left + columns * step, screen.top + rows * step, screen.top
    ax.imshow(image, extent=extent, interpolation="nearest")
    ax.set_facecolor("#ebebeb")
    _label_axes(ax, screen)
    if has_bar := not legend.states and scale.norm.scaled():
        common.add_colorbar(ax, scale, legend.label, extend=legend.extend)
    ax.set_title(title if has_bar else f"{legend.label}\n{title}", size="medium", **common.VERBATIM)
    if keys := _keys(legend, scale):
        common.add_legend(ax, [Patch(color=colour) for colour in keys.values()], list(keys))
    return _png(ax.figure)


def still_html(png: bytes, mark: str, label: str) -> str:
    """Return the picture for a saved notebook, in place of JupyterLab's error for a lost widget."""
    lost = ".jp-OutputArea-output.jupyter-widgets:not(:has(*))"
    return (
        f"<style>.jp-OutputArea-child:has(+ * .{mark}) > {lost} {{display:none}}</style>"
        f'<img class="{mark}" alt="{html.escape(label)}" src="{data_url(png)}">'
    )


def hiding_still(mark: str) -> str:
    """Hide the still picture beside this widget, and not that of a copy of the notebook."""
    beside = f".jp-OutputArea:has(.{mark}-hidden) .jp-OutputArea-child:has(.{mark})"
    rule = f"{beside}, .{mark}:not(.jp-OutputArea *) {{display:none}}"
    return f'<style class="{mark}-hidden">{rule}</style>'
