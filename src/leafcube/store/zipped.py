"""A zip archive in any storage, read as the folder that it holds."""

import io
import lzma
import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from leafcube._cache import Cache
from leafcube.errors import FormatError
from leafcube.store.backend import MAX_UNRANGED_BYTES, Backend, Buffer, Exclusion, Reply
from leafcube.store.objects import StoredObject

_SMALL_BYTES = 2**16
"""A member up to this size is read whole, which takes one request and checks its CRC."""
_CACHE_BYTES = 2**28
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_HEADER_ROOM = 1024
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)

_Folder = dict[str, Any]
"""Each name leads to a folder or to a ``ZipInfo``."""


class _Cursor(threading.local):
    position = 0
    fetched = 0, memoryview(b"")


class _File(io.RawIOBase):
    """An object as a file. A thread fetches what it needs first, outside zipfile's lock."""

    def __init__(self, stored: StoredObject) -> None:
        self._stored = stored
        self._cursor = _Cursor()

    def hold(self, position: int, data: memoryview) -> None:
        self._cursor.fetched = position, data

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._cursor.position, self._stored.size())[whence] + offset
        self._cursor.position = max(position, 0)
        return self._cursor.position

    def read(self, size: int | None = -1) -> bytes:
        position, (start, held) = self._cursor.position, self._cursor.fetched
        left = max(self._stored.size() - position, 0)
        count = left if size is None or size < 0 else min(size, left)
        if start <= position <= start + len(held) - count:
            data = held[position - start : position - start + count]
        else:
            data = self._stored.read_upto(position, count)
        self._cursor.position += len(data)
        return bytes(data)


class _Archive:
    """One version of one archive, and its directory."""

    def __init__(self, stored: StoredObject, tail: memoryview) -> None:
        self._stored = stored
        self._file = _File(stored)
        self._file.hold(stored.size() - len(tail), tail)
        self._zip = zipfile.ZipFile(self._file)
        self._starts: dict[int, int] = {}
        self._unpacked: Cache[bytes] = Cache(_CACHE_BYTES)
        top: _Folder = {}
        for member in self._zip.infolist():  # of two with one name, the later counts
            *folders, name = member.filename.replace("\\", "/").split("/")
            if "__MACOSX" in folders or name == ".DS_Store":
                continue
            folder = top
            for part in folders:
                if part not in ("", ".", ".."):
                    if not isinstance(folder.get(part), dict):
                        folder[part] = {}
                    folder = folder[part]
            if name:
                folder[name] = member
        self._roots = [top]
        while len(top) == 1 and isinstance(top := next(iter(top.values())), dict):
            self._roots.insert(0, top)

    def find(self, key: str) -> _Folder | zipfile.ZipInfo | None:
        """Folders that only wrap the contents may be left out of ``key``, or named."""
        parts = [part for part in key.split("/") if part not in ("", ".")]
        found: Any = next((root for root in self._roots if not parts or parts[0] in root), None)
        for part in parts:
            found = found.get(part) if isinstance(found, dict) else None
        return found  # type: ignore[no-any-return]

    def get(self, member: zipfile.ZipInfo, start: int, stop: int | None) -> Reply:
        size, whole = member.file_size, (start, stop) == (0, None)
        version = self._stored.version, member.header_offset, member.CRC
        plain = member.compress_type == zipfile.ZIP_STORED and not member.flag_bits & 1
        start, stop, _ = slice(start, stop).indices(size)
        if plain and size > _SMALL_BYTES and not whole:
            data = self._stored.read_range(self._start_of(member) + start, max(stop - start, 0))
            return Reply(data, size, version)
        if not plain and size > MAX_UNRANGED_BYTES:
            raise ValueError(
                f"it unpacks to {size:,} bytes, past the limit of {MAX_UNRANGED_BYTES:,}; "
                "unzip the archive, or make it without compression"
            )
        if (unpacked := self._unpacked.get(member.header_offset)) is None:
            unpacked = self._unpack(member)
            if not whole:  # more ranges will follow
                self._unpacked.put(member.header_offset, unpacked, size)
        return Reply(memoryview(unpacked)[start:stop], size, version)

    def _unpack(self, member: zipfile.ZipInfo) -> bytes:
        position = max(member.header_offset, 0)
        self._file.hold(
            position, self._stored.read_upto(position, _HEADER_ROOM + member.compress_size)
        )
        try:
            with self._zip.open(member) as file:
                data = file.read(member.file_size + 1)
        finally:
            self._file.hold(0, memoryview(b""))
        if len(data) != member.file_size:
            raise ValueError(f"it holds {len(data)} of its {member.file_size} bytes")
        return data

    def _start_of(self, member: zipfile.ZipInfo) -> int:
        position = member.header_offset
        if position not in self._starts:
            header = self._stored.read_range(position, _LOCAL_HEADER.size)
            magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
            if magic != b"PK\3\4" or member.compress_size != member.file_size:
                raise ValueError("its header is damaged")
            self._starts[position] = position + len(header) + name_bytes + extra_bytes
        return self._starts[position]


