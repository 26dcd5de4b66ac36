"""Checks on the chunks of a LAZ file, whose counts and lengths lazrs would take on trust."""

import itertools
import struct
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.readers.points.las_checks import bytes_at, decoding
from leafcube.store.objects import StoredObject

_LARGEST_CHUNK_BYTES = 2**27
_SMALLEST_POINT_BYTES = 20
_LAYERS_OF_ITEM = {10: 9, 11: 1, 12: 2, 13: 1}
"""By the item's type: the point itself, colour, colour with infrared, and a wave packet."""
_EXTRA_BYTES = 14
"""The type of item that has a layer for each byte."""


class ChunkSize(NamedTuple):
    points: int
    nbytes: int


def settings_of(header: Any) -> bytes:
    """Return the record that says how the points are compressed."""
    lazrs = _checks.optional_module("lazrs", "las", "Reading LAZ")
    with decoding("its LAZ compression is damaged"):
        settings = bytes(header.vlrs.get("LasZipVlr")[0].record_data)
        if (size := lazrs.LazVlr(settings).item_size()) != header.point_format.size:
            raise ValueError(f"it is for points of {size} bytes")
    return settings


def _table(file: IO[bytes], size: int, start: int, settings: bytes) -> list[ChunkSize]:
    """Return the table of chunks, or nothing if it is lost: one thread can do without it."""
    lazrs = _checks.optional_module("lazrs", "las", "Reading LAZ")
    place = int.from_bytes(bytes_at(file, start, 8), "little", signed=True)
    if place <= start:  # a writer that could not seek puts it last
        place = int.from_bytes(bytes_at(file, size - 8, 8), "little", signed=True)
    if not start < place <= size - 8:
        return []
    count = int.from_bytes(bytes_at(file, place + 4, 4), "little")
    if count > size // _SMALLEST_POINT_BYTES:
        raise FormatError(f"its LAZ compression is damaged (it claims {count:,} chunks)")
    try:
        with decoding("its table of chunks is damaged"):
            file.seek(start)
            chunks = list(
                map(ChunkSize._make, lazrs.read_chunk_table(file, lazrs.LazVlr(settings)))
            )
    except FormatError:
        return []
    return chunks if sum(chunk.nbytes for chunk in chunks) <= size else []


class ChunkLayers:
    """From point format 6 on, a chunk begins with a point, a count and the lengths of its layers.

    lazrs fills that much memory before it reads a layer, up to 4 GB for each.
    """

    def __init__(self, settings: bytes) -> None:
        (count,) = struct.unpack_from("<H", settings, 32)
        items = np.frombuffer(settings, "<u2", 3 * count, 34).reshape(-1, 3)[:, :2].tolist()
        self.count = sum(
            n if kind == _EXTRA_BYTES else _LAYERS_OF_ITEM.get(kind, 0) for kind, n in items
        )
        self.head = struct.Struct(f"<{sum(n for _, n in items)}x{1 + self.count}I")

    def chunk(self, data: bytes | memoryview) -> ChunkSize | None:
        """Return what a chunk that begins with ``data`` says of itself, or None if it is cut."""
        if len(data) < self.head.size:
            return None
        points, *lengths = self.head.unpack_from(data)
        return ChunkSize(points, self.head.size + sum(lengths))


def _check_layers(
    stored: StoredObject, header: Any, settings: bytes, table: Sequence[ChunkSize]
) -> None:
    """Follow the chunks as the decoder will. Each must fit the file, and its row of the table."""
    if not (layers := ChunkLayers(settings)).count:
        return
    size, nbytes, place = stored.size(), layers.head.size, header.offset_to_point_data + 8
    starts = itertools.accumulate((chunk.nbytes for chunk in table), initial=place)
    listed = {at: chunk for at, chunk in zip(starts, table, strict=False) if at + nbytes <= size}
    heads = dict(
        zip(listed, stored.read_ranges([(at, nbytes) for at in listed], gap=0), strict=True)
    )
    (usual_points,), left = struct.unpack_from("<I", settings, 12), header.point_count
    while left > 0:
        own = layers.chunk(heads.get(place) or stored.read_upto(place, nbytes))
        due = listed.get(place) or ChunkSize(usual_points, own.nbytes if own else 0)
        if (
            own is None
            or own.nbytes != due.nbytes
            or place + own.nbytes > size
            or not 0 < min(due.points, left) <= own.points <= due.points
        ):
            raise FormatError(f"it is cut short or damaged, in the chunk at byte {place:,}")
        place, left = place + own.nbytes, left - own.points


def check_chunks(file: IO[bytes], stored: StoredObject, header: Any) -> bool:
    """Refuse damaged chunks. Return whether they may be decoded several at a time, each whole.

    lazrs ends the process if it cannot have the memory that a damaged count asks for.
    """
    settings = settings_of(header)
    table = _table(file, stored.size(), header.offset_to_point_data, settings)
    _check_layers(stored, header, settings, table)
    most = _LARGEST_CHUNK_BYTES // header.point_format.size
    return bool(table) and all(chunk.points <= most for chunk in table)
