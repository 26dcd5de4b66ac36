"""Changes to a zarr store that are taken back if any of them fails."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

import zarr
from zarr.core.buffer import Buffer, default_buffer_prototype
from zarr.core.sync import sync

from leafcube.encoding.storage.chunks import Objects, for_each

R = TypeVar("R")

UNFINISHED = "unfinished"
"""The encoding that an array claims while it is being replaced, so that none misreads it."""

# On a file system, chunk c/0 of a 1-D array is in the way of chunk c/0/0 of a 2-D one.
_IN_THE_WAY = (FileExistsError, IsADirectoryError, NotADirectoryError)
_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")


def to_buffer(document: Any) -> Buffer:
    return default_buffer_prototype().buffer.from_bytes(json.dumps(document, indent=2).encode())


class Transaction:
    """Replaces nodes below one group's store; leaving the block by an error restores them all.

    A store cannot rename, so objects are overwritten where they are, and their old bytes held in
    memory. Nothing is deleted until everything new is written: a store that refuses writes
    loses nothing.
    """

    def __init__(self, group: zarr.Group) -> None:
        self.store = group.store
        if self.store.read_only:
            raise ValueError(f"{self.store} is read-only")
        self.zarr_format = group.metadata.zarr_format
        self.attributes_key = "zarr.json" if self.zarr_format == 3 else ".zattrs"
        self._undo: list[tuple[str, Callable[[], Coroutine[Any, Any, None]]]] = []
        self._running: set[asyncio.Future[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            sync(self._roll_back(error))

    def keys(self, path: str) -> list[str]:
        """Return the keys below ``path``, relative to it."""
        return self._run(self._keys(path))

    def contents(self, path: str) -> Objects:
        """Return every object below ``path``."""
        return self._run(self._contents(path))

    def get(self, keys: list[str]) -> list[Buffer | None]:
        return self._run(for_each(self._get, keys))

    def put(self, key: str, value: Buffer) -> None:
        """Write one metadata document."""
        (old,) = self.get([key])
        self._undo.append((key, partial(self._restore_object, key, old)))
        self._run(self.store.set(key, value))

    def replace(
        self,
        path: str,
        old: Objects,
        documents: Objects,
        write_chunks: Callable[[Callable[[Objects], None]], R],
    ) -> R:
        """Replace the ``old`` contents of ``path``; return what ``write_chunks(put)`` returns."""
        if old and not self.store.supports_deletes:
            raise ValueError(f"{path!r} exists, and {self.store} cannot replace anything")
        self._undo.append((path, partial(self._restore_node, path, old)))
        written = set(documents)

        def put(chunks: Objects) -> None:
            written.update(chunks)
            self._run(self._set(path, chunks))

        def write() -> R:
            if old:
                marker = self.with_attributes(documents, {"encoding": {"name": UNFINISHED}})
                put({self.attributes_key: marker})
            return write_chunks(put)

        try:
            result = write()
        except _IN_THE_WAY:
            self._run(self.store.delete_dir(path))
            result = write()
        if old:
            self._run(self._prune(path, written))
        # The array becomes readable last: by losing its marker, or by coming to exist.
        for key in sorted(documents, key=lambda key: (key == self.attributes_key) == bool(old)):
            put({key: documents[key]})
        return result

    def attributes(self, document: Buffer | None) -> dict[str, Any]:
        """Return the attributes in a node's document, or none if it is missing or damaged."""
        try:
            found = json.loads(b"" if document is None else document.to_bytes())
            return dict(found["attributes"] if self.zarr_format == 3 else found)
        except (KeyError, TypeError, ValueError):
            return {}

    def with_attributes(self, node: Objects, attributes: dict[str, Any]) -> Buffer:
        """Return the node's ``attributes_key`` document with other attributes."""
        if self.zarr_format == 2:
            return to_buffer(attributes)
        return to_buffer({**json.loads(node["zarr.json"].to_bytes()), "attributes": attributes})

    def _run(self, step: Coroutine[Any, Any, R]) -> R:
        async def tracked() -> R:
            self._running.add(task := asyncio.ensure_future(step))
            task.add_done_callback(self._running.discard)
            return await task

        return sync(tracked())

    async def _get(self, key: str) -> Buffer | None:
        return await self.store.get(key, default_buffer_prototype())

    async def _keys(self, path: str) -> list[str]:
        prefix = f"{path}/" if path else ""
        return [key.removeprefix(prefix) async for key in self.store.list_prefix(prefix)]

    async def _contents(self, path: str) -> Objects:
        keys = await self._keys(path)
        values = await for_each(lambda key: self._get(f"{path}/{key}"), keys)
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def _set(self, path: str, objects: Objects) -> None:
        await for_each(lambda key: self.store.set(f"{path}/{key}", objects[key]), objects)

    async def _prune(self, path: str, kept: Iterable[str]) -> None:
        stale = set(await self._keys(path)).difference(kept)
        await for_each(lambda key: self.store.delete(f"{path}/{key}"), stale)
        # A file system keeps emptied folders, which zarr would take for broken members.
        folders = {key.split("/")[0] for key in stale if "/" in key}
        await for_each(
            lambda folder: self.store.delete_dir(f"{path}/{folder}"),
            folders - {key.split("/")[0] for key in kept},
        )

    async def _roll_back(self, error: BaseException) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)  # Ctrl-C leaves one running
        for name, restore in reversed(self._undo):
            try:
                await restore()
            except Exception as failure:
                error.add_note(f"{name!r} could not be put back as it was: {failure}")

    async def _restore_object(self, key: str, old: Buffer | None) -> None:
        now = await self._get(key)
        if old is not None and (now is None or now.to_bytes() != old.to_bytes()):
            await self.store.set(key, old)
        elif old is None:
            await self.store.delete(key)
            if not await self._keys(folder := key.rpartition("/")[0]):
                await self.store.delete_dir(folder)

    async def _restore_node(self, path: str, old: Objects) -> None:
        if not old:
            await self.store.delete_dir(path)
            return

        async def restore() -> None:
            chunks = [key for key in old if key not in _DOCUMENTS]
            for keys in (chunks, *([key] for key in _DOCUMENTS if key in old)):
                await for_each(lambda key: self._restore_object(f"{path}/{key}", old[key]), keys)

        await self._prune(path, {*old, self.attributes_key})
        try:
            await restore()
        except _IN_THE_WAY:
            await self.store.delete_dir(path)
            await restore()
        await self._prune(path, old)
