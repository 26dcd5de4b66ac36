"""An export as one ``.npz`` file, streamed from its parts."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from leafcube import pool
from leafcube.store import Store
from leafcube.writers.export.parts import STACKS, BlockForm, Part, chunk_codecs, columns, grouped

_BLOCKS_PER_READ = 64
_DECODED_BUDGET = 32 * 2**20


class _Outbox:
    """A file that cannot seek, and keeps what is written until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []

    def write(self, data: Any) -> int:
        self._pieces.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> list[Any]:
        pieces, self._pieces = self._pieces, []
        return pieces


def _blocks(
    folder: Store, parts: Sequence[Part], form: BlockForm, stack: str, threads: int
) -> Iterator[NDArray[Any]]:
    runs = (run for group in grouped(parts, _BLOCKS_PER_READ) for run in group)
    chunks = (chunk for run in runs for chunk in run.read(folder)[stack])
    codecs = chunk_codecs(form, stack)
    nbytes = int(np.prod(codecs.shape)) * codecs.dtype.itemsize
    return pool.ordered(
        codecs.decode, chunks, threads=threads, cost=lambda _: nbytes, budget=_DECODED_BUDGET
    )


def npz_bytes(
    folder: Store,
    parts: Sequence[Part],
    form: BlockForm,
    done: Callable[[int], object],
    *,
    compress: bool,
    threads: int,
) -> Iterator[bytes]:
    """Yield the file piece by piece, calling ``done(1)`` after each tensor."""
    small = columns(parts)
    small["skipped"] = np.array([part.leaf for part in parts if part.problem], str)
    # Under collapse_bins the stack is as deep as its deepest block.
    bins = int(small["n_bins"].max()) if len(small["n_bins"]) else form.bins
    shapes = {"tensors": (form.side, form.side, bins), "masks": (form.side, form.side)}
    outbox: Any = _Outbox()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(outbox, "w", method, compresslevel=1) as archive:
        for stack in STACKS:
            header = {
                "descr": chunk_codecs(form, stack).dtype.newbyteorder("<").str,
                "fortran_order": False,
                "shape": (len(small["ids"]), *shapes[stack]),
            }
            with archive.open(f"{stack}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                for block in _blocks(folder, parts, form, stack, threads):
                    member.write(
                        np.ascontiguousarray(block[..., : shapes[stack][-1]]).data.cast("B")
                    )
                    yield from outbox.take()
                    done(stack == "tensors")
        for name, values in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values, allow_pickle=False)
    yield from outbox.take()
