"""Damaged and hostile files: each is a FormatError that names its cause, and soon."""

import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from tests.readers.asdf.support import FRONT, NDARRAY, block, file_bytes, lz4_block, node, opened

pytestmark = pytest.mark.kernels

GOOD = block(b"abcd")


def read_everything(data, **options):
    with opened(data, **options) as file:
        return file.tree, [array.read_all().tolist() for array in file.arrays.values()]


def with_field(at, value):
    return GOOD[:at] + value + GOOD[at + len(value) :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an ASDF file"),
        (b"SIMPLE  =     T", "not an ASDF file.*SIMPLE"),
        (b"#ASDF 2.0.0\n", "only version 1"),
        (FRONT.encode() + b"a: 1\n", "no closing '...' line before the end"),
        (FRONT.encode() + b"a: 1\n" + GOOD + b"\n...\n", "no closing '...' line before the block"),
        (file_bytes("a: [1"), "line 7"),
        (file_bytes("a: X").replace(b"X", b"\xff"), "not UTF-8"),
        (file_bytes("- 1"), "root of the tree must be a mapping"),
        (file_bytes("a: 1\n---\nb: 2"), "second document"),
        (file_bytes("a: *b"), r"\*b has no anchor"),
        (file_bytes("? [1]\n: 2"), "a key is a mapping or a list"),
        (file_bytes("a: {<<: 5}"), "only mappings can be merged"),
    ],
)
def test_a_damaged_front(data, cause):
    with pytest.raises(lc.FormatError, match=cause):
        opened(data)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "there is no block -1"),
        (GOOD[:30], "truncated in the header"),
        (GOOD[:-1], "truncated: the block at byte .* has 3 of its 4 bytes"),
        (GOOD + with_field(1, b"X"), "expected a block at byte"),
        (with_field(4, b"\0\x2f"), "header_size of 47"),
        (with_field(4, b"\xff\xff"), "truncated"),
        (with_field(6, b"\0\0\0\1zlib"), "streamed and compressed"),
        (with_field(10, b"xz\0\0"), "compression 'xz' is not supported"),
        (with_field(10, b"zlib"), "zlib data is damaged"),
        (with_field(10, b"lz4\0"), "lz4 chunk 0 claims"),
        (with_field(14, struct.pack(">Q", 3)), "only 3 allocated"),
        (with_field(22, struct.pack(">Q", 2**64 - 1)), "allocated"),
        (with_field(30, struct.pack(">Q", 5)), "not compressed, yet"),
        (block(b"\x04\x22\x4d\x18" + bytes(20), b"lz4", 4), "LZ4 frame"),
    ],
)
def test_a_damaged_block(payload, cause):
    with pytest.raises(lc.FormatError, match=f"<dict>: a: .*{cause}"):
        read_everything(file_bytes(f"a: {node(source=-1)}", payload))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (node(shape=[5]), "outside its block"),
        (node(offset=1), "outside its block"),
        (node(strides=[-1]), "outside its block"),
        (node(strides=[2**62]), "outside its block"),
        (node(offset=-1), "offset must"),
        (node(strides=[1, 1]), "strides must"),
        (node(shape=[-1]), "shape must"),
        (node(shape=[1, "*"]), "shape must"),
        (node(shape=[1] * 33), "at most 32"),
        (node(shape=[0, 2**40, 2**40]), "too large"),
        (node(shape=["*"], strides=[-1]), "run forwards"),
        (node(source=1), "no block 1"),
        (node(source="true"), "source must"),
        (node(source="'.'"), "does not name a file"),
        (node(byteorder="middle"), "byteorder must"),
        (node("int128"), "not a datatype"),
        (node("[ascii, -1]"), "not a datatype"),
        (node("[ucs4, 1]", [1]), "0x64636261, which is no Unicode"),
        (node("[[ucs4, 1]]", [], byteorder="big"), "0x61626364, which is no Unicode"),
        (node("[ucs4, 9999999999]"), "NumPy cannot hold"),
        (node("[{name: x, datatype: int8}, {name: x, datatype: int8}]"), "more than once"),
        (node("&d [*d]"), "record is past the limit"),
        (node(data=[1]), "exactly one of source and data"),
        (f"{NDARRAY} {{source: 0, shape: [1], datatype: int8}}", "needs a byteorder"),
        (node(mask="text"), "mask must"),
        (node(mask=f"{NDARRAY} [true, false]"), "does not broadcast"),
        (node(mask="{$ref: '#/nowhere'}"), "leads nowhere"),
        (node(mask="{$ref: '#/a/mask'}"), "in a circle"),
        (f"{NDARRAY} [[1], [2, 3]]", "a list of 1 belongs"),
        (f"{NDARRAY} [1, [2]]", "a value of int64 belongs"),
        (f"{NDARRAY} &a [*a]", "32 dimensions"),
        (f"{NDARRAY} {{data: [1, 2], shape: [3]}}", "a list of 3 belongs"),
        (f"{NDARRAY} {{data: [300], datatype: uint8}}", "does not fit uint8"),
        (f"{NDARRAY} {{data: [1.5], datatype: uint8}}", "not of type uint8"),
        (f"{NDARRAY} {{data: [1.0e+300], datatype: float32}}", "does not fit float32"),
        (f"{NDARRAY} {{data: [abc], datatype: [ascii, 2]}}", "too long"),
    ],
)
def test_a_damaged_node(text, cause):
    with pytest.raises(lc.FormatError, match=f"<dict>: a: .*{cause}"):
        read_everything(file_bytes(f"a: {text}", GOOD))


