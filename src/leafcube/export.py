"""Saving the tensors of a leaf, a hive or an area."""

import posixpath
from collections.abc import Mapping
from typing import Any

from leafcube._redaction import redacting
from leafcube.hive import Hive
from leafcube.readers.hive.leaf import area_word
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, StoreLike, open_store
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.writers.export import Exported, to_npz, to_zarr
from leafcube.writers.export.job import Job, find_origin


@redacting()
def export_tensors(
    store: StoreLike | Hive,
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
    if isinstance(store, Hive) and storage_options:
        raise ValueError("storage_options goes to open_hive; the hive given here is already open")
    source = store._catalog if isinstance(store, Hive) else open_store(store, storage_options)
    origin = find_origin(source, field, area or {}, hive_options or {}, word, allow_uncommitted)
    job = Job(origin.scan, options, word, skip_bad_leaves).settled(origin.nodes)
    with unwinding_on_sigterm():
        if suffix == ".npz":
            return to_npz(job, origin, target, compress, progress)
        return to_zarr(job, origin, target, scheduler, overwrite, progress)
