import json
import pickle
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array
import fsspec
import google_crc32c
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import leafcube as lc
from tests.formats.zarr.support import CRC, LITTLE, ZSTD, document, field, numbered, save, sharded
from tests.support import needs
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels

VALUES = np.random.default_rng(0).integers(0, 999, (20, 30, 17)).astype("uint16")


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    path = tmp_path_factory.mktemp("volume")
    zarr.create_array(path, data=VALUES, shards=(8, 15, 12), chunks=(4, 5, 3), attributes={"a": 1})
    return path


@pytest.fixture(scope="module")
def samples():
    """Each outside array's folder, and its values as leafcube should give them."""
    found = {}
    for name, values in np.load(needs.data("zarr", "expected.npz")).items():
        if name == "vlen_bytes":
            values = np.frompyfunc(bytes.fromhex, 1, 1)(values)
        elif name.startswith("vlen_utf8"):
            values = values.astype(np.dtypes.StringDType())
        found[name] = needs.data("zarr", "arrays", name), values
    return found


def assert_same(found, expected, note=None):
    assert type(found) is type(expected), note
    if isinstance(expected, str | bytes):
        assert found == expected, note
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), note
    as_plain = np.ndarray.tolist if expected.dtype.hasobject else lambda array: array.tobytes()
    assert as_plain(found) == as_plain(expected), note


def test_every_outside_array_reads_whole_and_in_parts(samples):
    assert len(samples) == 52
    random = np.random.default_rng(0)

    def part(length):
        if length and random.random() < 0.25:
            return int(random.integers(-length, length))
        return slice(
            *random.integers(-length - 1, length + 2, 2), random.choice([1, 1, 2, 5, -1, -3])
        )

    for name, (folder, expected) in samples.items():
        array = lc.open_array(folder)
        for selection in [..., (), *(tuple(map(part, expected.shape)) for _ in range(25))]:
            assert_same(array[selection], expected[selection], (name, selection))


def test_every_outside_array_reads_over_http_and_from_a_zarr_store(samples):
    with WebServer(needs.data("zarr", "arrays")) as server:
        for name, (folder, expected) in samples.items():
            assert_same(lc.open_array(server.url, name)[...], expected, name)
            sizeless = zarr.storage.WrapperStore(zarr.storage.LocalStore(folder, read_only=True))
            assert_same(lc.open_array(sizeless)[...], expected, name)


def test_every_outside_array_reads_by_chunk_and_under_dask(samples):
    for name, (folder, expected) in samples.items():
        array = pickle.loads(pickle.dumps(lc.open_array(folder)))
        lazy = dask.array.from_array(array, chunks=array.chunks)
        assert_same(np.asarray(lazy.compute(scheduler="sync"), array.dtype), expected, name)
        if expected.size:
            boxes = dask.array.core.slices_from_chunks(lazy.chunks)
            for chunk, box in zip(
                array.read_chunks(np.ndindex(lazy.numblocks)), boxes, strict=True
            ):
                assert_same(chunk, expected[*box, ...], name)


@given(basic_indices(VALUES.shape, allow_newaxis=True))
def test_any_basic_selection_is_numpys(volume, selection):
    assert_same(lc.open_array(volume)[selection], VALUES[selection])


@given(st.lists(st.integers(-17, 16), max_size=5))
def test_index_arrays_and_masks_are_numpys(volume, picks):
    array, mask = lc.open_array(volume), VALUES[..., 0] > 900
    for key in [picks, (..., picks), (picks, None, slice(3, None, -2), picks), (2, picks), mask]:
        assert_same(array[key], VALUES[key])


def test_scattered_indices_in_a_vast_array_take_little():
    meta = document([2**60, 2**60], "int8", chunks=[4, 4], fill=3)
    array = lc.open_array({"zarr.json": json.dumps(meta).encode(), "c/0/0": bytes(range(16))})
    assert array[[1, -1], [2, -1]].tolist() == [6, 3]
    assert array[1 :: 2**59, 0 :: 2**59].tolist() == [[4, 3], [3, 3]]


