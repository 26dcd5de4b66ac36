"""The library's messages name Python keywords. The command line shows its own flags instead."""

import re

import click

_KEYWORD = re.compile(
    r"""
    (?<![^\s(`])  # not within a path, a URL or quoted text
    (?P<name>[a-z][a-z_]*)=
    (?P<value>"[^"]*"|'[^']*'|True|False|None|-?\d+(\.\d+)?)?
    (?=[.,;:?)`]*(\s|$))
    """,
    re.VERBOSE,
)
_SURFACE = re.compile(r"(?P<name>\w+)=Surface\(\.\.\., (vertical_)?(?P<keyword>\w+=[^)]*)\)")
_ONE_WORD = re.compile(r"[-+:./,\w]+")


def with_flags(message: str, command: click.Command | None) -> str:
    """Return a message in one line, with ``crs=`` as ``--crs`` if ``command`` has that flag.

    ``if_exists="replace"`` becomes ``--if-exists replace``, ``keep_flagged=True`` becomes
    ``--keep-flagged``, and ``times=False`` becomes ``--no-times``.
    """
    options = [p for p in (command.params if command else ()) if isinstance(p, click.Option)]
    flags = {option.name: max(option.opts, key=len) for option in options}
    for flag in (flag for option in options for flag in option.opts + option.secondary_opts):
        flags[flag.lstrip("-").replace("-", "_")] = flag

    def reworded(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        flag = flags.get(f"no_{name}" if value == "False" else name)
        if flag is None:
            return match[0]
        if value in (None, "True", "False"):
            return flag
        word = "none" if value == "None" else value.strip("\"'")
        return f"{flag} {word if _ONE_WORD.fullmatch(word) else value}"

    def flattened(match: re.Match[str]) -> str:
        own = f"{match['name']}_{match['keyword']}"
        return own if own.partition("=")[0] in flags else match[0]

    message = _SURFACE.sub(flattened, message)
    return _KEYWORD.sub(reworded, " ".join(message.split()))
