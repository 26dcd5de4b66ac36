"""Byte ranges from a path, a URL, an fsspec mapper or a zarr store. The only caller of fsspec."""

from leafcube.store.objects import StoredObject
from leafcube.store.opening import StorageOptions, StoreLike, open_object, open_store
from leafcube.store.tree import Store

__all__ = ["StorageOptions", "Store", "StoreLike", "StoredObject", "open_object", "open_store"]