@pytest.mark.parametrize("chunks", [(64, 128), (600, 500)])
@pytest.mark.parametrize("sharding", [False, True])
def test_large_reads_do_not_depend_on_the_threads(tmp_path, chunks, sharding):
    values, shards = numbered((1100, 900), "int32"), (chunks[0] * 4, chunks[1] * 2)
    values[:600, :500] = 7
    options = {"chunks": chunks, "shards": shards if sharding else None, "fill_value": 7}
    zarr.create_array(tmp_path, data=values, **options)
    with WebServer(tmp_path) as server:
        for store, threads in [(tmp_path, 1), (tmp_path, 3), (server.url, 3)]:
            array = lc.open_array(store, threads=threads)
            assert_same(array[...], values)
            assert_same(array[::-3, 5::2], values[::-3, 5::2])
    array = lc.open_array(tmp_path)
    with ThreadPoolExecutor(4) as callers:
        assert_same(
            np.stack(list(callers.map(array.__getitem__, range(0, 1100, 50)))), values[::50]
        )


def test_it_describes_itself_like_an_array(volume):
    array = lc.open_array(fsspec.get_mapper(str(volume.parent)), volume.name)
    assert (array.shape, array.chunks, array.shards) == (VALUES.shape, (4, 5, 3), (8, 15, 12))
    assert (array.dtype, array.ndim, array.nbytes, len(array)) == ("uint16", 3, VALUES.nbytes, 20)
    assert (array.attrs, array.fill_value) == ({"a": 1}, 0)
    assert_same(np.asarray(array, "float32"), VALUES.astype("float32"))
    lazy = dask.array.from_array(array)
    assert lazy[3:, [1, 20]].sum().compute() == VALUES[3:, [1, 20]].sum()
    array[0][...] = 0
    assert_same(array[0], VALUES[0])


def test_tiles_share_their_chunks(volume):
    origins = [(0, 0, 0), (1, 1, 1), (0, 0, 0), (17, 26, 15)]
    with WebServer(volume) as server:
        tiles = lc.open_array(server.url).read_tiles(origins, (3, 4, 2))
        assert sorted(key for key, _ in server.requests if key != "zarr.json") == [
            *["c/0/0/0"] * 2,
            *["c/2/1/1"] * 2,
        ]
    assert_same(tiles, np.stack([VALUES[z : z + 3, y : y + 4, x : x + 2] for z, y, x in origins]))
    assert lc.open_array(volume).read_tiles([], (1, 2, 3)).shape == (0, 1, 2, 3)


def test_only_the_index_and_the_wanted_ranges_are_fetched_and_the_index_once(tmp_path):
    values = numbered((64, 64))
    zarr.create_array(tmp_path, data=values, shards=(64, 64), chunks=(8, 8), compressors=None)
    with WebServer(tmp_path) as server:
        array = lc.open_array(server.url)

        def lengths_sent(selection):
            server.requests.clear()
            assert_same(array[selection], values[selection])
            return [length for _, length in server.requests]

        assert lengths_sent((9, 9)) == [16 * 64 + 4, 128]
        assert lengths_sent((60, 3)) == [128]
        assert sum(lengths_sent((..., 5))) == 8 * 128
        assert lengths_sent(...) == [64 * 128]
        assert len(lengths_sent((..., slice(None, None, 16)))) <= 16
        assert lengths_sent(slice(0, 0)) == []


def test_nested_indexes_are_fetched_by_range():
    with WebServer(needs.data("zarr", "arrays", "libzarr_nested")) as server:
        array = lc.open_array(server.url)
        array[8, 18], array[9, 19]
        assert [length for _, length in server.requests[1:]] == [100, 100, 4, 4]


def test_a_rewritten_shard_is_read_afresh(tmp_path):
    writer = zarr.create_array(tmp_path, shape=(16,), shards=(8,), chunks=(2,), dtype="int32")
    writer[4:6] = 1
    array = lc.open_array(tmp_path)
    assert array[:].sum() == 2
    for box, value in [(slice(0, 2), 5), (slice(4, 6), 123456), (slice(8, 10), 9), (slice(8), 0)]:
        writer[box] = value
        assert set(array[box].tolist()) == {value}


