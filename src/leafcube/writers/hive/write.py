"""One write, from start to end: read every source, then commit each leaf once."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence

from leafcube import morton, pool
from leafcube._warnings import warn
from leafcube.errors import ConflictError
from leafcube.formats.hive import datum
from leafcube.formats.hive.fields import DEFAULT_DELTA, UNKNOWN, FieldRecord
from leafcube.formats.hive.meaning import Meaning
from leafcube.formats.hive.sources import Entry, release
from leafcube.formats.hive.timeline import Timeline
from leafcube.store import StorageOptions, StoreLike, open_store
from leafcube.writers.hive import placing
from leafcube.writers.hive.changes import Changes
from leafcube.writers.hive.leaf import LeafSite
from leafcube.writers.hive.options import HiveWritten, Source, WriteOptions
from leafcube.writers.hive.placing import LeafKey
from leafcube.writers.hive.plan import Plan, Planner
from leafcube.writers.hive.root import Root
from leafcube.writers.hive.spill import Spill
from leafcube.writers.hive.staging import Share, Staged
from leafcube.writers.hive.version import Version
from leafcube.writers.progress import counted, progress_bar

_MANY_LEAVES, _FEW_POINTS_A_LEAF = 1000, 100


def _weight_kind(staged: Staged) -> str | None:
    """Return the kind of weight that the points need, or None if either will do."""
    asked, found = staged.options.weight_kind, staged.weights
    if asked == "counts" and "real" in found:
        raise ValueError("weight_kind='counts' needs whole weights of at most 2**24")
    if asked is None and {"none", "real"} <= found:
        raise ValueError("some points carry flux and others no weight; write them to two fields")
    # Whole weights suit either kind, but points with no weight are no flux unless so declared.
    return asked or ("flux" if "real" in found else "counts" if "none" in found else None)


def _described(staged: Staged, weight_kind: str) -> FieldRecord:
    """Return the field that the points would make on their own."""
    options, products = staged.options, dict[str, set[str]]()
    given = [source for number, source in enumerate(staged.sources) if staged.kept[number]]
    for source in given:
        # Arrays that name no product are taken to be of the field's own.
        if (product := source.product or options.dataset) or source.location:
            versions = products.setdefault(product or UNKNOWN, set())
            versions.update([source.version or UNKNOWN] if source.beam else [])
    return FieldRecord(
        options.field,
        weight_kind,
        staged.has_times,
        staged.datum if all(source.datum for source in given) else None,
        options.delta or DEFAULT_DELTA,
        options.meaning or Meaning(),
        {product: tuple(sorted(versions)) for product, versions in products.items()},
    )


def _copies(staged: Staged) -> dict[int, int]:
    """Map each file that has the very points of an earlier one to that one. Passes know better."""
    totals: Counter[int] = Counter()
    for shares in staged.leaves.values():
        totals.update({source: share.fingerprints.timed for source, share in shares.items()})
    firsts: dict[int, int] = {}
    files = [source for source in sorted(totals) if not staged.sources[source].spans]
    originals = {source: firsts.setdefault(totals[source], source) for source in files}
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
    def __init__(self, root: Root, staged: Staged, threads: int, *, is_whole: bool) -> None:
        self.staged, self.options, self.copies = staged, staged.options, _copies(staged)
        kind = _weight_kind(staged)
        self.wanted, self.any_weights = _described(staged, kind or "counts"), kind is None
        self.found = root
        """The hive before this write, which may be of an older format."""
        self.changes = Changes(self.with_field(root), threads)
        self.field = self.changes.root.fields[self.options.field]
        self.where = f"field {self.field.name!r} of {root.store.name}"
        # A file that gives nothing replaces nothing, but a pass may be found to have been empty.
        given = {
            number: source
            for number, source in enumerate(staged.sources)
            if staged.kept[number] or source.spans or not (is_whole or source.beam)
        }
        self.replaces = self.options.if_exists == "replace"
        self.planner = Planner(given, self.field, replaces=self.replaces, where=self.where)
        self.spared: dict[LeafKey, int] = {}

    def with_field(self, root: Root) -> Root:
        return root.with_field(self.wanted, any_weights=self.any_weights)

    def _shares(self, key: LeafKey) -> list[Share]:
        shares = self.staged.leaves.get(key, {})
        return [s for n, s in shares.items() if n in self.planner.given and n not in self.copies]

    def size(self, key: LeafKey) -> int:
        return sum(share.points for share in self._shares(key))

    def _entries(self, site: LeafSite) -> list[Entry]:
        return site.entries.get(self.field.name, [])

    def _occupied(self, keys: list[LeafKey], whose: str) -> FileExistsError:
        first = "_".join(filter(None, (self.found.shard_id(keys[0].shard), keys[0].window)))
        others = f" and {len(keys) - 1:,} more" * (len(keys) > 1)
        return FileExistsError(
            f"{self.found.store.name} already has {whose} points in field {self.field.name!r} of "
            f'leaf {first}{others}; give if_exists="append" to add these, or name another field'
        )

    def _other_leaves(self, mine: Container[int] | None) -> list[LeafKey]:
        """Return the further leaves that may hold what these sources replace, or give way to."""
        if self.field.name not in self.found.fields:
            return []
        supersedes = self.replaces and any(source.name for source in self.staged.sources)
        gives_way = False
        for entry in self.planner.given.values():
            for version in self.field.products.get(entry.product or UNKNOWN, ()):
                supersedes |= entry.is_pass and release(version) < release(entry.version)
                gives_way |= entry.is_pass and release(version) > release(entry.version)
        keys = self.found.leaves() if supersedes or gives_way else []
        return [key for key in keys if gives_way or mine is None or key.shard in mine]

    def _version(self, site: LeafSite, plan: Plan) -> Version | None:
        """Return what the plan makes of a leaf, or None if that has the same points."""
        self.spared[site.key] = plan.spared
        if plan.is_idle:
            return None
        if self.field.name not in site.root.fields:
            raise ConflictError(
                f"another writer has undone the field {self.field.name!r} in the manifest of "
                f"{site.root.store.name}; run this call again"
            )
        plans = {self.field.name: plan}
        version = Version(site.root, site.key, site.committed, plans, self.changes.threads)
        self.spared[site.key] = version.spared
        return version if version.changes_points else None

    def survey(self, mine: Container[int] | None) -> tuple[list[LeafKey], list[LeafKey]]:
        """Return the leaves that were looked at, and those to change; or refuse the write."""

        def look(site: LeafSite) -> list[Entry]:
            if site.key in listed and site.key in self.staged.leaves and self.found.format > 1:
                site.refuse_loss()
            return self._entries(site)

        def is_changed(site: LeafSite) -> bool:
            site = dataclasses.replace(site, root=self.with_field(site.root))
            plan = self.planner.plan(self._entries(site), self._shares(site.key))
            return self._version(site, plan) is not None

        keys = sorted({*self.staged.leaves, *self._other_leaves(mine)})
        stored: dict[LeafKey, list[Entry]] = {key: [] for key in keys}
        if self.found.exists:
            listed = self.found.listed() or set()
            stored = self.changes.survey(keys, look)
        self.planner.meet([entry for entries in stored.values() for entry in entries])
        keys = [key for key in keys if mine is None or key.shard in mine]
        plans = {key: self.planner.plan(stored[key], self._shares(key)) for key in keys}
        self.spared = {key: plan.spared for key, plan in plans.items()}
        unclear = {key: self.size(key) for key, plan in plans.items() if plan.needs_centroids}
        changed = dict(zip(unclear, self.changes.rehearse(unclear, is_changed), strict=True))
        due = [key for key, plan in plans.items() if changed.get(key, not plan.is_idle)]
        if self.options.if_exists == "error" and (taken := [key for key in due if stored[key]]):
            raise self._occupied(taken, "other")
        return keys, due

    def check_datums(self) -> None:
        """Never let heights of an unknown datum pass silently for those of the field's."""
        given = [s for number, s in enumerate(self.staged.sources) if self.staged.kept[number]]
        unknown = [source for source in given if source.datum is None]
        if self.field.datum is None:
            if len(unknown) < len(given):
                warn(
                    f"{self.where} has heights of an unknown vertical datum, so it does not record "
                    f"that others are above {self.staged.datum}"
                )
        elif files := [source.name for source in unknown if source.location]:
            raise ValueError(
                f"{self.where} has the vertical datum {self.field.datum}, and that of {files[0]} "
                "is not known; state it with vertical_datum=, or name another field="
            )
        elif unknown:
            warn(
                f"these heights are taken to be above {self.field.datum}, like the others in "
                f"{self.where}; vertical_datum= says so, or has them converted"
            )

    def warn_of_losses(self, *, is_writing: bool) -> None:
        staged, dropped = self.staged, self.staged.dropped
        if total := dropped.total():
            reasons = [f"{count:,} {reason}" for reason, count in sorted(dropped.items())]
            why = f" that {next(iter(dropped))}" if len(dropped) == 1 else f": {', '.join(reasons)}"
            why += "; nodata=None keeps fill values" * (placing.FILLED in dropped)
            warn(f"dropped {total:,} of {total + staged.kept.total():,} points{why}")
        for copy, first in self.copies.items():
            names = staged.sources[copy].name, staged.sources[first].name
            warn("{} has the very points of {}; they count once".format(*names))
        if is_writing and staged.has_times and not self.field.timed:
            warn(f"{self.where} keeps no times, so these are left out")
        if is_writing and staged.untimed and self.field.timed:
            untimed = counted(staged.untimed, "point")
            warn(f"{self.where} keeps times, but has none for {untimed}: when= will leave them out")

    def prepare(self, due: list[LeafKey]) -> None:
        """Store at the root what must be there before any leaf is."""
        self.changes.begin(self.with_field)
        self.field = self.changes.root.fields[self.field.name]
        timelines: dict[int, Timeline] = {}
        for key in due if self.field.timed else ():
            own = (share.timeline for share in self._shares(key))
            if (joined := Timeline.joined(timelines.get(key.shard), *own)) is not None:
                timelines[key.shard] = joined
        if timelines:
            self.changes.root.announce_times(self.field.name, timelines)

    def commit(self, due: Collection[LeafKey], *, progress: bool) -> None:
        """Change the leaves that are due, and finish what a stopped run left of the others."""

        def plan(site: LeafSite) -> Version | None:
            if site.key not in due:
                return site.updated()
            stored = self._entries(site)
            version = self._version(site, self.planner.plan(stored, self._shares(site.key)))
            if version is not None and stored and self.options.if_exists == "error":
                raise self._occupied([site.key], "another writer's")
            return version or site.updated()

        sizes = {key: self.size(key) * (key in due) for key in sorted({*self.staged.leaves, *due})}
        with progress_bar("Writing", sum(sizes.values()), "points", shown=progress) as done:
            self.changes.commit(sizes, plan, lambda key: done(sizes[key]))

    def report(self, due: Collection[LeafKey]) -> HiveWritten:
        keys = sorted(self.staged.leaves)
        ids = {key.shard: self.found.shard_id(key.shard) for key in keys}
        return HiveWritten(
            self.found.store.name,
            self.field.name,
            sum(map(self.size, keys)) - sum(self.spared.values()),
            self.staged.dropped.total(),
            tuple(ids.values()),
            len(ids.keys() - {key.shard for key in due}),
            tuple(sorted({key.window for key in keys if key.window is not None})),
        )


