"""Web servers: their addresses, redirects and index pages."""

import contextlib
import functools
import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from leafcube.errors import NoListingError
from leafcube.store import web
from leafcube.store.answers import Answer, Question
from leafcube.store.backend import (
    Backend,
)
from leafcube.store.filesystems import kept_by_children
from leafcube.store.remote import Server

_KEPT_REDIRECTS = 1024
_CONNECTION_OPTIONS = ("timeout", "ssl", "proxy", "proxy_auth")


class Http(Server):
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
