"""A folder of objects in some storage."""

import builtins
import contextlib
import enum
import posixpath
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from leafcube import pool
from leafcube.store.backend import Backend, Buffer, Exclusion
from leafcube.store.objects import StoredObject

T = TypeVar("T")
R = TypeVar("R")


class _Unconditional(enum.Enum):
    ANY_VERSION = enum.auto()


def _parts(data: Buffer | Iterable[Buffer]) -> Iterable[Buffer]:
    return [data] if isinstance(data, bytes | bytearray | memoryview) else data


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

    @property
    def is_local(self) -> bool:
        """Whether what lies under it are files, and :attr:`name` is its path."""
        return self._backend.holds_files(self._root)

    def _path(self, key: str) -> str:
        parts = [part for part in key.split("/") if part not in ("", ".")]
        if ".." in parts or "\0" in key:
            raise ValueError(f"the key {key!r} would leave {self.name}")
        if not (parts and self._root):
            return self._root or "/".join(parts)
        return "/".join([self._root.rstrip("/"), *parts])

    def child(self, key: str) -> "Store":
        """Return the folder at ``key``, which cannot lie outside this one."""
        return Store(self._backend, self._path(key))

    def split(self) -> tuple["Store", str]:
        """Return the enclosing folder, and this one's name in it."""
        folder, name = posixpath.split(self._root)
        return Store(self._backend, folder), name

    def object(self, key: str = "") -> StoredObject:
        """Return a handle for reading ranges of ``key``. No request is made yet."""
        path = self._path(key)
        return StoredObject(self._backend.holder_of(path), path)

    def read(self, key: str) -> bytes | None:
        """Return a whole object, or None if there is no such key."""
        try:
            return bytes(self.object(key).read())
        except FileNotFoundError:
            return None

    def read_versioned(self, key: str) -> tuple[bytes | None, str | None]:
        """Return a whole object and its version for :meth:`write`; both None if it is absent."""
        try:
            return self._backend.get_versioned(self._path(key))
        except FileNotFoundError:
            return None, None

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

    @property
    def exclusion(self) -> Exclusion:
        """What keeps writers apart here, found by trying it once.

        ``"lock"``: :meth:`lock` holds against every process, and a conditional write is atomic.
        ``"conditional"``: a conditional write is atomic. ``"none"``: both hold only against this
        process's threads.
        """
        self.require_writable()
        return self._backend.exclusion(self._root)

    def lock(self, key: str) -> contextlib.AbstractContextManager[None]:
        """Wait for the lock named ``key``, which need not exist, and hold it for a ``with`` block.

        It is not re-entrant. :attr:`exclusion` tells whom it keeps out. A long wait for another
        process is a warning, and in the end a ``TimeoutError``.
        """
        self.require_writable()
        return self._backend.lock(self._path(key), "held")

    def write(
        self,
        key: str,
        data: Buffer | Iterable[Buffer],
        *,
        if_version: str | _Unconditional | None = _Unconditional.ANY_VERSION,
        durable: bool = True,
    ) -> None:
        """Store bytes, or a sequence of parts, as one object: completely or not at all.

        It is on the disk when this returns, unless ``durable`` is false. A symbolic link at ``key``
        is replaced, so that a copy made of links never changes its original. The empty key is a
        file that a user named: there a link is followed, and a read-only file is refused.

        With ``if_version``, raise ``ConflictError`` unless the object is still as
        :meth:`read_versioned` found it; None means absent. If a reply is lost, the write that
        came between may be this very one, so read again before undoing anything.
        """
        self.require_writable()
        path = self._path(key) if key else self._backend.output(self._root)
        if isinstance(if_version, _Unconditional):
            self._backend.put_all({path: _parts(data)}, durable=durable)
        else:
            self._backend.put_if(path, _parts(data), if_version)

    def write_all(
        self, objects: Mapping[str, Buffer | Iterable[Buffer]], *, durable: bool = True
    ) -> None:
        """:meth:`write` several objects at once, in no order, and sync each folder only once."""
        self.require_writable()
        by_path = {self._path(key): _parts(data) for key, data in objects.items()}
        self._backend.put_all(by_path, durable=durable)

    def delete(self, key: str, *, durable: bool = True) -> None:
        """Remove an object or a whole folder. Unless ``durable``, a power cut may bring it back."""
        self.require_writable()
        (self._backend.delete if durable else self._backend.discard)(self._path(key))

    def as_zarr(self) -> Any:
        """Return this folder as something that zarr-python opens."""
        return self._backend.as_zarr(self._root)
