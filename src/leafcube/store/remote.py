"""Storage reached through fsspec. HTTP and S3 replies also tell the object's size and version."""

import asyncio
import contextlib
import os
import random
import re
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import fsspec
import fsspec.asyn

from leafcube._warnings import warn
from leafcube.errors import NoListingError
from leafcube.store.backend import Backend, Buffer, Exclusion, Reply, content_version

TRIES = 5
"""Attempts at a request that keeps meeting transient faults."""
FIRST_PAUSE = 0.05
"""Seconds before the second attempt; each later pause is twice as long."""
STALL_SECONDS = 60
MAX_UNRANGED_BYTES = 2**30
"""The largest object taken whole from a server that ignores Range."""

_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_SECRET_OPTION = re.compile("key|secret|token|password|auth|credential|cookie", re.IGNORECASE)


class _TransientError(OSError):
    """A fault that another attempt may not meet."""


def without_credentials(text: str) -> str:
    """Drop the user, password and query of every URL in ``text``."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_OPTION.search(str(name)):
            yield value


def _range_header(start: int, stop: int | None) -> dict[str, str]:
    if start < 0:
        return {"Range": f"bytes={start}"}
    if stop is None:
        return {"Range": f"bytes={start}-"} if start else {}
    return {"Range": f"bytes={start}-{stop - 1}"}


def _checked_reply(
    data: bytes, start: int, stop: int | None, content_range: str | None, etag: str | None
) -> Reply:
    """Hold a body against the range that was asked for and the range that it claims to be."""
    if content_range is None:
        return Reply(data, len(data), etag, whole=True)
    match = _CONTENT_RANGE.fullmatch(content_range.strip())
    if match is None:
        raise OSError(f"unreadable Content-Range {content_range!r}")
    first, last = int(match[1]), int(match[2])
    size = None if match[3] == "*" else int(match[3])
    wanted = start if start >= 0 else max((last + 1 if size is None else size) + start, 0)
    if first != wanted or (stop is not None and last >= stop):
        raise OSError(f"asked for bytes from {wanted} but was sent {content_range!r}")
    if len(data) != last - first + 1:
        raise _TransientError(f"{len(data)} bytes arrived of {content_range!r}")
    return Reply(data, size, etag)


def _refuse_huge_unranged(ranged: bool, content_range: str | None, length: int | None) -> None:
    if ranged and content_range is None and (length or 0) > MAX_UNRANGED_BYTES:
        raise OSError(f"the server ignores Range requests, and the object is {length} bytes")


async def _with_retries(attempt: Callable[[], Awaitable[Reply]]) -> Reply:
    pause = FIRST_PAUSE
    for _ in range(TRIES - 1):
        with contextlib.suppress(_TransientError):
            return await attempt()
        await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        pause *= 2
    try:
        return await attempt()
    except _TransientError as error:
        raise OSError(f"{error} (tried {TRIES} times)") from None


class Fsspec(Backend):
    """Any fsspec file system. One that holds connections is reopened in a forked child."""

    def __init__(self, filesystem: Any) -> None:
        self._opened = filesystem
        self._kind = type(filesystem)
        self._arguments = filesystem.storage_args
        self._options = dict(filesystem.storage_options)
        self._process: int | None = os.getpid()
        if filesystem.async_impl:
            self._options.pop("loop", None)
            # A cached listing would report newer keys as missing.
            self._options |= {"asynchronous": False, "use_listings_cache": False}
            self._process = None

    def __getstate__(self) -> dict[str, Any]:
        reopened = {"_opened": None, "_process": None} if self._kind.async_impl else {}
        return self.__dict__ | reopened

    @property
    def filesystem(self) -> Any:
        if self._kind.async_impl and self._process != os.getpid():
            self._opened = self._kind(*self._arguments, **self._options)
            self._process = os.getpid()
        return self._opened

    @contextlib.contextmanager
    def _as_os_errors(self, path: str) -> Iterator[None]:
        """Turn whatever the libraries raise into an OSError with no credential in it."""
        try:
            yield
        except Exception as error:
            cause = without_credentials(str(error) or type(error).__name__)
            for secret in _secrets(self._options):
                cause = cause.replace(secret, "***")
            kinds = (FileNotFoundError, PermissionError, TimeoutError, OSError)
            kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
            raise kind(f"{self.label(path)}: {cause}") from None

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        with self._as_os_errors(path):
            return self._get(path, start, stop)

    def _get(self, path: str, start: int, stop: int | None) -> Reply:
        try:
            return Reply(self.filesystem.cat_file(path, start=start or None, end=stop))
        except KeyError:  # how archives say "no such key"
            if self.filesystem.exists(path):
                raise
            raise FileNotFoundError("no such key") from None

    def size(self, path: str) -> int:
        with self._as_os_errors(path):
            return int(self.filesystem.size(path))

    def list(self, path: str) -> dict[str, bool]:
        with self._as_os_errors(path), contextlib.suppress(FileNotFoundError):
            entries = self.filesystem.ls(path, detail=True)
            paths = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in entries}
            paths.pop(path.rstrip("/"), None)
            return {name.rpartition("/")[2]: is_folder for name, is_folder in paths.items()}
        return {}

    def label(self, path: str) -> str:
        protocol = self._kind.protocol
        return f"{protocol if isinstance(protocol, str) else protocol[0]}://{path}"

    def put(self, path: str, parts: Iterable[Buffer]) -> None:
        data = b"".join(parts)
        with self._as_os_errors(path):
            if not self._kind.async_impl:  # object stores have no folders to make
                self.filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            self.filesystem.pipe_file(path, data)

    def delete(self, path: str) -> None:
        with self._as_os_errors(path), contextlib.suppress(FileNotFoundError):
            # Unlike rm, these two take a path literally and not as a glob.
            for found in self.filesystem.find(path):
                self.filesystem.rm_file(found)

    def exclusion(self, path: str) -> Exclusion:
        return "lock" if self._kind.protocol == "memory" else "none"

    def as_zarr(self, path: str) -> Any:
        from zarr.storage import FsspecStore

        return FsspecStore.from_mapper(self.filesystem.get_mapper(path))


class S3(Fsspec):
    """Amazon S3 and its look-alikes. s3fs retries a request; a body cut short is retried here."""

    _conditional: bool | None = None

    def exclusion(self, path: str) -> Exclusion:
        with self.lock("", "trial"):
            if self._conditional is None:
                self._conditional = self._honours_conditions(path)
                if not self._conditional:
                    warn(
                        f"{self.label(path)}: the server does not honour conditional writes, "
                        "so writers that run at once may undo each other's work"
                    )
        return "conditional" if self._conditional else "none"

    def _honours_conditions(self, folder: str) -> bool:
        """Some servers take the headers and write regardless, which only a trial shows."""
        path = f"{folder}/.{uuid.uuid4().hex}.trial"
        self.put(path, [b"0"])
        try:
            version = self.get_versioned(path)[1]
            outcomes = [self._try_put(path, b"1", wanted) for wanted in (None, version, version)]
            return outcomes == [False, True, False]
        finally:
            with contextlib.suppress(PermissionError), self._as_os_errors(path):
                self.filesystem.rm_file(path)

    def _try_put(self, path: str, data: bytes, version: str | None) -> bool | None:
        """Return whether the server wrote, or None if it does not know the condition."""
        bucket, key, _ = self.filesystem.split_path(path)
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        with self._as_os_errors(path):
            try:
                self.filesystem.call_s3(
                    "put_object", Bucket=bucket, Key=key, Body=data, **condition
                )
            except OSError as error:
                details = getattr(error.__cause__, "response", None) or {}
                status = details.get("ResponseMetadata", {}).get("HTTPStatusCode")
                if status in (409, 412) or details.get("Error", {}).get("Code") == "NoSuchKey":
                    return False
                if status == 501:
                    return None
                raise
        return True

    def get_versioned(self, path: str) -> tuple[bytes, str]:
        reply = self.get(path, 0, None)
        data = bytes(reply.data)
        return data, str(reply.version or content_version(data)).removeprefix("W/")

    def put_if(self, path: str, parts: Iterable[Buffer], version: str | None) -> None:
        if self.exclusion(path.rpartition("/")[0]) == "none":
            return super().put_if(path, parts, version)
        if not self._try_put(path, b"".join(parts), version):
            raise self.conflict(path)
        return None

    def _get(self, path: str, start: int, stop: int | None) -> Reply:
        filesystem = self.filesystem
        bucket, key, version_id = filesystem.split_path(path)
        request = {"Bucket": bucket, "Key": key, **_range_header(start, stop), **filesystem.req_kw}
        if version_id:
            request["VersionId"] = version_id

        async def attempt() -> Reply:
            try:
                response = await filesystem._call_s3("get_object", **request)
            except OSError as error:
                details = getattr(error.__cause__, "response", None) or {}
                if details.get("ResponseMetadata", {}).get("HTTPStatusCode") == 416:
                    return Reply(b"")
                raise
            content_range = response.get("ContentRange")
            with contextlib.closing(response["Body"]) as body:
                length = response.get("ContentLength")
                _refuse_huge_unranged("Range" in request, content_range, length)
                try:
                    data = await body.read()
                except Exception as error:
                    raise _TransientError(f"the reply broke off: {error}") from None
            return _checked_reply(data, start, stop, content_range, response.get("ETag"))

        reply: Reply = fsspec.asyn.sync(filesystem.loop, _with_retries, attempt)
        return reply


class Http(Fsspec):
    """A web server. Paths are unescaped; the root URL's host and query go with every request."""

    writable = False

    def __init__(self, filesystem: Any, url: str) -> None:
        super().__init__(filesystem)
        self._url = urlsplit(url)
        self.root = unquote(self._url.path).rstrip("/")

    def _address(self, path: str) -> str:
        # The root keeps the caller's own escapes, which a signature may cover.
        if path == self.root or path.startswith(f"{self.root}/"):
            escaped = self._url.path.rstrip("/") + quote(path[len(self.root) :])
        else:
            escaped = quote(path)
        return self._url._replace(path=escaped, fragment="").geturl()

    def _get(self, path: str, start: int, stop: int | None) -> Reply:
        import aiohttp

        filesystem = self.filesystem
        wanted = _range_header(start, stop)
        patience = aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
        options = {"timeout": patience, **filesystem.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **wanted}
        url = filesystem.encode_url(self._address(path))

        async def attempt() -> Reply:
            session = await filesystem.set_session()
            try:
                async with session.get(url, **options) as response:
                    if response.status == 416:
                        return Reply(b"")
                    _raise_for_status(response.status, response.reason)
                    partial = response.status == 206
                    content_range = response.headers.get("Content-Range", "") if partial else None
                    _refuse_huge_unranged(bool(wanted), content_range, response.content_length)
                    data = await response.read()
            except aiohttp.ClientSSLError:
                raise
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError) as e:
                raise _TransientError(str(e) or type(e).__name__) from None
            return _checked_reply(data, start, stop, content_range, response.headers.get("ETag"))

        reply: Reply = fsspec.asyn.sync(filesystem.loop, _with_retries, attempt)
        return reply

    def size(self, path: str) -> int:
        reply = self.get(path, 0, 1)
        if reply.size is None and reply.data:
            raise OSError(f"{self.label(path)}: the server does not tell the object's size")
        return reply.size or 0

    def list(self, path: str) -> dict[str, bool]:
        """Read the links of a folder's index page. Without one, the contents are unknown."""
        try:
            page = bytes(self.get(f"{path}/", 0, None).data).decode(errors="replace")
        except (FileNotFoundError, PermissionError):
            raise NoListingError(f"{self.label(path)}: the server lists no folder here") from None
        links = (unquote(link) for link in re.findall(r"""href=["']([^"'?#]+)["']""", page))
        names = (link.removeprefix(f"{path}/").removeprefix("./") for link in links)
        return {
            name.rstrip("/"): name.endswith("/")
            for name in names
            if name.strip("./") and "/" not in name.rstrip("/")
        }

    def label(self, path: str) -> str:
        return f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}{path}"

    def as_zarr(self, path: str) -> Any:
        return Backend.as_zarr(self, path)


def _raise_for_status(status: int, reason: str | None) -> None:
    if status in (200, 206):
        return
    message = f"HTTP {status} {reason or ''}".strip()
    if status in (404, 410):
        raise FileNotFoundError(message)
    if status in (401, 403):
        raise PermissionError(message)
    raise (_TransientError if status in _TRANSIENT_STATUSES else OSError)(message)
