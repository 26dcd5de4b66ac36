"""The members of a Zarr group, and whether its consolidated metadata still tells of them."""

from collections.abc import Iterator
from typing import Any

from leafcube.errors import FormatError, NoListingError
from leafcube.formats.zarr import consolidated
from leafcube.formats.zarr.problems import Location, Problem
from leafcube.readers.inspect.findings import Finding
from leafcube.readers.zarr.documents import read_consolidated, read_node
from leafcube.store import Store

_DAMAGED: dict[str, Any] = {}


def _nodes(group: Store, paths: list[str]) -> list[tuple[str, dict[str, Any] | None]]:
    def read(path: str) -> dict[str, Any] | None:
        try:
            return read_node(group.child(path))
        except FormatError:
            return _DAMAGED

    return list(zip(paths, group.overlap(read, paths), strict=True))


def _folders(group: Store, paths: list[str]) -> list[str]:
    listings = zip(paths, group.overlap(group.list, paths), strict=True)
    return [
        f"{path}/{name}".lstrip("/")
        for path, names in listings
        for name, is_folder in names.items()
        if is_folder and name[0] != "."
    ]


def arrays_under(group: Store, most: int) -> dict[str, Any]:
    """Map paths to the documents of a group's arrays, stopping once there are over ``most``.

    They are found by listing, or else in the consolidated metadata.
    """
    arrays: dict[str, Any] = {}
    parents = [""]
    try:
        while parents and len(arrays) <= most:
            paths, parents = _folders(group, parents), []
            while paths and len(arrays) <= most:
                some, paths = paths[: most + 1], paths[most + 1 :]
                for path, node in _nodes(group, some):
                    if consolidated.is_group(node):
                        parents.append(path)
                    elif node is not None:
                        arrays[path] = node
    except NoListingError:
        copies = read_consolidated(group)[1]
        if not copies:
            raise
        arrays = {path: node for path, node in copies.items() if not consolidated.is_group(node)}
    return dict(sorted(arrays.items()))


def stale_copies(
    group: Store, name: str, loc: Location, copies: dict[str, Any]
) -> Iterator[Finding]:
    """Hold the consolidated ``copies``, at ``loc`` of the object ``name``, against the members."""

    def stale(path: str, why: str) -> Finding:
        message = f"is stale: {why}; consolidate the metadata again"
        return Finding(name, Problem((*loc, path or "."), message, "stale"))

    groups = [""]
    for path, node in _nodes(group, list(copies)):
        if node is None:
            yield stale(path, "the node has no document of its own")
        elif node is not _DAMAGED and (changed := consolidated.differences(copies[path], node)):
            yield stale(path, f"the node's own document differs in its {', '.join(changed)}")
        groups += [path] if path and consolidated.is_group(node) else []
    try:
        others = [path for path in _folders(group, groups) if path not in copies]
    except NoListingError:
        return
    yield from (
        stale(path, "it leaves this node out") for path, node in _nodes(group, others) if node
    )
