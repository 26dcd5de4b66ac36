"""An ingest on a Dask cluster: each task reads and commits the leaves of one tile."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from leafcube import morton
from leafcube.readers.points.granule import Granule
from leafcube.readers.points.options import UsageError
from leafcube.readers.points.source import PointSource
from leafcube.readers.points.tally import Tally
from leafcube.writers.export.runners import open_runner
from leafcube.writers.hive import HiveWritten, Source, finish_parts
from leafcube.writers.ingest.job import Job
from leafcube.writers.ingest.notes import Notes
from leafcube.writers.ingest.reading import ahead
from leafcube.writers.progress import progress_bar

_TILE_DEPTH = 2
"""A tile is 4 by 4 leaves, about 50 km: of a smaller one, most of each chunk would be wasted."""


class _Task(NamedTuple):
    shards: range
    parts: dict[int, Granule]
    """By the number of the granule that each is a part of."""


class _Done(NamedTuple):
    fields: list[tuple[HiveWritten, list[Source]]]
    tallies: dict[int, Tally]


def _work(job: Job, task: _Task) -> _Done:
    # A task that is run again must not count on top of its first run.
    parts = {number: part.fresh() for number, part in task.parts.items()}
    fields = list(job.write(list(parts.values()), lambda _: None, shards=task.shards))
    return _Done(fields, {number: part.tally for number, part in parts.items()})


def _granules(sources: Sequence[PointSource]) -> list[Granule]:
    for source in sources:
        if not isinstance(source, Granule):
            raise UsageError(
                f"scheduler= shares out granules by their indexes, and {source.file.name} is "
                f"{source.file.kind}; ingest it without"
            )
        if not (source.file.local or source.file.stored.waits):
            raise UsageError(f"workers cannot open {source.file.name}; give its path or URL")
    return [source for source in sources if isinstance(source, Granule)]


def _tasks(granules: Sequence[Granule], job: Job) -> list[_Task]:
    orders = job.options.grid
    depth = min(_TILE_DEPTH, orders.shard)
    grid = orders.shard - depth, orders.cell, job.options.convention
    tiles: dict[int, dict[int, Granule]] = defaultdict(dict)
    with contextlib.closing(ahead(lambda granule: granule.split(*grid), granules)) as splits:
        for number, parts in enumerate(splits):
            for word, part in parts.items():
                tiles[int(morton.to_nested(word)[0])][number] = part
    return [_Task(range(t * 4**depth, (t + 1) * 4**depth), tiles[t]) for t in sorted(tiles)]


def _whole(parts: Sequence[Source]) -> list[Source]:
    """Join the descriptions of each beam's parts."""
    beams: dict[object, Source] = {}
    for part in parts:
        seen = beams.setdefault(key := (part.location, part.version, part.beam), part)
        if seen is not part and seen.spans is not None:
            beams[key] = replace(seen, spans=[*seen.spans, *(part.spans or ())])
    return list(beams.values())


def write_on_cluster(
    job: Job, sources: Sequence[PointSource], notes: Notes, scheduler: str, *, progress: bool
) -> HiveWritten:
    """Do `Job.write` in parts. Parts that an earlier run committed change nothing."""
    granules = _granules(sources)
    if not (job.store.is_local or job.store.waits) or job.store.name.startswith("memory:"):
        raise UsageError(f"workers cannot write to {job.store.name}; give a shared path or a URL")
    # A worker already runs a task on each of its cores.
    work = functools.partial(_work, replace(job, threads=job.threads or 1))
    with open_runner(scheduler, waits=False) as run:
        tasks = _tasks(granules, job)
        with progress_bar("Ingesting", len(tasks), "tiles", shown=progress) as done:
            results = run(work, tasks, done)
    for result in results:
        for number, tally in result.tallies.items():
            granules[number].tally.absorb(tally)
    for granule in granules:
        notes.add(granule)
    reports = []
    for number, options in enumerate(job.fields):
        own = [result.fields[number] for result in results]
        described = _whole([source for _, parts in own for source in parts])
        written = [part for part, _ in own]
        reports.append(finish_parts(job.store, described, options, written, threads=job.threads))
    return reports[0]
