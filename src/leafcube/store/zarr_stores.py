"""Storage that the caller hands over as one of zarr-python's ``Store`` objects."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Coroutine, Iterable, Iterator
from typing import Any, TypeVar

import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from leafcube.errors import NoListingError
from leafcube.store import faults
from leafcube.store.backend import Backend, Buffer, Exclusion, Reply

R = TypeVar("R")


class _LoopFinder(MemoryStore):
    loop: asyncio.AbstractEventLoop

    async def set(self, *args: Any, **kwargs: Any) -> None:
        self.loop = asyncio.get_running_loop()


@functools.cache
def _zarr_loop(process: int) -> asyncio.AbstractEventLoop:
    """Return the loop that zarr-python calls stores on, to which their connections are tied."""
    zarr.create_group(finder := _LoopFinder())
    return finder.loop


def sync(work: Coroutine[Any, Any, R]) -> R:
    return asyncio.run_coroutine_threadsafe(work, _zarr_loop(os.getpid())).result()


class AnyZarrStore(Backend):
    """Any zarr store, through its public interface, which tells neither size nor version."""

    def __init__(self, store: ZarrStore) -> None:
        self.store = store
        self.waits = type(store) is not MemoryStore
        self.writable = not store.read_only
        sync(StorePath.open(store, ""))

    @contextlib.contextmanager
    def _as_os_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise faults.translated(error, self.label(path), {}) from None

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        wanted: ByteRequest | None
        if start < 0:
            wanted = SuffixByteRequest(-start)
        elif stop is not None:
            wanted = RangeByteRequest(start, stop)
        else:
            wanted = OffsetByteRequest(start) if start else None
        with self._as_os_errors(path):
            try:
                value = sync(self.store.get(path, default_buffer_prototype(), wanted))
            except FileNotFoundError as error:  # a zarr store says "no such key" with None
                raise OSError(str(error)) from None
            if value is None:
                raise FileNotFoundError("no such key")
        if len(value) < -start:
            # Asked for a suffix longer than the object, zarr's MemoryStore may give part of it.
            return self.get(path, 0, None)
        return Reply(value.to_bytes())

    def size(self, path: str) -> int:
        with self._as_os_errors(path):
            return sync(self.store.getsize(path))

    def list(self, path: str) -> dict[str, bool]:
        if not self.store.supports_listing:
            raise NoListingError(f"{self.label(path)}: this store does not list its keys")

        async def entries() -> dict[str, bool]:
            prefix = f"{path}/" if path else ""
            names = [name async for name in self.store.list_dir(prefix)]
            return {name: not await self.store.exists(prefix + name) for name in names}

        with self._as_os_errors(path):
            return sync(entries())

    def label(self, path: str) -> str:
        return f"<{type(self.store).__name__}>/{path}".rstrip("/")

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        value = default_buffer_prototype().buffer.from_bytes(b"".join(parts))
        with self._as_os_errors(path):
            sync(self.store.set(path, value))

    def delete(self, path: str) -> None:
        with self._as_os_errors(path):
            sync(self.store.delete_dir(path))
            if path:
                sync(self.store.delete(path))

    def exclusion(self, path: str) -> Exclusion:
        return "lock" if type(self.store) is MemoryStore else "none"

    def as_zarr(self, path: str) -> Any:
        return StorePath(self.store, path)


class Obstore(AnyZarrStore):
    """zarr's wrapper of obstore, as moczarr opens. Asked directly, it tells size and version."""

    store: Any
    _knows_suffixes = True

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        with self._as_os_errors(path):
            if start >= 0 or self._knows_suffixes:
                try:
                    return self._get(path, start, stop)
                except (FileNotFoundError, PermissionError):
                    raise
                except Exception:
                    if (start, stop) == (0, None):
                        raise
            # obstore raises for a range that starts past the end, and for a suffix on Azure.
            size = self.store.store.head(path)["size"]
            first, last, _ = slice(start, stop).indices(size)
            reply = self._get(path, first, last) if first < last else Reply(b"", size)
            if start < 0 and size:
                self._knows_suffixes = False
            return reply

    def _get(self, path: str, start: int, stop: int | None) -> Reply:
        options: dict[str, Any] = {}
        if start < 0:
            options["range"] = {"suffix": -start}
        elif stop is not None:
            options["range"] = (start, stop)
        elif start:
            options["range"] = {"offset": start}
        result = self.store.store.get(path, options=options)
        meta = result.meta
        return Reply(memoryview(result.bytes()), meta["size"], meta["e_tag"])
