"""A flag that is given twice, of which click would silently keep the last."""

from collections.abc import Sequence

import click


def refuse_repeats(command: click.Command, args: Sequence[str]) -> None:
    """Raise a usage error if ``args`` give two values to a flag that takes one."""
    options = [p for p in command.params if isinstance(p, click.Option) and not p.is_flag]
    gatherer = click.Command(
        None,
        params=[
            click.Option([*o.opts, o.name or ""], multiple=True, nargs=o.nargs) for o in options
        ],
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
        add_help_option=False,
    )
    given = gatherer.make_context(None, list(args), resilient_parsing=True).params
    for option in options:
        values = list(dict.fromkeys(given.get(option.name or "") or ()))
        if option.metavar == "NAME=VALUE":
            names = [value.partition("=")[0] for value in values]
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise click.UsageError(f"{option.opts[-1]} sets {twice} twice")
        elif len(values) > 1 and not option.multiple:
            raise click.UsageError(
                f"{option.opts[-1]} takes one value, and is given both {values[0]} and {values[1]}"
            )
