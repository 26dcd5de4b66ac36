"""What each kind of storage must provide, and the two kinds that need no library."""

import contextlib
import errno
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from leafcube import pool
from leafcube.errors import ConflictError
from leafcube.store import disk, locks
from leafcube.store.disk import Buffer as Buffer

Exclusion = Literal["lock", "conditional", "none"]
R = TypeVar("R")

MAX_UNRANGED_BYTES = 2**30
"""The largest object taken whole because its storage cannot give a part of it."""


class Reply(NamedTuple):
    """The answer to one request."""

    data: Buffer
    size: int | None = None
    """The whole object's length, if the storage told."""
    version: Hashable = None
    """Changes whenever the object does; None if the storage cannot tell."""
    whole: bool = False
    """The storage ignored the range and sent everything."""
    dates: tuple[str | None, str | None] = (None, None)
    """A web server's ``Last-Modified`` and ``Date``."""


class Backend(ABC):
    """One storage system. Paths are absolute within it. Every method blocks."""

    waits = True
    """Requests have latency, so they are worth merging and overlapping."""
    writable = True

    @abstractmethod
    def get(self, path: str, start: int, stop: int | None) -> Reply:
        """Fetch ``object[start:stop]``; a negative start asks for a suffix.

        A range past the end comes back short. ``FileNotFoundError`` means no such key, and
        nothing else does.
        """

    @abstractmethod
    def size(self, path: str) -> int:
        """Return the object's length."""

    @abstractmethod
    def list(self, path: str) -> dict[str, bool]:
        """Map each name directly under ``path`` to whether it is a folder; empty if absent."""

    @abstractmethod
    def label(self, path: str) -> str:
        """Name ``path`` for people, without credentials."""

    @abstractmethod
    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        """Store the joined parts as one object. On failure the old object stays whole."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove an object, or a folder with all under it. Nothing there is no error."""

    def put_all(self, objects: Mapping[str, Iterable[Buffer]], *, durable: bool = True) -> None:
        """Put several objects, in no order. Unless ``durable``, a power cut may damage them."""
        if self.waits:
            pool.each(lambda path: self.put(path, objects[path]), objects, waits=True)
        else:
            for path, parts in objects.items():
                self.put(path, parts)

    def discard(self, path: str) -> None:
        """Delete what may as well come back after a power cut."""
        self.delete(path)

    def output(self, path: str) -> str:
        """Return where to put a file that a user named, or refuse to replace it."""
        return path

    def holder_of(self, path: str) -> "Backend":
        """Return the backend that reads ``path``, where this one only passes it on."""
        return self

    def holds_files(self, path: str) -> bool:
        """Whether ``path`` is a folder of the file system."""
        return False

    def address(self, path: str) -> str:
        """Return what the storage's own library calls ``path``, credentials and all."""
        return path

    def as_zarr(self, path: str) -> Any:
        """Return what zarr-python takes as a store rooted at ``path``."""
        raise OSError(f"{self.label(path)}: zarr-python cannot open this store")

    def exclusion(self, path: str) -> Exclusion:
        """Tell what keeps writers under ``path`` apart."""
        return "none"

    def lock(self, path: str, purpose: str) -> contextlib.AbstractContextManager[None]:
        """Keep out whoever can be kept out of ``path``. Each purpose has its own lock."""
        return locks.among_threads(f"{self.label(path)}.{purpose}")

    def get_versioned(self, path: str) -> tuple[bytes, str]:
        """Fetch an object, and the version that :meth:`put_if` knows it by."""
        data = bytes(self.get(path, 0, None).data)
        return data, content_version(data)

    def put_if(self, path: str, parts: Iterable[Buffer], version: str | None) -> None:
        """Put, or raise ``ConflictError`` unless the object has ``version``, or is absent."""
        with self.lock(path, "put"):
            try:
                found = self.get_versioned(path)[1]
            except FileNotFoundError:
                found = None
            if found != version:
                raise self.conflict(path)
            self.put(path, parts)

    def conflict(self, path: str) -> ConflictError:
        return ConflictError(f"{self.label(path)} was changed by another writer")


def content_version(data: bytes) -> str:
    """A file's inode and time will not do: both recur when writes follow each other closely."""
    return hashlib.sha256(data).hexdigest()


def names_under(path: str, keys: Iterable[str]) -> dict[str, bool]:
    """List one level of a flat key space."""
    prefix = f"{path}/" if path else ""
    parts = (key[len(prefix) :].partition("/") for key in keys if key.startswith(prefix))
    return {name: bool(slash) for name, slash, _ in parts}


def _seek_and_read(descriptor: int, count: int, start: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, count)


