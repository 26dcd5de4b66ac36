"""Finding block number n: by hopping from header to header, or by an index that checks out."""

import functools
import re
import threading

from leafcube.errors import FormatError
from leafcube.formats.asdf import layout
from leafcube.formats.asdf.layout import BlockHeader
from leafcube.readers.asdf.source import ByteSource

_MAGIC = re.compile(layout.MAGIC)
_NOT_BLANK = re.compile(rb"[^\s\0]")
_INDEX_TEXT = re.compile(rb"[-0-9\s,.\]]+\0*")
_SOURCE = re.compile(rb"source: +([0-9]{1,18})")
_TAIL_SIZES = 2**14, 2**19, 2**24
_CHEAP_HOPS = 4
"""So few requests cost no more than fetching the index and checking it."""


class BlockTable:
    """The headers are the truth, so the index is consulted only where it saves requests."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._hopped: list[BlockHeader] = []
        self._ended = False
        self._lock = threading.Lock()

    def _read(self, position: int) -> BlockHeader:
        data = self._source.peek(position, layout.HEADER_BYTES)
        return layout.read_header(data, position, self._source.size)

    def _hop(self) -> None:
        source = self._source
        if self._hopped:
            position = source.find(_NOT_BLANK, layout.end_of(self._hopped[-1]))
        else:
            position = source.find(_MAGIC, source.front.end)
        if layout.INDEX_MARKER.startswith(source.peek(position, len(layout.INDEX_MARKER))):
            self._ended = True
        else:
            self._hopped.append(self._read(position))

    def _next_is_held(self) -> bool:
        position = layout.end_of(self._hopped[-1])
        nbytes = min(layout.HEADER_BYTES, self._source.size - position)
        return nbytes <= 0 or self._source.held(position, nbytes) is not None

    @functools.cached_property
    def _index(self) -> list[int] | None:
        """Every block's position and then the index's own, if the file and its tree agree."""
        source = self._source
        for nbytes in _TAIL_SIZES:
            start = max(source.size - nbytes, source.front.end)
            tail = bytes(source.read(start, source.size - start))
            if not _INDEX_TEXT.fullmatch(tail, len(layout.pack_index([]))):
                break
        offsets = layout.read_index(tail, start)
        known = [header.position for header in self._hopped]
        if offsets is None or offsets[:-1][: len(known)] != known:
            return None
        # An entry lost or gained in the middle would renumber the blocks after it, and both
        # ends would still agree. The last number that the tree uses shows it.
        last, used = len(offsets) - 2, set(map(int, _SOURCE.findall(source.front.tree)))
        return (
            offsets
            if last in used and last + 1 not in used and self._listed(offsets, last)
            else None
        )

    def _listed(self, offsets: list[int], number: int) -> BlockHeader | None:
        """Return the block that an index lists, if it is there and ends where the next starts."""
        try:
            header = self._read(offsets[number])
        except FormatError:
            return None
        return header if layout.end_of(header) == offsets[number + 1] else None

    def _from_index(self, number: int) -> BlockHeader | None:
        offsets = self._index
        if offsets is None or not 1 - len(offsets) <= number < len(offsets) - 1:
            return None
        header = self._listed(offsets, number % (len(offsets) - 1))
        if header is None:
            self._index = None
        return header

    def header(self, number: int) -> BlockHeader:
        """Return the header of block ``number``; a negative one counts from the end."""
        with self._lock:
            hopped = self._hopped
            while not self._ended and not 0 <= number < len(hopped):
                far = not 0 <= number < _CHEAP_HOPS
                costly = hopped and self._source.waits and not self._next_is_held()
                if far and costly and (header := self._from_index(number)):
                    return header
                self._hop()
            if not -len(hopped) <= number < len(hopped):
                raise FormatError(f"there is no block {number}: the file has {len(hopped)}")
            return hopped[number]

    def headers(self) -> list[BlockHeader]:
        """Return every block's header."""
        with self._lock:
            while not self._ended:
                self._hop()
            return list(self._hopped)
