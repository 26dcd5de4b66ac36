"""Web servers and S3, whose replies also tell the object's size and version."""

import contextlib
import functools
import random
import re
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from leafcube import pool
from leafcube._warnings import warn
from leafcube.errors import NoListingError, ObjectChangedError
from leafcube.store import answers, faults, web
from leafcube.store.answers import Answer, Question, WrongRangeError
from leafcube.store.backend import (
    MAX_UNRANGED_BYTES,
    Backend,
    Buffer,
    Exclusion,
    Reply,
    content_version,
)
from leafcube.store.direct_s3 import DirectBucket
from leafcube.store.faults import RefusedError, TransientError
from leafcube.store.filesystems import Fsspec, kept_by_children

R = TypeVar("R")

TRIES = 5
"""Attempts at a request that keeps meeting transient faults."""
FIRST_PAUSE = 0.05
"""Seconds before the second attempt; each later pause is twice as long."""
THROTTLED_PAUSES = 10
"""How much longer the pauses are after a 429."""
MOST_WAIT = 60
"""Seconds that one request waits in all because ``Retry-After`` says so."""

_SMALL_OBJECT = 2**14
_SUFFIX_REFUSALS = frozenset({400, 405, 406, 416, 501})
_KEPT_REDIRECTS = 1024
_CONNECTION_OPTIONS = ("timeout", "ssl", "proxy", "proxy_auth")
_RETRIED_BY_S3FS = frozenset({500, 502, 503, 504})

without_suffixes: set[str] = set()
"""The servers that were found to ignore or refuse ``Range: bytes=-N``."""


def _with_retries(attempt: Callable[[], R]) -> R:
    tries, untold, waited = 0, 0, 0.0
    while True:
        try:
            return attempt()
        except TransientError as error:
            tries += 1
            pause = FIRST_PAUSE * 2**untold * random.uniform(0.5, 1.5)
            if error.wait > pause:  # a wait that was asked for uses up no attempt
                if (waited := waited + error.wait) > MOST_WAIT:
                    raise OSError(
                        f"{error}: the server asks for a wait of {waited:.0f} s in all, "
                        f"past the limit of {MOST_WAIT} s"
                    ) from None
                pause += error.wait
            elif (untold := untold + 1) == TRIES:
                raise OSError(f"{error} (tried {tries} times)") from None
            elif error.throttled:
                pause *= THROTTLED_PAUSES
        time.sleep(pause)


class _Server(Fsspec):
    """Ranges over HTTP, from servers that keep to its rules and from those that nearly do."""

    @abstractmethod
    def _ask(self, path: str, question: Question) -> Answer:
        """Make one request."""

    @abstractmethod
    def _origin(self, path: str) -> str:
        """Name the server."""

    def _translated(self, error: Exception, path: str) -> OSError:
        if isinstance(error, FileNotFoundError) and error.errno is not None:
            # Only this machine's own faults have a number.
            error = OSError(f"a file that the connection needs is missing: {error}")
        return super()._translated(error, path)

    def _get(self, path: str, start: int, stop: int | None) -> Reply:
        if start < 0:
            return self._suffix(path, -start)
        return _with_retries(lambda: self._range(path, start, stop))

    def _range(self, path: str, start: int, stop: int | None) -> Reply:
        question = Question(start, stop, None if (start, stop) == (0, None) else MAX_UNRANGED_BYTES)
        answer = self._ask(path, question)
        if answer.status == 416:
            size = answers.size_in_refusal(answer.headers)
            if size is None or start >= size:
                return Reply(b"")
            if stop is not None and stop > size:  # it should have cut the range short itself
                return self._range(path, start, size)
        answers.require_success(answer)
        if answer.data is None:
            size = answers.length_in(answer.headers)
            raise OSError(f"the server ignores Range requests, and the object is {size} bytes")
        reply = answers.reply_to(question, answer, answer.data)
        if reply.size is None and (stop is None or len(reply.data) != stop - start):
            # Only the size tells the object's end from a reply that holds too little.
            return reply._replace(size=self._size_by_head(path))
        return reply

    def _try_suffix(self, path: str, nbytes: int) -> Reply | None:
        question = Question(-nbytes, None, max(nbytes, _SMALL_OBJECT))
        answer = self._ask(path, question)
        if answer.status in _SUFFIX_REFUSALS:
            return None
        answers.require_success(answer)
        if answer.data is None:
            return None
        try:
            reply = answers.reply_to(question, answer, answer.data)
        except WrongRangeError as error:
            if error.first == 0:  # it took -N for 0-N
                return None
            raise
        if reply.size is None and len(reply.data) != nbytes:
            return None
        return reply

    def _suffix(self, path: str, nbytes: int) -> Reply:
        origin = self._origin(path)
        if origin not in without_suffixes and (
            reply := _with_retries(lambda: self._try_suffix(path, nbytes))
        ):
            return reply
        first = self._get(path, 0, 1)
        size = self._size_of(path, first)
        if size == 0:  # of which no server has a suffix
            return first
        without_suffixes.add(origin)
        if first.whole:
            return first
        reply = self._get(path, max(size - nbytes, 0), size)
        if reply.size not in (None, size):
            raise ObjectChangedError("it was replaced while it was being read")
        return reply._replace(size=size)

    def _size_by_head(self, path: str) -> int | None:
        answer = self._ask(path, Question(0, None, method="HEAD"))
        with contextlib.suppress(RefusedError):  # a signed URL is good for one method only
            answers.require_success(answer)
            return answers.length_in(answer.headers)
        return None

    def _size_of(self, path: str, first: Reply) -> int:
        """Return the length of the object whose first byte was asked for."""
        size = first.size if first.data else 0
        if size is None and (size := _with_retries(lambda: self._size_by_head(path))) is None:
            size = len(self._get(path, 0, None).data)
        return size

    def size(self, path: str) -> int:
        first = self.get(path, 0, 1)
        with self._calling(path):
            return self._size_of(path, first)


