"""Compressed blocks as rows of chunks that decode apart."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from leafcube import pool
from leafcube.errors import FormatError
from leafcube.formats import compression
from leafcube.formats.asdf.layout import BlockHeader, Buffer

CODECS = {"zlib": "zlib", "bzp2": "bz2", "lz4": "lz4", "zstd": "zstd", "blsc": "blosc"}
"""The name in :mod:`leafcube.formats.compression` of each block label."""
_LZ4_FRAME = b"\x04\x22\x4d\x18"
_LENGTH = struct.Struct(">I")
_CHUNK_BYTES = 4 * 2**20
_LARGEST_BLOSC_CHUNK = 2**31 - 2**10


class Chunk(NamedTuple):
    """``nbytes`` at ``position`` of the stored bytes decode to ``size`` from byte ``start``."""

    codec: str
    position: int
    nbytes: int
    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


def codec_of(label: str | None) -> str:
    if label not in CODECS:
        raise FormatError(f"the compression {label!r} is not supported; {', '.join(CODECS)} are")
    return CODECS[label]


def next_chunk(
    header: BlockHeader, earlier: list[Chunk], peek: Callable[[int, int], bytes]
) -> Chunk:
    """Return the chunk after ``earlier``. ``peek(position, nbytes)`` gives bytes of the file."""
    codec, used = codec_of(header.compression), header.used_size
    whole = Chunk(codec, 0, used, 0, header.data_size)
    if codec not in ("lz4", "blosc") or used == 0:
        return whole
    at, start = (earlier[-1].position + earlier[-1].nbytes, earlier[-1].stop) if earlier else (0, 0)
    prefix = peek(header.data_position + at, min(16, used - at))
    if not earlier and codec == "lz4" and prefix.startswith(_LZ4_FRAME) and used < 0x04224D18:
        raise FormatError("it holds an LZ4 frame under the label lz4, which is not supported")
    # Blosc's own header starts with a version and has its length at byte 12.
    if (
        not earlier
        and codec == "blosc"
        and prefix[0]
        and prefix[12:] == struct.pack("<I", used % 2**32)
    ):
        return whole
    # Otherwise each chunk follows its length, and soon tells its decoded size.
    size_at = 4 if codec == "lz4" else 8
    nbytes, size = int.from_bytes(prefix[:4]), int.from_bytes(prefix[size_at:][:4], "little")
    chunk = Chunk(codec, at + _LENGTH.size, nbytes, start, size)
    room = used - chunk.position - nbytes
    if nbytes < size_at or room < 0:
        raise FormatError(
            f"{codec} chunk {len(earlier)} claims {nbytes} of the {used - at} bytes left"
        )
    if chunk.stop > header.data_size or (room == 0 and chunk.stop != header.data_size):
        raise FormatError(
            f"{codec} chunks 0 to {len(earlier)} decode to {chunk.stop} bytes, "
            f"but the header says {header.data_size}"
        )
    return chunk


def decode(chunk: Chunk, data: Buffer) -> bytes:
    if chunk.nbytes == chunk.size == 0:
        return b""
    return compression.decompress(chunk.codec, data, chunk.size, exact=True)


def encode(label: str | None, data: memoryview, itemsize: int, threads: int | None) -> list[Buffer]:
    """Return the parts of a block's stored bytes."""
    if label is None:
        return [data]
    codec = CODECS[label]
    options = {"typesize": itemsize if 0 < itemsize < 256 else 1} if codec == "blosc" else {}
    if codec != "lz4" and (codec != "blosc" or len(data) <= _LARGEST_BLOSC_CHUNK):
        return [compression.compress(codec, data, **options)]

    def compress(start: int) -> bytes:
        return compression.compress(codec, data[start : start + _CHUNK_BYTES], **options)

    chunks = pool.each(compress, range(0, len(data), _CHUNK_BYTES), threads=threads)
    return [part for chunk in chunks for part in (_LENGTH.pack(len(chunk)), chunk)]
