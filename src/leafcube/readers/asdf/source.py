"""The bytes of one ASDF file: mapped, fetched in ranges, or unpacked into memory."""

import os
import re
import time

from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats import compression
from leafcube.formats.asdf import layout, limits
from leafcube.store import StoredObject
from leafcube.store.objects import REQUEST_BYTES

_FIRST_READ = 64 * 1024
_LEAST_AHEAD, _MOST_AHEAD = 4096, 2**20
_CLOCK_TICK = 0.01
"""Seconds within which two writes may leave a file the same times."""


class ByteSource:
    """Reads the front of the file when made, and keeps those bytes for the blocks among them.

    A file that is compressed as a whole is unpacked into memory, up to ``most_bytes``.
    """

    def __init__(self, stored: StoredObject, memmap: bool, most_bytes: int) -> None:
        self.stored = stored
        self._mapped = stored.map() if memmap else None
        self._watched = self._mapped.descriptor if self._mapped else stored.name
        self._status = self._settled_status() if stored.is_local else None
        self._peeked: dict[int, bytes] = {}
        self._ahead = 0, memoryview(b"")
        whole = self._mapped.data if self._mapped else None
        head = bytes(stored.read_upto(0, _FIRST_READ) if whole is None else whole[:_FIRST_READ])
        self.size = stored.size()
        self.packing = layout.packing_of(head)
        """The codec of a file that is compressed as a whole."""
        if self.packing:
            whole = self._unpacked(self.packing, most_bytes)
            head, self.size = bytes(whole[:_FIRST_READ]), len(whole)
            self._mapped = self._status = None
        while (front := layout.read_front(head, whole=len(head) >= self.size)) is None:
            start = len(head)
            count = min(3 * start, limits.TREE_BYTES + 2**10 - start, self.size - start)
            head += stored.read_range(start, count) if whole is None else whole[start:][:count]
        self.front = front
        self._head = memoryview(head) if whole is None else whole
        self.waits = stored.waits and whole is None
        """Whether reads have latency."""

    def _settled_status(self) -> os.stat_result:
        status = os.stat(self._watched)  # noqa: PTH116
        if 0 <= (age := time.time() - status.st_ctime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)
        return status

    def _unpacked(self, codec: str, most_bytes: int) -> memoryview:
        try:
            if self.size > most_bytes:
                raise FormatError(f"it has {self.size:,} bytes, past the limit of {most_bytes:,}")
            packed = b"".join(self.stored.read_ranges(pieces(0, self.size)))
            return memoryview(compression.decompress(codec, packed, most_bytes))
        except FormatError as error:
            hint = " (max_decoded_bytes)" if f"{most_bytes}" in str(error).replace(",", "") else ""
            raise FormatError(f"it cannot be unpacked: {error}{hint}") from None

    def check(self) -> None:
        """Raise ``ObjectChangedError`` if a local file was written to since it was opened."""
        if (before := self._status) is None:
            return
        try:
            now = os.stat(self._watched)  # noqa: PTH116
        except FileNotFoundError:
            raise ObjectChangedError(f"{self.stored.name} was removed while it was open") from None
        if now.st_mtime_ns == before.st_mtime_ns and now.st_size == before.st_size:
            if now.st_ctime_ns == before.st_ctime_ns:
                return
            # A rename or a chmod, or a copy that kept the time. Headers hold the blocks' MD5s.
            front = self.front
            seen = [(front.end - len(front.tree), front.tree), *tuple(self._peeked.items())]
            if all(self._afresh(position, len(data)) == data for position, data in seen):
                self._status = now
                return
        raise ObjectChangedError(f"{self.stored.name} was rewritten while it was open")

    def check_length(self) -> None:
        """Make sure, more quickly, that no mapped page was cut off the file."""
        if self._mapped and self._mapped.length_now() != self.size:
            self.check()

    def _afresh(self, position: int, nbytes: int) -> memoryview:
        if self._mapped:
            return self._mapped.data[position : position + nbytes]
        return self.stored.read_upto(position, nbytes)

    def held(self, position: int, nbytes: int) -> memoryview | None:
        """Return these bytes if they need no request."""
        self.check()  # touching a mapped page that was cut off the file would kill the process
        if position + nbytes <= len(self._head):
            return self._head[position : position + nbytes]
        start, data = self._ahead
        if start <= position and position + nbytes <= start + len(data):
            return data[position - start : position - start + nbytes]
        return None

    def read(self, position: int, nbytes: int) -> memoryview:
        """Return exactly these bytes, over several connections if they are many."""
        if (data := self.held(position, nbytes)) is not None:
            return data
        if nbytes < 2 * REQUEST_BYTES:
            return self.stored.read_range(position, nbytes)
        return memoryview(b"".join(self.stored.read_ranges(pieces(position, nbytes))))

    def peek(self, position: int, nbytes: int) -> bytes:
        """Return a few bytes, or fewer at the end. Reads further ahead while peeks stay close."""
        nbytes = min(nbytes, self.size - position)
        if nbytes <= 0:
            return b""
        if (data := self.held(position, nbytes)) is None:
            start, last = self._ahead
            close = start <= position < start + 2 * len(last)
            ahead = min(4 * len(last), _MOST_AHEAD) if close else 0
            count = min(max(nbytes, ahead, _LEAST_AHEAD), self.size - position)
            data = self.stored.read_range(position, count)
            self._ahead = position, data
        peeked = bytes(data[:nbytes])
        if self._status and nbytes == layout.HEADER_BYTES:
            self._peeked[position] = peeked
        return peeked

    def find(self, pattern: re.Pattern[bytes], position: int) -> int:
        """Return where a pattern of at most four bytes next matches, or the file's size."""
        count = layout.HEADER_BYTES
        while position < self.size:
            if found := pattern.search(self.peek(position, count)):
                return position + found.start()
            position, count = position + count - 3, min(8 * count, _MOST_AHEAD)
        return self.size


def pieces(position: int, nbytes: int) -> list[tuple[int, int]]:
    """Cut a long range into ``(position, nbytes)`` of one request each."""
    end = position + nbytes
    return [(at, min(REQUEST_BYTES, end - at)) for at in range(position, end, REQUEST_BYTES)]
