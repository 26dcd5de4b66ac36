"""Tiles, selections, conversions and masks, against NumPy."""

import math
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import leafcube as lc
from tests.readers.asdf.support import (
    NDARRAY,
    array_of,
    assert_same,
    block,
    file_bytes,
    lz4_block,
    node,
    opened,
)

pytestmark = pytest.mark.kernels

CUBE = np.arange(4 * 5 * 6, dtype=">i2").reshape(4, 5, 6)
DATATYPES = {
    **{name: name for name in ("int8", "uint16", "int32", "uint64", "float16", "float32")},
    **{name: name for name in ("float64", "complex64", "complex128")},
    "[ascii, 3]": "S3",
    "[int8, {name: b, datatype: uint32, shape: [2]}, [ascii, 1]]": [
        ("f0", "i1"),
        ("b", "u4", (2,)),
        ("f2", "S1"),
    ],
}


@pytest.fixture(scope="module")
def cube():
    return array_of(node("int16", CUBE.shape, byteorder="big"), block(CUBE.tobytes()))


@settings(max_examples=300)
@given(st.data())
def test_tiles_of_any_type_strides_alignment_and_compression(data):
    draw = data.draw
    datatype, order = draw(st.sampled_from(list(DATATYPES))), draw(st.sampled_from("<>"))
    dtype = np.dtype(DATATYPES[datatype]).newbyteorder(order)
    shape = draw(st.lists(st.integers(1, 6), max_size=3))
    dense = np.empty(shape, dtype, order=draw(st.sampled_from("CF"))).strides
    strides = [draw(st.just(stride) | st.integers(-1500, 1500)) for stride in dense]
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    offset = draw(st.integers(0, 9)) - sum(min(reach, 0) for reach in reaches)
    size = offset + sum(max(reach, 0) for reach in reaches) + dtype.itemsize
    stored = np.random.default_rng(size).bytes(size)
    payload = draw(
        st.just(block(stored, longer=size % 5))
        | st.just(block(zlib.compress(stored), b"zlib", size))
        | st.builds(lz4_block, st.just(stored), st.sampled_from([7, 50, 1001, 3000]))
    )
    byteorder = "big" if order == ">" else "little"
    text = node(datatype, shape, 0, byteorder, offset=offset, strides=strides)
    array = array_of(text, payload, cache_bytes=draw(st.sampled_from([0, 2000, 2**20])))
    expected = np.ndarray(shape, dtype, stored, offset, strides)
    assert_same(array.read_all(), expected)

    lengths = [draw(st.integers(0, length)) for length in shape]
    corner = st.tuples(*(st.integers(0, n - m) for n, m in zip(shape, lengths, strict=True)))
    origins = draw(st.lists(corner, min_size=1, max_size=4))
    for origin, tile in zip(origins, array.read_tiles(origins, lengths)[:, None], strict=True):
        wanted = expected[(*map(slice, origin, np.add(origin, lengths)), ...)]
        assert_same(array.read_tile(origin, lengths), wanted)
        assert_same(tile, wanted[None])


@settings(max_examples=200)
@given(hnp.basic_indices(CUBE.shape, allow_newaxis=True) | hnp.integer_array_indices(CUBE.shape))
def test_any_selection_is_numpys(cube, selection):
    assert type(cube[selection]) is type(CUBE[selection])
    assert_same(np.asarray(cube[selection]), np.asarray(CUBE[selection]))


@pytest.mark.parametrize(
    "selection",
    [
        np.s_[1, :, [4, -6, 4]],
        np.s_[[], 2],
        np.s_[..., CUBE[0] % 7 == 0],
        np.s_[np.array([True, False, True, False]), ::-2],
        np.s_[CUBE < 0],
        np.s_[True, 2],
        np.s_[np.array(2), np.uint8(3) : 99],
        np.s_[:: 10**30, -99:2],
    ],
)
def test_mixed_selections(cube, selection):
    assert_same(cube[selection], CUBE[selection])


@pytest.mark.parametrize(
    "selection", [4, -5, (0, 0, 0, 0), (..., ...), 1.0, [0, 4], [0.5], np.ones(3, bool), 2**70]
)
def test_bad_selections(cube, selection):
    with pytest.raises(IndexError):
        cube[selection]


