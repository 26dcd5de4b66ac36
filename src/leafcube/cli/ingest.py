"""``leafcube ingest``: ATL03 granules and tables of points into a hive."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from leafcube.cli.options import storage_options
from leafcube.readers.hive.catalog import LATITUDES
from leafcube.readers.points import Points, atl03
from leafcube.readers.points.table import read_table
from leafcube.writers.hive import IF_EXISTS, WEIGHT_KINDS, write_hive

_GRANULE_OPTIONS = ("confidence", "surface", "beams")
_TABLE_OPTIONS = ("lon", "lat", "z", "weights", "decimal")


def _orders(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, ...]:
    parts = text.replace("/", ",").split(",")
    if len(parts) != 3 or not all(part.strip().isdecimal() for part in parts):
        raise click.BadParameter(f"expected three whole numbers such as 9,13,19, got {text!r}")
    return tuple(map(int, parts))


def _refuse_unused(names: Sequence[str], purpose: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} is for {purpose}")


def _joined(files: list[Points], column: str) -> Any:
    columns = [getattr(points, column) for points in files]
    return columns[0] if len(columns) == 1 or columns[0] is None else np.concatenate(columns)


@click.command()
@click.argument(
    "inputs", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("-o", "--output", "root", required=True, help="The hive's root: a path or a URL.")
@click.option("--field", default="h_tdigest", show_default=True, help="The field to write.")
@click.option(
    "--if-exists",
    type=click.Choice(IF_EXISTS),
    default="error",
    show_default=True,
    help="What to do where a leaf already has the field.",
)
@click.option(
    "--orders",
    default="9,13,19",
    show_default=True,
    callback=_orders,
    metavar="LEAF,CHUNK,CELL",
    help="HEALPix orders. Order-19 cells are 12 m across, and each order less doubles that.",
)
@click.option("--delta", default=4096.0, help="Roughly the most centroids in a cell [4096].")
@click.option(
    "--latitude",
    type=click.Choice(list(LATITUDES)),
    default="authalic",
    show_default=True,
    help="The grid's latitude convention.",
)
@click.option(
    "--confidence",
    type=click.IntRange(atl03.EVERY_PHOTON, atl03.HIGH_SIGNAL),
    default=atl03.LOW_SIGNAL,
    show_default=True,
    help="ATL03: the least signal confidence. 4 is high, 2 low, 0 noise; -2 takes every photon.",
)
@click.option(
    "--surface",
    type=click.Choice(atl03.SURFACES),
    help="ATL03: whose confidence counts. By default, the highest.",
)
@click.option(
    "--beam",
    "beams",
    type=click.Choice(atl03.BEAMS),
    multiple=True,
    help="ATL03: a beam to read; may be repeated. By default, all.",
)
@click.option("--lon", metavar="COLUMN", help="Tables: the longitudes, by name or number from 1.")
@click.option("--lat", metavar="COLUMN", help="Tables: the latitudes.")
@click.option("--z", metavar="COLUMN", help="Tables: the heights, in metres.")
@click.option("--weights", metavar="COLUMN", help="Tables: the weights. By default, each is 1.")
@click.option(
    "--weight-kind",
    type=click.Choice(WEIGHT_KINDS),
    help="By default whole weights are counts, and others flux.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="Tables: the decimal mark.")
@click.option("--threads", type=click.IntRange(1), help="By default, the usable cores.")
@storage_options
def command(inputs: tuple[Path, ...], root: str, **options: Any) -> None:
    """Write ATL03 granules, or CSV tables of longitude, latitude and height, into a hive.

    A run that was stopped is finished by the same command.

    \b
      leafcube ingest ATL03_*.h5 -o hive --confidence 3
      leafcube ingest points.csv -o hive --z elevation --if-exists append
    """
    for_granules = {name: options.pop(name) for name in _GRANULE_OPTIONS}
    for_tables = {name: options.pop(name) for name in _TABLE_OPTIONS}
    is_granule = {path: atl03.is_hdf5(path) for path in inputs}
    if len({path.resolve() for path in inputs}) < len(inputs):
        raise click.UsageError("an input is named twice, and its points would count twice")
    if all(is_granule.values()):
        _refuse_unused(_TABLE_OPTIONS, "tables, and every input is HDF5")
    elif any(is_granule.values()):
        _refuse_unused(["weights"], "tables alone, and photons have no weights")
    else:
        _refuse_unused(_GRANULE_OPTIONS, "ATL03 granules, and no input is HDF5")

    files = []
    for path in inputs:
        if is_granule[path]:
            files.append(atl03.read_atl03(path, **for_granules))
        else:
            files.append(read_table(path, **for_tables))
    columns = [_joined(files, column) for column in ("lon", "lat", "z", "weights")]
    files.clear()
    dataset = "ATL03" if all(is_granule.values()) else None
    click.echo(write_hive(root, *columns, dataset=dataset, progress=True, **options))
