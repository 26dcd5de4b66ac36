"""Decoding parts of arrays, arrays that others laid out, and damaged ones."""

import functools

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis.extra import numpy as hnp
from zarr.codecs import BytesCodec, GzipCodec, TransposeCodec
from zarr.storage import MemoryStore

import leafcube as lc
from tests.encoding.helpers import Watched, decode

pytestmark = pytest.mark.kernels

UNIT = np.random.default_rng(0).random((90, 4)).astype("float32")
ARRAYS = {
    "linear": (UNIT, "coordinate", {}),
    "geolog": (UNIT, "color", {"color_mode": "hdr", "compressor": GzipCodec()}),
    "signed": (UNIT - 0.5, "cholesky_offdiag", {}),
    "bounded": (UNIT, "bounded_scalar", {}),
    "rgb": (UNIT, "color", {"color_mode": "sdr", "allow_lut": False}),
    "log": (UNIT, "cholesky", {"mode": "custom", "custom_encoder": "log_scalar_uint8"}),
    "direct": (UNIT, "cholesky", {}),
    "reference": (UNIT, "coordinate", {}),
    "rows": (UNIT[np.arange(90) % 7], "color", {"color_mode": "sdr"}),
    "values": (UNIT.round(1), "bounded_scalar", {}),
    "broadcast": (UNIT[[0] * 90], "cholesky", {}),
}


def write(root, *names):
    encoder = lc.encoding.ArrayEncoder()
    for name in names:
        data, kind, options = ARRAYS[name]
        options = {"chunks": (20, 2), "allow_lut": name != "geolog", **options}
        encoder.encode(data, root, name, kind, **options)
    return root


@functools.cache
def scene():
    root = write(zarr.group(Watched(MemoryStore())), *ARRAYS)
    return root, {name: decode(root, name) for name in ARRAYS}


@pytest.mark.parametrize("name", ARRAYS)
@given(hnp.basic_indices((90, 4)))
def test_a_selection_is_numpys(name, selection):
    root, whole = scene()
    part = decode(root, name, selection=selection)
    np.testing.assert_array_equal(part, whole[name][selection], strict=True)


@pytest.mark.parametrize("name", ARRAYS)
def test_lists_and_masks_pick_along_their_own_axes(name):
    root, whole = scene()
    rows = UNIT[:, 0] > 0.8
    for columns in ([3, 0, 0], [-1], []):
        part = lc.encoding.decoder.decode_coordinate_columns(root[name], columns, root)
        np.testing.assert_array_equal(part, whole[name][:, columns], strict=True)
        np.testing.assert_array_equal(decode(root, name, selection=(rows, columns)), part[rows])


@pytest.mark.parametrize(
    ("name", "selection", "chunks"),
    [
        ("linear", np.s_[25:45, 3], ["1/1", "2/1"]),
        ("geolog", np.s_[-1], ["4/0", "4/1"]),
        ("signed", np.s_[80::-60, [0]], ["1/0", "4/0"]),
        ("rows", np.s_[40:60, 1], ["2"]),
        ("direct", np.s_[5:5], []),
    ],
)
def test_a_selection_reads_only_its_chunks(name, selection, chunks):
    root, _ = scene()
    root.store.read.clear()
    decode(root, name, selection=selection)
    assert root.store.chunks_read() == [f"{name}/c/{chunk}" for chunk in chunks]


@pytest.mark.parametrize("selection", [90, -91, (0, 0, 0), (0, [4]), 0.5, None, "a", [[0]], True])
@pytest.mark.parametrize("name", ["linear", "broadcast"])
def test_a_bad_selection_is_an_index_error(name, selection):
    with pytest.raises(IndexError):
        decode(scene()[0], name, selection=selection)


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "dtype": ">u2"},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"serializer": BytesCodec(endian="big")},
        {"filters": [TransposeCodec(order=(1, 0))]},
        {"shards": (32, 3)},
        {"dtype": "int32"},
        {"fill_value": 7},
    ],
    ids=str,
)
def test_codes_may_be_stored_in_any_way_that_zarr_reads(layout):
    source = scene()[0]["linear"]
    codes = source[...]
    codes[:16] = 7
    options = {"dtype": "uint16", "compressors": None, **layout}
    array = zarr.create_array(
        {}, shape=(90, 4), chunks=(16, 3), attributes=source.attrs.asdict(), **options
    )
    array[...] = codes
    low, high = (np.array(source.attrs["encoding"][key]) for key in ("col_lo", "col_hi"))
    expected = (low + codes / 65535 * (high - low)).astype("float32")
    np.testing.assert_array_equal(lc.encoding.ArrayDecoder().decode(array), expected, strict=True)


