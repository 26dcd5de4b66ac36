"""A *part* is one leaf's blocks, compressed and stored: the unit of work and of resuming.

Leaves do not know how many blocks come before theirs, so parts are made first, in any order and
anywhere. The output is put together from them afterwards.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton, pool
from leafcube.errors import FormatError
from leafcube.formats.documents import parse_json
from leafcube.formats.zarr import nodes
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.formats.zarr.chain import Chain
from leafcube.readers.hive.levels import Holdings
from leafcube.readers.tensors.blocks import TensorBlock
from leafcube.store import Store
from leafcube.writers.export.job import Job

STACKS = ("tensors", "masks")
"""The arrays that have a chunk for each block. A part holds the two in turn, block by block."""

_TENSOR_BUDGET = 256 * 2**20
_ROW = np.dtype(
    [
        ("morton", "<u8"),
        ("windows", "<f8", 2),
        ("n_bins", "<i8"),
        ("clipped_weight", "<f8"),
        ("exact_occupancy", "?"),
        ("nbytes", "<i8", len(STACKS)),
    ]
)


class BlockForm(NamedTuple):
    """What all blocks of an export have in common."""

    side: int
    bins: int
    dtype: str

    def document(self, stack: str, blocks: int, per_shard: int) -> nodes.Document:
        sizes = {"row": self.side, "col": self.side, "bin": self.bins}
        if stack == "masks":
            del sizes["bin"]
        data_type, shape = "uint8" if stack == "masks" else self.dtype, list(sizes.values())
        return nodes.array({"block": blocks, **sizes}, data_type, [per_shard, *shape], [1, *shape])


@functools.lru_cache(maxsize=16)
def chunk_codecs(form: BlockForm, stack: str) -> Chain:
    """Return the codecs of one block's chunk, which has a leading axis of length 1."""
    meta = ArrayMetadata(form.document(stack, 1, 1))
    assert meta.inner_shape is not None
    return layout_of(meta).chain(meta.inner_shape, 2**62)  # max_block_bytes is the limit


@dataclass(frozen=True, slots=True)
class Part:
    leaf: str
    state: str
    """Names the stored part. It changes when the leaf does."""
    form: BlockForm | None
    """None if there are no blocks."""
    rows: NDArray[np.void]
    problem: str | None = None
    """Why the leaf was skipped, if it was."""
    doubtful_weight: float = 0.0
    absences: tuple[str, ...] = ()
    """Warnings for the caller, who may be on another machine."""


class _BadLeafError(Exception):
    """Carries a failure to read past the code that writes, whose own failures are never skipped."""

    def __init__(self, cause: ValueError | OSError) -> None:
        self.cause = cause


class _Encoded(NamedTuple):
    form: BlockForm
    row: tuple[Any, ...]
    bodies: list[bytes]
    doubtful_weight: float


def _encoded(block: TensorBlock, bins: int) -> _Encoded:
    tensor = block.tensor
    form, own_bins = BlockForm(len(tensor), bins, tensor.dtype.name), tensor.shape[2]
    if own_bins < bins:
        tensor = np.pad(tensor, [(0, 0), (0, 0), (0, bins - own_bins)])
    stacked = zip(STACKS, (tensor[None], block.mask[None]), strict=True)
    bodies = [chunk_codecs(form, stack).encode(values) for stack, values in stacked]
    row = block.morton_index, block.window, own_bins, block.clipped_weight, block.exact_occupancy
    return _Encoded(form, (*row, list(map(len, bodies))), bodies, block.doubtful_weight)


def _encoded_blocks(job: Job, holdings: Holdings) -> Iterator[_Encoded]:
    bins = job.options.rule.n_bins
    try:
        maker, pieces = job.plan(holdings)
        # The thread that makes a tensor compresses it too, while it is still in its cache.
        for blocks in pool.ordered(
            lambda piece: [_encoded(block, bins) for block in maker.blocks([piece])],
            job.scan.fetched([pieces]),
            threads=job.options.threads,
            cost=lambda piece: (piece.stop - piece.start) * bins * 4,
            budget=_TENSOR_BUDGET,
        ):
            yield from blocks
    except (ValueError, OSError) as error:
        raise _BadLeafError(error) from None


def _stored_part(folder: Store, leaf: str, state: str) -> Part | None:
    """Return the part that an earlier run finished, unless a crash of the machine damaged it."""
    if (data := folder.read(f"{state}.json")) is None:
        return None
    try:
        record = parse_json(data, state)
        rows = np.array(list(map(tuple, record["rows"])), _ROW)
        form = record["form"] and BlockForm(*record["form"])
        part = Part(leaf, state, form, rows, None, float(record.get("doubtful_weight", 0)))
        return part if folder.object(state).size() == rows["nbytes"].sum() else None
    except (ValueError, TypeError, KeyError, FileNotFoundError):
        return None


