"""Changes to a zarr store that are taken back if any of them fails."""

import asyncio
import json
from collections.abc import Callable, Collection, Coroutine, Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer import default_buffer_prototype

from leafcube.encoding.storage.chunks import Objects, for_each
from leafcube.store import open_store
from leafcube.store.zarr_stores import sync

R = TypeVar("R")

UNFINISHED = "unfinished"
"""The encoding that an array claims while it is being replaced, so that none misreads it."""
PREVIOUS = ".previous"
"""The folder, inside an unfinished array, that holds a whole copy of what was there."""

# On a file system, chunk c/0 of a 1-D array is in the way of chunk c/0/0 of a 2-D one.
_IN_THE_WAY = (FileExistsError, IsADirectoryError, NotADirectoryError)
_NODES = ("zarr.json", ".zarray", ".zgroup")


def to_buffer(document: Any) -> Buffer:
    return default_buffer_prototype().buffer.from_bytes(json.dumps(document, indent=2).encode())


def _in_steps(keys: Iterable[str]) -> list[list[str]]:
    """Order keys so that no node exists without its contents; reversed, for deleting them."""
    steps: dict[tuple[bool, int], list[str]] = {}
    for key in keys:
        is_node = key.rpartition("/")[2] in _NODES
        steps.setdefault((is_node, -key.count("/") * is_node), []).append(key)
    return [steps[step] for step in sorted(steps)]


def _is_node(objects: Objects) -> bool:
    return any(key in objects for key in _NODES)


def _under_previous(key: str) -> bool:
    return key.startswith(f"{PREVIOUS}/")


