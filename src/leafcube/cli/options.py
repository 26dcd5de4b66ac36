"""Options that several commands share."""

import functools
import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from leafcube.hive import Hive

Callback = Callable[..., Any]


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise click.BadParameter("expected NAME=VALUE", param_hint="--storage-option")
    # Only what is plainly not text is parsed: a key of digits must stay a string.
    if value in ("true", "false", "null") or value.startswith(("{", "[")):
        try:
            return name, json.loads(value)
        except ValueError:
            message = f"the value of {name} is not valid JSON"
            raise click.BadParameter(message, param_hint="--storage-option") from None
    return name, value


def storage_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the object-storage flags; the command receives them as ``storage_options``."""

    @click.option("--anon", is_flag=True, help="Read a public bucket without credentials.")
    @click.option("--endpoint-url", metavar="URL", help="An S3 server other than Amazon's.")
    @click.option("--requester-pays", is_flag=True, help="Accept the bucket's transfer charges.")
    @click.option(
        "--storage-option",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        help="Any other fsspec option. May be repeated.",
    )
    @functools.wraps(command)
    def with_options(
        *args: Any,
        anon: bool,
        endpoint_url: str | None,
        requester_pays: bool,
        settings: tuple[str, ...],
        **kwargs: Any,
    ) -> Any:
        flags = {"anon": anon, "endpoint_url": endpoint_url, "requester_pays": requester_pays}
        options = dict(map(_setting, settings)) | {name: on for name, on in flags.items() if on}
        return command(*args, storage_options=options or None, **kwargs)

    return with_options


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, re.split(r"[\s,]+", text.strip("()[] "))))
    except ValueError:
        return ()


def with_boxes_joined(args: list[str]) -> list[str]:
    """Make one word of each ``--bbox`` that is given as four, as GDAL's tools take it."""
    for at in reversed([at + 1 for at, word in enumerate(args) if word == "--bbox"]):
        sides = args[at : at + 4]
        if len(sides) == len(_numbers(" ".join(sides))) == 4:
            args = [*args[:at], " ".join(sides), *args[at + 4 :]]
    return args


class AreaCommand(click.Command):
    """Also takes ``--bbox`` as four separate words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_boxes_joined(args))


def parse_bbox(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is not None and len(_numbers(text)) != 4:
        raise click.BadParameter(f"expected WEST,SOUTH,EAST,NORTH in degrees, got {text!r}")
    return text and _numbers(text)


def _ids(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    return " ".join(texts).replace(",", " ").split() if texts else None


def _when(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    ends = [end.strip() for end in re.split("[,/]", text)]
    if len(ends) != 2:
        raise click.BadParameter(f"expected START,END, such as 2020-01-01,2021-01-01; got {text!r}")
    return tuple(None if end in ("", "..") else end for end in ends)


def _gathered(
    name: str, options: dict[str, Callable[[Callback], Callback]]
) -> Callable[[Callback], Callback]:
    """Return a decorator that adds ``options`` and passes their values on as one dict."""

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def with_options(*args: Any, **kwargs: Any) -> Any:
            values = {key: kwargs.pop(key) for key in options}
            return command(*args, **kwargs, **{name: values})

        decorated: Callback = with_options
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


missing_option = click.option(
    "--missing",
    type=click.Choice(["raise", "skip"]),
    default="raise",
    help="Stop at a leaf that is gone or incomplete (the default), or skip it with a warning.",
)

hive_options = _gathered(
    "hive_options",
    {
        "product": click.option("--product", metavar="NAME", help="One of a root's several hives."),
        "window": click.option(
            "--window",
            metavar="LABEL",
            help="A time window, such as 2020; or 2019,2020 or all, to pool several.",
        ),
        "latitude": click.option(
            "--latitude",
            type=click.Choice(["authalic", "authalic-wgs84", "geodetic-spherical"]),
            help="Override the hive's latitude convention.",
        ),
        "listing": click.option(
            "--listing", is_flag=True, help="Find leaves by listing, not from the root coverage."
        ),
        "missing": missing_option,
    },
)
"""The command receives ``hive_options``, the keywords of `open_hive`."""

area_options = _gathered(
    "area",
    {
        "bbox": click.option(
            "--bbox",
            metavar="W,S,E,N",
            callback=parse_bbox,
            help="A box, in degrees, longitude first.",
        ),
        "geometry": click.option("--geometry", metavar="FILE", help="Polygons in a vector file."),
        "ids": click.option(
            "--ids",
            metavar="ID,...",
            multiple=True,
            callback=_ids,
            help="Decimal morton ids of any order. May be repeated.",
        ),
    },
)
"""The command receives ``area``, the keywords that select an area in `Hive`'s methods."""

select_options = _gathered(
    "narrowing",
    {
        "when": click.option(
            "--when",
            metavar="START,END",
            callback=_when,
            help="UTC dates or times; the end is excluded, and either may be empty.",
        ),
        "straddling": click.option(
            "--straddling",
            type=click.Choice(["overlaps", "contained"]),
            default="overlaps",
            help="Which merged centroids count for --when.",
        ),
        "order": click.option("--order", type=int, help="Read cells of this coarser order."),
        "to_datum": click.option(
            "--to-datum",
            metavar="DATUM",
            help="Convert the heights: to EGM2008, EGM96, NAVD88, ellipsoid, or such as EPSG:5701.",
        ),
    },
)
"""The command receives ``narrowing``, the keywords of `narrowed`."""


def narrowed(hive: "Hive", to_datum: str | None, **selection: Any) -> "Hive":
    return (hive if to_datum is None else hive.to_datum(to_datum)).select(**selection)
