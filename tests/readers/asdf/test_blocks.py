"""Codecs, the cache, the block index, and what a read costs over HTTP."""

import bz2
import hashlib
import struct
import zlib

import fsspec
import numpy as np
import pytest
import zarr
import zstandard
from numcodecs import blosc

import leafcube as lc
from tests.readers.asdf.support import (
    array_of,
    assert_same,
    block,
    file_bytes,
    lz4_block,
    lz4_chunks,
    node,
    opened,
)
from tests.support import needs
from tests.support.webserver import WebServer

DATA = bytes(range(250)) * 40
BIG = 100_000
"""More than the first request brings."""


def blosc_series(data):
    chunks = [blosc.compress(data[at : at + 3000], b"zstd", 5) for at in range(0, len(data), 3000)]
    return b"".join(struct.pack(">I", len(chunk)) + chunk for chunk in chunks)


ENCODED = [
    (b"zlib", zlib.compress(DATA)),
    (b"bzp2", bz2.compress(DATA)),
    (b"zstd", zstandard.compress(DATA)),
    (b"zstd", zstandard.ZstdCompressor(write_content_size=False).compress(DATA)),
    (b"blsc", blosc.compress(DATA, b"lz4", 5)),
    (b"blsc", blosc_series(DATA)),
    (b"lz4", lz4_chunks(DATA, 999)),
    (b"lz4", lz4_chunks(DATA[:10], 3) + b"\0\0\0\5\0\0\0\0\0" + lz4_chunks(DATA[10:], 5000)),
]
each_codec = pytest.mark.parametrize(
    ("label", "stored"), ENCODED, ids=lambda value: repr(value[:4])
)


@each_codec
@pytest.mark.parametrize("hashed", ["stored", "decoded"])
def test_each_codec_with_either_checksum(label, stored, hashed):
    checksum = hashlib.md5(stored if hashed == "stored" else DATA).digest()
    payload = block(stored, label, len(DATA), checksum=checksum)
    array = array_of(node(shape=[len(DATA)]), payload, validate_checksums=True)
    for _ in range(2):
        assert array.read_all().tobytes() == array.data() == DATA
        assert array[2990:7000:3].tobytes() == DATA[2990:7000:3]


@each_codec
def test_each_codec_refuses_a_wrong_size_or_a_cut(label, stored):
    for data, size in (stored, len(DATA) + 1), (stored, len(DATA) - 1), (stored[:-5], len(DATA)):
        with pytest.raises(lc.FormatError, match="a: block 0"):
            array_of(node(), block(data, label, size)).read_all()


@pytest.mark.parametrize("compression", [None, "zlib", "bzp2", "lz4", "zstd"])
def test_files_that_python_asdf_writes(tmp_path, compression):
    if compression == "zstd":
        needs.peer("asdf_compression")
    base = np.arange(600, dtype=">f8").reshape(20, 30)
    tree = {"base": base, "view": base[::-2, 3:].T, "empty": np.empty((0, 2), "i4")}
    tree["masked"] = np.ma.masked_greater(np.arange(5), 2)
    asdf = needs.peer("asdf")
    with asdf.config_context() as config:
        config.default_array_save_base = True
        file = asdf.AsdfFile(tree)
        file.write_to(tmp_path / "a.asdf", all_array_compression=compression, pad_blocks=True)
    with lc.open_asdf(tmp_path / "a.asdf", validate_checksums=True) as file:
        assert file.arrays["view"].strides == (8, -480)
        for name, values in tree.items():
            assert_same(file.arrays[name].read_all(), values)


def test_an_lz4_tile_decodes_only_the_chunks_that_it_touches():
    rows = np.arange(8, dtype="u1").repeat(2000).reshape(8, 2000)
    chunks = [lz4_chunks(row.tobytes(), 2000) for row in rows]
    spoiled = [chunk[:8] + b"\xff" * (len(chunk) - 8) for chunk in chunks]
    stored = b"".join(spoiled[n] if n % 2 else chunks[n] for n in range(8))
    array = array_of(node(shape=rows.shape), block(stored, b"lz4", rows.size))
    assert_same(array[::2], rows[::2])
    assert array.read_tiles([(6, 0), (2, 1999)], (1, 1)).ravel().tolist() == [6, 2]
    with pytest.raises(lc.FormatError, match="lz4 data is damaged"):
        array[3, 0]


@pytest.fixture
def server(tmp_path):
    with WebServer(tmp_path) as server:
        yield server


def served(server, data, **options):
    (server.folder / "a.asdf").write_bytes(data)
    return lc.open_asdf(f"{server.url}/a.asdf", **options)


def test_a_damaged_length_of_a_skipped_chunk_cannot_shift_a_remote_tile(server):
    noise = np.random.default_rng(0).bytes(5 * BIG)
    stored = bytearray(lz4_chunks(noise, BIG))
    stored[4:8] = struct.pack("<I", BIG - 1)
    payload = block(bytes(stored), b"lz4", len(noise))
    array = served(server, file_bytes(f"a: {node(shape=[len(noise)])}", payload)).get_ndarray("a")
    with pytest.raises(lc.FormatError, match="but the header says"):
        array[BIG + 5]