class Transaction:
    """Replaces nodes below one group's store; leaving the block by an error restores them all.

    A store cannot rename, so objects are overwritten where they are. Before that, a node is
    copied to ``PREVIOUS`` and marked ``UNFINISHED``, which sends the decoder to the copy. Undoing
    takes the same steps. So wherever a writer is stopped, each array decodes as old or as new.
    """

    def __init__(self, group: zarr.Group) -> None:
        self.store = group.store
        if self.store.read_only:
            raise ValueError(f"{self.store} is read-only")
        folder = open_store(self.store)
        self._disk = folder if folder.is_local else None
        """zarr syncs nothing, so changes to local files go through leafcube's own store."""
        self.zarr_format = group.metadata.zarr_format
        self.attributes_key = "zarr.json" if self.zarr_format == 3 else ".zattrs"
        self._undo: list[tuple[str, Callable[[], Coroutine[Any, Any, None]]]] = []
        self._copied: list[str] = []
        self._running: set[asyncio.Future[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            sync(self._roll_back(error))
            return
        try:
            for path in self._copied:
                self._run(self._drop(f"{path}/{PREVIOUS}"))
        except BaseException as failure:
            sync(self._roll_back(failure))
            raise

    def keys(self, path: str) -> list[str]:
        """Return the keys below ``path``, relative to it."""
        return self._run(self._keys(path))

    def contents(self, path: str) -> Objects:
        """Return the objects of the node at ``path``; if it is unfinished, those it had before."""
        return self._run(self._contents(path))

    def get(self, keys: list[str]) -> list[Buffer | None]:
        return self._run(for_each(self._get, keys))

    def put(self, key: str, value: Buffer) -> None:
        """Write one metadata document."""
        (old,) = self.get([key])
        self._undo.append((key, partial(self._restore_object, key, old)))
        self._run(self._store_all({key: value}))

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
        self._undo.append((path, partial(self._restore_node, path, old, documents)))
        written = set(documents)

        def put(chunks: Objects) -> None:
            written.update(chunks)
            self._run(self._set(path, chunks))

        if _is_node(old):
            self._copied.append(path)
            self._run(self._set_aside(path, old, documents))
        try:
            result = write_chunks(put)
        except _IN_THE_WAY:
            self._run(self._clear(path))
            result = write_chunks(put)
        if old:
            self._run(self._prune(path, written))
        # The array becomes readable last: by losing its marker, or by coming to exist.
        for key in sorted(documents, key=lambda key: (key == self.attributes_key) == _is_node(old)):
            put({key: documents[key]})
        return result

    def is_unfinished(self, document: Buffer | None) -> bool:
        return self.attributes(document).get("encoding") == {"name": UNFINISHED}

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
        if any(map(_under_previous, keys)):
            marked = self.is_unfinished(await self._get(f"{path}/{self.attributes_key}"))
            if marked and _is_node(previous := await self._contents(f"{path}/{PREVIOUS}")):
                return previous
            keys = [key for key in keys if not _under_previous(key)]
        values = await for_each(lambda key: self._get(f"{path}/{key}"), keys)
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def _set(self, path: str, objects: Objects) -> None:
        await self._store_all({f"{path}/{key}": value for key, value in objects.items()})

    async def _store_all(self, objects: Objects) -> None:
        if self._disk is None:
            await for_each(lambda key: self.store.set(key, objects[key]), objects)
        else:
            files = {key: value.as_numpy_array().data for key, value in objects.items()}
            await asyncio.to_thread(self._disk.write_all, files)

    async def _remove(self, key: str) -> None:
        if self._disk is None:
            await self.store.delete(key)
        else:
            await asyncio.to_thread(self._disk.delete, key)

    async def _delete(self, path: str, keys: Iterable[str]) -> None:
        for step in reversed(_in_steps(keys)):
            await for_each(lambda key: self._remove(f"{path}/{key}"), step)

    async def _drop(self, path: str) -> None:
        """Remove a node, so that it stops being one before it loses a chunk."""
        keys = await self._keys(path)
        await self._delete(path, [key for key in keys if key.rpartition("/")[2] in _NODES])
        await self.store.delete_dir(path)

    async def _prune(self, path: str, kept: Collection[str]) -> None:
        """Remove all of a node but ``kept`` and its previous contents."""
        stale = [key for key in await self._keys(path) if key not in kept]
        stale = [key for key in stale if not _under_previous(key)]
        await self._delete(path, stale)
        # A file system keeps emptied folders, which zarr would take for broken members.
        folders = {key.split("/")[0] for key in stale if "/" in key}
        await for_each(
            lambda folder: self.store.delete_dir(f"{path}/{folder}"),
            folders - {key.split("/")[0] for key in kept},
        )

    async def _clear(self, path: str) -> None:
        """Remove all that a chunk could collide with, emptied folders too."""
        await self._prune(path, {self.attributes_key, ".zarray"})
        names = [name async for name in self.store.list_dir(path)]
        for name in set(names) - {self.attributes_key, ".zarray", PREVIOUS}:
            await self.store.delete_dir(f"{path}/{name}")

    async def _match(self, path: str, objects: Objects, keys: Iterable[str]) -> None:
        """Write those of ``keys`` that are not yet as in ``objects``."""
        for step in _in_steps(keys):
            await for_each(lambda key: self._restore_object(f"{path}/{key}", objects[key]), step)

    async def _set_aside(self, path: str, old: Objects, documents: Objects) -> None:
        """Have the decoder read a copy of ``old``, so that the node's own objects may change."""
        copy = f"{path}/{PREVIOUS}"
        marked = self.is_unfinished(await self._get(f"{path}/{self.attributes_key}"))
        if not marked or not {*_NODES} & {*await self._keys(copy)}:
            await self._drop(copy)
            for step in _in_steps(old):
                await self._set(copy, {key: old[key] for key in step})
        if not marked:
            marker = self.with_attributes(documents, {"encoding": {"name": UNFINISHED}})
            await self._set(path, {self.attributes_key: marker})

    async def _roll_back(self, error: BaseException) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)  # Ctrl-C leaves one running
        for name, restore in reversed(self._undo):
            try:
                await restore()
            except Exception as failure:
                # Earlier steps, such as giving a reference data of its own, prepared for this one.
                error.add_note(f"{name!r} could not be put back as it was: {failure}")
                return

    async def _restore_object(self, key: str, old: Buffer | None) -> None:
        now = await self._get(key)
        if old is not None and (now is None or now.to_bytes() != old.to_bytes()):
            await self._store_all({key: old})
        elif old is None:
            await self._remove(key)
            if not await self._keys(folder := key.rpartition("/")[0]):
                await self.store.delete_dir(folder)

    async def _is_untouched(self, path: str, old: Objects) -> bool:
        keys = [key for key in await self._keys(path) if not _under_previous(key)]
        if set(keys) != set(old):
            return False
        now = await for_each(lambda key: self._get(f"{path}/{key}"), keys)
        pairs = zip(now, map(old.__getitem__, keys), strict=True)
        return all(a is not None and a.to_bytes() == b.to_bytes() for a, b in pairs)

    async def _restore_node(self, path: str, old: Objects, documents: Objects) -> None:
        if not _is_node(old):
            await self._drop(path)
            await self._match(path, old, old)
            return
        if not await self._is_untouched(path, old):
            await self._set_aside(path, old, documents)
            name = self.attributes_key
            rest = [key for key in old if key != name]
            await self._prune(path, {*old, name})
            try:
                await self._match(path, old, rest)
            except _IN_THE_WAY:
                await self._clear(path)
                await self._match(path, old, rest)
            await self._restore_object(f"{path}/{name}", old.get(name))
        await self._drop(f"{path}/{PREVIOUS}")
