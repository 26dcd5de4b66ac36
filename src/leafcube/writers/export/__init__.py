"""The tensors of a leaf, a hive or an area, saved as an ``.npz`` file or a sharded Zarr group."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.zarr.nodes import Document
from leafcube.store import Store, open_store
from leafcube.writers.export.job import Job, Origin, fingerprint
from leafcube.writers.export.npz import npz_bytes
from leafcube.writers.export.parts import BlockForm, Part, common_form, current_state, make_part
from leafcube.writers.export.runners import Runner, open_runner
from leafcube.writers.export.zarr_store import ZarrExport
from leafcube.writers.progress import counted, progress_bar

__all__ = ["Exported", "to_npz", "to_zarr"]


@dataclass(frozen=True, slots=True)
class Exported:
    """What an export holds. Its ``str`` is a sentence that says so."""

    output: str
    blocks: int
    leaves: int
    """How many leaves gave a block."""
    skipped: dict[str, str]
    """Why each bad leaf was left out, by its id."""
    was_complete: bool = False
    """An earlier run had finished it, and nothing was done."""
    doubtful_weight: float = 0.0
    """With ``when``, the weight of the blocks' merged centroids that straddle a bound."""

    def __str__(self) -> str:
        text = f"{self.output}: {counted(self.blocks, 'block')} from {counted(self.leaves, 'leaf')}"
        text += f"; {len(self.skipped):,} skipped" * bool(self.skipped)
        text += f"; a weight of {self.doubtful_weight:g} straddles the period" * bool(
            self.doubtful_weight
        )
        return text + "; it was complete already" * self.was_complete


def _make_parts(
    job: Job, origin: Origin, folder: Store, run: Runner, progress: bool, *, durable: bool
) -> tuple[list[Part], BlockForm, Document]:
    """Return each leaf's part, the form of all blocks, and the counts that `Exported` tells."""
    with progress_bar("Reading", len(origin.nodes), "leaves", shown=progress) as done:
        parts = run(functools.partial(make_part, job, folder, durable=durable), origin.nodes, done)
    for absence in (absence for part in parts for absence in part.absences):
        warn(absence)
    skipped = {part.leaf: part.problem for part in parts if part.problem is not None}
    sizes = [len(part.rows) for part in parts if len(part.rows)]
    if skipped and not sizes:
        raise FormatError(f"no leaf could be read; the first: {next(iter(skipped.values()))}")
    if not sizes:
        job.scan.warn_empty()
    counts: Document = {"blocks": sum(sizes), "leaves": len(sizes), "skipped": skipped}
    if "when" in origin.description:
        counts["doubtful_weight"] = sum(part.doubtful_weight for part in parts)
    return parts, common_form(parts, job), counts


def to_npz(job: Job, origin: Origin, output: Store, compress: bool, progress: bool) -> Exported:
    if output.list():
        raise IsADirectoryError(f"{output.name} is a folder")
    counts: Document = {}

    def pieces(folder: Store, run: Runner) -> Iterator[bytes]:
        parts, form, found = _make_parts(job, origin, folder, run, progress, durable=False)
        counts.update(found)
        with progress_bar("Writing", found["blocks"], "blocks", shown=progress) as done:
            threads = job.options.threads
            yield from npz_bytes(folder, parts, form, done, compress=compress, threads=threads)

    waits = job.scan.store.waits
    with (
        tempfile.TemporaryDirectory(prefix="leafcube-") as scratch,
        open_runner(None, waits=waits) as run,
    ):
        # The work is done as the store asks for bytes, so an unwritable output fails at once.
        output.write("", pieces(open_store(scratch), run))
    return Exported(output.name, **counts)


def to_zarr(
    job: Job, origin: Origin, output: Store, scheduler: str | None, overwrite: bool, progress: bool
) -> Exported:
    export = ZarrExport(output, origin.description | job.settings(), overwrite=overwrite)
    source = job.scan.store
    if (record := export.finished) is not None:
        states = source.overlap(functools.partial(current_state, job), origin.nodes)
        if record.get("source_state") != fingerprint(states):
            raise FileExistsError(
                f"{output.name} is complete, but its leaves or its area have changed since; "
                "overwrite=True exports them again"
            )
        export.remove_parts()
        return Exported(
            output.name,
            record["blocks"],
            record["leaves"],
            record["skipped"],
            True,
            record.get("doubtful_weight", 0.0),
        )
    waits = output.waits or source.waits
    with open_runner(scheduler, waits=waits) as run:
        export.begin()
        parts, form, counts = _make_parts(job, origin, export.parts, run, progress, durable=True)
        summary = counts | {"source_state": fingerprint([part.state for part in parts])}
        export.assemble(parts, form, run, summary, progress)
    return Exported(output.name, **counts)