_pread = getattr(os, "pread", _seek_and_read)  # Windows has none
_UNCHECKED_READ_BYTES = 2**23

# glibc gives free memory back to the system beyond twice the largest block that it has seen
# freed. After this untouched one it keeps a batch's bytes, and need not fault them in anew.
bytes(2**22)


def _read_span(descriptor: int, start: int, stop: int | None) -> bytes:
    # A read takes its memory first, so a long one is cut to the file.
    if stop is None or not 0 <= start <= stop <= min(start + _UNCHECKED_READ_BYTES, 2**62):
        start, stop, _ = slice(start, stop).indices(os.fstat(descriptor).st_size)
    count = max(stop - start, 0)
    data: bytes = _pread(descriptor, count, start)
    # One call returns at most 2 GiB.
    while len(data) < count and (more := _pread(descriptor, count - len(data), start + len(data))):
        data += more
    return data


def read_spans(descriptor: int, spans: Sequence[Sequence[int]]) -> list[bytes] | None:
    """Read each ``(start, stop)`` with one system call; None if any comes back short."""
    parts = [_pread(descriptor, stop - start, start) for start, stop in spans]
    return parts if sum(map(len, parts)) == sum([stop - start for start, stop in spans]) else None


class LocalFiles(Backend):
    """The file system."""

    waits = False
    _READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

    @staticmethod
    def version(status: os.stat_result) -> Hashable:
        return status.st_ino, status.st_mtime_ns

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        data, status = self.with_file(path, _read_span, start, stop)
        return Reply(data, status.st_size, self.version(status))

    def holds_files(self, path: str) -> bool:
        return True

    def descriptor(self, path: str) -> int:
        """Open a file for reading, with the same errors on every system."""
        try:
            return os.open(path, self._READ_FLAGS)
        except FileNotFoundError:
            disk.require_no_broken_link(path)
            raise
        except NotADirectoryError:
            raise FileNotFoundError(path) from None
        except PermissionError:
            if Path(path).is_dir():  # as Windows puts it
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path) from None
            raise

    def with_file(self, path: str, read: Callable[..., R], *where: Any) -> tuple[R, os.stat_result]:
        """Return ``read(descriptor, *where)``, and the file's status after it."""
        descriptor = self.descriptor(path)
        try:
            return read(descriptor, *where), os.fstat(descriptor)  # which shows a write meanwhile
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.close(descriptor)

    def size(self, path: str) -> int:
        return Path(path).stat().st_size

    def list(self, path: str) -> dict[str, bool]:
        try:
            with os.scandir(path) as entries:
                return {entry.name: entry.is_dir() for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def label(self, path: str) -> str:
        return path

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        self.put_all({path: parts})

    def put_all(self, objects: Mapping[str, Iterable[Buffer]], *, durable: bool = True) -> None:
        disk.write_files(objects, durable=durable)

    def delete(self, path: str) -> None:
        disk.remove(path, durable=True)

    def discard(self, path: str) -> None:
        disk.remove(path, durable=False)

    def output(self, path: str) -> str:
        return disk.output_file(path)

    def as_zarr(self, path: str) -> Any:
        return Path(path)

    def exclusion(self, path: str) -> Exclusion:
        return "none" if locks.locking(Path(path)) == "absent" else "lock"

    def lock(self, path: str, purpose: str) -> contextlib.AbstractContextManager[None]:
        target = Path(path)
        return locks.among_processes(target.with_name(f".{target.name}.{purpose}.lock"))


class MappedBytes(Backend):
    """A mapping from keys to bytes."""

    waits = False

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self.mapping: Any = mapping
        self.writable = isinstance(mapping, MutableMapping)

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        try:
            value = self.mapping[path]
        except KeyError:
            raise FileNotFoundError(path) from None
        # zarr-python fills a dict with its own buffer objects.
        whole = memoryview(value.as_numpy_array() if hasattr(value, "as_numpy_array") else value)
        return Reply(whole[start:stop], len(whole))

    def size(self, path: str) -> int:
        return len(self.get(path, 0, None).data)

    def list(self, path: str) -> dict[str, bool]:
        return names_under(path, tuple(self.mapping))

    def label(self, path: str) -> str:
        return f"<{type(self.mapping).__name__}>/{path}".rstrip("/")

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        self.mapping[path] = b"".join(parts)

    def exclusion(self, path: str) -> Exclusion:
        return "lock" if isinstance(self.mapping, dict) else "none"  # no other process has it

    def delete(self, path: str) -> None:
        for key in tuple(self.mapping):
            if not path or key == path or key.startswith(f"{path}/"):
                del self.mapping[key]
