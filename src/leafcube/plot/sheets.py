"""Maps side by side, as the bytes of a PNG file."""

import io

import xarray as xr

from leafcube.analysis.origin import MAKER
from leafcube.plot import common as common
from leafcube.plot import maps

_ACROSS = 3


def png(layers: xr.Dataset) -> bytes:
    """Return a map of each (y, x) variable, titled by what it shows and where that is from."""
    from matplotlib.figure import Figure

    layers = layers.copy()
    for layer in layers.values():  # a layer's time is in its name, which is no sign of a difference
        layer.attrs = {key: value for key, value in layer.attrs.items() if key not in MAKER}
    names = [str(name) for name in layers]
    rows, columns = -(-len(names) // _ACROSS), min(len(names), _ACROSS)
    figure = Figure((7 * columns, 5.5 * rows), dpi=150)
    figure.set_layout_engine("compressed", hspace=0.08)
    titles = [
        f"{common.name_of(layers[name])}\n{common.source_of(layers)}".strip() for name in names
    ]
    for number, (name, title) in enumerate(zip(names, titles, strict=True), 1):
        maps.map(layers, name, ax=figure.add_subplot(rows, columns, number), title=title)
    described = {"Title": "; ".join(titles).replace("\n", " from ")}
    figure.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight", metadata=described)
    return picture.getvalue()
