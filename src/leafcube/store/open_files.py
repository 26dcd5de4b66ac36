"""A file object that the caller opened, as a store whose root is that file."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import zipfile
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import IO

from leafcube.errors import FormatError
from leafcube.store import locks
from leafcube.store.backend import Backend, Buffer, LocalFiles, Reply
from leafcube.store.tree import Store

SLOW_TO_SEEK = (gzip.GzipFile, bz2.BZ2File, lzma.LZMAFile, zipfile.ZipExtFile)
_STEP = 2**24


class OpenFile(Backend):
    """The bytes of ``file`` from ``origin`` on. One on disk has the files beside it too."""

    waits = writable = False

    def __init__(self, file: IO[bytes], origin: int, name: str) -> None:
        self._file, self._origin, self._name = file, origin, name

    def holder_of(self, path: str) -> Backend:
        if path == self._name:
            return self
        if not self.holds_files(path):
            raise OSError(f"{self._name} is in no folder, so {path} cannot be found beside it")
        return LocalFiles()

    def holds_files(self, path: str) -> bool:
        return Path(self._name).is_absolute()

    def _version(self) -> Hashable:
        if isinstance(self._file, io.BufferedReader | io.BufferedRandom | io.FileIO):
            with contextlib.suppress(OSError, AttributeError):
                return LocalFiles.version(os.fstat(self._file.fileno()))
        return None

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        file, parts = self._file, []
        with locks.among_threads(f"seeking {id(file)}"):
            position = file.tell()
            try:
                file.seek(0, os.SEEK_END)
                size = max(file.tell() - self._origin, 0)
                start, stop, _ = slice(start, stop).indices(size)
                file.seek(self._origin + start)
                while start < stop and (part := file.read(stop - start)):
                    parts.append(part)
                    start += len(part)
            finally:
                file.seek(position)
        return Reply(b"".join(parts), size, self._version())

    def size(self, path: str) -> int:
        return self.get(path, 0, 0).size or 0

    def list(self, path: str) -> dict[str, bool]:
        return {}

    def label(self, path: str) -> str:
        return path

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        raise OSError(f"{path} is only read")

    def delete(self, path: str) -> None:
        raise OSError(f"{path} is only read")


def store_of_file(file: IO[bytes], magic: bytes, most_bytes: int) -> Store:
    """Return ``file`` from where it stands if ``magic`` is there, and else from its start.

    A stream is read now, up to ``most_bytes``. The file is never closed.
    """
    if isinstance(file.read(0), str):
        raise TypeError("the file is open as text; open it with mode 'rb'")
    name = getattr(file, "name", None)
    if isinstance(name, str) and not isinstance(file, zipfile.ZipExtFile) and Path(name).is_file():
        name = Path(name).resolve().as_posix()
    else:
        name = f"<{type(file).__name__}>"
    if isinstance(file, SLOW_TO_SEEK) or not getattr(file, "seekable", bool)():
        stream, file = file, io.BytesIO()
        while part := stream.read(min(_STEP, most_bytes + 1 - file.tell())):
            if file.write(part) and file.tell() > most_bytes:
                raise FormatError(
                    f"{name} must be read whole, and is past the limit of {most_bytes:,} bytes "
                    "(max_decoded_bytes)"
                )
        file.seek(0)
    position = file.tell()
    origin = position if file.read(len(magic)) == magic else 0
    file.seek(position)
    return Store(OpenFile(file, origin, name), name)
