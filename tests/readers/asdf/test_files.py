"""ASDF files as people have them: open, zipped, changing, with units, and for other tools."""

import bz2
import gzip
import io
import lzma
import mmap
import os
import pickle
import shutil
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.asdf import check_asdf, elements, is_asdf
from leafcube.store import open_store
from tests.readers.asdf.support import assert_same, block, file_bytes, lz4_block, node, opened
from tests.support import needs
from tests.support.webserver import WebServer

IMAGE = np.random.default_rng(0).integers(0, 9, (300, 400)).astype("f4")
BYTES = block(bytes([1, 2, 3, 4]))


@pytest.fixture
def path(tmp_path):
    lc.write_asdf(tmp_path / "a.asdf", {"image": IMAGE})
    return tmp_path / "a.asdf"


def assert_reads(source, **options):
    with lc.open_asdf(source, **options) as file:
        image = file.get_ndarray("image")
        with ThreadPoolExecutor(4) as threads:
            rows = list(threads.map(image.__getitem__, range(0, 300, 10)))
        np.testing.assert_array_equal(rows, IMAGE[::10])
        np.testing.assert_array_equal(image.read_all(), IMAGE)


@pytest.mark.parametrize("name", ["ndarray-chunk-1.0.0", "ndarray-2d-1.0.0", "ndarray-1.0.0/x"])
def test_a_tag_is_matched_by_its_whole_name(tmp_path, name):
    data = file_bytes(f"a: !core/{name} {{inner: {node()}}}", BYTES)
    assert list(opened(data).arrays) == ["a/inner"]
    (tmp_path / "a.asdf").write_bytes(data)
    lc.update_asdf(tmp_path / "a.asdf", {"a/more": np.ones(2)})
    arrays = lc.open_asdf(tmp_path / "a.asdf").arrays
    assert [array[:].tolist() for array in arrays.values()] == [[1, 2, 3, 4], [1, 1]]


def test_open_files_read_and_stay_open(path):
    data = path.read_bytes()
    at_its_end, embedded = io.BytesIO(), io.BytesIO(b"before" + data)
    at_its_end.write(data)
    embedded.seek(6)
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "a.asdf")
    assert_reads(path.with_suffix(".zip") / "a.asdf")
    with (
        WebServer(path.parent) as server,
        path.open("rb") as plain,
        path.open("rb", buffering=0) as raw,
        fsspec.open(f"{server.url}/a.asdf") as remote,
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{server.url}/a.asdf"
        ) as stream,
        zipfile.ZipFile(path.with_suffix(".zip")) as archive,
        gzip.open(io.BytesIO(gzip.compress(data, 1))) as unzipping,
    ):
        for file in (plain, raw, remote, stream, archive.open("a.asdf"), unzipping):
            assert_reads(file)
        assert (plain.closed, plain.tell()) == (False, 0)
    assert_reads(at_its_end)
    assert_reads(embedded)
    with path.open() as text, pytest.raises(TypeError, match="'rb'"):
        lc.open_asdf(text)


