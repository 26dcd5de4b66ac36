"""Bad arguments are refused at the call, and damage is named with its object and cell."""

import shutil
import struct

import numpy as np
import pytest
import zarr
import zstandard

import leafcube as lc
from tests.support.leaves import cell_words, edit_json, ragged_attributes, write_leaf

pytestmark = pytest.mark.kernels

GOOD = np.float32([(10, 1), (11, 2), (13, 4), (14, 1)])


@pytest.fixture
def leaf(tmp_path):
    return write_leaf(tmp_path / "leaf", {3: GOOD, 200: GOOD})


@pytest.fixture(scope="module")
def shared_leaf(tmp_path_factory):
    return write_leaf(tmp_path_factory.mktemp("leaf"), {3: GOOD, 200: GOOD})


def read(leaf, **options):
    return list(lc.read_tensors(leaf, "8/h_tdigest", **options))


def edit_stamp(leaf, change):
    edit_json(leaf / "zarr.json", lambda group: change(group["attributes"]["morton_hive_commit"]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("resolution", [0, -1, np.nan, np.inf, "1"]),
        ("n_bins", [0, -3, 2.5, True, 2**40]),
        ("fit", ["degrade", None]),
        ("bottom", [-0.1, 5, 0.96, np.nan]),
        ("top", [95, 0.01]),
        ("z_window", [(0, 0), (0, 1, 2), "01", 3.0, (np.nan, 1), (0, -1), ("0", "1")]),
        ("dtype", ["int32", np.float64, "count", ">u4"]),
        ("binning", ["hist"]),
        ("block_order", [-1, 3, 9, 6.0]),
        ("subtree", ["4335", "433141111" + "1", "4" * 30 + "p", 43314, 0, ["43314", "43313"]]),
        ("max_block_bytes", [0, 4 * 4 * 128 * 4 - 1]),
        ("out", [np.zeros((4, 4, 64), "u4"), np.zeros((128, 4, 4), "u4").T, []]),
        ("threads", [0]),
        ("zarr_format", [2]),
    ],
)
def test_a_bad_argument_is_named_at_the_call(shared_leaf, name, values):
    for value in values:
        with pytest.raises((ValueError, TypeError), match=name):
            lc.read_tensors(shared_leaf, "8/h_tdigest", **{name: value})


def test_arguments_that_contradict_each_other(shared_leaf):
    with pytest.raises(ValueError, match="with z_window, fit must be"):
        lc.read_tensors(shared_leaf, "h_tdigest", z_window=(0, 1), fit="collapse_bins")
    with pytest.raises(ValueError, match="block_order 4 is coarser than the subtree"):
        lc.read_tensors(shared_leaf, "h_tdigest", subtree="433141", block_order=4)


@pytest.mark.parametrize("field", ["heights", "7/h_tdigest", "8"])
def test_an_unknown_field_lists_the_fields(shared_leaf, field):
    with pytest.raises(ValueError, match=f"no field '{field}'; its fields are 8/h_tdigest$"):
        lc.read_tensors(shared_leaf, field)


@pytest.mark.parametrize("cell", [-1, 256])
def test_a_cell_outside_the_axis(shared_leaf, cell):
    with pytest.raises(IndexError, match="outside the 256 cells"):
        lc.read_cell(shared_leaf, "h_tdigest", cell)


def test_stores_that_are_no_leaf(tmp_path):
    with pytest.raises(FileNotFoundError, match="no leaf at"):
        read(tmp_path / "absent")
    zarr.create_group(tmp_path / "old", zarr_format=2)
    with pytest.raises(lc.FormatError, match="Zarr format 2"):
        read(tmp_path / "old")
    (tmp_path / "morton_hive.json").write_text("{}")
    with pytest.raises(ValueError, match="use open_hive"):
        read(tmp_path)
    with pytest.raises(TypeError, match="store must be"):
        read(42)


def test_flux_needs_float32_and_a_dense_array_is_no_digest(tmp_path):
    write_leaf(tmp_path, {3: GOOD}, attributes=ragged_attributes(weights="flux"))
    assert read(tmp_path)[0].tensor.dtype == np.float32
    with pytest.raises(ValueError, match="flux weights: dtype must be float32"):
        lc.read_tensors(tmp_path, "h_tdigest", dtype="uint32")
    with pytest.raises(lc.FormatError, match="morton is not a ragged array"):
        lc.read_tensors(tmp_path, "morton")