def test_an_absent_slot_reads_as_the_fill_value_that_its_shard_is_handed(tmp_path):
    codecs = [field("cast_value", data_type="uint8"), sharded([1])]
    with pytest.warns(UserWarning, match="comes back as 2.0"):
        meta = lc.metadata.ArrayMetadata(document([4], "float32", codecs, [2], fill=1.75))
    save(tmp_path, meta.document, {"c/0": lc.shard.pack(meta, [b"\x09", None])})
    with pytest.warns(UserWarning, match="zarr.json: codecs.0.configuration"):
        assert lc.open_array(tmp_path)[:].tolist() == [9, 2, 1.75, 1.75]


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
def test_an_inner_shard_may_be_compressed_whole(tmp_path):
    meta = document([8], "uint16", [sharded([4], [sharded([2]), ZSTD])])
    zarr.open_array(save(tmp_path, meta), mode="r+")[2:] = numbered((6,))
    assert lc.open_array(tmp_path)[1:].tolist() == list(range(7))


def with_index(entries, location):
    table = np.array(entries, "<u8").tobytes()
    table += google_crc32c.value(table).to_bytes(4, "little")
    return b"abcd" + table if location == "end" else table + b"abcd"


@pytest.mark.parametrize("sizeless", [False, True])
@pytest.mark.parametrize(
    ("location", "entry", "text"),
    [
        ("end", (3, 2), "overlap the index|into the last 36"),
        ("end", (39, 2), "past the end|into the last 36"),
        ("end", (2**63, 2), "past the end"),
        ("end", (2**64 - 2, 2), "index is damaged: slot 1"),
        ("end", (2**64 - 1, 0), "index is damaged: slot 1"),
        ("end", (0, 3), r"inner chunk \[1\]: it decodes to 3 bytes"),
        ("end", (2, 0), "decodes to 0 bytes"),
        ("start", (35, 2), "overlap the index"),
        ("start", (39, 2), "past the end"),
    ],
)
def test_a_bad_extent_is_an_error_that_names_the_shard(tmp_path, location, entry, text, sizeless):
    meta = document([4], "uint8", [sharded([2], location=location)])
    first = (0 if location == "end" else 36, 2)
    store = save(tmp_path, meta, {"c/0": with_index([first, entry], location)})
    if sizeless:
        store = zarr.storage.WrapperStore(zarr.storage.LocalStore(store))
    with pytest.raises(lc.FormatError, match=f"c/0.*({text})"):
        lc.open_array(store)[2:]


@pytest.mark.parametrize("location", ["start", "end"])
def test_no_flipped_or_missing_byte_of_a_checked_shard_goes_unseen(location):
    codecs = [sharded([4], [sharded([2], [LITTLE, CRC], location=location)], location=location)]
    meta = lc.metadata.ArrayMetadata(document([8], "uint8", codecs))
    chunk = lc.CodecPipeline.resolve(meta).encode([1, 2])
    shard = lc.shard.pack(meta, [lc.shard.pack(meta, [chunk, chunk], 1)] * 2)
    store = {"zarr.json": json.dumps(meta.document).encode(), "c/0": shard}
    assert lc.open_array(store)[:].tolist() == [1, 2] * 4
    for i in range(len(shard)):
        for store["c/0"] in (shard[:i], shard[:i] + bytes([shard[i] ^ 4]) + shard[i + 1 :]):
            with pytest.raises(lc.FormatError, match="c/0"):
                lc.open_array(store)[:]


def test_failed_io_is_never_taken_for_an_absent_chunk(volume, tmp_path):
    shutil.copytree(volume, tmp_path / "copy")
    (tmp_path / "copy/c/0/0/0").unlink()
    (tmp_path / "copy/c/0/0/0").mkdir()
    with pytest.raises(OSError, match="c/0/0/0"):
        lc.open_array(tmp_path / "copy")[...]


def test_what_is_no_readable_array_says_what_it_is(tmp_path):
    zarr.create_group(tmp_path / "old", zarr_format=2)
    zarr.create_group(tmp_path / "group")
    save(tmp_path / "odd", document([2], "uint8", ["bytes", "example.codec"]))
    save(tmp_path / "wide", document([1] * 33, "uint8"))
    save(tmp_path / "cut", {}, {"zarr.json": b'{"zarr_format": 3,\n'})
    for name, error, text in [
        ("old", lc.FormatError, "old/.zgroup describes a group"),
        ("group", lc.FormatError, "describes a group"),
        ("odd", lc.FormatError, "codecs.1: the codec 'example.codec' is unknown"),
        ("wide", lc.FormatError, "more than 32 axes"),
        ("cut", lc.FormatError, "cut/zarr.json is not valid JSON: .* line 2"),
        ("nothing", FileNotFoundError, "no Zarr array"),
    ]:
        with pytest.raises(error, match=text):
            lc.open_array(tmp_path / name)


