"""Any fsspec file system, through the calls that all of them have."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from leafcube.errors import NoListingError
from leafcube.store import faults, locks
from leafcube.store.backend import Backend, Buffer, Exclusion, Reply
from leafcube.store.faults import ForbiddenError

R = TypeVar("R")

_WITHOUT_HANDLES = (LocalFileSystem, MemoryFileSystem)

_connected: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_at_fork: list[Any] = []
_inherited: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _at_fork.extend(ref() for ref in _connected.valuerefs()),
        after_in_parent=_at_fork.clear,
        after_in_child=lambda: _inherited.extend(_at_fork),
    )


def kept_by_children(filesystem: Any) -> Any:
    """Return ``filesystem``, which a forked child will never free.

    Freeing it would take its sockets out of the poll that the two share, and hang the parent.
    """
    _connected[id(filesystem)] = filesystem
    return filesystem


def _unsafe_part(filesystem: Any) -> Any:
    """Return the file system, this or one inside it, that may not be called from two threads."""
    if isinstance(filesystem, _WITHOUT_HANDLES):
        return None
    inner = [getattr(filesystem, name, None) for name in ("fs", "sync_fs")]
    inner += getattr(filesystem, "fss", {}).values()
    parts = (_unsafe_part(part) for part in inner if hasattr(type(part), "async_impl"))
    own = None if type(filesystem).async_impl else filesystem
    return next((part for part in parts if part is not None), own)


def _turn_at(filesystem: Any) -> contextlib.AbstractContextManager[None]:
    part = _unsafe_part(filesystem)
    return contextlib.nullcontext() if part is None else locks.among_threads(f"calling {id(part)}")


class Fsspec(Backend):
    """One that holds connections or open files is opened anew in each process.

    Only the asynchronous ones, and those with no handle to share, take several calls at once.
    """

    forbidden_is_absent = False
    _readable: str | None = None
    """A path that was read, which shows whether a later 403 is about one key or about all."""

    def __init__(self, filesystem: Any) -> None:
        self._opened = kept_by_children(filesystem)
        self._kind = type(filesystem)
        self._arguments = filesystem.storage_args
        self._options = dict(filesystem.storage_options)
        self._process: int | None = os.getpid()
        if self._kind.async_impl:
            self._options.pop("loop", None)
            # A cached listing would report newer keys as missing.
            self._options |= {"asynchronous": False, "use_listings_cache": False}
            self._process = None

    def __getstate__(self) -> dict[str, Any]:
        reopened = {"_opened": None, "_process": None} if self._kind.async_impl else {}
        return self.__dict__ | reopened

    @property
    def filesystem(self) -> Any:
        if self._process != os.getpid():
            with locks.among_threads(f"opening {id(self)}"):
                if self._process != os.getpid():
                    self._opened = kept_by_children(self._open())
                    self._process = os.getpid()
        return self._opened

    def _open(self) -> Any:
        # A forked child would share an archive's file position, or a socket, with its parent.
        has_handles = not issubclass(self._kind, _WITHOUT_HANDLES)
        has_address = (self._arguments or self._options) and self._options.get("mode", "r") == "r"
        if self._kind.async_impl or (has_handles and has_address):
            return self._kind(*self._arguments, **self._options)
        return self._opened

    @contextlib.contextmanager
    def _calling(self, path: str) -> Iterator[Any]:
        """Yield the file system once it is free, and translate what it raises about ``path``."""
        try:
            with _turn_at(self.filesystem):
                yield self.filesystem
        except Exception as error:
            raise self._translated(error, path) from None

    def _translated(self, error: Exception, path: str) -> OSError:
        return faults.translated(error, self.label(path), self._options)

    def _retried(self, call: Callable[..., R], *arguments: Any, **keywords: Any) -> R:
        """Make a call of the file system, and again if its fault is known to pass."""
        return call(*arguments, **keywords)

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        try:
            reply = self._get(path, start, stop)
        except Exception as error:
            raise self._unless_absent(self._translated(error, path)) from None
        if self.forbidden_is_absent and self._readable is None:
            self._readable = path
        return reply

    def _unless_absent(self, fault: OSError) -> OSError:
        if not isinstance(fault, ForbiddenError):
            return fault
        if not self.forbidden_is_absent:
            return PermissionError(
                f"{fault} (if this server answers so for absent keys, "
                "set the storage option forbidden_is_absent)"
            )
        if self._readable is not None:
            try:
                self._get(self._readable, 0, 1)
            except Exception:  # such as a signature that has expired
                return PermissionError(f"{fault}, and what could be read before no longer can")
        return FileNotFoundError(str(fault))

    def _get(self, path: str, start: int, stop: int | None) -> Reply:
        filesystem = self.filesystem
        with _turn_at(filesystem):
            try:
                return self._cat(filesystem, path, start, stop)
            except KeyError:  # how archives say "no such key"
                if filesystem.exists(path):
                    raise
                raise FileNotFoundError("no such key") from None

    @staticmethod
    def _cat(filesystem: Any, path: str, start: int, stop: int | None) -> Reply:
        if start >= 0:
            return Reply(filesystem.cat_file(path, start=start or None, end=stop))
        # Azure and the caches, among others, know no suffixes.
        try:
            size = filesystem.size(path)
        except FileNotFoundError:  # which some say of any failure to get a size
            size = None
        if size is None or size <= -start:
            data = filesystem.cat_file(path)
            return Reply(data, len(data), whole=True)
        data = filesystem.cat_file(path, start=size + start, end=size)
        return Reply(data, size, whole=len(data) == size)

    def size(self, path: str) -> int:
        with self._calling(path) as filesystem:
            return int(filesystem.size(path))

    def list(self, path: str) -> dict[str, bool]:
        try:
            with self._calling(path) as filesystem:
                entries = self._retried(filesystem.ls, path, detail=True)
        except FileNotFoundError:
            return {}
        except ForbiddenError as error:
            raise (NoListingError if self.forbidden_is_absent else PermissionError)(
                str(error)
            ) from None
        paths = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in entries}
        paths.pop(path.rstrip("/"), None)
        return {name.rpartition("/")[2]: is_folder for name, is_folder in paths.items()}

    def label(self, path: str) -> str:
        protocol = self._kind.protocol
        return f"{protocol if isinstance(protocol, str) else protocol[0]}://{path}"

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        data = b"".join(parts)
        with self._calling(path) as filesystem:
            if not self._kind.async_impl:  # object stores have no folders to make
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._retried(filesystem.pipe_file, path, data)

    def delete(self, path: str) -> None:
        with self._calling(path) as filesystem, contextlib.suppress(FileNotFoundError):
            # Unlike rm, these two take a path literally and not as a glob.
            for found in self._retried(filesystem.find, path):
                with contextlib.suppress(FileNotFoundError):  # another writer was quicker
                    self._retried(filesystem.rm_file, found)

    def exclusion(self, path: str) -> Exclusion:
        return "lock" if issubclass(self._kind, MemoryFileSystem) else "none"

    def as_zarr(self, path: str) -> Any:
        from zarr.storage import FsspecStore

        return FsspecStore.from_mapper(self.filesystem.get_mapper(path))
