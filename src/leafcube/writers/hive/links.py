"""Keeping a write to a copy of a hive out of the original."""

from pathlib import Path

from leafcube.formats.hive.manifest import MANIFEST
from leafcube.store import Store


def refuse_shared_folders(root: Store, leaf: Store) -> None:
    """Refuse a leaf whose folders, or whose overviews', are links into another hive.

    A linked file needs no care: it is replaced, and never written through.
    """
    if not root.is_local:
        return
    top, folder = Path(root.name), Path(leaf.name)
    depth = len(folder.parts) - len(top.parts)
    for parent in [folder, *folder.parents[:depth]]:
        # Of the branches of the tree, only those that lead to this leaf are changed.
        for path in parent.iterdir() if parent.is_dir() else ():
            is_changed = parent == folder or path.suffix == ".zarr" or folder.is_relative_to(path)
            if is_changed and path.is_symlink() and path.is_dir():
                other = next((p for p in path.resolve().parents if (p / MANIFEST).exists()), top)
                if not other.samefile(top):
                    raise PermissionError(
                        f"{path} is a link into the hive at {other}, which a write here would "
                        "damage; copy that folder in place of the link"
                    )