def altered(name, /, **changes):
    root = write(zarr.group(), *(["linear"] if name == "reference" else []), name)
    encoding = root[name].attrs["encoding"] | changes
    root[name].attrs["encoding"] = {k: v for k, v in encoding.items() if v is not ...}
    return root


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        *(("direct", "name", value) for value in (..., 7, None)),
        ("direct", "target", "x"),
        *(("bounded", "min", value) for value in (..., "0", None, float("nan"), 10**400)),
        *(("bounded", "max", value) for value in (float("inf"), -1, [1])),
        *(("bounded", "bits", value) for value in (..., 0, -8, 8.5, 10**9, True)),
        *(("rgb", "original_dtype", value) for value in (..., "O", "U9", "f4,,", "nothing", 4)),
        ("log", "max_log", 0),
        *(("linear", "col_lo", value) for value in ([0], [[0] * 4], 0, [0, 0, 0, None])),
        ("signed", "col_hi", [-9] * 4),
        ("signed", "zero_level", "no"),
        *(("values", "lut", value) for value in (..., [], 3, ["1"], [[1]], [None], [1e300])),
        *(("rows", "lut", value) for value in ([1, 2], [[1, 2], [3]])),
        ("rows", "lut_mode", "column"),
        ("rows", "original_shape", [10**12, 4]),
        *(("broadcast", "n_elements", value) for value in (..., -1, 1.5, "9", 10**12, 10**30)),
        *(("reference", "target", value) for value in (..., 3)),
        ("reference", "original_shape", [360]),
    ],
)
def test_a_damaged_attribute_is_named(name, key, value):
    with pytest.raises(lc.FormatError, match=rf"/{name}: encoding\.{key}"):
        decode(altered(name, **{key: value}), name)


@pytest.mark.parametrize(
    ("name", "changes", "match"),
    [
        ("direct", {"name": "float8"}, "unknown encoding 'float8'"),
        ("direct", {"name": "rgb_uint8"}, "needs uint8"),
        ("direct", {"name": "lut_uint8", "lut": [0, 1]}, "integer codes"),
        ("direct", {"name": "broadcasted", "n_elements": 5}, "one row"),
        ("values", {"lut": [0.5] * 10}, r"code 10, at \[\d+, \d\].* table of 10"),
        ("rows", {"lut": [[0.5] * 4] * 6}, r"code 6, at \[\d\]"),
        ("linear", {"bits": 8}, "table of 256"),
        ("reference", {"target": "reference"}, "cycle"),
        ("reference", {"target": "gone"}, "not found"),
        ("reference", {"target": ""}, "not an array"),
        ("reference", {"target": "../linear"}, "cannot be opened"),
    ],
)
def test_attributes_that_do_not_fit_the_data(name, changes, match):
    with pytest.raises(lc.FormatError, match=match):
        decode(altered(name, **changes), name)


def test_a_chain_of_references_is_followed_and_a_long_cycle_is_not():
    root = write(zarr.group(), "direct")
    for name, target in ("ab", "bc", ("c", "direct")):
        attributes = {"encoding": {"name": "array_ref", "target": target}}
        root.create_array(name, shape=(0,), dtype="f4", attributes=attributes)
    np.testing.assert_array_equal(decode(root, "a"), UNIT)
    root["c"].attrs["encoding"] = {"name": "array_ref", "target": "a"}
    with pytest.raises(lc.FormatError, match="cycle"):
        decode(root, "a")


def test_an_encoding_that_is_not_an_object():
    array = zarr.create_array({}, data=UNIT, attributes={"encoding": "float32"})
    with pytest.raises(lc.FormatError, match="must be an object"):
        lc.encoding.ArrayDecoder().decode(array)


def test_a_slice_of_a_huge_broadcast_is_cheap():
    root = altered("broadcast", n_elements=10**15)
    np.testing.assert_array_equal(decode(root, "broadcast", selection=np.s_[-2:]), UNIT[[0, 0]])


@pytest.mark.parametrize("name", ["linear", "geolog"])
@pytest.mark.parametrize("damage", [lambda chunk: chunk[:-2], lambda chunk: b"no chunk at all"])
def test_a_damaged_chunk_is_a_format_error(name, damage, tmp_path):
    root = write(zarr.open_group(tmp_path, mode="w"), name)
    chunk = tmp_path / name / "c" / "1" / "0"
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(lc.FormatError, match=f"{name}: a chunk"):
        decode(root, name)


def test_a_failed_read_stays_an_os_error():
    class Unreadable(MemoryStore):
        async def get(self, key, *arguments, **options):
            if "/c/" in key:
                raise PermissionError(key)
            return await super().get(key, *arguments, **options)

    with pytest.raises(PermissionError):
        decode(write(zarr.group(Unreadable()), "linear"), "linear")


def test_the_largest_float32_as_luxar_writes_it_is_finite():
    anchors = {"min_log": 0, "max_log": float(np.float32(np.log(3.4028235e38))), "bits": 8}
    encoding = {"name": "geolog_scalar_uint8", "original_dtype": "float32", **anchors}
    array = zarr.create_array({}, data=np.uint8([0, 1, 255]), attributes={"encoding": encoding})
    assert lc.encoding.ArrayDecoder().decode(array).tolist() == [0, 1, np.finfo("f4").max]
