"""From what a user names as inputs to stored objects: paths, URLs, open files, search results."""

import fnmatch
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias
from urllib.parse import urlsplit

from leafcube.readers.points.options import UsageError
from leafcube.readers.points.source import Input
from leafcube.store import StorageOptions, StoredObject, inputs, open_object, open_store, originals

Given: TypeAlias = str | os.PathLike[str] | IO[bytes] | Mapping[str, Any]
"""A path, a pattern, a URL, an open file, or one of earthaccess's search results."""

OptionsByUrl: TypeAlias = Callable[[str], StorageOptions]

EARTHDATA = re.compile(r"https://[\w.-]+\.nasa\.gov(/|$)")
"""The URLs that get the Earthdata token unasked."""
_TOKEN = "EARTHDATA_TOKEN"


def _earthaccess_session() -> Any:
    """Return the file system that sends earthaccess's token, if the user has logged in."""
    earthaccess = sys.modules.get("earthaccess")
    # Asking older releases for the attribute would make them try to log in.
    if earthaccess is None or getattr(vars(earthaccess).get("__store__"), "auth", None) is None:
        return None
    return earthaccess.get_fsspec_https_session()


def _at_earthdata(url: str) -> StoredObject:
    if (session := _earthaccess_session()) is not None:
        return open_object(session.get_mapper(url))
    token = os.environ.get(_TOKEN, "").strip()
    return open_object(url, {"headers": {"Authorization": f"Bearer {token}"}} if token else None)


def _search_result(result: Any) -> Iterator[Input]:
    if _earthaccess_session() is None and not os.environ.get(_TOKEN):
        raise UsageError("the inputs are search results; call earthaccess.login() first")
    links = result.data_links(access="external")
    granules = [link for link in links if urlsplit(link).path.lower().endswith(".h5")]
    if not links:
        name = result.get("umm", {}).get("GranuleUR", "a search result")
        raise UsageError(f"{name} has no link to its data")
    for link in granules or links:
        stored = _at_earthdata(link)
        yield Input(stored.name, stored)


def _at_url(url: str, options: StorageOptions) -> Iterator[Input]:
    if EARTHDATA.match(url) and not options:
        found = [_at_earthdata(url)]
    else:
        store = open_store(url, options)
        folder, name = store.split()
        names = fnmatch.filter(folder.list(), name) if "*" in name else []
        if "*" in name and not names:
            raise FileNotFoundError(f"{store.name} matches nothing")
        found = [folder.object(name) for name in names] or [store.object()]
    return (Input(stored.name, stored) for stored in found)


def _at_path(given: str) -> Iterator[Input]:
    """A pattern is expanded here, as only some shells do it."""
    path = Path(given).expanduser()
    found = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not found:
        raise FileNotFoundError(f"{given} does not exist")
    for path in map(Path, found):
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a directory; name its files, as in {path / '*'}")
        yield Input(str(path), open_object(path.resolve()))


def _is_single(given: Any) -> bool:
    is_named = isinstance(given, str | bytes | os.PathLike | Mapping)
    return is_named or inputs.is_open_file(given) or not isinstance(given, Iterable)


def locate(
    paths: Given | Iterable[Given], options: OptionsByUrl, scratch: inputs.Scratch
) -> list[Input]:
    """Return the files that ``paths`` name. ``options`` gives fsspec's for a URL."""
    found: list[Input] = []
    items: Any = [paths] if _is_single(paths) else paths
    for item in items:
        if inputs.is_open_file(item):
            stored = inputs.object_of_file(item, scratch)
            found.append(Input(stored.name, stored))
        elif hasattr(item, "data_links"):
            found += _search_result(item)
        elif isinstance(item, str | os.PathLike):
            text = os.fspath(item)
            found += _at_url(text, options(text)) if "://" in text else _at_path(text)
        elif not _is_single(item):  # such as [atl03_results, atl08_results]
            found += locate(item, options, scratch) if item else ()
        else:
            raise TypeError(
                "paths must be paths, URLs, open files or earthaccess's search results, "
                f"got {type(item).__name__}"
            )
    if not found:
        raise UsageError("there are no inputs")
    files = [file.local for file in found if file.local]
    if len(set(files)) < len(files):
        raise UsageError("an input is named twice")
    for file in found:
        originals.note_input(file.stored.name)
    return found
