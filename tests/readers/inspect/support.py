"""Running ``leafcube validate``."""

import json

from click.testing import CliRunner

from leafcube.cli import main


def validate(*arguments):
    return CliRunner().invoke(main, ["validate", *map(str, arguments)], catch_exceptions=False)


def report(*arguments):
    result = validate(*arguments, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["valid"]) == ((1, False) if found["problems"] else (0, True))
    return found
