"""A folder of objects in some storage."""

import builtins
import posixpath
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from leafcube import pool
from leafcube.store.backend import Backend, Buffer
from leafcube.store.objects import StoredObject

T = TypeVar("T")
R = TypeVar("R")


class Store:
    """The objects under one prefix. It pickles as its address and survives a fork."""

    __slots__ = ("_backend", "_root")

    def __init__(self, backend: Backend, root: str) -> None:
        self._backend = backend
        self._root = root.rstrip("/") or root[:1]

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    @property
    def name(self) -> str:
        """The path or URL for messages, without credentials."""
        return self._backend.label(self._root)

    @property
    def waits(self) -> bool:
        """Whether requests have latency, and so are worth overlapping."""
        return self._backend.waits

    def _path(self, key: str) -> str:
        parts = [part for part in key.split("/") if part not in ("", ".")]
        if ".." in parts or "\0" in key:
            raise ValueError(f"the key {key!r} would leave {self.name}")
        return posixpath.join(self._root, *parts)

    def child(self, key: str) -> "Store":
        """Return the folder at ``key``, which cannot lie outside this one."""
        return Store(self._backend, self._path(key))

    def split(self) -> tuple["Store", str]:
        """Return the enclosing folder, and this one's name in it."""
        folder, name = posixpath.split(self._root)
        return Store(self._backend, folder), name

    def object(self, key: str = "") -> StoredObject:
        """Return a handle for reading ranges of ``key``. No request is made yet."""
        return StoredObject(self._backend, self._path(key))

    def read(self, key: str) -> bytes | None:
        """Return a whole object, or None if there is no such key."""
        try:
            return bytes(self.object(key).read())
        except FileNotFoundError:
            return None

    def overlap(self, request: Callable[[T], R], items: Iterable[T]) -> builtins.list[R]:
        """Return ``request(item)`` for each item, made concurrently where there is latency."""
        if self.waits:
            return pool.each(request, items, waits=True)
        return [request(item) for item in items]

    def list(self, key: str = "") -> dict[str, bool]:
        """Map the sorted names directly under ``key`` to whether each is a folder.

        An absent folder is empty. Storage that cannot list raises ``NoListingError``.
        """
        return dict(sorted(self._backend.list(self._path(key)).items()))

    def require_writable(self) -> None:
        """Raise ``OSError`` if this kind of store only reads."""
        if not self._backend.writable:
            raise OSError(f"{self.name}: this store cannot be written")

    def write(self, key: str, data: Buffer | Iterable[Buffer]) -> None:
        """Store bytes, or a sequence of parts, as one object: completely or not at all."""
        self.require_writable()
        parts = [data] if isinstance(data, bytes | bytearray | memoryview) else data
        self._backend.put(self._path(key), parts)

    def delete(self, key: str) -> None:
        """Remove an object, or a folder with everything in it."""
        self.require_writable()
        self._backend.delete(self._path(key))

    def as_zarr(self) -> Any:
        """Return this folder as something that zarr-python opens."""
        return self._backend.as_zarr(self._root)