def _with_datum(source: Source, options: WriteOptions) -> Source:
    """NASA's heights have a datum of their own. Values have one only if their source says so."""
    meaning = options.meaning or Meaning()
    is_absolute = meaning.is_height and not meaning.reference
    implied = datum.of_dataset(source.product or options.dataset) if is_absolute else None
    return dataclasses.replace(source, datum=source.datum or implied)


def _write(
    hive: Root,
    sources: Iterable[Source],
    mine: Collection[int] | None,
    threads: int,
    *,
    progress: bool,
) -> tuple[HiveWritten, Changes, list[LeafKey]]:
    """Commit the leaves in the shards ``mine``. Also return the leaves that were looked at."""
    options, known = hive.options, hive.fields.get(hive.options.field)
    with contextlib.closing(Spill()) as spill:
        staged = Staged(spill, options, None if known is None else known.datum)
        with progress_bar("Reading", None, "points", shown=progress) as done:
            staged.read((_with_datum(s, options) for s in sources), mine, done, threads)
        if mine is None:
            _check_amount(staged)
        root = Root.open(hive.store, options)  # as it is by now
        if root.manifest.schedule != options.schedule:
            raise ValueError(f"another writer has made {root.store.name} with time windows")
        write = _Write(root, staged, threads, is_whole=mine is None)
        keys, due = write.survey(mine)
        if due:
            write.check_datums()
        write.warn_of_losses(is_writing=bool(due))
        if due or root.unfinished("spreading"):
            write.prepare(due)
        else:
            write.changes.root = root
        write.commit(set(due), progress=progress)
    return write.report(due), write.changes, keys


