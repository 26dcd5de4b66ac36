"""From whatever a caller passes as a store to a :class:`Store`."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union, runtime_checkable
from urllib.parse import unquote

from leafcube._redaction import redacted, redacting
from leafcube.store.backend import Backend, LocalFiles, MappedBytes
from leafcube.store.objects import StoredObject
from leafcube.store.tree import Store

if TYPE_CHECKING:
    import zarr.abc.store
    import zarr.storage

_ZIP_NAME = re.compile(r"\.(zip|ozx|zarr)(?=/|$)", re.IGNORECASE)
_URL_AS_PATH = re.compile(r"(https?|s3a?|gc?s|az|abfss?|ftp):/(?!/)")
_CACHE_OPTIONS = (
    *("cache_storage", "cache_check", "check_files", "expiry_time", "same_names", "compression"),
    *("cache_mapper", "cache_storage_mode", "target_options", "skip_instance_cache"),
)


@runtime_checkable
class HoldsStore(Protocol):
    """Such as one of the leaves that a hive lists."""

    @property
    def store(self) -> Store: ...


StoreLike: TypeAlias = Union[
    str,
    os.PathLike[str],
    Mapping[str, Any],
    Store,
    HoldsStore,
    "zarr.abc.store.Store",
    "zarr.storage.StorePath",
]
StorageOptions: TypeAlias = Mapping[str, Any] | None


def open_store(store: StoreLike, storage_options: StorageOptions = None) -> Store:
    """Return ``store`` as a :class:`Store`, without reading anything.

    ``storage_options`` are fsspec's and ``forbidden_is_absent``, and go with a URL. A zip archive
    is the folder that it holds.
    """
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, got {type(storage_options).__name__}")
    if isinstance(store, os.PathLike):
        store = os.fspath(store)
    if isinstance(store, str):
        if not store:
            raise ValueError("the store's path is empty")
        if _URL_AS_PATH.match(store):
            raise ValueError(f"{redacted(store)} has lost a slash; pass a URL as a str, not a Path")
        return _from_url(store, storage_options or {}) if "://" in store else _local(store)
    if storage_options:
        raise ValueError("storage_options go with a URL, not with a store that is already open")
    if isinstance(store, Store):
        return store
    if isinstance(store, HoldsStore) and isinstance(store.store, Store):
        return store.store
    # Neither library is imported for this: an instance implies that it already was.
    if "fsspec" in sys.modules and isinstance(store, sys.modules["fsspec"].FSMap):
        return _from_filesystem(store.fs, store.root)
    if "zarr" in sys.modules and (opened := _from_zarr(store)) is not None:
        return opened
    if isinstance(store, Mapping):
        return Store(MappedBytes(store), "")
    raise TypeError(
        f"store must be a path, a URL, an fsspec mapper or a zarr Store, got {type(store).__name__}"
    )


def open_object(url: StoreLike, storage_options: StorageOptions = None) -> StoredObject:
    """Return the one object that a path or URL names."""
    return open_store(url, storage_options).object()


def _local(path: str) -> Store:
    return _unzipping(*_local_files(path))


def _local_files(path: str) -> tuple[Backend, str]:
    absolute = Path(path).expanduser().absolute()
    if ".." in absolute.parts:
        absolute = absolute.resolve()
    return LocalFiles(), absolute.as_posix()


def _unzipping(backend: Backend, root: str) -> Store:
    """Return the store at ``root``, which may be a zip archive or lie in one."""
    for found in _ZIP_NAME.finditer(root):
        archive = root[: found.end()]
        if (
            Path(archive).is_file()
            if isinstance(backend, LocalFiles)
            else found[1].lower() != "zarr"
        ):
            from leafcube.store.zipped import Zipped

            return Store(Zipped(backend, archive), root)
    return Store(backend, root)


def _existing_parts(path: str) -> int:
    places = [Path(path), *Path(path).parents]
    return sum(map(os.path.exists, places))


def _path_in(url: str) -> str:
    """Return the path of a ``file://`` URL, whether it was escaped or only pasted in."""
    pasted = re.sub("^file://(localhost(?=/))?", "", url)
    if os.name == "nt":
        pasted = re.sub("^/(?=[A-Za-z]:)", "", pasted)
    unescaped = unquote(pasted, errors="surrogateescape")
    return max(unescaped, pasted, key=_existing_parts) if "\0" not in unescaped else pasted


