"""Writing a plan as a Zarr array, a slab of chunks at a time."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from leafcube import pool
from leafcube._checks import integer
from leafcube.encoding.delta import LuxarDelta, LuxarDeltaV3
from leafcube.encoding.schemes.scheme import Coder, EncodingPlan, Errors, worst
from leafcube.encoding.storage.chunks import Objects, encode_rows
from leafcube.encoding.storage.compression import resolve_compressor
from leafcube.encoding.storage.transaction import PREVIOUS, Transaction, to_buffer

_SMALLEST_SLAB = 1 << 18
_LARGEST_SLAB = 1 << 23
_LARGEST_PADDED_CHUNK = 1 << 28  # elements
_FILTER_GAIN = 1.02


def node_path(group: Any, name: Any) -> str:
    """Return the path from the store's root to the group's member ``name``."""
    if not isinstance(group, zarr.Group):
        raise TypeError(f"zarr_group must be a zarr.Group, got {type(group).__name__}")
    if not isinstance(name, str):
        raise TypeError(f"an array's name must be a string, got {name!r}")
    parts = [part for part in name.replace("\\", "/").split("/") if part]
    if not parts or {".", "..", "zarr.json", ".zarray", ".zattrs", ".zgroup", PREVIOUS} & set(
        parts
    ):
        raise ValueError(f"{name!r} cannot name an array")
    return "/".join([group.path, *parts] if group.path else parts)


def add_parents(transaction: Transaction, group: zarr.Group, path: str) -> None:
    """Create the groups between ``group`` and ``path`` that do not exist yet."""
    parent = path.rpartition("/")[0]
    if parent == group.path:
        return
    add_parents(transaction, group, parent)
    if transaction.zarr_format == 3:
        key, document = "zarr.json", {"attributes": {}, "zarr_format": 3, "node_type": "group"}
        (found,) = transaction.get([f"{parent}/{key}"])
        is_array = found is not None and json.loads(found.to_bytes()).get("node_type") != "group"
    else:
        key, document = ".zgroup", {"zarr_format": 2}
        found, array = transaction.get([f"{parent}/{key}", f"{parent}/.zarray"])
        is_array = array is not None
    if is_array:
        raise ValueError(f"{path!r} cannot be written inside the array {parent!r}")
    if found is None:
        transaction.put(f"{parent}/{key}", to_buffer(document))


def slabs(shape: tuple[int, ...], chunk_rows: int) -> list[slice]:
    """Cut the first axis on chunk boundaries, into slabs worth a call to zarr and a thread."""
    size = math.prod(shape)
    if size == 0:
        return []
    wanted = min(max(size // max(8, 4 * pool.thread_count()), _SMALLEST_SLAB), _LARGEST_SLAB)
    step = chunk_rows * max(1, wanted // (size // shape[0] * chunk_rows))
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


def _chunk_shape(chunks: Any, plan: EncodingPlan, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the caller's chunk shape for the stored array, or None to let zarr choose."""
    whole = tuple(max(1, length) for length in shape)
    if plan.stands_in or chunks is False:
        return whole
    if chunks is None or chunks is True or (isinstance(chunks, str) and chunks == "auto"):
        return None
    if not isinstance(chunks, Iterable):
        side = integer("chunks", chunks)
        chunks = (side, *(min(side, length) for length in whole[1:]))
    lengths = tuple(chunks)
    if len(lengths) not in (len(shape), plan.data.ndim):
        raise ValueError(f"chunks {lengths} do not match data of shape {plan.data.shape}")
    result = tuple(
        full if length in (None, -1) else integer("chunks", length, 1)
        for length, full in zip(lengths, whole, strict=False)
    )
    if math.prod(result) > max(_LARGEST_PADDED_CHUNK, math.prod(shape)):
        raise ValueError(f"chunks {result} are far larger than the array, {shape}")
    return result


def _size(objects: Objects) -> int:
    return sum(map(len, objects.values()))


class Writer:
    """One planned array. Making it checks the arguments; only ``write`` touches the store."""

    def __init__(self, plan: EncodingPlan, zarr_format: Any, chunks: Any, compressor: Any) -> None:
        self.plan, self.zarr_format = plan, zarr_format
        self.coder = Coder(plan.scheme, plan.data)
        self.compressor = resolve_compressor(compressor, plan.scheme.stored_dtype, zarr_format)
        shape = plan.scheme.stored_shape(plan.data.shape)
        chunk_shape = _chunk_shape(chunks, plan, shape)
        self.metadata = self._metadata(shape, chunk_shape, None)
        whole_rows = len(shape) == 1 or (chunk_shape or ())[1:] == shape[1:2] == shape[1:]
        if compressor is not None and plan.may_filter and whole_rows and plan.data.size:
            delta = self._delta_if_it_pays(shape)
            if delta is not None:
                self.metadata = self._metadata(shape, self.metadata.chunks, delta)

    def _metadata(self, shape: tuple[int, ...], chunks: Any, delta: Any) -> Any:
        return zarr.create_array(
            MemoryStore(),
            shape=shape,
            dtype=self.plan.scheme.stored_dtype.name,  # zarr does not know C's long long
            chunks=chunks or "auto",
            filters=delta and [delta],
            compressors=self.compressor,
            fill_value=0,
            order="C" if self.zarr_format == 2 else None,
            zarr_format=self.zarr_format,
        ).metadata

    def _delta_if_it_pays(self, shape: tuple[int, ...]) -> Any:
        """Compress the middle chunk with and without the delta filter, and keep the better."""
        rows = self.metadata.chunks[0]
        start = (math.ceil(shape[0] / rows) - 1) // 2 * rows
        codes, _ = self.coder.encode(slice(start, start + rows))
        kind = LuxarDeltaV3 if self.zarr_format == 3 else LuxarDelta
        delta = kind(codes.size // len(codes), 8 * codes.itemsize)

        def compressed_size(trial: Any) -> int:
            metadata = self._metadata(codes.shape, codes.shape, trial)
            return _size(encode_rows(metadata, slice(0, len(codes)), codes))

        plain, filtered = pool.each(compressed_size, (None, delta))
        return delta if plain > _FILTER_GAIN * filtered else None

    def write(self, transaction: Transaction, path: str, old: Objects) -> tuple[int, Errors]:
        """Put the array in the place of ``old``; return its stored bytes and worst errors."""
        attributes = {"encoding": self.plan.encoding, **self.plan.other_attributes}
        metadata = self.metadata.update_attributes(attributes)
        documents = metadata.to_buffer_dict(default_buffer_prototype())
        parts = slabs(self.metadata.shape, self.metadata.chunks[0])

        def write_chunks(put: Callable[[Objects], None]) -> list[tuple[int, Errors]]:
            def write_slab(rows: slice) -> tuple[int, Errors]:
                codes, errors = self.coder.encode(rows)
                if not np.isfinite(errors.absolute):
                    raise ValueError(f"values would overflow {self.plan.scheme.dtype} on decoding")
                put(chunks := encode_rows(self.metadata, rows, codes))
                return _size(chunks), errors

            # A third of the slabs at most are in memory; with few, threads share each one.
            threads = min(pool.thread_count(), max(1, len(parts) // 3))
            return pool.each(write_slab, parts, threads=threads)

        results = transaction.replace(path, old, documents, write_chunks)
        stored = _size(documents) + sum(size for size, _ in results)
        return stored, worst([self.plan.errors, *(errors for _, errors in results)])