def settled_options(
    root: StoreLike, options: WriteOptions, storage_options: StorageOptions = None
) -> WriteOptions:
    """Return ``options`` with the orders, latitude and schedule that a write to ``root`` has."""
    return Root.open(open_store(root, storage_options), options).options


def write_sources(
    root: StoreLike,
    sources: Iterable[Source],
    options: WriteOptions,
    *,
    shards: Collection[int] | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> HiveWritten:
    """Write each source's points into the hive at ``root``, unless it has them already.

    Nothing is stored until every source has been read. Errors are those of `write_hive`. With
    ``shards``, by NESTED index, only their leaves are written, and `finish_parts` must follow.
    """
    threads, hive = (
        pool.thread_count(threads),
        Root.open(open_store(root, storage_options), options),
    )
    written, changes, keys = _write(hive, sources, shards, threads, progress=progress)
    if shards is None:
        changes.finish(keys)
    return written


def finish_parts(
    root: StoreLike,
    sources: Iterable[Source],
    options: WriteOptions,
    parts: Sequence[HiveWritten],
    *,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> HiveWritten:
    """Complete a write that `write_sources` made in ``parts``, and report the whole.

    ``sources`` need no batches: they tell what is superseded in the leaves that got no point.
    """
    threads, hive = (
        pool.thread_count(threads),
        Root.open(open_store(root, storage_options), options),
    )
    ids = sorted({id_ for part in parts for id_ in part.leaves})
    if not ids:
        raise ValueError("there are no points to write")
    shards = sorted(morton.to_nested(morton.from_decimal(ids))[0].tolist())
    written, keys = set(shards), hive.leaves()
    rest = {key.shard for key in keys} - written
    _, changes, swept = _write(hive, sources, rest, threads, progress=False)
    changes.finish([*swept, *(key for key in keys if key.shard in written)])
    return HiveWritten(
        hive.store.name,
        hive.options.field,
        sum(part.points for part in parts),
        sum(part.dropped for part in parts),
        tuple(map(hive.shard_id, shards)),
        sum(part.unchanged for part in parts),
        tuple(sorted({window for part in parts for window in part.windows})),
    )
