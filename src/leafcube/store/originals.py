"""The files that this process has taken as inputs, so that no result is saved in their place."""

import contextlib
import os
from collections.abc import Hashable

from leafcube._redaction import redacted
from leafcube.store.opening import open_store
from leafcube.store.tree import Store

_inputs: set[Hashable] = set()
_outputs: set[Hashable] = set()


def _identity(path: str) -> Hashable:
    """A local file is the same under any name, and another once it has changed."""
    if "://" in path and not path.startswith("file://"):
        return redacted(path)
    with contextlib.suppress(OSError, ValueError):  # an open file may have any name
        found = os.stat(open_store(path).name)  # noqa: PTH116
        return found.st_dev, found.st_ino, found.st_mtime_ns
    return None


def note_input(path: str) -> None:
    if (identity := _identity(path)) is not None:
        _inputs.add(identity)


def note_output(output: Store) -> None:
    """A result may be read and then made again, as when a notebook is run a second time."""
    _outputs.add(_identity(output.name))


def refuse_input(output: Store) -> None:
    if (identity := _identity(output.name)) not in _inputs or identity in _outputs:
        return
    with contextlib.suppress(FileNotFoundError):  # a URL's object may have been removed since
        output.object().size()
        raise FileExistsError(
            f"{output.name} was read as an input; choose another output, or remove it first"
        )