def _new_part(
    job: Job, folder: Store, leaf: str, holdings: Holdings, state: str, durable: bool
) -> Part:
    form, rows, doubtful = None, [], 0.0

    def chunks() -> Iterator[bytes]:
        nonlocal form, doubtful
        for block in _encoded_blocks(job, holdings):
            form, doubtful = block.form, doubtful + block.doubtful_weight
            rows.append(block.row)
            yield from block.bodies

    folder.write(state, chunks(), durable=durable)
    record = {"form": form, "rows": rows} | ({"doubtful_weight": doubtful} if doubtful else {})
    folder.write(f"{state}.json", nodes.dumped(record), durable=False)  # if torn, it is made again
    return Part(leaf, state, form, np.array(rows, _ROW), None, doubtful)


def _looked_at(job: Job, node: int) -> tuple[Holdings, str]:
    try:
        holdings = job.scan.holdings(node)
    except (ValueError, OSError) as error:
        raise _BadLeafError(error) from None
    return holdings, job.state(holdings)


def current_state(job: Job, node: int) -> str:
    """Return the ``state`` that the node's part would have now; empty if a stamp is bad."""
    try:
        return _looked_at(job, node)[1]
    except _BadLeafError:
        return ""


def make_part(job: Job, folder: Store, node: int, *, durable: bool) -> Part:
    """Store a node's part in ``folder``, unless it is there. Doing so twice at once is harmless."""
    leaf, state = job.scan.node_name(node), ""
    try:
        holdings, state = _looked_at(job, node)
        part = _stored_part(folder, leaf, state)
        part = part or _new_part(job, folder, leaf, holdings, state, durable)
        return replace(part, absences=tuple(holdings.absences))
    except _BadLeafError as bad:
        error = bad.cause
    if job.skip_bad_leaves:
        return Part(leaf, state, None, np.empty(0, _ROW), str(error))
    if leaf not in str(error):
        error.args = (f"leaf {leaf}: {error}",)
    raise error


def common_form(parts: Sequence[Part], job: Job) -> BlockForm:
    """Return the form of every block, or say why they cannot be stacked."""
    forms = {part.form: part.leaf for part in parts if part.form is not None}
    if len(forms) > 1:
        found = " and ".join(f"{f.dtype} of side {f.side} in {leaf}" for f, leaf in forms.items())
        raise FormatError(f"blocks differ between leaves, {found}; give block_order and dtype")
    dtype = job.options.dtype
    return next(iter(forms), BlockForm(1, job.options.rule.n_bins, str(dtype or "uint32")))


def columns(parts: Sequence[Part]) -> dict[str, NDArray[Any]]:
    """Return the small arrays of an export, each with one row for a block."""
    rows = np.concatenate([np.empty(0, _ROW), *(part.rows for part in parts)])
    ids = morton.to_decimal(rows["morton"])
    named = {name: rows[name] for name in _ROW.names or () if name != "nbytes"}
    return named | {"ids": np.array(ids.tolist(), str)}


class PartSlice(NamedTuple):
    """Consecutive blocks of one stored part."""

    state: str
    offset: int
    nbytes: NDArray[np.int64]
    """(blocks, stacks): the size of each chunk."""

    def read(self, folder: Store) -> dict[str, list[memoryview]]:
        """Return the encoded chunks of each stack."""
        data = folder.object(self.state).read_range(self.offset, int(self.nbytes.sum()))
        edges = itertools.pairwise([0, *self.nbytes.cumsum().tolist()])
        chunks = [data[start:stop] for start, stop in edges]
        return {stack: chunks[i :: len(STACKS)] for i, stack in enumerate(STACKS)}


def grouped(parts: Sequence[Part], size: int) -> list[list[PartSlice]]:
    """Cut the blocks of all parts, in order, into groups of ``size``."""
    groups: list[list[PartSlice]] = []
    room = 0
    for part in parts:
        nbytes, offset = part.rows["nbytes"], 0
        while len(nbytes):
            if not room:
                groups.append([])
                room = size
            run = PartSlice(part.state, offset, nbytes[:room])
            groups[-1].append(run)
            nbytes, offset = nbytes[room:], offset + int(run.nbytes.sum())
            room -= len(run.nbytes)
    return groups