class S3(_Server):
    """Amazon S3 and its look-alikes."""

    _conditional: bool | None = None
    _direct: dict[str, DirectBucket | None]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_direct": {}}

    def _open(self) -> Any:
        self._direct = {}
        config = {"max_pool_connections": pool.WAITING_THREADS}
        config |= self._options.get("config_kwargs") or {}
        return self._kind(*self._arguments, **self._options | {"config_kwargs": config})

    def _origin(self, path: str) -> str:
        return f"{self.filesystem.s3.meta.endpoint_url}/{path.partition('/')[0]}"

    def _retried(self, call: Callable[..., R], *arguments: Any, **keywords: Any) -> R:
        def attempt() -> R:
            try:
                return call(*arguments, **keywords)
            except OSError as error:
                refusal = faults.refusal_behind(error)
                if refusal and refusal.code != "SlowDown":  # which s3fs has waited out at length
                    answers.raise_if_transient(f"HTTP {refusal.status}: {error.args[-1]}", refusal)
                raise

        return _with_retries(attempt)

    def _direct_to(self, bucket: str) -> DirectBucket | None:
        if bucket not in self._direct:
            with self.lock(bucket, "opening"):
                if bucket not in self._direct:
                    plain = not self._arguments
                    self._direct[bucket] = (
                        DirectBucket.open(self._opened, bucket) if plain else None
                    )
        return self._direct[bucket]

    def _ask(self, path: str, question: Question) -> Answer:
        bucket, key, version_id = self.filesystem.split_path(path)
        if not key:
            raise FileNotFoundError("a bucket is no object")
        direct = None if version_id else self._direct_to(bucket)
        if direct is None:
            return self._ask_s3fs(path, question)
        try:
            answer = direct.ask(key, question)
        except TransientError:
            return self._ask_s3fs(path, question)  # which waits out a longer break
        if answer is None or 300 <= answer.status <= 401 or _blames_the_signature(answer):
            answer = self._ask_s3fs(path, question)
            if answer.status < 300:  # so botocore knows something about this bucket
                self._direct[bucket] = None
        elif answer.status in _RETRIED_BY_S3FS and "Retry-After" not in answer.headers:
            answer = self._ask_s3fs(path, question)  # which has the patience that SlowDown needs
        return answer

    def _ask_s3fs(self, path: str, question: Question) -> Answer:
        filesystem = self.filesystem
        bucket, key, version_id = filesystem.split_path(path)
        request = {"Bucket": bucket, "Key": key, "Range": question.range, "VersionId": version_id}
        request = {name: value for name, value in request.items() if value} | filesystem.req_kw
        try:
            response = filesystem.call_s3(f"{question.method.lower()}_object", **request)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            refusal = faults.refusal_behind(error)
            if refusal is None or refusal.status in _RETRIED_BY_S3FS:
                raise
            return Answer(refusal.status, str(error), refusal.headers, b"")
        details = response["ResponseMetadata"]
        status = details["HTTPStatusCode"]
        headers = {name.title(): text for name, text in details["HTTPHeaders"].items()}
        if "ETag" in response:
            headers["ETag"] = response["ETag"]

        async def body() -> bytes | None:
            with contextlib.closing(response["Body"]) as stream:
                try:
                    return None if question.declines(status, headers) else await stream.read()
                except Exception as error:
                    raise TransientError(f"the reply broke off: {error}") from None

        data = web.wait_for(body(), filesystem.loop) if "Body" in response else b""
        return Answer(status, "", headers, data)

    def exclusion(self, path: str) -> Exclusion:
        with self.lock("", "trial"):
            if self._conditional is None:
                # Twice, lest a request that arrived late and again cost the writer its safety.
                self._conditional = any(self._honours_conditions(path) for _ in range(2))
                if not self._conditional:
                    warn(
                        f"{self.label(path)}: the server does not honour conditional writes, "
                        "so writers take turns by marker objects, which is slower"
                    )
        return "conditional" if self._conditional else "none"

    def _honours_conditions(self, folder: str) -> bool:
        """Some servers take the headers and write regardless, which only a trial shows."""
        path = f"{folder}/.{uuid.uuid4().hex}.trial"
        self.put(path, [b"0"])
        try:
            version = self.get_versioned(path)[1]
            puts = (b"1", None), (b"2", version), (b"3", version)
            first, _, last = (self._try_put(path, data, wanted) for data, wanted in puts)
            # Only the content tells of the second: if its reply is lost, the retry is refused.
            return first is False and last is False and self.get_versioned(path)[0] == b"2"
        finally:
            with contextlib.suppress(PermissionError), self._calling(path) as filesystem:
                filesystem.rm_file(path)

    def _try_put(self, path: str, data: bytes, version: str | None) -> bool | None:
        """Return whether the server wrote, or None if it does not know the condition."""
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        with self._calling(path) as filesystem:
            bucket, key, _ = filesystem.split_path(path)
            request = {"Bucket": bucket, "Key": key, "Body": data, **condition}
            try:
                self._retried(filesystem.call_s3, "put_object", **request)
            except OSError as error:
                refusal = faults.refusal_behind(error)
                if refusal and (refusal.status in (409, 412) or refusal.code == "NoSuchKey"):
                    return False
                if refusal and refusal.status == 501:
                    return None
                raise
        return True

    def get_versioned(self, path: str) -> tuple[bytes, str]:
        reply = self.get(path, 0, None)
        data = bytes(reply.data)
        return data, str(reply.version or content_version(data)).removeprefix("W/")

    def put_if(self, path: str, parts: Iterable[Buffer], version: str | None) -> None:
        if self.exclusion(path.rpartition("/")[0]) == "none":
            super().put_if(path, parts, version)
        elif not self._try_put(path, b"".join(parts), version):
            raise self.conflict(path)


