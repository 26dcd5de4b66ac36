"""Keeping a write to a copy of a hive out of the original."""

import contextlib
import os
from pathlib import Path

from leafcube.formats.hive.manifest import MANIFEST
from leafcube.store import Store


def _refuse_if_shared(link: Path, root: Path) -> None:
    other = next((path for path in link.resolve().parents if (path / MANIFEST).exists()), root)
    if not other.samefile(root):
        raise PermissionError(
            f"{link} is a link into the hive at {other}, which a write here would damage; "
            "copy that folder in place of the link"
        )


def refuse_shared_folders(root: Store, leaf: Store) -> None:
    """Refuse a leaf whose folders, or whose overviews', are links into another hive.

    A linked file needs no care: it is replaced, and never written through.
    """
    if not root.is_local:
        return
    folder, branches = root.name, leaf.name.removeprefix(root.name).strip("/").split("/")
    for branch in [*branches, None]:
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(folder) as paths,
        ):
            for path in paths:
                # Of the tree's branches, only the one that leads to this leaf is changed.
                is_changed = branch in (None, path.name) or path.name.endswith(".zarr")
                if is_changed and path.is_symlink() and path.is_dir():
                    _refuse_if_shared(Path(path), Path(root.name))
        folder = f"{folder}/{branch}"
