"""The tensors of a leaf, a hive or an area, saved as an ``.npz`` file or a sharded Zarr group."""

import contextlib
import functools
import posixpath
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.formats.zarr.nodes import Document
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.leaf import area_word
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, Store, StoreLike, open_store
from leafcube.writers.export.job import Job, Origin, find_origin, fingerprint
from leafcube.writers.export.npz import npz_bytes
from leafcube.writers.export.parts import BlockForm, Part, common_form, current_state, make_part
from leafcube.writers.export.runners import Runner, open_runner
from leafcube.writers.export.zarr_store import ZarrExport
from leafcube.writers.progress import counted, progress_bar

if TYPE_CHECKING:
    from leafcube.hive import Hive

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
    doubtful_weight: float = 0.0
    """With ``when``, the weight of the blocks' merged centroids that straddle a bound."""

    def __str__(self) -> str:
        text = f"{self.output}: {counted(self.blocks, 'block')} from {counted(self.leaves, 'leaf')}"
        text += f"; {len(self.skipped):,} skipped" * bool(self.skipped)
        text += f"; a weight of {self.doubtful_weight:g} straddles the period" * bool(
            self.doubtful_weight
        )
        return text + "; it was complete already" * self.was_complete


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM clean up as Ctrl-C does, and only then end the process as it would have."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    received = []

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        received.append(number)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for number in received:
            signal.raise_signal(number)


def _make_parts(
    job: Job, origin: Origin, folder: Store, run: Runner, progress: bool
) -> tuple[list[Part], BlockForm, Document]:
    """Return each leaf's part, the form of all blocks, and the counts that `Exported` tells."""
    with progress_bar("Reading", len(origin.nodes), "leaves", shown=progress) as done:
        parts = run(functools.partial(make_part, job, folder), origin.nodes, done)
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

    waits = job.scan.store.waits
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
        parts, form, counts = _make_parts(job, origin, export.parts, run, progress)
        summary = counts | {"source_state": fingerprint([part.state for part in parts])}
        export.assemble(parts, form, run, summary, progress)
    return Exported(output.name, **counts)


def export_tensors(
    store: "StoreLike | Hive",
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
    request is a ``FileExistsError`` unless ``overwrite``. ``store`` may be an open `Hive`.
    ``area`` holds the keywords of `Hive.select`, and ``hive_options`` those of `open_hive`.
    ``scheduler`` is a Dask address.
    The other options, and the errors, are those of `Hive.read_tensors`, so every count is kept.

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
    source = getattr(store, "_catalog", None)
    if not isinstance(source, Catalog):
        source = open_store(cast(StoreLike, store), storage_options)
    elif storage_options:
        raise ValueError("storage_options goes to open_hive; the hive given here is already open")
    origin = find_origin(source, field, area or {}, hive_options or {}, word, allow_uncommitted)
    job = Job(origin.scan, options, word, skip_bad_leaves).settled(origin.nodes)
    with _unwinding_on_sigterm():
        if suffix == ".npz":
            return _to_npz(job, origin, target, compress, progress)
        return _to_zarr(job, origin, target, scheduler, overwrite, progress)
