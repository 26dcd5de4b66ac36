"""From the name that a caller gives a field to the array that it means."""

import contextlib
import posixpath
from typing import Any

from leafcube.errors import NoListingError
from leafcube.readers.hive.cell_array import array_document
from leafcube.readers.hive.commit import Commit, MissingObjectError


def checked_name(field: Any) -> str:
    if not isinstance(field, str):
        raise TypeError(f"field must be a string such as '19/h_tdigest', got {field!r}")
    if not field.strip("/"):
        raise ValueError("field is empty")
    return field.strip("/")


def likely_path(commit: Commit, field: str) -> str:
    """Put the cell order in front of a bare name, where the stamp tells it."""
    order = commit.coverage and commit.coverage.cell_order
    return field if "/" in field or order is None else f"{order}/{field}"


def sibling_path(path: str, name: str) -> str:
    return posixpath.join(posixpath.dirname(path), name)


def likely_arrays(commit: Commit, group: str | None = None) -> list[str]:
    """Return the paths that may be a leaf's arrays: by listing, and as its stamp has them."""
    store = commit.store

    def folders(key: str) -> list[str]:
        return [posixpath.join(key, name) for name, is_one in store.list(key).items() if is_one]

    paths = set(commit.stamp.hashes if commit.stamp else ())
    with contextlib.suppress(NoListingError):
        tops = folders("") if group is None else [group]
        paths |= {path for top in tops for path in (folders(top) if top.isdecimal() else [top])}
    return sorted(path for path in paths if group in (None, posixpath.dirname(path)))


def array_paths(commit: Commit) -> list[str]:
    """Return the paths of a leaf's arrays."""
    found, store = likely_arrays(commit), commit.store
    documents = store.overlap(lambda path: array_document(store.child(path)), found)
    return [path for path, document in zip(found, documents, strict=True) if document]


def search(commit: Commit, field: str) -> tuple[str, dict[str, Any]]:
    """Return the path and document of a field that is not at its likely path, or say why not."""
    commit.refuse_if_no_leaf()
    paths = array_paths(commit)
    matches = [path for path in paths if field in (path, posixpath.basename(path))]
    if len(matches) == 1 and (document := array_document(commit.store.child(matches[0]))):
        return matches[0], document
    commit.confirm()
    if len(matches) > 1:
        raise ValueError(
            f"field {field!r} is ambiguous in {commit.root.name}: {', '.join(matches)}"
        )
    if commit.stamp is None and commit.store is not commit.root:
        raise commit.uncommitted()
    if commit.stamp is not None and (path := likely_path(commit, field)) in commit.stamp.hashes:
        name = commit.store.object(f"{path}/zarr.json").name
        raise MissingObjectError(f"{name} is missing, but its leaf's stamp lists that array")
    others = [path for path in paths if posixpath.basename(path) != "morton"]
    if others:
        hint = f"its fields are {', '.join(others)}"
    else:
        hint = "no others could be listed; a full name looks like '19/h_tdigest'"
    raise ValueError(f"{commit.root.name} has no field {field!r}; {hint}")
