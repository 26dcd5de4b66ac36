"""Where a URI in an ASDF file leads, and whether it may be followed there."""

import re
from pathlib import Path
from urllib.parse import unquote

from leafcube.errors import FormatError
from leafcube.formats.asdf.datatypes import brief
from leafcube.store import Store, open_store


def _normalised(address: str) -> list[str]:
    """Return the parts of a path, with any ``..`` that remain at its start."""
    parts: list[str] = []
    for part in address.split("/"):
        if part == ".." and parts and parts[-1] != "..":
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return parts


def locate(uri: str, folder: Store, allow_outside: bool) -> Store:
    """Return the file that ``uri`` names from within ``folder``. Nothing is opened."""
    if uri.startswith("fits:"):
        raise FormatError(f"{brief(uri)} is in an enclosing FITS file, which is not supported")
    local = folder.is_local
    address = unquote(re.sub("^file:(//)?", "", uri))
    if address.startswith("/") and not local:
        raise FormatError(f"{brief(uri)} is a local path in a file that is not local")
    address = address.removeprefix(f"{folder.name}/")
    absolute = address.startswith("/") or "://" in address
    parts = _normalised(address)
    climbs = parts.count("..")
    if "\0" in address or len(parts) == climbs:
        raise FormatError(f"{brief(uri)} does not name a file")
    outside = absolute or climbs > 0
    if local and not outside:  # a link may lead out too
        own = Path(folder.name).resolve()
        outside = not own.joinpath(*parts).resolve().is_relative_to(own)
    if outside and not allow_outside:
        raise FormatError(
            f"{brief(uri)} is outside the folder of the file that names it; "
            "open with allow_outside=True if you trust that file"
        )
    if absolute:  # without the caller's storage options, which may hold credentials
        return open_store(uri if "://" in address else address)
    for _ in range(climbs):
        folder = folder.split()[0]
    return folder.child("/".join(parts[climbs:]))