def test_bad_arguments_are_refused_at_the_call(volume):
    array = lc.open_array(volume)
    for error, call in [
        (IndexError, lambda: array[20]),
        (IndexError, lambda: array[0, 0, 0, 0]),
        (IndexError, lambda: array[1.5]),
        (ValueError, lambda: array[::0]),
        (IndexError, lambda: array.read_tiles([(0, 0, 16)], (1, 1, 2))),
        (IndexError, lambda: array.read_tiles([(0, -1, 0)], (1, 1, 2))),
        (ValueError, lambda: array.read_tiles((0, 0, 0), (1, 1, 2))),
        (TypeError, lambda: array.read_tiles([(0.5, 0, 0)], (1, 1, 2))),
        (IndexError, lambda: array.read_chunks([(5, 0, 0)])),
        (ValueError, lambda: lc.open_array(volume, threads=0)),
        (ValueError, lambda: lc.open_array(volume, "../elsewhere")),
    ]:
        with pytest.raises(error):
            call()


def test_reading_is_the_same_where_the_zstd_library_is_out_of_reach(volume, monkeypatch):
    monkeypatch.setattr("leafcube.tiles.libzstd.decoder", lambda: None)
    array = lc.open_array(volume)
    for selection in np.s_[...], np.s_[4:8, 5:10, 3:6], np.s_[7, ::3]:
        np.testing.assert_array_equal(array[selection], VALUES[selection], strict=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of numcodecs hide their zstd")
def test_zstd_chunks_are_decoded_in_the_kernel(volume, monkeypatch):
    monkeypatch.delattr("leafcube.formats.compression.decompress")
    array = lc.open_array(volume)
    for selection in np.s_[...], np.s_[4:8, 5:10, 3:6]:
        np.testing.assert_array_equal(array[selection], VALUES[selection])


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of numcodecs hide their zstd")
@pytest.mark.parametrize("width", [5, 3_000, 40_000])
def test_the_kernel_reads_a_local_shard_itself(tmp_path, monkeypatch, width):
    """Chunks that share a read, lie far apart, and are longer than any one read."""
    values = np.random.default_rng(0).integers(0, 2**63, (4, 4, width))
    zarr.create_array(tmp_path, data=values, shards=values.shape, chunks=(1, 1, width))
    monkeypatch.delattr("leafcube.readers.zarr.shards.StoredChunks.read")
    array = lc.open_array(tmp_path)
    for selection in np.s_[...], np.s_[:, 1], np.s_[::-2, 1:, 3]:
        np.testing.assert_array_equal(array[selection], values[selection])


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_share_whole_shards_beside_sparse_absent_and_damaged_ones(tmp_path, threads):
    values = np.random.default_rng(0).integers(1, 99, (256, 64, 256), "u2")
    values[64:80, :16] = values[128:192] = 777
    zarr.create_array(
        tmp_path, data=values, shards=(64, 64, 256), chunks=(16, 16, 16), fill_value=777
    )
    array = lc.open_array(tmp_path, threads=threads)
    for selection in np.s_[...], np.s_[..., 7], np.s_[200], np.s_[::-3, 5:, 9:200:7]:
        np.testing.assert_array_equal(array[selection], values[selection])
    shard = bytearray((last := tmp_path / "c/3/0/0").read_bytes())
    shard[np.frombuffer(shard[-4100:-4], "<u8")[2 * 37]] ^= 1
    last.write_bytes(shard)
    with pytest.raises(lc.FormatError, match=r"c/3/0/0, inner chunk \[0, 2, 5\]"):
        lc.open_array(tmp_path, threads=threads)[...]


def test_a_thin_read_does_not_keep_the_chunks_that_it_has_passed(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (256, 2**18), "u1")
    zarr.create_array(tmp_path, data=values, chunks=(1, 2**18))
    array = lc.open_array(tmp_path, threads=1)
    array[:2, 5]
    tracemalloc.start()
    column = array[:, 5]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(column, values[:, 5])
    assert peak < values.nbytes / 2


def test_one_zstd_chunk_of_times():
    store, values = {}, numbered((4,), "M8[s]")
    zarr.create_array(store, data=values)
    assert lc.open_array(store)[1:3].tolist() == values[1:3].tolist()
