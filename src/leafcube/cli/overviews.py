"""``leafcube overviews``."""

import re
from typing import Any

import click

from leafcube.cli.options import missing_option, storage_options


def _orders(ctx: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    if ends := re.fullmatch(r"(\d\d?)(?:-|\.\.)(\d\d?)", text):
        low, high = sorted(map(int, ends.groups()))
        return list(range(low, high + 1))
    if not re.fullmatch(r"\d\d?([, ]+\d\d?)*", text):
        raise click.BadParameter(f"expected such as 13, 16-13 or 15,14,13, got {text!r}")
    return [int(order) for order in re.split(r"[, ]+", text)]


@click.command("overviews")
@click.argument("root", metavar="HIVE")
@click.option(
    "--orders",
    metavar="FINEST-COARSEST",
    callback=_orders,
    help="The cell orders to store beside each leaf, such as 16-13. Coarser ones follow.",
)
@click.option(
    "--field", "fields", multiple=True, metavar="NAME", help="Fold only this. May be repeated."
)
@click.option("--delta", type=int, help="About the most centroids in a folded digest.")
@click.option("--product", metavar="NAME", help="One of a root's several hives.")
@click.option("--force", is_flag=True, help="Also rebuild what seems up to date.")
@missing_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--threads", type=int, help="For each process; by default, all cores.")
@click.option("--quiet", "-q", is_flag=True, help="Print nothing but warnings and errors.")
@storage_options
def command(root: str, fields: tuple[str, ...], quiet: bool, **options: Any) -> None:
    """Build a hive's pyramid, so that coarse maps read quickly.

    Only what is missing or stale is built, so the same command resumes. Later writes keep the
    pyramid fresh.
    """
    from leafcube.writers.overviews import build_overviews

    report = build_overviews(root, fields=fields or None, progress=not quiet, **options)
    if not quiet:
        click.echo(report)
