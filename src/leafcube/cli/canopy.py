"""``leafcube canopy``: an area's canopy heights as GeoTIFF, NetCDF or PNG."""

from typing import TYPE_CHECKING, Any

import click

from leafcube.cli import options, outputs
from leafcube.hive import open_hive
from leafcube.store import StorageOptions

if TYPE_CHECKING:
    import xarray as xr

    from leafcube.writers.results import Content


def _percentiles(ctx: click.Context, option: click.Parameter, text: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"expected numbers such as 25,50,75, got {text!r}") from None


@click.command(cls=options.AreaCommand, context_settings={"show_default": True})
@click.argument("store")
@click.argument("fields", metavar="[FIELD]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    type=click.Path(dir_okay=False),
    help="A .tif, .nc or .png file, or its URL.",
)
@options.area_options
@options.select_options
@click.option("--top-percentile", default=98.0, help="Of the signal: the canopy's top.")
@click.option(
    "--percentiles",
    default="25,50,75,98",
    metavar="P,...",
    callback=_percentiles,
    help="Those of the relative heights, which are named rh25 and so on.",
)
@click.option("--min-count", default=0.0, help="A pixel with less weight gets no heights.")
@outputs.ground_option
@outputs.interval_option
@outputs.by_option
@outputs.crs_option
@outputs.pixel_size_option
@click.option(
    "--variable",
    "variables",
    multiple=True,
    metavar="NAME",
    help="Write only this: canopy_height, ground, top, total_weight, mask, or such as rh25. "
    "May be repeated.",
)
@click.option("--max-bytes", default=2 * 1024**3, help="A larger result is refused.")
@click.option("--threads", type=int, help="By default, the usable cores.")
@options.hive_options
@options.storage_options
@outputs.output_options
def command(
    store: str,
    fields: tuple[str, ...],
    output: str,
    variables: tuple[str, ...],
    area: dict[str, Any],
    narrowing: dict[str, Any],
    hive_options: dict[str, Any],
    storage_options: StorageOptions,
    output_options: StorageOptions,
    **choices: Any,
) -> None:
    """Map the ground and the canopy's height in the hive at STORE. Several FIELDs are pooled.

    GeoTIFF and NetCDF hold every variable, canopy_height first, and PNG shows that one. An old
    file is replaced only by a complete one, and an area with no data is an error.

    \b
      leafcube canopy hive -o canopy.tif --bbox -76.57,38.89,-76.54,38.91
      leafcube canopy hive rx_flux -o rh50.png --variable rh50
    """
    kind = outputs.format_of(output, tables=False)
    if kind.name == "GeoTIFF" and choices["crs"] is None:
        choices["crs"] = "auto"
    if kind.name == "PNG" and not variables:
        variables = ("canopy_height",)
    if output_options is None:
        output_options = outputs.inherited(store, output, storage_options)
    hive = open_hive(store, storage_options=storage_options, **hive_options)
    hive = options.narrowed(hive, **narrowing)

    def encode(canopy: "xr.Dataset") -> "Content":
        outputs.require_data(canopy["mask"].size)
        return kind.encode(outputs.layers_of(canopy, variables) if variables else canopy)

    canopy = outputs.save(
        output, output_options, lambda: hive.canopy(fields or None, **area, **choices), encode
    )
    heights = canopy["canopy_height"]
    summary = f"{outputs.name_of(output, output_options)}: {int(heights.count()):,} heights"
    if heights.count():
        summary += f", median {float(heights.median()):.1f} m,"
    click.echo(f"{summary} in {outputs.grid_of(canopy)}")
