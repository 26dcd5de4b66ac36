"""Compression through libraries, with every output bounded before its memory is taken.

Every function releases the GIL while it works. Errors say what is wrong with the bytes; the
caller adds which object they came from.
"""

import bz2
import functools
import lzma
import threading
import zlib
from collections.abc import Callable
from typing import Any

import zstandard

from leafcube.errors import FormatError

Buffer = bytes | bytearray | memoryview

_ZSTD_MAGIC = 0xFD2FB528
_ZSTD_SKIPPABLE_MAGIC = 0x184D2A50
_ZSTD_PIECE = 4 * 2**20
_BLOSC_HEADER = 16
_LZ4_BEST_RATIO = 255
_LZMA_MEMORY = 2**28
_STREAM_PIECE = 2**20


class _Contexts(threading.local):
    """A zstd context is costly to make and cannot be shared between threads."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self.compressors: dict[tuple[int, bool], zstandard.ZstdCompressor] = {}


_contexts = _Contexts()


def _too_large(codec: str, limit: int) -> FormatError:
    return FormatError(f"{codec} data expands to more than the {limit} bytes allowed")


def _damaged(codec: str, reason: object) -> FormatError:
    return FormatError(f"{codec} data is damaged: {reason}")


def _uint(data: Buffer, start: int, nbytes: int) -> int:
    return int.from_bytes(data[start : start + nbytes], "little")


def _check_zstd_frames(data: Buffer) -> None:
    """Walk the frame and block headers: the library's stream reader takes a cut for the end."""
    view, position = memoryview(data), 0
    while position < len(view):
        magic = _uint(view, position, 4)
        if magic & ~0xF == _ZSTD_SKIPPABLE_MAGIC:
            position += 8 + _uint(view, position + 4, 4)
            continue
        if magic != _ZSTD_MAGIC:
            raise _damaged("zstd", f"no frame starts at byte {position}")
        header = view[position : position + 18]
        position += zstandard.frame_header_size(header)
        last = 0
        while not last and position <= len(view):
            block = _uint(view, position, 3)
            last, repeats = block & 1, block >> 1 & 3 == 1
            position += 3 + (1 if repeats else block >> 3)
        position += header[4] & 4  # the flag for a checksum is also its length
    if position != len(view) or not position:
        raise _damaged("zstd", "it is truncated")


def _zstd(data: Buffer, limit: int) -> bytes:
    try:
        declared = zstandard.frame_content_size(data)
    except zstandard.ZstdError:
        raise _damaged("zstd", "it does not start with a frame header") from None
    if declared > limit:
        raise _too_large("zstd", limit)
    if declared > 0:
        try:
            return _contexts.decompressor.decompress(data, allow_extra_data=False)
        except zstandard.ZstdError:
            pass  # several frames, or damage that the general way will name
    pieces, room = [], limit
    try:
        _check_zstd_frames(data)
        reader = _contexts.decompressor.stream_reader(data, read_across_frames=True)
        while piece := reader.read(min(room + 1, _ZSTD_PIECE)):
            room -= len(piece)
            if room < 0:
                raise _too_large("zstd", limit)
            pieces.append(piece)
    except zstandard.ZstdError as error:
        raise _damaged("zstd", error) from None
    return b"".join(pieces)


def _streams(codec: str, start: Callable[[], Any], data: Buffer, limit: int) -> bytes:
    """Decompress one or more streams that follow each other."""
    view, pieces, room = memoryview(data), [], limit
    stream, position, step = start(), 0, _STREAM_PIECE
    while position < len(view):
        if stream.eof:
            # What follows a stream is copied, so many short ones are fed in short pieces.
            stream, step = start(), 256
        piece = view[position : position + step]
        try:
            pieces.append(stream.decompress(piece, room + 1))
        except (zlib.error, lzma.LZMAError, OSError) as error:
            raise _damaged(codec, error) from None
        room -= len(pieces[-1])
        if room < 0:
            raise _too_large(codec, limit)
        position += len(piece) - len(stream.unused_data)
        step = min(2 * step, _STREAM_PIECE)
    if not stream.eof:
        raise _damaged(codec, "it is truncated")
    return b"".join(pieces)


def _lzma(data: Buffer, limit: int, filters: Any = None) -> bytes:
    def start() -> lzma.LZMADecompressor:
        if filters is None:
            return lzma.LZMADecompressor(memlimit=_LZMA_MEMORY)
        try:
            return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=filters)
        except (ValueError, TypeError, OverflowError, lzma.LZMAError) as error:
            raise FormatError(f"lzma cannot use these filters: {error}") from None

    return _streams("lzma", start, data, limit)


