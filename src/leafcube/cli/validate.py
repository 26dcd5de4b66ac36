"""``leafcube validate``."""

import json
from typing import Any

import click

from leafcube.cli.options import storage_options
from leafcube.readers.inspect.audit import Audit
from leafcube.readers.inspect.findings import Finding
from leafcube.store import StorageOptions, open_store


def _record(finding: Finding) -> dict[str, Any]:
    loc, message, kind = finding.problem
    return {"object": finding.name, "loc": loc, "kind": kind, "message": message}


def _counted(count: int, plural: str) -> str:
    singular = plural.removesuffix("es" if plural == "hashes" else "s")
    return f"{count:,} {singular if count == 1 else plural}"


@click.command("validate")
@click.argument("target", metavar="PATH_OR_URL")
@click.option(
    "--deep",
    is_flag=True,
    help="Also check shard indexes, decode every chunk or block, and compare checksums and hashes.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
@storage_options
def command(target: str, deep: bool, as_json: bool, storage_options: StorageOptions) -> None:
    """Check a Zarr document, an array, everything under a group or hive, or an ASDF file.

    Each problem is printed with its object and its place in the document. The exit status is 1 if
    there are any.
    """
    audit = Audit(deep=deep)
    problems: list[dict[str, Any]] = []
    warnings: list[dict[str, Any]] = []
    for finding in audit.run(open_store(target, storage_options)):
        (warnings if finding.is_warning else problems).append(_record(finding))
        if not as_json:
            click.echo(str(finding), err=finding.is_warning)
    if as_json:
        report = {"valid": not problems, "problems": problems, "warnings": warnings}
        click.echo(json.dumps(report | {"checked": audit.counts}, indent=2))
    else:
        checked = [_counted(count, things) for things, count in audit.counts.items() if count]
        found = _counted(len(problems), "problems") if problems else "no problems"
        click.echo(f"Checked {', '.join(checked)}: {found}." if checked else f"Found {found}.")
    if problems:
        click.get_current_context().exit(1)
