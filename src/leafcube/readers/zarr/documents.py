"""The documents of Zarr nodes, in either format, from their own keys or consolidated."""

import contextlib
from typing import Any

from leafcube._warnings import warn
from leafcube.errors import FormatError, NoListingError
from leafcube.formats.documents import parse_json
from leafcube.formats.zarr import consolidated, slips, v2
from leafcube.formats.zarr.array import ArrayMetadata
from leafcube.store import Store

DOCUMENT = "zarr.json"


def parse_array(document: Any, name: str) -> ArrayMetadata:
    """Return the parsed form of a stored document, forgiving its harmless slips."""
    with contextlib.suppress(FormatError):
        return ArrayMetadata(document, name=name)
    return ArrayMetadata(slips.mended(document), name=name)


def read_json(store: Store, key: str) -> Any:
    """Return the object in a document, or None if there is no such key."""
    data = store.read(key)
    if data is None:
        return None
    name = store.object(key).name
    if not isinstance(document := parse_json(data, name), dict):
        raise FormatError(f"{name} is not valid: it holds no JSON object")
    return document


def v2_document(store: Store, key: str) -> dict[str, Any] | None:
    """Return a ``.zarray`` or a ``.zgroup``, with the node's attributes in it."""
    document: dict[str, Any] | None = read_json(store, key)
    if document is not None and (data := store.read(v2.ATTRIBUTES)):
        return document | {"attributes": parse_json(data, store.object(v2.ATTRIBUTES).name)}
    return document


def read_node(store: Store) -> dict[str, Any] | None:
    """Return the document of the array or group at ``store``, in either format, or None."""
    document: dict[str, Any] | None = read_json(store, DOCUMENT)
    if document is not None:
        return document
    return v2_document(store, v2.ARRAY) or v2_document(store, v2.GROUP)


def read_v2(store: Store) -> ArrayMetadata | None:
    """Return the parsed document of a Zarr 2 array, or None if there is none."""
    document = v2_document(store, v2.ARRAY)
    return None if document is None else parse_array(document, store.object(v2.ARRAY).name)


def read_consolidated(group: Store) -> tuple[str, dict[str, Any]]:
    """Return the name of a group's consolidated metadata, and the documents in it by path."""
    if (document := read_json(group, DOCUMENT)) is not None:
        return group.object(DOCUMENT).name, consolidated.in_v3(document) or {}
    document = read_json(group, v2.CONSOLIDATED)
    return group.object(v2.CONSOLIDATED).name, consolidated.in_v2(document) or {}


def _from_copy(store: Store, root: Store) -> ArrayMetadata | None:
    """Return the consolidated copy of a document, from ``root`` or an enclosing ``*.zarr``."""
    group, path = store, ""
    while not path or (group.name != root.name and not group.name.endswith(".zarr")):
        group, name = group.split()
        if not name:
            return None
        path = f"{name}/{path}".rstrip("/")
    name, documents = read_consolidated(group)
    if path not in documents:
        return None
    with contextlib.suppress(NoListingError):
        if not store.list():
            raise FileNotFoundError(f"no Zarr array at {store.name}: {name} is stale, and lists it")
    warn(f"{store.name} has no document of its own, so the copy in {name} is used")
    return parse_array(documents[path], f"{name}: {path}")


def read_copy(store: Store, root: Store) -> ArrayMetadata:
    """For an array without a document, return its consolidated copy, or say why there is none."""
    if store.read(v2.GROUP) is not None:
        raise FormatError(f"{store.object(v2.GROUP).name} describes a group, not an array")
    if (meta := _from_copy(store, root)) is None:
        raise FileNotFoundError(
            f"no Zarr array at {store.name}: it has no {DOCUMENT} or {v2.ARRAY}"
        )
    return meta


def read_metadata(store: Store) -> ArrayMetadata:
    """Return the parsed document of the array at ``store``; ``FileNotFoundError`` if none."""
    name, data = store.object(DOCUMENT).name, store.read(DOCUMENT)
    if data is not None:
        return parse_array(parse_json(data, name), name)
    if (meta := read_v2(store)) is None:
        raise FileNotFoundError(
            f"no Zarr array at {store.name}: it has no {DOCUMENT} or {v2.ARRAY}"
        )
    return meta
