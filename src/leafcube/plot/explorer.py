"""An interactive map for Jupyter."""

from typing import Any

import xarray as xr

from leafcube import _checks
from leafcube.analysis.coverage import Coverage
from leafcube.hive import Hive, catalog_of
from leafcube.plot import common as common
from leafcube.plot.coverage import CoverageScene
from leafcube.plot.frames import Frames
from leafcube.plot.rereading import Profiler
from leafcube.plot.scenes import ResultScene, Scene


def _scene(data: Any, variable: str | None, hive: Hive | None) -> Scene:
    catalog = None if hive is None else catalog_of("hive", hive)
    if isinstance(data, Hive):
        return CoverageScene(data, Coverage(catalog_of("data", data)), variable)
    frames = Frames(data)
    if isinstance(frames.whole, xr.DataArray):
        frames.whole = frames.whole.to_dataset(name=frames.whole.name or "value")
    return ResultScene(frames, variable, Profiler(frames, catalog) if catalog else None)


def explore(
    data: common.Result | Hive,
    variable: str | None = None,
    *,
    hive: Hive | None = None,
    basemap: Any = "OpenStreetMap.Mapnik",
    height: int = 560,
    title: str | None = None,
    label: str | None = None,
    cmap: Any = None,
    norm: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    alpha: float = 1.0,
) -> Any:
    """Return an interactive map for JupyterLab, as an ``ipyleaflet.Map``.

    A result is drawn with a legend, a menu of its variables and, with ``by=``, a slider for time. A
    click shows the values there, their series and the height profile. Cells too small to see become
    dots, so tracks show at every zoom. It needs the ``explore`` extra, and a running kernel to draw
    each view; a saved notebook keeps a still picture.

    The map has two more attributes. ``area`` is what was drawn with its box and polygon tools, as a
    shapely geometry in degrees, for any ``geometry=``. ``picked`` is what was clicked, as a pandas
    Series: for a table, its own row. Each is None while there is none.

    Parameters
    ----------
    data
        Whatever `map` takes. Or a hive, to see where its data is: its leaves, and their observed
        cells once at most 16 leaves are in view.
    variable
        What to show first, by default as in `map`. For a hive, the field whose profile is shown.
    hive
        The hive that a result came from. A click then reads the profile of the very cells, period,
        fields and datum behind the values, and marks ``ground`` and ``top`` on it.
    basemap
        A name from xyzservices, such as ``"Esri.WorldImagery"``, a tile provider, or a URL with
        ``{z}``, ``{x}`` and ``{y}``. None fetches nothing. Data beyond 85° is drawn round its
        pole, without one.
    height
        The map's height on the page, in CSS pixels.
    title, label, cmap, norm, vmin, vmax, alpha
        As for `map`. The label and the limits are for the first variable.

    Raises
    ------
    ValueError, TypeError
        An unknown ``variable`` or ``basemap``, data that has lost its coordinates, or a ``hive``
        without the result's fields.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("wood", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> view = lc.plot.explore(lc.open_hive("wood").canopy("h_tdigest"), basemap=None)
    >>> [round(degrees, 3) for degrees in view.center]
    [38.89, -76.56]
    """
    for name in ("matplotlib", "ipyleaflet", "ipywidgets"):
        _checks.optional_module(name, "explore", "lc.plot.explore")
    from leafcube.plot.widget import Explorer

    height, scene = _checks.integer("height", height, 200, 4000), _scene(data, variable, hive)
    scene.title = scene.title if title is None else title
    style = {"cmap": cmap, "norm": norm, "vmin": vmin, "vmax": vmax}
    return Explorer(
        scene, basemap, height, label, style | {"alpha": _checks.finite("alpha", alpha)}
    ).map