class Zipped(Backend):
    """``outer``, except that paths under ``archive`` lead into it if it is a zip file."""

    def __init__(self, outer: Backend, archive: str) -> None:
        self._outer = outer
        self._path = archive
        self.waits, self.writable = outer.waits, outer.writable
        self._opened: tuple[int, _Archive | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Zipped, (self._outer, self._path)

    def _archive(self, path: str) -> _Archive | None:
        """Return the archive if ``path`` lies in it. A folder may bear such a name too."""
        if not path.startswith(f"{self._path}/"):
            return None
        if self._opened is None or self._opened[0] != os.getpid():
            with Backend.lock(self, self._path, "opening"):
                if self._opened is None or self._opened[0] != os.getpid():
                    self._opened = os.getpid(), self._open()
        return self._opened[1]

    def _open(self) -> _Archive | None:
        stored = StoredObject(self._outer, self._path)
        try:
            tail = stored.tail(2 * _SMALL_BYTES)
        except (FileNotFoundError, IsADirectoryError, PermissionError):
            if self.waits:
                return None
            raise
        try:
            return _Archive(stored, tail)
        except _DAMAGE as error:
            if self.waits and bytes(stored.read_upto(0, 2)) != b"PK":  # a folder's index page
                return None
            raise FormatError(f"{stored.name} is not a whole zip archive: {error}") from None

    def holder_of(self, path: str) -> Backend:
        return self if path.startswith(f"{self._path}/") else self._outer

    def holds_files(self, path: str) -> bool:
        return not f"{path}/".startswith(f"{self._path}/") and self._outer.holds_files(path)

    def _member(self, archive: _Archive, path: str) -> zipfile.ZipInfo:
        member = archive.find(path[len(self._path) + 1 :])
        if isinstance(member, dict):
            raise IsADirectoryError(f"{self.label(path)} is a folder")
        if member is None:
            raise FileNotFoundError(f"{self.label(path)}: no such key")
        return member

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        if (archive := self._archive(path)) is None:
            return self._outer.get(path, start, stop)
        try:
            return archive.get(self._member(archive, path), start, stop)
        except _DAMAGE as error:
            raise FormatError(f"{self.label(path)} cannot be unzipped: {error}") from None

    def size(self, path: str) -> int:
        archive = self._archive(path)
        return self._member(archive, path).file_size if archive else self._outer.size(path)

    def list(self, path: str) -> dict[str, bool]:
        if (archive := self._archive(f"{path}/")) is None:
            return self._outer.list(path)
        folder = archive.find(path[len(self._path) + 1 :])
        entries = folder.items() if isinstance(folder, dict) else ()
        return {name: isinstance(entry, dict) for name, entry in entries}

    def label(self, path: str) -> str:
        return self._outer.label(path)

    def _outside(self, path: str) -> Backend:
        if self._archive(path):
            raise OSError(f"{self.label(self._path)} is a zip archive, which is only read")
        return self._outer

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        self._outside(path).put(path, parts)

    def output(self, path: str) -> str:
        return self._outside(path).output(path)

    def delete(self, path: str) -> None:
        self._outside(f"{path}/").delete(path)

    def as_zarr(self, path: str) -> Any:
        return self._outside(f"{path}/").as_zarr(path)

    def exclusion(self, path: str) -> Exclusion:
        return self._outside(f"{path}/").exclusion(path)

    def lock(self, path: str, purpose: str) -> AbstractContextManager[None]:
        return self._outside(path).lock(path, purpose)

    def get_versioned(self, path: str) -> tuple[bytes, str]:
        if self._archive(path):
            return super().get_versioned(path)
        return self._outer.get_versioned(path)

    def put_if(self, path: str, parts: Iterable[Buffer], version: str | None) -> None:
        self._outside(path).put_if(path, parts, version)
