"""Between file objects and stored objects, for readers of other people's formats."""

import io
import os
import shutil
import sys
import tempfile
from typing import IO, TYPE_CHECKING, Any

from leafcube.store.backend import Reply
from leafcube.store.objects import REQUEST_BYTES, StoredObject
from leafcube.store.open_files import SLOW_TO_SEEK, OpenFile
from leafcube.store.opening import open_object

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_FIRST_READ = 2**16


class Seekable(io.RawIOBase):
    """The position in a stored object. A subclass says how to read there."""

    def __init__(self, stored: StoredObject) -> None:
        self.stored, self.position = stored, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        start = self.stored.size() if whence == os.SEEK_END else self.position * whence
        if start + offset < 0:
            raise OSError(f"{self.stored.name}: cannot seek before the start of the file")
        self.position = start + offset
        return self.position


class _ReadingAhead(Seekable):
    """Requests grow for as long as each starts where the last ended."""

    _start, _held = 0, memoryview(b"")

    def readinto(self, buffer: "WriteableBuffer") -> int:
        out, offset = memoryview(buffer).cast("B"), self.position - self._start
        if not 0 <= offset < len(self._held):
            ahead = min(2 * offset, REQUEST_BYTES) if offset == len(self._held) else 0
            self._held = self.stored.read_upto(self.position, max(len(out), ahead, _FIRST_READ))
            self._start, offset = self.position, 0
        part = self._held[offset : offset + len(out)]
        out[: len(part)] = part
        self.position += len(part)
        return len(part)


def as_file(stored: StoredObject) -> IO[bytes]:
    """Return a seekable binary file that reads ``stored`` by ranges."""
    return io.BufferedReader(_ReadingAhead(stored))


class _Part(OpenFile):
    def __init__(self, file: IO[bytes], origin: int, size: int, name: str) -> None:
        super().__init__(file, origin, name)
        self._size = size

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        start, stop, _ = slice(start, stop).indices(self._size)
        return Reply(super().get(path, start, stop).data, self._size)


class Scratch:
    """Copies of streams, in one temporary file that has no name and so outlives no process."""

    _file: IO[bytes] | None = None

    def require_room(self, size: int) -> None:
        if size > shutil.disk_usage(folder := tempfile.gettempdir()).free:
            raise OSError(f"no room to unpack {size:,} bytes in {folder}; set TMPDIR")

    def keep(self, stream: IO[bytes], name: str) -> StoredObject:
        """Copy the rest of ``stream``. No copy may be read meanwhile."""
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="leafcube-")  # noqa: SIM115
        origin = self._file.seek(0, os.SEEK_END)
        shutil.copyfileobj(stream, self._file, 2**20)
        return StoredObject(_Part(self._file, origin, self._file.tell() - origin, name), name)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def is_open_file(given: Any) -> bool:
    """Tell a file object, or what ``fsspec.open`` returns."""
    fsspec = sys.modules.get("fsspec")
    return hasattr(given, "read") or (
        fsspec is not None and isinstance(given, fsspec.core.OpenFile)
    )


def object_of_file(file: Any, scratch: Scratch) -> StoredObject:
    """Return all of an open file, which stays open. One that cannot seek is copied.

    An fsspec file stands for its address, so that several ranges can be fetched at once.
    """
    if not hasattr(file, "read"):
        if file.compression is None:
            return open_object(file.fs.get_mapper(file.path))
        with file as stream:
            return scratch.keep(stream, f"<{file.compression} file>")
    if isinstance(file.read(0), str):
        raise TypeError("the file is open as text; open it with mode 'rb'")
    fsspec = sys.modules.get("fsspec")
    if fsspec and isinstance(file, fsspec.spec.AbstractBufferedFile):
        # Headers that were given to open() alone would not be sent.
        own, shared = file.kwargs or {}, getattr(file.fs, "kwargs", {})
        if all(shared.get(name) == value for name, value in own.items()):
            return open_object(file.fs.get_mapper(file.path))
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) else f"<{type(file).__name__}>"
    if isinstance(file, SLOW_TO_SEEK) or not getattr(file, "seekable", bool)():
        return scratch.keep(file, name)
    return StoredObject(OpenFile(file, 0, name), name)