@redacting()
def _from_url(url: str, options: Mapping[str, Any]) -> Store:
    import fsspec

    options = dict(options)
    forbidden_is_absent = options.pop("forbidden_is_absent", False)
    if forbidden_is_absent not in (True, False):
        raise TypeError(f"forbidden_is_absent must be True or False, got {forbidden_is_absent!r}")
    if re.search(r"(?:^|::)s3a?://(?!arn:)[^/:]*:[^@]*@", url):
        raise ValueError(
            "an s3:// URL cannot hold credentials; set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or the storage options key and secret"
        )
    if url.startswith(("http://", "https://")):  # not parsed as a chain: IPv6 hosts hold "::"
        filesystem, path = fsspec.filesystem("http", **options), url
    else:
        url = re.sub(r"(?:^|(?<=::))file://.*", lambda link: f"file://{_path_in(link[0])}", url)
        filesystem, path = fsspec.core.url_to_fs(url, **_for_the_source(url, options))
    return _unzipping(*_backend_of(filesystem, path, bool(forbidden_is_absent)))


def _for_the_source(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Hand on what a cache has no use for. fsspec would drop it, and ask the wrong server."""
    chain = re.match(r"(simplecache|filecache|blockcache)::(\w+)://", url)
    if chain is None:
        return options
    kept = {*_CACHE_OPTIONS, *chain.groups()}
    passed = {name: value for name, value in options.items() if name not in kept}
    options = {name: value for name, value in options.items() if name in kept}
    return options | {chain[2]: passed | options.get(chain[2], {})}


def _from_filesystem(filesystem: Any, path: str) -> Store:
    return Store(*_backend_of(filesystem, path))


def _backend_of(
    filesystem: Any, path: str, forbidden_is_absent: bool = False
) -> tuple[Backend, str]:
    from leafcube.store import copies, filesystems

    filesystem = getattr(filesystem, "sync_fs", filesystem)
    # Exact classes only: a subclass may count, cache or sign its own requests.
    kind = f"{type(filesystem).__module__}.{type(filesystem).__name__}"
    if kind == "fsspec.implementations.local.LocalFileSystem":
        return _local_files(path)
    if kind == "fsspec.implementations.cached.SimpleCacheFileSystem" and not filesystem.compression:
        is_one_file = path.lower().endswith((".asdf", ".gz", ".zip"))
        if not is_one_file and filesystem.hash_name("a/key") == filesystem.hash_name("b/key"):
            raise ValueError("with same_names, a cache would mix up the objects of a store")
        source, path = _backend_of(filesystem.fs, path, forbidden_is_absent)
        return copies.LocalCopies(filesystem, source), path
    backend: filesystems.Fsspec
    if kind == "fsspec.implementations.http.HTTPFileSystem":
        from leafcube.store.http import Http

        backend = server = Http(filesystem, path)
        path = server.root
    elif kind == "s3fs.core.S3FileSystem":
        from leafcube.store.s3 import S3

        backend, path = S3(filesystem), re.sub("^s3a?://", "", path)
    else:
        backend = filesystems.Fsspec(filesystem)
    backend.forbidden_is_absent = forbidden_is_absent
    return backend, path


def _from_zarr(store: Any) -> Store | None:
    import zarr.abc.store
    import zarr.storage

    from leafcube.store import zarr_stores

    if isinstance(store, zarr.Group | zarr.Array):
        store = store.store_path
    if isinstance(store, zarr.storage.StorePath):
        return open_store(store.store).child(store.path)
    if type(store) is zarr.storage.LocalStore:
        return _local(str(store.root))
    if type(store) is zarr.storage.FsspecStore:
        return _from_filesystem(store.fs, store.path)
    if type(store) is zarr.storage.ObjectStore:
        if type(store.store).__name__ == "LocalStore":
            return _local(str(store.store.prefix or "/"))
        return Store(zarr_stores.Obstore(store), "")
    if isinstance(store, zarr.abc.store.Store):
        return Store(zarr_stores.AnyZarrStore(store), "")
    return None
