"""Files built byte by byte from the format's description, and Python asdf as a strict oracle."""

import contextlib
import hashlib
import struct
import warnings

import lz4.block
import numpy as np

import leafcube as lc
from tests.support import needs

FRONT = """#ASDF 1.0.0
#ASDF_STANDARD 1.6.0
%YAML 1.1
%TAG ! tag:stsci.edu:asdf/
--- !core/asdf-1.1.0
"""
NDARRAY = "!core/ndarray-1.1.0"


def block(stored, label=b"", size=None, *, flags=0, checksum=None, spare=0, longer=0):
    size = len(stored) if size is None else size
    checksum = hashlib.md5(stored).digest() if checksum is None else checksum
    sizes = len(stored) + spare, len(stored), size
    header = struct.pack(">HI4sQQQ16s", 48 + longer, flags, label, *sizes, checksum)
    return b"\xd3BLK" + header + bytes(longer) + stored + b"\xaa" * spare


def lz4_chunks(data, step):
    chunks = [lz4.block.compress(data[at : at + step]) for at in range(0, len(data), step)]
    return b"".join(struct.pack(">I", len(chunk)) + chunk for chunk in chunks)


def lz4_block(data, step):
    return block(lz4_chunks(data, step), b"lz4", len(data))


def file_bytes(tree, *blocks, index=None):
    """``index`` turns the true offsets into those to list; None leaves the index out."""
    parts = [f"{FRONT}{tree}\n...\n".encode(), *blocks]
    if index:
        offsets = np.cumsum([len(part) for part in parts[:-1]]).tolist()
        parts.append(f"#ASDF BLOCK INDEX\n%YAML 1.1\n---\n{index(offsets)}\n...\n".encode())
    return b"".join(parts)


def node(datatype="uint8", shape=(4,), source=0, byteorder="little", **more):
    fields = {"source": source, "datatype": datatype, "byteorder": byteorder, "shape": list(shape)}
    return f"{NDARRAY} {{{', '.join(f'{key}: {value}' for key, value in (fields | more).items())}}}"


def opened(data, **options):
    """Open bytes that are in no file."""
    return lc.open_asdf({"": data}, **options)


def array_of(text, *blocks, **options):
    return opened(file_bytes(f"a: {text}", *blocks), **options).get_ndarray("a")


@contextlib.contextmanager
def their_file(path, *, strict=True):
    """Open with Python asdf. If ``strict``, with every check on and any warning an error."""
    asdf = needs.peer("asdf")
    with asdf.config_context() as config, warnings.catch_warnings():
        warnings.simplefilter("error" if strict else "ignore")
        config.validate_on_read, config.warn_on_failed_conversion = strict, not strict
        config.legacy_fill_schema_defaults = False
        with asdf.open(path, validate_checksums=strict, lazy_load=not strict) as file:
            yield file


def assert_same(actual, expected):
    """Equal in shape, type, mask and values, and native and C-ordered as results must be."""
    assert actual.shape == expected.shape
    assert actual.dtype == expected.dtype.newbyteorder("=")
    assert actual.flags.c_contiguous
    assert np.ma.isMaskedArray(actual) == np.ma.isMaskedArray(expected)
    for name in actual.dtype.names or [...]:
        ours, theirs = actual[name], expected[name]
        if ours.dtype.names:
            assert_same(ours.copy(), theirs)
            continue
        present = ~np.ma.getmaskarray(theirs)
        np.testing.assert_array_equal(~np.ma.getmaskarray(ours), present)
        np.testing.assert_array_equal(np.asarray(ours)[present], np.asarray(theirs)[present])
