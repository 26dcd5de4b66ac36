"""Opening a raster with GDAL, for one use. No handle is kept, so threads and forks share none."""

import io
import os
import re
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

from leafcube import _checks
from leafcube._cache import Cache
from leafcube._redaction import redacted
from leafcube.store import StoredObject, open_object, originals

T = TypeVar("T")

CACHE_BYTES = 64 * 2**20
_PAGE = 2**16
_OPTIONS = {
    "GTIFF_REPORT_COMPD_CS": "YES",  # else it hides the vertical CRS of a GeoTIFF 1.0
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # a folder may hold thousands of tiles
}
_NOT_SOUGHT = re.compile(r"[^.]*|.*\.(ovr|aux|AUX|MSK|(?<!aux\.)xml|XML|(?i:imd|rpb|rpc|txt|tab))")
"""GDAL looks for these beside a file. They say nothing of its values, and each costs a request."""

_cache: Cache[Any] = Cache(CACHE_BYTES)
_thread = threading.local()


def _after_fork() -> None:
    """GDAL's connections belong to a thread, and the forked one shares its own with the parent."""
    global _cache
    _cache, _thread.stand_in = Cache(CACHE_BYTES), ThreadPoolExecutor(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def cache() -> Cache[Any]:
    """Return this process's cache of all rasters' blocks and remote pages."""
    return _cache


class _Remote:
    """A URL and the files beside it, through the store: GDAL's own requests can hold the GIL."""

    def __init__(self, url: str, key: Hashable) -> None:
        self._url, self._key = url, key
        self.name = unquote(urlsplit(url).path.rpartition("/")[2]) or "raster"
        self.failure: Exception | None = None
        """GDAL drops what a callback raises, and may carry on without those bytes."""

    def _object(self, name: str) -> StoredObject | bool:
        url, options = self._url, None
        if url.startswith("s3://"):
            url = url if name == self.name else f"{url.rpartition('/')[0]}/{name}"
            if os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1"):
                options = {"anon": True}
        elif name != self.name:
            url = urlsplit(urljoin(url, quote(name)))._replace(query=urlsplit(url).query).geturl()
        try:
            self.page(stored := open_object(url, options), name, 0)
        except Exception as error:
            if name == self.name or not isinstance(error, FileNotFoundError | PermissionError):
                self.failure = error
                raise
            return False
        return stored

    def page(self, stored: StoredObject, name: str, number: int) -> bytes:
        if (page := _cache.get(key := (self._key, name, number))) is None:
            page = _cache.put(key, bytes(stored.read_upto(number * _PAGE, _PAGE)), _PAGE)
        return bytes(page)

    def __call__(self, name: str, mode: str = "rb") -> io.RawIOBase:
        if name != self.name and _NOT_SOUGHT.fullmatch(name):
            raise FileNotFoundError(name)
        if (stored := _cache.get(key := (self._key, name))) is None:
            stored = _cache.put(key, self._object(name), 1024)
        if stored is False:
            raise FileNotFoundError(name)
        return _File(self, stored, name)


class _File(io.RawIOBase):
    def __init__(self, remote: _Remote, stored: StoredObject, name: str) -> None:
        self._remote, self._stored, self._name, self._at = remote, stored, name, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (self._stored.size() if whence == 2 else self._at * whence)
        return self._at

    def read(self, size: int = -1) -> bytes:
        try:
            left = self._stored.size() - self._at
            size = left if size < 0 else min(size, left)
            if size > _PAGE:
                data = bytes(self._stored.read_range(self._at, size))
            else:
                first, skipped = divmod(self._at, _PAGE)
                numbers = range(first, (self._at + size - 1) // _PAGE + 1 if size > 0 else 0)
                data = b"".join(self._remote.page(self._stored, self._name, n) for n in numbers)
                data = data[skipped : skipped + size]
        except Exception as error:
            self._remote.failure, data = error, b""
        self._at += len(data)
        return data


def with_file(path: str, name: str, use: Callable[[Any], T], key: Hashable = None) -> T:
    """Return ``use`` of rasterio's dataset. Calls with the same ``key`` share a URL's headers."""
    rasterio = _checks.optional_module("rasterio", "geo", f"Reading {name} from a raster's file")
    if stand_in := getattr(_thread, "stand_in", None):
        result: T = stand_in.submit(with_file, path, name, use, key).result()
        return result
    originals.note_input(path)
    is_remote = path.startswith(("http://", "https://", "s3://"))
    remote = _Remote(path, key or object()) if is_remote else None
    own = remote.name if remote else path
    try:
        with (
            rasterio.Env(rasterio.session.Session.from_path(own), **_OPTIONS),
            rasterio.open(own, opener=remote) as file,
        ):
            return use(file)
    except rasterio.errors.RasterioError as error:
        cause = redacted(str(error.__cause__ or error))
        kind = FileNotFoundError if "No such file" in cause else OSError
        raise kind(f"{name}: {redacted(path)} cannot be read as a raster: {cause}") from None
    finally:
        if remote and remote.failure:
            raise remote.failure
