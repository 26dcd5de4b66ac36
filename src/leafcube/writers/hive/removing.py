"""Taking sources out of a hive."""

import functools
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from leafcube import pool
from leafcube._redaction import redacting
from leafcube.formats.hive import sources
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.sources import Entry
from leafcube.store import StorageOptions, StoreLike, open_store
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.writers.hive.changes import Changes
from leafcube.writers.hive.leaf import LeafSite
from leafcube.writers.hive.options import WriteOptions
from leafcube.writers.hive.plan import Plan
from leafcube.writers.hive.root import Root
from leafcube.writers.hive.version import Version
from leafcube.writers.progress import counted, progress_bar

Name = str | os.PathLike[str]
_NAMES_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Removed:
    """What `remove` did. Its ``str`` is a sentence that says so."""

    root: str
    sources: tuple[str, ...]
    """Their names, as `Hive.sources` showed them."""
    points: int
    leaves: tuple[str, ...]
    """The decimal ids of the leaves that held the points, ascending."""

    def __str__(self) -> str:
        return (
            f"{self.root}: removed {counted(self.points, 'point')} of "
            f"{counted(len(self.sources), 'source')} from {counted(len(self.leaves), 'leaf')}"
        )


def _identity(entry: Entry) -> tuple[object, ...]:
    """Return what is the same for the entries that one reading made in all leaves."""
    days = entry.period[0] >> 46 if entry.is_pass else None
    return entry.name, entry.location, entry.content, entry.filters, entry.version, entry.beam, days


def _meant(name: str, labelled: Sequence[tuple[Entry, str]]) -> set[str]:
    """Return the labels that a label, a file's path or a file's name may stand for."""
    address = name.partition("?")[0] if "://" in name else str(Path(name).expanduser().resolve())
    base = Path(name.partition("?")[0]).name

    @functools.cache
    def is_there(file: str, location: str | None) -> bool:
        """An archive stands for the file in it."""
        return location in [*map(sources.token, (address, f"{address}/{file}", f"{name}/{file}"))]

    named = {label for entry, label in labelled if entry.name == name}
    placed = {label for entry, label in labelled if is_there(entry.name, entry.location)}
    if any(label == name for _, label in labelled):
        return {name}
    return named or placed or {label for entry, label in labelled if entry.name == base}


def _chosen(
    names: Iterable[str], labelled: Sequence[tuple[Entry, str]], where: str, begun: Collection[str]
) -> set[str]:
    """Return the labels that ``names`` stand for. Those whose removal has ``begun`` may be gone."""
    chosen = set()
    for name in names:
        meant = _meant(name, labelled)
        if len(meant) > 1:
            raise ValueError(f"{where} has several {name!r}: {', '.join(sorted(meant))}")
        if not meant and sources.token(name) not in begun:
            known = sorted({label for _, label in labelled})
            more = f" and {len(known) - _NAMES_SHOWN:,} more" * (len(known) > _NAMES_SHOWN)
            shown = ", ".join(known[:_NAMES_SHOWN]) or "none"
            raise ValueError(f"{where} has no source {name!r}; it has {shown}{more}")
        chosen |= meant
    return chosen


@unwinding_on_sigterm()
@redacting()
def remove(
    root: StoreLike,
    names: Name | Iterable[Name],
    *,
    field: str | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    threads: int | None = None,
) -> Removed:
    """Take sources out of the hive at ``root``, as if they had never been added.

    Leaves that are left with no point are deleted, and the overviews are rebuilt. Each leaf
    changes all at once or not at all, and the same call finishes a removal that was interrupted.

    Parameters
    ----------
    names
        One or more names from `Hive.sources`, or the paths that were ingested.
    field
        The one field to take them out of. By default, every field.

    Raises
    ------
    ValueError
        For a name that is not a source, or if a cell merged a source's points with those of one
        that stays. Nothing has changed then.
    FormatError
        If a leaf is damaged.

    Examples
    --------
    >>> import leafcube as lc
    >>> for name, z in ("good", 12.5), ("cloud", 2300):
    ...     _ = lc.write_hive("plot", [-76.56], [38.89], [z], source=name, if_exists="append")
    >>> lc.remove("plot", "cloud").points
    1
    """
    given = [os.fspath(n) for n in ([names] if isinstance(names, str | os.PathLike) else names)]
    if not given:
        raise ValueError("name at least one source to remove")
    store = open_store(root, storage_options)
    if store.read(MANIFEST) is None:
        raise FileNotFoundError(f"there is no hive at {store.name}: it has no {MANIFEST}")
    # A leaf that is lost has nothing left to remove, so it is passed over as by a replacement.
    options = WriteOptions(field="any" if field is None else field, if_exists="replace")
    changes = Changes(hive := Root.open(store, options), pool.thread_count(threads))
    fields = list(hive.fields) if field is None else [hive.options.field]
    if not hive.fields.keys() >= set(fields):
        raise ValueError(f"{store.name} has no field {field!r}; it has {', '.join(hive.fields)}")

    found = changes.survey(keys := hive.leaves(), lambda site: site.entries)
    pairs = [(name, e) for leaf in found.values() for name, own in leaf.items() for e in own]
    every_label = sources.labels([entry for _, entry in pairs])
    labelled = [(e, text) for (f, e), text in zip(pairs, every_label, strict=True) if f in fields]
    where = store.name if field is None else f"field {field!r} of {store.name}"
    labels = _chosen(given, labelled, where, hive.unfinished("removing"))
    identities = {_identity(entry) for entry, label in labelled if label in labels}

    def without(site: LeafSite) -> Version | None:
        plans = {
            name: Plan(stored, dropped)
            for name, stored in site.entries.items()
            if name in fields
            and (dropped := {entry.number for entry in stored if _identity(entry) in identities})
        }
        if not plans:
            return site.updated()
        return Version(site.root, site.key, site.committed, plans, changes.threads)

    def rehearsed(site: LeafSite) -> int:
        """Return the number of points to go, having found that they can."""
        without(site)
        held = (site.committed.entries_of(site.root.fields[f]) for f in fields if site.committed)
        return sum(e.points for entries in held for e in entries if _identity(e) in identities)

    sizes = {
        key: sum(entry.points for own in leaf.values() for entry in own)
        for key, leaf in found.items()
        if any(_identity(entry) in identities for f in fields for entry in leaf.get(f, ()))
    }
    points = sum(changes.rehearse(sizes, rehearsed))
    tokens = list(map(sources.token, given))
    is_resumed = not set(tokens).isdisjoint(hive.unfinished("removing"))
    changes.begin(lambda root: root.with_removal(tokens))
    due = dict.fromkeys(keys if is_resumed else (), 0) | sizes
    with progress_bar("Removing", len(due), "leaves", shown=progress) as done:
        changes.commit(due, without, lambda _: done(1))
    changes.finish(due, tokens)
    ids = dict.fromkeys(hive.shard_id(key.shard) for key in sizes)
    return Removed(store.name, tuple(sorted(labels)), points, tuple(ids))
