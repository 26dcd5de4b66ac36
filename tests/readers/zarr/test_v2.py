"""Zarr 2 arrays as zarr-python, tensorstore and others write them."""

import base64
import json
import pickle
import random
import shutil

import numcodecs
import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.formats.zarr.support import VALUES, numbered, spoiled
from tests.support import needs
from tests.support.webserver import WebServer

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning"),
]

SHAPE, CHUNKS = (7, 10, 3), (4, 3, 2)
RECORD = np.dtype([("a", "<i2"), ("b", ">f8"), ("c", "S3")])


def same(found, expected):
    assert found.dtype == (
        expected.dtype if expected.dtype.hasobject else expected.dtype.newbyteorder("=")
    )
    assert repr(found.tolist()) == repr(expected.tolist())


def written(values, **options):
    """Return a store in which zarr-python left the last chunks out, and what it reads there."""
    store = {}
    options = {"shape": values.shape, "chunks": CHUNKS, "dtype": values.dtype} | options
    array = zarr.create_array(store, zarr_format=2, **options)
    array[:4] = values[:4]
    return store, array[...]


def by_hand(dtype, chunk, **members):
    meta = {"zarr_format": 2, "shape": [4], "chunks": [2], "dtype": dtype, "order": "C"}
    meta |= {"compressor": None, "filters": None, "fill_value": None} | members
    return {".zarray": json.dumps(meta).encode(), "0": bytes(chunk)}


@pytest.mark.parametrize(("order", "separator"), [("C", "."), ("F", "/")])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        *[("?", True), ("i1", -3), (">u2", None), ("<i8", 2**62), ("<f2", np.inf), (">f4", np.nan)],
        *[(">c8", 1 - 2j), ("<c16", None), ("S4", b"ab"), ("<U3", "é"), (">U3", None), ("T", "-")],
        *[
            ("<M8[10s]", None),
            ("<M8[D]", 5),
            (">m8[us]", "NaT"),
            (RECORD, (1, 2.5, b"x")),
            (np.dtype(RECORD.descr[:2]), None),
        ],
    ],
    ids=str,
)
def test_every_type_that_zarr_python_writes(dtype, fill, order, separator):
    keys = {"name": "v2", "separator": separator}
    values = (numbered(SHAPE, "i8") % 100).astype(dtype)
    store, expected = written(values, fill_value=fill, order=order, chunk_key_encoding=keys)
    array = pickle.loads(pickle.dumps(lc.open_array(store)))
    assert (array.chunks, array.shards, array.fill_value is None) == (CHUNKS, None, fill is None)
    for key in np.s_[...], np.s_[1:6, ::-4], np.s_[:2, :2, :2], np.s_[[6, 0], [1, 9]]:
        same(array[key], expected[key])


CODINGS = [
    *[("<f4", [], name()) for name in (numcodecs.Zlib, numcodecs.GZip, numcodecs.BZ2)],
    *[("<f4", [], name()) for name in (numcodecs.LZMA, numcodecs.LZ4, numcodecs.Zstd)],
    ("<f4", [], numcodecs.LZMA(3, filters=[{"id": 3, "dist": 4}, {"id": 33, "preset": 1}])),
    ("<u2", [], numcodecs.Blosc("zstd", shuffle=2)),
    ("<f8", [], numcodecs.Blosc(shuffle=-1)),
    ("<i4", [numcodecs.Delta("<i4", "<i2"), numcodecs.Shuffle(2)], numcodecs.Zlib()),
    (">i4", [numcodecs.Delta(">i4")], None),
    ("<i4", [numcodecs.Delta("<u4")], None),
    ("<u2", [numcodecs.Shuffle(2), numcodecs.Delta("u1")], numcodecs.Blosc()),
    ("<f8", [numcodecs.FixedScaleOffset(9, 10, "<f8", "<i2"), numcodecs.Delta("<i2")], None),
    ("<f8", [numcodecs.Quantize(1, "<f8", "<f4")], numcodecs.CRC32()),
    ("<f4", [numcodecs.BitRound(4)], numcodecs.Zstd()),
    ("<i8", [numcodecs.AsType(">i2", "<i8")], numcodecs.Adler32()),
    ("?", [numcodecs.PackBits()], numcodecs.Zlib()),
    ("<f4", [numcodecs.Zlib(), numcodecs.Fletcher32()], None),
    ("<U3", [numcodecs.Categorize(["1", "20", "3"], "<U3")], None),
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "filters", "compressor"), CODINGS, ids=str)
def test_filters_and_compressors(dtype, filters, compressor, order):
    values = (numbered(SHAPE) % 23).astype(dtype)
    store, expected = written(values, filters=filters, compressors=compressor, order=order)
    array = lc.open_array(store)
    same(array[...], expected)
    pipeline = lc.CodecPipeline.resolve(array.metadata)
    same(pipeline.decode(pipeline.encode(array[:4, :3, :2])), expected[:4, :3, :2])
    store["0.0.0"] = store["0.0.0"].to_bytes()[:-1]
    with pytest.raises(lc.FormatError, match="0.0.0"):
        array[...]


@pytest.mark.parametrize("name", ["pcodec", "zfpy"])
def test_compressors_of_numbers(name):
    needs.peer(name)
    store, expected = written(numbered(SHAPE, "f4"), compressors=numcodecs.get_codec({"id": name}))
    same(lc.open_array(store)[...], expected)