def test_what_an_array_tells_of_itself(cube):
    assert (cube.shape, cube.ndim, cube.size, cube.nbytes, len(cube)) == ((4, 5, 6), 3, 120, 240, 4)
    assert (cube.dtype, cube.byteorder, cube.offset, cube.strides) == ("i2", "big", 0, (60, 12, 2))
    assert (cube.storage, cube.source, cube.compression, cube.masked) == (
        "internal",
        0,
        None,
        False,
    )
    assert cube.data() == cube.data_raw() == CUBE.tobytes()
    packed = zlib.compress(b"abcdef")
    small = array_of(node(offset=2), block(packed, b"zlib", 6, spare=3, longer=2))
    assert (small.data(), small.data_raw(), small.compression) == (b"abcdef", packed, "zlib")
    header = small.block_header
    assert (header.header_size, header.data_size, header.streamed) == (50, 6, False)
    assert (header.used_size, header.allocated_size) == (len(packed), len(packed) + 3)
    listed = array_of(f"{NDARRAY} [1, 2]")
    assert (listed.storage, listed.source, listed.block_header) == ("inline", None, None)
    assert listed.data() == np.array([1, 2]).tobytes()


def test_libasdf_calls(cube):
    assert_same(cube.read_tile_2d(1, 2, 4, 3), CUBE[0, 2:5, 1:5])
    assert_same(
        cube.read_tile_2d(1, 2, 4, 3, "f4", plane_origin=[3]), CUBE[3, 2:, 1:5].astype("f4")
    )
    assert repr(cube.read_at((1, 2, 3), "f4")) == "np.float32(45.0)"
    assert cube.read_tile((4, 5, 6), (0, 0, 0)).shape == (0, 0, 0)
    assert cube.read_tiles([], (1, 2, 3)).shape == (0, 1, 2, 3)
    assert cube.read_all(">f4").dtype.isnative
    assert_same(np.asarray(cube), CUBE)


@pytest.mark.parametrize(
    ("read", "error"),
    [
        (lambda a: a.read_tile((0, 0, 1), (1, 1, 6)), IndexError),
        (lambda a: a.read_tile((0, -1, 0), (1, 1, 1)), IndexError),
        (lambda a: a.read_tile((5, 0, 0), (0, 0, 0)), IndexError),
        (lambda a: a.read_tile((0, 0, 0), (1, -1, 1)), ValueError),
        (lambda a: a.read_tile((0, 0), (1, 1)), ValueError),
        (lambda a: a.read_tile((0, 0, 0.0), (1, 1, 1)), TypeError),
        (lambda a: a.read_tiles([(0, 0, 0), (0, 5, 0)], (1, 1, 1)), IndexError),
        (lambda a: a.read_tiles([(0, 0, -1), (0, 0, 0)], (1, 1, 1)), IndexError),
        (lambda a: a.read_tiles(np.full((1, 3), 2**64 - 1), (2, 2, 2)), IndexError),
        (lambda a: a.read_tiles([(0, 0, 0.5)], (1, 1, 1)), TypeError),
        (lambda a: a.read_tiles((0, 0, 0), (1, 1, 1)), ValueError),
        (lambda a: a.read_tile_2d(0, 0, 7, 1), IndexError),
        (lambda a: a.read_tile_2d(0, 0, 1, 1, plane_origin=[4]), IndexError),
        (lambda a: array_of(node(), block(b"abcd")).read_tile_2d(0, 0, 1, 1), IndexError),
        (lambda a: a.read_at((4, 0, 0)), IndexError),
        (lambda a: a.read_all(bool), TypeError),
        (lambda a: a.read_all("U5"), TypeError),
        (lambda a: a.read_all(overflow="wrap"), ValueError),
        (lambda a: a.read_all(out=np.empty(120, "i2")), ValueError),
        (lambda a: a.read_all(out=np.broadcast_to(np.int16(0), a.shape)), ValueError),
        (lambda a: a.read_all("f8", out=np.empty(a.shape, "i2")), TypeError),
        (lambda a: a.read_all(out=np.empty(a.shape, np.dtype("i2").newbyteorder())), TypeError),
        (lambda a: a.read_all(out=[]), TypeError),
    ],
)
def test_bad_reads(cube, read, error):
    with pytest.raises(error) as caught:
        read(cube)
    assert not isinstance(caught.value, lc.FormatError)


