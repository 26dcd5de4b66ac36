"""``leafcube remove``."""

from typing import Any

import click

from leafcube.cli.options import storage_options


@click.command("remove")
@click.argument("root", metavar="HIVE")
@click.argument("names", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--field", metavar="NAME", help="Take them out of this field alone.")
@click.option("--threads", type=int, help="By default, all cores.")
@click.option("--quiet", "-q", is_flag=True, help="Print nothing but warnings and errors.")
@storage_options
def command(root: str, names: tuple[str, ...], quiet: bool, **options: Any) -> None:
    """Take granules or files out of a hive, as if they had never been added.

    A SOURCE is a name that `leafcube info` shows, or the path that was ingested.
    """
    from leafcube.writers.hive import remove

    removed = remove(root, names, progress=not quiet, **options)
    if not quiet:
        click.echo(removed)
