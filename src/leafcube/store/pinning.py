"""Telling a replaced object from one whose server merely gives it several ETags."""

import re
from collections.abc import Callable

import xxhash

from leafcube import pool
from leafcube.store.answers import seconds_of
from leafcube.store.backend import Reply

Fetch = Callable[[int, int | None], Reply]

_KEPT = 8
"""So many of the first ranges are remembered, and so many of the latest."""
_PROBES = 24
"""Two servers that share the load at random go unnoticed once in 2**24 times."""
_DRESSING = re.compile(r'^(?:W/)?"?|(?:-(?:gzip|br|zstd|deflate|df))?"?$')


def _bare(etag: object) -> str:
    """Proxies weaken an ETag, drop its quotes, or add the encoding that they applied."""
    return _DRESSING.sub("", str(etag))


def _fingerprint(reply: Reply, start: int, stop: int | None) -> int:
    return xxhash.xxh3_64_intdigest(
        memoryview(reply.data)[start:stop] if reply.whole else reply.data
    )


class Tags:
    """The ETags that are known to stand for one version, and prints of what was read of it."""

    def __init__(self, first: Reply) -> None:
        self._known = {first.version}
        self._dates = first.dates
        self._prints: list[tuple[int, int | None, int]] = []

    def admit(self, reply: Reply, start: int, stop: int | None, fetch: Fetch) -> bool:
        """Return whether ``reply`` is of the same version as those before it."""
        seen = start, stop, _fingerprint(reply, start, stop)
        if reply.version not in self._known:
            is_known = _bare(reply.version) in map(_bare, tuple(self._known))
            if not is_known and not self._is_alias(reply, seen, fetch):
                return False
            self._known.add(reply.version)
        self._prints.append(seen)
        del self._prints[_KEPT:-_KEPT]
        return True

    def _is_alias(self, reply: Reply, seen: tuple[int, int | None, int], fetch: Fetch) -> bool:
        """A new ETag needs a sign that nothing was written, and the same bytes as before."""
        modified, first_read = map(seconds_of, self._dates)
        now_modified = seconds_of(reply.dates[0])
        if first_read and now_modified and now_modified > first_read:
            return False
        # Dates are in whole seconds, so only one that was past already rules a write out.
        dated = modified and first_read and modified == now_modified and modified < first_read
        if not dated and not self._varies(_bare(reply.version), fetch):
            return False

        def is_unchanged(before: tuple[int, int | None, int]) -> bool:
            return _fingerprint(fetch(*before[:2]), *before[:2]) == before[2]

        return all(pool.each(is_unchanged, [*self._prints, seen], waits=True))

    @staticmethod
    def _varies(etag: str, fetch: Fetch) -> bool:
        """After a real replacement, every reply has the new ETag."""

        def differs(_: int) -> bool:
            return _bare(fetch(0, 1).version) != etag

        # Requests made at once take other connections, which may lead to other servers.
        return any(any(pool.each(differs, range(4), waits=True)) for _ in range(_PROBES // 4))