def test_out_is_filled_in_place_even_as_part_of_a_mosaic(cube):
    out, mosaic = np.empty(CUBE.shape, "f4"), np.zeros((4, 8), "f4")
    assert cube.read_all(out=out) is out
    assert_same(out, CUBE.astype("f4"))
    cube.read_tile_2d(0, 0, 3, 2, out=mosaic[1:3, ::3])
    assert mosaic[1:3, ::3].tolist() == CUBE[0, :2, :3].tolist()
    assert mosaic.sum() == CUBE[0, :2, :3].sum()


def test_overflow_in_any_row_is_an_error_unless_clamped():
    array = array_of(
        node("float32", (2, 2)), block(np.array([300, 1, math.nan, -2.9], "<f4").tobytes())
    )
    with pytest.raises(OverflowError, match="a: the value 300.0 does not fit int8.*clamp"):
        array.read_all("i1")
    with pytest.raises(OverflowError, match="nan"):
        array.read_at((1, 0), "i1")
    assert array.read_tile((0, 1), (2, 1), "i1").tolist() == [[1], [-2]]
    assert array.read_all("i1", overflow="clamp").tolist() == [[127, 1], [0, -2]]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("step", [None, 300_001])
def test_large_reads_do_not_depend_on_threads(order, threads, step):
    image = np.random.default_rng(0).random((1100, 700)).astype(">f4", order)
    stored = image.tobytes(order)
    payload = lz4_block(stored, step) if step else block(stored)
    text = node("float32", image.shape, 0, "big", strides=list(image.strides))
    array = array_of(text, payload, threads=threads, cache_bytes=2**19)
    assert_same(array.read_all("f8"), image.astype("f8"))
    origins = np.random.default_rng(1).integers(0, 600, (200, 2))
    expected = np.array([image[y : y + 64, x : x + 70] for y, x in origins])
    assert_same(array.read_tiles(origins, (64, 70)), expected)
    with ThreadPoolExecutor(4) as callers:
        assert_same(
            np.array([*callers.map(array.read_tile, origins[:20], [(64, 70)] * 20)]), expected[:20]
        )


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("-999", [[0, 1, 0], [0, 0, 0]]),
        ("0.1", [[0, 0, 0], [1, 0, 0]]),
        (".nan", [[0, 0, 0], [0, 1, 0]]),
        ("1.0e+300", [[0, 0, 0], [0, 0, 0]]),
        ("!core/complex-1.0.0 5+0i", [[1, 0, 0], [0, 0, 0]]),
        (f"{NDARRAY} [false, true, true]", [[0, 1, 1], [0, 1, 1]]),
        (node("bool8", (2, 1), 1), [[0, 0, 0], [1, 1, 1]]),
        ("{$ref: '#/b'}", [[1, 1, 1], [1, 1, 1]]),
    ],
)
def test_masks(mask, expected):
    values = np.array([[5, -999, -999.001], [0.1, math.nan, math.inf]], "<f4")
    tree = f"a: {node('float32', (2, 3), mask=mask)}\nb: {node('bool8', (), 1, offset=1)}"
    array = opened(file_bytes(tree, block(values.tobytes()), block(b"\0\7"))).get_ndarray("a")
    whole = np.ma.MaskedArray(values, expected)
    assert_same(array.read_all(), whole)
    assert_same(array[::-1, 1:], whole[::-1, 1:])
    assert_same(array.read_tiles([(1, 1)], (1, 2), "f8"), whole[None, 1:, 1:].astype("f8"))
    assert (array.read_at((1, 1)) is np.ma.masked) == expected[1][1]


