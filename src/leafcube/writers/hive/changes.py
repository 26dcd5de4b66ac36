"""What a write and a removal share: committing many leaves, listing them, and the overviews."""

import contextlib
import itertools
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TypeVar

from leafcube import pool
from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.hive.leaf_documents import OWN_FORMAT
from leafcube.formats.hive.pyramid import parse_pyramid
from leafcube.writers.hive.leaf import LeafSite, change_leaf
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.root import Root
from leafcube.writers.hive.version import Version
from leafcube.writers.overviews import upkeep

T = TypeVar("T")

_WORTH_ALL_THREADS = 500_000
_LEAVES_A_THREAD, _UPLOADS, _POINTS_AT_ONCE = 4, 8, 2**24
_LISTING_SECONDS = 10.0
"""How long a committed leaf may wait to be listed at the root."""


class Changes:
    """The changes that one call makes to a hive."""

    def __init__(self, root: Root, threads: int) -> None:
        self.root, self.threads, self._run = root, threads, uuid.uuid4().hex
        self._waiting: deque[LeafKey] = deque()
        """Leaves that are committed, and may not be listed at the root yet."""

    def survey(self, keys: Sequence[LeafKey], look: Callable[[LeafSite], T]) -> dict[LeafKey, T]:
        """Return ``look`` of each leaf, for work that reads only its documents."""
        found = self.root.store.overlap(lambda key: LeafSite.examine(self.root, key, look), keys)
        return dict(zip(keys, found, strict=True))

    def _each(
        self, work: Callable[[LeafKey], T], sizes: Mapping[LeafKey, int]
    ) -> Generator[T, None, None]:
        """Yield ``work`` of each leaf, given the number of points that it handles."""
        if self.root.store.waits:
            limits = {"ahead": _UPLOADS, "budget": _POINTS_AT_ONCE}
            yield from pool.ordered(work, sizes, waits=True, cost=sizes.__getitem__, **limits)
            return
        # Small or many leaves share the threads. A large one has them all, for its chunks.
        shared = min(sum(sizes.values()) // _LEAVES_A_THREAD, _POINTS_AT_ONCE) // self.threads
        large = max(shared, _WORTH_ALL_THREADS)
        for is_small, group in itertools.groupby(sizes, lambda key: sizes[key] < large):
            keys = list(group)
            threads = self.threads if is_small and len(keys) > 1 else 1
            yield from pool.ordered(work, keys, threads=threads)

    def rehearse(self, sizes: Mapping[LeafKey, int], work: Callable[[LeafSite], T]) -> list[T]:
        """Return ``work`` of each leaf, which may decode it but stores nothing."""
        return list(self._each(lambda key: LeafSite.examine(self.root, key, work), sizes))

    def commit(
        self,
        sizes: Mapping[LeafKey, int],
        plan: Callable[[LeafSite], Version | None],
        done: Callable[[LeafKey], object] = id,
    ) -> None:
        """Commit and list the version that ``plan`` makes of each leaf, and then tell ``done``."""

        def change(key: LeafKey) -> LeafKey:
            if change_leaf(self.root, key, self._run, plan):
                self._waiting.append(key)
            return key

        listed_at = time.monotonic()
        try:
            with contextlib.closing(self._each(change, sizes)) as keys:
                for key in keys:
                    done(key)
                    if time.monotonic() > listed_at + _LISTING_SECONDS:
                        self._list_waiting()
                        listed_at = time.monotonic()
        except BaseException:
            with contextlib.suppress(OSError):
                self._list_waiting()
            raise
        self._list_waiting()

    def _invalidate(self, keys: list[LeafKey]) -> None:
        """Withdraw overviews that were built while these leaves were not listed."""
        root = self.root
        if keys and parse_pyramid(root.reread().document, root.store.name) is not None:
            sites = [(root.shard_id(key.shard), key.window) for key in keys]
            root.store.overlap(lambda site: upkeep.invalidate(root.store, *site), sites)

    def _list_waiting(self) -> None:
        keys = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if keys and (listed := self.root.listed()) is not None:
            is_older = self.root.format < OWN_FORMAT  # which lists no windows
            keys = [k for k in keys if (LeafKey(k.shard, None) if is_older else k) not in listed]
            self._invalidate(keys)
            self.root.relist(dict.fromkeys(keys, True))
            self._invalidate(keys)

    def _update(self, keys: Iterable[LeafKey]) -> None:
        """Give leaves the hive's format and all its fields. Damaged ones stay as they are."""

        def update(key: LeafKey) -> str | None:
            try:
                if change_leaf(self.root, key, self._run, LeafSite.updated):
                    self._waiting.append(key)
            except (FormatError, FileExistsError) as error:
                return str(error)
            return None

        for fault in filter(None, self._each(update, dict.fromkeys(sorted(keys), 0))):
            warn(f"a damaged leaf was left without the hive's new field or format: {fault}")
        self._list_waiting()

    def begin(self, change: Callable[[Root], Root]) -> None:
        """Store a change to the manifest, and convert a hive of an older format.

        The manifest comes first, so that an older release no longer writes to the hive.
        """
        self.root.create()
        self.root = self.root.change(change)
        if self.root.unfinished("converting"):
            self._update(self.root.leaves())

    def finish(self, keys: Iterable[LeafKey], removed: Sequence[str] = ()) -> None:
        """Give every leaf every field, and rebuild the overviews above ``keys`` and those.

        A writer adds its field to the manifest before it looks for leaves, and commits its leaves
        before it reads the manifest again. So of any two, one sees what the other did.
        """
        known, keys = self.root.fields.keys(), set(keys)
        root = self.root = self.root.reread()
        tasks = {task: root.unfinished(task) for task in ("spreading", "converting")}
        if any(tasks.values()):
            keys.update(root.leaves())
        if any(tasks.values()) or root.fields.keys() != known:
            self._update(keys)
        sites = [(root.shard_id(key.shard), key.window) for key in sorted(keys)]
        upkeep.refresh(root.store, sites, threads=self.threads)
        root.mark_finished(tasks | {"removing": list(removed)})
