"""The tensors of a leaf, a hive or an area, saved as an ``.npz`` file or a sharded Zarr group."""

import functools
import posixpath
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.zarr.nodes import Document
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.leaf import area_word
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, Store, StoreLike, open_store
from leafcube.writers.export.job import Job, Origin, find_origin, fingerprint
from leafcube.writers.export.npz import npz_bytes
from leafcube.writers.export.parts import BlockForm, Part, common_form, current_state, make_part
from leafcube.writers.export.runners import Runner, open_runner
from leafcube.writers.export.zarr_store import ZarrExport
from leafcube.writers.progress import counted, progress_bar

__all__ = ["Exported", "export_tensors"]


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

    def __str__(self) -> str:
        text = f"{self.output}: {counted(self.blocks, 'block')} from {counted(self.leaves, 'leaf')}"
        text += f"; {len(self.skipped):,} skipped" * bool(self.skipped)
        return text + "; it was complete already" * self.was_complete


def _try_first_leaf(job: Job, origin: Origin) -> None:
    """Meet a wrong field or option before the output is touched."""
    for source in origin.sources:
        try:
            commit = Commit(source.store)
            job.plan(source, commit)
        except (FormatError, OSError):
            if not job.skip_bad_leaves:
                raise
            return
        if commit.stamp is not None:
            return


def _make_parts(
    job: Job, origin: Origin, folder: Store, run: Runner, progress: bool
) -> tuple[list[Part], BlockForm, Document]:
    """Return each leaf's part, the form of all blocks, and the counts that `Exported` tells."""
    with progress_bar("Reading", len(origin.sources), "leaves", shown=progress) as done:
        parts = run(functools.partial(make_part, job, folder), origin.sources, done)
    skipped = {part.leaf: part.problem for part in parts if part.problem is not None}
    sizes = [len(part.rows) for part in parts if len(part.rows)]
    if skipped and not sizes:
        raise FormatError(f"no leaf could be read; the first: {next(iter(skipped.values()))}")
    if not sizes and origin.catalog is not None:
        origin.catalog.warn_empty()
    elif not sizes:
        warn(f"{origin.description['source']} has no digest in {job.field} to export")
    counts = {"blocks": sum(sizes), "leaves": len(sizes), "skipped": skipped}
    return parts, common_form(parts, job), counts


def _to_npz(job: Job, origin: Origin, output: Store, compress: bool, progress: bool) -> Exported:
    if output.list():
        raise IsADirectoryError(f"{output.name} is a folder")
    counts: Document = {}

    def pieces(folder: Store, run: Runner) -> Iterator[bytes]:
        parts, form, found = _make_parts(job, origin, folder, run, progress)
        counts.update(found)
        with progress_bar("Writing", found["blocks"], "blocks", shown=progress) as done:
            threads = job.options.threads
            yield from npz_bytes(folder, parts, form, done, compress=compress, threads=threads)

    waits = any(source.store.waits for source in origin.sources[:1])
    with (
        tempfile.TemporaryDirectory(prefix="leafcube-") as scratch,
        open_runner(None, waits=waits) as run,
    ):
        # The work is done as the store asks for bytes, so an unwritable output fails at once.
        output.write("", pieces(open_store(scratch), run))
    return Exported(output.name, **counts)


def _to_zarr(
    job: Job, origin: Origin, output: Store, scheduler: str | None, overwrite: bool, progress: bool
) -> Exported:
    export = ZarrExport(output, origin.description | job.settings(), overwrite=overwrite)
    sources = origin.sources
    if (record := export.finished) is not None:
        states = sources[0].store.overlap(current_state, sources) if sources else []
        if record.get("source_state") != fingerprint(states):
            raise FileExistsError(
                f"{output.name} is complete, but its leaves or its area have changed since; "
                "--overwrite exports them again"
            )
        export.remove_parts()
        return Exported(output.name, record["blocks"], record["leaves"], record["skipped"], True)
    waits = output.waits or any(source.store.waits for source in sources[:1])
    with open_runner(scheduler, waits=waits) as run:
        export.begin()
        parts, form, counts = _make_parts(job, origin, export.parts, run, progress)
        summary = counts | {"source_state": fingerprint([part.state for part in parts])}
        export.assemble(parts, form, run, summary, progress)
    return Exported(output.name, **counts)


def export_tensors(
    store: StoreLike,
    field: str,
    output: StoreLike,
    *,
    area: Mapping[str, Any] | None = None,
    hive_options: Mapping[str, Any] | None = None,
    subtree: int | str | None = None,
    allow_uncommitted: bool = False,
    skip_bad_leaves: bool = False,
    compress: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    output_options: StorageOptions = None,
    **tensor_options: Any,
) -> Exported:
    """Save the blocks of a leaf or a hive, stacked on axis 0. This is ``leafcube tensors``.

    An ``output`` that ends in ``.npz`` is one file, deflated if ``compress``, and replaces an old
    one only when it is complete. Any other is a Zarr group, which the same call resumes; another
    request is a ``FileExistsError`` unless ``overwrite``. ``area`` holds ``bbox``, ``geometry`` or
    ``ids``, and ``hive_options`` the keywords of `open_hive`. ``scheduler`` is a Dask address.
    The other options, and the errors, are those of `read_tensors`.

    Examples
    --------
    >>> import leafcube as lc
    >>> import numpy as np
    >>> _ = lc.write_hive("exported", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> lc.export_tensors("exported", "h_tdigest", "exported.npz", n_bins=64).blocks
    1
    >>> with np.load("exported.npz") as saved:
    ...     saved["tensors"].shape, saved["windows"].tolist()
    ((1, 64, 64, 64), [[2.0, 0.5]])
    """
    target = open_store(output, output_options)
    suffix = posixpath.splitext(target.split()[1])[1].lower()
    if suffix not in ("", ".npz", ".zarr"):
        raise ValueError(f"the output must end in .npz or .zarr, got {target.name}")
    if suffix == ".npz" and scheduler is not None:
        raise ValueError("one process writes an .npz file; on a cluster, write a .zarr")
    if suffix != ".npz" and compress:
        raise ValueError("compress is for an .npz file; a Zarr export is always compressed")
    if scheduler is not None and tensor_options.get("threads") is None:
        tensor_options["threads"] = 1  # a worker already runs a task on each of its cores
    options = TensorOptions.checked(**tensor_options, out=None)
    word = None if subtree is None else area_word("subtree", subtree)
    source = open_store(store, storage_options)
    origin = find_origin(source, field, area or {}, hive_options or {}, word, allow_uncommitted)
    job = Job(origin.field, options, word, allow_uncommitted, skip_bad_leaves)
    _try_first_leaf(job, origin)
    if suffix == ".npz":
        return _to_npz(job, origin, target, compress, progress)
    return _to_zarr(job, origin, target, scheduler, overwrite, progress)
