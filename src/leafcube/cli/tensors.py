"""``leafcube tensors``: a leaf, a hive or an area as stacked height tensors."""

from typing import Any

import click

from leafcube.cli import options, outputs
from leafcube.export import export_tensors
from leafcube.tdigest.batch import BINNINGS
from leafcube.tdigest.window import FITS


@click.command(cls=options.AreaCommand, context_settings={"show_default": True})
@click.argument("store")
@click.argument("field")
@click.option("-o", "--output", required=True, metavar="OUT", help="An .npz file or a .zarr store.")
@options.area_options
@options.select_options
@click.option("--subtree", metavar="ID", help="Only the cells under this decimal morton id.")
@click.option("--n-bins", default=128, help="The number of height bins.")
@click.option("--resolution", default=0.5, help="The height of a bin, in metres.")
@click.option("--bottom", default=0.05, help="The quantile at which a block's window starts.")
@click.option("--top", default=0.95, help="The quantile that it must reach.")
@click.option("--fit", type=click.Choice(FITS), default="raise", help="If it does not reach.")
@click.option(
    "--z-window", type=(float, float), metavar="Z0 DZ", help="One height axis for every block."
)
@click.option(
    "--dtype",
    type=click.Choice(["uint16", "uint32", "float32"]),
    help="By default uint32 for counts and float32 for flux.",
)
@click.option(
    "--binning",
    type=click.Choice(BINNINGS),
    help="By default histogram for counts, which keeps every one, and cdf for flux. "
    "cdf gives moczarr's values.",
)
@click.option("--block-order", type=int, help="A block's order. By default, a read chunk's.")
@click.option("--max-block-bytes", default=2 * 1024**3, help="Larger tensors are refused.")
@click.option("--allow-uncommitted", is_flag=True, help="Read a leaf that has no commit stamp.")
@click.option("--skip-bad-leaves", is_flag=True, help="List leaves that fail, and go on.")
@click.option("--compress", is_flag=True, help="Deflate an .npz: far smaller, and slower.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier Zarr export.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--threads", type=int, help="By default the usable cores; on a cluster, 1 a task.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@options.hive_options
@options.storage_options
@outputs.output_options
def command(store: str, field: str, output: str, quiet: bool, **choices: Any) -> None:
    """Save the height tensors of FIELD in STORE, a leaf or a hive's root.

    OUT holds tensors, masks, windows, morton, ids, n_bins, clipped_weight and exact_occupancy,
    each with one entry for a block. A Zarr export that was stopped is resumed by the same command.

    \b
      leafcube tensors hive h_tdigest -o cubes.npz --bbox -76.57,38.89,-76.54,38.91
      leafcube tensors s3://bucket/hive rx_flux -o cubes.zarr --fit degrade_resolution
    """
    if choices["output_options"] is None:
        choices["output_options"] = outputs.inherited(store, output, choices["storage_options"])
    choices["area"] |= choices.pop("narrowing")
    exported = export_tensors(store, field, output, progress=not quiet, **choices)
    for leaf, problem in exported.skipped.items():
        click.echo(f"Skipped {leaf}: {problem}", err=True)
    click.echo(exported)