@pytest.mark.parametrize("compressor", [None, "blosc", "zlib", "bz2", "zstd"])
@pytest.mark.parametrize(("dtype", "order", "fill"), [(">i2", "F", None), ("<f8", "C", "NaN")])
def test_what_tensorstore_writes(tmp_path, compressor, dtype, order, fill):
    meta = {"shape": SHAPE, "chunks": CHUNKS, "dtype": dtype, "order": order, "fill_value": fill}
    meta |= {"compressor": compressor and {"id": compressor}, "dimension_separator": "/"}
    spec = {"driver": "zarr", "kvstore": f"file://{tmp_path}", "metadata": meta}
    theirs = needs.peer("tensorstore").open(spec, create=True).result()
    theirs[:4] = numbered(SHAPE, theirs.dtype.numpy_dtype)[:4]
    same(lc.open_array(tmp_path)[...], theirs.read().result())


@pytest.mark.parametrize(
    ("codec", "items", "fill", "absent"),
    [
        (numcodecs.VLenUTF8(), ["é", ""], None, ""),
        (numcodecs.VLenUTF8(), ["é", ""], 0, "0"),
        (numcodecs.VLenBytes(), [b"\0a", b""], 0, b""),
        (numcodecs.VLenBytes(), [b"\0a", b""], "eA==", b"x"),
        (numcodecs.VLenArray("<i2"), [np.arange(2, dtype="i2"), np.ones(2, "i2")], None, None),
        (numcodecs.JSON(), [{"a": [1]}, [2, 3]], 0, 0),
        (numcodecs.Categorize(["a", "b"], object), ["b", ""], None, None),
    ],
    ids=str,
)
def test_objects(codec, items, fill, absent):
    chunk = numcodecs.Zlib().encode(codec.encode(np.fromiter(items, object)))
    members = {"filters": [codec.get_config()], "compressor": {"id": "zlib"}, "fill_value": fill}
    array = lc.open_array(by_hand("|O", chunk, **members))
    assert repr(array[:].tolist()) == repr([*items, absent, absent])
    assert repr(array[[3, 1]].tolist()) == repr([absent, items[1]])


def test_nested_records_with_arrays_in_them():
    dtype = np.dtype([("xy", ">f4", (2,)), ("in", [("n", "<u2"), ("t", ">M8[s]")])])
    values = np.array([([1, 2], (3, 4)), ([5, 6], (7, 8))], dtype)
    fill = base64.b64encode(values[1:].tobytes()).decode()
    array = lc.open_array(by_hand(dtype.descr, values.tobytes(), fill_value=fill))
    same(array[:], values[[0, 1, 1, 1]].astype(dtype.newbyteorder("=")))


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_no_axes_and_no_elements(shape):
    store = {}
    zarr.create_array(store, data=np.full(shape, 2.5), zarr_format=2)
    same(lc.open_array(store)[...], np.full(shape, 2.5))


@pytest.mark.parametrize(
    ("dtype", "members", "text"),
    [
        ("|O", {"filters": [{"id": "pickle"}]}, "filters.0: the codec 'pickle' is unknown"),
        ("<i2", {"compressor": {"id": "jpeg"}}, "compressor: the codec 'jpeg' is unknown"),
        ("|O", {}, "must start with a codec for objects"),
        ("i2", {}, "dtype: expected a NumPy type"),
        ([["a", "|O"]], {}, "dtype: expected a NumPy type"),
        ("<i2", {"order": "K"}, "order: expected 'C' or 'F'"),
        ("<i2", {"chunks": [2, 2]}, "chunks: has 2 axes"),
        ("<i2", {"fill_value": "NaN"}, "fill_value: expected an integer"),
        ("<i2", {"filters": [{"id": "delta"}]}, "filters.0.dtype: is required"),
        ("<i2", {"chunks": [2**40]}, "max_chunk_bytes"),
    ],
)
def test_what_cannot_be_read_is_named(dtype, members, text):
    with pytest.raises(lc.FormatError, match=text):
        lc.open_array(by_hand(dtype, b"abcd", **members))[:]


@pytest.mark.filterwarnings("ignore:Casting complex")
def test_a_spoiled_document_is_read_or_refused_by_name():
    chooser, values = random.Random(0), [*VALUES, "|O", "<U2", "F", "json2", "vlen-array", "zfpy"]
    stores = [written(numbered(SHAPE, d), filters=f, compressors=c)[0] for d, f, c in CODINGS[6:]]
    for store in chooser.choices(stores, k=600):
        meta = spoiled(json.loads(store[".zarray"].to_bytes()), chooser, values)
        try:
            array = lc.open_array(store | {".zarray": json.dumps(meta).encode()})
            array[*[slice(2)] * array.ndim]
        except lc.FormatError as error:
            assert "<dict>" in str(error)  # noqa: PT017


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_stands_in_for_a_lost_document_only(tmp_path, zarr_format):
    root = zarr.create_group(path := tmp_path / "set.zarr", zarr_format=zarr_format)
    root.create_array("g/a", data=numbered((4,)), attributes={"_ARRAY_DIMENSIONS": ["x"]})
    zarr.consolidate_metadata(path)
    zarr.open_array(path / "g/a").resize(3)
    with WebServer(path) as server:
        array = lc.open_array(server.url, "g/a")
        assert (array.shape, array.attrs) == ((3,), {"_ARRAY_DIMENSIONS": ["x"]})
        assert array.metadata.dimension_names == (("x",) if zarr_format == 2 else None)
    (path / "g/a" / (".zarray" if zarr_format == 2 else "zarr.json")).unlink()
    for arguments in [(path, "g/a"), (path / "g/a",)]:
        with pytest.warns(UserWarning, match="no document of its own"):
            assert lc.open_array(*arguments)[:].tolist() == [1, 2, 3, 4]
    shutil.rmtree(path / "g/a")
    with pytest.raises(FileNotFoundError, match="stale"):
        lc.open_array(path, "g/a")