def test_masks_of_integers_are_exact_and_masked_values_never_overflow():
    payload = block(np.array([2**53, 2**53 + 1, 7], "<i8").tobytes())
    assert array_of(node("int64", [3], mask=2.0**53), payload)[:].mask.tolist() == [1, 0, 0]
    assert not array_of(node("int64", [3], mask=7.5), payload)[:].mask.any()
    array = array_of(node("int64", [3], mask=2**53 + 1), payload)
    assert array.read_tile([1], [2], "u2").tolist() == [None, 7]
    with pytest.raises(OverflowError, match=str(2**53)):
        array.read_all("u2")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[1, 2], [3, 4]]", np.array([[1, 2], [3, 4]])),
        ("[1, 2.5, true]", np.array([1, 2.5, 1])),
        ("[true, no]", np.array([True, False])),
        ("[a, bcd, 12]", np.array(["a", "bcd", "12"])),
        ("[1, !core/complex-1.0.0 (inf-2I)]", np.array([1, complex(math.inf, -2)])),
        ("[]", np.empty(0)),
        ("[[null, 2]]", np.ma.MaskedArray([[0, 2]], [[1, 0]])),
        ("{data: [null, 2], mask: 2}", np.ma.MaskedArray([0, 2], [0, 1])),
        ("{data: [], shape: [0, 3], datatype: int8}", np.empty((0, 3), "i1")),
        ("{data: 5, shape: []}", np.array(5)),
        ("{data: [1e3, 2], datatype: float32, byteorder: big}", np.array([1000, 2], "f4")),
        ("{data: [18446744073709551615], datatype: uint64}", np.array([2**64 - 1], "u8")),
        (
            "{data: [[[1, 2], x]], datatype: [{datatype: int8, shape: [2]}, [ascii, 2]]}",
            np.array([([1, 2], "x")], "(2,)i1,S2"),
        ),
        (
            "{data: [null, [1, 2]], datatype: [int8, int8]}",
            np.ma.MaskedArray(np.array([(0, 0), (1, 2)], "i1,i1"), [True, False]),
        ),
    ],
)
def test_inline_data(text, expected):
    assert_same(array_of(f"{NDARRAY} {text}").read_all(), expected)


def test_streams_negative_sources_and_degenerate_shapes():
    stream = b"\xd3BLK\0\x30\0\0\0\1" + bytes(44) + bytes(range(11))
    tree = {
        "rows": node(shape=["*", 3], source=-1, offset=1),
        "first": node(source=-2),
        "scalar": node("uint16", (), byteorder="big"),
        "empty": node("float64", (0, 9), offset=99),
        "nothing": node("[ucs4, 0]", (2,)),
    }
    text = "\n".join(f"{key}: {value}" for key, value in tree.items())
    arrays = opened(file_bytes(text, block(b"\1\2\3\4"), stream)).arrays
    assert arrays["rows"][:].tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert arrays["rows"].block_header.streamed
    assert arrays["first"][:].tolist() == [1, 2, 3, 4]
    assert (arrays["scalar"].size, arrays["scalar"][()], arrays["scalar"].read_at(())) == (
        1,
        258,
        258,
    )
    assert arrays["empty"].read_all().shape == (0, 9)
    assert arrays["nothing"].read_all().tolist() == arrays["nothing"][[1, 0]].tolist() == ["", ""]


def test_record_fields_keep_their_own_byte_order():
    fields = "[{name: x, datatype: int16, byteorder: little}, {name: y, datatype: [ucs4, 1]}]"
    array = array_of(node(fields, [1], byteorder="big"), block(b"\1\0" + "é".encode("utf-32-be")))
    assert array.read_all().tolist() == [(1, "é")]
    assert array["y"].tolist() == ["é"]


def test_results_outlive_the_file_and_arrays_pickle(tmp_path):
    lc.write_asdf(tmp_path / "a.asdf", {"a": CUBE})
    with lc.open_asdf(tmp_path / "a.asdf") as file:
        array = file.get_ndarray("a")
        values, sent = array[1], pickle.dumps(array)
    assert_same(values, CUBE[1])
    assert values.flags.writeable
    with pytest.raises(ValueError, match="closed"):
        array[1]
    assert "closed" in repr(file)
    assert_same(pickle.loads(sent)[2], CUBE[2])


def test_a_file_cut_short_while_open_is_an_error_not_a_crash(tmp_path):
    lc.write_asdf(tmp_path / "a.asdf", {"a": np.ones(10**5)})
    array = lc.open_asdf(tmp_path / "a.asdf").get_ndarray("a")
    assert array[0] == 1
    (tmp_path / "a.asdf").write_bytes(b"gone")
    with pytest.raises(OSError, match="rewritten"):
        array[-1]
