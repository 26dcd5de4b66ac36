"""The bytes of one ASDF file: mapped if it is local, and otherwise fetched in ranges."""

import mmap
import re

from leafcube.errors import ObjectChangedError
from leafcube.formats.asdf import layout, limits
from leafcube.store import StoredObject
from leafcube.store.objects import REQUEST_BYTES

_FIRST_READ = 64 * 1024
_LEAST_AHEAD, _MOST_AHEAD = 4096, 2**20


class ByteSource:
    """Reads the front of the file when made, and keeps those bytes for the blocks among them."""

    def __init__(self, stored: StoredObject) -> None:
        self.stored = stored
        self.mapped = stored.map()
        head, front = b"", None
        while front is None:
            count = min(max(3 * len(head), _FIRST_READ), limits.TREE_BYTES + 2**10 - len(head))
            if self.mapped is None:
                more = stored.read_upto(len(head), count)
            else:
                more = self.mapped[len(head) : len(head) + count]
            head += more
            front = layout.read_front(head, whole=len(more) < count)
        self.front = front
        self.size = stored.size()
        self._head = memoryview(head) if self.mapped is None else self.mapped
        self._ahead = 0, memoryview(b"")

    def held(self, position: int, nbytes: int) -> memoryview | None:
        """Return these bytes if they need no request."""
        # Touching a mapped page that was cut off the file would kill the process.
        if isinstance(file := self._head.obj, mmap.mmap) and file.size() != self.size:
            raise ObjectChangedError(f"{self.stored.name} was rewritten while it was open")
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
        return bytes(data[:nbytes])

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
