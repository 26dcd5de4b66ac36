"""Options that several commands share."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click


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
