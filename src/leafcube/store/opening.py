"""From whatever a caller passes as a store to a :class:`Store`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union, runtime_checkable

from leafcube.store.backend import LocalFiles, MappedBytes
from leafcube.store.objects import StoredObject
from leafcube.store.tree import Store

if TYPE_CHECKING:
    import zarr.abc.store
    import zarr.storage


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

    ``storage_options`` are fsspec's, and go with a URL.
    """
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, got {type(storage_options).__name__}")
    if isinstance(store, os.PathLike):
        store = os.fspath(store)
    if isinstance(store, str):
        if not store:
            raise ValueError("the store's path is empty")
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
    absolute = Path(path).expanduser().absolute()
    if ".." in absolute.parts:
        absolute = absolute.resolve()
    return Store(LocalFiles(), absolute.as_posix())


def _from_url(url: str, options: Mapping[str, Any]) -> Store:
    import fsspec

    if url.startswith(("http://", "https://")):  # not parsed as a chain: IPv6 hosts hold "::"
        return _from_filesystem(fsspec.filesystem("http", **options), url)
    return _from_filesystem(*fsspec.core.url_to_fs(url, **options))


def _from_filesystem(filesystem: Any, path: str) -> Store:
    from leafcube.store import remote

    filesystem = getattr(filesystem, "sync_fs", filesystem)
    # Exact classes only: a subclass may count, cache or sign its own requests.
    kind = f"{type(filesystem).__module__}.{type(filesystem).__name__}"
    if kind == "fsspec.implementations.local.LocalFileSystem":
        return _local(path)
    if kind == "fsspec.implementations.http.HTTPFileSystem":
        server = remote.Http(filesystem, path)
        return Store(server, server.root)
    if kind == "s3fs.core.S3FileSystem":
        return Store(remote.S3(filesystem), filesystem._strip_protocol(path))
    return Store(remote.Fsspec(filesystem), path)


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
