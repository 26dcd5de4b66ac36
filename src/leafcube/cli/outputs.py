"""The file that ``leafcube canopy`` and ``leafcube metrics`` write, and the options they share."""

import glob
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from leafcube import _checks
from leafcube._redaction import redacted
from leafcube.cli.surfaces import surface_options
from leafcube.store import StorageOptions, Store, open_store

if TYPE_CHECKING:
    import xarray as xr

    from leafcube.writers.results import Content, Format

R = TypeVar("R")


def _json_object(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        value = None if text is None else json.loads(text)
    except ValueError:
        value = text
    if not isinstance(value, dict | None):
        raise click.BadParameter('expected a JSON object, such as {"profile": "mine"}')
    return value


output_options = click.option(
    "--output-options",
    metavar="JSON",
    callback=_json_object,
    help="fsspec options for OUT. By default those above, without --anon.",
)


def inherited(store: str, output: str, given: StorageOptions) -> StorageOptions:
    """Return those of STORE's storage options that make sense for OUT too."""
    if given is None or "://" not in store:
        return given
    if store.partition("://")[0] != output.partition("://")[0]:
        return None
    return {name: value for name, value in given.items() if name != "anon"}


ground_option = surface_options(
    "ground",
    "auto (the default), waveform, photons, a field, a percentile such as p5, a height, or a "
    "raster's path or URL.",
)
crs_option = click.option(
    "--crs",
    help="A north-up grid: auto, or such as EPSG:32618. By default auto for GeoTIFF, and "
    "otherwise the hive's own cells.",
)
interval_option = click.option(
    "--interval", type=float, help="Add errors and bounds at this level, such as 0.95."
)
by_option = click.option(
    "--by", type=click.Choice(["pass", "month", "year"]), help="Give values for each such time."
)
pixel_size_option = click.option(
    "--pixel-size", type=float, help="In the units of the CRS. By default, a cell's."
)


def format_of(output: str, *, tables: bool) -> "Format":
    """Return the output's format, having met any fault that would waste the read."""
    from leafcube.plot import sheets
    from leafcube.writers import results

    picture = results.Format("PNG", ("matplotlib",), "plot", sheets.png)
    formats = results.MAP_FORMATS | {".png": picture} | (results.TABLE_FORMATS if tables else {})
    try:
        return results.format_of(output, formats)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--output") from None


def layers_of(result: "xr.Dataset", names: Sequence[str]) -> "xr.Dataset":
    """Return some of a result's variables or their layers, in the order of ``names``."""
    from leafcube.writers.maps import flattened

    layers = flattened(result)
    known = list(dict.fromkeys(map(str, [*result, *layers])))
    chosen = (_checks.choice("--variable", name, known) for name in names)
    parts = ([name] if name in layers else flattened(result[[name]]) for name in chosen)
    return layers[list(dict.fromkeys(layer for part in parts for layer in part))]


def shown(result: "xr.Dataset", names: Sequence[str]) -> "xr.Dataset":
    """Return what a picture shows of some variables: each of their layers that holds anything."""
    from leafcube.writers.maps import flattened

    layers = flattened(result[list(names)])
    filled = [name for name in layers if name in names or layers[name].fillna(0).any()]
    return layers[filled] if filled else layers[list(layers)[:1]]


def _refuse_an_input(output: Store) -> None:
    """Raise if any other argument of the running command names the output's file."""
    context = click.get_current_context()
    for option in context.command.params:
        text = context.params.get(option.name or "")
        if option.name == "output" or not isinstance(text, str):
            continue
        if "://" in text and not text.startswith("file://"):
            is_same = redacted(text) == output.name
        elif is_same := bool(text) and output.is_local and Path(output.name).exists():
            # It may also be a pattern of tiles, or file.gpkg:layer.
            path = open_store(text).name
            paths = [path, path.rpartition(":")[0] or path, *glob.glob(path)]  # noqa: PTH207
            is_same = any(Path(p).samefile(output.name) for p in filter(os.path.exists, paths))
        if is_same:
            name = option.opts[-1] if isinstance(option, click.Option) else "an argument"
            raise FileExistsError(f"{output.name} is the input of {name}; choose another output")


def save(
    output: str, options: StorageOptions, make: Callable[[], R], encode: Callable[[R], "Content"]
) -> R:
    """Write what ``make`` returns, and return that."""
    from leafcube.writers import results

    made = []

    def content() -> "Content":
        made.append(make())
        return encode(made[0])

    _refuse_an_input(target := open_store(output, options))
    results.save(target, content)
    return made[0]


def name_of(output: str, options: StorageOptions) -> str:
    """Return the output as it may be printed, without a URL's password."""
    return open_store(output, options).name if "://" in output else output


def require_data(has_data: Any) -> None:
    if not has_data:
        raise ValueError("the area holds no data, so the file was not written")


def grid_of(result: "xr.Dataset") -> str:
    grid = result.attrs.get("crs", "the hive's own grid")
    return f"{result.sizes['y']:,} x {result.sizes['x']:,} pixels of {grid:.60}"