def doubling(link):
    """Return sixty levels that each name the one before twice."""
    levels = (f"n{n + 1}: &n{n + 1} [{link % n}, {link % n}]\n" for n in range(60))
    return f"n0: &n0 {NDARRAY} [1]\n{''.join(levels)}"


CHAIN = "".join(f"n{n}: [{{$ref: '#/n{n + 1}'}}]\n" for n in range(2000))
BOMB = zlib.compress(bytes(2**26))


@pytest.mark.parametrize(
    ("tree", "payload", "cause"),
    [
        ("a: " + "[" * 100_000, b"", "nest"),
        ("a: " + "[" * 400 + "]" * 400, b"", "limit of 400 levels"),
        (doubling("*n%d"), b"", "limit of 10,000,000 nodes"),
        (CHAIN, b"", "limit of 400 levels"),
        (f"a: {node()}", block(BOMB, b"zlib", 2**40), "max_decoded_bytes"),
        (f"a: {node()}", block(BOMB, b"zlib", 4), "more than the 4 bytes"),
        (f"a: {node(shape=[2**40])}", block(BOMB, b"lz4", 2**40), "max_decoded_bytes"),
        (f"a: {node(shape=[2**20, 2**20], strides=[0, 0])}", GOOD, "max_decoded_bytes"),
        (f"a: {NDARRAY} {{data: [a, b, c], datatype: [ascii, 2000000000]}}", b"", "max_decoded"),
    ],
    ids=range(9),
)
def test_limits_refuse_before_memory_is_taken(tree, payload, cause):
    data = file_bytes(tree, payload)
    tracemalloc.start()
    try:
        with pytest.raises(lc.FormatError, match=cause):
            read_everything(data)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_references_cannot_expand_without_bound():
    tree = doubling("{$ref: '#/n%d'}") + f"a: {NDARRAY} {{data: {{$ref: '#/n30'}}}}"
    file = opened(file_bytes(tree))
    with pytest.raises(lc.FormatError, match="limit of 1,000,000"):
        list(file.arrays)
    with pytest.raises(lc.FormatError, match="limit of 10,000,000 items"):
        file.get_ndarray("a")


def test_the_size_of_a_tree_is_limited():
    with pytest.raises(lc.FormatError, match="limit of 67,108,864 bytes"):
        opened(file_bytes("a: " + "x" * 2**26))


def test_files_just_inside_the_limits_read():
    deep = opened(file_bytes("a: " + "[" * 397 + node() + "]" * 397, GOOD))
    assert [array.data() for array in deep.arrays.values()] == [b"abcd"]
    assert list(deep.tree) == ["a"]
    data = file_bytes(f"a: {node(shape=[100])}", lz4_block(bytes(100), 50))
    assert read_everything(data, max_decoded_bytes=100)[1] == [[0] * 100]
    assert opened(data, max_decoded_bytes=50).get_ndarray("a")[70] == 0
    with pytest.raises(lc.FormatError, match="max_decoded_bytes"):
        opened(data, max_decoded_bytes=99).get_ndarray("a").data()


WHOLE = file_bytes(
    f"a: {node('int16', (2, 3), strides=[2, 4], mask=3)}\nb: {node(shape=['*'], source=-1)}",
    block(bytes(range(12))),
    lz4_block(b"abc" * 9, 10),
    index=list,
)


def test_a_file_cut_anywhere_is_refused_or_right():
    expected, refused = read_everything(WHOLE)[1][0], 0
    for length in range(len(FRONT), len(WHOLE)):
        try:
            assert read_everything(WHOLE[:length])[1][0] == expected
        except lc.FormatError:
            refused += 1
    assert refused > 300


@settings(max_examples=300)
@given(st.integers(0, len(WHOLE) - 1), st.binary(min_size=1, max_size=3))
def test_changed_bytes_raise_nothing_but_format_errors(at, junk):
    try:
        arrays = read_everything(
            WHOLE[:at] + junk + WHOLE[at + len(junk) :], validate_checksums=True
        )
    except (lc.FormatError, FileNotFoundError):
        return
    if at >= WHOLE.index(b"\xd3BLK") + 4:
        assert arrays[1][0] == read_everything(WHOLE)[1][0]