def test_an_open_file_finds_its_external_blocks_if_it_has_a_folder(path):
    lc.write_asdf(path, {"image": IMAGE}, storage="external")
    with path.open("rb") as file:
        assert_reads(file)
    with pytest.raises(OSError, match="in no folder"):
        assert_reads(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_a_file_that_is_compressed_as_a_whole_reads(path, codec):
    packed, level = (
        path.with_suffix(".asdf.gz"),
        {"preset" if codec is lzma else "compresslevel": 1},
    )
    packed.write_bytes(data := codec.compress(path.read_bytes(), **level))
    with WebServer(path.parent) as server:
        for source in (packed, f"{server.url}/a.asdf.gz", io.BytesIO(data)):
            assert_reads(source)
    with pytest.raises(lc.FormatError, match="max_decoded_bytes"):
        lc.open_asdf(packed, max_decoded_bytes=200_000)
    with pytest.raises(lc.FormatError, match="truncated"):
        opened(data[:-20])
    with pytest.raises(ValueError, match="unpack it first"):
        lc.update_asdf(packed, {"more": 1})
    assert packed.read_bytes() == data


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_fits_file_is_refused_by_name(pack):
    with pytest.raises(lc.FormatError, match="a FITS file"):
        opened(pack(b"SIMPLE  =                    T".ljust(2880)))


QUANTITIES = f"""
speed: !unit/quantity-1.1.0 {{unit: !unit/unit-1.0.0 km.s**-1, value: &shared {node()}}}
mass: !unit/quantity-1.3.0 {{unit: kg, value: *shared}}
one: !unit/quantity-1.1.0 {{unit: !unit/unit-1.0.0 deg, value: 2.5}}
column: !core/column-1.0.0 {{name: flux, unit: Jy, data: {node()}}}
plain: {{unit: m, value: {node()}}}
"""


def test_a_quantity_gives_its_array_and_unit(tmp_path):
    file = opened(file_bytes(QUANTITIES, BYTES))
    speed = pickle.loads(pickle.dumps(file.get_ndarray("speed")))
    assert (speed[:].tolist(), speed.unit) == ([1, 2, 3, 4], "km.s**-1")
    assert (file.get_ndarray("one").read_all(), file.get_ndarray("one").unit) == (2.5, "deg")
    assert (file.tree["mass"]["value"].unit, file.get_ndarray("column").unit) == ("kg", "Jy")
    assert [array.unit for array in file.arrays.values()] == ["km.s**-1", "kg", "Jy", None]

    lc.write_asdf(tmp_path / "a.asdf", file.tree)
    assert lc.open_asdf(tmp_path / "a.asdf").get_ndarray("mass").unit == "kg"
    with pytest.raises(TypeError, match="would be lost"):
        lc.write_asdf(tmp_path / "a.asdf", {"speed": speed})


@pytest.mark.parametrize("keeps_time", [False, True])
@pytest.mark.parametrize("memmap", [True, False])
def test_an_overwrite_of_the_same_size_is_noticed(tmp_path, memmap, keeps_time):
    path, other = tmp_path / "a.asdf", tmp_path / "b.asdf"
    for values in (np.arange(4.0), IMAGE):
        lc.write_asdf(other, {"image": values + 1})
        lc.write_asdf(path, {"image": values})
        image, before = lc.open_asdf(path, memmap=memmap).get_ndarray("image"), path.stat()
        np.testing.assert_array_equal(image[1], values[1])
        path.chmod(0o600)
        np.testing.assert_array_equal(image[2], values[2])
        image = lc.open_asdf(path, memmap=memmap).get_ndarray("image")
        image.read_all()
        shutil.copyfile(other, path)
        if keeps_time:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        for read in (image.read_all, image.data, image.data_raw):
            with pytest.raises(OSError, match="rewritten"):
                read()


def test_a_decoded_block_in_the_cache_does_not_hide_an_overwrite(path):
    path.write_bytes(file_bytes(f"a: {node()}", lz4_block(b"abcd", 4)))
    array = lc.open_asdf(path).get_ndarray("a")
    array.read_all()
    path.write_bytes(file_bytes(f"a: {node()}", lz4_block(b"dcba", 4)))
    with pytest.raises(OSError, match="rewritten"):
        array.read_all()


def test_without_a_map_a_file_cut_short_in_mid_read_is_an_error(path, monkeypatch):
    convert = elements.convert_tiles

    def cut_and_convert(*args, **options):
        path.write_bytes(b"")
        convert(*args, **options)

    assert_reads(path, memmap=False)
    image = pickle.loads(pickle.dumps(lc.open_asdf(path, memmap=False).get_ndarray("image")))
    monkeypatch.setattr(elements, "convert_tiles", cut_and_convert)
    with pytest.raises(OSError, match="rewritten"):
        image.read_all()


def test_a_file_that_is_replaced_is_not_mapped(path, monkeypatch):
    monkeypatch.setattr(mmap, "mmap", None)  # Windows would refuse the rename
    lc.update_asdf(path, {"more": np.ones(3)})
    assert_reads(path, memmap=False)
    lc.write_asdf(path, {"image": IMAGE}, storage="external")
    assert_reads(path, memmap=False)


@pytest.mark.parametrize("memmap", [False, True])
@pytest.mark.parametrize("name", ["a#b", "a%20b", "a;b", "a b", "50%"])
def test_external_blocks_open_in_python_asdf_whatever_the_name(tmp_path, name, memmap):
    path = tmp_path / f"{name}.asdf"
    for _ in range(2):
        lc.write_asdf(path, {"image": IMAGE}, storage="external")
    assert len(list(tmp_path.iterdir())) == 2
    assert_reads(path)
    # Python asdf takes a path for a URL, and so must be given a proper one.
    with needs.peer("asdf").open(path.as_uri(), memmap=memmap) as file:
        np.testing.assert_array_equal(file["image"], IMAGE)


def test_astropy_and_dask_take_an_array_as_it_is(tmp_path):
    nddata, dask_array = needs.peer("astropy.nddata"), needs.peer("dask.array")
    lc.write_asdf(tmp_path / "a.asdf", {"image": np.tile(IMAGE, (4, 1))})
    with WebServer(tmp_path) as server:
        image = lc.open_asdf(f"{server.url}/a.asdf").get_ndarray("image")
        stamp = nddata.extract_array(image, (9, 9), (150, 200))
        lazy = dask_array.from_array(image, chunks=100)
        assert lazy[100:150, :50].sum().compute() == IMAGE[100:150, :50].sum()
        assert server.bytes_sent < image.nbytes / 4
        np.testing.assert_array_equal(stamp, IMAGE[146:155, 196:205])
        np.testing.assert_array_equal(nddata.Cutout2D(image, (200, 150), 9).data, stamp)


def findings(data, deep):
    store = open_store({"": data})
    assert is_asdf(store)
    return [str(problem) for problem in check_asdf(store, deep=deep).problems]


@pytest.mark.parametrize(
    ("data", "shallow", "message"),
    [
        (file_bytes(f"a: {node()}", BYTES)[:-1], True, "truncated"),
        (file_bytes(f"a: {node(shape=[5])}", BYTES), True, "a: shape [5]"),
        (file_bytes(f"a: {node(source=1)}", BYTES), True, "a: there is no block 1"),
        (file_bytes(f"a: {node(source='b.asdf')}"), True, "b.asdf"),
        (file_bytes(f"a: {node(mask='yes please')}", BYTES), True, "a: mask must be"),
        (file_bytes("a: {$ref: '#/b'}"), True, "leads nowhere"),
        (file_bytes("a: [1"), True, "YAML"),
        (file_bytes("a: 1", block(b"abcd", b"what")), True, "not supported"),
        (b"SIMPLE  =     T", True, "FITS"),
        (file_bytes(f"a: {node()}", BYTES[:-1] + b"\5"), False, "MD5"),
        (file_bytes("a: 1", block(b"abcd", b"zlib", 9)), False, "zlib"),
        (file_bytes(f"a: {node('[ucs4, 1]', [1])}", BYTES), False, "a: "),
    ],
    ids=range(12),
)
def test_validation_finds_each_kind_of_damage(data, shallow, message):
    assert message in findings(data, True)[0]
    assert bool(findings(data, False)) == shallow


def test_validation_passes_sound_files_and_leaves_other_things_alone(path):
    assert check_asdf(open_store(path), deep=True) == ([], [], 1, 1)
    assert not is_asdf(open_store(path.parent))
    assert not is_asdf(open_store({"": b"{}"}))
    for sample in needs.data("asdf", "standard").rglob("*.asdf"):
        if "1.6.0" in sample.parts:
            assert check_asdf(open_store(sample), deep=True).problems == [], sample


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [None, "f8", np.int8])
def test_tile_after_tile_gives_what_a_first_tile_would(tmp_path, dtype):
    values = np.arange(200, dtype=">i2").reshape(10, 20)
    text = node("int16", (20, 10), byteorder="big", offset=38, strides=[-2, 40])
    (path := tmp_path / "a.asdf").write_bytes(file_bytes(f"a: {text}", block(values.tobytes())))
    file, expected = lc.open_asdf(path), values.T[::-1]
    array = file.get_ndarray("a")
    for origin in [(0, 0), [1, 1], (17, 4), np.array([5, 2], "u1")]:
        y, x = map(int, origin)
        tile = array.read_tile(origin, (3, 2), dtype)
        assert_same(tile, expected[y : y + 3, x : x + 2].astype(dtype or "i2"))
    for origin, error in {
        (18, 0): IndexError, (0, -1): IndexError, (0,): ValueError, (0.0, 0): TypeError
    }.items():  # fmt: skip
        with pytest.raises(error):
            array.read_tile(origin, (3, 2), dtype)
    if dtype is np.int8:
        with pytest.raises(OverflowError):
            array.read_tile((0, 8), (3, 2), dtype)
        assert array.read_tile((0, 8), (3, 2), dtype, overflow="clamp").min() == 127
    for other in (path.read_bytes()[::-1], b""):
        path.write_bytes(other)
        with pytest.raises(OSError, match="rewritten"):
            array.read_tile((0, 0), (3, 2), dtype)
    file.close()
    with pytest.raises(ValueError, match="closed"):
        array.read_tile((0, 0), (3, 2), dtype)