def _blosc(data: Buffer, limit: int) -> bytes:
    from numcodecs import blosc

    # The library believes the header's lengths, and would read past a short buffer.
    if len(data) < _BLOSC_HEADER or _uint(data, 12, 4) != len(data):
        raise _damaged("blosc", f"its header does not describe these {len(data)} bytes")
    size = _uint(data, 4, 4)
    if size > min(limit, blosc.MAX_BUFFERSIZE):
        raise _too_large("blosc", min(limit, blosc.MAX_BUFFERSIZE))
    try:
        return blosc.decompress(data) if size else b""
    except RuntimeError as error:
        if data[2] >> 5 == 2:
            raise FormatError("blosc data uses snappy, which numcodecs is built without") from None
        raise _damaged("blosc", error) from None


def _lz4(data: Buffer, limit: int) -> bytes:
    import lz4.block

    size = _uint(data, 0, 4)
    if size > limit:
        raise _too_large("lz4", limit)
    if size > _LZ4_BEST_RATIO * len(data):
        raise _damaged("lz4", f"{len(data)} bytes cannot hold {size}")
    try:
        decoded: bytes = lz4.block.decompress(data)
    except (lz4.block.LZ4BlockError, ValueError) as error:
        raise _damaged("lz4", error) from None
    return decoded


_DECOMPRESSORS: dict[str, Callable[..., bytes]] = {
    "zstd": _zstd,
    "gzip": functools.partial(_streams, "gzip", lambda: zlib.decompressobj(31)),
    "zlib": functools.partial(_streams, "zlib", zlib.decompressobj),
    "bz2": functools.partial(_streams, "bz2", bz2.BZ2Decompressor),
    "lzma": _lzma,
    "blosc": _blosc,
    "lz4": _lz4,
}


def decompress(
    codec: str, data: Buffer, limit: int, *, exact: bool = False, **options: Any
) -> bytes:
    """Return at most ``limit`` decompressed bytes, or with ``exact`` just that many.

    ``codec`` is zstd, gzip, zlib, bz2, lzma (``filters=`` for a raw stream), blosc, or lz4: one
    block after its decoded size as a little-endian uint32. Frames or streams may follow each
    other. Damage, truncation, trailing bytes and a wrong size are a ``FormatError``.
    """
    decoded = _DECOMPRESSORS[codec](data, min(limit, 2**62), **options)
    if exact and len(decoded) != limit:
        raise FormatError(f"{codec} data holds {len(decoded)} bytes where {limit} are expected")
    return decoded


def _compress_zstd(data: Buffer, level: int = 3, checksum: bool = False) -> bytes:
    compressors = _contexts.compressors
    if (level, checksum) not in compressors:
        compressors[level, checksum] = zstandard.ZstdCompressor(level, write_checksum=checksum)
    return compressors[level, checksum].compress(data)


def _compress_blosc(
    data: Buffer,
    level: int = 5,
    cname: str = "lz4",
    shuffle: int = 1,
    blocksize: int = 0,
    typesize: int = 1,
) -> bytes:
    from numcodecs import blosc

    sizes = min(blocksize, 2**31 - 1), min(typesize, 2**31 - 1)
    encoded: bytes = blosc.compress(data, cname.encode(), level, shuffle, *sizes)
    return encoded


def _compress_lz4(data: Buffer, acceleration: int = 1) -> bytes:
    import lz4.block

    encoded: bytes = lz4.block.compress(data, mode="fast", acceleration=acceleration)
    return encoded


_COMPRESSORS: dict[str, Callable[..., bytes]] = {
    "zstd": _compress_zstd,
    "gzip": functools.partial(zlib.compress, wbits=31),
    "zlib": zlib.compress,
    "bz2": lambda data, level=9: bz2.compress(data, level),
    "lzma": lzma.compress,
    "blosc": _compress_blosc,
    "lz4": _compress_lz4,
}


def compress(codec: str, data: Buffer, **options: Any) -> bytes:
    """Return what :func:`decompress` undoes.

    The options are ``level`` (not for lz4 and lzma); zstd's ``checksum``; blosc's ``cname``,
    ``shuffle`` (0, 1 or 2), ``blocksize`` and ``typesize``; lz4's ``acceleration``; and those of
    ``lzma.compress``.
    """
    return _COMPRESSORS[codec](data, **options)
