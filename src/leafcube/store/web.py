"""One HTTP request, made with aiohttp on fsspec's event loop for a thread that waits."""

import asyncio
import threading
import urllib.request
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp

from leafcube.store.answers import Answer, Question
from leafcube.store.faults import TransientError

R = TypeVar("R")

STALL_SECONDS = 60
PATIENCE = aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
_LONGEST_REFUSAL = 2**16
_PASSING = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)


def wait_for(work: Coroutine[Any, Any, R], loop: asyncio.AbstractEventLoop) -> R:
    """Run ``work`` on another thread's loop, with less ado than ``fsspec.asyn.sync``."""
    tasks: list[asyncio.Task[R]] = []
    unfinished = threading.Lock()
    unfinished.acquire()

    def begin() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(lambda _: unfinished.release())

    loop.call_soon_threadsafe(begin)
    try:
        while not unfinished.acquire(timeout=1):  # on Windows, Ctrl-C ends no wait
            pass
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        raise
    return tasks.pop().result()


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names. aiohttp would look for it at every request."""
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    hosts = parts.netloc.rpartition("@")[2], parts.hostname or ""
    if not proxy or any(map(urllib.request.proxy_bypass, hosts)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def ask(
    session: aiohttp.ClientSession,
    url: Any,
    question: Question,
    headers: Mapping[str, str],
    options: Mapping[str, Any],
) -> Answer:
    """Return any answer that arrives whole. A fault on the way is a ``TransientError``."""
    send = session.get if question.method == "GET" else session.head
    try:
        async with send(url, headers=headers, **options) as response:
            status, data = response.status, None
            if status >= 300:  # read too, or the connection could not be used again
                data = await response.content.read(_LONGEST_REFUSAL)
            elif not question.declines(status, response.headers):
                data = await response.read()
            moved = response.history and response.history[0].url.origin() != response.url.origin()
            moved_to = response.url if moved else None
            return Answer(status, response.reason or "", response.headers, data, moved_to)
    except aiohttp.ClientSSLError:
        raise
    except aiohttp.ClientResponseError as error:  # from a proxy, or a session that raises
        if error.status == 404 and isinstance(error, aiohttp.ClientHttpProxyError):
            raise OSError(f"the proxy answered 404 {error.message}") from None
        return Answer(error.status, error.message, error.headers or {}, b"")
    except _PASSING as error:
        raise TransientError(str(error) or type(error).__name__) from None