@pytest.mark.parametrize(
    ("digest", "message"),
    [
        ([(1, 1), (np.nan, 1), (3, 1)], "mean 1 is nan"),
        ([(np.nan, 1)], "mean 0 is nan"),
        ([(-np.inf, 1), (1, 1)], "mean 0 is -inf"),
        ([(1, 1), (np.inf, 1)], "mean 1 is inf"),
        ([(1, 1), (3, 1), (2, 1)], "its means are not sorted: mean 2"),
        ([(1, 1), (2, 0)], "weight 1 is 0"),
        ([(1, -1), (2, 5)], "weight 0 is -1"),
        ([(1, 1), (2, np.nan), (3, 1)], "weight 1 is nan"),
        ([(1, np.inf)], "weight 0 is inf"),
        (bytes(12), "its 12 bytes are not a whole number"),
        (bytes(7), "its 7 bytes are not a whole number"),
    ],
)
def test_a_bad_digest_is_named_after_the_blocks_before_it(tmp_path, digest, message):
    digest = digest if isinstance(digest, bytes) else np.float32(digest)
    write_leaf(tmp_path, {3: GOOD, 200: GOOD, 201: digest, 202: GOOD.repeat(9, axis=0)})
    blocks = lc.read_tensors(tmp_path, "h_tdigest")
    assert next(blocks).mask.sum() == 2
    with pytest.raises(lc.FormatError, match=f"8/h_tdigest, cell 201: {message}"):
        next(blocks)


def test_a_partial_row_is_refused_even_beside_the_cells_asked_for(tmp_path):
    write_leaf(tmp_path, {0: bytes(7), 5: GOOD})
    with pytest.raises(lc.FormatError, match="cell 0: its 7 bytes"):
        read(tmp_path, subtree="43314112")


@pytest.mark.parametrize("binning", ["cdf", "histogram"])
@pytest.mark.parametrize(("dtype", "largest"), [("uint16", 65535), ("uint32", 2**32 - 256)])
def test_a_count_too_large_for_the_dtype(tmp_path, dtype, largest, binning):
    too_large = np.iinfo(dtype).max + 1
    write_leaf(tmp_path, {3: np.float32([(10.2, largest)]), 200: np.float32([(10.2, too_large)])})
    blocks = lc.read_tensors(tmp_path, "h_tdigest", dtype=dtype, binning=binning)
    assert next(blocks).tensor.max() == largest
    with pytest.raises(ValueError, match=f"cell 200: .* too large for dtype {dtype}"):
        next(blocks)


def test_a_window_that_does_not_fit_names_its_block_in_its_turn(tmp_path):
    write_leaf(tmp_path, {0: GOOD, 5: np.float32([(0, 1), (900, 1)])})
    blocks = lc.read_tensors(tmp_path, "h_tdigest", block_order=7, bottom=0, top=1)
    assert next(blocks).window == (10, 0.5)
    with pytest.raises(ValueError, match="block 43314112: heights from 0 to 900 do not fit"):
        next(blocks)
    with pytest.raises(ValueError, match="below z_window's start 12"):
        read(tmp_path, z_window=(12, 100))


def test_an_uncommitted_leaf_is_read_only_on_request(tmp_path):
    write_leaf(tmp_path, {3: GOOD}, stamped=False)
    for reader in (lc.read_tensors, lc.read_ragged):
        with pytest.raises(lc.FormatError, match="uncommitted.*allow_uncommitted=True"):
            reader(tmp_path, "8/h_tdigest")
        assert len(list(reader(tmp_path, "8/h_tdigest", allow_uncommitted=True))) == 1
    assert not lc.has_exact_occupancy(tmp_path)


def test_a_stamp_that_says_incomplete_is_refused(leaf):
    edit_stamp(leaf, lambda stamp: stamp.update(complete=False))
    with pytest.raises(lc.FormatError, match="not complete; pass allow_uncommitted"):
        read(leaf)
    assert len(read(leaf, allow_uncommitted=True)) == 2


@pytest.mark.parametrize(
    ("current", "message"),
    [("run-gone", "uncommitted"), ("../run-x", "one folder name"), (7, "one folder")],
)
def test_a_bad_version_pointer_never_falls_back_on_other_arrays(leaf, current, message):
    edit_stamp(leaf, lambda stamp: stamp.update(current=current))
    with pytest.raises(lc.FormatError, match=message):
        read(leaf)


