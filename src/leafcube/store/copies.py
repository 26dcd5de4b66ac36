"""``simplecache::URL``: each object is fetched once, and then read from a local folder."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from leafcube.store.backend import Backend, Buffer, Exclusion, LocalFiles, Reply
from leafcube.store.filesystems import Fsspec
from leafcube.store.objects import REQUEST_BYTES, StoredObject

_REQUESTS_AT_ONCE = 8


class LocalCopies(Fsspec):
    """The folder and the names are fsspec's, and the fetching is ``source``'s.

    fsspec itself would take a server's fault for an absent key, and show other readers a copy
    that is half written, or keep it for good.
    """

    def __init__(self, cache: object, source: Backend) -> None:
        super().__init__(cache)
        self._source = source
        self.writable = source.writable

    def _places(self, path: str) -> list[str]:
        """Return where a copy may be. New ones go to the last place."""

        name = self.filesystem.hash_name(self._source.address(path))
        return [os.fspath(Path(folder).expanduser() / name) for folder in self.filesystem.storage]

    def _parts(self, path: str) -> Iterator[Buffer]:
        stored = StoredObject(self._source, path)
        yield (first := stored.read_upto(0, REQUEST_BYTES))
        size = stored.size() if len(first) == REQUEST_BYTES else 0
        ranges = [(at, min(len(first), size - at)) for at in range(len(first), size, REQUEST_BYTES)]
        for at in range(0, len(ranges), _REQUESTS_AT_ONCE):
            yield from stored.read_ranges(ranges[at : at + _REQUESTS_AT_ONCE])

    def _copy_of(self, path: str) -> str:
        places = self._places(path)
        with Backend.lock(self, places[-1], "copying"):
            if (found := next(filter(os.path.isfile, places), None)) is None:
                LocalFiles().put(places[-1], self._parts(path))
        return found or places[-1]

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        # Two processes may each put the same bytes in place, so the file's version means nothing.
        return LocalFiles().get(self._copy_of(path), start, stop)._replace(version=True)

    def size(self, path: str) -> int:
        return LocalFiles().size(self._copy_of(path))

    def label(self, path: str) -> str:
        return self._source.label(path)

    @contextlib.contextmanager
    def _changing(self, *paths: str) -> Iterator[Backend]:
        try:
            yield self._source
        finally:
            for path in paths:
                Path(self._places(path)[-1]).unlink(missing_ok=True)

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        with self._changing(path) as source:
            source.put(path, parts)

    def put_if(self, path: str, parts: Iterable[Buffer], version: str | None) -> None:
        with self._changing(path) as source:
            source.put_if(path, parts, version)

    def delete(self, path: str) -> None:
        with self._changing(*self._under(path)) as source:
            source.delete(path)

    def _under(self, path: str) -> Iterator[str]:
        yield path
        for name, is_folder in self.list(path).items():
            yield from self._under(f"{path}/{name}") if is_folder else [f"{path}/{name}"]

    def get_versioned(self, path: str) -> tuple[bytes, str]:
        return self._source.get_versioned(path)

    def exclusion(self, path: str) -> Exclusion:
        return self._source.exclusion(path)

    def lock(self, path: str, purpose: str) -> contextlib.AbstractContextManager[None]:
        return self._source.lock(path, purpose)

    def list(self, path: str) -> dict[str, bool]:
        return self._source.list(path)
