"""The parts of a file: opening lines, the tree's bounds, block headers and the block index."""

import hashlib
import re
import struct
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from leafcube.errors import FormatError
from leafcube.formats.asdf import limits, tree

Buffer = bytes | bytearray | memoryview

MAGIC = b"\xd3BLK"
INDEX_MARKER = b"#ASDF BLOCK INDEX"
FITS = b"SIMPLE  ="
_PACKINGS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
STREAMED = 0x1
_HEADER = struct.Struct(">4sHI4sQQQ16s")
HEADER_BYTES = _HEADER.size
_BEFORE_HEADER = 6  # the magic and header_size are not counted in header_size
_NO_CHECKSUM = bytes(16)

_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?#ASDF[ \t]+([0-9]{1,9})\.[0-9]+\.[0-9]+")
_STANDARD = re.compile(rb"^#ASDF_STANDARD[ \t]+([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", re.M)
_COMMENTS = re.compile(rb"(?:[\s\0]++|(?!#ASDF BLOCK INDEX)#[^\n]*+)*+")
_TREE_END = re.compile(rb"\n\.\.\.[ \t]*+(?:\r?\n|(?=\xd3BLK)|\Z)")


class Front(NamedTuple):
    """What comes before the blocks."""

    comments: bytes
    """The ``#ASDF`` line and the lines under it."""
    tree: bytes
    """The YAML document; empty if there is none."""
    end: int
    standard: tuple[int, ...] | None


def packing_of(head: bytes) -> str | None:
    """Name the codec of a file that is compressed as a whole, from its first bytes."""
    return next((codec for magic, codec in _PACKINGS.items() if head.startswith(magic)), None)


def read_front(head: bytes, whole: bool) -> Front | None:
    """Split the first bytes of a file, or return None if more are needed and ``whole`` is false."""
    first = _FIRST_LINE.match(head)
    if head.startswith(FITS):
        raise FormatError(
            "not an ASDF file but a FITS file (it starts with SIMPLE), which astropy.io.fits "
            "reads; ASDF inside FITS is not supported"
        )
    if first is None:
        raise FormatError(f"not an ASDF file: it starts with {head[:16]!r}, not b'#ASDF 1.0.0'")
    if int(first[1]) != 1:
        raise FormatError(f"only version 1 of the format is read, not {first[0].decode()!r}")
    comments = _COMMENTS.match(head, first[0].index(b"#"))
    start = end = comments.end() if comments else 0
    if start < len(head) and not head.startswith((MAGIC, INDEX_MARKER), start):
        last = _TREE_END.search(head, start)
        end = last.end() if last else len(head)
        # The magic is not UTF-8, so a tree cannot hold it.
        if (block := head.find(MAGIC, start, end)) >= 0 or (whole and not last):
            where = f"the block at byte {block}" if block >= 0 else "the end of the file"
            raise FormatError(f"the tree has no closing '...' line before {where}")
    if end > limits.TREE_BYTES:
        raise FormatError(f"the tree is larger than the limit of {limits.TREE_BYTES:,} bytes")
    if not whole and end + len(INDEX_MARKER) > len(head):
        return None
    standard = _STANDARD.search(head, 0, start)
    version = tuple(map(int, standard.groups())) if standard else None
    return Front(head[first[0].index(b"#") : start], head[start:end], end, version)


class BlockHeader(NamedTuple):
    """A block's header. Sizes are in bytes."""

    position: int
    """Where the block's magic is in its file."""
    header_size: int
    flags: int
    compression: str | None
    allocated_size: int
    used_size: int
    """Bytes as stored. The sizes of a streamed block are those that it really has."""
    data_size: int
    """Bytes once decoded."""
    checksum: bytes | None
    """The MD5 digest, if there is one."""

    @property
    def streamed(self) -> bool:
        return bool(self.flags & STREAMED)

    @property
    def data_position(self) -> int:
        """Where the stored bytes start in the file."""
        return self.position + _BEFORE_HEADER + self.header_size


def end_of(header: BlockHeader) -> int:
    return header.data_position + header.allocated_size


def read_header(data: Buffer, position: int, file_size: int) -> BlockHeader:
    """Parse the header in ``data``, the bytes at ``position``, and check it against the file."""
    where = f"the block at byte {position}"
    if bytes(data[:4]) != MAGIC:
        raise FormatError(f"expected a block at byte {position}, found {bytes(data[:8])!r}")
    if len(data) < HEADER_BYTES:
        raise FormatError(f"the file is truncated in the header of {where}")
    _, size, flags, label, allocated, used, decoded, checksum = _HEADER.unpack_from(data)
    if size < HEADER_BYTES - _BEFORE_HEADER:
        raise FormatError(f"{where} has a header_size of {size}; the least is 48")
    compression = label.rstrip(b"\0").decode("latin-1") or None
    room = file_size - (position + _BEFORE_HEADER + size)
    if flags & STREAMED:
        if compression:
            raise FormatError(f"{where} is both streamed and compressed")
        allocated = used = decoded = max(room, 0)
    if used > allocated:
        raise FormatError(f"{where} uses {used} bytes but has only {allocated} allocated")
    if used > room:
        raise FormatError(f"the file is truncated: {where} has {room} of its {used} bytes")
    if not compression and decoded != used:
        raise FormatError(f"{where} is not compressed, yet stores {used} bytes for {decoded}")
    checksum = None if checksum == _NO_CHECKSUM else checksum
    return BlockHeader(position, size, flags, compression, allocated, used, decoded, checksum)


def pack_header(
    compression: str | None, used: int, decoded: int, checksum: bytes | None, flags: int = 0
) -> bytes:
    if flags & STREAMED:
        used = decoded = 0
    label, size = (compression or "").encode("latin-1"), HEADER_BYTES - _BEFORE_HEADER
    return _HEADER.pack(MAGIC, size, flags, label, used, used, decoded, checksum or _NO_CHECKSUM)


def checksum_of(parts: Iterable[Buffer]) -> bytes:
    digest = hashlib.md5(usedforsecurity=False)
    for part in parts:
        digest.update(part)
    return digest.digest()


def read_index(tail: bytes, tail_position: int) -> list[int] | None:
    """Return the offsets in the index that ends ``tail``, and last the index's own.

    None means that there is no index, or that it is not a list of ascending offsets.
    """
    marker = tail.rfind(INDEX_MARKER)
    if marker < 0:
        return None
    try:
        offsets = tree.load(tail[marker:].rstrip(b"\0"))
    except FormatError:
        return None
    if not isinstance(offsets, list) or not offsets or {*map(type, offsets)} != {int}:
        return None
    offsets.append(tail_position + marker)
    return offsets if all(a + HEADER_BYTES <= b for a, b in pairwise(offsets)) else None


def pack_index(offsets: Iterable[int]) -> bytes:
    lines = "".join(f"- {offset}\n" for offset in offsets)
    return INDEX_MARKER + f"\n%YAML 1.1\n---\n{lines}...\n".encode()
