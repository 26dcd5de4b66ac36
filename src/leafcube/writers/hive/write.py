"""One write, from start to end: read every source, then commit each leaf once."""

import contextlib
import dataclasses
import itertools
import time
import uuid
from collections import Counter, deque
from collections.abc import Generator, Iterable

from leafcube import pool
from leafcube._warnings import warn
from leafcube.errors import ConflictError, FormatError
from leafcube.formats.hive import datum
from leafcube.formats.hive.pyramid import parse_pyramid
from leafcube.formats.hive.timeline import Timeline
from leafcube.store import StorageOptions, StoreLike, open_store
from leafcube.writers.hive import placing, remembering
from leafcube.writers.hive.leaf import LeafSite, change_leaf
from leafcube.writers.hive.options import HiveWritten, Source, WriteOptions
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.root import Field, Root
from leafcube.writers.hive.spill import Spill
from leafcube.writers.hive.staging import Incoming, Share, Staged
from leafcube.writers.hive.version import Version
from leafcube.writers.overviews import upkeep
from leafcube.writers.progress import counted, progress_bar

_WORTH_ALL_THREADS = 500_000
_MANY_LEAVES, _FEW_POINTS_A_LEAF = 1000, 100
_LEAVES_A_THREAD, _UPLOADS, _POINTS_AT_ONCE = 4, 8, 2**24
_LISTING_SECONDS = 10.0
"""How long a committed leaf may wait to be listed at the root."""


def _weight_kind(staged: Staged) -> str | None:
    """Return the kind of weight that the points need, or None if either will do."""
    asked, found = staged.options.weight_kind, staged.weights
    if asked == "counts" and "real" in found:
        raise ValueError("weight_kind='counts' needs whole weights of at most 2**24")
    if asked is None and {"none", "real"} <= found:
        raise ValueError("some points carry flux and others no weight; write them to two fields")
    # Whole weights suit either kind, but points with no weight are no flux unless so declared.
    return asked or ("flux" if "real" in found else "counts" if "none" in found else None)


def _datum(staged: Staged) -> str | None:
    known = [s for number, s in enumerate(staged.sources) if s.datum and staged.kept[number]]
    for source in known:
        if datum.known_to_differ(known[0].datum, source.datum):
            raise ValueError(
                f"{known[0].name} has the vertical datum {known[0].datum}, and {source.name} has "
                f"{source.datum}; write them to two fields"
            )
    return known[0].datum if known else None


def _copies(staged: Staged) -> dict[int, int]:
    """Map each source that has the very points of an earlier one to that one."""
    totals: Counter[int] = Counter()
    for shares in staged.leaves.values():
        totals.update({source: share.fingerprints.timed for source, share in shares.items()})
    firsts: dict[int, int] = {}
    originals = {source: firsts.setdefault(totals[source], source) for source in sorted(totals)}
    return {source: first for source, first in originals.items() if source != first}


def _check_amount(staged: Staged) -> None:
    kept, dropped = staged.kept.total(), staged.dropped
    if not kept:
        cause = f": none of the {dropped.total():,} has a finite position and height"
        cause += ", not a fill value" * bool(dropped[placing.FILLED])
        cause += ", a time" * bool(dropped[placing.TIMELESS]) + ", and a weight above 0"
        raise ValueError("there are no points to write" + cause * bool(dropped.total()))
    if len(staged.leaves) > max(_MANY_LEAVES, kept / _FEW_POINTS_A_LEAF):
        warn(
            f"{kept:,} points are scattered over {len(staged.leaves):,} leaves, and each is slow "
            "to write however little it holds; coarser orders make fewer"
        )


