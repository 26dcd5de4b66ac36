"""The ``leafcube`` command. Each subcommand is the ``command`` of the module with its name."""

import atexit
import gc
import importlib
import warnings
from typing import Any

import click

from leafcube import __version__
from leafcube._redaction import redacted
from leafcube.cli.options import with_boxes_joined
from leafcube.cli.repeats import refuse_repeats
from leafcube.cli.wording import with_flags
from leafcube.store.stopping import unwinding_on_sigterm

_COMMANDS = {
    "demo": "Write a small made-up hive, and a picture of its canopy.",
    "info": "Describe a hive, a Zarr store or an ASDF file.",
    "ingest": "Write granules, point clouds or tables into a hive.",
    "remove": "Take granules or files out of a hive.",
    "metrics": "Measure ground and canopy by pixel, cell, point or polygon.",
    "canopy": "Map the ground and the canopy's height.",
    "tensors": "Save a hive's heights in bins, as NumPy or Zarr arrays.",
    "overviews": "Build a hive's pyramid, so that coarse maps read quickly.",
    "validate": "Check a hive, a Zarr store or an ASDF file for damage.",
}
_EXPECTED = (ValueError, TypeError, LookupError, OverflowError, OSError, ImportError, MemoryError)


class _Commands(click.Group):
    """Imports a subcommand only when it is wanted, and reports its errors in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        command.short_help = _COMMANDS[cmd_name]
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            refuse_repeats(command, rest := with_boxes_joined(rest))
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        def worded(message: object) -> str:
            return with_flags(
                redacted(str(message)), self.get_command(ctx, ctx.invoked_subcommand or "")
            )

        def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
            click.echo(f"Warning: {worded(message)}", err=True)

        with warnings.catch_warnings(), unwinding_on_sigterm():
            warnings.showwarning = show_warning
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except click.UsageError as error:
                raise click.UsageError(worded(error.format_message()), error.ctx) from None
            except _EXPECTED as error:
                message = error.args[0] if isinstance(error, KeyError) and error.args else error
                raise click.ClickException(worded(message)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="leafcube")
def main() -> None:
    """Ground and canopy heights from ICESat-2, GEDI and airborne lidar."""
    atexit.register(gc.freeze)  # collecting Numba's and xarray's objects would only delay the exit
