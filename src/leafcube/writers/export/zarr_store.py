"""An export as a sharded Zarr group, with a record of whose it is and how far along."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import shard
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.zarr import nodes
from leafcube.formats.zarr.array import ArrayMetadata
from leafcube.formats.zarr.nodes import DOCUMENT, Document
from leafcube.formats.zarr.pipeline import CodecPipeline
from leafcube.store import Store
from leafcube.store.disk import is_draft
from leafcube.writers.export.job import fingerprint
from leafcube.writers.export.parts import STACKS, BlockForm, Part, PartSlice, columns, grouped
from leafcube.writers.export.runners import Runner
from leafcube.writers.progress import progress_bar

RECORD_KEY = "leafcube_export"
FORMAT = 1

_PARTS = "_parts"
_SHARD_BYTES = 2**27
"""Of tensors before compression, which typically leaves a twentieth."""
_MOST_PER_SHARD = 4096
_ROWS_PER_CHUNK = 2**16
# With a folder for each axis, every shard would lie four deep.
_FLAT_KEYS = {"chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}}}


def _own_record(store: Store) -> Document | None:
    """Return the record of the export at ``store``, None if nothing is there, or refuse."""
    data = store.read(DOCUMENT)
    if data is None:
        if not (names := store.list()):
            try:
                store.object().read_upto(0, 1)
            except (FileNotFoundError, IsADirectoryError):
                return None
        elif all(map(is_draft, names)):
            return None  # a run was killed in its very first write
        record = None
    else:
        record = parse_json(data, store.object(DOCUMENT).name)
    for key in ("attributes", RECORD_KEY):
        record = record.get(key) if isinstance(record, dict) else None
    if not isinstance(record, dict):
        raise FileExistsError(
            f"{store.name} exists and is not a leafcube export, so it is never overwritten; "
            "choose another output"
        )
    if record.get("format") != FORMAT or not isinstance(record.get("request"), dict):
        raise FormatError(
            f"{store.name} is an export of format {record.get('format')!r}, which this release "
            "cannot continue or replace; choose another output"
        )
    return record


def _write_shard(
    store: Store, parts: Store, documents: dict[str, Document], task: tuple[int, list[PartSlice]]
) -> None:
    number, runs = task
    chunks = [run.read(parts) for run in runs]
    shards = {}
    for stack in STACKS:
        meta = ArrayMetadata(documents[stack])
        assert meta.chunk_shape is not None
        bodies = [body for by_stack in chunks for body in by_stack[stack]]
        absent = [None] * (meta.chunk_shape[0] - len(bodies))
        shards[f"{stack}/{_key(meta, number)}"] = shard.pack(meta, [*bodies, *absent])
    store.write_all(shards)


def _key(meta: ArrayMetadata, number: int) -> str:
    return meta.chunk_key([number] + [0] * (len(meta.shape) - 1))


def _write_column(store: Store, values: NDArray[Any]) -> Document:
    sizes = dict(zip(("block", "offset_gain"), values.shape, strict=False))
    rows = max(min(len(values), _ROWS_PER_CHUNK), 1)
    data_type = "string" if values.dtype.kind == "U" else values.dtype.name
    document = nodes.array(sizes, data_type, [rows, *values.shape[1:]]) | _FLAT_KEYS
    meta = ArrayMetadata(document)
    pipeline = CodecPipeline.resolve(meta)
    for start in range(0, len(values), rows):
        chunk, some = np.zeros(pipeline.shape, values.dtype), values[start : start + rows]
        chunk[: len(some)] = some
        store.write(_key(meta, start // rows), pipeline.encode(chunk))
    return document


class ZarrExport:
    """The output of one request. Making one checks what is there, and changes nothing."""

    def __init__(self, store: Store, request: Document, *, overwrite: bool) -> None:
        self._store, self._request = store, request
        self._record = record = _own_record(store)
        self.parts = store.child(f"{_PARTS}/{fingerprint(request)}")
        self.finished = record if record and record.get("complete") and not overwrite else None
        """The record of this very request, if it was carried out before."""
        if record is None or overwrite or record["request"] == request:
            return
        if record.get("complete") or self._has_parts(record["request"]):
            old = record["request"]
            changes = (
                f"{name} {old.get(name)!r}, not {value!r}"
                for name, value in request.items()
                if old.get(name) != value
            )
            raise FileExistsError(
                f"{store.name} is an export with other options ({'; '.join(changes)}); "
                "give the same, or overwrite=True to start again"
            )

    def _has_parts(self, request: Document) -> bool:
        names = self._store.list(f"{_PARTS}/{fingerprint(request)}")
        return any(name.endswith(".json") for name in names)

    def _mark(self, progress: Document, arrays: dict[str, Document] | None = None) -> None:
        root = nodes.group({RECORD_KEY: {"format": FORMAT, **progress, "request": self._request}})
        if arrays is not None:
            inline = {"kind": "inline", "must_understand": False, "metadata": arrays}
            root["consolidated_metadata"] = inline
        self._store.write(DOCUMENT, nodes.dumped(root))

    def begin(self) -> None:
        """Claim the output. A complete export stays whole until its successor's parts are made."""
        if self._record is None or not self._record.get("complete"):
            self._mark({"complete": False})

    def assemble(
        self, parts: Sequence[Part], form: BlockForm, run: Runner, summary: Document, progress: bool
    ) -> None:
        """Pack the parts into arrays, and only then mark the export complete."""
        store, small = self._store, columns(parts)
        self._check_shared(parts)
        self._mark({"complete": False})
        store.overlap(store.delete, [*STACKS, *small])
        blocks = len(small["ids"])
        block_bytes = form.side**2 * form.bins * np.dtype(form.dtype).itemsize
        per_shard = max(min(_SHARD_BYTES // block_bytes, _MOST_PER_SHARD, blocks), 1)
        documents = {name: form.document(name, blocks, per_shard) | _FLAT_KEYS for name in STACKS}
        tasks = list(enumerate(grouped(parts, per_shard)))
        with progress_bar("Packing", len(tasks), "shards", shown=progress) as done:
            run(functools.partial(_write_shard, store, self.parts, documents), tasks, done)
        for stack in STACKS:
            self._remove_drafts(stack)
        written = store.overlap(lambda name: _write_column(store.child(name), small[name]), small)
        documents = documents | dict(zip(small, written, strict=True))
        store.write_all({f"{name}/{DOCUMENT}": nodes.dumped(d) for name, d in documents.items()})
        self._mark({"complete": True, **summary}, documents)
        self.remove_parts()

    def _check_shared(self, parts: Sequence[Part]) -> None:
        if missing := {part.state for part in parts if part.form} - self.parts.list().keys():
            raise OSError(
                f"{self._store.name} lacks the parts of {len(missing)} leaves; on a cluster, the "
                "output must be storage that every worker shares with this machine"
            )

    def _remove_drafts(self, stack: str) -> None:
        """Remove what a worker that was killed had half written."""
        folder = self._store.child(stack)
        folder.overlap(folder.delete, filter(is_draft, folder.list()))

    def remove_parts(self) -> None:
        self._store.delete(_PARTS, durable=False)
