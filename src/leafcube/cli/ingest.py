"""``leafcube ingest``: lidar granules, point clouds and tables into a hive."""

from typing import Any

import click

from leafcube.cli.options import parse_bbox, storage_options
from leafcube.cli.surfaces import surface_options
from leafcube.geo import units
from leafcube.readers.hive.latitude import LATITUDES
from leafcube.readers.points import options as reading
from leafcube.writers.hive import IF_EXISTS, SCHEDULES, WEIGHT_KINDS
from leafcube.writers.ingest import ingest


def _orders(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    parts = text.replace("/", ",").split(",")
    if len(parts) != 3 or not all(part.strip().isdecimal() for part in parts):
        raise click.BadParameter(f"expected three whole numbers such as 9,13,19, got {text!r}")
    return tuple(map(int, parts))


def _nodata(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    words = {word.strip().lower() for text in texts for word in text.split(",")}
    if words == {"none"}:
        return None
    try:
        return sorted(map(float, words - {"auto"})) or "auto"
    except ValueError:
        raise click.BadParameter(
            f"expected numbers, or none alone, got {' '.join(texts)}"
        ) from None


def _clip_sigma(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    try:
        return text if text in (None, "zagg") else float(text or "")
    except ValueError:
        raise click.BadParameter(f"expected a number or zagg, got {text!r}") from None


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("-o", "--output", "root", required=True, help="The hive's root: a path or a URL.")
@click.option(
    "--bbox", metavar="W,S,E,N", callback=parse_bbox, help="Read only this box, in degrees."
)
@click.option("--geometry", metavar="FILE", help="Read only these polygons, from a vector file.")
@click.option(
    "--value",
    metavar="NAME",
    help="A variable or column to store in place of heights, such as h_canopy or cover.",
)
@surface_options("reference", "A surface to subtract from every point, such as a DEM.")
@click.option("--field", help="The field to write [h_tdigest, rx_flux, rh, or the value's name].")
@click.option(
    "--if-exists",
    type=click.Choice(IF_EXISTS),
    default="error",
    show_default=True,
    help="What to do where a leaf already has the field.",
)
@click.option(
    "--orders",
    callback=_orders,
    metavar="LEAF,CHUNK,CELL",
    help="HEALPix orders [9,13,19; for GEDI, 9,12,18]. Order-19 cells are 12 m across, and each "
    "order less doubles that.",
)
@click.option(
    "--delta", type=float, help="Roughly the most centroids in a cell [the field's, or 4096]."
)
@click.option(
    "--latitude",
    type=click.Choice(list(LATITUDES)),
    help="The grid's latitude convention [the hive's, or authalic].",
)
@click.option(
    "--nodata",
    multiple=True,
    callback=_nodata,
    metavar="HEIGHT",
    help="A fill value to drop besides the usual ones, such as -9999; may be repeated. "
    "'none' keeps them all.",
)
@click.option("--schedule", type=click.Choice(SCHEDULES), help="Keep each period's points apart.")
@click.option("--no-times", is_flag=True, help="Do not store the points' times.")
@click.option(
    "--confidence",
    type=click.IntRange(reading.EVERY_PHOTON, reading.HIGH_SIGNAL),
    help="ATL03: the least signal confidence [2, unless --classes chooses]. 4 is high, 2 low, "
    "0 noise; -2 takes every photon, echoes and all.",
)
@click.option(
    "--surface",
    type=click.Choice(reading.SURFACES),
    multiple=True,
    help="ATL03: whose confidence counts; may be repeated. By default, the highest.",
)
@click.option(
    "--beam",
    multiple=True,
    metavar="BEAM",
    help="ICESat-2, GEDI: such as gt1l, BEAM0101, strong or weak; may be repeated.",
)
@click.option(
    "--classes",
    multiple=True,
    metavar="CLASS,...",
    help="LAS, and ATL03 with ATL08: the classes to keep, by name or number; may be repeated.",
)
@click.option(
    "--clip-sigma",
    callback=_clip_sigma,
    metavar="K|zagg",
    help="GEDI: keep samples K deviations above the noise [3]. 'zagg' gives its clip and filters.",
)
@click.option("--sensitivity", type=float, help="GEDI, tables: the least sensitivity [0.9].")
@click.option(
    "--keep-echoes", is_flag=True, help="ATL03, tables: keep afterpulses and other echoes."
)
@click.option("--keep-degraded", is_flag=True, help="Granules, tables: keep degraded geolocation.")
@click.option(
    "--keep-flagged",
    is_flag=True,
    help="Keep what is flagged as poor, noise or withheld.",
)
@click.option("--keep-cloud", is_flag=True, help="Granules: keep what lies far above their DEM.")
@click.option("--crs", help="LAS, tables: the coordinates' CRS, such as EPSG:26917+5703.")
@click.option(
    "--z-unit",
    type=click.Choice(list(units.METRES)),
    help="LAS, tables: the heights' unit. They are stored in metres.",
)
@click.option(
    "--vertical-datum",
    metavar="NAME",
    help="LAS, tables: what heights are measured from, such as ellipsoid, NAVD88 or ground.",
)
@click.option("--date", metavar="YYYY-MM-DD", help="LAS, tables: the date of every point.")
@click.option("--lon", metavar="COLUMN", help="Tables: longitudes or x, by name or number from 1.")
@click.option("--lat", metavar="COLUMN", help="Tables: the latitudes or y.")
@click.option("--z", metavar="COLUMN", help="Tables: the heights.")
@click.option("--time", metavar="COLUMN", help="Tables: the times, in ISO 8601.")
@click.option("--weights", metavar="COLUMN", help="Tables: the weights. By default, each is 1.")
@click.option(
    "--weight-kind",
    type=click.Choice(WEIGHT_KINDS),
    help="By default whole weights are counts, and others flux.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="Tables: the decimal mark.")
@click.option("--scheduler", metavar="ADDRESS", help="Granules: run on this Dask cluster.")
@click.option("--threads", type=click.IntRange(1), help="By default, the usable cores.")
@storage_options
def command(inputs: tuple[str, ...], root: str, no_times: bool, **options: Any) -> None:
    """Write ICESat-2 and GEDI granules, LAS clouds or tables of points into a hive.

    It reads ATL03, ATL06, ATL08, GEDI L1B, L2A, L2B and L4A, LAS, LAZ, Parquet and CSV, from paths
    or URLs. Each point counts once, and a run that was stopped is finished by the same command.

    \b
      leafcube ingest ATL03_*.h5 -o hive --bbox -76.58,38.87,-76.54,38.91
      leafcube ingest ATL03_*.h5 ATL08_*.h5 -o hive --classes ground --field ground
      leafcube ingest GEDI01_B_*.h5 GEDI02_A_*.h5 -o gedi --schedule yearly
      leafcube ingest GEDI04_A_*.h5 -o biomass --geometry park.gpkg
      leafcube ingest tiles/*.laz -o survey
      leafcube ingest points.csv -o hive --z elevation --if-exists append
    """
    try:
        click.echo(
            ingest(inputs, root, times=False if no_times else None, progress=True, **options)
        )
    except reading.UsageError as error:
        raise click.UsageError(str(error)) from None
