"""One stored object, read in checked ranges that all come from one version of it."""

import mmap
import os
import stat
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from leafcube import pool
from leafcube.errors import FormatError, ObjectChangedError
from leafcube.store.backend import Backend, LocalFiles, Reply, read_spans
from leafcube.store.pinning import Tags

R = TypeVar("R")

REMOTE_GAP = 256 * 1024
"""Unwanted bytes worth fetching to save a request over a network."""
LOCAL_GAP = 32 * 1024
"""Copying this much of a file is quicker than another read, which has to win the GIL back."""
REQUEST_BYTES = 8 * 2**20
"""Ranges are not merged past this size, so that a large read uses several connections."""


class MappedFile:
    """A file's bytes as read-only memory. They stay as they were if a rename replaces it."""

    def __init__(self, descriptor: int) -> None:
        mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        self.data, self.length_now = memoryview(mapping), mapping.size
        self.descriptor = os.dup(descriptor)
        """Open for as long as this object lives."""
        weakref.finalize(self, os.close, self.descriptor)


class StoredObject:
    """A handle that costs no I/O to make and pins the version that its first read sees.

    A first read of an absent object raises ``FileNotFoundError``. If a later read finds another
    version, or none, it raises ``ObjectChangedError``.
    """

    __slots__ = ("_backend", "_path", "_seen", "_tags", "_whole", "known_size", "version")

    def __init__(self, backend: Backend, path: str) -> None:
        self._backend = backend
        self._path = path
        self._seen = False
        self._tags: Tags | None = None
        self._whole: memoryview | None = None
        self.known_size: int | None = None
        """The object's length, once a reply has told it."""
        self.version: Hashable = None
        """None until a reply has told it; some stores never do."""

    def __repr__(self) -> str:
        return f"StoredObject({self.name!r})"

    @property
    def name(self) -> str:
        """The path or URL for messages, without credentials."""
        return self._backend.label(self._path)

    @property
    def waits(self) -> bool:
        """Whether requests have latency."""
        return self._backend.waits

    def size(self) -> int:
        """Return the length in bytes, with a request if no reply has told it yet."""
        if self.known_size is None:
            self.known_size = self._backend.size(self._path)
        return self.known_size

    def _replaced(self) -> ObjectChangedError:
        return ObjectChangedError(f"{self.name} was replaced while it was being read")

    def _pin(self, size: int | None, version: Hashable) -> None:
        resized = None not in (size, self.known_size) and size != self.known_size
        if resized or (None not in (version, self.version) and version != self.version):
            raise self._replaced()
        self._seen = True
        if size is not None:
            self.known_size = size
        if version is not None:
            self.version = version

    def _fetch(self, start: int, stop: int | None) -> Reply:
        try:
            return self._backend.get(self._path, start, stop)
        except FileNotFoundError:
            if self._seen:
                message = f"{self.name} was removed while it was being read"
                raise ObjectChangedError(message) from None
            raise

    def _version_of(self, reply: Reply, start: int, stop: int | None) -> Hashable:
        """Return the pinned version for any ETag that stands for it."""
        if not isinstance(reply.version, str):
            return reply.version
        if self._tags is None:
            if self.version is not None:
                return reply.version
            self._tags = Tags(reply)
        same_size = reply.size is None or self.known_size in (None, reply.size)
        if same_size and self._tags.admit(reply, start, stop, self._fetch):
            return self.version or reply.version
        raise self._replaced()

    def _get(self, start: int, stop: int | None) -> memoryview:
        if self._whole is not None:
            return self._whole[start:stop]
        reply = self._fetch(start, stop)
        version = self._version_of(reply, start, stop)
        if not self._seen or reply.size != self.known_size or version != self.version:
            self._pin(reply.size, version)
        data = memoryview(reply.data)
        if reply.whole:
            if (start, stop) != (0, None):
                self._whole = data  # the server would send it all again for the next range
            return data[start:stop]
        if self.known_size is not None:
            expected = len(range(self.known_size)[start:stop])
            wrong = len(data) != expected
        else:
            expected = -start if start < 0 else len(data) if stop is None else stop - start
            wrong = len(data) > expected
        if wrong:
            raise OSError(f"{self.name}: asked for {expected} bytes and was sent {len(data)}")
        return data

    def with_descriptor(self, read: Callable[..., R], end: int, *more: Any) -> R | None:
        """Return ``read(descriptor, *more)`` of a local file that is known to reach ``end``.

        None means that it is no such file, and leaves any fault for :meth:`read_range` to name.
        """
        if not isinstance(self._backend, LocalFiles) or not 0 < end <= (self.known_size or 0):
            return None
        try:
            result, status = self._backend.with_file(self._path, read, *more)
        except FileNotFoundError:
            return None
        self._pin(status.st_size, LocalFiles.version(status))
        return result

    def read(self) -> memoryview:
        """Return the whole object."""
        return self._get(0, None)

    def read_upto(self, offset: int, nbytes: int) -> memoryview:
        """Return ``nbytes`` from ``offset``, or fewer if the object ends first."""
        if nbytes <= 0 or (self.known_size is not None and offset >= self.known_size):
            return memoryview(b"")
        return self._get(offset, offset + nbytes)

    def tail(self, nbytes: int) -> memoryview:
        """Return the last ``nbytes``, or the whole object if it is shorter."""
        return self._get(-nbytes, None) if nbytes > 0 else memoryview(b"")

    def read_range(self, offset: int, nbytes: int, *, margin: int = 0) -> memoryview:
        """Return exactly ``nbytes`` from ``offset``, or raise ``FormatError``.

        The range must also end ``margin`` bytes or more before the object does, which keeps a
        shard's chunks clear of its trailing index.
        """
        end = offset + nbytes + margin
        size = self.known_size
        if offset >= 0 and nbytes >= 0 and end <= (2**63 - 1 if size is None else size):
            # Where the size is unknown, fetching the margin too proves that it is there.
            wanted = nbytes + margin if size is None else nbytes
            data = self.read_upto(offset, wanted)
            if len(data) == wanted:
                return data[:nbytes]
        where = f"into the last {margin} bytes of" if margin else "past the end of"
        extent = "the object" if self.known_size is None else f"its {self.known_size} bytes"
        raise FormatError(
            f"{self.name}: bytes {offset}..{offset + nbytes} reach {where} {extent}; "
            "it is truncated or damaged"
        )

    def read_ranges(
        self, ranges: Sequence[tuple[int, int]], *, margin: int = 0, gap: int | None = None
    ) -> list[memoryview]:
        """Return :meth:`read_range` of each ``(offset, nbytes)``, in the order given.

        Ranges at most ``gap`` bytes apart share a request, and requests run concurrently.
        """
        if gap is None:
            gap = REMOTE_GAP if self.waits else LOCAL_GAP
        runs: list[list[int]] = []
        run_of = [0] * len(ranges)
        for i in sorted(range(len(ranges)), key=ranges.__getitem__):
            offset, nbytes = ranges[i]
            if nbytes < 0:
                raise FormatError(f"{self.name}: the range at {offset} has a negative length")
            end = offset + nbytes
            last = runs[-1] if runs else None
            if last and offset <= last[1] + gap and end <= max(last[0] + REQUEST_BYTES, last[1]):
                last[1] = max(last[1], end)
            else:
                runs.append([offset, end])
            run_of[i] = len(runs) - 1

        def fetch(run: list[int]) -> memoryview:
            return self.read_range(run[0], run[1] - run[0], margin=margin)

        if self.waits:
            # Concurrent first replies would each pin their own version.
            bodies = [] if self._seen else [fetch(run) for run in runs[:1]]
            bodies += pool.each(fetch, runs[len(bodies) :], waits=True)
        elif (
            runs
            and runs[0][0] >= 0
            and (
                parts := self.with_descriptor(
                    read_spans, max(run[1] for run in runs) + margin, runs
                )
            )
        ):
            bodies = [memoryview(part) for part in parts]
        else:
            bodies = [fetch(run) for run in runs]
        if len(runs) == len(ranges):
            return [bodies[run] for run in run_of]
        return [
            bodies[run][offset - runs[run][0] : offset - runs[run][0] + nbytes]
            for (offset, nbytes), run in zip(ranges, run_of, strict=True)
        ]

    @property
    def is_local(self) -> bool:
        """Whether it is a file, and :attr:`name` its path."""
        return isinstance(self._backend, LocalFiles)

    def map(self) -> MappedFile | None:
        """Return a local file as mapped memory, or None for an empty one or any other storage."""
        if not isinstance(self._backend, LocalFiles):
            return None
        descriptor = self._backend.descriptor(self._path)
        try:
            status = os.fstat(descriptor)
            self._pin(status.st_size, LocalFiles.version(status))
            is_mappable = stat.S_ISREG(status.st_mode) and status.st_size
            return MappedFile(descriptor) if is_mappable else None
        finally:
            os.close(descriptor)