class _Write:
    def __init__(self, root: Root, staged: Staged, threads: int) -> None:
        self.staged, self.options, self.threads = staged, staged.options, threads
        self.run, self.keys, self.copies = uuid.uuid4().hex, sorted(staged.leaves), _copies(staged)
        kind = _weight_kind(staged)
        self.wanted = Field(self.options.field, kind or "counts", staged.has_times, _datum(staged))
        self.any_weights = kind is None
        self.waiting: deque[LeafKey] = deque()
        """Leaves that are committed, and may not be listed at the root yet."""
        self.root = root.with_field(self.wanted, any_weights=self.any_weights)

    @property
    def field(self) -> Field:
        return self.root.fields[self.options.field]

    def _fingerprint(self, share: Share) -> int:
        return share.fingerprints.timed if self.field.timed else share.fingerprints.plain

    def _unwritten(self, key: LeafKey, stored: list[str]) -> list[Share]:
        """Return the shares that a leaf with these fingerprints is to take."""
        shares, held = self.staged.leaves[key], set()
        if stored and self.options.if_exists != "replace":
            prints = {source: self._fingerprint(share) for source, share in shares.items()}
            released = dict(sorted(self.staged.released.get(key, {}).items()))
            held = remembering.held(stored, prints, released, in_sums=self.root.format == 1)
        return [
            s for source, s in shares.items() if source not in held and source not in self.copies
        ]

    def _occupied(self, keys: list[LeafKey], which: str) -> FileExistsError:
        first = "_".join(filter(None, (self.root.shard_id(keys[0].shard), keys[0].window)))
        others = f" and {len(keys) - 1:,} more" * (len(keys) > 1)
        return FileExistsError(
            f"{self.root.store.name} already has {which} in field {self.field.name!r} of leaf "
            f'{first}{others}; give if_exists="append" to add to it, or name another field'
        )

    def survey(self) -> list[LeafKey]:
        """Return the leaves that lack some of the points, or refuse before anything changes."""

        def look(key: LeafKey) -> tuple[bool, bool]:
            site = LeafSite.survey(self.root, key)
            if key.shard in listed and key.window is None and self.root.format > 1:
                site.refuse_loss()
            stored = site.batches.get(self.field.name, [])
            return bool(stored), bool(self._unwritten(key, stored))

        if not self.root.exists:
            return self.keys
        listed = self.root.listed() or set()
        found = dict(zip(self.keys, self.root.store.overlap(look, self.keys), strict=True))
        taken = [key for key, (has, lacks) in found.items() if has and lacks]
        if taken and self.options.if_exists == "error":
            raise self._occupied(taken, "other points")
        return [key for key, (_, lacks) in found.items() if lacks]

    def warn_of_losses(self, *, is_writing: bool) -> None:
        staged, dropped, name = self.staged, self.staged.dropped, self.field.name
        if total := dropped.total():
            reasons = [f"{count:,} {reason}" for reason, count in sorted(dropped.items())]
            why = f" that {next(iter(dropped))}" if len(dropped) == 1 else f": {', '.join(reasons)}"
            why += "; nodata=None keeps fill values" * (placing.FILLED in dropped)
            warn(f"dropped {total:,} of {total + staged.kept.total():,} points{why}")
        for copy, first in self.copies.items():
            names = staged.sources[copy].name, staged.sources[first].name
            warn("{} has the very points of {}; they count once".format(*names))
        if is_writing and staged.has_times and not self.field.timed:
            warn(f"field {name!r} of {self.root.store.name} keeps no times, so these are left out")
        if is_writing and staged.untimed and self.field.timed:
            untimed = counted(staged.untimed, "point")
            warn(
                f"field {name!r} keeps times, but has none for {untimed}: when= will leave them out"
            )

    def prepare(self, unwritten: list[LeafKey]) -> None:
        """Store at the root what must be there before any leaf is."""
        self.root = self.root.register(self.wanted, any_weights=self.any_weights)
        timelines: dict[int, Timeline] = {}
        for key in unwritten if self.field.timed else ():
            own = (share.timeline for share in self.staged.leaves[key].values())
            if (joined := Timeline.joined(timelines.get(key.shard), *own)) is not None:
                timelines[key.shard] = joined
        if timelines:
            self.root.announce_times(self.field.name, timelines)

    def _write_leaf(self, key: LeafKey) -> tuple[LeafKey, bool]:
        def plan(site: LeafSite) -> Version | None:
            stored = site.batches.get(self.field.name, [])
            if not (shares := self._unwritten(key, stored)):
                return _completed(site)
            if stored and self.options.if_exists == "error":
                raise self._occupied([key], "another writer's points")
            if self.field.name not in site.root.fields:
                raise ConflictError(
                    f"another writer has undone the field {self.field.name!r} in the manifest of "
                    f"{self.root.store.name}; run this call again"
                )
            version = Version(site.root, key, site.committed)
            prints = [remembering.spelled(self._fingerprint(share)) for share in shares]
            version.take(
                Incoming(self.staged, shares, timed=self.field.timed), prints, self.threads
            )
            return version

        has_changed = change_leaf(self.root, key, self.run, plan)
        self.waiting.append(key)
        return key, has_changed

    def size(self, key: LeafKey) -> int:
        return sum(share.points for share in self.staged.leaves[key].values())

    def write_leaves(self) -> Generator[tuple[LeafKey, bool], None, None]:
        """Yield each leaf once it holds its points, and whether that took any change."""
        if self.root.store.waits:
            limits = {"ahead": _UPLOADS, "budget": _POINTS_AT_ONCE}
            yield from pool.ordered(
                self._write_leaf, self.keys, waits=True, cost=self.size, **limits
            )
            return
        # Small or many leaves share the threads. A large one has them all, for its chunks.
        shared = min(self.staged.kept.total() // _LEAVES_A_THREAD, _POINTS_AT_ONCE) // self.threads
        large = max(shared, _WORTH_ALL_THREADS)
        for is_small, group in itertools.groupby(self.keys, lambda key: self.size(key) < large):
            keys = list(group)
            threads = self.threads if is_small and len(keys) > 1 else 1
            yield from pool.ordered(self._write_leaf, keys, threads=threads)

    def _invalidate(self, keys: list[LeafKey]) -> None:
        """Withdraw overviews that were built while these leaves were not listed."""
        root = self.root
        if keys and parse_pyramid(root.reread().document, root.store.name) is not None:
            sites = [(root.shard_id(key.shard), key.window) for key in keys]
            root.store.overlap(lambda site: upkeep.invalidate(root.store, *site), sites)

    def cover(self) -> bool:
        """List the waiting leaves at the root, and tell whether any was not listed yet."""
        keys = [self.waiting.popleft() for _ in range(len(self.waiting))]
        listed = self.root.listed() if keys else None
        unlisted = [] if listed is None else [key for key in keys if key.shard not in listed]
        self._invalidate(unlisted)
        self.root.cover({key.shard for key in keys})
        self._invalidate(unlisted)
        return bool(unlisted)

    def spread_fields(self) -> bool:
        """Give leaves the fields that they lack, and tell whether that was still to do.

        A writer adds its field to the manifest before it reads the list of leaves, and lists its
        leaves before it reads the manifest again. So of any two, one sees what the other did.
        """
        root = self.root.reread()
        keys = set(root.leaves() if root.spreading else ())
        keys.update(self.keys if root.fields.keys() != self.root.fields.keys() else ())

        def complete(key: LeafKey) -> str | None:
            try:
                change_leaf(root, key, self.run, _completed)
            except (FormatError, FileExistsError) as error:
                return str(error)
            return None

        faults = pool.ordered(
            complete, sorted(keys), threads=self.threads, waits=root.store.waits, ahead=_UPLOADS
        )
        for fault in filter(None, faults):
            warn(f"a damaged leaf was not given the hive's new field: {fault}")
        if root.spreading:
            root.mark_spread(root.spreading)
        return bool(root.spreading)


def _completed(site: LeafSite) -> Version | None:
    """Return the leaf with every field of the hive, or None if it has them."""
    if not site.lacks_fields:
        return None
    version = Version(site.root, site.key, site.committed)
    version.carry_over()
    return version


def _commit(write: _Write, unwritten: list[LeafKey], *, progress: bool) -> bool:
    """Commit and list every leaf, and tell whether anything changed."""
    changed, listed_at, lacking = False, time.monotonic(), set(unwritten)
    bar = progress_bar("Writing", sum(map(write.size, lacking)), "points", shown=progress)
    try:
        with bar as done, contextlib.closing(write.write_leaves()) as leaves:
            for key, has_changed in leaves:
                changed |= has_changed
                done(write.size(key) * (key in lacking))
                if time.monotonic() > listed_at + _LISTING_SECONDS:
                    changed |= write.cover()
                    listed_at = time.monotonic()
    except BaseException:
        with contextlib.suppress(OSError):
            write.cover()
        raise
    return write.cover() | write.spread_fields() | changed


def write_sources(
    root: StoreLike,
    sources: Iterable[Source],
    options: WriteOptions,
    *,
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> HiveWritten:
    """Write each source's points into the hive at ``root``, unless it has them already.

    Nothing is stored until every source has been read. Errors are those of `write_hive`.
    """
    threads, store = pool.thread_count(threads), open_store(root, storage_options)
    hive = Root.open(store, options)
    options = dataclasses.replace(options, schedule=hive.manifest.schedule)
    with contextlib.closing(Spill()) as spill:
        staged = Staged(spill, options, threads)
        with progress_bar("Reading", None, "points", shown=progress) as done:
            may_hold = options.field in hive.fields and options.if_exists != "replace"
            staged.read(sources, done, as_released=may_hold and hive.format == 1)
        _check_amount(staged)
        write = _Write(Root.open(store, options), staged, threads)  # as it is by now
        if write.root.manifest.schedule != options.schedule:
            raise ValueError(f"another writer has made {store.name} with time windows")
        unwritten = write.survey()
        write.warn_of_losses(is_writing=bool(unwritten))
        write.prepare(unwritten)
        changed = _commit(write, unwritten, progress=progress)
    ids = {key.shard: hive.shard_id(key.shard) for key in write.keys}
    upkeep.refresh(store, [(ids[key.shard], key.window) for key in write.keys], threads=threads)
    if not changed:
        if options.if_exists == "error":
            raise write._occupied(write.keys, "these points")
        warn(f"{store.name} already has these points; they were not added again")
    return HiveWritten(
        store.name,
        options.field,
        sum(count for source, count in staged.kept.items() if source not in write.copies),
        staged.dropped.total(),
        tuple(ids.values()),
        len(ids.keys() - {key.shard for key in unwritten}),
        tuple(sorted({key.window for key in write.keys if key.window is not None})),
    )