def test_the_cache_keeps_what_fits_and_drops_the_oldest(server):
    noise = np.random.default_rng(0).bytes(3 * BIG)
    data = file_bytes(f"a: {node(shape=(3, BIG))}", lz4_block(noise, BIG))
    array = served(server, data, cache_bytes=2 * BIG).get_ndarray("a")

    def fetches(row):
        before = len(server.requests)
        assert array[row, 5] == noise[row * BIG + 5]
        return len(server.requests) > before

    assert [fetches(row) for row in (2, 1, 2, 1, 0, 1, 2)] == [1, 1, 0, 0, 1, 0, 1]


def many_blocks(index):
    tree = f"a: [{', '.join(node(source=number) for number in [*range(20), -2])}]"
    return file_bytes(tree, *(block(bytes([n]) * BIG, spare=n) for n in range(20)), index=index)


def test_a_good_index_saves_the_hops(server):
    assert served(server, many_blocks(list)).get_ndarray("a/15")[0] == 15
    assert len(server.requests) <= 5


@pytest.mark.parametrize(
    "index",
    [
        None,
        lambda offsets: [offset + 7 for offset in offsets],
        lambda offsets: offsets[1:],
        lambda offsets: offsets[:-1],
        lambda offsets: offsets[::-1],
        lambda offsets: [*offsets[:15], offsets[15] + 1, *offsets[16:]],
        lambda offsets: [*offsets[:15], *offsets[16:]],
        lambda offsets: [*offsets[:8], *offsets[9:]],
        lambda offsets: [*offsets[:8], offsets[8] - 999, *offsets[8:]],
        lambda offsets: [*offsets, 2**70],
        lambda offsets: "{not: [a, list",
    ],
)
def test_a_wrong_index_is_ignored(server, index):
    data = many_blocks(index)
    for file in served(server, data), opened(data):
        assert [file.get_ndarray(f"a/{n}")[0] for n in (15, 20, 19, 0)] == [15, 18, 19, 0]


def test_markers_and_magic_inside_data_mislead_nothing(server):
    decoy = bytes(BIG) + block(b"evil") + b"#ASDF BLOCK INDEX\n%YAML 1.1\n---\n- 5\n...\n"
    blocks = b"any padding" * 9000, block(decoy), block(b"good" + decoy)
    file = served(server, file_bytes(f"a: {node(source=-1)}", *blocks))
    assert file.get_ndarray("a")[:].tobytes() == b"good"


def test_many_small_blocks_without_an_index_take_few_requests(server):
    blocks = [block(bytes([n % 256]) * 1000) for n in range(2000)]
    assert served(server, file_bytes(f"a: {node(source=1999)}", *blocks)).arrays["a"][0] == 207
    assert len(server.requests) <= 12


def test_a_tile_of_a_large_image_over_http(server):
    image = np.arange(4096 * 4096, dtype=">f4").reshape(4096, 4096)
    needs.peer("asdf").AsdfFile({"data": image}).write_to(server.folder / "a.asdf")
    array = lc.open_asdf(f"{server.url}/a.asdf").get_ndarray("data")
    tile = array.read_tile((1000, 2000), (256, 256), "f8")
    assert_same(tile, image[1000:1256, 2000:2256].astype("f8"))
    assert server.bytes_sent < 5_000_000
    assert len(server.requests) <= 10
    server.requests.clear()
    assert_same(array[::-512, 5:9], image[::-512, 5:9])
    assert server.bytes_sent < 1000
    assert array.read_all().tobytes() == image.astype("f4").tobytes()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("step", [None, 250_001])
def test_remote_tiles_equal_numpys(server, order, step):
    cube = np.random.default_rng(0).random((5, 300, 400)).astype(">f4", order)
    payload = lz4_block(cube.tobytes(order), step) if step else block(cube.tobytes(order))
    text = node("float32", cube.shape, 0, "big", strides=list(cube.strides))
    array = served(server, file_bytes(f"a: {text}", payload), validate_checksums=True).arrays["a"]
    origins = np.random.default_rng(1).integers(0, (3, 290, 380), (30, 3))
    expected = np.array([cube[z : z + 2, y : y + 9, x : x + 20] for z, y, x in origins])
    assert_same(array.read_tiles(origins, (2, 9, 20)), expected)
    assert_same(array[::-2, ::7, ::-3], cube[::-2, ::7, ::-3])
    assert_same(array.read_all(), cube)


def test_a_remote_file_that_is_replaced_is_never_mixed_with_the_old(server):
    array = served(server, many_blocks(None)).get_ndarray("a/5")
    lc.write_asdf(server.folder / "a.asdf", {"other": np.ones(10 * BIG)})
    with pytest.raises(OSError, match="replaced"):
        array.read_all()


def test_any_store(tmp_path):
    url = f"memory://{tmp_path.name}/a.asdf"
    in_zarr = zarr.storage.StorePath(zarr.storage.MemoryStore(), "a.asdf")
    for store in url, fsspec.get_mapper(url), in_zarr, f"file://{tmp_path}/a.asdf":
        lc.write_asdf(store, {"a": np.arange(BIG)}, storage="external")
        lc.update_asdf(store, {"b": np.arange(BIG)})
        with lc.open_asdf(store) as file:
            assert [array[-2:].tolist() for array in file.arrays.values()] == [
                [BIG - 2, BIG - 1]
            ] * 2
    with pytest.raises(FileNotFoundError):
        lc.open_asdf(tmp_path / "absent.asdf")
