"""``--ground`` and ``--reference``, with the flags that say what a raster does not."""

import functools
import glob
import os
from collections.abc import Callable
from typing import Any

import click

Callback = Callable[..., Any]

_KEYWORDS = {"datum": "vertical_datum", "units": "units", "nodata": "nodata"}


def _source(text: str | None) -> Any:
    """Return a number, the tiles that a pattern matches, or else the text."""
    if text is None:
        return None
    try:
        return float(text)
    except ValueError:
        is_pattern = "://" not in text and not os.path.exists(text)  # noqa: PTH110
        return (is_pattern and sorted(glob.glob(text))) or text  # noqa: PTH207


def surface_options(name: str, meaning: str) -> Callable[[Callback], Callback]:
    """Return a decorator that adds ``--name`` and its flags. The command receives ``name``."""

    def decorate(command: Callback) -> Callback:
        @click.option(
            f"--{name}",
            metavar=name.upper(),
            help=f"{meaning} A quoted pattern, such as 'dem/*.tif', gives tiles.",
        )
        @click.option(
            f"--{name}-datum",
            metavar="DATUM",
            help=f"What the heights of --{name} are above: EGM2008, NAVD88, ellipsoid, a code...",
        )
        @click.option(f"--{name}-units", metavar="UNIT", help="Their unit: m, cm, ft, us-ft...")
        @click.option(
            f"--{name}-nodata",
            type=float,
            multiple=True,
            help="A value that means no data, besides the usual ones. May be repeated.",
        )
        @functools.wraps(command)
        def with_surface(*args: Any, **kwargs: Any) -> Any:
            source = _source(kwargs.pop(name))
            flags = {flag: kwargs.pop(f"{name}_{flag}") for flag in _KEYWORDS}
            if given := {flag: value for flag, value in flags.items() if value not in (None, ())}:
                if source is None:
                    raise click.UsageError(f"--{name}-{min(given)} needs --{name}")
                from leafcube.geo.surface import Surface

                source = Surface(source, **{_KEYWORDS[flag]: v for flag, v in given.items()})
            return command(*args, **kwargs, **{name: source})

        return with_surface

    return decorate
