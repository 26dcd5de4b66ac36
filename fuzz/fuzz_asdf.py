"""Fuzz the ASDF header, block and ndarray parsers with atheris.

    export NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d)
    python fuzz/fuzz_asdf.py TARGET -max_total_time=120

TARGET is ``header``, ``block``, ``ndarray`` (a node's text) or ``fields`` (a node that is always
valid YAML). The other arguments are libFuzzer's.

A finding is any error but ``FormatError`` or an absent external file, or a value that differs
from NumPy's.
"""

import contextlib
import struct
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

import leafcube.kernels.tiles

with atheris.instrument_imports(include=["leafcube"]):
    import leafcube as lc
    from leafcube.formats.asdf import codecs, layout
    from leafcube.readers.asdf import AsdfArray

FRONT = b"#ASDF 1.0.0\n#ASDF_STANDARD 1.6.0\n%YAML 1.1\n%TAG ! tag:stsci.edu:asdf/\n---\n"
PAYLOAD = bytes(range(96))
VIEW = b"{source: %d, datatype: int16, byteorder: big, shape: ['*', 3], offset: 1}"
TREE = b"a: !core/ndarray-1.1.0 %s\nb: !core/ndarray-1.1.0 %s\n...\n" % (VIEW % 0, VIEW % -1)
NODES = [
    b"{source: 0, datatype: float32, byteorder: big, shape: [3, 2], strides: [-4, 13], offset: 9}",
    b"{source: 1, datatype: complex64, byteorder: little, shape: ['*', 2], mask: .nan}",
    b"{source: -1, byteorder: big, shape: [2], datatype: [bool8, [ascii, 3],"
    b" {name: x, datatype: [uint16], shape: [2], byteorder: little}]}",
    b"{data: [[1, null], [3, 4]], datatype: uint8, mask: !core/ndarray-1.1.0 [true, no]}",
    b"{data: &d [[a, [1.5, 2]]], datatype: [[ucs4, 2], {datatype: float16, shape: [2]}], x: *d}",
    b"{<<: {data: [!core/complex-1.0.0 1-2j]}, shape: {$ref: '#/a/s'}, s: [1], mask: 0}",
]
KEYS = ["source", "data", "shape", "strides", "offset", "mask", "datatype", "byteorder", "name"]
ATOMS = [
    *map(str, [0, 1, 2, 3, -1, -7, 96, 2**31, 2**40, 2**63 - 1, -(2**63), 10**400, 1.5]),
    *["null", "true", ".nan", ".inf", "'*'", "''", "x", "é", "2020-01-01", "!!binary /w=="],
    *["ascii", "ucs4", "bool8", "uint64", "float16", "complex64", "big", "little"],
    *[
        "!core/complex-1.0.0 1j",
        "!core/ndarray-1.1.0 [true]",
        "{$ref: '#/a'}",
        "{$ref: '#/a/data'}",
    ],
]
WORDS = [*KEYS, *(atom for atom in ATOMS if atom.isascii() and len(atom) < 64), "<<: ", "&a", "*a"]


def block(label):
    stored = b"".join(codecs.encode(label, memoryview(PAYLOAD), 1, 1))
    if label == "lz4":  # in several chunks
        parts = (codecs.encode(label, memoryview(PAYLOAD)[at:][:32], 1, 1) for at in (0, 32, 64))
        stored = b"".join(b"".join(chunk) for chunk in parts)
    return layout.pack_header(label, len(stored), len(PAYLOAD), None) + stored


def with_node(node):
    return FRONT + b"a: !core/ndarray-1.1.0 %s\n...\n" % node + BLOCKS[None] + BLOCKS["lz4"]


def drawn_node(data):
    """Start from a sound node, and let ``data`` replace its fields with nests of awkward values."""
    choices = atheris.FuzzedDataProvider(data)

    def value(depth):
        form, count = choices.ConsumeIntInRange(0, 4), choices.ConsumeIntInRange(0, 3)
        if form < 2 or depth == 4:
            return choices.PickValueInList(ATOMS)
        if form < 4:
            return f"[{', '.join(value(depth + 1) for _ in range(count))}]"
        return mapping({}, count, depth + 1)

    def mapping(fields, count, depth):
        fields = fields | {choices.PickValueInList(KEYS): value(depth) for _ in range(count)}
        return f"{{{', '.join(f'{key}: {text}' for key, text in fields.items())}}}"

    in_block = {"source": 1, "datatype": "int16", "byteorder": "big", "shape": "[2, 3]"}
    sound = choices.PickValueInList([in_block, {"data": "[[1, 2], [3, 4]]"}])
    return mapping(sound, choices.ConsumeIntInRange(1, 4), 0).encode()


BLOCKS = {label: block(label) for label in (None, *codecs.CODECS)}
STREAM = layout.MAGIC + struct.pack(">HI44x", 48, layout.STREAMED) + PAYLOAD
TARGETS = {
    "header": (
        lambda data: data,
        [FRONT + TREE + BLOCKS[None] + layout.pack_index([len(FRONT + TREE)]), FRONT + b"...\n"],
    ),
    "block": (
        lambda data: FRONT + TREE + data,
        [*(stored + STREAM for stored in BLOCKS.values()), BLOCKS["lz4"] + layout.pack_index([9])],
    ),
    "ndarray": (with_node, NODES),
    "fields": (lambda data: with_node(drawn_node(data)), [bytes(range(n, 99)) for n in range(9)]),
}


def check(array: AsdfArray):
    values = np.asarray(array.read_all())
    if values.size:
        values.tolist()  # every element must be one that Python can hold
    if array.dtype.kind in "iufc" and array.storage == "internal" and array.size:
        stored = array.dtype.newbyteorder(">" if array.byteorder == "big" else "<")
        expected = np.ndarray(array.shape, stored, array.data(), array.offset, array.strides)
        assert np.array_equal(values, expected, equal_nan=True)
    if array.dtype.kind in "iu" and array.ndim and array.size:
        assert np.array_equal(np.asarray(array[::-2]), values[::-2])
        array.read_all("int8", overflow="clamp")


def read(data):
    store = {"": data}
    with contextlib.suppress(lc.FormatError, FileNotFoundError):
        file = lc.open_asdf(store, max_decoded_bytes=2**16, threads=1)
        assert str(file)
        assert isinstance(file.tree, dict)
        for array in file.arrays.values():
            with contextlib.suppress(lc.FormatError):
                check(array)
        file.validate_checksums()


def main():
    whole_file, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        words.write_text("".join(f'"{word}"\n' for word in WORDS))
        arguments = [sys.argv[0], str(corpus), f"-dict={words}", "-max_len=1024", *sys.argv[2:]]
        atheris.Setup(arguments, lambda data: read(whole_file(data)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