def test_a_missing_sidecar_warns_and_a_damaged_one_is_an_error(leaf):
    (leaf / "coverage.moc").unlink()
    with pytest.warns(UserWarning, match="coverage.moc is declared but missing"):
        assert not read(leaf)[0].exact_occupancy
    assert not lc.has_exact_occupancy(leaf)
    for damaged in (b"", b"junk", zstandard.compress(bytes(31)), zstandard.compress(bytes(2**24))):
        (leaf / "coverage.moc").write_bytes(damaged)
        with pytest.raises(lc.FormatError, match="coverage.moc"):
            read(leaf)


def test_a_bitmap_of_another_order(leaf):
    edit_stamp(leaf, lambda stamp: stamp["coverage"].update(cell_order=9))
    with pytest.raises(lc.FormatError, match="coverage has cell_order 9"):
        read(leaf)


def test_a_shard_cut_anywhere_is_an_error(leaf):
    shard = leaf / "8/h_tdigest/c/0"
    whole = shard.read_bytes()
    cuts = [whole[:keep] for keep in (0, 1, 100, len(whole) - 1)]
    for damaged in (*cuts, whole[5:], whole[-260:]):
        shard.write_bytes(damaged)
        with pytest.raises(lc.FormatError, match="h_tdigest/c/0"):
            read(leaf)


def frame(count, *records):
    return struct.pack("<I", count) + b"".join(struct.pack("<I", n) + body for n, body in records)


@pytest.mark.parametrize(
    "damaged",
    [
        b"\1",
        frame(3, *[(0, b"")] * 3),
        frame(2**32 - 1, *[(0, b"")] * 4),
        frame(4, *[(0, b"")] * 3),
        frame(4, (2**32 - 8, b""), *[(0, b"")] * 3),
        frame(4, *[(0, b"")] * 3, (16, bytes(8))),
        frame(4, (12, bytes(8)), *[(0, b"")] * 3),
        frame(4, *[(0, b"")] * 4) + b"more",
    ],
)
def test_a_frame_that_disagrees_with_its_bytes(tmp_path, damaged):
    write_leaf(tmp_path, {5: GOOD}, chunk=4, shard_cells=None)
    (tmp_path / "8/h_tdigest/c/1").write_bytes(zstandard.compress(damaged))
    for reader in (lc.read_tensors, lc.read_ragged):
        with pytest.raises(lc.FormatError, match=r"h_tdigest/c/1, chunk 1 \(cells 4..7\)"):
            list(reader(tmp_path, "h_tdigest"))


@pytest.mark.parametrize(
    "attributes",
    [
        {"other": 1},
        {"ragged": {"spec": "zagg-ragged/2"}},
        ragged_attributes(shape=[2]),
        ragged_attributes(shape=[-1, 0]),
        ragged_attributes(shape=[-1, 3]),
        ragged_attributes("object"),
        ragged_attributes("int32"),
        ragged_attributes(weights="mass"),
        ragged_attributes(times="../other"),
    ],
)
def test_attributes_that_do_not_describe_digests(tmp_path, attributes):
    with pytest.raises(lc.FormatError, match="8/h_tdigest"):
        read(write_leaf(tmp_path, {3: GOOD}, attributes=attributes))


@pytest.mark.parametrize("shard", ["43314", None])
@pytest.mark.parametrize("spoil", [lambda w: np.roll(w, 1), lambda w: w | np.uint64(15 << 60)])
def test_words_that_are_not_where_they_belong(tmp_path, shard, spoil):
    order = 8 if shard else 2
    write_leaf(
        tmp_path, {19: GOOD}, shard=shard, cell_order=order, morton=spoil(cell_words(shard, order))
    )
    with pytest.raises(lc.FormatError, match="morton, cell .* does not belong there"):
        list(lc.read_tensors(tmp_path, "h_tdigest"))


def test_data_without_words(leaf):
    shutil.rmtree(leaf / "8/morton/c")
    with pytest.raises(lc.FormatError, match="morton holds no word"):
        read(leaf)
    with pytest.raises(lc.FormatError, match="cell 3: it has data but no word"):
        list(lc.read_ragged(leaf, "h_tdigest"))
    shutil.rmtree(leaf / "8/morton")
    with pytest.raises(lc.FormatError, match="morton is missing"):
        read(leaf)


def test_a_stray_key_among_the_chunks_warns(tmp_path):
    write_leaf(tmp_path, {5: GOOD}, chunk=4, shard_cells=None)
    (tmp_path / "8/h_tdigest/c/.DS_Store").write_bytes(b"")
    with pytest.warns(UserWarning, match="stray key c/.DS_Store"):
        assert len(read(tmp_path)) == 1
