"""``leafcube metrics``: a map or a table of ground, canopy and other metrics."""

import functools
from typing import TYPE_CHECKING, Any

import click

from leafcube.cli import options, outputs, points
from leafcube.cli.surfaces import surface_options
from leafcube.hive import open_hive
from leafcube.store import StorageOptions

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from leafcube.writers.results import Content

_TAKES = {
    "a map": ("bbox", "geometry", "ids", "crs", "pixel_size", "like", "max_bytes"),
    "a table of cells": ("bbox", "geometry", "ids", "max_bytes"),
    "a table of points": ("points", "radius", *points.READING),
    "a table of polygons": ("polygons",),
}


def _names(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    return list(dict.fromkeys(" ".join(texts).replace(",", " ").split())) or None


def _summary(result: "xr.Dataset | pd.DataFrame") -> str:
    if not hasattr(result, "coords"):
        return f"{len(result):,} rows"
    has_data = result["mask"] == 2
    filled = int((has_data.any("time") if "time" in has_data.dims else has_data).sum())
    return f"data in {filled:,} of {outputs.grid_of(result)}"


@click.command(cls=options.AreaCommand)
@click.argument("store")
@click.argument("fields", metavar="[FIELD]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    type=click.Path(dir_okay=False),
    help="A map (.tif, .nc, .png) or a table (.csv, .parquet, .gpkg), or its URL.",
)
@click.option(
    "-m",
    "--metric",
    "--metrics",
    "names",
    multiple=True,
    metavar="NAME,...",
    callback=_names,
    help="weight, ground, ground_error, ground_quality, top, canopy_height and cover, which are "
    "the default; pai, pavd, fhd, mean, such as p50 or rh75, or a dense variable. May be repeated.",
)
@options.area_options
@options.select_options
@click.option("--points", metavar="FILE", help="A row for each point of a vector file or a CSV.")
@points.table_options
@click.option("--radius", type=float, help="Measure a circle of these metres around each point.")
@click.option("--polygons", metavar="FILE", help="A row for each polygon of a vector file.")
@outputs.ground_option
@surface_options("reference", "A height, or a raster's path or URL. dh is the ground less this.")
@click.option("--min-count", type=float, help="A pixel or row with less weight gets no metrics.")
@click.option(
    "--max-ground-error",
    type=float,
    help="Leave out cells whose ground_error is over these metres.",
)
@click.option(
    "--combine",
    type=click.Choice(["pool", "mean"]),
    help="Pool a zone's heights (the default for counts), or average its cells (for waveforms).",
)
@outputs.interval_option
@outputs.by_option
@click.option(
    "--crs",
    help="Of a map: auto, which is a GeoTIFF's default, or such as EPSG:32618; by default the "
    "hive's own cells. With --points, that of the file.",
)
@outputs.pixel_size_option
@click.option("--like", metavar="RASTER", help="Take the grid of this file.")
@click.option("--max-bytes", type=int, help="A larger result is refused. By default 2 GiB.")
@click.option("--threads", type=int, help="By default, the usable cores.")
@options.hive_options
@options.storage_options
@outputs.output_options
def command(
    store: str,
    fields: tuple[str, ...],
    output: str,
    area: dict[str, Any],
    narrowing: dict[str, Any],
    hive_options: dict[str, Any],
    storage_options: StorageOptions,
    output_options: StorageOptions,
    **choices: Any,
) -> None:
    """Find the ground and measure the canopy in the hive at STORE. Several FIELDs are pooled.

    A map has pixels. A table has a row for each cell with data, or for each of --points or
    --polygons, with their attributes. FIELD may be left out if the hive has just one. An old file
    is replaced only by a complete one, and an area with no data is an error.

    \b
      leafcube metrics hive -o forest.tif --pixel-size 30
      leafcube metrics hive rx_flux -o shots.csv -m ground,rh50,rh98
      leafcube metrics hive rx_flux -o s3://bucket/stands.gpkg --polygons stands.shp
    """
    from leafcube.writers.results import TABLE_FORMATS

    kind = outputs.format_of(output, tables=True)
    given = {name: value for name, value in (area | choices).items() if value is not None}
    rows = next((name for name in ("points", "polygons") if name in given), "cells")
    target = f"a table of {rows}" if kind in TABLE_FORMATS.values() else "a map"
    for name in given:
        if name not in _TAKES[target] and any(name in names for names in _TAKES.values()):
            raise click.UsageError(f"OUT is {target}, which takes no --{name.replace('_', '-')}")
    if kind.name == "GeoTIFF" and "like" not in given:
        given.setdefault("crs", "auto")
    if output_options is None:
        output_options = outputs.inherited(store, output, storage_options)
    hive = open_hive(store, storage_options=storage_options, **hive_options)
    hive = options.narrowed(hive, **narrowing)
    method: Any = {
        "a map": hive.pixel_metrics,
        "a table of cells": hive.cell_metrics,
        "a table of points": functools.partial(points.point_metrics, hive),
        "a table of polygons": hive.polygon_metrics,
    }[target]

    def encode(result: Any) -> "Content":
        outputs.require_data(result["mask"].any() if target == "a map" else len(result))
        if kind.name == "PNG":
            usual = "canopy_height" if "canopy_height" in result else next(iter(result))
            result = outputs.shown(result, given.get("names", [usual]))
        return kind.encode(result)

    result = outputs.save(output, output_options, lambda: method(fields or ..., **given), encode)
    click.echo(f"{outputs.name_of(output, output_options)}: {_summary(result)}")
