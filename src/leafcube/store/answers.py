"""What an HTTP answer to a request for a range means. Nothing here does I/O."""

import base64
import email.utils
import hashlib
import html
import re
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from leafcube.store.backend import Reply
from leafcube.store.faults import Refusal, RefusedError, TransientError

_CONTENT_RANGE = re.compile(r"(?:bytes[ =]*)?(\d+)-(\d+)(?:/(\d+|\*))?", re.IGNORECASE)
_S3_CODE = re.compile(rb"(?:<Code>|<li>Code: )(\w{1,80})</")  # the second from a bucket's website
_S3_MESSAGE = re.compile(rb"<Message>([^<]{1,500})</Message>")
_TRANSIENT = frozenset(
    {408, 425, 429, 500, 502, 503, 504, 509, *range(520, 526), 527, 529, 598, 599}
)
_CHECKSUMS: dict[str, Callable[[bytes], bytes]] = {
    "x-amz-checksum-crc32": lambda data: zlib.crc32(data).to_bytes(4),
    "x-amz-checksum-sha1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "x-amz-checksum-sha256": lambda data: hashlib.sha256(data).digest(),
}


class Question(NamedTuple):
    """One request, for ``object[start:stop]`` or for its headers alone."""

    start: int
    stop: int | None
    most: int | None = None
    """The body is left unread if the range is ignored and more than this would come."""
    method: str = "GET"

    @property
    def range(self) -> str | None:
        if self.start < 0:
            return f"bytes={self.start}"
        if self.stop is None:
            return f"bytes={self.start}-" if self.start else None
        return f"bytes={self.start}-{self.stop - 1}"

    def declines(self, status: int, headers: Mapping[str, str]) -> bool:
        """Whether the body that follows these headers should be left unread."""
        if self.most is None or status != 200 or "Content-Range" in headers:
            return False
        length = length_in(headers)
        return self.start < 0 if length is None else length > self.most


class Answer(NamedTuple):
    status: int
    reason: str
    headers: Mapping[str, str]
    data: bytes | None
    """None if it was left unread."""
    moved_to: Any = None
    """The URL that answered, if redirects led to another server."""

    @property
    def code(self) -> str | None:
        """S3's word for the cause of a refusal."""
        found = _S3_CODE.search(self.data or b"")
        return found[1].decode() if found else None

    @property
    def complaint(self) -> str:
        """The status of a refusal, and S3's own words for it."""
        found = _S3_MESSAGE.search(self.data or b"")
        words = found and " ".join(html.unescape(found[1].decode(errors="replace")).split())
        return ": ".join(
            filter(None, [f"HTTP {self.status} {self.reason}".strip(), self.code, words])
        )


class WrongRangeError(OSError):
    def __init__(self, message: str, first: int) -> None:
        super().__init__(message)
        self.first = first


def length_in(headers: Mapping[str, str]) -> int | None:
    length = headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def size_in_refusal(headers: Mapping[str, str]) -> int | None:
    """Return the object's length from the ``Content-Range: bytes */N`` of a 416."""
    size = headers.get("Content-Range", "").partition("*/")[2]
    return int(size) if size.isdecimal() else None


def seconds_of(date: str | None) -> float | None:
    """Return an HTTP date as seconds since 1970, or None if it is none."""
    parts = email.utils.parsedate_tz(date or "")
    try:
        return email.utils.mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None


def _wait_asked(headers: Mapping[str, str]) -> float:
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        return float(text)
    if (then := seconds_of(text)) is None:
        return 0
    return max(then - (seconds_of(headers.get("Date")) or time.time()), 0)  # by its own clock


def raise_if_transient(message: str, refusal: Refusal) -> None:
    if refusal.status in _TRANSIENT:
        wait = _wait_asked(refusal.headers)
        raise TransientError(message, throttled=refusal.status == 429, wait=wait)


def require_success(answer: Answer) -> None:
    if answer.status not in (200, 203, 206):
        refusal = Refusal(answer.status, answer.code, answer.headers)
        raise_if_transient(answer.complaint, refusal)
        raise RefusedError(answer.complaint, refusal)


def reply_to(question: Question, answer: Answer, data: bytes) -> Reply:
    """Hold a body against the range that was asked for and the range that it claims to be."""
    headers, (start, stop, *_) = answer.headers, question
    etag, dates = headers.get("ETag"), (headers.get("Last-Modified"), headers.get("Date"))
    content_range = headers.get("Content-Range")
    if content_range is None:
        if answer.status == 206 and (start, stop) != (0, None):
            return Reply(data, None, etag, False, dates)
        _check_checksums(headers, data)
        return Reply(data, len(data), etag, True, dates)
    match = _CONTENT_RANGE.fullmatch(content_range.strip())
    if match is None:
        raise OSError(f"unreadable Content-Range {content_range!r}")
    first, last = int(match[1]), int(match[2])
    size = None if match[3] in ("*", None) else int(match[3])
    if len(data) != last - first + 1:
        raise TransientError(f"{len(data)} bytes arrived of {content_range!r}")
    if len(data) == size and first == 0:
        return Reply(data, size, etag, True, dates)
    wanted = start if start >= 0 else max((last + 1 if size is None else size) + start, 0)
    if first != wanted or (stop is not None and last >= stop):
        raise WrongRangeError(
            f"asked for bytes from {wanted} but was sent {content_range!r}", first
        )
    return Reply(data, size, etag, False, dates)


def _check_checksums(headers: Mapping[str, str], data: bytes) -> None:
    for name, compute in _CHECKSUMS.items():
        told = headers.get(name)
        # One with a dash is of the parts of an upload.
        if told and "-" not in told and base64.b64encode(compute(data)).decode() != told:
            raise TransientError(f"the bytes do not match their {name}")
