"""What leafcube writes, read back by Python asdf with all of its checks on."""

import datetime
import math
import subprocess
import sys

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import leafcube as lc
from tests.readers.asdf.support import NDARRAY, assert_same, block, file_bytes, node, their_file
from tests.support import needs

GRID = np.arange(24, dtype=">f4").reshape(4, 6)
NESTED = [("a", ">i2"), ("b", [("x", "<f4", (2,)), ("y", "U2")]), ("c", "?")]
NUMBERS = ["i1", ">i2", "i4", "i8", "u1", "u2", ">u4", "u8", "f2", "f4", "f8", "?"]
ARRAYS = {
    **{kind: np.arange(3).astype(kind) for kind in NUMBERS},
    "special": np.array([math.nan, math.inf, -math.inf, -0.0, 1e30, 1e-320, 0.1]),
    "complex": np.array([1 - 2j, complex(math.nan, -math.inf), 1e30j], ">c8"),
    "largest": np.array([2**64 - 1], "u8"),
    "ascii": np.array([b"yes", b"", b"1e3"]),
    "smallest": np.array([-(2**63)]),
    "bytes": np.array([b"\xff"]),
    "unicode": np.array(["é: [", "null", "\U0001f600"], ">U4"),
    "record": np.array([(1, 2.5, "x")], [("a", ">i2"), ("b", "<f8"), ("c", "S2")]),
    "nested": np.array([(1, ([2, 3], "é"), True)] * 2, NESTED),
    "table": np.ones((2, 3), "i2,f4"),
    "recarray": np.rec.array([(1, "m")], [("value", "i4"), ("unit", "U1")]),
    "padded": np.array([(1, 2.5), (3, 4.5)], np.dtype("u1,f8", align=True)),
    "picked": np.array([(1, 2, 3)], "i2,i4,i8")[["f2", "f0"]],
    "fortran": GRID.T,
    "stepped": GRID[::-2, 1::2],
    "broadcast": np.broadcast_to(np.arange(3), (2, 3)),
    "scalar": np.array(2.5),
    "empty": np.empty(0, "i2"),
    "empty_rows": np.empty((0, 3)),
    "empty_columns": np.empty((3, 0)),
    "masked": np.ma.masked_greater(GRID, 20),
    "masked_records": np.ma.MaskedArray(np.ones(3, "i2,f4"), [True, False, False]),
    "unmasked": np.ma.MaskedArray([1, 2]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b:c.asdf"


def assert_both_read(path, expected):
    with lc.open_asdf(path, validate_checksums=True) as ours, their_file(path) as theirs:
        for name, values in expected.items():
            read = ours.get_ndarray(name).read_all()
            assert_same(read, values.astype(read.dtype) if values.dtype.names else values)
            assert read.dtype.names == values.dtype.names
            assert_same(read, theirs[name][...])


@pytest.mark.parametrize(
    ("compression", "storage"),
    [
        *((compression, None) for compression in (None, "zlib", "bzp2", "lz4", "zstd")),
        ("lz4", "inline"),
        ("zlib", "external"),
    ],
)
def test_python_asdf_validates_and_reads_every_kind_of_array(path, compression, storage):
    if compression == "zstd":
        needs.peer("asdf_compression")
    lc.write_asdf(path, ARRAYS, compression, storage)
    assert_both_read(path, ARRAYS)
    array = lc.open_asdf(path).get_ndarray("fortran")
    assert array.storage == (storage or "internal")
    assert array.compression == (None if storage == "inline" else compression)


def test_blosc_blocks_are_plain_blosc_chunks(path):
    from numcodecs import blosc

    lc.write_asdf(path, ARRAYS, "blosc")
    with lc.open_asdf(path, validate_checksums=True) as file:
        assert blosc.decompress(file.arrays["fortran"].data_raw()) == GRID.T.tobytes()
        assert (file.arrays["empty"].compression, file.arrays["empty"].data()) == ("blsc", b"")
        assert_same(file.arrays["nested"].read_all(), ARRAYS["nested"])


def test_a_large_lz4_array_is_the_same_for_any_thread_count(path):
    values = np.arange(1_200_000)
    files = []
    for threads in 1, 3:
        lc.write_asdf(path, {"a": values}, "lz4", threads=threads)
        files.append(path.read_bytes())
    assert files[0] == files[1]
    assert_both_read(path, {"a": values})


PLAIN_DTYPES = hnp.floating_dtypes() | hnp.integer_dtypes() | hnp.byte_string_dtypes()


def records(dtypes):
    fields = st.lists(st.tuples(dtypes, st.sampled_from([(), (), (2,)])), min_size=1, max_size=3)
    return fields.map(lambda kinds: np.dtype([("", *kind) for kind in kinds]))


@given(
    hnp.arrays(
        st.recursive(PLAIN_DTYPES, records, max_leaves=4),
        hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.sampled_from(["internal", "inline"]),
)
def test_any_array_comes_back(tmp_path_factory, values, storage):
    path = tmp_path_factory.mktemp("any") / "a.asdf"
    lc.write_asdf(path, {"a": values}, storage=storage)
    assert_both_read(path, {"a": values})


def test_options_per_array_checksums_and_the_index(path):
    tree = {
        "default": GRID,
        "again": GRID,
        "own": lc.StoredAs(GRID, compression="bzp2"),
        "plain": lc.StoredAs(GRID, compression="none"),
        "inline": lc.StoredAs(GRID, storage="inline"),
        "external": lc.StoredAs(GRID, storage="external"),
    }
    lc.write_asdf(path, tree, compression="lz4")
    assert_both_read(path, dict.fromkeys(tree, GRID))
    arrays = lc.open_asdf(path).arrays.values()
    assert [array.compression for array in arrays] == ["lz4", "lz4", "bzp2", None, None, "lz4"]
    assert [array.source for array in arrays] == [0, 0, 1, 2, None, "a%20b%3Ac0000.asdf"]
    headers = [array.block_header for array in arrays][1:4]
    assert all(header.checksum for header in headers)
    index = yaml.safe_load(path.read_bytes().rpartition(b"#ASDF BLOCK INDEX")[2])
    assert index == [header.position for header in headers]


def test_plain_values_come_back_and_text_stays_text(path):
    texts = ["yes", "1e3", "010", "", "~", "a\n...\n#ASDF", "!x &y *z", "\0\x85é", "2020-01-01"]
    tree = {
        "texts": texts,
        "keys": dict.fromkeys([*texts, "<<", 5, True], 1),
        "numbers": [1e30, 2 - 2**63, 1 - 2j, None, False],
        "times": [datetime.datetime(2020, 1, 2, 3, 4, 5, 6), datetime.date(2020, 1, 2)],
        "history": {"entries": [{"description": "made"}]},
    }
    lc.write_asdf(path, tree | {"numpy": (np.float32(1.5), np.int8(2), np.str_("x"), np.True_)})
    with their_file(path) as theirs:
        for file in lc.open_asdf(path), theirs:
            assert {key: file.tree[key] for key in tree} == tree
            assert file.tree["numpy"] == [1.5, 2, "x", True]


def test_a_tree_that_was_read_can_be_written_over_its_own_file(path):
    tree = f"""q: !<tag:example.org:q-1.0.0>
  value: &v {node(mask=97)}
  unit: !<tag:example.org:u> 1
v: *v"""
    path.write_bytes(file_bytes(tree, block(b"abcd")))
    with lc.open_asdf(path) as file:
        lc.write_asdf(path, file.tree, "zlib")
    tree = lc.open_asdf(path).tree
    assert (tree["q"].tag, tree["q"]["unit"].tag) == (
        "tag:example.org:q-1.0.0",
        "tag:example.org:u",
    )
    assert tree["v"] is tree["q"]["value"]
    assert (tree["v"].compression, tree["v"][:].tolist()) == ("zlib", [None, 98, 99, 100])


class Quantity(np.ndarray):
    unit = "m"


def nested(depth):
    tree = {}
    for _ in range(depth - 1):
        tree = {"a": tree}
    return tree


@pytest.mark.parametrize(
    ("tree", "error", "cause"),
    [
        (GRID, TypeError, "tree must be a dict"),
        ({"a": [{"b": object()}]}, TypeError, "a/0/b: ASDF cannot hold"),
        ({"a": np.zeros(2, "M8[s]")}, TypeError, "a: ASDF has no datatype"),
        ({"a": np.zeros(2, object)}, TypeError, "a: ASDF has no datatype"),
        ({"a": np.timedelta64(1, "ns")}, TypeError, "a: ASDF cannot hold"),
        ({"a": np.ones(1, [("1", "i1")])}, ValueError, "a: .* field name '1'"),
        ({"a": GRID.view(Quantity)}, TypeError, "a: the array has a unit"),
        ({None: 1}, TypeError, "a key must be"),
        ({1.5: 1}, TypeError, "a key must be"),
        ({"a": 2**63}, ValueError, "a: .* 64 signed bits"),
        ({"a": "\ud800"}, ValueError, "not valid Unicode"),
        ({"history": "made"}, ValueError, "reserved"),
        ({"a": lc.StoredAs(np.array(1), storage="inline")}, ValueError, "a: a 0-d array"),
        ({"a": np.ma.array([(1, 2)], "i1,i1", mask=[(0, 1)])}, ValueError, "whole records"),
        (nested(401), ValueError, "400 levels"),
    ],
)
def test_a_tree_that_cannot_be_written_changes_nothing(path, tree, error, cause):
    path.write_bytes(b"old")
    with pytest.raises(error, match=cause):
        lc.write_asdf(path, tree, storage="external")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_the_deepest_tree_allowed_comes_back(path):
    lc.write_asdf(path, nested(400))
    lc.update_asdf(path, {"b": GRID})
    assert list(lc.open_asdf(path).tree) == ["asdf_library", "a", "b"]


def test_bad_options(path):
    with pytest.raises(ValueError, match="compression must be one of 'zlib'"):
        lc.write_asdf(path, {}, "gzip")
    with pytest.raises(ValueError, match="storage must be one of"):
        lc.StoredAs(GRID, storage="streamed")
    with pytest.raises(FileNotFoundError):
        lc.update_asdf(path, {"a": GRID})


@pytest.mark.parametrize("write", [lc.write_asdf, lc.update_asdf])
@pytest.mark.parametrize("storage", ["internal", "external"])
def test_a_write_that_fails_halfway_leaves_the_old_files_whole(path, write, storage):
    lc.write_asdf(path, {"a": GRID, "b": GRID.T}, storage=storage)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    damaged = lc.open_asdf({"": file_bytes(f"a: {node()}", block(b"junk", b"zlib", 4))})
    with pytest.raises(lc.FormatError, match="zlib"):
        write(path, {"a": GRID * 2, "b": damaged.get_ndarray("a")}, storage=storage)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_external_files_do_not_pile_up_and_strangers_are_left_alone(path):
    stranger = path.with_name("a b:c0001.asdf")
    stranger.write_bytes(b"not ours")
    for write in lc.write_asdf, lc.write_asdf, lc.update_asdf:
        write(path, {"a": GRID}, storage="external")
        assert_both_read(path, {"a": GRID})
        assert len(list(path.parent.iterdir())) == 3
    assert stranger.read_bytes() == b"not ours"


def test_an_update_keeps_spellings_tags_and_block_numbers(path):
    tree = f"""00000010: {{time: 2020-01-02T03:04:05.123456789, big: 1.50e+3, odd: !!str 5, none: }}
foreign: !<tag:example.org:x-1.0.0> {{block: 1}}
one: &shared {{x: {node()}, y: {node(source=-1)}}}
two: *shared
three: {{<<: *shared}}
list: [0]"""
    path.write_bytes(file_bytes(tree, block(b"abcd"), block(b"foreign"), block(b"wxyz", spare=9)))
    old = lc.open_asdf(path).tree[8]
    changes = {"one/x": GRID, "three/y": GRID, "list/1": GRID, "00000010/new/note": "text"}
    lc.update_asdf(path, changes)
    for spelling in b"00000010:", b".123456789", b"1.50e+3", b"tag:example.org:x-1.0.0":
        assert spelling in path.read_bytes()
    assert path.read_bytes().split(b"\xd3BLK")[2].endswith(b"foreign")
    with lc.open_asdf(path) as file:
        assert file.tree[8] == old | {"new": {"note": "text"}}
        assert {name: array.data() for name, array in file.arrays.items()} == {
            **dict.fromkeys(["one/x", "three/y", "list/1"], GRID.tobytes()),
            **dict.fromkeys(["two/x", "three/x"], b"abcd"),
            **dict.fromkeys(["one/y", "two/y"], b"wxyz"),
        }


def test_replacing_an_array_reuses_its_block_unless_another_needs_it(path):
    tree = f"a: {node()}\nview: {node(shape=[2])}\nb: {node(source=1)}"
    path.write_bytes(file_bytes(tree, block(b"abcd"), block(b"wxyz")))
    lc.update_asdf(path, {"b": GRID})
    assert path.read_bytes().count(b"\xd3BLK") == 2
    assert b"wxyz" not in path.read_bytes()
    lc.update_asdf(path, {"a": GRID, "b": lc.StoredAs([5], storage="inline")})
    assert_both_read(path, {"a": GRID, "b": np.array([5]), "view": np.array([97, 98], "u1")})
    assert path.read_bytes().count(b"\xd3BLK") == 2


def test_a_stream_stays_last(path):
    tree = f"a: {node(source=-2)}\nrows: {node(shape=['*', 2], source=-1)}"
    path.write_bytes(
        file_bytes(tree, block(b"abcd"), block(b"\1\2\3\4", flags=1, checksum=bytes(16)))
    )
    expected = {"a": np.frombuffer(b"abcd", "u1"), "rows": np.array([[1, 2], [3, 4]], "u1")}
    lc.update_asdf(path, {"new": GRID})
    assert_both_read(path, expected | {"new": GRID})
    lc.update_asdf(path, {"rows": GRID.T})
    assert_both_read(path, expected | {"new": GRID, "rows": GRID.T})


def test_an_update_does_not_hide_a_wrong_checksum(path):
    path.write_bytes(file_bytes(f"a: {node()}", block(b"junk", b"zlib", 4, checksum=b"x" * 16)))
    lc.update_asdf(path, {"b": GRID})
    assert lc.open_asdf(path).get_ndarray("a").block_header.checksum == b"x" * 16


@pytest.mark.parametrize(
    ("place", "error"),
    [
        ("", ValueError),
        ("a/shape", TypeError),
        ("n/x", TypeError),
        ("list/5", KeyError),
        ("map/[0]", KeyError),
        ("ref/x", ValueError),
        ("history", ValueError),
    ],
)
def test_places_that_cannot_be_set(path, place, error):
    data = file_bytes(f"a: {NDARRAY} [1]\nn: 1\nlist: []\nmap: {{}}\nref: {{$ref: '#/map'}}")
    path.write_bytes(data)
    with pytest.raises(error):
        lc.update_asdf(path, {"fine": GRID, place: GRID})
    assert path.read_bytes() == data


def test_the_example_runs(tmp_path):
    script = needs.REPOSITORY / "examples" / "asdf_cutout.py"
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "brightest pixel of the cut-out: (32, 32)" in done.stdout