def _blames_the_signature(answer: Answer) -> bool:
    return answer.status == 403 and answer.code not in (None, "AccessDenied")


class Http(_Server):
    """A web server. Paths are unescaped; the root URL's host and query go with every request."""

    writable = False

    def __init__(self, filesystem: Any, url: str) -> None:
        super().__init__(filesystem)
        self._url = urlsplit(url)
        self.root = unquote(self._url.path).rstrip("/")
        self._redirects: dict[str, Any] = {}
        """Where ranges of each path were last sent on to. Such URLs are often signed."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_request", None)  # another machine has its own proxy
        return state | {"_redirects": {}}

    @functools.cached_property
    def _request(self) -> tuple[dict[str, str], dict[str, Any]]:
        """The headers and aiohttp's other options that every request has."""
        filesystem = self.filesystem
        options = {"timeout": web.PATIENCE, "allow_redirects": True, **filesystem.kwargs}
        if not {"proxy", "trust_env"} & {*options, *filesystem.client_kwargs}:
            options["proxy"] = web.proxy_for(self._url.geturl())
        return {**options.pop("headers", {}), "Accept-Encoding": "identity"}, options

    def _origin(self, path: str) -> str:
        return self.label("")

    def address(self, path: str) -> str:
        # The root keeps the caller's own escapes, which a signature may cover.
        url = self._url
        if path == self.root or path.startswith(f"{self.root}/"):
            escaped = url.path.rstrip("/") + quote(path[len(self.root) :])
        else:
            escaped = quote(path)
        return urlunsplit((url.scheme, url.netloc, escaped, url.query, ""))

    def _ask(self, path: str, question: Question) -> Answer:
        """Send further ranges straight to where the first was redirected, while that works.

        A login server, such as Earthdata's, takes longer over a redirect than S3 over the range.
        """
        if not question.range:  # a whole object is often a pointer, which must be the latest
            return self._ask_first_server(path, question)
        if (url := self._redirects.get(path)) is not None:
            with contextlib.suppress(OSError):
                answer = self._ask_without_login(url, question)
                if answer.status < 300 or answer.status == 416:
                    return answer
            self._redirects.pop(path, None)  # such as when its signature has expired
        answer = self._ask_first_server(path, question)
        if answer.moved_to is not None and answer.status < 300:
            if len(self._redirects) >= _KEPT_REDIRECTS:
                self._redirects.clear()
            self._redirects[path] = answer.moved_to
        return answer

    def _ask_without_login(self, url: Any, question: Question) -> Answer:
        """Ask another server, through a session that has none of the caller's credentials."""
        given, options = self.filesystem.client_kwargs, self._request[1]
        session = {name: given[name] for name in ("trust_env", "timeout") if name in given}
        filesystem = kept_by_children(self._kind(client_kwargs=session))
        options = {name: options[name] for name in _CONNECTION_OPTIONS if name in options}
        headers = {"Range": question.range or "", "Accept-Encoding": "identity"}

        async def ask() -> Answer:
            return await web.ask(await filesystem.set_session(), url, question, headers, options)

        return web.wait_for(ask(), filesystem.loop)

    def _ask_first_server(self, path: str, question: Question) -> Answer:
        filesystem, (headers, options) = self.filesystem, self._request
        if wanted := question.range:
            headers = {**headers, "Range": wanted}
        url = filesystem.encode_url(self.address(path))

        async def ask() -> Answer:
            return await web.ask(await filesystem.set_session(), url, question, headers, options)

        return web.wait_for(ask(), filesystem.loop)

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
