"""``leafcube canopy``: an area's canopy heights as GeoTIFF, NetCDF or PNG."""

import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from leafcube import _checks
from leafcube.cli import options
from leafcube.hive import open_hive
from leafcube.store import StorageOptions, open_store

if TYPE_CHECKING:
    import xarray as xr


def _layers(canopy: "xr.Dataset") -> "xr.Dataset":
    """Return the result with each relative height as a variable of its own, such as ``rh50``."""
    relative = {
        f"rh{p:g}": canopy["rh"].sel(percentile=p, drop=True) for p in canopy["percentile"].values
    }
    for name, layer in relative.items():
        layer.attrs = layer.attrs | {"long_name": f"relative height {name.upper()}"}
    return canopy.drop_dims("percentile").assign(relative)


def _chosen(layers: "xr.Dataset", names: Sequence[str]) -> list[str]:
    known = [str(name) for name in layers]
    return [_checks.choice("--variable", name, known) for name in dict.fromkeys(names)] or known


def _geotiff(canopy: "xr.Dataset", names: Sequence[str]) -> bytes:
    rasterio = _checks.optional_module("rasterio", "geo", "Writing GeoTIFF")
    layers, placement = _layers(canopy), canopy["spatial_ref"].attrs
    names = _chosen(layers, names)
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            height=canopy.sizes["y"],
            width=canopy.sizes["x"],
            count=len(names),
            dtype="float32",
            nodata=np.nan,
            crs=placement["crs_wkt"],
            transform=rasterio.Affine.from_gdal(*map(float, placement["GeoTransform"].split())),
            compress="deflate",
            interleave="band",
            tiled=True,
            bigtiff="if_safer",
        ) as file:
            file.update_tags(**canopy.attrs)
            for band, name in enumerate(names, 1):
                file.write(layers[name].to_numpy().astype(np.float32), band)
                file.set_band_description(band, name)
                file.set_band_unit(band, layers[name].attrs.get("units", ""))
        return bytes(memory.read())


def _netcdf(canopy: "xr.Dataset", names: Sequence[str]) -> bytes:
    if names:
        layers = _layers(canopy)
        canopy = layers[_chosen(layers, names)]
    encoding = {name: {"zlib": True, "complevel": 1} for name in [*canopy, "lon", "lat"]}
    return bytes(canopy.to_netcdf(engine="h5netcdf", encoding=encoding))


def _png(canopy: "xr.Dataset", names: Sequence[str]) -> bytes:
    from matplotlib.figure import Figure

    from leafcube.plot import maps

    layers = _layers(canopy)
    names = _chosen(layers, names or ["canopy_height"])
    figure = Figure((7 * len(names), 5.5), dpi=150, layout="compressed")
    for ax, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        maps.map(layers, name, ax=ax, title=canopy.attrs["field"])
    figure.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
    return picture.getvalue()


class _Format(NamedTuple):
    name: str
    modules: tuple[str, ...]
    extra: str
    encode: Callable[["xr.Dataset", Sequence[str]], bytes]


_GEOTIFF = _Format("GeoTIFF", ("rasterio", "pyproj"), "geo", _geotiff)
_FORMATS = {
    ".tif": _GEOTIFF,
    ".tiff": _GEOTIFF,
    ".nc": _Format("NetCDF", ("h5netcdf", "h5py"), "hdf5", _netcdf),
    ".png": _Format("PNG", ("matplotlib",), "plot", _png),
}


def _format_of(output: str) -> _Format:
    """Return the output's format, having met any fault that would waste the read."""
    if "://" in output:
        raise click.BadParameter("expected a local file, not a URL", param_hint="--output")
    if (found := _FORMATS.get(Path(output).suffix.lower())) is None:
        message = f"{output} must end in one of {', '.join(_FORMATS)}"
        raise click.BadParameter(message, param_hint="--output")
    for module in found.modules:
        _checks.optional_module(module, found.extra, f"Writing {found.name}")
    return found


def _percentiles(ctx: click.Context, option: click.Parameter, text: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"expected numbers such as 25,50,75, got {text!r}") from None


def _ground(ctx: click.Context, option: click.Parameter, text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


@click.command(cls=options.AreaCommand, context_settings={"show_default": True})
@click.argument("store")
@click.argument("fields", metavar="FIELD...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    type=click.Path(dir_okay=False),
    help="A .tif, .nc or .png file.",
)
@options.area_options
@click.option("--ground-percentile", default=5.0, help="Of a cell's heights: its ground.")
@click.option("--top-percentile", default=98.0, help="Of a cell's heights: the canopy's top.")
@click.option(
    "--percentiles",
    default="25,50,75,98",
    metavar="P,...",
    callback=_percentiles,
    help="Those of the relative heights, which are named rh25 and so on.",
)
@click.option("--min-count", default=0.0, help="A cell with less weight gets no heights.")
@click.option(
    "--ground",
    metavar="METRES|FILE",
    callback=_ground,
    help="An outside ground, in the hive's vertical datum: a height, or a GeoTIFF.",
)
@click.option(
    "--crs",
    help="A north-up grid: auto, or such as EPSG:32618. By default auto for GeoTIFF, and "
    "otherwise the hive's own cells.",
)
@click.option("--pixel-size", type=float, help="In the units of the CRS. By default, a cell's.")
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
def command(
    store: str,
    fields: tuple[str, ...],
    output: str,
    variables: tuple[str, ...],
    area: dict[str, Any],
    hive_options: dict[str, Any],
    storage_options: StorageOptions,
    **choices: Any,
) -> None:
    """Map the ground and the canopy's height in the hive at STORE. Several FIELDs are pooled.

    GeoTIFF and NetCDF hold every variable, canopy_height first, and PNG shows that one. An old
    file is replaced only by a complete one, and an area with no data is an error.

    \b
      leafcube canopy hive h_tdigest -o canopy.tif --bbox -76.57,38.89,-76.54,38.91
      leafcube canopy hive rx_flux -o rh50.png --variable rh50
    """
    kind = _format_of(output)
    if kind is _GEOTIFF and choices["crs"] is None:
        choices["crs"] = "auto"
    hive = open_hive(store, storage_options=storage_options, **hive_options)
    found = []

    def content() -> Iterator[bytes]:
        found.append(canopy := hive.canopy(fields, **area, **choices))
        if not canopy["mask"].size:
            raise ValueError(f"the area holds no data, so {output} was not written")
        yield kind.encode(canopy, variables)

    # The work is done as the store asks for bytes, so an unwritable output fails at once.
    open_store(output).write("", content())
    heights, grid = found[0]["canopy_height"], found[0].attrs.get("crs", "the hive's own grid")
    summary = f"{output}: {int(heights.count()):,} heights"
    if heights.count():
        summary += f", median {float(heights.median()):.1f} m,"
    click.echo(f"{summary} in {heights.sizes['y']:,} x {heights.sizes['x']:,} pixels of {grid:.60}")
