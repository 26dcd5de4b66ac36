"""What web servers and S3 share: ranges with retries, whose replies tell a size and a version."""

import contextlib
import random
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

from leafcube.errors import ObjectChangedError
from leafcube.store import answers
from leafcube.store.answers import Answer, Question, WrongRangeError
from leafcube.store.backend import (
    MAX_UNRANGED_BYTES,
    Reply,
)
from leafcube.store.faults import RefusedError, TransientError
from leafcube.store.filesystems import Fsspec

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

without_suffixes: set[str] = set()
"""The servers that were found to ignore or refuse ``Range: bytes=-N``."""


def with_retries(attempt: Callable[[], R]) -> R:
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


class Server(Fsspec):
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
        return with_retries(lambda: self._range(path, start, stop))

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
            reply := with_retries(lambda: self._try_suffix(path, nbytes))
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
        if size is None and (size := with_retries(lambda: self._size_by_head(path))) is None:
            size = len(self._get(path, 0, None).data)
        return size

    def size(self, path: str) -> int:
        first = self.get(path, 0, 1)
        with self._calling(path):
            return self._size_of(path, first)
